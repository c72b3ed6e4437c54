"""A move that stretches a heavily censored equation about its limits (Liu and Sabatti, 2000).

Given the hidden values, the SDs and the coefficients can hardly move, and the reverse. But if all
three are stretched together, the hidden cells keep their standardised residuals, and only the exact
ones resist. In the inverse of the stretch, which is Olsen's (1978) scale, those are linear.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.metropolis import accepts
from bayestobit.sampling.correlated.cells import Cells
from bayestobit.sampling.correlated.regression import Regression

_HEAVY = 0.45  # the share of censored entries from which the move repays its cost


class Stretched(NamedTuple):
    """A state that is reversible under flat priors on the coefficients and the log SDs."""

    values: Array
    residuals: Array
    x: Array
    factors: Array  # equations x chains


class _Equation:
    """The `cells` of one equation, whose fixed coefficients stand in the `columns`."""

    def __init__(self, cells: Array, columns: Array, regression: Regression):
        low, high = (end[cells] for end in regression.ends)
        is_censored = np.isinf(low) != np.isinf(high)
        limits = np.where(np.isinf(low), high, low)
        self.cells = cells
        self.columns = columns
        self.design = sparse.csr_array(regression.design)[cells][:, columns].toarray()
        self.stays = np.isfinite(high - low)[:, None]
        self.power = self.stays.sum() - len(columns) - 1
        self.is_heavy = is_censored.sum() > _HEAVY * np.isfinite(limits).sum() and self.power > 0
        # The coefficients are stretched about those that come nearest to the limits.
        self.pivot = np.linalg.lstsq(self.design[is_censored], limits[is_censored, None])[0]
        self.centres = np.where(is_censored[:, None], limits[:, None], self.design @ self.pivot)


class Stretches:
    """`equations` has the position among the `keys` of each cell's."""

    def __init__(
        self, layout: Layout, keys: Sequence[str], equations: Array, regression: Regression
    ):
        self._count = len(keys)
        self._heavy = {}
        for number, key in enumerate(keys):
            columns = regression.columns_of(layout.slices[key])
            equation = _Equation(np.flatnonzero(equations == number), columns, regression)
            if equation.is_heavy:
                self._heavy[number] = equation

    def __bool__(self) -> bool:
        return bool(self._heavy)

    def offered(
        self, cells: Cells, residuals: Array, x: Array, table: Array, rng: np.random.Generator
    ) -> Stretched:
        """Until the end, residuals stay on the scales that the precision's `table` has."""
        values = cells.values.copy()
        residuals = residuals.copy()
        x = x.copy()
        factors = np.ones((self._count, x.shape[1]))
        slopes = np.zeros(values.shape)
        for number in list(self._heavy)[:: rng.choice([1, -1])]:
            equation = self._heavy[number]
            own = equation.cells
            centres = np.where(equation.stays, values[own], equation.centres)
            distances = x[equation.columns] - equation.pivot
            slopes[own] = residuals[own] - (values[own] - centres) + equation.design @ distances
            square, product = cells.products(table, own, slopes, residuals)
            inverse = _drawn_inverse(equation.power, square, square - product, rng)
            residuals[own] += (inverse - 1) * slopes[own]
            slopes[own] = 0
            values[own] = centres + (values[own] - centres) / inverse
            x[equation.columns] = equation.pivot + distances / inverse
            factors[number] = 1 / inverse
        for number, equation in self._heavy.items():
            residuals[equation.cells] *= factors[number]
        return Stretched(values, residuals, x, factors)


def _drawn_inverse(power: int, square: Array, linear: Array, rng: np.random.Generator) -> Array:
    """A Metropolis step from 1 in h^power exp(linear h - square h^2 / 2), by its normal peak."""
    mode = (linear + np.sqrt(linear**2 + 4 * square * power)) / (2 * square)
    curvature = square + power / mode**2

    def log_weight(h: Array | float) -> Array:
        return power * np.log(h) + linear * h - (square * h**2 - curvature * (h - mode) ** 2) / 2

    tried = mode + rng.standard_normal(len(mode)) / np.sqrt(curvature)
    tried = np.where(tried > 0, tried, 1.0)
    return np.where(accepts(log_weight(tried) - log_weight(1.0), rng), tried, 1.0)
