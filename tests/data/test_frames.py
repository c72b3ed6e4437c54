"""Frames as they come: missing values, text, column types, names, new data and sizes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayestobit as bt
from tests import zoo
from tests.inputs import (
    KINDS,
    assert_same_fit,
    assert_same_table,
    effects,
    every_kind,
    one_warning,
    with_terms,
)

pytestmark = pytest.mark.oldest

DATA = zoo.simulate().assign(k=lambda d: d.id * 2, flag=lambda d: (d.v > 0) * 1.0)


def tobit(terms, data=DATA, **keywords):
    return bt.Tobit(f"y ~ {terms}", data, lower=0, **keywords)


# Where only the outcome's equation lacks a value, the row stays: see test_inputs_meant.py.
@pytest.mark.parametrize(
    "name", [k for k in KINDS if k not in ("hurdle_lognormal", "heckman", "type_4")]
)
def test_incomplete_rows_are_dropped_together_and_once(name):
    rows = DATA.index[DATA.latent > 0]
    data = DATA.copy()
    data.loc[rows[:3], "x"], data.loc[rows[2:4], "kind"], data.loc[rows[4], "v"] = None, None, None
    with one_warning(bt.DataWarning, r"Dropped 5 of .*x: 3, missing kind: 2, missing v: 1"):
        result = with_terms(name, "scale(x) + kind + v", data).mle()
    assert_same_fit(result, with_terms(name, "scale(x) + kind + v", DATA.drop(rows[:5])).mle())
    assert "Dropped 5 of" in str(result)
    assert not result.predict().index.isin(rows[:5]).any()


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *[("tobit_scale", "z"), ("tobit_scale", "y"), ("hurdle_lognormal", "z"), ("probit", "yes")],
        *[("heckman", "z"), ("heckman", "s"), ("type_4", "hours")],
        *[("panel_tobit", "id")],
    ],
)
def test_missing_values_outside_the_main_terms(name, column):
    rows = DATA.index[DATA.s == 1][:4]
    with one_warning(bt.DataWarning, f"missing {column}: 4"):
        model = zoo.build(name, DATA.assign(**{column: DATA[column].drop(rows)}))
    assert_same_fit(model.mle(), zoo.build(name, DATA.drop(rows)).mle())


@every_kind
def test_a_clean_fit_gives_no_warning(name, recwarn):
    fit = zoo.build(name).fit(seed=1)
    assert "Warning" not in str(fit) + str(fit.marginal_effects()) + str(fit.model.mle())
    assert not recwarn.list


@every_kind
def test_infinities_and_impossible_logarithms(name):
    with pytest.raises(ValueError, match="'v' is infinite"):
        with_terms(name, "v", DATA.assign(v=DATA.v.mask(DATA.index < 9, np.inf)))
    with pytest.raises(ValueError, match=r"log\(k\) is -inf.*k = 0"):
        with_terms(name, "log(k)", DATA)
    with pytest.raises(ValueError, match=r"log\(v\) is nan.*v = -"):
        with_terms(name, "log(v)", DATA)


def test_impossible_outcomes():
    with pytest.raises(ValueError, match=r"log\(y\).* is -inf.*y = 0"):
        bt.Tobit("log(y) ~ x", DATA, lower=0)
    with pytest.raises(ValueError, match="'y' is infinite"):
        tobit("x", DATA.assign(y=DATA.y.replace(0, -np.inf)))
    with pytest.raises(ValueError, match="'wage' is infinite"):
        zoo.build("heckman", DATA.assign(wage=np.inf))
    with pytest.raises(ValueError, match="'kind' must be numeric"):
        bt.Tobit("kind ~ x", DATA, lower=0)
    with pytest.raises(ValueError, match="'w' must be 0 or 1"):
        bt.Probit("w ~ x", DATA)


NUMBERS = DATA.v.abs().round(2) + 1
AS_TEXT = {
    r"\d,\d": NUMBERS.astype(str).str.replace(".", ","),
    "<0.5": NUMBERS.astype(object).mask(DATA.index == 5, "<0.5"),
    "n/a": NUMBERS.astype(str).mask(DATA.index > 100, "n/a"),
    r"\d kg": NUMBERS.astype(str) + " kg",
    r"\d\\xa0\d": NUMBERS.map(lambda v: f"{v * 1000:,.0f}".replace(",", "\xa0")),
    "refused": NUMBERS.astype(object).mask(DATA.index < 5, "refused").astype("category"),
}


@pytest.mark.parametrize("shown", AS_TEXT)
@pytest.mark.parametrize("formula", ["y ~ t", "t ~ x", "y ~ log(t)"])
def test_numbers_that_arrived_as_text(shown, formula):
    with pytest.raises(ValueError, match=f"'t' looks numeric.*{shown}"):
        bt.Linear(formula, DATA.assign(t=AS_TEXT[shown]))


def test_codes_make_a_category_on_request():
    data = DATA.assign(zip=DATA.kind.map({"a": "01002", "b": "10115", "c": "90210"}))
    with pytest.raises(ValueError, match=r"C\(zip\)"):
        tobit("zip", data)
    result = tobit("C(zip)", data).mle()
    assert_same_fit(result, tobit("kind").mle())
    assert list(effects(result, which="latent").loc["latent"].index) == ["zip[10115]", "zip[90210]"]


FRAMES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow columns": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "small types": lambda d: d.astype({"kind": "string", "flag": bool, "k": "int8", "s": bool}),
    "nullable booleans": lambda d: d.astype(dict.fromkeys(["flag", "s", "yes"], "boolean")),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(x=d.x.map(Decimal)),
    "sparse": lambda d: d.astype({"flag": pd.SparseDtype(float, 0)}),
    "polars": pl.from_pandas,
    "polars categories": lambda d: pl.from_pandas(d).cast({"kind": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda d: pa.Table.from_pandas(d.drop(columns="kind")).append_column(
        "kind", pa.array(d.kind).dictionary_encode()
    ),
    "duplicate index": lambda d: d.set_axis(d.index // 7),
    "panel index": lambda d: d.set_index(["id", "k"]),
    "unused levels": lambda d: d.assign(kind=pd.Categorical(d.kind, ["0", "a", "b", "bb", "c"])),
    "padded text": lambda d: d.assign(kind=d.kind.mask(d.x > 0, d.kind + " ")),
}


@pytest.mark.parametrize(
    "name", ["tobit_row_limits", "interval", "logit", "heckman", "panel_linear"]
)
def test_every_frame_gives_the_same_fit(name):
    terms, data = "x + kind + flag + I(k**2)", DATA.sort_values("kind", ascending=False)
    expected = with_terms(name, terms, data).mle()
    for kind, convert in FRAMES.items():
        result = with_terms(name, terms, convert(data)).mle()
        pd.testing.assert_frame_equal(result.summary(), expected.summary(), obj=kind)
        assert_same_table(expected.predict(convert(data)).summary(), expected.predict().summary())


@pytest.mark.parametrize(
    "kind", ["nullable", "arrow columns", "objects", "polars", "duplicate index"]
)
def test_every_kind_of_missing_value(kind):
    data = DATA.assign(x=DATA.x[1:], kind=DATA.kind[2:], k=DATA.k[3:])
    data = FRAMES[kind](data)
    with one_warning(bt.DataWarning, "Dropped 3 of"):
        model = tobit("x + kind + k", data)
    assert_same_fit(model.mle(), tobit("x + kind + k", DATA[3:]).mle())


def test_nan_in_polars_is_missing():
    data = pl.from_pandas(DATA.assign(x=DATA.x[2:]), nan_to_null=False)
    with one_warning(bt.DataWarning, "missing x: 2"):
        tobit("x", data)


def test_the_callers_frame_and_the_model_are_independent():
    data = DATA.copy()
    model = tobit("x + kind", data, weights=bt.Frequencies("w"))
    before = effects(model.mle(cluster="id"), by="flag")
    pd.testing.assert_frame_equal(data, DATA)
    data.loc[:, ["x", "y", "w", "id", "flag"]] = 1
    pd.testing.assert_frame_equal(effects(model.mle(cluster="id"), by="flag"), before)


@pytest.mark.parametrize(
    "column",
    [
        "my x",
        "a.b",
        "año",
        "km/h",
        "sigma",
        "draw",
        "chain",
        "class",
        "2020",
        "Intercept",
        "I",
        "scale",
        "a:b",
        "x'",
        "100%",
    ],
)
def test_awkward_names(column):
    data = DATA.rename(columns={"v": column, "y": f"{column} y"})
    formula = f"`{column} y` ~ `{column}` + exp(`{column}` / 2) + x"
    model, expected = bt.Tobit(formula, data, lower=0), tobit("v + exp(v / 2) + x").mle()
    result = model.mle()
    assert_same_fit(result, expected)
    assert result.summary().index.is_unique
    assert_same_table(effects(result, variables=column), effects(expected, variables="v"))
    assert_same_table(result.predict(data).summary(), expected.predict().summary())
    fit = model.fit(draws=200, seed=1)
    assert fit.idata.posterior["beta"].shape == (4, 200, 4)
    assert fit.marginal_effects(at={column: [0, 1]}).draws.shape == (4, 200, 12)


def test_an_outcome_named_as_a_python_keyword():
    result = bt.Tobit("log(yield) ~ x + kind", DATA.assign(**{"yield": DATA.level}), 0).mle()
    assert_same_fit(result, zoo.mle("tobit_logged"))


def test_unused_columns_do_not_hide_functions():
    data = DATA.assign(C=1, I=2, log=3)
    assert_same_fit(
        tobit("C(kind) + I(x**2) + log(w)", data).mle(), tobit("kind + I(x**2) + log(w)").mle()
    )


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: tobit("kimd"),
        lambda: tobit("C(Kind)"),
        lambda: tobit("x", scale="~ kimd"),
        lambda: tobit("x", group="kimd"),
        lambda: tobit("x").mle(cluster="kimd"),
        lambda: tobit("kind").mle().marginal_effects(variables="kimd"),
        lambda: tobit("kind").mle().marginal_effects(by="kimd"),
        lambda: tobit("kind").mle().marginal_effects(at={"kimd": "a"}),
    ],
)
def test_a_misspelt_column(attempt):
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        attempt()


@every_kind
def test_new_data(name):
    result, new = zoo.mle(name), DATA[DATA.latent > 0][:4]
    with pytest.raises(ValueError, match="'kind' has the level 'd'"):
        result.predict(new.assign(kind="d"))
    with pytest.raises(ValueError, match="'kind' has the level 2"):
        result.predict(new.assign(kind=2))
    with pytest.raises(ValueError, match="column 'x'"):
        result.predict(new.drop(columns="x"))
    table = result.predict(new.assign(x=new.x[1:], kind=new.kind[:3])).summary()
    assert table.iloc[[0, 3]].isna().all(axis=None)
    assert_same_table(table[1:3], result.predict().summary().loc[new.index[1:3]])
    assert result.predict(new[:0]).summary().empty


@pytest.mark.parametrize("term", ["name", "C(number)", "C(number // 2)", "a:b"])
def test_an_id_as_a_term(term):
    number = np.arange(50_000)
    data = pd.DataFrame({"y": number % 7, "number": number, "a": number % 97, "b": number % 89})
    data = data.astype({"a": "category", "b": "category"}).assign(
        name="p" + data.number.astype(str)
    )
    with pytest.raises(ValueError, match="group="):
        tobit(term, data)


@pytest.mark.parametrize("term", ["bs(x, df=10**7)", "poly(x, 10**7)", "cr(x, df=10**7)"])
def test_a_basis_beyond_the_limit(term):
    with pytest.raises(ValueError, match="2,000"):
        tobit(term)


def test_draws_of_a_million_predictions_are_refused():
    new = pd.DataFrame({"x": np.linspace(-1, 1, 1_000_000)})
    predictions = tobit("x").fit(seed=1).predict(new)
    assert "1,000,000 rows" in str(predictions)
    with pytest.raises(ValueError, match=r"32.0 GB.*summary\(\)"):
        _ = predictions.draws


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("data.csv", "Read a file with pandas"),
        (DATA[:0], "no rows"),
        (DATA.assign(x=np.nan), "No complete row"),
        (DATA.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.k, "D")), "dates"),
        (pd.concat([DATA, DATA.x], axis=1), "2 columns named 'x'"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(ValueError, match=message):
        tobit("x", data)
