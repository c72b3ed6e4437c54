"""A dear likelihood as its quadratic at the mode, plus a remainder that is interpolated.

The remainder is a sum of Gaussian radial basis functions through some hundreds of exact values.
It serves only near the mode, and is checked against the exact likelihood. If it fails the check,
it has only shaped the proposal, and the exact likelihood scores the draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.parallel import CELLS, spans

# Errors are those of the log-likelihood.
_TOLERANCE = 0.01  # of their root mean square over the posterior
_OUTER_TOLERANCE = 0.1  # of each one at the furthest draws
_AIM = 0.007  # of the same by cross-validation, so that the check seldom fails
_USEFUL = 0.2  # an error up to which the interpolant can still shape a proposal
_TYPICAL_CHECKS = 32
_OUTER_CHECKS = 12
_MOST_CHECKS = 3  # at the draws of one run
_MOST_FAILURES = 3  # of runs; a sampler that asks so often may be misled by the interpolant

_KNOT_COUNTS = (100, 150, 220, 330, 500, 750, 1100, 1600)  # that are tried in turn
_BEST_GAIN = 2.5  # the most by which the next count can be expected to divide the error
_KNOT_SPREAD = 1.2  # in SDs of the normal approximation
_TRUSTED_REACH = 2.5  # SDs past a typical draw, from where the exact likelihood is used

# The widths of the basis functions that are tried, in SDs of the scales and of the coefficients.
# Given the scales and other constants, a log-likelihood is nearly quadratic in the coefficients.
_WIDTHS = ((12.0, 30.0), (8.0, 80.0), (3.0, 15.0))
_RIDGE = 1e-12  # such wide functions are nearly collinear


class _Interpolant(NamedTuple):
    """Basis functions that pass through the `values` at the `knots`."""

    knots: Array
    values: Array
    widths: Array
    coefficients: Array
    errors: Array  # at each knot, of the interpolant without it (Rippa, 1999)

    def __call__(self, z: Array) -> Array:
        values = np.empty(len(z))
        for span in spans(len(z), 4 * CELLS // len(self.knots)):
            values[span] = gaussian_basis(z[span], self.knots, self.widths) @ self.coefficients
        return values


def gaussian_basis(z: Array, knots: Array, widths: Array) -> Array:
    """Each knot's function (points x knots)."""
    z = z / widths
    knots = knots / widths
    exponents = z @ knots.T
    exponents -= np.vecdot(z, z)[:, None] / 2
    exponents -= np.vecdot(knots, knots) / 2
    return np.exp(exponents, out=exponents)


def _interpolant(knots: Array, values: Array, widths: Array) -> _Interpolant:
    """If a value is not finite, neither are the errors."""
    identity = np.eye(len(knots))
    factor = linalg.cholesky(gaussian_basis(knots, knots, widths) + _RIDGE * identity, lower=True)
    coefficients = linalg.cho_solve((factor, True), values, check_finite=False)
    inverse_factor = linalg.solve_triangular(factor, identity, lower=True)
    errors = coefficients / np.square(inverse_factor).sum(axis=0)
    return _Interpolant(knots, values, widths, coefficients, errors)


class Interpolated:
    """A stand-in for the `exact` likelihood around its `peak`.

    A cheaper `total`, which has the same derivatives there, may take the place of the exact one.

    Attributes:
        is_checked: Whether it was as good as exact at the last draws that it was shown.
    """

    def __init__(
        self, exact: MarginalLikelihood, peak: Peak, total: Callable[[Array], Array] | None = None
    ):
        self._exact = exact
        self._cheaper_total = total
        self._centre = peak.point
        is_scale = exact.layout.mask(lambda p: p.role != "location")
        # Standard coordinates z, of which only the first few move the scales.
        turn, _ = np.linalg.qr(np.vstack([peak.root[is_scale], peak.root[~is_scale]]).T)
        self._root = peak.root @ turn
        self._whiten = np.linalg.inv(self._root)
        self._widths = [np.where(np.sort(is_scale)[::-1], *pair) for pair in _WIDTHS]
        self._reach = np.sqrt(len(peak.point)) + _TRUSTED_REACH
        self._value, gradient, hessian = exact.derivatives(peak.point)
        self._gradient = gradient @ self._root
        self._hessian = self._root.T @ hessian @ self._root
        self._remainder, self._error = self._learnt()
        self._failures = 0
        self.is_checked = False

    @property
    def is_in_use(self) -> bool:
        """Whether `total` interpolates. If not, it is exact."""
        return self._error < _USEFUL and self._failures < _MOST_FAILURES

    def __str__(self) -> str:
        count = len(self._remainder.knots)
        return f"likelihood interpolated from {count:,} points, checked against it"

    def _standard(self, points: Array) -> Array:
        return (points - self._centre) @ self._whiten.T

    def _is_near(self, z: Array) -> Array:
        return np.linalg.norm(z, axis=1) < self._reach

    def _quadratic(self, z: Array) -> Array:
        return self._value + np.vecdot(self._gradient + z @ self._hessian / 2, z)

    def _exact_total(self, points: Array) -> Array:
        return (self._cheaper_total or self._exact.total)(points)

    def _exact_remainder(self, z: Array) -> Array:
        return self._exact_total(self._centre + z @ self._root.T) - self._quadratic(z)

    @np.errstate(all="ignore")  # a knot may lie where the likelihood overflows
    def _learnt(self) -> tuple[_Interpolant, float]:
        """With knots added until its error is small, or cannot be expected to become so."""
        noise = np.random.default_rng(0).standard_normal((4 * _KNOT_COUNTS[-1], len(self._centre)))
        knots = _KNOT_SPREAD * noise
        knots = knots[self._is_near(knots)]
        values = np.zeros(0)
        tried = []
        for done, count in enumerate(_KNOT_COUNTS, start=1):
            values = np.append(values, self._exact_remainder(knots[len(values) : count]))
            tried += [_interpolant(knots[:count], values, widths) for widths in self._widths]
            best = min(tried, key=self._cross_validated)
            error = self._cross_validated(best)
            aim = _AIM if error < _USEFUL else _USEFUL
            if not aim < error < aim * _BEST_GAIN ** (len(_KNOT_COUNTS) - done):
                break
        return best, error

    def _cross_validated(self, remainder: _Interpolant) -> float:
        """The root mean square error, with the knots as an importance sample of the likelihood."""
        # A knot counts by the greater of its two values, so that neither lost nor false mass hides.
        heights = self._quadratic(remainder.knots) + remainder.values
        heights += np.maximum(-remainder.errors, 0)
        log_weights = heights + np.square(remainder.knots / _KNOT_SPREAD).sum(axis=1) / 2
        return float(np.sqrt(special.softmax(log_weights) @ remainder.errors**2))

    def total(self, points: Array) -> Array:
        if not self.is_in_use:
            return self._exact_total(points)
        z = self._standard(points)
        near = self._is_near(z)
        total = np.empty(len(points))
        total[near] = self._quadratic(z[near]) + self._remainder(z[near])
        if not near.all():
            total[~near] = self._exact_total(points[~near])
        return total

    def _checked(self, draws: Array) -> _Interpolant | None:
        """An interpolant that is as good as exact at some `draws`, which include the furthest.

        The draws at which one fails become knots of the next, which is checked at others.
        """
        z = np.unique(self._standard(draws), axis=0)
        z = z[self._is_near(z)]  # `total` is exact at the others
        z = z[np.argsort(-np.vecdot(z, z))]
        remainder = self._remainder
        for _ in range(_MOST_CHECKS):
            if len(z) < 2 * (_OUTER_CHECKS + _TYPICAL_CHECKS):
                return None
            # The middles of equal shares of the draws, by their distance.
            typical = (np.arange(_TYPICAL_CHECKS) + 0.5) / _TYPICAL_CHECKS
            typical = _OUTER_CHECKS + (typical * (len(z) - _OUTER_CHECKS)).astype(int)
            picked = np.append(typical, np.arange(_OUTER_CHECKS))
            values = self._exact_remainder(z[picked])
            errors = values - remainder(z[picked])
            typical_error = np.sqrt(np.mean(errors[:_TYPICAL_CHECKS] ** 2))
            if typical_error < _TOLERANCE and np.abs(errors).max() < _OUTER_TOLERANCE:
                return remainder
            knots = np.vstack([remainder.knots, z[picked]])
            remainder = _interpolant(knots, np.append(remainder.values, values), remainder.widths)
            z = np.delete(z, picked, axis=0)
        return None

    def correction(self, draws: Array) -> Callable[[Array], Array] | None:
        """What must be added to `total` for points like `draws`; None if nothing."""
        if not self.is_in_use:
            return None
        rough = self._remainder
        checked = self._checked(draws) if self._error < _TOLERANCE else None
        self.is_checked = checked is not None
        self._failures += not self.is_checked
        if checked is rough:
            return None
        self._remainder = checked or rough
        better = checked or self._exact_remainder

        def added(points: Array) -> Array:
            z = self._standard(points)
            near = self._is_near(z)
            values = np.zeros(len(z))
            if near.any():
                values[near] = better(z[near]) - rough(z[near])
            return values

        return added
