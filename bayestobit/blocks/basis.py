"""Orthonormal columns for a design, so that no fit depends on units or origins."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import stacked, triangle
from bayestobit.numerics.robust import may_have_outliers, without_outliers

_COLLINEAR = 1e-10  # the share of a column that the earlier ones leave unexplained
_SINGLE_PRECISION = 2e-7


class Basis:
    """A map from a design's rows to columns with unit mean square and no correlation.

    The intercept stays first and constant, and column j spans the design's first j columns.
    With more columns than rows, they are only centred and scaled.
    """

    def __init__(self, matrix: Array, weights: Array, names: Sequence[str], intercept: bool):
        count, width = matrix.shape
        self.observations = float(weights.sum())
        share = weights / self.observations
        self.means = share @ matrix
        self.origin = self.means * (np.arange(width) > 0) * intercept
        root = np.sqrt(share)[:, None]
        r = triangle(lambda rows: (matrix[rows] - self.origin) * root[rows], count, width)
        size = np.linalg.norm(r, axis=0)
        constant = size <= 1e-13 * np.abs(self.origin)
        if constant.any():
            listed = ", ".join(np.array(names)[constant])
            raise ValueError(f"{listed}: constant in the rows used. Remove it from the formula.")
        self.underdetermined = count < width
        if self.underdetermined:
            r = np.diag(size)
        _refuse_collinear(r / size, names, np.abs(self.origin) / size)
        self._whiten = linalg.solve_triangular(r * np.sign(np.diag(r))[:, None], np.eye(width))
        if intercept:
            self._whiten[0] = np.eye(width)[0]  # centring has made it so, up to rounding
        self.to_coefficients = self._whiten.copy()
        self.to_coefficients[0] -= self.origin @ self._whiten
        self.sd = np.sqrt(np.maximum(size**2 - (self.means - self.origin) ** 2, 0))
        # Each column's SD given all the others.
        self.partial_sd = 1 / np.linalg.norm(self._whiten, axis=1)
        # The same two, as they would be without a few outlying values.
        self.robust_means, self.robust_sd = self.means.copy(), self.partial_sd.copy()
        centre = None if intercept else 0.0
        for j in np.flatnonzero(
            may_have_outliers(matrix, weights, size, centre) & (np.arange(width) >= intercept)
        ):
            self.robust_means[j], kept = without_outliers(matrix[:, j], weights, size[j], centre)
            self.robust_sd[j] *= kept

    def __call__(self, matrix: Array, rows: Array) -> Array:
        def block(span: slice) -> Array:
            return (matrix.take(rows[span], axis=0) - self.origin) @ self._whiten

        return stacked(block, len(rows), matrix.shape[1])

    def regress(self, matrix: Array, weights: Array, target: Array) -> Array:
        """Least-squares coordinates of `target`; only its mean if they are not determined."""
        share = weights / weights.sum()
        mean = share @ target if self.origin.any() else 0.0
        moments = (share * (target - mean)) @ matrix
        coordinates = moments @ self._whiten
        coordinates[0] += mean
        if self.underdetermined:
            coordinates[1:] = 0
        return coordinates


def _refuse_collinear(r: Array, names: Sequence[str], offsets: Array) -> None:
    for j in np.flatnonzero(np.abs(np.diag(r)) < _SINGLE_PRECISION).tolist():
        # High powers of a far-off variable are nearly collinear, and yet well determined.
        if abs(r[j, j]) > _COLLINEAR and offsets[j] > 30:
            continue
        parts = np.abs(linalg.solve_triangular(r[:j, :j], r[:j, j]))
        others = ", ".join(np.array(names[:j])[parts > 1e-6 * parts.max()])
        raise ValueError(
            f"{names[j]} is collinear with {others}: the data cannot tell them apart. "
            "Remove one of these terms."
        )
