"""Type III tests, against car::Anova and under other codings."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from tests.reference.factorial.cases import HERE, experiment

DATA = experiment()
CENSORED = DATA.assign(y=DATA.y.clip(0), w=DATA.y + np.sin(np.arange(240)), id=np.arange(240) % 40)
CAR = json.loads((HERE / "emmeans.json").read_text())["tests"]


@pytest.mark.parametrize("formula", CAR)
def test_least_squares_has_the_tests_of_car(formula):
    fit = bt.Linear(formula, DATA).mle()
    table = fit.test_terms()
    assert len(table) == len(CAR[formula]["term"])
    for term, f, df, p in zip(*CAR[formula].values(), strict=True):
        (name,) = [n for n in table.index if set(n.split(":")) == set(term.split(":"))]
        assert list(table.loc[name]) == pytest.approx([f * df, df, p], rel=1e-5)
        if term not in fit.summary().index:
            assert fit.wald_test(term).p_value == pytest.approx(p, rel=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + a*c*x",
        "y ~ C(a, contr.sum) * C(c, contr.helmert) * scale(x)",
        "y ~ dummy * C(number) * far",
        "y ~ one_two * c * poly(x, 1)",
        "y ~ I(dummy > 0) * c * x",
    ],
)
def test_the_coding_does_not_matter(formula):
    data = CENSORED.assign(
        dummy=1 * (DATA.a == "a1"),
        one_two=1 + (DATA.a == "a1"),
        number=DATA.c.map({"c1": 5, "c2": 1, "c3": 2}),
        far=1e3 * DATA.x + 1e5,
    )
    usual = bt.Tobit("y ~ a*c*x", data, lower=0).mle().test_terms()
    other = bt.Tobit(formula, data, lower=0).mle().test_terms()
    np.testing.assert_allclose(other, usual, rtol=1e-4)


def test_factors_may_come_in_any_order():
    data = DATA.assign(d=np.arange(240) % 3)
    first = bt.Linear("y ~ c*C(d)*a", data).mle()
    second = bt.Linear("y ~ a + c + C(d) + c:C(d) + a:c + a:C(d) + a:C(d):c", data).mle()
    assert second.wald_test("d : c").statistic == pytest.approx(first.wald_test("c:d").statistic)


def test_a_factor_stands_for_its_coefficients():
    fit = bt.Tobit("y ~ C(c) + a + poly(x, 2)", CENSORED, lower=0, scale="~ c").mle()
    names = fit.summary().index
    for name, start in [("c", "C(c)"), ("x", "poly"), ("scale:c", "scale:c")]:
        by_hand = fit.wald_test([*names[names.str.startswith(start)], "a[T.a2]"])
        assert fit.wald_test([name, "a"]).statistic == pytest.approx(by_hand.statistic)
    with pytest.raises(ValueError, match="colour"):
        fit.wald_test("colour")
    with pytest.raises(ValueError, match="no fixed terms"):
        bt.Linear("y ~ 1", DATA).mle().test_terms()


def test_the_straight_part_of_a_smooth_has_no_row():
    fit = bt.Linear("y ~ a + s(x)", DATA.assign(y=DATA.y + np.sin(DATA.x))).mle()
    assert list(fit.test_terms().index) == ["a"]


@pytest.mark.stochastic
def test_a_posterior_of_least_squares_has_the_f_test():
    """Under flat priors the highest-density regions are the F test's (Box and Tiao, 1973)."""
    model = bt.Linear("y ~ a*b*c + x", DATA)
    fit = model.fit(seed=1)
    table = fit.test_terms()
    p = np.array(CAR["y ~ a*b*c + x"]["p"])
    expected = pd.Series(p, CAR["y ~ a*b*c + x"]["term"])[table.index]
    # Both the count and the posterior mean have a Monte Carlo error.
    density = stats.norm.pdf(stats.norm.isf(expected / 2))
    error = np.sqrt((expected * (1 - expected) + 4 * density**2) / fit.diagnostics.ess_bulk.min())
    assert (abs(table.p_value - expected) < 4 * error + 1e-3).all()
    assert fit.wald_test("a:c").p_value == table.p_value["a:c"]
    assert "W(2)" in repr(fit.wald_test("c"))


@pytest.mark.filterwarnings("ignore::bayestobit.notices.SeparationWarning")
def test_a_cell_at_the_limit_leaves_its_terms_untested():
    data = CENSORED.assign(y=CENSORED.y.where((DATA.a == "a1") | (DATA.b == "b1"), 0))
    fit = bt.Tobit("y ~ a*b + c", data, lower=0).mle()
    with pytest.warns(UserWarning, match="not tested"):
        table = fit.test_terms()
    assert list(table.dropna().index) == ["c"]


FITS = {
    "clusters": lambda: bt.Tobit("y ~ a*b", CENSORED, lower=0).mle(cluster="id"),
    "groups": lambda: bt.Tobit("y ~ a*b + (1 | id)", CENSORED, lower=0).mle(),
    "hurdle": lambda: bt.Hurdle("y ~ a*b", CENSORED).mle(),
    "selection": lambda: bt.Heckman(
        "w ~ a*b", CENSORED.assign(w=CENSORED.w.where(DATA.y > 0)), selection="~ a + b + x"
    ).mle(method="two-step"),
    "joint": lambda: bt.Joint(
        {"y": bt.Tobit("y ~ a*b", CENSORED, lower=0), "w": bt.Linear("w ~ a*c", CENSORED)}
    ).mle()["y"],
}


@pytest.mark.filterwarnings("ignore::bayestobit.notices.BayesTobitWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_main_effect_is_the_mean_of_the_simple_ones(name):
    fit = FITS[name]()
    by_hand = fit.wald_test("a[T.a2] + a[T.a2]:b[T.b2] / 2")
    assert list(fit.test_terms().loc["a"]) == pytest.approx([by_hand.statistic, 1, by_hand.p_value])
    if name == "joint":
        assert fit.joint.test_terms().statistic["y:a"] == pytest.approx(by_hand.statistic)
