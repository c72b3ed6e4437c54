"""The horseshoe's global scale is in proportion to sigma (Piironen and Vehtari, 2017)."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.priors.drawing import draw_theta

WIDE = pd.DataFrame(np.random.default_rng(0).standard_normal((100, 21))).add_prefix("x")


def model(noise, **options):
    data = WIDE.assign(y=(2 * WIDE.x0 + noise * WIDE.x20).clip(-1)).drop(columns="x20")
    priors = {
        "coefficients": bt.Horseshoe(nonzero=3),
        "sigma": bt.Prior("LogNormal", mu=np.log(noise), sigma=1e-3),
    }
    return bt.Tobit("y ~ .", data, lower=-1, priors=priors, **options)


@pytest.mark.parametrize("noise", [0.1, 1.0])
@pytest.mark.stochastic
def test_the_prior_of_a_slope(noise):
    """Near zero the slab does not matter, and a slope is a normal times two half-Cauchys."""
    rng, built = np.random.default_rng(0), model(noise)
    scale = 3 / 17 * noise / np.sqrt(100) / WIDE.x1.std(ddof=0)
    expected = np.abs(rng.standard_normal(200_000) * rng.standard_cauchy((2, 200_000)).prod(axis=0))
    ours = draw_theta(built.prior, rng, 4000, built.family.blocks)[:, 2]
    theirs = pm.draw(built.to_pymc()["beta"], 300, random_seed=1)[:, 2]
    for draws in (ours, theirs):
        below = int((np.abs(draws) < scale * np.median(expected)).sum())
        assert stats.binomtest(below, len(draws)).pvalue > 1e-4
