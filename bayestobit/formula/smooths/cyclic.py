"""`s(day, period=365)`: a periodic curve, penalised by its integrated squared second derivative.

The penalty's eigenfunctions are the sine and cosine of each harmonic j, whose roughness is
proportional to j^4 (Wahba, 1990). A shift of the origin only rotates each pair, so it changes
no fit.
"""

import numpy as np

from bayestobit.formula.smooths.basis import MAX_K, Basis
from bayestobit.numerics.autodiff import Array

# In radians. Without it, the highest sine would be 0 in every row of monthly or quarterly data.
_PHASE = 1.0
_DIGITS = 7  # positions in the cycle that agree to these differ by rounding alone


class Cyclic(Basis):
    """The first k // 2 harmonics, or as many as the distinct positions in the cycle can show."""

    words = "penalised cyclic splines"
    if_zero = "the curve is flat"
    default_k = 10
    has_line = False

    def __init__(self, distinct: Array, k: int, period: float):
        self.period = period
        positions = np.unique(self._position(distinct).round(_DIGITS) % 1)
        if len(positions) < 3 or not 2 <= k <= MAX_K:
            raise ValueError(
                "a cyclic s() needs three distinct values or more within its period, "
                f"and k between 2 and {MAX_K}"
            )
        self.harmonics = np.arange(1, min(k, len(positions)) // 2 + 1)
        identity = np.eye(1 + 2 * len(self.harmonics))
        self.unpenalised = identity[:, :1]
        self.penalised = identity[:, 1:] / np.tile(self.harmonics, 2) ** 2

    def functions(self, points: Array) -> Array:
        angles = 2 * np.pi * np.outer(self._position(points), self.harmonics) + _PHASE
        return np.hstack([self.null_space(points), np.sin(angles), np.cos(angles)])

    def null_space(self, points: Array) -> Array:
        return np.ones((len(points), 1))

    def _position(self, points: Array) -> Array:
        """In the cycle, from 0 to 1."""
        return points[:, 0] % self.period / self.period
