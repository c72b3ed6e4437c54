"""A model through every feature, for those that are too dear for the zoo."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests import monte_carlo as mc


def assert_has_pymcs_density(model):
    """At the MLE, which puts the parameters on their natural scales."""
    import pymc as pm

    mle = model.mle()
    layout = model.family.layout
    natural = layout.natural(mle.uncertainty.estimate)
    values = {p.variable: natural[at] if p.design else natural[at].item() for p, at in layout}
    fixed = pm.do(model.to_pymc(), values)
    density = fixed.logp(vars=[fixed["y"]]).eval(mode="FAST_COMPILE")
    assert density == pytest.approx(mle.loglik, abs=1e-5)


def assert_features_work(model, new_rows, folder):
    """The model must be right for its data."""
    mle = model.mle()
    fit = model.fit(draws=250, seed=1)
    assert fit.engine == "fast"
    delta = mle.marginal_effects().summary()
    # On some hundred rows a posterior is not yet the MLE's normal approximation.
    draws = fit.marginal_effects().draws
    mc.assert_agree(mc.mean(draws), delta.estimate, allowance=0.45 * delta.std_error + 1e-12)
    mc.assert_agree(mc.spread(draws), delta.std_error, allowance=0.15 * delta.std_error + 1e-12)

    assert fit.check().passed
    parameter_count = model.family.layout.size
    mc.assert_agree(mc.elpd(fit), mle.loglik - parameter_count, allowance=0.4 * parameter_count)
    residuals = mle.residuals(seed=1)
    mc.assert_agree(mc.Estimate(residuals.mean(), mle.nobs**-0.5), 0)
    mc.assert_agree(mc.Estimate(residuals.std(), (2 * mle.nobs) ** -0.5), 1)
    assert np.isfinite(fit.predictive_interval(new_rows)).all(axis=None)
    assert model.prior_predictive(draws=20, seed=1).outcome.shape == (1, 20, fit.nobs)
    assert "Table 2" in repr(mle.report())

    mle.save(folder / "fit.nc")
    for again in (bt.load(folder / "fit.nc"), pickle.loads(pickle.dumps(mle))):
        assert repr(again) == repr(mle)
        pd.testing.assert_frame_equal(again.marginal_effects().summary(), delta, check_exact=True)
        pd.testing.assert_frame_equal(
            again.predict(new_rows).summary(), mle.predict(new_rows).summary(), check_exact=True
        )
