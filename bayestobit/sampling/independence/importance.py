"""The density that is to be sampled, and importance samples of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.convergence import JUDGED_DRAWS
from bayestobit.sampling.independence.mixture import Mixture, kish_size
from bayestobit.sampling.independence.proposal_map import ProposalMap

LONGEST_STAY = 0.005  # the heaviest proposal may hold a chain for this share of the draws
HEAVIEST_WEIGHT = LONGEST_STAY * JUDGED_DRAWS  # its weight then, without thinning
NO_MASS = -1e300  # the log density of impossible points; finite, so that it can be subtracted

# Margins on the thinning that the weights ask for, since the next sample's will differ.
_VARIANCE_MARGIN = 1.3
_HEAVIEST_MARGIN = 1.5

# The shares of the proposals that are set aside for minor peaks.
_LEAST_PEAK_SHARE = 0.002
_MOST_PEAK_SHARE = 0.01  # beyond the least
_MOST_FOR_ALL_PEAKS = 0.15


@dataclass(frozen=True)
class ImportanceSample:
    """Points from one proposal, with their importance weights, which average 1.

    Attributes:
        mapping: From standard coordinates, in which both mixtures lie, to points.
        mixture: The fitted part of the proposal.
        proposal: That mixture with its defensive components.
        log_mean_weight: The log of the weights' mean before they were scaled.
    """

    mapping: ProposalMap
    mixture: Mixture
    proposal: Mixture
    standard: Array
    points: Array
    weights: Array
    log_mean_weight: float

    @property
    def needed_thinning(self) -> float:
        """How many proposals one good draw would take."""
        for_variance = _VARIANCE_MARGIN * len(self.weights) / kish_size(self.weights)
        for_heaviest = _HEAVIEST_MARGIN * self.weights.max() / HEAVIEST_WEIGHT
        return max(for_variance, for_heaviest)


@dataclass(frozen=True)
class Density:
    """A log density, with normal approximations of the places that are known to hold its mass.

    The first of the `peaks` is the heaviest mode. A run adds those that it comes upon.
    """

    log_density: Callable[[Array], Array]
    peaks: list[Peak]

    @property
    def size(self) -> int:
        return len(self.peaks[0].point)

    @property
    def log_masses(self) -> Array:
        return np.array([peak.log_mass for peak in self.peaks])

    def in_standard(self, mapping: ProposalMap, standard: Array) -> Array:
        """The log density in the standard coordinates of a `mapping`."""
        return self._evaluate(mapping, standard)[1]

    @np.errstate(all="ignore")  # wild proposals may overflow; they get no weight
    def _evaluate(self, mapping: ProposalMap, standard: Array) -> tuple[Array, Array]:
        points, log_jacobian = mapping(standard)
        points[~np.isfinite(log_jacobian)] = mapping.centre
        values = self.log_density(points) + log_jacobian
        return points, np.where(np.isfinite(values), values, NO_MASS)

    def mixture_at_peaks(self, mapping: ProposalMap) -> Mixture:
        """A nearly normal t at each peak, for a `mapping` that standardises the first."""
        first = Peak(np.zeros(self.size), np.eye(self.size), 0.0)
        peaks = [first, *map(mapping.locate, self.peaks[1:])]
        shares = np.exp(self.log_masses - self.log_masses.max()) + 1e-4
        return Mixture.around(peaks, shares, df=20.0 + 15 * self.size)

    def add_peaks(self, peaks: list[Peak]) -> None:
        """Their masses are shares of the whole. They are overstated, which is the safe side."""
        log_total = special.logsumexp(self.log_masses)
        for peak in peaks:
            self.peaks.append(peak._replace(log_mass=peak.log_mass + log_total + 1))

    def sample(
        self, mapping: ProposalMap, mixture: Mixture, count: int, rng: np.random.Generator
    ) -> ImportanceSample:
        proposal = self._defended(mapping, mixture)
        standard = proposal.draw(rng, count)
        points, log_density = self._evaluate(mapping, standard)
        log_weights = log_density - proposal.log_density(standard)
        weights = np.exp(log_weights - log_weights.max())
        return ImportanceSample(
            mapping=mapping,
            mixture=mixture,
            proposal=proposal,
            standard=standard,
            points=points,
            weights=weights / weights.mean(),
            log_mean_weight=log_weights.max() + np.log(weights.mean()),
        )

    def _defended(self, mapping: ProposalMap, mixture: Mixture) -> Mixture:
        """A defensive mixture (Hesterberg, 1995): one wide component, and one at each minor peak.

        A fitted mixture may have lost a faint mode or tail.
        """
        proposal = mixture.with_defensive_component()
        if len(self.peaks) == 1:
            return proposal
        masses = special.softmax(self.log_masses)[1:]
        shares = np.minimum(masses, _MOST_PEAK_SHARE) + _LEAST_PEAK_SHARE
        minor_peaks = [mapping.locate(peak) for peak in self.peaks[1:]]
        at_minor_peaks = Mixture.around(minor_peaks, shares, df=4.0 + self.size)
        return proposal.joined(at_minor_peaks, min(shares.sum(), _MOST_FOR_ALL_PEAKS))
