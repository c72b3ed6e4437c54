"""Draws of a few normal values, given that each lies between two ends."""

from collections.abc import Mapping

import numpy as np

from bayestobit.likelihood.joint_normal.law import Normals
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import NORMAL

type Ends = Mapping[str, tuple[Array, Array]]  # either may be infinite

_STEPS = 20  # of each of the two samplers


def _draw_one(law: Normals, key: str, ends: Ends, rng: np.random.Generator) -> Array:
    low, high = (law.standardised(key, end) for end in ends[key])
    error = NORMAL.draw_between(rng, low, high)
    return np.clip(law.locations[key] + np.exp(law.log_sds[key]) * error, *ends[key])


@np.errstate(invalid="ignore")
def _in_turn(law: Normals, ends: Ends, rng: np.random.Generator) -> tuple[dict[str, Array], Value]:
    """Each value given the earlier ones, and the log importance weight (Geweke, 1991)."""
    values: dict[str, Array] = {}
    log_weight: Value = 0.0
    for key in ends:
        if values:
            log_weight += NORMAL.log_between(*(law.standardised(key, end) for end in ends[key]))
        values[key] = _draw_one(law, key, ends, rng)
        law = law.given(key, values[key])
    return values, log_weight


def _sweep(law: Normals, ends: Ends, values: dict[str, Array], rng: np.random.Generator) -> None:
    """Draw each value anew, given all others."""
    for key in ends:
        given = law
        for other in ends:
            if other != key:
                given = given.given(other, values[other])
        values[key] = _draw_one(given, key, ends, rng)


def draw_between(law: Normals, ends: Ends, rng: np.random.Generator) -> dict[str, Array]:
    """By independence Metropolis-Hastings steps, and then by Gibbs steps.

    The first are slow only in an improbable box, and the second only in a probable one.
    """
    values, log_weight = _in_turn(law, ends, rng)
    if len(ends) < 2:
        return values
    for _ in range(_STEPS):
        proposed, proposed_log_weight = _in_turn(law, ends, rng)
        accepted = rng.standard_exponential(log_weight.shape) > log_weight - proposed_log_weight
        values = {key: np.where(accepted, proposed[key], values[key]) for key in ends}
        log_weight = np.where(accepted, proposed_log_weight, log_weight)
    for _ in range(_STEPS):
        _sweep(law, ends, values, rng)
    return values
