"""Draws of each group's effects, given its rows and a draw of the parameters.

A quadrature node that is drawn by its weight has the right moments, but takes few values.
Independence Metropolis steps from it then fill the gaps between the nodes.
"""

import numpy as np

from bayestobit.blocks.levels import effects_of
from bayestobit.likelihood.marginal.quadrature_anchor import Anchor
from bayestobit.likelihood.marginal.quadrature_batches import Batch
from bayestobit.numerics.autodiff import Array

_METROPOLIS_STEPS = 8  # each costs as much as a node
_PROPOSAL_SCALE = 0.7  # of a logistic, which is then wider than the normal approximation


def draw_centred_effects(
    anchor: Anchor, batch: Batch, points: Array, rng: np.random.Generator
) -> list[Array]:
    """For each of the block's centred columns, the batch's effects (groups x draws)."""
    integrand = anchor.integrand
    log_terms = anchor.summands(batch, points).log_terms
    chosen = np.argmax(log_terms + rng.gumbel(size=log_terms.shape), axis=1)  # the Gumbel-max trick
    standard_nodes, _ = integrand.rules.at(batch.rule_level)
    start = standard_nodes[:, chosen[:, None]]

    shape = (len(integrand.keys), len(batch.groups), _METROPOLIS_STEPS, len(points))
    proposals = rng.logistic(size=shape) * _PROPOSAL_SCALE
    standard = np.concatenate([start, proposals], axis=2)
    candidates, _ = anchor.nodes(batch.groups, points, standard)
    log_proposal = -2 * np.log(np.cosh(standard / (2 * _PROPOSAL_SCALE))).sum(axis=0)
    log_ratios = integrand.log_joint(batch, points, candidates) - log_proposal

    a = _metropolis(np.array(candidates), log_ratios, rng)
    return effects_of(integrand.block.cholesky_rows(integrand.layout.constants(points)), a)


def draw_normal_effects(
    anchor: Anchor, batch: Batch, points: Array, rng: np.random.Generator
) -> list[Array]:
    """The same for groups whose rows are all normal, where the approximation is exact."""
    integrand = anchor.integrand
    standard = rng.standard_normal((len(integrand.keys), len(batch.groups), 1, len(points)))
    a, _ = anchor.nodes(batch.groups, points, standard)
    cholesky_rows = integrand.block.cholesky_rows(integrand.layout.constants(points))
    return effects_of(cholesky_rows, np.array(a)[:, :, 0])


def _metropolis(candidates: Array, log_ratios: Array, rng: np.random.Generator) -> Array:
    """Where chains end that start at the first candidate, and are offered the others in turn.

    `log_ratios` are of the target to the proposal (groups x candidates x draws).
    """
    state = candidates[:, :, 0]
    current = log_ratios[:, 0]
    for i in range(1, log_ratios.shape[1]):
        accepted = log_ratios[:, i] - current > -rng.exponential(size=current.shape)
        state = np.where(accepted, candidates[:, :, i], state)
        current = np.where(accepted, log_ratios[:, i], current)
    return state
