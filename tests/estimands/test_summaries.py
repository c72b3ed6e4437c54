"""Which point and which interval stand for a skewed or bounded quantity."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.report.apa import Notation
from tests import monte_carlo as mc
from tests import zoo
from tests.inputs import assert_same_table


def wells(seed=0, rows=25):
    x, e = np.random.default_rng(seed).standard_normal((2, rows))
    return pd.DataFrame({"x": x, "conc": np.exp(0.5 * x + 2.5 * e).clip(1)})


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (
            lambda: bt.Tobit("log(conc) ~ x", wells(), lower=0),
            {"which": "latent", "units": "original"},
        ),
        (
            lambda: bt.Hurdle("conc ~ x", wells(), lower=1, amount="lognormal"),
            {"which": "conditional"},
        ),
    ],
)
@pytest.mark.stochastic
def test_a_median_stands_in_where_there_is_no_mean(model, options):
    means = [model().fit(seed=seed).average_predictions(**options) for seed in range(4)]
    points = [each.summary().estimate.item() for each in means]
    errors = [mc.quantile(each.draws, 0.5).mcse.item() for each in means]
    mc.assert_agree(mc.Estimate(points[1:], errors[1:]), mc.Estimate(points[0], errors[0]))
    assert points[0] == pytest.approx(float(means[0].draws.median()))
    assert means[0].summary(point="mean").estimate.item() == pytest.approx(
        float(means[0].draws.mean())
    )
    assert "median" in str(means[0])


def test_a_printed_interval_never_rounds_away():
    table = pd.DataFrame(
        [[5_804_630.0, 3e8, 0.0213, 0.441]],
        columns=["estimate", "std_error", "conf_low", "conf_high"],
    )
    assert list(bt.report.tables.formatted(table).iloc[0, 2:]) == ["0.021", "0.441"]
    assert "[0.02, 0.44]" in Notation(True, 0.95).effect(table.iloc[0])


def test_intervals_of_bounded_quantities_are_on_the_log_or_logit_scale():
    result = bt.Tobit("log(conc) ~ x", wells(), lower=0).mle()
    z = stats.norm.ppf(0.975) * np.array([-1, 1])
    mean = result.average_predictions("latent", units="original").summary().iloc[0]
    sigma = result.parameters().summary().loc["sigma"]
    for estimate, error, *ends in (mean, sigma):
        np.testing.assert_allclose(ends, estimate * np.exp(z * error / estimate))
    p, error, *ends = result.predict({"x": -3}, "probability").summary().iloc[0]
    np.testing.assert_allclose(
        ends, stats.logistic.cdf(np.log(p / (1 - p)) + z * error / (p * (1 - p)))
    )
    far = result.predict({"x": [-40, -10, 0]}).summary()
    assert (far.conf_low >= 0).all()
    assert far.conf_high.max() < 10


@pytest.mark.slow
def test_the_interval_of_a_mean_concentration_covers():
    truth, hits = np.exp(2.5**2 / 2 + 0.125), []
    for seed in range(200):
        result = bt.Tobit("log(conc) ~ x", wells(seed, 100), lower=0).mle()
        row = result.average_predictions("latent", units="original").summary().iloc[0]
        hits.append(row.conf_low < truth < row.conf_high)
    assert np.mean(hits) > 0.9


def test_no_name_of_an_outcome_changes_a_number():
    data = zoo.simulate().rename(columns={"y": "probability that I vote"})
    named = bt.Tobit("`probability that I vote` ~ x", data, lower=0).mle()
    plain = bt.Tobit("y ~ x", zoo.simulate(), lower=0).mle()
    np.testing.assert_array_equal(named.predict().summary(), plain.predict().summary())
    named.plot("means")


@pytest.mark.parametrize(
    ("left", "same_as"),
    [
        ("log(level, 10)", "log10(level)"),
        ("log(level, base=10)", "log10(level)"),
        ("I(log(level) / log(10))", "log10(level)"),
        ("np.log(1 + level - 1)", "log(level)"),
        ("100 * log(level)", "log(level)"),
        ("log(level / 1000 * 1000)", "log(level)"),
    ],
)
def test_spellings_of_a_logged_outcome(left, same_as):
    got, expected = (
        bt.Tobit(f"{side} ~ x", zoo.simulate(), lower=0)
        .mle()
        .marginal_effects(units="original")
        .summary()
        for side in (left, same_as)
    )
    assert_same_table(got, expected, 1e-5)


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
def test_no_icc_where_the_errors_have_no_variance():
    data = zoo.simulate().assign(
        y=lambda d: d.grouped + np.random.default_rng(0).standard_t(1.1, 300)
    )
    result = bt.Interval("~ x", data, "y", "y", errors="t", group="id").mle()
    assert result.summary().loc["nu", "estimate"] < 2
    assert not re.search(r"\bicc\b", str(result))


@pytest.mark.parametrize("units", ["model", "original"])
def test_a_quantile_near_its_limit_has_the_latent_ones_interval_cut_off(units):
    x, e = np.random.default_rng(0).standard_normal((2, 300))
    result = bt.Tobit("log(y) ~ x", {"x": x, "y": np.exp(x + e).clip(1)}, lower=0).mle()
    intercept, slope, _ = result.summary().estimate
    new = {"x": (np.array([0.01, 0.5]) - intercept) / slope}
    latent = result.predict(new, bt.Quantile(0.5, latent=True), units).summary().iloc[:, 2:]
    by_row = result.predict(new, bt.Quantile(0.5), units)
    for estimates in (by_row, result.average_predictions(bt.Quantile(0.5), new, units=units)):
        np.testing.assert_allclose(
            estimates.summary().iloc[:, 2:], latent.clip(float(units == "original"))
        )
