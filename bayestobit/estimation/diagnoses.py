"""What can be wrong with a maximum: it is degenerate, not finite, at a boundary, or has rivals."""

import numpy as np

from bayestobit.blocks.predictors import Predictor
from bayestobit.estimation.search import Landscape, distance
from bayestobit.estimation.singular import least_eigenvalue
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.notices import ConvergenceWarning, IdentificationWarning, SeparationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

# Each threshold lies far beyond any estimate that data support, and short of the search's bounds.
_PERFECT_CORRELATION = 0.999
_SINGULAR = 0.02  # an eigenvalue of a correlation matrix, at which a search has stalled
_VANISHED_SCALE = 12.0  # a log scale this far below the outcome's is as good as zero
_VANISHED_GROUP_SD = 6.0  # and the log of a group SD, this far below its start
_VANISHED_MEMORY = 2.5  # the same for the time in which a correlation fades
_EXACT_FIT = 30.0  # a log scale this far below the outcome's is rounding error
_EXPLODED_SCALE = 6.0  # a log scale this far above it; half as far, if the search still moves
_EXPLODED_GROUP_SD = 50  # times its plausible size, under a binary outcome
_LEAST_SIGMA = 1e-4  # over the groups' SD; ten times less, and standard errors are off by half
_EXPONENTIAL_TAIL = 12.0  # sigmas from a logistic's centre
_NORMAL_NU = 500
_CAUCHY_NU = 1.01
_NO_CURVATURE = 1e-7
_FLAT_SCALE = 10.0  # a standard error of log sigma, for one SD of a column
_ROUGH_INTEGRAL = 0.02  # of a unit's log-likelihood
_CLOSE_RIVAL = 4.0  # log-likelihood units between maxima that the data hardly tell apart

_MEAN_RECEDES = "the latent mean moves ever further beyond the limit"
_TOO_FEW_ROWS = "The uncensored rows are too few for these terms, or fit exactly. Remove terms"


# Maxima that are none


def degenerate_corner(family: Family, mode: Optimum) -> str | None:
    """Which degenerate corner a mode is in, if any. The likelihood can rise there without limit."""
    for predictor, at in family.layout:
        name = predictor.names[0]
        value = mode.point[at.start]
        typical_log_scale = predictor.centre - predictor.outlier_allowance
        if predictor.role == "rho" and abs(np.tanh(value)) > _PERFECT_CORRELATION:
            return f"{name} goes to {np.sign(value):g}"
        excess = predictor.sigma_excess(value) + predictor.outlier_allowance
        if predictor.role == "dispersion" and excess < -_VANISHED_SCALE:
            return f"{name} goes to {'zero' if predictor.sigma_power > 0 else 'infinity'}"
        if predictor.role == "log_scale" and predictor.design:
            by_row = predictor.design.matrix @ family.layout.theta(mode.point)[at]
            if by_row.min() < min(by_row.max(), typical_log_scale) - _VANISHED_SCALE:
                return "sigma goes to zero in some rows"
    return None


def why_no_maximum(family: Family, best: Optimum, start: Array) -> str | None:
    """Why the search found no maximum, and the cure. Far out, it may only seem to converge."""
    for predictor, at in family.layout:
        cause = _why_scale_diverges(family, predictor, best, best.point[at.start])
        if cause:
            return cause
    if _has_lost_its_location(family, best):
        return (
            f"{_MEAN_RECEDES}, as when some rows' outcome is "
            "more skewed than these errors can be when truncated. Model its logarithm"
        )
    if best.converged:
        return None
    if least_eigenvalue(family, best.point) < _SINGULAR:
        return (
            "the errors' correlation matrix becomes singular, as when the censored values are "
            "many for so many correlations. Take fewer visits or outcomes"
        )
    furthest = family.layout.names[np.argmax(np.abs(best.point - start))]
    return f"{furthest} keeps drifting. {_TOO_FEW_ROWS}"


def has_rising_scale(family: Family, best: Optimum) -> bool:
    """Whether the search ended with a sigma above the outcome's own spread."""
    scale = family.layout.predictors["scale"]
    return bool(best.point[family.layout.slices["scale"].start] > scale.centre)


def _has_lost_its_location(family: Family, best: Optimum) -> bool:
    """Whether the rows that are near their latent mean are too few to determine it."""
    latent = family.latent
    if not (latent and latent.is_truncated):
        return False
    distance_of_tail = _start_of_exponential_tail(family, latent.errors, best)
    if distance_of_tail is None:
        return False
    layout = family.layout
    design = layout.designs["location"]
    location = design.matrix @ layout.theta(best.point)[layout.slices["location"]] + design.shift
    lower, upper = latent.limits
    is_near = np.maximum(lower - location, location - upper) < distance_of_tail
    near = design.matrix[is_near] / np.abs(design.matrix).max(axis=0)
    width = design.matrix.shape[1]
    return len(near) < width or bool(np.linalg.matrix_rank(near) < width)


def _start_of_exponential_tail(family: Family, errors: str, best: Optimum) -> float | None:
    """How far beyond the limit a latent mean can lie before the outcome is merely exponential.

    A logistic's tail is so wherever its centre lies, and a t's if its centre recedes as nu grows.
    It is None if the maximum shows no sign of either.
    """
    layout = family.layout
    at = layout.slices["location"]
    curvature = best.curvature[at, at]
    log_sigma = layout.log_sigma("location", best.point)
    if log_sigma is None or not curvature.size or not np.isfinite(curvature).all():
        return None
    sigma = float(np.exp(log_sigma))
    if errors == "logistic" and np.linalg.eigvalsh(curvature)[0] * sigma**2 <= _NO_CURVATURE:
        return _EXPONENTIAL_TAIL * sigma
    if errors == "t":
        nu = layout.natural(layout.theta(best.point))[layout.slices["nu"].start]
        return np.sqrt(nu) * sigma if nu > _NORMAL_NU else None
    return None


def _why_scale_diverges(
    family: Family, predictor: Predictor, best: Optimum, log_scale: float
) -> str | None:
    """Why a predictor runs to zero or infinity, if it is a scale and does so."""
    name = predictor.names[0]
    if predictor.role == "sigma_group":
        if family.observed.is_sign and log_scale > np.log(_EXPLODED_GROUP_SD * predictor.spread):
            return (
                f"{name} grows without bound, as when the terms and the groups "
                "together predict every outcome. Remove terms"
            )
        return None
    if predictor.role == "log_scale" and predictor.design and predictor.design.has_intercept:
        name = "sigma"
        vanishes = "sigma falls to zero"
    elif predictor.role == "dispersion":
        vanishes = predictor.as_sigma_vanishes
    else:
        return None
    excess = predictor.sigma_excess(log_scale)
    if excess < -_EXACT_FIT:
        return f"{vanishes}. {_TOO_FEW_ROWS}"
    if excess > (_EXPLODED_SCALE if best.converged else _EXPLODED_SCALE / 2):
        if predictor.sigma_power < 0:
            return (
                f"{name} falls to zero, as when an outcome is more skewed than this law can be. "
                "Leave errors= out"
            )
        return (
            f"{name} grows without bound, as when an outcome is more skewed than a "
            "truncated normal can be. Model its logarithm"
        )
    is_certain = best.value > -1e-3  # the likelihood is 1
    if is_certain and not np.isfinite(family.observed.value).any():
        return f"{vanishes}, as every row is put in its bracket. Remove terms"
    return None


def require_computable_curvature(family: Family, best: Optimum) -> None:
    """A group's information is a difference of terms of the size 1 / sigma^2 (Louis, 1982).

    Where sigma is tiny beside the groups' SD, nothing but rounding is left of it.
    """
    layout = family.layout
    if not {"sigma_group", "scale"} <= set(layout.slices):
        return
    scale = layout.predictors["scale"]
    theta = layout.theta(best.point)
    values = theta[layout.slices["scale"]]
    log_sigmas = scale.log_sigma(scale.design.matrix @ values if scale.design else values)
    ratio = np.exp(np.min(log_sigmas) - theta[layout.slices["sigma_group"].start])
    if ratio >= _LEAST_SIGMA:
        return
    cure = "The terms and the groups fit the outcome almost exactly; model the groups' means"
    if scale.design:
        cure = "Look for an outlying value in a variable of scale=, and correct or transform it"
    raise ValueError(
        f"sigma falls to {ratio:.0e} of the groups' SD, where the maximum and its standard errors "
        f"cannot be computed. {cure}."
    )


# Rivals


def note_rivals(family: Family, landscape: Landscape, notes: list[str]) -> None:
    """Tell of a higher degenerate mode, a close second, and the one nearest the usual start."""
    best, *others = landscape.modes
    higher = [mode for mode in others if mode.value > best.value + 1e-3]
    if higher:
        _note_higher_modes(family, higher, notes)
    for mode in others:
        if degenerate_corner(family, mode) or why_no_maximum(family, mode, family.layout.start):
            continue
        if distance(best, mode.point) < 1:
            continue
        if best.value - mode.value < _CLOSE_RIVAL:
            message = _describe_rival(family, best, mode)
            message += "It fits nearly as well, and standard errors ignore it; fit() weighs both."
            notify(notes, IdentificationWarning, message)
            return
        if mode is landscape.nearest:
            message = _describe_rival(family, best, mode)
            notes.append(message + "Software that climbs from one start may report that one.")


def _note_higher_modes(family: Family, higher: list[Optimum], notes: list[str]) -> None:
    corners = (degenerate_corner(family, mode) for mode in higher)
    corner = next(filter(None, corners), "estimates drift")
    has_lost_location = any(_has_lost_its_location(family, mode) for mode in higher)
    if has_lost_location:
        corner = _MEAN_RECEDES
    message = (
        f"The likelihood rises higher where {corner}, which is a degenerate fit. "
        "These estimates are its highest interior maximum; fit() weighs both."
    )
    # Truncated t errors have such a spike on any data, so there it deserves no warning.
    is_truncated = family.responses[family.locations[0]].is_truncated
    if is_truncated and "nu" in family.layout.slices and not has_lost_location:
        notes.append(message)
    else:
        notify(notes, IdentificationWarning, message)


def _describe_rival(family: Family, best: Optimum, rival: Optimum) -> str:
    """Locate it by its correlations, and the three parameters that differ most."""
    layout = family.layout
    here = layout.natural(layout.theta(best.point))
    there = layout.natural(layout.theta(rival.point))
    differences = layout.theta(rival.point - best.point)
    errors = np.linalg.norm(layout.to_theta @ inverse_root(best.curvature), axis=1)
    correlations = [at.start for predictor, at in layout if predictor.role == "rho"]
    most_different = np.argsort(-np.abs(differences) / errors)[:3]
    shown = dict.fromkeys([*correlations, *most_different])
    places = ", ".join(f"{layout.names[i]} = {there[i]:.3g} (here {here[i]:.3g})" for i in shown)
    return (
        f"The likelihood has another maximum, at {places}, with log-likelihood {rival.value:.3f}. "
    )


def note_rough_integral(likelihood: MarginalLikelihood, notes: list[str]) -> None:
    """Tell if the finest rule leaves the probability of some unit's censored values uncertain."""
    if (likelihood.is_smooth or likelihood.is_separable) and likelihood.error > _ROUGH_INTEGRAL:
        message = (
            "Some units have too many censored values for an accurate likelihood: that of the "
            f"worst may be off by {likelihood.error:.0%}. Use fit(), which is exact."
        )
        notify(notes, ConvergenceWarning, message)


# Parameters without a standard error


def parameters_at_boundary(family: Family, best: Optimum, notes: list[str]) -> Array:
    """The mask of the constants that have run to the edge of their range. Each gets a warning."""
    layout = family.layout
    mask = np.zeros(layout.size, dtype=bool)
    for predictor, at in layout:
        if predictor.design:
            continue
        reason = _meaning_of_boundary(predictor, best.point[at])
        if not reason and abs(best.curvature[at.start, at.start]) < _NO_CURVATURE:
            reason = "the likelihood no longer changes with it"
        if reason:
            mask[at] = True
            value = layout.natural(layout.theta(best.point))[at.start]
            message = (
                f"{predictor.names[0]} is at its boundary ({value:.4g}): {reason}. "
                "It has no standard error or Wald interval; fit() gives its posterior."
            )
            notify(notes, IdentificationWarning, message)
    return mask


def _meaning_of_boundary(constant: Predictor, on_link_scale: Array) -> str | None:
    """What it says of the data that a constant is at its boundary; None if it is not there."""
    value = constant.link.natural(on_link_scale)[0]
    if constant.role == "rho" and abs(value) > _PERFECT_CORRELATION:
        return "the equations' errors look perfectly correlated"
    if constant.role == "correlation" and abs(value) > _PERFECT_CORRELATION:
        return "the two look perfectly correlated"
    if constant.role == "persistence" and on_link_scale[0] < constant.start[0] - _VANISHED_MEMORY:
        return "the errors look independent"
    typical = constant.start[0] - constant.outlier_allowance
    if constant.role == "sigma_group" and on_link_scale[0] < typical - _VANISHED_GROUP_SD:
        return constant.if_zero
    if constant.role == "nu" and value > _NORMAL_NU:
        return "the errors look normal"
    if constant.role == "nu" and value < _CAUCHY_NU:
        return "the tails are too heavy for expected values to exist"
    return None


def flat_scales(family: Family, root: Array, notes: list[str]) -> Array:
    """The mask of the coefficients of log sigma that have drifted to where the likelihood is flat.

    `root` is that of the covariance of theta.
    """
    mask = np.zeros(len(root), dtype=bool)
    for predictor, at in family.layout:
        if predictor.role == "log_scale" and predictor.basis:
            with np.errstate(over="ignore"):
                errors = np.linalg.norm(root[at], axis=1)
                mask[at] = errors * predictor.basis.partial_sd > _FLAT_SCALE
    if mask.any():
        names = ", ".join(np.array(family.layout.names)[mask])
        message = (
            f"The data set no bound on {names}, as when a level's rows are all censored, so there "
            "is no standard error. Remove it from scale=, or use fit()."
        )
        notify(notes, SeparationWarning, message)
    return mask
