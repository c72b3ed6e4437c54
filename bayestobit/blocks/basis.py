"""Orthonormal columns for a design, so that no fit depends on units or origins."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import stacked, triangle
from bayestobit.numerics.robust import may_have_outliers, without_outliers

# Of the share of a column that the earlier ones leave unexplained
_COLLINEAR = 1e-10
_SINGLE_PRECISION = 2e-7  # what rounding leaves of a collinear column that was stored as float32
_FAR_FROM_ZERO = 30  # a column's mean, in its SDs


class Basis:
    """A map from a design's rows to columns with unit mean square and no correlation.

    The intercept stays first and constant, and column j spans the design's first j columns.
    With more columns than rows, they are only centred and scaled.

    Attributes:
        origin: What is subtracted from each column: its mean, if there is an intercept.
        to_coefficients: The map from coordinates in the basis to the design's coefficients.
        partial_sd: Each column's SD given all the others.
        robust_means: The `means` as they would be without a few outlying values.
        robust_sd: The same for `partial_sd`.
    """

    def __init__(self, matrix: Array, weights: Array, names: Sequence[str], intercept: bool):
        count, width = matrix.shape
        self.observations = float(weights.sum())
        self.underdetermined = count < width
        shares = weights / self.observations
        self.means = shares @ matrix
        self.origin = np.zeros(width)
        if intercept:
            self.origin[1:] = self.means[1:]

        root_shares = np.sqrt(shares)[:, None]
        r = triangle(lambda rows: (matrix[rows] - self.origin) * root_shares[rows], count, width)
        norms = np.linalg.norm(r, axis=0)
        _refuse_constant(norms, names, self.origin)
        if self.underdetermined:
            r = np.diag(norms)
        _refuse_collinear(r / norms, names, np.abs(self.origin) / norms)

        self._whiten = linalg.solve_triangular(r * np.sign(np.diag(r))[:, None], np.eye(width))
        if intercept:
            self._whiten[0] = np.eye(width)[0]  # centring has made it so, up to rounding
        self.to_coefficients = self._whiten.copy()
        self.to_coefficients[0] -= self.origin @ self._whiten

        self.sd = np.sqrt(np.maximum(norms**2 - (self.means - self.origin) ** 2, 0))
        self.partial_sd = 1 / np.linalg.norm(self._whiten, axis=1)
        self.robust_means, self.robust_sd = self._robust_moments(matrix, weights, norms, intercept)

    def _robust_moments(
        self, matrix: Array, weights: Array, norms: Array, intercept: bool
    ) -> tuple[Array, Array]:
        means = self.means.copy()
        sds = self.partial_sd.copy()
        centre = None if intercept else 0.0
        is_suspect = may_have_outliers(matrix, weights, norms, centre)
        if intercept:
            is_suspect[0] = False
        for j in np.flatnonzero(is_suspect):
            means[j], share_of_sd = without_outliers(matrix[:, j], weights, norms[j], centre)
            sds[j] *= share_of_sd
        return means, sds

    def __call__(self, matrix: Array, rows: Array) -> Array:
        """Some `rows` of a design, in the basis."""

        def chunk(span: slice) -> Array:
            return (matrix.take(rows[span], axis=0) - self.origin) @ self._whiten

        return stacked(chunk, len(rows), matrix.shape[1])

    def regress(self, matrix: Array, weights: Array, target: Array) -> Array:
        """Least-squares coordinates of `target`; only its mean if they are not determined."""
        shares = weights / weights.sum()
        mean = shares @ target if self.origin.any() else 0.0
        moments = (shares * (target - mean)) @ matrix
        coordinates = moments @ self._whiten
        coordinates[0] += mean
        if self.underdetermined:
            coordinates[1:] = 0
        return coordinates


def _refuse_constant(norms: Array, names: Sequence[str], origin: Array) -> None:
    is_constant = norms <= 1e-13 * np.abs(origin)
    if is_constant.any():
        listed = ", ".join(np.array(names)[is_constant])
        raise ValueError(f"{listed}: constant in the rows used. Remove it from the formula.")


def _refuse_collinear(r: Array, names: Sequence[str], distances_from_zero: Array) -> None:
    """`r` is the triangle of the QR decomposition of columns that have unit norm."""
    for j in np.flatnonzero(np.abs(np.diag(r)) < _SINGLE_PRECISION).tolist():
        # High powers of a far-off variable are nearly collinear, and yet well determined.
        if abs(r[j, j]) > _COLLINEAR and distances_from_zero[j] > _FAR_FROM_ZERO:
            continue
        multiples = np.abs(linalg.solve_triangular(r[:j, :j], r[:j, j]))
        others = ", ".join(np.array(names[:j])[multiples > 1e-6 * multiples.max()])
        raise ValueError(
            f"{names[j]} is collinear with {others}: the data cannot tell them apart. "
            "Remove one of these terms."
        )
