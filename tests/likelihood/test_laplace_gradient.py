"""The derivatives of Laplace's method and of its correction, against differences of the values."""

import numpy as np
import pytest

import bayestobit as bt
from tests.likelihood import dense

DATA = dense.simulate().assign(
    count=lambda d: 1 + d.index % 3,
    kind=lambda d: np.where(d.id % 2, "odd", "even"),
    pair=lambda d: d.id // 2,
    weight=lambda d: 1.0 + d.pair % 3,
)
CROSSED = "y ~ x + (1 | id) + (1 | item)"


def tobit(formula, **keywords):
    return bt.Tobit(formula, DATA, lower=0, **keywords)


MODELS = {
    "t errors": lambda: tobit(CROSSED, errors="t"),
    "effects on the scale": lambda: tobit(CROSSED, scale="~ x + (1 | id)"),
    "dense columns": lambda: tobit("y ~ s(x) + s(v) + (1 | id)", weights=bt.Frequencies("count")),
    "curves by level": lambda: tobit("y ~ kind + s(x, by=kind)"),
    "slopes": lambda: tobit("y ~ x + (1 + x | id) + (1 + x || item)"),
    "two equations": lambda: bt.Hurdle(CROSSED, DATA),
    "survey": lambda: tobit("y ~ x + (1 | id) + (1 | pair)", weights=bt.Survey("weight")),
}


def somewhere(family):
    return family.layout.start + 0.15 * np.random.default_rng(0).normal(size=family.layout.size)


def slopes(function, point):
    steps = 1e-3 * np.eye(len(point))
    return (function(point + steps) - function(point - steps)) / 2e-3


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_and_hessian(name):
    family = MODELS[name]().family
    likelihood = family.likelihood
    point = somewhere(family)
    value, gradient, hessian = likelihood.derivatives(point)
    assert value == pytest.approx(likelihood.total(point[None])[0], abs=1e-7)
    np.testing.assert_allclose(gradient, slopes(likelihood.total, point), atol=1e-4)
    expected = slopes(lambda at: np.array([likelihood.derivatives(p)[1] for p in at]), point)
    np.testing.assert_allclose(hessian, expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["dense columns", "curves by level", "slopes", "survey"])
def test_the_corrected_gradient_away_from_where_it_was_adapted(name):
    family = MODELS[name]().family
    point = somewhere(family)
    corrected = family.likelihood.tuned(point[None] + 0.05, 1e-8).corrected()
    value, gradient, _ = corrected.derivatives(point)
    assert value == pytest.approx(corrected.total(point[None])[0], abs=1e-7)
    np.testing.assert_allclose(gradient, slopes(corrected.total, point), atol=1e-4)


def test_many_dense_columns_have_the_value_of_dense_matrices():
    family = tobit("y ~ x + s(v, k=16) + (1 | id)").family
    point = dense.some_point(family)
    expected = dense.laplace(dense.dense(family, DATA, point), DATA.y.to_numpy())
    assert family.likelihood.total(point[None])[0] == pytest.approx(expected, abs=1e-6)
