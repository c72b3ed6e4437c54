"""A sweep over coefficients that each have a scale of their own, under a normal likelihood.

Each scale is drawn with its coefficient integrated out, and then the coefficient. So a coefficient
passes freely between its prior's spike and the value that the data suggest.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import LocalScales
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import exponential, new_seed, normal, reseed
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.truncated_normal import draw_between


class Quadratic(NamedTuple):
    """The log density of the covered coefficients, without their own prior, in each chain.

    Its gradient is `weights * scores - gaps @ loads.T`. Minus its Hessian is
    `weights * gram + loads @ loads.T`, where `loads` bring in the normal priors of others.
    """

    gram: Array
    weights: Array  # one for each chain
    scores: Array  # chains x coefficients
    loads: Array  # coefficients x other priors
    gaps: Array  # chains x other priors

    def gain(self, change: Array, at: slice) -> Array:
        """In each chain, from a change of the coefficients `at`."""
        own = np.vecdot(change, self.scores[:, at] - change @ self.gram[at, at] / 2)
        moves = change @ self.loads[at]
        return self.weights * own - np.vecdot(moves, self.gaps + moves / 2)

    def follow(self, change: Array, at: slice) -> None:
        self.scores[:] -= change @ self.gram[at]
        self.gaps[:] += change @ self.loads[at]


def sweep(
    quadratic: Quadratic,
    coefficients: Array,
    scales: LocalScales,
    at: slice,
    theta: Array,
    order: Array,
    rng: np.random.Generator,
) -> Array:
    """Update those `coefficients[:, at]` that are in `order`, and the `quadratic`, in place.

    Returns the candidates that the `scales` are to adopt.
    """
    sds, log_weights = scales.candidates(theta, rng)
    laws = (scales.centres, scales.is_positive, sds, log_weights)
    return _sweep(*quadratic, coefficients, at.start, order, *laws, new_seed(rng))


@compiled
def _log_cdf(z: float) -> float:
    if z < -30:  # where erfc is about to underflow
        return -z * z / 2 - math.log(-z * math.sqrt(2 * math.pi))
    return math.log(math.erfc(-z / math.sqrt(2)) / 2)


@compiled
def _choose_scale(
    estimate: float, variance: float, is_positive: bool, sds: Array, log_weights: Array
) -> int:
    """Iterated importance resampling (Andrieu, Doucet and Holenstein, 2010)."""
    best = 0
    highest = -np.inf
    for k in range(len(sds)):
        total = sds[k] ** 2 + variance
        height = log_weights[k] - estimate**2 / (2 * total)
        height -= math.log(math.sqrt(total) * exponential())
        if is_positive:
            height += _log_cdf(estimate * sds[k] / math.sqrt(total * variance))
        if height > highest:
            best = k
            highest = height
    return best


@compiled
def _sweep(
    gram: Array,
    weights: Array,
    scores: Array,
    loads: Array,
    gaps: Array,
    coefficients: Array,
    first: int,
    order: Array,
    centres: Array,
    is_positive: Array,
    sds: Array,
    log_weights: Array,
    seed: int,
) -> Array:
    reseed(seed)
    chosen = np.zeros((len(weights), len(centres)), np.int64)
    for i in order:
        j = first + i
        for chain in range(len(weights)):
            precision = weights[chain] * gram[j, j]
            gradient = weights[chain] * scores[chain, j]
            for k in range(loads.shape[1]):
                precision += loads[j, k] ** 2
                gradient -= loads[j, k] * gaps[chain, k]
            estimate = coefficients[chain, j] + gradient / precision - centres[i]
            chosen[chain, i] = _choose_scale(
                estimate, 1 / precision, is_positive[i], sds[chain, i], log_weights[chain, i]
            )
            sd = 1 / math.sqrt(precision + 1 / sds[chain, i, chosen[chain, i]] ** 2)
            mean = estimate * precision * sd**2
            z = draw_between(-mean / sd, np.inf) if is_positive[i] else normal()
            change = centres[i] + mean + sd * z - coefficients[chain, j]
            coefficients[chain, j] = centres[i] + mean + sd * z
            for k in range(gram.shape[1]):
                scores[chain, k] -= change * gram[j, k]
            for k in range(loads.shape[1]):
                gaps[chain, k] += change * loads[j, k]
    return chosen
