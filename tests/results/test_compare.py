import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bayestobit as bt
from tests import zoo


@pytest.fixture(scope="module")
def three_ways():
    data = bt.datasets.sport()
    return data, bt.compare(
        {
            "OLS": bt.Linear("hours ~ free_time", data).mle(),
            "OLS, no zeros": bt.Linear("hours ~ free_time", data.query("hours > 0")).mle(),
            "Tobit": bt.Tobit("hours ~ free_time", data, lower=0).mle(),
        }
    )


def test_models_on_different_rows_agree_with_statsmodels(three_ways):
    data, comparison = three_ways
    for name, rows in (("OLS", data), ("OLS, no zeros", data.query("hours > 0"))):
        theirs = smf.ols("hours ~ free_time", rows).fit()
        slope = comparison.coefficients().loc[(name, "free_time")]
        assert slope["estimate"] == pytest.approx(theirs.params["free_time"])
        assert slope["std_error"] == pytest.approx(theirs.bse["free_time"], rel=1e-5)
        assert comparison.statistics().loc[name, "loglik"] == pytest.approx(theirs.llf)
    assert list(comparison.statistics()["rows"]) == [500, 319, 500]
    assert "cannot rank" in str(comparison)


def test_binary_models_line_up_by_their_average_effects():
    data, formula = zoo.simulate(), "yes ~ x + z"
    kinds = {"LPM": bt.Linear, "logit": bt.Logit, "probit": bt.Probit}
    comparison = bt.compare({name: kind(formula, data).mle() for name, kind in kinds.items()})
    effects = comparison.summary()["estimate"].unstack("model").loc["probability"]
    for name, theirs in (("logit", smf.logit), ("probit", smf.probit)):
        expected = theirs(formula, data).fit(disp=0).get_margeff().margeff
        np.testing.assert_allclose(effects[name], expected, rtol=1e-5)
    np.testing.assert_allclose(effects["LPM"], smf.ols(formula, data).fit().params[1:])


@pytest.mark.oldest
def test_a_posterior_beside_a_maximum():
    fit, mle = zoo.fit("tobit"), zoo.mle("tobit")
    comparison = bt.compare({"Bayes": fit, "MLE": mle})
    expected = fit.marginal_effects().summary(0.8)
    pd.testing.assert_frame_equal(comparison.summary(0.8).loc["Bayes"], expected)
    assert comparison.statistics().loc["Bayes"].drop("rows").isna().all()
    assert comparison.statistics().loc["MLE", "bic"] == mle.bic
    assert "cannot rank" not in str(comparison)
    with pytest.raises(ValueError, match="'MLE' came from mle"):
        comparison.loo()


def test_each_printed_estimate_stands_in_its_models_column():
    names = ["probit", "logit", "heckman", "hurdle"]
    lines = bt.compare({name: zoo.mle(name) for name in names}).to_markdown().splitlines()
    cells = [
        cell.strip() for line in lines if line.startswith("| rho ") for cell in line.split("|")
    ]
    rho = zoo.mle("heckman").summary().loc["rho", "estimate"]
    assert cells[2:6] == ["", "", f"{rho:.3f}", ""]


def test_posteriors_are_ranked_or_the_reason_is_printed():
    data = zoo.simulate()
    fits = {
        name: bt.Tobit(f"y ~ {name}", data, lower=0).fit(draws=500, seed=1) for name in ("z", "x")
    }
    comparison = bt.compare(fits)
    assert list(comparison.loo().index) == ["x", "z"]
    assert "ranked by PSIS-LOO" in str(comparison) and "elpd" in str(comparison)
    fits["fewer"] = bt.Tobit("y ~ x", data[:200], lower=0).fit(draws=500, seed=1)
    with pytest.raises(ValueError, match="rows") as refusal:
        bt.compare(fits).loo()
    assert str(refusal.value) in " ".join(str(bt.compare(fits)).split())


def test_warnings_and_models_without_variables_are_shown():
    data = zoo.simulate()
    with pytest.warns(bt.DataWarning):
        holed = bt.Tobit("y ~ x", data.assign(x=data["x"].mask(data.index < 3)), lower=0).mle()
    comparison = bt.compare({"null": bt.Tobit("y ~ 1", data, lower=0).mle(), "holed": holed})
    assert "Warning (holed): Dropped 3 of 300" in str(comparison)
    assert list(comparison.summary().index.unique("model")) == ["holed"]


def test_bad_arguments_name_the_cure():
    for results, message in [
        ({}, "by name"),
        ([zoo.mle("tobit")], "by name"),
        ({1: zoo.mle("tobit")}, "not text"),
        ({"a": zoo.model("tobit")}, "'a' is a Tobit, not a result"),
    ]:
        with pytest.raises(ValueError, match=message):
            bt.compare(results)
