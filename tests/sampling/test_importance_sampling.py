"""Each model's draws, against importance sampling from its log density.

`tests/pymc/test_density.py` holds that density to PyMC's, so this does the work of a run of NUTS.
"""

import numpy as np
import pytest
from scipy import special, stats

from tests import calibration, zoo
from tests import monte_carlo as mc

pytestmark = pytest.mark.stochastic

# Their likelihoods are approximate, or take seconds for so many points.
LEFT_OUT = {"slopes", "crossed", "smooth", "panel_hurdle", "panel_everything", "panel_heckman"}
PROBS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
PROPOSALS = 4000


def exact_mass_below(model, points, cuts):
    """Of each coordinate, for cuts that are coordinates x probs. `points` place the proposal."""
    proposal = stats.multivariate_t(points.mean(axis=0), np.cov(points.T), df=8)
    proposed = proposal.rvs(PROPOSALS, random_state=0)
    likelihood = model.family.likelihood.accurate_at(points)
    log_density = likelihood.total(proposed) + model.prior.log_density(proposed)
    weights = special.softmax(log_density - proposal.logpdf(proposed))
    assert 1 / np.sum(weights**2) > PROPOSALS / 10
    below = proposed[..., None] < cuts
    mass = np.tensordot(weights, below, 1)
    return mc.Estimate(mass, np.sqrt(np.tensordot(weights**2, (below - mass) ** 2, 1)))


def assert_exact(model, theta):
    points = model.family.layout.points(theta)
    cuts = np.quantile(points, PROBS, axis=0).T
    below = points.reshape(4, -1, len(cuts), 1) < cuts
    mc.assert_agree(mc.share(below, PROBS), exact_mass_below(model, points, cuts))


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in LEFT_OUT])
def test_the_draws_have_the_exact_quantiles(name):
    assert_exact(zoo.model(name), zoo.unadjusted_fit(name).uncertainty.theta)


@pytest.mark.parametrize(
    "fault",
    [lambda z: z * [1, 1.3, 1, 1, 1], lambda z: z + np.array([0, 0.3, 0, 0, 0])],
    ids=["wide", "shifted"],
)
@pytest.mark.parametrize("name", ["truncated", "tobit_logged"])
def test_it_notices_one_distorted_parameter(name, fault):
    theta = calibration.distorted(zoo.fit(name).uncertainty.theta, fault)
    with pytest.raises(AssertionError, match="gap="):
        assert_exact(zoo.model(name), theta)
