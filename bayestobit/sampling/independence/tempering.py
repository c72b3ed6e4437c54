"""A proposal for curved ridges and funnels, learnt by sequential Monte Carlo.

Importance weights cannot teach a proposal about places that it never visits. Particles get there
step by step, as their density is tempered from a wide one to the target (Del Moral, Doucet and
Jasra, 2006). They are never draws: they only show where to put the components of a mixture.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.metropolis import accepts
from bayestobit.sampling.independence.importance import ImportanceSample
from bayestobit.sampling.independence.mixture import Mixture, kish_size

_PARTICLES = 3000
_MOST_TEMPERATURES = 40
_KEPT_SHARE = 0.4  # of the effective particles, in one change of temperature
_IMPOSSIBLE = -1e9  # a log weight that no temperature revives
_SWEEPS = 2  # at each temperature, and between snapshots
_SETTLING_SWEEPS = 6  # at the target, before the first snapshot
_SNAPSHOTS = 4  # of the particles at the target, to all of which the mixture is fitted

_DF = 5.0  # heavy tails, since the particles show little of the target's
# Each component is shaped like this share of the points around a random one.
_MOVE_NEIGHBOURHOODS = np.repeat([1.0, 0.25, 0.05], [1, 3, 12])
_FIT_NEIGHBOURHOODS = np.repeat([0.25, 0.05, 0.01], [4, 8, 8])
_PATCH_NEIGHBOURHOODS = np.tile([0.0, 0.01], 4)
_FEWEST_NEIGHBOURS = 6  # for each dimension, whatever the share
_PATCHES = 4  # rounds of added components
_PATCH_SHARE = 0.08  # of the proposals, for each round


def tempered_points(
    log_target: Callable[[Array], Array], start: Mixture, rng: np.random.Generator
) -> Array | None:
    """Points that are roughly from the target, or None if the particles did not reach it."""
    particles = _Particles(log_target, start, rng)
    for _ in range(_MOST_TEMPERATURES):
        particles.cool()
        if particles.power == 1:
            break
        particles.move(_SWEEPS)
    else:
        return None
    particles.move(_SETTLING_SWEEPS)
    snapshots = []
    for _ in range(_SNAPSHOTS):
        particles.move(_SWEEPS)
        snapshots.append(particles.points.copy())
    return np.vstack(snapshots)


def rich_mixture(
    log_target: Callable[[Array], Array], points: Array, rng: np.random.Generator
) -> Mixture:
    """Dozens of t components that follow the `points`, however they curve.

    Expectation-maximisation serves the bulk. Small components are then added wherever the
    importance weights are still high, as in the neck of a funnel.
    """
    first = _random_neighbourhoods(points, _FIT_NEIGHBOURHOODS, rng)
    mixture = first.refitted(points, np.ones(len(points)), rng)
    mixture = replace(mixture, df=np.full(len(mixture.df), _DF))
    log_targets = log_target(points)
    for _ in range(_PATCHES):
        log_weights = log_targets - mixture.log_density(points)
        centres = _weighted_picks(2 * log_weights, len(_PATCH_NEIGHBOURHOODS), rng)
        patch = _neighbourhoods(points, _normal_scores(points), centres, _PATCH_NEIGHBOURHOODS)
        mixture = mixture.joined(patch, _PATCH_SHARE)
    return mixture


def with_heavy_points(points: Array, sample: ImportanceSample, rng: np.random.Generator) -> Array:
    """The `points` and a weighted choice of the sample's, among them its heaviest."""
    with np.errstate(divide="ignore"):
        picks = _weighted_picks(np.log(sample.weights), _PARTICLES // 2, rng)
    return np.vstack([points, sample.standard[picks[sample.weights[picks] > 0]]])


def _weighted_picks(log_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Without replacement, by the largest sums with Gumbel noise."""
    return np.argsort(-log_weights - rng.gumbel(size=len(log_weights)))[:count]


class _Particles:
    """Points whose density is the target to a `power`, times the start's to the rest of 1."""

    def __init__(
        self, log_target: Callable[[Array], Array], start: Mixture, rng: np.random.Generator
    ):
        self._log_target = log_target
        self._start = start
        self._rng = rng
        self.power = 0.0
        self.points = start.draw(rng, _PARTICLES)
        self._log_starts = start.log_density(self.points)
        self._log_targets = log_target(self.points)

    def cool(self) -> None:
        """Raise the power as far as leaves enough effective particles, and resample them."""
        log_ratios = np.maximum(self._log_targets - self._log_starts, _IMPOSSIBLE)
        enough = _KEPT_SHARE * np.sum(log_ratios > _IMPOSSIBLE)
        remaining = 1 - self.power
        step = remaining
        while kish_size(special.softmax(step * log_ratios)) < enough:
            step /= 1.5
        self.power = 1.0 if step == remaining else self.power + step
        kept = self._rng.choice(_PARTICLES, _PARTICLES, p=special.softmax(step * log_ratios))
        self.points = self.points[kept]
        self._log_starts = self._log_starts[kept]
        self._log_targets = self._log_targets[kept]

    def move(self, sweeps: int) -> None:
        """Each half moves by the shape of the other, which leaves their density stationary."""
        for _ in range(sweeps):
            first, second = np.array_split(self._rng.permutation(_PARTICLES), 2)
            for moving, still in ((first, second), (second, first)):
                self._jump(moving, self.points[still])
                self._stretch(moving, self.points[still])

    def _jump(self, moving: Array, others: Array) -> None:
        """An independence step, from a mixture that follows the `others`."""
        mixture = _random_neighbourhoods(others, _MOVE_NEIGHBOURHOODS, self._rng)
        proposed = mixture.draw(self._rng, len(moving))
        log_hastings_ratio = mixture.log_density(self.points[moving]) - mixture.log_density(
            proposed
        )
        self._offer(moving, proposed, log_hastings_ratio)

    def _stretch(self, moving: Array, others: Array) -> None:
        """A step along the line through another particle (after Goodman and Weare, 2010)."""
        rng = self._rng
        size = others.shape[1]
        anchors = others[rng.integers(len(others), size=len(moving))]
        sds = rng.choice([0.3, 1.2], len(moving)) / np.sqrt(size)  # short steps and long ones
        log_stretch = rng.normal(scale=sds)
        proposed = anchors + (self.points[moving] - anchors) * np.exp(log_stretch)[:, None]
        self._offer(moving, proposed, size * log_stretch)

    def _offer(self, moving: Array, proposed: Array, log_hastings_ratio: Array) -> None:
        log_targets = self._log_target(proposed)
        log_starts = self._start.log_density(proposed)
        log_ratio = self.power * (log_targets - self._log_targets[moving])
        log_ratio += (1 - self.power) * (log_starts - self._log_starts[moving])
        is_accepted = accepts(log_ratio + log_hastings_ratio, self._rng)
        moved = moving[is_accepted]
        self.points[moved] = proposed[is_accepted]
        self._log_starts[moved] = log_starts[is_accepted]
        self._log_targets[moved] = log_targets[is_accepted]


def _normal_scores(points: Array) -> Array:
    """Of each coordinate's ranks. No long tail rules distances between these."""
    return special.ndtri((points.argsort(axis=0).argsort(axis=0) + 0.5) / len(points))


def _random_neighbourhoods(points: Array, shares: Array, rng: np.random.Generator) -> Mixture:
    """Many of them lie in the outskirts, where too few proposals would hold a chain."""
    scores = _normal_scores(points)
    outlyingness = (scores**2).sum(axis=1) - points.shape[1]
    odds = 1 + np.exp(np.minimum(outlyingness, 8) / 2)
    centres = rng.choice(len(points), len(shares), p=odds / odds.sum())
    return _neighbourhoods(points, scores, centres, shares)


def _neighbourhoods(points: Array, scores: Array, centres: Array, shares: Array) -> Mixture:
    """For each centre, a component shaped like the share of points with the nearest `scores`."""
    count, size = points.shape
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    ridge = 1e-8 * np.diag((high - low) ** 2 + 1e-12)  # resampling leaves copies of points
    means = []
    covariances = []
    is_member = np.zeros((len(shares), count), dtype=bool)
    for k, centre in enumerate(centres):
        members = max(int(shares[k] * count), _FEWEST_NEIGHBOURS * size)
        squared_distances = ((scores - scores[centre]) ** 2).sum(axis=1)
        nearest = np.argsort(squared_distances)[:members]
        means.append(points[nearest].mean(axis=0))
        covariances.append(np.atleast_2d(np.cov(points[nearest].T)) + ridge)
        is_member[k, nearest] = True
    # Each point's mass is split among its neighbourhoods.
    masses = is_member @ (1 / np.maximum(is_member.sum(axis=0), 1))
    return Mixture.of(masses, np.array(means), np.array(covariances), _DF)
