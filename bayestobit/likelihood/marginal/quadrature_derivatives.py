"""Derivatives of a marginal likelihood, as posterior moments of those given the effects.

The score is the mean of the complete-data score. The Hessian is the mean of the complete-data
Hessian, plus the covariance of that score (Louis, 1982).
"""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.levels import effects_of
from bayestobit.likelihood.marginal.quadrature_anchor import Anchor
from bayestobit.likelihood.marginal.quadrature_batches import Batch
from bayestobit.numerics.autodiff import Array


class BatchDerivatives(NamedTuple):
    value: float  # weighted, as is the Hessian
    scores: Array  # unweighted (groups x parameters)
    hessian: Array


def louis_derivatives(anchor: Anchor, batch: Batch, weights: Array) -> BatchDerivatives:
    """At the `anchor`'s point, for a batch whose groups have these `weights`."""
    integrand = anchor.integrand
    layout = integrand.layout
    point = anchor.point[None]
    summands = anchor.summands(batch, point)
    log_sums = summands.log_sums()
    posterior = np.exp(summands.log_terms - log_sums[:, None])  # of each group's nodes
    weighted_posterior = posterior * weights[:, None, None]
    group_count, node_count, _ = posterior.shape

    complete_scores = np.zeros((group_count, node_count, layout.size))
    mean_hessian = np.zeros((layout.size, layout.size))
    for part in batch.parts:
        piece = part.piece
        shares = weighted_posterior[piece.rows]
        p = integrand.predictors(point, piece.designs, order=2)
        a = [nodes[piece.rows] for nodes in summands.a]
        rows = integrand.rows_given(piece, p, effects_of(integrand.block.cholesky_rows(p), a))
        for key, slope in rows.grad.items():
            by_row = np.broadcast_to(slope, shares.shape) * piece.design(key)[:, None]
            by_group = part.summing @ by_row.reshape(len(piece), -1)
            by_node = by_group.reshape(group_count, node_count, -1)
            complete_scores[..., layout.slices[key]] += by_node
        means = {pair: (shares * second).sum(axis=1) for pair, second in rows.hess.items()}
        piece.add_hessian(layout, means, mean_hessian)

    scores = (posterior * complete_scores).sum(axis=1)
    deviations = (complete_scores - scores[:, None]) * np.sqrt(weighted_posterior)
    deviations = deviations.reshape(-1, layout.size)
    value = float(weights @ (log_sums + summands.log_volume)[:, 0])
    return BatchDerivatives(value, scores, mean_hessian + deviations.T @ deviations)
