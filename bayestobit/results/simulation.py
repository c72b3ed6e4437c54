"""Outcomes that a fit draws, and where the real ones lie among them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, refuse_oversize, require_count, require_probability
from bayestobit.data.units import LeftSide
from bayestobit.estimands import simulation
from bayestobit.estimands.predictive_intervals import predictive_quantiles
from bayestobit.families.family import Family
from bayestobit.families.identification import require_generative
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.results.censored_predictors import impute_with_predictors
from bayestobit.results.estimates import labelled
from bayestobit.results.protocols import Fit

_DISPERSION_DRAWS = 50  # of each chain; each costs a pass over the rows


def _in_units(family: Family, values: Array, units: str) -> Array:
    if choose("units", units, ("model", "original")) == "model":
        return values
    if not family.logarithm:
        raise ValueError('units="original" needs a logged outcome, as in "log(y) ~ x".')
    return family.logarithm.undone(values)


def simulate(
    fit: Fit, count: int | None, latent: bool, data: Any, units: str, rng: np.random.Generator
) -> xr.DataArray:
    """New outcomes, or the latent ones behind the fitted rows, for `count` draws of each chain."""
    family = fit.family
    require_generative(family, "simulate()")
    if latent and data is not None:
        raise ValueError("latent=True concerns what the fitted rows showed. Leave data= out.")
    if latent:
        draws = fit.draw_source.with_effects(count, rng)
    else:
        draws = fit.draw_source.without_effects(count, rng)
    rows = simulation.NewOutcomes(family, data)
    refuse_oversize(len(rows.index), len(draws.theta), "Pass a smaller draws=.")

    # Regimes x draws x rows. Only latent outcomes can have two regimes.
    if latent:
        values = simulation.impute(family, draws.theta, draws.effects, rng)
    elif data is None:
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
    sample = family.sample
    require_generative(family, "impute()")
    require_count("draws", count, 1)
    if family.censored_predictors:
        return impute_with_predictors(fit, count, rng)
    if not (family.latent and sample.formulas["formula"].outcome) or family.observed.is_binary:
        raise ValueError("impute() fills in a censored column. Here, use simulate(latent=True).")
    refuse_oversize(len(sample) * len(sample.source.names), count, "Pass a smaller draws=.")

    chains = fit.draw_source.parameters(rng).chains
    draws = fit.draw_source.with_effects(math.ceil(count / chains), rng)
    censored = np.flatnonzero(~family.observed.exact)
    left_side = LeftSide(sample, censored)
    frame = sample.source_rows()
    copies = []
    for latent in simulation.impute(family, draws.theta, draws.effects, rng)[0, :count]:
        column = sample.numbers(left_side.name).copy()
        column[censored] = left_side.inverse(latent[censored])
        copies.append(frame.assign(**{left_side.name: column}))
    return copies


def predictive_interval(
    fit: Fit, data: Any, prob: float, units: str, rng: np.random.Generator
) -> pd.DataFrame:
    """Equal-tailed quantiles of each row's predictive distribution."""
    family = fit.family
    require_generative(family, "predictive_interval()")
    require_probability(prob)
    rows = simulation.NewOutcomes(family, data)
    theta = fit.draw_source.parameters(rng).theta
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
