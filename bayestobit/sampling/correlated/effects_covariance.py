"""A draw of the covariance of many correlated group effects, given those effects.

A random walk in all its parameters at once slows down with their number. This step does not,
though it stalls where an SD is near zero, so the two take turns.
"""

import numpy as np

from bayestobit.blocks.block import Block, Component
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed
from bayestobit.numerics.metropolis import accepts
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.correlated.regressions import draw_regressions

FEWEST_EFFECTS = 3  # in a level; the covariance of fewer is left to the walk


class EffectsCovariance:
    """`at` is where the block's effects stand among all coefficients."""

    def __init__(self, block: Block, component: Component, at: slice, prior: JointPrior):
        self._matrix, (positions,) = component
        self._prior = prior
        self._effects = np.arange(at.start, at.stop).reshape(-1, block.width)[:, positions]
        self._parameters = prior.layout.positions(self._matrix.predictors)
        self._mask = np.isin(np.arange(prior.layout.size), self._parameters)

    def _log_prior_ratio(self, points: Array) -> Array:
        """Of the real prior, to flat log SDs and uniform correlation matrices."""
        size = self._matrix.size
        first, _ = np.triu_indices(size, 1)
        uniform = -np.log(np.cosh(points[:, self._parameters[size:]])) @ (size - first)
        return self._prior.log_density_of_constants(points, self._mask) - uniform

    def update(self, points: Array, x: Array, rng: np.random.Generator) -> None:
        """Of the `points`, which are in rows."""
        levels, size = self._effects.shape
        effects = x[self._effects].transpose(2, 0, 1)
        scatters = np.repeat((effects.mT @ effects)[:, None], size, axis=1)
        roots = self._matrix.matrix(points[:, self._parameters], False)
        is_forwards = rng.random() < 0.5
        draw_regressions(roots, scatters, np.full(size, levels), 0, is_forwards, new_seed(rng))
        offered = points.copy()
        offered[:, self._parameters] = self._matrix.from_root(roots)
        moved = accepts(self._log_prior_ratio(offered) - self._log_prior_ratio(points), rng)
        points[moved] = offered[moved]
