"""PyMC's and ArviZ's usual calls, on the draws of a fit."""

import warnings
from dataclasses import replace
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayestobit as bt
from bayestobit.pymc.idata import fingerprint
from tests import monte_carlo as mc
from tests import zoo
from tests.results.test_saving import SAVED
from tests.zoo import short_fit

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")
every_model = pytest.mark.parametrize("name", zoo.MODELS)
every_kind = pytest.mark.parametrize("name", zoo.KINDS)
QUIET = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


def few(tree, step=20):
    return tree.isel(draw=slice(None, None, step), missing_dims="ignore")


@cache
def arviz_tree(name):
    return short_fit(name).to_arviz(seed=1)


def assert_alike(theirs, ours):
    """Two sets of draws (draws x rows), by each row's mean and by the share that is missing."""
    mc.assert_agree(*(mc.mean(np.isnan(x).mean(axis=1)[None]) for x in (theirs, ours)))
    frames = [pd.DataFrame(np.arcsinh(x)) for x in (theirs, ours)]
    errors = np.sqrt(sum(f.var() / f.count() for f in frames))
    z = ((frames[0].mean() - frames[1].mean()) / errors)[(frames[0].count() > 30) & (errors > 0.02)]
    mc.assert_standard_scores(z, frames[1][z.index])


@every_model
@pytest.mark.stochastic
def test_predictive_draws_agree_with_simulate(name, pymc_seed):
    fit = zoo.fit(name)
    with fit.model.to_pymc():
        drawn = pm.sample_posterior_predictive(few(fit.idata), random_seed=pymc_seed, **QUIET)
    rows = np.repeat(np.arange(fit.nobs), fit.family.sample.weights.astype(int))
    ours = fit.simulate(100, seed=1).values.reshape(400, -1)[:, rows]
    assert_alike(drawn["posterior_predictive"]["y"].values.reshape(200, -1) * 1.0, ours)


@every_model
def test_pointwise_log_likelihood(name):
    fit = short_fit(name)
    with fit.model.to_pymc():
        theirs = pm.compute_log_likelihood(few(fit.idata, 30), **QUIET)["log_likelihood"]["y"]
    if len(fit.family.groupings) != 1:
        ours = few(arviz_tree(name), 30)["log_likelihood"]["y"]
        if name == "tobit_logged":  # ours is the density of the level, and not of its logarithm
            ours = ours + np.log(zoo.simulate().level.to_numpy())
        np.testing.assert_allclose(theirs, ours, atol=1e-7)
        return
    # Given its group, each row has the likelihood of the model without groups.
    family, theta = fit.family, fit.uncertainty.theta[:1]
    (factor,), ours, posterior = family.blocks, np.zeros(fit.nobs), fit.idata["posterior"]
    if (log_jacobian := family.responses["location"].log_jacobian) is not None:
        ours += log_jacobian
    for term in family.terms:
        p = family.equations.at_rows(theta, term.rows)
        for key, variable, x in zip(
            factor.keys, factor.variable_names, factor.columns().T, strict=True
        ):
            p[key] = p[key] + (posterior[variable].values[0, 0, factor.codes] * x)[term.rows, None]
        ours[term.rows] += term.function(p, {k: v[:, None] for k, v in term.columns.items()})[:, 0]
    np.testing.assert_allclose(
        theirs[0, 0], np.repeat(ours, family.sample.weights.astype(int)), atol=1e-7
    )


@every_kind
@pytest.mark.stochastic
@pytest.mark.slow
def test_other_rows(name, pymc_seed):
    fit, rows = zoo.fit(name), zoo.model(name).family.sample.index[:60]
    with fit.model.to_pymc(data=zoo.simulate().loc[rows]):
        drawn = pm.sample_posterior_predictive(few(fit.idata, 10), random_seed=pymc_seed, **QUIET)
    ours = fit.simulate(100, seed=1).values.reshape(400, -1)[:, :60]
    assert_alike(drawn["posterior_predictive"]["y"].values.reshape(400, -1), ours)


def shifted(fit, term):
    """The fit's draws, as if `term` (draws x rows) had been added in PyMC."""
    tree, family = fit.idata.copy(), fit.family
    tree["constant_data"]["fingerprint"] = tree["constant_data"]["fingerprint"].copy(
        data=fingerprint(family, True)
    )
    p = family.equations.at_rows(fit.uncertainty.theta, slice(None))
    for key in family.locations:
        mu = (p[key].T + term).reshape(4, -1, fit.nobs)
        tree["posterior"][family.layout.predictors[key].prefixed("mu")] = xr.DataArray(
            mu, dims=("chain", "draw", "row")
        )
    return fit.model.from_idata(tree)


@every_kind
@pytest.mark.slow
def test_an_added_constant_is_a_larger_intercept(name, tmp_path):
    fit = short_fit(name)
    term, layout = np.random.default_rng(0).normal(0.1, 0.03, (600, 1)), fit.family.layout
    with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
        extended, natural = shifted(fit, term), fit.run.natural.copy()
        for key in fit.family.locations:
            natural[..., layout.slices[key].start] += term.reshape(4, -1)
        moved = bt.Posterior(fit.model, replace(fit.run, natural=natural), fit.settings, [])
        extended.save(tmp_path / "fit.nc")
        loaded = bt.load(tmp_path / "fit.nc")
        for ask, results in (
            (lambda r: r.marginal_effects(), [extended]),
            (lambda r: r.marginal_effects(at={"x": 1}), [extended]),
            (lambda r: r.predict(), [extended, loaded]),
        ):
            expected = ask(moved).summary()
            for result in results:
                np.testing.assert_allclose(ask(result).summary(), expected, 1e-7, 1e-10)
        if len(fit.family.groupings) == 1:
            np.testing.assert_allclose(extended.loo().elpd_i, moved.loo().elpd_i, atol=0.03)
        else:
            np.testing.assert_allclose(extended.loo().elpd_i, moved.loo().elpd_i, atol=1e-3)
            np.testing.assert_allclose(
                extended.check().summary().p, moved.check().summary().p, atol=0.01
            )
    assert "was extended in PyMC" in " ".join(str(extended.report()).split())
    for refused in (extended.prior_sensitivity, lambda: extended.predict(zoo.simulate())):
        with pytest.raises(ValueError, match=r"extended|adjust="):
            refused()


@pytest.mark.stochastic
@pytest.mark.slow
def test_a_sampled_term_gives_the_effects_of_the_model_that_has_it(pymc_seed):
    data = zoo.simulate().assign(y=lambda d: (d.latent + 1.5 * d.v).clip(0))
    model = bt.Tobit("y ~ x", data, lower=0)
    with model.to_pymc(adjust=lambda mu: mu + pm.Normal("slope", 0, 10) * data.v.to_numpy()):
        idata = pm.sample(random_seed=pymc_seed, progressbar=False)
    extended, whole = model.from_idata(idata), bt.Tobit("y ~ x + v", data, lower=0).fit(seed=1)
    for at in ("overall", "mean"):
        mc.assert_same_distribution(
            *(r.marginal_effects(at=at, variables="x").draws for r in (extended, whole))
        )
    mc.assert_agree(mc.elpd(extended), mc.elpd(whole))
    # One p of these data is 0.02, so that `passed` turns on the seed. Each p is twice a share.
    p = [r.check().summary().p for r in (extended, whole)]
    tail = (p[0] + p[1]) / 4
    mc.assert_agree(*(mc.Estimate(each / 2, np.sqrt(tail * (1 - tail) / 1000)) for each in p))
    del idata["posterior"]["mu"]
    with pytest.raises(ValueError, match="must keep 'mu'"):
        model.from_idata(idata)


@pytest.mark.stochastic
@pytest.mark.slow
def test_a_further_prior_and_weights(pymc_seed):
    model = zoo.model("tobit_upper")
    with model.to_pymc() as plain:
        idata = pm.compute_log_likelihood(zoo.fit("tobit_upper").idata.copy(), **QUIET)
        pm.Potential("belief", pm.logp(pm.Normal.dist(0.5, 0.04), plain["beta"][1]))
        changed = pm.sample(random_seed=pymc_seed, progressbar=False)
    sampled = model.from_idata(idata)
    theirs = mc.Estimate(az.loo(idata).elpd, mc.elpd(sampled).mcse)
    mc.assert_agree(theirs, mc.elpd(zoo.fit("tobit_upper")))
    assert not sampled.facts.is_extended
    assert "Prior Distributions" not in str(model.from_idata(changed).report())


def test_draws_of_other_data_are_refused():
    fit, data = zoo.fit("tobit"), zoo.simulate()
    for other in (zoo.simulate(seed=1), data.assign(v=data.z), data.head(290)):
        with pytest.raises(ValueError, match="other data"):
            zoo.build("tobit", other).from_idata(fit.idata)
    bare = xr.DataTree.from_dict({"posterior": fit.idata["posterior"].to_dataset()})
    assert fit.model.from_idata(bare).summary().equals(fit.summary())
    with pytest.raises(ValueError, match="not of this model's posterior"):
        zoo.build("tobit", zoo.simulate(seed=1)).from_idata(bare)


@pytest.mark.stochastic
def test_draws_of_a_format_1_file(pymc_seed):
    fit = bt.load(SAVED / "format1_posterior.nc")
    with fit.model.to_pymc():
        drawn = pm.sample_posterior_predictive(fit.idata, random_seed=pymc_seed, **QUIET)
        pointwise = pm.compute_log_likelihood(fit.idata.copy(), **QUIET)["log_likelihood"]["y"]
    theirs, ours = drawn["posterior_predictive"]["y"].values, fit.simulate(seed=1).values
    ours = np.repeat(ours, fit.family.sample.weights.astype(int), axis=2)
    assert theirs.mean() == pytest.approx(ours.mean(), abs=5 * ours.std() / ours.size**0.5)
    np.testing.assert_allclose(pointwise, fit.to_arviz()["log_likelihood"]["y"], atol=1e-8)


@every_model
def test_arviz_reads_the_tree(name):
    fit = short_fit(name)
    # A gamma model's default fit has its own way to the tree.
    tree = zoo.fit(name).to_arviz(seed=1) if "gamma" in name else arviz_tree(name)
    assert set(tree["prior"].data_vars) <= set(tree["posterior"].data_vars)
    assert az.summary(fit.marginal_effects(variables="x").draws).index[0].endswith(":x]")
    if "posterior_predictive" not in tree.children:
        assert fit.family.groupings or fit.family.observed.brackets
        return
    ((key, seen),) = tree["observed_data"].data_vars.items()
    drawn = tree["posterior_predictive"][key]
    assert np.isfinite(seen).all() and np.isfinite(drawn).all()
    below, tied = ((drawn < seen).mean(("chain", "draw")), (drawn == seen).mean(("chain", "draw")))
    uniform = below + tied * np.random.default_rng(0).random(len(seen))
    assert (
        stats.kstest(np.unique(uniform), "uniform").pvalue > 1e-3 or fit.model.arguments["weights"]
    )


@pytest.mark.stochastic
def test_prior_plots_and_levels_of_draws():
    fit = zoo.build("tobit_logged", priors={"x": bt.Prior("Normal", sigma=1)}).fit(seed=1)
    tree = fit.to_arviz(seed=1)
    mc.assert_agree(mc.sd(tree["prior"]["beta"].sel(coefficient="x")), 1)
    az.plot_prior_posterior(tree)
    assert az.bayes_factor(tree.sel(coefficient="kind[T.c]"), "beta", ref_vals=0) is not None
    effects = fit.marginal_effects()
    one = effects.draws.sel(which="conditional", variable="x")
    assert float(one.mean()) == pytest.approx(effects.summary().estimate["conditional", "x"])
    assert effects.draws.unstack().sizes["which"] == 3


def test_arviz_summarises_the_parameters():
    fit = zoo.fit("heckman")
    table = az.summary(fit.idata, round_to="none")
    assert table.loc["beta[x]", "mean"] == pytest.approx(fit.summary().loc["x", "estimate"])
    assert {"selection_beta[selection:z]", "rho", "sigma"} <= set(table.index)
