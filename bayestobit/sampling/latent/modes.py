"""The modes of a multilevel posterior in its hyperparameters."""

import numpy as np

from bayestobit.estimation.restarts import without_outlying_rows
from bayestobit.families.family import Family
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.newton import Optimum, Peak, inverse_root
from bayestobit.numerics.parallel import spans
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.latent.approximation import State
from bayestobit.sampling.latent.density import LatentDensity

_BATCH_VALUES = 2**20  # in the arrays of one call: more chains share its cost, but leave the cache
_MANY_ROWS = 3000  # beyond which one antithetic pair of z is enough for the density of h

# The grid of starts, as steps from the starting log sigma and the groups' log SDs.
_SIGMA_STEPS = (0.3, -0.7, -1.7, -2.7)
_GROUP_SD_STEPS = (-2, -0.7, 0.5, 1.7)
_MOST_STARTS = 2

_MOST_NEWTON_STEPS = 40
_DIFFERENCE_STEP = 0.01
_RIDGE = 0.3  # is added to the curvature, which is nearly zero where a group SD fades away
_LONGEST_STEP = 0.8  # in any hyperparameter
_STEP_SHARES = [1, 0.4, 0.1, 0]  # that the line search tries

# Another mode is a rival within so much log mass of the best, and so many SDs away from it.
_RIVAL_LOG_MASS = 10
_RIVAL_DISTANCE = 4


class Modes:
    """Finds them, and leaves the density's Gaussian approximation matched at the best.

    Attributes:
        centre: Roughly the posterior's mode in h.
        root: That of its covariance.
        log_mass: Roughly that around it.
        rivals: Other modes that may hold mass.
        batch: How many chains are best evaluated at once.
    """

    @np.errstate(all="ignore")
    def __init__(self, family: Family, prior: JointPrior, start: Array, rng: np.random.Generator):
        interpolation.prepare(10**9)  # Numba is loaded anyway, so use its log-CDF
        self._family = family
        self._rng = rng
        self.density = LatentDensity(family, prior, start)
        self._coordinates = self.density.coordinates
        latent = self.density.latent
        rows = len(family.sample)
        values_per_chain = rows + latent.cholesky.entries // 2
        self.batch = 4 * int(np.clip(_BATCH_VALUES // (4 * values_per_chain), 2, 8))
        noise = rng.standard_normal((latent.size, 1 if rows > _MANY_ROWS else 2))
        self._fixed_z = np.hstack([noise, -noise])

        self._match_at_start()
        modes = [self._climbed(h) for h in self._starts()]
        best = max(modes, key=lambda mode: mode.log_mass)
        if best is not modes[-1]:
            best = self._climbed(best.point)  # to match the approximation there again
        self.centre = best.point
        self.root = best.root
        self.log_mass = best.log_mass
        self.rivals = [mode for mode in modes if _is_rival(mode, best)]

    def log_density(self, h_in_rows: Array) -> Array:
        """Roughly the marginal one of h: the joint one, averaged over a few fixed values of z."""
        repeats = self._fixed_z.shape[1]
        values = []
        for span in spans(len(h_in_rows), max(2 * self.batch // repeats, 1)):
            h = np.repeat(h_in_rows[span].T, repeats, axis=1)
            z = np.tile(self._fixed_z, span.stop - span.start)
            joint = self.density.evaluate(self.density.given(h), z, with_force=False).log_density
            values.append(joint.reshape(-1, repeats).mean(axis=1))
        return np.maximum(np.concatenate(values), -1e100)

    def optimum(self) -> Optimum:
        """Roughly the centre and the curvature of all parameters."""
        coordinates = self._coordinates
        latent = self.density.latent
        x, h = self._drawn_given(self.centre, 2)
        centre = self.density.prior.feasible(coordinates.points(x, h).mean(axis=0))

        # The fixed coefficients end x, so the last columns of the inverse of L' are their root.
        count = len(latent.fixed)
        conditional = self.density.given(np.repeat(self.centre[:, None], count, axis=1))
        last_columns = np.eye(latent.size, count, k=count - latent.size)
        columns = latent.cholesky.backward(conditional.factor, last_columns)
        root = np.zeros((len(centre), len(centre)))
        root[np.ix_(coordinates.hyperparameters, coordinates.hyperparameters)] = self.root
        root[np.ix_(latent.fixed, latent.fixed)] = columns[coordinates.fixed]
        inverse = np.linalg.inv(root)
        return Optimum(centre, 0.0, inverse.T @ inverse, True)

    def _match_at_start(self) -> None:
        """Newton's steps in x, at the starting h."""
        x = self._coordinates.start_x
        h = self._coordinates.start_h[:, None]
        for share in (1.0, 1.0, 0.7):
            self.density.approximation.match([(x, h)], share)
            x = self.density.field(self.density.given(h), np.zeros_like(x))

    def _starts(self) -> list[Array]:
        """The highest local maxima of a grid over sigma and the groups' SDs.

        There can be two, since the fits within groups and between them may disagree.
        """
        coordinates = self._coordinates
        h = coordinates.start_h
        constants = [p for p, _ in self._family.layout if not p.design]
        roles = np.array([p.role for p in constants])
        is_sigma = np.isin(coordinates.keys, ["scale", "scale0", "scale1"])
        is_sigma &= roles == "dispersion"
        if self._family.latent and self._family.latent.skewed:
            is_sigma = roles == "dispersion"
        along_sigma = is_sigma / np.array([p.sigma_power for p in constants])
        is_group_sd = roles == "sigma_group"
        if not is_sigma.any() or not self._family.groupings:
            return [h]
        grid = np.array(
            [
                self._feasible(h + sigma_step * along_sigma + group_step * is_group_sd)
                for sigma_step in _SIGMA_STEPS
                for group_step in _GROUP_SD_STEPS
            ]
        )
        conditional = self.density.given(grid.T.copy())
        z = np.zeros_like(conditional.whitened_mean)
        heights = self.density.evaluate(conditional, z, with_force=False).log_density
        maxima = _local_maxima(heights.reshape(len(_SIGMA_STEPS), len(_GROUP_SD_STEPS)))
        highest = maxima[np.argsort(-heights[maxima])][:_MOST_STARTS]
        return list(grid[highest]) or [h]

    def _feasible(self, h: Array) -> Array:
        coordinates = self._coordinates
        (point,) = coordinates.points(coordinates.start_x, h[:, None])
        return self.density.prior.feasible(point)[coordinates.hyperparameters]

    def _drawn_given(self, h: Array, count: int) -> State:
        """Antithetic draws from the Gaussian approximation."""
        z = self._rng.standard_normal((self.density.latent.size, count // 2))
        repeated = np.repeat(h[:, None], count, axis=1)
        return self.density.field(self.density.given(repeated), np.hstack([z, -z])), repeated

    def _climbed(self, h: Array) -> Peak:
        """Newton's steps in h, in turn with matching the approximation to its own draws."""
        identity = np.eye(len(h))
        low, high = (end[self._coordinates.hyperparameters] for end in self._family.layout.bounds)
        root = 0.1 * identity
        for count in range(_MOST_NEWTON_STEPS):
            state = self._drawn_given(h, min(self.batch, 16))
            self.density.approximation.match([state], share=0.8 if count else 1.0)
            value, gradient, hessian = by_central_differences(
                self.log_density, h, _DIFFERENCE_STEP * identity
            )
            if not np.abs(hessian).max() < 1e50:  # a prior's wall is near
                break
            root = inverse_root(-hessian + _RIDGE * identity)
            whitened = gradient @ root
            step = root @ whitened
            step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
            candidates = np.clip(h + np.outer(_STEP_SHARES, step), low, high)
            h = candidates[self.log_density(candidates).argmax()]
            # Each match adds noise, so the tolerance widens.
            if count > 1 and whitened @ whitened < 0.3 + 0.05 * count:
                break
        return Peak(h, root, value + np.linalg.slogdet(root)[1])


@np.errstate(all="ignore")
def highest_modes(family: Family, prior: JointPrior, rng: np.random.Generator) -> Modes:
    """Those near least squares, or those that discount outlying rows if they have more mass."""
    starts = [family.layout.start, *without_outlying_rows(family)]
    found = [Modes(family, prior, start, rng) for start in starts]
    return max(found, key=lambda modes: modes.log_mass)


def _local_maxima(heights: Array) -> Array:
    """The flat positions of a grid's finite cells that no neighbour exceeds."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(heights, 1, "edge"), (3, 3))
    return np.flatnonzero((heights == windows.max(axis=(2, 3))) & np.isfinite(heights))


def _is_rival(mode: Peak, best: Peak) -> bool:
    if not mode.log_mass > best.log_mass - _RIVAL_LOG_MASS:
        return False
    distance = np.linalg.norm(np.linalg.solve(best.root, mode.point - best.point))
    return bool(distance > _RIVAL_DISTANCE)
