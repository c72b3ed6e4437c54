"""The linear map from the rows' curvatures to the latent vector's, Z' W Z, and its transpose.

Arrays are rows x points, or entries of the Cholesky pattern x points.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from bayestobit.likelihood.latent import LatentVector
from bayestobit.numerics.autodiff import Array, Pair

# With so many columns that are mostly nonzero, matrix products beat a list of all their pairs.
_FEWEST_DENSE = 12


class OuterProducts:
    """Of each row's columns in a `pair` of equations, times the row's weight."""

    def __init__(self, latent: LatentVector, pair: Pair, weights: Array):
        self._cholesky = latent.cholesky
        self._weights = weights
        first, second = pair
        self._is_symmetric = first == second
        left = latent.designs[first]
        right = latent.designs[second]
        left_dense = _dense_columns(left)
        right_dense = _dense_columns(right)

        self._left = left[:, left_dense].toarray(order="F")
        self._right = self._left if self._is_symmetric else right[:, right_dense].toarray()
        is_stored = np.greater_equal.outer(left_dense, right_dense) | (not self._is_symmetric)
        self._cells = np.nonzero(is_stored)
        rows, columns = self._cells
        self._dense_entries = self._cholesky.position(left_dense[rows], right_dense[columns])

        left_rest = _without(left, left_dense)
        self._sparse = self._pairs(left_rest, right)
        if len(left_dense):
            self._sparse += self._pairs(left - left_rest, _without(right, right_dense))

    def _pairs(self, left: Any, right: Any) -> Any:
        """The sparse map that pairs each nonzero of `left` with those in its row of `right`."""
        left = left.tocoo()
        partners = np.diff(right.indptr)[left.row]
        in_left = np.repeat(np.arange(left.nnz), partners)
        shifts = right.indptr[left.row] - np.cumsum(partners) + partners
        in_right = np.arange(len(in_left)) + np.repeat(shifts, partners)
        if self._is_symmetric:  # each pair comes twice, and only the lower triangle is stored
            is_lower = left.col[in_left] >= right.indices[in_right]
            in_left = in_left[is_lower]
            in_right = in_right[is_lower]
        rows = left.row[in_left]
        entries = self._cholesky.position(left.col[in_left], right.indices[in_right])
        values = left.data[in_left] * right.data[in_right] * self._weights[rows]
        shape = (self._cholesky.entries, len(self._weights))
        return sparse.csc_array((values, (entries, rows)), shape)

    def to_entries(self, by_row: Array) -> Array:
        """The sum of the rows' outer products, each times its number in `by_row`.

        Within one equation those must not be negative.
        """
        by_entry = self._sparse @ by_row
        if len(self._dense_entries):
            for point, multipliers in enumerate(by_row.T * self._weights):
                by_entry[self._dense_entries, point] += self._product(multipliers)[self._cells]
        return by_entry

    def _product(self, multipliers: Array) -> Array:
        if self._is_symmetric:  # which takes half the work
            return blas.dsyrk(1.0, self._left * np.sqrt(multipliers)[:, None], trans=1, lower=1)
        return (self._left.T * multipliers) @ self._right

    def to_rows(self, by_entry: Array) -> Array:
        """The transpose of `to_entries`."""
        by_row = self._sparse.T @ by_entry
        if len(self._dense_entries):
            matrix = np.zeros((self._left.shape[1], self._right.shape[1]))
            for point, values in enumerate(by_entry[self._dense_entries].T):
                matrix[self._cells] = values
                if self._is_symmetric:  # and so the matrix is triangular
                    mixed = blas.dtrmm(1.0, matrix, self._left, side=1, lower=1)
                else:
                    mixed = self._left @ matrix
                by_row[:, point] += self._weights * np.einsum("ij,ij->i", mixed, self._right)
        return by_row


def _dense_columns(design: Any) -> Array:
    """Those that are nonzero in most rows, so that any two of them meet; or none, if few are."""
    counts = np.bincount(design.indices, minlength=design.shape[1])
    columns = np.flatnonzero(counts > design.shape[0] / 2)
    return columns if len(columns) >= _FEWEST_DENSE else columns[:0]


def _without(design: Any, columns: Array) -> Any:
    rest = design.copy()
    rest.data[np.isin(rest.indices, columns)] = 0
    rest.eliminate_zeros()
    return rest
