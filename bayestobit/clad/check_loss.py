"""The check loss of a censored quantile (Powell, 1986), and the sandwich that calibrates it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayestobit.clad.information import Information
from bayestobit.clad.piecewise import PiecewiseLinear
from bayestobit.clad.simplex import descend, first_lowest
from bayestobit.numerics.autodiff import Array, Value, bell, value_of
from bayestobit.numerics.newton import Derivatives, maximise
from bayestobit.numerics.robust import median

_PILOT_ROWS = 1000  # the first search for the minimum uses no more, unless the terms are many
_FADE = 0.45  # typical residuals over which a row ceases to inform as it nears a limit
_FENCE = 4.0  # standard errors of a row's index, from the estimate to where the loss rises again
_NEGLIGIBLE = 1e-7  # a distance of this share of the outcome's spread counts as none
_NORMAL_MAD = 0.6745  # the median absolute value of a standard normal


def check(residual: Value, quantile: float) -> Value:
    """The check function of quantile regression (Koenker and Bassett, 1978)."""
    return residual * (quantile - (value_of(residual) < 0))


def _kernel_share(quantile: float, count: float, size: int) -> float:
    """The share of `count` rows that the density's kernel covers (Hall and Sheather, 1988).

    It is raised to give enough rows for a matrix of `size` coefficients.
    """
    z = special.ndtri(quantile)
    share = 2 * (1.96**2 * 1.5 * bell(z, 1.0) ** 2 / (2 * z**2 + 1) / count) ** (1 / 3)
    return min(max(share, 4 * size / count), 0.8)


class _KernelDensity(NamedTuple):
    """A kernel estimate of the errors' density at zero."""

    by_row: Array
    mean: float
    residual: float  # a typical absolute one


class Sandwich(NamedTuple):
    """The large-sample behaviour of the loss around `centre`."""

    centre: Array
    root: Array  # times its transpose, the covariance of Powell's estimator
    scale: float  # with this scale the Laplace likelihood has the right width on average
    stretch: Array  # and with steps from the centre multiplied by this, in every direction
    residual: float  # a typical absolute one


@dataclass(frozen=True)
class CheckLoss:
    """The weighted sum of check(y - clip(columns @ point)). The columns are orthonormal."""

    columns: Array
    y: Array
    lower: Array
    upper: Array
    weights: Array
    quantile: float
    spread: float  # of the latent outcome

    def __call__(self, point: Array) -> float:
        fitted = np.clip(self.columns @ point, self.lower, self.upper)
        return float(self.weights @ check(self.y - fitted, self.quantile))

    @cached_property
    def pieces(self) -> PiecewiseLinear:
        """A row's loss is flat beyond the limits, and has a V between them."""
        tau = self.quantile
        above_lower = self.y > self.lower
        below_upper = self.y < self.upper
        floored = np.flatnonzero(above_lower & np.isfinite(self.lower))
        capped = np.flatnonzero(below_upper & np.isfinite(self.upper))
        jumps_at_y = tau * above_lower + (1 - tau) * below_upper
        jumps_at_lower = np.full(len(floored), -tau)
        jumps_at_upper = np.full(len(capped), tau - 1)
        return PiecewiseLinear(
            columns=self.columns,
            slopes=-tau * np.isinf(self.lower),
            rows=np.concatenate([np.arange(len(self.y)), floored, capped]),
            knots=np.concatenate([self.y, self.lower[floored], self.upper[capped]]),
            jumps=np.concatenate([jumps_at_y, jumps_at_lower, jumps_at_upper]),
        )

    @property
    def _uncensored(self) -> Array:
        return (self.y > self.lower) & (self.y < self.upper)

    def best_of(self, points: list[Array]) -> Array:
        """The first of the `points` that have the lowest loss."""
        return points[first_lowest([self(point) for point in points], self.spread)]

    def inside(self, point: Array) -> Array:
        """The rows whose quantile lies inside the limits. Only these inform the estimate."""
        index = self.columns @ point
        margin = _NEGLIGIBLE * self.spread
        return (index > self.lower + margin) & (index < self.upper - margin)

    def index_sd(self, root: Array) -> Array:
        """Each row's standard error of the index, given a `root` of the covariance."""
        return np.linalg.norm(self.columns @ root, axis=1)

    def widths(self, sandwich: Sandwich) -> Array:
        """How far to smooth each row's loss: as far as the posterior blurs its index."""
        return np.clip(self.index_sd(sandwich.root), 1e-6 * sandwich.residual, sandwich.residual)

    def fences(self, sandwich: Sandwich) -> tuple[Array, Array]:
        """For each row, the indices below and above which the working loss rises again.

        They lie at or beyond the limits and far from the estimate, and are infinite for rows
        whose estimate is at a limit.
        """
        index = self.columns @ sandwich.centre
        inside = self.inside(sandwich.centre)
        reach = np.where(inside, _FENCE * self.index_sd(sandwich.root), np.inf)
        return np.minimum(self.lower, index - reach), np.maximum(self.upper, index + reach)

    def scattered(self, rng: np.random.Generator, count: int) -> Array:
        """Widely scattered starts: each is least squares on a few random uncensored rows."""
        uncensored = np.flatnonzero(self._uncensored)
        rows = rng.choice(uncensored, (count, self.columns.shape[1] + 1))
        # Directions that the few rows leave open keep the values of a constant fit.
        mean_row = np.average(self.columns, axis=0, weights=self.weights)
        constant_fit = self.y[uncensored].mean() * mean_row
        columns = self.columns[rows]
        residuals = (self.y[rows] - columns @ constant_fit)[..., None]
        return constant_fit + (np.linalg.pinv(columns, rcond=1e-6) @ residuals)[..., 0]

    def thinned(self, rng: np.random.Generator, count: int) -> CheckLoss:
        """The loss on at most `count` random rows."""
        rows = rng.choice(len(self.y), min(count, len(self.y)), replace=False)
        return self._on_rows(np.sort(rows))

    def _on_rows(self, rows: Array) -> CheckLoss:
        by_row = ("columns", "y", "lower", "upper", "weights")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def _kernel_density(self, point: Array) -> _KernelDensity:
        """The density at zero of the residuals at `point`, by a normal kernel."""
        index = self.columns @ point
        distances = np.abs(self.y - index)
        count = self.weights.sum()
        share = _kernel_share(self.quantile, count, len(point))
        nearest, residual = np.quantile(
            distances, [share, 0.5], weights=self.weights, method="inverted_cdf"
        )
        negligible = _NEGLIGIBLE * self.spread
        if residual < negligible:  # most rows are fitted exactly
            residual = max(self.weights @ distances / count, negligible)
        width = max(nearest, share * residual)
        # Near a limit, part of the kernel covers values that cannot be seen.
        below_upper = special.ndtr((self.upper - index) / width)
        below_lower = special.ndtr((self.lower - index) / width)
        visible = np.maximum(below_upper - below_lower, 1e-9)
        by_row = bell(distances, width) * self._uncensored / visible
        # One made-up row with no residual keeps the mean positive.
        mean = (self.weights @ by_row + bell(0.0, width)) / (count + 1)
        return _KernelDensity(by_row, mean, residual)

    def sandwich(self, point: Array) -> Sandwich:
        """Powell's covariance, with the errors' density at zero estimated by a kernel."""
        tau = self.quantile
        size = len(point)
        inside = self.inside(point)
        informative = self._on_rows(inside if inside.any() else ~inside)
        kernel = informative._kernel_density(point)
        columns = informative.columns
        weights = informative.weights

        # Few informative rows are fitted too well. So the sparsity, which is one over the density,
        # is raised towards that of a normal with the residuals of all the uncensored rows.
        uncensored = self._uncensored
        distances = np.abs(self.y - self.columns @ point)
        overall_residual = median(distances[uncensored], self.weights[uncensored])
        normal_sparsity = overall_residual / float(_NORMAL_MAD * bell(special.ndtri(tau), 1.0))
        kernel_sparsity = 1 / kernel.mean
        shortfall = max(normal_sparsity - kernel_sparsity, 0.5 * kernel_sparsity)
        overfit = min((2 * size + 4) / weights.sum(), 1.0)
        density = 1 / (kernel_sparsity + overfit * shortfall)

        # One made-up average row keeps both matrices regular.
        meat = columns.T * weights @ columns + np.eye(size)
        bread = columns.T * (weights * kernel.by_row / kernel.mean) @ columns + np.eye(size)
        ratios, axes = linalg.eigh(bread, meat)
        # Rounding picks the eigenvectors' signs, but does not change the symmetric root.
        vectors, lengths, _ = np.linalg.svd(axes / ratios)
        symmetric_root = vectors * lengths @ vectors.T
        return Sandwich(
            centre=point,
            root=np.sqrt(tau * (1 - tau)) / density * symmetric_root,
            scale=tau * (1 - tau) / density,
            stretch=axes * np.sqrt(ratios) @ axes.T @ meat,
            residual=max(kernel.residual, overfit * overall_residual),
        )

    def information(self, sandwich: Sandwich) -> Information:
        limits = (self.lower, self.upper)
        width = _FADE * sandwich.residual
        return Information.of(self.columns, limits, self.weights, sandwich.centre, width)

    def calibrate(self, start: Array) -> Sandwich:
        """The sandwich at the minimum of the smoothed loss, which is near the posterior mean."""
        rng = np.random.default_rng(0)
        size = len(start)
        pilot = self.thinned(rng, max(_PILOT_ROWS, 30 * size))
        starts = np.vstack([start, self.scattered(rng, 3)])
        point = self.best_of(list(descend(pilot.pieces, pilot.weights, starts, self.spread)))
        sandwich = self.sandwich(point)

        # Each round minimises the loss smoothed by a multiple of the usual widths.
        multiples: list[float] = []
        if self.weights @ self.inside(point) < 40 * size:
            # On so few rows, the lowest point may be a line that is steep by chance.
            multiples += [np.inf, np.inf]
        if len(self.y) > len(pilot.y):
            multiples.append(np.sqrt(len(self.y) / len(pilot.y)))  # as wide as the pilot's error
        multiples.append(1.0)
        for multiple in multiples:
            widths = np.minimum(multiple * self.widths(sandwich), sandwich.residual)
            objective = partial(self._smoothed_loglik, sandwich, widths, self.information(sandwich))
            point = maximise(objective, sandwich.centre, tolerance=1e-3, steps=30).point
            inside_before = self.weights @ self.inside(sandwich.centre)
            inside_after = self.weights @ self.inside(point)
            # Smoothing must not push the line beyond the limits in nearly all rows.
            if inside_after >= min(inside_before, 3 * size):
                sandwich = self.sandwich(point)
        return sandwich

    def _smoothed_loglik(
        self, sandwich: Sandwich, widths: Array, information: Information, point: Array
    ) -> Derivatives:
        """The smoothed log-likelihood, with a weak ridge that stops a drift where it is flat."""
        loss, loss_gradient, loss_hessian = self.pieces.smoothed(point, self.weights, widths)
        factor, factor_gradient, factor_hessian = information.derivatives(point)
        step = point - sandwich.centre
        ridge = self.spread**-2.0
        return (
            factor - loss / sandwich.scale - ridge * step @ step / 2,
            factor_gradient - loss_gradient / sandwich.scale - ridge * step,
            factor_hessian - loss_hessian / sandwich.scale - ridge * np.eye(len(point)),
        )
