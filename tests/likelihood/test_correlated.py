"""The likelihood of us() and ar1(), against SciPy, nlme and differences."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayestobit as bt
from bayestobit.numerics.lattice import lattice_rule
from bayestobit.numerics.normal_box import Box
from tests import repeated
from tests.datasets import case, model_of
from tests.reference.repeated import cases

every_model = pytest.mark.parametrize("kind", repeated.MODELS)


def somewhere(model):
    start = model.family.layout.start
    return start + 0.3 * np.random.default_rng(1).standard_normal(len(start))


@every_model
def test_the_likelihood_is_scipys(kind):
    data = repeated.trial(24, 4)
    model = repeated.MODELS[kind](data)
    layout, point = model.family.layout, somewhere(model)
    values = dict(zip(layout.names, layout.natural(layout.theta(point)), strict=True))
    units = repeated.with_ranges(data, model).groupby("site" if "sites" in kind else "id")
    expected = sum(repeated.log_likelihood(rows, values) for _, rows in units)
    ours = model.family.likelihood.tuned(point[None], 0).total(point[None])
    assert ours == pytest.approx(expected, abs=5e-3)  # SciPy's own error is 1e-5 of a chance


@every_model
def test_derivatives_are_those_of_the_value(kind):
    model = repeated.MODELS[kind](repeated.trial(24, 4))
    likelihood, point = model.family.likelihood, somewhere(model)
    steps = 1e-5 * np.eye(len(point))
    _, gradient, hessian = likelihood.derivatives(point)
    changes = likelihood.total(point + steps) - likelihood.total(point - steps)
    np.testing.assert_allclose(gradient, changes / 2e-5, atol=1e-5)
    ahead, behind = ([likelihood.scores(point + s).sum(axis=0) for s in k * steps] for k in (1, -1))
    np.testing.assert_allclose(hessian, np.subtract(ahead, behind) / 2e-5, atol=2e-3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(2, 4), st.integers(0, 1000), st.booleans())
def test_a_box_has_scipys_probability(size, seed, is_closed):
    rng = np.random.default_rng(seed)
    covariance = stats.wishart(size + 2, np.eye(size) / size).rvs(random_state=rng)
    high = rng.standard_normal(size) + 0.5
    low = high - (rng.uniform(0.5, 2, size) if is_closed else np.inf)
    ours = Box(np.linalg.cholesky(covariance), low, high).log_probability(
        lattice_rule(2039, size - 1)
    )
    theirs = stats.multivariate_normal(cov=covariance, seed=0).cdf(high, lower_limit=low)
    assert np.exp(ours) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "formula", "data"),
    [
        ("unstructured", "bdi ~ pre + treatment * visit + us(visit | id)", cases.depression),
        ("serial", "follicles ~ day + (1 | Mare) + ar1(day | Mare)", cases.follicles),
    ],
)
def test_without_censoring_it_equals_nlme(name, formula, data):
    expected = json.loads((cases.HERE / "nlme.json").read_text(encoding="utf-8"))[name]
    result = bt.Linear(formula, data()).mle()
    assert result.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    estimates = result.summary().estimate[list(expected["coef"])]
    np.testing.assert_allclose(estimates, list(expected["coef"].values()), rtol=2e-4)


def test_the_serial_reference_within_its_own_integration_error():
    """Its log-likelihood is 0.0027 from SciPy's, which moves the standard errors by up to 0.08%."""
    expected = case("serial")
    result = model_of(expected).mle()
    by_scipy = expected["loglik"] + expected["cross_check"]["scipy_loglik"]
    assert result.loglik == pytest.approx(by_scipy, abs=2e-4)
    for name, row in result.summary().iterrows():
        estimate, error = expected["coef"][name], expected["se"][name]
        assert abs(row.estimate - estimate) < expected["rtol"] * (abs(estimate) + error)
        assert row.std_error == pytest.approx(error, rel=1e-3)


def test_a_probit_is_not_led_to_a_singular_matrix_by_a_coarse_rule():
    data = repeated.trial(80, 4, seed=5, carried=0.8)
    result = repeated.MODELS["us, probit"](data).mle()
    assert result.summary().std_error.notna().all()


def test_it_finds_a_maximum_of_murrays_data():
    """Murray (1977): the start, without correlation, is a saddle between two maxima."""
    first = [1, 1, -1, -1, 2, 2, -2, -2, *[np.nan] * 4]
    second = [1, -1, 1, -1, *[np.nan] * 4, 2, 2, -2, -2]
    data = pd.DataFrame({"a": first, "b": second}).reset_index().melt("index").dropna()
    estimates = bt.Linear("value ~ us(variable | index)", data).mle().summary().estimate
    np.testing.assert_allclose(estimates[1:].abs(), [np.sqrt(8 / 3), np.sqrt(8 / 3), 0.5], 1e-4)


def test_errors_that_alternate_put_phi_at_zero():
    data = repeated.trial(40, 4, missing=0)
    data["y"] = (data.y + 2 * ((data.visit + data.id) % 2) - 0.5).clip(0)
    with pytest.warns(bt.IdentificationWarning, match="errors look independent"):
        result = bt.Tobit("y ~ x + ar1(visit | id)", data, lower=0).mle()
    assert result.loglik == pytest.approx(bt.Tobit("y ~ x", data, lower=0).mle().loglik, abs=1e-6)


def test_too_many_censored_values_in_a_run_are_refused_at_once():
    rng = np.random.default_rng(0)
    y = np.r_[np.zeros(60), rng.exponential(size=60)]
    model = bt.Tobit("y ~ ar1(t)", {"y": y, "t": np.arange(120)}, lower=0)
    with pytest.raises(ValueError, match=r"up to 60 censored ones.*fit\(\)"):
        model.mle()


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
def test_a_rough_integral_is_told(monkeypatch):
    monkeypatch.setattr("bayestobit.likelihood.correlated.likelihood.SIZES", (7, 7))
    with pytest.warns(bt.ConvergenceWarning, match="too many censored values"):
        repeated.MODELS["ar1, probit"](repeated.trial(40, 4, carried=0.8)).mle()
