"""Profile-likelihood intervals of any function of the parameters."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from bayestobit.estimation.uncertainty import Delta
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import inverse_root

_STEPS = 60


class Profile:
    """The extremes of a function over all points whose likelihood is not rejected."""

    def __init__(self, family: Family, delta: Delta, prob: float, is_approximate: bool):
        if family.equations.has_coefficients:
            raise ValueError('A smooth is no parameter of the likelihood. Use interval="eti".')
        self._layout, self._olsen = family.layout, family.olsen
        self._start, self._root = (
            family.layout.points(delta.estimate),
            family.layout.points(delta.root.T).T,
        )
        nearby = self._start + 2 * np.vstack(
            [np.zeros(len(self._start)), self._root.T, -self._root.T]
        )
        self._likelihood = family.likelihood.tuned(nearby, 1e-6)
        if not is_approximate:
            self._likelihood = self._likelihood.corrected()
        self._reach = float(special.ndtri((1 + prob) / 2))
        self._floor = self._likelihood.derivatives(self._start)[0] - self._reach**2 / 2

    @np.errstate(all="ignore")
    def end(self, function: Callable[[Delta], Array], sign: int) -> float:
        """Step to the extreme of the function's tangent on the likelihood's quadratic,
        repeatedly.
        """
        layout, point, (low, high) = self._layout, self._start, self._layout.bounds
        free, pace, last = np.linalg.qr(self._root)[0], 1.0, np.zeros(len(point))
        for _ in range(_STEPS):
            value, gradient, hessian = self._likelihood.derivatives(point)
            if not np.isfinite(hessian).all():
                break
            root = free @ inverse_root(free.T @ -self._olsen.hessian(gradient, hessian) @ free)
            local = Delta(layout.theta(point), layout.to_theta @ root, np.zeros((len(point), 0)))
            values = function(local)
            slope, pull = sign * local.deviations(values[None])[0], gradient @ root
            if not slope.any():
                return float(values[0])
            radius = np.sqrt(max(2 * (value - self._floor) + pull @ pull, 0))
            step = pull + radius * slope / np.linalg.norm(slope)
            if np.linalg.norm(step) < 2e-3:
                return float(values[0] + sign * slope @ step)
            pace = pace * 0.6 if (root @ step) @ -hessian @ last < 0 else min(1.3 * pace, 1.0)
            last = root @ step * pace * min(1.0, self._reach / np.linalg.norm(step))
            last /= max(1.0, np.abs(last[np.isfinite(low)]).max(initial=0) / 0.4)
            point = self._olsen.move(point, last)[0]
            if ((point <= low) | (point >= high)).any():  # a constant has reached its boundary
                free = linalg.null_space(
                    np.vstack(
                        [
                            np.eye(len(point))[(point <= low) | (point >= high)],
                            linalg.null_space(free.T).T,
                        ]
                    )
                )
                point = np.clip(point, low, high)
        return np.nan
