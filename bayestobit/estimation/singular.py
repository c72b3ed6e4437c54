"""Correlation matrices that are nearly singular, where lattice rules are unreliable."""

import numpy as np

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives

_POWER = 2.0  # of the determinant; as much as a few units tell


def least_eigenvalue(family: Family, point: Array) -> float:
    """Of the errors' correlation matrix; 1 if there is none."""
    for matrix in family.dependence.covariance.covariances if family.dependence else ():
        (root,) = matrix.matrix(point[None, family.layout.positions(matrix.predictors)], False)
        return float(np.linalg.norm(root / np.linalg.norm(root, axis=1, keepdims=True), -2) ** 2)
    return 1.0


class AwayFromSingular:
    """A penalty by the log determinant, without which a search exploits a coarse rule's errors.

    That is a sum over the partial correlations.
    """

    def __init__(self, family: Family):
        self._powers = _POWER * family.layout.mask(lambda p: p.role == "correlation")

    def log_density(self, points: Array) -> Array:
        return -2 * np.log(np.cosh(points * (self._powers > 0))) @ self._powers

    def derivatives(self, point: Array) -> Derivatives:
        partials = np.tanh(point)
        curvatures = 2 * self._powers * (1 - partials**2)
        return float(self.log_density(point)), -2 * self._powers * partials, -np.diag(curvatures)

    def feasible(self, point: Array) -> Array:
        return point
