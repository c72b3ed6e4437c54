"""The two-step estimator and the test of rho = 0. R's answers are in test_reference.py."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import bayestobit as bt
from bayestobit.notices import IdentificationWarning
from tests import monte_carlo as mc
from tests import zoo

SELECTION_MODELS = ["heckman", "type_3", "switching", "type_4"]


def heckman(data, **keywords):
    return bt.Heckman("wage ~ x", data, "s ~ x + z", **keywords)


def simulate(rng, rows, rho, shared=0.0):
    """Rows in clusters of five, which share x and the part `shared` of their errors' variance."""
    ids = np.arange(rows) // 5
    common = rng.standard_normal((3, rows // 5))[:, ids]
    u, e = np.sqrt(shared) * common[:2] + np.sqrt(1 - shared) * rng.standard_normal((2, rows))
    x, z = common[2], rng.standard_normal(rows)
    s = 0.7 * x + z + u > 0
    wage = np.where(s, 1 + x + 2 * (rho * u + np.sqrt(1 - rho**2) * e), np.nan)
    return pd.DataFrame({"x": x, "z": z, "s": s * 1, "wage": wage, "id": ids})


def by_hand(data):
    """Probit coefficients, outcome coefficients, Mills coefficient, conditional effect of x."""
    z = np.column_stack([np.ones(len(data)), data.x, data.z])
    chosen, gamma = data.s.to_numpy() == 1, np.array([0, 0.7, 1])
    signed = z * np.where(chosen, 1, -1)[:, None]

    def mills(index):
        ratio = np.exp(-(index**2) / 2 - special.log_ndtr(index)) / np.sqrt(2 * np.pi)
        return ratio, ratio * (ratio + index)

    for _ in range(6):
        ratio, slope = mills(signed @ gamma)
        gamma = gamma + np.linalg.solve(signed.T * slope @ signed, ratio @ signed)
    ratio, slope = mills(z @ gamma)
    beta = np.linalg.lstsq(np.column_stack([z[:, :2], ratio])[chosen], data.wage[chosen])[0]
    return [*gamma, *beta, beta[1] - beta[2] * gamma[1] * slope.mean()]


def ours(result):
    effect = result.marginal_effects("conditional", variables="x").summary()
    return np.vstack([result.summary().drop(["sigma", "rho"]).iloc[:, :2], effect.iloc[:, :2]]).T


@pytest.mark.parametrize(
    ("rho", "shared", "keywords"),
    [(0.3, 0, {}), (0.85, 0, {}), (0.85, 0, {"cov": "robust"}), (0.6, 0.7, {"cluster": "id"})],
)
@pytest.mark.slow
def test_standard_errors_match_a_bootstrap(rho, shared, keywords):
    rng = np.random.default_rng(1)
    data = simulate(rng, 4000, rho, shared)
    estimate, error = ours(heckman(data).mle(method="two-step", **keywords))
    assert estimate == pytest.approx(by_hand(data), abs=1e-6)
    units = np.arange(len(data)).reshape(-1, 5 if shared else 1)
    draws = [by_hand(data.iloc[rng.choice(units, len(units)).ravel()]) for _ in range(1000)]
    mc.assert_agree(mc.sd([draws]), error)


@pytest.mark.parametrize("name", SELECTION_MODELS)
def test_every_type_agrees_with_maximum_likelihood_on_large_data(name):
    model = zoo.build(name, zoo.simulate(8000), weights=None)
    best, classical = model.mle().summary(), model.mle(method="two-step").summary()
    robust = model.mle(method="two-step", cov="robust").summary()
    assert ((classical.estimate - best.estimate) / best.std_error).abs().max() < 1.5
    assert robust.std_error.dropna().to_numpy() == pytest.approx(
        classical.std_error.dropna().to_numpy(), rel=0.08
    )
    # No estimator beats maximum likelihood, and with a strong exclusion this one is close.
    assert (classical.std_error / best.std_error).dropna().between(0.97, 1.25).all()


@pytest.mark.parametrize("keywords", [{}, {"cov": "robust"}, {"cluster": "id"}])
def test_weights_repeat_rows(keywords):
    data = zoo.simulate()
    weighted = heckman(data, weights=bt.Frequencies("w")).mle(method="two-step", **keywords)
    repeated = heckman(data.loc[data.index.repeat(data.w)]).mle(method="two-step", **keywords)
    pd.testing.assert_frame_equal(weighted.summary(), repeated.summary(), rtol=1e-5)


def test_rho_beyond_one_is_truncated():
    data = simulate(np.random.default_rng(1), 60, 1.0)
    with pytest.warns(IdentificationWarning, match="beyond its boundary"):
        result = heckman(data).mle(method="two-step")
    table = result.summary()
    assert table.estimate["rho"] == 1
    assert table.estimate["sigma"] == pytest.approx(table.estimate["inverse_mills"])
    estimate, error = ours(result)
    assert estimate == pytest.approx(by_hand(data), abs=1e-4)
    assert (error > 0).all()
    assert result.parameters().summary().std_error[["sigma", "rho"]].isna().all()


def test_separated_selection_term_has_no_error():
    data = zoo.simulate().assign(sure=lambda d: (d.s == 1) & (d.v > 1))
    with pytest.warns(bt.SeparationWarning):
        model = bt.Heckman("wage ~ x", data, "s ~ x + z + sure")
    errors = model.mle(method="two-step").summary().std_error
    assert list(errors.index[errors.isna()]) == ["selection:sure", "sigma", "rho"]


def test_refusals():
    with pytest.raises(ValueError, match="cov=\"cluster\", cluster='id'"):
        heckman(zoo.simulate(), group="id").mle(method="two-step")
    with pytest.warns(IdentificationWarning):
        constant = bt.Heckman("wage ~ x", zoo.simulate(), "s ~ 1")
    with pytest.raises(ValueError, match="Mills ratio is collinear"):
        constant.mle(method="two-step")
    with pytest.raises(ValueError, match="wald_test"):
        zoo.model("heckman").mle(method="two-step").lr_test()
    with pytest.raises(ValueError, match="Only Heckman"):
        zoo.mle("tobit").rho_test()


def test_rho_test_is_against_separate_fits():
    data, result = zoo.simulate(), zoo.mle("switching")
    apart = smf.probit("s ~ x + z", data).fit(disp=0).llf
    apart += smf.ols("either ~ x", data[data.s == 0]).fit().llf
    apart += smf.ols("either ~ x + kind", data[data.s == 1]).fit().llf
    test = result.rho_test()
    assert test.statistic == pytest.approx(2 * (result.loglik - apart))
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 2))
    assert repr(test) in repr(result)


def test_rho_test_by_wald():
    result = zoo.model("heckman").mle(method="two-step")
    assert result.rho_test().p_value == pytest.approx(result.summary().p["inverse_mills"])
    model = heckman(simulate(np.random.default_rng(2), 5000, 0.15))
    robust = model.mle(cov="robust").rho_test()
    assert robust.title.startswith("Wald")
    assert robust.statistic == pytest.approx(model.mle().rho_test().statistic, rel=0.15)
