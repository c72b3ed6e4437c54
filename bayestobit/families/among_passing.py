"""A hurdle's amount in the rows that pass, if the two parts have correlated group effects.

Groups that pass more often then have other amounts, so passing reweights them (Olsen and Schafer,
2001). Each quantity is named as in `CensoredMeans`, and computed when it is first asked for.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bayestobit.blocks.levels import GroupEffect
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.families.means import CensoredMeans
from bayestobit.families.mixed import MixedMeans, normal_rule, quantile_by_search
from bayestobit.families.responses import Response
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.distributions import NORMAL

_NODES = 21  # more than other means take, since the chance of passing can be steep in the effect
_LEAST_INDEX = -6.0  # one row in a billion passes there, so its amount hardly counts


class AmongPassing:
    """Any amount, by quadrature over the groups' effect on it."""

    def __init__(self, amount: Response, passing: Response, p: Predictors, window: Window):
        self._amount = amount
        self._p = p
        self._window = window
        self._effect = GroupEffect(p, amount.names.key, amount.unit(p))
        self._sd = self._effect.slopes[amount.names.key]
        probit: CensoredMeans = passing.means(p, window)
        # A row passes if this index plus a standard normal is positive.
        self._index = probit.latent / probit.sigma
        # Of that normal with the effect
        self._correlation = self._effect.slopes[passing.names.key] / probit.sigma

    @cached_property
    def _mixture(self) -> MixedMeans:
        """Nodes follow the effect's mean and SD in the rows that pass (Liu and Pierce, 1994)."""
        index = value_of(self._index)
        correlation = value_of(self._correlation)
        excess = NORMAL.excess(index)
        inverse_mills = excess - index
        centre = correlation * inverse_mills
        spread = np.sqrt(1 - correlation**2 * inverse_mills * excess)

        inverse_sd = 1.0 / ad.sqrt(1.0 - ad.square(self._correlation))
        log_passing = NORMAL.log_cdf(index)  # keeps the weights from underflowing
        weights = []
        parts = []
        for node, weight in zip(*normal_rule(_NODES), strict=True):
            score = centre + spread * node
            log_chance = NORMAL.log_cdf((self._index + self._correlation * score) * inverse_sd)
            log_rest = np.log(weight) + (node**2 - score**2) / 2 - log_passing
            weights.append(ad.exp(log_chance + log_rest))
            parts.append(self._amount.means(self._effect.at(score), self._window))
        inverse_total = 1.0 / sum(weights)
        return MixedMeans([weight * inverse_total for weight in weights], parts)

    @cached_property
    def conditional(self) -> Value:
        return self._mixture.conditional

    def above(self, c: Value, latent: bool) -> Value:
        return self._mixture.above(c, latent)

    def quantile(self, q: Value, latent: bool) -> Value:
        return self._mixture.quantile(q, latent)

    def unlogged(self, logarithm: Logarithm) -> Any:
        return self._mixture.unlogged(logarithm)


class GammaAmongPassing(AmongPassing):
    """The effect multiplies the amount, so that its mean has a closed form."""

    @cached_property
    def conditional(self) -> Value:
        lower = self._window.lower
        typical = self._amount.means(self._effect.rest, self._window).conditional - lower
        # Weighting a normal by its exponential shifts it, and whatever it is correlated with.
        shifted = self._index + self._correlation * self._sd
        log_factor = NORMAL.log_cdf(shifted) - NORMAL.log_cdf(self._index)
        return typical * ad.exp(log_factor + ad.square(self._sd) * 0.5) + lower


class LogNormalAmongPassing(GammaAmongPassing):
    """Its logarithm and the probit's latent value are also bivariate normal."""

    @cached_property
    def _logged(self) -> CensoredMeans:
        return self._amount.means(self._p, self._window).logged

    def _above_logarithm(self, log_c: Value) -> Value:
        logged = self._logged
        correlation = self._correlation * self._sd / logged.sigma
        both = both_below((logged.latent - log_c) / logged.sigma, self._probit, correlation)
        return both * ad.exp(-NORMAL.log_cdf(self._probit))

    @cached_property
    def _probit(self) -> Value:
        """The index, held where rounding would swamp a share of the rows that pass."""
        return ad.where(np.asarray(value_of(self._index) < _LEAST_INDEX), _LEAST_INDEX, self._index)

    def above(self, c: Value, latent: bool) -> Value:
        return self._above_logarithm(np.log(np.maximum(c - self._window.lower, 1e-300)))

    def quantile(self, q: Value, latent: bool) -> Value:
        guess = value_of(self._logged.quantile(q, True))
        step = value_of(self._logged.sigma)
        log_quantile = quantile_by_search(self._above_logarithm, q, guess, step)
        return ad.exp(log_quantile) + self._window.lower
