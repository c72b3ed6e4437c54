"""Calls whose plain reading would answer another question than the user's."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayestobit as bt
from tests import zoo
from tests.inputs import assert_same_table, effects

DATA = zoo.simulate().assign(conc=lambda d: np.exp(d.latent + 1), high=lambda d: d.z > 0)


def logged(left="log(conc)", unit=1.0):
    data = DATA.assign(conc=(DATA.conc * unit).clip(2 * unit), low=DATA.conc < 2)
    return bt.Tobit(f"{left} ~ x + kind", data, censored="low")


@pytest.mark.parametrize("measure", ["ratio", "elasticity", "semi-elasticity"])
def test_relative_changes_of_a_logarithm_are_refused(measure):
    result, change = logged().mle(), 1 if measure == "ratio" else None
    for which in (None, bt.Quantile(0.5)):
        with pytest.raises(ValueError, match=r'units="geometric".*units="original"'):
            result.marginal_effects(which, measure=measure, change=change)
    assert len(result.marginal_effects(bt.Above(1), measure=measure, change=change))
    with pytest.raises(ValueError, match="changes with the outcome's unit"):
        zoo.mle("hurdle_lognormal").marginal_effects("latent", measure=measure, change=change)


def test_contrasts_of_logarithms_are_no_ratios():
    result = logged().mle()
    with pytest.raises(ValueError, match='units="geometric"'):
        result.average_predictions(by="kind").contrast("kind", measure="ratio")
    ratio = result.marginal_effects(variables="x", by="kind").contrast("kind", measure="ratio")
    np.testing.assert_allclose(ratio.summary().estimate, 1)


@pytest.mark.parametrize("left", ["log(conc)", "log10(conc)", "I(-log2(conc))"])
@pytest.mark.parametrize("unit", [1, 1e-3])
def test_geometric_means_whatever_the_base_and_the_unit(left, unit):
    natural, result = logged().mle(), logged(left, unit).mle()
    slopes = natural.summary().loc[["x", "kind[T.b]", "kind[T.c]"]]
    ratios = effects(result, units="geometric", measure="ratio", change=1)
    ends = ["estimate", "conf_low", "conf_high"]
    np.testing.assert_allclose(ratios[ends], np.exp(slopes[ends]), 1e-5)
    assert_same_table(effects(result, units="geometric", measure="semi-elasticity"), slopes, 1e-4)
    mean = unit * np.exp(natural.average_predictions().summary()[ends])
    np.testing.assert_allclose(
        result.average_predictions(units="geometric").summary()[ends], mean, 1e-5
    )
    slope = effects(result, units="geometric").estimate.iloc[0]
    assert slope == pytest.approx(mean.estimate.item() * slopes.estimate["x"], 1e-5)
    own = unit * np.exp(natural.predict().summary().estimate)
    np.testing.assert_allclose(result.predict(units="geometric").summary().estimate, own, 1e-5)


def test_geometric_means_of_a_posterior_and_in_a_plot():
    fit = zoo.fit("tobit_logged")
    draws = fit.average_predictions("unconditional", units="geometric").draws
    np.testing.assert_allclose(draws, np.exp(fit.average_predictions("unconditional").draws))
    assert fit.plot("means", "x", units="geometric").lines
    with pytest.raises(ValueError, match="needs a logged outcome"):
        zoo.mle("tobit").marginal_effects(units="geometric")


@pytest.mark.stochastic
def test_criteria_and_pointwise_likelihoods_are_on_the_scale_of_the_outcome():
    models = {name: logged(f"{name}(conc)") for name in ("log", "log10", "log1p")}
    comparison = bt.compare({name: model.mle() for name, model in models.items()})
    table, measured = comparison.statistics(), DATA.conc[DATA.conc >= 2]
    np.testing.assert_allclose(table.loc["log"], table.loc["log10"])
    assert table.loglik["log"] == pytest.approx(models["log"].mle().loglik - np.log(measured).sum())
    for text in (repr(comparison), repr(comparison.table())):
        assert text.count(f"{table.aic['log']:,.2f}") == 2
        assert "cannot rank" not in text
    fits = {name: model.fit(seed=1) for name, model in models.items()}
    theirs = az.compare({name: fit.to_arviz() for name, fit in fits.items()}, round_to="none")
    ours = bt.compare(fits).loo()
    np.testing.assert_allclose(theirs.elpd[ours.index], ours.elpd, atol=0.05)


@pytest.mark.parametrize(
    "name", ["panel_tobit", "panel_probit", "slopes", "crossed", "panel_hurdle"]
)
@pytest.mark.parametrize("kind", ["fit", "mle"])
def test_by_a_grouping_factor_gives_each_level_its_own_effects(name, kind):
    result = getattr(zoo, kind)(name)

    def by_level(data):
        draws = result.predict(data, groups=["id"]).draws.values.reshape(-1, len(data))
        return pd.DataFrame(draws.T).groupby(data.id.to_numpy()).mean().mean(axis=1)

    means = result.average_predictions("unconditional", by="id")
    assert "own effects of id" in means.title
    np.testing.assert_allclose(means.summary(point="mean").estimate, by_level(DATA), 1e-9)
    variable = "v" if name == "slopes" else "x"
    up, down = (by_level(DATA.assign(**{variable: DATA[variable] + h})) for h in (1e-4, -1e-4))
    slopes = result.marginal_effects("unconditional", variables=variable, by="id")
    np.testing.assert_allclose(
        slopes.summary(point="mean").estimate, (up - down) / 2e-4, 1e-5, 1e-8
    )


def test_an_inner_level_has_its_outer_level_s_effects_too():
    data = DATA[DATA.school < 10]
    fit = bt.Linear("grouped ~ x + (1 | school/id)", data).fit(seed=1)
    for by, groups in (("id", "known"), ("school", ["school"])):
        expected = fit.predict(groups=groups).summary().estimate.groupby(data[by]).mean()
        found = fit.average_predictions(by=by, at="mean").summary().estimate
        np.testing.assert_allclose(found, expected)
    assert fit.plot("means", "x", by="school").lines
    with pytest.raises(ValueError, match="population=True"):
        fit.average_predictions(by="id", population=True)


def test_conditions_name_levels_that_exist():
    result = zoo.mle("tobit")
    for wrong in ("kind != 'A'", "'A' == kind", "kind in ['a', 'B']", "kind.isin(['A'])"):
        with pytest.raises(ValueError, match=r"no level '[AB]'. Its levels are 'a', 'b', 'c'"):
            result.marginal_effects(over=wrong)
    with pytest.raises(ValueError, match="without quotes"):
        result.marginal_effects(over="w != '1'")
    expected = effects(result, over="kind != 'c'")
    for same in ("kind in ['a', 'b']", "kind not in ('c',)", "(kind in ['a']) | (kind == 'b')"):
        assert_same_table(effects(result, over=same), expected)
    assert_same_table(effects(result, over="w in [2, 3]"), effects(result, over="w > 1"))


def test_the_legend_tells_of_extrapolation():
    result, top = zoo.mle("smooth"), DATA.v.max()
    share = (DATA.v + 3 > top).mean()
    assert f"in {share:.0%} of the rows, v" in repr(result.marginal_effects(change=3))
    assert "up to 100%" in result.average_predictions(at={"v": [0, 9]}).legend["extrapolated"]
    assert "100%" in result.marginal_effects(change={"v": (0, 9)}).legend["extrapolated"]
    assert "50%" in result.predict({"x": [0, 0], "v": [0, 9]}).legend["extrapolated"]
    for within in ({}, {"at": {"v": 0, "x": 50}}, {"change": {"v": 1}, "over": "v < 0"}):
        assert "extrapolated" not in result.marginal_effects(**within).legend


def test_a_predictive_interval_solves_the_mixture():
    fit = bt.Tobit("log(level) ~ x", DATA[:25], lower=0).fit(seed=1, exact=True)
    intercept, slope, sigma = fit.parameters().draws.values.reshape(-1, 3).T
    top = optimize.brentq(lambda c: stats.norm.sf(c, intercept + slope, sigma).mean() - 0.01, 0, 50)
    ends = fit.predictive_interval({"x": [1] * 6}, 0.98, units="original")
    np.testing.assert_allclose(ends, [[1, np.exp(top)]] * 6, 1e-5)


@pytest.mark.parametrize("rows", [40, 400, 4000])
@pytest.mark.stochastic
def test_fewer_draws_leave_the_share_beyond_a_predictive_interval(rows):
    x, z, error = np.random.default_rng(0).standard_normal((3, rows))
    data = {"x": x, "z": z, "y": np.maximum(1 + x + error, 0)}
    fit = bt.Tobit("y ~ x + z", data, lower=0).fit(seed=1)
    *coefficients, sigma = fit.parameters().draws.values.reshape(-1, 4).T
    new = {"x": np.linspace(-1, 3, 50), "z": np.linspace(2, -2, 50)}
    location = np.column_stack([np.ones(50), new["x"], new["z"]]) @ coefficients
    high = fit.predictive_interval(new, 0.9).high.to_numpy()
    shares = stats.norm.sf(high[:, None], location, sigma).mean(axis=1)
    np.testing.assert_allclose(shares, 0.05, rtol=4 * 0.005)


@pytest.mark.parametrize("name", zoo.MODELS)
@pytest.mark.stochastic
@pytest.mark.slow
def test_predictive_intervals_hold_their_share_of_simulated_outcomes(name):
    fit, rows = zoo.fit(name), DATA[:4]
    ends = fit.predictive_interval(rows, 0.8)
    drawn = np.vstack([fit.simulate(data=rows, seed=s).values.reshape(-1, 4) for s in range(3)])
    seen = np.isfinite(drawn).sum(axis=0)
    allowed = 4.5 * np.sqrt(0.1 * 0.9 / seen)
    for end, share in ((ends.low.values, 0.1), (ends.high.values, 0.9)):
        assert ((drawn < end).sum(axis=0) / seen < share + allowed).all()
        assert ((drawn <= end).sum(axis=0) / seen > share - allowed).all()


def test_exact_reaches_plots_and_refits(monkeypatch):
    model = zoo.build("probit", priors={"x": bt.Prior("Normal", sigma=1)})
    fit, asked, sample = model.fit(seed=1, exact=True), [], bt.Probit.fit

    def spy(self, *arguments, **options):
        asked.append(options.get("exact"))
        return sample(self, *arguments, **options)

    monkeypatch.setattr(bt.Probit, "fit", spy)
    fit.tipping_point("x")
    fit.bayes_factor("x")
    assert len(asked) > 2 and all(asked)
    curve = fit.plot("probability", "x", data=False).lines[0]
    expected = fit.average_predictions(at={"x": curve.get_xdata()}).summary().estimate
    np.testing.assert_allclose(curve.get_ydata(), expected, 1e-12)
