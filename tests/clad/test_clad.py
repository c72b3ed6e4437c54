"""Censored quantile regression: Powell's estimator, and the calibrated working posterior."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats

import bayestobit as bt
from bayestobit.clad.powell import minimise
from bayestobit.pymc.idata import to_dataset
from tests import monte_carlo as mc
from tests.datasets import case, model_of

FORMULA = "y ~ x + d"
TRUTH = np.array([0.5, 1.0, 0.5])


def simulate(rows, seed=0, quantile=0.5, spread=0.0):
    rng = np.random.default_rng(seed)
    x, d = rng.normal(size=rows), rng.integers(2, size=rows)
    noise = np.exp(spread * x) * (rng.normal(size=rows) - stats.norm.ppf(quantile))
    latent = TRUTH @ [x**0, x, d] + noise
    low, high = rng.choice([0.0, -0.5, -np.inf], rows), rng.choice([1.5, 2.5, np.inf], rows)
    columns = {"y": np.maximum(latent, 0), "boxed": np.clip(latent, low, high), "latent": latent}
    weights = rng.integers(1, 4, rows)
    return pd.DataFrame({"x": x, "d": d, "low": low, "high": high, "w": weights, **columns})


def boxed(rows=200, seed=0, **keywords):
    data = simulate(rows, seed)
    return bt.CLAD(
        "boxed ~ x + d", data, "low", "high", quantile=0.6, weights=bt.Frequencies("w"), **keywords
    )


def sandwich_errors(quantile, spread):
    """The large-sample standard errors for one row, from the true error density."""
    data = simulate(200_000)
    matrix = np.column_stack([data.x**0, data.x, data.d])
    matrix *= (matrix @ TRUTH > 0)[:, None]
    density = stats.norm.pdf(stats.norm.ppf(quantile)) * np.exp(-spread * data.x.to_numpy())
    bread = np.linalg.inv(matrix.T * density @ matrix)
    variance = quantile * (1 - quantile) * len(data) * bread @ matrix.T @ matrix @ bread
    return np.sqrt(np.diag(variance))


@pytest.mark.parametrize("name", ["clad_sport", "clad_mroz"])
def test_objective_is_as_low_as_the_best_of_r(name):
    expected = case(name)
    result = model_of(expected).mle(replications=20)
    design, y = result.family.layout.designs["location"].matrix, result.family.observed.value
    fitted = np.maximum(design @ result.summary().estimate.to_numpy(), 0)
    assert result.objective == pytest.approx(np.abs(y - fitted).sum(), rel=1e-10)
    assert result.objective <= expected["objective"] * (1 + 1e-9)
    assert (result.nobs, result.n_lower) == (expected["nobs"], expected["n_lower"])


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_minimum_is_that_of_all_elemental_fits(seed):
    data, tau = simulate(35, seed).assign(z=np.cos(np.arange(35))), (0.5, 0.7, 0.35)[seed % 3]
    if seed % 2:
        data = data.assign(boxed=data.y.round(), low=0.0, high=np.inf)  # with ties
    family = bt.CLAD(
        "boxed ~ x + z", data, "low", "high", quantile=tau, weights=bt.Frequencies("w")
    ).family
    matrix, y = np.column_stack([data.x**0, data.x, data.z]), data.boxed.to_numpy()
    subsets = np.array(list(itertools.combinations(range(len(y)), 3)))
    fits = np.linalg.solve(matrix[subsets], y[subsets, None])[..., 0]
    residuals = y - np.clip(fits @ matrix.T, data.low.to_numpy(), data.high.to_numpy())
    lowest = (np.maximum(tau * residuals, (tau - 1) * residuals) @ data.w.to_numpy()).min()
    assert family.loss(minimise(family.loss, family.sandwich)) == pytest.approx(lowest, rel=1e-7)


def test_without_censoring_it_is_quantile_regression():
    data = simulate(301)
    with pytest.warns(bt.DataWarning, match="No row"):
        model = bt.CLAD("latent ~ x + w", data, lower=-100, quantile=0.3)
    expected = smf.quantreg("latent ~ x + w", data).fit(q=0.3, p_tol=1e-9).params
    np.testing.assert_allclose(model.mle(replications=20).summary().estimate, expected, atol=1e-4)


def test_weights_are_repeated_rows():
    data = simulate(150)
    weighted = bt.CLAD(FORMULA, data, lower=0, weights=bt.Frequencies("w"))
    repeated = bt.CLAD(FORMULA, data.loc[data.index.repeat(data.w)], lower=0)
    for run in (lambda m: m.mle(replications=30), lambda m: m.fit(seed=1)):
        np.testing.assert_allclose(*(run(m).summary().iloc[:, :4] for m in (weighted, repeated)))


def test_mirrored_and_rescaled_outcome():
    data = simulate(200)
    plain = bt.CLAD(FORMULA, data, lower=0, quantile=0.7).mle(replications=20)
    moved = data.assign(y=1e6 - 1000 * data.y, x=data.x * 1e-6)
    other = bt.CLAD(FORMULA, moved, upper=1e6, quantile=0.3).mle(replications=20)
    assert other.objective == pytest.approx(1000 * plain.objective, rel=1e-8)
    assert other.summary().estimate["x"] == pytest.approx(-1e9 * plain.summary().estimate["x"])
    assert other.n_upper == plain.n_lower


def test_an_outlier_moves_nothing():
    data = simulate(300)
    wild = data.assign(y=data.y.mask(data.index == (data.y - data.x).idxmax(), 1e4))
    tame, other = (bt.CLAD(FORMULA, d, lower=0).mle(replications=20) for d in (data, wild))
    np.testing.assert_allclose(tame.summary().estimate, other.summary().estimate, rtol=1e-6)


@pytest.mark.parametrize(("quantile", "spread"), [(0.5, 0.0), (0.75, 0.5)])
@pytest.mark.stochastic
@pytest.mark.slow
def test_widths_are_those_of_the_true_sandwich(quantile, spread):
    rows = 20_000
    model = bt.CLAD(FORMULA, simulate(rows, 1, quantile, spread), lower=0, quantile=quantile)
    expected = sandwich_errors(quantile, spread) / np.sqrt(rows)
    allowance = 0.15 * expected  # either method knows the errors' density only from this sample
    mc.assert_agree(mc.sd(model.fit(seed=1).parameters().draws), expected, allowance)
    bootstrap = model.mle(replications=300).summary()
    mc.assert_agree(mc.bootstrap_sd(bootstrap.std_error, 300), expected, allowance)
    assert (np.abs(bootstrap.estimate - TRUTH) < 3.5 * expected).all()


@pytest.mark.stochastic
@pytest.mark.slow
def test_credible_intervals_cover():
    covered = []
    for seed in range(60):
        model = bt.CLAD(FORMULA, simulate(600, seed, 0.75, 0.3), lower=0, quantile=0.75)
        table = model.fit(seed=seed).parameters().summary(0.9)
        covered.append((table.conf_low < TRUTH) & (table.conf_high > TRUTH))
    assert 0.84 < np.mean(covered) < 0.97


@pytest.mark.stochastic
def test_bootstrap_is_seeded_and_resamples_clusters():
    data = simulate(300)
    model = bt.CLAD(FORMULA, data, lower=0)
    first, again, other = (model.mle(replications=200, seed=s).summary() for s in (0, 0, 1))
    assert first.equals(again) and first.estimate.equals(other.estimate)
    assert not first.std_error.equals(other.std_error)
    copies = bt.CLAD(FORMULA, pd.concat([data.assign(id=data.index)] * 9), lower=0)
    clustered = copies.mle(cov="cluster", cluster="id", replications=200).summary()
    mc.assert_agree(*(mc.bootstrap_sd(table.std_error, 200) for table in (clustered, first)))


def test_array_density_is_pymcs():
    model = boxed()
    family, pymc_model = model.family, model.to_pymc()
    noise = np.random.default_rng(0).normal(size=(6, 3)) * np.geomspace(0.1, 40, 6)[:, None]
    points = family.sandwich.centre + noise @ family.sandwich.root.T
    beta, datalogp = pymc_model.replace_rvs_by_values([pymc_model["beta"]])[0], pymc_model.datalogp
    both = pymc_model.compile_fn([beta, datalogp], mode="FAST_COMPILE")
    (name,) = pymc_model.initial_point()
    for whitened in noise:
        theta, density = both({name: whitened})
        assert family.likelihood.total(family.layout.points(theta[None]))[0] == pytest.approx(
            density
        )
    ((_, by_row),) = family.likelihood.pointwise(points)
    factor = family.likelihood.information.log_factor(family.likelihood.stretched(points))
    np.testing.assert_allclose(
        family.sample.weights @ by_row + factor, family.likelihood.total(points)
    )


def test_smoothed_derivatives_agree_with_differences():
    family = boxed().family
    point, derivatives = family.sandwich.centre + 0.05, family.likelihood.derivatives
    _, gradient, hessian = derivatives(point)
    for j, step in enumerate(1e-6 * np.eye(3)):
        up, down = derivatives(point + step), derivatives(point - step)
        assert (up[0] - down[0]) / 2e-6 == pytest.approx(gradient[j], rel=1e-5)
        np.testing.assert_allclose((up[1] - down[1]) / 2e-6, hessian[j], rtol=1e-5)


@pytest.mark.stochastic
def test_priors_keep_their_support_and_their_weight():
    priors = {"x": bt.Prior("Normal", mu=1, sigma=0.005), "d": bt.Prior("Uniform", upper=0.4)}
    fit = bt.CLAD(FORMULA, simulate(400), lower=0, priors=priors).fit(seed=1)
    slope = fit.parameters().draws.sel(parameter="x")
    mc.assert_agree(mc.sd(slope), 0.005, allowance=2e-5)  # the data narrow it a little
    assert fit.parameters().draws.sel(parameter="d").max() < 0.4


def test_draws_from_elsewhere_are_taken_as_they_are():
    model = boxed()
    fit = model.fit(seed=1)
    natural = fit.uncertainty.theta.reshape(4, 1000, 3)
    tree = xr.DataTree.from_dict({"posterior": to_dataset(model.family.layout, natural)})
    pd.testing.assert_frame_equal(model.from_idata(tree).summary(), fit.summary())


@pytest.mark.stochastic
def test_predictions_and_effects_are_of_the_quantile():
    data = simulate(1000)
    model = bt.CLAD(FORMULA, data, lower=0)
    result, fit = model.mle(replications=300), model.fit(seed=1)
    a, b, c = result.summary().estimate
    index = a + b * data.x + c * data.d
    np.testing.assert_allclose(result.predict().summary().estimate, index.clip(0), atol=1e-9)
    np.testing.assert_allclose(result.predict(which="latent").summary().estimate, index, atol=1e-9)
    effects = result.marginal_effects().summary().loc["quantile"]
    change = (a + b * data.x + c).clip(0) - (a + b * data.x).clip(0)
    np.testing.assert_allclose(effects.estimate, [b * (index > 0).mean(), change.mean()], rtol=3e-3)
    # Rows that cross the limit offset part of a change in the slope; the delta method must see it.
    by_draw = mc.sd(fit.marginal_effects("quantile").draws)
    allowance = 0.15 * by_draw.value  # a bootstrap and a working posterior agree only in the limit
    mc.assert_agree(mc.bootstrap_sd(effects.std_error, 300), by_draw, allowance)
    assert list(fit.summary().index) == ["Intercept", "x", "d"]


def test_what_needs_a_distribution_is_refused():
    model = boxed()
    result = model.mle(replications=20)
    with pytest.raises(ValueError, match="It has: quantile, latent"):
        result.predict(which="unconditional")
    with pytest.raises(ValueError, match="no likelihood"):
        _ = result.aic
    with pytest.raises(ValueError, match="cannot simulate"):
        model.family.draw({}, np.random.default_rng(0), ())


@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_a_group_whose_quantile_is_censored():
    data = simulate(400).assign(rare=lambda d: (d.index < 30).astype(int))
    data.loc[2:29, "y"], data.loc[:1, "y"], data.loc[:29, "x"] = 0.0, 0.3, 0.0
    with pytest.warns(bt.IdentificationWarning, match="barely bound rare"):
        model = bt.CLAD("y ~ x + rare", data, lower=0)
    with pytest.warns(bt.IdentificationWarning, match="No standard error for rare"):
        errors = model.mle(replications=20).summary().std_error
    assert list(errors.isna()) == [False, False, True]
    assert model.fit(seed=1).summary().conf_low["rare"] < -20
    with pytest.raises(ValueError, match="improper"):
        model.with_priors("flat").fit()


def test_a_quantile_that_is_censored_everywhere():
    data = simulate(400).assign(y=lambda d: d.y * (d.index % 10 == 0))
    with pytest.raises(ValueError, match="Choose a higher quantile"):
        bt.CLAD("y ~ d", data, lower=0)


@pytest.mark.parametrize("quantile", [0, 1, 50, np.nan, "0.5", [0.25, 0.5], None])
def test_bad_quantile(quantile):
    with pytest.raises(ValueError, match="quantile= must be"):
        bt.CLAD(FORMULA, simulate(50), lower=0, quantile=quantile)


@pytest.mark.parametrize(
    "options", [{"replications": 5}, {"method": "two-step"}, {"cov": "cluster"}, {"seed": -1}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        boxed().mle(**options)


def test_saved_results_come_back(tmp_path):
    model = boxed()
    for result in (model.fit(seed=1), model.mle(replications=20)):
        result.save(tmp_path / "result.nc")
        loaded = bt.load(tmp_path / "result.nc")
        pd.testing.assert_frame_equal(loaded.summary(), result.summary())
    assert loaded.objective == pytest.approx(result.objective)
