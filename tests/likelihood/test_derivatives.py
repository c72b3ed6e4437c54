"""Every model's gradient, Hessian and scores, against differences of its log-likelihood."""

import numpy as np
import pytest

from bayestobit.likelihood.marginal.laplace import LaplaceLikelihood
from tests import zoo

pytestmark = pytest.mark.parametrize("name", zoo.EVERY_MODEL)


def test_derivatives(name):
    point = zoo.somewhere(name)
    likelihood = zoo.model(name).family.likelihood.tuned(point[None], 1e-11)
    if isinstance(likelihood, LaplaceLikelihood):
        pytest.skip("its scores are differences themselves; see test_laplace_gradient.py")
    value, gradient, hessian = likelihood.derivatives(point)
    steps = 1e-4 * np.eye(len(point))
    if name == "clad":  # its derivatives are those of the smoothed loss
        numeric = [
            likelihood.derivatives(point + h)[0] - likelihood.derivatives(point - h)[0]
            for h in steps
        ]
        np.testing.assert_allclose(gradient, np.array(numeric) / 2e-4, rtol=1e-4, atol=1e-3)
        return
    assert likelihood.total(point[None])[0] == pytest.approx(value, abs=1e-6)
    numeric = (likelihood.total(point + steps) - likelihood.total(point - steps)) / 2e-4
    np.testing.assert_allclose(gradient, numeric, rtol=1e-5, atol=1e-4)
    numeric = [
        likelihood.derivatives(point + h)[1] - likelihood.derivatives(point - h)[1] for h in steps
    ]
    np.testing.assert_allclose(hessian, np.array(numeric) / 2e-4, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(likelihood.weights @ likelihood.scores(point), gradient, atol=1e-8)
    pointwise = sum(
        likelihood.weights[at] @ block for at, block in likelihood.pointwise(point[None])
    )
    assert pointwise[0] == pytest.approx(value, abs=1e-6)
