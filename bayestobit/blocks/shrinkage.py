"""The regularised horseshoe (Piironen and Vehtari, 2017): one prior for many slopes.

A slope is normal. Its scale is the product of a half-Cauchy local scale, a half-Cauchy global
scale and its equation's noise, and a slab with a t distribution keeps that product from growing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.block import Block, Conditional, LocalScales
from bayestobit.blocks.predictors import Predictors
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.metropolis import accepts

_LOCAL = "horseshoe_local"
_GLOBAL = "horseshoe_global"
_SLAB = "horseshoe_slab"
_DIMENSION = "shrunk"

# Candidates for a log local scale are uniform, from where its prior has no mass left up to where
# the slab has taken over. Fewer of them leave a slope stuck at zero for longer.
_CANDIDATES = 3
_LOWEST = -6.0
_BEYOND_SLAB = 3.0
# Random-walk steps in the logarithms, which are accepted about half of the time.
_GLOBAL_STEP = 0.5
_SLAB_STEP = 0.9


class Noise(NamedTuple):
    """An equation's typical log sigma over its outcome's spread, which is linear in theta."""

    key: str  # of the log scale
    at: slice
    weights: Array
    constant: float
    concerned: Array  # the mask of the shrunk slopes that are in that equation


class Slab(NamedTuple):
    """A t distribution, as a normal whose variance is inverse gamma."""

    scale: float
    df: float

    def log_density(self, variance: Array) -> Array:
        return -(self.df / 2 + 1) * np.log(variance) - self.df * self.scale**2 / (2 * variance)


class Shrinkage(Block):
    """The slopes at the positions `covered`, which have these `names`.

    Attributes:
        units: What turns each standardised slope into the formula's.
        global_scale: Of the global scale's half-Cauchy prior.
    """

    name = "horseshoe"

    def __init__(
        self,
        covered: Array,
        names: Sequence[str],
        units: Array,
        global_scale: float,
        slab: Slab,
        noises: Sequence[Noise],
    ):
        self.covered = covered
        self.units = units
        self.global_scale = global_scale
        self.slab = slab
        self.noises = noises
        self.reads = [noise.key for noise in noises]
        self._names = list(names)

    def sds(self, scales: Any, slab_variance: Any) -> Any:
        """The slopes' prior SDs, from the products of their scales, as arrays or tensors."""
        return self.units / (1 / scales**2 + 1 / slab_variance) ** 0.5

    def _log_noise(self, log_scales: Mapping[str, Any]) -> Any:
        """For each slope (... x slopes), from those entries of theta that are given by key."""
        total = np.zeros(len(self.units))
        for noise in self.noises:
            if noise.key in log_scales:
                typical = log_scales[noise.key] @ noise.weights + noise.constant
                total = total + typical[..., None] * noise.concerned
        return total

    def noise(self, theta: Array) -> Array:
        """Draws x slopes."""
        log_noise = self._log_noise({noise.key: theta[:, noise.at] for noise in self.noises})
        return np.exp(log_noise) * np.ones((len(theta), 1))

    def draw_prior(self, theta: Array, constants: Predictors, rng: np.random.Generator) -> Array:
        shape = (len(theta), len(self.covered))
        local = np.abs(rng.standard_cauchy(shape))
        shared = np.abs(rng.standard_cauchy((len(theta), 1))) * self.global_scale
        variance = self.slab.df * self.slab.scale**2 / rng.chisquare(self.slab.df, shared.shape)
        sds = self.sds(local * shared * self.noise(theta), variance)
        theta = theta.copy()
        theta[:, self.covered] = sds * rng.standard_normal(shape)
        return theta

    def log_hyperprior(self, variables: Mapping[str, Array]) -> Array:
        """Up to a constant."""
        log_global = -np.log1p((variables[_GLOBAL] / self.global_scale) ** 2)
        return log_global + self.slab.log_density(variables[_SLAB])

    def local_scales(self, chains: int, theta: Array) -> LocalScales:
        return _Scales(self, chains, theta)

    @property
    def coordinates(self) -> dict[str, Any]:
        return {_DIMENSION: self._names}

    def prior_sds_in_pymc(self) -> Any:
        import pymc as pm

        pm.modelcontext(None).add_coords(self.coordinates)
        local = pm.HalfCauchy(_LOCAL, 1, dims=_DIMENSION)
        shared = pm.HalfCauchy(_GLOBAL, self.global_scale)
        df = self.slab.df
        scale = self.slab.scale
        variance = pm.InverseGamma(_SLAB, df / 2, df * scale**2 / 2)

        def sds(variables: Mapping[str, Any]) -> Any:
            # A constant's variable is sigma itself, where theta has its logarithm.
            log_scales = {
                key: variable if variable.ndim else pm.math.log(variable)[None]
                for key, variable in variables.items()
                if key in self.reads
            }
            return self.sds(local * shared * pm.math.exp(self._log_noise(log_scales)), variance)

        return sds


def _log_half_cauchy(scale: Array) -> Array:
    """The standard density, as one of the scale's logarithm, and up to a constant."""
    return -np.log(scale + 1 / scale)


class _Scales(LocalScales):
    """`shared` is the global scale times the first slope's noise.

    So sigma can move while the slopes' prior SDs stay, which would otherwise hold it fast.
    """

    def __init__(self, block: Shrinkage, chains: int, theta: Array):
        self._block = block
        self.centres = np.zeros(len(block.covered))
        self.is_positive = np.zeros(len(block.covered), dtype=bool)
        self.local = np.ones((chains, len(block.covered)))
        self.shared = block.global_scale * block.noise(theta)[:, :1]
        self.slab_variance = np.full((chains, 1), block.slab.scale**2)

    def _common(self, theta: Array) -> Array:
        """What each local scale is multiplied by."""
        noise = self._block.noise(theta)
        return self.shared * noise / noise[:, :1]

    def candidates(self, theta: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        common = self._common(theta)
        highest = _BEYOND_SLAB + np.maximum(-np.log(common), 0)
        # A random shift of the range lets a scale reach any value, and keeps the step reversible.
        shift = rng.logistic(size=self.shared.shape)
        low, high = _LOWEST + shift, highest + shift
        drawn = np.exp(low + (high - low) * rng.random((_CANDIDATES, *self.local.shape)))
        self._offered = np.concatenate([self.local[None], drawn])
        log_weights = _log_half_cauchy(self._offered)
        is_inside = (np.exp(low) < self.local) & (self.local < np.exp(high))
        log_weights[1:, ~is_inside] = -np.inf
        sds = self._block.sds(self._offered * common, self.slab_variance)
        return np.moveaxis(sds, 0, 2), np.moveaxis(log_weights, 0, 2)

    def adopt(self, chosen: Array) -> None:
        self.local = np.take_along_axis(self._offered, chosen[None], axis=0)[0]

    def _log_slopes(self, coefficients: Array, scales: Array, slab_variance: Array) -> Array:
        sds = self._block.sds(scales, slab_variance)
        return -(np.log(sds) + (coefficients / sds) ** 2 / 2).sum(axis=1)

    def _log_shared(self, shared: Array, theta: Array) -> Array:
        scale = self._block.global_scale * self._block.noise(theta)[:, 0]
        return _log_half_cauchy(shared[:, 0] / scale)

    def log_density(self, coefficients: Array, theta: Array) -> Array:
        scales = self.local * self._common(theta)
        log_slopes = self._log_slopes(coefficients, scales, self.slab_variance)
        return log_slopes + self._log_shared(self.shared, theta)

    def update_shared(self, conditional: Conditional, rng: np.random.Generator) -> None:
        self._update_global(conditional, rng)
        self._update_slab(conditional, rng)

    def _update_global(self, conditional: Conditional, rng: np.random.Generator) -> None:
        """A partly non-centred step (Papaspiliopoulos, Roberts and Sköld, 2007).

        Slopes that the data leave to the prior follow the global scale, and the others stay.
        """
        theta = conditional.theta
        block = self._block
        step = rng.normal(0, _GLOBAL_STEP, self.shared.shape)
        common = self._common(theta)
        old = self.local * common
        edge = conditional.standard_errors / block.units
        ratio = np.minimum(old / edge, 300)  # beyond that, sinh overflows and is exp anyway
        new = old + edge * (np.arcsinh(np.sinh(ratio) * np.exp(step)) - ratio)
        local = new / (common * np.exp(step))
        shared = self.shared * np.exp(step)
        log_jacobian = np.log(np.tanh(new / edge) / np.tanh(old / edge) * old / new)
        log_locals = _log_half_cauchy(local) - _log_half_cauchy(self.local) + log_jacobian
        log_ratio = log_locals.sum(axis=1)
        log_ratio += self._log_shared(shared, theta) - self._log_shared(self.shared, theta)
        growth = block.sds(new, self.slab_variance) / block.sds(old, self.slab_variance)
        moved = conditional.offer(conditional.coefficients * (growth - 1), log_ratio)
        self.local[moved] = local[moved]
        self.shared[moved] = shared[moved]

    def _update_slab(self, conditional: Conditional, rng: np.random.Generator) -> None:
        scales = self.local * self._common(conditional.theta)

        def log_density(variance: Array) -> Array:
            log_prior = self._block.slab.log_density(variance) + np.log(variance)
            return self._log_slopes(conditional.coefficients, scales, variance) + log_prior[:, 0]

        tried = self.slab_variance * np.exp(rng.normal(0, _SLAB_STEP, self.slab_variance.shape))
        moved = accepts(log_density(tried) - log_density(self.slab_variance), rng)
        self.slab_variance[moved] = tried[moved]

    def recorded(self, theta: Array) -> dict[str, Array]:
        shared = self.shared[:, 0] / self._block.noise(theta)[:, 0]
        return {_LOCAL: self.local, _GLOBAL: shared, _SLAB: self.slab_variance[:, 0]}
