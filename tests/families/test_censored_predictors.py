"""Predictors with non-detects, against integrals, simulation and the complete data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import bayestobit as bt
from tests import monte_carlo as mc
from tests.families.features import assert_features_work, assert_has_pymcs_density

LIMIT = 0.7


def simulate(rows=250, seed=1):
    """`lead` is text that is censored below, and `zinc` is flagged above."""
    x, u, v, e = np.random.default_rng(seed).standard_normal((4, rows))
    real = np.exp(0.4 * x + u).round(6)
    zinc = 0.5 * u + 0.8 * v
    latent = 0.4 + 0.7 * np.log(real) - 0.3 * x + e
    data = pd.DataFrame({"x": x, "real": real, "latent": latent, "y": latent.clip(0)})
    return data.assign(
        lead=np.where(real < LIMIT, f"<{LIMIT}", real.astype(str)),
        zinc=zinc.clip(None, 0.8),
        flag=np.where(zinc > 0.8, ">", ""),
        low=np.floor(latent),
        high=np.ceil(latent),
    )


DATA = simulate()
IS_HIDDEN = DATA.real < LIMIT
BOTH = {"lead": None, "zinc": "flag"}


def tobit(terms="log(lead) + x", data=DATA, predictors="lead", **options):
    return bt.Tobit(f"y ~ {terms}", data, lower=0, censored_predictors=predictors, **options)


MODELS = {
    "tobit": tobit(),
    "linear": bt.Linear("latent ~ log(lead) + zinc + x", DATA, censored_predictors=BOTH),
    "probit": bt.Probit("y > 0 ~ log(lead) + x", DATA, censored_predictors=["lead"]),
    "interval": bt.Interval(
        "~ log(lead) + x", DATA, "low", "high", scale="~ x", censored_predictors="lead"
    ),
}
MLE = MODELS["tobit"].mle()


def _real_leads(b):
    """A fine grid of each row's log(lead) (rows x points), and its shares."""
    below = np.log(LIMIT) - np.arange(2000) * 0.005 - 0.0025
    grid = np.where(IS_HIDDEN.to_numpy()[:, None], below, np.log(DATA[["real"]].to_numpy()))
    mean = b["predictor[lead]:Intercept"] + b["predictor[lead]:x"] * DATA[["x"]].to_numpy()
    density = np.exp(-0.5 * ((grid - mean) / b["predictor[lead]:sigma"]) ** 2)
    return grid, density / density.sum(axis=1, keepdims=True)


def _average(b, change=lambda lead: lead, x_step=0.0, measure=lambda means: means):
    """The three quantities of a Tobit model, averaged over the real values."""
    grid, shares = _real_leads(b)
    x = DATA[["x"]].to_numpy() + x_step
    location = b["Intercept"] + b["log(lead)"] * np.log(change(np.exp(grid))) + b["x"] * x
    z = location / b["sigma"]
    inside = stats.norm.cdf(z)
    mean = location * inside + b["sigma"] * stats.norm.pdf(z)
    by_row = (measure(np.array([mean, mean / inside, inside])) * shares).sum(axis=2)
    return by_row.mean(axis=1)


H = 1e-8


@pytest.mark.parametrize(
    ("asked", "moved", "base", "step"),
    [
        ({}, {"change": lambda lead: lead + H}, {}, H),
        ({"variables": "x"}, {"x_step": H}, {}, H),
        ({"change": 0.5}, {"change": lambda lead: lead + 0.5}, {}, 1),
        ({"change": (0.2, 2)}, {"change": lambda lead: 2}, {"change": lambda lead: 0.2}, 1),
        ({"at": {"lead": 0.3}}, {"change": lambda _: 0.3 + H}, {"change": lambda _: 0.3}, H),
        (
            {"measure": "elasticity"},
            {"change": lambda lead: lead * (1 + H), "measure": np.log},
            {"measure": np.log},
            H,
        ),
    ],
)
def test_effects_equal_integrals_over_the_real_values(asked, moved, base, step):
    b = MLE.summary().estimate
    ours = MLE.marginal_effects(**{"variables": "lead"} | asked).summary().estimate
    np.testing.assert_allclose(ours, (_average(b, **moved) - _average(b, **base)) / step, rtol=3e-4)


def test_errors_of_effects_include_the_predictors_equation():
    b = MLE.summary().estimate

    def effect(b):
        return _average(b, lambda lead: lead + 0.5) - _average(b)

    slopes = np.array([(effect(b + step) - effect(b)) / 1e-6 for step in 1e-6 * np.eye(len(b))])
    expected = np.sqrt(np.diag(slopes.T @ MLE.vcov().to_numpy() @ slopes))
    ours = MLE.marginal_effects(variables="lead", change=0.5).summary().std_error
    np.testing.assert_allclose(ours, expected, rtol=1e-3)


def test_the_slope_of_a_logarithm_is_given_by_its_median():
    effects = tobit(data=DATA.head(20)).fit(draws=250, seed=1).marginal_effects("latent")
    lead, x = effects.draws.values.reshape(-1, 2).T
    np.testing.assert_allclose(effects.summary().estimate, [np.median(lead), x.mean()])


def test_the_margins_add_up():
    total = MLE.decompose().summary().estimate["total"]
    np.testing.assert_allclose(total, MLE.marginal_effects().summary().estimate["unconditional"])


def test_predictions_are_given_what_a_row_shows():
    b = MLE.summary().estimate
    grid, shares = _real_leads(b)
    location = b["Intercept"] + b["log(lead)"] * grid + b["x"] * DATA[["x"]].to_numpy()
    for data in (None, DATA):
        means = MLE.predict(data, "latent").summary().estimate
        np.testing.assert_allclose(means, (location * shares).sum(axis=1), atol=1e-5)
    quantiles = MLE.predict(which=bt.Quantile(0.9, latent=True)).summary()[["estimate"]].to_numpy()
    below = stats.norm.cdf(quantiles, location, b["sigma"])
    np.testing.assert_allclose((below * shares).sum(axis=1), 0.9, atol=1e-5)


def test_three_hidden_values_in_a_row_equal_an_integral():
    result = tobit("log(lead) + zinc + x", predictors=BOTH).mle()
    b = result.summary().estimate
    row = np.flatnonzero(IS_HIDDEN & (DATA.flag == ">") & (DATA.y == 0))[0]
    x = DATA.x[row]
    names = ["predictor[lead]:", "predictor[zinc]:"]
    sds = np.array([b[name + "sigma"] for name in names])
    rho = b["predictor:cor(lead,zinc)"]
    means = [b[name + "Intercept"] + b[name + "x"] * x for name in names]
    law = stats.multivariate_normal(means, np.array([[1, rho], [rho, 1]]) * np.outer(sds, sds))

    def integrand(terms):
        location = b["Intercept"] + terms @ b[["log(lead)", "zinc"]].to_numpy() + b["x"] * x
        return law.pdf(terms)[:, None] * np.column_stack(
            [stats.norm.cdf(0, location, b["sigma"]), np.ones(len(terms))]
        )

    at_limit, shown = integrate.cubature(integrand, [-9, 0.8], [np.log(LIMIT), 9]).estimate
    point = result.family.layout.points(result.uncertainty.estimate)
    ours = result.family.likelihood.pointwise_for(np.array([row]), point[None])
    assert ours.item() == pytest.approx(np.log(at_limit), abs=1e-5)
    predicted = result.predict(which="prob_lower").summary().estimate[row]
    assert predicted == pytest.approx(at_limit / shown, abs=1e-4)


@pytest.mark.stochastic
def test_imputed_values_follow_the_outcome():
    """Under the model, they are as the real ones: the complete data's fit does not move."""
    data = simulate(4000, seed=2)
    (completed,) = tobit(data=data).mle().impute(1, seed=1)
    is_hidden = data.real < LIMIT
    assert (completed.lead[is_hidden] < LIMIT).all()
    assert completed.lead[~is_hidden].equals(data.real[~is_hidden])
    assert (completed.y[data.y == 0] < 0).all()
    ours = bt.Linear("y ~ log(lead) + x", completed[is_hidden]).mle().summary()
    real = bt.Linear("latent ~ log(real) + x", data[is_hidden]).mle().summary()
    mc.assert_agree(
        *(mc.Estimate(fit.estimate.values, fit.std_error.values) for fit in (ours, real))
    )


@pytest.mark.stochastic
@pytest.mark.parametrize("name", MODELS)
def test_every_feature(name, tmp_path):
    assert_features_work(MODELS[name], DATA.head(5), tmp_path)


@pytest.mark.parametrize("name", ["linear", "interval"])
def test_pymc_has_the_same_density(name):
    assert_has_pymcs_density(MODELS[name])


@settings(max_examples=4, derandomize=True, deadline=None)
@given(unit=st.floats(1e-3, 1e3), term=st.sampled_from(["log10(lead)", "I(-log(lead))"]))
def test_units_flags_and_falling_terms_change_no_effect(unit, term):
    flagged = DATA.assign(lead=DATA.real.clip(LIMIT) * unit, below=IS_HIDDEN)
    other = tobit(f"x + {term}", flagged, {"lead": "below"}).mle()
    ours = other.marginal_effects(variables="lead").summary() * unit
    np.testing.assert_allclose(ours, MLE.marginal_effects(variables="lead").summary(), rtol=1e-5)


def test_without_censoring_the_outcomes_equation_is_the_usual_one():
    with pytest.warns(bt.DataWarning, match="No value of 'real' is marked"):
        ours = tobit("log(real) + x", predictors="real").mle().summary()
    usual = tobit("log(real) + x", predictors=None).mle().summary()
    np.testing.assert_allclose(ours.iloc[:4, :2], usual.iloc[:, :2], rtol=1e-6)


def test_a_square_root_has_effects_between_two_values():
    result = tobit("sqrt(lead) + x").mle()
    assert set(result.marginal_effects().summary().index.get_level_values(1)) == {"x"}
    step = result.marginal_effects("latent", variables="lead", change=(1, 4)).summary().estimate
    assert step.item() == pytest.approx(result.summary().estimate["sqrt(lead)"])
    with pytest.raises(ValueError, match="Compare two values"):
        result.marginal_effects(variables="lead")


FOUR = DATA.assign(
    **{name: DATA.lead.sample(frac=1, random_state=i).values for i, name in enumerate("abc")}
)


def test_the_prior_gives_three_predictors_possible_correlations():
    model = tobit("lead + a + b", FOUR, ["lead", "a", "b"])
    assert np.isfinite(model.prior_predictive(20, seed=1).outcome).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tobit(predictors=None), "censored_predictors="),
        (lambda: tobit(predictors="led"), "Did you mean 'lead'"),
        (lambda: tobit(predictors={"lead": 0.7}), "column of flags"),
        (lambda: tobit(data=DATA.replace("<0.7", "ND")), "must hold its limit"),
        (lambda: tobit(data=DATA.assign(lead="<0.7")), "constant|Every row"),
        (lambda: tobit("log(lead) * x"), "one term of its own"),
        (lambda: tobit("lead + I(lead**2)"), "one term of its own"),
        (lambda: tobit("poly(lead, 2)"), "several columns"),
        (lambda: tobit("I((lead - 1)**2)"), "not monotone"),
        (lambda: tobit(scale="~ lead"), "cannot stand in scale="),
        (lambda: tobit(errors="t"), "normal errors"),
        (lambda: tobit(group="low"), "grouped term"),
        (lambda: tobit("log(lead) + s(x)"), "lack that curve"),
        (lambda: tobit(endogenous="x ~ zinc"), "endogenous="),
        (lambda: tobit("lead + a + b + c", FOUR, ["lead", *"abc"]), "more than 3"),
        (lambda: MLE.marginal_effects(at="mean"), "row of means"),
        (lambda: MLE.marginal_effects(change="sd"), "SD is unknown"),
        (lambda: MLE.marginal_effects(change=-0.1), "step down"),
        (lambda: MLE.average_predictions(at={"lead": np.sqrt}), "function in at="),
        (lambda: MLE.average_predictions(by="lead"), "by= needs"),
        (lambda: MLE.average_predictions(over="lead > 0.5"), "over="),
        (lambda: MLE.lr_test(tobit("x", predictors=None).mle()), "censored predictors"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
