"""A move of all coefficients together with the censored outcomes.

Where all rows of a group or a cell are censored, the data bound its coefficient on one side only.
Data augmentation crosses that range in steps of about sigma, and so may need thousands. Given the
hyperparameters, coefficients and censored outcomes are one normal vector that the limits truncate,
which an exact Hamiltonian path crosses at once. Its algebra is dense, and so for small models.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.reflection import quarter_turn
from bayestobit.numerics.small_matrices import factorise
from bayestobit.sampling.gibbs.effects import BlockState


class JointMove:
    """For the free fixed coefficients, and then those of each block. Arrays have a row a chain."""

    def __init__(self, fixed: Array, blocks: Sequence[BlockState], rows: Array, hidden: Array):
        self._blocks = blocks
        self._columns = np.hstack([fixed, *(state.block.dense(rows) for state in blocks)])
        self._hidden = hidden
        self._hidden_columns = np.ascontiguousarray(self._columns[hidden].T)
        self._exact_columns = self._columns.copy()
        self._exact_columns[hidden] = 0
        self._gram = self._exact_columns.T @ self._exact_columns
        ends = np.cumsum([fixed.shape[1], *(state.block.size for state in blocks)])
        self._fixed = slice(ends[0])
        self._slices = [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    def _given_exact_rows(
        self, residuals: Array, sigma: Array, fixed_prior: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """The precision of the coefficients, and the gradient of their log density."""
        precision = self._gram / sigma[:, None, None] ** 2
        gradient = residuals @ self._exact_columns / sigma[:, None] ** 2
        precision[:, self._fixed, self._fixed] += fixed_prior[0]
        gradient[:, self._fixed] += fixed_prior[1]
        for state, at in zip(self._blocks, self._slices, strict=True):
            levels = np.arange(at.start, at.stop).reshape(state.values.shape[1:])
            precision[:, levels[:, :, None], levels[:, None]] += state.precision[:, None]
            gradient[:, at] -= (state.values @ state.precision).reshape(len(sigma), -1)
        return precision, gradient

    def update(
        self,
        residuals: Array,
        sigma: Array,
        fixed_prior: tuple[Array, Array],
        room: tuple[Array, Array],
        rng: np.random.Generator,
    ) -> Array:
        """Move the blocks and the `residuals`, and return the change of the fixed coefficients.

        The censored outcomes, which may change by `room`, must be drawn anew afterwards.
        `fixed_prior` is that prior's precision and gradient.
        """
        precision, gradient = self._given_exact_rows(residuals, sigma, fixed_prior)
        inverse_roots = _inverse_roots(precision)
        standard = -np.vecdot(inverse_roots, gradient[:, None])
        loadings = inverse_roots @ self._hidden_columns
        covariance = loadings.mT @ loadings
        diagonal = np.arange(len(self._hidden))
        covariance[:, diagonal, diagonal] += sigma[:, None] ** 2

        momentum = rng.standard_normal(standard.shape)
        position = (standard[:, None] @ loadings)[:, 0] + residuals[:, self._hidden]
        velocity = (momentum[:, None] @ loadings)[:, 0]
        velocity += sigma[:, None] * rng.standard_normal(velocity.shape)
        low, high = (position + end for end in room)
        impulses = np.zeros(position.shape)
        paths = zip(covariance, position, velocity, low, high, impulses, strict=True)
        has_arrived = np.array([quarter_turn(*path) for path in paths])

        reached = momentum + np.vecdot(loadings, impulses[:, None])
        change = ((reached - standard)[:, None] @ inverse_roots)[:, 0]
        change[~(has_arrived & np.isfinite(change).all(axis=1))] = 0
        residuals -= change @ self._columns.T
        for state, at in zip(self._blocks, self._slices, strict=True):
            state.shift(change[:, at])
        return change[:, self._fixed]


@compiled
def _inverse_roots(precision: Array) -> Array:
    """Of each chain's Cholesky factor. A singular matrix gives NaN, where LAPACK would raise."""
    size = precision.shape[1]
    inverse = np.zeros(precision.shape)
    for chain in range(len(precision)):
        root = precision[chain]
        factorise(root, size)
        for j in range(size):
            row = inverse[chain, j]
            row[j] = 1.0
            for k in range(j):
                if root[j, k] != 0:
                    for m in range(k + 1):
                        row[m] -= root[j, k] * inverse[chain, k, m]
            for m in range(j + 1):
                row[m] /= root[j, j]
    return inverse
