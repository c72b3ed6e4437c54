"""Expected values: for each row, averaged over rows, and as gains from treatment."""

import math
from functools import partial
from typing import Any

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.data.table import Table
from bayestobit.estimands import effects, extrapolation
from bayestobit.estimands.known_groups import KnownGroups
from bayestobit.estimands.populations import Population
from bayestobit.estimands.predictions import Predictions
from bayestobit.estimands.which import Above, Quantile, Which
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.families.row_masks import has_rows_for
from bayestobit.report.captions import Captions
from bayestobit.report.markup import capital
from bayestobit.results import averaging
from bayestobit.results.estimates import Estimates, Origin
from bayestobit.results.known import Groups, what_is_known
from bayestobit.results.protocols import Fit


def predict(
    fit: Fit,
    data: Any,
    which: str | Quantile | Above | None,
    units: str,
    groups: Groups,
) -> Estimates:
    """One quantity for each row. Its values are computed only when they are read."""
    family = fit.family
    quantity = _one_quantity(fit, which, units)
    uncertainty = fit.uncertainty
    known = what_is_known(family, groups)
    all_effects: Effects = {}
    if known and (family.groupings or not family.observed.exact.all()):
        uncertainty, all_effects = fit.joint_draws

    table = None if data is None else Table(data)
    given = KnownGroups(family, table, known, all_effects) if known else None
    predictions = Predictions(family, uncertainty.theta, table, quantity, given)
    captions = Captions(
        title=f"The {quantity.words}",
        legend={} if table is None else extrapolation.legend_for_new_rows(family, table),
        axes={"": capital(quantity.words)},
        has_logarithms=quantity.is_logarithm,
    )
    return Estimates(
        predictions.index,
        predictions,
        uncertainty,
        captions,
        bounds=predictions.bounds,
        has_mean=quantity.has_mean,
        reach=averaging.interval_reach(family, [quantity]),
        origin=Origin(fit, predictions.under),
        unclipped=_unclipped(family, quantity),
    )


def _unclipped(family: Family, quantity: Quantity) -> tuple[float, float] | None:
    """The bounds of the latent quantile behind one that limits may clip."""
    if not (quantity.is_quantile and family.latent) or family.latent.is_truncated:
        return None
    low, high = quantity.range(np.array([-np.inf]), np.array([np.inf]))[0]
    return low, high


def _one_quantity(fit: Fit, which: str | Quantile | Above | None, units: str) -> Quantity:
    family = fit.family
    if not isinstance(which, str | Quantile | Above | None):
        raise ValueError(f"predict() takes one which= at a time, not {which!r}.")
    usual = "unconditional" if "unconditional" in family.quantities else family.default_effects[0]
    (quantity,) = averaging.quantities_for(fit, which or usual, units)
    if quantity.pooled_share:
        raise ValueError(f"{which} is one number for many rows. Use average_predictions().")
    return quantity


def average_predictions(
    fit: Fit, which: Which, units: str, asked: Population, population: bool
) -> Estimates:
    """Each quantity, averaged over the rows."""
    family = fit.family
    quantities = averaging.quantities_to_average(fit, which, units)
    if population:
        basis = averaging.in_population(fit, quantities, asked)
    else:
        basis = averaging.within_levels(fit, asked)
    unscaled = partial(effects.average_predictions, basis.family, which=quantities, asked=asked)
    compute = averaging.in_units(fit, units, quantities, unscaled)

    legend = {
        quantity.name: quantity.words + averaging.describe_rows(family, quantity, asked)
        for quantity in quantities
    }
    # The title leaves out fixed values and `by=`, which the index shows.
    in_title = Population(at=asked.at if asked.is_at_means else "overall", over=asked.over)
    captions = Captions(
        title=averaging.title("Predictions", in_title),
        legend=legend | extrapolation.legend_for_averages(family, asked, ()),
        axes={quantity.name: capital(quantity.words) for quantity in quantities},
        has_logarithms=any(quantity.is_logarithm for quantity in quantities),
    )
    averages = compute(basis.uncertainty)
    reach = averaging.interval_reach(family, quantities)
    if units == "sd" and math.isfinite(reach):
        reach = 1.0  # the outcome's spread, in these units
    by_name = {quantity.name: _unclipped(family, quantity) for quantity in quantities}
    rows = zip(averages.index, averages.bounds, strict=True)
    unclipped = [by_name[name] or bounds for (name, *_), bounds in rows]
    return averaging.as_estimates(fit, basis, compute, averages, captions, reach, unclipped)


def treatment_effects(fit: Fit) -> Estimates:
    """The average gain from regime 1, in each set of rows that the data have."""
    family = fit.family
    if not family.treatment_effects:
        raise ValueError("treatment_effects() needs two regimes: use Switching.")
    kinds = [kind for kind in family.treatment_effects if has_rows_for(family, kind)]
    gains = average_predictions(fit, kinds or "ate", "model", Population(), population=False)
    gains.index = gains.index.get_level_values(0)
    gains.captions = gains.captions._replace(title="Average treatment effects")
    return gains
