"""A normal outcome on one side of a probit whose error is correlated with its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.cells import taken
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.roots import smooth_root


class SelectedNormal(NamedTuple):
    """A row is selected if the `probit`'s index plus a standard normal error is positive."""

    location: Value
    sd: Value
    probit: Value
    correlation: Value

    @property
    def residual_share(self) -> Value:
        """The SD of either standardised error, given the other."""
        variance = 1.0 - ad.square(self.correlation)
        return ad.sqrt(ad.where(np.asarray(value_of(variance) < 1e-16), 1e-16, variance))

    @property
    def probability(self) -> Value:
        """Of being selected."""
        return ad.exp(NORMAL.log_cdf(self.probit))

    @property
    def mean(self) -> Value:
        """Of the selected rows."""
        inverse_mills = NORMAL.excess(self.probit) - self.probit
        return self.location + inverse_mills * (self.correlation * self.sd)

    def share_beyond(self, c: Value, side: float = 1.0, known: float | None = None) -> Value:
        """The probability of being selected with an outcome above `c`, or with -1 below."""
        distance = (self.location - c) * (side / self.sd)
        return both_below(distance, self.probit, self.correlation * side, known)

    def share_and_excess(self, c: Value, side: float = 1.0) -> tuple[Value, Value]:
        """That share, and its product with those rows' mean distance from `c` (Rosenbaum, 1961)."""
        share = self.share_beyond(c, side)
        distance = (self.location - c) * (side / self.sd)
        correlation = self.correlation * side
        inverse_sd = 1.0 / self.residual_share

        def along_edge(edge: Value, other: Value) -> Value:
            """The density of one error at its `edge`, with the other inside its own."""
            inside = NORMAL.log_cdf((other - edge * correlation) * inverse_sd)
            return ad.exp(NORMAL.log_pdf(edge) + inside)

        errors = along_edge(distance, self.probit) + along_edge(self.probit, distance) * correlation
        return share, (distance * share + errors) * self.sd

    def density(self, c: Array) -> tuple[Array, Array]:
        """Of being selected with the outcome `c`, and its slope in `c`. It takes no duals."""
        z = (c - self.location) / self.sd
        inverse_sd = 1.0 / self.residual_share
        probit = (self.probit + self.correlation * z) * inverse_sd
        normal = ad.bell(z, 1.0) / self.sd
        density = normal * special.ndtr(probit)
        from_selection = normal * ad.bell(probit, 1.0) * (self.correlation * inverse_sd)
        return density, (from_selection - z * density) / self.sd


class _Surplus(NamedTuple):
    """How far the share of the `parts` that lies below a value exceeds that of a quantile."""

    parts: Sequence[SelectedNormal]
    side: float  # of the nearer tail, in which the shares keep their precision
    tail: Value  # the share beyond the quantile on that side

    def at_root(self, c: Value) -> Value:
        """It is zero there, so only its derivatives are computed."""
        beyond = sum(part.share_beyond(c, self.side, known=0.0) for part in self.parts)
        return (self.tail - value_of(self.tail) - beyond) * self.side

    def density(self, c: Array) -> tuple[Value, Value]:
        densities, slopes = zip(*(part.density(c) for part in self.parts), strict=True)
        return sum(densities), sum(slopes)

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        beyond = sum(part.share_beyond(x, self.side) for part in self.parts)
        return (self.tail - beyond) * self.side, *self.density(x)

    def only(self, mask: Array) -> "_Surplus":
        parts = [SelectedNormal(*(taken(field, mask) for field in part)) for part in self.parts]
        return _Surplus(parts, self.side, taken(self.tail, mask))


def _normal_guess(parts: Sequence[SelectedNormal], q: float) -> Array:
    """The quantile of a normal with the mean and variance of the `parts` together."""
    masses = [part.probability for part in parts]
    shares = [mass / sum(masses) for mass in masses]
    means = [part.mean for part in parts]
    mean = sum(share * part_mean for share, part_mean in zip(shares, means, strict=True))
    variance = 0.0
    for part, share, part_mean in zip(parts, shares, means, strict=True):
        shift = part_mean - part.location
        within = part.sd**2 - shift * (shift + part.probit * (part.correlation * part.sd))
        variance = variance + share * (within + (part_mean - mean) ** 2)
    return mean + special.ndtri(q) * np.sqrt(np.abs(variance))


def _bracket(parts: Sequence[SelectedNormal], q: float, mass: Array) -> tuple[Array, Array]:
    """Selection only thins a tail, so the parts' tails without it bound the quantile."""
    below = special.ndtri(q * mass / (2 * len(parts)))
    above = -special.ndtri((1 - q) * mass / (2 * len(parts)))
    lows = np.broadcast_arrays(*(part.location + part.sd * below for part in parts))
    highs = np.broadcast_arrays(*(part.location + part.sd * above for part in parts))
    return np.min(lows, axis=0), np.max(highs, axis=0)


def quantile_of(parts: Sequence[SelectedNormal], q: float, mass: Value = 1.0) -> Value:
    """Of the rows that one of the `parts` selects, whose probabilities add up to `mass`."""
    side = 1.0 if q > 0.5 else -1.0
    surplus = _Surplus(parts, side, mass * min(q, 1 - q))
    plain_parts = [SelectedNormal(*map(value_of, part)) for part in parts]
    plain = _Surplus(plain_parts, side, value_of(surplus.tail))
    widths = np.broadcast_arrays(*(part.sd * part.residual_share for part in plain_parts))
    guess = _normal_guess(plain_parts, q)
    bracket = _bracket(plain_parts, q, value_of(mass))
    root = smooth_root(plain, guess, bracket, np.min(widths, axis=0))
    if not any(isinstance(field, Dual) for part in parts for field in part):
        return root
    density, _ = plain.density(root)
    return ad.solve(surplus.at_root, root, density)
