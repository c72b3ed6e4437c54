"""Few groups or cells, of which some are wholly censored."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from bayestobit.numerics.reflection import quarter_turn
from bayestobit.sampling import gibbs
from bayestobit.sampling.choose import candidates
from bayestobit.sampling.run import Request
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic

PROBS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def test_a_reflected_path_keeps_a_truncated_normal():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.9, -0.3], [0.9, 1, -0.2], [-0.3, -0.2, 2]])
    low, high = np.array([0.5, -np.inf, -1]), np.array([np.inf, 1, 0.2])
    free = rng.multivariate_normal(np.zeros(3), covariance, 200_000)
    inside = free[((low < free) & (free < high)).all(axis=1)]
    starts, expected = inside[:3000], inside[3000:]
    ends = []
    for start, velocity in zip(starts, free[::-1], strict=False):
        impulses = np.zeros(3)
        assert quarter_turn(covariance, start.copy(), velocity.copy(), low, high, impulses)
        ends.append(velocity + covariance @ impulses)
    assert ((low < ends) & (ends < high)).all()
    mc.assert_same_distribution(np.array(ends)[None], expected[None])


def sharp_groups():
    """The errors are a fiftieth of the groups' spread, and three of seven lie below the limit."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": np.arange(42) // 6, "x": rng.standard_normal(42)})
    y = np.array([-2, -1, -0.6, 0.4, 1, 1.5, 2.5])[data.g] + 0.1 * data.x
    return data.assign(y=(y + 0.03 * rng.standard_normal(42)).clip(0))


def test_the_posterior_is_that_of_quadrature_on_a_grid():
    """Sigma and the slope are all but known, so a group's intercept is seen, or below a limit."""
    data = sharp_groups()
    model = bt.Tobit("y ~ x + (1 | g)", data, lower=0)
    run = gibbs.sample(model._target, Request(4, 1000, np.random.default_rng(1)))
    within = np.polyfit(*(data[c] - data.groupby("g")[c].transform("mean") for c in "xy"), 1)
    slope = run.natural[..., 1].mean()
    assert within[0] < slope < 0.12
    rest = (data.y - slope * (data.x - data.x.mean())).groupby(data.g)
    seen, limits = rest.mean().to_numpy()[3:], rest.min().to_numpy()[:3]

    priors = model.prior.defaults.priors
    centres, sds = np.linspace(-40, 20, 1201), np.linspace(0.05, 60, 1200)
    groups = stats.norm(centres[:, None, None], sds[:, None])
    log_density = groups.logpdf(seen).sum(axis=2) + groups.logcdf(limits).sum(axis=2)
    log_density += stats.norm.logpdf(centres[:, None], *priors["Intercept"].arguments)
    log_density += stats.halfnorm.logpdf(sds, 0, *priors["g:sd(Intercept)"].arguments)
    mass = special.softmax(log_density)
    expected = [
        np.interp(PROBS, np.cumsum(margin) - margin / 2, grid)
        for grid, margin in ((centres, mass.sum(axis=1)), (sds, mass.sum(axis=0)))
    ]
    at_means = run.natural[..., 0] + run.natural[..., 1] * data.x.mean()
    draws = np.stack([at_means, run.natural[..., 3]], axis=2)
    mc.assert_quantiles(draws, np.array(expected), PROBS)


def test_the_gibbs_sampler_takes_them_first():
    target = bt.Tobit("y ~ x + (1 + x | g)", sharp_groups(), lower=0)._target
    assert candidates(target)[0].name == "Gibbs"
