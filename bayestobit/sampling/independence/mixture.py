"""Mixtures of multivariate t distributions: drawn, scored, and fitted to weighted points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.parallel import spans

# A wide, heavy-tailed share of the proposals finds mass that the other components miss.
_DEFENSIVE_SHARE = 0.04
_DEFENSIVE_DF = 3.0
_DEFENSIVE_SCALE = 1.4

_MOST_COMPONENTS = 6  # up to which a refit adds them
_EM_STEPS = 12
_POINTS_AT_ONCE = 16_000  # bounds the memory that dozens of components take


def kish_size(weights: Array) -> float:
    """The effective number of weighted points (Kish, 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _roots(covariances: Array) -> Array:
    """Cholesky factors, after a tiny ridge.

    Modes can differ in size by so much that rounding leaves a covariance singular.
    """
    identity = np.eye(covariances.shape[-1])
    return np.linalg.cholesky(covariances * (1 + 1e-12 * identity) + 1e-100 * identity)


def _scatter(points: Array, weights: Array, centre: Array) -> Array:
    """The weighted sum of the outer products of the points' deviations from `centre`."""
    deviations = points - centre
    return deviations.T * weights @ deviations


@dataclass(frozen=True)
class Mixture:
    """The first axis of each field is the component."""

    shares: Array
    means: Array  # components x dimensions
    roots: Array  # the Cholesky factors of the scale matrices
    df: Array

    @staticmethod
    def of(shares: Array, means: Array, covariances: Array, df: float) -> Mixture:
        roots = _roots(covariances)
        return Mixture(shares / shares.sum(), means, roots, np.full(len(shares), df))

    @staticmethod
    def around(peaks: Sequence[Peak], shares: Array, df: float) -> Mixture:
        means = np.array([peak.point for peak in peaks])
        roots = np.array([peak.root for peak in peaks])
        return Mixture.of(shares, means, roots @ roots.mT, df)

    def joined(self, other: Mixture, share: float) -> Mixture:
        """With `other` making up that `share` of the whole."""
        return Mixture(
            np.append(self.shares * (1 - share), other.shares * share),
            np.vstack([self.means, other.means]),
            np.concatenate([self.roots, other.roots]),
            np.append(self.df, other.df),
        )

    @property
    def _scale_matrices(self) -> Array:
        return self.roots @ self.roots.mT

    def moments(self) -> tuple[Array, Array]:
        """The mean and the covariance, as if the components were normal."""
        mean = self.shares @ self.means
        within = np.tensordot(self.shares, self._scale_matrices, axes=1)
        return mean, within + _scatter(self.means, self.shares, mean)

    def with_defensive_component(self) -> Mixture:
        """With a defensive component (Hesterberg, 1995) that covers all the others."""
        mean, covariance = self.moments()
        widened = covariance * _DEFENSIVE_SCALE**2
        defensive = Mixture.of(np.ones(1), mean[None], widened[None], _DEFENSIVE_DF)
        return self.joined(defensive, _DEFENSIVE_SHARE)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        component = rng.choice(len(self.shares), count, p=self.shares)
        df = self.df[component]
        points = rng.standard_normal((count, self.means.shape[1]))
        points *= np.sqrt(df / rng.chisquare(df))[:, None]
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            chosen = np.flatnonzero(component == k)
            points[chosen] = points[chosen] @ root.T + mean
        return points

    def log_components(self, points: Array) -> Array:
        """The log of each component's density times its share (components x points).

        The factor pi^(-dimensions / 2) is left out.
        """
        size = points.shape[1]
        df = self.df[:, None]
        squared_distances = np.empty((len(self.shares), len(points)))
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            whitened = (points - mean) @ linalg.lapack.dtrtri(root, lower=True)[0].T
            squared_distances[k] = np.einsum("ij,ij->i", whitened, whitened)
        log_volume = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        log_gamma_ratio = special.gammaln((df + size) / 2) - special.gammaln(df / 2)
        constant = log_gamma_ratio - size / 2 * np.log(df)
        constant += (np.log(self.shares) - log_volume)[:, None]
        return constant - (df + size) / 2 * np.log1p(squared_distances / df)

    def log_density(self, points: Array) -> Array:
        values = np.empty(len(points))
        for span in spans(len(points), _POINTS_AT_ONCE):
            values[span] = np.logaddexp.reduce(self.log_components(points[span]), axis=0)
        return values

    def refitted(
        self, points: Array, weights: Array, rng: np.random.Generator, may_grow: bool = True
    ) -> Mixture:
        """Expectation-maximisation, which may add as many components as the points support."""
        size = points.shape[1]
        effective = kish_size(weights)
        weights = weights / weights.sum() * effective
        df = 12.0 + 3 * size
        # Few points give a noisy covariance, so each is shrunk towards an earlier estimate, which
        # counts as this many points.
        prior_count = 3.0 + size + size**2 / 4
        mean, covariance = self.moments()
        centre = (weights @ points + 2 * mean) / (effective + 2)
        scatter = _scatter(points, weights, centre)
        pooled = (scatter + prior_count * covariance) / (effective + prior_count)
        most_components = _MOST_COMPONENTS if may_grow else 1
        components = int(np.clip(effective / (4 * prior_count), 1, most_components))
        if components == 1 and len(self.shares) == 1:
            return Mixture.of(np.ones(1), centre[None], pooled[None], df)

        # New components start halfway between the centre and random points.
        added = max(components - len(self.shares), 0)
        chosen = points[rng.choice(len(points), added, p=weights / effective)]
        fit = Mixture.of(
            shares=np.append(self.shares, np.full(added, 1 / components)),
            means=np.vstack([self.means, (chosen + centre) / 2]),
            covariances=np.concatenate([self._scale_matrices, np.tile(pooled, (added, 1, 1))]),
            df=df,
        )
        prior_scatters = prior_count * fit._scale_matrices
        for _ in range(_EM_STEPS):
            memberships = special.softmax(fit.log_components(points), axis=0) * weights
            counts = memberships.sum(axis=1)
            means = (memberships @ points + fit.means) / (counts[:, None] + 1)
            scatters = [_scatter(points, memberships[k], means[k]) for k in range(len(means))]
            covariances = (scatters + prior_scatters) / (counts + prior_count)[:, None, None]
            shares = counts + 0.002 * effective  # so that no component dies out
            fit = Mixture.of(shares, means, covariances, df)
        return fit
