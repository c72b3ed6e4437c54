"""Draws from the joint prior."""

from collections.abc import Iterable

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.covariance import Covariance
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior

# Rejection sampling gives up after so many batches.
_BATCHES_FOR_DOMAIN = 1000
_BATCHES_FOR_COVARIANCE = 200
_LARGEST_BATCH = 100_000  # of covariances, which bounds the memory


def draw_one(prior: JointPrior, position: int, rng: np.random.Generator, count: int) -> Array:
    """Draws of what one parameter's prior concerns, on the natural scale."""
    choice = prior.choices[position]
    if choice.prior is None:
        raise ValueError("Flat priors imply nothing about the data. Use proper priors.")
    low, high = choice.predictor.link.domain
    accepted = np.empty(0)
    for _ in range(_BATCHES_FOR_DOMAIN):
        batch = choice.prior.draw(rng, count) + choice.shift
        accepted = np.append(accepted, batch[(batch > low) & (batch < high)])
        if len(accepted) >= count:
            return accepted[:count]
    raise ValueError(f"The prior of {choice.name} has next to no mass above {low:g}.")


def _draw_subjects(
    prior: JointPrior, positions: Iterable[int], rng: np.random.Generator, count: int
) -> Array:
    """On their link scales (positions x draws)."""
    rows = []
    for position in positions:
        link = prior.choices[position].predictor.link
        rows.append(link.inverse(draw_one(prior, position, rng, count)))
    return np.array(rows)


def _draw_covariance(
    prior: JointPrior,
    covariance: Covariance,
    at: Array,
    uncentred: bool,
    rng: np.random.Generator,
    count: int,
) -> Array:
    """Its entries of theta (draws x entries). Impossible sets of correlations are rejected."""
    for matrix in prior.lkj_matrices():
        if matrix.covariance is covariance:
            sds = _draw_subjects(prior, at[: len(covariance.sds)], rng, count)
            return covariance.unstated(np.column_stack([*sds, matrix.draw(rng, count)]), uncentred)
    accepted = np.zeros((0, len(at)))
    for attempt in range(1, _BATCHES_FOR_COVARIANCE + 1):
        stated = _draw_subjects(prior, at, rng, min(count * attempt, _LARGEST_BATCH))
        batch = covariance.unstated(stated.T, uncentred)
        accepted = np.vstack([accepted, batch[~np.isnan(batch[:, 0])]])
        if len(accepted) >= count:
            return accepted[:count]
    raise ValueError(
        f"The priors of {prior.layout.names[at[-1]]} and the correlations beside it seldom give a "
        "possible matrix. Widen them, or leave them to the default."
    )


def draw_theta(prior: JointPrior, rng: np.random.Generator, count: int, blocks: Blocks) -> Array:
    """Draws of theta, with the coefficients that it holds of the model's `blocks`."""
    layout = prior.layout
    subjects = _draw_subjects(prior, range(layout.size), rng, count)
    for covariance, at, uncentred in prior.covariances():
        subjects[at] = _draw_covariance(prior, covariance, at, uncentred, rng, count).T
    theta = np.linalg.solve(prior.subjects, subjects).T
    for block in (*prior.blocks, *blocks):
        theta = block.draw_prior(theta, layout.constants(theta), rng)
        if len(block.covered):  # an intercept at the means follows its slopes
            subjects[block.covered] = theta.T[block.covered]
            theta[:, : layout.size] = np.linalg.solve(prior.subjects, subjects).T
    return theta
