"""Laplace's method and its correction, against dense matrices and brute force."""

from functools import cache

import numpy as np
import pytest
from scipy import special

import bayestobit as bt
from bayestobit.estimation.mle import maximise
from tests.likelihood import dense

DATA = dense.simulate()
TERMS = {
    "crossed": "x + (1 | id) + (1 | item)",
    "slopes": "x + v + (1 + v | id)",
    "uncorrelated slopes": "x + v + (1 + v || id)",
    "smooth": "x + s(v)",
    "everything": "x + s(v) + (1 + x | id) + (1 | item)",
}


def by_laplace(model):
    family = model.family
    return family, family.integrating(family.equations, family.blocks, by_laplace=True)


def censored(name):
    return by_laplace(bt.Tobit(f"y ~ {TERMS[name]}", DATA, lower=0))


def reference(family, point, rows=slice(None)):
    model = dense.dense(family, DATA, point).of_rows(rows)
    return dense.laplace(model, DATA.y.to_numpy()[rows])


@pytest.mark.parametrize("name", TERMS)
def test_it_is_exact_without_censoring(name):
    family, likelihood = by_laplace(bt.Linear(f"latent ~ {TERMS[name]}", DATA))
    points = np.array([dense.some_point(family, seed) for seed in range(3)])
    exact = [dense.gaussian(dense.dense(family, DATA, point), DATA.latent) for point in points]
    np.testing.assert_allclose(likelihood.total(points), exact, rtol=0, atol=1e-8)
    assert likelihood.corrected() is likelihood


@pytest.mark.parametrize("name", TERMS)
def test_its_value_is_that_of_dense_matrices(name):
    family, likelihood = censored(name)
    points = np.array([dense.some_point(family, seed) for seed in range(3)])
    expected = [reference(family, point) for point in points]
    np.testing.assert_allclose(likelihood.total(points), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["crossed", "smooth"])
def test_its_gradient_and_hessian_are_those_of_the_dense_value(name):
    family, likelihood = censored(name)
    point = dense.some_point(family)
    value, gradient, hessian = likelihood.derivatives(point)

    def function(at):
        return reference(family, at)

    assert value == pytest.approx(function(point), abs=1e-6)
    np.testing.assert_allclose(gradient, dense.gradient(function, point), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(hessian, dense.hessian(function, point), rtol=1e-3, atol=5e-3)


def test_each_group_has_the_value_and_score_of_its_own_rows():
    family, likelihood = censored("slopes")
    point = dense.some_point(family)
    np.testing.assert_array_equal(likelihood.units, DATA.id)

    def by_group(at):
        model = dense.dense(family, DATA, at)
        groups = DATA.groupby("id").indices.values()
        return np.array([dense.laplace(model.of_rows(g), DATA.y.to_numpy()[g]) for g in groups])

    some = np.array([1, 4, 11])
    values = likelihood.pointwise_for(some, point[None])[:, 0]
    np.testing.assert_allclose(values, by_group(point)[some], rtol=0, atol=1e-6)
    expected = dense.gradient(by_group, point)
    np.testing.assert_allclose(likelihood.scores(point), expected, rtol=1e-4, atol=1e-4)


def test_a_smooth_has_the_conditional_normal_of_a_linear_model():
    family, likelihood = by_laplace(bt.Linear("latent ~ x + s(v)", DATA))
    point = dense.some_point(family)
    size = len(point)

    def conditional(at):
        mean, loadings, sigma = dense.dense(family, DATA, at)
        sd = dense.parameters(family, at)["s(v):sd"]
        covariance = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ loadings / sigma**2)
        u = covariance @ loadings.T @ (DATA.latent.to_numpy() - mean) / sigma**2
        return sd * u, sd**2 * covariance

    root = 0.1 * np.tril(np.ones((size, size)))
    estimate, joint_root = likelihood.with_coefficients(point, root)
    mean, covariance = conditional(point)
    carried = dense.gradient(lambda at: conditional(at)[0], point) @ root
    joint = joint_root @ joint_root.T
    np.testing.assert_allclose(estimate[size:], mean, atol=1e-8)
    np.testing.assert_allclose(joint[size:, size:], covariance + carried @ carried.T, atol=1e-6)
    np.testing.assert_allclose(joint[size:, :size], carried @ root.T, atol=1e-6)


# Small groups under heavy censoring, where Laplace's method is biased.
TINY = dense.simulate(groups=12, items=2, size=3, shift=-0.5, seed=1)


@cache
def tiny_family():
    return bt.Tobit("y ~ x + (1 | id) + (1 | item)", TINY, lower=0).family


def brute_force(point):
    """The trapezoid rule over both items' effects, and within that over each group's."""
    values = dense.parameters(tiny_family(), point)
    grid, step = np.linspace(-6, 6, 61, retstep=True)
    log_weights = np.log(step) - grid**2 / 2 - np.log(2 * np.pi) / 2
    effects = np.add.outer(
        values["item:sd(Intercept)"] * grid, values["id:sd(Intercept)"] * grid
    )  # the item's x the group's
    total = np.add.outer(log_weights, log_weights)
    for _, rows in TINY.groupby("id"):
        by_item = np.zeros((2, len(grid), len(grid)))
        for y, x, item in zip(rows.y, rows.x, rows["item"], strict=True):
            location = values["Intercept"] + values["x"] * x + effects
            by_item[item] += dense.tobit_rows(y, location, values["sigma"])
        total += np.log(np.exp(by_item[0] + log_weights) @ np.exp(by_item[1]).T + 1e-300)
    return special.logsumexp(total)


def importance_tolerance(corrected, point):
    """Four Monte Carlo errors of the log of a mean of 64 independent pairs of weights."""
    return 4 * np.sqrt((1 / corrected.effective_share(point) - 1) / 64)


def test_the_correction_agrees_with_brute_force():
    family = tiny_family()
    values = {"Intercept": -0.5, "x": 0.8, "sigma": 0.7}
    values |= {"id:sd(Intercept)": 1.5, "item:sd(Intercept)": 0.4}
    natural = np.array([values[name] for name in family.layout.names])
    point = family.layout.points(family.layout.from_natural(natural))
    corrected = family.likelihood.corrected()
    exact = brute_force(point)
    tolerance = importance_tolerance(corrected, point)
    assert corrected.total(point[None])[0] == pytest.approx(exact, abs=tolerance)
    assert abs(family.likelihood.total(point[None])[0] - exact) > 2 * tolerance


def test_a_restricted_maximum_is_corrected_too():
    family = tiny_family()
    layout = family.layout
    fixed = np.isin(layout.names, ["sigma", "item:sd(Intercept)"])
    start = layout.start.copy()
    start[layout.position("sigma")] = np.log(0.7)
    start[layout.position("item:sd(Intercept)")] = np.log(0.2)
    best = maximise(family, fixed=fixed, start=start)
    point = best.optimum.point
    np.testing.assert_array_equal(point[fixed], start[fixed])
    exact = brute_force(point)
    tolerance = importance_tolerance(best.likelihood, point)
    assert best.optimum.value == pytest.approx(exact, abs=tolerance)
    assert abs(family.likelihood.total(point[None])[0] - exact) > 2 * tolerance
    # Newton's step to the true maximum, squared and in standard errors.
    gradient = dense.gradient(brute_force, point)[~fixed]
    curvature = best.optimum.curvature[np.ix_(~fixed, ~fixed)]
    assert gradient @ np.linalg.solve(curvature, gradient) < 0.05**2
