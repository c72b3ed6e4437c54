"""The proposals that the independence sampler tries, from the cheapest to the most laborious."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.olsen import Olsen
from bayestobit.sampling.independence.adaptation import History, refitted, reshaped, step_to_mean
from bayestobit.sampling.independence.importance import Density, ImportanceSample
from bayestobit.sampling.independence.mixture import Mixture
from bayestobit.sampling.independence.proposal_map import Coordinates, ProposalMap
from bayestobit.sampling.independence.tempering import (
    rich_mixture,
    tempered_points,
    with_heavy_points,
)

_NEARLY_GOOD = 3  # a needed thinning below which two proposals for each draw may do
_ADAPTED_PLANS = 3
_MOST_THINNING = 48
_WORTH_TEMPERING = 16  # the thinning beyond which tempering is cheaper than a further refit
_MOST_TEMPERED_SIZE = 30  # parameters; in more, a few thousand particles cannot map a density
_TEMPERED_PLANS = 4
_LEAST_TEMPERED_THINNING = 6  # cheap beside tempering, and more proposals show more of the tails
_PILOT_SIZE = 16_000  # proposals that tell the thinning


class Plan(NamedTuple):
    """A proposal, and how many of its points make one draw."""

    mapping: ProposalMap
    mixture: Mixture
    thinning: int = 1
    learnt_by: str = ""  # "adapted" or "tempered", unless it is the normal approximation

    def describe(self, acceptance: float) -> str:
        details = [f"acceptance {acceptance:.2f}"]
        if self.learnt_by:
            details.append(f"{self.learnt_by} proposal")
        if self.thinning > 1:
            details.append(f"thinned by {self.thinning}")
        return ", ".join(details)


class Planner:
    """Makes each plan from the failures of those before it."""

    def __init__(
        self,
        density: Density,
        coordinates: Coordinates,
        turn: Callable[[Array], Array],
        rng: np.random.Generator,
    ):
        self._density = density
        self._coordinates = coordinates
        self._turn = turn
        self._rng = rng
        self._history: History = []

    def learn_from(self, failed: ImportanceSample) -> None:
        """To be called with the last sample of each plan, before the next plan is asked for."""
        self._history.append(failed)

    def plans(self, skewed: bool, may_temper: bool, has_rival_mode: bool) -> Iterator[Plan]:
        may_temper = may_temper and self._density.size <= _MOST_TEMPERED_SIZE
        yield from self._normal_plans(skewed)
        if may_temper and has_rival_mode:  # refits may lose that mode before they learn its shape
            yield from self._tempered_plans()
            may_temper = False
        yield from self._adapted_plans(may_temper)
        if may_temper:
            yield from self._tempered_plans()

    def _mapping_at_mode(self, coordinates: Coordinates) -> ProposalMap:
        mode = self._density.peaks[0]
        return ProposalMap(coordinates, mode.point, mode.root)

    def _normal_plans(self, skewed: bool) -> Iterator[Plan]:
        mapping = self._mapping_at_mode(self._coordinates)
        mixture = self._density.mixture_at_peaks(mapping)
        if skewed:
            mixture.means[0] = step_to_mean(self._density, mapping, self._rng)
        yield Plan(mapping, mixture)
        if self._history[-1].needed_thinning < _NEARLY_GOOD:
            yield Plan(mapping, mixture, thinning=2)

    def _adapted_plans(self, may_temper: bool) -> Iterator[Plan]:
        self._history = reshaped(self._density, self._history[-1], self._turn, self._rng)
        thinning = math.ceil(self._history[-1].needed_thinning)
        most_thinning = _MOST_THINNING
        for attempt in range(_ADAPTED_PLANS):
            if attempt:
                self._history = refitted(self._density, self._history, self._rng, at_least=1)
                thinning = max(math.ceil(self._history[-1].needed_thinning), 2 * thinning)
                most_thinning = _WORTH_TEMPERING if may_temper else _MOST_THINNING
            if thinning > most_thinning:
                return
            best = self._history[-1]
            yield Plan(best.mapping, best.mixture, thinning, "adapted")

    def _tempered_plans(self) -> Iterator[Plan]:
        """Mixtures that are fitted to tempered points, and to the heavy ones of each failure."""
        density = self._density
        # Olsen's coordinates suit the mode, but may stretch the rest beyond reach.
        mapping = self._mapping_at_mode(Olsen())
        peaks = [mapping.locate(peak) for peak in density.peaks]
        shares = special.softmax(density.log_masses) + 0.02  # so that every peak has particles
        start = Mixture.around(peaks, shares, df=3.0).with_defensive_component()
        log_target = partial(density.in_standard, mapping)
        points = tempered_points(log_target, start, self._rng)
        if points is None:
            return
        least_thinning = _LEAST_TEMPERED_THINNING
        for _ in range(_TEMPERED_PLANS):
            mixture = rich_mixture(log_target, points, self._rng)
            sample = density.sample(mapping, mixture, _PILOT_SIZE, self._rng)
            thinning = max(math.ceil(sample.needed_thinning), least_thinning)
            if thinning <= _MOST_THINNING:
                yield Plan(mapping, mixture, thinning, "tempered")
                sample = self._history.pop()
                least_thinning = min(2 * thinning, _MOST_THINNING)
            points = with_heavy_points(points, sample, self._rng)
