"""Power-scaling sensitivity (Kallioinen, Paananen, Bürkner and Vehtari, 2023), without refits."""

from collections.abc import Callable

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

THRESHOLD = 0.05
_POWERS = (0.99, 1.01)
ROBUST = "robust"
CONFLICT, AGREES = "prior and data conflict", "informative, and agrees"
UNRELIABLE = "unreliable reweighting: refit with prior_study()"


def _scaled(values: Array, log_density: Array) -> tuple[Array, float, bool]:
    """The sensitivity of each row of `values`, the weights' Pareto k, and if they are sound."""
    from arviz_stats.base import array_stats

    if np.ptp(log_density) < 1e-9:  # a flat prior stays flat at any power
        return np.zeros(len(values)), -np.inf, True
    weights, shapes, sound = [], [], True
    for power in _POWERS:
        log_weights, shape = array_stats.psislw((1 - power) * log_density)
        weights.append(np.exp(log_weights))
        shapes.append(float(shape))
        # The shape of a tail matters only if the weights differ at all.
        efficiency = kish_size(weights[-1]) / len(log_density)
        sound &= efficiency > 0.5 and not (shape > 0.7 and efficiency < 0.99)
    varies = np.ptp(values, axis=1) > 0
    sensitivity = np.zeros(len(values))
    draws, lower, upper = np.broadcast_arrays(values[varies, None], *weights)
    sensitivity[varies] = array_stats.power_scale_sense(draws, lower, upper, *_POWERS)
    return sensitivity, max(shapes), sound


def priors_in_conflict(family: Family, prior: JointPrior) -> Array:
    """The chosen priors that lie elsewhere than the data do, at the 5% level.

    The data speak through the normal approximation of the posterior under the default priors.
    """
    layout, rng = family.layout, np.random.default_rng(0)
    found = np.zeros(layout.size, dtype=bool)
    chosen = [
        i
        for i, c in enumerate(prior.choices)
        if c.by_user and c.prior and not (prior.flat[i] or c.prior.is_hierarchical)
    ]
    if not chosen:
        return found
    hierarchical = {c.name: c.prior for c in prior.choices if c.prior and c.prior.is_hierarchical}
    mode = rough_mode(Target(family, JointPrior(layout, hierarchical, prior.defaults)))
    axes = inverse_root(mode.curvature).T
    stated = prior.restated(layout.theta(mode.point + 1e-3 * np.vstack([0 * mode.point, axes])))[0]
    sd = np.linalg.norm(stated[1:] - stated[0], axis=0) / 1e-3
    for i in chosen:
        believed = prior.choices[i].predictor.link.inverse(draw_one(prior, i, rng, 4000))
        found[i] = not 0.025 < special.ndtr((believed - stated[0, i]) / sd[i]).mean() < 0.975
    return found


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
        prior, prior_k, prior_sound = _scaled(values, log_priors.sum(axis=1))
        likelihood, likelihood_k, likelihood_sound = _scaled(values, log_likelihood)
        opposed = np.zeros(len(values))
        if (np.minimum(prior, likelihood) >= THRESHOLD).any():
            opposed = _scaled(values, log_priors[:, in_conflict()].sum(axis=1))[0]
    diagnosis = np.select(
        [
            np.full(len(prior), not (prior_sound and likelihood_sound)),
            prior < THRESHOLD,
            likelihood < np.minimum(THRESHOLD, prior / 2),
            opposed >= THRESHOLD,
        ],
        [UNRELIABLE, ROBUST, "the prior decides: the data say little", CONFLICT],
        AGREES,
    )
    table = pd.DataFrame(
        {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis},
        pd.Index(labels, name="quantity"),
    )
    table.attrs["pareto_k"] = {"prior": prior_k, "likelihood": likelihood_k}
    return table
