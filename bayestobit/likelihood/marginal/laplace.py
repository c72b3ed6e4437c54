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
    natural_units,
    unit_gradients,
    with_last_entries,
)
from bayestobit.likelihood.marginal.laplace_gradient import Gradient
from bayestobit.likelihood.marginal.laplace_importance import ImportanceSampler
from bayestobit.likelihood.marginal.laplace_modes import JointDensity, Modes
from bayestobit.likelihood.marginal.laplace_units import connected_units
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, spans

# Sizes of the importance sample. A maximum needs few points, and a posterior has thousands.
_DRAWS_FOR_A_MAXIMUM = 128
_DRAWS_FOR_A_POSTERIOR = (8, 16, 32, 64)  # the last is also the standard for the others
# Of the units' summed errors over the root of their number, as which Monte Carlo errors add up.
_POSTERIOR_TOLERANCE = 0.02
_HESSIAN_STEP = 1e-5  # of forward differences of the gradient, in natural units


def _discrepancy(values: Array, others: Array) -> float:
    """Between two sets of log-likelihoods (units x points), on the scale of the tolerance."""
    return float(np.abs(values - others).mean() * np.sqrt(len(values)))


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
        interpolation.prepare(len(weights))
        self._partition = connected_units(self._latent)
        super().__init__(equations, np.ones(self._partition.size))
        self.units = self._partition.row_codes
        self._importance_draws = 0  # behind every value and gradient
        self._follows_points = False  # whether each point has a proposal of its own
        self._steps = difference_steps(self.layout, self.layout.start)
        self._anchor: Array | None = None  # the point that the importance sampler suits
        self._last_mode = np.zeros((self._latent.size, 1))  # where the next search starts

    @cached_property
    def _importance(self) -> ImportanceSampler:
        sampler = ImportanceSampler(self._joint, self._partition)
        if self._anchor is None:
            return sampler
        with np.errstate(all="ignore"):
            modes = self._modes(self._anchor[None])
            sampler = sampler.adapted(modes).limited(modes)
            return sampler.drifting(*self._nearby(modes, sampler.node_count))

    def _importance_at(self, modes: Modes) -> ImportanceSampler:
        return self._importance.following(modes) if self._follows_points else self._importance

    def _nearby(self, modes: Modes, nodes: int) -> tuple[Iterator[Modes], Array]:
        """In chunks, the modes at a point and a small step along each parameter; and the steps."""
        (point,) = modes.points
        steps = difference_steps(self.layout, point, _HESSIAN_STEP)
        points = point + np.vstack([np.zeros(len(point)), np.diag(steps)])
        chunks = self._chunks(points, nodes)
        return (self._joint.modes_near(modes, chunk) for chunk in chunks), steps

    @property
    def _node_count(self) -> int:
        return self._importance.node_count if self._importance_draws else 1

    def _chunks(self, points: Array, nodes: int = 1) -> list[Array]:
        by_rows = 4 * CELLS // (nodes * len(self.units))
        by_factors = 64 * CELLS // self._latent.cholesky.entries
        # The sparse factorisation gains much from taking several matrices at once.
        size = max(min(by_rows, by_factors), 4 // nodes, 1)
        return [points[span] for span in spans(len(points), size)]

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
    def _at_modes(self, modes: Modes, importance_draws: int) -> Array:
        joint = self._joint
        units = self._partition
        log_volumes = units.sum_entries @ joint.log_volume_ratios(modes)
        if importance_draws:
            estimate = self._importance_at(modes).estimate(modes, importance_draws)
            return log_volumes + estimate.log_means
        log_likelihoods = units.sum_rows @ joint.by_row(modes.given, modes.x)
        log_priors = units.sum_entries @ joint.by_entry(modes.given, modes.x)
        return log_volumes + (log_likelihoods + log_priors)

    def _by_unit(self, points: Array) -> Array:
        """The log-likelihoods (units x points)."""
        draws = self._importance_draws
        chunks = self._chunks(points, self._node_count)
        return np.hstack([self._at_modes(self._modes(chunk), draws) for chunk in chunks])

    def total(self, points: Array) -> Array:
        return self._by_unit(points).sum(axis=0)

    def pointwise(self, points: Array) -> Iterator[tuple[slice | Array, Array]]:
        yield slice(None), self._by_unit(points)

    def derivatives(self, point: Array) -> Derivatives:
        return self.weighted_derivatives(point, self.weights)

    @np.errstate(all="ignore")
    def weighted_derivatives(self, point: Array, weights: Array) -> Derivatives:
        """The Hessian is from differences of the gradient, with a smaller importance sample."""
        modes = self._modes(point[None])
        if not np.isfinite(modes.factors).all() or not np.isfinite(modes.value[0]):
            return -np.inf, np.zeros(len(point)), np.full((len(point), len(point)), np.nan)
        nearby, steps = self._nearby(modes, self._node_count)
        draws = self._importance_draws
        if draws:
            draws = self._importance.draws_for_a_hessian(draws)
        by_chunk = [self._with_gradients(chunk, draws, weights) for chunk in nearby]
        values, gradients = map(np.hstack, zip(*by_chunk, strict=True))
        hessian = (gradients[:, 1:] - gradients[:, :1]) / steps
        if draws < self._importance_draws:
            draws = self._importance_draws
            values, gradients = self._with_gradients(modes, draws, weights)
        return float(values[0]), gradients[:, 0], (hessian + hessian.T) / 2

    def _with_gradients(
        self, modes: Modes, importance_draws: int, weights: Array
    ) -> tuple[Array, Array]:
        """The weighted totals, and their gradients (parameters x points)."""
        hyperparameters = {p.key for p in self.equations.blocks.hyperparameters}
        units = natural_units(self.layout, modes.points[0])
        row_units = {key: unit for key, unit in units.items() if key not in hyperparameters}
        entry_weights = weights[self._partition.entry_codes, None]
        gradient = Gradient(self._joint, modes, row_units, entry_weights)
        if importance_draws:
            sampler = self._importance_at(modes)
            log_means = sampler.differentiate(modes, importance_draws, weights, gradient)
            values = log_means + self._partition.sum_entries @ self._joint.log_volume_ratios(modes)
        else:
            row_weights = np.repeat(weights[self.units, None], len(modes.points), axis=1)
            gradient.add_density(modes.given, modes.x, row_weights, entry_weights)
            values = self._at_modes(modes, 0)
        return weights @ values, gradient.finish()

    def scores(self, point: Array) -> Array:
        self._require_units_for_a_sandwich()
        return unit_gradients(self._by_unit, point, self._steps)

    # Accuracy

    def tuned(self, points: Array, tolerance: float) -> Self:
        """Its correction will suit the first point. A copy keeps its last mode to itself."""
        other = copy.copy(self)
        other._anchor = points[0]
        vars(other).pop("_importance", None)
        return other

    def fresh(self) -> Self:
        other = copy.copy(self)
        other._last_mode = np.zeros_like(self._last_mode)
        return other

    def _with_importance_draws(self, count: int) -> Self:
        if self._joint.is_normal:  # and so the method is exact
            return self
        other = copy.copy(self)
        other._importance_draws = count
        return other

    def _corrected_by(self, sampler: ImportanceSampler, draws: int, follows_points: bool) -> Self:
        other = self._with_importance_draws(draws)
        other._importance = sampler
        other._follows_points = follows_points
        other.nodes = sampler.node_count * draws
        return other

    def _sampler_for(self, points: Array) -> tuple[ImportanceSampler, float]:
        """One whose rule agrees with the next at the `points`, and the last such difference."""

        def values_by(sampler: ImportanceSampler) -> Array:
            return self._corrected_by(sampler, _DRAWS_FOR_A_POSTERIOR[0], True)._by_unit(points)

        sampler = ImportanceSampler(self._joint, self._partition).adapted(self._modes(points[:1]))
        values = values_by(sampler)
        error = 0.0
        while finer := sampler.finer():
            finer_values = values_by(finer)
            error = _discrepancy(values, finer_values)
            if error < _POSTERIOR_TOLERANCE:
                break
            sampler = finer
            values = finer_values
        return sampler, error

    @np.errstate(all="ignore")
    def accurate_at(self, draws: Array, total_error: float = 0.0) -> Self:
        """With the cheapest correction that agrees with a dearer one, at typical and far draws.

        Under heavy censoring the marginal mode lies SDs from the joint one, by an amount that
        varies over the posterior. No single proposal then serves all draws.
        """
        if self._joint.is_normal:
            return self
        points = np.vstack([np.median(draws, axis=0), self.layout.extremes(draws)])
        sampler, rule_error = self._sampler_for(points)
        *fewer, most = _DRAWS_FOR_A_POSTERIOR
        best = self._corrected_by(sampler, most, True)
        standard = best._by_unit(points)
        for count, follows_points in [(fewer[0], False), *((count, True) for count in fewer)]:
            cheaper = self._corrected_by(sampler, count, follows_points)
            sampling_error = _discrepancy(cheaper._by_unit(points), standard)
            if sampling_error < _POSTERIOR_TOLERANCE:
                best = cheaper
                break
        best.error = max(rule_error, sampling_error, self.error)
        return best

    def corrected(self) -> Self:
        return self._with_importance_draws(_DRAWS_FOR_A_MAXIMUM)

    @np.errstate(all="ignore")
    def effective_share(self, point: Array) -> float:
        if not self._importance_draws:
            return 1.0
        modes = self._modes(point[None])
        return self._importance_at(modes).estimate(modes, self._importance_draws).effective_share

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
