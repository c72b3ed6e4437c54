"""The steps: the coefficients, the constants with those integrated out, and the cells."""

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.errors.serial import Serial
from bayestobit.blocks.errors.unstructured import Unstructured
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.chain_loops import restore
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.newton import Optimum
from bayestobit.sampling.chains import chain_count
from bayestobit.sampling.correlated.cells import Cells
from bayestobit.sampling.correlated.effects_covariance import FEWEST_EFFECTS, EffectsCovariance
from bayestobit.sampling.correlated.precision import Precision
from bayestobit.sampling.correlated.regression import Conditional, Regression
from bayestobit.sampling.correlated.serial import SerialPrecision
from bayestobit.sampling.correlated.stretching import Stretches
from bayestobit.sampling.correlated.unstructured import UnstructuredPrecision
from bayestobit.sampling.correlated.walk import Walk
from bayestobit.sampling.run import Request
from bayestobit.sampling.settling import thinning_once_settled
from bayestobit.sampling.target import Target

# More chains share the fixed cost of a step, but each has to warm up.
_ENTRIES_IN_ALL_CHAINS = 24_000
_FEWEST_CHAINS = 8
_MOST_CHAINS = 32
_JITTER = 0.3  # of the constants' starts, on their link scales
_APART = 1.0  # the starts of the groups' log SDs, either way
_ROUGH_STEPS = 100


class Chains:
    """The `MarkovChains` of a posterior with correlated errors."""

    kind = "a Gibbs"
    most_thinning = 200

    def __init__(self, target: Target, request: Request):
        family = target.family
        assert family.dependence
        entries = family.dependence.entries
        self._layout = family.layout
        self._prior = target.prior
        self._rng = request.rng
        wanted = np.clip(_ENTRIES_IN_ALL_CHAINS // len(entries.rows), _FEWEST_CHAINS, _MOST_CHAINS)
        self.count = chain_count(request, int(wanted))
        self._points = self._starts()

        self._precision: Precision
        match family.dependence.covariance:
            case Serial() as covariance:
                self._precision = SerialPrecision(covariance, entries)
            case Unstructured() as covariance:
                self._precision = UnstructuredPrecision(
                    covariance, entries, target.prior, self._points
                )
        self._regression = Regression(family, entries, self._precision, target.prior)
        self._cells = Cells(self._precision, *self._regression.ends, self.count)
        self._stretches = None
        if isinstance(self._precision, UnstructuredPrecision):
            equations = self._precision.equations
            self._stretches = Stretches(self._layout, entries.keys, equations, self._regression)
        self._x = np.zeros((self._regression.latent.size, self.count))
        self._log_prior_ratio = np.full(self.count, -np.inf)  # so the first draw is taken

        walked = [*self._precision.walked, *family.blocks.hyperparameters]
        self._is_walked = self._layout.mask(lambda p: p in walked)
        self._walk = Walk(self._points[:, self._is_walked])
        self._is_learning = True
        self._of_effects = [
            EffectsCovariance(block, component, at, target.prior)
            for block, at in self._regression.latent.at.items()
            for component in block.components
            if component.covariance.size >= FEWEST_EFFECTS
        ]

    def _starts(self) -> Array:
        layout = self._layout
        start = self._prior.feasible(layout.start)
        noise = self._rng.standard_normal((self.count, layout.size))
        points = start + _JITTER * noise * layout.mask(lambda p: not p.design)
        signs = (-1.0) ** np.arange(self.count)
        points += _APART * np.outer(signs, layout.mask(lambda p: p.role == "sigma_group"))
        return np.where(np.isfinite(self._prior.log_density(points))[:, None], points, start)

    def _given(self, points: Array) -> Conditional:
        given = self._regression.given(self._layout.constants(points), self._cells)
        if self._is_walked.any():
            given.log_marginal[:] += self._prior.log_density_of_constants(points, self._is_walked)
        return given

    def step(self) -> Array:
        given = self._given(self._points)
        self._offer_coefficients(given, 0.0)
        if self._is_walked.any():
            given, _ = self._offer_constants(given, is_independent=True)
            given, moved = self._offer_constants(given, is_independent=False)
            if self._is_learning:
                self._walk.learn(self._points[:, self._is_walked], moved.mean())
        for covariance in self._of_effects:
            covariance.update(self._points, self._x, self._rng)
        residuals = self._cells.values - self._regression.design @ self._x
        self._cells.draw(residuals, given.table, self._rng)
        if self._stretches:
            self._offer_stretch(residuals, given.table)
        self._precision.update(residuals, self._rng)
        self._precision.loosen(self._cells.values, residuals, self._regression.ends, self._rng)
        return np.ones(self.count, dtype=bool)

    def _offer_coefficients(self, given: Conditional, log_ratio: Array | float) -> Array:
        """Draws from their normal law, with the rest of a Metropolis ratio. Says which moved."""
        x = self._regression.draw(given, self._rng)
        log_prior_ratio = self._regression.log_prior_ratio(self._points, x)
        moved = accepts(log_ratio + log_prior_ratio - self._log_prior_ratio, self._rng)
        moved |= np.isinf(self._log_prior_ratio) & np.isfinite(log_ratio + x[-1])
        self._x[:, moved] = x[:, moved]
        self._log_prior_ratio[moved] = log_prior_ratio[moved]
        return moved

    def _offer_stretch(self, residuals: Array, table: Array) -> None:
        assert self._stretches and isinstance(self._precision, UnstructuredPrecision)
        regression = self._regression
        offered = self._stretches.offered(self._cells, residuals, self._x, table, self._rng)
        log_prior_ratio = regression.log_prior_ratio(self._points, offered.x)
        log_ratio = regression.log_normal_prior(offered.x) - regression.log_normal_prior(self._x)
        log_ratio += log_prior_ratio - self._log_prior_ratio
        moved = self._precision.offer_stretch(offered.factors, log_ratio, self._rng)
        np.copyto(self._cells.values, offered.values, where=moved)
        np.copyto(residuals, offered.residuals, where=moved)
        np.copyto(self._x, offered.x, where=moved)
        np.copyto(self._log_prior_ratio, log_prior_ratio, where=moved)

    def _offer_constants(
        self, present: Conditional, is_independent: bool
    ) -> tuple[Conditional, Array]:
        """New walked constants, together with coefficients drawn given them."""
        propose = self._walk.independent if is_independent else self._walk.random_step
        points = self._points.copy()
        points[:, self._is_walked], log_ratio = propose(points[:, self._is_walked], self._rng)
        offered = self._given(points)
        log_ratio += offered.log_marginal - present.log_marginal
        moved = self._offer_coefficients(offered, log_ratio)
        self._points[moved] = points[moved]
        restore(list(offered), list(present), moved)
        return offered, moved

    def _present_points(self) -> Array:
        self._precision.record(self._points)
        return self._regression.with_fixed(self._points, self._x)

    def theta(self) -> Array:
        further = self._regression.latent.in_theta(self._x).T
        return self._layout.theta(np.hstack([self._present_points(), further]))

    def effects(self) -> Effects:
        return self._regression.latent.effects(self._x)

    def scales(self) -> dict[str, Array]:
        return {}

    def warm_up(self) -> int:
        thinning = thinning_once_settled(self, self._layout.size)
        self._is_learning = False
        return thinning

    def retune(self) -> None:
        """Nothing is tuned after the warm-up."""

    def optimum(self) -> Optimum:
        """Roughly the centre and the curvature of all parameters, from a short run."""
        path = []
        for _ in range(_ROUGH_STEPS):
            self.step()
            path.append(self._present_points())
        draws = np.vstack(path[_ROUGH_STEPS // 2 :])
        covariance = np.cov(draws.T)
        covariance += np.diag(0.01 * np.diag(covariance) + 1e-300)
        centre = self._prior.feasible(np.median(draws, axis=0))
        return Optimum(centre, 0.0, np.linalg.inv(covariance), True)
