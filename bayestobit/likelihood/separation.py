"""Separation (Albert and Anderson, 1984), in rows that are exact, bracketed or one-sided.

It leaves directions in which coefficients can run to infinity and never lower the likelihood.
"""

import numpy as np
from scipy import special

from bayestobit.blocks.basis import Basis
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, maximise
from bayestobit.numerics.parallel import triangle

_ROUNDING = 1e-7  # in orthonormal columns, whose entries are about 1
_CERTAIN_LOGIT = 15  # a row whose index passes it is predicted perfectly
_PILOT_ROWS_PER_COLUMN = 30


def _null_space(columns: Array) -> Array:
    count, width = columns.shape
    if not count:
        return np.eye(width)
    _, values, vectors = np.linalg.svd(triangle(columns.__getitem__, count, width))
    rank = (values > _ROUNDING * max(1.0, values[0])).sum()
    return vectors[rank:].T


def _predicted_perfectly(signed: Array) -> Array:
    """Which rows a logistic fit drives to certainty, if it wants every index positive."""

    def logistic(point: Array) -> Derivatives:
        index = signed @ point
        miss = special.expit(-index)
        hessian = -(signed.T * (miss * (1 - miss))) @ signed - 1e-14 * np.eye(len(point))
        return special.log_expit(index).sum(), miss @ signed, hessian

    best = maximise(logistic, np.zeros(signed.shape[1]), tolerance=1e-9)
    return signed @ best.point > _CERTAIN_LOGIT


def _unbounded_directions(columns: Array, sides: Array) -> tuple[Array, Array]:
    """The directions that no row bounds, and the mask of the rows that they predict perfectly."""
    free = _null_space(columns[sides == 0])  # which no two-sided row bounds
    is_separated = np.zeros(len(sides), dtype=bool)
    if not free.size:
        return free, is_separated
    one_sided = np.flatnonzero(sides)
    signed = columns[one_sided] @ free * sides[one_sided, None]
    signed[np.abs(signed) < _ROUNDING] = 0
    is_certain = _predicted_perfectly(signed)
    if not is_certain.any():
        return free[:, :0], is_separated
    directions = _null_space(signed[~is_certain])
    is_separated[one_sided] = np.abs(signed @ directions).sum(axis=1) > 1e-6
    return free @ directions, is_separated


def find_separation(basis: Basis, matrix: Array, rows: Array, sides: Array) -> tuple[Array, Array]:
    """The directions, in the basis, that the `rows` leave unbounded, and the rows that cause it.

    `sides` is -1 for a row that bounds its predictor only from above, +1 only from below, else 0.
    """
    # What some rows bound, all rows bound, so a pilot sample often settles the question.
    stride = len(rows) // (_PILOT_ROWS_PER_COLUMN * matrix.shape[1])
    if stride > 1:
        pilot = basis(matrix, rows[::stride])
        directions, is_separated = _unbounded_directions(pilot, sides[::stride])
        if not directions.size and not _null_space(pilot).size:
            return directions, rows[::stride][is_separated]
    directions, is_separated = _unbounded_directions(basis(matrix, rows), sides)
    return directions, rows[is_separated]
