"""The sampler alone, on targets with known answers."""

import numpy as np
import pytest
from scipy import special, stats

from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.numerics.seeds import generator
from bayestobit.sampling.independence.sampler import Sampler
from tests import monte_carlo as mc

ORIGIN = [Peak(np.zeros(3), np.eye(3), 0.0)]


def normal(z):
    return -0.5 * (z**2).sum(axis=1)


def funnel(x):
    return np.column_stack([x[:, 0], x[:, 1:] * np.exp(-0.8 * x[:, [0]])])


def banana(x):
    return np.column_stack([x[:, 0], x[:, 1] - x[:, 0] ** 2, x[:, 2]])


def skewed(x):
    return np.column_stack([special.ndtri(stats.gumbel_l.cdf(x[:, 0])), x[:, 1:]])


# Each has its log density, and a map of its draws to standard normal ones.
TARGETS = {
    "normal": (normal, lambda x: x),
    "funnel": (lambda x: normal(funnel(x)) - 1.6 * x[:, 0], funnel),
    "banana": (lambda x: normal(banana(x)), banana),
    "skewed": (lambda x: x[:, 0] - np.exp(x[:, 0]) + normal(x[:, 1:]), skewed),
}


def draws(log_density, peaks=ORIGIN, seed=0, **options):
    rng = generator(seed)
    sampler = Sampler(
        log_density, list(peaks), Olsen(), lambda axes: axes, np.eye(3), rng, **options
    )
    return sampler.run(4, 4000, True).points.reshape(4, -1, 3)


def assert_standard_normal(z):
    probs = [0.005, 0.05, 0.5, 0.95, 0.995]
    mc.assert_quantiles(z, special.ndtri(probs), probs)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.stochastic
def test_known_targets(name):
    log_density, standardise = TARGETS[name]
    assert_standard_normal(np.array([standardise(chain) for chain in draws(log_density)]))


@pytest.mark.parametrize("guess", [-8.0, 0.0, 3.0])
@pytest.mark.stochastic
def test_modes_get_their_own_mass_and_not_the_guessed_one(guess):
    def two(x):
        return np.logaddexp(np.log(0.8) + normal(x), np.log(0.2 * 1000) + normal((x - 30) * 10))

    far = draws(two, [*ORIGIN, Peak(np.full(3, 30.0), np.eye(3) / 10, guess)])[..., 0] > 15
    mc.assert_agree(mc.share(far, 0.2), 0.2)


@pytest.mark.stochastic
def test_a_narrow_tail_that_proposals_miss_is_found():
    """One percent of the mass lies along a thin needle."""
    sizes = np.array([10, 0.15, 0.15])

    def needle(x):
        return np.logaddexp(normal(x), np.log(0.01 / sizes.prod()) + normal(x / sizes))

    far = np.stack([np.abs(draws(needle, seed=seed)[..., 0]) > 6 for seed in range(5)], axis=2)
    chance = 0.01 / 1.01 * 2 * special.ndtr(-0.6)
    mc.assert_agree(mc.share(far, chance), chance)


@pytest.mark.stochastic
def test_a_rough_density_is_corrected():
    def correction(_):
        return lambda x: normal(x) - normal((x - 0.2) / 1.1)

    assert_standard_normal(draws(lambda x: normal((x - 0.2) / 1.1), correction=correction))
