"""The independence sampler on plain log densities, each of which maps to a standard normal."""

import numpy as np
import pytest
from scipy import special, stats

from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.numerics.seeds import generator
from bayestobit.sampling.independence.sampler import Sampler
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic

PROBS = [0.01, 0.1, 0.5, 0.9, 0.99]


def at_origin(size):
    return Peak(np.zeros(size), np.eye(size), 0.0)


def run(log_density, peaks, draws=1000, **options):
    size = len(peaks[0].point)
    sampler = Sampler(
        log_density, peaks, Olsen(), lambda axes: axes, np.eye(size), generator(0), **options
    )
    return sampler.run(4, draws, skewed=True)


def log_normal(z):
    return -0.5 * (z**2).sum(axis=-1)


def assert_standard_normal(z):
    mc.assert_quantiles(z, special.ndtri(PROBS), PROBS)


def test_skewed():
    """The logs of gamma variables."""
    shapes = np.array([1.0, 3.0, 30.0])
    mode = Peak(np.log(shapes), np.diag(shapes**-0.5), 0.0)
    draws = run(lambda x: (shapes * x - np.exp(x)).sum(axis=1), [mode], draws=4000)
    assert "tempered" not in draws.details
    assert_standard_normal(special.ndtri(stats.gamma.cdf(np.exp(draws.points), shapes)))
    mc.assert_agree(mc.mean(draws.points), special.digamma(shapes))


def test_two_modes_whose_masses_were_guessed_wrong():
    share = 0.3
    centre = np.array([12.0, -8.0])
    sd = 0.2

    def log_density(x):
        minor = np.log(share / sd**2) + log_normal((x - centre) / sd)
        return np.logaddexp(np.log(1 - share) + log_normal(x), minor)

    guess = Peak(centre + sd, 2 * sd * np.eye(2), -5.0)
    points = run(log_density, [at_origin(2), guess], draws=4000).points
    is_minor = points[..., 0] > 6
    mc.assert_agree(mc.share(is_minor, share), share)
    assert_standard_normal(np.where(is_minor[..., None], (points - centre) / sd, points))


def straightened(x):
    """A thin parabolic ridge, which the normal approximation at its mode hardly touches."""
    return np.stack([x[..., 0], x[..., 1] - 10 * x[..., 0] ** 2], axis=-1)


def log_ridge(x):
    return log_normal(straightened(x))


def test_a_curved_ridge_needs_tempering():
    assert run(log_ridge, [at_origin(2)], may_temper=False) is None
    draws = run(log_ridge, [at_origin(2)])
    assert "tempered proposal" in draws.details
    assert_standard_normal(straightened(draws.points))
