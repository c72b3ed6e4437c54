"""The joint prior of the slopes that share a horseshoe (Piironen and Vehtari, 2017)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.choices import Choice
from bayestobit.priors.horseshoe import SLAB_DF, SLAB_SCALE, Horseshoe


class _Noise(NamedTuple):
    """An equation's typical log sigma over its outcome's spread, which is linear in theta."""

    key: str  # of the log scale
    at: slice
    weights: Array
    constant: float
    concerned: Array  # the mask of the shrunk slopes that are in that equation


class Shrinkage(NamedTuple):
    """Each slope is normal, with `units` times its `sd`.

    Its scale is the product of a local one, the global one, and its equation's noise.
    """

    positions: Array
    units: Array
    global_scale: float  # of the half-Cauchy prior of the scale that all share
    noises: Sequence[_Noise]

    @staticmethod
    def sd(scales: Any, slab: Any) -> Any:
        """From those products, and the slab's variance."""
        return (1 / scales**2 + 1 / slab) ** -0.5

    def log_noise(self, log_scales: Mapping[str, Any]) -> Any:
        """For each slope (... x slopes), from theta's entries by key, as arrays or tensors."""
        parts = (
            (log_scales[noise.key] @ noise.weights + noise.constant)[..., None] * noise.concerned
            for noise in self.noises
        )
        return sum(parts, np.zeros(len(self.units)))

    def draw(self, rng: np.random.Generator, theta: Array) -> Array:
        """Slopes x draws, given the other parameters (parameters x draws)."""
        count = theta.shape[1]
        shape = (len(self.units), count)
        log_noise = self.log_noise({noise.key: theta[noise.at].T for noise in self.noises})
        scales = np.abs(rng.standard_cauchy(shape) * rng.standard_cauchy(count)) * self.global_scale
        scales *= np.exp(np.atleast_2d(log_noise).T)
        slab = SLAB_DF * SLAB_SCALE**2 / rng.chisquare(SLAB_DF, count)
        return rng.standard_normal(shape) * self.sd(scales, slab) * self.units[:, None]

    def log_hyperprior(self, shared: Array, slab: Array) -> Array:
        """Up to a constant."""
        log_slab = -(SLAB_DF / 2 + 1) * np.log(slab) - SLAB_DF * SLAB_SCALE**2 / (2 * slab)
        return log_slab - np.log1p((shared / self.global_scale) ** 2)


def _noises(layout: Layout, shrunk: Sequence[Choice]) -> list[_Noise]:
    noises = []
    for equation in dict.fromkeys(choice.predictor for choice in shrunk):
        if scale := layout.predictors.get(equation.scale_key):
            weights = scale.basis.means if scale.basis else np.ones(1)
            constant = np.mean(scale.design.shift if scale.design else 0.0) - np.log(equation.unit)
            concerned = np.array([choice.predictor is equation for choice in shrunk])
            noises.append(_Noise(scale.key, layout.slices[scale.key], weights, constant, concerned))
    return noises


def shrinkage_of(
    layout: Layout, choices: Sequence[Choice], follows_sigma: bool
) -> Shrinkage | None:
    shrunk = {i: c.prior for i, c in enumerate(choices) if isinstance(c.prior, Horseshoe)}
    if not shrunk:
        return None
    nonzero, *others = {prior.nonzero for prior in shrunk.values()}
    if others or nonzero >= len(shrunk):
        raise ValueError(
            f"A model takes one Horseshoe, whose nonzero= must be below the {len(shrunk)} slopes "
            "that it covers."
        )
    rows, noises = float(len(next(iter(layout.designs.values())).matrix)), []
    if follows_sigma:
        rows = max(p.basis.observations for p, _ in layout if p.basis)
        noises = _noises(layout, [choices[i] for i in shrunk])
    units = np.array([prior.unit for prior in shrunk.values()])
    global_scale = nonzero / (len(shrunk) - nonzero) / np.sqrt(rows)
    return Shrinkage(np.array(list(shrunk)), units, global_scale, noises)
