"""Tipping points, Bayes factors, standardised priors, and what a study reports."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from bayestobit.report.tables import number
from tests import monte_carlo as mc
from tests import zoo
from tests.datasets import MROZ_TERMS, mroz

# Bridge sampling reports no error. This is the SD of a log Bayes factor over seeds, rounded up.
BRIDGE_MCSE = 0.005


def small(rows=60, slope=0.5, seed=0):
    x, e = np.random.default_rng(seed).standard_normal((2, rows))
    return pd.DataFrame({"x": x, "y": (0.3 + slope * x + e).clip(0)})


def log_evidence_on_a_grid(data, slopes, log_prior):
    """Under Normal(0, 2) on the intercept and LogNormal(0, 1) on sigma."""
    a, b, s = np.meshgrid(np.linspace(-2, 2.5, 45), slopes, np.linspace(-1, 2, 45), indexing="ij")
    total = stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(s) + log_prior(b)
    for x, y in data.to_numpy():
        z = (y - a - b * x) / np.exp(s)
        total += -(z**2) / 2 - s if y else special.log_ndtr(z)
    return special.logsumexp(total) + (np.log(slopes[1] - slopes[0]) if len(slopes) > 1 else 0)


@pytest.mark.parametrize(
    ("slope", "prior", "law"),
    [
        (0.0, bt.Prior("Normal", sigma=1), stats.norm()),
        (3.0, bt.Prior("Normal", sigma=2), stats.norm(0, 2)),  # zero is 12 SDs out
        (0.1, bt.Prior("HalfNormal", sigma=1), stats.halfnorm()),
        (0.6, bt.Prior("Gamma", alpha=3, beta=4), stats.gamma(3, scale=0.25)),
    ],
)
@pytest.mark.stochastic
def test_bayes_factor_equals_a_grid(slope, prior, law):
    data = small(slope=slope)
    others = {"Intercept": bt.Prior("Normal", sigma=2), "sigma": bt.Prior("LogNormal", sigma=1)}
    fit = bt.Tobit("y ~ x", data, lower=0, priors=others | {"x": prior}).fit(seed=1)
    slopes = np.arange(-60, 220) * 0.025 + 0.0125
    exact = log_evidence_on_a_grid(data, slopes, law.logpdf)
    exact -= log_evidence_on_a_grid(data, np.zeros(1), np.zeros_like)
    bridged = mc.Estimate(np.log(fit.bayes_factor("x")), BRIDGE_MCSE)
    mc.assert_agree(bridged, exact, allowance=0.002)  # for the grid


@pytest.mark.parametrize("name", ["hurdle_gamma", "heckman", "panel_probit", "truncated_t"])
@pytest.mark.stochastic
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_bayes_factor_of_a_factor_is_the_ratio_of_densities_at_zero(name):
    fit = zoo.build(name, priors={"kind[T.c]": bt.Prior("Normal", sigma=0.5)}).fit(
        4000, seed=1, cov="observed"
    )
    draws = fit.parameters().draws.sel(parameter="kind[T.c]").values
    bandwidth = 0.15 * draws.std()
    log_density = mc.log_mean_exp(stats.norm.logpdf(0, draws, bandwidth))
    log_ratio = mc.Estimate(stats.norm.logpdf(0, 0, 0.5) - log_density.value, log_density.mcse)
    kernel_bias = 0.15**2 / 2 * abs((draws.mean() / draws.std()) ** 2 - 1)
    bridged = mc.Estimate(np.log(fit.bayes_factor("kind[T.c]")), BRIDGE_MCSE)
    mc.assert_agree(bridged, log_ratio, allowance=kernel_bias)
    with pytest.raises(ValueError, match="a proper prior that you chose"):
        fit.bayes_factor("kind")


@pytest.mark.parametrize(("parameter", "null", "prob"), [("educ", 0, 0.95), ("kidslt6", -200, 0.9)])
@pytest.mark.stochastic
@pytest.mark.slow
def test_tipping_point_is_where_refits_turn(parameter, null, prob):
    model = bt.Tobit(f"hours ~ {MROZ_TERMS}", mroz(), lower=0)
    point = model.fit(seed=1).tipping_point(parameter, prob=prob, null=null)
    prior = bt.Prior("Normal", sigma=point.width)
    refit = model.with_priors({parameter: prior}).fit(8000, seed=2)
    effect = refit.marginal_effects("unconditional", variables=parameter).draws.values
    tail = (1 - prob) / 2
    beyond = mc.share(np.sign(effect - null) != np.sign(effect.mean() - null), tail)
    # The search has 2,500 draws in a chain, of which reweighting leaves at least 60%.
    mc.assert_agree(beyond, mc.Estimate(tail, beyond.mcse * np.sqrt(8000 / (0.6 * 2500))))
    assert f"as sceptical as Normal(0, {number(point.width, 3)})" in " ".join(str(point).split())
    assert point.plot().get_xscale() == "log"


def test_tipping_points_that_do_not_exist():
    fit = bt.Tobit("y ~ x", small(slope=0), lower=0, priors="flat").fit(seed=1)
    assert fit.tipping_point("x").width == np.inf
    data = small(400, 2).eval("x = x + 4")
    point = bt.Tobit("y ~ x + I(x**2)", data, lower=0).fit(seed=1).tipping_point("x")
    assert point.width == 0
    assert "No Normal prior" in str(point)
    with pytest.raises(ValueError, match="Unknown slope 'sigma'"):
        fit.tipping_point("sigma")


@pytest.mark.parametrize(
    "prior",
    [
        bt.Prior("Normal", mu=0.1, sigma=0.05, standardised=True),
        bt.Prior("Cauchy", alpha=0.1, beta=0.05, standardised=True),
        bt.Prior("Gamma", alpha=4, beta=40, standardised=True),
        bt.Prior("LogNormal", mu=-2, sigma=0.2, standardised=True),
    ],
)
@pytest.mark.stochastic
def test_standardised_priors_do_not_depend_on_units(prior, tmp_path):
    data = small()
    fits = [
        bt.Tobit("y ~ x", frame, lower=0, priors={"coefficients": prior}).fit(seed=1)
        for frame in (data, data.assign(x=data.x * 50 + 7, y=data.y * 1000))
    ]
    first, second = (fit.parameters().draws.sel(parameter="x") for fit in fits)
    mc.assert_agree(mc.mean(second / 20), mc.mean(first))
    fits[1].save(tmp_path / "fit.nc")
    assert str(bt.load(tmp_path / "fit.nc").model) == str(fits[1].model)


def test_a_standardised_prior_in_the_datas_units():
    data, prior = zoo.simulate(), bt.Prior("Normal", sigma=0.5, standardised=True)
    choice = bt.Linear("latent ~ x", data, priors={"x": prior}).prior.choices[1]
    assert choice.prior.keywords["sigma"] == pytest.approx(0.5 * data.latent.std() / data.x.std())
    with pytest.raises(ValueError, match="is for slopes"):
        bt.Linear("latent ~ x", data, priors={"Intercept": prior})


def test_keys_that_name_a_factor_or_a_term():
    priors = {
        key: bt.Prior("Normal", sigma=i + 1)
        for i, key in enumerate(["kind", "v:kind", "x", "z", "scale:kind", "C(kind)[T.c]"])
    }
    formula = "y ~ x + I(x**2) + C(kind)*v + bs(z, df=3)"
    model = bt.Tobit(formula, zoo.simulate(), lower=0, scale="~ kind", priors=priors)
    chosen = {c.name: c.prior.keywords["sigma"] for c in model.prior.choices if c.by_user}
    assert sorted(chosen.values()) == [1, 2, 2, 3, 4, 4, 4, 5, 5, 6]
    assert (chosen["C(kind)[T.b]"], chosen["C(kind)[T.c]:v"], chosen["x"]) == (1, 2, 3)


@pytest.mark.parametrize(
    ("centre", "diagnosis"), [(3, "informative, and agrees"), (-2, "prior and data conflict")]
)
@pytest.mark.stochastic
def test_a_conflict_is_a_difference_in_location(centre, diagnosis):
    x, e = np.random.default_rng(0).standard_normal((2, 100))
    e -= np.polyval(np.polyfit(x, e, 1), x)
    data = pd.DataFrame({"x": x, "y": 3.3 * x + 12 * e})
    fit = bt.Linear("y ~ x", data, priors={"x": bt.Prior("Normal", mu=centre, sigma=1)}).fit(seed=1)
    assert fit.prior_sensitivity().diagnosis["x"] == diagnosis


def test_a_study_states_its_priors_and_what_changed():
    model = bt.Tobit("y ~ x + kind", zoo.simulate(), lower=0)
    sets = {"default": None, "<b>sceptical</b>": {"kind": bt.Prior("Normal", sigma=0.02)}}
    study = bt.prior_study(model, sets, which="latent", at={"x": [0, 1]})
    assert study.priors().loc["kind[T.b]"].iloc[1] == "Normal(sigma=0.02)"
    changes, table = study.changes().loc["<b>sceptical</b>"], study.summary()
    assert list(changes.index[changes.changed].unique("variable")) == ["kind[b]"]
    first, second = (table.loc[name, "latent", "kind[b]", 0] for name in sets)
    assert changes["shift"]["latent", "kind[b]", 0] == pytest.approx(
        (second.estimate - first.estimate) / first.std_error
    )
    text = " ".join(str(study.report()).split())
    assert "changed for the latent effect of kind[b] at 0 (from positive to includes 0)" in text
    assert "<b>" not in study.report().to_html()
    assert "Normal(sigma=0.02)" in str(study)
    assert study.plot() is not None
    with pytest.raises(ValueError, match="Unknown option of prior_study"):
        bt.prior_study(model, sets, wich="latent")


def test_a_report_says_that_the_model_misfits():
    assert "model misfits" in " ".join(
        str(bt.Tobit("amount ~ x", zoo.simulate(1500), lower=0).fit(seed=1).report()).split()
    )
    assert "found no misfit" in " ".join(str(zoo.fit("tobit").report()).split())
