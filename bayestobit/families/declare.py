"""Observed variables in PyMC's own terms. They share no likelihood code with the array engine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.data.limits import windows
from bayestobit.families.terms import ERRORS
from bayestobit.maths.distributions import NORMAL
from bayestobit.maths.jets import Array


@dataclass(frozen=True)
class Latent:
    """A latent variable in each row. Its scale and degrees of freedom are on their link scales."""

    errors: str
    location: Any
    log_scale: Any
    log_nu: Any = None

    @property
    def parameters(self) -> tuple[Any, ...]:
        return (self.location, self.log_scale) + (() if self.log_nu is None else (self.log_nu,))

    def __getitem__(self, rows: Array) -> Latent:
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        # Inside CustomDist, constants arrive with a leading axis of length one.
        tensors = map(pt.as_tensor, self.parameters)
        return Latent(self.errors, *(x if all(x.broadcastable) else x[index] for x in tensors))

    def family(self, sign: int = 1) -> tuple[Any, dict[str, Any]]:
        mu, sigma = sign * self.location, pt.exp(self.log_scale)
        if self.errors == "t":
            return pm.StudentT, {"nu": 1 + pt.exp(self.log_nu), "mu": mu, "sigma": sigma}
        if self.errors == "logistic":
            return pm.Logistic, {"mu": mu, "s": sigma}
        return pm.Normal, {"mu": mu, "sigma": sigma}

    def dist(self, sign: int = 1) -> Any:
        family, keywords = self.family(sign)
        return family.dist(**keywords)

    def log_mass(self, low: Array, high: Array) -> Any:
        """Upper tails are mirrored, since PyMC's logistic and t underflow there."""
        mass = pt.zeros(len(low))
        for rows, (a, b) in windows(low, high):
            part = self if len(rows) == len(low) else self[rows]
            if a is not None and b is not None:
                mirror = part.location < (a + b) / 2
                sign = pt.switch(mirror, -1, 1)
                top = pm.logcdf(part.dist(sign), pt.switch(mirror, -a, b))
                bottom = pm.logcdf(part.dist(sign), pt.switch(mirror, -b, a))
                mass = mass[rows].set(top + pt.log1mexp(bottom - top))
            elif a is not None:
                mass = mass[rows].set(pm.logcdf(part.dist(-1), -a))
            elif b is not None:
                mass = mass[rows].set(pm.logcdf(part.dist(), b))
        return mass


def observe(
    family: Any, name: str, y: Array, weights: Array, *args: Any, rows: Any = None, **keywords: Any
) -> None:
    """`rows` is each row's log density, for families whose own PyMC cannot give in advance."""
    model = pm.modelcontext(None)
    dimension = "row" if len(y) == len(model.coords["row"]) else f"{name}_row"
    if dimension != "row":
        model.add_coord(dimension, np.arange(len(y)))
    variable = family(name, *args, **keywords, observed=y, dims=dimension)
    if (weights != 1).any():
        rows = pm.logp(variable, y) if rows is None else rows
        pm.Potential(f"{name}_repeats", ((weights - 1) * rows).sum())


def _limit(values: Array) -> Any:
    if (values != values[0]).any():
        return np.array(values)
    return float(values[0]) if np.isfinite(values[0]) else None


def censored(
    name: str, latent: Latent, y: Array, lower: Array, upper: Array, weights: Array
) -> None:
    low, high = _limit(lower), _limit(upper)

    def dist(*parameters: Any) -> Any:
        inner = Latent(latent.errors, *parameters[:-1]).dist()
        return pm.Censored.dist(inner, lower=low, upper=high, size=parameters[-1])

    def logp(value: Any, *parameters: Any) -> Any:
        inner = Latent(latent.errors, *parameters)
        sign = pt.switch(value >= upper, -1, 1)
        tail = pm.logcdf(inner.dist(sign), sign * value)
        return pt.switch((value <= lower) | (value >= upper), tail, pm.logp(inner.dist(), value))

    rows = logp(pt.as_tensor(y), *latent.parameters)
    if low is None and high is None:
        family, keywords = latent.family()
        observe(family, name, y, weights, **keywords)
    elif latent.errors == "normal" or (high is None and np.isfinite(lower).all()):
        observe(pm.Censored, name, y, weights, latent.dist(), rows=rows, lower=low, upper=high)
    else:  # pm.Censored would underflow in the upper tail
        observe(pm.CustomDist, name, y, weights, *latent.parameters, dist=dist, logp=logp)


def truncated(
    name: str, latent: Latent, y: Array, lower: Array, upper: Array, weights: Array
) -> None:
    if latent.errors == "normal" and len(list(windows(lower, upper))) == 1:
        observe(
            pm.Truncated, name, y, weights, latent.dist(), lower=_limit(lower), upper=_limit(upper)
        )
        return

    # pm.Truncated has NaN gradients with other errors, and with limits that some rows lack.
    def logp(value: Any, *parameters: Any) -> Any:
        inner = Latent(latent.errors, *parameters)
        return pm.logp(inner.dist(), value) - inner.log_mass(lower, upper)

    def random(location: Array, log_scale: Array, *log_nu: Array, rng: Any, size: Any) -> Array:
        errors, sigma = ERRORS[latent.errors]({"nu": log_nu and log_nu[0]}), np.exp(log_scale)
        return location + sigma * errors.draw_between(
            rng, (lower - location) / sigma, (upper - location) / sigma
        )

    observe(pm.CustomDist, name, y, weights, *latent.parameters, logp=logp, random=random)


def bracketed(name: str, latent: Latent, low: Array, high: Array, weights: Array) -> None:
    exact = low == high
    if exact.any():
        family, keywords = latent[exact].family()
        observe(family, name, low[exact], weights[exact], **keywords)
    if not exact.all():
        mass = latent[~exact].log_mass(low[~exact], high[~exact])
        pm.Potential(f"{name}_brackets", (weights[~exact] * mass).sum())


def binary(name: str, errors: str, index: Any, y: Array, weights: Array) -> None:
    if errors == "normal":  # as log odds, since 1 - p is zero beyond 8 SDs
        index = pm.logcdf(pm.Normal.dist(), index) - pm.logcdf(pm.Normal.dist(), -index)
    observe(pm.Bernoulli, name, y.astype(int), weights, logit_p=index)


def lognormal(name: str, latent: Latent, y: Array, weights: Array) -> None:
    observe(pm.LogNormal, name, y, weights, **latent.family()[1])


def given_selection(
    name: str,
    latent: Latent,
    atanh_rho: Any,
    selector: Latent,
    low: Array,
    high: Array,
    y: Array,
    weights: Array,
) -> None:
    """An outcome given that its correlated selector lies in [low, high]."""

    def regress(known: Latent, value: Any, other: Latent, link: Any) -> Latent:
        shift = pt.tanh(link) * pt.exp(other.log_scale - known.log_scale) * (value - known.location)
        return Latent("normal", other.location + shift, other.log_scale - pt.log(pt.cosh(link)))

    if (low == high).all():
        observe(
            pm.Normal, name, y, weights, **regress(selector, low, latent, atanh_rho).family()[1]
        )
        return

    def logp(value: Any, link: Any, *parameters: Any) -> Any:
        outcome, chooser = Latent("normal", *parameters[:2]), Latent("normal", *parameters[2:])
        given = regress(outcome, value, chooser, link).log_mass(low, high)
        return pm.logp(outcome.dist(), value) + given - chooser.log_mass(low, high)

    def random(link: Array, *parameters: Array, rng: Any, size: Any) -> Array:
        location, log_scale, index, log_index_scale = parameters
        a, b = ((end - index) / np.exp(log_index_scale) for end in (low, high))
        u = NORMAL.draw_between(rng, a, b)
        error = np.tanh(link) * u + rng.standard_normal(u.shape) / np.cosh(link)
        return location + np.exp(log_scale) * error

    parameters = (atanh_rho, *latent.parameters, *selector.parameters)
    observe(pm.CustomDist, name, y, weights, *parameters, logp=logp, random=random)
