"""The coordinates (beta / sigma, 1 / sigma), in which a Tobit is log-concave (Olsen, 1978).

They are centred on a point and scaled so that small steps equal steps in (beta, log sigma).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayestobit.numerics.autodiff import Array


class ScaledEquation(NamedTuple):
    """Where an equation's coefficients and its log sigma lie in a point."""

    coefficients: slice
    log_scale: int
    power: int  # divide by sigma, or by its square, which suits a truncated normal


@dataclass(frozen=True)
class Olsen:
    """The change of coordinates. Those outside the `equations` stay as they are."""

    equations: tuple[ScaledEquation, ...] = ()

    def move(self, centre: Array, steps: Array) -> tuple[Array, Array]:
        """The points that `steps` reach (NaN if sigma is negative), and the log Jacobians."""
        points = centre + steps
        log_jacobian = np.zeros(steps.shape[:-1])
        for block, scale, power in self.equations:
            ratio = 1 - power * steps[..., scale]  # (old sigma / new sigma) ** power
            ratio = np.where(ratio > 0, ratio, np.nan)
            points[..., block] = centre[block] + steps[..., block] / ratio[..., None]
            points[..., scale] = centre[scale] - np.log(ratio) / power
            log_jacobian -= (block.stop - block.start + 1) * np.log(ratio)
        return points, log_jacobian

    def locate(self, centre: Array, point: Array) -> tuple[Array, Array]:
        """The step that reaches `point`, and its derivative in the point."""
        step = point - centre
        jacobian = np.eye(len(point))
        for block, scale, power in self.equations:
            ratio = np.exp(-power * step[scale])
            step[block] *= ratio
            step[scale] = (1 - ratio) / power
            jacobian[block, block] *= ratio
            jacobian[block, scale] = -power * step[block]
            jacobian[scale, scale] = ratio
        return step, jacobian

    def hessian(self, gradient: Array, hessian: Array) -> Array:
        """A function's Hessian in these coordinates, centred where it was taken."""
        hessian = hessian.copy()
        for block, scale, power in self.equations:
            hessian[block, scale] += power * gradient[block]
            hessian[scale, block] += power * gradient[block]
            hessian[scale, scale] += power * gradient[scale]
        return hessian

    def tilt(self, size: int) -> Array:
        """The gradient of the log Jacobian, which is linear in log sigma."""
        tilt = np.zeros(size)
        for block, scale, power in self.equations:
            tilt[scale] = power * (block.stop - block.start + 1)
        return tilt
