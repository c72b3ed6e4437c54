"""Maximum likelihood: the maximum itself, and the estimate that `mle()` makes of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.read_design import read_design
from bayestobit.data.sampling_design import ClusterNames
from bayestobit.estimation.correction import Maximum, corrected_maximum
from bayestobit.estimation.covariance import covariance_root, errors_by_design, unbounded_steps
from bayestobit.estimation.diagnoses import (
    degenerate_corner,
    flat_scales,
    has_rising_scale,
    note_rivals,
    note_rough_integral,
    parameters_at_boundary,
    require_computable_curvature,
    why_no_maximum,
)
from bayestobit.estimation.point_fit import PointFit
from bayestobit.estimation.search import Landscape, Search
from bayestobit.estimation.uncertainty import Delta
from bayestobit.families.family import Family
from bayestobit.families.identification import require_identified
from bayestobit.likelihood.marginal.choose import refuse_dense_crossing
from bayestobit.notices import ConvergenceWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum

_ROUGH_TOLERANCE = 1e-4  # of a search that only prepares a start


def newton_tolerance(family: Family) -> float:
    """Under separation the search never ends, and its curvature soon drowns in rounding."""
    return 1e-8 if family.separation.size else 1e-13


def maximise(
    family: Family,
    *,
    fixed: Array | None = None,
    start: Array | None = None,
    is_local: bool = False,
    notes: list[str] | None = None,
) -> Maximum:
    """The highest interior maximum of the likelihood, always with Laplace's method corrected.

    Args:
        family: Whose likelihood it is.
        fixed: The mask of the parameters that stay at `start`.
        start: The first point of the search; by default, the layout's.
        is_local: Whether to take the maximum above `start`, and look for no other.
        notes: If given, rival maxima and a failed correction are noted there, with warnings.
    """
    refuse_dense_crossing(family.blocks)
    find_modes = _mode_above if is_local else uncorrected_modes
    landscape = find_modes(family, fixed, start)
    if notes is not None:
        note_rivals(family, landscape, notes)
        note_rough_integral(landscape.likelihood, notes)
    best = corrected_maximum(landscape.likelihood, landscape.modes[0], fixed)
    if notes is not None and best.is_approximate:
        message = (
            "Laplace's method may be biased here, and the importance weights that would "
            "correct it are too uneven to trust. Use fit(), which is exact."
        )
        notify(notes, ConvergenceWarning, message)
    return best


def uncorrected_modes(
    family: Family, fixed: Array | None = None, start: Array | None = None
) -> Landscape:
    """The modes before any correction, the highest interior one first."""
    require_identified(family, "maximum likelihood")
    tolerance = newton_tolerance(family)
    start = family.layout.start if start is None else start
    search = Search(family, start, None, fixed, tolerance)
    search.restart()
    search.scan_correlations()
    landscape = search.landscape()

    def defects(mode: Optimum) -> tuple[bool, bool]:
        return bool(why_no_maximum(family, mode, start)), bool(degenerate_corner(family, mode))

    landscape.modes.sort(key=defects)
    cause = why_no_maximum(family, landscape.modes[0], start)
    if not cause:
        return landscape
    cause += ", or use fit() with the default priors"
    if family.wording.if_no_maximum and has_rising_scale(family, landscape.modes[0]):
        cause = family.wording.if_no_maximum
    raise ValueError(f"The likelihood has no finite maximum: {cause}.")


def _mode_above(family: Family, fixed: Array | None, start: Array | None) -> Landscape:
    """The one mode to which Newton's method leads from `start`, before any correction."""
    require_identified(family, "maximum likelihood")
    start = family.layout.start if start is None else start
    landscape = Search(family, start, None, fixed, newton_tolerance(family)).landscape()
    cause = why_no_maximum(family, landscape.modes[0], family.layout.start)
    if cause:
        raise ValueError(f"No maximum lies above start=: {cause}, or leave start= out.")
    return landscape


def _starting_point(family: Family, start: Any) -> Array:
    """The point that has the values which the user gave for some parameters."""
    if not isinstance(start, Mapping | pd.Series):
        raise ValueError('start= takes values by parameter, as in {"rho": 0}.')
    layout = family.layout
    values = dict(start)
    given = [layout.position(name) for name in values]
    natural = layout.natural(layout.theta(layout.start))
    natural[given] = list(values.values())
    with np.errstate(all="ignore"):
        theta = layout.from_natural(natural)
    if not np.isfinite(theta).all():
        name = layout.names[np.isfinite(theta).argmin()]
        raise ValueError(f"In start=, {name} is out of its range.")
    point = layout.points(theta)
    is_constant = layout.mask(lambda p: not p.design)
    if not given or not is_constant[given].all():
        return point
    # Constants alone are given, as in {"rho": 0}, so the rest first suits itself to them.
    refuse_dense_crossing(family.blocks)
    require_identified(family, "maximum likelihood")
    held = np.isin(np.arange(layout.size), given)
    return Search(family, point, None, held, _ROUGH_TOLERANCE).best.point


def fit_by_likelihood(
    family: Family, cov: str, cluster: ClusterNames, start: Any = None
) -> PointFit:
    """The maximum-likelihood estimate, with its standard errors and its warnings."""
    layout = family.layout
    notes: list[str] = []
    design = read_design(family.sample, cov, cluster, notes)
    if start is None:
        best = maximise(family, notes=notes)
    else:
        best = maximise(family, start=_starting_point(family, start), is_local=True, notes=notes)

    require_computable_curvature(family, best.optimum)
    at_boundary = parameters_at_boundary(family, best.optimum, notes)
    observed_root = covariance_root(family, best.optimum.curvature, at_boundary)
    is_flat = flat_scales(family, layout.to_theta @ observed_root, notes)
    errors = errors_by_design(family, design, best, observed_root)

    point, root = best.likelihood.with_coefficients(best.optimum.point, errors.root)
    unbounded = unbounded_steps(family, errors.root)
    unbounded = np.pad(unbounded, ((0, len(point) - layout.size), (0, 0)))
    loglik = best.optimum.value
    method = best.method
    if family.sample.survey:  # which has no likelihood, and so no ratio test or criterion
        loglik = np.nan
        method = "pseudo-maximum likelihood"
    return PointFit(
        uncertainty=Delta(layout.theta(point), layout.theta(root.T).T, unbounded, errors.df),
        loglik=loglik,
        estimator="ml",
        cov=design.cov,
        method=method,
        errors=errors.words,
        no_error=at_boundary | family.unbounded | is_flat,
        notes=notes,
        cluster=cluster,
        is_approximate=best.is_approximate,
    )
