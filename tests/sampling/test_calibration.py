"""Simulation-based calibration, and proof that it notices a posterior that is broken on purpose."""

import numpy as np
import pytest

import bayestobit as bt
from bayestobit.numerics.olsen import Olsen
from bayestobit.priors.joint import JointPrior
from tests import calibration, zoo
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic

SLOW = {
    "panel_everything",
    "panel_heckman",
    "panel_hurdle",
    "crossed",
    "truncated_t",
}  # benchmarks/calibration.py has these too
LIMIT = 3.7  # of |z|; a right sampler passes it in all but one in 5,000 statistics


def small_tobit():
    """Few rows, so that a Jacobian matters, and many data sets."""
    return calibration.tobit_ranks(12, 0.3, 400)[0]


def of_zoo(name):
    return calibration.zoo_ranks(name, 30 if zoo.model(name).family.factors else 50, rows=90)


@pytest.mark.parametrize(
    "name", [name for name in zoo.MODELS if name not in SLOW and name in calibration.SIMULATED]
)
def test_ranks_are_uniform(name):
    ranks, engines = of_zoo(name)
    assert set(engines) == {"fast"}
    assert calibration.uniformity(ranks) > 0.001
    assert calibration.worst_score(ranks) < LIMIT


@pytest.mark.parametrize("ranks", [small_tobit, lambda: calibration.tobit_ranks(100, 0.9, 250)[0]])
def test_small_tobit_ranks_are_uniform(ranks):
    assert calibration.worst_score(ranks()) < LIMIT


def distort(monkeypatch, change):
    def distorted(self, model, natural, *others):
        layout = model.family.layout
        theta = layout.from_natural(natural)
        centre, sd = theta.mean(axis=(0, 1)), theta.std(axis=(0, 1))
        init(self, model, layout.natural(centre + sd * change((theta - centre) / sd)), *others)

    init = bt.Posterior.__init__
    monkeypatch.setattr(bt.Posterior, "__init__", distorted)


@pytest.mark.parametrize(
    "change",
    [lambda z: z * [1, 1.3, 1, 1], lambda z: z + np.array([0, 0.3, 0, 0])],
    ids=["wide", "shifted"],
)
def test_it_notices_one_distorted_parameter(change, monkeypatch):
    distort(monkeypatch, change)
    assert calibration.worst_score(small_tobit()) > LIMIT


@pytest.mark.parametrize("name", ["heckman", "hurdle", "tobit_scale"])
def test_it_notices_another_model_that_is_too_wide(name, monkeypatch):
    distort(monkeypatch, lambda z: 1.3 * z)
    assert calibration.worst_score(of_zoo(name)[0]) > LIMIT


def test_it_notices_a_dropped_jacobian_of_the_chart(monkeypatch):
    def move(*arguments):
        points, log_jacobian = right(*arguments)
        return points, 0 * log_jacobian

    right = Olsen.move
    monkeypatch.setattr(Olsen, "move", move)
    assert calibration.worst_score(small_tobit()) > LIMIT


def test_it_notices_a_dropped_jacobian_of_log_sigma(monkeypatch):
    right = JointPrior.log_density
    monkeypatch.setattr(
        JointPrior, "log_density", lambda self, points: right(self, points) - points[:, -1]
    )
    assert calibration.worst_score(small_tobit()) > LIMIT


def test_effect_intervals_cover():
    low, high = mc.binomial_bounds(0.95, 300, count=3)
    for share in calibration.coverage(100, 0.6, 300)["posterior"]:
        assert low <= share <= high < 1
