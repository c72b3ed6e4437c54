"""How `s()` is read, and the columns that each basis makes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayestobit as bt
from bayestobit.formula.brackets import inside_parentheses, split_outside
from bayestobit.formula.design import Design
from bayestobit.formula.multilevel import multilevel_terms
from bayestobit.formula.parsing import parse

RNG = np.random.default_rng(0)
SCATTERED = pd.DataFrame({"u": RNG.uniform(0, 9, 300), "v": RNG.gamma(3, size=300)})
UNITS = st.floats(1e-6, 1e6)
SHIFTS = st.floats(-1e3, 1e3)


def grid(side):
    """Its symmetry makes distances and eigenvalues tie."""
    cells = np.arange(side**2)
    return pd.DataFrame({"u": cells // side, "v": cells % side}, dtype=float)


def design(term, data, frequencies=None):
    ((_, formula),) = parse(f"~ {term}", data.columns).smooths
    return Design(formula, data, frequencies=frequencies)


def prior_covariance(term, data):
    """Of the curve's values in the rows. A fit depends on the columns through this alone."""
    columns = design(term, data).matrix
    return columns @ columns.T


def test_brackets_and_quotes_are_not_split():
    assert split_outside("a + f(b + c) + `d + e` + {g + h}", "+") == [
        "a",
        "f(b + c)",
        "`d + e`",
        "{g + h}",
    ]
    assert inside_parentheses("s (f(x), `)`)", "s") == "f(x), `)`"
    assert inside_parentheses("s(x):s(y)", "s") is None


@pytest.mark.parametrize(
    ("text", "fixed", "label", "basis"),
    [
        ("s(x, k=5)", "x", "s(x)", "natural cubic"),
        ("s(x * (z == 1))", "I(x * (z == 1))", "s(x * (z == 1))", "natural cubic"),
        ("s(d, period=365.0)", "1", "s(d, period=365)", "cyclic"),
        ("0 + f + s(d, k=6, period = 6.2832)", "0 + f", "s(d, period=6.2832)", "cyclic"),
        ("x + s(d, period=24) - 1", "x - 1", "s(d, period=24)", "cyclic"),
        ("s(d, period=24, by=f)", "f", "s(d, period=24)", "cyclic"),
        ("s(log(x),z/2)", "log(x) + I(z/2)", "s(log(x), z/2)", "thin plate regression"),
        ("s(x, z, by=f)", "x * f + z * f", "s(x, z)", "thin plate regression"),
    ],
)
def test_a_smooth_has_its_line_label_and_words(text, fixed, label, basis):
    rest, _, (smooth,) = multilevel_terms(text)
    assert (rest, smooth.label, smooth.words) == (fixed, label, f"penalised {basis} splines")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        *(
            (f"s(u, period={period})", "period= takes a positive number")
            for period in ("0", "-7", "inf", "nan", "v", "'year'", "2*np.pi", "")
        ),
        ("s(u, v, w)", "one variable or two"),
        ("s(u, v, period=7)", "A surface takes no period="),
        ("s(u, bs='cc')", "period= stands for bs='cc'"),
        ("s(u, perod=7)", r"no perod=. Write s\(x\) for a curve, s\(x, period=365\)"),
        ("s(u, 20)", "k=20"),
        ("s(u, k=2.5)", "whole number"),
        ("s()", "Write s"),
        ("s(u, v, k=3)", "k between 4 and 200"),
        ("s(u, period=7, k=201)", "k between 2 and 200"),
        ("s(w, period=1)", "three distinct values or more within its period"),
        ("s(u, u)", "on one line"),
        ("s(u, 2 * u + 1)", "collinear|on one line"),
        ("s(1.0 * (w > 0), 1.0 * (w > 1))", "four distinct points"),
        ("s(u, f)", "not a category"),
        ("s(u, C(w))", "not a category"),
        ("s(f, period=7)", "not a category"),
        ("s(u, period=7) + s(u, period=7.0, k=4)", "twice"),
    ],
)
def test_refusals(term, message):
    data = SCATTERED.assign(w=np.arange(300) % 5, f=["a", "b"] * 150, y=np.sin(np.arange(300)))
    with pytest.raises(ValueError, match=message):
        bt.Linear(f"y ~ {term}", data)


@pytest.mark.parametrize(
    ("term", "width", "slopes"),
    [("s(u)", 8, ["u"]), ("s(u, period=4)", 10, []), ("s(u, v)", 27, ["u", "v"])],
)
def test_columns_are_free_of_the_line_scaled_and_count_frequencies(term, width, slopes):
    counts = np.arange(300) % 4 + 1
    repeated = SCATTERED.loc[SCATTERED.index.repeat(counts)].reset_index(drop=True)
    columns = design(term, repeated).matrix
    assert columns.shape[1] == width
    np.testing.assert_allclose(repeated[slopes].assign(one=1).T @ columns, 0, atol=1e-8)
    assert (columns**2).sum(axis=1).mean() == pytest.approx(1)
    weighted = design(term, SCATTERED, counts.astype(float)).matrix
    np.testing.assert_allclose(weighted.repeat(counts, axis=0), columns, atol=1e-9)


def test_the_cyclic_penalty_is_the_sum_of_squared_coefficients():
    step = 4 / 2000
    around = pd.DataFrame({"u": step * np.arange(-1, 2001)})
    curvatures = np.diff(design("s(u, period=4)", SCATTERED).build(around), 2, axis=0) / step**2
    penalty = curvatures.T @ curvatures
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(10), atol=1e-4)


@settings(max_examples=20, deadline=None)
@given(unit=UNITS, shift=SHIFTS, cycles=st.integers(-1000, 1000))
def test_a_cyclic_smooth_wraps_and_has_no_unit_or_origin(unit, shift, cycles):
    months = pd.DataFrame({"u": np.arange(60) % 12 + 1.0})
    for data in (SCATTERED, months):
        moved = data.assign(u=unit * (data.u + shift))
        np.testing.assert_allclose(
            prior_covariance(f"s(u, period={12 * unit}, k=14)", moved),
            prior_covariance("s(u, period=12, k=14)", data),
            atol=1e-8,
        )
    fitted = design("s(u, period=6.2832)", SCATTERED)
    wrapped = fitted.build(SCATTERED.assign(u=SCATTERED.u + 6.2832 * cycles))
    np.testing.assert_allclose(wrapped, fitted.matrix, atol=1e-9)


@pytest.mark.parametrize("data", [SCATTERED, grid(9), grid(16)], ids=len)
@settings(max_examples=8, deadline=None)
@given(units=st.tuples(UNITS, UNITS), shifts=st.tuples(SHIFTS, SHIFTS), seed=st.integers(0, 99))
def test_a_surface_has_no_unit_origin_or_order_of_rows(data, units, shifts, seed):
    """The columns themselves are the same, as saved coefficients need."""
    order = np.random.default_rng(seed).permutation(len(data))
    moved = ((data + list(shifts)) * list(units)).iloc[order].reset_index(drop=True)
    expected = design("s(u, v)", data).matrix[order]
    np.testing.assert_allclose(design("s(u, v)", moved).matrix, expected, atol=1e-7)


@pytest.mark.parametrize("term", ["s(u, v)", "s(u * v, log(v))", "s(u + v, period=4)"])
@pytest.mark.parametrize("name", ["u", "v"])
def test_slopes_agree_with_differences_at_knots_and_between_them(term, name):
    knots = SCATTERED.head(80)
    fitted = design(term, knots)
    rows = SCATTERED.head(160)
    up = fitted.build(rows.assign(**{name: rows[name] + 1e-5}))
    down = fitted.build(rows.assign(**{name: rows[name] - 1e-5}))
    slopes = fitted.slopes(rows, list(fitted.columns), name, rows[name].std())
    np.testing.assert_allclose(slopes, (up - down) / 2e-5, atol=1e-6)


def test_points_that_differ_by_rounding_are_one_knot():
    data = pd.concat([grid(4), grid(4) * (1 + 1e-12)], ignore_index=True)
    assert design("s(u, v)", data).matrix.shape == (32, 16 - 3)


def test_a_surface_never_holds_all_rows_by_all_knots():
    fitted = design("s(u, v)", SCATTERED)
    many = pd.concat([SCATTERED] * 100, ignore_index=True)
    tracemalloc.start()
    columns = fitted.build(many)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(many) * 200
    np.testing.assert_allclose(columns[-300:], fitted.matrix, atol=1e-10)
