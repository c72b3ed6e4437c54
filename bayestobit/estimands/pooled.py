"""The quantile of many rows together, and what changes it.

It is the value c at which the average probability of exceeding c has a given size.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.estimands.averaging import over_rows, summed
from bayestobit.estimands.changes import Contrasts, Evaluator, Products, Slopes
from bayestobit.estimands.populations import Rows
from bayestobit.estimation.uncertainty import Delta, Uncertainty
from bayestobit.families.quantities import Quantity
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import spans
from bayestobit.numerics.roots import rising_root

_DRAWS = 128  # solved together


class PooledQuantile:
    """Of a `population`, with the variable `name` set to `level` if one is given."""

    def __init__(
        self, population: Rows, quantity: Quantity, name: str = "", level: Sequence[Any] = ()
    ):
        self.population, self.quantity, self.family = population, quantity, population.family
        self._means = Contrasts(population, self._exceeds(np.zeros(1)), name, level)
        self._own = Contrasts(population, self._own_quantile, name, level)
        self._spread = self.family.layout.predictors[self.family.locations[0]].spread

    def _exceeds(self, c: Array) -> Evaluator:
        latent = self.quantity.is_latent
        return lambda p, window: [[(None, self.family.means(p, window).above(c[None], latent))]]

    def _own_quantile(self, p: Predictors, window: Window) -> list[Products]:
        means = self.family.means(p, window)
        return [[(None, means.quantile(self.quantity.pooled_share, self.quantity.is_latent))]]

    def _solved(self, rows: Array, weights: Array, theta: Array, slopes: Slopes | None) -> Array:
        def at(change: Any, c: Array) -> Array:
            change = copy.copy(change)
            change.quantities = self._exceeds(c)
            return summed(change, self.population, rows, weights, theta)[0][0] / weights.sum()

        share = self.quantity.pooled_share or 0.0
        guess = (
            summed(self._own, self.population, rows, weights, theta[:1])[0].item() / weights.sum()
        )
        step = 0.1 * self._spread + 0.05 * abs(guess) * (not self.quantity.has_mean)
        start, held = np.full(len(theta), guess), np.full(len(theta), np.nan)
        # On a pile at the lowest or the highest limit, the search would only bisect.
        ends = self.population.limits[0][rows].min(), self.population.limits[1][rows].max()
        for sign, end in zip((-1, 1), ends, strict=True) if self.quantity.within_limits else ():
            if np.isfinite(end):
                inside = np.full(len(theta), end if sign < 0 else np.nextafter(end, -np.inf))
                held[sign * (1 - share - at(self._means, inside)[0]) <= 0] = end
        free = np.isnan(held)
        c = rising_root(lambda c: (1 - share - at(self._means, c)[0]) * free, start, np.array(step))
        c, logarithm = np.where(free, c, held), self.quantity.logarithm
        if self.quantity.within_limits:  # a pile between others is found up to rounding
            piles = np.unique([end[rows] for end in self.population.limits])
            nearest = piles[np.minimum(piles.searchsorted(c - 1e-9 * step), len(piles) - 1)]
            c = np.where(np.abs(nearest - c) < 1e-9 * step, nearest, c)
        value = logarithm.undone(c) if logarithm else c
        if slopes is None:
            return value[None]
        h = 1e-5 * step
        density = (at(self._means, c - h) - at(self._means, c + h))[0] / (2 * h)
        stretch = (value + logarithm.offset) * logarithm.rate if logarithm else 1.0
        return np.vstack([value, np.where(free, at(slopes, c) / density * stretch, 0.0)])

    def values(self, uncertainty: Uncertainty, slopes: Slopes | None = None) -> Array:
        """The quantile and then its `slopes` (rows), for each vector of theta."""
        steps = 1e-3 * np.ptp(self.population.expanded(uncertainty.theta), axis=0)

        def solved(
            rows: Array, weights: Array, theta: Array, jacobian: bool = False
        ) -> tuple[Array, Array]:
            if jacobian:
                theta = theta + np.vstack([0 * steps, np.diag(steps), -np.diag(steps)])
            parts = [
                self._solved(rows, weights, theta[s], slopes) for s in spans(len(theta), _DRAWS)
            ]
            found = np.hstack(parts)[None]
            if not jacobian:
                return found, np.zeros(0)
            up, down = np.split(found[..., 1:], 2, axis=2)
            return found[..., :1], (up - down) / np.where(steps, 2 * steps, 1)

        if isinstance(uncertainty, Delta):
            theta = self.population.expanded(uncertainty.theta)
            with np.errstate(all="ignore"):
                return solved(
                    np.arange(len(self.population.weights)), self.population.weights, theta
                )[0][0]
        return over_rows(solved, self.population, uncertainty)[0]
