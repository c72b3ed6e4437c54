"""Distributions of which some rows are mixtures, and the others plain."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayestobit.families.means import normal_score
from bayestobit.families.mixed import MixedMeans
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.cells import placed, sum_over_first_axis, taken


class StackedMeans(MixedMeans):
    """A mixture whose parts lie along the first axis of `stacked`, and resemble a `typical` one."""

    def __init__(self, shares: Value, stacked: Any, typical: Any):
        super().__init__(shares, [typical])
        self._stacked = stacked

    def _mean(self, value: Callable[[Any], Value]) -> Value:
        return sum_over_first_axis(value(self._stacked) * self.shares)

    def unlogged(self, logarithm: Logarithm) -> "StackedMeans":
        (typical,) = self.parts
        stacked = self._stacked.unlogged(logarithm)
        return StackedMeans(self.shares, stacked, typical.unlogged(logarithm))

    def _score(self, end: Array) -> Array:
        score, _ = self._stacked.scores(end, end)
        below = (special.ndtr(score) * self.shares).sum(axis=0)
        above = (special.ndtr(-score) * self.shares).sum(axis=0)
        return normal_score(below, above)

    def scores(self, low: Array, high: Array) -> tuple[Array, Array]:
        return self._score(low), self._score(high)


class Patch(NamedTuple):
    mask: Array  # of some cells
    means: Any  # of those cells, in one dimension


class PatchedMeans:
    """The `plain` means, except in the cells of the `patches`."""

    def __init__(self, plain: Any, patches: Sequence[Patch]):
        self._plain = plain
        self._patches = patches

    def _patched(self, question: Callable[..., Value], *values: Value) -> Value:
        """The answer to a `question` of the means, and of `values` for all cells."""
        answer = question(self._plain, *values)
        for mask, means in self._patches:
            cells = question(means, *(taken(value, mask) for value in values))
            answer = ad.where(mask, placed(cells, mask), answer)
        return answer

    def __getattr__(self, name: str) -> Value:
        """Any expected value or probability that the plain means have."""
        return self._patched(lambda means: getattr(means, name))

    def unlogged(self, logarithm: Logarithm) -> "PatchedMeans":
        patches = [Patch(mask, means.unlogged(logarithm)) for mask, means in self._patches]
        return PatchedMeans(self._plain.unlogged(logarithm), patches)

    def above(self, c: Value, latent: bool) -> Value:
        return self._patched(lambda means, c: means.above(c, latent), c)

    def quantile(self, q: float, latent: bool) -> Value:
        return self._patched(lambda means: means.quantile(q, latent))

    def scores(self, low: Array, high: Array) -> tuple[Array, Array]:
        def score(means: Any, end: Array) -> Array:
            return np.asarray(means.scores(end, end)[0])

        return self._patched(score, low), self._patched(score, high)
