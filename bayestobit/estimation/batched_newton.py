"""Newton's method from many starts at once, on some rows of a likelihood.

On a few hundred rows, the time of a step is mostly Python's overhead, which the starts share.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.families.family import Family
from bayestobit.likelihood.pieces import Piece, bind
from bayestobit.numerics.autodiff import Array

_LENGTHS = np.array([2.0, 1.0, 0.4, 0.1, 0.01])  # of a Newton step; the best of them is taken
_LONGEST_STEP = 2.0  # in a logarithm or atanh, as in `maximise`
_TOLERANCE = 1e-3  # a climb has converged once a step gains less


class Climbs(NamedTuple):
    """Where each climb has ended."""

    points: Array
    values: Array
    converged: Array


class RowSubset:
    """The log-likelihood of some rows, with all random effects at zero."""

    def __init__(self, family: Family, rows: Array):
        self.layout = family.layout
        self._equations = family.equations
        is_chosen = np.zeros(len(family.sample), dtype=bool)
        is_chosen[rows] = True
        self._pieces: list[Piece] = []
        for term in family.terms:
            positions = np.flatnonzero(is_chosen[term.rows])
            if len(positions):
                self._pieces.append(bind(self._equations, term, family.sample.weights, positions))

    def _padded(self, points: Array) -> Array:
        """The points, followed by zeros for the coefficients that theta adds."""
        zeros = np.zeros((len(points), self._equations.width - self.layout.size))
        return np.hstack([points, zeros])

    def values(self, points: Array) -> Array:
        """The log-likelihood at each point, and minus infinity where it overflows."""
        padded = self._padded(points)
        values = sum(
            piece.weights @ piece.evaluate(self._equations, padded) for piece in self._pieces
        )
        return np.where(np.isfinite(values), values, -np.inf)

    def derivatives(self, points: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian at each point."""
        count, size = points.shape
        slices = self.layout.slices
        gradients = np.zeros((count, size))
        hessians = np.zeros((count, size, size))
        for piece in self._pieces:
            by_row = piece.evaluate(self._equations, self._padded(points), order=2)
            weights = piece.weights[:, None]
            for key, slope in by_row.grad.items():
                gradients[:, slices[key]] += (weights * slope).T @ piece.design(key)
            for (a, b), curve in by_row.hess.items():
                block = (piece.design(a).T * (weights * curve).T[:, None]) @ piece.design(b)
                hessians[:, slices[a], slices[b]] += block
                if a != b:
                    hessians[:, slices[b], slices[a]] += block.mT
        return gradients, hessians


def _newton_steps(gradients: Array, hessians: Array) -> Array:
    """Steps uphill: the curvature's eigenvalues are first made positive."""
    sizes = np.sqrt(np.abs(np.diagonal(hessians, axis1=1, axis2=2))) + 1e-150
    scaled = hessians / sizes[:, :, None] / sizes[:, None, :]
    scaled[~np.isfinite(scaled)] = 0
    values, vectors = np.linalg.eigh(np.clip(scaled, -1e100, 1e100))
    along = (gradients / sizes)[:, None] @ vectors / np.maximum(np.abs(values), 1e-13)[:, None]
    return (along @ vectors.mT)[:, 0] / sizes


def climb_together(rows: RowSubset, starts: Array, fixed: Array, steps: int) -> Climbs:
    """Take up to `steps` from each of the `starts`, holding the parameters in the mask `fixed`."""
    low, high = rows.layout.bounds
    points = np.clip(starts, low, high)
    values = rows.values(points)
    climbing = np.isfinite(values)
    for _ in range(steps):
        active = np.flatnonzero(climbing)
        if not len(active):
            break
        here = points[active]
        gradients, hessians = rows.derivatives(here)
        free = ~(fixed | ((here <= low) & (gradients < 0)) | ((here >= high) & (gradients > 0)))
        moves = _newton_steps(gradients * free, hessians * free[:, None] * free[:, :, None]) * free
        longest = np.abs(moves[:, np.isfinite(low)]).max(axis=1, initial=_LONGEST_STEP)
        moves *= _LONGEST_STEP / longest[:, None]

        trials = np.clip(here + _LENGTHS[:, None, None] * moves, low, high)
        reached = rows.values(np.vstack(trials)).reshape(len(_LENGTHS), -1)
        gains = reached.max(axis=0) - values[active]
        best_trials = trials[reached.argmax(axis=0), np.arange(len(active))]
        improved = gains > 0
        points[active[improved]] = best_trials[improved]
        values[active[improved]] += gains[improved]
        climbing[active] = gains > _TOLERANCE
    return Climbs(points, values, converged=~climbing)
