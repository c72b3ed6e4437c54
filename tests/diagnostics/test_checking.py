"""Sensitivity, prior studies, predictive checks and LOO."""

import warnings

import arviz as az
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.diagnostics import loo
from tests import monte_carlo as mc
from tests import zoo

SPORT = bt.datasets.sport()


def sport(rows=None, **keywords):
    return bt.Tobit("hours ~ free_time", SPORT.iloc[:rows], lower=0, **keywords)


@pytest.mark.stochastic
def test_sensitivity_diagnoses():
    def diagnosis(priors):
        table = sport(priors=priors).fit(seed=1).prior_sensitivity()
        assert list(table.columns) == ["prior", "likelihood", "diagnosis"]
        return table.loc["unconditional:free_time", "diagnosis"]

    assert diagnosis(None) == diagnosis("flat") == "robust"
    assert "conflict" in diagnosis({"free_time": bt.Prior("Normal", mu=0, sigma=0.2)})
    pinned = sport(priors={"free_time": bt.Prior("Normal", mu=2, sigma=0.005)}).fit(seed=1)
    assert "prior decides" in pinned.prior_sensitivity().loc["free_time", "diagnosis"]


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # ArviZ's own use of xarray
@pytest.mark.oldest
def test_arviz_works_on_the_full_tree():
    fit = sport(150, priors={"free_time": bt.Prior("Normal", mu=1, sigma=0.3)}).fit(seed=1)
    tree, ours = fit.to_arviz(seed=1), fit.prior_sensitivity()
    theirs = az.psense_summary(tree).loc[["beta[Intercept]", "beta[free_time]", "sigma"]]
    np.testing.assert_allclose(
        ours.iloc[:3, :2], theirs[["prior", "likelihood"]].astype(float), atol=0.005
    )
    assert az.loo(tree).elpd == pytest.approx(fit.loo().elpd, abs=0.01)
    assert az.loo(tree).se == pytest.approx(fit.loo().se, abs=0.01)
    assert az.compare({"a": tree, "b": sport(150).fit(seed=1).to_arviz()}).index[0] == "b"
    assert az.plot_ppc_tstat(tree, t_stat="mean").viz["plot"] is not None


@pytest.mark.stochastic
def test_prior_predictive_has_the_priors_moments():
    priors = {
        "Intercept": bt.Prior("Normal", mu=-1, sigma=1),
        "free_time": bt.Prior("Normal", mu=0.5, sigma=0.2),
        "sigma": bt.Prior("LogNormal", mu=0, sigma=1e-6),
    }
    implied = sport(priors=priors).prior_predictive(draws=4000, seed=1)
    mean, sd = -1 + 0.5 * SPORT.free_time, np.sqrt(2 + (0.2 * SPORT.free_time) ** 2)
    zeros = (implied.outcome.values == 0).mean(axis=2)
    mc.assert_agree(mc.mean(zeros), stats.norm.cdf(0, mean, sd).mean())
    assert 0 < implied.summary().loc["unconditional:free_time", "median"] < 0.5
    assert len(implied.plot()) == 5
    with pytest.raises(ValueError, match="Flat priors"):
        sport(priors="flat").prior_predictive()


STUDY = {"default": None, "flat": "flat", "tight": {"free_time": bt.Prior("Normal", sigma=0.1)}}


@pytest.mark.slow
def test_a_study_is_its_refits_whatever_the_workers():
    from dask.distributed import Client

    model = sport(80)
    study = bt.prior_study(model, STUDY, seed=3)
    alone = sport(80, priors=STUDY["tight"]).fit(seed=3).marginal_effects().summary()
    np.testing.assert_allclose(study.summary().loc["tight"], alone, rtol=1e-12)
    assert list(study.results) == [*STUDY, "MLE"]
    assert study.plot() is not None
    pd.testing.assert_frame_equal(
        bt.prior_study(model, STUDY, seed=3, n_jobs=2).summary(), study.summary(), check_exact=True
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # the cluster's sockets, as it closes
        cluster = Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        with cluster, joblib.parallel_config(backend="dask"):
            remote = bt.prior_study(model, STUDY, seed=3)
    assert remote.results["tight"].family is not model.family
    pd.testing.assert_frame_equal(remote.summary(), study.summary(), check_exact=True)


@pytest.mark.stochastic
@pytest.mark.oldest
def test_a_study_of_widths():
    study = bt.prior_study(sport(80), vary="free_time", widths=[0.03, 0.3, 30])
    effects = study.summary().xs(("unconditional", "free_time"), level=[1, 2]).estimate
    assert effects.iloc[0] < effects.iloc[1] < effects.iloc[2]
    widest = study.results["width 30"].marginal_effects("unconditional").draws
    mc.assert_agree(
        mc.Estimate(effects.iloc[2], mc.mean(widest).mcse),
        effects["MLE"],
        allowance=0.01 * effects["MLE"],  # on 80 rows, the mean is not the mode
    )
    np.testing.assert_allclose(study.plot().lines[0].get_ydata(), effects.iloc[:3])
    with pytest.raises(ValueError, match="free_time"):
        bt.prior_study(sport(80), vary="freetime", widths=[1])
    with pytest.raises(ValueError, match="by name"):
        bt.prior_study(sport(80), STUDY["tight"])


def simulated(process, seed, rows=800):
    rng = np.random.default_rng(seed)
    x, e = rng.standard_normal((2, rows))
    y = {
        "tobit": (0.3 + x + e).clip(0),
        "heavy tails": (0.3 + x + rng.standard_t(3, rows)).clip(0),
        "two parts": np.where(rng.standard_normal(rows) < 0.3 + x, np.abs(2.5 + 0.1 * x + e), 0),
    }[process]
    return bt.Tobit("y ~ x", pd.DataFrame({"x": x, "y": y}), lower=0).fit(seed=seed)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.stochastic
def test_checks_flag_what_they_should(seed):
    assert simulated("tobit", seed).check().passed
    heavy, two_part = (simulated(name, seed).check() for name in ("heavy tails", "two parts"))
    assert "residual tail" in heavy.flagged
    assert 'errors="t"' in repr(heavy)
    assert "Hurdle" in repr(two_part)
    assert len(heavy.plot()) == len(heavy.summary())


@pytest.mark.stochastic
def test_latent_values_lie_behind_the_limits():
    fit = sport().fit(seed=1)
    latent, zero = fit.simulate(latent=True, seed=1), SPORT.hours == 0
    assert (latent[..., zero.values] <= 0).all()
    assert (latent[..., ~zero.values] == SPORT.hours[~zero].values).all()
    intercept, slope, sigma = np.split(fit.parameters().draws.values, 3, axis=2)
    mean = intercept + slope * SPORT.free_time[zero].to_numpy()
    expected = mean - sigma * stats.norm.pdf(mean / sigma) / stats.norm.sf(mean / sigma)
    residuals = latent.values[..., zero.values] - expected
    mc.assert_agree(mc.mean(residuals), 0)
    mc.assert_agree(mc.mean(residuals.mean(axis=2)), 0)


@pytest.mark.stochastic
def test_loo_equals_refits():
    def log_density(fit, row):
        draws = fit.parameters().draws.values
        function = stats.norm.logcdf if row.hours == 0 else stats.norm.logpdf
        return function(row.hours, draws[..., 0] + draws[..., 1] * row.free_time, draws[..., 2])

    # The default priors would follow the rows that are left.
    priors = {
        "Intercept": bt.Prior("Normal", sigma=10),
        "free_time": bt.Prior("Normal", sigma=5),
        "sigma": bt.Prior("LogNormal", mu=1, sigma=1),
    }
    data = SPORT.iloc[:30]
    fit = sport(30, priors=priors).fit(draws=4000, seed=1)
    refits, errors = [], []
    for i, row in data.iterrows():
        refit = bt.Tobit("hours ~ free_time", data.drop(i), lower=0, priors=priors).fit(seed=i)
        refits.append(mc.log_mean_exp(log_density(refit, row)))
        errors.append(mc.log_mean_exp(-log_density(fit, row)).mcse)
    exact = mc.Estimate(*np.transpose(refits))
    mc.assert_agree(mc.Estimate(fit.loo().elpd_i, errors), exact)
    mc.assert_agree(mc.elpd(fit), mc.Estimate(exact.value.sum(), np.linalg.norm(exact.mcse)))


def test_loo_on_many_rows_equals_smoothing_every_row(monkeypatch):
    smoothed = sport().fit(seed=1).loo()
    monkeypatch.setattr(loo, "_SMOOTH_ALL_UP_TO", 0)
    np.testing.assert_allclose(sport().fit(seed=1).loo().elpd_i, smoothed.elpd_i, atol=1e-3)


@pytest.mark.stochastic
def test_weights_count_as_rows_in_loo_and_checks():
    data = zoo.simulate(150)
    weighted = bt.Tobit("y ~ x", data, lower=0, weights=bt.Frequencies("w")).fit(seed=1)
    repeated = bt.Tobit("y ~ x", data.loc[data.index.repeat(data.w)], lower=0).fit(seed=1)
    np.testing.assert_allclose(weighted.loo().elpd_i, repeated.loo().elpd_i, atol=1e-3)
    both = [fit.check()._statistics for fit in (weighted, repeated)]
    observed = [mc.quantile(each.observed.T[None], 0.5) for each in both]
    mc.assert_agree(*observed, allowance=1e-9)
    for prob in (0.025, 0.975):
        mc.assert_agree(*(mc.quantile(each.replicated.T[None], prob) for each in both))


def test_loo_ranks_only_like_with_like():
    data = zoo.simulate()
    tobit = bt.Tobit("cragg ~ x + z", data, lower=0).fit(seed=1)
    hurdle = bt.Hurdle("cragg ~ x + z", data).fit(seed=1)
    assert bt.compare({"tobit": tobit, "hurdle": hurdle}).loo().index[0] == "hurdle"
    for aspect, other in {
        "rows": bt.Tobit("cragg ~ x", data.iloc[1:], lower=0),
        "outcomes": bt.Tobit("y ~ x", data, lower=0),
        "censoring": bt.Linear("cragg ~ x", data),
    }.items():
        with pytest.raises(ValueError, match=f"different {aspect}"):
            bt.compare({"tobit": tobit, "other": other.fit(seed=1)}).loo()


def test_an_influential_row_gives_a_warning_at_the_users_line():
    data = SPORT.iloc[:60].copy()
    data.loc[0, "hours"] = 200
    fit = bt.Tobit("hours ~ free_time", data, lower=0).fit(seed=1)
    with pytest.warns(bt.ConvergenceWarning, match="1 influential row") as caught:
        fit.loo()
    assert [warning.filename for warning in caught] == [__file__]
