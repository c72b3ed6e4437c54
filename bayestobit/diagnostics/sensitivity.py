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
_SERIES_UP_TO = 1e-3  # a squared relative shift, at which the series errs by 1 in 10^7
ROBUST = "robust"
CONFLICT = "prior and data conflict"
AGREES = "informative, and agrees"
PRIOR_DECIDES = "the prior decides: the data say little"
UNRELIABLE = "unreliable reweighting: refit with prior_study()"


class _Reweighting(NamedTuple):
    """The draws' importance weights as one density is raised to each of the powers."""

    weights: Array  # powers x draws, each summing to 1
    pareto_k: float
    is_reliable: bool


def _reweighting(log_density: Array) -> _Reweighting:
    from arviz_stats.base import array_stats

    if np.ptp(log_density) < 1e-9:  # a flat prior stays flat at any power
        equal = np.full((len(_POWERS), len(log_density)), 1 / len(log_density))
        return _Reweighting(equal, -np.inf, is_reliable=True)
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
    return _Reweighting(np.array(weights), max(shapes), is_reliable)


def _distance(cdf: Array, shifts: Array, gaps: Array) -> Array:
    """The cumulative Jensen-Shannon distance (Nguyen and Vreeken, 2015) for each row of `shifts`.

    It is that between `cdf` and `cdf + shifts`, which are steps as wide as the `gaps`.
    """
    sums = 2 * cdf + shifts
    relative = shifts / sums
    squares = relative * relative
    # The divergence at a step is sums / 2 times (1 + r) log(1 + r) + (1 - r) log(1 - r).
    divergences = squares + squares * squares / 6  # its series, which is free of cancellation
    is_far = squares > _SERIES_UP_TO
    if is_far.any():
        far = np.minimum(np.abs(relative[is_far]), 1)
        divergences[is_far] = special.xlog1py(1 + far, far) + special.xlog1py(1 - far, -far)
    return np.sqrt((sums * divergences) @ gaps / (sums @ gaps) / np.log(4))


def _sensitivities(values: Array, reweightings: list[_Reweighting]) -> Array:
    """How far each row of `values` moves for each doubling of a power (densities x rows)."""
    count = values.shape[1]
    cdf = np.arange(1, count) / count
    extra_weights = np.vstack([reweighting.weights for reweighting in reweightings]) - 1 / count
    distances = np.zeros((len(extra_weights), len(values)))
    for i in np.flatnonzero(np.ptp(values, axis=1) > 0):
        order = np.argsort(values[i])
        gaps = np.diff(values[i, order])
        shifts = extra_weights.take(order[:-1], axis=1).cumsum(axis=1)
        # The distance depends on the quantity's sign, so the larger of the two counts.
        distances[:, i] = np.maximum(
            _distance(cdf, shifts, gaps), _distance(1 - cdf, -shifts, gaps)
        )
    by_power = distances.reshape(len(reweightings), len(_POWERS), len(values))
    return (by_power / np.abs(np.log2(_POWERS))[:, None]).mean(axis=1)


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
        prior = _reweighting(log_priors.sum(axis=1))
        likelihood = _reweighting(log_likelihood)
        to_prior, to_likelihood = _sensitivities(values, [prior, likelihood])
        to_opposed_priors = np.zeros(len(values))
        if (np.minimum(to_prior, to_likelihood) >= THRESHOLD).any():
            opposed = _reweighting(log_priors[:, in_conflict()].sum(axis=1))
            (to_opposed_priors,) = _sensitivities(values, [opposed])
    conditions = {  # of which the first that holds counts
        UNRELIABLE: np.full(len(values), not (prior.is_reliable and likelihood.is_reliable)),
        ROBUST: to_prior < THRESHOLD,
        PRIOR_DECIDES: to_likelihood < np.minimum(THRESHOLD, to_prior / 2),
        CONFLICT: to_opposed_priors >= THRESHOLD,
    }
    diagnosis = np.select(list(conditions.values()), list(conditions), AGREES)
    table = pd.DataFrame(
        {"prior": to_prior, "likelihood": to_likelihood, "diagnosis": diagnosis},
        pd.Index(labels, name="quantity"),
    )
    table.attrs["pareto_k"] = {"prior": prior.pareto_k, "likelihood": likelihood.pareto_k}
    return table
