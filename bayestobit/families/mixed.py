"""Means over groups, where no formula absorbs their effects: in a scale, or under truncation."""

from collections.abc import Callable, Sequence
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.levels import group_covariance, without_covariances
from bayestobit.blocks.predictors import Predictors
from bayestobit.families.means import normal_score
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.roots import rising_root

_NODES = 15


class MixedMeans:
    """A weighted mixture of distributions."""

    def __init__(self, shares: Array | Sequence[Value], parts: Sequence[Any]):
        self.shares, self.parts = shares, parts

    @classmethod
    def over_groups(
        cls, means: Callable[[Predictors], Any], p: Predictors, keys: Sequence[str]
    ) -> "MixedMeans":
        """By quadrature over what groups add to the equations `keys`."""
        nodes, shares = special.roots_hermitenorm(_NODES if len(keys) == 1 else 9)
        sds = [ad.sqrt(group_covariance(p, key, key)) for key in keys]
        rest = without_covariances(p, keys)
        grid = np.indices([len(nodes)] * len(keys)).reshape(len(keys), -1).T
        parts = [
            means(rest | {k: p[k] + sd * nodes[i] for k, sd, i in zip(keys, sds, at, strict=True)})
            for at in grid
        ]
        return cls((shares / shares.sum())[grid].prod(axis=1), parts)

    def _mean(self, value: Callable[[Any], Value]) -> Value:
        return sum(value(part) * share for part, share in zip(self.parts, self.shares, strict=True))

    def __getattr__(self, name: str) -> Value:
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
        free = latent or not middle.is_truncated

        def gap(c: Value) -> Value:
            return 1.0 - q - self.above(c, free)

        guess = value_of(middle.quantile(q, free))
        step = value_of(middle.quantile(0.7, free) - middle.quantile(0.3, free))
        root = rising_root(lambda c: value_of(gap(c)), guess, step)
        slope = value_of(gap(root + 1e-5 * step) - gap(root - 1e-5 * step)) / (2e-5 * step)
        value = ad.solve(gap, root, slope)
        return ad.clip(value, self.lower, self.upper, 0.1 * step) if free and not latent else value

    def scores(self, low: Array, high: Array) -> tuple[Array, Array]:
        each = np.array([np.broadcast_arrays(*part.scores(low, high)) for part in self.parts])
        below, above = (
            np.sum(
                [
                    share * part
                    for share, part in zip(self.shares, special.ndtr(sign * each), strict=True)
                ],
                axis=0,
            )
            for sign in (1, -1)
        )
        first, second = normal_score(below, above)
        return first, second
