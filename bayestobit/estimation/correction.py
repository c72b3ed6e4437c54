"""From the maximum of an approximate likelihood to that of the likelihood itself.

Laplace's method is biased under heavy censoring in small groups. Importance sampling with common
random numbers (Durbin and Koopman, 1997) gives a smooth function without that bias.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.rows import Likelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

_NEGLIGIBLE = 0.03  # a correction, in standard errors
_LEAST_SHARE = 0.15  # of the importance sample, that the weights must leave effective


class Maximum(NamedTuple):
    likelihood: Likelihood  # the one that `optimum` maximises
    optimum: Optimum
    method: str  # in words
    is_approximate: bool = False  # whether the correction failed


def concluded(likelihood: Likelihood, start: Optimum, fixed: Array | None = None) -> Maximum:
    """Newton steps from the approximate maximum `start`, in all but the `fixed` parameters."""
    if not likelihood.approximation:
        return Maximum(likelihood, start, "maximum likelihood")
    words, exact = f"maximum likelihood, with {likelihood.approximation}", likelihood.corrected()
    if exact is likelihood:
        return Maximum(likelihood, start, f"{words}, which is exact here")
    (low, high), point = likelihood.layout.bounds, start.point
    is_interior = (point > low + 3) & (point < high - 1) & (np.abs(np.diag(start.curvature)) > 1e-2)
    free = (is_interior | np.isinf(low)) & (True if fixed is None else ~fixed)
    root = np.eye(len(free))[:, free] @ inverse_root(start.curvature[np.ix_(free, free)])
    root /= np.maximum(1, np.abs(root[np.isfinite(low)]).max(axis=0, initial=0))
    moves = 0.1 * np.vstack([np.zeros(len(free)), root.T, -root.T])
    for _ in range(6):
        values = exact.total(point + moves)
        step, value = np.subtract(*np.split(values[1:], 2)) / 0.2, float(values[0])
        if not np.linalg.norm(step) > _NEGLIGIBLE:
            break
        point = np.clip(point + root @ step, low, high)
        value += float(step @ step) / 2
    if not (exact.effective_share(point) > _LEAST_SHARE and np.linalg.norm(step) < 0.2):
        return Maximum(likelihood, start, words, is_approximate=True)
    best = start._replace(point=point, value=value)
    if point is start.point:
        return Maximum(exact, best, f"{words}, checked by importance sampling")
    best = best._replace(curvature=-likelihood.derivatives(point)[2])
    return Maximum(exact, best, f"{words}, corrected by importance sampling")
