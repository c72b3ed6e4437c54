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


def _from_precision(given: dict[str, Any], name: str = "tau") -> dict[str, Any]:
    """With sigma in place of the precision that has this `name`."""
    if name not in given or "sigma" in given:
        return given
    others = {key: value for key, value in given.items() if key != name}
    return others | {"sigma": given[name] ** -0.5}


class Density(NamedTuple):
    """A distribution. Its functions take the values of the `keywords` last, in their order.

    Attributes:
        keywords: With their defaults; None for one that is required.
        draw: From a generator and a count.
        centre: The keyword that locates it. All others are positive, but for bounds.
        of_width: The keywords to change so that it has a given width.
        powers: Of the unit in each keyword. It is empty if the keywords concern a logarithm.
        as_student: If it is a t or half of one: its degrees of freedom, centre and scale.
        respelt: Turns PyMC's other parameterisations into the `keywords`.
    """

    keywords: dict[str, float | None]
    log_pdf: Callable[..., Value]
    draw: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-np.inf, np.inf)
    centre: str = ""
    of_width: Callable[..., dict[str, float]] = lambda width, *_: {"sigma": width}
    powers: Mapping[str, int] = {"mu": 1, "sigma": 1}
    is_log_concave: bool = True
    as_student: Callable[..., tuple[float, float, float]] | None = None
    respelt: Callable[[dict[str, Any]], dict[str, Any]] = _from_precision


def _from_scale(given: dict[str, Any]) -> dict[str, Any]:
    return {"lam": 1 / given["scale"]} if set(given) == {"scale"} else given


def _from_moments(given: dict[str, Any]) -> dict[str, Any]:
    if set(given) != {"mu", "sigma"}:
        return given
    return {"alpha": (given["mu"] / given["sigma"]) ** 2, "beta": given["mu"] / given["sigma"] ** 2}


def _from_mean(given: dict[str, Any]) -> dict[str, Any]:
    """A beta's mean, with its SD or with the sum of its shapes."""
    if set(given) not in ({"mu", "sigma"}, {"mu", "nu"}):
        return given
    mean = given["mu"]
    total = given["nu"] if "nu" in given else mean * (1 - mean) / given["sigma"] ** 2 - 1
    if mean >= 1 or total <= 0:
        raise ValueError(f"No Beta prior has {given}: mu lies below 1, and sigma below 0.5.")
    return {"alpha": mean * total, "beta": (1 - mean) * total}


def _uniform_of_width(width: float, lower: float, upper: float) -> dict[str, float]:
    if lower == 0:
        return {"upper": width}
    middle = (lower + upper) / 2
    return {"lower": middle - width, "upper": middle + width}


def _positive(*_: Any) -> tuple[float, float]:
    return 0.0, np.inf


def _normal(x: Value, mu: Any, sigma: Any) -> Value:
    return NORMAL.log_pdf((x - mu) / sigma) - np.log(sigma)


def _student(x: Value, nu: Any, mu: Any, sigma: Any) -> Value:
    return StudentT(nu).log_pdf((x - mu) / sigma) - np.log(sigma)


def _gamma(x: Value, alpha: Any, beta: Any) -> Value:
    return ad.log(x) * (alpha - 1) - x * beta + alpha * np.log(beta) - special.gammaln(alpha)


def _beta(x: Value, alpha: Any, beta: Any) -> Value:
    return ad.log(x) * (alpha - 1) + ad.log1p(-x) * (beta - 1) - special.betaln(alpha, beta)


def _laplace(x: Value, mu: Any, b: Any) -> Value:
    z = (x - mu) / b
    # Derivatives only place the proposal, and Newton's method needs the kink rounded off.
    distance = ad.sqrt(ad.square(z) + 0.7) if isinstance(x, ad.Dual) else np.abs(z)
    return -distance - np.log(2 * b)


DENSITIES = {
    "Normal": Density(
        keywords={"mu": 0, "sigma": 1},
        log_pdf=_normal,
        draw=lambda rng, n, mu, sigma: rng.normal(mu, sigma, n),
        centre="mu",
    ),
    "StudentT": Density(
        keywords={"nu": None, "mu": 0, "sigma": 1},
        log_pdf=_student,
        draw=lambda rng, n, nu, mu, sigma: mu + sigma * rng.standard_t(nu, n),
        as_student=lambda nu, mu, sigma: (nu, mu, sigma),
        centre="mu",
        is_log_concave=False,
        respelt=partial(_from_precision, name="lam"),
    ),
    "Cauchy": Density(
        keywords={"alpha": None, "beta": None},
        log_pdf=lambda x, alpha, beta: _student(x, 1.0, alpha, beta),
        draw=lambda rng, n, alpha, beta: alpha + beta * rng.standard_cauchy(n),
        centre="alpha",
        as_student=lambda alpha, beta: (1.0, alpha, beta),
        powers={"alpha": 1, "beta": 1},
        of_width=lambda width, *_: {"beta": width},
        is_log_concave=False,
    ),
    "Laplace": Density(
        keywords={"mu": None, "b": None},
        log_pdf=_laplace,
        draw=lambda rng, n, mu, b: rng.laplace(mu, b, n),
        centre="mu",
        of_width=lambda width, *_: {"b": width},
        powers={"mu": 1, "b": 1},
    ),
    "HalfNormal": Density(
        keywords={"sigma": 1},
        log_pdf=lambda x, sigma: _normal(x, 0.0, sigma) + LOG_2,
        draw=lambda rng, n, sigma: np.abs(rng.normal(0, sigma, n)),
        support=_positive,
    ),
    "HalfStudentT": Density(
        keywords={"nu": None, "sigma": 1},
        log_pdf=lambda x, nu, sigma: _student(x, nu, 0.0, sigma) + LOG_2,
        draw=lambda rng, n, nu, sigma: sigma * np.abs(rng.standard_t(nu, n)),
        support=_positive,
        as_student=lambda nu, sigma: (nu, 0.0, sigma),
        is_log_concave=False,
        respelt=partial(_from_precision, name="lam"),
    ),
    "HalfCauchy": Density(
        keywords={"beta": None},
        log_pdf=lambda x, beta: _student(x, 1.0, 0.0, beta) + LOG_2,
        draw=lambda rng, n, beta: beta * np.abs(rng.standard_cauchy(n)),
        support=_positive,
        as_student=lambda beta: (1.0, 0.0, beta),
        powers={"beta": 1},
        of_width=lambda width, *_: {"beta": width},
        is_log_concave=False,
    ),
    "Exponential": Density(
        keywords={"lam": 1},
        log_pdf=lambda x, lam: np.log(lam) - x * lam,
        draw=lambda rng, n, lam: rng.exponential(1 / lam, n),
        support=_positive,
        of_width=lambda width, *_: {"lam": 1 / width},
        powers={"lam": -1},
        respelt=_from_scale,
    ),
    "Gamma": Density(
        keywords={"alpha": None, "beta": None},
        log_pdf=_gamma,
        draw=lambda rng, n, alpha, beta: rng.gamma(alpha, 1 / beta, n),
        support=_positive,
        of_width=lambda width, alpha, _: {"beta": alpha**0.5 / width},
        is_log_concave=False,
        respelt=_from_moments,
        powers={"beta": -1},
    ),
    "LogNormal": Density(
        keywords={"mu": 0, "sigma": 1},
        log_pdf=lambda x, mu, sigma: _normal(ad.log(x), mu, sigma) - ad.log(x),
        draw=lambda rng, n, mu, sigma: rng.lognormal(mu, sigma, n),
        support=_positive,
        powers={},
        centre="mu",
        is_log_concave=False,
    ),
    "Beta": Density(
        keywords={"alpha": None, "beta": None},
        log_pdf=_beta,
        draw=lambda rng, n, alpha, beta: rng.beta(alpha, beta, n),
        support=lambda *_: (0.0, 1.0),
        powers={},
        of_width=lambda *_: {},
        respelt=_from_mean,
        is_log_concave=False,
    ),
    "Uniform": Density(
        keywords={"lower": 0, "upper": 1},
        log_pdf=lambda x, lower, upper: x * 0.0 - np.log(upper - lower),
        draw=lambda rng, n, lower, upper: rng.uniform(lower, upper, n),
        support=lambda lower, upper: (lower, upper),
        of_width=_uniform_of_width,
        powers={"lower": 1, "upper": 1},
    ),
}
