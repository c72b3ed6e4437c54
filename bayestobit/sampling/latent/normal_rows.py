"""Rows with normal errors and a constant sigma, which have faster forms than their terms.

Each form adds its log-likelihood to `value` and its gradient in x to `gradient`, in place.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled, inlined
from bayestobit.numerics.distributions import LOG_SQRT_2PI, NORMAL
from bayestobit.numerics.interpolation import EDGE, value_and_slope
from bayestobit.sampling.latent.coordinates import Coordinates, OffsetRows

type _Sparse = tuple[Array, Array, Array]  # by rows: where each starts, the columns, the values

_from_table = inlined(value_and_slope)


class SeenRows(NamedTuple):
    """Uncensored ones, by their sufficient statistics about an `origin` of x."""

    scale: int  # the position of their log sigma in h
    origin: Array
    gram: _Sparse
    linear: Array
    squares: float
    weight: float  # of all rows

    def add(self, x: Array, h: Array, value: Array, gradient: Array) -> None:
        log_sigma = h[self.scale]
        precision = np.exp(-2 * log_sigma)
        _add_quadratic(self.gram, self.linear, x - self.origin, precision, value, gradient)
        value -= self.squares / 2 * precision + self.weight * log_sigma


class CensoredRows(NamedTuple):
    """Those that are known to lie on one side of a limit, by `margins + design @ x`."""

    scale: int | None  # None for a probit
    design: _Sparse
    margins: Array
    weights: Array

    def add(self, x: Array, h: Array, value: Array, gradient: Array) -> None:
        inverse_sigma = np.ones(len(value)) if self.scale is None else np.exp(-h[self.scale])
        rows = (self.design, self.margins, self.weights)
        _add_log_cdfs(*rows, NORMAL.log_cdf_table, x, inverse_sigma, value, gradient)


def faster_form(term: OffsetRows, coordinates: Coordinates) -> SeenRows | CensoredRows | None:
    """None if the `term` has none."""
    rows, offsets = term
    key, scale_key = rows.term.normal or rows.term.normal_tail or ("", "")
    if key not in rows.designs or scale_key in coordinates.latent.layout.designs:
        return None
    scale = coordinates.keys.index(scale_key) if scale_key in coordinates.keys else None
    design = rows.designs[key]
    ((name, column),) = rows.term.columns.items()
    column = column - np.ravel(offsets.get(key, 0))
    if rows.term.normal_tail:
        sign = 1.0 if name == "low" else -1.0
        return CensoredRows(scale, _arrays(sign * design), -sign * column, rows.weights)
    assert scale is not None
    residuals = column - design @ coordinates.start_x[:, 0]
    weighted = rows.transposed[key] @ sparse.diags_array(rows.weights)
    return SeenRows(
        scale=scale,
        origin=coordinates.start_x,
        gram=_arrays(weighted @ design),
        linear=weighted @ residuals,
        squares=float(rows.weights @ residuals**2),
        weight=rows.weights.sum(),
    )


def _arrays(matrix: Any) -> _Sparse:
    """Unsigned, which spares compiled loops the test for a negative index."""
    matrix = matrix.tocsr()
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), matrix.data


@inlined
def _row_times(matrix: _Sparse, row: int, x: Array, out: Array) -> None:
    starts, columns, values = matrix
    for chain in range(len(out)):
        out[chain] = 0.0
    for entry in range(starts[row], starts[row + 1]):
        column = columns[entry]
        multiplier = values[entry]
        for chain in range(len(out)):
            out[chain] += multiplier * x[column, chain]


@compiled
def _add_quadratic(
    gram: _Sparse, linear: Array, x: Array, precision: Array, value: Array, gradient: Array
) -> None:
    """The function is `precision` times linear' x - x' gram x / 2."""
    product = np.empty(len(value))
    for i in range(len(x)):
        _row_times(gram, i, x, product)
        for chain in range(len(value)):
            value[chain] += (linear[i] - product[chain] / 2) * x[i, chain] * precision[chain]
        for chain in range(len(value)):
            gradient[i, chain] += (linear[i] - product[chain]) * precision[chain]


@inlined
def _log_cdf_and_slope(z: float, table: Array) -> tuple[float, float]:
    if abs(z) < EDGE:
        return _from_table(z, table)
    if z > 0:
        return 0.0, 0.0
    # The asymptotic series of Mills' ratio (Abramowitz and Stegun, 1964, 26.2.12).
    u = 1 / (z * z)
    mills = -z / (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u))))
    return -z * z / 2 - LOG_SQRT_2PI - np.log(mills), mills


@compiled
def _add_log_cdfs(
    design: _Sparse,
    margins: Array,
    weights: Array,
    table: Array,
    x: Array,
    inverse_sigma: Array,
    value: Array,
    gradient: Array,
) -> None:
    starts, columns, values = design
    z = np.empty(len(value))
    log_cdfs = np.empty(len(value))
    slopes = np.empty(len(value))
    for row in range(len(margins)):
        _row_times(design, row, x, z)
        margin = margins[row]
        weight = weights[row]
        # The table has a loop to itself, so that the others can use vector instructions.
        for chain in range(len(value)):
            z[chain] = (margin + z[chain]) * inverse_sigma[chain]
        for chain in range(len(value)):
            log_cdfs[chain], slopes[chain] = _log_cdf_and_slope(z[chain], table)
        for chain in range(len(value)):
            value[chain] += weight * log_cdfs[chain]
            slopes[chain] *= weight * inverse_sigma[chain]
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            multiplier = values[entry]
            for chain in range(len(value)):
                gradient[column, chain] += multiplier * slopes[chain]
