"""The modes of a multilevel posterior in its hyperparameters."""

import numpy as np

from bayestobit.families.family import Family
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.newton import Optimum, Peak, inverse_root
from bayestobit.numerics.parallel import spans
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.latent.target import LatentTarget


class Modes:
    """`centre` is roughly the posterior's mode in h, and `root` that of its covariance."""

    @np.errstate(all="ignore")
    def __init__(self, family: Family, prior: JointPrior, rng: np.random.Generator):
        interpolation.prepare(10**9)
        self.family, self.rng, self.target = family, rng, LatentTarget(family, prior)
        target, latent = self.target, self.target.latent
        self.width = (
            int(np.clip(2**18 // (len(family.sample) + latent.cholesky.entries // 2), 2, 8)) * 4
        )
        self._bounds = [end[target.free] for end in family.layout.bounds]
        self._noise = rng.standard_normal((latent.size, 1 if len(family.sample) > 3000 else 2))
        h, x = target.point[target.free], target.start
        for share in (1.0, 1.0, 0.7):
            target.match([(x, h[:, None])], share)
            x = target.position(target.frame(h[:, None]), np.zeros_like(x))
        starts = self._starts(h)
        found = [self._climbed(start) for start in starts]
        best = max(found, key=lambda peak: peak.log_mass)
        if best is not found[-1]:
            best = self._climbed(best.point)
        self.centre, self.root = best.point, best.root
        self.rivals = [
            peak
            for peak in found
            if peak.log_mass > best.log_mass - 10
            and np.linalg.norm(np.linalg.solve(best.root, peak.point - best.point)) > 4
        ]

    def log_density(self, points: Array) -> Array:
        """The log density of h (one in each row), averaged over a few fixed values of z."""
        noise, values = np.hstack([self._noise, -self._noise]), []
        for span in spans(len(points), max(2 * self.width // noise.shape[1], 1)):
            frame = self.target.frame(np.repeat(points[span].T, noise.shape[1], axis=1))
            value = self.target.log_density(frame, np.tile(noise, span.stop - span.start), False)[0]
            values.append(value.reshape(-1, noise.shape[1]).mean(axis=1))
        return np.maximum(np.concatenate(values), -1e100)

    def _starts(self, h: Array) -> list[Array]:
        """The peaks of a grid over sigma and the group SDs: within and between groups may
        disagree.
        """
        roles = np.array([p.role for p, _ in self.family.layout if not p.design])
        scales = np.array([key in ("scale", "scale0", "scale1") for key in self.target.keys]) & (
            roles == "dispersion"
        )
        if not scales.any() or not self.family.groupings:
            return [h]
        grid = np.array(
            [
                h + a * scales + b * (roles == "sigma_group")
                for a in (0.3, -0.7, -1.7, -2.7)
                for b in (-2, -0.7, 0.5, 1.7)
            ]
        )
        grid = np.array(
            [
                self.target.prior.feasible(self.target.points(self.target.start, g[:, None])[0])[
                    self.target.free
                ]
                for g in grid
            ]
        )
        frame = self.target.frame(grid.T.copy())
        heights = self.target.log_density(frame, np.zeros_like(frame.whitened_mean), False)[
            0
        ].reshape(4, 4)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(heights, 1, "edge"), (3, 3))
        peaks = np.flatnonzero((heights == around.max(axis=(2, 3))) & np.isfinite(heights))
        return list(grid[peaks[np.argsort(-heights.ravel()[peaks])][:2]]) or [h]

    def _drawn_around(self, h: Array, count: int) -> tuple[Array, Array]:
        z, h = (
            self.rng.standard_normal((len(self._noise), count // 2)),
            np.repeat(h[:, None], count, axis=1),
        )
        return self.target.position(self.target.frame(h), np.hstack([z, -z])), h

    def _climbed(self, h: Array) -> Peak:
        """Newton's steps in h, in turn with matching the stand-in to its own posterior."""
        value, root, steps = -np.inf, 0.1 * np.eye(len(h)), np.full(len(h), 0.01)
        for count in range(40):
            self.target.match([self._drawn_around(h, min(self.width, 16))], 0.8 if count else 1.0)
            value, gradient, hessian = by_central_differences(self.log_density, h, np.diag(steps))
            if not np.abs(hessian).max() < 1e50:  # a prior's wall is near
                break
            root = inverse_root(-hessian + 0.3 * np.eye(len(h)))
            step = root @ (whitened := gradient @ root)
            step /= max(1.0, np.abs(step).max() / 0.8)
            trials = np.clip(h + np.outer([1, 0.4, 0.1, 0], step), *self._bounds)
            h = trials[self.log_density(trials).argmax()]
            if count > 1 and whitened @ whitened < 0.3 + 0.05 * count:
                break
        return Peak(h, root, value + np.linalg.slogdet(root)[1])

    def optimum(self) -> Optimum:
        """Roughly the centre and the curvature of all parameters."""
        target, (x, h) = self.target, self._drawn_around(self.centre, 2)
        frame, count = (
            target.frame(np.repeat(h[:, :1], len(target.latent.fixed), axis=1)),
            len(target.latent.fixed),
        )
        columns = target.latent.cholesky.backward(
            frame.factors, np.eye(len(x), count, count - len(x))
        )
        root = np.zeros((len(target.point),) * 2)
        (
            root[np.ix_(target.free, target.free)],
            root[np.ix_(target.latent.fixed, target.latent.fixed)],
        ) = self.root, columns[-count:]
        inverse = np.linalg.inv(root)
        return Optimum(
            target.prior.feasible(target.points(x, h).mean(axis=0)), 0.0, inverse.T @ inverse, True
        )
