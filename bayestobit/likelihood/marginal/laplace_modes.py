"""The joint density of the rows and the latent vector x, and its mode at each of many points.

Arrays are entries x points.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.latent import LatentPrior, LatentVector
from bayestobit.likelihood.pieces import bind
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Pair, value_of

_MOST_STEPS = 200
_MOST_BACKTRACKS = 20
_ROUNDING = 1e-9  # of the log density, relative to it
# Of the squared Newton decrement, for each entry of x. It is this tight because the likelihood's
# derivatives are differences of its values.
_TOLERANCE = 1e-16
_CURVATURE_FLOOR = 1e-3  # of the rows' mean, where some bend the wrong way


class Conditioned(NamedTuple):
    """What the parameters decide of the joint density."""

    prior: LatentPrior
    bases: list[Predictors]  # each term's predictors, without the latent vector


class Modes(NamedTuple):
    """The normal approximation of the latent vector's posterior, at each point."""

    x: Array
    factors: Array  # Cholesky's, of the curvature
    value: Array  # of the log joint density, without its constants
    given: Conditioned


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
        self._fixed_designs = []
        for term in terms:
            designs = bind(equations, term, weights).designs
            self._fixed_designs.append({k: m for k, m in designs.items() if k not in integrated})
        pairs: set[Pair] = set()
        for rows in self.latent.rows:
            pairs.update(itertools.combinations_with_replacement(sorted(rows.designs), 2))
        self._outer_products = {pair: self._outer_product(*pair) for pair in sorted(pairs)}

    def _outer_product(self, first: str, second: str) -> Any:
        """The sparse map from the rows' curvatures in two equations to the curvature's entries."""
        cholesky = self.latent.cholesky
        left = self.latent.designs[first].tocoo()
        right = self.latent.designs[second]
        # Pair each nonzero of `left` with each nonzero in the same row of `right`.
        partners = np.diff(right.indptr)[left.row]
        in_left = np.repeat(np.arange(left.nnz), partners)
        shifts = right.indptr[left.row] - np.cumsum(partners) + partners
        in_right = np.arange(len(in_left)) + np.repeat(shifts, partners)
        if first == second:  # each pair comes twice, and only the lower triangle is stored
            is_lower = left.col[in_left] >= right.indices[in_right]
            in_left = in_left[is_lower]
            in_right = in_right[is_lower]
        rows = left.row[in_left]
        entries = cholesky.position(left.col[in_left], right.indices[in_right])
        values = left.data[in_left] * right.data[in_right] * self._weights[rows]
        return sparse.csr_array((values, (entries, rows)), (cholesky.entries, len(self._weights)))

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

    # Modes

    def _derivatives(self, given: Conditioned, x: Array) -> tuple[Array, Array, Array]:
        """The log density, its gradient, and its curvature as the values of a Cholesky pattern."""
        latent = self.latent
        count = x.shape[1]
        gradient = -latent.precision_times(given.prior, x)
        value = (x * gradient).sum(axis=0) / 2
        # A row's terms are added up first, since a truncation's bends the other way.
        by_row = {pair: np.zeros((len(self._weights), count)) for pair in self._outer_products}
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
        curvature = self._curvature(by_row, count)
        latent.add_precision(given.prior, curvature)
        return value, gradient, curvature

    def _curvature(self, second_derivatives: dict[Pair, Array], count: int) -> Array:
        """Minus the rows' Hessian, made positive. An outlier under t errors bends the wrong way."""
        curvature = np.zeros((self.latent.cholesky.entries, count))
        for (first, second), by_row in second_derivatives.items():
            outer_product = self._outer_products[first, second]
            if first == second:
                floor = _CURVATURE_FLOOR * by_row.mean(axis=0) if by_row.max() > 0 else 0
                curvature += outer_product @ np.hypot(by_row, floor)
            elif not self._has_scale_effects:
                curvature -= outer_product @ by_row
        return curvature

    @np.errstate(all="ignore")
    def modes(self, points: Array, start: Array) -> Modes:
        """By damped Newton steps from the one column `start`, at all `points` at once."""
        cholesky = self.latent.cholesky
        given = Conditioned(
            prior=self.latent.prior(self._equations.layout.constants(points)),
            bases=[self._equations.evaluate(points, designs) for designs in self._fixed_designs],
        )
        tolerance = _TOLERANCE * self.latent.size + 1e-14
        x = np.repeat(start, len(points), axis=1)
        damping = np.ones(len(points))
        value, gradient, factors = self._derivatives(given, x)
        cholesky.factorise(factors)
        for _ in range(_MOST_STEPS):
            whitened = cholesky.forward(factors, gradient.copy())
            if not np.nanmax((whitened**2).sum(axis=0), initial=0) > tolerance:
                break
            step = cholesky.backward(factors, whitened)
            for _ in range(_MOST_BACKTRACKS):
                trial_value, gradient, factors = self._derivatives(given, x + step * damping)
                is_worse = ~(trial_value >= value - _ROUNDING * np.abs(value)) & np.isfinite(value)
                if not is_worse.any():
                    break
                damping = np.where(is_worse, damping / 3, damping)
            cholesky.factorise(factors)
            x = x + step * damping
            value = trial_value
            damping = np.minimum(2 * damping, 1)
        return Modes(x, factors, value, given)
