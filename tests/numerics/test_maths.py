"""Primitives against SciPy and numerical integration, and the shortcut for large data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayestobit as bt
from bayestobit.estimands import averaging
from bayestobit.numerics.distributions import LOGISTIC, NORMAL, WithIntercept
from bayestobit.numerics.student import StudentT
from tests import monte_carlo as mc
from tests import zoo

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
PAIRS = [(NORMAL, stats.norm), (LOGISTIC, stats.logistic), (StudentT(3.5), stats.t(3.5))]


@pytest.mark.oldest
def test_log_cdfs_everywhere():
    z = np.concatenate([np.linspace(-50, 50, 20_001), [-1e5, 1e5, -np.inf, np.inf, np.nan]])
    np.testing.assert_allclose(NORMAL.log_cdf(z), special.log_ndtr(z), rtol=1e-14, atol=2e-14)
    np.testing.assert_allclose(LOGISTIC.log_cdf(z), special.log_expit(z), rtol=1e-14, atol=2e-14)
    z, nu = z[:20_001:20, None], np.array([[1, 1.3, 2, 5, 30, 200]])
    np.testing.assert_allclose(StudentT(nu).log_cdf(z), stats.t.logcdf(z, nu), atol=1e-10)


def test_t_tail_where_scipy_underflows():
    ratio = integrate.quad(
        lambda s: np.exp(stats.t.logpdf(1000 + s, 200) - stats.t.logpdf(1000, 200)), 0, 500
    )[0]
    expected = stats.t.logpdf(1000, 200) + np.log(ratio)
    assert StudentT(200.0).log_cdf(np.array([-1000.0]))[0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
@quick
@given(a=st.floats(-45, 45), width=st.floats(0.01, 20))
def test_brackets(ours, theirs, a, width):
    b = a + width
    top = theirs.logpdf(np.clip(0, a, b))
    z, weights = np.polynomial.legendre.leggauss(400)
    z = a + width * (z + 1) / 2
    mass = np.exp(theirs.logpdf(z) - top) * weights * width / 2
    ends = np.array([a]), np.array([b])
    assert ours.log_between(*ends)[0] == pytest.approx(top + np.log(mass.sum()), abs=1e-7)
    assert ours.mean_between(*ends)[0] == pytest.approx(mass @ z / mass.sum(), abs=1e-5)
    drawn = ours.draw_between(np.random.default_rng(0), np.full(2000, a), np.full(2000, b))
    assert a <= drawn.min() <= drawn.max() <= b
    mc.assert_agree(mc.mean(drawn[None]), mass @ z / mass.sum())


@quick
@given(z=st.floats(-8, 8), ratio=st.floats(0.05, 6))
def test_normal_plus_intercept_is_normal(z, ratio):
    total, mixed, z = np.hypot(1, ratio), WithIntercept(NORMAL, ratio), np.array([z / 3])
    assert mixed.log_cdf(z * total) == pytest.approx(NORMAL.log_cdf(z), abs=1e-6)
    assert mixed.excess(z * total) == pytest.approx(total * NORMAL.excess(z), rel=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + I(x**2) + kind*v", "y ~ x*rare + skewed"])
def test_the_shortcut_is_within_a_hundredth_of_an_sd_on_every_draw(formula, monkeypatch):
    data = zoo.simulate(12_000)
    data = data.assign(rare=data.index % 400 == 0, skewed=np.exp(2 * data.z))
    fit = bt.Tobit(formula, data, lower=0, scale="~ x").fit(draws=100, seed=1)
    shortcut = fit.marginal_effects(which=fit.family.default_effects).draws
    monkeypatch.setattr(averaging, "EXACT_UP_TO", np.inf)
    exact = fit.marginal_effects().draws
    error = abs(shortcut - exact) / exact.std(("chain", "draw"))
    assert 0 < error.max() < 0.01


@pytest.mark.parametrize("ours", [LOGISTIC, *map(StudentT, (1.05, 3.5, 30.0, 400.0))])
@pytest.mark.parametrize("ratio", [0.05, 1, 7, 300])
def test_other_errors_plus_an_intercept(ours, ratio):
    z = np.array([-9, -3, -0.5, 0, 2, 6]) * np.hypot(1, ratio / 2)
    u = np.linspace(-9, 9, 40_001)[:, None]
    log_cdf, excess = ours.log_cdf_and_excess(z + ratio * u)
    mass = np.exp(log_cdf) * special.softmax(-u * u / 2)
    got = WithIntercept(ours, ratio).log_cdf_and_excess(z)
    np.testing.assert_allclose(got[0], np.log(mass.sum(axis=0)), atol=2e-6)
    np.testing.assert_allclose(got[1], (mass * excess).sum(axis=0) / mass.sum(axis=0), rtol=5e-6)
