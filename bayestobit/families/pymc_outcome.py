"""An outcome in PyMC's own terms. Its density shares no code with the likelihood's terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.data.limits import windows
from bayestobit.numerics.autodiff import Array


@dataclass(frozen=True)
class LatentLaw:
    """A latent variable in each row. Its scale and degrees of freedom are on their link scales."""

    errors: str
    location: Any
    log_scale: Any
    log_nu: Any = None

    @property
    def parameters(self) -> tuple[Any, ...]:
        if self.log_nu is None:
            return self.location, self.log_scale
        return self.location, self.log_scale, self.log_nu

    def __getitem__(self, rows: Array) -> LatentLaw:
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        return LatentLaw(self.errors, *(in_rows(x, index) for x in self.parameters))

    def family(self, sign: int = 1) -> tuple[Any, dict[str, Any]]:
        """The distribution and its keywords. A `sign` of -1 mirrors it."""
        mu = sign * self.location
        sigma = pt.exp(self.log_scale)
        if self.errors == "t":
            return pm.StudentT, {"nu": 1 + pt.exp(self.log_nu), "mu": mu, "sigma": sigma}
        if self.errors == "logistic":
            return pm.Logistic, {"mu": mu, "s": sigma}
        return pm.Normal, {"mu": mu, "sigma": sigma}

    def dist(self, sign: int = 1) -> Any:
        family, keywords = self.family(sign)
        return family.dist(**keywords)

    def log_mass(self, low: Array, high: Array) -> Any:
        """The log probability of each row's bracket; zero where it has no finite end.

        Upper tails are mirrored, since PyMC's logistic and t underflow there.
        """
        mass = pt.zeros(len(low))
        for rows, (lower, upper) in windows(low, high):
            part = self if len(rows) == len(low) else self[rows]
            if lower is not None and upper is not None:
                mass = mass[rows].set(part._log_between(lower, upper))
            elif lower is not None:
                mass = mass[rows].set(pm.logcdf(part.dist(-1), -lower))
            elif upper is not None:
                mass = mass[rows].set(pm.logcdf(part.dist(), upper))
        return mass

    def _log_between(self, lower: Array, upper: Array) -> Any:
        is_mirrored = self.location < (lower + upper) / 2
        sign = pt.switch(is_mirrored, -1, 1)
        top = pm.logcdf(self.dist(sign), pt.switch(is_mirrored, -lower, upper))
        bottom = pm.logcdf(self.dist(sign), pt.switch(is_mirrored, -upper, lower))
        return top + pt.log1mexp(bottom - top)

    def log_density(self, low: Array, high: Array) -> Any:
        """Of each row whose value lies in [low, high]; zero where those are NaN."""
        exact = low == high
        total = self.log_mass(np.where(exact, np.nan, low), np.where(exact, np.nan, high))
        return with_density(total, self[exact].dist(), np.where(exact, low, np.nan))


@dataclass(frozen=True)
class SkewedLaw:
    """A positive variable in each row, whose natural logarithm over `rate` is the latent one."""

    errors: str
    rate: float
    location: Any
    log_shape: Any

    def _standard(self, rows: Array, latent: Array) -> tuple[Any, Any]:
        """A gamma variable with a scale of 1, as its shape and its logarithm at these values."""
        log_shape = in_rows(self.log_shape, rows)
        log_ratio = (latent - in_rows(self.location, rows)) * self.rate
        if self.errors == "weibull":
            return 1.0, log_ratio * pt.exp(log_shape)
        return pt.exp(log_shape), log_ratio + log_shape

    def _tails(self, rows: Array, latent: Array) -> tuple[Any, Any]:
        """The probabilities below and above."""
        shape, log_x = self._standard(rows, latent)
        return pt.gammainc(shape, pt.exp(log_x)), pt.gammaincc(shape, pt.exp(log_x))

    def log_mass(self, low: Array, high: Array) -> Any:
        """The log probability of each row's bracket; zero where it has no finite end."""
        total = pt.zeros(len(low))
        for rows, (lower, upper) in windows(low, high):
            if lower is None and upper is None:
                continue
            below_lower, above_lower = (0, 1) if lower is None else self._tails(rows, lower)
            below_upper, above_upper = (1, 0) if upper is None else self._tails(rows, upper)
            # The difference of the smaller tails keeps its precision.
            is_high = pt.lt(above_lower, below_upper)
            mass = pt.switch(is_high, above_lower - above_upper, below_upper - below_lower)
            total = total[rows].set(pt.log(mass))
        return total

    def log_density(self, low: Array, high: Array) -> Any:
        """Of each row whose value lies in [low, high]; zero where those are NaN."""
        exact = low == high
        total = self.log_mass(np.where(exact, np.nan, low), np.where(exact, np.nan, high))
        rows = np.flatnonzero(exact)
        shape = pt.exp(in_rows(self.log_shape, rows))
        size = pt.exp(in_rows(self.location, rows) * self.rate)
        if self.errors == "weibull":
            law = pm.Weibull.dist(shape, size)
        else:
            law = pm.Gamma.dist(shape, shape / size)
        logs = np.where(exact, low * self.rate, np.nan)
        log_jacobian = np.nan_to_num(logs + np.log(self.rate))
        return with_density(total + log_jacobian, law, np.exp(logs))


def in_rows(tensor: Any, rows: Array) -> Any:
    """Inside CustomDist, constants arrive with an axis of length one."""
    tensor = pt.as_tensor(tensor)
    return tensor if all(tensor.broadcastable) else tensor[rows]


def with_density(total: Any, law: Any, values: Array) -> Any:
    """`total` plus the log density of the `values` that are not NaN. `law` has those rows only."""
    rows = np.flatnonzero(~np.isnan(values))
    return (total + pt.zeros(len(values)))[rows].inc(pm.logp(law, values[rows]))


def as_limit(values: Array) -> Any:
    """Rows' limits as PyMC takes them: an array, one number, or None for no limit."""
    if (values != values[0]).any():
        return np.array(values)
    return float(values[0]) if np.isfinite(values[0]) else None
