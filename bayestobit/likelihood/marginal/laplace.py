"""Any blocks integrated out by Laplace's method (Tierney and Kadane, 1986).

Its corrected version multiplies that by a mean of importance weights.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.marginal.laplace_derivatives import (
    difference_steps,
    unit_gradients,
    with_last_entries,
)
from bayestobit.likelihood.marginal.laplace_importance import ImportanceSampler
from bayestobit.likelihood.marginal.laplace_modes import JointDensity, Modes
from bayestobit.likelihood.marginal.laplace_units import connected_units
from bayestobit.likelihood.terms import Term
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, spans

# Sizes of the importance sample. A maximum needs few points, and a posterior has thousands.
_DRAWS_FOR_A_MAXIMUM = 128
_DRAWS_FOR_A_POSTERIOR = 8
_FEWEST_FOR_A_SANDWICH = 10  # units


class LaplaceLikelihood(MarginalLikelihood):
    """Its units are the sets of levels that rows link. Only the `blocks` are integrated out."""

    units: Array
    error = 1e-8
    approximation = "Laplace's method"

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None,
        blocks: Blocks,
    ):
        self._joint = JointDensity(equations, terms, weights, offset, blocks)
        self._latent = self._joint.latent
        self._partition = connected_units(self._latent)
        super().__init__(equations, np.ones(self._partition.size))
        self.units = self._partition.row_codes
        self._importance_draws = 0  # behind every value and gradient
        self._steps = difference_steps(self.layout)
        self._last_mode = np.zeros((self._latent.size, 1))  # where the next search starts
        nonzeros = sum(design.nnz for design in self._latent.designs.values())
        cells_per_point = nonzeros + self._latent.cholesky.entries
        self._points_per_chunk = 4 * max(4 * CELLS // cells_per_point, 1)

    @cached_property
    def _importance(self) -> ImportanceSampler:
        return ImportanceSampler(self._joint, self._partition)

    def _chunks(self, points: Array) -> list[Array]:
        return [points[span] for span in spans(len(points), self._points_per_chunk)]

    def _modes(self, points: Array) -> Modes:
        modes = self._joint.modes(points, self._last_mode)
        # The start is replaced and never overwritten, since copies share it.
        if np.isfinite(modes.x[:, 0]).all() and np.isfinite(modes.value[0]):
            self._last_mode = modes.x[:, :1]
        else:
            self._last_mode = np.zeros_like(self._last_mode)
        return modes

    # Values and derivatives

    @np.errstate(all="ignore")
    def _chunk_by_unit(self, points: Array, importance_draws: int) -> Array:
        joint = self._joint
        units = self._partition
        modes = self._modes(points)
        log_volumes = units.sum_entries @ joint.log_volume_ratios(modes)
        if importance_draws:
            return log_volumes + self._importance.estimate(modes, importance_draws).log_means
        log_likelihoods = units.sum_rows @ joint.by_row(modes.given, modes.x)
        log_priors = units.sum_entries @ joint.by_entry(modes.given, modes.x)
        return log_volumes + (log_likelihoods + log_priors)

    def _by_unit(self, points: Array) -> Array:
        """The log-likelihoods (units x points)."""
        draws = self._importance_draws
        return np.hstack([self._chunk_by_unit(chunk, draws) for chunk in self._chunks(points)])

    def _uncorrected_total(self, points: Array) -> Array:
        chunks = self._chunks(points)
        return np.hstack([self._chunk_by_unit(chunk, 0) for chunk in chunks]).sum(axis=0)

    def total(self, points: Array) -> Array:
        return self._by_unit(points).sum(axis=0)

    def pointwise(self, points: Array) -> Iterator[tuple[slice | Array, Array]]:
        yield slice(None), self._by_unit(points)

    def derivatives(self, point: Array) -> Derivatives:
        """The Hessian is always that of Laplace's method, which the correction hardly changes."""
        steps = np.diag(self._steps)
        value, gradient, hessian = by_central_differences(self._uncorrected_total, point, steps)
        if self._importance_draws:
            value = self.total(point[None])[0]
            gradient = unit_gradients(self._by_unit, point, self._steps).sum(axis=0)
        return value, gradient, hessian

    def scores(self, point: Array) -> Array:
        if len(self.weights) < _FEWEST_FOR_A_SANDWICH:
            raise ValueError(
                "A sandwich needs ten independent units or more, but here groups, crossed factors "
                f'or smooths tie the rows into {len(self.weights)}. Use cov="observed".'
            )
        return unit_gradients(self._by_unit, point, self._steps)

    # Accuracy

    def tuned(self, points: Array, tolerance: float) -> Self:
        """There is nothing to tune. A copy keeps its last mode to itself."""
        return copy.copy(self)

    def _with_importance_draws(self, count: int) -> Self:
        if self._joint.is_normal:  # and so the method is exact
            return self
        other = copy.copy(self)
        other._importance_draws = count
        return other

    def accurate_at(self, draws: Array) -> Self:
        return self._with_importance_draws(_DRAWS_FOR_A_POSTERIOR)

    def corrected(self) -> Self:
        return self._with_importance_draws(_DRAWS_FOR_A_MAXIMUM)

    @np.errstate(all="ignore")
    def effective_share(self, point: Array) -> float:
        if not self._importance_draws:
            return 1.0
        modes = self._modes(point[None])
        return self._importance.estimate(modes, self._importance_draws).effective_share

    # What was integrated out

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        """From the normal approximation."""
        draws = []
        for chunk in self._chunks(points):
            modes = self._modes(chunk)
            draws.append(self._joint.around(modes, rng.standard_normal(modes.x.shape)))
        return self._latent.effects(np.hstack(draws))

    def with_coefficients(self, point: Array, root: Array) -> tuple[Array, Array]:
        count = sum(block.size for block in self._latent.blocks.in_theta)
        if not count:
            return point, root
        # Those blocks have a single level, and so end the latent vector.
        cholesky = self._latent.cholesky
        return with_last_entries(count, self._modes, cholesky, point, root, self._steps)
