"""Cross-validation of a posterior, leaving out rows or whole levels."""

from typing import Any

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.diagnostics import loo
from bayestobit.diagnostics.rows_given_others import log_likelihoods
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.notices import ConvergenceWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.results.protocols import SampledFit

# Of all groups' integrals together, at the furthest draws. The Monte Carlo error of the sum is
# seldom under 0.03, and a typical draw errs several times less than those.
_TOTAL_ERROR = 0.02
_NOTABLE_ERROR = 0.1  # of an integral that its finest rule leaves unsettled


def _is_grouping(family: Family, unit: str) -> bool:
    return any(grouping.name == unit for grouping in family.clusterings)


def codes_for(family: Family, unit: str) -> Array | None:
    """Which rows share a level of the column `unit`. None for rows, and for a model's factor."""
    if unit == "row" or _is_grouping(family, unit):
        return None
    return family.sample.labels(unit).cat.codes.to_numpy(np.intp)


def is_row_given_others(family: Family, unit: str) -> bool:
    """Whether leaving out the `unit` leaves rows behind whose errors are correlated with its."""
    return unit == "row" and family.has_tied_errors


def rows_given_others(fit: SampledFit) -> Array:
    """Their log-likelihoods (rows x draws)."""
    draws = fit.joint_draws
    return log_likelihoods(fit.family, draws.parameters.theta, draws.effects)


def unit_likelihood(
    fit: SampledFit, unit: str, for_means: bool = False
) -> tuple[MarginalLikelihood, Array]:
    """The likelihood of each row, or of each level of a factor, and the draws as its points.

    Effects that are nested in the unit are integrated out. All others are conditioned on.
    Rows whose errors are correlated stay together.
    Integrals that serve only `for_means` over the draws may be coarser.
    """
    total_error = _TOTAL_ERROR if for_means and not fit.settings.exact else 0.0
    family = fit.family
    theta = fit.uncertainty.theta
    nested = []
    if unit != "row":
        (left_out,) = (grouping for grouping in family.clusterings if grouping.name == unit)
        _require_whole_units(family, unit, left_out.codes)
        nested = [g for g in family.groupings if g.is_nested_in(left_out.codes)]
    conditioned = [grouping for grouping in family.groupings if grouping not in nested]

    if not (conditioned or family.blocks.tie_all_rows or (nested and family.equations.known)):
        points = family.layout.points(theta)
        return family.likelihood.accurate_at(points, total_error), points

    if conditioned:
        draws = fit.joint_draws
        effects = [term.T for grouping in conditioned for term in draws.effects[grouping]]
        theta = np.hstack([draws.parameters.theta, *effects])
    points = family.layout.points(theta)
    integrated = Blocks(family.blocks.by_grouping[grouping] for grouping in nested)
    likelihood = family.integrating(family.equations.given_effects(conditioned), integrated)
    return likelihood.accurate_at(points, total_error), points


def psis_loo(fit: SampledFit, unit: str, codes: Array | None) -> Any:
    """PSIS-LOO (Vehtari, Gelman and Gabry, 2017). `codes` tell which rows share a `unit`."""
    efficiency = np.nanmean(fit.diagnostics["ess_bulk"]) / len(fit.uncertainty.theta)
    if is_row_given_others(fit.family, unit):
        return loo.of_rows(rows_given_others(fit), efficiency)
    if _is_grouping(fit.family, unit):
        likelihood_unit = unit
        codes = None  # that likelihood has one term for each level already
    else:
        likelihood_unit = "row"
        if codes is not None:
            _require_levels_to_remain(fit.family, unit, codes)
            _require_whole_units(fit.family, unit, codes)

    likelihood, points = unit_likelihood(fit, likelihood_unit, for_means=True)
    if codes is not None and likelihood.units is not None:
        codes = codes[np.unique(likelihood.units, return_index=True)[1]]
    if likelihood.error > _NOTABLE_ERROR:
        message = (
            f"The integrals within the levels of {unit!r} did not settle: in some draws, a level's "
            f"log-likelihood may be off by {likelihood.error:.1g}."
        )
        notify([], ConvergenceWarning, message)
    return loo.loo(likelihood, points, efficiency, codes, fit.settings.exact)


def _require_levels_to_remain(family: Family, unit: str, codes: Array) -> None:
    """The rows' likelihood is conditional on effects, which other rows must then inform."""
    for grouping in family.groupings:
        if grouping.is_nested_in(codes):
            raise ValueError(
                f"Leaving out {unit!r} leaves out whole levels of {grouping.name!r}. Add "
                f"(1 | {unit}) to the formula, or use leave_out={grouping.name!r}."
            )


def _require_whole_units(family: Family, unit: str, codes: Array) -> None:
    units = family.error_units
    if family.has_tied_errors and not (units and units.is_nested_in(codes)):
        whole = f"leave_out={units.name!r} or " if units else ""
        raise ValueError(
            f"Leaving out {unit!r} would split rows whose errors are correlated. Use "
            f"{whole}leave_out='row'."
        )


def warn_if_unreliable(result: Any, notes: list[str]) -> None:
    """Tell of the units in ArviZ's `result` whose Pareto k is too high."""
    if not result.warning:
        return
    count = int((result.pareto_k > result.good_k).sum())
    unit = result.elpd_i.dims[0]
    message = (
        f"LOO is unreliable for {count:,} influential {unit}(s), "
        f"whose Pareto k exceeds {result.good_k:.2f}."
    )
    notify(notes, ConvergenceWarning, message)
