"""Formulas as R and Python users type them."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests import zoo
from tests.inputs import assert_same_fit, assert_same_table, effects, every_kind, with_terms

pytestmark = pytest.mark.oldest

DATA = zoo.simulate().assign(k=lambda d: d.id % 4 + 1, p=lambda d: np.exp(d.v), b=lambda d: d.v > 0)
DATA["my.x"] = DATA.p


def mle(terms, data=DATA):
    return bt.Tobit(f"y ~ {terms}", data, lower=0).mle()


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(k^2)", DATA.k**2),
        ("I(-x^2/100)", -(DATA.x**2) / 100),
        ("sqrt(p)", np.sqrt(DATA.p)),
        ("log(p)", DATA.v),
        ("log(my.x)", DATA.v),
        ("my.x", DATA.p),
        ("log(p, 10)", np.log10(DATA.p)),
        ("log(p, base=2)", np.log2(DATA.p)),
        ("factor(k)", DATA.k.astype("category")),
        ("as.factor(k)", DATA.k.astype("category")),
        ("C(k, Treatment(3))", pd.Categorical(DATA.k, [3, 1, 2, 4])),
        ("C(kind, Treatment('b'))", pd.Categorical(DATA.kind, ["b", "a", "c"])),
        ("as.numeric(x > 0)", (DATA.x > 0) * 1),
        ("ifelse(kind == 'b', x, 0)", DATA.x * (DATA.kind == "b")),
        ("pmax(x, 0)", DATA.x.clip(0)),
        ("I(1 * (x > 0) + (z > 0))", (DATA.x > 0) * 1 + (DATA.z > 0)),
        ("I((x > 0) & (z > 0))", (DATA.x > 0) & (DATA.z > 0)),
        ("I(b == TRUE)", DATA.b),
        ("scale(x)", (DATA.x - DATA.x.mean()) / DATA.x.std()),
    ],
)
def test_terms_mean_what_they_do_in_r(term, values):
    assert_same_fit(mle(term), mle("t", DATA.assign(t=values)))


def test_a_dot_is_every_column_without_another_role():
    data = DATA[["y", "x", "kind", "w", "my.x", "floor"]].assign(floor=0)
    got = bt.Tobit("y ~ . - x", data, lower="floor", weights=bt.Frequencies("w")).mle()
    assert_same_fit(got, bt.Tobit("y ~ kind + p", DATA, lower=0, weights=bt.Frequencies("w")).mle())
    got = bt.Heckman("wage ~ . - z", DATA[["wage", "s", "x", "z"]], "s ~ .").mle()
    assert_same_fit(got, bt.Heckman("wage ~ x", DATA, "s ~ x + z").mle())


@every_kind
@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + x^2", r"I\(x\*\*2\)"),
        ("x + x**2", r"I\(x\*\*2\)"),
        ("I(x - x.mean())", r"center\(x\)"),
    ],
)
def test_traps(name, terms, message):
    with pytest.raises(ValueError, match=message):
        with_terms(name, terms)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + log(p)^2", r"I\(log\(p\)\*\*2\)"),
        ("y ~ x + (x)^2", r"I\(x\*\*2\)"),
        ("y ~ x + x:x", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ x + 1|id", "its own parentheses"),
        ("y ~ I(x - mean(x))", r"center\(x\)"),
        ("y ~ I(x / np.std(x))", r"scale\(x\)"),
        ("y ~ x.rank()", "other rows|Unknown"),
        ("y ~ {x.shift(1).fillna(0)}", "other rows"),
        ("y ~ I(x > 0 & z > 0)", "parentheses"),
        ("y ~ I((x > 0) + (z > 0))", "Multiply the first by 1"),
        ("y ~ relevel(kind, 'b')", "Treatment"),
        ("y ~ x:2", r"I\(x \* 2\)"),
        ("y ~ I(b & (x > 0))", r"\(b == 1\)"),
        ("y ~ ns(x, 3)", r"cr\(x"),
        ("y ~ x - offset(z)", "removes a term"),
        ("y ~ x + 2*z", r"I\(2 \* z\)"),
        ("y ~ x - zz", "Unknown column 'zz'"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~ x z", "backticks"),
        ("y ~ x ~ z", "one '~'|Cannot read"),
        ("y ~ 0", "at least one term"),
        ("y = x", "'~'"),
        ("y", "needs an outcome"),
        ("~ x", "needs an outcome"),
        ("y ~ x + y", "both sides"),
        ("y ~ log(kind)", "Cannot evaluate"),
        (None, "is text"),
    ],
)
def test_mistakes(formula, message):
    with pytest.raises(ValueError, match=message):
        bt.Tobit(formula, DATA, lower=0)


def test_a_power_of_a_sum_crosses_its_terms():
    for power in ("**", "^"):
        assert_same_fit(mle(f"(x + z){power}2"), mle("x + z + x:z"))


@every_kind
def test_spellings_of_one_model_agree(name):
    expected = with_terms(name, "x + I(x**2) + kind*v").mle()
    result = with_terms(name, "v:kind + v + poly(x, 2) + kind").mle()
    for at in ("overall", "mean"):
        table = effects(expected, at=at)
        assert_same_table(effects(result, at=at).loc[table.index], table, 1e-4)
    assert_same_table(
        result.predict(DATA[:5]).summary(), expected.predict(DATA[:5]).summary(), 1e-4
    )


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=4)",
        "cr(x, df=3, constraints='center')",
        "center(x) + I(center(x)**2)",
        "scale(x):kind",
        "poly(x, 3, raw=TRUE)",
        "C(k)*x",
        "C(x > 0)",
        "C(kind, contr.sum)",
        "C(k, Treatment(3))",
    ],
)
def test_new_rows_keep_the_fitted_knots_centres_and_levels(terms):
    result = mle(terms)
    for rows in ([7], [1, 2, 3]):
        assert_same_table(
            result.predict(DATA.loc[rows]).summary(), result.predict().summary().loc[rows]
        )


def test_the_callers_functions_and_constants():
    def hinge(values, at):
        return np.maximum(values - at, 0)

    bend, knots = 0.5, np.array([-0.5, 0.5])  # noqa: F841  (the formulas use them)
    result = bt.Tobit("y ~ hinge(x, bend)", DATA, lower=0).mle()
    assert_same_fit(result, mle("pmax(x - 0.5, 0)"))
    result = bt.Tobit("y ~ bs(x, knots=knots)", DATA, lower=0).mle()
    assert_same_fit(result, mle("bs(x, knots=[-0.5, 0.5])"))
