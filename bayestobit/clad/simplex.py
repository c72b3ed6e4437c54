"""Minimise a sum of kinks by walking from vertex to vertex, from many starts at once.

A minimum lies where as many convex kinks meet as there are coordinates. Letting go of one of
them leaves a line, along which the lowest point is found exactly, however far off it lies.
This is the simplex method of Barrodale and Roberts (1973), with concave kinks as well.
"""

from collections.abc import Sequence

import numpy as np

from bayestobit.clad.piecewise import PiecewiseLinear
from bayestobit.numerics.autodiff import Array

_PARALLEL = 1e-7  # a kink whose gap changes by less along a line of unit length never meets it
_JITTER = 1e-8  # moves the knots apart, so that tied rows cannot stall the walk


def first_lowest(values: Sequence[float], scale: float) -> int:
    """The position of the first value that is lowest up to rounding, which must not break ties."""
    return int(np.argmax(np.array(values) <= min(values) + 1e-7 * scale))


def descend(pieces: PiecewiseLinear, weights: Array, starts: Array, scale: float) -> Array:
    """From each start, a vertex that no line through it improves on.

    `weights` has one row for all starts, or one for each. `scale` is a typical residual.
    """
    if not len(pieces.matrix):
        return starts.copy()
    walks = _Walks(pieces, np.atleast_2d(weights), starts, scale)
    for _ in range(200 + 100 * starts.shape[1]):
        active = np.flatnonzero(~walks.tried.all(axis=1))
        if not len(active):
            break
        walks.try_steepest_edge(active)
    return walks.exact_vertices()


class _Walks:
    """The state of one walk from each start. The first axis of each array is the walk.

    Attributes:
        points: Where each walk is.
        gaps: How far each kink's index is past its knot there.
        basis: The kinks that are held at their knots, one in each slot, or -1 in an empty slot.
        edges: For each slot, the unit direction along which the other slots' kinks stay held.
        tried: The slots whose edges have been searched from the present point.
    """

    def __init__(self, pieces: PiecewiseLinear, weights: Array, starts: Array, scale: float):
        count, size = starts.shape
        kinks = len(pieces.matrix)
        self._pieces = pieces
        self._jumps = np.broadcast_to(weights[:, pieces.rows] * pieces.jumps, (count, kinks))
        self._linear = np.broadcast_to(weights * pieces.slopes @ pieces.columns, starts.shape)
        self._rounding = 1e-11 * weights.sum(axis=1).mean()  # of a slope of the sum
        self._least_fall = self._rounding * scale
        jitter = _JITTER * scale * np.random.default_rng(0).standard_normal(kinks)
        self.points = starts.copy()
        self.gaps = starts @ pieces.matrix.T - pieces.knots + jitter
        self.basis = np.full((count, size), -1)
        self.edges = np.tile(np.eye(size), (count, 1, 1))
        self.tried = np.zeros((count, size), dtype=bool)

    def try_steepest_edge(self, walks: Array) -> None:
        """Search one untried edge in each of the `walks`, and move if it has a lower point."""
        gaps = self.gaps[walks]
        jumps = self._jumps[walks]
        slots = self._steepest_untried(walks, gaps, jumps)
        lines = self.edges[walks, slots]
        rates = lines @ self._pieces.matrix.T  # at which the gaps change along the lines
        linear_slopes = (self._linear[walks] * lines).sum(axis=1)
        is_convex = self._pieces.jumps > 0
        entering, steps, rises = _line_search(
            gaps, rates, jumps, is_convex, linear_slopes, self._rounding
        )
        is_empty = self.basis[walks, slots] < 0  # an empty slot is filled even without a fall
        moves = np.isfinite(rises) & ((rises < -self._least_fall) | is_empty)
        self.tried[walks[moves]] = False
        self.tried[walks, slots] = True
        self._pivot(walks[moves], slots[moves], entering[moves], steps[moves], rates[moves])

    def _steepest_untried(self, walks: Array, gaps: Array, jumps: Array) -> Array:
        """The slot along whose edge the sum falls fastest, either way. Empty slots come first."""
        matrix = self._pieces.matrix
        basis = self.basis[walks]
        edges = self.edges[walks]
        # A held kink adds half its jump to the gradient, and the other half resists either way.
        gradient = self._linear[walks] + (jumps * (np.sign(gaps) + 1) / 2) @ matrix
        resistance = np.take_along_axis(jumps, basis, 1) / 2
        resistance *= np.abs(np.einsum("bjk,bjk->bj", edges, matrix[basis]))
        fall = np.abs(np.einsum("bjk,bk->bj", edges, gradient)) - resistance
        fall[basis < 0] = np.inf
        return np.where(self.tried[walks], -np.inf, fall).argmax(axis=1)

    def _pivot(
        self, walks: Array, slots: Array, entering: Array, steps: Array, rates: Array
    ) -> None:
        """Step along the slots' edges to the `entering` kinks, which take over those slots."""
        each = np.arange(len(walks))
        edges = self.edges[walks]
        lines = edges[each, slots]
        self.points[walks] += steps[:, None] * lines
        # Held kinks must stay at exactly zero, or rounding would pick their side.
        self.gaps[walks] += steps[:, None] * rates * (self.gaps[walks] != 0)
        leaving = self.basis[walks, slots]
        self.gaps[walks, leaving] += steps * rates[each, leaving] * (leaving >= 0)
        self.gaps[walks, entering] = 0.0
        self.basis[walks, slots] = entering
        # Shear the other edges along the line, so that they keep the entering kink held.
        entering_rates = np.einsum("bjk,bk->bj", edges, self._pieces.matrix[entering])
        shear = entering_rates / rates[each, entering][:, None]
        shear[each, slots] = 0
        edges -= shear[..., None] * lines[:, None]
        self.edges[walks] = edges / np.linalg.norm(edges, axis=2, keepdims=True)

    def exact_vertices(self) -> Array:
        """The points, moved from the jittered knots of their held kinks to the true ones."""
        held_rows = self._pieces.matrix[self.basis]
        misses = self._pieces.knots[self.basis] - np.einsum("bjk,bk->bj", held_rows, self.points)
        rates = np.where(self.basis < 0, np.inf, np.einsum("bjk,bjk->bj", self.edges, held_rows))
        return self.points + np.einsum("bj,bjk->bk", misses / rates, self.edges)


def _line_search(
    gaps: Array, rates: Array, jumps: Array, is_convex: Array, linear_slopes: Array, penalty: float
) -> tuple[Array, Array, Array]:
    """On each line, the convex kink at the lowest point, the step to it, and the rise of the sum.

    A tiny `penalty` on the distance makes the nearest point of a flat stretch the lowest.
    """
    lines = np.arange(len(gaps))
    kinks = gaps.shape[1]
    meets = np.abs(rates) > _PARALLEL
    steps = np.divide(gaps, -rates, out=np.zeros_like(gaps), where=meets)
    slope_changes = jumps * np.abs(rates)
    first_slopes = linear_slopes + ((jumps * rates).sum(axis=1) - slope_changes.sum(axis=1)) / 2
    order = np.argsort(steps, axis=1) + lines[:, None] * kinks  # into the flattened arrays
    steps = steps.take(order)
    slope_changes = slope_changes.take(order)
    slopes = first_slopes[:, None] + np.cumsum(slope_changes, axis=1)  # just past each kink
    # Heights add up outwards from the present point, so far outliers cost no precision.
    ahead = np.diff(np.maximum(steps, 0), axis=1, prepend=0) * (slopes - slope_changes + penalty)
    behind = np.diff(np.minimum(steps, 0), axis=1, append=0) * (penalty - slopes)
    heights = np.cumsum(ahead, axis=1) + np.cumsum(behind[:, ::-1], axis=1)[:, ::-1]
    heights[~(meets & is_convex).take(order)] = np.inf
    best = heights.argmin(axis=1)
    return order[lines, best] % kinks, steps[lines, best], heights[lines, best]
