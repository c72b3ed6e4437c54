"""A multilevel posterior in coordinates that make it nearly normal.

The latent vector x holds all coefficients and effects, and h the constants. Each row's likelihood
has a quadratic stand-in, whose posterior given h is normal, with mean m and precision L L'. The
coordinates are h and z = L'(x - m). Arrays are entries x chains.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.predictors import Predictors
from bayestobit.families.family import Family
from bayestobit.likelihood.latent import LatentPrior, LatentVector, TermRows
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, value_of
from bayestobit.priors.joint import JointPrior


class Frame(NamedTuple):
    """What one h for each chain decides."""

    constants: Array
    factors: Array  # L
    whitened_mean: Array  # L' m
    prior: LatentPrior
    log_constant: Array

    @property
    def arrays(self) -> list[Array]:
        return [*self[:3], self.log_constant, *self.prior.precisions]


class _Quadratic(NamedTuple):
    """A stand-in at the log scale `reference`. It narrows with sigma, as normal rows do."""

    scale: int | None  # the position of that log scale in h
    reference: float
    curvature: Array
    linear: Array
    drift: Array  # of `linear` with the log scale


class _NormalRows(NamedTuple):
    """Rows whose sum of squares needs no pass over them. It is taken about the start."""

    scale: int
    gram: Any
    linear: Array
    squares: float
    rows: float


class LatentTarget:
    _reference: Array  # the h at which the stand-in was matched

    def __init__(self, family: Family, prior: JointPrior):
        layout, self.prior = family.layout, prior
        self.latent = latent = LatentVector(
            layout, family.terms, family.sample.weights, family.blocks, True
        )
        self.point = prior.feasible(layout.start)
        self.free = np.flatnonzero(layout.mask(lambda p: p.design is None))
        self.keys = [p.key for p, _ in layout if not p.design]
        self.start = np.zeros((latent.size, 1))
        self.start[-len(latent.fixed) :, 0] = self.point[latent.fixed]
        self._scales = {
            key: self.keys.index(r.scale.key)
            for key, r in family.responses.items()
            if r.olsen_power and r.scale and not r.scale.design
        }
        self._shifts = [
            {
                k: layout.designs[k].shift[rows.term.rows, None]
                for k in rows.designs
                if layout.designs[k].offset
            }
            for rows in latent.rows
        ]
        self._others, self._normal = [], list[_NormalRows]()
        for rows, shifts in zip(latent.rows, self._shifts, strict=True):
            key, scale = rows.term.normal or ("", "")
            if scale not in self.keys:
                self._others.append((rows, shifts))
                continue
            gap = (
                rows.term.columns["y"][:, None]
                - shifts.get(key, 0)
                - rows.designs[key] @ self.start
            )
            weighted = rows.transposed[key] @ sparse.diags_array(rows.weights)
            squares = float(rows.weights @ gap[:, 0] ** 2)
            self._normal.append(
                _NormalRows(
                    self.keys.index(scale),
                    weighted @ rows.designs[key],
                    weighted @ gap,
                    squares,
                    rows.weights.sum(),
                )
            )
        self._is_prior_normal = all(
            c.prior is None or c.prior.name == "Normal" for c in prior.choices if c.predictor.design
        )
        self._sites: list[dict[str, Array]] = []
        self._match_prior(self.point)

    def points(self, x: Array, h: Array) -> Array:
        """The parameters (chains x parameters)."""
        points = np.empty((h.shape[1], len(self.point)))
        points[:, self.free], points[:, self.latent.fixed] = h.T, x[-len(self.latent.fixed) :].T
        return points

    def _constants(self, h: Array) -> Predictors:
        return dict(zip(self.keys, h[:, None], strict=True))

    def _match_prior(self, point: Array) -> None:
        fixed = self.latent.fixed
        _, gradient, hessian = self.prior.derivatives(point)
        values, vectors = np.linalg.eigh(-hessian[np.ix_(fixed, fixed)])
        self._bend = (
            -hessian[np.ix_(fixed, fixed)]
            if self._is_prior_normal
            else vectors * np.abs(values) @ vectors.T
        )
        self._prior_linear = (gradient[fixed] + self._bend @ point[fixed])[:, None]
        rows, columns = np.tril_indices(len(fixed))
        first = self.latent.size - len(fixed)
        self._prior_curvature = np.zeros((self.latent.cholesky.entries, 1))
        self._prior_curvature[self.latent.cholesky.position(first + rows, first + columns), 0] = (
            self._bend[rows, columns]
        )

    def match(self, states: Sequence[tuple[Array, Array]], share: float = 1.0) -> None:
        """Move the stand-in, by this `share`, to each row's slope and curvature averaged over
        `states`.
        """
        latent, reference = self.latent, np.mean([h.mean(axis=1) for _, h in states], axis=0)
        sites = [
            {key: np.zeros((3, len(rows.weights))) for key in rows.designs} for rows in latent.rows
        ]
        for x, h in states:
            for rows, shifts, own in zip(latent.rows, self._shifts, sites, strict=True):
                for key, site in own.items():
                    site += self._site(rows, shifts, key, x, h, reference) / len(states)
        for own, old in zip(sites, self._sites, strict=False):
            for key, site in own.items():
                factor = (
                    np.exp(2 * (self._reference - reference)[self._scales[key]])
                    if key in self._scales
                    else 1
                )
                site += (1 - share) * (old[key] * factor - site)
        self._sites, self._reference, self._quadratics = sites, reference, []
        for key in latent.designs:
            parts = [
                (rows, own[key] * rows.weights)
                for rows, own in zip(latent.rows, sites, strict=True)
                if key in own
            ]
            matrix = sum(
                r.transposed[key] @ sparse.diags_array(site[0]) @ r.designs[key]
                for r, site in parts
            )
            linear, drift = np.hsplit(sum(r.transposed[key] @ site[1:].T for r, site in parts), 2)
            scale = self._scales.get(key)
            curvature = latent.cholesky.values_of(matrix)[:, None]
            self._quadratics.append(
                _Quadratic(
                    scale, 0.0 if scale is None else reference[scale], curvature, linear, drift
                )
            )
        if not self._is_prior_normal:
            self._match_prior(self.prior.feasible(self.points(*states[-1]).mean(axis=0)))

    def _site(
        self, rows: TermRows, shifts: Predictors, key: str, x: Array, h: Array, reference: Array
    ) -> Array:
        """The rows' mean curvature, linear coefficient, and its drift with the log scale."""
        scale, index = self._scales.get(key), rows.designs[key] @ x
        name = "" if scale is None else self.keys[scale]
        found, flat = (
            self.latent.evaluate(rows, self._constants(h) | shifts, x, 2, name),
            np.zeros(index.shape),
        )
        unit = 1.0 if scale is None else np.exp(2 * (h[scale] - reference[scale]))
        slope, curve = (
            (found.grad.get(key, 0) + flat) * unit,
            (found.hess.get((key, key), 0) + flat) * -unit,
        )
        drift = (
            found.hess.get((min(key, name), max(key, name)), 0) * unit + 2 * slope if name else flat
        )
        slope, curve, drift, index = (
            np.nan_to_num(v, posinf=0, neginf=0).mean(axis=1) for v in (slope, curve, drift, index)
        )
        curve = np.maximum(
            curve, 0.1 * np.abs(curve)
        )  # an outlier under t errors bends the other way
        return np.array([curve, slope + curve * index, drift])

    def frame(self, h: Array) -> Frame:
        latent, count = self.latent, h.shape[1]
        values, linear = (
            np.repeat(self._prior_curvature, count, axis=1),
            np.zeros((latent.size, count)),
        )
        linear[-len(latent.fixed) :] = self._prior_linear
        for scale, reference, curvature, own, drift in self._quadratics:
            moved = np.zeros(count) if scale is None else h[scale] - reference
            values += curvature * (sharper := np.exp(-2 * moved))
            linear += (own + drift * moved) * sharper
        latent.add_precision(prior := latent.prior(self._constants(h)), values)
        log_volume = latent.cholesky.factorise(values)
        log_prior = self.prior.log_density(
            self.points(np.repeat(self.start[-len(latent.fixed) :], count, axis=1), h)
        )
        return Frame(
            h,
            values,
            latent.cholesky.forward(values, linear),
            prior,
            log_prior - log_volume - prior.log_volume,
        )

    def position(self, frame: Frame, z: Array) -> Array:
        return self.latent.cholesky.backward(frame.factors, frame.whitened_mean + z)

    def log_density(
        self, frame: Frame, z: Array, with_gradient: bool = True
    ) -> tuple[Array, Array, Array]:
        """Its value, x, and the gradient in z of all but the standard normal."""
        latent, h, x = self.latent, frame.constants, self.position(frame, z)
        gradient, constants, ending = (
            -latent.precision_times(frame.prior, x),
            self._constants(h),
            slice(-len(latent.fixed), None),
        )
        value = frame.log_constant + np.einsum("ij,ij->j", x, gradient) / 2
        if self._is_prior_normal:
            pulled = self._prior_linear - self._bend @ x[ending]
            value += np.einsum("ij,ij->j", x[ending], pulled + self._prior_linear) / 2
        else:
            points = self.points(x, np.repeat(self.point[self.free, None], x.shape[1], axis=1))
            value, pulled = (
                value + self.prior.log_density(points),
                self.prior.gradient(points)[:, latent.fixed].T,
            )
        gradient[ending] += pulled
        for scale, gram, linear, squares, count in self._normal:
            moved, precision = x - self.start, np.exp(-2 * h[scale])
            slope = linear - gram @ moved
            value += (
                np.einsum("ij,ij->j", moved, slope + linear) - squares
            ) * precision / 2 - count * h[scale]
            gradient += slope * precision
        for rows, shifts in self._others:
            found = latent.evaluate(rows, constants | shifts, x, int(with_gradient))
            value += rows.weights @ value_of(found)
            for key, slope in ad.gradient_of(found).items():
                gradient += rows.transposed[key] @ (rows.weights[:, None] * slope)
        value[~np.isfinite(value)] = -np.inf
        if with_gradient:
            latent.cholesky.forward(frame.factors, gradient)
            gradient += z
        return value, x, gradient
