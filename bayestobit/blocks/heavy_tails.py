"""t priors on coefficients, as normals with inverse-gamma variances (Andrews and Mallows, 1974)."""

import numpy as np

from bayestobit.blocks.block import Block, LocalScales
from bayestobit.numerics.autodiff import Array

# Candidates for a log SD are uniform, from below the prior's scale to above any plausible size.
_CANDIDATES = 4
_MARGIN = 1.5


class HeavyTails(Block):
    """Only a Gibbs sampler needs this form; everything else reads the priors' own densities.

    `sizes` are how large each coefficient could be, to judge by the data.
    """

    name = "heavy tails"

    def __init__(
        self, covered: Array, df: Array, centres: Array, scales: Array, halves: Array, sizes: Array
    ):
        self.covered = covered
        self.df = df
        self.centres = centres
        self.scales = scales
        self.halves = halves
        self.sizes = sizes

    def local_scales(self, chains: int, theta: Array) -> LocalScales:
        return _Scales(self, chains)


class _Scales(LocalScales):
    """The state is each log SD over its prior's scale."""

    def __init__(self, block: HeavyTails, chains: int):
        self._block = block
        self.centres = block.centres
        self.is_positive = block.halves
        self._highest = np.maximum(np.log(block.sizes / block.scales), 0) + _MARGIN
        self._state = np.zeros((chains, len(block.covered)))

    def candidates(self, theta: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        # A random shift of the range lets a scale reach any value, and keeps the step reversible.
        shift = rng.logistic(0, 0.5, self._state.shape)
        low, high = shift - _MARGIN, shift + self._highest
        drawn = low + (high - low) * rng.random((_CANDIDATES, *self._state.shape))
        self._offered = np.concatenate([self._state[None], drawn])
        log_weights = -self._block.df * (self._offered + np.exp(-2 * self._offered) / 2)
        is_inside = (low < self._state) & (self._state < high)
        log_weights[1:, ~is_inside] = -np.inf
        sds = self._block.scales * np.exp(self._offered)
        return np.moveaxis(sds, 0, 2), np.moveaxis(log_weights, 0, 2)

    def adopt(self, chosen: Array) -> None:
        self._state = np.take_along_axis(self._offered, chosen[None], axis=0)[0]
