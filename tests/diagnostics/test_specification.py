"""The tests of normality, constant variance and one process."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan

import bayestobit as bt
from bayestobit.diagnostics.generalised_residuals import Residuals
from bayestobit.diagnostics.moments import FittedEquation
from bayestobit.numerics.distributions import LOGISTIC, NORMAL
from tests import monte_carlo as mc
from tests import zoo
from tests.datasets import MROZ_TERMS, mroz


def test_linear_model_gives_jarque_bera_and_breusch_pagan():
    data = zoo.simulate()
    peer = smf.ols("heavy_latent ~ x + z + kind", data).fit()
    table = bt.Linear("heavy_latent ~ x + z + kind", data).mle().specification_tests(0)
    assert table.statistic["normality"] == pytest.approx(stats.jarque_bera(peer.resid).statistic)
    statistic, p, *_ = het_breuschpagan(peer.resid, peer.model.exog, robust=False)
    assert table.statistic["heteroskedasticity"] == pytest.approx(statistic)
    assert table.p["heteroskedasticity"] == pytest.approx(p)


def test_probit_gives_the_score_test_of_powers_of_the_index():
    peer = smf.probit("yes ~ x + kind", zoo.simulate()).fit(disp=0)
    index, chance = peer.fittedvalues.to_numpy(), peer.predict()
    sd = np.sqrt(chance * (1 - chance))
    columns = np.column_stack([peer.model.exog, index**2, index**3])
    columns *= (stats.norm.pdf(index) / sd)[:, None]
    explained = columns @ np.linalg.lstsq(columns, (peer.model.endog - chance) / sd)[0]
    table = zoo.mle("probit").specification_tests(0)
    assert table.statistic["normality"] == pytest.approx(explained @ explained, rel=1e-5)


@pytest.mark.parametrize(("errors", "count"), [(NORMAL, 4), (LOGISTIC, 2)])
@pytest.mark.parametrize("name", ["tobit_row_limits", "truncated_t", "interval", "probit"])
def test_residuals_have_mean_zero_and_the_stated_covariance(name, errors, count):
    scheme = zoo.model(name).family.latent.scheme()[np.arange(12)]
    law, window = stats.norm if errors is NORMAL else stats.logistic, scheme.cuts[[0, -1]]
    location, sigma = np.linspace(-1, 2, 12)[None], np.full((1, 1), 1.3)
    low, high = np.clip((window - location) / sigma, -25, 25)
    z = low + (high - low) * (np.arange(50_000)[:, None] + 0.5) / 50_000
    weights = law.pdf(z) / law.pdf(z).sum(axis=0)
    with np.errstate(all="ignore"):
        at = Residuals(errors, location, sigma, window, count)
        values, covariance = at.of(*scheme.record(location + sigma * z)), at.covariance(scheme)
    for value in values:
        assert (weights * value).sum(axis=0) == pytest.approx(0, abs=2e-3)
    for (j, k), stated in covariance.items():
        assert stated[0] == pytest.approx((weights * values[j] * values[k]).sum(axis=0), abs=1e-2)


def test_batched_refit_reaches_the_statistic_of_a_full_fit():
    first, data = zoo.mle("tobit_scale"), zoo.simulate()
    equation = FittedEquation.of(
        first.family, first.family.latent, first.family.layout.points(first.uncertainty.estimate)
    )
    latent = 0.4 + 0.8 * data.x + np.random.default_rng(0).standard_t(8, len(data))
    second = zoo.build("tobit_scale", data.assign(y=latent.clip(0))).mle()
    low, high = (end[None] for end in second.family.observed.ends)
    with np.errstate(all="ignore"):
        inverse = equation.statistics(equation.point[None], low, high, equation.shape_moments)[3]
        (found,) = equation._refit(inverse, low, high)
    assert found == pytest.approx(second.specification_tests(0).statistic["normality"], rel=0.03)


def test_cragg_on_mroz_from_either_side():
    data, formula = mroz(), f"hours ~ {MROZ_TERMS}"
    tobit, hurdle = bt.Tobit(formula, data, lower=0).mle(), bt.Hurdle(formula, data).mle()
    table = tobit.specification_tests(0)
    row = table.loc["tobit_vs_cragg"]
    assert row.statistic == pytest.approx(2 * (hurdle.loglik - tobit.loglik))
    assert row.statistic == pytest.approx(tobit.lr_test(hurdle).statistic)
    assert (row.df, row.try_next) == (8, "Hurdle")
    mirrored = bt.Tobit(formula, data.assign(hours=7 - data.hours), upper=7).mle()
    pd.testing.assert_series_equal(mirrored.specification_tests(0).statistic, table.statistic)


def test_weights_repeat_rows_and_seeds_repeat_draws():
    data = zoo.simulate()
    repeated = zoo.build("tobit_upper", data.loc[data.index.repeat(data.w)], weights=None).mle()
    table = zoo.mle("tobit_upper").specification_tests(199, seed=3)
    pd.testing.assert_frame_equal(table, repeated.specification_tests(199, seed=3))


def rejections(errors, count):
    rng, found = np.random.default_rng(0), []
    for seed in range(count):
        x = rng.standard_normal(300)
        data = pd.DataFrame({"x": x, "y": (0.5 + x + errors(rng, x)).clip(0)})
        found.append(bt.Tobit("y ~ x", data, lower=0).mle().specification_tests(39, seed).p)
    return pd.DataFrame(found)


@pytest.mark.stochastic
@pytest.mark.slow
def test_size():
    p = rejections(lambda rng, x: rng.standard_normal(len(x)), 300)
    mc.assert_binomial((p <= 0.05).to_numpy(), 0.05)
    # A bootstrap's p is one of 1/40, ..., 1, whose mean exceeds a half by 1/80.
    mc.assert_agree(mc.mean(p.to_numpy()[None]), 0.5, allowance=1 / 80)


@pytest.mark.stochastic
def test_power():
    heavy = rejections(lambda rng, x: rng.standard_t(3, len(x)), 20)
    spread = rejections(lambda rng, x: np.exp(0.4 * x) * rng.standard_normal(len(x)), 20)
    assert (heavy["normality"] <= 0.05).mean() > 0.8
    assert (spread["heteroskedasticity"] <= 0.05).mean() > 0.8


def test_advice_can_be_pasted():
    data = zoo.simulate().rename(columns={"z": "my z"})
    data["y"] = (1 + np.exp(0.5 * data["my z"]) * data.v).clip(0)
    first = bt.Tobit("y ~ x + `my z`", data, lower=0).mle()
    advice = first.specification_tests(0).try_next["heteroskedasticity"]
    second = bt.Tobit("y ~ x + `my z`", data, lower=0, scale=advice.split('"')[1]).mle()
    assert "adds nothing" in second.specification_tests(0).reading["heteroskedasticity"]


def test_separated_level_costs_a_degree_of_freedom():
    data = zoo.simulate().assign(never=lambda d: (d.y == 0) & (d.v > 1))
    with pytest.warns(bt.SeparationWarning):
        table = bt.Tobit("y ~ x + never", data, lower=0).mle().specification_tests(99)
    without = bt.Tobit("y ~ x", data[~data.never], lower=0).mle().specification_tests(99)
    assert list(table.df) == list(without.df)
    assert table.statistic.to_numpy() == pytest.approx(without.statistic.to_numpy(), abs=1e-2)


def test_overlapping_brackets_leave_the_variance_test():
    data = zoo.simulate().assign(
        low=lambda d: np.floor(d.latent + d.v) - d.v, high=lambda d: d.low + 1
    )
    table = zoo.build("interval", data).mle().specification_tests()
    assert "overlap" in table.reading["normality"]
    assert 0.05 < table.p["heteroskedasticity"] < 1


def test_refusals():
    for name in ("hurdle", "heckman", "panel_tobit"):
        with pytest.raises(ValueError, match="No specification test applies"):
            zoo.mle(name).specification_tests()
    with pytest.raises(ValueError, match="No specification test applies"):
        bt.Probit("yes ~ kind", zoo.simulate()).mle().specification_tests()
    with pytest.raises(ValueError, match="independent rows"):
        zoo.model("tobit").mle(cluster="id").specification_tests()
    for keywords in ({"replications": 5}, {"replications": 99.5}, {"seed": -1}):
        with pytest.raises(ValueError, match=next(iter(keywords))):
            zoo.mle("tobit").specification_tests(**keywords)
