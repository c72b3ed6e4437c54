"""A Gibbs sampler for the horseshoe, in one equation with normal errors.

Given the latent outcome, the model is linear. Each slope's scale is drawn with that slope
integrated out, so that it passes freely between zero and a large value.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled
from bayestobit.priors.horseshoe import SLAB_SCALE, Horseshoe
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.nuts import diagnostics

_JUDGED_DRAWS, _WIDTH = 4000, 8
_MIN_ESS, _MAX_RHAT = 400, 1.01


class ShrunkRun(NamedTuple):
    theta: Array  # chains x draws x parameters
    scales: dict[str, Array]  # the same, for "local", "global" and "slab"
    details: str


@compiled
def _sweep(
    columns: Array,
    residuals: Array,
    beta: Array,
    scales: Array,
    fixed: Array,
    by_chain: Array,
    noise: Array,
    chance: Array,
) -> None:
    """Columns have unit length. `fixed` has a normal prior's mean and variance, or NaN for a
    horseshoe.
    """
    for b in range(len(beta)):
        variance, shared, slab, stretch = by_chain[b]
        residual, reach = residuals[b], 9.0 + max(-np.log(shared), 0.0)
        for j in range(len(columns)):
            estimate, (mean, prior) = columns[j] @ residual + beta[b, j], fixed[j]
            if np.isnan(prior):
                best, mean = 0.0, 0.0
                for k in range(4):
                    u = chance[b, j, k]
                    tried = (
                        scales[b, j] * np.exp(3 * (2 * u - 1))
                        if k == 3
                        else shared * np.exp(reach * u - 6)
                    )
                    tried = scales[b, j] if k == 0 else tried
                    inside = k == 0 or k == 3 or 0 < np.log(scales[b, j] / shared) + 6 < reach
                    own, ratio = stretch / (1 / tried**2 + 1 / slab), tried / shared
                    total = own + variance
                    log_height = (
                        np.log(ratio / (1 + ratio * ratio) / np.sqrt(total))
                        - estimate**2 / total / 2
                    )
                    if k == 0 or (inside and log_height - best > np.log(chance[b, j, k + 3])):
                        best, prior, scales[b, j] = log_height, own, tried
            spread = 1 / (1 / prior + 1 / variance)
            drawn = spread * (estimate / variance + mean / prior) + np.sqrt(spread) * noise[b, j]
            change, beta[b, j] = drawn - beta[b, j], drawn
            for i in range(len(residual)):
                residual[i] -= change * columns[j, i]


def is_supported(family: Family, prior: JointPrior) -> bool:
    latent, layout = family.latent, family.layout
    plain = latent is not None and latent.errors == "normal" and not latent.is_truncated
    others = [
        c.prior for c in prior.choices if c.predictor.design and not isinstance(c.prior, Horseshoe)
    ]
    return (
        plain
        and len(layout.every_design) == 1 == len(layout.designs)
        and not family.factors
        and bool((family.sample.weights == 1).all())
        and all(other is not None and other.name == "Normal" for other in others)
        and layout.designs["location"].has_intercept
        and prior.choices[0].centred
        and np.allclose(
            prior.defaults.origins["location"], layout.designs["location"].matrix.mean(axis=0)
        )
    )


class ShrinkageSampler:
    """Slopes are those of columns of unit length; scales are those of standardised slopes.

    Here `shared` and `scales` include the noise, so that sigma meets them only in one prior.
    """

    def __init__(self, family: Family, prior: JointPrior, rng: np.random.Generator):
        assert prior.shrinkage
        self.family, self.prior, self.shrinkage, self.rng = family, prior, prior.shrinkage, rng
        layout, shrunk = family.layout, prior.shrinkage.positions
        at, self.has_scale = layout.slices["location"], "scale" in layout.slices
        matrix = layout.designs["location"].matrix
        self.shift = np.append(0, matrix.mean(axis=0)[1:])
        self.lengths = np.linalg.norm(matrix - self.shift, axis=0)
        self.columns = np.ascontiguousarray(((matrix - self.shift) / self.lengths).T)
        self.fixed = np.full((at.stop, 2), np.nan)
        for j in np.setdiff1d(np.arange(at.stop), shrunk):
            mean, sd = np.array(getattr(prior.choices[j].prior, "arguments", ())) * self.lengths[j]
            self.fixed[j] = mean, sd**2
        self.stretch = float(np.mean(self.shrinkage.units * self.lengths[shrunk]))
        self.beta = np.zeros((_WIDTH, at.stop))
        self.beta[:, 0] = layout.predictors["location"].centre * self.lengths[0]
        self.log_sigma = np.full(
            _WIDTH, np.log(layout.predictors["location"].unit) if self.has_scale else 0.0
        )
        self.shared, self.slab = (
            np.full(_WIDTH, self.shrinkage.global_scale),
            np.full(_WIDTH, SLAB_SCALE**2),
        )
        self.scales = np.full(self.beta.shape, self.shrinkage.global_scale)

    def _accepts(self, rise: Array) -> Array:
        return rise > -self.rng.exponential(size=_WIDTH)

    def _noise(self, log_sigma: Array) -> Array:
        return np.exp(self.shrinkage.log_noise({"scale": log_sigma[:, None]})[..., 0])

    def _log_hyperprior(self, shared: Array, log_sigma: Array) -> Array:
        noise = self._noise(log_sigma)
        return self.shrinkage.log_hyperprior(shared / noise, self.slab) - np.log(noise)

    def _draw_sigma(self, residuals: Array) -> None:
        chosen = self.prior.choices[self.family.layout.slices["scale"].start].prior
        tried = (
            np.log((residuals**2).sum(axis=1) / self.rng.chisquare(residuals.shape[1], _WIDTH)) / 2
        )
        rise = self._log_hyperprior(self.shared, tried)
        rise -= self._log_hyperprior(self.shared, self.log_sigma)
        if chosen:
            rise += (
                chosen.log_pdf(np.exp(tried))
                + tried
                - chosen.log_pdf(np.exp(self.log_sigma))
                - self.log_sigma
            )
            rise[
                (np.exp(tried) < chosen.support[0]) | (np.exp(tried) > chosen.support[1])
            ] = -np.inf
        self.log_sigma = np.where(self._accepts(rise), tried, self.log_sigma)

    def _draw_shared(self, residuals: Array) -> None:
        """Move the global scale with the small local ones and their slopes; large ones
        nearly stay.
        """
        shrunk, sd = self.shrinkage.positions, self.shrinkage.sd
        old, edge = self.scales[:, shrunk], np.exp(self.log_sigma)[:, None] / self.stretch
        step = self.rng.normal(0, 0.5, _WIDTH)
        ratio = np.minimum(old / edge, 300)
        new = old + edge * (np.arcsinh(np.sinh(ratio) * np.exp(step)[:, None]) - ratio)
        shared, slab = self.shared * np.exp(step), self.slab
        change = np.zeros_like(self.beta)
        change[:, shrunk] = self.beta[:, shrunk] * (
            sd(new, slab[:, None]) / sd(old, slab[:, None]) - 1
        )
        moved = residuals - change @ self.columns
        local = (
            np.tanh(new / edge)
            / np.tanh(old / edge)
            * (1 + (old / self.shared[:, None]) ** 2)
            / (1 + (new / shared[:, None]) ** 2)
        )
        rise = np.log(local).sum(axis=1) - (len(shrunk) - 1) * step
        rise += self._log_hyperprior(shared, self.log_sigma)
        rise -= self._log_hyperprior(self.shared, self.log_sigma)
        moves = self._accepts(
            rise + (residuals**2 - moved**2).sum(axis=1) * np.exp(-2 * self.log_sigma) / 2
        )
        self.shared[moves], residuals[moves] = shared[moves], moved[moves]
        self.beta[moves] += change[moves]
        self.scales[np.ix_(moves, shrunk)] = new[moves]

    def _draw_slab(self) -> None:
        shrunk, step = self.shrinkage.positions, self.rng.normal(0, 0.9, _WIDTH)
        heights = []
        for slab in (self.slab, self.slab * np.exp(step)):
            sd = self.stretch * self.shrinkage.sd(self.scales[:, shrunk], slab[:, None])
            own = -(np.log(sd) + (self.beta[:, shrunk] / sd) ** 2 / 2).sum(axis=1)
            heights.append(own + self.shrinkage.log_hyperprior(self.shared, slab))
        self.slab *= np.exp(step * self._accepts(heights[1] - heights[0] + step))

    def _step(self) -> None:
        fitted = self.beta @ self.columns
        p = {"location": fitted.T, "scale": self.log_sigma[None]}
        residuals = np.ascontiguousarray(self.family.draw_latent(p, self.rng)[0].T - fitted)
        by_chain = np.column_stack(
            [np.exp(2 * self.log_sigma), self.shared, self.slab, np.full(_WIDTH, self.stretch**2)]
        )
        noise, chance = (
            self.rng.standard_normal(self.beta.shape),
            self.rng.random((*self.beta.shape, 7)),
        )
        _sweep(self.columns, residuals, self.beta, self.scales, self.fixed, by_chain, noise, chance)
        self._draw_shared(residuals)
        self._draw_slab()
        if self.has_scale:
            self._draw_sigma(residuals)

    def _state(self) -> Array:
        beta = self.beta / self.lengths
        beta[:, 0] -= beta @ self.shift
        local = self.scales[:, self.shrinkage.positions] / self.shared[:, None]
        shared = self.shared / self._noise(self.log_sigma)
        return np.column_stack(
            [beta, *([self.log_sigma] if self.has_scale else []), local, shared, self.slab]
        )

    @np.errstate(all="ignore")
    def run(self, chains: int, draws: int) -> ShrunkRun | None:
        length, size, thinning = max(draws, -(-_JUDGED_DRAWS // chains)), self.family.layout.size, 3
        for _ in range(300):
            self._step()
        while thinning <= 100:
            states = []
            for _ in range(-(-chains * length // _WIDTH)):
                for _ in range(thinning):
                    self._step()
                states.append(self._state())
            found = (
                np.stack(states, axis=1)
                .reshape(-1, len(states[0].T))[: chains * length]
                .reshape(chains, length, -1)
            )
            table = diagnostics(found[..., :size])
            least = table[["ess_bulk", "ess_tail"]].min(axis=None, skipna=False)
            if least >= _MIN_ESS and table["r_hat"].max() <= _MAX_RHAT:
                found = found[:, :draws]
                scales = {
                    "local": found[..., size:-2],
                    "global": found[..., -2],
                    "slab": found[..., -1],
                }
                return ShrunkRun(found[..., :size], scales, f"thinned by {thinning}")
            thinning = int(thinning * np.clip(np.nan_to_num(1000 / least, nan=40), 2, 40))
        return None
