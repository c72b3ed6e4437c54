"""Between the formula's left side, and the column that it transforms."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayestobit.data.sample import Sample
from bayestobit.numerics.autodiff import Array


class LeftSide:
    """As a function of its first variable, in some rows."""

    def __init__(self, sample: Sample, rows: Array):
        side = sample.left_side("formula")
        (self._expression,), self.name = side.expressions.values(), side.variables[0]
        whole = pd.DataFrame({name: sample.numbers(name) for name in side.variables})
        self._states = sample.states_of_left_side("formula")
        self._frame = whole.iloc[rows]
        self.recorded = self._frame[self.name].to_numpy()

    @np.errstate(all="ignore")
    def __call__(self, values: Array) -> Array:
        return np.asarray(
            self._expression.evaluate(self._frame.assign(**{self.name: values}), self._states),
            dtype=float,
        ).ravel()

    @cached_property
    def slopes(self) -> Array:
        step = 1e-6 * np.where(self.recorded, np.abs(self.recorded), 1e-3)
        here, up, down = (self(self.recorded + k * step) for k in (0, 1, -1))
        return np.where(np.isfinite(down), (up - down) / 2, up - here) / step

    @np.errstate(all="ignore")
    def is_monotone_between(self, low: float, high: float) -> bool:
        """In each row, wherever it is defined. A positive `low` asks for steps on the log scale."""
        grid = np.linspace(low, high, 40)
        grid = np.union1d(grid, np.geomspace(low, high, 40)) if low > 0 else grid
        rises = np.diff([self(np.full(len(self.recorded), value)) for value in grid], axis=0)
        return not ((rises > 0).any(axis=0) & (rises < 0).any(axis=0)).any()

    def inverse(self, targets: Array) -> Array:
        """By bisection, outward from the recorded values. What no value gives, gets the nearest."""
        if self._expression.is_column:
            return targets
        here, near = self(self.recorded), np.arcsinh(self.recorded)
        way = np.sign(targets - here)
        far = np.where(way, 700 * way * np.sign(self.slopes), near)
        for _ in range(90):
            reached = self(np.sinh(middle := (near + far) / 2))
            short = (way * (targets - reached) > 0) & (way * (reached - here) >= 0)
            near, far = np.where(short, middle, near), np.where(short, far, middle)
            here = np.where(short, reached, here)
        return np.where(way, np.sinh(near), self.recorded)
