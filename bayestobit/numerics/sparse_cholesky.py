"""Cholesky factors of many sparse matrices that share a pattern. Arrays are entries x matrices.

A lower triangle is stored by columns. Column j has the entries from `starts[j]` up to
`starts[j + 1]`, the diagonal first, and `rows` gives each entry's row. The method is the
left-looking one, with the pattern found from the elimination tree (Davis, 2006).
"""

from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled, inlined

MOST_ENTRIES = 20_000_000  # of a factor; so many take 160 MB for each matrix


@compiled
def _factor_pattern(starts: Array, rows: Array, most: int) -> tuple[Array, Array]:
    """The `starts` and `rows` of the factor. Both are empty if it outgrows `most` entries.

    That is checked only when more room is needed, so a factor may be about twice as large.

    A column has the matrix's rows and those of its children in the elimination tree. A column's
    parent is its first row below the diagonal.
    """
    size = len(starts) - 1
    first_child = np.full(size, -1)
    next_sibling = np.full(size, -1)
    last_column_with_row = np.full(size, -1)
    factor_starts = np.zeros(size + 1, np.int64)
    factor_rows = np.empty(2 * len(rows) + size, np.int64)
    count = 0
    for j in range(size):
        if count + size - j > len(factor_rows):  # a full column would not fit
            if count > most:
                return factor_starts[:0], factor_rows[:0]
            more_room = np.empty(len(factor_rows) + size, np.int64)
            factor_rows = np.concatenate((factor_rows, more_room))
        candidates = rows[starts[j] : starts[j + 1]]
        child = first_child[j]
        while True:
            for i in candidates:
                if i >= j and last_column_with_row[i] != j:
                    last_column_with_row[i] = j
                    factor_rows[count] = i
                    count += 1
            if child < 0:
                break
            candidates = factor_rows[factor_starts[child] : factor_starts[child + 1]]
            child = next_sibling[child]
        factor_rows[factor_starts[j] : count].sort()
        factor_starts[j + 1] = count
        if count > factor_starts[j] + 1:
            parent = factor_rows[factor_starts[j] + 1]
            next_sibling[j] = first_child[parent]
            first_child[parent] = j
    return factor_starts, factor_rows[:count]


@compiled
def _factorise(
    values: Array,
    starts: Array,
    rows: Array,
    row_starts: Array,
    entries_by_row: Array,
    ends_by_row: Array,
) -> None:
    """Overwrite `values` with the factors.

    The last three arguments list the entries by rows, each with the end of its column.
    """
    place_of_row = np.zeros(len(starts) - 1, np.uint64)  # in column j
    scratch = np.empty(values.shape[1])
    for j in range(len(starts) - 1):
        column = values[starts[j] : starts[j + 1]]
        for place in range(len(column)):
            place_of_row[rows[starts[j] + place]] = place
        # Subtract a multiple of each earlier column that has an entry in row j.
        k = row_starts[j]
        last = row_starts[j + 1] - 1
        while k < last:
            if k + 4 <= last and _are_as_long(len(column), entries_by_row, ends_by_row, k):
                _subtract_four(column, values, entries_by_row[k : k + 4])
                k += 4
                continue
            earlier = values[entries_by_row[k] : ends_by_row[k]]
            for i in range(len(earlier)):
                place = place_of_row[rows[entries_by_row[k] + i]]
                for m in range(len(scratch)):
                    column[place, m] -= earlier[i, m] * earlier[0, m]
            k += 1
        _divide_by_root_of_first(column, scratch)


@inlined
def _are_as_long(length: int, firsts: Array, ends: Array, k: int) -> bool:
    """Whether the four columns from the k-th on have `length` entries, and so the same rows."""
    shortest = length
    for i in range(k, k + 4):
        shortest = min(shortest, ends[i] - firsts[i])
    return shortest == length


@inlined
def _subtract_four(column: Array, values: Array, firsts: Array) -> None:
    """In one pass over the `column`, since memory and not arithmetic limits the speed."""
    a = values[firsts[0] :]
    b = values[firsts[1] :]
    c = values[firsts[2] :]
    d = values[firsts[3] :]
    for i in range(len(column)):
        for m in range(column.shape[1]):
            column[i, m] -= (
                a[i, m] * a[0, m] + b[i, m] * b[0, m] + c[i, m] * c[0, m] + d[i, m] * d[0, m]
            )


@compiled
def _divide_by_root_of_first(column: Array, scratch: Array) -> None:
    for m in range(len(scratch)):
        scratch[m] = 1 / np.sqrt(column[0, m])
    for entry in range(len(column)):
        for m in range(len(scratch)):
            column[entry, m] *= scratch[m]


@compiled
def _log_products(values: Array, positions: Array) -> Array:
    """Of the values at these `positions`. A logarithm is taken only before a product overflows."""
    logs = np.zeros(values.shape[1])
    products = np.ones(values.shape[1])
    for position in positions:
        for m in range(len(products)):
            products[m] *= values[position, m]
            if not 1e-100 < products[m] < 1e100:
                logs[m] += np.log(products[m])
                products[m] = 1.0
    for m in range(len(products)):
        logs[m] += np.log(products[m])
    return logs


@compiled
def _reverse_factorisation(
    adjoints: Array,
    factors: Array,
    starts: Array,
    rows: Array,
    row_starts: Array,
    entries_by_row: Array,
    ends_by_row: Array,
) -> None:
    """The chain rule through the steps of `_factorise`, last to first (Smith, 1995)."""
    matrices = factors.shape[1]
    entry_of_row = np.zeros(len(starts) - 1, np.int64)
    total = np.empty(matrices)
    for j in range(len(starts) - 2, -1, -1):
        diagonal = starts[j]
        entry_of_row[j] = diagonal
        for entry in range(diagonal + 1, starts[j + 1]):
            entry_of_row[rows[entry]] = entry
            for m in range(matrices):
                adjoints[entry, m] /= factors[diagonal, m]
                adjoints[diagonal, m] -= adjoints[entry, m] * factors[entry, m]
        for m in range(matrices):
            adjoints[diagonal, m] /= 2 * factors[diagonal, m]
        for k in range(row_starts[j], row_starts[j + 1] - 1):
            in_row_j = entries_by_row[k]
            total[:] = 0
            for entry in range(in_row_j, ends_by_row[k]):
                target = entry_of_row[rows[entry]]
                for m in range(matrices):
                    adjoint = adjoints[target, m]
                    total[m] += adjoint * factors[entry, m]
                    adjoints[entry, m] -= adjoint * factors[in_row_j, m]
            for m in range(matrices):
                adjoints[in_row_j, m] -= total[m]


@compiled
def _forward(values: Array, starts: Array, rows: Array, x: Array) -> None:
    solved = np.empty(x.shape[1])
    for j in range(len(starts) - 1):
        for m in range(len(solved)):
            solved[m] = x[j, m] / values[starts[j], m]
            x[j, m] = solved[m]
        for entry in range(starts[j] + 1, starts[j + 1]):
            later = x[rows[entry]]
            multiplier = values[entry]
            for m in range(len(solved)):
                later[m] -= multiplier[m] * solved[m]


@compiled
def _backward(values: Array, starts: Array, rows: Array, x: Array) -> None:
    remainder = np.empty(x.shape[1])
    for j in range(len(starts) - 2, -1, -1):
        for m in range(len(remainder)):
            remainder[m] = x[j, m]
        for entry in range(starts[j] + 1, starts[j + 1]):
            later = x[rows[entry]]
            multiplier = values[entry]
            for m in range(len(remainder)):
                remainder[m] -= multiplier[m] * later[m]
        for m in range(len(remainder)):
            x[j, m] = remainder[m] / values[starts[j], m]


class SparseCholesky:
    """For symmetric matrices that are zero wherever `pattern` is. Rows are not reordered.

    Attributes:
        size: The number of rows of a matrix.
        entries: The number of values that a matrix or its factor takes.
        diagonal: The positions of the diagonal among those values.
    """

    def __init__(self, pattern: Any):
        self.size = pattern.shape[0]
        lower = sparse.tril(abs(pattern) + sparse.eye_array(self.size), format="csc")
        self._starts, self._rows = _factor_pattern(
            lower.indptr.astype(np.int64), lower.indices.astype(np.int64), MOST_ENTRIES
        )
        if not len(self._starts):
            raise ValueError(
                f"The factors cross so densely that they need more than {MOST_ENTRIES:,} entries. "
                "Leave out a factor, or merge its levels."
            )
        self.entries = len(self._rows)
        self.diagonal = self._starts[:-1]
        columns = np.repeat(np.arange(self.size), np.diff(self._starts))
        self._flat_indices = columns * self.size + self._rows  # these rise
        entries_by_row = np.argsort(self._rows, kind="stable")
        row_starts = self._rows[entries_by_row].searchsorted(np.arange(self.size + 1))
        self._by_row = (row_starts, entries_by_row, self._starts[columns[entries_by_row] + 1])

    def position(self, rows: Array, columns: Array) -> Array:
        """Where entries of the pattern, on either side of the diagonal, lie among the values."""
        column = np.minimum(rows, columns).astype(np.int64)
        row = np.maximum(rows, columns)
        return self._flat_indices.searchsorted(column * self.size + row)

    def values_of(self, matrix: Any) -> Array:
        """The values of one sparse `matrix` that fits the pattern."""
        matrix = matrix.tocoo()
        is_lower = matrix.row >= matrix.col
        positions = self.position(matrix.row[is_lower], matrix.col[is_lower])
        return np.bincount(positions, weights=matrix.data[is_lower], minlength=self.entries)

    def factorise(self, values: Array) -> Array:
        """Overwrite `values` with those of the factors L, and return each log det L."""
        _factorise(values, self._starts, self._rows, *self._by_row)
        return _log_products(values, self.diagonal)

    def adjoint(self, factors: Array, adjoints: Array) -> Array:
        """Overwrite a function's derivatives in the `factors` with those in the matrices."""
        _reverse_factorisation(adjoints, factors, self._starts, self._rows, *self._by_row)
        return adjoints

    def outer(self, left: Array, right: Array) -> Array:
        """The values of the outer products of the columns, where the factor has entries."""
        return left[self._rows] * np.repeat(right, np.diff(self._starts), axis=0)

    def forward(self, factors: Array, x: Array) -> Array:
        """Overwrite x with L^-1 x, and return it."""
        _forward(factors, self._starts, self._rows, x)
        return x

    def backward(self, factors: Array, x: Array) -> Array:
        """Overwrite x with L^-T x, and return it."""
        _backward(factors, self._starts, self._rows, x)
        return x
