"""Jeffreys's factor for a censored quantile: the root of the determinant of its information.

Only rows whose quantile is inside the limits inform the fit. A steep line has few such rows, so
its neighbours fit about as well as it does, and without this factor the many steep lines together
would outweigh the right ones.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, spans
from bayestobit.numerics.robust import evenly_by_weight

# A sample of the rows stands for all. More rows are more accurate, and slow down every draw.
_LEAST_ROWS = 120
_ROWS_PER_COEFFICIENT = 6
_FLOOR = 0.05  # the information, in rows, that is left when no row is inside


@dataclass(frozen=True)
class Information:
    """The weighted cross products of the rows, each of which fades out as it nears a limit."""

    columns: Array
    lower: Array
    upper: Array
    weights: Array
    width: float  # over which a row fades out at a limit

    @classmethod
    def of(
        cls, columns: Array, limits: tuple[Array, Array], weights: Array, point: Array, width: float
    ) -> "Information":
        """From rows spread evenly over the index at `point`."""
        count = max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * len(point))
        rows = np.argsort(columns @ point, kind="stable")
        weights = weights[rows]
        if len(rows) > count:
            rows = rows[evenly_by_weight(weights, count)]
            weights = np.full(count, weights.sum() / count)
        # Rows without a limit are always inside.
        lower, upper = (np.clip(end[rows], -1e300, 1e300) for end in limits)
        return cls(columns[rows], lower, upper, weights, width)

    def counted(self, index: Any, sigmoid: Any = special.expit) -> Any:
        """Each row's weight, times how far its `index` is inside the limits, from 0 to 1."""
        with np.errstate(over="ignore"):
            above_lower = (index - self.lower) / self.width
            below_upper = (self.upper - index) / self.width
        return sigmoid(above_lower) * sigmoid(below_upper) * self.weights

    @property
    def floor(self) -> Array:
        return _FLOOR * np.eye(self.columns.shape[1])

    def log_factor(self, points: Array) -> Array:
        """Half the log determinant of the information, at each of the `points`."""
        size = points.shape[1]
        outer_products = None
        if size < 40:  # then they are small enough to keep, and one product serves many points
            outer_products = (self.columns[:, :, None] * self.columns[:, None]).reshape(-1, size**2)
        values = []
        for span in spans(len(points), 4 * CELLS // max(size**2, len(self.columns))):
            counted = self.counted(points[span] @ self.columns.T)
            if outer_products is None:
                matrices = self.columns.T * counted[:, None] @ self.columns
            else:
                matrices = (counted @ outer_products).reshape(-1, size, size)
            roots = np.linalg.cholesky(np.nan_to_num(matrices) + self.floor)
            values.append(np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1))
        return np.concatenate(values)

    def derivatives(self, point: Array) -> Derivatives:
        """The log factor at one point, with its gradient and Hessian."""
        x = self.columns
        index = x @ point
        counted = self.counted(index)
        matrix = x.T * counted @ x + self.floor
        hat = x @ np.linalg.solve(matrix, x.T)
        with np.errstate(over="ignore"):
            outside = special.expit(np.array([self.lower - index, index - self.upper]) / self.width)
        # The first two derivatives of `counted` in the index, relative to its value.
        slope = (outside[0] - outside[1]) / self.width
        curvature = slope**2 - (outside * (1 - outside)).sum(axis=0) / self.width**2
        leverages = counted * np.diag(hat)
        counted_gradients = x * (counted * slope)[:, None]
        gradient = leverages * slope @ x
        hessian = x.T * (leverages * curvature) @ x
        hessian -= counted_gradients.T @ hat**2 @ counted_gradients
        return np.linalg.slogdet(matrix)[1] / 2, gradient / 2, hessian / 2
