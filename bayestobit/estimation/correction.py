"""From the maximum of an approximate likelihood to that of the likelihood itself.

Laplace's method is biased under heavy censoring in small groups. Importance sampling with common
random numbers (Durbin and Koopman, 1997) gives a smooth function without that bias.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

_MOST_STEPS = 6  # each costs an importance sample at two points for every parameter
# These three are in standard errors.
_DIFFERENCE = 0.1
_NEGLIGIBLE_STEP = 0.03
_UNSETTLED_STEP = 0.2  # a last step this long means that the correction has failed
_LEAST_SHARE = 0.15  # of the importance sample, that the weights must leave effective


class Maximum(NamedTuple):
    likelihood: MarginalLikelihood  # the one that `optimum` maximises
    optimum: Optimum
    method: str  # in words
    is_approximate: bool = False  # whether the correction failed


def corrected_maximum(
    likelihood: MarginalLikelihood, start: Optimum, fixed: Array | None = None
) -> Maximum:
    """Correct the maximum `start` of an approximation, in all but the `fixed` parameters."""
    if not likelihood.approximation:
        return Maximum(likelihood, start, "maximum likelihood")
    method = f"maximum likelihood, with {likelihood.approximation}"
    exact = likelihood.corrected()
    if exact is likelihood:
        return Maximum(likelihood, start, f"{method}, which is exact here")
    bounds = likelihood.layout.bounds
    best, last_step = _newton_steps(exact, start, _directions(start, bounds, fixed))
    if not (exact.effective_share(best.point) > _LEAST_SHARE and last_step < _UNSETTLED_STEP):
        return Maximum(likelihood, start, method, is_approximate=True)
    if best.point is start.point:
        return Maximum(exact, best, f"{method}, checked by importance sampling")
    _, _, hessian = likelihood.derivatives(best.point)
    best = best._replace(curvature=-hessian)
    return Maximum(exact, best, f"{method}, corrected by importance sampling")


def _directions(start: Optimum, bounds: tuple[Array, Array], fixed: Array | None) -> Array:
    """Columns of one standard error each, which move no parameter that is fixed or at a bound."""
    low, high = bounds
    is_bounded = np.isfinite(low)
    is_interior = (start.point > low + 3) & (start.point < high - 1)
    is_curved = np.abs(np.diag(start.curvature)) > 1e-2
    free = ~is_bounded | (is_interior & is_curved)
    if fixed is not None:
        free &= ~fixed
    root = np.eye(len(free))[:, free] @ inverse_root(start.curvature[np.ix_(free, free)])
    # The likelihood is not quadratic over more than one unit of a log scale.
    return root / np.maximum(1, np.abs(root[is_bounded]).max(axis=0, initial=0))


def _newton_steps(exact: MarginalLikelihood, start: Optimum, root: Array) -> tuple[Optimum, float]:
    """The maximum of `exact`, and the last step's length. Along `root` the curvature is 1."""
    point = start.point
    moves = _DIFFERENCE * np.vstack([np.zeros(len(point)), root.T, -root.T])
    for _ in range(_MOST_STEPS):
        values = exact.total(point + moves)
        value = float(values[0])
        up, down = np.split(values[1:], 2)
        step = (up - down) / (2 * _DIFFERENCE)
        length = float(np.linalg.norm(step))
        if not length > _NEGLIGIBLE_STEP:
            break
        point = np.clip(point + root @ step, *exact.layout.bounds)
        value += float(step @ step) / 2
    return start._replace(point=point, value=value), length
