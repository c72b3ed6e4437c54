"""Groups and smooths in the first stages of instruments."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from tests import monte_carlo
from tests.pymc.test_density import assert_same_density

SIZE = 5
STAGE = "first_stage[w]:"


def simulate(groups, seed=0):
    """The groups and the curve in `u` confound both equations, and that curve moves `z` too."""
    rng = np.random.default_rng(seed)
    rows = groups * SIZE
    ids = np.arange(rows) // SIZE
    z, z2, t, v, v2, own_error = rng.standard_normal((6, rows))
    shared, own = rng.standard_normal((2, groups))[:, ids]
    u = rng.uniform(0, 6, rows)
    curve = np.sin(1.5 * u)
    hidden = 0.7 * shared + 0.5 * own + 0.5 * v + 0.8 * own_error
    data = pd.DataFrame({"id": ids, "z": z, "z2": z2, "t": t, "u": u, "hidden": hidden})
    data = data.assign(school=ids // 4, zu=z + curve, w=0.7 * z + shared + v, w2=z2 + own + v2)
    data = data.assign(wu=data.w + 1.7 * curve, treated=(z + shared + v > 0) * 1)
    return data.assign(
        latent=0.5 * data.w + hidden,
        y=(0.5 * data.w + hidden).clip(0),
        yu=(0.5 * data.wu + curve + hidden).clip(0),
        response=0.5 * data.treated + hidden,
    )


DATA = simulate(60)


@cache
def tobit():
    return bt.Tobit("y ~ w + (1 | id)", DATA, lower=0, endogenous="w ~ z").mle()


def covariances(b, name="w"):
    """Of the groups' effects and of the errors, the first stage's first."""
    stage = f"first_stage[{name}]:"

    def matrix(sds, correlation):
        return np.outer(sds, sds) * np.array([[1, correlation], [correlation, 1]])

    sds = b[[stage + "id:sd(Intercept)", "id:sd(Intercept)"]]
    return (
        matrix(sds, b[f"id:cor(Intercept,{stage}Intercept)"]),
        matrix([b.get(stage + "sigma", 1.0), b.sigma], b[f"rho[{name}]"]),
    )


def test_the_likelihood_is_the_integral_over_a_grid():
    b = tobit().summary().estimate
    of_groups, _ = covariances(b)
    axis, step = np.linspace(-6, 6, 61, retstep=True)
    grid = np.array(np.meshgrid(axis, axis)).reshape(2, -1)
    first, second = np.linalg.cholesky(of_groups) @ grid
    w, z, y = DATA[["w", "z", "y"]].to_numpy().T[..., None]
    v = (w - b[STAGE + "Intercept"] - b[STAGE + "z"] * z - first) / b[STAGE + "sigma"]
    mean = b.Intercept + b.w * w + second + b["rho[w]"] * b.sigma * v
    law = stats.norm(mean, b.sigma * np.sqrt(1 - b["rho[w]"] ** 2))
    rows = np.where(y > 0, law.logpdf(y), law.logcdf(0)) + stats.norm.logpdf(v)
    by_group = (rows - np.log(b[STAGE + "sigma"])).reshape(60, SIZE, -1).sum(axis=1)
    log_weights = stats.norm.logpdf(grid).sum(axis=0) + 2 * np.log(step)
    expected = special.logsumexp(by_group + log_weights, axis=1).sum()
    assert tobit().loglik == pytest.approx(expected, abs=1e-4)
    by_keyword = bt.Tobit("y ~ w", DATA, lower=0, endogenous="w ~ z", group="id").mle()
    assert by_keyword.loglik == pytest.approx(expected, abs=1e-4)


def test_pymc_has_the_same_density():
    model = bt.Tobit("yu ~ wu + s(u, k=5) + (1 | id)", DATA, lower=0, endogenous="wu ~ zu")
    layout = model.family.layout
    assert_same_density(
        model, [layout.start + np.random.default_rng(0).normal(0, 0.2, layout.size)]
    )


@pytest.mark.stochastic
def test_estimates_and_effects_are_consistent_where_groups_and_a_curve_confound():
    data = simulate(500, seed=1)
    result = bt.Tobit("yu ~ wu + s(u) + (1 | id)", data, lower=0, endogenous="wu ~ zu").mle()
    table = result.summary().loc[["wu", "id:cor(Intercept,first_stage[wu]:Intercept)"]]
    truth = [0.5, 0.7 / np.hypot(0.7, 0.5)]
    monte_carlo.assert_agree(monte_carlo.Estimate(table.estimate, table.std_error), truth)

    averages = result.average_predictions("unconditional", at={"wu": [-2, 2]}).summary()
    truth = [(0.5 * w + np.sin(1.5 * data.u) + data.hidden).clip(0).mean() for w in (-2, 2)]
    monte_carlo.assert_agree(monte_carlo.Estimate(averages.estimate, averages.std_error), truth)


def test_a_prediction_reads_the_row_s_whole_first_stage_error():
    b = tobit().summary().estimate
    total = sum(covariances(b))
    residuals = DATA.w - b[STAGE + "Intercept"] - b[STAGE + "z"] * DATA.z
    structural = b.Intercept + b.w * DATA.w
    mean = structural + total[0, 1] / total[0, 0] * residuals
    sd = np.sqrt(total[1, 1] - total[0, 1] ** 2 / total[0, 0])
    predicted = tobit().predict(DATA, which="probability").summary().estimate
    np.testing.assert_allclose(predicted, special.ndtr(mean / sd), rtol=1e-6)
    blind = tobit().predict(DATA[["w"]], which="probability").summary().estimate
    np.testing.assert_allclose(blind, special.ndtr(structural / np.sqrt(total[1, 1])), rtol=1e-6)


@pytest.mark.stochastic
@pytest.mark.parametrize(("outcome", "name"), [("latent", "w"), ("response", "treated")])
def test_new_groups_are_drawn_given_their_rows_regressors(outcome, name):
    """Against groups that are drawn blindly, and weighted by the chance of their regressors."""
    formula = f"{outcome} ~ {name} + (1 | id)"
    result = bt.Linear(formula, DATA, endogenous=f"{name} ~ z").mle()
    family = result.family
    rng = np.random.default_rng(0)
    p = family.equations.at_rows(np.tile(result.uncertainty.estimate, (2000, 1)), np.arange(10))
    drawn = family.in_new_groups(p, rng, {family.groupings[0]: DATA.id.to_numpy()[:10]})
    effects = (drawn["location"] - p["location"])[::SIZE].T[None]

    b = result.summary().estimate
    stage = f"first_stage[{name}]:"
    first, second = rng.multivariate_normal([0, 0], covariances(b, name)[0], 100_000).T
    value, z = DATA[[name, "z"]].to_numpy()[:10].T[..., None]
    index = b[stage + "Intercept"] + b[stage + "z"] * z + first
    if name == "treated":
        rows = special.log_ndtr((2 * value - 1) * index)
    else:
        rows = stats.norm.logpdf(value, index, b[stage + "sigma"])
    weights = special.softmax(rows.reshape(2, SIZE, -1).sum(axis=1), axis=1)
    mean = weights @ second
    sd = np.sqrt(weights @ second**2 - mean**2)
    error = sd * np.sqrt((weights**2).sum(axis=1))
    monte_carlo.assert_agree(monte_carlo.mean(effects), monte_carlo.Estimate(mean, error))
    monte_carlo.assert_agree(monte_carlo.sd(effects), monte_carlo.Estimate(sd, error))


def test_the_strength_is_that_of_generalised_least_squares():
    of_groups, of_errors = covariances(tobit().summary().estimate)
    variance = np.eye(300) + of_groups[0, 0] / of_errors[0, 0] * np.equal.outer(
        *[DATA.id.values] * 2
    )
    inverse = np.linalg.inv(variance)
    x = np.column_stack([np.ones(300), DATA.z])
    bread = np.linalg.inv(x.T @ inverse @ x)
    slopes = bread @ x.T @ inverse @ DATA.w
    residuals = DATA.w.to_numpy() - x @ slopes
    table = tobit().first_stage()
    expected = slopes[1] ** 2 / bread[1, 1] / (residuals @ inverse @ residuals / 298)
    assert table.statistic["strength[w]"] == pytest.approx(expected, rel=1e-5)
    assert table.df["exogeneity"] == 2

    scores = (inverse @ x @ bread[1] * residuals).reshape(60, SIZE).sum(axis=1)
    clustered = tobit().model.mle(cluster="id").first_stage().statistic["strength[w]"]
    assert clustered == pytest.approx(slopes[1] ** 2 / (scores @ scores * 60 / 59), rel=1e-5)


def test_an_instrument_that_only_seems_strong_between_groups_is_called_weak():
    means = stats.zscore(DATA.groupby("id").w.mean().to_numpy())
    noise = np.random.default_rng(3).standard_normal(60)
    noise = stats.zscore(noise - means * (means @ noise) / 60)
    data = DATA.assign(proxy=(noise + 0.36 * means)[DATA.id])
    by_rows = stats.linregress(data.proxy, data.w)
    assert (by_rows.slope / by_rows.stderr) ** 2 > 10
    with pytest.warns(bt.IdentificationWarning, match="weak"):
        bt.Linear("latent ~ w + (1 | id)", data, endogenous="w ~ proxy").mle()


@pytest.mark.stochastic
def test_a_posterior_has_every_feature(tmp_path):
    model = bt.Tobit("yu ~ wu + s(u, k=6) + (1 | id)", DATA, lower=0, endogenous="wu ~ zu")
    fit = model.fit(draws=250, seed=1)
    assert fit.engine == "fast"
    assert fit.check().passed
    blind = DATA[["wu", "u", "id"]].head()
    for rows in (blind, DATA.head()):
        assert np.isfinite(fit.predict(rows, groups="known").summary().estimate).all()
        assert np.isfinite(fit.simulate(data=rows, seed=1)).all()
    assert np.isfinite(fit.marginal_effects(at="mean").summary().estimate).all()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "fit.nc").summary(), fit.summary())


@pytest.mark.parametrize(
    ("terms", "instruments", "sds", "correlations"),
    [
        ("s(w, k=5) + s(u, k=5)", "z", ["s(u):sd"], 0),
        ("w", "s(z, k=5)", ["s(z):sd"], 0),
        ("w + (1 + w | id)", "z", ["id:sd(Intercept)"], 3),
        ("w + (1 + t | id)", "z", ["id:sd(Intercept)", "id:sd(t)"], 6),
        ("w + (1 + t || id)", "z", ["id:sd(Intercept)", "id:sd(t)"], 2),
        ("w + (1 | p | id)", "z + (1 | p | id)", ["id:sd(Intercept)"], 1),
        ("w + (1 | id)", "z + (1 + z | id)", ["id:sd(Intercept)", "id:sd(z)"], 3),
        ("w", "z + (1 | id)", ["id:sd(Intercept)"], 0),
        ("w + (1 | school/id)", "z", ["school:sd(Intercept)", "school/id:sd(Intercept)"], 2),
    ],
)
def test_which_terms_enter_the_first_stage(terms, instruments, sds, correlations):
    model = bt.Tobit(f"y ~ {terms}", DATA, lower=0, endogenous=f"w ~ {instruments}")
    names = model.family.layout.names
    assert [n.removeprefix(STAGE) for n in names if n.startswith(STAGE) and ":sd" in n] == sds
    assert sum(":cor(" in name for name in names) == correlations


def test_a_regressor_that_is_constant_within_groups_is_refused():
    data = DATA.assign(w=DATA.groupby("id").w.transform("mean"))
    with pytest.raises(ValueError, match=r"constant within each level.*cluster="):
        bt.Tobit("y ~ w + (1 | id)", data, lower=0, endogenous="w ~ z")
