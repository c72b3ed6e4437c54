"""Subpopulations, lone clusters, replicates and two-way clusters, against survey and sandwich."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayestobit as bt
from bayestobit.estimation import replication

FOLDER = Path(__file__).parents[1] / "reference" / "designs"
R = json.loads((FOLDER / "answers.json").read_text())
DATA = pd.read_csv(FOLDER / "data.csv")
PAIRED = DATA.query("psu <= 30")
DESIGN = bt.Survey("w", "psu", "stratum")
OLD = replace(DESIGN, subset="age >= 62")
KINDS = ["Fay", "BRR", "JKn", "subbootstrap"]
WAYS = ["firm", "year"]


def linear(data, weights, right="x"):
    return bt.Linear(f"latent ~ {right}", data, weights=weights)


def tobit(data, weights):
    return bt.Tobit("y ~ x", data, lower=0, weights=weights)


@functools.cache
def replicated(kind):
    factors = np.array(R[kind]["factors"])[PAIRED.psu - 1]
    columns = pd.DataFrame(factors * PAIRED[["w"]].to_numpy()).add_prefix("w")
    return PAIRED.join(columns), bt.Survey("w", replicates=columns.columns, scale=R[kind]["scale"])


def assert_as_in_r(fit, expected, rows=None):
    table = fit.summary().loc[rows] if rows else fit.summary()[: len(expected["se"])]
    np.testing.assert_allclose(table.estimate, expected["estimate"], rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(table.std_error, expected["se"], rtol=2e-5)
    assert fit.uncertainty.df == expected["df"]


@pytest.mark.parametrize(
    ("case", "build", "data", "design"),
    [
        ("wide", functools.partial(linear, right="x + f + sex"), PAIRED, DESIGN),
        ("subset", linear, PAIRED, OLD),
        ("subset_tobit", tobit, PAIRED, OLD),
        ("certain", linear, DATA, replace(DESIGN, lonely="certain")),
        ("certain_by_fpc", linear, DATA, replace(DESIGN, fpc="population")),
        ("center", linear, DATA, replace(DESIGN, lonely="center")),
        ("center_tobit", tobit, DATA, replace(DESIGN, lonely="center")),
    ],
)
def test_clusters_in_strata(case, build, data, design):
    assert_as_in_r(build(data, design).mle(), R[case])


@pytest.mark.parametrize("kind", KINDS)
def test_replicates(kind):
    data, design = replicated(kind)
    assert_as_in_r(linear(data, design).mle(), R[kind]["linear"])
    assert_as_in_r(tobit(data, design).mle(), R[kind]["tobit"])
    assert_as_in_r(linear(data, replace(design, subset="age >= 45")).mle(), R[kind]["subset"])


def test_replicates_far_from_the_full_sample_equal_their_own_fits(monkeypatch):
    rng = np.random.default_rng(0)
    rows = DATA[:60].assign(w=1.0, **{f"r{i}": rng.gamma(0.3, 1 / 0.3, 60) for i in range(12)})
    columns = [f"r{i}" for i in range(12)]

    def fit(weights):
        return bt.Tobit("y ~ x + age", rows, lower=0, weights=weights).mle().summary().drop("sigma")

    by_newton = Mock(wraps=replication.maximise)
    monkeypatch.setattr(replication, "maximise", by_newton)
    table = fit(bt.Survey("w", replicates=columns, scale=1 / 12))
    assert by_newton.called
    distances = np.array([fit(bt.Survey(name)).estimate - table.estimate for name in columns])
    np.testing.assert_allclose(table.std_error, np.sqrt(np.mean(distances**2, axis=0)), rtol=1e-4)


def test_two_way_clusters():
    assert_as_in_r(linear(DATA, None).mle(cluster=WAYS), R["two_way"])
    assert_as_in_r(linear(DATA, "w").mle(cluster=WAYS), R["two_way_weighted"])
    assert_as_in_r(tobit(DATA, None).mle(cluster=WAYS), R["two_way_tobit"])
    with_dummies = linear(DATA, None, "x + C(firm) + C(year)").mle(cluster=WAYS)
    assert_as_in_r(with_dummies, R["two_way_dummies"], ["x"])
    assert list(with_dummies.summary().std_error.dropna().index) == ["x", "sigma"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000))
def test_two_way_errors_exist_and_ignore_order_and_units_where_the_formula_is_negative(seed):
    rng = np.random.default_rng(seed)
    data = DATA[:200].assign(latent=rng.standard_normal(200), firm=rng.integers(10, size=200))

    def errors(rows, ways):
        return linear(rows, None, "x + age + w + sex").mle(cluster=ways).summary().std_error

    ours = errors(data, WAYS)
    assert (ours > 0).all()
    restated = errors(data.assign(age=1000 * data.age), WAYS[::-1])
    np.testing.assert_allclose(restated * [1, 1, 1000, 1, 1, 1], ours, rtol=1e-6)


def _means(fit):
    by_sex = fit.average_predictions("unconditional", by="sex", population=True)
    return pd.concat([by_sex.summary(), by_sex.contrast("sex").summary()], ignore_index=True)


@pytest.mark.parametrize(
    ("case", "design"),
    [("means", DESIGN), ("subset_means", OLD), ("weights_means", bt.Survey("w"))],
)
def test_population_means_are_those_of_svyby(case, design):
    """A model with an intercept for each sex reproduces their means, and so their variances."""
    means = _means(linear(PAIRED, design, "x + age + sex").mle())
    np.testing.assert_allclose(means.estimate, R[case]["estimate"], rtol=1e-6)
    np.testing.assert_allclose(means.std_error, R[case]["se"], rtol=1e-5)


def test_population_means_on_more_clusters_than_columns(monkeypatch):
    monkeypatch.setattr("bayestobit.estimands.regressors._MOST_COLUMNS", 50)
    means = _means(linear(PAIRED, bt.Survey("w"), "x + age + sex").mle())
    np.testing.assert_allclose(means.std_error[:2], R["weights_means"]["se"][:2], rtol=1e-5)


def test_population_means_under_replicates_are_linearised():
    """R computes each replicate's mean anew, which adds second-order terms from 30 clusters."""
    means = _means(linear(*replicated("Fay"), "x + age + sex").mle())
    np.testing.assert_allclose(means.std_error, R["Fay"]["means"]["se"], rtol=0.05)


def test_a_population_effect_has_the_jackknife_s_error():
    def effects(rows, **options):
        fit = bt.Tobit("y ~ x + I(x**2) + sex", rows, lower=0).mle(cov="cluster", cluster="unit")
        return fit.marginal_effects("unconditional", **options).summary()

    rows = pd.concat([DATA] * 3, ignore_index=True)
    rows["unit"] = np.tile(np.arange(len(DATA)) // 8, 3)
    left_out = [effects(rows[rows.unit != unit]).estimate for unit in range(80)]
    jackknife = np.sqrt(79 * np.var(left_out, axis=0))
    np.testing.assert_allclose(effects(rows, population=True).std_error, jackknife, rtol=0.05)


CASES = {
    "subset": lambda: (tobit(PAIRED, replace(DESIGN, subset="age >= 40")), {}),
    "center": lambda: (tobit(DATA, replace(DESIGN, lonely="center")), {}),
    "replicates": lambda: (tobit(*replicated("Fay")), {}),
    "two-way": lambda: (tobit(DATA, None), {"cluster": WAYS}),
}


@pytest.mark.stochastic
@pytest.mark.parametrize("case", CASES)
def test_posteriors_follow_the_design_and_are_saved_with_it(case, tmp_path):
    model, options = CASES[case]()
    maximum = model.mle(**options)
    posterior = model.fit(500, seed=1, **options)

    def answers(fit):
        averages = fit.average_predictions("unconditional", population=True).summary()
        return pd.concat([fit.summary().iloc[:2, :2], averages.iloc[:, :2]]).to_numpy()

    (estimates, errors), (means, sds) = answers(maximum).T, answers(posterior).T
    assert (np.abs(means - estimates) < 0.25 * errors).all()
    # Leaving out clusters, and the t's tails, each add up to a fifth.
    assert ((sds > 0.93 * errors) & (sds < 1.45 * errors)).all()
    for fit in (maximum, posterior):
        fit.save(tmp_path / "fit.nc")
        loaded = bt.load(tmp_path / "fit.nc")
        np.testing.assert_allclose(answers(loaded), answers(fit))
        assert repr(loaded.report()) == repr(fit.report())


def test_a_joint_test_needs_as_many_degrees_of_freedom_as_restrictions():
    model = linear(PAIRED, DESIGN, "x + f + sex")
    for fit in (model.mle(), model.fit(250, seed=1)):
        assert fit.wald_test("f").df == 14
        with pytest.raises(ValueError, match=r"16 restrictions .* has 15"):
            fit.wald_test()


@pytest.mark.stochastic
def test_a_posterior_s_joint_test_allows_for_the_noise_of_the_design_s_matrix():
    """Its contours alone reject nearly always, with 14 restrictions on 15 degrees of freedom."""
    rejections = 0
    for seed in range(10):
        noise = PAIRED.assign(f=np.random.default_rng(seed).permutation(PAIRED.f))
        fit = linear(noise, DESIGN, "x + f").fit(150, seed=seed)
        rejections += fit.wald_test("f").p_value < 0.05
    assert rejections <= 3  # which a level of 5% exceeds once in 1,000


def test_rows_outside_a_subset_are_not_dropped_ones():
    data = PAIRED.assign(x=PAIRED.x.where(PAIRED.age >= 62))
    model = linear(data, OLD)  # with no warning
    assert "where age >= 62" in model.heading()
    assert_as_in_r(model.mle(), R["subset"])
    unknown = PAIRED.assign(age=PAIRED.age.mask(PAIRED.age < 10))
    with pytest.warns(bt.DataWarning, match="missing age"):
        assert_as_in_r(linear(unknown, OLD).mle(), R["subset"])


def test_a_filtered_frame_is_pointed_to_subset():
    with pytest.raises(ValueError, match=r"subpopulation, pass the whole sample.*lonely="):
        linear(PAIRED.query("age >= 62"), DESIGN)


def test_replicates_that_are_not_weights_are_refused():
    data, design = replicated("Fay")
    columns = list(design.replicates)
    factors = data.assign(**{name: data[name] / data.w for name in columns})
    with pytest.raises(ValueError, match="Multiply each by 'w'"):
        linear(factors, design)
    with pytest.raises(ValueError, match="'w3' is missing or infinite in 1 row"):
        linear(data.assign(w3=data.w3.shift()), design)
    rescaled = data.assign(**{name: 1e4 * data[name] for name in columns})
    assert_as_in_r(linear(rescaled, design).mle(), R["Fay"]["linear"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bt.Survey("w", replicates=["a", "b"]), "needs scale="),
        (lambda: bt.Survey("w", replicates=["a", "b"], scale=[1, 1, 1]), "each of the 2"),
        (lambda: bt.Survey("w", replicates="a", scale=1), "list of two or more"),
        (lambda: bt.Survey("w", scale=1), "goes with it"),
        (lambda: bt.Survey("w", replicates=["w", "a", "b"], scale=1), "leave them out"),
        (lambda: bt.Survey("w", "psu", replicates=["a", "b"], scale=1), "the whole design"),
        (lambda: bt.Survey("w", lonely="adjust"), "center"),
        (lambda: linear(DATA, bt.Survey("w", subset="age > 500")), "No row is in subset"),
        (lambda: linear(DATA, bt.Survey("w", subset="sex == 'x'")), "has no level"),
        (lambda: linear(DATA, None).mle(cluster=[*WAYS, "psu"]), "or two"),
        (lambda: linear(PAIRED, DESIGN).mle(cluster=WAYS), "that of Survey"),
        (lambda: linear(*replicated("Fay")).mle(cluster="psu"), "that of Survey"),
        (lambda: bt.CLAD("y ~ x", DATA, lower=0).mle(cluster=WAYS), "Name one"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
