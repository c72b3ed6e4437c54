"""The Gibbs sampler's moves, against posteriors that are known by other means."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from bayestobit.numerics.compiled_random import new_seed, reseed
from bayestobit.numerics.truncated_normal import draw_between
from bayestobit.priors.drawing import draw_theta
from bayestobit.sampling import gibbs, latent
from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.gibbs.approximation import ApproximatedChains
from bayestobit.sampling.gibbs.augmentation import AugmentedChains
from bayestobit.sampling.gibbs.covariances import interweave
from bayestobit.sampling.run import Request
from tests import monte_carlo as mc
from tests import zoo

pytestmark = pytest.mark.stochastic

PROBS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def request():
    return Request(4, 1000, np.random.default_rng(1))


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-np.inf, 1.2),
        (-np.inf, -0.2),
        (0.3, np.inf),
        (2.0, np.inf),
        (40.0, np.inf),
        (-0.4, 0.9),
        (-2.0, 1.5),
        (1.0, 2.5),
        (-6.1, -6.0),
    ],
)
def test_truncated_normal_draws_follow_scipys_law(low, high):
    reseed(0)
    draws = [draw_between(low, high) for _ in range(4000)]
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > mc.FALSE_ALARM


@pytest.mark.parametrize("levels", [2, 7])
def test_without_data_a_covariance_keeps_its_default_prior(levels):
    """SDs are half-normal, and under LKJ(1) each of three correlations is beta(1.5, 1.5)."""
    rng, chains, widths = np.random.default_rng(0), 4000, np.array([1.0, 3.0, 0.2])
    roots = np.tile(np.diag(widths), (chains, 1, 1))
    for _ in range(15):
        values = rng.standard_normal((chains, levels, 3)) @ roots.mT
        no_data = (np.zeros_like(values), np.zeros((levels, 3, 3)))
        interweave(
            roots,
            values,
            *no_data,
            np.arange(3, dtype=np.uint32)[:, None],
            widths,
            np.ones(chains),
            new_seed(rng),
        )
    sds = np.linalg.norm(roots, axis=2)
    correlations = (roots @ roots.mT / sds[:, None] / sds[..., None])[:, [0, 0, 1], [1, 2, 2]]
    uniform = np.hstack(
        [stats.halfnorm.cdf(sds / widths), stats.beta.cdf((correlations + 1) / 2, 1.5, 1.5)]
    )
    assert stats.kstest(uniform, "uniform").pvalue.min() > mc.FALSE_ALARM / 6


def few_rows():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal([0, 1, 0], 1, (24, 3)), columns=["a", "b", "c"])
    data["b"] += 0.7 * data.a
    data["g"] = np.arange(24) % 6
    data["y"] = (0.4 + 0.8 * data.a + 0.5 * (data.g % 2) + rng.standard_normal(24)).clip(0)
    return data.assign(n=1 + (np.arange(24) % 4 == 0)).head(18)


CENTRE = {"Intercept": bt.Prior("Normal", mu=0.3, sigma=0.5)}
NOISE = {"sigma": bt.Prior("LogNormal", mu=0, sigma=0.3)}
HORSESHOE = {"coefficients": bt.Horseshoe(1)}
T_PRIORS = {
    "a": bt.Prior("Cauchy", alpha=0.1, beta=0.02),
    "b": bt.Prior("HalfStudentT", nu=3, sigma=0.1),
    "c": bt.Prior("Normal", sigma=0.3),
}
GROUPS = {
    "g:sd(Intercept)": bt.Prior("HalfNormal", sigma=0.6),
    "g:sd(c)": bt.Prior("Exponential", lam=3),
}
SCALE = {"scale:Intercept": bt.Prior("Normal", sigma=0.3)}
TERMS = "y ~ a + b + c"
CASES = {
    "horseshoe": (AugmentedChains, TERMS, HORSESHOE | NOISE, {}),
    "horseshoe, approximated": (ApproximatedChains, TERMS, HORSESHOE | NOISE, {}),
    "horseshoe, frequencies": (
        AugmentedChains,
        TERMS,
        HORSESHOE | NOISE,
        {"weights": bt.Frequencies("n")},
    ),
    "horseshoe in two equations": (
        ApproximatedChains,
        "y ~ a + b",
        HORSESHOE | SCALE,
        {"scale": "~ c", "errors": "logistic"},
    ),
    "t priors": (AugmentedChains, TERMS, T_PRIORS | NOISE, {}),
    "t priors, approximated": (ApproximatedChains, TERMS, T_PRIORS | NOISE, {}),
    "horseshoe and groups": (
        AugmentedChains,
        "y ~ a + b + offset(0.2 * c) + (1 + c | g)",
        HORSESHOE | NOISE | GROUPS,
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_small_posterior_is_the_prior_weighted_by_the_likelihood(name):
    chains, formula, priors, keywords = CASES[name]
    model = bt.Tobit(formula, few_rows(), lower=0, priors=priors | CENTRE, **keywords)
    family, asked = model.family, request()
    run = run_until_converged(family, chains(model._target, asked), asked)
    theta = draw_theta(model.prior, asked.rng, 30_000 if family.blocks else 200_000, family.blocks)
    with np.errstate(all="ignore"):
        log_weights = family.likelihood.total(family.layout.points(theta))
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf))
    cuts = np.quantile(run.natural, PROBS, axis=(0, 1)).T
    below = family.layout.natural(theta)[..., None] < cuts
    shares = np.tensordot(weights, below, axes=1)
    errors = np.sqrt(np.tensordot(weights**2, (below - shares) ** 2, axes=1))
    assert errors.max() < 0.035
    mc.assert_agree(mc.share(run.natural[..., None] < cuts, PROBS), mc.Estimate(shares, errors))


@pytest.mark.parametrize(
    "formula",
    [
        "sloped ~ x + s(z) + (1 + v + x | id) + (1 | item)",
        "grouped_yes ~ x + (1 + v || id)",
    ],
)
def test_blocks_have_the_posterior_that_the_latent_sampler_finds(formula):
    data = zoo.simulate(group_size=10)
    model = bt.Probit(formula, data) if "yes" in formula else bt.Tobit(formula, data, lower=0)

    def quantities(run):
        effects = [x[:, :2].reshape(-1, 4, 1000).transpose(1, 2, 0) for x in run.effects.values()]
        return np.concatenate([run.natural, *run.coefficients, *effects], axis=2)

    ours, theirs = (sampler.sample(model._target, request()) for sampler in (gibbs, latent))
    theirs.effects.update({g: theirs.effects.pop(g) for g in ours.effects})
    mc.assert_same_distribution(quantities(ours), quantities(theirs))


def test_chains_do_not_all_settle_in_a_minor_mode():
    """The slope is +1 between groups, which least squares follows, and -1 within them."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    between, within = 3 * rng.standard_normal(60)[groups], 0.4 * rng.standard_normal(240)
    y = between - within + 0.15 * rng.standard_normal(240)
    model = bt.Linear("y ~ x + (1 | g)", {"g": groups, "x": between + within, "y": y})
    run = gibbs.sample(model._target, request())
    assert run is None or run.natural[..., 1].max() < 0
