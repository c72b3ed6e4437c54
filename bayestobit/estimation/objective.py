"""The function whose modes are sought: a log-likelihood, perhaps plus a log prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Optimum, maximise


class Penalty(Protocol):
    """What is added to the log-likelihood."""

    def derivatives(self, point: Array) -> Derivatives: ...

    def log_density(self, points: Array) -> Array: ...

    def feasible(self, point: Array) -> Array: ...


@dataclass(frozen=True)
class Objective:
    """The `likelihood` plus the `penalty`, with the `fixed` parameters held at `start`."""

    family: Family
    likelihood: MarginalLikelihood
    penalty: Penalty | None
    start: Array
    fixed: Array

    @property
    def has_random_effects(self) -> bool:
        """Whether the likelihood is an integral, and so is dear and approximate."""
        return self.likelihood.units is not None

    def values(self, points: Array) -> Array:
        values = self.likelihood.total(points)
        if self.penalty:
            values = values + self.penalty.log_density(points)
        return values

    def derivatives(self, point: Array) -> Derivatives:
        if not self.penalty:
            return self.likelihood.derivatives(point)
        penalty, penalty_gradient, penalty_hessian = self.penalty.derivatives(point)
        if not np.isfinite(penalty):
            return -np.inf, point, np.eye(len(point))
        value, gradient, hessian = self.likelihood.derivatives(point)
        return value + penalty, gradient + penalty_gradient, hessian + penalty_hessian

    def climb(
        self,
        point: Array,
        tolerance: float,
        steps: int,
        hold: Array | None = None,
        arrived: Callable[[Array], bool] | None = None,
    ) -> Optimum:
        """Newton's method from `point`. The parameters in the mask `hold` stay as they are."""
        point = np.where(self.fixed, self.start, point)
        if self.penalty:
            point = self.penalty.feasible(point)
        return maximise(
            self.derivatives,
            point,
            olsen=self.family.olsen,
            bounds=self.family.layout.bounds,
            fixed=self.fixed if hold is None else self.fixed | hold,
            tolerance=tolerance,
            steps=steps,
            arrived=arrived,
        )


def is_finite(optimum: Optimum) -> bool:
    return bool(np.isfinite(optimum.value) and np.isfinite(optimum.curvature).all())


def log_mass(family: Family, optimum: Optimum, root: Array) -> float:
    """Laplace's approximation, up to a constant, to the posterior mass around an optimum.

    The optimum is that of the density in Olsen's coordinates, and `root` that of its covariance.
    """
    log_jacobian = family.olsen.tilt(len(root)) @ optimum.point
    return optimum.value - log_jacobian + np.linalg.slogdet(root)[1]
