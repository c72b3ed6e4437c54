"""Profile-likelihood intervals of any function of the parameters."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from bayestobit.estimation.uncertainty import Delta
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import inverse_root

_MOST_STEPS = 60
_CLOSE = 2e-3  # a last step, in standard errors; its first-order effect is still added
_QUADRATURE_TOLERANCE = 1e-6
_LONGEST_BOUNDED_STEP = 0.4  # in logs of scales and the like, where the quadratic soon fails


class Profile:
    """The extremes of a function over all points that a likelihood-ratio test does not reject."""

    def __init__(self, family: Family, delta: Delta, prob: float, is_approximate: bool):
        if family.equations.has_coefficients:
            raise ValueError('A smooth is no parameter of the likelihood. Use interval="eti".')
        self._layout = family.layout
        self._olsen = family.olsen
        self._estimate = family.layout.points(delta.estimate)
        self._root = family.layout.points(delta.root.T).T
        moves = np.vstack([np.zeros(len(self._estimate)), self._root.T, -self._root.T])
        nearby = self._estimate + 2 * moves
        self._likelihood = family.likelihood.tuned(nearby, _QUADRATURE_TOLERANCE)
        if not is_approximate:
            self._likelihood = self._likelihood.corrected()
        self._critical_z = float(special.ndtri((1 + prob) / 2))
        highest, _, _ = self._likelihood.derivatives(self._estimate)
        self._cutoff = highest - self._critical_z**2 / 2

    @np.errstate(all="ignore")
    def end(self, function: Callable[[Delta], Array], sign: int) -> float:
        """The interval's upper end, or its lower one if `sign` is -1; NaN if it is not found.

        Each step goes to the extreme of the function's tangent, on the contour of the
        likelihood's quadratic expansion at the cutoff.
        """
        layout = self._layout
        point = self._estimate
        free = np.linalg.qr(self._root).Q  # the directions in which the point may move
        damping = 1.0
        move = np.zeros(len(point))
        for _ in range(_MOST_STEPS):
            value, gradient, hessian = self._likelihood.derivatives(point)
            if not np.isfinite(hessian).all():
                break
            # In the coordinates of `root`, the contour is a sphere around Newton's step.
            root = free @ inverse_root(free.T @ -self._olsen.hessian(gradient, hessian) @ free)
            local = Delta(layout.theta(point), layout.to_theta @ root, np.zeros((len(point), 0)))
            values = function(local)
            slope = sign * local.deviations(values[None])[0]
            if not slope.any():
                return float(values[0])
            centre = gradient @ root
            radius = np.sqrt(max(2 * (value - self._cutoff) + centre @ centre, 0))
            step = centre + radius * slope / np.linalg.norm(slope)
            length = float(np.linalg.norm(step))
            if length < _CLOSE:
                return float(values[0] + sign * slope @ step)

            turns_back = (root @ step) @ -hessian @ move < 0
            damping = damping * 0.6 if turns_back else min(1.3 * damping, 1.0)
            move = self._shortened(root @ step * damping, length)
            point, free = self._within_bounds(self._olsen.move(point, move)[0], free)
        return np.nan

    def _shortened(self, move: Array, standard_errors: float) -> Array:
        """A move no longer than a Wald interval's half, and short in the bounded constants."""
        move = move * min(1.0, self._critical_z / standard_errors)
        is_bounded = np.isfinite(self._layout.bounds[0])
        return move / max(1.0, np.abs(move[is_bounded]).max(initial=0) / _LONGEST_BOUNDED_STEP)

    def _within_bounds(self, point: Array, free: Array) -> tuple[Array, Array]:
        """The point and its free directions, with any constant that reached a bound held there."""
        low, high = self._layout.bounds
        at_bound = (point <= low) | (point >= high)
        if not at_bound.any():
            return point, free
        held = np.vstack([np.eye(len(point))[at_bound], linalg.null_space(free.T).T])
        return np.clip(point, low, high), linalg.null_space(held)
