"""`s(x)`: a natural cubic spline, penalised by the integral of its squared second derivative.

Its coefficients are its values at the knots (Green and Silverman, 1994).
"""

from collections.abc import Callable

import numpy as np

from bayestobit.formula.smooths.basis import MAX_K, Basis
from bayestobit.numerics.autodiff import Array


class NaturalCubic(Basis):
    """`k` knots at quantiles of the distinct values, which give k - 2 penalised columns."""

    words = "penalised natural cubic splines"
    if_zero = "the curve is a line"
    default_k = 10
    has_line = True

    def __init__(self, distinct: Array, k: int):
        if len(distinct) < 4 or not 3 <= k <= MAX_K:
            raise ValueError(f"s() needs four distinct values or more, and k between 3 and {MAX_K}")
        self.origin = distinct.min()
        self.range = np.ptp(distinct)
        shares = np.linspace(0, 1, min(k, len(distinct)))
        self.knots = np.quantile(self._scaled(distinct), shares)
        roughness, shapes = np.linalg.eigh(_penalty(self.knots))
        # The first two are straight lines. The signs of the others must not depend on LAPACK.
        signs = np.sign(shapes[0, 2:])
        self.penalised = shapes[:, 2:] / np.sqrt(np.abs(roughness[2:])) * signs
        self.unpenalised = np.vander(self.knots, 2)

    def functions(self, points: Array) -> Array:
        """The cardinal splines, continued by straight lines beyond the outer knots."""
        x = self._scaled(points)
        inside = np.clip(x, self.knots[0], self.knots[-1])
        splines = _cardinal_splines(self.knots)
        return splines(inside) + splines(inside, 1) * (x - inside)[:, None]

    def null_space(self, points: Array) -> Array:
        return np.vander(self._scaled(points), 2)

    def _scaled(self, points: Array) -> Array:
        return (points[:, 0] - self.origin) / self.range


def _cardinal_splines(knots: Array) -> Callable[..., Array]:
    """The splines that are 1 at one knot and 0 at the others. Call them with (x, derivative)."""
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


def _penalty(knots: Array) -> Array:
    """The integrals of products of the splines' second derivatives, which are piecewise linear."""
    curvatures = _cardinal_splines(knots)(knots, 2)
    steps = np.diff(knots)
    adjacent_steps = np.append(steps, 0) + np.append(0, steps)
    upper = np.diag(adjacent_steps) / 3 + np.diag(steps / 3, 1)
    return curvatures.T @ (upper + upper.T) / 2 @ curvatures
