"""A search along rays for mass that lies beyond a proposal's reach.

Importance weights say nothing of places to which no proposal went.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.convergence import JUDGED_DRAWS
from bayestobit.sampling.independence.importance import HEAVIEST_WEIGHT, Density, ImportanceSample
from bayestobit.sampling.independence.mixture import Mixture

_DISTANCES = np.array([5.0, 8.0, 14.0, 28.0])  # of the probes along a ray, in the proposal's SDs
_OUTER_RAYS = 16  # through heavy proposals that lie far out
_MOST_PEAKS = 8  # from one search
_LEAST_MASS = 1e-4  # as a share of the whole; less would not show in a run's draws
_WIDTH_STEP = 0.1  # of the differences that give a peak's width, in SDs
_MAPPING_STEP = 1e-4  # of those that give the mapping's derivative


def missed_peaks(
    density: Density, sample: ImportanceSample, reported: Array, thinning: int
) -> list[Peak]:
    """Places with mass, where a proposal would hold a chain too long. Masses are shares of 1."""
    centre, covariance = sample.mixture.moments()
    root = np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))
    rays = _rays(sample, reported, centre, root)
    directions = np.tile(rays, (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, len(rays))
    probes = centre + directions * distances[:, None] @ root.T

    heights = _normalised(density, sample, probes)
    log_weights = heights - sample.proposal.log_density(probes)
    too_heavy = np.flatnonzero(log_weights > np.log(2 * thinning * HEAVIEST_WEIGHT))
    highest = too_heavy[np.argsort(-heights[too_heavy])][:_MOST_PEAKS]

    peaks = []
    for i in highest:
        # Orthogonal axes, of which the first follows the ray.
        axes = root @ np.linalg.qr(np.column_stack([directions[i], np.eye(density.size)]))[0]
        steps = _WIDTH_STEP * np.vstack([axes.T, -axes.T])
        falls = heights[i] - _normalised(density, sample, probes[i] + steps)
        peak = _peak_at(sample, probes[i], heights[i], axes * _widths(falls, distances[i]))
        if peak:
            peaks.append(peak)
    return peaks


def _normalised(density: Density, sample: ImportanceSample, standard: Array) -> Array:
    """The log density, scaled to the proposal's total mass."""
    return density.in_standard(sample.mapping, standard) - sample.log_mean_weight


def _rays(sample: ImportanceSample, reported: Array, centre: Array, root: Array) -> Array:
    """Whitened unit vectors along each axis, each parameter, and the heaviest outer proposals."""
    size = len(centre)
    whitened = np.linalg.solve(root, (sample.standard[:JUDGED_DRAWS] - centre).T).T
    radii = np.minimum(np.linalg.norm(whitened, axis=1), np.sqrt(size) + 3)
    outer = np.argsort(-sample.weights[:JUDGED_DRAWS] * radii**4)[:_OUTER_RAYS]
    parameters = reported @ sample.mapping.axes @ root
    rays = np.vstack([np.eye(size), -np.eye(size), parameters, -parameters, whitened[outer]])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _widths(falls: Array, distance: float) -> Array:
    """A peak's SDs, from the log density's `falls` one step up and one step down each axis.

    Along the ray it spans a third of its `distance`, and it is no wider across.
    """
    up, down = np.split(falls, 2)
    widest = distance / 3
    second_differences = np.clip(up + down, (_WIDTH_STEP / widest) ** 2, 100)
    widths = _WIDTH_STEP / np.sqrt(second_differences)
    widths[0] = widest
    return widths


def _peak_at(sample: ImportanceSample, probe: Array, height: float, root: Array) -> Peak | None:
    """That normal in the model's coordinates, or None if its mass is negligible."""
    nearly_normal = Mixture.around([Peak(probe, root, 0.0)], np.ones(1), df=30.0)
    log_mass = height - nearly_normal.log_density(probe[None])[0]
    steps = _MAPPING_STEP * np.vstack([np.zeros(len(probe)), root.T])
    points, _ = sample.mapping(probe + steps)
    if log_mass > np.log(_LEAST_MASS) and np.isfinite(points).all():
        return Peak(points[0], (points[1:] - points[0]).T / _MAPPING_STEP, min(log_mass, 0.0))
    return None
