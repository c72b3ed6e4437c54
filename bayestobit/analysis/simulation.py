"""Data simulated from draws of the parameters."""

from collections.abc import Iterator

import numpy as np

from bayestobit.families.base import Family
from bayestobit.families.censored import Latent
from bayestobit.families.panel import Panel
from bayestobit.families.parameters import Predictors
from bayestobit.maths.blocks import CELLS, spans
from bayestobit.maths.jets import Array


def by_draws(family: Family, theta: Array) -> Iterator[tuple[slice, Predictors]]:
    """The predictors in all rows, a few draws at a time, so that each group stays whole."""
    for span in spans(len(theta), 4 * CELLS // len(family.sample)):
        yield span, family.layout.at_rows(theta[span], slice(None))


def replicate(family: Family, theta: Array, rng: np.random.Generator) -> Array:
    """New outcomes (draws x rows), censored as the data are. Groups get new intercepts."""
    out = np.empty((len(theta), len(family.sample)))
    with np.errstate(over="ignore"):  # wide priors imply absurd outcomes
        for span, p in by_draws(family, theta):
            out[span] = family.simulate(p, rng)["outcome"].T
    return out


def impute(family: Family, theta: Array, rng: np.random.Generator) -> Array:
    """The latent outcome (draws x rows), given what was seen of it."""
    rows = family.pooled
    if not isinstance(rows, Latent):
        raise ValueError(
            f"latent=True needs one latent outcome behind the limits; {rows.title} has none."
        )
    if isinstance(family, Panel):
        points = family.layout.points(theta)
        intercepts = family.accurate_at(points).draw_intercepts(points, rng)
    low, high, *_ = family.brackets["location"]
    hidden, out = low < high, np.tile(low, (len(theta), 1))
    for span, p in by_draws(family, theta):
        if isinstance(family, Panel):
            p = family.given(p, list(intercepts[:, family.codes, span]))
        p = {
            key: value[hidden] if key in family.layout.designs else value
            for key, value in p.items()
        }
        out[span, hidden] = rows.draw_latent(p, rng, (low[hidden], high[hidden])).T
    return out
