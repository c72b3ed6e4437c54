"""The bootstrap that starts from a Newton step finds what the thorough one does."""

import numpy as np
import pytest

import bayestobit as bt
from bayestobit.clad import powell


@pytest.mark.stochastic
@pytest.mark.slow
def test_the_bootstrap_of_many_rows_gives_the_same_errors(monkeypatch):
    x, e = np.random.default_rng(0).standard_normal((2, 8000))
    model = bt.CLAD("y ~ x", {"x": x, "y": (0.5 + x + e).clip(0)}, lower=0)
    quick = model.mle(replications=40).summary().std_error
    used = []
    monkeypatch.setattr(
        powell, "_bootstrap_of_many", lambda *given: used.append(1) or powell._bootstrap(*given)
    )
    thorough = model.mle(replications=40).summary().std_error
    assert used
    # Both have the same resamples, so no part of this is Monte Carlo error.
    np.testing.assert_allclose(quick, thorough, rtol=0.05)
