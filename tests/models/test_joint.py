"""Several outcomes with correlated errors. `test_reference.py` has one such maximum too."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayestobit as bt
from tests import monte_carlo as mc
from tests.sampling.test_importance_sampling import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:Dropped", "ignore:LOO is unreliable")
TIGHT = bt.Prior("Normal", mu=1, sigma=0.01)
SURVEY = bt.Survey("w", cluster="id")


def simulated(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((rows, 2)), columns=["x", "z"])
    data["zone"] = rng.choice(["a", "b", "c"], rows)
    data["id"] = np.arange(rows) // 3
    data["w"] = rng.uniform(0.5, 2, rows)[data.id]
    errors = rng.multivariate_normal(np.zeros(5), 0.5 + 0.5 * np.eye(5), rows)
    errors += 0.7 * rng.standard_normal((rows, 5))[data.id] + 0.5 * data[["x"]].to_numpy()
    errors[:, 0] += 0.8 * rng.standard_normal(rows)[data.id] * data.x
    cu = np.exp(errors[:, 0]).round(4)
    data["cu"] = np.where(cu < 0.5, "<0.5", cu.astype(str))
    data["y"] = errors[:, 1].clip(0)
    data["ill"] = 1.0 * (errors[:, 2] > 0)
    data["low"] = np.floor(errors[:, 3])
    data["high"] = data.low + 1
    data["v"] = errors[:, 4]
    for name in ("cu", "ill", "z"):
        data[name] = data[name].mask(rng.random(rows) < 0.1)
    data.loc[:2, "cu"] = None  # a whole level of id
    return data.set_axis(2 * data.index + 5)


DATA = simulated(150)


def members(terms="", data=DATA, **options):
    return {
        "y": bt.Tobit(f"y ~ x + z {terms}", data, lower=0, **options),
        "cu": bt.Tobit(f"log(cu) ~ x + zone {terms}", data, **options),
    }


def tobit(formula="y ~ x", data=DATA, **options):
    return bt.Tobit(formula, data, lower=0, **options)


def of_every_kind():
    return members() | {
        "ill": bt.Probit("ill ~ x + offset(z / 4)", DATA),
        "band": bt.Interval("~ x", DATA, "low", "high"),
        "v": bt.Linear("v ~ 1", DATA),
    }


MODELS = {
    "every kind": of_every_kind,
    "group=": lambda: members(group="id"),
    "tied slopes": lambda: members("+ (1 + x | p | id)") | {"y": tobit("y ~ x + (1 | p | id)")},
    "smooth": lambda: {"y": tobit(), "cu": members("+ s(x, k=5)")["cu"]},
    "survey": lambda: members(weights=SURVEY),
    "weights alone": lambda: members(weights="w"),
    "clusters": members,
}


@cache
def result(name, method):
    options = {"cluster": "id"} if name == "clusters" else {}
    if method == "fit":
        options |= {"draws": 100, "seed": 1}
    return getattr(bt.Joint(MODELS[name]()), method)(**options)


# Against other answers


def test_without_censoring_and_with_the_same_terms_it_is_least_squares():
    """Zellner (1962). The correlation is then that of the residuals."""
    models = {name: bt.Linear(f"{name} ~ x + zone", DATA) for name in ("v", "y")}
    joint = bt.Joint(models).mle()
    alone = {name: model.mle() for name, model in models.items()}
    for name in joint:
        assert np.allclose(joint[name].summary().estimate, alone[name].summary().estimate)
    residuals = [DATA[name] - fit.predict().summary().estimate for name, fit in alone.items()]
    correlation = np.corrcoef(residuals)[0, 1]
    assert joint.summary().estimate["cor[v,y]"] == pytest.approx(correlation, abs=1e-4)
    assert joint.rho_test().statistic == pytest.approx(-len(DATA) * np.log(1 - correlation**2))


def test_the_sandwich_of_each_outcome_is_then_its_own():
    models = {name: bt.Linear(f"{name} ~ x", DATA, weights=SURVEY) for name in ("v", "y")}
    joint = bt.Joint(models).mle()
    for name, model in models.items():
        asked = (
            fit.marginal_effects(population=True).summary() for fit in (joint[name], model.mle())
        )
        pd.testing.assert_frame_equal(*asked, rtol=1e-5)


@pytest.mark.parametrize("name", ["every kind", "group="])
def test_without_correlations_the_likelihood_is_that_of_the_members(name):
    joint = result(name, "mle")
    apart = sum(model.mle().loglik for model in joint.model.models.values())
    assert joint.rho_test().statistic / 2 == pytest.approx(joint.loglik - apart, abs=0.01)


@pytest.mark.stochastic
@pytest.mark.parametrize(
    "priors",
    [
        None,
        {
            "cor[ill,big]": bt.Prior("Uniform", lower=0, upper=0.9),
            "y:sigma": bt.Prior("HalfNormal", sigma=1),
        },
    ],
    ids=["default", "chosen"],
)
def test_the_posterior_against_importance_sampling(priors):
    data = simulated(45)
    models = {
        "y": bt.Tobit("y ~ z", data, lower=0),
        "ill": bt.Probit("ill ~ 1", data),
        "big": bt.Probit("v > 0 ~ 1", data),
    }
    model = bt.Joint(models, priors)
    assert_exact(model, model.fit(seed=1).uncertainty.theta)


@pytest.mark.stochastic
def test_heavy_censoring_at_several_limits():
    data = DATA.assign(limit=np.where(DATA.zone == "a", 0.8, 1.6), other=DATA.v.clip(2.0))
    data["y"] = data.y.clip(data.limit).mask(DATA.z.isna())
    models = {"y": bt.Tobit("y ~ x", data, "limit"), "other": bt.Tobit("other ~ 1", data, 2.0)}
    model = bt.Joint(models, {"y:x": bt.Prior("StudentT", nu=3, mu=0, sigma=0.5)})
    assert_exact(model, model.fit(seed=1).uncertainty.theta)


@pytest.mark.stochastic
def test_group_effects_that_are_tied_across_outcomes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(1, 1, 120), "id": np.arange(120) // 5})
    effects = (rng.standard_normal((24, 3)) + rng.standard_normal((24, 1)))[data.id]
    data["a"] = rng.normal(effects[:, 0], 0.5)
    data["b"] = rng.normal(effects[:, 1] + effects[:, 2] * data.x, 0.5)
    formulas = {"a": "a ~ (1 | p | id)", "b": "b ~ x + (1 + x | p | id)"}
    model = bt.Joint({name: bt.Linear(formula, data) for name, formula in formulas.items()})
    fit = model.fit(seed=1)
    assert_exact(model, fit.uncertainty.theta)
    assert len(fit.plot("correlations")) == 2
    pyplot.close("all")


@pytest.mark.stochastic
def test_many_outcomes_converge():
    rng = np.random.default_rng(0)
    names = list("abcdefghijkl")
    data = pd.DataFrame(
        rng.standard_normal((200, 12)) + rng.standard_normal((200, 1)), columns=names
    )
    model = bt.Joint({name: bt.Tobit(f"{name} ~ 1", data.clip(-1.5), lower=-1.5) for name in names})
    assert model.fit(seed=1).engine == "fast"


@pytest.mark.stochastic
def test_a_censored_value_is_drawn_given_the_other_outcome():
    models = {"v": bt.Linear("v ~ 1", DATA), "cu": bt.Tobit("log(cu) ~ 1", DATA)}
    fit = bt.Joint(models).fit(draws=100, seed=1)
    rows = DATA.index[DATA.cu == "<0.5"]
    logs = np.log([copy.cu[rows] for copy in fit["cu"].impute(400, seed=1)])
    mean_v, mean_cu, sd_v, sd_cu, rho = (
        fit.parameters().draws.values.reshape(400, 5, 1).swapaxes(0, 1)
    )
    given_v = stats.norm(
        mean_cu + rho * sd_cu / sd_v * (DATA.v[rows].values - mean_v), sd_cu * np.sqrt(1 - rho**2)
    )
    shares = given_v.cdf(logs) / given_v.cdf(np.log(0.5))
    mc.assert_binomial(shares < 0.5, 0.5)
    together = fit.impute(400, seed=1)[0]
    assert np.allclose(together.cu[rows], np.exp(logs[0]))
    assert together.cu.isna().equals(DATA.cu.isna())


@given(st.permutations(["y", "ill", "v"]), st.floats(-8, 8))
@settings(max_examples=4, deadline=None, derandomize=True)
def test_neither_the_order_nor_the_units_of_the_outcomes_matter(order, log_unit):
    def effects(names, unit):
        data = DATA.assign(y=DATA.y * unit)
        models = {
            "y": tobit(data=data),
            "ill": bt.Probit("ill ~ x", data),
            "v": bt.Linear("v ~ z", data),
        }
        return bt.Joint({name: models[name] for name in names}).mle()["ill"].marginal_effects()

    changed = effects(order, np.exp(log_unit)).summary()
    assert np.allclose(changed, effects(["y", "ill", "v"], 1).summary(), rtol=1e-3)


def test_pymc_has_the_density_of_rows_that_lack_an_outcome():
    data = DATA.assign(v=DATA.v.mask(DATA.zone == "a"))
    model = bt.Joint({"z": bt.Linear("z ~ 1", data), "v": bt.Linear("v ~ 1", data)})
    pymc_model = remove_value_transforms(model.to_pymc())
    density = pymc_model.compile_logp(pymc_model["y"], mode="FAST_COMPILE")
    values = {"z_beta": [0.1], "v_beta": [0.3], "z_sigma": 1.0, "v_sigma": 2.0, "cor[z,v]": 0.4}
    law = stats.multivariate_normal([0.1, 0.3], [[1, 0.8], [0.8, 4]])
    expected = law.logpdf(data[["z", "v"]].dropna()).sum()
    expected += stats.norm(0.1, 1).logpdf(data.z[data.v.isna()].dropna()).sum()
    expected += stats.norm(0.3, 2).logpdf(data.v[data.z.isna()].dropna()).sum()
    assert density(values) == pytest.approx(expected)


def test_transforms_of_the_outcomes_are_compared_on_one_scale():
    def fitted(left_side):
        return bt.Joint(members() | {"v": bt.Linear(f"{left_side} ~ x", DATA)}).mle()

    table = bt.compare({"plain": fitted("v"), "stretched": fitted("I(3 * v)")}).statistics()
    assert table.loglik["plain"] == pytest.approx(table.loglik["stretched"], abs=1e-3)


def test_nested_models_and_profiles_use_the_joint_likelihood():
    joint = bt.Joint(members()).mle()
    end = joint["cu"].marginal_effects(variables="x").summary(interval="profile").conf_high.iloc[0]
    held = members() | {"cu": bt.Tobit(f"log(cu) ~ zone + offset({end} * x)", DATA)}
    assert joint.lr_test(bt.Joint(held).mle()).p_value == pytest.approx(0.05, abs=1e-3)


# Every feature


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "mle") for name in MODELS if name != "smooth"),
        *((name, "fit") for name in ("every kind", "group=", "smooth", "survey")),
    ],
)
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_an_outcome_answers_with_the_joint_uncertainty(name, method, tmp_path):
    joint = result(name, method)
    cu = joint["cu"]
    names = cu.margin.names
    shown = cu.summary().loc[list(names)].rename(names)
    pd.testing.assert_frame_equal(shown, joint.summary().loc[shown.index], rtol=1e-4)
    effects = joint.all_effects(variables="zone").summary()
    assert np.allclose(effects, joint.summary().filter(like="zone", axis=0).iloc[:, :4])
    assert cu.predict().index.equals(DATA.index[DATA.cu.notna()])
    assert "jointly with y" in str(cu) and "cor[y,cu]" in str(joint)

    joint.save(tmp_path / "joint.nc")
    loaded = bt.load(tmp_path / "joint.nc")
    assert str(loaded) == str(joint)
    assert str(loaded["cu"].marginal_effects()) == str(cu.marginal_effects())


@pytest.mark.parametrize("method", ["mle", "fit"])
def test_reports_tables_and_plots(method):
    joint = result("every kind", method)
    report = str(joint.report("zone"))
    assert "5 outcomes in one joint model" in report and "cu: The coefficient of zone" in report
    assert "jointly with" in str(joint["ill"].report())
    assert "band:x" in str(joint.table("effects"))
    assert "Log-likelihood" not in str(bt.compare(joint.outcomes).table())
    assert joint.plot("correlations") and joint.plot() and joint["y"].plot("means", "x")
    pyplot.close("all")
    pooled = bt.pool([joint, pickle.loads(pickle.dumps(joint))])
    assert np.allclose(pooled["y"].summary().estimate, joint["y"].summary().estimate)


def test_tests_across_outcomes():
    joint = result("clusters", "mle")
    effects = joint.all_effects(which="latent", variables="x")
    gap = effects.hypothesis("cu:x - y:x").test()
    assert joint.wald_test("cu:x = y:x").p_value == pytest.approx(gap.p_value.iloc[0])
    slopes = ["cu:x", "cu:zone[T.b]", "cu:zone[T.c]"]
    assert joint["cu"].wald_test().p_value == pytest.approx(joint.wald_test(slopes).p_value)
    assert joint.rho_test().p_value < 0.01


def test_each_outcome_has_its_own_terms_and_levels_of_the_groups():
    joint = result("group=", "fit")
    own = joint["cu"].group_effects().summary()
    every = joint.group_effects().summary()
    assert 0 not in own.index.unique("id")
    assert np.allclose(own, every.xs("cu:Intercept", level="term").loc[own.index])


def test_loo_and_sensitivity_rest_on_all_outcomes():
    joint = result("every kind", "fit")
    assert joint.loo().n_data_points == len(DATA)
    whole = joint.prior_sensitivity()
    own = joint["cu"].prior_sensitivity()
    assert own.loc["latent:zone[b]"].equals(whole.loc["latent:cu:zone[b]"])
    assert own.loc["sigma"].equals(whole.loc["cu:sigma"])
    assert joint["y"].check().passed


# Priors


def test_the_members_keep_their_priors():
    models = members(
        group="id", priors={"coefficients": TIGHT, "sigma_group": bt.Prior("Exponential", lam=2)}
    )
    joint = bt.Joint(models, {"cu:zone": bt.Prior("Normal", sigma=3)})
    own = models["y"].prior.table()
    assert list(joint.prior.table().filter(regex="^y:")) == list(own)
    assert joint["y"].prior.table().equals(own)
    assert joint.prior.table()["cu:x"] == str(TIGHT) != joint.prior.table()["cu:zone[T.b]"]
    assert bt.Joint(members(priors="flat")).prior.flat[:-1].all()


def test_studies_refit_the_joint_model():
    model = bt.Joint(members(), {"y:z": TIGHT})
    study = bt.prior_study(model["cu"], {"tight": {"x": TIGHT}}, draws=50, variables="x")
    estimates = study.results["tight"].joint.summary().estimate
    assert np.allclose(estimates[["cu:x", "y:z"]], 1, atol=0.03)
    whole = bt.prior_study(model, {"tight": {"coefficients": TIGHT}}, draws=50, which="latent")
    assert np.allclose(whole.changes().estimate, 1, atol=0.03)
    effects = model["y"].prior_predictive(200, seed=1).effects.summary()
    assert effects.conf_low["unconditional", "z"] >= 0


# Refusals


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: tobit(scale="~ x"), "Leave scale= out"),
        (lambda: tobit(errors="t"), "Leave errors= out"),
        (lambda: tobit(endogenous="x ~ w + low"), "endogenous= has equations of its own"),
        (lambda: tobit("y ~ x + ar1(x | id)"), "errors of different rows"),
        (lambda: bt.Hurdle("y ~ x", DATA), "Hurdle is not one latent outcome"),
        (lambda: bt.Logit("ill ~ x", DATA), "Use Probit"),
        (lambda: tobit().mle(), "before fit"),
        (lambda: tobit(weights="w"), "the same weights="),
        (lambda: tobit(data=DATA.dropna()), "150 and .* rows. Build all the models on one table"),
        (lambda: tobit(data=DATA[::-1]), "another order"),
        (lambda: tobit(data=DATA.assign(x=-DATA.x)), "'x' differs"),
        (lambda: tobit("y ~ v"), "'v' is the outcome of 'v' and a regressor of 'other'"),
        (lambda: bt.Probit("v > 0 ~ x", DATA), "the same outcome"),
        (lambda: tobit("y ~ (1 | ill)"), "'ill' is missing in"),
        (lambda: tobit(priors="flat"), "concerns the whole joint model"),
    ],
)
def test_what_cannot_be_joined(other, words):
    with pytest.raises(ValueError, match=words):
        bt.Joint({"v": bt.Linear("v ~ x", DATA), "other": other()})


def test_bad_sets_of_models():
    apart = DATA.assign(y=DATA.y.where(DATA.x > 0), v=DATA.v.where(DATA.x < 0))
    bad = {
        "No row has both 'y' and 'v'": {"y": tobit(data=apart), "v": bt.Linear("v ~ x", apart)},
        "by name": [tobit(), tobit()],
        "Fit one model by itself": {"y": tobit()},
        "smaller sets": dict.fromkeys(map(str, range(21)), tobit()),
        "name is text": {"a:b": tobit(), "c": tobit()},
    }
    for words, models in bad.items():
        with pytest.raises(ValueError, match=words):
            bt.Joint(models)


def test_a_smooth_has_no_maximum_likelihood():
    with pytest.raises(ValueError, match=r"Use fit\(\)"):
        result("smooth", "mle")


def test_no_question_goes_to_the_wrong_result():
    fit = result("every kind", "fit")
    mle = result("every kind", "mle")
    for call in ("marginal_effects", "predict", "simulate", "check", "residuals", "plot"):
        with pytest.raises(ValueError, match=r'fit\["y"\]'):
            getattr(fit, call)("means")
    of_the_whole = [
        fit["y"].loo,
        fit["y"].to_arviz,
        mle["y"].lr_test,
        lambda: mle["y"].aic,
        lambda: mle["y"].family.likelihood,
        lambda: fit["y"].save("y.nc"),
        bt.compare({"joint": fit["y"], "again": fit["y"]}).loo,
    ]
    for call in of_the_whole:
        with pytest.raises(ValueError, match="whole result"):
            call()
