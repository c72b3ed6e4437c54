"""Non-detects as laboratories report them, against EnvStats and against simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayestobit as bt
from bayestobit.estimands.kaplan_meier import kaplan_meier
from tests import monte_carlo as mc

# US EPA, Unified Guidance (2009), example 15-1: manganese in ppb
REPORT = """<5 12.1 16.9 21.6 <2 <5 7.7 53.6 9.5 45.9 <5 5.3 12.6 106.3 34.5 6.3 11.9 10 <2 77.2
17.9 22.7 3.3 8.4 <2"""
TEXT = pd.Series(REPORT.split())
VALUE, FLAG = TEXT.str.lstrip("<").astype(float), TEXT.str.startswith("<")
WAYS = {
    "text": ({"conc": TEXT}, {}),
    "spaced": ({"conc": TEXT.str.replace("<", " < ")}, {}),
    "signs": ({"conc": TEXT.str.replace("<5", "≤5").str.replace("<2", "<=2")}, {}),
    "worded": ({"conc": TEXT.str.replace(r"<(\d)", r"ND (<\1)", regex=True)}, {}),
    "mixed": ({"conc": VALUE.astype(object).where(~FLAG, TEXT)}, {}),
    "category": ({"conc": TEXT.astype("category")}, {}),
    "boolean": ({"conc": VALUE, "f": FLAG}, {"censored": "f"}),
    "numbers": ({"conc": VALUE, "f": FLAG * 1}, {"censored": "f"}),
    "words": ({"conc": VALUE, "f": np.where(FLAG, "Left", "none")}, {"censored": "f"}),
    "blanks": ({"conc": VALUE, "f": np.where(FLAG, "<", None)}, {"censored": "f"}),
    "both": ({"conc": TEXT, "f": FLAG}, {"censored": "f"}),
    "column": ({"conc": VALUE, "f": np.log(VALUE).where(FLAG)}, {"lower": "f"}),
}


def wells(seed, rows=150, noise=None):
    rng = np.random.default_rng(seed)
    x, limit, well = rng.standard_normal(rows), rng.choice([0.5, 1, 2], rows), np.arange(rows) // 6
    real = np.exp(0.3 + 0.5 * x + (rng.standard_normal(rows) if noise is None else noise))
    side = np.select([real < limit, real > 8], ["<", ">"], "")
    return pd.DataFrame({"x": x, "well": well, "conc": real.clip(limit, 8), "side": side})


@pytest.mark.parametrize("way", WAYS)
def test_manganese(way, tmp_path):
    columns, keywords = WAYS[way]
    bt.Tobit("log(conc) ~ 1", pd.DataFrame(columns), **keywords).mle().save(tmp_path / "fit.nc")
    result = bt.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(result.summary().estimate, [2.215905, 1.356291], rtol=1e-6)
    table = result.average_predictions(["latent", bt.Quantile(0.9)], units="original").summary()
    np.testing.assert_allclose(table.estimate, [23.00399, 52.14674], rtol=1e-5)


def test_the_profile_interval_of_the_mean():
    mean = bt.Tobit("log(conc) ~ 1", {"conc": TEXT}).mle().average_predictions(units="original")
    row = mean.summary(interval="profile").iloc[0]
    assert [row.conf_low, row.conf_high] == pytest.approx([12.376, 69.877], rel=1e-4)


def test_a_falling_transform_turns_the_sides():
    result = bt.Tobit("I(-log(conc)) ~ 1", {"conc": TEXT}).mle()
    np.testing.assert_allclose(result.summary().estimate, [-2.215905, 1.356291], rtol=1e-6)


def test_a_detected_value_on_a_limit_is_detected():
    assert bt.Tobit("log(conc) ~ 1", {"conc": [*TEXT, "5"]}).mle().n_lower == 6


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        ({"conc": TEXT.replace("<5", "ND")}, {}, "'ND'.*Give each one's limit"),
        ({"conc": TEXT.where(~FLAG, "BDL")}, {}, "'BDL'.*Give each one's limit"),
        ({"conc": TEXT.replace("<5", "<LOD")}, {}, "Give each one's limit"),
        ({"conc": TEXT.replace("<5", "<0,5")}, {}, "decimal point"),
        ({"conc": TEXT.replace("10", "1 000")}, {}, "decimal point"),
        ({"conc": VALUE.where(~FLAG), "f": FLAG}, {"censored": "f"}, "6 censored row.*no value"),
        ({"conc": VALUE, "f": FLAG * 2}, {"censored": "f"}, "It takes true or false"),
        ({"conc": TEXT, "f": ~FLAG}, {"censored": "f"}, "disagree"),
        ({"conc": TEXT}, {"lower": 0}, "Leave lower= and upper= out"),
    ],
)
def test_mistakes(columns, keywords, message):
    with pytest.raises(ValueError, match=message):
        bt.Tobit("log(conc) ~ 1", columns, **keywords)


def test_what_needs_every_limit_is_refused():
    result = bt.Tobit("log(conc) ~ x", wells(0), censored="side").mle()
    assert list(result.marginal_effects().index) == [("latent", "x")]
    for ask in (
        lambda: result.marginal_effects("unconditional"),
        lambda: result.predict(which="probability"),
        result.decompose,
    ):
        with pytest.raises(ValueError, match="limit in every row"):
            ask()


@pytest.mark.stochastic
@pytest.mark.slow
def test_checks_and_residuals_raise_few_false_alarms():
    fits = [
        bt.Tobit("log(conc) ~ x", wells(seed), censored="side").fit(250, seed=1)
        for seed in range(25)
    ]
    assert sum(not fit.check().passed for fit in fits) <= 2
    assert (
        stats.kstest(
            np.concatenate([fit.residuals(i) for i, fit in enumerate(fits)]), "norm"
        ).pvalue
        > mc.FALSE_ALARM
    )
    skewed = wells(0, 600, np.random.default_rng(1).exponential(1, 600) - 0.7)
    assert not bt.Tobit("log(conc) ~ x", skewed, censored="side").fit(seed=1).check().passed


@pytest.mark.parametrize("left", ["log(conc)", "conc", "I(conc ** 0.25)"])
def test_imputed_values_are_in_range_and_in_the_data_s_units(left):
    data = wells(1).assign(note="kept").set_axis(range(100, 250))
    fit = bt.Tobit(f"{left} ~ s(x) + (1 | well)", data, censored="side").fit(seed=1)
    copies = fit.impute(5, seed=1)
    assert len(copies) == 5
    for copy in copies:
        pd.testing.assert_frame_equal(copy.drop(columns="conc"), data.drop(columns="conc"))
        assert (np.sign(copy.conc - data.conc) == data.side.map({"<": -1, "": 0, ">": 1})).all()


@pytest.mark.stochastic
def test_imputed_values_have_the_truncated_distribution():
    result = bt.Tobit("log(conc) ~ x", data := wells(2, 5000), censored="side").mle()
    (b, slope, sigma), (copy,) = result.summary().estimate, result.impute(1, seed=1)
    real, limit = (stats.norm.cdf(np.log(d.conc), b + slope * data.x, sigma) for d in (copy, data))
    assert stats.kstest((real / limit)[data.side == "<"], "uniform").pvalue > mc.FALSE_ALARM


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=3, max_size=30))
def test_kaplan_meier_is_scipy_s(rows):
    values, below = np.array([*rows, (6, False)]).T
    values = values + 0.5 * below
    ours = kaplan_meier(np.where(below, -np.inf, values), values, np.ones(len(values)))
    theirs = stats.ecdf(stats.CensoredData.right_censored(-values, below > 0)).sf
    np.testing.assert_allclose(ours.iloc[1:], theirs.evaluate(-ours.index[1:] - 0.1), atol=1e-6)


def test_plots_and_the_report():
    fit = bt.Tobit("log(conc) ~ x", wells(0), censored="side").fit(seed=1)
    assert fit.plot("distribution").get_xscale() == "log"
    for kind in ("outcome", "means", "latent", "qq", "residuals", "forest"):
        assert fit.plot(kind) is not None
    assert "beyond a reported limit" in " ".join(str(fit.report()).split())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.stochastic
def test_loo_ranks_transforms_on_one_scale_and_groups_against_pooled():
    data = wells(
        3, noise=np.random.default_rng(0).normal(0, 0.6, 150) + np.repeat(np.linspace(-1, 1, 25), 6)
    )
    formulas = {
        "log": "log(conc) ~ x",
        "log10": "log10(conc) ~ x",
        "plain": "conc ~ x",
        "scaled": "I(conc / 7) ~ x",
    }
    fits = {
        name: bt.Tobit(text, data, censored="side").fit(seed=1) for name, text in formulas.items()
    }
    elpd = bt.compare(fits).loo().elpd
    assert elpd["log"] == pytest.approx(
        fits["log"].loo().elpd - np.log(data.conc[data.side == ""]).sum()
    )
    for name, same in (("log10", "log"), ("scaled", "plain")):
        mc.assert_agree(*(mc.Estimate(elpd[n], mc.elpd(fits[n]).mcse) for n in (name, same)))
    assert elpd["plain"] == pytest.approx(fits["plain"].loo().elpd)
    grouped = bt.Tobit("log(conc) ~ x + (1 | well)", data, censored="side").fit(seed=1)
    table = bt.compare({"pooled": fits["log"], "grouped": grouped}).loo()
    assert list(table.index) == ["grouped", "pooled"]
    assert table.elpd["pooled"] == pytest.approx(fits["log"].loo("well").elpd)
    assert fits["log"].loo("well").n_data_points == 25
