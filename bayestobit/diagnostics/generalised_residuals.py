"""Generalised residuals of a latent equation, and their covariance if the model is right.

With psi = -f'/f and the Hermite polynomials H, residual j is the mean of psi H(j-1) - H(j-1)'
given what a row shows of its standardised error. The first two are the scores of location and
log scale. For normal errors residual j is H(j), so the next two measure skewness and kurtosis.
"""

from itertools import combinations_with_replacement, pairwise

import numpy as np

from bayestobit.families.schemes import Scheme
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import NORMAL, Distribution

type Covariances = dict[tuple[int, int], Array]  # by pairs of residuals, in ascending order

_FAR = 1e12  # stands for an infinite end, at which a density times a polynomial is zero


def _hermite(z: Array, degree: int) -> list[Array]:
    polynomials = [np.ones(1), z]
    for j in range(1, degree):
        polynomials.append(z * polynomials[j] - j * polynomials[j - 1])
    return polynomials


def _exact_residuals(errors: Distribution, z: Array, count: int) -> list[Array]:
    """The residuals of errors that are seen exactly. Only normal ones have more than two."""
    if errors is NORMAL:
        return _hermite(z, count)[1 : count + 1]
    psi = -errors.log_pdf(ad.seed("z", z, 1)).grad["z"]
    return [psi, z * psi - 1]


class _Cell:
    """A standardised error that lies between `a` and `b`."""

    def __init__(self, errors: Distribution, a: Array, b: Array, count: int):
        self.errors = errors
        self.a = np.clip(a, -_FAR, _FAR)
        self.b = np.clip(b, -_FAR, _FAR)
        ends = [(z, sign) for z, sign in ((self.a, 1), (self.b, -1)) if (np.abs(z) < _FAR).any()]
        if len(ends) == 2:
            self.log_mass = errors.log_between(self.a, self.b)
        else:
            self.log_mass = sum(errors.log_cdf(-sign * z) for z, sign in ends)
        # Integrating by parts leaves the density at each end, times polynomials.
        self._ends = [
            (sign * np.exp(errors.log_pdf(z) - self.log_mass), _hermite(z, count))
            for z, sign in ends
        ]
        self.means = [sum(edge * h[j] for edge, h in self._ends) for j in range(count)]

    def product(self, j: int, k: int) -> Value:
        """The mean product of residuals j <= k, counted from 0, if the error is seen exactly."""
        if self.errors is NORMAL:
            return self._normal_product(j, k)
        grid = np.sinh(np.linspace(-15, 15, 30_001))
        residual = _exact_residuals(self.errors, grid, 2)
        height = residual[j] * residual[k] * np.exp(self.errors.log_pdf(grid))
        area = np.append(0, np.cumsum(np.diff(grid) * (height[1:] + height[:-1]) / 2))
        integral = np.interp(self.b, grid, area) - np.interp(self.a, grid, area)
        return integral / np.exp(self.log_mass)

    def _normal_product(self, j: int, k: int) -> Value:
        """Integrating by parts lowers the degree of both Hermite polynomials."""
        lower: Value = 1.0
        if j:
            lower = self._normal_product(j - 1, k - 1)
        elif k:
            lower = self.means[k - 1]
        return sum(edge * h[k] * h[j + 1] for edge, h in self._ends) + (j + 1) * lower


class Residuals:
    """The first `count` residuals, at a location and scale (data sets x rows) and in a window."""

    def __init__(
        self, errors: Distribution, location: Array, sigma: Array, window: Array, count: int
    ):
        self.errors = errors
        self.location = location
        self.sigma = sigma
        self.count = count
        self._window = self._cell(*window)

    def _cell(self, low: Array, high: Array) -> _Cell:
        return _Cell(self.errors, self._standard_end(low), self._standard_end(high), self.count)

    def _standard_end(self, end: Array) -> Array:
        """An end that is infinite in all rows stays one number, which saves work."""
        is_open = np.isinf(end[0]) and (end == end[0]).all()
        return end[:1] if is_open else self._standard(end)

    def _standard(self, values: Array) -> Array:
        return (values - self.location) / self.sigma

    def of(self, low: Array, high: Array) -> list[Array]:
        """The residuals of values that lie in these brackets."""
        a, b = self._standard(low), self._standard(high)
        exact = np.broadcast_to(low == high, a.shape)
        values = [
            np.array(v) for v in _exact_residuals(self.errors, np.where(exact, a, 0), self.count)
        ]
        below, above = np.isinf(a), np.isinf(b)
        for kind in (below & ~above, above & ~below, ~(exact | below | above)):
            at = np.flatnonzero(kind)
            if at.size:
                cell = _Cell(self.errors, a.take(at), b.take(at), self.count)
                for value, mean in zip(values, cell.means, strict=True):
                    value.put(at, mean)
        return [value - mean for value, mean in zip(values, self._window.means, strict=True)]

    def covariance(self, scheme: Scheme) -> Covariances:
        """Each row's covariance of the residuals, over all that it might have shown."""
        centre = self._window.means
        pairs = list(combinations_with_replacement(range(self.count), 2))
        total = {(j, k): np.zeros(self.location.shape) - centre[j] * centre[k] for j, k in pairs}
        for (low, high), exact in zip(pairwise(scheme.cuts), scheme.exact, strict=True):
            if not (low < high).any():
                continue
            cell = self._cell(low, high)
            chance = np.exp(cell.log_mass - self._window.log_mass)
            possible = (low < high) & (chance > 0)
            for j, k in pairs:
                product = 0.0 if exact.all() else cell.means[j] * cell.means[k]
                if exact.any():
                    product = np.where(exact, cell.product(j, k), product)
                total[j, k] += np.where(possible, chance * product, 0)
        return total
