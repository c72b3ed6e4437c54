"""Maximum likelihood, with observed, robust and cluster covariance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayestobit.data.sampling_design import CovarianceKind, SamplingDesign
from bayestobit.estimation.correction import concluded
from bayestobit.estimation.search import Landscape, Search, distance
from bayestobit.estimation.uncertainty import Delta
from bayestobit.families.family import Family
from bayestobit.notices import ConvergenceWarning, IdentificationWarning, SeparationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

RHO_BOUNDARY = 0.999
_VANISHED = 12.0  # a log scale this far below the outcome's is as good as zero
_CLOSE = 4.0  # log-likelihood units between maxima that the data hardly tell apart
_FLAT = 10.0  # a standard error of log sigma, for one SD of a column


@dataclass(frozen=True)
class PointFit:
    """A frequentist estimate."""

    uncertainty: Delta
    loglik: float  # NaN if the estimator maximises no likelihood
    estimator: Literal["ml", "two-step", "other"]
    cov: CovarianceKind | Literal["bootstrap"]
    method: str  # in words, as are the standard errors
    errors: str
    no_error: Array  # the parameters that have no standard error
    notes: list[str] = field(default_factory=list)
    cluster: str | None = None
    is_approximate: bool = False  # whether Laplace's method could not be corrected
    power: float = 1.0  # of a quasi-likelihood, which makes its dispersion Pearson's


def maximum(family: Family, fixed: Array | None = None, start: Array | None = None) -> Landscape:
    """The likelihood's modes, the highest interior one first. The `fixed` stay at `start`."""
    family.require_identified("maximum likelihood")
    # Under separation the climb never ends, and its curvature soon drowns in rounding.
    tolerance = 1e-8 if family.separation.size else 1e-13
    start = family.layout.start if start is None else start
    search = Search(family, start, None, fixed, tolerance)
    search.restart()
    search.scan_correlations()
    landscape = search.landscape()
    landscape.modes.sort(
        key=lambda mode: (bool(_runaway(family, mode, start)), bool(_spike(family, mode)))
    )
    if cause := _runaway(family, landscape.modes[0], start):
        raise ValueError(
            f"The likelihood has no finite maximum: {cause}, or use fit() with the default priors."
        )
    return landscape


def _spike(family: Family, mode: Optimum) -> str | None:
    """Which degenerate corner a mode is in, if any. The likelihood can rise there without limit."""
    for predictor, at in family.layout:
        values = mode.point[at]
        if predictor.role == "rho" and abs(np.tanh(values[0])) > RHO_BOUNDARY:
            return f"{predictor.names[0]} goes to {np.sign(values[0]):g}"
        if (
            predictor.role == "dispersion"
            and values[0] < predictor.centre - _VANISHED - predictor.outlier_allowance
        ):
            return f"{predictor.names[0]} goes to zero"
        if predictor.role == "log_scale" and predictor.design:
            by_row = predictor.design.matrix @ family.layout.theta(mode.point)[at]
            if (
                by_row.min()
                < min(by_row.max(), predictor.centre - predictor.outlier_allowance) - _VANISHED
            ):
                return "sigma goes to zero in some rows"
    return None


def _note_rivals(family: Family, landscape: Landscape, notes: list[str]) -> None:
    """Tell of a spike, of a close second, and of the maximum that a single climb would give."""
    (best, *others), layout = landscape.modes, family.layout
    higher = [mode for mode in others if mode.value > best.value + 1e-3]
    if higher:
        corner = next(filter(None, (_spike(family, mode) for mode in higher)), "estimates drift")
        message = (
            f"The likelihood rises higher where {corner}, which is a degenerate fit of a few rows. "
            "These estimates are its highest interior maximum; fit() weighs both."
        )
        # Truncated t errors have such a spike on any data, so there it is no news.
        if family.responses[family.locations[0]].is_truncated and "nu" in layout.slices:
            notes.append(message)
        else:
            notify(notes, IdentificationWarning, message)
    for mode in others:
        gap = best.value - mode.value
        interior = not _spike(family, mode) and not _runaway(family, mode, layout.start)
        if (
            not interior
            or distance(best, mode.point) < 1
            or not (gap < _CLOSE or mode is landscape.nearest)
        ):
            continue
        there, here = (layout.natural(layout.theta(m.point)) for m in (mode, best))
        moves = layout.theta(mode.point - best.point)
        errors = np.linalg.norm(layout.to_theta @ inverse_root(best.curvature), axis=1)
        rho = [at.start for p, at in layout if p.role == "rho"]
        shown = dict.fromkeys([*rho, *np.argsort(-np.abs(moves) / errors)[:3]])
        places = ", ".join(
            f"{layout.names[i]} = {there[i]:.3g} (here {here[i]:.3g})" for i in shown
        )
        message = (
            f"The likelihood has another maximum, at {places}, with log-likelihood "
            f"{mode.value:.3f}. "
        )
        if gap < _CLOSE:
            message += "It fits nearly as well, and standard errors ignore it; fit() weighs both."
            notify(notes, IdentificationWarning, message)
            return
        notes.append(message + "Software that climbs from one start may report that one.")


def _runaway(family: Family, best: Optimum, start: Array) -> str | None:
    """Why the search found no maximum, and the cure. Far out, it may only seem to converge."""
    too_few = "The uncensored rows are too few for these terms, or fit exactly. Remove terms"
    for predictor, at in family.layout:
        design = predictor.design
        heteroskedastic = predictor.role == "log_scale" and design and design.has_intercept
        if predictor.role == "dispersion" or heteroskedastic:
            name = "sigma" if heteroskedastic else predictor.names[0]
            excess = best.point[at.start] - predictor.centre  # over the log SD of the outcome
            if excess < -30:
                return f"{name} falls to zero. {too_few}"
            if excess > (6 if best.converged else 3):
                return (
                    f"{name} grows without bound, as when an outcome is more skewed than a "
                    'truncated normal can be. Model its logarithm (in Hurdle, amount="lognormal")'
                )
            if best.value > -1e-3 and not np.isfinite(family.observed.value).any():
                return f"{name} falls to zero, as every row is put in its bracket. Remove terms"
        binary = family.observed.is_sign and predictor.role == "sigma_group"
        if binary and best.point[at.start] > np.log(50 * predictor.spread):
            return (
                f"{predictor.names[0]} grows without bound, as when the terms and the groups "
                "together predict every outcome. Remove terms"
            )
    if best.converged:
        return None
    return f"{family.layout.names[np.argmax(np.abs(best.point - start))]} keeps drifting. {too_few}"


def at_boundary(family: Family, best: Optimum, notes: list[str]) -> Array:
    """The constants that have run to the edge of their range, with a warning for each."""
    point, mask = best.point, np.zeros(len(best.point), dtype=bool)
    of_smooths = [p for smooth in family.layout.smooths for p in smooth.predictors]
    for predictor, at in family.layout:
        value = predictor.link.natural(point[at])[0]
        reason = {
            "rho": abs(value) > RHO_BOUNDARY and "the equations' errors look perfectly correlated",
            "sigma_group": point[at][0] < predictor.start[0] - 6
            and ("the curve is a line" if predictor in of_smooths else "the groups do not differ"),
            "correlation": abs(value) > RHO_BOUNDARY and "the effects look perfectly correlated",
            "nu": (value > 500 and "the errors look normal")
            or (value < 1.01 and "the tails are too heavy for expected values to exist"),
        }.get(predictor.role)
        if not predictor.design and abs(best.curvature[at.start, at.start]) < 1e-7:
            reason = reason or "the likelihood no longer changes with it"
        if reason:
            mask[at] = True
            value = family.layout.natural(family.layout.theta(point))[at.start]
            message = (
                f"{predictor.names[0]} is at its boundary ({value:.4g}): {reason}. "
                "It has no standard error or Wald interval; fit() gives its posterior."
            )
            notify(notes, IdentificationWarning, message)
    return mask


def _flat_scales(family: Family, root: Array, notes: list[str]) -> Array:
    """Coefficients of log sigma that have drifted to where the likelihood no longer changes."""
    mask = np.zeros(len(root), dtype=bool)
    for predictor, at in family.layout:
        if predictor.role == "log_scale" and predictor.basis:
            with np.errstate(over="ignore"):
                mask[at] = np.linalg.norm(root[at], axis=1) * predictor.basis.partial_sd > _FLAT
    if mask.any():
        message = (
            f"The data set no bound on {', '.join(np.array(family.layout.names)[mask])}, as when "
            "a level's rows are all censored, so there is no standard error. Remove it from "
            "scale=, or use fit()."
        )
        notify(notes, SeparationWarning, message)
    return mask


def _climbed_from(family: Family, start: Any) -> Landscape:
    """The maximum above the values that the user gave for some parameters."""
    if not isinstance(start, Mapping | pd.Series):
        raise ValueError('start= takes values by parameter, as in {"rho": 0}.')
    layout = family.layout
    natural = layout.natural(layout.theta(layout.start))
    given = [layout.position(name) for name in dict(start)]
    natural[given] = list(dict(start).values())
    with np.errstate(all="ignore"):
        theta = layout.from_natural(natural)
    if not np.isfinite(theta).all():
        raise ValueError(
            f"In start=, {layout.names[np.isfinite(theta).argmin()]} is out of its range."
        )
    family.require_identified("maximum likelihood")
    point = layout.points(theta)
    # Constants alone may be given, as in {"rho": 0}; the rest then first suits itself to them.
    held = np.isin(np.arange(layout.size), given) & layout.mask(lambda p: not p.design)
    if held.any() and held[given].all():
        point = Search(family, point, None, held, 1e-4).best.point
    landscape = Search(
        family, point, None, None, 1e-8 if family.separation.size else 1e-13
    ).landscape()
    if cause := _runaway(family, landscape.modes[0], layout.start):
        raise ValueError(f"No maximum lies above start=: {cause}, or leave start= out.")
    return landscape


def covariance_root(family: Family, curvature: Array, boundary: Array) -> Array:
    """Of the inverse curvature, in the directions that are neither separated nor at a boundary."""
    size = family.layout.size
    held = np.hstack([family.separation, np.eye(size)[:, boundary]])
    free = np.linalg.svd(held)[0][:, held.shape[1] :] if held.size else np.eye(size)
    return free @ inverse_root(free.T @ curvature @ free)


def fit_by_likelihood(family: Family, cov: str, cluster: str | None, start: Any = None) -> PointFit:
    layout, notes = family.layout, list[str]()
    design = SamplingDesign(family.sample, cov, cluster, notes)
    landscape = maximum(family) if start is None else _climbed_from(family, start)
    _note_rivals(family, landscape, notes)
    likelihood, best, method, is_approximate = concluded(landscape.likelihood, landscape.modes[0])
    if is_approximate:
        message = (
            "Laplace's method may be biased here, and the importance weights that would "
            "correct it are too uneven to trust. Use fit(), which is exact."
        )
        notify(notes, ConvergenceWarning, message)
    boundary = at_boundary(family, best, notes)
    root = covariance_root(family, best.curvature, boundary)
    no_error = boundary | family.unbounded | _flat_scales(family, layout.to_theta @ root, notes)
    errors, df = "observed information", np.inf
    if design.cov != "observed":
        scores = likelihood.scores(best.point) @ root
        root = root @ design.sandwich_root(scores, likelihood.weights, likelihood.units)
        errors, df = str(design), design.degrees(likelihood.units)
    if survey := family.sample.survey:
        design.require_enough(layout.size)
    elif family.is_least_squares:  # which has its own small-sample conventions
        rows, width = family.sample.weights.sum(), layout.size - 1
        root[:width] *= np.sqrt((rows - (design.cov == "cluster")) / (rows - width))
        errors = "classical" if design.cov == "observed" else errors
        df = min(df, rows - width)
    # Steps along separated directions are as long as the largest standard error.
    unbounded = layout.to_theta @ family.separation * np.abs(root).max(initial=1.0)
    point, root = likelihood.with_smooths(best.point, root)
    unbounded = np.pad(unbounded, ((0, len(point) - layout.size), (0, 0)))
    uncertainty = Delta(layout.theta(point), layout.theta(root.T).T, unbounded, df)
    if survey:  # which is no likelihood, and so has no ratio test or information criterion
        best, method = best._replace(value=np.nan), "pseudo-maximum likelihood"
    facts = (design.cov, method, errors, no_error, notes, cluster, is_approximate)
    return PointFit(uncertainty, best.value, "ml", *facts)
