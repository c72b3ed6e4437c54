"""Means over groups, where no formula absorbs their effects: in a scale, or under truncation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.levels import GroupEffect
from bayestobit.blocks.predictors import Predictors
from bayestobit.families.means import normal_score
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.roots import rising_root

# Gauss-Hermite nodes for each equation. Two equations take fewer, since their nodes multiply.
_NODES_FOR_ONE = 15
_NODES_FOR_TWO = 9


@cache
def normal_rule(count: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes and weights for the mean over a standard normal."""
    nodes, weights = special.roots_hermitenorm(count)
    return nodes, weights / weights.sum()


def quantile_by_search(
    above: Callable[[Value], Value], q: Value, guess: Array, step: Array
) -> Value:
    """From the probability of lying `above` a value. `step` is about the distribution's spread."""

    def excess(c: Value) -> Value:
        """Of the distribution function over `q`."""
        return 1.0 - q - above(c)

    root = rising_root(lambda c: value_of(excess(c)), guess, step)
    slope = value_of(excess(root + 1e-5 * step) - excess(root - 1e-5 * step)) / (2e-5 * step)
    return ad.solve(excess, root, slope)


class MixedMeans:
    """A weighted mixture of distributions."""

    def __init__(self, shares: Array | Sequence[Value], parts: Sequence[Any]):
        self.shares = shares
        self.parts = parts

    @classmethod
    def over_groups(
        cls, means: Callable[[Predictors], Any], p: Predictors, units: Mapping[str, Value]
    ) -> "MixedMeans":
        """By quadrature over what groups add to some equations, each given the earlier ones.

        `units` has their keys, each with about the size of its errors.
        """
        nodes, weights = normal_rule(_NODES_FOR_ONE if len(units) == 1 else _NODES_FOR_TWO)
        shares = np.ones(1)
        within_groups = [p]
        for key, unit in units.items():
            effects = [GroupEffect(within, key, unit) for within in within_groups]
            within_groups = [effect.at(node) for effect in effects for node in nodes]
            shares = np.outer(shares, weights).ravel()
        return cls(shares, [means(within) for within in within_groups])

    def _mean(self, value: Callable[[Any], Value]) -> Value:
        return sum(value(part) * share for part, share in zip(self.parts, self.shares, strict=True))

    def __getattr__(self, name: str) -> Value:
        """Any expected value or probability that the parts have, for the mixture."""
        if name in ("lower", "upper"):
            return getattr(self.parts[0], name)
        if name == "conditional" and not self.parts[0].is_truncated:
            return self._mean(lambda part: part.conditional * part.probability) / self.probability
        return self._mean(attrgetter(name))

    def unlogged(self, logarithm: Logarithm) -> "MixedMeans":
        return MixedMeans(self.shares, [part.unlogged(logarithm) for part in self.parts])

    def above(self, c: Value, latent: bool) -> Value:
        return self._mean(methodcaller("above", c, latent))

    def quantile(self, q: Value, latent: bool) -> Value:
        middle = self.parts[len(self.parts) // 2]
        # Censoring only clips a quantile, so it is found without the limits.
        ignores_limits = latent or not middle.is_truncated
        guess = value_of(middle.quantile(q, ignores_limits))
        step = value_of(middle.quantile(0.7, ignores_limits) - middle.quantile(0.3, ignores_limits))
        quantile = quantile_by_search(lambda c: self.above(c, ignores_limits), q, guess, step)
        if latent or middle.is_truncated:
            return quantile
        return ad.clip(quantile, self.lower, self.upper, 0.1 * step)

    def scores(self, low: Array, high: Array) -> tuple[Array, Array]:
        below: Value = 0.0
        above: Value = 0.0
        for share, part in zip(self.shares, self.parts, strict=True):
            ends = np.array(np.broadcast_arrays(*part.scores(low, high)))
            below = below + share * special.ndtr(ends)
            above = above + share * special.ndtr(-ends)
        low_score, high_score = normal_score(below, above)
        return low_score, high_score
