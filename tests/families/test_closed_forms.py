"""Closed forms and quick roots, each against a slow method that shares nothing with it."""

from operator import attrgetter, methodcaller

import numpy as np
import pytest
from scipy import integrate, special, stats

from bayestobit.data.limits import Window
from bayestobit.families.gamma import _GammaMeans
from bayestobit.families.selected_normal import SelectedNormal, quantile_of
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.bivariate import both_below
from tests import zoo


@pytest.mark.parametrize("strongest", [0.3, 0.55, 0.75, 0.85, 0.925, 0.97, 0.99, 0.9999])
def test_the_bivariate_normal_is_the_same_for_many_values_as_for_few(strongest):
    rng = np.random.default_rng(0)
    h, k = rng.normal(0, 2.5, (2, 100, 20))
    rho = np.linspace(0, strongest, 20) * rng.choice([-1, 1], (100, 1))
    row_by_row = [both_below(*row) for row in zip(h, k, rho, strict=True)]
    np.testing.assert_allclose(both_below(h, k, rho), row_by_row, rtol=0, atol=2e-15)


QUESTIONS = [
    *map(attrgetter, ["latent", "unconditional", "conditional"]),
    *map(attrgetter, ["probability", "prob_lower", "prob_upper"]),
    *(methodcaller("above", np.array([[c]]), False) for c in (-1.0, 0.7, 3.0)),
]


def _assert_as_by_quadrature(questions, limits):
    family = zoo.model("instrumented_binary").family
    stages = family.stages
    (key,) = stages.keys
    rng = np.random.default_rng(1)
    p = {
        "location": rng.normal(1, 4, (40, 3)),
        key: rng.normal(0, 2.5, (40, 3)),
        "scale": np.array([-0.2, 0.0, 0.3]),
        stages.rhos[0]: np.array([-0.7, 0.1, 0.6]),
    }
    p = {name: ad.seed(name, value, 2) for name, value in p.items()}
    p[f"{key} value"] = rng.integers(0, 2, (40, 1)) * 1.0
    window = Window(*(None if limit is None else np.full((40, 1), limit) for limit in limits))
    closed = family.means(p, window)
    mixed = stages._mixed_over_errors(family.latent, p, window)
    for question in questions:
        ours = question(closed)
        theirs = question(mixed)
        np.testing.assert_allclose(ad.value_of(ours), ad.value_of(theirs), rtol=1e-6)
        for name, slope in ad.gradient_of(ours).items():
            np.testing.assert_allclose(slope, theirs.grad[name], rtol=1e-5, atol=1e-6)
        for pair, curve in getattr(ours, "hess", {}).items():
            np.testing.assert_allclose(curve, theirs.hess[pair], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("limits", [(0.0, None), (None, 2.0), (0.0, 2.0)])
def test_means_given_a_probit_are_those_of_quadrature_even_in_far_tails(limits):
    _assert_as_by_quadrature(QUESTIONS, limits)


def test_so_is_a_quantile():
    _assert_as_by_quadrature([methodcaller("quantile", 0.1, True)], (0.0, None))


def _share_below(c, location, sd, probit, correlation):
    def density(z):
        selected = special.ndtr((probit + correlation * z) / np.sqrt(1 - correlation**2))
        return np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * selected

    end = np.clip((c - location) / sd, -9, 9)
    return integrate.quad(density, -9, end, epsabs=1e-13, epsrel=1e-12, limit=200)[0]


@pytest.mark.parametrize("q", [0.001, 0.3, 0.5, 0.95])
def test_the_quantile_of_two_regimes_that_may_lie_far_apart(q):
    rng = np.random.default_rng(2)
    probit = rng.normal(0, 2, 60)
    parts = [
        SelectedNormal(
            location=rng.normal(0, 6, 60),
            sd=rng.lognormal(0, 1, 60),
            probit=probit * sign,
            correlation=rng.uniform(-0.995, 0.995, 60),
        )
        for sign in (-1, 1)
    ]
    shares = [
        sum(_share_below(c, *(field[row] for field in part)) for part in parts)
        for row, c in enumerate(quantile_of(parts, q))
    ]
    np.testing.assert_allclose(shares, q, rtol=1e-8)


@pytest.mark.parametrize("shape", [0.01, 0.3, 2.0, 500.0])
def test_gamma_quantiles_of_many_rows_and_their_slopes(shape):
    rng = np.random.default_rng(3)
    shapes = shape * rng.lognormal(0, 0.1, 100)
    q = rng.uniform(0.01, 0.999, (150, 100))
    means = _GammaMeans({"location": 0.0, "shape": np.log(shapes)}, 0.0)
    quantile = means.quantile(ad.seed("q", q, 1), False)
    law = stats.gamma(shapes, scale=1 / shapes)
    np.testing.assert_allclose(quantile.value, law.ppf(q), rtol=1e-9)
    np.testing.assert_allclose(quantile.grad["q"], 1 / law.pdf(quantile.value), rtol=1e-9)
