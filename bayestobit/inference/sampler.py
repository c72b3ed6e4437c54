"""An independence Metropolis-Hastings sampler that adapts its proposal and judges its own runs.

It knows nothing of models. Every proposal is fixed during the run that uses it, so the
stationary distribution is exactly the target.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayestobit.inference.mixture import Mixture, kish_size
from bayestobit.inference.transport import Transport
from bayestobit.maths.chart import Chart
from bayestobit.maths.jets import Array

_JUDGED_DRAWS = 4000  # shorter runs are the start of a run of this length
_MIN_BULK, _MIN_TAIL, _MAX_RHAT = 0.35, 0.22, 1.007
_LONGEST_STAY = 0.005  # the heaviest proposal may hold a chain for this share of the draws
_MAX_THINNING = 48


class Peak(NamedTuple):
    """A normal approximation to some of the target's mass."""

    point: Array
    root: Array
    log_mass: float


class Run(NamedTuple):
    points: Array  # chains x draws x parameters
    accepted: Array  # chains x draws: whether the chain moved
    acceptance: float
    thinning: int
    adapted: bool


@dataclass(frozen=True)
class _Trial:
    """Points from one proposal, with their importance weights, which average 1."""

    transport: Transport
    mixture: Mixture
    standard: Array
    points: Array
    weights: Array

    @property
    def thinning(self) -> float:
        """How many proposals one good draw would take."""
        spread = 1.3 * len(self.weights) / kish_size(self.weights)
        return max(spread, 1.5 * self.weights.max() / (_LONGEST_STAY * _JUDGED_DRAWS))


@dataclass(frozen=True)
class Sampler:
    """`turn(axes)` gives other axes, each of which follows at most one far-from-normal feature."""

    log_density: Callable[[Array], Array]
    peaks: Sequence[Peak]  # the first is the highest mode
    chart: Chart
    turn: Callable[[Array], Array]
    reported: Array  # the linear map from points to the parameters that users see
    rng: np.random.Generator

    def run(self, chains: int, draws: int, skewed: bool) -> Run | None:
        """A run that passed every check, or None. A `skewed` target repays finding its mean."""
        length = max(draws, -(-_JUDGED_DRAWS // chains))
        transport = Transport(self.chart, self.peaks[0].point, self.peaks[0].root)
        mixture, thinning, history = self._first_mixture(transport), 1, list[_Trial]()
        if skewed:
            mixture.means[0] = self._mean_from_mode(transport)
        for attempt in range(6):
            trial = self._try(transport, mixture, chains * length * thinning)
            visits, acceptance = _metropolis(trial.weights, chains, self.rng)
            visits = visits[:, thinning - 1 :: thinning]
            # Far from normal, a fault can hide in a direction that no parameter follows.
            judged = (
                np.vstack([self.reported, np.eye(len(self.reported))]) if history else self.reported
            )
            light = trial.weights.max() / thinning <= _LONGEST_STAY * visits.size
            if light and _is_good(judged @ trial.points[visits.ravel()].T, visits):
                moved = np.diff(visits, prepend=-1) != 0
                return Run(
                    trial.points[visits[:, :draws]],
                    moved[:, :draws],
                    acceptance,
                    thinning,
                    bool(history),
                )
            if attempt == 0 and trial.thinning < 3:
                thinning = 2
                continue
            history = self._adapt([*history, trial])
            transport, mixture = history[-1].transport, history[-1].mixture
            thinning = max(int(np.ceil(history[-1].thinning)), thinning * 2 if attempt > 1 else 1)
            if thinning > _MAX_THINNING:
                break
        return None

    def _first_mixture(self, transport: Transport) -> Mixture:
        size, peaks = len(transport.centre), self.peaks
        placed = [
            (np.zeros(size), np.eye(size)),
            *(transport.locate(p.point, p.root) for p in peaks[1:]),
        ]
        means, covariances = map(np.array, zip(*placed, strict=True))
        log_masses = np.array([peak.log_mass for peak in peaks])
        shares = np.exp(log_masses - log_masses.max()) + 0.005
        return Mixture.of(shares, means, covariances, df=20.0 + 15 * size)

    def _mean_from_mode(self, transport: Transport) -> Array:
        """The linear part of the log density's asymmetry, which to first order is that step."""
        size = len(transport.centre)
        steps = self.rng.standard_normal((100 + 5 * size, size))
        ahead, behind = np.split(self._log_target(transport, np.vstack([steps, -steps]))[1], 2)
        return np.linalg.solve(steps.T @ steps, np.clip((ahead - behind) / 2, -2, 2) @ steps)

    def _log_target(self, transport: Transport, standard: Array) -> tuple[Array, Array]:
        """The points, and the target's log density in standard coordinates."""
        with np.errstate(all="ignore"):  # wild proposals may overflow; they get no weight
            points, log_jacobian = transport(standard)
            points[~np.isfinite(log_jacobian)] = transport.centre
            values = self.log_density(points) + log_jacobian
        return points, np.where(np.isfinite(values), values, -1e300)

    def _try(self, transport: Transport, mixture: Mixture, count: int) -> _Trial:
        proposal = mixture.with_scout()
        standard = proposal.draw(self.rng, count)
        points, log_target = self._log_target(transport, standard)
        log_weights = log_target - proposal.log_density(standard)
        weights = np.exp(log_weights - log_weights.max())
        return _Trial(transport, mixture, standard, points, weights / weights.mean())

    def _adapt(self, history: list[_Trial]) -> list[_Trial]:
        """Trials of ever better proposals that share a transport; the last is the one to use."""
        count, last = max(_JUDGED_DRAWS, 20 * len(self.peaks[0].point)), history[-1]
        if len(history) > 1:
            return self._refit(history, count, 1)
        turned = replace(last.transport, axes=self.turn(last.transport.axes))
        bent = turned.bent_to(lambda standard: self._log_target(turned, standard)[1])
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
            trial = self._try(
                last.transport, last.mixture.refitted(points, weights, self.rng), count
            )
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
    floor = weights.sum() / (_JUDGED_DRAWS + 20 * points.shape[1])
    kept = weights > floor * rng.random(len(weights))
    return points[kept], np.maximum(weights[kept], floor)


def _metropolis(weights: Array, chains: int, rng: np.random.Generator) -> tuple[Array, float]:
    """The proposal that each chain holds at each step. Chains start from weighted picks."""
    bars, heights = (weights / (1 - rng.random(len(weights)))).tolist(), weights.tolist()
    starts, length = (
        rng.choice(len(weights), chains, p=weights / weights.sum()),
        len(weights) // chains,
    )
    visits = []
    for chain, held in enumerate(starts.tolist()):
        for proposal in range(chain * length, (chain + 1) * length):
            if bars[proposal] > heights[held]:
                held = proposal
            visits.append(held)
    path = np.array(visits)
    return path.reshape(chains, length), float(np.mean(path == np.arange(len(path))))


def _is_good(values: Array, visits: Array) -> bool:
    """Judge the centre, spread and both tails of each quantity (a row of `values`).

    Distinct states of this sampler are nearly independent, so the effective sample size
    follows from how often each is repeated.
    """
    count, (chains, length) = visits.size, visits.shape
    repeats = np.bincount(visits.ravel())[visits.ravel()].astype(np.float32)
    values = values - values.mean(axis=1, keepdims=True)
    values = (values / (np.abs(values).mean(axis=1, keepdims=True) + 1e-300)).astype(np.float32)
    ordered = np.sort(values, axis=1)
    low, middle, high = (ordered[:, [int(share * count)]] for share in (0.05, 0.5, 0.95))
    centre, half = np.clip(values, low, high), length // 2
    for series, needed in (
        (centre, _MIN_BULK),
        (np.abs(centre - middle), _MIN_TAIL),
        ((values <= low).astype(np.float32), _MIN_TAIL),
        ((values >= high).astype(np.float32), _MIN_TAIL),
    ):
        series = series - series.mean(axis=1, keepdims=True)
        squares = series * series
        variance = squares.mean(axis=1)
        halves = series.reshape(-1, chains, length)[..., : 2 * half].reshape(-1, 2 * chains, half)
        between = halves.mean(axis=2).var(axis=1, ddof=1)
        too_few = needed * (squares @ repeats) > count * variance
        if (too_few | (between > (_MAX_RHAT**2 - 1 + 1 / half) * variance)).any():
            return False
    return True
