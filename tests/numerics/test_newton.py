"""Newton's method against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize

from bayestobit.numerics.newton import inverse_root, maximise
from bayestobit.numerics.olsen import Olsen, ScaledEquation

PRECISION = np.array([[4.0, 1.5, -1.0], [1.5, 2.0, 0.5], [-1.0, 0.5, 3.0]])
MODE = np.array([1.0, -2.0, 0.5])


def quadratic(point):
    gradient = PRECISION @ (MODE - point)
    return gradient @ (point - MODE) / 2, gradient, -PRECISION


def rosenbrock(point):
    return -optimize.rosen(point), -optimize.rosen_der(point), -optimize.rosen_hess(point)


def test_one_step_solves_a_quadratic():
    optimum = maximise(quadratic, np.full(3, 50.0), steps=2)
    assert optimum.converged
    np.testing.assert_allclose(optimum.point, MODE, atol=1e-12)
    np.testing.assert_array_equal(optimum.curvature, PRECISION)


@pytest.mark.parametrize("start", [(-1.2, 1.0), (0.0, 3.0)])  # the second Hessian is indefinite
def test_rosenbrocks_valley(start):
    optimum = maximise(rosenbrock, np.array(start))
    assert optimum.converged
    np.testing.assert_allclose(optimum.point, 1, atol=1e-6)


def test_steps_that_overshoot_are_shortened():
    def hyperbola(x):  # full Newton steps diverge from beyond 1
        root = np.hypot(1, x)
        return -root[0], -x / root, np.diag(-(root**-3))

    optimum = maximise(hyperbola, np.array([10.0]))
    assert optimum.converged and optimum.point == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("start", [(0.0, 0.0, 0.0), (9.0, -9.0, 9.0), (-5.0, 5.0, -5.0)])
def test_bounds_give_the_constrained_maximum(start):
    bounds = np.array([-np.inf, -1.0, -4.0]), np.array([0.25, np.inf, 4.0])
    root = np.linalg.cholesky(PRECISION).T
    expected = optimize.lsq_linear(root, root @ MODE, bounds, method="bvls")
    assert expected.active_mask.tolist() == [1, -1, 0]
    optimum = maximise(quadratic, np.array(start), bounds=bounds)
    assert optimum.converged
    np.testing.assert_allclose(optimum.point, expected.x, atol=1e-9)


def test_fixed_coordinates_give_the_conditional_mode():
    covariance = np.linalg.inv(PRECISION)
    expected = MODE + covariance[1] / covariance[1, 1] * (3 - MODE[1])
    optimum = maximise(quadratic, np.full(3, 3.0), fixed=np.array([False, True, False]))
    assert optimum.converged and optimum.point[1] == 3
    np.testing.assert_allclose(optimum.point, expected, atol=1e-12)


def test_olsens_coordinates_reach_a_normal_fit_from_afar():
    y = np.array([1.0, 2.0, 4.0, 9.0])

    def loglik(point):
        precision = np.exp(-2 * point[1])
        total = precision * (y - point[0]).sum()
        squares = precision * ((y - point[0]) ** 2).sum()
        hessian = -np.array([[len(y) * precision, 2 * total], [2 * total, 2 * squares]])
        return -len(y) * point[1] - squares / 2, np.array([total, squares - len(y)]), hessian

    olsen = Olsen((ScaledEquation(slice(0, 1), 1, power=1),))
    optimum = maximise(loglik, np.array([300.0, 1.0]), olsen, steps=7)
    assert optimum.converged
    np.testing.assert_allclose(optimum.point, [y.mean(), np.log(y.std())], atol=1e-6)


def test_an_unfinished_search_is_not_converged():
    start = np.array([-1.2, 1.0])
    assert not maximise(rosenbrock, start, steps=2).converged
    assert not maximise(lambda x: (np.nan, np.zeros(2), -np.eye(2)), start).converged
    stopped = maximise(rosenbrock, start, arrived=lambda point: point[0] > 0)
    assert not stopped.converged and 0 < stopped.point[0] < 0.9


def test_inverse_root_of_badly_scaled_and_indefinite_matrices():
    scales = np.outer([1e-9, 1.0, 1e9], [1e-9, 1.0, 1e9])
    root = inverse_root(PRECISION * scales)
    np.testing.assert_allclose(root @ root.T * scales, np.linalg.inv(PRECISION), rtol=1e-12)
    root = inverse_root(np.diag([4.0, -25.0]))
    np.testing.assert_allclose(root @ root.T, np.diag([1 / 4, 1 / 25]))
