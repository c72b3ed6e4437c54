"""Olsen's coordinates against their definition and finite differences."""

import numpy as np
import pytest

from bayestobit.numerics.olsen import Olsen, ScaledEquation

# Two equations, and a last coordinate that belongs to neither.
OLSEN = Olsen((ScaledEquation(slice(0, 2), 3, power=1), ScaledEquation(slice(2, 3), 4, power=2)))
CENTRE = np.array([1.0, -2.0, 0.5, 0.3, -0.7, 4.0])
STEPS = np.random.default_rng(0).uniform(-0.4, 0.4, (4, 6))


def reached(step):
    return OLSEN.move(CENTRE, step)[0]


def jacobian_by_differences(function, at, h=1e-5):
    moves = h * np.eye(len(at))
    return np.column_stack([function(at + move) - function(at - move) for move in moves]) / (2 * h)


def test_straight_steps_are_straight_in_beta_over_sigma():
    points = reached(np.outer([0, 0.5, 1], STEPS[0]))
    first = np.column_stack([points[:, :2], np.ones(3)]) / np.exp(points[:, [3]])
    second = np.column_stack([points[:, 2], np.ones(3)]) / np.exp(2 * points[:, [4]])
    for start, middle, end in (first, second):
        np.testing.assert_allclose(middle, (start + end) / 2)


@pytest.mark.parametrize("step", STEPS)
def test_locating_undoes_moving(step):
    point = reached(step)
    located, jacobian = OLSEN.locate(CENTRE, point)
    np.testing.assert_allclose(located, step, atol=1e-14)
    expected = jacobian_by_differences(lambda x: OLSEN.locate(CENTRE, x)[0], point)
    np.testing.assert_allclose(jacobian, expected, atol=1e-8)


def test_the_log_jacobian_and_its_gradient():
    points, log_jacobians = OLSEN.move(CENTRE, STEPS)
    expected = [np.linalg.slogdet(jacobian_by_differences(reached, step))[1] for step in STEPS]
    np.testing.assert_allclose(log_jacobians, expected, atol=1e-7)
    np.testing.assert_allclose((points - CENTRE) @ OLSEN.tilt(6), expected, atol=1e-7)


def test_the_hessian_is_that_of_the_composed_function():
    direction = STEPS[1]

    def function(step):
        return np.exp([direction @ (reached(step) - CENTRE)])

    def gradient(step):
        return jacobian_by_differences(function, step, 1e-4)[0]

    expected = jacobian_by_differences(gradient, np.zeros(6), 1e-4)
    hessian = OLSEN.hessian(direction, np.outer(direction, direction))
    np.testing.assert_allclose(hessian, expected, atol=1e-6)


def test_a_step_past_an_infinite_sigma_reaches_no_point():
    point, log_jacobian = OLSEN.move(CENTRE, np.array([0, 0, 0, 0, 0.5, 0]))
    assert np.isnan(point).tolist() == [False, False, True, False, True, False]
    assert np.isnan(log_jacobian)
