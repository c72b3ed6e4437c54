"""The small-sample sandwich CR3 (Bell and McCaffrey, 2002).

It is the jackknife, with one Newton step for the estimate that leaves out each cluster.
"""

import numpy as np
from scipy import sparse

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.curvatures import Curvatures
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import spans

# The plain sandwich serves if the clusters' curvatures are too much work, and the
# clusters are so many that none matters alone.
_MOST_VALUES = 4_000_000
_MANY_CLUSTERS = 50  # for each parameter
_BATCH_VALUES = 1_000_000
_LEAST_CURVATURE = 0.05  # bounds the step where one cluster holds nearly all the information


def jackknife_spread(
    design: SamplingDesign, likelihood: MarginalLikelihood, point: Array, root: Array
) -> Array:
    """The covariance in the coordinates `root`, in which the whole curvature is the identity."""
    size = len(point)
    weights = likelihood.weights
    scores = likelihood.scores(point) @ root
    if design.codes is None:  # each unit is a cluster
        summing = sparse.eye_array(len(weights), format="csr")
        design.df = weights.sum() - 1
    else:
        summing = design.summing(weights, likelihood.units)
    design.require_enough(size)
    cluster_count = summing.shape[0]
    if cluster_count * size**2 > _MOST_VALUES and cluster_count > _MANY_CLUSTERS * size:
        plain_root = design.sandwich_root(scores, weights, likelihood.units)
        return plain_root @ plain_root.T

    cluster_scores = summing @ scores
    curvatures = likelihood.cluster_curvatures(point, root, summing)
    if design.codes is not None:
        return _stratified_spread(design, cluster_scores, curvatures)
    steps = np.empty_like(cluster_scores)
    for span in spans(cluster_count, _batch_size(size)):
        steps[span] = _newton_steps(curvatures(-summing[span]), cluster_scores[span])
    return steps.T * weights @ steps


def _batch_size(size: int) -> int:
    """How many curvatures are held at once."""
    return max(_BATCH_VALUES // size**2, 1)


def _stratified_spread(design: SamplingDesign, scores: Array, curvatures: Curvatures) -> Array:
    """The jackknife in which the rest of a stratum makes up for the cluster that is left out."""
    padded_scores, strata, counts = design.in_strata(scores)
    centred_scores = padded_scores - (design.averaging() @ scores)[strata]
    inflation = design.sizes / (design.sizes - 1)
    gained = sparse.diags_array(inflation, format="csr") @ design.averaging()
    # The rows that stand for empty clusters lose nothing.
    lost = sparse.diags_array(inflation[design.strata], shape=(len(strata), len(scores))).tocsr()

    batch_size = _batch_size(scores.shape[1])
    steps = np.empty_like(padded_scores)
    for some_strata in spans(len(inflation), batch_size):
        gains = curvatures(gained[some_strata])
        members = np.flatnonzero((strata >= some_strata.start) & (strata < some_strata.stop))
        for span in spans(len(members), batch_size):
            clusters = members[span]
            changes = gains[strata[clusters] - some_strata.start]
            changes -= curvatures(lost[clusters])
            steps[clusters] = _newton_steps(changes, centred_scores[clusters])
    return steps.T * (counts * (design.unsampled * inflation)[strata]) @ steps


def _newton_steps(changes: Array, scores: Array) -> Array:
    """For each cluster, its score over the curvature without it: the identity plus a change."""
    # No eigenvalue of a change exceeds its Frobenius norm, so most need not be found.
    is_large = ~(np.einsum("cij,cij->c", changes, changes) < (1 - _LEAST_CURVATURE) ** 2)
    remaining = changes + np.eye(scores.shape[1])
    values, vectors = np.linalg.eigh(remaining[is_large])
    remaining[is_large] = vectors * np.maximum(values, _LEAST_CURVATURE)[:, None] @ vectors.mT
    return np.linalg.solve(remaining, scores[..., None])[..., 0]
