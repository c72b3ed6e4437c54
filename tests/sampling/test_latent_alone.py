"""The latent sampler on uncensored crossed intercepts, whose posterior a grid integrates.

Given the three SDs the outcome is normal, so the slope and the effects integrate out exactly.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, special, stats

import bayestobit as bt
from bayestobit.numerics.seeds import generator
from bayestobit.sampling import latent
from bayestobit.sampling.run import Request
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic

PROBS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
LOG_SD_PRIOR = stats.norm(-0.3, 0.6)
SLOPE_PRIOR_SD = 2.0
SDS = ["sigma", "subject:sd(Intercept)", "item:sd(Intercept)"]


def simulate():
    """Few levels, so that the SDs are far from normal, and empty cells."""
    rng = np.random.default_rng(0)
    subject, item = np.divmod(rng.permutation(35)[:28], 5)
    x = rng.standard_normal(28)
    effects = rng.normal(0, 0.9, 7)[subject] + rng.normal(0, 0.5, 5)[item]
    y = 0.7 * x + effects + rng.normal(0, 0.6, 28)
    return pd.DataFrame({"y": y, "x": x, "subject": subject, "item": item})


class Grid:
    """The posterior mass of each triple of log SDs, and the normal coefficients given it."""

    def __init__(self, data):
        self.axis = np.linspace(-3, 2, 36)
        log_sds = np.stack(np.meshgrid(*[self.axis] * 3, indexing="ij"), axis=-1).reshape(-1, 3)
        y = data.y.to_numpy()
        # The slope, the seven subjects' effects and the five items'.
        columns = np.column_stack([data.x, np.eye(7)[data.subject], np.eye(5)[data["item"]]])
        log_prior_sds = np.repeat(log_sds, [1, 7, 5], axis=1)
        log_prior_sds[:, 0] = np.log(SLOPE_PRIOR_SD)
        noise_precision = np.exp(-2 * log_sds[:, 0])
        precision = noise_precision[:, None, None] * (columns.T @ columns)
        precision[:, range(13), range(13)] += np.exp(-2 * log_prior_sds)
        covariance = np.linalg.inv(precision)
        linear = noise_precision[:, None] * (y @ columns)
        self.means = np.einsum("kij,kj->ki", covariance, linear)
        self.sds = np.sqrt(np.einsum("kii->ki", covariance))
        self.log_mass = (
            (np.vecdot(linear, self.means) - noise_precision * (y @ y)) / 2
            - np.linalg.slogdet(precision)[1] / 2
            - log_prior_sds.sum(axis=1)
            - len(y) * log_sds[:, 0]
            + LOG_SD_PRIOR.logpdf(log_sds).sum(axis=1)
        )
        self.mass = special.softmax(self.log_mass)

    def sd_quantiles(self, position):
        cube = self.log_mass.reshape([len(self.axis)] * 3)
        log_marginal = special.logsumexp(np.moveaxis(cube, position, 0), axis=(1, 2))
        fine = np.linspace(self.axis[0], self.axis[-1], 2000)
        mass = special.softmax(interpolate.CubicSpline(self.axis, log_marginal)(fine))
        return np.exp(np.interp(PROBS, mass.cumsum() - mass / 2, fine))

    def coefficient_moments(self):
        """The means and the mean squares."""
        return self.mass @ self.means, self.mass @ (self.means**2 + self.sds**2)


@pytest.fixture(scope="module")
def grid():
    return Grid(simulate())


@pytest.fixture(scope="module")
def model():
    sd_prior = bt.Prior("LogNormal", mu=LOG_SD_PRIOR.mean(), sigma=LOG_SD_PRIOR.std())
    priors = dict.fromkeys(SDS, sd_prior) | {"x": bt.Prior("Normal", mu=0, sigma=SLOPE_PRIOR_SD)}
    return bt.Linear("y ~ 0 + x + (1 | subject) + (1 | item)", simulate(), priors=priors)


@pytest.fixture(scope="module")
def run(model):
    return latent.sample(model._target, Request(4, 4000, generator(1)))


def test_the_sds_have_the_grids_quantiles(model, run, grid):
    names = list(model.family.layout.names)
    draws = run.natural[..., [names.index(name) for name in SDS]]
    expected = [grid.sd_quantiles(position) for position in range(3)]
    mc.assert_quantiles(draws, expected, PROBS)


def test_the_slope_and_the_effects_have_the_grids_moments(model, run, grid):
    slope = run.natural[..., list(model.family.layout.names).index("x")]
    effects = {grouping.name: values[0] for grouping, values in run.effects.items()}
    stacked = np.vstack([slope.ravel(), effects["subject"], effects["item"]])
    draws = stacked.T.reshape(*run.shape, -1)
    means, mean_squares = grid.coefficient_moments()
    mc.assert_agree(mc.mean(draws), means)
    mc.assert_agree(mc.mean(draws**2), mean_squares)
