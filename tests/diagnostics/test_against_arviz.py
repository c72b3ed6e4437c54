"""Diagnostics that are computed for many quantities at once have ArviZ's numbers."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import signal, special

import bayestobit as bt
from bayestobit.diagnostics import checks, loo, pareto, sensitivity
from bayestobit.diagnostics.mixing import mixing_table


@pytest.mark.parametrize(("draws", "efficiency"), [(4000, 0.9), (1001, 0.3), (400, 0.1), (40, 1.4)])
def test_loo_of_light_and_heavy_tails(draws, efficiency):
    rng = np.random.default_rng(1)
    scales = np.geomspace(1e-4, 300, 25)[:, None]
    normal = rng.normal(size=(25, draws))
    repeated = normal[:, np.arange(draws) // 3]  # as by a sampler that rejects
    stuck = normal[:, np.arange(draws) // (draws // 12)]
    shapes = [normal, -(normal**2), normal**2, rng.standard_t(2, normal.shape), repeated, stuck]
    log_lik = np.vstack([scales * shape - 3 for shape in shapes])
    # ArviZ refuses a tail whose values are all the same.
    ties = (log_lik == log_lik.min(axis=1, keepdims=True)).sum(axis=1)
    log_lik = log_lik[ties < pareto.tail_length(draws, efficiency)]
    with np.errstate(all="ignore"):
        log_weights, pareto_k = array_stats.psislw(log_lik, r_eff=efficiency)
    left_out = special.logsumexp(log_weights + log_lik, axis=1)
    within = special.logsumexp(log_lik, axis=1) - np.log(draws)

    table = loo._unit_table(log_lik, efficiency, smooth_all=True)
    assert_allclose(table, np.column_stack([left_out, within, pareto_k]), rtol=1e-7, atol=1e-7)


def test_too_few_draws_are_refused():
    with pytest.raises(ValueError, match="too few for Pareto smoothing"):
        loo._unit_table(np.random.default_rng(1).normal(size=(3, 20)), 1.0, smooth_all=True)


@pytest.mark.parametrize(
    ("chains", "draws"), [(4, 500), (3, 101), (1, 203), (1, 7), (2, 4), (2, 11), (2, 14), (2, 3)]
)
def test_effective_sizes_and_r_hat(chains, draws):
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(chains, draws, 5))
    series = [signal.lfilter([1], [1, -rho], noise, axis=1) for rho in (-0.9, 0, 0.6, 0.999)]
    apart = noise + np.arange(chains)[:, None, None]
    odd = noise.copy()
    odd[..., 0] = 1
    odd[0, 1, 1] = np.nan
    odd[0, 1, 2] = np.inf
    values = np.concatenate([*series, apart, noise.round(), noise > 0, odd], axis=2)

    axes = {"chain_axis": 0, "draw_axis": 1}
    compared = values if chains > 1 else values[:, : draws // 2 * 2].reshape(2, draws // 2, -1)
    with np.errstate(all="ignore"):
        expected = [
            array_stats.ess(values, **axes),
            array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes),
            array_stats.rhat(compared, **axes),
        ]
    assert_allclose(mixing_table(values), np.column_stack(expected), rtol=1e-9)


@pytest.mark.parametrize("strength", [0.1, 3, 100, 3000])
def test_power_scaling(strength, monkeypatch):
    monkeypatch.setattr(sensitivity, "end_shifts", lambda *_: 0.0)  # which ArviZ lacks
    rng = np.random.default_rng(3)
    z = rng.normal(size=(3, 1000))
    values = np.vstack([z, np.exp(2 * z), -np.exp(z), z.round()])
    densities = {"prior": -strength * (z[0] - 1) ** 2, "likelihood": -strength * (z**2).sum(axis=0)}
    scaling = sensitivity.PowerScaling(
        densities["prior"][:, None], np.array([False]), densities["likelihood"], lambda: [True]
    )
    table = scaling.table(scaling.measures(values), list("abcdefghijkl"))
    for name, log_density in densities.items():
        weights = [np.exp(array_stats.psislw(step * log_density)[0]) for step in (0.01, -0.01)]
        expected = array_stats.power_scale_sense(
            *np.broadcast_arrays(values[:, None], *weights), 0.99, 1.01
        )
        assert_allclose(table[name], expected, rtol=1e-5)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(4)
    x = rng.normal(size=1500)
    data = pd.DataFrame({"x": x, "y": np.maximum(x + rng.normal(size=1500), 0)})
    return bt.Tobit("y ~ x", data, lower=0).fit(200, seed=1)


def test_editing_the_sensitivities_leaves_the_fit_alone(fit):
    table = fit.prior_sensitivity()
    table["diagnosis"] = "edited"
    assert set(fit.prior_sensitivity()["diagnosis"]) == {"robust"}


def test_replicates_do_not_depend_on_how_many_are_predicted_at_once(fit, monkeypatch):
    def replicated():
        theta = fit.uncertainty.theta[:21]
        return checks.predictive_statistics(fit.family, theta, np.random.default_rng(0)).replicated

    monkeypatch.setattr(checks, "MANY_ROWS", 0)
    together = replicated()
    monkeypatch.setattr(checks, "_DRAWS_AT_ONCE", 1)
    assert_allclose(together, replicated(), rtol=1e-9)


def test_a_lone_column_has_the_moments_that_it_has_among_others():
    rng = np.random.default_rng(5)
    y = rng.normal(size=(50, 1))
    y[:5] = np.nan
    means = rng.normal(size=(50, 2))
    counted = rng.random((50, 1)) < 0.6
    share = rng.dirichlet(np.ones(50))
    alone = checks._moments(y, counted, share, means)
    for name, values in checks._moments(np.tile(y, 2), np.tile(counted, 2), share, means).items():
        assert_allclose(np.broadcast_to(alone[name], 2), values)
