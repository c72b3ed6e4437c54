"""Adaptive quadrature over groups, against SciPy's integrator and closed forms."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate

import bayestobit as bt
from bayestobit.likelihood.marginal.quadrature import QuadratureLikelihood
from bayestobit.numerics import seeds
from tests.likelihood import dense

DATA = dense.simulate(groups=8, size=4, shift=-0.3)
GROUPS = list(DATA.groupby("id").indices.values())
Y = DATA.y.to_numpy()


@cache
def intercept_family():
    return bt.Tobit("y ~ x + (1 | id)", DATA, lower=0).family


def moments(point, powers=(0,)):
    """The integrals of each group's joint density times powers of its standardised intercept."""
    mean, loadings, sigma = dense.dense(intercept_family(), DATA, point)
    sd = loadings.max()

    def integrand(u, rows, power):
        log_likelihood = dense.tobit_rows(Y[rows], mean[rows] + sd * u, sigma).sum()
        return u**power * np.exp(log_likelihood - u**2 / 2) / np.sqrt(2 * np.pi)

    def integral(*arguments):
        options = {"epsabs": 0, "epsrel": 1e-10, "points": [-2, -1, 0, 1, 2]}
        return integrate.quad(integrand, -9, 9, arguments, **options)[0]

    return np.array([[integral(rows, power) for rows in GROUPS] for power in powers])


def by_quad(point):
    return np.log(moments(point)[0])


@pytest.mark.parametrize("log_sd_change", [0.0, 1.5])
def test_each_group_agrees_with_quad_at_and_off_the_anchor(log_sd_change):
    family = intercept_family()
    assert (DATA.groupby("id").y.max() == 0).any()  # such a group's integrand has a sharp edge
    points = np.array([dense.some_point(family, seed) for seed in range(3)])
    points[:, family.layout.position("id:sd(Intercept)")] += log_sd_change
    likelihood = family.likelihood.tuned(points, 1e-8)
    expected = np.column_stack([by_quad(point) for point in points])
    values = likelihood.pointwise_for(np.arange(len(GROUPS)), points)
    np.testing.assert_allclose(values, expected, rtol=0, atol=2e-8)
    np.testing.assert_allclose(likelihood.total(points), expected.sum(axis=0), rtol=0, atol=2e-7)


def test_louis_derivatives_are_those_of_quad():
    family = intercept_family()
    point = dense.some_point(family)
    likelihood = family.likelihood.tuned(point[None], 1e-10)
    value, gradient, hessian = likelihood.derivatives(point)
    scores = dense.gradient(by_quad, point)
    assert value == pytest.approx(by_quad(point).sum(), abs=1e-8)
    np.testing.assert_allclose(likelihood.scores(point), scores, atol=1e-6)
    np.testing.assert_allclose(gradient, scores.sum(axis=0), atol=1e-5)
    direction = np.array([0.5, -0.3, 0.6, -0.4])
    down, here, up = (by_quad(point + step * direction).sum() for step in (-2e-3, 0, 2e-3))
    second_derivative = (up - 2 * here + down) / 2e-3**2
    assert direction @ hessian @ direction == pytest.approx(second_derivative, rel=1e-4)


@pytest.mark.parametrize("terms", ["(1 | id)", "(1 + v | id)", "(1 + v + x | id)"])
def test_one_node_is_exact_without_censoring_however_far_the_anchor(terms):
    """The integrand is then normal, so this tests how the nodes follow the parameters."""
    data = dense.simulate()
    family = bt.Linear(f"latent ~ x + v + {terms}", data).family
    likelihood = family.likelihood.with_rules(np.zeros(data.id.nunique(), dtype=int))
    points = np.array([dense.some_point(family, seed) for seed in range(3)])
    exact = [dense.gaussian(dense.dense(family, data, point), data.latent) for point in points]
    np.testing.assert_allclose(likelihood.total(points), exact, rtol=0, atol=1e-8)


@pytest.mark.stochastic
def test_drawn_effects_have_the_posterior_mean_and_variance():
    family = intercept_family()
    point = dense.some_point(family)
    count = 4000
    likelihood = family.likelihood.tuned(point[None], 1e-6)
    rng = seeds.generator(1)
    (effects,) = likelihood.draw_effects(np.tile(point, (count, 1)), rng).values()
    u = effects[0] / dense.parameters(family, point)["id:sd(Intercept)"]
    mass, first, second = moments(point, powers=(0, 1, 2))
    for draws, expected in ((u, first / mass), (u**2, second / mass)):
        errors = draws.std(axis=1) / np.sqrt(count)  # the draws are independent
        assert (np.abs(draws.mean(axis=1) - expected) < 4.5 * errors).all()


def test_sampling_weights_multiply_each_group():
    data = DATA.assign(weight=1.0 + DATA.id % 3)
    survey = bt.Survey("weight", cluster="id")
    family = bt.Tobit("y ~ x + (1 | id)", data, lower=0, weights=survey).family
    weights = data.groupby("id").weight.first().to_numpy()
    weights = weights / weights.mean()
    unweighted = intercept_family().layout

    def expected(at):
        return weights @ by_quad(unweighted.points(family.layout.theta(at)))

    point = dense.some_point(family)
    value, gradient, _ = family.likelihood.tuned(point[None], 1e-10).derivatives(point)
    assert value == pytest.approx(expected(point), abs=1e-8)
    np.testing.assert_allclose(gradient, dense.gradient(expected, point), atol=1e-5)


def test_group_and_a_bar_term_are_one_model():
    data = dense.simulate()
    by_keyword = bt.Tobit("y ~ x", data, lower=0, group="id")
    by_formula = bt.Tobit("y ~ x + (1 | id)", data, lower=0)
    first, second = (model.family.likelihood for model in (by_keyword, by_formula))
    assert type(first) is type(second) is QuadratureLikelihood
    points = np.array([dense.some_point(by_keyword.family, seed) for seed in range(3)])
    np.testing.assert_allclose(first.total(points), second.total(points), rtol=1e-12)
    first, second = by_keyword.mle(), by_formula.mle()
    assert first.loglik == pytest.approx(second.loglik, abs=1e-9)
    np.testing.assert_allclose(first.summary().to_numpy(), second.summary().to_numpy(), rtol=1e-7)
