"""The map between a covariance's entries of theta and its Cholesky factor."""

import numpy as np
import pytest

from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import constant


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_cholesky_factor_gives_the_entries_of_theta_that_give_it_back(size):
    sds = [constant(f"sd {j}", "sigma_group", f"sd {j}") for j in range(size)]
    pairs = range(size * (size - 1) // 2)
    correlations = [constant(f"cor {j}", "correlation", f"cor {j}") for j in pairs]
    covariance = Covariance(sds, correlations, np.eye(size))
    columns = np.random.default_rng(0).normal(size=(5, size, size + 2))
    root = np.linalg.cholesky(columns @ columns.mT)

    values = covariance.from_root(root)

    assert values.shape == (5, len(covariance.predictors))
    np.testing.assert_allclose(covariance.matrix(values, False), root, atol=1e-12)
