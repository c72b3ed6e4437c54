"""Gibbs moves on a Gaussian approximation of the likelihood, corrected by a Metropolis step.

A sweep in random order is reversible. Accepting it by the exact density over the approximate one
therefore leaves the posterior stationary (the surrogate transitions of Liu, 2001).
"""

from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.pieces import add_up
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.newton import Derivatives, inverse_root, maximise
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.gibbs.base import GibbsChains
from bayestobit.sampling.gibbs.domain import t_priors
from bayestobit.sampling.gibbs.local_scales import Quadratic, sweep
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target

_CHAINS = 32
_MATCHED = 8  # chains whose derivatives are averaged
_ROUNDS = 4
_STEPS = 10
_LEAST_ACCEPTANCE = 0.3  # below it, a move renews a smaller share of the parameters
_LEAST_SHARE = 0.05


class ApproximatedChains(GibbsChains):
    def __init__(self, target: Target, request: Request):
        family = target.family
        prior = target.prior
        layout = family.layout
        self._likelihood = family.likelihood
        start = self._start(prior.with_defaults_at(t_priors(prior)))
        super().__init__(target, request, _CHAINS, start)
        self._wide = prior.with_defaults_at(self.covered)
        self._is_uncovered = ~np.isin(np.arange(layout.size), self.covered)
        self._rows = layout.to_theta[self.covered]
        self.points = np.tile(start, (self.count, 1))
        self._share = 1.0

    def _derivatives(self, prior: JointPrior, point: Array) -> Derivatives:
        return add_up(part.derivatives(point) for part in (self._likelihood, prior))

    def _start(self, prior: JointPrior) -> Array:
        layout = prior.layout
        start = prior.feasible(layout.start)
        mode = maximise(
            lambda x: self._derivatives(prior, x), start, None, layout.bounds, None, 0.1, 40
        )
        return mode.point

    def theta(self) -> Array:
        return self.layout.theta(self.points)

    def _match(self) -> None:
        """To the mean slope and curvature at some chains, under wide priors in place of the local.

        At the chains' mean point alone, sigma would seem too small.
        """
        some = self.points[:_MATCHED]
        _, gradient, hessian = add_up(self._derivatives(self._wide, point) for point in some)
        self._root = inverse_root(-hessian / len(some))
        self._whiten = np.linalg.inv(self._root)
        self._mean = some.mean(axis=0) + self._root @ (gradient @ self._root) / len(some)
        self._reference = np.tile(self.layout.theta(some.mean(axis=0)), (self.count, 1))
        loads = self._rows @ self._root
        inverse = inverse_root(loads @ loads.T)
        self.precision = inverse @ inverse.T
        # How points move with the covered coefficients, by the regression on these.
        self.follows = self.precision @ loads @ self._root.T
        self._exact = self.log_density(self.points)

    def log_density(self, points: Array) -> Array:
        """The exact one, without the covered coefficients' priors."""
        total = self._likelihood.total(points) + self.prior.log_density(points, self._is_uncovered)
        return np.nan_to_num(total, nan=-np.inf)

    def _log_approximation(self, points: Array) -> Array:
        z = (points - self._mean) @ self._whiten.T
        return -np.vecdot(z, z) / 2

    def _local_excess(self, points: Array) -> Array:
        """Sweeps hold the local priors at a reference value of the other parameters."""
        coefficients = points @ self._rows.T
        exact = self.log_local_priors(coefficients, self.layout.theta(points))
        return exact - self.log_local_priors(coefficients, self._reference)

    def _renewed(self, coefficients: Array) -> Array:
        """Points that have these coefficients, and whose other parts take a Crank-Nicolson step."""
        noise = self.rng.standard_normal(self.points.shape) @ self._root.T
        gaps = np.sqrt(1 - self._share) * (self.points - self._mean)
        points = self._mean + gaps + np.sqrt(self._share) * noise
        return points + (coefficients - points @ self._rows.T) @ self.follows

    def _move(self, number: int, is_corrected: bool = True) -> Array:
        """A sweep of one block's scales. Returns which chains took it."""
        scales, at = self.local[number]
        coefficients = self.points @ self._rows.T
        scores = (self._rows @ self._mean - coefficients) @ self.precision
        no_loads = np.zeros((len(self.covered), 0))
        quadratic = Quadratic(
            self.precision, np.ones(self.count), scores, no_loads, scores[:, :0].copy()
        )
        order = self.rng.permutation(at.stop - at.start)
        order = order[: int(np.ceil(self._share * len(order)))]
        before = (
            self._exact - self._log_approximation(self.points) + self._local_excess(self.points)
        )
        chosen = sweep(quadratic, coefficients, scales, at, self._reference, order, self.rng)
        scales.adopt(chosen)
        tried = self._renewed(coefficients)
        exact = self.log_density(tried)
        after = exact - self._log_approximation(tried) + self._local_excess(tried)
        moved = accepts(after - before, self.rng) if is_corrected else np.isfinite(after)
        scales.adopt(chosen * moved[:, None])
        self.take(tried, exact, moved)
        return moved

    def take(self, points: Array, exact: Array, moved: Array) -> None:
        self.points[moved] = points[moved]
        self._exact[moved] = exact[moved]

    def step(self) -> Array:
        moves = [self._move(number) for number in range(len(self.local))]
        for scales, at in self.local:
            scales.update_shared(_Conditional(self, at, self._exact), self.rng)
        return np.any(moves, axis=0)

    def warm_up(self) -> int:
        self._match()
        for _ in range(2):  # to where the priors want the chains, before any correction
            for _ in range(_STEPS):
                for number in range(len(self.local)):
                    self._move(number, is_corrected=False)
            self._match()
        for _ in range(_ROUNDS):
            acceptance = np.mean([self.step() for _ in range(_STEPS)])
            if acceptance < _LEAST_ACCEPTANCE:
                self._share = max(self._share * max(acceptance / 0.5, 0.3), _LEAST_SHARE)
            self._match()
        return super().warm_up()


class _Conditional(NamedTuple):
    chains: ApproximatedChains
    at: slice
    exact: Array

    @property
    def theta(self) -> Array:
        return self.chains.theta()

    @property
    def coefficients(self) -> Array:
        return self.theta[:, self.chains.covered[self.at]]

    @property
    def standard_errors(self) -> Array:
        return np.diag(self.chains.precision)[self.at] ** -0.5

    def offer(self, change: Array, log_prior_ratio: Array) -> Array:
        chains = self.chains
        moves = change @ chains.follows[self.at]
        for key in chains.reads:  # the typical log sigma, which the prior ratio takes as given
            moves[:, chains.layout.slices[key].start] = 0
        tried = chains.points + moves
        exact = chains.log_density(tried)
        moved = accepts(exact - self.exact + log_prior_ratio, chains.rng)
        chains.take(tried, exact, moved)
        return moved
