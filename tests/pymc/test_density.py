"""Every model in PyMC has the package's own density, and PyMC can work with it."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

from bayestobit.blocks.collection import Blocks
from bayestobit.numerics.newton import Optimum
from bayestobit.pymc.model import build
from tests import zoo

pytestmark = pytest.mark.parametrize("name", zoo.EVERY_MODEL)


def given_effects(family, point, values, rng):
    """The joint log density with random effects, whose values are added to `values`."""
    constants, total, extra = family.layout.constants(point[None]), 0, []
    for smooth in family.blocks.in_theta:
        law = stats.norm(0, smooth.root(constants).ravel())
        values[smooth.variable_names[0]] = drawn = law.rvs(random_state=rng)
        total, extra = total + law.logpdf(drawn).sum(), [*extra, drawn]
    for factor in family.blocks.by_grouping.values():
        root = factor.uncentring @ factor.root(constants)[0, ..., 0]
        drawn = root @ rng.standard_normal((factor.width, factor.level_count))
        values |= dict(zip(factor.variable_names, drawn, strict=True))
        total += stats.multivariate_normal(cov=root @ root.T).logpdf(drawn.T).sum()
        extra += list(drawn)
    rows = family.integrating(family.equations.given_effects(family.groupings), Blocks())
    return total + rows.total(np.hstack([point, *extra])[None])[0]


def log_prior_of_free_variables(model, point):
    """The prior on the scales that PyMC has. Unlike the package, it normalises LKJ priors."""
    layout = model.family.layout
    stated, log_jacobian = model.prior.restated(point[None].copy())
    total = model.prior.log_density(point[None])[0] - log_jacobian[0]
    total -= sum(np.sum(p.link.log_slope(stated[0, at])) for p, at in layout)
    for matrix in model.prior.lkj_matrices():
        plain = stated[:, matrix.positions]
        steps = 1e-5 * np.eye(plain.size)
        changes = matrix.partial_shares(plain + steps) - matrix.partial_shares(plain - steps)
        total -= np.linalg.slogdet(changes / 2e-5 * np.cosh(plain.T) ** 2).logabsdet
        # The volume of all correlation matrices (Joe, 2006), in that of the cube.
        j = np.arange(1, matrix.covariance.size)
        total -= np.sum(j * ((j - 1) * np.log(2) + special.betaln((j + 1) / 2, (j + 1) / 2)))
    return total


def test_pymc_has_the_same_density(name):
    assert_same_density(zoo.model(name), [zoo.somewhere(name, seed) for seed in (1, 2)])


def assert_same_density(model, points):
    rng = np.random.default_rng(0)
    family = model.family
    pymc_model = remove_value_transforms(model.to_pymc())
    logp = pymc_model.compile_logp(mode="FAST_COMPILE")
    free = {variable.name for variable in pymc_model.free_RVs}
    for point in points:
        values = build(family, model.prior, Optimum(point, 0, np.eye(len(point)), True))[1]
        if family.blocks:
            ours = given_effects(family, point, values, rng)
        else:
            ours = family.likelihood.total(point[None])[0]
        ours += log_prior_of_free_variables(model, point)
        assert logp({key: values[key] for key in free}) == pytest.approx(ours, abs=1e-7)


@pytest.mark.filterwarnings("ignore::bayestobit.BayesTobitWarning")
@pytest.mark.slow
def test_pymc_simulates_and_differentiates(name):
    # Uncompiled, PyTensor evaluates some gradients row by row.
    pymc_model = zoo.build(name, zoo.simulate(60)).to_pymc()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert np.isfinite(pymc_model.compile_dlogp()(pymc_model.initial_point())).all()
        for variable, drawn in zip(
            pymc_model.observed_RVs, pm.draw(pymc_model.observed_RVs, random_seed=1), strict=True
        ):
            assert drawn.shape == pymc_model.rvs_to_values[variable].data.shape
