"""A step in one position's correlations, with its hidden values integrated out (Liu, 1994).

Near a singular matrix, the drawn values pin the small eigenvalue down far more than the data do,
and steps that are given them stall. This one scales all of the position's correlations at once,
by a random walk in the logit of its squared multiple correlation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.normal_box import log_shown

_STRIDES = (0.3, 1.0)  # of which each step takes one: the nearer to singular, the longer it may be


class Column(NamedTuple):
    """One position, in the units that reach it. Residuals are 0 after a unit's last."""

    rank: int
    lengths: Array
    residuals: Array  # units x ranks x chains
    low: Array  # the range of its own residual (units x chains)
    high: Array
    is_hidden: Array

    def given_others(self, roots: Array) -> tuple[Array, Array]:
        """The mean and the SD of its residual (units x chains)."""
        rows = np.linalg.inv(roots)
        by_length = np.cumsum(rows[:, :, self.rank, None] * rows, axis=1).transpose(1, 2, 0)
        precisions = by_length[self.lengths - 1]
        variance = 1 / precisions[:, self.rank]
        pull = np.einsum("urc,urc->uc", precisions, self.residuals)
        return self.residuals[:, self.rank] - pull * variance, np.sqrt(variance)

    def log_likelihood(self, mean: Array, sd: Array) -> Array:
        return log_shown(self.low - mean, self.high - mean, sd, self.is_hidden).sum(axis=0)


def rescaled(
    roots: Array, column: Column, log_prior: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[Array, Array]:
    """New Cholesky factors, and the column's residuals drawn given them."""
    chains, size, _ = roots.shape
    j = column.rank
    covariances = roots @ roots.mT
    explained = 1 - 1 / (
        np.square(np.linalg.inv(roots)[:, :, j]).sum(axis=1) * covariances[:, j, j]
    )
    steps = rng.choice(_STRIDES, chains) * rng.standard_normal(chains)
    tried = special.expit(special.logit(explained) + steps)
    others = np.arange(size) != j
    covariances[:, j, others] *= np.sqrt(tried / explained)[:, None]
    covariances[:, others, j] = covariances[:, j, others]
    offered = np.linalg.cholesky(covariances)

    present_law = column.given_others(roots)
    offered_law = column.given_others(offered)
    log_ratio = column.log_likelihood(*offered_law) - column.log_likelihood(*present_law)
    log_ratio += log_prior(offered) - log_prior(roots)
    log_ratio += (size - 1) / 2 * np.log(tried / explained) + np.log((1 - tried) / (1 - explained))
    moved = accepts(log_ratio, rng)
    mean, sd = np.where(moved, offered_law, present_law)
    z = NORMAL.draw_between(rng, (column.low - mean) / sd, (column.high - mean) / sd)
    drawn = np.clip(mean + sd * z, column.low, column.high)
    return np.where(moved[:, None, None], offered, roots), drawn
