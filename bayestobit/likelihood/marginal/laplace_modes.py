"""The joint density of the rows and the latent vector x, and its mode at each of many points.

Arrays are entries x points.
"""

import itertools
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.latent import LatentPrior, LatentVector
from bayestobit.likelihood.marginal.laplace_products import OuterProducts
from bayestobit.likelihood.pieces import bind
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Pair, value_of
from bayestobit.numerics.conjugate_gradients import solve_by_conjugate_gradients

_MOST_STEPS = 200
_MOST_BACKTRACKS = 20
_ROUNDING = 1e-9  # of the log density, relative to it
# Of the squared Newton decrement, for each entry of x. It is this tight because the units'
# scores are differences of their values.
_TOLERANCE = 1e-16
_SOLVED = 1e-22  # the squared relative residual at which conjugate gradients stop
_CURVATURE_FLOOR = 1e-3  # of the rows' mean, where some bend the wrong way


class Conditioned(NamedTuple):
    """What the parameters decide of the joint density."""

    prior: LatentPrior
    bases: list[Predictors]  # each term's predictors, without the latent vector

    def repeated(self, times: int) -> "Conditioned":
        """For columns that run through the points so many `times`."""
        prior = self.prior._replace(precisions=[np.tile(p, times) for p in self.prior.precisions])
        bases = [{key: np.tile(p, times) for key, p in base.items()} for base in self.bases]
        return Conditioned(prior, bases)


class Modes(NamedTuple):
    """The normal approximation of the latent vector's posterior, at each point."""

    points: Array
    x: Array
    factors: Array  # Cholesky's, of the curvature
    value: Array  # of the log joint density, without its constants
    given: Conditioned
    second_derivatives: dict[Pair, Array]  # of each row, in the equations that x moves


def curvature_floor(second_derivatives: Array) -> float:
    """The share of the rows' mean curvature that each has at least."""
    return _CURVATURE_FLOOR if second_derivatives.max() > 0 else 0.0


class JointDensity:
    """The density of the rows and the coefficients of the `blocks`."""

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None,
        blocks: Blocks,
    ):
        self.latent = LatentVector(equations.layout, terms, weights, blocks, with_fixed=False)
        self._equations = equations
        self._weights = weights
        self._weighted_offset = np.zeros(len(weights)) if offset is None else weights * offset
        # With effects on the scale, the full Hessian need not be negative definite.
        self._has_scale_effects = "scale" in self.latent.designs
        self.is_normal = all(term.normal for term in terms) and not self._has_scale_effects
        integrated = {block.name for block in blocks.in_theta}
        self.fixed_designs = []  # of each term
        for term in terms:
            designs = bind(equations, term, weights).designs
            self.fixed_designs.append({k: m for k, m in designs.items() if k not in integrated})
        pairs: set[Pair] = set()
        for rows in self.latent.rows:
            pairs.update(itertools.combinations_with_replacement(sorted(rows.designs), 2))
        self._pairs = sorted(pairs)
        self.outer_products = {
            (first, second): OuterProducts(self.latent, (first, second), weights)
            for first, second in self._pairs
            if first == second or not self._has_scale_effects
        }

    def given(self, points: Array) -> Conditioned:
        return Conditioned(
            prior=self.latent.prior(self._equations.layout.constants(points)),
            bases=[self._equations.evaluate(points, designs) for designs in self.fixed_designs],
        )

    # Values

    def by_row(self, given: Conditioned, x: Array) -> Array:
        """Each row's weighted log-likelihood."""
        values = np.repeat(self._weighted_offset[:, None], x.shape[1], axis=1)
        for rows, base in zip(self.latent.rows, given.bases, strict=True):
            values[rows.term.rows] += rows.weights[:, None] * self.latent.evaluate(rows, base, x, 0)
        return values

    def by_entry(self, given: Conditioned, x: Array) -> Array:
        """Each entry's part of the prior's exponent."""
        return -x * self.latent.precision_times(given.prior, x) / 2

    def log_volume_ratios(self, modes: Modes) -> Array:
        """Each entry's part of half the log of det(posterior covariance) / det(prior's)."""
        by_block = zip(self.latent.blocks, modes.given.prior.log_sds, strict=True)
        prior_log_sds = np.vstack([np.tile(sds, (block.level_count, 1)) for block, sds in by_block])
        return -(prior_log_sds + np.log(modes.factors[self.latent.cholesky.diagonal]))

    def around(self, modes: Modes, z: Array) -> Array:
        """The x that has the standard normal coordinates `z`, which are overwritten."""
        return modes.x + self.latent.cholesky.backward(modes.factors, z)

    # Derivatives

    def row_slopes(
        self, given: Conditioned, x: Array, weights: Array, also: Collection[str] = ()
    ) -> list[dict[str, Array]]:
        """Each term's weighted derivatives in the equations that x moves, and `also` in others."""
        slopes = []
        for rows, base in zip(self.latent.rows, given.bases, strict=True):
            others = [key for key in also if key in base and key not in rows.designs]
            seeded = base | {key: ad.seed(key, base[key], 1) for key in others}
            by_key = ad.gradient_of(self.latent.evaluate(rows, seeded, x, 1))
            term_weights = rows.weights[:, None] * weights[rows.term.rows]
            slopes.append({key: term_weights * slope for key, slope in by_key.items()})
        return slopes

    def slopes_in_x(
        self, given: Conditioned, x: Array, row_slopes: list[dict[str, Array]], weights: Array
    ) -> Array:
        """The log density's gradient, with these `weights` on the entries' priors."""
        gradient = -weights * self.latent.precision_times(given.prior, x)
        for rows, slopes in zip(self.latent.rows, row_slopes, strict=True):
            for key, slope in slopes.items():
                if key in rows.transposed:
                    gradient += rows.transposed[key] @ slope
        return gradient

    def _derivatives(self, given: Conditioned, x: Array) -> tuple[Array, Array, dict[Pair, Array]]:
        """The log density, its gradient, and each row's second derivatives."""
        latent = self.latent
        count = x.shape[1]
        gradient = -latent.precision_times(given.prior, x)
        value = (x * gradient).sum(axis=0) / 2
        # A row's terms are added up first, since a truncation's bends the other way.
        by_row = {pair: np.zeros((len(self._weights), count)) for pair in self._pairs}
        for rows, base in zip(latent.rows, given.bases, strict=True):
            log_likelihoods = latent.evaluate(rows, base, x, 2)
            value = value + rows.weights @ value_of(log_likelihoods)
            if not rows.designs:
                continue
            for key, slope in ad.gradient_of(log_likelihoods).items():
                slopes = np.broadcast_to(slope, (len(rows.weights), count))
                gradient += rows.transposed[key] @ (rows.weights[:, None] * slopes)
            for pair, second_derivative in log_likelihoods.hess.items():
                by_row[pair][rows.term.rows] += second_derivative
        return value, gradient, by_row

    def factors(self, given: Conditioned, second_derivatives: dict[Pair, Array]) -> Array:
        """Of minus the Hessian, made positive. An outlier under t errors bends the wrong way."""
        count = given.prior.log_sds[0].shape[1]
        curvature = np.zeros((self.latent.cholesky.entries, count))
        for (first, second), products in self.outer_products.items():
            by_row = second_derivatives[first, second]
            if first != second:
                curvature -= products.to_entries(by_row)
            elif share := curvature_floor(by_row):
                curvature += products.to_entries(np.hypot(by_row, share * by_row.mean(axis=0)))
            else:
                curvature += products.to_entries(-by_row)
        self.latent.add_precision(given.prior, curvature)
        self.latent.cholesky.factorise(curvature)
        return curvature

    def _true_curvature_times(self, modes: Modes, x: Array) -> Array:
        designs = self.latent.designs
        product = self.latent.precision_times(modes.given.prior, x)
        for (first, second), by_row in modes.second_derivatives.items():
            weighted = self._weights[:, None] * by_row
            product -= designs[first].T @ (weighted * (designs[second] @ x))
            if first != second:
                product -= designs[second].T @ (weighted * (designs[first] @ x))
        return product

    def solve(self, modes: Modes, right: Array) -> Array:
        """Divide by minus the true Hessian.

        Where the factors are of another matrix, they precondition conjugate gradients.
        """
        cholesky = self.latent.cholesky

        def by_factors(columns: Array) -> Array:
            return cholesky.backward(modes.factors, cholesky.forward(modes.factors, columns.copy()))

        by_row = [modes.second_derivatives[key, key] for key in self.latent.designs]
        if not self._has_scale_effects and not any(map(curvature_floor, by_row)):
            return by_factors(right)
        times = partial(self._true_curvature_times, modes)
        return solve_by_conjugate_gradients(times, by_factors, right, _SOLVED, _MOST_STEPS)

    # Modes

    @np.errstate(all="ignore")
    def modes(self, points: Array, start: Array) -> Modes:
        """By damped Newton steps from the one column `start`, at all `points` at once."""
        cholesky = self.latent.cholesky
        given = self.given(points)
        tolerance = _TOLERANCE * self.latent.size + 1e-14
        x = np.repeat(start, len(points), axis=1)
        damping = np.ones(len(points))
        value, gradient, by_row = self._derivatives(given, x)
        factors = self.factors(given, by_row)
        for _ in range(_MOST_STEPS):
            whitened = cholesky.forward(factors, gradient.copy())
            if not np.nanmax((whitened**2).sum(axis=0), initial=0) > tolerance:
                break
            step = cholesky.backward(factors, whitened)
            for _ in range(_MOST_BACKTRACKS):
                trial_value, gradient, by_row = self._derivatives(given, x + step * damping)
                is_worse = ~(trial_value >= value - _ROUNDING * np.abs(value)) & np.isfinite(value)
                if not is_worse.any():
                    break
                damping = np.where(is_worse, damping / 3, damping)
            factors = self.factors(given, by_row)
            x = x + step * damping
            value = trial_value
            damping = np.minimum(2 * damping, 1)
        return Modes(points, x, factors, value, given, by_row)

    def modes_near(self, known: Modes, points: Array) -> Modes:
        """By one Newton step from a `known` point's, which errs by the distance squared."""
        count = len(points)
        given = self.given(points)
        x = np.repeat(known.x, count, axis=1)
        row_slopes = self.row_slopes(given, x, np.ones((len(self._weights), count)))
        gradient = self.slopes_in_x(given, x, row_slopes, np.ones(1))
        repeated = known._replace(
            factors=np.repeat(known.factors, count, axis=1), given=known.given.repeated(count)
        )
        x += self.solve(repeated, gradient)
        value, _, by_row = self._derivatives(given, x)
        return Modes(points, x, self.factors(given, by_row), value, given, by_row)
