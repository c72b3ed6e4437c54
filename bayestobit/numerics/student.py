"""Student's t, with derivatives in its degrees of freedom."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of
from bayestobit.numerics.distributions import (
    Distribution,
    hardly_changes,
    in_lower_tail,
    with_shape_derivatives,
)

# The tail over the density is a smooth function of |z| and nu, once both are mapped to [-1, 1].
# One polynomial of it is accurate to 1e-11, several times faster than SciPy, and never underflows.
_Z_SCALE = 2.2  # the |z| that is mapped to 0
_LEAST_NU = 0.95  # is mapped to 1, and infinity to -1
_TERMS_Z = 26
_TERMS_NU = 22


def _log_constant(nu: Value) -> Value:
    return ad.log_gamma((nu + 1) * 0.5) - ad.log_gamma(nu * 0.5) - ad.log(nu * np.pi) * 0.5


def _log_pdf(z: Value, nu: Value) -> Value:
    return _log_constant(nu) - ad.log1p(ad.square(z) * (1.0 / nu)) * ((nu + 1) * 0.5)


@cache
def _tail_polynomial() -> Array:
    """Coefficients of log(tail * (|z| + _Z_SCALE) / (density * (1 + z^2 / nu))).

    Rows are powers of the mapped |z|, and columns are Chebyshev terms of the mapped nu.
    """
    mapped_z = chebyshev.chebpts1(_TERMS_Z)[:, None]
    mapped_nu = chebyshev.chebpts1(_TERMS_NU)
    z = _Z_SCALE * (1 - mapped_z) / (1 + mapped_z)
    nu = 2 * (_LEAST_NU + 2) / (1 + mapped_nu) - 2
    with np.errstate(all="ignore"):
        by_scipy = np.log(special.stdtr(nu, -z)) - _log_pdf(z, nu) - np.log1p(z * z / nu)
    # Where the tail underflows, a hypergeometric series in -nu / z^2 falls fast.
    term = np.ones_like(by_scipy)
    series = np.ones_like(by_scipy)
    for k in range(12):
        term = term * -(k + 0.5) / (nu / 2 + 1 + k) * nu / z**2
        series += term
    values = np.where(z > 25, np.log(np.abs(series) / z), by_scipy) + np.log(z + _Z_SCALE)
    in_nu = chebyshev.chebfit(mapped_nu, values.T, _TERMS_NU - 1)
    in_both = chebyshev.chebfit(mapped_z[:, 0], in_nu.T, _TERMS_Z - 1)
    return np.column_stack([chebyshev.cheb2poly(column) for column in in_both.T])


def _log_cdf(z: Array, nu: Array) -> Array:
    mapped_nu = 2 * (_LEAST_NU + 2) / (np.asarray(nu) + 2) - 1
    chebyshev_terms = np.cos(np.multiply.outer(np.arange(_TERMS_NU), np.arccos(mapped_nu)))
    coefficients = np.tensordot(_tail_polynomial(), chebyshev_terms, axes=1)
    coefficients[0] += _log_constant(nu)
    shifted = np.minimum(np.abs(z), 1e150) + _Z_SCALE
    mapped_z = 2 * _Z_SCALE / shifted - 1
    log_tail = coefficients[-1] * mapped_z
    for coefficient in coefficients[-2:0:-1]:  # Horner's rule, in place
        log_tail += coefficient
        log_tail *= mapped_z
    log_tail += coefficients[0] - np.log(shifted) - np.log1p(z * z / nu) * ((nu - 1) / 2)
    return np.where(z > 0, np.log1p(-np.exp(log_tail)), log_tail)


class StudentT(Distribution):
    def __init__(self, nu: Value):
        # Beyond this it is the normal, and the difference of log gammas would be rounding alone.
        huge = np.asarray(value_of(nu) > 1e8)
        self.nu = ad.where(huge, 1e8, nu) if huge.any() else nu

    @property
    @np.errstate(divide="ignore")
    def variance(self) -> Value:
        return self.nu / np.maximum(self.nu - 2, 0)

    @property
    def has_derivatives(self) -> bool:
        return isinstance(self.nu, Dual)

    @property
    def plain(self) -> Distribution:
        return StudentT(value_of(self.nu))

    def log_pdf(self, z: Value) -> Value:
        return _log_pdf(z, self.nu)

    def log_cdf(self, z: Value) -> Value:
        x, nu = value_of(z), value_of(self.nu)
        if not isinstance(z, Dual) and not isinstance(self.nu, Dual):
            return _log_cdf(x, nu)

        def with_mills(df: Array) -> tuple[Array, Array]:
            value = _log_cdf(x, df)
            return value, np.exp(_log_pdf(x, df) - value)

        def curvature(_: Array, mills: Array) -> Array:
            return -mills * ((nu + 1) * x / (nu + x * x) + mills)

        return with_shape_derivatives(z, self.nu, with_mills, curvature)

    def log_cdf_and_excess(self, z: Value) -> tuple[Value, Value]:
        log_cdf = self.log_cdf(z)
        mills = ad.exp(self.log_pdf(z) - log_cdf)
        return log_cdf, z + (self.nu + ad.square(z)) * mills * (1.0 / (self.nu - 1))

    def excess(self, z: Value) -> Value:
        return self.log_cdf_and_excess(z)[1]

    def mean_between(self, a: Value, b: Value) -> Value:
        """In closed form, since near one degree of freedom each tail's mean is huge."""
        sign, a, b = in_lower_tail(a, b)
        power = (self.nu - 1) * 0.5  # z times the density integrates to this power of nu + z^2
        upper = self.log_cdf(b)
        spread = self.nu + ad.square(b)
        flat, log_ratio = hardly_changes(self.log_cdf(a) - upper)
        fall = ad.expm1(ad.log1p((a - b) * (a + b) / spread) * -power) * (0.5 / power)
        mean = fall * spread * ad.exp(self.log_pdf(b) - upper) / -ad.expm1(log_ratio)
        return ad.where(flat, (a + b) * 0.5, mean) * sign

    def quantile(self, log_p: Array) -> Array:
        return special.stdtrit(value_of(self.nu), np.exp(log_p))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_t(self.nu, size=shape)

    def normal_parts(self, reach: float) -> Iterator[tuple[Value, Value]]:
        """The trapezoid rule in the log of the precision, which is a gamma variable."""
        nu = value_of(self.nu)
        shape = self.nu * 0.5  # of that gamma distribution, and also its rate
        step = (0.6 * nu + 3.5) ** -0.5
        depth = 28 / nu + 6 / np.sqrt(nu) + np.log1p(reach**2 / nu)  # of the lowest log precision
        count = min(int(np.max(depth / step)), 300)
        constant = shape * ad.log(shape) - ad.log_gamma(shape) + np.log(step)
        for k in range(8, -count, -1):
            log_precision = k * step
            yield np.exp(-log_precision), constant + shape * (log_precision - np.exp(log_precision))
        # The remaining shares, and those times the SDs, are geometric series. One last part has
        # both their sums, which are the first terms over these divisors.
        mass_divisor = -ad.expm1(shape * -step)
        moment_divisor = -ad.expm1((shape - 0.5) * -step)
        log_precision = -count * step
        log_share = constant + shape * (log_precision - np.exp(log_precision))
        variance = ad.square(mass_divisor / moment_divisor) * np.exp(-log_precision)
        yield variance, log_share - ad.log(mass_divisor)
