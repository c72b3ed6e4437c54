"""Sums over rows of piecewise linear functions of each row's index, such as the check loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array, bell
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, each, spans


@dataclass(frozen=True)
class PiecewiseLinear:
    """Each row adds `slope * index`, and each of its kinks `jump * max(index - knot, 0)`.

    The index is `columns @ point`. The methods take the rows' weights.
    """

    columns: Array
    slopes: Array
    rows: Array  # the row of each kink
    knots: Array
    jumps: Array

    @cached_property
    def matrix(self) -> Array:
        """The design row of each kink."""
        return self.columns[self.rows]

    def gaps(self, point: Array) -> Array:
        """How far each kink's index is past its knot."""
        return self.matrix @ point - self.knots

    def rise(self, start: Array, end: Array, weights: Array) -> float:
        """The sum at `end` minus that at `start`."""
        bends = np.maximum(self.gaps(end), 0) - np.maximum(self.gaps(start), 0)
        straight = weights * self.slopes @ self.columns @ (end - start)
        return float(straight + weights[self.rows] * self.jumps @ bends)

    def smoothed(self, point: Array, weights: Array, widths: Array) -> Derivatives:
        """The mean of the sum when each row's index has normal noise, whose SDs are `widths`."""
        gaps = self.gaps(point)
        jumps = weights[self.rows] * self.jumps
        widths = widths[self.rows]
        passed = special.ndtr(gaps / widths)  # the probability of being past the knot
        density = bell(gaps, widths)
        linear = weights * self.slopes @ self.columns
        # Each kink's value at an index of zero is left out. For a far outlier it would be huge.
        kinks = gaps * passed + widths**2 * density - np.maximum(-self.knots, 0)
        return (
            float(linear @ point + jumps @ kinks),
            linear + jumps * passed @ self.matrix,
            self.matrix.T * (jumps * density) @ self.matrix,
        )

    def fenced(self, floors: Array, ceilings: Array, down: float, up: float) -> PiecewiseLinear:
        """The sum plus slopes of `down` below each finite floor, and `up` above each ceiling."""
        floored = np.flatnonzero(np.isfinite(floors))
        capped = np.flatnonzero(np.isfinite(ceilings))
        jumps = [self.jumps, np.full(len(floored), down), np.full(len(capped), up)]
        return PiecewiseLinear(
            columns=self.columns,
            slopes=self.slopes - down * np.isfinite(floors),
            rows=np.concatenate([self.rows, floored, capped]),
            knots=np.concatenate([self.knots, floors[floored], ceilings[capped]]),
            jumps=np.concatenate(jumps),
        )

    def near(self, point: Array, reach: Array) -> PiecewiseLinear:
        """The same sum, up to a constant, while no row's index moves further than its `reach`."""
        gaps = self.gaps(point)
        kept = np.abs(gaps) <= reach[self.rows]
        passed = ~kept & (gaps > 0)  # these kinks become part of their rows' slopes
        added_slopes = np.bincount(self.rows, self.jumps * passed, minlength=len(self.slopes))
        return replace(
            self,
            slopes=self.slopes + added_slopes,
            rows=self.rows[kept],
            knots=self.knots[kept],
            jumps=self.jumps[kept],
        )


class Rises:
    """The exact rise of a sum of kinks from `centre` to each of many points around it.

    In the coordinates of `root`, a step of length r passes only kinks that lie within r.
    Those are a small share of a large sample, and all the others add up to one linear term.
    """

    def __init__(self, pieces: PiecewiseLinear, weights: Array, centre: Array, root: Array):
        self._centre = centre
        self._whiten = np.linalg.inv(root).T
        gaps = pieces.gaps(centre)
        jumps = weights[pieces.rows] * pieces.jumps
        normals = pieces.matrix @ root
        linear = weights * pieces.slopes @ pieces.columns @ root
        self._gradient = linear + jumps * (gaps > 0) @ normals
        # Each kink is a hyperplane, signed so that it is negative at the centre.
        planes = np.column_stack([normals, gaps]) * np.where(gaps > 0, -1.0, 1.0)[:, None]
        distances = np.abs(gaps) / np.maximum(np.linalg.norm(normals, axis=1), 1e-100)
        nearest_first = np.argsort(distances)
        self._distances = distances[nearest_first]
        self._planes = planes[nearest_first]
        self._jumps = jumps[nearest_first]

    def __call__(self, points: Array) -> Array:
        steps = (points - self._centre) @ self._whiten
        kinks_in_reach = self._distances.searchsorted(np.linalg.norm(steps, axis=1))
        order = np.argsort(kinks_in_reach)  # so that a batch has steps of similar lengths
        steps_with_one = np.column_stack([steps, np.ones(len(steps))])

        def rises_at_kinks(span: slice) -> Array:
            batch = steps_with_one[order[span]].T
            count = kinks_in_reach[order[span]].max()
            total = np.zeros(batch.shape[1])
            for kinks in spans(count, CELLS // batch.shape[1]):
                beyond = self._planes[kinks] @ batch
                total += self._jumps[kinks] @ np.maximum(beyond, 0, out=beyond)
            return total

        rises = steps @ self._gradient
        batches = each(rises_at_kinks, spans(len(steps), 128), cells=kinks_in_reach.sum() / 4)
        rises[order] += np.concatenate(list(batches))
        return rises
