"""Independence Metropolis-Hastings (Tierney, 1994), which judges its own runs.

It knows nothing of models. All proposals of a run are drawn and scored at once, and the chains
then only compare their importance weights. The proposal is fixed during a run, so the stationary
distribution is exactly the target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.convergence import AMPLE, diagnose
from bayestobit.sampling.independence.importance import LONGEST_STAY, Density, ImportanceSample
from bayestobit.sampling.independence.plans import Plan, Planner
from bayestobit.sampling.independence.probes import missed_peaks
from bayestobit.sampling.independence.proposal_map import Coordinates
from bayestobit.sampling.run import Request

type LogDensity = Callable[[Array], Array]
type Correction = Callable[[Array], LogDensity | None]

_MOST_REPEATS = 2.7  # of a typical draw, beyond which a better proposal repays its cost
_TRIES = 6  # of one plan: new peaks, or a corrected density, earn it another
_MOST_SEARCHES = 3  # that find new peaks; after these, each find ends its plan
_NEGLIGIBLE_WEIGHT = 1e-9  # is not worth correcting


class Draws(NamedTuple):
    points: Array  # chains x draws x parameters
    accepted: Array  # chains x draws: whether the chain moved
    details: str  # of the method, in words

    @property
    def all_points(self) -> Array:
        """Those of all chains x parameters."""
        return np.vstack(list(self.points))


class _Chains(NamedTuple):
    visits: Array  # chains x draws: the position of the proposal that is held
    acceptance: float


@dataclass(frozen=True)
class Sampler:
    """The sampler of one log density, which takes points x parameters.

    Attributes:
        peaks: Where its mass is known to lie, with the heaviest mode first.
        coordinates: Those in which it is most nearly normal.
        turn: From axes to others, each of which follows at most one far-from-normal feature.
        reported: The linear map from points to the parameters that users see.
        correction: For a rough `log_density`. Given its draws, it returns what the exact one adds
            to it, or None if that is nothing.
        may_temper: Whether tempering could learn a proposal where all else fails.
        has_rival_mode: Whether a second mode may have enough mass to move an interval.
    """

    log_density: LogDensity
    peaks: list[Peak]
    coordinates: Coordinates
    turn: Callable[[Array], Array]
    reported: Array
    rng: np.random.Generator
    correction: Correction | None = None
    may_temper: bool = True
    has_rival_mode: bool = False

    def run(
        self, chains: int, draws: int, skewed: bool, may_hide_mass: bool = True
    ) -> Draws | None:
        """A run that passed every check, or None.

        A `skewed` target repays finding its mean. One that is log-concave cannot hide mass.
        """
        count = chains * Request(chains, draws, self.rng).length
        density = Density(self.log_density, list(self.peaks))
        planner = Planner(density, self.coordinates, self.turn, self.rng)
        searches = 0
        for plan in planner.plans(skewed, self.may_temper, self.has_rival_mode):
            for _ in range(_TRIES):
                sample = density.sample(plan.mapping, plan.mixture, count * plan.thinning, self.rng)
                run = self._judged(sample.points, sample.weights, chains, plan)
                if run is None:
                    break
                missed = []
                if may_hide_mass:
                    missed = missed_peaks(density, sample, self.reported, plan.thinning)
                if missed:
                    density.add_peaks(missed)
                    searches += 1
                    if searches > _MOST_SEARCHES:
                        break
                    continue
                run = self._corrected(run, sample, plan)
                if run:
                    points = sample.points[run.visits[:, :draws]]
                    moved = np.diff(run.visits, prepend=-1)[:, :draws] != 0
                    return Draws(points, moved, plan.describe(run.acceptance))
            planner.learn_from(sample)
        return None

    def _judged(self, points: Array, weights: Array, chains: int, plan: Plan) -> _Chains | None:
        """Thinned chains over weighted proposals, if they pass every check."""
        every_step, acceptance = _metropolis(weights, chains, self.rng)
        visits = every_step[:, plan.thinning - 1 :: plan.thinning]
        is_light = weights.max() / plan.thinning <= LONGEST_STAY * visits.size
        repeats = np.square(np.bincount(visits.ravel())).sum() / visits.size
        if not is_light or repeats > _MOST_REPEATS:
            return None
        directions = self.reported
        if plan.learnt_by:
            # Far from normal, a fault can hide in a direction that no parameter follows.
            directions = np.vstack([directions, np.eye(len(directions))])
        values = (directions @ points[visits.ravel()].T).reshape(-1, *visits.shape)
        shortfall = diagnose(values).shortfall(AMPLE.for_draws(visits.size))
        return _Chains(visits, acceptance) if shortfall <= 1 else None

    def _corrected(self, rough: _Chains, sample: ImportanceSample, plan: Plan) -> _Chains | None:
        """Chains of the exact density, if they pass every check.

        One proposal of each batch, drawn by weight, stands for it and is scored exactly. That
        leaves the exact target stationary (Andrieu, Doucet and Holenstein, 2010).
        """
        if self.correction is None:
            return rough
        log_correction = self.correction(sample.points[rough.visits.ravel()])
        if log_correction is None:
            return rough
        batches = sample.weights.reshape(-1, plan.thinning)
        picks = np.argmax(batches / self.rng.exponential(size=batches.shape), axis=1)
        picks += plan.thinning * np.arange(len(batches))
        points = sample.points[picks]
        weights = batches.mean(axis=1)
        counts = weights > _NEGLIGIBLE_WEIGHT
        with np.errstate(all="ignore"):
            factors = np.exp(log_correction(points[counts]))
            weights[counts] *= np.nan_to_num(factors, posinf=1e100)
        chains = len(rough.visits)
        exact = self._judged(points, weights / weights.mean(), chains, plan._replace(thinning=1))
        return exact and _Chains(picks[exact.visits], exact.acceptance)


def _metropolis(weights: Array, chains: int, rng: np.random.Generator) -> _Chains:
    """Chains that each take their share of the proposals in turn, and start from weighted picks.

    A proposal is accepted if its weight over a uniform exceeds the weight of the one that is held.
    Each decision depends on the last, so the uniforms are drawn first, and the loop is over lists.
    """
    bids = (weights / (1 - rng.random(len(weights)))).tolist()
    held_weights = weights.tolist()
    starts = rng.choice(len(weights), chains, p=weights / weights.sum())
    length = len(weights) // chains
    path = []
    for chain, held in enumerate(starts.tolist()):
        for proposal in range(chain * length, (chain + 1) * length):
            if bids[proposal] > held_weights[held]:
                held = proposal
            path.append(held)
    visits = np.array(path)
    acceptance = float(np.mean(visits == np.arange(len(visits))))
    return _Chains(visits.reshape(chains, length), acceptance)
