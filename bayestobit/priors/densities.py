"""The priors that the fast sampler knows, with PyMC's names, keywords and defaults."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayestobit.maths import jets
from bayestobit.maths.distributions import NORMAL
from bayestobit.maths.jets import Value
from bayestobit.maths.student import StudentT

LOG_2 = np.log(2)


class Density(NamedTuple):
    keywords: dict[str, float | None]  # None: required
    log_pdf: Callable[..., Value]
    draw: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-np.inf, np.inf)


def _positive(*_: Any) -> tuple[float, float]:
    return 0.0, np.inf


def _normal(x: Value, mu: Any, sigma: Any) -> Value:
    return NORMAL.log_pdf((x - mu) / sigma) - np.log(sigma)


def _student(x: Value, nu: Any, mu: Any, sigma: Any) -> Value:
    return StudentT(nu).log_pdf((x - mu) / sigma) - np.log(sigma)


def _gamma(x: Value, alpha: Any, beta: Any) -> Value:
    return jets.log(x) * (alpha - 1) - x * beta + alpha * np.log(beta) - special.gammaln(alpha)


def _laplace(x: Value, mu: Any, b: Any) -> Value:
    z = (x - mu) / b
    # Derivatives only place the proposal, and Newton's method needs the kink rounded off.
    distance = jets.sqrt(jets.square(z) + 0.7) if isinstance(x, jets.Jet) else np.abs(z)
    return -distance - np.log(2 * b)


DENSITIES = {
    "Normal": Density({"mu": 0, "sigma": 1}, _normal, lambda rng, n, *a: rng.normal(*a, n)),
    "StudentT": Density(
        {"nu": None, "mu": 0, "sigma": 1},
        _student,
        lambda rng, n, nu, mu, sigma: mu + sigma * rng.standard_t(nu, n),
    ),
    "Cauchy": Density(
        {"alpha": None, "beta": None},
        lambda x, alpha, beta: _student(x, 1.0, alpha, beta),
        lambda rng, n, alpha, beta: alpha + beta * rng.standard_cauchy(n),
    ),
    "Laplace": Density({"mu": None, "b": None}, _laplace, lambda rng, n, *a: rng.laplace(*a, n)),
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
    ),
    "HalfCauchy": Density(
        {"beta": None},
        lambda x, beta: _student(x, 1.0, 0.0, beta) + LOG_2,
        lambda rng, n, beta: beta * np.abs(rng.standard_cauchy(n)),
        _positive,
    ),
    "Exponential": Density(
        {"lam": 1},
        lambda x, lam: np.log(lam) - x * lam,
        lambda rng, n, lam: rng.exponential(1 / lam, n),
        _positive,
    ),
    "Gamma": Density(
        {"alpha": None, "beta": None},
        _gamma,
        lambda rng, n, alpha, beta: rng.gamma(alpha, 1 / beta, n),
        _positive,
    ),
    "LogNormal": Density(
        {"mu": 0, "sigma": 1},
        lambda x, mu, sigma: _normal(jets.log(x), mu, sigma) - jets.log(x),
        lambda rng, n, *a: rng.lognormal(*a, n),
        _positive,
    ),
    "Uniform": Density(
        {"lower": 0, "upper": 1},
        lambda x, lower, upper: x * 0.0 - np.log(upper - lower),
        lambda rng, n, *a: rng.uniform(*a, n),
        lambda lower, upper: (lower, upper),
    ),
}
SIGNED = {"mu", "lower", "upper"}  # all other keywords are positive, but for Cauchy's alpha


def standard_keywords(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """PyMC's other parametrisations, in terms of the keywords above."""
    out = dict(given)
    precision = "lam" if "StudentT" in name else "tau"
    if precision in out and "sigma" not in out and "sigma" in DENSITIES[name].keywords:
        out["sigma"] = out.pop(precision) ** -0.5
    if name == "Exponential" and set(out) == {"scale"}:
        return {"lam": 1 / out["scale"]}
    if name == "Gamma" and set(out) == {"mu", "sigma"} and out["mu"] > 0:
        return {"alpha": (out["mu"] / out["sigma"]) ** 2, "beta": out["mu"] / out["sigma"] ** 2}
    return out
