"""The small-sample sandwich CR3 (Bell and McCaffrey, 2002).

It is the jackknife, with one Newton step for the estimate that leaves out each cluster.
"""

import numpy as np
from scipy import sparse

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array

# The plain sandwich serves if the clusters' curvatures would fill too much memory, and the
# clusters are so many that none matters alone.
_MOST_VALUES = 4_000_000
_MANY_CLUSTERS = 50  # for each parameter
_STEP = 1e-3  # of the differences of scores, in standard errors
_LEAST_CURVATURE = 0.05  # bounds the step where one cluster holds nearly all the information


def jackknife_spread(
    design: SamplingDesign, likelihood: MarginalLikelihood, point: Array, root: Array
) -> Array:
    """The covariance in the coordinates `root`, in which the whole curvature is the identity."""
    size = len(point)
    weights = likelihood.weights
    scores = likelihood.scores(point) @ root
    if design.codes is None:  # each unit is a cluster
        summing = sparse.eye_array(len(weights))
        design.df = weights.sum() - 1
    else:
        summing = design.summing(weights, likelihood.units)
    design.require_enough(size)
    cluster_count = summing.shape[0]
    if cluster_count * size**2 > _MOST_VALUES and cluster_count > _MANY_CLUSTERS * size:
        plain_root = design.sandwich_root(scores, weights, likelihood.units)
        return plain_root @ plain_root.T

    cluster_scores = summing @ scores
    falls = [
        cluster_scores - summing @ likelihood.scores(point + _STEP * axis) @ root for axis in root.T
    ]
    curvatures = np.stack(falls, axis=1) / _STEP  # clusters x parameters x parameters
    if design.codes is None:
        steps = _newton_steps(np.eye(size) - curvatures, cluster_scores)
        return steps.T * weights @ steps
    return _stratified_spread(design, cluster_scores, curvatures)


def _stratified_spread(design: SamplingDesign, scores: Array, curvatures: Array) -> Array:
    """The jackknife in which the rest of a stratum makes up for the cluster that is left out."""
    padded_scores, strata, counts = design.in_strata(scores)
    padded_curvatures, _, _ = design.in_strata(curvatures)
    inflation = (design.sizes / (design.sizes - 1))[strata]
    centred_scores = padded_scores - design.stratum_means(scores)[strata]
    curvature_changes = design.stratum_means(curvatures)[strata] - padded_curvatures
    remaining = np.eye(scores.shape[1]) + inflation[:, None, None] * curvature_changes
    steps = _newton_steps(remaining, centred_scores)
    return steps.T * (counts * design.unsampled[strata] * inflation) @ steps


def _newton_steps(curvatures: Array, scores: Array) -> Array:
    """For each cluster, its score over the curvature that remains without it."""
    values, vectors = np.linalg.eigh((curvatures + curvatures.mT) / 2)
    values = np.maximum(values, _LEAST_CURVATURE)
    return (vectors / values[:, None] @ (vectors.mT @ scores[..., None]))[..., 0]
