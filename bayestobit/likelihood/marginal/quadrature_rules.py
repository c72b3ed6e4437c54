"""The choice of each group's quadrature rule. Rules are numbered by level, from coarse to fine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array

SKIPPED = -1  # the level of a group that is not evaluated
FIRST_FOR_MOMENTS = 2  # coarser rules miss the higher moments of a group's effects
_SPARED_LEVELS = 3  # where two or three digits will do
_NODES_FOR_NORMAL_MOMENTS = 3  # exact up to the fourth, which second derivatives need
_RELIABLE_NODES = 9  # in each of alike dimensions; with the next rule they see to 5.8 SDs

# From each group's level to its log integrals (groups x points), with NaN if it is skipped.
type Integrate = Callable[[Array], Array]


class Converged(NamedTuple):
    """Each group's log integrals, by the first rule that agrees with the one before it."""

    levels: Array
    values: Array
    error: float  # the largest last change, among groups in which no two rules agreed


class Rules:
    """The rules for a number of `dimensions`. If `is_alike`, each has the same nodes.

    If `is_second_normal`, the integrand is exactly normal in the second of two, given the first.

    Attributes:
        finest: The last level.
        first_reliable: Coarser rules can agree with each other and both be wrong.
        initial: The level that serves until the rules are tuned.
    """

    def __init__(self, dimensions: int, is_alike: bool, is_second_normal: bool = False):
        self._second_count = _NODES_FOR_NORMAL_MOMENTS if is_second_normal else 0
        self._dimensions = dimensions
        self._is_alike = is_alike
        if is_alike:
            self.finest = len(quadrature.EQUAL_NODE_COUNTS[dimensions]) - 1
            self.first_reliable = quadrature.EQUAL_NODE_COUNTS[dimensions].index(_RELIABLE_NODES)
            self.initial = 3
        else:
            self.finest = quadrature.LEVEL_COUNTS[dimensions] - 1
            self.first_reliable = quadrature.FIRST_RELIABLE
            self.initial = 4

    def at(self, level: int) -> tuple[Array, Array]:
        """The standard nodes (dimensions x count) and their log weights."""
        return quadrature.rule(level, self._dimensions, self._is_alike, self._second_count)

    def for_values(self, level: int) -> tuple[Array, Array]:
        """The same for the integral alone, which one node gives in a normal dimension."""
        return quadrature.rule(level, self._dimensions, self._is_alike, min(self._second_count, 1))

    def node_count(self, level: int) -> int:
        _, log_weights = self.for_values(level)
        return log_weights.size

    def mean_node_count(self, levels: Array) -> float:
        counts = np.array([self.node_count(level) for level in range(levels.max() + 1)])
        return float(np.mean(counts[levels]))

    def for_derivatives(self, levels: Array) -> Array:
        """Second derivatives are fourth moments of the effects, and need finer rules."""
        return np.clip(levels + 1, FIRST_FOR_MOMENTS, self.finest)

    def for_effects(self, levels: Array) -> Array:
        """Nodes only start a chain of effects, so the dear ones of slopes may be fewer."""
        if not self._is_alike:
            return np.maximum(levels, FIRST_FOR_MOMENTS)
        with_three_nodes = quadrature.EQUAL_NODE_COUNTS[self._dimensions].index(3)
        is_smooth = levels <= self.first_reliable + 1  # a chain is slow to fill a sharp one's tail
        return np.maximum(levels - _SPARED_LEVELS * is_smooth, with_three_nodes)

    def for_remainders(self, levels: Array) -> Array:
        """What a log-likelihood adds to its quadratic is small, and needs few digits."""
        return np.maximum(levels - _SPARED_LEVELS, np.minimum(levels, 1))

    def affordable(self, tolerance: float) -> float:
        """A tolerance no tighter than 1e-9 in two alike dimensions, or 1e-5 in three."""
        if not self._is_alike:
            return tolerance
        return max(tolerance, 10.0 ** (4 * self._dimensions - 17))

    def refine(self, integrate: Integrate, group_count: int, tolerance: float) -> Converged:
        """Refine each group's rule until its integrals change by less than `tolerance`."""
        levels = np.full(group_count, self.first_reliable)
        values = integrate(levels)
        unsettled = np.ones(group_count, dtype=bool)
        for level in range(self.first_reliable + 1, self.finest + 1):
            finer = integrate(np.where(unsettled, level, SKIPPED))
            change = np.abs(finer - values).max(axis=1)
            values[unsettled] = finer[unsettled]
            unsettled &= change > tolerance
            levels[unsettled] = level
        return Converged(levels, values, error=float(change[unsettled].max(initial=0)))

    def coarsest_levels(
        self, integrate: Integrate, converged: Converged, tolerance: float
    ) -> Array:
        """Each group's coarsest level that, like all finer ones, is within `tolerance`."""
        levels = converged.levels.copy()
        may_be_coarser = levels == self.first_reliable
        for level in reversed(range(self.first_reliable)):
            values = integrate(np.where(may_be_coarser, level, SKIPPED))
            may_be_coarser &= np.abs(values - converged.values).max(axis=1) < tolerance
            levels[may_be_coarser] = level
        return levels
