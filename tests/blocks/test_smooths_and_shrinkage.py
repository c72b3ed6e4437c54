"""Penalised splines against mgcv, and the horseshoe against its own prior and PyMC."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayestobit as bt
from tests import monte_carlo as mc
from tests.datasets import REFERENCE

# mgcv 1.9.4: gam(y ~ z + s(x, bs = "cr"), family = cnorm(), method = "ML"), at z = 0
GRID = pd.DataFrame({"x": np.arange(0.5, 6), "z": 0})
CURVE, ERRORS = (
    np.array([1.0369, 1.1041, -0.26, -0.5898, 0.7012, 1.2199]),
    np.array([0.065, 0.0634, 0.1026, 0.097, 0.0679, 0.0677]),
)


@pytest.mark.parametrize("method", ["mle", "fit"])
@pytest.mark.stochastic
@pytest.mark.oldest
def test_a_smooth_agrees_with_mgcv(method):
    model = bt.Tobit("y ~ z + s(x)", pd.read_csv(REFERENCE / "data" / "wave.csv"), lower=0)
    result = model.fit(seed=1) if method == "fit" else model.mle()
    curve = result.predict(GRID, "latent")
    if method == "fit":
        # mgcv has another basis, and holds the smoothness at its estimate.
        mc.assert_agree(mc.mean(curve.draws), CURVE, allowance=0.2 * ERRORS)
        mc.assert_agree(mc.sd(curve.draws), ERRORS, allowance=0.06 * ERRORS)
        z = result.parameters().draws.sel(parameter="z")
        mc.assert_agree(mc.mean(z), 0.5341787, allowance=0.003)
    else:
        assert (np.abs(curve.summary().estimate - CURVE) < 0.25 * ERRORS).all()
        np.testing.assert_allclose(curve.summary().std_error, ERRORS, rtol=0.1)
        assert result.summary().estimate["z"] == pytest.approx(0.5341787, abs=0.01)
    up, down = (
        result.predict(GRID.assign(x=2 + h).head(1)).summary().estimate[0] for h in (1e-4, -1e-4)
    )
    slope = result.marginal_effects("unconditional", variables="x", at={"x": 2, "z": 0}).summary()
    assert slope.estimate.item() == pytest.approx((up - down) / 2e-4, rel=1e-4)


def sparse_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
    return data.assign(y=(0.5 + 2 * data.x0 - 1.5 * data.x1 + rng.standard_normal(rows)).clip(0))


@pytest.mark.stochastic
@pytest.mark.slow
@pytest.mark.oldest
def test_the_horseshoe_finds_two_slopes_among_more_columns_than_rows(tmp_path, pymc_seed):
    priors = {"coefficients": bt.Horseshoe(nonzero=3)}
    fit = bt.Tobit("y ~ .", sparse_data(100, 150), lower=0, priors=priors).fit(seed=1)
    slopes = fit.summary().filter(like="x", axis=0)
    assert fit.engine == "fast"
    assert list(slopes.query("conf_low > 0 or conf_high < 0").index) == ["x0", "x1"]
    assert slopes.estimate.iloc[2:].abs().max() < 0.25
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "fit.nc").summary(), fit.summary())
    assert fit.prior_sensitivity().prior.max() > 0
    with fit.model.to_pymc():
        few = fit.idata.isel(draw=slice(25), missing_dims="ignore")
        drawn = pm.sample_posterior_predictive(
            few, random_seed=pymc_seed, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    simulated = drawn["posterior_predictive"]["y"].values.mean(axis=2)
    mc.assert_agree(mc.mean(simulated), mc.mean(fit.average_predictions("unconditional").draws))


@pytest.mark.stochastic
@pytest.mark.slow
def test_both_engines_give_the_same_horseshoe_posterior():
    model = bt.Tobit("y ~ .", sparse_data(60, 8), lower=0, priors={"coefficients": bt.Horseshoe(2)})
    with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
        fits = [model.fit(2000, seed=1, engine=engine) for engine in ("auto", "nuts")]
    assert [fit.engine for fit in fits] == ["fast", "nuts"]
    mc.assert_same_distribution(*(fit.parameters().draws for fit in fits))
