"""Newton's method for a maximum, with bounds and fixed coordinates."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.olsen import Olsen

type Derivatives = tuple[float, Array, Array]  # a value, its gradient and its Hessian

# The gain of a step is the rise that the quadratic approximation predicts for it.
_ROUNDING_GAIN = 1e-6  # a smaller gain that has stopped shrinking is rounding error
_SMALL_GAIN = 1e-4  # rounding may hide a smaller gain, so its step may lose as much
_NEGLIGIBLE_GAIN = 1e-3  # a search that is stuck this close to the top has converged
_LONGEST_BOUNDED_STEP = 2.0  # bounded coordinates are logs of scales and the like


class Optimum(NamedTuple):
    """Where a search for a maximum ended."""

    point: Array
    value: float
    curvature: Array  # minus the Hessian
    converged: bool
    gradient: Array = np.zeros(0)


class Peak(NamedTuple):
    """A normal approximation to some of the target's mass."""

    point: Array
    root: Array  # times its transpose, the covariance
    log_mass: float


def inverse_root(curvature: Array) -> Array:
    """L with L L' the inverse of `curvature`, whose eigenvalues are first made positive."""
    scales = np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-300))
    scaled = curvature / scales / scales[:, None]
    lower, failed = linalg.lapack.dpotrf(scaled, lower=True, clean=True)
    if not failed and len(scales):
        return linalg.lapack.dtrtri(lower, lower=True)[0].T / scales[:, None]
    values, vectors = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -1e100, 1e100))
    return vectors / np.sqrt(np.maximum(np.abs(values), 1e-14)) / scales[:, None]


def _newton_step(gradient: Array, hessian: Array, held: Array) -> tuple[Array, float]:
    """The full step in the coordinates that are not `held`, and its gain."""
    free = np.flatnonzero(~held)
    root = inverse_root(-hessian[np.ix_(free, free)])
    whitened = gradient[free] @ root
    step = np.zeros(len(gradient))
    step[free] = root @ whitened
    return step, whitened @ whitened / 2


def _trial_points(
    point: Array, step: Array, olsen: Olsen, bounds: tuple[Array, Array], tries: int
) -> Iterator[Array]:
    """The points of a backtracking line search, which halves the step, held within the bounds."""
    low, high = bounds
    longest_bounded = np.abs(step[np.isfinite(low)]).max(initial=0)
    step = step / max(1.0, longest_bounded / _LONGEST_BOUNDED_STEP)
    for _ in range(tries):
        trial = np.clip(olsen.move(point, step)[0], low, high)
        if np.isfinite(trial).all():
            yield trial
        step /= 2


@np.errstate(all="ignore")  # trial points may overflow; they are then rejected
def maximise(
    derivatives: Callable[[Array], Derivatives],
    start: Array,
    olsen: Olsen | None = None,
    bounds: tuple[Array, Array] | None = None,
    fixed: Array | None = None,
    tolerance: float = 1e-13,
    steps: int = 200,
    arrived: Callable[[Array], bool] | None = None,
) -> Optimum:
    """Take Newton steps until a full one would gain less than `tolerance`.

    Steps are straight in the `olsen` coordinates. The coordinates marked as `fixed` keep their
    start. The search stops early, unconverged, at the first trial point for which `arrived` holds.
    """
    olsen = olsen or Olsen()
    bounds = bounds or (np.full(len(start), -np.inf), np.full(len(start), np.inf))
    low, high = bounds
    point = np.clip(start, low, high)
    value, gradient, hessian = derivatives(point)
    previous_gain = np.inf
    for _ in range(steps):
        if not np.isfinite(value) or not np.isfinite(hessian).all():
            break
        at_bound = ((point <= low) & (gradient < 0)) | ((point >= high) & (gradient > 0))
        held = at_bound if fixed is None else at_bound | fixed
        step, gain = _newton_step(gradient, olsen.hessian(gradient, hessian), held)
        if np.isnan(gain):
            break
        if gain < tolerance or previous_gain <= gain < _ROUNDING_GAIN:
            return Optimum(point, value, -hessian, converged=True, gradient=gradient)
        previous_gain = gain
        # A step whose gain would be far below the tolerance is not worth trying.
        tries = int(np.clip(np.log2(gain / tolerance) + 4, 4, 40))
        allowed_loss = _SMALL_GAIN if gain < _SMALL_GAIN else 0
        for trial in _trial_points(point, step, olsen, bounds, tries):
            if arrived and arrived(trial):
                return Optimum(trial, value, -hessian, converged=False, gradient=gradient)
            at_trial = derivatives(trial)
            if at_trial[0] > value - allowed_loss:
                break
        else:
            is_close = gain < max(_NEGLIGIBLE_GAIN, 20 * tolerance)
            return Optimum(point, value, -hessian, converged=is_close, gradient=gradient)
        point = trial
        value, gradient, hessian = at_trial
    return Optimum(point, value, -hessian, converged=False, gradient=gradient)
