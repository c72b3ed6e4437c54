"""Likelihood-ratio and Wald tests."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayestobit as bt
from tests import zoo
from tests.datasets import case, model_of


def test_against_r():
    expected = case("sport")
    test = model_of(expected).mle().lr_test()
    assert test.statistic == pytest.approx(expected["lr_chi2"], rel=expected["rtol"])
    assert test.df == expected["lr_df"]
    assert "chi2(1) = 398.286" in repr(test)


def test_against_statsmodels():
    data = zoo.simulate()
    peer, test = smf.probit("yes ~ x + kind", data).fit(disp=0), zoo.mle("probit").lr_test()
    assert (test.statistic, test.df) == pytest.approx((peer.llr, peer.df_model))
    assert np.log(test.p_value) == pytest.approx(np.log(peer.llr_pvalue))
    peer = smf.ols("latent ~ x + kind", data).fit(cov_type="HC1")
    wald = zoo.model("linear").mle(cov="robust").wald_test(["kind[T.b]", "kind[T.c]"])
    assert wald.statistic == pytest.approx(peer.wald_test(np.eye(4)[1:3], scalar=True).statistic)


@pytest.mark.parametrize(
    ("name", "bare"),
    [
        ("tobit_everything", {"formula": "heavy ~ 1", "scale": None}),
        ("hurdle_lognormal", {"formula": "amount ~ 1", "participation": None}),
        ("heckman", {"formula": "wage ~ 1"}),
        ("switching", {"formula0": "either ~ 1", "formula1": "either ~ 1"}),
        ("panel_tobit", {"formula": "grouped_y ~ 1"}),
    ],
)
def test_default_is_the_intercept_only_model(name, bare):
    full, null = zoo.mle(name), zoo.build(name, **bare).mle()
    for test in (full.lr_test(), full.lr_test(null), null.lr_test(full)):
        assert test.statistic == pytest.approx(2 * (full.loglik - null.loglik), abs=1e-4)
        assert test.df == full.family.layout.size - null.family.layout.size


def tobit(formula="y ~ x", data=None, lower=0, **keywords):
    data = zoo.simulate() if data is None else data
    return bt.Tobit(formula, data, lower=lower, **keywords).mle()


def test_nesting_is_by_span_not_by_name():
    assert tobit("y ~ I(2*x + v)").lr_test(tobit("y ~ poly(x, 2) + v")).df == 2


def test_boundary_nulls_halve_p():
    pooled = zoo.build("panel_tobit", group=None).mle().lr_test(zoo.mle("panel_tobit"))
    normal = zoo.build("tobit_everything", errors="normal").mle()
    for test in (pooled, normal.lr_test(zoo.mle("tobit_everything"))):
        assert test.p_value / stats.chi2.sf(test.statistic, 1) == pytest.approx(0.5)
    data = zoo.simulate().assign(pair=lambda d: d.latent.rank().sub(150.5).abs())
    with pytest.warns(bt.IdentificationWarning):  # each pair has a high and a low outcome
        no_groups = tobit("y ~ v", data, group="pair")
    assert no_groups.lr_test(tobit("y ~ v")).p_value == 1


def test_refusals():
    data, full = zoo.simulate(), tobit("y ~ x + v")
    lognormal = bt.Hurdle("y ~ x + v", data, amount="lognormal").mle()
    for other, message in [
        (tobit(data=data[1:]), "different rows"),
        (tobit(weights=bt.Frequencies("w")), "different weights"),
        (tobit("I(y + 1) ~ x", lower=1), "different limits"),
        (tobit("hours ~ x"), "different outcomes"),
        (tobit("y ~ z"), "no counterpart of z"),
        (tobit(errors="logistic"), "not nested"),
        (lognormal, "not nested"),
        (tobit("y ~ v + x"), "the same"),
        (full.model.mle(cov="robust"), "wald_test"),
        (full.model, "mle"),
    ]:
        with pytest.raises(ValueError, match=message):
            full.lr_test(other)
    with pytest.raises(ValueError, match="no slopes"):
        tobit("y ~ 1").lr_test()
    with pytest.raises(ValueError, match="too few clusters"), pytest.warns(match="only 2 clusters"):
        full.model.mle(cluster="s").wald_test()
    with pytest.raises(ValueError, match="sigma"):
        full.wald_test("sigma")
