"""Metropolis-Hastings steps in the correlations of errors whose SDs are fixed at 1.

Each column is proposed from its regression on the others. Arrays start with the chains.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.metropolis import accepts


def draw_correlations(roots: Array, scatter: Array, count: int, rng: np.random.Generator) -> Array:
    """New Cholesky factors, whose leading rows have the `scatter` of `count` units.

    Later rows keep their regressions on those. Their SDs then change, and with them the prior.
    """
    size = roots.shape[1]
    fixed = scatter.shape[1]
    leading = roots[:, :fixed, :fixed]
    slopes = roots[:, fixed:, :fixed] @ np.linalg.inv(leading)
    unexplained = (roots[:, fixed:, fixed:] ** 2).sum(axis=2)

    def log_prior_of_later(correlations: Array) -> Array:
        variances = np.vecdot(slopes @ correlations, slopes) + unexplained
        return -(size + 1) * np.log(variances).sum(axis=1) / 2

    correlations = leading @ leading.mT
    for column in rng.permutation(fixed):
        tried, log_ratio = _offered(correlations, scatter, column, count, size - fixed, rng)
        log_ratio += log_prior_of_later(tried) - log_prior_of_later(correlations)
        moved = accepts(log_ratio, rng)
        correlations[moved] = tried[moved]
    roots = roots.copy()
    roots[:, :fixed, :fixed] = np.linalg.cholesky(correlations)
    roots[:, fixed:, :fixed] = slopes @ roots[:, :fixed, :fixed]
    return roots


def _offered(
    correlations: Array,
    scatter: Array,
    column: int,
    count: int,
    later: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The correlations with a new `column`, and the log of its Hastings ratio.

    The prior has the determinant to the power of the number of `later` rows.
    """
    others = np.delete(np.arange(scatter.shape[1]), column)
    among_others = correlations[:, others[:, None], others]
    # One more unit, without correlations, keeps the proposal proper however few there are.
    gram = scatter[:, others[:, None], others] + np.eye(len(others))
    products = scatter[:, others, column]
    centre = _solved(gram, products)
    least_squares = scatter[:, column, column] - np.vecdot(centre, products)
    variance = (least_squares + 1) / count

    def log_weight(slopes: Array) -> Array:
        distance = np.vecdot(slopes - centre, np.vecdot(gram, (slopes - centre)[:, None]))
        squares = least_squares + distance - np.vecdot(slopes, slopes)
        unexplained = 1 - np.vecdot(slopes, np.vecdot(among_others, slopes[:, None]))
        log_density = (later - count / 2) * np.log(unexplained) - squares / unexplained / 2
        return np.nan_to_num(log_density + distance / variance / 2, nan=-np.inf)

    noise = _solved(np.linalg.cholesky(gram).mT, rng.standard_normal(centre.shape))
    slopes = centre + np.sqrt(variance)[:, None] * noise
    tried = correlations.copy()
    tried[:, column, others] = np.vecdot(among_others, slopes[:, None])
    tried[:, others, column] = tried[:, column, others]
    present = _solved(among_others, correlations[:, others, column])
    return tried, log_weight(slopes) - log_weight(present)


def _solved(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]
