"""Predictions against integration and simulation, and effects against their differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayestobit as bt
from bayestobit.estimands import effects as analysis
from bayestobit.estimands.predictions import Predictions
from bayestobit.estimation.uncertainty import Draws
from tests import zoo
from tests.inputs import effects

DATA = zoo.simulate().assign(
    k=lambda d: d.id % 5, d=lambda d: (d.z > 0) * 1, skewed=lambda d: np.exp(4 * d.v)
)
MODELS = [name for name in zoo.MODELS if name not in ("panel_everything", "panel_heckman")]
MODELS = [name for name in MODELS if zoo.MODELS[name][0] != "CLAD"]


def tobit(terms, **keywords):
    return bt.Tobit(f"y ~ {terms}", DATA, lower=0, **keywords).mle()


def predicted(result, data, which, units="model"):
    return result.predict(data, which, units).summary().estimate.to_numpy()


def index(result, rows, prefix="", terms=("x", "z", "kind[T.b]", "kind[T.c]")):
    """A linear predictor, from the summary alone."""
    b = result.summary().estimate
    columns = rows.assign(**{f"kind[T.{k}]": rows.kind == k for k in "bc"})
    parts = sum(b.get(prefix + term, 0) * columns[term] for term in terms)
    return (b[prefix + "Intercept"] + parts).to_numpy()


def by_integration(density, lower, upper, of=lambda y: y):
    """Each `which` of a latent variable with this density."""

    def integral(f, a, b):
        return integrate.quad(lambda y: f(y) * density(y), a, b, epsabs=1e-10)[0] if a < b else 0

    below, above = integral(np.ones_like, -np.inf, lower), integral(np.ones_like, upper, np.inf)
    inside, piles = integral(of, lower, upper), ((below, lower), (above, upper))
    return {
        "prob_lower": below,
        "prob_upper": above,
        "probability": 1 - below - above,
        "conditional": inside / (1 - below - above),
        "unconditional": inside + sum(mass * of(end) for mass, end in piles if mass),
    }


def standard_density(errors, nu):
    if errors == "t":
        return lambda e: (1 + e * e / nu) ** (-(nu + 1) / 2) / special.beta(0.5, nu / 2) / nu**0.5
    if errors == "logistic":
        return lambda e: special.expit(e) * special.expit(-e)
    return lambda e: np.exp(-e * e / 2) / np.sqrt(2 * np.pi)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        *[(name, {}) for name in ("tobit_upper", "tobit_row_limits", "tobit_scale", "truncated")],
        *[(name, {}) for name in ("tobit_logistic", "tobit_everything", "truncated_t")],
        ("tobit_logged", {"units": "original"}),
        ("tobit_logged", {"units": "original", "formula": "log10(level) ~ x + kind"}),
        ("tobit_logged", {"units": "original", "formula": "log(y + 1) ~ x + kind"}),
        ("panel_tobit", {}),
        ("panel_tobit", {"errors": "logistic"}),
    ],
)
def test_predictions_equal_integrals(name, more):
    more = dict(more)
    units, result = more.pop("units", "model"), zoo.build(name, **more).mle()
    arguments, b = result.model.arguments, result.summary().estimate
    rows = DATA[:4].assign(floor=[np.nan, 0, np.nan, -0.5], ceiling=[np.inf, np.inf, 1.5, 2])
    sigmas = [b["sigma"]] * 4 if "sigma" in b else np.exp(index(result, rows, "scale:"))
    standard = standard_density(arguments["errors"], b.get("nu"))
    nodes, weights = special.roots_hermitenorm(60 if "sigma_group" in b else 1)
    shifts, weights = nodes * b.get("sigma_group", 0), weights / weights.sum()
    rate = np.log(10) if "log10" in arguments["formula"] else 1
    offset = "+ 1" in arguments["formula"]
    of = (lambda y: np.exp(min(rate * y, 99)) - offset) if units == "original" else (lambda y: y)
    expected = pd.DataFrame(
        by_integration(
            lambda y, m=m, s=s: weights @ standard((y - m - shifts) / s) / s, lower, upper, of
        )
        for m, s, lower, upper in zip(
            index(result, rows), sigmas, *result.family.limits.of(rows), strict=True
        )
    )
    for which in set(expected) & set(result.family.quantities):
        np.testing.assert_allclose(
            predicted(result, rows, which, units), expected[which], atol=2e-6
        )
    np.testing.assert_allclose(predicted(result, rows, "latent"), index(result, rows))


@pytest.mark.parametrize("name", ["hurdle", "hurdle_lognormal"])
def test_hurdle_predictions(name):
    result, rows = (
        zoo.build(name, DATA.assign(amount=DATA.amount + 2, cragg=DATA.cragg + 2), lower=2).mle(),
        DATA[:4],
    )
    m, s = index(result, rows), result.summary().estimate["sigma"]
    passing = stats.norm.cdf(index(result, rows, "participation:"))
    amount = stats.truncnorm((2 - m) / s, np.inf, m, s)
    mean = (stats.lognorm(s, 2, np.exp(m)) if "lognormal" in name else amount).mean()
    expected = {"conditional": mean, "probability": passing, "prob_lower": 1 - passing}
    for which, values in (expected | {"unconditional": 2 + passing * (mean - 2)}).items():
        np.testing.assert_allclose(predicted(result, rows, which), values)


@pytest.mark.parametrize("name", ["probit", "logit", "panel_probit", "panel_logit"])
def test_binary_predictions(name):
    result, rows = zoo.mle(name), DATA[:4]
    cdf, sd = (
        special.expit if "logit" in name else special.ndtr,
        result.summary().estimate.get("sigma_group", 0),
    )
    expected = [stats.norm.expect(lambda a, m=m: cdf(m + sd * a)) for m in index(result, rows)]
    np.testing.assert_allclose(predicted(result, rows, "probability"), expected, atol=1e-6)


def simulated_regimes(result, rows, count):
    """Who is selected, and each regime's outcome (count x rows)."""
    b, rng = result.summary().estimate, np.random.default_rng(0)
    u, e = rng.standard_normal((2, count, len(rows)))
    selected = index(result, rows, "selection:") + b.get("selection:sigma", 1) * u > 0
    outcomes = {}
    for r, prefix in {"": "", "0": "regime0:", "1": "regime1:"}.items():
        if "rho" + r in b:
            error = b["rho" + r] * u + np.sqrt(1 - b["rho" + r] ** 2) * e
            outcomes[r] = index(result, rows, prefix) + b["sigma" + r] * error
    return selected, outcomes


def assert_mean_of(values, expected):
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(values.size) + 1e-12


@pytest.mark.parametrize("name", ["heckman", "type_3", "switching", "type_4"])
def test_selection_predictions_equal_simulated_means(name):
    result, row = zoo.mle(name), DATA[:1].assign(x=0.5, z=-0.7, kind="b")
    s, y = simulated_regimes(result, row, 1_000_000)
    if "" in y:
        expected = {"unconditional": y[""], "conditional": y[""][s], "latent": y[""]}
    else:
        gain = y["1"] - y["0"]
        expected = {
            "ate": gain,
            "att": gain[s],
            "atu": gain[~s],
            "unconditional": y["0"] + s * gain,
        }
        expected |= {f"regime{r}:unconditional": y[r] for r in y}
        expected |= {"regime0:conditional": y["0"][~s], "regime1:conditional": y["1"][s]}
    for which, values in (expected | {"probability": s}).items():
        assert_mean_of(values, predicted(result, row, which)[0])


def test_panel_heckman_predictions_average_over_both_intercepts():
    family, rng = zoo.model("panel_heckman").family, np.random.default_rng(0)
    b = pd.Series(0.0, family.layout.names)
    b[["selection:Intercept", "Intercept", "sigma", "rho"]] = -0.4, 1, 1.3, 0.5
    b[["selection:sigma_group", "sigma_group", "rho_group"]] = 0.8, 0.6, -0.3
    u, e = rng.multivariate_normal([0, 0], [[1, 0.65], [0.65, 1.69]], 1_000_000).T
    c, a = rng.multivariate_normal([0, 0], [[0.64, -0.144], [-0.144, 0.36]], 1_000_000).T
    selected, theta = -0.4 + c + u > 0, family.layout.from_natural(b.to_numpy()[None])
    for which, values in {"probability": selected, "conditional": (1 + a + e)[selected]}.items():
        compute = Predictions(family, theta, DATA[:1], family.quantities[which])
        assert_mean_of(values, compute(np.arange(1)).item())


@pytest.mark.parametrize("name", ["switching", "type_4"])
def test_treatment_effects_average_over_the_right_rows(name):
    result, treated = zoo.build(name, weights=bt.Frequencies("w")).mle(), DATA.s == 1
    table = result.treatment_effects().summary().estimate
    for which, rows in {"ate": DATA, "att": DATA[treated], "atu": DATA[~treated]}.items():
        assert table[which] == pytest.approx(
            np.average(predicted(result, rows, which), weights=rows.w)
        )


def difference(result, data, which, label, units="model", step=1e-5):
    """Each row's effect from predictions: a slope, or the change from `base` to a level."""
    name, _, level = label.rstrip("]").partition("[")
    if level:
        values = sorted(DATA[name].unique())
        new, old, width = type(values[0])(level), values[0], 1
    else:
        new, old, width = data[name] + step, data[name] - step, 2 * step
    ends = (predicted(result, data.assign(**{name: v}), which, units) for v in (new, old))
    return np.subtract(*ends) / width


def assert_effects_are_differences(result, data, table, units="model", **keywords):
    weights = data.w if result.model.arguments["weights"] else None
    for (which, label), estimate in table.estimate.items():
        rows = difference(result, data, which, label, units, **keywords)
        assert estimate == pytest.approx(np.average(rows, weights=weights), rel=2e-5, abs=1e-8)


@pytest.mark.parametrize("name", [name for name in MODELS if name in zoo.EXOGENOUS])
def test_every_effect_of_every_model(name):
    result = zoo.mle(name)
    data = DATA.loc[result.family.sample.index]
    for which in result.family.quantities:
        table = effects(result, which=which).query("variable != 'kind[c]'")
        rows = data[data.s == (which == "att")] if which in ("att", "atu") else data
        assert_effects_are_differences(result, rows, table)


def test_effects_in_original_units():
    result = zoo.mle("tobit_logged")
    table = effects(result, which=["unconditional", "conditional", "latent"], units="original")
    assert_effects_are_differences(result, DATA, table, "original")
    with pytest.raises(ValueError, match="needs a logged outcome"):
        zoo.mle("tobit").marginal_effects(units="original")


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=5)",
        "poly(x, 3)*d",
        "center(x):kind + d:v",
        "0 + kind + x",
        "C(k)*x",
        "pmax(x, 0) + x",
    ],
)
def test_effects_pass_through_terms(terms):
    result = tobit(terms, scale="~ I(x**2)")
    assert_effects_are_differences(result, DATA, effects(result, which="unconditional"))


@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
@pytest.mark.parametrize("errors", ["normal", "logistic", "t"])
def test_a_row_whose_sigma_underflows_adds_nothing_to_the_effects(errors):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=150), 999)
    data = pd.DataFrame({"x": x, "y": (1 - x + rng.normal(size=151) * np.exp(-0.25 * x)).clip(0)})
    fit = bt.Tobit("y ~ x", data, lower=0, scale="~ x", errors=errors).fit(seed=1)
    slopes = fit.parameters().draws.sel(parameter="scale:x").values.ravel()
    assert slopes.min() * 999 < -360  # the square of z overflows

    up, down = (
        fit.predict(data[:150] + step, "probability").draws.values for step in (1e-5, -1e-5)
    )
    expected = (up - down).reshape(len(slopes), 150).sum(axis=1) / 2e-5 / 151
    ours = fit.marginal_effects("probability").draws.values.ravel()
    np.testing.assert_allclose(ours[slopes < -0.1], expected[slopes < -0.1], rtol=1e-5)
    for found in (fit.marginal_effects(), fit.average_predictions()):
        table = found.summary()
        assert table.estimate.between(table.conf_low, table.conf_high).all()


def test_log_of_a_variable_that_spans_ten_orders():
    result = tobit("x + log(skewed)")
    table = effects(result, variables="skewed")
    assert_effects_are_differences(result, DATA, table, step=DATA.skewed * 1e-5)


def test_an_infinite_slope_is_refused():
    with pytest.raises(ValueError, match="'k' is infinite or undefined at k = 0"):
        tobit("sqrt(k)").marginal_effects()


@pytest.mark.parametrize("step", ["I(k > 2)", "I(k >= 2)", "I(k == 2)", "I(k != 0)", "C(k == 2)"])
def test_a_step_beside_a_slope_adds_no_slope(step):
    result = tobit(f"k + {step}")
    assert effects(result, which="latent").estimate["latent", "k"] == pytest.approx(
        result.summary().estimate["k"]
    )


@pytest.mark.parametrize(
    ("terms", "level"),
    [
        ("I(k > 2)", 3),
        ("I(k == 2)", 2),
        ("C(k >= 1)*x", 1),
        ("x + I(k > 2):d", 3),
        ("x + I(k > 2):I(1 - d)", 3),
    ],
)
def test_a_number_that_is_only_cut_gets_a_discrete_change(terms, level):
    result = tobit(terms)
    table = effects(result, variables="k")
    assert set(table.index.get_level_values("variable")) == {f"k[{level}]"}
    assert_effects_are_differences(result, DATA, table)


@pytest.mark.parametrize(
    "terms",
    [
        "C(kind, Treatment('b'))*x",
        "C(kind, levels=['b', 'c', 'a'])*x",
        "x + C(kind, Treatment('b')):x + C(kind, Treatment('b'))",
    ],
)
def test_a_changed_base_level(terms):
    got = effects(tobit(terms), which="unconditional").estimate["unconditional"]
    usual = effects(tobit("kind*x"), which="unconditional").estimate["unconditional"]
    assert got["kind[a]"] == pytest.approx(-usual["kind[b]"])
    assert got["kind[c]"] == pytest.approx(usual["kind[c]"] - usual["kind[b]"])


@pytest.mark.parametrize("name", ["tobit", "tobit_row_limits", "hurdle_lognormal", "type_3"])
def test_effects_at_values_and_by_groups(name):
    result = zoo.build(name, DATA).mle()
    table = effects(
        result,
        which="conditional",
        at={"x": [-1, 0.5], "kind": "c"},
        by="d",
        variables=["x", "kind"],
    )
    assert len(table) == 3 * 2 * 2
    for (x, kind, d), part in table.groupby(level=[2, 3, 4]):
        rows = DATA[DATA.d == d].assign(x=x, kind=kind)
        assert_effects_are_differences(result, rows, part.droplevel([2, 3, 4]))


def test_effects_at_the_means():
    result = tobit("x + I(x**2) + kind + d", weights=bt.Frequencies("w"))
    b = result.summary().estimate
    x, kind_b, kind_c, d = np.average(
        [DATA.x, DATA.kind == "b", DATA.kind == "c", DATA.d], 1, DATA.w
    )
    rest = b["Intercept"] + b["x"] * x + b["I(x ** 2)"] * x**2 + b["d"] * d
    z = (rest + b["kind[T.b]"] * kind_b + b["kind[T.c]"] * kind_c) / b["sigma"]
    table = effects(result, at="mean").estimate
    slope = b["x"] + 2 * b["I(x ** 2)"] * x
    assert table["unconditional", "x"] == pytest.approx(slope * special.ndtr(z))
    change = np.diff(special.ndtr(np.array([rest, rest + b["kind[T.b]"]]) / b["sigma"]))
    assert table["probability", "kind[b]"] == pytest.approx(change.item())


@pytest.mark.parametrize("name", ["tobit", "tobit_everything", "hurdle", "type_4", "panel_tobit"])
def test_standard_errors_are_the_delta_methods(name):
    """Exact derivatives of the averages, against differences in the parameters."""
    result = zoo.mle(name)
    delta = result.uncertainty
    values = analysis.marginal_effects(result.family, Draws(delta.theta, 1)).values
    expected = bt.Estimates(effects(result).index, values, delta, "").summary()
    np.testing.assert_allclose(effects(result), expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", ["tobit", "tobit_everything", "heckman"])
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_posterior_effects_draw_by_draw(name):
    fit = zoo.model(name).fit(draws=100, seed=1)
    weights = fit.family.sample.weights / fit.family.sample.weights.sum()
    up, down = (fit.predict(DATA.assign(x=DATA.x + h), "conditional").draws for h in (1e-5, -1e-5))
    draws = fit.marginal_effects().draws.sel(effect=("conditional", "x"))
    np.testing.assert_allclose(draws, (up - down).values @ weights / 2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "name", ["tobit", "tobit_upper", "tobit_logistic", "tobit_everything", "hurdle", "panel_tobit"]
)
def test_margins(name):
    result = zoo.mle(name)
    parts, weights = result.decompose().summary().estimate, result.family.sample.weights
    total = effects(result, which="unconditional").estimate["unconditional"]
    np.testing.assert_allclose(parts["intensive"] + parts["extensive"], total, atol=1e-10)
    inside = predicted(result, DATA, "probability") * difference(result, DATA, "conditional", "x")
    assert parts["intensive", "x"] == pytest.approx(np.average(inside, weights=weights), rel=1e-5)
    assert parts["intensive_share", "x"] == pytest.approx(parts["intensive", "x"] / total["x"])
    latent = effects(result, which="latent").estimate["latent", "x"]
    assert parts["ratio", "x"] == pytest.approx(total["x"] / latent)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"which": "prob"}, "no which='prob'"),
        ({"at": "median"}, "Unknown at"),
        ({"at": [1, 2]}, "dict"),
        ({"at": {"x": np.inf}}, "'x'"),
        ({"at": {"x": None}}, "missing value"),
        ({"at": {"kind": "d"}}, "has not seen"),
        ({"at": {"kind": "a"}, "by": "kind"}, "both"),
        ({"at": {"x": range(200), "v": range(200)}}, "40,000 sets of effects"),
        ({"by": 3}, "by= takes a name"),
        ({"which": 3}, "which= takes a name"),
        ({"variables": []}, "no variable"),
    ],
)
def test_requests_that_cannot_be_met(keywords, message):
    with pytest.raises(ValueError, match=message):
        zoo.mle("tobit").marginal_effects(**keywords)
