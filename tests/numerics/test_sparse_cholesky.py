"""The sparse Cholesky factor against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from bayestobit.numerics import sparse_cholesky
from bayestobit.numerics.sparse_cholesky import SparseCholesky

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32 - 1)


def crossed(rng, levels, rows):
    """The pattern of the cross products of several factors' dummies."""
    dummies = np.hstack([np.eye(count)[rng.integers(count, size=rows)] for count in levels])
    return dummies.T @ dummies > 0


def arrow(blocks, block_size, border):
    """Diagonal blocks, followed by `border` full rows and columns."""
    inner = blocks * block_size
    pattern = np.ones((inner + border, inner + border), dtype=bool)
    pattern[:inner, :inner] = np.kron(np.eye(blocks), np.ones((block_size, block_size)))
    return pattern


def positive_definite(rng, pattern):
    """A random matrix with that pattern and a dominant diagonal."""
    below = np.tril(rng.uniform(-1, 1, pattern.shape) * pattern, -1)
    matrix = below + below.T
    return matrix + np.diag(np.abs(matrix).sum(axis=1) + rng.uniform(0.1, 2, len(matrix)))


def assert_as_dense(rng, pattern, count):
    matrices = [positive_definite(rng, pattern) for _ in range(count)]
    cholesky = SparseCholesky(sparse.csr_array(pattern.astype(float)))
    values = np.column_stack([cholesky.values_of(sparse.csr_array(m)) for m in matrices])
    log_determinants = cholesky.factorise(values)
    x = rng.standard_normal((len(pattern), count))
    forward = cholesky.forward(values, x.copy())
    backward = cholesky.backward(values, x.copy())
    for k, matrix in enumerate(matrices):
        factor = np.linalg.cholesky(matrix)
        rows, columns = np.nonzero(factor)
        assert cholesky.entries == len(rows)
        stored = values[cholesky.position(rows, columns), k]
        np.testing.assert_allclose(stored, factor[rows, columns], atol=1e-12)
        assert 2 * log_determinants[k] == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-11)
        np.testing.assert_allclose(forward[:, k], np.linalg.solve(factor, x[:, k]), atol=1e-12)
        np.testing.assert_allclose(backward[:, k], np.linalg.solve(factor.T, x[:, k]), atol=1e-12)


@quick
@given(
    seed=seeds,
    levels=st.lists(st.integers(1, 15), min_size=1, max_size=3),
    rows=st.integers(1, 60),
    count=st.integers(1, 5),
)
def test_crossed_factors(seed, levels, rows, count):
    rng = np.random.default_rng(seed)
    assert_as_dense(rng, crossed(rng, levels, rows), count)


@quick
@given(seed=seeds, blocks=st.integers(1, 12), size=st.integers(1, 3), border=st.integers(0, 3))
def test_an_arrow_in_either_direction(seed, blocks, size, border):
    rng = np.random.default_rng(seed)
    pattern = arrow(blocks, size, border)
    assert_as_dense(rng, pattern, count=2)
    assert_as_dense(rng, pattern[::-1, ::-1], count=2)  # the border first, which fills everything


def test_positions_run_down_the_columns_and_are_symmetric():
    cholesky = SparseCholesky(sparse.csr_array(arrow(3, 1, 1).astype(float)))
    rows = np.array([0, 3, 1, 3, 2, 3, 3])
    columns = np.array([0, 0, 1, 1, 2, 2, 3])
    assert cholesky.position(rows, columns).tolist() == list(range(7))
    assert cholesky.position(columns, rows).tolist() == list(range(7))
    assert cholesky.diagonal.tolist() == [0, 2, 4, 6]


def test_positions_do_not_overflow_narrow_indices():
    cholesky = SparseCholesky(sparse.eye_array(50_000))
    last = np.array([49_999], dtype=np.int32)
    assert cholesky.position(last, last).tolist() == [49_999]


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(sparse_cholesky, "MOST_ENTRIES", 1000)
    pattern = arrow(199, 1, 1).astype(float)
    assert SparseCholesky(sparse.csr_array(pattern)).entries == 399
    with pytest.raises(ValueError, match="need more than 1,000 entries"):
        SparseCholesky(sparse.csr_array(pattern[::-1, ::-1]))
