"""Cross-validation of a posterior, leaving out rows or whole levels."""

from typing import Any

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.diagnostics import loo
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.notices import ConvergenceWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.results.draws import groupings_named
from bayestobit.results.protocols import SampledFit

# Of all groups' integrals together, at the furthest draws. The Monte Carlo error of the sum is
# seldom under 0.03, and a typical draw errs several times less than those.
_TOTAL_ERROR = 0.02
_NOTABLE_ERROR = 0.1  # of an integral that its finest rule leaves unsettled


def _is_grouping(family: Family, unit: str) -> bool:
    return any(grouping.name == unit for grouping in family.groupings)


def codes_for(family: Family, unit: str) -> Array | None:
    """Which rows share a level of the column `unit`. None for rows, and for a model's factor."""
    if unit == "row" or _is_grouping(family, unit):
        return None
    return family.sample.labels(unit).cat.codes.to_numpy(np.intp)


def unit_likelihood(
    fit: SampledFit, unit: str, for_means: bool = False
) -> tuple[MarginalLikelihood, Array]:
    """The likelihood of each row, or of each level of a factor, and the draws as its points.

    Effects that are nested in the unit are integrated out. All others are conditioned on.
    Integrals that serve only `for_means` over the draws may be coarser.
    """
    total_error = _TOTAL_ERROR if for_means and not fit.settings.exact else 0.0
    family = fit.family
    theta = fit.uncertainty.theta
    nested = []
    if unit != "row":
        (left_out,) = groupings_named(family, [unit])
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
    if _is_grouping(fit.family, unit):
        likelihood_unit = unit
        codes = None  # that likelihood has one term for each level already
    else:
        likelihood_unit = "row"
        if codes is not None:
            _require_levels_to_remain(fit.family, unit, codes)

    efficiency = np.nanmean(fit.diagnostics["ess_bulk"]) / len(fit.uncertainty.theta)
    likelihood, points = unit_likelihood(fit, likelihood_unit, for_means=True)
    if likelihood.error > _NOTABLE_ERROR:
        message = (
            f"The integrals over the effects of {unit!r} did not settle: in some draws, a level's "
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
