"""An independence Metropolis-Hastings sampler that adapts its proposal and judges its own runs.

It knows nothing of models. Every proposal is fixed during the run that uses it, so the
stationary distribution is exactly the target.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.sampling.convergence import AMPLE, JUDGED_DRAWS, diagnose
from bayestobit.sampling.independence.mixture import Mixture, kish_size
from bayestobit.sampling.independence.proposal_map import ProposalMap
from bayestobit.sampling.independence.walkers import Walkers

_MOST_REPEATS = 2.7  # of a typical draw, beyond which a better proposal repays its cost
_LONGEST_STAY = 0.005  # the heaviest proposal may hold a chain for this share of the draws
_MAX_THINNING = 48
_PROBES = np.array([5.0, 8.0, 14.0, 28.0])  # standard deviations along a ray


class Draws(NamedTuple):
    points: Array  # chains x draws x parameters
    accepted: Array  # chains x draws: whether the chain moved
    details: str  # of the method, in words
    kind: str = "an independence Metropolis-Hastings"


class _Plan(NamedTuple):
    mapping: ProposalMap
    mixture: Mixture
    thinning: int
    adapted: bool

    def describe(self, acceptance: float) -> str:
        details = [f"acceptance {acceptance:.2f}", *(["adapted proposal"] if self.adapted else [])]
        return ", ".join(
            [*details, f"thinned by {self.thinning}"] if self.thinning > 1 else details
        )


class _Chain(NamedTuple):
    visits: Array  # chains x draws: the proposal that is held
    acceptance: float


@dataclass(frozen=True)
class _Trial:
    """Points from one proposal, with their importance weights, which average 1."""

    mapping: ProposalMap
    mixture: Mixture
    proposal: Mixture  # the mixture with its scout and guards
    standard: Array
    points: Array
    weights: Array
    log_scale: float  # the log weight that counts as 1

    @property
    def thinning(self) -> float:
        """How many proposals one good draw would take."""
        spread = 1.3 * len(self.weights) / kish_size(self.weights)
        return max(spread, 1.5 * self.weights.max() / (_LONGEST_STAY * JUDGED_DRAWS))


@dataclass(frozen=True)
class Sampler:
    """`turn(axes)` gives other axes, each of which follows at most one far-from-normal feature."""

    log_density: Callable[[Array], Array]
    peaks: list[Peak]  # the first is the heaviest mode; a run adds those that it comes upon
    olsen: Olsen
    turn: Callable[[Array], Array]
    reported: Array  # the linear map from points to the parameters that users see
    rng: np.random.Generator
    # If `log_density` may be rough: given its draws, what the exact one adds to it, if anything.
    correction: Callable[[Array], Callable[[Array], Array] | None] | None = None
    walks: int = 48  # the longest run of rounds to give walkers; 0 if they could not map the target

    def run(
        self, chains: int, draws: int, skewed: bool, may_hide_mass: bool = True
    ) -> Draws | None:
        """A run that passed every check, or None.

        A `skewed` target repays finding its mean. One that is log-concave cannot hide mass.
        """
        length = max(draws, -(-JUDGED_DRAWS // chains))
        mapping = ProposalMap(self.olsen, self.peaks[0].point, self.peaks[0].root)
        mixture = self._first_mixture(mapping)
        if skewed:
            mixture.means[0] = self._mean_from_mode(mapping)
        history: list[_Trial] = []
        plans = self._plans(_Plan(mapping, mixture, 1, False), history)
        searches = 0
        for plan in plans:
            for _ in range(6):  # a search or a correction that finds something earns another try
                trial = self._try(plan.mapping, plan.mixture, chains * length * plan.thinning)
                chain = self._judged(
                    trial.points, trial.weights, chains, plan.thinning, plan.adapted
                )
                if chain is None:
                    break
                if may_hide_mass and (starved := self._starved(trial, plan.thinning)):
                    self._guard(starved)
                    if (searches := searches + 1) <= 3:
                        continue
                    break
                if exact := self.correction and self.correction(trial.points[chain.visits.ravel()]):
                    chain = self._corrected(trial, exact, chains, plan.thinning, plan.adapted)
                if chain:
                    moved = np.diff(chain.visits, prepend=-1)[:, :draws] != 0
                    points = trial.points[chain.visits[:, :draws]]
                    return Draws(points, moved, plan.describe(chain.acceptance))
            history.append(trial)
        run = self._walked(history[-1], chains, length) if self.walks else None
        return run and run._replace(points=run.points[:, :draws], accepted=run.accepted[:, :draws])

    def _plans(self, first: _Plan, history: list[_Trial]) -> Iterator[_Plan]:
        """Ever more laborious proposals. The caller adds each one's failed trial to `history`."""
        yield first
        if history[0].thinning < 3:
            history.clear()
            yield first._replace(thinning=2)
        thinning = 1
        for attempt in range(3):
            history[:] = self._adapt(history)
            thinning = max(int(np.ceil(history[-1].thinning)), 2 * thinning if attempt else 1)
            if thinning > _MAX_THINNING or (attempt and thinning > 16 and self.walks):
                break
            yield _Plan(history[-1].mapping, history[-1].mixture, thinning, True)

    def _walked(self, last: _Trial, chains: int, length: int) -> Draws | None:
        # Olsen's coordinates suit the mode, but may stretch the rest beyond reach.
        plain = ProposalMap(Olsen(), self.peaks[0].point, self.peaks[0].root)
        shares = special.softmax([peak.log_mass for peak in self.peaks]) + 0.02
        start = Mixture.around(
            list(map(plain.locate, self.peaks)), shares, 3.0
        ).with_defensive_component()
        for _ in range(2):
            log_target = partial(self._log_target_alone, plain)
            walkers = Walkers(log_target, start, chains * length, self.rng)
            if not walkers.settled(self.walks):
                return None
            points, visits = plain(walkers.walkers)[0], np.arange(chains * length)
            if exact := self.correction and self.correction(points):
                trial = replace(last, points=points, weights=np.ones(len(points)))
                if not (chain := self._corrected(trial, exact, chains, 1, True)):
                    continue
                visits = chain.visits
            held = visits.reshape(chains, length)
            return Draws(
                points[held],
                np.diff(held, prepend=-1) != 0,
                "a tempered population",
                "a Metropolis-Hastings",
            )
        return None

    def _log_target_alone(self, mapping: ProposalMap, standard: Array) -> Array:
        return self._log_target(mapping, standard)[1]

    def _judged(
        self, points: Array, weights: Array, chains: int, thinning: int, adapted: bool
    ) -> _Chain | None:
        """Chains over weighted proposals, if they pass every check."""
        visits, acceptance = _metropolis(weights, chains, self.rng)
        visits = visits[:, thinning - 1 :: thinning]
        # Far from normal, a fault can hide in a direction that no parameter follows.
        judged = (
            np.vstack([self.reported, np.eye(len(self.reported))]) if adapted else self.reported
        )
        light = weights.max() / thinning <= _LONGEST_STAY * visits.size
        repeats = np.square(np.bincount(visits.ravel())).sum() / visits.size
        if not light or repeats > _MOST_REPEATS:
            return None
        values = (judged @ points[visits.ravel()].T).reshape(-1, *visits.shape)
        is_good = diagnose(values).shortfall(AMPLE.for_draws(visits.size)) <= 1
        return _Chain(visits, acceptance) if is_good else None

    def _corrected(
        self,
        trial: _Trial,
        correction: Callable[[Array], Array],
        chains: int,
        thinning: int,
        adapted: bool,
    ) -> _Chain | None:
        """One proposal of each batch, drawn by weight, stands for it and is scored exactly.

        That leaves the exact target stationary (Andrieu, Doucet and Holenstein, 2010).
        """
        batches = trial.weights.reshape(-1, thinning)
        picks = np.argmax(batches / self.rng.exponential(size=batches.shape), axis=1)
        picks += thinning * np.arange(len(batches))
        weights = batches.mean(axis=1)
        live = weights > 1e-9
        with np.errstate(all="ignore"):
            weights[live] *= np.nan_to_num(
                np.exp(correction(trial.points[picks[live]])), posinf=1e100
            )
        chain = self._judged(trial.points[picks], weights / weights.mean(), chains, 1, adapted)
        return chain and _Chain(picks[chain.visits], chain.acceptance)

    def _first_mixture(self, mapping: ProposalMap) -> Mixture:
        size, peaks = len(mapping.centre), self.peaks
        placed = [Peak(np.zeros(size), np.eye(size), 0.0), *map(mapping.locate, peaks[1:])]
        log_masses = np.array([peak.log_mass for peak in peaks])
        return Mixture.around(
            placed, np.exp(log_masses - log_masses.max()) + 1e-4, 20.0 + 15 * size
        )

    def _mean_from_mode(self, mapping: ProposalMap) -> Array:
        """The linear part of the log density's asymmetry, which to first order is that step."""
        size = len(mapping.centre)
        steps = self.rng.standard_normal((100 + 5 * size, size))
        ahead, behind = np.split(self._log_target(mapping, np.vstack([steps, -steps]))[1], 2)
        return np.linalg.solve(steps.T @ steps, np.clip((ahead - behind) / 2, -2, 2) @ steps)

    def _log_target(self, mapping: ProposalMap, standard: Array) -> tuple[Array, Array]:
        """The points, and the target's log density in standard coordinates."""
        with np.errstate(all="ignore"):  # wild proposals may overflow; they get no weight
            points, log_jacobian = mapping(standard)
            points[~np.isfinite(log_jacobian)] = mapping.centre
            values = self.log_density(points) + log_jacobian
        return points, np.where(np.isfinite(values), values, -1e300)

    def _try(self, mapping: ProposalMap, mixture: Mixture, count: int) -> _Trial:
        proposal = mixture.with_defensive_component()
        if others := self.peaks[1:]:
            # Fitting a mixture to a trial may lose a faint mode or tail, so each keeps a guard.
            shares = np.minimum(special.softmax([p.log_mass for p in self.peaks])[1:], 0.01) + 0.002
            guards = Mixture.around(
                list(map(mapping.locate, others)), shares, 4.0 + len(self.reported)
            )
            proposal = proposal.joined(guards, min(shares.sum(), 0.15))
        standard = proposal.draw(self.rng, count)
        points, log_target = self._log_target(mapping, standard)
        log_weights = log_target - proposal.log_density(standard)
        weights = np.exp(log_weights - log_weights.max())
        log_scale = log_weights.max() + np.log(weights.mean())
        return _Trial(
            mapping, mixture, proposal, standard, points, weights / weights.mean(), log_scale
        )

    def _starved(self, trial: _Trial, thinning: int) -> list[Peak]:
        """Places beyond the proposals' reach that hold mass, as probes along rays find them.

        The rays follow each axis, each reported parameter, and the heaviest outer proposals.
        """
        size, (centre, covariance) = len(self.reported), trial.mixture.moments()
        root = np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))
        whitened = np.linalg.solve(root, (trial.standard[:JUDGED_DRAWS] - centre).T).T
        radii = np.linalg.norm(whitened, axis=1)
        outer = np.argsort(
            -trial.weights[:JUDGED_DRAWS] * np.minimum(radii, np.sqrt(size) + 3) ** 4
        )[:16]
        along = self.reported @ trial.mapping.axes @ root
        rays = np.vstack([np.eye(size), -np.eye(size), along, -along, whitened[outer]])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        lengths = np.repeat(_PROBES, len(rays))
        probes = centre + np.tile(rays, (len(_PROBES), 1)) * lengths[:, None] @ root.T
        heights = self._log_target_alone(trial.mapping, probes) - trial.log_scale
        log_weights = heights - trial.proposal.log_density(probes)
        starved = np.flatnonzero(log_weights > np.log(2 * thinning * _LONGEST_STAY * JUDGED_DRAWS))
        found = []
        for i in starved[np.argsort(-heights[starved])][:8]:
            # Its width across the ray, from the density's fall a little to either side.
            ray = rays[i % len(rays)]
            axes = root @ np.linalg.qr(np.column_stack([ray, np.eye(size)]))[0]
            beside = self._log_target_alone(
                trial.mapping, probes[i] + 0.1 * np.vstack([axes.T, -axes.T])
            )
            fall = 2 * (heights[i] + trial.log_scale) - beside[:size] - beside[size:]
            widths = 0.1 / np.sqrt(np.clip(fall, 0.01 * (3 / lengths[i]) ** 2, 100))
            widths[0] = lengths[i] / 3
            local = Mixture.around([Peak(probes[i], axes * widths, 0.0)], np.ones(1), 30.0)
            log_mass = heights[i] - local.log_density(probes[i][None])[0]
            points = trial.mapping(
                probes[i] + 1e-4 * np.vstack([np.zeros(size), (axes * widths).T])
            )[0]
            if log_mass > np.log(1e-4) and np.isfinite(points).all():
                found.append(Peak(points[0], (points[1:] - points[0]).T * 1e4, min(log_mass, 0.0)))
        return found

    def _guard(self, starved: list[Peak]) -> None:
        total = special.logsumexp([peak.log_mass for peak in self.peaks])
        self.peaks.extend(peak._replace(log_mass=peak.log_mass + total + 1) for peak in starved)

    def _adapt(self, history: list[_Trial]) -> list[_Trial]:
        """Trials of ever better proposals that share a mapping; the last is the one to use."""
        count, last = max(JUDGED_DRAWS, 20 * len(self.peaks[0].point)), history[-1]
        if len(history) > 1:
            return self._refit(history, count, 1)
        turned = replace(last.mapping, axes=self.turn(last.mapping.axes))
        bent = turned.bent_to(partial(self._log_target_alone, turned))
        rival = self._try(bent, self._first_mixture(bent), count)
        best = self._refit([min(last, rival, key=lambda trial: trial.thinning)], count, 0)
        if best[-1].thinning > 10:
            other = self._refit([last if best[0] is rival else rival], count, 0)
            best = min(best, other, key=lambda trials: trials[-1].thinning)
        return best

    def _refit(self, history: list[_Trial], count: int, at_least: int) -> list[_Trial]:
        stalled = 0
        for done in range(8):
            last = history[-1]
            if done >= at_least and (last.thinning < 3 + done or stalled == 3):
                break
            points, weights = _pooled(history, self.rng)
            trial = self._try(last.mapping, last.mixture.refitted(points, weights, self.rng), count)
            stalled += trial.thinning > 0.9 * last.thinning
            worse = trial.thinning > 2 * last.thinning and done >= at_least
            history = [*history[:-1], trial, last] if worse else [*history, trial]
        return history


def _pooled(history: list[_Trial], rng: np.random.Generator) -> tuple[Array, Array]:
    """The points of all trials, so that a tail which one has found is not forgotten."""
    points, parts = np.vstack([trial.standard for trial in history]), []
    for trial in history:
        weights = trial.weights
        while kish_size(weights) < 30:  # a handful of points would collapse the fit
            flatter = weights**0.7
            if np.allclose(flatter, weights):
                break
            weights = flatter
        parts.append(weights / weights.sum() * kish_size(trial.weights))
    weights = np.concatenate(parts)
    # Keep heavy points, and a fair sample of the light ones.
    floor = weights.sum() / (JUDGED_DRAWS + 20 * points.shape[1])
    kept = weights > floor * rng.random(len(weights))
    return points[kept], np.maximum(weights[kept], floor)


def _metropolis(weights: Array, chains: int, rng: np.random.Generator) -> tuple[Array, float]:
    """The proposal that each chain holds at each step. Chains start from weighted picks."""
    bars, heights = (weights / (1 - rng.random(len(weights)))).tolist(), weights.tolist()
    starts = rng.choice(len(weights), chains, p=weights / weights.sum())
    length = len(weights) // chains
    visits = []
    for chain, held in enumerate(starts.tolist()):
        for proposal in range(chain * length, (chain + 1) * length):
            if bars[proposal] > heights[held]:
                held = proposal
            visits.append(held)
    path = np.array(visits)
    return path.reshape(chains, length), float(np.mean(path == np.arange(len(path))))
