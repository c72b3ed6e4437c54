"""Whether a small model has coefficients that only censored rows inform, and so from one side.

The thresholds part the hard posteriors from the easy ones among the models of the benchmarks.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array

_MOST_DIMENSIONS = 350  # coefficients and censored rows; a dense move then takes a millisecond
_RANK_TOLERANCE = 1e-6
_FEW_DEGREES = 30  # of freedom, which leave sigma and the groups' SDs vague
_SHARP = 15  # the outcome's spread over sigma, at which a limit acts as a wall


class OneSided(NamedTuple):
    """What least squares on the uncensored rows leaves, with all blocks' columns among its own."""

    degrees_of_freedom: int
    sharpness: float

    @property
    def is_hard(self) -> bool:
        """Whether the posterior is too far from normal for a Gaussian approximation."""
        return self.degrees_of_freedom < _FEW_DEGREES or self.sharpness > _SHARP


def one_sided(family: Family, rows: Array) -> OneSided | None:
    """Of one equation in its `rows`. None if it has no such coefficient, or is not small."""
    observed = family.observed
    location = family.layout.predictors["location"]
    is_exact = observed.exact[rows]
    size = len(location.names) + sum(block.size for block in family.blocks)
    has_closed_brackets = (observed.bounded & ~observed.exact).any()
    if size + np.sum(~is_exact) > _MOST_DIMENSIONS or has_closed_brackets:
        return None
    if is_exact.all() or not is_exact.any():
        return None
    columns = np.hstack([location.orthonormal(rows), *(b.dense(rows) for b in family.blocks)])
    columns /= np.linalg.norm(columns, axis=0).clip(min=np.finfo(float).tiny)
    y = (observed.ends[0] - family.layout.designs["location"].shift)[rows[is_exact]]
    coefficients, _, rank, _ = np.linalg.lstsq(columns[is_exact], y, rcond=_RANK_TOLERANCE)
    if rank == np.linalg.matrix_rank(columns, rtol=_RANK_TOLERANCE):
        return None
    degrees = len(y) - int(rank)
    squares = np.sum((y - columns[is_exact] @ coefficients) ** 2)
    with np.errstate(divide="ignore"):
        return OneSided(degrees, location.spread * np.sqrt(degrees / squares) if degrees else 0.0)
