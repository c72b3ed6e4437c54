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

_LOG_SCALE_SPREAD = 2.5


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
        matrix, weights, target = matrix[rows], weights[rows], target[rows]
    names = [prefix + name for name in design.names]
    basis = Basis(matrix, weights, names, design.has_intercept)
    start = basis.regress(matrix, weights, target)
    return Predictor(key, role, names, start, centre, spread, design, basis, prefix=prefix)


def _latent_moments(low: Array, high: Array, target: Array, weights: Array) -> tuple[float, float]:
    """The mean and SD of a normal variable that, censored as often, would look like `target`."""
    share = weights / weights.sum()
    mean = share @ target
    sd = np.sqrt(share @ (target - mean) ** 2)
    below, above = share @ np.isinf(low), share @ np.isinf(high)
    if not np.isfinite(high - low).any():
        return mean, sd
    ends = np.clip([special.ndtri(below), -special.ndtri(above)], -9, 9)
    height = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) * [1, -1]
    first = height.sum() + ends @ [below, above]
    second = 1 - below - above + ends @ height + ends**2 @ [below, above]
    sd /= np.sqrt(second - first**2)
    return mean - sd * first, sd


def _noise(predictor: Predictor, target: Array, weights: Array, rows: Array) -> float:
    """Roughly the residual SD in the `rows`; NaN if they are too few to tell."""
    assert predictor.basis and predictor.design
    width = len(predictor.names)
    if len(rows) < width + 2:
        return np.nan
    rows = rows[:: max(len(rows) // max(20_000 // width, 4 * width), 1)]
    root = np.sqrt(weights[rows] / weights[rows].sum())
    columns = predictor.basis(predictor.design.matrix, rows) * root[:, None]
    residual = target[rows] * root - columns @ predictor.start
    gram = columns.T @ columns + 1e-12 * np.eye(width)
    return float(np.linalg.norm(residual - columns @ np.linalg.solve(gram, residual @ columns)))


class EquationNames(NamedTuple):
    """What an equation is called: in the sample, among the predictors, and in the summary."""

    formula: str = "formula"
    key: str = "location"
    scale_key: str = "scale"
    prefix: str = ""
    sigma: str = "sigma"


MAIN = EquationNames()


def location_and_scale(
    names: EquationNames,
    design: Design,
    brackets: tuple[Array, Array],
    weights: Array,
    outcome_name: str,
    scale_design: Design | None = None,
) -> tuple[Predictor, Predictor]:
    """The equation of a latent value known to lie in `brackets`, and its log scale."""
    low, high = (end - design.shift for end in brackets)
    with np.errstate(invalid="ignore"):
        target = np.where(np.isinf(low), high, np.where(np.isinf(high), low, (low + high) / 2))
    rows = np.isfinite(target)
    if np.ptp(target[rows]) == 0:
        raise ValueError(
            f"{outcome_name!r} is constant ({target[rows][0]:g}) in the rows used: "
            + ("there is nothing to explain." if (low == high).any() else "use Probit.")
        )
    centre, spread = _latent_moments(low[rows], high[rows], target[rows], weights[rows])
    reach = spread if design.has_intercept else np.hypot(spread, centre)
    try:
        location = equation(
            names.key, "location", names.prefix, design, weights, target, centre, reach
        )
    except ValueError as error:
        if rows.all():
            raise
        raise ValueError(
            f"{error} This equation rests on the {rows.sum():,} rows in which its outcome is seen; "
            "participation= or selection= may keep the term."
        ) from None
    assert location.basis
    residual = (target - design.matrix @ (location.basis.to_coefficients @ location.start))[rows]
    start = np.sqrt(np.average(residual**2, weights=weights[rows]))
    exact_fit = start <= 1e-14 * np.abs(target[rows]).max() and rows.sum() > len(location.names)
    if exact_fit and (low == high)[rows].all():
        raise ValueError(
            f"{outcome_name!r} is an exact function of {design.formula.text!r}, so sigma is zero. "
            "Remove the term that restates the outcome."
        )
    start = np.log(start if start > 1e-13 * spread else spread)
    # The prior on log sigma must also reach down to data that have almost no noise.
    noise = _noise(location, target, weights, np.flatnonzero(np.isfinite(high - low)))
    width = _LOG_SCALE_SPREAD + (
        np.log(spread / max(noise, 1e-12 * spread)) if noise < spread else 0
    )
    middle = float(np.log(spread))
    if scale_design is None:
        scale = constant(
            names.scale_key, "dispersion", names.sigma, start, centre=middle, spread=width
        )
    else:
        level = np.where(rows, start - scale_design.shift, np.nan)
        middle -= float(np.mean(scale_design.shift))
        scale = equation(
            names.scale_key, "log_scale", "scale:", scale_design, weights, level, middle, width
        )
    seen = target[rows]
    sd = np.sqrt(np.cov(seen, aweights=weights[rows], ddof=0).item())
    if may_have_outliers(seen[:, None], weights[rows], np.array([sd]))[0]:
        scale = replace(
            scale, outlier_allowance=-np.log(without_outliers(seen, weights[rows], sd)[1])
        )
    return replace(location, unit=spread, scale_key=names.scale_key), scale


def binary_index(
    names: EquationNames, design: Design, y: Array, weights: Array, name: str, sd: float = 1.0
) -> Predictor:
    """The index of a 0/1 outcome, whose error has the SD `sd`."""
    if np.ptp(y) == 0:
        raise ValueError(
            f"{name} is the same ({y[0]:g}) in every row: there is nothing to explain. If the "
            "other rows were dropped as missing, and missing means no, write x.notna() for it."
        )
    rate = np.average(y, weights=weights)
    middle = special.ndtri(rate)
    slope = min(np.sqrt(2 * np.pi) * np.exp(middle**2 / 2), 4.0)
    shift = np.average(design.shift * np.ones(len(y)), weights=weights)
    target = sd * (middle + slope * (y - rate)) - shift
    index = equation(
        names.key, "location", names.prefix, design, weights, target, sd * middle - shift, sd
    )
    return replace(index, unit=sd)
