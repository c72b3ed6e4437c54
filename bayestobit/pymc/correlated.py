"""The observed variable `y`, where errors are correlated.

Censored values are free variables, so that no integral is approximated. Each is a function of a
uniform variable in `y_hidden`, and the density of `y` has the Jacobian of that change.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.blocks.predictors import Predictors
from bayestobit.families.family import Family
from bayestobit.families.pymc_outcome import in_rows
from bayestobit.families.row_masks import given_new_groups
from bayestobit.numerics.autodiff import Array


def as_theta(family: Family, p: Predictors) -> Predictors:
    """PyMC has plain correlations of the errors, where theta has partial ones."""
    for matrix in family.dependence.covariance.covariances if family.dependence else ():
        keys = [predictor.key for predictor in matrix.predictors]
        theta = matrix.unstated(np.vstack([p[key] for key in keys]).T, False)
        p = p | dict(zip(keys, theta.T[:, None], strict=True))
    return p


def _completed(family: Family, entries: Entries) -> tuple[Any, Any]:
    """Every entry's latent value, and the log of its slope in its uniform variable."""
    values = pt.as_tensor(np.where(entries.is_hidden, 0.0, entries.low))
    log_slopes = pt.zeros(len(entries.rows))
    hidden = np.flatnonzero(entries.is_hidden)
    if not len(hidden):
        return values, log_slopes
    pm.modelcontext(None).add_coord("hidden_entry", hidden)
    shares = pm.Uniform("y_hidden", 0, 1, dims="hidden_entry")
    low = entries.low[hidden]
    high = entries.high[hidden]
    spreads = np.array([family.layout.predictors[key].spread for key in entries.keys])
    is_open = np.isinf(high - low)
    # An open range is reached from its one end, by an exponential distance.
    steps = spreads[entries.equations[hidden]] * np.where(np.isinf(low), 1, -1)
    steps = np.where(is_open, steps, high - low)
    ends = np.where(np.isinf(low), high, low)
    distances = pt.switch(is_open, pt.log(shares), shares)
    return (
        values[hidden].set(ends + steps * distances),
        log_slopes[hidden].set(np.log(np.abs(steps)) - is_open * pt.log(shares)),
    )


def _of_entries(entries: Entries, by_equation: Sequence[Any]) -> Any:
    """Each entry's value, from those of all rows in each equation."""
    return pt.stack(by_equation)[entries.equations, entries.rows]


def add_correlated_outcome(
    family: Family, p: dict[str, Any], effects: list[tuple[str, Any]]
) -> None:
    """`effects` are what the rows' groups add to each equation. Replicates get new groups."""
    dependence = family.dependence
    assert dependence
    entries = dependence.entries
    responses: list[Any] = [family.responses[key] for key in entries.keys]
    in_groups = dict(p)
    for key, added in effects:
        in_groups[key] = in_groups[key] + added
    values, log_slopes = _completed(family, entries)
    errors = values - _of_entries(entries, [in_groups[key] for key in entries.keys])
    log_density = dependence.covariance.pymc_density(errors, p, entries) + log_slopes

    _, first_entries = np.unique(entries.rows, return_index=True)

    def logp(_: Any, *parameters: Any) -> Any:
        return parameters[-1]

    def random(*parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        by_entry = {key: np.reshape(x, (-1, 1)) for key, x in zip(p, parameters, strict=False)}
        drawn = {key: x[first_entries] if len(x) > 1 else x for key, x in by_entry.items()}
        with np.errstate(all="ignore"):  # wide priors imply absurd outcomes
            drawn = given_new_groups(family, as_theta(family, drawn), rng)
            latent = np.zeros((len(responses), len(family.sample), 1))
            latent[entries.equations, entries.rows] = entries.stacked(drawn)
            latent[entries.equations, entries.rows] += dependence.draw_errors(drawn, rng)
            recorded = [r.record(x, r.limits).value for r, x in zip(responses, latent, strict=True)]
        return np.array(recorded)[entries.equations, entries.rows, 0]

    dimension = "row"
    if len(responses) > 1:
        dimension = "entry"
        pm.modelcontext(None).add_coord(dimension, np.arange(len(entries.rows)))
    shown = np.array([response.observed.value for response in responses])
    # As a constant, the outcome may hold NaN without being taken for missing data.
    observed = pt.as_tensor(shown[entries.equations, entries.rows])
    parameters = [*(in_rows(tensor, entries.rows) for tensor in p.values()), log_density]
    pm.CustomDist("y", *parameters, logp=logp, random=random, observed=observed, dims=dimension)
