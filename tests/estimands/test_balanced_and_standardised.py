"""Estimated marginal means and standardised effects, against emmeans and sums by hand."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from tests.reference.factorial.cases import HERE, experiment

pytestmark = pytest.mark.filterwarnings("ignore::bayestobit.notices.BayesTobitWarning")

EMMEANS = json.loads((HERE / "emmeans.json").read_text())
DATA = experiment()
_ID = np.arange(240) // 3
_OWN = np.random.default_rng(0).normal(size=80)[_ID]
PANEL = DATA.assign(id=_ID, visit=np.arange(240) % 3, y=(DATA.y + _OWN).clip(0), z=DATA.x + _OWN)
PANEL["seen"] = (DATA.y + _OWN).where(np.sin(np.arange(240)) + DATA.x / 5 > 1.5)
CELLS = pd.DataFrame(itertools.product(["a1", "a2"], ["c1", "c2", "c3"]), columns=["a", "c"])


@pytest.fixture(scope="module")
def linear():
    return bt.Linear("y ~ a*b*c + a*x + I(x**2)", DATA).mle()


def assert_same(estimates, answer, rtol=1e-5):
    np.testing.assert_allclose(estimates.summary()[list(answer)], pd.DataFrame(answer), rtol=rtol)


def test_the_answers_of_emmeans(linear):
    for by, answer in EMMEANS["means"].items():
        assert_same(linear.average_predictions("latent", "balanced", by.split()), answer)
    assert_same(linear.marginal_effects("latent", "balanced", "a", by="b"), EMMEANS["a_by_b"])
    assert_same(linear.marginal_effects("latent", "balanced", "x"), EMMEANS["slope"])
    size = linear.marginal_effects("latent", "balanced", "a", units="sd")
    assert_same(size, EMMEANS["size"], rtol=1e-4)


def test_a_main_effects_test_is_that_of_its_balanced_effect(linear):
    effect = linear.marginal_effects("latent", "balanced", "a").test()
    assert effect.p_value.item() == pytest.approx(linear.test_terms().p_value["a"])


MODELS = {
    "posterior": lambda: bt.Tobit("y ~ a*c + x", PANEL, lower=0).fit(draws=200, seed=1),
    "scale": lambda: bt.Tobit("y ~ a*c + x", PANEL, lower=0, scale="~ a").mle(),
    "groups": lambda: bt.Tobit("y ~ a*c + x + (1 | id)", PANEL, lower=0).mle(),
    "hurdle": lambda: bt.Hurdle("y ~ a*c + x", PANEL).mle(),
    "selection": lambda: bt.Heckman("seen ~ a*c", PANEL, selection="~ a + x").mle(),
    "instrument": lambda: bt.Tobit("y ~ a*c + x", PANEL, lower=0, endogenous="x ~ z").mle(),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_cell_counts_equally(name):
    fit = MODELS[name]()
    which = fit.family.default_effects[0]
    cells = fit.predict(CELLS.assign(x=PANEL.x.mean()), which).summary().estimate.to_numpy()
    first, second = cells.reshape(2, 3).mean(axis=1)
    means = fit.average_predictions(which, "balanced", "a").summary().estimate
    assert list(means) == pytest.approx([first, second])
    effect = fit.marginal_effects(which, "balanced", "a").summary().estimate
    assert effect.item() == pytest.approx(second - first)


def _with_slopes(b):
    first, second = b["id:sd(Intercept)"], b["id:sd(visit)"]
    both = 2 * b["id:cor(Intercept,visit)"] * first * second
    return b["sigma"] ** 2 + np.mean(first**2 + both * PANEL.visit + (second * PANEL.visit) ** 2)


VARIANCES = {
    "groups": (MODELS["groups"], lambda b: b["sigma"] ** 2 + b["id:sd(Intercept)"] ** 2),
    "slopes": (lambda: bt.Linear("y ~ a + (visit | id)", PANEL).mle(), _with_slopes),
    "visits": (
        lambda: bt.Linear("y ~ a + us(visit | id)", PANEL).mle(),
        lambda b: np.mean(b.filter(like="sigma") ** 2),
    ),
    "series": (
        lambda: bt.Linear("y ~ a + ar1(visit | id)", PANEL).mle(),
        lambda b: b["sigma"] ** 2,
    ),
    "scale": (
        MODELS["scale"],
        lambda b: np.exp(2 * (b["scale:Intercept"] + b["scale:a[T.a2]"] * (DATA.a == "a2"))).mean(),
    ),
    "logistic": (
        lambda: bt.Tobit("y ~ a", PANEL, lower=0, errors="logistic").mle(),
        lambda b: (b["sigma"] * np.pi) ** 2 / 3,
    ),
    "gamma": (
        lambda: bt.Tobit("log(x) ~ a", DATA, lower=2, errors="gamma").mle(),
        lambda b: stats.loggamma(b["shape"]).var(),
    ),
    "weibull": (
        lambda: bt.Tobit("log(x) ~ a", DATA, lower=2, errors="weibull").mle(),
        lambda b: stats.gumbel_l(scale=1 / b["shape"]).var(),
    ),
    "probit": (lambda: bt.Probit("I(y > 0) ~ a", PANEL).mle(), lambda b: 1),
    "selection": (MODELS["selection"], lambda b: b["sigma"] ** 2),
    "instrument": (MODELS["instrument"], lambda b: b["sigma"] ** 2),
}


@pytest.mark.parametrize("name", VARIANCES)
def test_the_unit_is_the_sd_given_the_fixed_terms(name):
    fitted, variance = VARIANCES[name]
    fit = fitted()
    plain, standardised = (
        fit.marginal_effects("latent", variables="a", units=units).summary().estimate.item()
        for units in ("model", "sd")
    )
    assert plain / standardised == pytest.approx(np.sqrt(variance(fit.summary().estimate)))


def test_each_draw_has_its_own_sd_and_probabilities_stay():
    fit = MODELS["posterior"]()
    sigma = np.asarray(fit.parameters().draws)[..., -1]
    for ask in (fit.marginal_effects, fit.average_predictions):
        plain, ours = (np.asarray(ask(units=units).draws) for units in ("model", "sd"))
        np.testing.assert_allclose(ours[..., 0], plain[..., 0] / sigma)
        np.testing.assert_allclose(ours[..., -1], plain[..., -1])


def test_known_groups_keep_their_part_of_the_sd():
    fit = MODELS["groups"]()
    usual = fit.marginal_effects("latent", "balanced", "a", units="sd").summary()
    by_id = fit.marginal_effects("latent", "balanced", "a", by="id", units="sd", over="id < 30")
    # The second is simulated, which moves it by far less than the groups' part would.
    assert by_id.summary().std_error.mean() == pytest.approx(usual.std_error.item(), rel=0.05)
    with pytest.raises(ValueError, match="share their levels"):
        fit.average_predictions(at="balanced", groups="known")


def test_a_probit_is_standardised_on_its_latent_scale():
    fit = bt.Logit("I(y > 0) ~ a", PANEL).mle()
    expected = fit.summary().estimate["a[T.a2]"] * np.sqrt(3) / np.pi
    assert fit.marginal_effects(units="sd").summary().estimate.item() == pytest.approx(expected)


def test_each_outcome_of_a_joint_model_has_its_own_sd():
    models = {"y": bt.Tobit("y ~ a*c", PANEL, lower=0), "z": bt.Linear("z ~ a", PANEL)}
    fit = bt.Joint(models).mle()
    b = fit.summary().estimate
    effects = fit.all_effects(which="latent", at="balanced", units="sd").summary().estimate
    assert effects["latent", "z:a[a2]"] == pytest.approx(b["z:a[T.a2]"] / b["z:sigma"])


def test_refusals(linear):
    for message, call in {
        "not in the model": lambda: linear.average_predictions(at="balanced", by="y"),
        "population=True": lambda: linear.marginal_effects(at="balanced", population=True),
        "has no unit": lambda: linear.marginal_effects(units="sd", measure="ratio"),
        "outcome's units": lambda: linear.marginal_effects(bt.Above(1), units="sd"),
        "is for marginal_effects": lambda: linear.predict(units="sd"),
        "one latent outcome": lambda: MODELS["hurdle"]().marginal_effects(units="sd"),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
