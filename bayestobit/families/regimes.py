"""An outcome whose error is correlated with that of a selection equation."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.levels import group_covariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.families.means import CensoredMeans
from bayestobit.formula.logarithm import Logarithm
from bayestobit.likelihood import terms
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.roots import rising_root

SELECTOR = EquationNames(
    "selection", "selection", "selection_scale", "selection:", "selection:sigma"
)


@dataclass(frozen=True)
class Regime:
    suffix: str  # of its formula, its predictors' keys, and sigma and rho
    selected: bool

    @cached_property
    def names(self) -> EquationNames:
        s = self.suffix
        return EquationNames(
            f"formula{s}", f"location{s}", f"scale{s}", f"regime{s}:" if s else "", f"sigma{s}"
        )

    @property
    def rho(self) -> str:
        return "rho" + self.suffix

    def covariance(self, p: Predictors) -> Value:
        """Of its error with the selector's standardised one."""
        return ad.tanh(p[self.rho]) * ad.exp(p[self.names.scale_key])

    def selector_given_outcome(self, p: Predictors, c: terms.Columns) -> tuple[Value, Value]:
        log_scale = p.get(SELECTOR.scale_key, 0.0)
        slope = ad.tanh(p[self.rho]) * ad.exp(log_scale - p[self.names.scale_key])
        shifted = p["selection"] + (c["y"] - p[self.names.key]) * slope
        return shifted, log_scale - ad.log(ad.cosh(p[self.rho]))

    def selector_density(self, p: Predictors, c: terms.Columns) -> Value:
        location, log_scale = self.selector_given_outcome(p, c)
        return NORMAL.log_pdf((c["amount"] - location) * ad.exp(-log_scale)) - log_scale


HECKMAN = (Regime("", True),)
SWITCHING = (Regime("0", False), Regime("1", True))


class SelectedMeans:
    """The regimes' outcomes among rows that are selected or not, averaged over groups."""

    def __init__(self, p: Predictors, selector: CensoredMeans, regimes: Sequence[Regime]):
        self.p, self.inverse, self.regimes = p, 1.0 / selector.sigma, regimes
        self.index = (selector.latent - selector.lower) * self.inverse
        self.logarithm: Logarithm | None = None

    def unlogged(self, logarithm: Logarithm) -> "SelectedMeans":
        other = copy.copy(self)
        other.logarithm = logarithm
        return other

    @cached_property
    def probability(self) -> Value:
        return ad.exp(NORMAL.log_cdf(self.index))

    def _covariance(self, regime: Regime) -> Value:
        """Of a regime's whole error with the standardised whole error of the selector."""
        covariance = regime.covariance(self.p) * ad.exp(self.p.get(SELECTOR.scale_key, 0.0))
        shared = group_covariance(self.p, "selection", regime.names.key)
        return (covariance if shared is None else covariance + shared) * self.inverse

    def _variance(self, regime: Regime) -> Value:
        variance, key = ad.exp(self.p[regime.names.scale_key] * 2.0), regime.names.key
        shared = group_covariance(self.p, key, key)
        return variance if shared is None else variance + shared

    def mean(self, regime: Regime, selected: bool | None = None) -> Value:
        location, sign = self.p[regime.names.key], 1.0 if selected else -1.0
        index = self.index if selected else -self.index
        if self.logarithm:
            _, rate, offset = self.logarithm
            log_mean = location * rate + self._variance(regime) * (rate**2 / 2)
            if selected is not None:
                tilted = index + self._covariance(regime) * (sign * rate)
                log_mean = log_mean + NORMAL.log_cdf(tilted) - NORMAL.log_cdf(index)
            return ad.exp(log_mean) - offset
        if selected is None:
            return location
        return location + (NORMAL.excess(index) - index) * (self._covariance(regime) * sign)

    def gain(self, selected: bool | None) -> Value:
        return self.mean(SWITCHING[1], selected) - self.mean(SWITCHING[0], selected)

    def observed_mean(self) -> Value:
        untreated = self.mean(SWITCHING[0], False)
        return untreated + (self.mean(SWITCHING[1], True) - untreated) * self.probability

    def share_beyond(self, regime: Regime, c: Value, side: float = 1.0) -> Value:
        """The probability of being in a regime with an outcome above `c`, or with -1 below."""
        inverse, sign = 1.0 / ad.sqrt(self._variance(regime)), 1.0 if regime.selected else -1.0
        distance = (self.p[regime.names.key] - c) * (inverse * side)
        return both_below(
            distance, self.index * sign, self._covariance(regime) * inverse * (sign * side)
        )

    def _alone(self) -> CensoredMeans:
        """With one regime, the outcome is that of all rows, selected or not."""
        regime = self.regimes[0]
        return CensoredMeans(
            NORMAL, self.p[regime.names.key], ad.sqrt(self._variance(regime)), Window()
        )

    def above(self, c: Value, latent: bool) -> Value:
        if len(self.regimes) == 1:
            return self._alone().above(c, True)
        return self.share_beyond(self.regimes[0], c) + self.share_beyond(self.regimes[1], c)

    def quantile(self, q: float, latent: bool) -> Value:
        if len(self.regimes) == 1:
            return self._alone().quantile(q, True)
        plain = copy.copy(self)
        plain.p = {key: value_of(value) for key, value in self.p.items()}
        plain.index, plain.inverse = value_of(self.index), value_of(self.inverse)
        vars(plain).pop("probability", None)
        sd = np.sqrt(plain._variance(self.regimes[0]))
        guess = plain.observed_mean() + special.ndtri(q) * sd
        root = rising_root(lambda c: 1 - q - plain.above(c, False), guess, 0.5 * sd)
        slope = plain.above(ad.seed("c", root, 1), False).grad["c"]
        return ad.solve(lambda c: self.above(c, False) - (1 - q), root, slope)
