"""The latent sampler's compiled loops, against automatic differentiation and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayestobit as bt
from bayestobit.numerics.sparse_cholesky import SparseCholesky
from bayestobit.sampling.latent import density as density_module
from bayestobit.sampling.latent.density import LatentDensity


def model(is_probit=False):
    """A floor, a ceiling, an offset and weights."""
    rng = np.random.default_rng(0)
    a, b = np.divmod(np.arange(60), 6)
    x, shift, noise = rng.standard_normal((3, 60))
    y = (x + shift + noise + rng.standard_normal(10)[a]).clip(-1, 1.5)
    data = pd.DataFrame({"y": y, "x": x, "shift": shift, "a": a, "b": b, "w": 1 + b % 3})
    formula = "y ~ x + offset(shift) + (1 + x | a) + (1 | b)"
    if is_probit:
        return bt.Probit(formula, data.assign(y=y > 0), weights=bt.Frequencies("w"))
    return bt.Tobit(formula, data, lower=-1, upper=1.5, weights=bt.Frequencies("w"))


def evaluated(tobit, spread):
    density = LatentDensity(tobit.family, tobit.prior, tobit.family.layout.start)
    coordinates = density.coordinates
    density.approximation.match([(coordinates.start_x, coordinates.start_h[:, None])])
    rng = np.random.default_rng(1)
    h = coordinates.start_h[:, None] + rng.normal(0, 0.3, (len(coordinates.keys), 5))
    z = rng.normal(0, spread, (density.latent.size, 5))
    return density.evaluate(density.given(h), z)


@pytest.mark.parametrize("spread", [1, 200], ids=["typical", "beyond the table"])
@pytest.mark.parametrize("is_probit", [False, True])
def test_faster_forms_agree_with_their_terms(spread, is_probit, monkeypatch):
    tobit = model(is_probit)
    fast = evaluated(tobit, spread)
    monkeypatch.setattr(density_module, "faster_form", lambda term, coordinates: None)
    slow = evaluated(tobit, spread)
    # The faster forms leave out a constant.
    np.testing.assert_allclose(np.diff(fast.log_density), np.diff(slow.log_density), rtol=1e-10)
    np.testing.assert_allclose(fast.force, slow.force, atol=1e-7 * spread)


def test_the_approximation_is_exact_for_normal_rows_with_correlated_errors():
    rng = np.random.default_rng(0)
    z, v, e = rng.standard_normal((3, 60))
    data = pd.DataFrame({"y": z + 2 * v + e, "w": z + v, "z": z, "id": np.arange(60) // 6})
    linear = bt.Linear("y ~ w + (1 | id)", data, endogenous="w ~ z")
    density = LatentDensity(linear.family, linear.prior, linear.family.layout.start)
    h = density.coordinates.start_h[:, None] + 0.5
    density.approximation.match([(density.coordinates.start_x, h)])
    noise = rng.standard_normal((density.latent.size, 1))
    np.testing.assert_allclose(density.evaluate(density.given(h), noise).force, 0, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_factors_of_crossings_with_a_few_empty_cells(scale):
    rng = np.random.default_rng(0)
    cells = rng.random((30, 7)) * (rng.random((30, 7)) < 0.95)
    matrix = scale * (np.block([[np.eye(30), cells], [cells.T, np.eye(7)]]) + 20 * np.eye(37))
    cholesky = SparseCholesky(sparse.csr_array(matrix))
    values = cholesky.values_of(sparse.csr_array(matrix))[:, None]
    (log_determinant,) = cholesky.factorise(values)
    expected = cholesky.values_of(sparse.csr_array(np.linalg.cholesky(matrix)))
    np.testing.assert_allclose(values[:, 0], expected, rtol=1e-10)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1] / 2, rel=1e-12)
