"""Normal approximations that together cover a posterior, and their use to judge other chains."""

import numpy as np
from scipy import special

from bayestobit.estimation.posterior_modes import peak_at
from bayestobit.estimation.search import distance
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.independence.mixture import Mixture, kish_size
from bayestobit.sampling.independence.narrow_priors import heavy_tailed, narrow_prior_peaks
from bayestobit.sampling.target import Target

_NEGLIGIBLE = 13.0  # log mass below the heaviest mode's: about two in a million
_RIVAL = 6.0  # and here a quarter of a percent, which Laplace's method may understate
# A point on a ridge gets a peak if it lies so many SDs from every mode, and has so much more log
# mass than their normal approximations give it.
_RIDGE_DISTANCE = 2.5
_RIDGE_EXCESS = 1.5

_WEIGHING_POINTS = 20_000
_COMPARED_QUANTILES = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
_MOST_MASS_BEYOND = 0.01  # all of a chain's draws
_CHAIN_NOISE = 0.06  # allowed in the mass below each inner quantile


def heavy_modes(target: Target) -> list[Peak]:
    """Those whose mass is not negligible."""
    return _heavy(_modes(target))


def has_rival_mode(target: Target) -> bool:
    first, *others = _modes(target)
    return any(peak.log_mass > first.log_mass - _RIVAL for peak in others)


def covering_peaks(target: Target, rng: np.random.Generator) -> list[Peak]:
    """At modes, along ridges and under narrow priors. The first is at the heaviest mode."""
    modes = _modes(target)
    peaks = _heavy(modes + _ridge_peaks(target, modes))
    spikes = narrow_prior_peaks(target.family, target.prior, rng)
    if not spikes:
        return peaks
    # The masses of those are counts of sweeps, and the heaviest mode counts as a few.
    return [p._replace(log_mass=p.log_mass - peaks[0].log_mass + 2) for p in peaks] + spikes


def _modes(target: Target) -> list[Peak]:
    return [peak_at(target.family, mode) for mode in target.landscape.modes]


def _heavy(peaks: list[Peak]) -> list[Peak]:
    first, *others = peaks
    return [first, *(peak for peak in others if peak.log_mass > first.log_mass - _NEGLIGIBLE)]


def _ridge_peaks(target: Target, modes: list[Peak]) -> list[Peak]:
    """The stretches of ridges that hold more mass than the normals at the `modes` give them."""
    landscape = target.landscape
    log_masses = np.array([mode.log_mass for mode in modes])
    peaks = []
    for point in landscape.ridge:
        peak = peak_at(target.family, point.optimum, point.root)
        distances = np.array([distance(mode, peak.point) for mode in landscape.modes])
        explained = np.max(log_masses - distances**2 / 2)
        if distances.min() > _RIDGE_DISTANCE and peak.log_mass > explained + _RIDGE_EXCESS:
            peaks.append(peak)
    return peaks


def misplaced_mass(target: Target, points: Array, rng: np.random.Generator) -> Array | None:
    """By importance sampling, how much of each parameter's mass a chain's `points` misplace.

    None if the posterior has one mode, or if no more is misplaced than chance explains.
    """
    modes = heavy_modes(target)
    peaks = covering_peaks(target, rng) if np.isfinite(modes[0].log_mass) else []
    has_spikes = len(peaks) > 1 and heavy_tailed(target.prior)
    if not peaks or (len(modes) < 2 and not has_spikes):
        return None
    mixture = Mixture.around(peaks, np.ones(len(peaks)), df=5.0)
    proposals = mixture.draw(rng, _WEIGHING_POINTS)
    with np.errstate(all="ignore"):
        log_density = target.landscape.likelihood.total(proposals)
        log_density = log_density + target.prior.log_density(proposals)
    log_weights = np.nan_to_num(log_density, nan=-np.inf) - mixture.log_density(proposals)
    weights = special.softmax(log_weights)

    # Peaks may overlap, so it is each parameter's distribution that is compared.
    layout = target.family.layout
    chain = layout.theta(points)
    cuts = np.quantile(chain, _COMPARED_QUANTILES, axis=0)[:, None]
    mass_below = np.einsum("i,kij->kj", weights, layout.theta(proposals) <= cuts)
    gaps = np.abs(mass_below - (chain <= cuts).mean(axis=1))
    allowed = np.full(len(cuts), _CHAIN_NOISE + 1.5 / np.sqrt(kish_size(weights)))
    allowed[[0, -1]] = _MOST_MASS_BEYOND
    return None if (gaps <= allowed[:, None]).all() else gaps.max(axis=0)
