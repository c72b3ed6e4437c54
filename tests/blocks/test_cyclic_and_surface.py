"""Cyclic smooths and surfaces, against mgcv and through each feature that takes a smooth."""

import functools
import json

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests.datasets import REFERENCE
from tests.reference.smooths.cases import CASES

MGCV = json.loads((REFERENCE / "smooths" / "mgcv.json").read_text())
# The largest gap between the curves in mgcv's standard errors, and that between the errors.
TOLERANCES = {
    # Five harmonics and a spline with eleven pieces share the penalty, but not their finest detail.
    "season": (0.25, 0.12),
    "nottem": (0.25, 0.12),
    # The same knots give the same basis. What remains is how sigma and the smoothness are
    # estimated, which under censoring rests on two approximations of one integral.
    "few_quakes": (0.15, 0.03),
    # 200 knots that fill the space keep other details than mgcv's, which are all the points. That
    # matters most for the earthquakes, which cluster and have more detail than 30 functions hold.
    "bump": (0.7, 0.15),
    "quakes": (2.2, 0.15),
}
CYCLIC = "s(u, period=4)"
SURFACE = "s(u, v)"
both = pytest.mark.parametrize("term", [CYCLIC, SURFACE])


def simulate(rows=300):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"u": rng.uniform(0, 8, rows), "v": rng.uniform(-2, 2, rows)})
    data["f"] = rng.choice(["a", "b"], rows)
    data["z"] = rng.normal(1, 1, rows)
    data["n"] = rng.integers(1, 4, rows)
    wave = np.sin(np.pi * data.u / 2)
    data["y"] = (0.7 + wave + 0.3 * data.v + rng.normal(0, 0.5, rows)).clip(0)
    data["times_z"] = (1 + wave * data.z + rng.normal(0, 0.5, rows)).clip(0)
    data["uneven"] = (1 + np.exp(wave) * rng.normal(0, 1, rows)).clip(0)
    data["seen"] = (0.3 + wave + 0.7 * data.z + rng.normal(0, 1, rows) > 1).astype(int)
    data["wage"] = (wave + rng.normal(0, 0.4, rows)).where(data.seen == 1)
    data["amount"] = np.exp(data.wage).fillna(0)
    return data


DATA = simulate()
MODELS = {
    "alone": lambda s: bt.Tobit(f"y ~ {s}", DATA, lower=0),
    "by a category": lambda s: bt.Tobit(f"y ~ {s[:-1]}, by=f)", DATA, lower=0),
    "by a number": lambda s: bt.Tobit(f"times_z ~ {s[:-1]}, by=z)", DATA, lower=0),
    "scale": lambda s: bt.Tobit("uneven ~ z", DATA, lower=0, scale=f"~ {s}"),
    "two parts": lambda s: bt.Hurdle(
        f"amount ~ {s}", DATA, participation=f"~ z + {s}", amount="lognormal"
    ),
    "selection": lambda s: bt.Heckman(f"wage ~ {s}", DATA, selection=f"seen ~ z + {s}"),
}


@functools.cache
def mle(term, model="alone"):
    return MODELS[model](term).mle()


def estimates(result, rows, *which):
    return result.predict(rows, *which).summary().estimate.to_numpy()


@pytest.mark.parametrize("kind", ["exact", "censored"])
@pytest.mark.parametrize("name", CASES)
def test_agreement_with_mgcv(name, kind):
    case = CASES[name]()
    if kind == "exact":
        result = bt.Linear(case.formula, case.data).mle()
        curve = result.predict(case.points).summary()
    else:
        censored = case.data.assign(y=case.data.y.clip(case.lower))
        result = bt.Tobit(case.formula, censored, lower=case.lower).mle()
        curve = result.predict(case.points, "latent").summary()
    expected = MGCV[name][kind]
    curve_tolerance, error_tolerance = TOLERANCES[name]
    gaps = (curve.estimate - expected["curve"]) / expected["std_error"]
    assert gaps.abs().max() < curve_tolerance
    np.testing.assert_allclose(curve.std_error, expected["std_error"], rtol=error_tolerance)
    # Without censoring mgcv corrects for degrees of freedom. Sigma's own error is 2% or more.
    assert result.summary().estimate["sigma"] == pytest.approx(expected["sigma"], rel=0.01)


@both
@pytest.mark.parametrize("model", MODELS)
def test_effects_are_the_slopes_of_predictions(term, model):
    result = mle(term, model)
    which = "conditional"
    for name in ["u", "v"] if term == SURFACE else ["u"]:
        up = estimates(result, DATA.assign(**{name: DATA[name] + 1e-4}), which)
        down = estimates(result, DATA.assign(**{name: DATA[name] - 1e-4}), which)
        effect = result.marginal_effects(which, variables=name).summary().estimate.item()
        assert effect == pytest.approx((up - down).mean() / 2e-4, abs=1e-6)


@both
def test_frequencies_are_repeated_rows(term):
    weighted = bt.Tobit(f"y ~ {term}", DATA, lower=0, weights=bt.Frequencies("n")).mle()
    repeated = bt.Tobit(f"y ~ {term}", DATA.loc[DATA.index.repeat(DATA.n)], lower=0).mle()
    np.testing.assert_allclose(estimates(weighted, DATA), estimates(repeated, DATA), atol=0.005)


@both
@pytest.mark.stochastic
def test_a_posterior_is_saved_reported_plotted_and_written_in_pymc(term, tmp_path):
    fit = MODELS["alone"](term).fit(seed=1)
    assert fit.engine == "fast"
    rows = DATA.head(20).assign(u=lambda d: d.u + 0.1)
    # The posterior also averages over the smoothness, which moves a curve by a part of its error.
    point = mle(term).predict(rows, "latent").summary()
    assert (abs(estimates(fit, rows, "latent") - point.estimate) < 0.5 * point.std_error).all()

    for result in (fit, mle(term, "by a category")):
        result.save(tmp_path / "result.nc")
        loaded = bt.load(tmp_path / "result.nc")
        pd.testing.assert_frame_equal(
            loaded.predict(rows).summary(), result.predict(rows).summary()
        )

    assert term in str(fit.report())
    assert term in str(mle(term).report())
    x, y = np.ravel(fit.plot("means", "u", which="latent", data=False))[0].lines[0].get_data()
    assert np.corrcoef(y, np.sin(np.pi * x / 2))[0, 1] > 0.9

    (name,) = fit.family.blocks[0].variable_names
    assert name == term
    assert {name, f"{term}_sd"} <= set(fit.model.to_pymc().named_vars) & set(fit.idata["posterior"])


def test_a_cyclic_fit_has_no_line_and_repeats():
    result = mle(CYCLIC)
    assert list(result.summary().index) == ["Intercept", "sigma", f"{CYCLIC}:sd"]
    np.testing.assert_allclose(
        estimates(result, DATA.assign(u=DATA.u - 12)), estimates(result, DATA)
    )


def test_a_trend_and_a_season_are_told_apart():
    trend = (DATA.u - 4) ** 2 / 4
    noise = np.random.default_rng(0).normal(0, 0.2, len(DATA))
    data = DATA.assign(y=trend + np.sin(np.pi * DATA.u) + noise)
    result = bt.Linear("y ~ s(u) + s(u, period=2)", data).mle()
    assert {"u", "s(u):sd", "s(u, period=2):sd"} <= set(result.summary().index)
    # The season cancels between days that are one period apart.
    days = pd.DataFrame({"u": [0.5, 2.5, 4.5, 6.5]})
    np.testing.assert_allclose(np.diff(estimates(result, days)), [-2.5, -0.5, 1.5], atol=0.15)


@pytest.mark.parametrize(("period", "k"), [(12, 10), (12, 30), (4, 10)])
def test_each_level_has_one_sd_on_balanced_months_and_quarters(period, k):
    data = DATA.head(240).assign(month=np.arange(240) % period + 1, f=np.repeat(["a", "b"], 120))
    model = bt.Tobit(f"y ~ s(month, period={period}, k={k}, by=f)", data, lower=0)
    (smooth,) = model.family.blocks
    names = [predictor.names[0] for predictor in smooth.hyperparameters]
    assert names == [f"s(month, period={period}):f[{level}]:sd" for level in "ab"]
    assert smooth.size == 2 * min(k, period)
