"""The ends of priors' supports, where those are narrower than the parameters' own ranges."""

from typing import NamedTuple

import numpy as np

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value


class Walls(NamedTuple):
    """For some parameters of one predictor, on the natural scale. A missing wall is infinite."""

    low: Array
    high: Array

    @staticmethod
    def of_supports(low: Array, high: Array, domain: tuple[float, float]) -> "Walls":
        """The link already keeps a parameter in its `domain`, whose ends are so no walls."""
        return Walls(
            np.where(low > domain[0], low, -np.inf), np.where(high < domain[1], high, np.inf)
        )

    @property
    def exist(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def contain(self, natural: Array) -> Array:
        return (natural > self.low) & (natural < self.high)

    def exclude(self, natural: Array) -> Array:
        """Unlike the negation of `contain`, this is false for NaN."""
        return (natural <= self.low) | (natural >= self.high)

    def within(self, domain: tuple[float, float]) -> tuple[Array, Array]:
        """The ends of the range that the walls and the `domain` leave together."""
        return np.maximum(self.low, domain[0]), np.minimum(self.high, domain[1])

    def with_log_barrier(self, log_density: Value, natural: Value) -> Value:
        """The `log_density`, plus the logarithm of the distance to each wall."""
        for wall, inward in ((self.low, 1.0), (self.high, -1.0)):
            has_wall = np.isfinite(wall)
            if has_wall.any():
                distance = (natural - np.where(has_wall, wall, 0)) * inward
                log_density = log_density + ad.log(ad.where(has_wall, distance, 1.0))
        return log_density

    def moved_inside(self, natural: Array, domain: tuple[float, float]) -> Array:
        """A value outside comes in by a quarter of its distance, but at most of the range."""
        low, high = self.within(domain)
        with np.errstate(invalid="ignore"):
            distance = np.abs(natural - np.clip(natural, low, high)) + 1e-6
            margin = np.minimum(distance, high - low) / 4
        inside = np.clip(natural, low + margin, high - margin)
        return np.where(self.exclude(natural), inside, natural)
