"""The priors that the fast sampler knows, with PyMC's names, keywords and defaults."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.student import StudentT

LOG_2 = np.log(2)


class Density(NamedTuple):
    keywords: dict[str, float | None]  # None: required
    log_pdf: Callable[..., Value]
    draw: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-np.inf, np.inf)
    centre: str = ""  # the keyword that locates it. All others are positive, but for bounds.
    of_width: Callable[..., dict[str, float]] = lambda width, *_: {"sigma": width}
    powers: Mapping[str, int] = {"mu": 1, "sigma": 1}  # of the unit in each keyword; none if logged
    is_log_concave: bool = True
    # If it is a t or half of one: its degrees of freedom, centre and scale.
    as_student: Callable[..., tuple[float, float, float]] | None = None
    respelt: Callable[[dict[str, Any]], dict[str, Any]] = lambda given: _from_precision(
        given, "tau"
    )


def _from_precision(given: dict[str, Any], name: str) -> dict[str, Any]:
    if name not in given or "sigma" in given:
        return given
    return {key: value for key, value in given.items() if key != name} | {
        "sigma": given[name] ** -0.5
    }


def _from_moments(given: dict[str, Any]) -> dict[str, Any]:
    if set(given) != {"mu", "sigma"}:
        return given
    return {"alpha": (given["mu"] / given["sigma"]) ** 2, "beta": given["mu"] / given["sigma"] ** 2}


def _uniform_of_width(width: float, lower: float, upper: float) -> dict[str, float]:
    middle = (lower + upper) / 2
    return {"lower": middle - width, "upper": middle + width} if lower else {"upper": width}


def _positive(*_: Any) -> tuple[float, float]:
    return 0.0, np.inf


def _normal(x: Value, mu: Any, sigma: Any) -> Value:
    return NORMAL.log_pdf((x - mu) / sigma) - np.log(sigma)


def _student(x: Value, nu: Any, mu: Any, sigma: Any) -> Value:
    return StudentT(nu).log_pdf((x - mu) / sigma) - np.log(sigma)


def _gamma(x: Value, alpha: Any, beta: Any) -> Value:
    return ad.log(x) * (alpha - 1) - x * beta + alpha * np.log(beta) - special.gammaln(alpha)


def _laplace(x: Value, mu: Any, b: Any) -> Value:
    z = (x - mu) / b
    # Derivatives only place the proposal, and Newton's method needs the kink rounded off.
    distance = ad.sqrt(ad.square(z) + 0.7) if isinstance(x, ad.Dual) else np.abs(z)
    return -distance - np.log(2 * b)


DENSITIES = {
    "Normal": Density(
        {"mu": 0, "sigma": 1}, _normal, lambda rng, n, *a: rng.normal(*a, n), centre="mu"
    ),
    "StudentT": Density(
        {"nu": None, "mu": 0, "sigma": 1},
        _student,
        lambda rng, n, nu, mu, sigma: mu + sigma * rng.standard_t(nu, n),
        as_student=lambda nu, mu, sigma: (nu, mu, sigma),
        centre="mu",
        is_log_concave=False,
        respelt=partial(_from_precision, name="lam"),
    ),
    "Cauchy": Density(
        {"alpha": None, "beta": None},
        lambda x, alpha, beta: _student(x, 1.0, alpha, beta),
        lambda rng, n, alpha, beta: alpha + beta * rng.standard_cauchy(n),
        centre="alpha",
        as_student=lambda alpha, beta: (1.0, alpha, beta),
        powers={"alpha": 1, "beta": 1},
        of_width=lambda width, *_: {"beta": width},
        is_log_concave=False,
    ),
    "Laplace": Density(
        {"mu": None, "b": None},
        _laplace,
        lambda rng, n, *a: rng.laplace(*a, n),
        centre="mu",
        of_width=lambda width, *_: {"b": width},
        powers={"mu": 1, "b": 1},
    ),
    "HalfNormal": Density(
        {"sigma": 1},
        lambda x, sigma: _normal(x, 0.0, sigma) + LOG_2,
        lambda rng, n, sigma: np.abs(rng.normal(0, sigma, n)),
        _positive,
    ),
    "HalfStudentT": Density(
        {"nu": None, "sigma": 1},
        lambda x, nu, sigma: _student(x, nu, 0.0, sigma) + LOG_2,
        lambda rng, n, nu, sigma: sigma * np.abs(rng.standard_t(nu, n)),
        _positive,
        as_student=lambda nu, sigma: (nu, 0.0, sigma),
        is_log_concave=False,
        respelt=partial(_from_precision, name="lam"),
    ),
    "HalfCauchy": Density(
        {"beta": None},
        lambda x, beta: _student(x, 1.0, 0.0, beta) + LOG_2,
        lambda rng, n, beta: beta * np.abs(rng.standard_cauchy(n)),
        _positive,
        as_student=lambda beta: (1.0, 0.0, beta),
        powers={"beta": 1},
        of_width=lambda width, *_: {"beta": width},
        is_log_concave=False,
    ),
    "Exponential": Density(
        {"lam": 1},
        lambda x, lam: np.log(lam) - x * lam,
        lambda rng, n, lam: rng.exponential(1 / lam, n),
        _positive,
        of_width=lambda width, *_: {"lam": 1 / width},
        powers={"lam": -1},
        respelt=lambda given: {"lam": 1 / given["scale"]} if set(given) == {"scale"} else given,
    ),
    "Gamma": Density(
        {"alpha": None, "beta": None},
        _gamma,
        lambda rng, n, alpha, beta: rng.gamma(alpha, 1 / beta, n),
        _positive,
        of_width=lambda width, alpha, _: {"beta": alpha**0.5 / width},
        is_log_concave=False,
        respelt=_from_moments,
        powers={"beta": -1},
    ),
    "LogNormal": Density(
        {"mu": 0, "sigma": 1},
        lambda x, mu, sigma: _normal(ad.log(x), mu, sigma) - ad.log(x),
        lambda rng, n, *a: rng.lognormal(*a, n),
        _positive,
        powers={},
        centre="mu",
        is_log_concave=False,
    ),
    "Uniform": Density(
        {"lower": 0, "upper": 1},
        lambda x, lower, upper: x * 0.0 - np.log(upper - lower),
        lambda rng, n, *a: rng.uniform(*a, n),
        lambda lower, upper: (lower, upper),
        of_width=_uniform_of_width,
        powers={"lower": 1, "upper": 1},
    ),
}
