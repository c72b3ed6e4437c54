"""A periodic curve has no outside, but any other spline of the same variable does."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt


def legends(terms):
    """Of three questions about day 500, when the data end at day 365."""
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 365, 150)
    waves = 2 * np.sin(2 * np.pi * day / 365) + np.sin(2 * np.pi * day / 60)
    data = pd.DataFrame({"day": day, "y": waves + rng.normal(size=150)})
    result = bt.Linear(f"y ~ {terms}", data).mle()
    return [
        result.predict({"day": [500]}).legend,
        result.average_predictions(at={"day": 500}).legend,
        result.marginal_effects(change={"day": (100, 500)}).legend,
    ]


def test_a_periodic_curve_is_never_extrapolated():
    for legend in legends("s(day, period=365)"):
        assert "extrapolated" not in legend


@pytest.mark.parametrize("terms", ["s(day)", "bs(day, df=4) + s(day, period=60)"])
def test_other_splines_are(terms):
    for legend in legends(terms):
        assert "100% of the rows, day lies beyond its data" in legend["extrapolated"]
