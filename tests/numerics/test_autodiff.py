"""Automatic derivatives against differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.distributions import LOGISTIC, NORMAL
from bayestobit.numerics.student import StudentT

FUNCTIONS = {
    **{
        f.__name__ + str(i): lambda a, b, f=f: f(a * b)
        for i, f in enumerate([ad.exp, ad.expm1, ad.log, ad.log1p])
    },
    **{
        f"unary {i}": lambda a, b, f=f: f(a / b) * a
        for i, f in enumerate([ad.sqrt, ad.square, ad.cosh, ad.tanh, ad.log_gamma])
    },
    "arithmetic": lambda a, b: (2.0 - a) * (3.0 / b) - a * a + (-b),
    "normal": lambda a, b: NORMAL.log_cdf(a - b * 3.0) + NORMAL.excess(a * b),
    "logistic": lambda a, b: LOGISTIC.mean_between(-a, b) * LOGISTIC.log_between(-a, b),
    "t": lambda a, b: StudentT(b + 1.0).log_cdf(a - 2.0) + StudentT(b + 1.0).excess(a),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(a=st.floats(0.5, 2), b=st.floats(0.5, 2))
def test_jets_equal_differences(name, a, b):
    function, h = FUNCTIONS[name], 1e-3
    dual = function(ad.seed("a", np.array([a]), 2), ad.seed("b", np.array([b]), 2))
    steps = h * np.arange(-1, 2)
    grid = function(np.repeat(a + steps, 3), np.tile(b + steps, 3)).reshape(3, 3)
    first, second, middle = np.array([-0.5, 0, 0.5]) / h, np.array([1, -2, 1]) / h**2, np.eye(3)[1]
    expected = [
        first @ grid @ middle,
        middle @ grid @ first,
        second @ grid @ middle,
        first @ grid @ first,
        middle @ grid @ second,
    ]
    got = [
        dual.grad["a"],
        dual.grad["b"],
        *(dual.hess[pair] for pair in (("a", "a"), ("a", "b"), ("b", "b"))),
    ]
    np.testing.assert_allclose(np.hstack(got), expected, rtol=5e-4, atol=5e-4)
