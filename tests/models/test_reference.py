"""Agreement with R, within each case's own tolerance."""

import numpy as np
import pandas as pd
import pytest

from tests import monte_carlo as mc
from tests.datasets import REFERENCE, case, model_of

NAMES = sorted(path.stem for path in (REFERENCE / "expected").glob("*.json"))
POSTERIORS = [name for name in NAMES if name.startswith("posterior_")]
LIKELIHOODS = [name for name in NAMES if name not in POSTERIORS and not name.startswith("clad_")]
LIKELIHOODS.remove("serial")  # see `likelihood/test_correlated.py`


def assert_matches(row, estimate, error, rtol):
    assert abs(row.estimate - estimate) <= rtol * (abs(estimate) + (error or 0)), row.name
    if error is not None:
        assert row.std_error == pytest.approx(error, rel=rtol), row.name


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.oldest
def test_maximum_likelihood(name):
    expected = case(name)
    result, rtol = model_of(expected).mle(**expected.get("mle_args", {})), expected["rtol"]
    for count in {"nobs", "n_lower", "n_upper", "n_selected"} & set(expected):
        assert getattr(result, count) == expected[count]
    if "loglik" in expected:
        assert result.loglik == pytest.approx(expected["loglik"], rel=rtol)
    summary = result.summary()
    for parameter, value in expected["coef"].items():
        assert_matches(summary.loc[parameter], value, expected.get("se", {}).get(parameter), rtol)
    if mills := expected.get("inverse_mills"):
        assert_matches(summary.loc["inverse_mills"], mills["estimate"], mills["se"], rtol)
    for at, kinds in expected.get("effects", {}).items():
        table = result.marginal_effects(at=at).summary()
        for kind, effects in kinds.items():
            for variable, effect in effects.items():
                assert_matches(
                    table.loc[kind, variable], effect["estimate"], effect.get("se"), rtol
                )


def test_predictions():
    expected = case("sport")
    result, wanted = model_of(expected).mle(), expected["predictions"]
    for which, value in wanted["estimate"].items():
        row = result.predict(pd.DataFrame([wanted["at"]]), which).summary().iloc[0]
        assert_matches(row, value, wanted["se"][which], expected["rtol"])


def assert_same_posterior(draws, expected, compare_sd):
    mean = mc.mean(draws)
    mc.assert_agree(mean, mc.Estimate(expected["mean"], expected["mcse_mean"]))
    probs = np.array([0.025, 0.5, 0.975])
    below = mc.share(draws[..., None] < [expected[k] for k in ("q2.5", "q50", "q97.5")], probs)
    # R gives the error of its mean alone. Its others are to ours as that one is.
    ratio = expected["mcse_mean"] / mean.mcse
    mc.assert_agree(below, mc.Estimate(probs, ratio * below.mcse))
    if compare_sd:
        sd = mc.sd(draws)
        mc.assert_agree(sd, mc.Estimate(expected["sd"], ratio * sd.mcse))


@pytest.mark.parametrize("name", POSTERIORS)
@pytest.mark.stochastic
@pytest.mark.slow
def test_flat_prior_posterior(name):
    expected = case(name)
    fit = model_of(expected, priors="flat").fit(draws=5000, seed=1)
    assert fit.engine == "fast"
    compare_sd = name != "posterior_tobin"  # its tails are too heavy for a sample SD
    parameters, effects = fit.parameters().draws, fit.marginal_effects().draws
    for parameter, values in expected["posterior"].items():
        assert_same_posterior(parameters.sel(parameter=parameter).values, values, compare_sd)
    for kind, variables in expected.get("posterior_effects", {}).get("overall", {}).items():
        for variable, values in variables.items():
            assert_same_posterior(effects.sel(effect=(kind, variable)).values, values, compare_sd)
