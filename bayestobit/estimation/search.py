"""Find the modes of a likelihood or posterior, and its ridges along the constants."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestobit.estimation.group_starts import (
    with_larger_effects,
    within_and_between,
    without_effects,
)
from bayestobit.estimation.objective import Objective, Penalty
from bayestobit.estimation.restarts import (
    QUICK,
    THOROUGH,
    Effort,
    can_have_several_maxima,
    restarts,
    without_outlying_rows,
)
from bayestobit.estimation.ridges import (
    HOPELESS,
    RidgePoint,
    correlation_profile,
    near_local_maxima,
    tail_profile,
)
from bayestobit.estimation.singular import (
    AwayFromSingular,
    least_eigenvalue,
)
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

_SAME_MODE = 0.5  # a `distance` within which two points are one mode
_SAME_SCALE = 0.7  # and so must be their log scales and other constants
_ROUGH = 0.02  # the tolerance of a climb whose quadrature is not yet tuned to its end
_SINGULAR = 1e-3  # an eigenvalue of a correlation matrix, below which lattices are unreliable
_MIDDLING = 3e-3  # the error of a unit's log-likelihood, on the way to the finest lattices

# An SD of atanh(rho), which is about 1 over the root of the first stage's F: here, F = 44.
_STRONG_INSTRUMENTS = 0.15


class Landscape(NamedTuple):
    likelihood: MarginalLikelihood  # accurate at the modes
    modes: list[Optimum]  # highest first
    ridge: list[RidgePoint]
    nearest: Optimum  # the mode above the least-squares start


@np.errstate(all="ignore")  # a climb may have ended where the curvature overflows
def distance(optimum: Optimum, point: Array) -> float:
    """From `optimum` to `point`, in standard deviations of the normal approximation there."""
    step = point - optimum.point
    return float(np.sqrt(abs(step @ optimum.curvature @ step)))


def _off_saddle(mode: Optimum) -> Array:
    """Balanced data can leave Newton's method at a saddle (Murray, 1977). Step uphill from one."""
    values, vectors = np.linalg.eigh(mode.curvature)
    return mode.point + (0.1 * vectors[:, 0] if values[0] < 0 else 0)


def _height(mode: Optimum) -> float:
    return float(np.nan_to_num(mode.value, nan=-np.inf))


class Search:
    """The modes so far of the log-likelihood plus `penalty`. The first is that above `start`.

    The parameters in the mask `fixed` are held at `start`. By default the `likelihood` is the
    family's.
    """

    def __init__(
        self,
        family: Family,
        start: Array,
        penalty: Penalty | None = None,
        fixed: Array | None = None,
        tolerance: float = 1e-13,
        likelihood: MarginalLikelihood | None = None,
    ):
        if fixed is None:
            fixed = np.zeros(len(start), dtype=bool)
        self.family = family
        likelihood = (likelihood or family.likelihood).fresh()
        self.objective = Objective(family, likelihood, penalty, start, fixed)
        self.tolerance = tolerance
        self.modes: list[Optimum] = []
        self.ridge: list[RidgePoint] = []
        self._scales = family.layout.mask(lambda p: p.role != "location")
        self.add(start)

    @property
    def best(self) -> Optimum:
        return max(self.modes, key=lambda mode: (mode.converged, _height(mode)))

    def _is_known(self, point: Array) -> bool:
        """Whether `point` is at a known mode.

        Where a scale is at its boundary the curvature vanishes, so `distance` alone cannot tell.
        """
        return any(
            mode.converged
            and distance(mode, point) < _SAME_MODE
            and np.abs(point - mode.point)[self._scales].max(initial=0) < _SAME_SCALE
            for mode in self.modes
        )

    def add(self, start: Array) -> None:
        """Climb from `start`, and keep the mode if it is new."""
        if self.objective.has_random_effects:
            objective = self.objective
            if objective.likelihood.is_smooth and not objective.penalty:
                objective = replace(objective, penalty=AwayFromSingular(self.family))
            mode = objective.climb(start, _ROUGH, steps=40, arrived=self._is_known)
        else:
            steps = 80 if self.modes else 200
            mode = self.objective.climb(start, self.tolerance, steps, arrived=self._is_known)
        if not self.modes or (np.isfinite(mode.value) and not self._is_known(mode.point)):
            self.modes.append(mode)

    def restart(self) -> None:
        """Climb from other starts, if the model can have several maxima."""
        family = self.family
        if can_have_several_maxima(family):
            is_large = len(family.sample) > THOROUGH.rows
            if is_large:
                self._restart_at_random(QUICK)
            if not is_large or any(mode.converged for mode in self.modes[1:]):
                self._restart_at_random(THOROUGH)
        # Quadrature around the known mode misjudges so far a point, and the restarts drop it.
        if self.objective.has_random_effects:
            self._restart_from(lambda *_: without_outlying_rows(family))
        if {"sigma_group", "location"} <= set(family.layout.slices):
            self._restart_from(within_and_between)
            self._restart_from(without_effects)
        if not self.objective.penalty:  # a prior keeps a climb from flattening out
            self._restart_from(with_larger_effects)

    @np.errstate(all="ignore")  # far starts may overflow, and then lead nowhere
    def _restart_at_random(self, effort: Effort) -> None:
        starts = restarts(self.objective, self.modes[0], effort)
        if self.objective.has_random_effects:  # each climb is dear
            starts = starts[: 3 if len(self.family.sample) > 150 else 6]
        for start in starts:
            if not self._is_known(start):
                self.add(start)

    @np.errstate(all="ignore")
    def _restart_from(self, starts: Callable[[Objective, Optimum], list[Array]]) -> None:
        for start in starts(self.objective, self.modes[0]):
            if np.isfinite(start).all():
                self.add(start)

    def scan_correlations(self) -> None:
        """Profile each rho. Given rho there is one maximum, so a grid of it passes every mode."""
        is_rho = self.family.layout.mask(lambda p: p.role == "rho")
        if self._has_one_mode_in_rho(is_rho):
            return
        indices = np.flatnonzero(is_rho & ~self.objective.fixed).tolist()
        known = len(self.modes)
        self._profile_correlations(self.best, indices)
        # Two correlations may reach a mode only together.
        if len(indices) > 1 and not self.objective.has_random_effects:
            for origin in sorted(self.modes[known:], key=_height, reverse=True)[:3]:
                self._profile_correlations(origin, indices)
            if len(self.modes) > 1:
                self._restart_at_random(THOROUGH)

    def _has_one_mode_in_rho(self, is_rho: Array) -> bool:
        """Given linear first stages, the outcome's equation is a concave problem.

        But a weak instrument's posterior also has mass where its coefficient has the other sign.
        """
        _, furthest = self.family.layout.bounds
        if (np.abs(self.best.point) >= furthest)[is_rho].any():  # the climb may have overshot
            return False
        if self.family.censored_predictors:  # the rows that show both values fix a correlation
            return self.best.converged
        stages = self.family.stages
        if not stages or stages.is_binary or not self.best.converged:
            return False
        if self.objective.penalty is None:
            return True
        sds = np.linalg.norm(inverse_root(self.best.curvature)[is_rho], axis=1)
        return bool(sds.max() < _STRONG_INSTRUMENTS)

    def _profile_correlations(self, origin: Optimum, indices: list[int]) -> None:
        if not np.isfinite(origin.value):
            return
        for index in indices:
            profile = list(correlation_profile(self.objective, origin, index))
            self._add_profile(profile, origin, index)

    def scan_tails(self, origin: Optimum, indices: Iterable[int]) -> list[int]:
        """Follow each of these parameters outwards until the mass has faded.

        Returns those along which it never does.
        """
        endless = []
        for index in indices:
            lower = tail_profile(self.objective, origin, index, sign=-1)
            upper = tail_profile(self.objective, origin, index, sign=1)
            self._add_profile(lower.points + upper.points, origin, index)
            if lower.is_endless or upper.is_endless:
                endless.append(index)
        return endless

    def _add_profile(self, profile: list[RidgePoint], origin: Optimum, index: int) -> None:
        self.ridge += profile
        for start in near_local_maxima(profile, origin, index):
            self.add(start)

    def landscape(self) -> Landscape:
        """The result. With random effects, each mode is first refined under its own quadrature."""
        nearest = self.modes[0]
        if not self.objective.has_random_effects:
            modes = sorted(self.modes, key=_height, reverse=True)
            return Landscape(self.objective.likelihood, modes, self.ridge, nearest)
        floor = self.best.value - HOPELESS
        refine = self._on_finer_lattices if self.objective.likelihood.is_smooth else self._refined
        refined = [refine(m) for m in self.modes if m is nearest or m.value > floor]
        nearest, _ = refined[0]
        refined.sort(key=lambda pair: _height(pair[0]), reverse=True)
        _, likelihood = refined[0]
        modes = []
        for mode, _ in refined:
            if all(distance(higher, mode.point) > _SAME_MODE for higher in modes):
                modes.append(mode)
        return Landscape(likelihood, modes, self.ridge, nearest)

    def _refined(self, mode: Optimum) -> tuple[Optimum, MarginalLikelihood]:
        """Tune the quadrature to a mode and climb again, in turn, until the mode stays put."""
        likelihood = self.family.likelihood.fresh()
        accuracy = max(self.tolerance, 1e-8) if self.objective.penalty is None else 1e-5
        for _ in range(5):
            with np.errstate(all="ignore"):
                likelihood = likelihood.tuned(mode.point[None], accuracy)
                # Rules this fine mean that a scale is running to zero; that needs no long climb.
                is_degenerate = likelihood.nodes >= 200 * len(self.family.layout.designs)
                if is_degenerate:
                    likelihood = self.family.likelihood.tuned(mode.point[None], 5e-5)
            tolerance = max(self.tolerance, 1e-4 if is_degenerate else 1e-11, likelihood.error)
            objective = replace(self.objective, likelihood=likelihood)
            previous = mode.point
            mode = objective.climb(previous, tolerance, steps=12 if is_degenerate else 60)
            if distance(mode, previous) < _SAME_MODE or (is_degenerate and not mode.converged):
                break
        return mode, likelihood

    def _on_finer_lattices(self, mode: Optimum) -> tuple[Optimum, MarginalLikelihood]:
        """The same for a smooth rule, with which an interior maximum takes only a few steps."""
        point = mode.point
        floor = min(_SINGULAR, least_eigenvalue(self.family, point) / 10)

        def is_singular(trial: Array) -> bool:
            return least_eigenvalue(self.family, trial) < floor

        for accuracy in (_MIDDLING, 0.0):
            likelihood = self.family.likelihood.tuned(point[None], accuracy)
            tolerance = max(self.tolerance, _ROUGH if accuracy else 1e-9, likelihood.error**2)
            objective = replace(self.objective, likelihood=likelihood)
            mode = objective.climb(point, tolerance, steps=30, arrived=is_singular)
            if not mode.converged:
                break
            point = _off_saddle(mode)
        return mode, likelihood
