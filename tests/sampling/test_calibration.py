"""Simulation-based calibration, and proof that it notices a posterior that is broken on purpose.

A few models stand for each way to sample. `python -m benchmarks.calibration` runs every model,
and `test_importance_sampling.py` holds the others to their exact posteriors.
"""

import numpy as np
import pytest

from tests import calibration
from tests import monte_carlo as mc

pytestmark = [pytest.mark.stochastic, pytest.mark.slow]

LIMIT = 3.7  # of |z|; a right sampler passes it in all but one in 5,000 statistics


def assert_uniform(ranks, engines):
    assert set(engines) == {"fast"}
    assert calibration.uniformity(ranks) > 0.001
    assert calibration.worst_score(ranks) < LIMIT


@pytest.mark.parametrize(("name", "replications"), [("panel_tobit", 30), ("smooth", 40)])
def test_ranks_are_uniform(name, replications):
    assert_uniform(*calibration.zoo_ranks(name, replications, rows=90))


@pytest.mark.parametrize("name", ["heckman", "hurdle", "tobit_scale"])
def test_ranks_are_uniform_unless_the_posterior_is_too_wide(name):
    ranks, engines, wide = calibration.zoo_ranks(name, 50, rows=90, faults=[lambda z: 1.5 * z])
    assert_uniform(ranks, engines)
    assert calibration.worst_score(wide) > LIMIT


def test_small_tobit_ranks_are_uniform_unless_one_parameter_is_distorted():
    """Few rows, so that a Jacobian matters, and many data sets."""
    faults = [lambda z: z * [1, 1.3, 1, 1], lambda z: z + np.array([0, 0.3, 0, 0])]
    ranks, _, wide, shifted = calibration.tobit_ranks(12, 0.3, 400, faults=faults)
    assert calibration.worst_score(ranks) < LIMIT
    assert calibration.worst_score(wide) > LIMIT
    assert calibration.worst_score(shifted) > LIMIT


def test_ranks_are_uniform_under_heavy_censoring():
    assert calibration.worst_score(calibration.tobit_ranks(100, 0.9, 100)[0]) < LIMIT


def test_effect_intervals_cover():
    low, high = mc.binomial_bounds(0.95, 300, count=3)
    for share in calibration.coverage(100, 0.6, 300)["posterior"]:
        assert low <= share <= high < 1
