"""Equations with their starting values, and the sizes on which default priors rest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.blocks.basis import Basis
from bayestobit.blocks.predictors import Predictor, Role, constant
from bayestobit.formula.design import Design
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.robust import may_have_outliers, without_outliers

_LOG_SCALE_SPREAD = 2.5  # the least SD of the default prior on log sigma
_CELLS_FOR_NOISE = 20_000  # of the design; a rough residual SD needs no more


class EquationNames(NamedTuple):
    """What an equation is called: in the sample, among the predictors, and in the summary."""

    formula: str = "formula"
    key: str = "location"
    scale_key: str = "scale"
    prefix: str = ""
    sigma: str = "sigma"


MAIN = EquationNames()


def equation(
    key: str,
    role: Role,
    prefix: str,
    design: Design,
    weights: Array,
    target: Array,
    centre: float,
    spread: float,
) -> Predictor:
    """An equation that starts from least squares on `target`, whose NaN rows do not inform it."""
    rows = np.isfinite(target)
    matrix = design.matrix
    if not rows.all():
        matrix = matrix[rows]
        weights = weights[rows]
        target = target[rows]
    names = [prefix + name for name in design.names]
    basis = Basis(matrix, weights, names, design.has_intercept)
    start = basis.regress(matrix, weights, target)
    return Predictor(key, role, names, start, centre, spread, design, basis, prefix=prefix)


class _Brackets(NamedTuple):
    """Where each row's latent value lies, less the offset. Rows that show nothing have NaN.

    The `target` of least squares is a bracket's middle, or its finite end.
    """

    low: Array
    high: Array
    target: Array
    weights: Array

    @staticmethod
    def between(low: Array, high: Array, weights: Array) -> "_Brackets":
        with np.errstate(invalid="ignore"):
            target = np.where(np.isinf(high), low, (low + high) / 2)
        return _Brackets(low, high, np.where(np.isinf(low), high, target), weights)

    def in_rows(self, rows: Array) -> "_Brackets":
        return _Brackets(*(column[rows] for column in self))


def location_and_scale(
    names: EquationNames,
    design: Design,
    brackets: tuple[Array, Array],
    weights: Array,
    outcome_name: str,
    scale_design: Design | None = None,
) -> tuple[Predictor, Predictor]:
    """The equation of a latent value known to lie in `brackets`, and its log scale."""
    low, high = brackets
    outcome = _Brackets.between(low - design.shift, high - design.shift, weights)
    is_seen = np.isfinite(outcome.target)
    seen = outcome.in_rows(is_seen)
    _refuse_constant_outcome(seen, outcome_name)
    centre, spread = _latent_moments(seen)
    location = _location(names, design, outcome, centre, spread)

    assert location.basis
    fitted = design.matrix @ (location.basis.to_coefficients @ location.start)
    residual_sd = np.sqrt(np.average((seen.target - fitted[is_seen]) ** 2, weights=seen.weights))
    _refuse_exact_fit(seen, residual_sd, design, outcome_name)

    start = np.log(residual_sd if residual_sd > 1e-13 * spread else spread)
    prior_centre = float(np.log(spread))
    prior_sd = _LOG_SCALE_SPREAD
    noise = _noise(location, outcome)
    if noise < spread:  # the prior must also reach down to data that have almost no noise
        prior_sd += np.log(spread / max(noise, 1e-12 * spread))
    key = names.scale_key
    if scale_design is None:
        scale = constant(
            key, "dispersion", names.sigma, start, centre=prior_centre, spread=prior_sd
        )
    else:
        target = np.where(is_seen, start - scale_design.shift, np.nan)
        prior_centre -= float(np.mean(scale_design.shift))
        scale = equation(
            key, "log_scale", "scale:", scale_design, weights, target, prior_centre, prior_sd
        )
    allowance = _outlier_allowance(seen)
    location = replace(location, unit=spread, scale_key=key, outlier_allowance=allowance)
    return location, replace(scale, outlier_allowance=allowance)


def _refuse_constant_outcome(seen: _Brackets, name: str) -> None:
    if np.ptp(seen.target) == 0:
        advice = "there is nothing to explain" if (seen.low == seen.high).any() else "use Probit"
        raise ValueError(f"{name!r} is constant ({seen.target[0]:g}) in the rows used: {advice}.")


def _refuse_exact_fit(seen: _Brackets, residual_sd: float, design: Design, name: str) -> None:
    is_exact_fit = residual_sd <= 1e-14 * np.abs(seen.target).max()
    has_spare_rows = len(seen.target) > len(design.names)
    if is_exact_fit and has_spare_rows and (seen.low == seen.high).all():
        raise ValueError(
            f"{name!r} is an exact function of {design.formula.text!r}, so sigma is zero. "
            "Remove the term that restates the outcome."
        )


def _latent_moments(seen: _Brackets) -> tuple[float, float]:
    """The mean and SD of a normal variable that, censored as often, would look like the target."""
    shares = seen.weights / seen.weights.sum()
    mean = shares @ seen.target
    sd = np.sqrt(shares @ (seen.target - mean) ** 2)
    if not np.isfinite(seen.high - seen.low).any():
        return mean, sd
    # The first two moments of a standard normal that is censored at these limits
    below = shares @ np.isinf(seen.low)
    above = shares @ np.isinf(seen.high)
    limits = np.clip([special.ndtri(below), -special.ndtri(above)], -9, 9)
    signed_densities = np.exp(-(limits**2) / 2) / np.sqrt(2 * np.pi) * [1, -1]
    first = signed_densities.sum() + limits @ [below, above]
    second = 1 - below - above + limits @ signed_densities + limits**2 @ [below, above]
    sd /= np.sqrt(second - first**2)
    return mean - sd * first, sd


def _location(
    names: EquationNames, design: Design, outcome: _Brackets, centre: float, spread: float
) -> Predictor:
    if not design.has_intercept:  # the slopes must then reach the outcome's level too
        spread = np.hypot(spread, centre)
    _, _, target, weights = outcome
    try:
        return equation(
            names.key, "location", names.prefix, design, weights, target, centre, spread
        )
    except ValueError as error:
        count = np.isfinite(target).sum()
        if count == len(target):
            raise
        raise ValueError(
            f"{error} This equation rests on the {count:,} rows in which its outcome is seen; "
            "participation= or selection= may keep the term."
        ) from None


def _noise(location: Predictor, outcome: _Brackets) -> float:
    """Roughly the residual SD in the rows that are not censored; NaN if they are too few."""
    assert location.basis and location.design
    rows = np.flatnonzero(np.isfinite(outcome.high - outcome.low))
    width = len(location.names)
    if len(rows) < width + 2:
        return np.nan
    enough_rows = max(_CELLS_FOR_NOISE // width, 4 * width)
    rows = rows[:: max(len(rows) // enough_rows, 1)]
    weights = outcome.weights[rows]
    root_shares = np.sqrt(weights / weights.sum())
    columns = location.basis(location.design.matrix, rows) * root_shares[:, None]
    residuals = outcome.target[rows] * root_shares - columns @ location.start
    gram = columns.T @ columns + 1e-12 * np.eye(width)
    refitted = columns @ np.linalg.solve(gram, residuals @ columns)
    return float(np.linalg.norm(residuals - refitted))


def _outlier_allowance(seen: _Brackets) -> float:
    """The logarithm of the factor by which outliers inflate the outcome's SD."""
    sd = np.sqrt(np.cov(seen.target, aweights=seen.weights, ddof=0).item())
    if not may_have_outliers(seen.target[:, None], seen.weights, np.array([sd]))[0]:
        return 0.0
    _, share_of_sd = without_outliers(seen.target, seen.weights, sd)
    return -np.log(share_of_sd)


def binary_index(
    names: EquationNames, design: Design, y: Array, weights: Array, name: str, sd: float = 1.0
) -> Predictor:
    """The index of a 0/1 outcome, whose error has the SD `sd`. It is NaN where it is unseen."""
    is_seen = ~np.isnan(y)
    seen = y[is_seen]
    if np.ptp(seen) == 0:
        raise ValueError(
            f"{name} is the same ({seen[0]:g}) in every row: there is nothing to explain. If the "
            "other rows were dropped as missing, and missing means no, write x.notna() for it."
        )
    # The start comes from the probit link's tangent at the mean, held flatter for rare outcomes.
    rate = np.average(seen, weights=weights[is_seen])
    probit = special.ndtri(rate)
    slope = min(np.sqrt(2 * np.pi) * np.exp(probit**2 / 2), 4.0)
    mean_offset = np.average(design.shift * np.ones(len(y)), weights=weights * is_seen)
    target = sd * (probit + slope * (y - rate)) - mean_offset
    centre = sd * probit - mean_offset
    index = equation(names.key, "location", names.prefix, design, weights, target, centre, sd)
    return replace(index, unit=sd)
