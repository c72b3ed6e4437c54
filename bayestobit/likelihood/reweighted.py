"""Likelihoods that a design changes: groups with sampling weights, and a curvature made honest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.block import Effects
from bayestobit.likelihood.rows import Likelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Peak


class WeightedUnits(Likelihood):
    """Each of another likelihood's independent groups counts as its rows' sampling weight says."""

    unit = "group"

    def __init__(self, inner: Likelihood, row_weights: Array):
        assert inner.units is not None
        self.inner, self.layout, self.units, self.row_weights = (
            inner,
            inner.layout,
            inner.units,
            row_weights,
        )
        self.weights, self.error, self.nodes = (
            np.zeros(len(inner.weights)),
            inner.error,
            inner.nodes,
        )
        self.equations = inner.equations
        self.weights[inner.units] = row_weights
        if len(self.weights) < 2 or not np.allclose(
            self.weights[inner.units], row_weights, 1e-6, 0
        ):
            raise ValueError(
                "With multilevel terms, sampling weights must be constant within the top factor, "
                "and no "
                "smooth or crossed factor may tie its levels together. Give each level its own "
                "weight, or "
                "drop those terms and name the clusters in Survey()."
            )
        self.weights /= self.weights.mean()
        self.approximation = inner.approximation

    def tuned(self, points: Array, tolerance: float) -> "WeightedUnits":
        return WeightedUnits(self.inner.tuned(points, tolerance), self.row_weights)

    def accurate_at(self, draws: Array) -> Likelihood:
        return WeightedUnits(self.inner.accurate_at(draws), self.row_weights)

    def corrected(self) -> Likelihood:
        inner = self.inner.corrected()
        return self if inner is self.inner else WeightedUnits(inner, self.row_weights)

    def effective_share(self, point: Array) -> float:
        return self.inner.effective_share(point)

    def pointwise(self, points: Array) -> Iterator[tuple[Any, Array]]:
        return self.inner.pointwise(points)

    def total(self, points: Array) -> Array:
        return np.sum([self.weights[at] @ block for at, block in self.pointwise(points)], axis=0)

    def scores(self, point: Array) -> Array:
        return self.inner.scores(point)

    def derivatives(self, point: Array) -> Derivatives:
        steps = 1e-4 / np.sqrt(
            np.abs(np.diag(self.inner.derivatives(point)[2])) / len(self.weights) + 1e-12
        )
        steps = np.where(np.isfinite(self.layout.bounds[0]), np.minimum(steps, 1e-4), steps)
        gradient = self.weights @ self.scores(point)
        rows = np.array(
            [
                self.weights @ (self.scores(point + h) - self.scores(point - h))
                for h in np.diag(steps)
            ]
        ) / (2 * steps[:, None])
        return float(self.total(point[None])[0]), gradient, (rows + rows.T) / 2

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        return self.inner.draw_effects(points, rng)


class Adjusted:
    """A likelihood stretched to the sandwich's curvature (Ribatet, Cooley and Davison, 2012).

    Its distances from `centre` also shrink so that a normal becomes a t with `df` degrees of
    freedom.
    `root` is that of the inverse curvature, and `spread` the sandwich in its coordinates.
    """

    def __init__(
        self, likelihood: Likelihood, centre: Array, root: Array, spread: Array, df: float
    ):
        values, vectors = np.linalg.eigh(spread)
        half = vectors * np.sqrt(np.maximum(values, 1e-12 * values.max())) @ vectors.T
        self.likelihood, self.centre, self._inner, self.root, self.df = (
            likelihood,
            centre,
            root,
            root @ half,
            df,
        )
        self._whiten = np.linalg.inv(self.root)

    def total(self, points: Array) -> Array:
        return self.likelihood.total(self.unadjusted(points))

    @property
    def peak(self) -> Peak:
        """The normal approximation of the likelihood itself."""
        return Peak(self.centre, self._inner, 0.0)

    def unadjusted(self, points: Array) -> Array:
        """Where the likelihood itself has the value that this one has at the `points`."""
        z = (points - self.centre) @ self._whiten.T
        # The shrinking stops far out, or it would inflate the flat tail of a group SD.
        far = z.shape[1] * special.fdtri(z.shape[1], self.df, 0.999)
        squares = np.clip(np.einsum("ij,ij->i", z, z)[:, None], 1e-300, far)
        z *= np.sqrt((self.df + len(self.centre)) * np.log1p(squares / self.df) / squares)
        return self.centre + z @ self._inner.T

    def near_centre(self, point: Array) -> Derivatives:
        """Of its normal approximation."""
        z = self._whiten @ (point - self.centre)
        return -z @ z / 2, -z @ self._whiten, -self._whiten.T @ self._whiten
