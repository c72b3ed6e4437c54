"""`groups=` in effects, averages, intervals and simulations, against `predict()`."""

import functools

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests import monte_carlo as mc
from tests import repeated

DATA = repeated.trial(48, 4).assign(rater=lambda d: np.arange(len(d)) % 9)
FORMULAS = {
    "crossed": "y ~ x + arm + (1 + x | site) + (1 | rater)",
    "series": "y ~ x + (1 | site) + ar1(t | id)",
    "visits": "y ~ x + us(visit | id)",
}


@functools.cache
def fitted(kind):
    return bt.Tobit(FORMULAS[kind], DATA, lower=0).fit(250, seed=1)


@pytest.mark.parametrize("groups", ["known", "site"])
def test_averages_and_effects_are_those_of_the_rows_predictions(groups):
    fit = fitted("crossed")

    def mean(rows, **changes):
        return fit.predict(rows.assign(**changes), groups=groups).draws.values.mean(axis=2)

    averages = fit.average_predictions("unconditional", by="arm", groups=groups).draws.values
    np.testing.assert_allclose(averages[..., 0], mean(DATA.query("arm == 'drug'")))
    effects = fit.marginal_effects("unconditional", groups=groups).draws.values
    slopes = (mean(DATA, x=DATA.x + 1e-5) - mean(DATA, x=DATA.x - 1e-5)) / 2e-5
    np.testing.assert_allclose(effects[..., 0], slopes, atol=1e-6)
    np.testing.assert_allclose(effects[..., 1], mean(DATA, arm="placebo") - mean(DATA, arm="drug"))
    total = fit.decompose(groups=groups).summary().loc["total"]
    np.testing.assert_allclose(total.estimate, effects.mean(axis=(0, 1)))


def test_by_a_factor_implies_it():
    fit = fitted("crossed")
    implied, named = (fit.marginal_effects(by="site", groups=g) for g in ("average", "site"))
    pd.testing.assert_frame_equal(implied.summary(), named.summary())


@pytest.mark.stochastic
@pytest.mark.parametrize("kind", FORMULAS)
def test_simulations_have_the_predicted_means_and_intervals(kind):
    fit = fitted(kind)
    new = DATA[:6].assign(t=5.0, x=1.5, id=[*DATA.id[:5], -1], site=[*DATA.site[:5], -1])
    simulated = fit.simulate(data=new, groups="known", seed=1).values
    mc.assert_agree(mc.mean(simulated), mc.mean(fit.predict(new, groups="known").draws.values))
    ends = fit.predictive_interval(new, 0.8, groups="known")
    mc.assert_quantiles(simulated, ends[["high"]].to_numpy(), [0.9])
    averaged = fit.predictive_interval(new, 0.8)
    if kind != "crossed":  # the last row has no known level
        np.testing.assert_allclose(ends[-1:], averaged[-1:], rtol=0.05)
    assert np.abs(ends.high - averaged.high).max() > 0.2
    own = fit.simulate(100, groups="known", seed=1).values[..., :6]
    mc.assert_agree(mc.mean(own), mc.mean(fit.predict(DATA[:6], groups="known").draws.values))


@pytest.mark.stochastic
def test_forecasts_of_one_series_are_correlated():
    fit = bt.Linear("latent ~ ar1(t | id)", DATA).fit(seed=1)
    new = {"id": DATA.id.iloc[0], "t": [30, 31]}
    first, second = fit.simulate(data=new, groups="known", seed=1).values.reshape(-1, 2).T
    drawn = fit.parameters().draws.values.reshape(-1, 3).T
    products = (first - drawn[0]) * (second - drawn[0]) / drawn[1] ** 2
    mc.assert_agree(mc.mean((products - drawn[2])[None]), 0)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("crossed", {"at": "mean"}, "Add by="),
        ("crossed", {"which": bt.Quantile(0.8, marginal=True)}, "Add by="),
        ("crossed", {"population": True}, "no sample of a population"),
        ("visits", {}, "not a unit's correlated errors"),
    ],
)
def test_refusals(kind, options, message):
    for call in (fitted(kind).average_predictions, fitted(kind).marginal_effects):
        with pytest.raises(ValueError, match=message):
            call(groups="known", **options)
