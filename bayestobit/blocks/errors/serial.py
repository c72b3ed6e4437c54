"""A correlation that fades with time: a continuous autoregression (Jones and Ackerson, 1990)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.numerics.autodiff import Array

PHI = "phi"
# Typical gaps between which a float can hold the correlation at a distance of 1.
_SHORTEST_GAP = 0.015
_LONGEST_GAP = 1e8


class Series(NamedTuple):
    """Entries by unit and then by time, each with the time since the one before it."""

    order: Array
    gaps: Array  # infinite for the first of a unit

    @staticmethod
    def of(units: Array, times: Array) -> "Series":
        order = np.lexsort((times, units))
        gaps = np.diff(times[order], prepend=-np.inf)
        gaps[np.flatnonzero(np.diff(units[order])) + 1] = np.inf
        return Series(order, gaps)


class Serial(ErrorCovariance):
    """Positions are times. `scale` is the log of the errors' SD, or None for a probit's.

    Attributes:
        step: The distance whose correlation is the parameter: 1, unless that is out of all range.
    """

    is_markov = True

    def __init__(self, scale: Predictor | None, typical_gap: float):
        self._scale = scale
        is_in_range = _SHORTEST_GAP <= typical_gap <= _LONGEST_GAP
        self.step = 1.0 if is_in_range else float(f"{typical_gap:.1g}")
        name = PHI if is_in_range else f"{PHI}[{self.step:g}]"
        steps = typical_gap / self.step
        phi = constant(PHI, "persistence", name, np.log(steps), spread=steps)
        self.predictors = [scale, phi] if scale else [phi]

    def sd(self, constants: Predictors) -> Array:
        return np.exp(constants[self._scale.key] if self._scale else 0 * constants[PHI])

    def log_correlations(self, constants: Predictors, lags: Array) -> Array:
        """Lags x draws."""
        return -lags[:, None] * (np.exp(-constants[PHI]) / self.step)

    def lags(self, first: Array, second: Array) -> Array:
        return np.abs(first - second)

    def at_lags(self, constants: Predictors, lags: Array) -> Array:
        return self.sd(constants) ** 2 * np.exp(self.log_correlations(constants, lags))

    def draw(
        self, constants: Predictors, units: Array, positions: Array, rng: np.random.Generator
    ) -> Array:
        order, gaps = Series.of(units, positions)
        log_carried = self.log_correlations(constants, gaps)
        errors = np.sqrt(-np.expm1(2 * log_carried)) * rng.standard_normal(log_carried.shape)
        # The recursion, by doubling: after each pass an error holds twice as many innovations.
        carried = np.exp(log_carried)
        reach = 1
        while reach < len(errors) and carried.max() > np.finfo(float).eps:
            errors[reach:] += carried[reach:] * errors[:-reach]
            carried[reach:] *= carried[:-reach]
            reach *= 2
        return (self.sd(constants) * errors)[np.argsort(order)]

    def pymc_density(self, errors: Any, p: Mapping[str, Any], entries: Entries) -> Any:
        from bayestobit.blocks.errors import pymc_forms

        sd = np.exp(p[self._scale.key]) if self._scale else 1.0
        rate = np.exp(-p[PHI]) / self.step
        return pymc_forms.of_series(errors, sd, rate, *Series.of(entries.units, entries.positions))
