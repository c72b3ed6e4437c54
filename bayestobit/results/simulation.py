"""Outcomes that a fit draws, and where the real ones lie among them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, refuse_oversize, require_count, require_probability
from bayestobit.blocks.block import Effects
from bayestobit.data.joint_sample import padded
from bayestobit.data.table import Table
from bayestobit.data.units import LeftSide
from bayestobit.estimands import simulation
from bayestobit.estimands.known_groups import Known, KnownGroups
from bayestobit.estimands.predictive_intervals import predictive_quantiles
from bayestobit.families.family import Family
from bayestobit.families.identification import require_generative
from bayestobit.families.margins import Margin
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.results.estimates import labelled
from bayestobit.results.known import Groups, what_is_known
from bayestobit.results.protocols import Fit

_DISPERSION_DRAWS = 50  # of each chain; each costs a pass over the rows


def _in_units(family: Family, values: Array, units: str) -> Array:
    if choose("units", units, ("model", "original")) == "model":
        return values
    if not family.logarithm:
        raise ValueError('units="original" needs a logged outcome, as in "log(y) ~ x".')
    return family.logarithm.undone(values)


def _new_outcomes(
    family: Family, data: Any, known: Known, effects: Effects
) -> simulation.NewOutcomes:
    table = None if data is None else Table(data)
    given = KnownGroups(family, table, known, effects) if known else None
    return simulation.NewOutcomes(family, table, given)


def simulate(
    fit: Fit,
    count: int | None,
    latent: bool,
    data: Any,
    units: str,
    groups: Groups,
    rng: np.random.Generator,
) -> xr.DataArray:
    """New outcomes, or the latent ones behind the fitted rows, for `count` draws of each chain."""
    family = fit.family
    require_generative(family, "simulate()")
    if latent and data is not None:
        raise ValueError("latent=True concerns what the fitted rows showed. Leave data= out.")
    known = what_is_known(family, groups)
    if known and family.stages:
        raise ValueError("simulate() takes no groups= with endogenous=. Use predictive_interval().")

    # Regimes x draws x rows. Only latent outcomes can have two regimes.
    if latent:
        draws, values = fit.draw_source.with_latent(count, rng)
        rows = simulation.NewOutcomes(family, None)
    else:
        source = fit.draw_source
        draws = (source.with_effects if known else source.without_effects)(count, rng)
        rows = _new_outcomes(family, data, known, draws.effects)
        refuse_oversize(len(rows.index), len(draws.theta), "Pass a smaller draws=.")
        if data is None and not known:
            values = simulation.replicate(family, draws.theta, rng)[None]
        else:
            values = rows.draw(draws.theta, rng).T[None]
    values = _in_units(family, values, units)

    shape = (draws.chains, len(draws.positions), len(rows.index))
    regimes = [labelled(regime.reshape(shape), rows.index) for regime in values]
    array = regimes[0]
    if len(regimes) > 1:
        array = xr.concat(regimes, pd.Index([0, 1], name="regime")).transpose(..., "regime")
    name = family.outcome_name
    if family.logarithm and units == "original":
        name = family.logarithm.original
    return array.assign_coords(draw=draws.positions).rename(name)


def impute(fit: Fit, count: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    """`count` copies of the fitted rows, each with other draws of the censored values."""
    family = fit.family
    require_generative(family, "impute()")
    if family.censored_predictors:
        return _impute_with_predictors(fit, count, rng)
    if not _has_column_to_fill(family):
        raise ValueError("impute() fills in a censored column. Here, use simulate(latent=True).")
    name, columns = _filled_columns(family, _latent_for_copies(fit, count, rng)[0])
    frame = family.sample.source_rows()
    return [frame.assign(**{name: column}) for column in columns]


def _impute_with_predictors(fit: Fit, count: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    """A row's censored values are drawn together."""
    family = fit.family
    equations = family.censored_predictors
    assert equations
    draws = fit.draw_source.with_effects(_draws_per_chain(fit, count, rng), rng)
    latent = equations.joint.draw_latent(family.equations.at_rows(draws.theta[:count]), rng)
    keys = list(equations.alone.members)
    if _has_column_to_fill(family) and not family.observed.exact.all():
        keys.append("location")
    filled = dict(_filled_columns(family, latent[key].T, key) for key in keys)
    frame = family.sample.source_rows()
    return [frame.assign(**{name: x[i] for name, x in filled.items()}) for i in range(count)]


def impute_outcomes(
    fit: Fit, margins: Mapping[str, Margin], count: int, rng: np.random.Generator
) -> list[pd.DataFrame]:
    """The same for all censored outcomes of a joint model."""
    filled = {}
    for margin, latent in zip(margins.values(), _latent_for_copies(fit, count, rng), strict=True):
        if _has_column_to_fill(margin.family) and not margin.family.observed.exact.all():
            name, columns = _filled_columns(margin.family, latent[:, margin.rows])
            filled[name] = padded(columns.T, margin.rows)
    if not filled:
        raise ValueError(
            "impute() fills in censored columns, and there are none. Use "
            f'fit["{next(iter(margins))}"].simulate(latent=True).'
        )
    frame = fit.family.sample.source_rows()
    return [frame.assign(**{name: x[:, i] for name, x in filled.items()}) for i in range(count)]


def _has_column_to_fill(family: Family) -> bool:
    if not family.latent or family.observed.is_binary:
        return False
    return family.sample.formulas["formula"].outcome is not None


def _draws_per_chain(fit: Fit, count: int, rng: np.random.Generator) -> int:
    """For `count` copies of the data."""
    sample = fit.family.sample
    require_count("draws", count, 1)
    refuse_oversize(len(sample) * len(sample.source.names), count, "Pass a smaller draws=.")
    return math.ceil(count / fit.draw_source.parameters(rng).chains)


def _latent_for_copies(fit: Fit, count: int, rng: np.random.Generator) -> Array:
    """Locations x copies x rows."""
    _, latent = fit.draw_source.with_latent(_draws_per_chain(fit, count, rng), rng)
    return latent[:, :count]


def _filled_columns(family: Family, latent: Array, key: str = "location") -> tuple[str, Array]:
    """An equation's column by name, in the data's units (copies x rows)."""
    response = family.responses[key]
    censored = np.flatnonzero(~response.observed.exact)
    left_side = LeftSide(family.sample, np.tile(censored, len(latent)), response.names.formula)
    columns = np.tile(family.sample.numbers(left_side.name), (len(latent), 1))
    columns[:, censored] = left_side.inverse(latent[:, censored].ravel()).reshape(len(latent), -1)
    return left_side.name, columns


def predictive_interval(
    fit: Fit, data: Any, prob: float, units: str, groups: Groups, rng: np.random.Generator
) -> pd.DataFrame:
    """Equal-tailed quantiles of each row's predictive distribution."""
    family = fit.family
    require_generative(family, "predictive_interval()")
    require_probability(prob)
    known = what_is_known(family, groups)
    parameters, effects = fit.joint_draws if known else (fit.draw_source.parameters(rng), {})
    rows = _new_outcomes(family, data, known, effects)
    theta = parameters.theta
    quantiles = [
        predictive_quantiles(family, rows, theta, share, fit.settings.exact)
        for share in ((1 - prob) / 2, (1 + prob) / 2)
    ]
    ends = _in_units(family, np.column_stack(quantiles), units)
    # A transform with a negative rate reverses the ends.
    return pd.DataFrame(np.sort(ends, axis=1), index=rows.index, columns=["low", "high"])


def residuals(fit: Fit, rng: np.random.Generator) -> pd.Series:
    """Randomised quantile residuals (Dunn and Smyth, 1996), at the estimate."""
    require_generative(fit.family, "residuals()")
    estimate = fit.uncertainty.theta.mean(axis=0)
    values = simulation.quantile_residuals(fit.family, estimate, rng)
    return pd.Series(values, index=fit.family.sample.index, name="residual")


def pearson_dispersion(fit: Fit) -> float:
    """Of a gamma amount, over a few draws of the parameters and the groups' effects."""
    rng = np.random.default_rng(0)
    parameters = fit.draw_source.parameters(rng)
    chain_length = len(parameters.theta) // parameters.chains
    draws = fit.draw_source.with_effects(min(chain_length, _DISPERSION_DRAWS), rng)
    predictors = simulation.given_effects(fit.family, draws.theta, draws.effects)
    return fit.family.pearson_dispersion(predictors)
