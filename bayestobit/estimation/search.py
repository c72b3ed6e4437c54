"""Find the modes of a likelihood or posterior, and its ridges along the constants."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from bayestobit.estimation.working_fits import WorkingFits
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Optimum, inverse_root, maximise

# Values of atanh(rho) at which the other parameters are optimised.
_GRID = np.array([0.0, 0.3, 0.65, 1.05, 1.5, 2.0, 2.6, 3.3, 4.1, 5.0])
_GRID = np.concatenate([-_GRID[:0:-1], _GRID])
_HOPELESS = 60.0  # this far below the best mode, a sparser grid will do
_MOST_CLIMBS = 12  # from reweighted fits
_FAINT = 13.0  # log mass below the mode's, at which a tail has ended


class Penalty(Protocol):
    """What is added to the log-likelihood."""

    def derivatives(self, point: Array) -> Derivatives: ...

    def log_density(self, points: Array) -> Array: ...

    def feasible(self, point: Array) -> Array: ...


class RidgePoint(NamedTuple):
    optimum: Optimum  # with `parameter` held fixed
    parameter: int
    spacing: float

    @property
    def root(self) -> Array:
        """Of the covariance of the stretch of the ridge that it stands for."""
        tangent, given = along_ridge(self.optimum, self.parameter)
        return np.column_stack([given, 0.7 * self.spacing * tangent])


class Landscape(NamedTuple):
    likelihood: MarginalLikelihood  # accurate at the modes
    modes: list[Optimum]  # highest first
    ridge: list[RidgePoint]
    nearest: Optimum  # the one above the least-squares start


@np.errstate(all="ignore")  # a climb may have ended where the curvature overflows
def distance(optimum: Optimum, point: Array) -> float:
    """In standard deviations of the normal approximation at `optimum`."""
    step = point - optimum.point
    return float(np.sqrt(abs(step @ optimum.curvature @ step)))


def log_mass(family: Family, optimum: Optimum, root: Array) -> float:
    """Of a posterior around an optimum in Olsen's coordinates, by Laplace and up to a constant."""
    tilt = family.olsen.tilt(len(root)) @ optimum.point
    return optimum.value - tilt + np.linalg.slogdet(root)[1]


def along_ridge(optimum: Optimum, index: int) -> tuple[Array, Array]:
    """How all parameters follow a fixed one, and the root of their covariance given it."""
    free = np.arange(len(optimum.point)) != index
    root = np.zeros((len(free), len(free) - 1))
    root[free] = inverse_root(optimum.curvature[np.ix_(free, free)])
    tangent = -root @ (optimum.curvature[index] @ root)
    tangent[index] = 1
    return tangent, root


class Search:
    """Climbs of the log-likelihood plus `penalty`, with the `fixed` parameters held at `start`."""

    def __init__(
        self,
        family: Family,
        start: Array,
        penalty: Penalty | None = None,
        fixed: Array | None = None,
        tolerance: float = 1e-13,
    ):
        self.family, self.layout, self.likelihood = (
            family,
            family.layout,
            copy.copy(family.likelihood),
        )
        self.start, self.penalty, self.tolerance = start, penalty, tolerance
        self.held = np.zeros(len(start), dtype=bool) if fixed is None else fixed
        self.grouped = bool(family.blocks)
        self.ridge: list[RidgePoint] = []
        self.modes: list[Optimum] = []
        self._scales = self.layout.mask(lambda p: p.role != "location")
        self.add(start)

    @property
    def best(self) -> Optimum:
        return max(
            self.modes, key=lambda mode: (mode.converged, np.nan_to_num(mode.value, nan=-np.inf))
        )

    def _derivatives(self, point: Array) -> Derivatives:
        extra = self.penalty.derivatives(point) if self.penalty else (0.0, 0.0, 0.0)
        if not np.isfinite(extra[0]):
            return -np.inf, point, np.eye(len(point))
        value, gradient, hessian = self.likelihood.derivatives(point)
        return value + extra[0], gradient + extra[1], hessian + extra[2]

    def climb(
        self,
        point: Array,
        within: float,
        hold: Array | bool = False,
        steps: int = 200,
        arrived: Callable[[Array], bool] | None = None,
    ) -> Optimum:
        point = np.where(self.held, self.start, point)
        point = self.penalty.feasible(point) if self.penalty else point
        olsen, bounds, hold = self.family.olsen, self.layout.bounds, self.held | hold
        return maximise(self._derivatives, point, olsen, bounds, hold, within, steps, arrived)

    def _is_known(self, point: Array) -> bool:
        """Where a scale is at its boundary the curvature vanishes, and distance says too little."""
        return any(
            mode.converged
            and distance(mode, point) < 0.5
            and np.abs(point - mode.point)[self._scales].max(initial=0) < 0.7
            for mode in self.modes
        )

    def add(self, start: Array) -> None:
        """Climb from `start`, and keep the mode if it is new."""
        within = 0.02 if self.grouped else self.tolerance
        steps = 40 if self.grouped else 80 if self.modes else 200
        mode = self.climb(start, within, steps=steps, arrived=self._is_known)
        if not self.modes or (np.isfinite(mode.value) and not self._is_known(mode.point)):
            self.modes.append(mode)

    @np.errstate(all="ignore")
    def try_other_hills(self) -> None:
        """t errors and scale= can favour different rows, and group= different comparisons."""
        layout, first, latent = self.layout, self.modes[0], self.family.latent
        # Under truncation, a tail heavier than the normal's lets a line pass far beyond the limit.
        sinks = bool(latent and latent.is_truncated and latent.errors != "normal")
        if not (sinks or {"sigma_group", "nu"} & set(layout.slices) or "scale" in layout.designs):
            return
        if "location" not in layout.slices or any(
            p.basis and p.basis.underdetermined for p, _ in layout
        ):
            return
        fits = WorkingFits(self.family, first.point if first.converged else self.start)
        points, weights = fits.reweighted()
        dear = self.grouped and len(self.family.sample) > 150
        chosen = self._on_other_hills(points)[: 3 if dear else 6 if self.grouped else _MOST_CLIMBS]
        starts = list(points[chosen])
        if "nu" in layout.slices and not dear and not self.held[layout.slices["nu"]]:
            starts += [*self._with_heavy_tails(first), *self._beyond_limits()]
        if sinks and not dear:
            starts += [
                self._with_nu_held(s, np.log(4.0)) for s in fits.sunk(self.family.row_limits)
            ]
        if "sigma_group" in layout.slices:
            at = layout.slices["sigma_group"].start
            vague = not np.linalg.norm(inverse_root(first.curvature)[at]) < 0.3
            starts += fits.within_and_between(fits.weights, fits.point, vague)
            for i in chosen[:1]:
                starts += fits.within_and_between(weights[i], points[i], True)[:1]
        for start in starts:
            if np.isfinite(start).all():
                self.add(start)

    def _with_heavy_tails(self, mode: Optimum) -> Iterator[Array]:
        """Brackets and limits can hide the tails so well that Cauchy's fit about as well."""
        hold = self.layout.mask(lambda p: p.role == "nu")
        is_small = len(self.family.sample) <= 500 and not self.grouped
        for log_excess, shrink in ((-1.5, 0.4), (0.4, 0.4), (-3.0, 2.0)):
            start = np.where(hold, log_excess, mode.point)
            start[self.layout.slices["scale"].start] -= shrink
            worse = np.subtract(*self.likelihood.total(np.array([mode.point, start])))
            if (
                mode.converged
                and mode.point[hold] > max(log_excess + 1.6, 0)
                and (is_small or worse < 40)
            ):
                found = self.climb(start, 0.05, hold, 25)
                yield from [found.point] if found.value > mode.value - 3 else []

    def _with_nu_held(self, start: Array, log_excess: float) -> Array:
        hold = self.layout.mask(lambda p: p.role == "nu")
        return self.climb(np.where(hold, log_excess, start), 0.05, hold, 25).point

    def _beyond_limits(self) -> Iterator[Array]:
        """A few truncated rows may be the tail of a law whose centre lies beyond a limit."""
        if not self.family.responses["location"].is_truncated or len(self.family.sample) > 500:
            return
        at = self.layout.slices["location"]
        for sign, limit in zip((-1, 1), self.family.row_limits, strict=True):
            if np.isfinite(limit).any():
                start = self.layout.start.copy()
                start[at][1:] = 0
                start[at.start] += 4 * sign * self.layout.predictors["location"].spread
                yield self._with_nu_held(start, 0.4)

    def _on_other_hills(self, points: Array) -> Array:
        """The positions, best first, of the `points` from which the way up is not concave."""
        if not len(points):
            return np.zeros(0, dtype=int)
        mode, points = self.modes[0], np.where(self.held, self.start, points)
        probes = np.vstack([mode.point, points, (points + mode.point) / 2])
        probes = np.clip(np.nan_to_num(probes), *self.layout.bounds)
        values = self.likelihood.total(probes)
        values += self.penalty.log_density(probes) if self.penalty else 0.0
        far, halfway = np.split(values[0] - values[1:], 2)
        # A parabola has fallen a quarter as far at half the distance.
        suspect = ~(halfway < 0.36 * far) | (far < 2) | (not mode.converged)
        return np.array([i for i in np.argsort(far) if suspect[i]], dtype=int)

    def scan_correlations(self) -> None:
        """Given rho there is one maximum, so a grid over it passes every mode."""
        indices = [at.start for p, at in self.layout if p.role == "rho" and not self.held[at.start]]
        if self.family.stages and not self.family.stages.is_binary and self.best.converged:
            return  # given linear first stages, the outcome's equation is a concave problem
        origins = [self.best]
        for origin in origins:
            known = len(self.modes)
            for index in indices if np.isfinite(origin.value) else ():
                grid = _GRID[4:-4:2] if self.grouped else _GRID
                self._keep(origin, index, list(self._profile(origin, index, grid)))
            # Two correlations may reach a mode only together.
            if len(indices) > 1 and not self.grouped and len(origins) == 1:
                origins += sorted(self.modes[known:], key=lambda mode: -mode.value)[:3]

        near_edge = any(np.abs(mode.point[indices]).max(initial=0) > 3 for mode in self.modes)
        if len(indices) == 2 and not self.grouped and near_edge:
            hold = np.isin(np.arange(len(self.start)), indices)
            for pair in itertools.product((-1.3, 0.0, 1.3), repeat=2):
                start = self.start.copy()
                start[indices] = pair
                self.add(self.climb(start, 0.05, hold, 15).point)

    def _keep(self, origin: Optimum, index: int, profile: list[RidgePoint]) -> None:
        self.ridge += profile
        for summit in _summits(profile, origin, index):
            self.add(summit)

    def _follow(self, last: Optimum, index: int, to: float) -> Optimum:
        guess = last.point + (to - last.point[index]) * along_ridge(last, index)[0]
        hold = np.arange(len(guess)) == index
        found = self.climb(guess, 0.05, hold, 12)
        if found.converged:
            return found
        return self.climb(np.where(hold, to, last.point), 0.05, hold, 20)

    def _profile(self, origin: Optimum, index: int, grid: Array) -> Iterator[RidgePoint]:
        spacing, here = np.gradient(grid), origin.point[index]
        for side in (np.flatnonzero(grid < here)[::-1], np.flatnonzero(grid > here)):
            last, skip = origin, False
            for i in side:
                skip = not skip and last.value < origin.value - _HOPELESS
                if skip:
                    continue
                outwards = (grid[i] - last.point[index]) * grid[i] > 0
                last = self._follow(last, index, grid[i])
                if not np.isfinite(last.value) or not np.isfinite(last.curvature).all():
                    break
                yield RidgePoint(last, index, spacing[i])
                if last.value < origin.value - 10 * _HOPELESS and abs(grid[i]) > 1.4 and outwards:
                    break

    def scan_tails(self, origin: Optimum, indices: Iterable[int]) -> list[int]:
        """Follow each of these parameters outwards until the mass has faded.

        Returns those along which it never does.
        """
        root, endless = inverse_root(origin.curvature), []
        top, (low, high) = log_mass(self.family, origin, root), self.layout.bounds
        for index in indices:
            profile, sd = [], float(np.linalg.norm(root[index]))
            # Steps in a logarithm must stay short; a location may run off ever faster.
            logged = self._scales[index]
            sd, growth, longest, end = (
                (min(sd, 0.8), 1.15, 1.5, 14) if logged else (sd, 1.5, np.inf, 1e3 * sd)
            )
            for sign in (-1, 1):
                last, step = origin, 1.7 * sd
                while low[index] < last.point[index] < high[index]:
                    last = self._follow(last, index, last.point[index] + sign * step)
                    if not np.isfinite(last.value) or not np.isfinite(last.curvature).all():
                        break
                    profile.append(RidgePoint(last, index, step))
                    fall = top - log_mass(self.family, last, profile[-1].root)
                    if fall > _FAINT or abs(last.point[index] - origin.point[index]) > end:
                        endless += [index] if fall < 5 else []
                        break
                    step = min(step * growth, longest)
            self._keep(origin, index, profile)
        return endless

    def landscape(self) -> Landscape:
        """With groups, the modes are first found again under a quadrature that suits them."""
        modes, nearest = self.modes, self.modes[0]
        if self.grouped:
            rough = [m for m in modes if m is nearest or m.value > self.best.value - _HOPELESS]
            refined = [self._refined(mode) for mode in rough]
            nearest, modes = refined[0][0], []
            self.likelihood = max(
                refined, key=lambda pair: np.nan_to_num(pair[0].value, nan=-np.inf)
            )[1]
            for mode, _ in sorted(refined, key=lambda pair: -pair[0].value):
                if all(distance(known, mode.point) > 0.5 for known in modes):
                    modes.append(mode)
        modes = sorted(modes, key=lambda mode: -np.nan_to_num(mode.value, nan=-np.inf))
        return Landscape(self.likelihood, modes, self.ridge, nearest)

    def _refined(self, mode: Optimum) -> tuple[Optimum, MarginalLikelihood]:
        self.likelihood = copy.copy(self.family.likelihood)
        for _ in range(5):
            accuracy = max(self.tolerance, 1e-8) if self.penalty is None else 1e-5
            with np.errstate(all="ignore"):
                self.likelihood = self.likelihood.tuned(mode.point[None], accuracy)
                # Rules this fine mean that a scale is running to zero; that needs no long climb.
                steps = 60 if self.likelihood.nodes < 200 * len(self.layout.designs) else 12
                if steps < 60:
                    self.likelihood = self.family.likelihood.tuned(mode.point[None], 5e-5)
            within = max(self.tolerance, 1e-11 if steps == 60 else 1e-4, self.likelihood.error)
            previous, mode = mode, self.climb(mode.point, within, steps=steps)
            if distance(mode, previous.point) < 0.5 or (steps < 60 and not mode.converged):
                break
        return mode, self.likelihood


def _summits(profile: list[RidgePoint], origin: Optimum, index: int) -> Iterator[Array]:
    """Starts next to each place where the profile turns down, by its heights or by its slopes."""
    points = sorted([origin, *(p.optimum for p in profile)], key=lambda p: p.point[index])
    heights = [-np.inf, *(p.value for p in points), -np.inf]
    slopes = [p.gradient @ along_ridge(p, index)[0] for p in points]
    for i, point in enumerate(points):
        pair = points[i : i + 2]
        if point is not origin and heights[i] < point.value > heights[i + 2]:
            yield point.point
        elif (
            len(pair) == 2 and slopes[i] > 0 > slopes[i + 1] and all(p is not origin for p in pair)
        ):
            yield (pair[0].point + pair[1].point) / 2
