"""Tests of a model whose only term is a curve without a straight line."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt


@pytest.fixture(scope="module")
def seasons():
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 365, 150)
    latent = 1 + np.sin(2 * np.pi * day / 365) + rng.normal(size=150)
    return pd.DataFrame({"day": day, "y": np.maximum(latent, 0)})


@pytest.fixture(scope="module")
def curve(seasons):
    return bt.Tobit("y ~ s(day, period=365)", seasons, lower=0).mle()


def test_the_likelihood_ratio_tests_the_curve_against_the_intercept(seasons, curve):
    test = curve.lr_test()
    by_hand = curve.lr_test(bt.Tobit("y ~ 1", seasons, lower=0).mle())
    assert test.df == by_hand.df == 1
    assert test.statistic == pytest.approx(by_hand.statistic, abs=1e-3)
    assert test.p_value < 0.001
    assert "boundary" in test.note


def test_the_wald_test_points_to_the_likelihood_ratio(curve):
    with pytest.raises(ValueError, match=r"no slopes.*lr_test\(\)"):
        curve.wald_test()


@pytest.mark.parametrize("test", ["lr_test", "wald_test"])
def test_an_intercept_alone_has_nothing_to_test(seasons, test):
    result = bt.Tobit("y ~ 1", seasons, lower=0).mle()
    with pytest.raises(ValueError, match="it is the intercept-only model"):
        getattr(result, test)()
