"""The distribution of a normal outcome inside a window, given the side that a probit took.

The bivariate normal gives it in closed form. Rounding swamps that where a probability is tiny, so
quadrature serves those rows and draws.
"""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.families.means import censored_tail
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.selected_normal import SelectedNormal, quantile_of
from bayestobit.formula.logarithm import Logarithm
from bayestobit.likelihood.joint_normal import tails
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.cells import placed, taken
from bayestobit.numerics.distributions import NORMAL

_SMALLEST_SHARE = 1e-6  # that leaves a ratio enough digits for the delta method's differences

# From the quadrature's means in some cells, and the mask of those cells, to a quantity
type Question = Callable[[MixedMeans, Array], Value]


def _is_tiny(share: Value) -> Array:
    return np.asarray(value_of(share) < _SMALLEST_SHARE)


def _divisor(share: Value) -> Value:
    """The share, but harmless where it is tiny and the quadrature takes over."""
    return ad.where(_is_tiny(share), 1.0, share)


def _named(name: str) -> Question:
    return lambda means, mask: attrgetter(name)(means)


def over_probit_error(depth: Value, given: Callable[[Value], Any]) -> MixedMeans:
    """The mixture of the means `given` each error for which `depth` plus that error is positive.

    This quadrature keeps its precision far out in the tails.
    """
    log_probability = NORMAL.log_cdf(depth)
    shares = []
    parts = []
    for node, weight in zip(*tails.LEGENDRE, strict=True):
        error, log_weight = tails.legendre_node(-depth, node, weight)
        shares.append(ad.exp(log_weight - log_probability))
        parts.append(given(error))
    return MixedMeans(shares, parts)


class GivenProbit:
    """Each quantity is named as in `CensoredMeans`."""

    def __init__(
        self,
        outcome: SelectedNormal,
        p: Predictors,
        window: Window,
        by_quadrature: Callable[[Predictors, Window], MixedMeans],
    ):
        self._outcome = outcome
        self._p = p
        self._window = window
        self._by_quadrature = by_quadrature
        self._mass = outcome.probability
        self._inverse_mass = 1.0 / _divisor(self._mass)
        self.lower, self.upper = window
        self.is_unlimited = self.lower is None and self.upper is None

    def _mended(self, value: Value, share: Value, question: Question) -> Value:
        """The `value`, but by quadrature where the `share` that it rests on is tiny."""
        mask = np.broadcast_to(_is_tiny(share), np.shape(value_of(value)))
        if not mask.any():
            return value
        p = {key: taken(predictor, mask) for key, predictor in self._p.items()}
        window = Window(*(None if end is None else taken(end, mask) for end in self._window))
        precise = question(self._by_quadrature(p, window), mask)
        return ad.where(mask, placed(precise, mask), value)

    def _given_side(self, share: Value, question: Question) -> Value:
        return self._mended(share * self._inverse_mass, share, question)

    @cached_property
    def _inside(self) -> tuple[Value, Value]:
        """The share inside the window, and its product with the mean distance from a limit."""
        if self.lower is None:
            share, excess = self._outcome.share_and_excess(self.upper, -1.0)
            return share, -excess
        share, excess = self._outcome.share_and_excess(self.lower)
        if self.upper is None:
            return share, excess
        share_above, excess_above = self._outcome.share_and_excess(self.upper)
        excess = excess - excess_above - share_above * (self.upper - self.lower)
        return share - share_above, excess

    @property
    def _limit(self) -> Value:
        """The one from which distances count."""
        return self.upper if self.lower is None else self.lower

    @property
    def latent(self) -> Value:
        return self._outcome.mean

    @cached_property
    def prob_lower(self) -> Value:
        if self.lower is None:
            return 0.0
        return self._given_side(self._outcome.share_beyond(self.lower, -1.0), _named("prob_lower"))

    @cached_property
    def prob_upper(self) -> Value:
        if self.upper is None:
            return 0.0
        return self._given_side(self._outcome.share_beyond(self.upper), _named("prob_upper"))

    @cached_property
    def probability(self) -> Value:
        if self.is_unlimited:
            return 1.0
        share, _ = self._inside
        return self._given_side(share, _named("probability"))

    @cached_property
    def conditional(self) -> Value:
        if self.is_unlimited:
            return self.latent
        share, excess = self._inside
        return self._mended(excess / _divisor(share) + self._limit, share, _named("conditional"))

    @cached_property
    def unconditional(self) -> Value:
        if self.is_unlimited:
            return self.latent
        share, excess = self._inside
        if self.lower is not None and self.upper is not None:
            excess = excess + self._outcome.share_beyond(self.upper) * (self.upper - self.lower)
        mean = excess * self._inverse_mass + self._limit
        return self._mended(mean, share, _named("unconditional"))

    def above(self, c: Value, latent: bool) -> Value:
        share = self._outcome.share_beyond(c)
        tail = self._given_side(share, lambda means, mask: means.above(taken(c, mask), True))
        return tail if latent else censored_tail(tail, c, self._window)

    def quantile(self, q: float, latent: bool) -> Value:
        tail = self._mass * min(q, 1 - q)
        # Where the quadrature takes over, any probit with a root will do.
        outcome = self._outcome._replace(probit=ad.where(_is_tiny(tail), 0.0, self._outcome.probit))
        root = quantile_of([outcome], q, outcome.probability)
        value = self._mended(root, tail, lambda means, mask: means.quantile(q, True))
        if latent:
            return value
        width = 0.1 * value_of(outcome.sd * outcome.residual_share)
        return ad.clip(value, self.lower, self.upper, width)

    @cached_property
    def _mixture(self) -> MixedMeans:
        return self._by_quadrature(self._p, self._window)

    def scores(self, low: Array, high: Array) -> tuple[Array, Array]:
        return self._mixture.scores(low, high)

    def unlogged(self, logarithm: Logarithm) -> Any:
        return self._mixture.unlogged(logarithm)
