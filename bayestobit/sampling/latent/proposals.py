"""Proposals for the hyperparameters: independent ones from a t mixture, and a random walk."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.sampling.independence.mixture import Mixture
from bayestobit.sampling.independence.proposal_map import ProposalMap
from bayestobit.sampling.latent.modes import Modes

_SKEWED_FROM = 0.17  # a posterior SD in h, beyond which bending the axes repays its cost
_FIRST_DF = 8.0
_MOST_DF = 12.0  # of a refitted mixture, since the chains' draws show little of the tails
_STRIDE = 1.2  # of a random-walk step, in SDs
_DRAWN_AHEAD = 32  # steps, whose independent proposals share the cost of one call


class Proposed(NamedTuple):
    """Hyperparameters, with a row for each chain."""

    standard: Array  # in the mixture's coordinates
    h: Array
    log_prior: Array
    log_jacobian: Array
    log_proposal: Array  # the density of the independent proposal, in those coordinates


class Proposals:
    """For `count` chains at once."""

    def __init__(self, modes: Modes, count: int, rng: np.random.Generator):
        self._count = count
        self._rng = rng
        self._density = modes.density
        self._mapping = ProposalMap(Olsen(), modes.centre, modes.root)
        if np.linalg.norm(modes.root, axis=1).max() > _SKEWED_FROM:
            self._mapping = self._mapping.bent_to(
                lambda standard: modes.log_density(modes.centre + standard @ modes.root.T)
            )
        size = len(modes.centre)
        peaks = [Peak(np.zeros(size), np.eye(size), 0.0), *map(self._mapping.locate, modes.rivals)]
        self._adopt(Mixture.around(peaks, np.ones(len(peaks)), _FIRST_DF))

    def _adopt(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self._defended = mixture.with_defensive_component()
        self._queue: list[Proposed] = []

    def refit(self, standard: Array, may_grow: bool) -> None:
        """To draws in rows. It changes the `log_proposal` of all that was proposed before."""
        mixture = self._mixture.refitted(standard, np.ones(len(standard)), self._rng, may_grow)
        self._adopt(replace(mixture, df=np.minimum(mixture.df, _MOST_DF)))

    def at(self, standard: Array) -> Proposed:
        h, log_jacobian = self._mapping(standard)
        log_prior = self._density.log_prior(h.T)
        return Proposed(standard, h, log_prior, log_jacobian, self._defended.log_density(standard))

    def starts(self) -> Proposed:
        """Well inside the mixture."""
        return self.at(0.5 * self._mixture.draw(self._rng, self._count))

    def independent(self) -> Proposed:
        if not self._queue:
            many = self.at(self._defended.draw(self._rng, _DRAWN_AHEAD * self._count))
            pieces = [values.reshape(_DRAWN_AHEAD, -1, *values.shape[1:]) for values in many]
            self._queue = [Proposed(*each) for each in zip(*pieces, strict=True)]
        return self._queue.pop()

    def random_walk(self, standard: Array) -> Proposed:
        _, covariance = self._mixture.moments()
        root = np.linalg.cholesky(covariance / standard.shape[1])
        return self.at(standard + _STRIDE * self._rng.standard_normal(standard.shape) @ root.T)
