"""The regularised horseshoe (Piironen and Vehtari, 2017)."""

import copy
from numbers import Real
from typing import Any

import numpy as np

from bayestobit.numerics.autodiff import Array, Value
from bayestobit.priors.densities import DENSITIES
from bayestobit.priors.prior import Prior

SLAB_SCALE, SLAB_DF = 2.0, 4.0


class Horseshoe(Prior):
    """A prior for many slopes, of which few matter. It shrinks the rest almost to zero.

    It concerns slopes per SD of their column. How far it shrinks is in proportion to sigma. The
    large ones have a t prior with four degrees of freedom, and twice the outcome's spread as scale.

    Args:
        nonzero: How many of the slopes you expect to matter.

    Examples:
        >>> Horseshoe(nonzero=10)
        Horseshoe(nonzero=10)
    """

    nonzero: float
    unit: Any

    def __init__(self, nonzero: float):
        if not (isinstance(nonzero, Real) and 0 < float(nonzero) < np.inf):
            raise ValueError(f"nonzero= is how many slopes you expect to matter, not {nonzero!r}.")
        self.name, self.keywords, self.nonzero = "Horseshoe", {"nonzero": nonzero}, nonzero
        self.standardised, self.is_fast, self.support, self.unit = (
            False,
            False,
            (-np.inf, np.inf),
            1.0,
        )

    def in_units(self, unit: Any) -> "Horseshoe":
        other = copy.copy(self)
        other.unit = unit
        return other

    def log_pdf(self, x: Value) -> Value:
        """That of its slab, which only guides the search for a start."""
        return DENSITIES["Normal"].log_pdf(x, 0.0, SLAB_SCALE * self.unit)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return rng.normal(0, SLAB_SCALE * self.unit, count)

    @property
    def quartiles(self) -> Array:  # type: ignore[override]
        return np.array([-1.35, 0, 1.35]) * self.unit
