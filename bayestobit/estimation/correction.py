"""From the maximum of an approximate likelihood to that of the likelihood itself.

Laplace's method is biased under heavy censoring in small groups. Importance sampling with common
random numbers (Durbin and Koopman, 1997) gives a smooth function without that bias.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, maximise

_MOST_ROUNDS = 8  # each adapts the importance sampler anew
_STEPS_IN_A_ROUND = 3
# These two are in standard errors.
_NEGLIGIBLE_STEP = 0.03
_SUITED = 0.5  # so far from where it was adapted, an importance sampler still serves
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
    if likelihood.corrected() is likelihood:
        return Maximum(likelihood, start, f"{method}, which is exact here")
    if fixed is None:
        fixed = np.zeros(len(start.point), dtype=bool)
    is_flat = _is_flat(start, likelihood.layout.bounds) & ~fixed
    exact, best = _climb(likelihood, start.point, fixed | is_flat)
    has_moved = not np.array_equal(best.point, start.point)
    if has_moved and best.converged:
        exact, best = _off_the_boundary(exact, best, is_flat, fixed)
    if not (best.converged and exact.effective_share(best.point) > _LEAST_SHARE):
        return Maximum(likelihood, start, method, is_approximate=True)
    if not has_moved:
        checked = start._replace(value=best.value)
        return Maximum(exact, checked, f"{method}, checked by importance sampling")
    best = best._replace(converged=start.converged)
    return Maximum(exact, best, f"{method}, corrected by importance sampling")


def _is_flat(optimum: Optimum, bounds: tuple[Array, Array]) -> Array:
    """Which constants are at a bound, or on the plateau before one."""
    low, high = bounds
    is_interior = (optimum.point > low + 3) & (optimum.point < high - 1)
    is_curved = np.abs(np.diag(optimum.curvature)) > 1e-2
    return np.isfinite(low) & ~(is_interior & is_curved)


def _climb(
    likelihood: MarginalLikelihood, point: Array, held: Array
) -> tuple[MarginalLikelihood, Optimum]:
    """Adapt the correction to a point and climb from there, in turn, until the point stays near."""
    for _ in range(_MOST_ROUNDS):
        exact = likelihood.tuned(point[None], likelihood.error).corrected()
        best = maximise(
            exact.derivatives,
            point,
            bounds=likelihood.layout.bounds,
            fixed=held,
            tolerance=_NEGLIGIBLE_STEP**2 / 2,
            steps=_STEPS_IN_A_ROUND,
        )
        move = best.point - point
        if not move.any() or (best.converged and move @ best.curvature @ move < _SUITED**2):
            return exact, best
        point = best.point
    return exact, best._replace(converged=False)


def _off_the_boundary(
    exact: MarginalLikelihood, best: Optimum, is_flat: Array, fixed: Array
) -> tuple[MarginalLikelihood, Optimum]:
    """Free the SDs that the approximation put at zero, if the corrected likelihood rises there."""
    layout = exact.layout
    is_sd = layout.mask(lambda p: p.role == "sigma_group")
    rises = is_flat & is_sd & (best.gradient > 0) & (best.point < layout.start - 1)
    if not rises.any():
        return exact, best
    start = np.where(rises, layout.start - 1, best.point)
    other, freed = _climb(exact, start, fixed | (is_flat & ~rises))
    return (other, freed) if freed.converged and freed.value > best.value else (exact, best)
