"""The steps that draw an unstructured covariance."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayestobit.sampling.correlated.regressions import draw_log_gig, draw_regressions
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic
PROBS = np.array([0.05, 0.5, 0.95])


@given(st.floats(-500, 15), st.floats(-8, 8), st.floats(-8, 8))
@settings(max_examples=20, deadline=None, derandomize=True)
def test_the_generalised_inverse_gaussian_against_a_grid(power, log_below, log_above):
    below, above = np.exp([log_below, log_above])
    draws = np.array([draw_log_gig(power, below, above) for _ in range(3000)])
    grid = draws.mean() + draws.std() * np.linspace(-15, 15, 20_001)
    with np.errstate(over="ignore"):
        log_density = power * grid - below * np.exp(-grid) - above * np.exp(grid)
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    assert stats.kstest(np.interp(draws, grid, mass / mass[-1]), "uniform").pvalue > 1e-6


def test_a_large_matrix_keeps_its_prior_when_data_are_drawn_from_it():
    """Geweke's (2004) test. No step depends on units, so a flat prior of the SDs needs no draws."""
    size, count, matrices = 12, 15, 1500
    rng = np.random.default_rng(0)
    roots = np.tril(rng.standard_normal((matrices, size, size)), -1)
    roots[:, range(size), range(size)] = np.sqrt(
        rng.chisquare(size + 1 - np.arange(size), (matrices, size))
    )
    for step in range(6):
        errors = roots @ rng.standard_normal((matrices, size, count))
        scatters = np.repeat((errors @ errors.mT)[:, None], size, axis=1)
        draw_regressions(roots, scatters, np.full(size, count), 0, step % 2 == 0, step)
    unit_rows = roots / np.linalg.norm(roots, axis=2, keepdims=True)
    correlations = (unit_rows @ unit_rows.mT)[:, [1, 11, 11], [0, 0, 10]]
    quantiles = 2 * stats.beta.ppf(PROBS, size / 2, size / 2) - 1
    mc.assert_binomial((correlations[..., None] < quantiles), PROBS)
    unexplained = unit_rows[:, -1, -1, None] ** 2
    mc.assert_binomial(unexplained < stats.beta.ppf(PROBS, 1, (size - 1) / 2), PROBS)
