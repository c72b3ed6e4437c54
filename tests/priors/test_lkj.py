"""The keys "sd" and "cor", and the LKJ prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import bayestobit as bt
from bayestobit.priors.drawing import draw_theta
from tests import monte_carlo as mc
from tests import repeated
from tests.sampling.test_importance_sampling import assert_exact

DATA = repeated.trial(40, 4, missing=0).assign(z=lambda d: np.cos(7 * d.x))
PROBS = np.array([0.1, 0.5, 0.9])
NARROW = bt.Prior("HalfNormal", sigma=0.5)


def model(terms, **priors):
    return bt.Linear(f"latent ~ x + {terms}", DATA, priors=priors)


def test_the_narrowest_key_counts():
    priors = {"sd": NARROW, "site:sd": bt.Prior("Exponential", lam=2), "id:cor": bt.LKJ(2)}
    priors["id:sd(x)"] = bt.Prior("HalfCauchy", beta=1)
    table = model("(1 + x | id) + (1 + t | site) + s(z)", **priors).prior.table()
    shown = table.rename(lambda name: name.removesuffix(" (columns centred)"))
    assert shown["id:sd(Intercept)"] == str(NARROW)
    assert shown["id:sd(x)"].startswith("HalfCauchy")
    assert shown["site:sd(t)"].startswith("Exponential")
    assert shown["id:cor(Intercept,x)"] == "LKJ(2)"
    assert shown["site:cor(Intercept,t)"].startswith("Uniform")
    assert (shown == str(NARROW)).sum() == 1  # and not the smooth's
    by_keyword = bt.Linear("latent ~ x", DATA, group="id", priors={"id:sd": NARROW})
    assert by_keyword.prior.table()["sigma_group"] == str(NARROW)


@pytest.mark.parametrize("term", ["(1 + x + z | site)", "us(visit | id)"])
def test_tables_name_the_default_of_a_larger_matrix(term):
    assert set(model(term).prior.table().filter(like="cor")) == {"LKJ(1)"}


@pytest.mark.parametrize(
    "priors",
    [
        {"cor[0,1]": bt.LKJ(2)},
        {"cor": bt.LKJ(2), "cor[0,1]": bt.Prior("Uniform", lower=0, upper=1)},
        {"x": bt.LKJ(2)},
    ],
)
def test_it_takes_a_whole_matrix(priors):
    with pytest.raises(ValueError, match="all the correlations of a matrix"):
        model("us(visit | id)", **priors)


@pytest.mark.stochastic
@pytest.mark.parametrize(
    ("term", "size", "eta"),
    [("(1 + x | site)", 2, 3), ("(1 + x + z | site)", 3, None), ("us(visit | id)", 4, 2)],
)
def test_prior_draws_here_and_in_pymc(term, size, eta, pymc_seed):
    chosen = model(term, **({"cor": bt.LKJ(eta)} if eta else {}))
    layout = chosen.family.layout
    ((_, at),) = layout.matrices
    choice = chosen.prior.choices[at[-1]]
    theta = draw_theta(chosen.prior, np.random.default_rng(0), 2000, ())
    ours = np.tanh(chosen.prior.restated(theta)[0][:, at[-1]])
    variable = chosen.to_pymc()[choice.predictor.variable + "_centred" * choice.of_centred_columns]
    theirs = pm.draw(variable, 500, random_seed=pymc_seed, mode="FAST_COMPILE")
    shape = (eta or 1) - 1 + size / 2
    for draws in (ours, theirs):
        mc.assert_quantiles(draws[None], 2 * special.betaincinv(shape, shape, PROBS) - 1, PROBS)


def test_the_density_is_a_power_of_the_determinant():
    plain, chosen = (model("us(visit | id)", cor=bt.LKJ(eta)) for eta in (1, 3))
    layout = plain.family.layout
    point = layout.start + np.random.default_rng(0).standard_normal((1, layout.size))
    matrix = np.eye(4)
    matrix[np.triu_indices(4, 1)] = layout.natural(layout.theta(point))[0, -6:]
    gap = chosen.prior.log_density(point) - plain.prior.log_density(point)
    assert gap == pytest.approx(2 * np.log(np.linalg.eigvalsh(matrix, "U")).sum())


@pytest.mark.stochastic
@pytest.mark.parametrize("term", ["(1 + x | id)", "us(visit | id)"])
def test_the_posterior_follows_it_and_is_saved(term, tmp_path):
    chosen = model(term, cor=bt.LKJ(4))
    fit = chosen.fit(seed=1)
    assert fit.engine == "fast"
    assert_exact(chosen, fit.uncertainty.theta)
    fit.save(tmp_path / "fit.nc")
    assert bt.load(tmp_path / "fit.nc").model.prior.table().equals(chosen.prior.table())
