"""Every model, and combinations of keywords, through every feature."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from bayestobit.estimation.mle import uncorrected_modes
from bayestobit.likelihood.marginal.laplace import LaplaceLikelihood
from tests import monte_carlo as mc
from tests import zoo

pytestmark = pytest.mark.parametrize("name", zoo.EVERY_MODEL)


@pytest.mark.stochastic
def test_posterior_is_good_and_near_the_mle(name):
    fit, mle = zoo.fit(name), zoo.mle(name)
    assert fit.engine == "fast"
    assert not fit.own_notes
    summary = fit.summary()
    assert list(summary.index) == list(mle.summary().index)
    assert summary.ess_bulk.min() > 1000
    assert summary.r_hat.max() < 1.01
    effects, delta = fit.marginal_effects(), mle.marginal_effects().summary()
    assert list(effects.summary().columns) == list(delta.columns)
    # On 300 rows a posterior is not yet the MLE's normal approximation.
    draws = effects.draws
    mc.assert_agree(mc.mean(draws), delta.estimate, allowance=0.45 * delta.std_error + 1e-12)
    errors = mc.bootstrap_sd(delta.std_error, 200) if name == "clad" else delta.std_error
    mc.assert_agree(mc.spread(draws), errors, allowance=0.15 * delta.std_error + 1e-12)


@pytest.mark.stochastic
def test_simulation_has_the_predicted_mean(name):
    fit = zoo.fit(name)
    if name == "clad":
        with pytest.raises(ValueError, match="does not model the outcome's distribution"):
            fit.simulate()
        return
    which = "conditional" if "heckman" in name or name == "type_3" else None
    simulated = fit.simulate(draws=250, seed=1).stack(sample=("chain", "draw"))
    predicted = fit.predict(zoo.simulate().loc[fit.family.sample.index[:40]], which).summary()
    # A mean is nearly normal only in rows whose draws are not almost all missing or at a limit.
    simulated = simulated[:40]
    varied = (simulated > simulated.min("sample")) & (simulated < simulated.max("sample"))
    simulated = simulated.where(
        (varied.sum("sample") > 50)
        | (simulated.isin([0, 1]).all() & (simulated.std("sample") > 0.2))
    )
    z = (simulated.mean("sample") - predicted.estimate.values).to_series().dropna()
    z /= (simulated.std("sample") / np.sqrt(simulated.count("sample"))).to_series().dropna()
    mc.assert_standard_scores(z, pd.DataFrame(simulated.values.T).dropna(axis=1, how="all"))


def test_priors_and_sensitivity(name):
    fit = zoo.fit(name)
    table = fit.prior_sensitivity()
    assert len(table) == len(fit.summary()) + len(fit.marginal_effects())
    of_x = table.diagnosis[table.index.str.endswith(":x")]
    if "nu" in table.index:  # a mean beyond the limit rests on the tail, and so on nu's prior
        of_x = of_x.drop("conditional:x", errors="ignore")
    assert (of_x == "robust").all()
    implied = fit.model.prior_predictive(draws=50, seed=1)
    assert name == "clad" or implied.outcome.shape == (1, 50, fit.nobs)
    assert np.isfinite(implied.summary().loc[:, "median"].iloc[-1])


@pytest.mark.stochastic
@pytest.mark.slow
def test_check_and_loo(name):
    fit = zoo.fit(name)
    if name == "clad":
        for feature in (fit.check, fit.loo):
            with pytest.raises(ValueError, match="does not model the outcome's distribution"):
                feature()
        return
    check = fit.check()
    assert check.summary().p.between(0, 1).all()
    # The zoo's weights repeat rows exactly, which no model of independent rows would do.
    assert check.passed or fit.model.arguments["weights"]
    if isinstance(fit.family.likelihood, LaplaceLikelihood):
        with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
            result = copy.deepcopy(fit).loo()
        assert result.n_data_points == fit.nobs
        assert (result.pareto_k > 0.7).mean() < 0.03
        return
    # Takeuchi's criterion estimates the same out-of-sample fit, even if the model is wrong.
    likelihood, (best, *_), *_ = uncorrected_modes(fit.family)
    scores = likelihood.scores(best.point)
    penalty = np.trace(np.linalg.solve(best.curvature, scores.T * likelihood.weights @ scores))
    fit = copy.deepcopy(fit)
    # Whether LOO warns of a k near 0.7 turns on the seed. Its error is (1 + k) / sqrt(tail draws).
    with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
        elpd = mc.elpd(fit)
    if name != "instrumented_binary":  # one row has a log density of -8, and LOO says so
        k_error = 1.7 / np.sqrt(3 * np.sqrt(fit.loo().n_samples))
        assert fit.loo().pareto_k.max() < 0.7 + mc.critical_z() * k_error
    mc.assert_agree(elpd, best.value - penalty, allowance=0.4 * len(best.point) + 0.7)


@pytest.mark.parametrize("kind", [zoo.fit, zoo.mle])
@pytest.mark.slow
def test_saving(name, kind, tmp_path):
    result = kind(name)
    result.save(tmp_path / "fit.nc")
    loaded, new = bt.load(tmp_path / "fit.nc"), zoo.simulate(12, seed=5)
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.summary(), result.summary(), check_exact=True)
    pd.testing.assert_frame_equal(
        loaded.predict(new).summary(), result.predict(new).summary(), check_exact=True
    )


@pytest.mark.parametrize("kind", [zoo.fit, zoo.mle])
def test_pickling(name, kind):
    result, new = kind(name), zoo.simulate(12, seed=5)
    again = pickle.loads(pickle.dumps(result))
    assert repr(again) == repr(result)
    assert repr(again.predict(new)) == repr(result.predict(new))
    assert kind is zoo.fit or again.model.mle().summary().equals(result.summary())
