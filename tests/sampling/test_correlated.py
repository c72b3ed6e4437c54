"""Posteriors with us() and ar1(), against importance sampling, PyMC's density and simulation."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import bayestobit as bt
from bayestobit.numerics.newton import Optimum
from bayestobit.priors.drawing import draw_theta
from bayestobit.pymc.model import build
from tests import calibration, repeated
from tests import monte_carlo as mc
from tests.pymc.test_density import log_prior_of_free_variables
from tests.sampling.test_importance_sampling import assert_exact

CHOSEN = {
    "x": bt.Prior("StudentT", nu=3, mu=0, sigma=0.2),
    "sigma[1]": bt.Prior("HalfNormal", sigma=0.5),
    "cor[0,2]": bt.Prior("Uniform", lower=0.2, upper=0.9),
}


@pytest.mark.stochastic
@pytest.mark.parametrize(
    ("kind", "priors"), [*((kind, None) for kind in repeated.MODELS), ("us", CHOSEN)]
)
def test_the_draws_have_the_exact_quantiles(kind, priors):
    model = repeated.MODELS[kind](repeated.trial(50), priors=priors)
    fit = model.fit(seed=1)
    assert "Gibbs" in fit.facts.algorithm
    assert_exact(model, fit.uncertainty.theta)


@pytest.mark.stochastic
@pytest.mark.slow
def test_ranks_are_uniform_with_heavy_censoring_and_a_correlation_near_one():
    priors = {
        "Intercept": bt.Prior("Normal", mu=-0.6, sigma=0.1),
        "phi": bt.Prior("Beta", alpha=60, beta=2),
    }

    def model(data, priors):
        return bt.Tobit("y ~ x + ar1(t | id)", data, lower=0, priors=priors)

    ranks, engines = calibration.ranks_for(model, repeated.trial(30), 20, priors=priors)
    assert set(engines) == {"fast"}
    assert calibration.worst_score(ranks) < 3.7


@pytest.mark.parametrize("kind", ["us, two limits", "us, probit", "ar1, brackets"])
def test_pymc_has_the_density_of_the_completed_data(kind):
    data = repeated.trial(12, 4, seed=1)
    model = repeated.MODELS[kind](data)
    family, layout = model.family, model.family.layout
    rng = np.random.default_rng(0)
    point = layout.start + 0.3 * rng.standard_normal(layout.size)
    pymc_model, values = build(family, model.prior, Optimum(point, 0, np.eye(len(point)), True))

    low, high = family.observed.ends
    hidden = low < high
    values["y_hidden"] = shares = rng.uniform(0.1, 0.9, hidden.sum())
    spread = layout.predictors["location"].spread
    laws = [
        stats.uniform(a, b - a) if np.isfinite(b - a) else stats.expon(0, spread)
        for a, b in zip(low[hidden], high[hidden], strict=True)
    ]
    distances = np.array([law.isf(u) for law, u in zip(laws, shares, strict=True)])
    ends = [np.isinf(low[hidden]), np.isinf(high[hidden])]
    completed = low.copy()
    with np.errstate(invalid="ignore"):
        inside = low[hidden] + high[hidden] - distances
        completed[hidden] = np.select(
            ends, [high[hidden] - distances, low[hidden] + distances], inside
        )

    natural = dict(zip(layout.names, layout.natural(layout.theta(point)), strict=True))
    expected = repeated.log_likelihood(data.assign(**{"from": completed, "to": completed}), natural)
    expected -= sum(law.logpdf(x) for law, x in zip(laws, distances, strict=True))
    expected += log_prior_of_free_variables(model, point)
    logp = remove_value_transforms(pymc_model).compile_logp(mode="FAST_COMPILE")
    assert logp(values) == pytest.approx(expected, abs=1e-6)
    slopes = pymc_model.compile_dlogp(mode="FAST_COMPILE")(pymc_model.initial_point())
    assert np.isfinite(slopes).all()


@pytest.mark.stochastic
@pytest.mark.parametrize("is_new", [False, True])
def test_pymc_replicates_have_the_correlations(is_new, pymc_seed):
    data = repeated.trial(300, missing=0).sort_values(["id", "visit"])
    model = bt.Linear("latent ~ us(visit | id)", data)
    fit = model.fit(50, 2, seed=1)
    with model.to_pymc(data=data if is_new else None):
        drawn = pm.sample_posterior_predictive(
            fit.idata,
            random_seed=pymc_seed,
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
    y = drawn["posterior_predictive"]["y"].values.reshape(100, 300, 3)
    shown = np.array([np.corrcoef(each.T)[1, 2] for each in y])
    gaps = shown - fit.parameters().draws.sel(parameter="cor[1,2]").values.ravel()
    mc.assert_agree(mc.mean(gaps[None]), 0)


@pytest.mark.stochastic
def test_prior_draws_of_a_large_matrix_follow_the_lkj_law():
    rng, size = np.random.default_rng(0), 15
    data = {"y": rng.standard_normal(40 * size), "v": np.tile(np.arange(size), 40)}
    model = bt.Linear("y ~ us(v | id)", data | {"id": np.repeat(np.arange(40), size)})
    layout = model.family.layout
    natural = layout.natural(draw_theta(model.prior, rng, 2000, ()))
    correlations = natural[:, [layout.position(n) for n in ("cor[0,1]", "cor[13,14]")]]
    probs = np.array([0.1, 0.5, 0.9])
    quantiles = 2 * special.betaincinv(size / 2, size / 2, probs) - 1
    mc.assert_quantiles(correlations[None], quantiles, probs)


def test_a_start_is_found_where_priors_force_another_correlation_up():
    high = bt.Prior("Uniform", lower=0.95, upper=1)
    priors = {"cor[0,1]": high, "cor[1,2]": high}
    model = repeated.MODELS["us"](repeated.trial(), priors=priors)
    start = model.prior.feasible(model.family.layout.start)
    assert np.isfinite(model.prior.log_density(start[None]))
    impossible = model.with_priors(priors | {"cor[0,2]": bt.Prior("Uniform", lower=-1, upper=0)})
    with pytest.raises(ValueError, match="No possible matrix"):
        impossible.fit()
