"""Dummies that are nested in the clusters, and so have no clustered error.

Where some coefficients fit one cluster alone, that cluster's score in them is zero by
construction. The sandwich then takes them for known, and leaving the cluster out loses them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayestobit.blocks.predictors import Predictor
from bayestobit.data.sampling_design import SamplingDesign, root_of
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array

_WHOLE = 1 - 1e-9  # a cluster's share of a column's sum of squares, if it has all of it
_STEP = 1e-2  # in standard errors
_ROUNDING = 1e-6  # of a singular value of orthonormal columns


def nested_directions(layout: Layout, design: SamplingDesign) -> Array:
    """Directions of the points (parameters x count), each of which moves one cluster's rows."""
    identity = np.eye(layout.size)
    directions = [identity[:, :0]]
    clusterings = [way.codes for way in design.ways if way.ties_rows]
    for predictor, span in layout:
        if clusterings and predictor.basis and not predictor.basis.underdetermined:
            directions += [identity[:, span] @ x for x in _within_one(predictor, clusterings)]
    return np.hstack(directions)


def _within_one(predictor: Predictor, clusterings: list[Array]) -> Iterator[Array]:
    """For each cluster that has any, the combinations of columns that are zero outside it."""
    assert predictor.design
    complete = predictor.design.complete
    rows = np.arange(len(clusterings[0])) if complete is None else np.flatnonzero(complete)
    columns = predictor.orthonormal(rows)
    whiten = np.linalg.inv(np.linalg.cholesky(columns.T @ columns)).T
    columns = columns @ whiten
    leverages = np.vecdot(columns, columns)
    for codes in clusterings:
        for cluster in np.flatnonzero(np.bincount(codes[rows], leverages) > _WHOLE):
            _, lengths, axes = np.linalg.svd(columns[codes[rows] == cluster], full_matrices=False)
            yield whiten @ axes[lengths**2 > _WHOLE].T


class Split(NamedTuple):
    """Orthonormal axes in the coordinates of a root. No cluster's curvature ties the two parts."""

    shared: Array  # those on which all clusters inform
    nested: Array

    def sandwich_root(
        self, design: SamplingDesign, scores: Array, weights: Array, units: Array | None = None
    ) -> Array:
        """Nested dummies vary in it too, or expected values would seem to be exact."""
        between = design.sandwich_root(scores @ self.shared, weights, units)
        within = root_of(spread_within_clusters(design, scores @ self.nested, weights))
        return np.hstack([self.shared @ between, self.nested @ within])


def split(root: Array, nested: Array) -> Split:
    """By the `nested` directions. One that the `root` lacks, as under separation, stays out."""
    axes = np.eye(root.shape[1])
    count = 0
    if nested.size:
        in_span = linalg.orth(root).T @ linalg.orth(nested, _ROUNDING)
        count = (linalg.svdvals(in_span) > _ROUNDING).sum()
        axes = linalg.svd(linalg.lstsq(root, nested)[0])[0]
    return Split(axes[:, count:], axes[:, :count])


def spread_within_clusters(design: SamplingDesign, scores: Array, weights: Array) -> Array:
    """That of the scores in nested directions, if the units of a cluster were independent."""
    units = len(weights)
    is_one_unit_each = any(units <= way.count < len(design.sample) for way in design.ways)
    if scores.size and is_one_unit_each:
        raise ValueError(
            "The clusters have both dummies and effects as groups, or correlated errors. Keep the "
            "dummies, whose clustered errors allow for such correlation, or else leave them out."
        )
    squared_weights = weights**2 if design.sample.survey else weights
    return scores.T * squared_weights @ scores


def shift_of_constants(
    design: SamplingDesign,
    likelihood: MarginalLikelihood,
    point: Array,
    shared: Array,
    nested: Array,
) -> Array:
    """The step that removes the first-order bias which the dummies give to sigma and the like.

    Fitting the dummies raises the log-likelihood by half the trace of their scores' spread over
    their curvature, as in Takeuchi's criterion. The step is Newton's for taking that off again.
    Coefficients follow as far as they are correlated with those parameters. `shared` and `nested`
    are the columns of a root at `point`.
    """
    if not nested.size:
        return np.zeros(len(point))
    _, _, hessian = likelihood.derivatives(point)

    def optimism(at: Array) -> float:
        change = nested.T @ (hessian - likelihood.derivatives(at)[2]) @ nested
        spread = spread_within_clusters(design, likelihood.scores(at) @ nested, likelihood.weights)
        return np.trace(np.linalg.solve(np.eye(len(change)) + change, spread)) / 2

    is_corrected = likelihood.layout.mask(lambda predictor: predictor.role != "location")
    directions = shared @ linalg.orth(shared[is_corrected].T, _ROUNDING)
    at_point = optimism(point)
    slopes = [(optimism(point + _STEP * step) - at_point) / _STEP for step in directions.T]
    return -directions @ np.array(slopes)
