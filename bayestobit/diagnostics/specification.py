"""Tests of a single equation's assumptions: normal errors, one variance, and one process."""

from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.blocks.predictors import Predictor
from bayestobit.data.observed import Observed
from bayestobit.diagnostics.moments import FittedEquation, Moment
from bayestobit.families.description import model_title
from bayestobit.families.family import Family
from bayestobit.families.responses import LatentResponse
from bayestobit.formula.parsing import sides
from bayestobit.likelihood import terms
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.rows import Likelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import maximise
from bayestobit.numerics.olsen import Olsen, ScaledEquation
from bayestobit.numerics.seeds import generator

LEVEL = 0.05  # at which a reading says that an assumption fails
_ASYMPTOTIC_FROM = 10_000  # rows
_MOST_SIMULATED = 2_000_000  # rows in one bootstrap data set


class Finding(NamedTuple):
    """One row of the table."""

    statistic: float
    df: float
    p: float
    reference: str  # the law from which p comes
    reading: str
    try_next: str


def _omitted(reason: str) -> Finding:
    return Finding(np.nan, np.nan, np.nan, "", f"Does not apply: {reason}.", "")


class _Test(NamedTuple):
    """The start of a `Finding`."""

    statistic: float
    df: float
    p: float
    reference: str


def _chi_square(statistic: float, df: float) -> _Test:
    return _Test(statistic, df, special.chdtrc(df, statistic), "chi-square")


def _judged(test: _Test, assumption: str, fault: str, cure: str) -> Finding:
    if test.p > LEVEL:
        return Finding(*test, reading=f"No evidence against {assumption}.", try_next="")
    return Finding(*test, reading=fault, try_next=cure)


def _single_equation(family: Family) -> LatentResponse:
    advice = family.wording.if_untestable
    if family.blocks:
        advice = "They need independent rows. To test group= itself, pass lr_test() the pooled fit."
    if family.dependence:
        advice = "They need independent errors. Use fit().check(), or lr_test() on a simpler fit."
    if family.sample.stages:
        advice = "They need exogenous regressors. See first_stage()."
    if family.censored_predictors:
        advice = "They need exact regressors. Use fit().check()."
    if family.equations.offsets:
        advice = "They take no offset(). Subtract it from the outcome and from its limits."
    if advice or not family.latent:
        raise ValueError(f"No specification test applies to '{model_title(family)}'. {advice}")
    return family.latent


def _default_replications(rows: float, width: int) -> int:
    """Fewer as each refit costs more. With the data's own, each count makes a round number."""
    if rows > _ASYMPTOTIC_FROM:
        return 0
    work = rows * (1 + (width / 25) ** 2)
    if work <= 2_000:
        return 999
    return 399 if work <= 5_000 else 199


def _normality(
    latent: LatentResponse,
    equation: FittedEquation,
    replications: int | None,
    rng: np.random.Generator,
) -> Finding:
    if latent.errors != "normal":
        return _omitted(f"the errors are {latent.errors}")
    if equation.scheme is None:
        return _omitted("the brackets overlap or are too many, so new ones cannot be simulated")
    low, high = latent.observed.ends
    seen = equation.statistics(equation.point[None], low, high, equation.shape_moments)
    if not seen.df[0]:
        return _omitted("the terms fit these rows equally well under any errors")
    rows = equation.weights.sum()
    if replications is None:
        replications = _default_replications(rows, len(equation.point))
    test = _chi_square(seen.value[0], seen.df[0])
    if replications:
        if rows > _MOST_SIMULATED:
            raise ValueError(
                f"A bootstrap of {rows:,.0f} rows, counting weights, is too large, and the "
                "chi-square law is accurate there. Leave replications= out."
            )
        draws = equation.unweighted().bootstrap(seen.inverse, replications, rng)
        draws = draws[np.isfinite(draws)]
        if len(draws) < replications / 2:
            return _omitted("the rows are too few, as most simulated data sets could not be fitted")
        p = (1 + (draws >= test.statistic).sum()) / (1 + len(draws))
        reference = f"bootstrap of {len(draws)}"
        if len(draws) < replications:
            reference += f" ({replications - len(draws)} more had no fit)"
        test = test._replace(p=p, reference=reference)
    harm, cure = latent.if_not_normal
    fault = f"The errors are not normal{harm}"
    return _judged(test, "normal errors", fault, cure)


def _heteroskedasticity(
    family: Family, latent: LatentResponse, equation: FittedEquation
) -> Finding:
    design = family.layout.designs["location"]
    first_slope = 1 if design.has_intercept else 0
    columns = equation.scores[0].columns[:, first_slope:]
    if not columns.size:
        return _omitted("the formula has no terms with which the variance could change")
    low, high = latent.observed.ends
    seen = equation.statistics(equation.point[None], low, high, [Moment(1, columns)])
    if not seen.df[0]:
        return _omitted("letting the variance change with the terms adds nothing to this model")
    test = _chi_square(seen.value[0], seen.df[0])
    if equation.scheme is None:
        test = test._replace(reference="chi-square, which here rejects too often in small samples")
    right_sides = [sides(d.formula.text)[1] for d in family.layout.designs.values()]
    if not design.has_intercept:
        right_sides.append("1")
    harm, cure = latent.if_heteroskedastic
    assumption = "the scale equation" if "scale" in family.layout.designs else "a constant variance"
    fault = f"The variance changes with the terms{harm}"
    return _judged(test, assumption, fault, cure.format(terms=" + ".join(right_sides)))


def _cragg(family: Family, latent: LatentResponse, point: Array) -> Finding:
    """The likelihood-ratio test against Cragg's (1971) two-part model (Lin and Schmidt, 1984)."""
    if not (family.observed.has_limits and any(family.observed.counts)):
        return _omitted("it is for a Tobit with rows at a limit")
    if latent.errors != "normal" or "scale" in family.layout.designs:
        return _omitted("Cragg's model has normal errors of one variance")
    limits = [limit for limit in family.row_limits if np.isfinite(limit).any()]
    if len(limits) > 1 or (limits[0] != limits[0][0]).any():
        return _omitted("Cragg's model has one limit, the same in every row")
    limit = limits[0][0]
    if limit != 0 and not family.layout.designs["location"].has_intercept:
        return _omitted("without an intercept, Cragg's model holds this one only if the limit is 0")
    inside = np.flatnonzero(family.observed.exact)
    location = family.layout.predictors["location"]
    df = np.linalg.matrix_rank(location.orthonormal(inside), rtol=1e-8)
    if family.sample.weights[inside].sum() <= df + 1:
        return _omitted("the uncensored rows are too few for an equation of their own")
    gain = _two_part_gain(family, location, point, inside, limit)
    return _judged(
        _chi_square(float(2 * max(gain, 0)), int(df)),
        assumption="one process for whether and how much",
        fault="Whether and how much follow different equations.",
        cure="Hurdle" if family.observed.counts[0] else "Hurdle on the negated outcome",
    )


def _two_part_gain(
    family: Family, location: Predictor, point: Array, inside: Array, limit: float
) -> float:
    """What the log-likelihood gains when passing the limit, on either side, has its own index."""
    keys = ("location", "scale")
    y = family.observed.value
    width = len(location.names)
    layout = Layout([*family.layout.predictors.values(), replace(location, key="passing")])
    signs = Observed.sign(y > limit if family.observed.counts[0] else y >= limit)
    parts = [
        terms.density("normal", *keys, inside, y),
        *terms.masses("normal", *keys, inside, *family.row_limits, truncation=True),
        *terms.bracketed("normal", "passing", "", np.arange(len(y)), *signs.ends),
    ]
    likelihood = Likelihood(Equations(layout), parts, family.sample.weights)
    # From the Tobit's own maximum, every step is a gain.
    sigma = np.exp(point[width])
    passing = (point[:width] - limit * np.eye(width)[0]) / sigma
    start = np.append(point, passing)
    olsen = Olsen((ScaledEquation(slice(0, width), width, 2),))
    best = maximise(likelihood.derivatives, start, olsen, layout.bounds, tolerance=1e-8)
    return best.value - family.likelihood.total(point[None])[0]


def specification_tests(
    family: Family, point: Array, replications: int | None, seed: int | None
) -> pd.DataFrame:
    """The three tests at the likelihood's maximum, `point`."""
    if replications is not None and not (
        isinstance(replications, Integral) and (replications == 0 or replications >= 19)
    ):
        raise ValueError(
            "replications= must be a whole number, at least 19 for a test at 5%, or 0 for the "
            f"chi-square law, not {replications!r}."
        )
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise ValueError(f"seed= must be a whole number that is not negative, not {seed!r}.")
    latent = _single_equation(family)
    equation = FittedEquation.of(family, latent, point)
    with np.errstate(all="ignore"):  # empty cells and failed refits give NaN, and are left out
        findings = {
            "normality": _normality(latent, equation, replications, generator(seed)),
            "heteroskedasticity": _heteroskedasticity(family, latent, equation),
            "tobit_vs_cragg": _cragg(family, latent, point),
        }
    table = pd.DataFrame(list(findings.values()), pd.Index(list(findings), name="test"))
    if table["p"].isna().all():
        reasons = " ".join(f"{name}: {f.reading}" for name, f in findings.items())
        raise ValueError(f"No specification test applies to '{model_title(family)}'. {reasons}")
    return table.astype({"df": "Int64"})
