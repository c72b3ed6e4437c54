"""Gibbs moves for one equation with normal errors, by data augmentation.

Given the censored outcomes, drawn from their truncated normals, the model is a linear one (Chib,
1992; Albert and Chib, 1993).
"""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.likelihood.repeated_rows import repeated_rows
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed, reseed
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.small_matrices import to_normal
from bayestobit.numerics.truncated_normal import draw_between
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.gibbs.base import GibbsChains
from bayestobit.sampling.gibbs.columns import FixedColumns
from bayestobit.sampling.gibbs.covariances import CovarianceState
from bayestobit.sampling.gibbs.effects import BlockState
from bayestobit.sampling.gibbs.joint_move import JointMove
from bayestobit.sampling.gibbs.local_scales import Quadratic, sweep
from bayestobit.sampling.gibbs.one_sided import one_sided
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target

# More chains share the fixed cost of a step, but each has to warm up. This many rows in all chains
# together make that cost small.
_ROWS_IN_ALL_CHAINS = 24_000
_FEWEST_CHAINS = 4
_MOST_CHAINS = 24
_APART = 1.5  # the starts of log SDs, either way
_JITTER = 0.3  # of the constants' starts, on their link scales
_SWEEPS_PER_JOINT_MOVE = 3  # which then take about as long as that move


class AugmentedChains(GibbsChains):
    """Attributes:
    coordinates: Of the fixed coefficients, as `FixedColumns` has them.
    residuals: Of the latent outcomes (chains x rows).
    """

    def __init__(self, target: Target, request: Request):
        family = target.family
        prior = target.prior
        rows = repeated_rows(family.sample.weights)
        assert rows is not None
        wanted = int(np.clip(_ROWS_IN_ALL_CHAINS // len(rows), _FEWEST_CHAINS, _MOST_CHAINS))
        start = prior.feasible(family.layout.start)
        super().__init__(target, request, wanted, start)
        self._theta = self._dispersed(start)
        self._is_sigma = self.layout.mask(lambda p: p.key == "scale")
        self._columns = FixedColumns(prior, self.covered, rows, float(self._sigma().mean()))
        self._free = self._columns.free.shape[1]
        self._at = self.layout.slices["location"]
        self.coordinates = np.linalg.solve(
            self._columns.to_theta, self._theta[:, self._at].T
        ).T.copy()
        if self.local:  # sparse chains find the large coefficients faster than dense ones the small
            self.coordinates[:, self._free :] = 0
        self._free_gram = self._columns.free.T @ self._columns.free
        self._covered_gram = self._columns.covered.T @ self._columns.covered
        self._start_latent_outcomes(rows)
        defaults = JointPrior(self.layout, None, prior.defaults)
        self._blocks = [BlockState(b, rows, self._columns.free, self.count) for b in family.blocks]
        self._covariances = {
            state: [
                CovarianceState(state, c, prior, defaults, self._theta)
                for c in state.block.components
            ]
            for state in self._blocks
        }
        self._joint_move = None
        if one_sided(family, rows):
            self._joint_move = JointMove(self._columns.free, self._blocks, rows, self._hidden[0])

    def _dispersed(self, start: Array) -> Array:
        """Comparisons within groups and between them may each have a mode. So chains start in turn
        near either, and the convergence check fails if they stay apart.
        """
        is_constant = self.layout.mask(lambda p: not p.design)
        points = start + _JITTER * is_constant * self.rng.standard_normal((self.count, len(start)))
        if self.family.groupings:
            is_sd = self.layout.mask(lambda p: p.role == "sigma_group")
            points[0::2] -= _APART * is_sd
            points[1::2] += _APART * (1.0 * is_sd - self.layout.mask(lambda p: p.key == "scale"))
        is_possible = np.isfinite(self.prior.log_density(points))
        return self.layout.theta(np.where(is_possible[:, None], points, start))

    def _start_latent_outcomes(self, rows: Array) -> None:
        shift = self.layout.designs["location"].shift
        low, high = ((end - shift)[rows] for end in self.family.observed.ends)
        fitted = self.coordinates @ np.hstack([self._columns.free, self._columns.covered]).T
        latent = np.clip(fitted, low, high)
        self.residuals = latent - fitted
        hidden = np.flatnonzero(low < high)
        self._hidden = (
            hidden.astype(np.uint32),
            low[hidden],
            high[hidden],
            np.ascontiguousarray(latent[:, hidden]),
        )

    def _sigma(self) -> Array:
        """That of a probit is 1."""
        return np.exp(self._theta[:, self._is_sigma].sum(axis=1))

    def _prior_gaps(self) -> Array:
        return self.coordinates @ self._columns.loads - self._columns.targets

    def step(self) -> Array:
        if self._joint_move:
            self._move_jointly(self._joint_move)
        for _ in range(_SWEEPS_PER_JOINT_MOVE if self._joint_move else 1):
            self._sweep()
        return np.ones(self.count, dtype=bool)

    def _move_jointly(self, move: JointMove) -> None:
        _, low, high, latent = self._hidden
        room = (low - latent, high - latent)
        change = move.update(self.residuals, self._sigma(), self._free_prior(), room, self.rng)
        self.coordinates[:, : self._free] += change

    def _free_prior(self) -> tuple[Array, Array]:
        """The precision of the free coefficients' prior, and its gradient."""
        loads = self._columns.loads[: self._free]
        return loads @ loads.T, -self._prior_gaps() @ loads.T

    def _sweep(self) -> None:
        sigma = self._sigma()
        weights = sigma**-2
        _draw_hidden(*self._hidden, self.residuals, sigma, new_seed(self.rng))
        if self.local:
            self._update_covered(weights)
        for state in self._blocks:
            self._update_free(weights, state)
            for covariance in self._covariances[state]:
                covariance.update(weights, self.rng)
            state.update_residuals(self.residuals)
        if not self._blocks:
            self._update_free(weights, None)
        if self._is_sigma.any():
            self._update_sigma()

    def _update_free(self, weights: Array, state: BlockState | None) -> None:
        """Jointly with one block's coefficients, if there is one."""
        columns = self._columns.free
        prior_precision, prior_gradient = self._free_prior()
        gradient = weights[:, None] * (self.residuals @ columns) + prior_gradient
        precision = weights[:, None, None] * self._free_gram + prior_precision
        if state:
            lost_precision, lost_gradient = state.eliminate(self.residuals, weights)
            precision -= lost_precision
            gradient -= lost_gradient
        change = _to_normals(precision, gradient, self.rng.standard_normal(gradient.shape))
        if state:
            state.draw(change, self.rng)
        self.coordinates[:, : self._free] += change
        self.residuals -= change @ columns.T

    def _update_covered(self, weights: Array) -> None:
        columns = self._columns.covered
        loads = self._columns.loads[self._free :]
        scores = self.residuals @ columns
        quadratic = Quadratic(self._covered_gram, weights, scores, loads, self._prior_gaps())
        coefficients = self.coordinates[:, self._free :].copy()
        for scales, at in self.local:
            order = np.arange(at.stop - at.start)
            scales.adopt(sweep(quadratic, coefficients, scales, at, self._theta, order, self.rng))
            conditional = _Conditional(quadratic, coefficients[:, at], self._theta, at, self.rng)
            scales.update_shared(conditional, self.rng)
        self.residuals -= (coefficients - self.coordinates[:, self._free :]) @ columns.T
        self.coordinates[:, self._free :] = coefficients

    def _update_sigma(self) -> None:
        """Proposed as under a flat prior on its logarithm, and accepted by the real priors."""
        squares = np.vecdot(self.residuals, self.residuals)
        chi_squares = self.rng.chisquare(self.residuals.shape[1], self.count)
        tried = self._theta.copy()
        tried[:, self._is_sigma] = np.log(squares / chi_squares)[:, None] / 2
        both = self.prior.log_density_of_constants(np.vstack([tried, self._theta]), self._is_sigma)
        log_ratio = both[: self.count] - both[self.count :]
        if self.reads:
            coefficients = self.coordinates[:, self._free :]
            log_ratio += self.log_local_priors(coefficients, tried)
            log_ratio -= self.log_local_priors(coefficients, self._theta)
        moved = accepts(log_ratio, self.rng)
        self._theta[moved] = tried[moved]

    def theta(self) -> Array:
        self._theta[:, self._at] = self.coordinates @ self._columns.to_theta.T
        for covariances in self._covariances.values():
            for covariance in covariances:
                self._theta[:, covariance.at] = covariance.hyperparameters()
        kept = (state.values[:, 0] for state in self._blocks if not state.block.grouping)
        return np.hstack([self._theta, *kept])

    def effects(self) -> Effects:
        return {
            grouping: (state.values @ state.block.uncentring.T).T
            for state in self._blocks
            if (grouping := state.block.grouping)
        }


class _Conditional(NamedTuple):
    quadratic: Quadratic
    coefficients: Array
    theta: Array
    at: slice
    rng: np.random.Generator

    @property
    def standard_errors(self) -> Array:
        return np.outer(self.quadratic.weights, np.diag(self.quadratic.gram)[self.at]) ** -0.5

    def offer(self, change: Array, log_prior_ratio: Array) -> Array:
        moved = accepts(self.quadratic.gain(change, self.at) + log_prior_ratio, self.rng)
        change = np.where(moved[:, None], change, 0.0)
        self.coefficients[:] += change
        self.quadratic.follow(change, self.at)
        return moved


@compiled
def _draw_hidden(
    rows: Array,
    low: Array,
    high: Array,
    latent: Array,
    residuals: Array,
    sigma: Array,
    seed: int,
) -> None:
    """The `latent` outcomes of the `rows` that show only a range, and their residuals."""
    reseed(seed)
    for chain in range(len(sigma)):
        inverse = 1 / sigma[chain]
        for i in range(len(rows)):
            row = rows[i]
            mean = latent[chain, i] - residuals[chain, row]
            z = draw_between((low[i] - mean) * inverse, (high[i] - mean) * inverse)
            residuals[chain, row] = sigma[chain] * z
            latent[chain, i] = mean + sigma[chain] * z


@compiled
def _to_normals(precision: Array, gradient: Array, noise: Array) -> Array:
    for chain in range(len(gradient)):
        to_normal(precision[chain], gradient[chain], noise[chain], gradient.shape[1])
    return gradient
