"""What the chains of both kinds of move share: their local scales, and their warm-up."""

from abc import ABC, abstractmethod

import numpy as np

from bayestobit.blocks.block import Effects, LocalScales
from bayestobit.numerics.autodiff import Array
from bayestobit.sampling.chains import chain_count
from bayestobit.sampling.gibbs.domain import scale_mixtures
from bayestobit.sampling.run import Request
from bayestobit.sampling.settling import thinning_once_settled
from bayestobit.sampling.target import Target


class GibbsChains(ABC):
    """Arrays have a row for each chain.

    Attributes:
        covered: The positions of the coefficients that have local scales.
        local: Each block's local scales, with the slice of `covered` that they concern.
    """

    kind = "a Gibbs"
    most_thinning = 200

    def __init__(self, target: Target, request: Request, wanted: int, start: Array):
        self.family = target.family
        self.layout = target.family.layout
        self.prior = target.prior
        self.rng = request.rng
        self.count = chain_count(request, wanted)
        blocks = scale_mixtures(self.prior)
        self.covered = np.concatenate([np.zeros(0, int), *(block.covered for block in blocks)])
        self.reads = [key for block in blocks for key in block.reads]
        self.local: list[tuple[LocalScales, slice]] = []
        theta = np.tile(self.layout.theta(start), (self.count, 1))
        first = 0
        for block in blocks:
            at = slice(first, first + len(block.covered))
            self.local.append((block.local_scales(self.count, theta), at))
            first = at.stop

    @abstractmethod
    def step(self) -> Array: ...

    @abstractmethod
    def theta(self) -> Array: ...

    def effects(self) -> Effects:
        return {}

    def scales(self) -> dict[str, Array]:
        if not self.local:
            return {}
        theta = self.theta()
        return {k: v for scales, _ in self.local for k, v in scales.recorded(theta).items()}

    def retune(self) -> None:  # noqa: B027
        """Nothing is tuned after the warm-up."""

    def log_local_priors(self, coefficients: Array, theta: Array) -> Array:
        """What other parameters move in the priors of the covered `coefficients`."""
        terms = (scales.log_density(coefficients[:, at], theta) for scales, at in self.local)
        return sum(terms, np.zeros(self.count))

    def warm_up(self) -> int:
        return thinning_once_settled(self, self.layout.size)
