"""Power-scaling sensitivity (Kallioinen, Paananen, Bürkner and Vehtari, 2023), without refits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import inverse_root
from bayestobit.priors.drawing import draw_one
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.centre import rough_mode
from bayestobit.sampling.independence.mixture import kish_size
from bayestobit.sampling.target import Target

# The threshold and the powers are those that the paper recommends.
THRESHOLD = 0.05
_POWERS = (0.99, 1.01)
ROBUST = "robust"
CONFLICT = "prior and data conflict"
AGREES = "informative, and agrees"
PRIOR_DECIDES = "the prior decides: the data say little"
UNRELIABLE = "unreliable reweighting: refit with prior_study()"


class _Scaling(NamedTuple):
    """What a small change in the power of one density does."""

    sensitivity: Array  # of each quantity
    pareto_k: float  # of the importance weights
    is_reliable: bool


def _scaled(values: Array, log_density: Array) -> _Scaling:
    """For `values` (quantities x draws), as the density is raised to each of the powers."""
    from arviz_stats.base import array_stats

    sensitivity = np.zeros(len(values))
    if np.ptp(log_density) < 1e-9:  # a flat prior stays flat at any power
        return _Scaling(sensitivity, -np.inf, is_reliable=True)
    weights = []
    shapes = []
    is_reliable = True
    for power in _POWERS:
        log_weights, shape = array_stats.psislw((1 - power) * log_density)
        weights.append(np.exp(log_weights))
        shapes.append(float(shape))
        # The shape of a tail matters only if the weights differ at all.
        efficiency = kish_size(weights[-1]) / len(log_density)
        has_heavy_tail = shape > 0.7 and efficiency < 0.99
        is_reliable &= efficiency > 0.5 and not has_heavy_tail
    varies = np.ptp(values, axis=1) > 0
    draws, lower, upper = np.broadcast_arrays(values[varies, None], *weights)
    sensitivity[varies] = array_stats.power_scale_sense(draws, lower, upper, *_POWERS)
    return _Scaling(sensitivity, max(shapes), is_reliable)


def priors_in_conflict(family: Family, prior: JointPrior) -> Array:
    """The chosen priors that lie elsewhere than the data do, at the 5% level.

    The data speak through the normal approximation of the posterior under the default priors.
    """
    layout = family.layout
    in_conflict = np.zeros(layout.size, dtype=bool)
    chosen = [
        i
        for i, c in enumerate(prior.choices)
        if c.by_user and c.prior and not (prior.flat[i] or c.prior.is_hierarchical)
    ]
    if not chosen:
        return in_conflict
    hierarchical = {c.name: c.prior for c in prior.choices if c.prior and c.prior.is_hierarchical}
    mode = rough_mode(Target(family, JointPrior(layout, hierarchical, prior.defaults)))
    # The mode and its SD, in the terms in which the priors are stated, by finite differences.
    step = 1e-3
    moves = step * np.vstack([np.zeros_like(mode.point), inverse_root(mode.curvature).T])
    stated = prior.restated(layout.theta(mode.point + moves))[0]
    sd = np.linalg.norm(stated[1:] - stated[0], axis=0) / step
    rng = np.random.default_rng(0)
    for i in chosen:
        believed = prior.choices[i].predictor.link.inverse(draw_one(prior, i, rng, 4000))
        chance_above = special.ndtr((believed - stated[0, i]) / sd[i]).mean()
        in_conflict[i] = not 0.025 < chance_above < 0.975
    return in_conflict


def power_scaling(
    labels: list[str],
    values: Array,
    log_priors: Array,
    log_likelihood: Array,
    in_conflict: Callable[[], Array],
) -> pd.DataFrame:
    """How far each quantity (a row of draws) moves as prior or likelihood gains weight.

    `log_priors` has a column for each parameter, and `in_conflict` says which oppose the data.
    """
    with np.errstate(all="ignore"):
        prior = _scaled(values, log_priors.sum(axis=1))
        likelihood = _scaled(values, log_likelihood)
        to_opposed_priors = np.zeros(len(values))
        if (np.minimum(prior.sensitivity, likelihood.sensitivity) >= THRESHOLD).any():
            opposed = log_priors[:, in_conflict()].sum(axis=1)
            to_opposed_priors = _scaled(values, opposed).sensitivity
    conditions = {  # of which the first that holds counts
        UNRELIABLE: np.full(len(values), not (prior.is_reliable and likelihood.is_reliable)),
        ROBUST: prior.sensitivity < THRESHOLD,
        PRIOR_DECIDES: likelihood.sensitivity < np.minimum(THRESHOLD, prior.sensitivity / 2),
        CONFLICT: to_opposed_priors >= THRESHOLD,
    }
    diagnosis = np.select(list(conditions.values()), list(conditions), AGREES)
    table = pd.DataFrame(
        {"prior": prior.sensitivity, "likelihood": likelihood.sensitivity, "diagnosis": diagnosis},
        pd.Index(labels, name="quantity"),
    )
    table.attrs["pareto_k"] = {"prior": prior.pareto_k, "likelihood": likelihood.pareto_k}
    return table
