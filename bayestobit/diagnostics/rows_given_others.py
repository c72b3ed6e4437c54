"""Each row's log-likelihood given the other rows of its unit, where errors are correlated.

That is what leaves one row out of a likelihood that is no product over rows (Bürkner, Gabry and
Vehtari, 2021). The others' censored values are drawn, and count among the parameters.
"""

import numpy as np

from bayestobit.arguments import refuse_oversize
from bayestobit.blocks.block import Effects
from bayestobit.estimands.simulation import given_effects, in_draws
from bayestobit.families.family import Family
from bayestobit.likelihood.correlated.conditional import Neighbours, given_errors
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.normal_box import log_shown
from bayestobit.numerics.parallel import CELLS, spans
from bayestobit.progress import tracked


def log_likelihoods(family: Family, theta: Array, effects: Effects) -> Array:
    """Rows x draws."""
    dependence = family.dependence
    assert dependence
    entries = dependence.entries
    count = len(entries.rows)
    refuse_oversize(count, len(theta), "Fit with fewer draws.")
    neighbours = Neighbours(dependence.covariance, entries, np.ones(count, dtype=bool))
    alike = list(neighbours.by_size(entries.units, entries.positions))
    rng = np.random.default_rng(0)
    values = np.empty((count, len(theta)))
    batches = spans(len(theta), max(8 * CELLS // count, 1))
    for span in tracked(batches, len(batches)):
        p = given_effects(family, theta[span], in_draws(effects, span))
        means = entries.stacked(p)
        errors = dependence.draw_latent(p, rng) - means
        for rows, members in alike:
            positions = entries.positions[np.vstack([members, rows])]
            shift, sd = given_errors(dependence.covariance, p, positions, errors[members])
            low = entries.low[rows, None] - means[rows] - shift
            high = entries.high[rows, None] - means[rows] - shift
            values[rows, span] = log_shown(low, high, sd, entries.is_hidden[rows])
    return values
