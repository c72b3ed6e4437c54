"""Heckman's model with a 0/1 or a censored outcome."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.data.table import Table
from bayestobit.sampling.choose import candidates
from tests import monte_carlo as mc
from tests.families.features import assert_features_work, assert_has_pymcs_density


def simulate(rows=400):
    x, z, u, e = np.random.default_rng(2).standard_normal((4, rows))
    amount = np.maximum(0.3 + 0.5 * x + z + u, 0)
    latent = np.where(amount > 0, 0.4 + 0.8 * x + 0.6 * u + 0.8 * e, np.nan)
    data = pd.DataFrame({"x": x, "z": z, "amount": amount, "s": amount > 0})
    data["voted"] = np.where(amount > 0, latent > 0, np.nan)
    data["score"] = latent.clip(0, 1.5)
    return data.assign(cost=np.exp(data.score))


DATA = simulate()
SELECTION = "s ~ x + z"
MODELS = {
    "binary": bt.Heckman("voted ~ x", DATA, SELECTION),
    "censored": bt.Heckman("score ~ x", DATA, SELECTION, lower=0, upper=1.5),
    "logged": bt.Heckman(
        "log(cost) ~ x", DATA, "amount ~ x + z", lower=0, upper=1.5, selection_lower=0
    ),
}


def _on_a_grid(name, b, x, z):
    """Each quantity in a row, by the midpoint rule over the outcome's error."""
    error = np.arange(-9, 9, 1e-4) + 5e-5
    latent = b["Intercept"] + b["x"] * x + b.get("sigma", 1) * error
    index = b["selection:Intercept"] + b["selection:x"] * x + b["selection:z"] * z
    index = index / b.get("selection:sigma", 1)
    density = stats.norm.pdf(error)
    selected = density * stats.norm.cdf((index + b["rho"] * error) / np.sqrt(1 - b["rho"] ** 2))
    y = np.clip(latent / 1e-4 + 0.5, 0, 1) if name == "binary" else latent.clip(0, 1.5)
    if name == "logged":
        y, latent = np.exp(y), np.exp(latent)
    return np.array(
        [
            np.average(y, weights=density),
            np.average(y, weights=selected),
            selected.sum() / density.sum(),
            np.average(latent, weights=density),
        ]
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("z", [0.3, -5])
def test_quantities_and_their_slopes_equal_integrals(name, z):
    result = MODELS[name].mle()
    b = result.summary().estimate
    asked = {
        "which": ["unconditional", "conditional", "probability", "latent"],
        "at": {"x": 0.4, "z": z},
        "units": "original" if name == "logged" else "model",
    }
    means = result.average_predictions(**asked).summary().estimate
    np.testing.assert_allclose(means, _on_a_grid(name, b, 0.4, z), rtol=1e-6)
    slopes = result.marginal_effects(variables="x", **asked).summary().estimate
    differences = _on_a_grid(name, b, 0.401, z) - _on_a_grid(name, b, 0.399, z)
    np.testing.assert_allclose(slopes, differences / 0.002, rtol=1e-4)


@pytest.mark.stochastic
@pytest.mark.parametrize("name", MODELS)
def test_every_feature(name, tmp_path):
    assert_features_work(MODELS[name], DATA.head(5), tmp_path)


@pytest.mark.parametrize("name", ["binary", "logged"])
def test_pymc_has_the_same_density(name):
    assert_has_pymcs_density(MODELS[name])


@pytest.mark.stochastic
def test_simulated_outcomes_have_the_predictive_quantiles():
    fit = MODELS["censored"].fit(seed=1)
    rows = pd.DataFrame({"x": [0.4, 0.2], "z": [1.0, 0.0]})
    simulated = fit.simulate(data=rows, seed=1).stack(sample=("chain", "draw")).to_pandas()
    for (_, values), ends in zip(
        simulated.iterrows(), fit.predictive_interval(rows, 0.2).values, strict=True
    ):
        seen = values.dropna().to_numpy()
        mc.assert_binomial(seen[:, None] < ends, np.array([0.4, 0.6]))
    assert (fit.predictive_interval(rows, 0.99).values == [0, 1.5]).all()


@pytest.mark.stochastic
def test_the_check_allows_for_selected_rows_that_lack_the_outcome():
    partial = DATA.assign(score=DATA.score.mask(DATA.x > 0.5))
    with pytest.warns(bt.DataWarning, match="selection equation alone"):
        model = bt.Heckman("score ~ x", partial, SELECTION, lower=0, upper=1.5)
    check = model.fit(draws=250, seed=1).check()
    assert check.passed
    share = check.summary().data["share at the upper limit"]
    assert share == pytest.approx((partial.score.dropna() == 1.5).mean())


def test_intercepts_are_sampled_and_not_integrated_out():
    model = bt.Heckman("voted ~ x", DATA.assign(id=DATA.index // 8), SELECTION, group="id")
    assert candidates(model._target)[0].name == "latent"


def test_counts():
    result = MODELS["censored"].mle()
    assert result.n_selected == DATA.s.sum()
    assert result.n_upper == (DATA.score == 1.5).sum()


def test_labels_and_fill_values_give_the_same_probit():
    expected = MODELS["binary"].mle().loglik
    for voted in (DATA.voted.map({0: "no", 1: "yes"}), DATA.voted.fillna(-9)):
        assert bt.Heckman("voted ~ x", DATA.assign(voted=voted), SELECTION).mle().loglik == expected


@pytest.mark.parametrize("saved_format", [1, 2])
def test_the_linear_fit_stays_on_request_and_in_old_files(saved_format):
    with pytest.warns(bt.IdentificationWarning, match="takes it for normal"):
        linear = bt.Heckman("voted ~ x", DATA, SELECTION, outcome="linear")
        loaded = bt.Heckman("voted ~ x", Table(DATA.astype(float), saved_format), SELECTION)
    assert "sigma" in linear.family.layout.names
    assert loaded.mle(method="two-step").summary().equals(linear.mle(method="two-step").summary())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: MODELS["binary"].mle(method="two-step"), 'outcome="linear"'),
        (lambda: MODELS["censored"].mle(method="two-step"), "not consistent"),
        (lambda: bt.Heckman("score ~ x", DATA, SELECTION, outcome="probit"), "must be 0 or 1"),
        (lambda: bt.Heckman("voted ~ x", DATA, SELECTION, lower=0, upper=1), "Every row"),
        (lambda: bt.Heckman("score ~ x", DATA, SELECTION, lower=0, outcome="linear"), "Leave"),
        (
            lambda: bt.Heckman("voted ~ x", DATA.assign(o=0), "amount ~ z", selection_lower="o"),
            "must be a number",
        ),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
