"""Block-diagonal products and the latent vector's prior, against dense matrices."""

import numpy as np
import pytest
from scipy import linalg, sparse

import bayestobit as bt
from bayestobit.likelihood.latent import LatentVector
from bayestobit.numerics.block_diagonal import add_product, precision_from_root
from tests.likelihood import dense


def random_roots(squares, side, chains):
    """Lower-triangular with a positive diagonal (chains x squares x side x side)."""
    rng = np.random.default_rng(0)
    roots = np.tril(rng.standard_normal((chains, squares, side, side)))
    roots[..., range(side), range(side)] = rng.uniform(0.5, 2, (chains, squares, side))
    return roots


def chains_last(array):
    return np.ascontiguousarray(np.moveaxis(array, 0, -1))


@pytest.mark.parametrize("side", [1, 4])
def test_a_precision_is_the_inverse_of_its_roots_square(side):
    roots = random_roots(squares=2, side=side, chains=3)
    precision, log_diagonal = precision_from_root(chains_last(roots))
    np.testing.assert_allclose(precision, chains_last(np.linalg.inv(roots @ roots.mT)))
    diagonal = np.diagonal(roots, axis1=2, axis2=3).reshape(3, -1)
    np.testing.assert_allclose(log_diagonal, np.log(diagonal).T)


def test_a_product_repeats_the_squares_and_adds_to_what_is_there():
    matrices = random_roots(squares=2, side=3, chains=4)
    x, before = np.random.default_rng(1).standard_normal((2, 5 * 2 * 3, 4))
    after = before.copy()
    add_product(chains_last(matrices), x, after)
    for chain, squares in enumerate(matrices):
        whole = linalg.block_diag(*5 * list(squares))
        np.testing.assert_allclose(after[:, chain] - before[:, chain], whole @ x[:, chain])


def test_the_latent_prior_has_the_covariances_that_the_summary_shows():
    data = dense.simulate()
    family = bt.Tobit("y ~ x + s(v) + (1 | item) + (1 + v + x | id)", data, lower=0).family
    layout = family.layout
    latent = LatentVector(layout, family.terms, family.sample.weights, family.blocks, False)
    point = dense.some_point(family)
    values = dense.parameters(family, point)
    squares = []
    for block in latent.blocks:
        centring = np.linalg.inv(block.uncentring)
        covariance = centring @ dense.level_covariance(block, values) @ centring.T
        squares += block.level_count * [covariance]
    covariance = linalg.block_diag(*squares)
    precision = np.linalg.inv(covariance)

    prior = latent.prior(layout.constants(point[None]))
    assert prior.log_volume[0] == pytest.approx(np.linalg.slogdet(covariance).logabsdet / 2)
    x = np.random.default_rng(0).standard_normal((latent.size, 1))
    np.testing.assert_allclose(latent.precision_times(prior, x), precision @ x)
    entries = np.zeros((latent.cholesky.entries, 1))
    latent.add_precision(prior, entries)
    expected = latent.cholesky.values_of(sparse.coo_array(precision))
    np.testing.assert_allclose(entries[:, 0], expected, atol=1e-10)

    # Whatever the centring, the rows get the covariance that the formula's own columns give.
    design = latent.designs["location"].toarray()
    loadings = dense.dense(family, data, point).loadings
    np.testing.assert_allclose(design @ covariance @ design.T, loadings @ loadings.T, atol=1e-10)
