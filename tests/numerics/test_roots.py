"""The root finder and bisection against known inverses."""

import numpy as np
import pytest
from scipy import special

from bayestobit.numerics.roots import bisect, rising_root

SHARES = np.array([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])


@pytest.mark.parametrize("guess", [0.0, -30.0, 1000.0])
def test_quantiles_from_near_and_far(guess):
    def gap(z):
        return special.log_ndtr(z) - np.log(SHARES)

    roots = rising_root(gap, np.array(guess), np.array(0.5), tolerance=0)
    np.testing.assert_allclose(roots, special.ndtri(SHARES), atol=1e-10)


def test_a_smooth_root_takes_few_calls():
    targets = np.array([0.5, 2.0, 2.5])
    calls = []

    def gap(x):
        calls.append(x)
        return np.exp(x) - targets

    np.testing.assert_allclose(rising_root(gap, np.zeros(3), np.ones(3)), np.log(targets))
    assert len(calls) <= 9


def test_a_jump_between_flat_stretches_is_found():
    jumps = np.array([-7.3, 0.1, 25.0])
    roots = rising_root(lambda x: np.where(x < jumps, -1e-3, 1.0), np.zeros(3), np.ones(3))
    np.testing.assert_allclose(roots, jumps, atol=1e-9)


def test_an_undefined_function_spoils_only_its_own_root():
    roots = rising_root(lambda x: x**3 - np.array([8, np.nan]), np.zeros(2), np.ones(2))
    np.testing.assert_allclose(roots, [2, np.nan])


def test_bisection_brackets_the_change_in_either_direction():
    inside, outside = bisect(lambda x: x * x < 2, np.zeros(2), np.array([8.0, -8.0]), 30)
    assert (inside**2 < 2).all() and (outside**2 > 2).all()
    assert (outside - inside).tolist() == [8 / 2**30, -8 / 2**30]


def test_bisection_without_a_change_runs_to_an_end():
    inside, outside = bisect(lambda x: np.array([True, False]), np.zeros(2), np.ones(2), 10)
    assert inside.tolist() == [1 - 2**-10, 0]
    assert outside.tolist() == [1, 2**-10]
