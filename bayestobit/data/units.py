"""Between the formula's left side, and the column that it transforms."""

from functools import cached_property

import numpy as np

from bayestobit.data.outcomes import learnt_states, numeric_variables
from bayestobit.data.sample import Sample
from bayestobit.numerics.autodiff import Array

_GRID_POINTS = 40  # at which monotony is checked; each costs one evaluation of the left side
_FARTHEST = 700  # on the arcsinh scale: sinh(700) is still a finite float64
_BISECTIONS = 90  # they narrow that range to about 1e-24


class LeftSide:
    """A formula's left side as a function of its first variable, in some rows.

    Attributes:
        name: That variable.
        recorded: Its values in those rows.
    """

    def __init__(self, sample: Sample, rows: Array, key: str = "formula"):
        side = sample.left_side(key)
        self.name = side.variables[0]
        self._expression = side.expression
        self._frame = numeric_variables(side, sample.frame).iloc[rows]
        self._states = learnt_states(side, sample.frame, sample.frequencies)
        self.recorded = self._frame[self.name].to_numpy()

    @np.errstate(all="ignore")
    def __call__(self, values: Array) -> Array:
        frame = self._frame.assign(**{self.name: values})
        return np.asarray(self._expression.evaluate(frame, self._states), dtype=float).ravel()

    @cached_property
    def slopes(self) -> Array:
        """Central differences at the recorded values; forward ones at the edge of the domain."""
        step = 1e-6 * np.where(self.recorded, np.abs(self.recorded), 1e-3)
        here = self(self.recorded)
        above = self(self.recorded + step)
        below = self(self.recorded - step)
        return np.where(np.isfinite(below), (above - below) / 2, above - here) / step

    @np.errstate(all="ignore")
    def is_monotone_between(self, low: float, high: float) -> bool:
        """Whether it only rises or only falls in each row, wherever it is defined."""
        grid = np.linspace(low, high, _GRID_POINTS)
        if low > 0:
            grid = np.union1d(grid, np.geomspace(low, high, _GRID_POINTS))
        changes = np.diff([self(np.full(len(self.recorded), value)) for value in grid], axis=0)
        rises = (changes > 0).any(axis=0)
        falls = (changes < 0).any(axis=0)
        return not (rises & falls).any()

    def inverse(self, targets: Array) -> Array:
        """The values that give the `targets`, or come nearest if none does.

        Bisection runs outward from the recorded values, on the arcsinh scale.
        """
        if self._expression.is_column:
            return targets
        near = np.arcsinh(self.recorded)
        at_near = self(self.recorded)
        direction = np.sign(targets - at_near)
        far = np.where(direction, _FARTHEST * direction * np.sign(self.slopes), near)
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            at_middle = self(np.sinh(middle))
            falls_short = direction * (targets - at_middle) > 0
            has_progressed = direction * (at_middle - at_near) >= 0
            advances = falls_short & has_progressed
            near = np.where(advances, middle, near)
            far = np.where(advances, far, middle)
            at_near = np.where(advances, at_middle, at_near)
        return np.where(direction, np.sinh(near), self.recorded)
