"""Both engines against posteriors that are integrated on a grid with SciPy alone."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.independence.mixture import Mixture
from tests import monte_carlo as mc
from tests import zoo

SLOPES_OF_TWELVE_ROWS = np.sinh(np.linspace(-3.5, 4.2, 170)) / 2 + 0.8


def twelve_rows():
    x = np.linspace(-1.5, 1.5, 12)
    return pd.DataFrame({"x": x, "y": [0, 0, 0.4, 0, 0, 0, 1.1, 0, 0.3, 2.2, 0.9, 1.7]})


def censored_dummy():
    y = np.random.default_rng(3).normal(0.5, 1, 60).clip(0)
    return pd.DataFrame({"x": np.repeat([1.0, 0.0], [10, 60]), "y": np.append(np.zeros(10), y)})


def grid_marginals(model, data, slopes):
    """The CDF of Intercept, x and sigma under the default priors, as (grid, CDF) pairs."""
    centred, slope, scale = (choice.prior.keywords for choice in model.prior.choices)
    axes = (np.sinh(np.linspace(-4.2, 3.2, 170)) / 2 + 0.3, slopes, np.linspace(-1.8, 3.6, 150))
    a, b, log_sigma = np.meshgrid(*axes, indexing="ij", sparse=True)
    density = (
        stats.norm.logpdf(a + b * data.x.mean(), centred["mu"], centred["sigma"])
        + stats.norm.logpdf(b, slope["mu"], slope["sigma"])
        + stats.norm.logpdf(log_sigma, scale["mu"], scale["sigma"])
    )
    for (x, y), count in data.value_counts().items():
        function = stats.norm.logcdf if y == 0 else stats.norm.logpdf
        density += count * function(y, a + b * x if x else a, np.exp(log_sigma))
    widths = np.meshgrid(*map(np.gradient, axes), indexing="ij", sparse=True)
    mass = np.exp(density - density.max()) * widths[0] * widths[1] * widths[2]
    marginals = [mass.sum(axis=tuple({0, 1, 2} - {i})) / mass.sum() for i in range(3)]
    grids = (*axes[:2], np.exp(axes[2]))
    return [(grid, m.cumsum() - m / 2) for grid, m in zip(grids, marginals, strict=True)]


def assert_equals_the_grid(fit, data, slopes):
    draws = fit.parameters().draws.values
    for j, (grid, cdf) in enumerate(grid_marginals(fit.model, data, slopes)):
        for mass in (0.025, 0.25, 0.5, 0.75, 0.975):
            below = (draws[..., j] < np.interp(mass, cdf, grid)).astype(float)
            mc.assert_agree(mc.share(below, mass), mass, allowance=0.001)  # for the grid


@pytest.mark.parametrize("engine", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.stochastic
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_posterior_equals_the_grid(engine, separated):
    if separated:
        data, slopes = censored_dummy(), 0.5 - np.sinh(np.linspace(5.8, 0, 220))
        with pytest.warns(bt.SeparationWarning):
            model = bt.Tobit("y ~ x", data, lower=0)
    else:
        data, slopes = twelve_rows(), SLOPES_OF_TWELVE_ROWS
        model = bt.Tobit("y ~ x", data, lower=0)
    fit = model.fit(draws=4000, seed=1, engine=engine)
    assert fit.engine == {"auto": "fast", "nuts": "nuts"}[engine]
    assert_equals_the_grid(fit, data, slopes)


def assert_the_grid_notices():
    fit = bt.Tobit("y ~ x", twelve_rows(), lower=0).fit(draws=4000, seed=1)
    with pytest.raises(AssertionError, match="gap="):
        assert_equals_the_grid(fit, twelve_rows(), SLOPES_OF_TWELVE_ROWS)


@pytest.mark.stochastic
def test_it_notices_a_dropped_jacobian_of_the_chart(monkeypatch):
    def move(*arguments):
        points, log_jacobian = right(*arguments)
        return points, 0 * log_jacobian

    right = Olsen.move
    monkeypatch.setattr(Olsen, "move", move)
    assert_the_grid_notices()


@pytest.mark.stochastic
def test_it_notices_a_dropped_jacobian_of_log_sigma(monkeypatch):
    right = JointPrior.log_density
    monkeypatch.setattr(
        JointPrior, "log_density", lambda self, points: right(self, points) - points[:, -1]
    )
    assert_the_grid_notices()


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (bt.Prior("Cauchy", alpha=0, beta=0.001), stats.cauchy(0, 0.001)),
        (bt.Prior("StudentT", nu=3, mu=0.02, sigma=0.02), stats.t(3, 0.02, 0.02)),
        (bt.Prior("HalfCauchy", beta=0.002), stats.halfcauchy(0, 0.002)),
        (bt.Prior("LogNormal", mu=-6, sigma=1.5), stats.lognorm(1.5, 0, np.exp(-6))),
    ],
)
@pytest.mark.stochastic
def test_a_narrow_heavy_tailed_prior_keeps_both_modes(prior, law):
    x, e = np.random.default_rng(0).standard_normal((2, 200))
    e -= x * (x @ e) / (x @ x)
    y = 0.31 * x + e
    priors = {"x": prior, "sigma": bt.Prior("LogNormal", sigma=50)}
    model = bt.Linear("y ~ 0 + x", pd.DataFrame({"x": x, "y": y}), priors=priors)
    slopes = np.sinh(np.linspace(-14, 15, 40_001)) / 1e6
    # With sigma integrated out, the likelihood is a power of the sum of squares.
    mass = (
        law.pdf(slopes)
        * np.gradient(slopes)
        * (1 + (slopes - 0.31) ** 2 * (x @ x) / (e @ e)) ** -100
    )
    spike = mass[slopes < 0.08].sum() / mass.sum()
    assert 0.03 < spike < 0.97
    for seed in range(3):
        fit = model.fit(seed=seed)
        below = (fit.parameters().draws.sel(parameter="x").values < 0.08).astype(float)
        assert fit.engine == "fast"
        mc.assert_agree(mc.share(below, spike), spike)


def test_the_same_seed_gives_the_same_draws():
    model = zoo.build("tobit")
    first, again, other = (model.fit(draws=50, chains=3, seed=s).idata for s in (1, 1, 2))
    assert first["posterior"]["beta"].shape[:2] == (3, 50)
    assert first["posterior"].identical(again["posterior"])
    assert not first["posterior"].equals(other["posterior"])


@pytest.mark.slow
def test_draws_do_not_depend_on_threads_or_compiling():
    script = """
import hashlib, sys, threadpoolctl, numpy as np, pandas as pd, bayestobit as bt
from bayestobit.numerics import interpolation
x = np.random.default_rng(0).standard_normal((30_000, 3))
data = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.sum(axis=1).clip(0)})
if sys.argv[1] == "1":
    interpolation._WORTH_COMPILING = np.inf
with threadpoolctl.threadpool_limits(int(sys.argv[1])):
    draws = bt.Tobit("y ~ a + b", data, lower=0).fit(seed=1, exact=True).parameters().draws.values
print(hashlib.sha256(draws.tobytes()).hexdigest(), "numba" in sys.modules, "pymc" in sys.modules)
"""
    one, two = (
        subprocess.check_output([sys.executable, "-c", script, n], encoding="utf-8").split()
        for n in "12"
    )
    assert one[0] == two[0]
    assert (one[1:], two[1:]) == (["False", "False"], ["True", "False"])


@pytest.mark.stochastic
@pytest.mark.slow
def test_a_run_that_cannot_be_good_goes_to_nuts_and_faults_are_told():
    values = np.random.default_rng(0).standard_normal((8, 13))
    data = pd.DataFrame(values, columns=[*"abcdefghijkl", "y"]).assign(y=values[:, -1].clip(0))
    with pytest.warns(bt.PriorWarning), pytest.warns(bt.ConvergenceWarning) as caught:
        fit = bt.Tobit("y ~ .", data, lower=0, errors="logistic").fit(draws=100, seed=1)
    assert fit.engine == "nuts"
    assert "could not make a good run" in fit.method
    assert caught[0].filename == __file__
    assert fit.notes == [str(warning.message) for warning in caught]


@pytest.mark.stochastic
@pytest.mark.slow
@pytest.mark.oldest
def test_any_pymc_prior_runs_on_nuts(tmp_path):
    data = twelve_rows()
    priors = {
        "x": bt.Prior("Triangular", lower=0, c=0.2, upper=0.5),
        "sigma": bt.Prior("InverseGamma", alpha=3, beta=2),
    }
    fit = bt.Tobit("y ~ x", data, lower=0, priors=priors).fit(seed=1)
    slope = fit.parameters().draws.sel(parameter="x")
    assert fit.engine == "nuts"
    assert 0 < slope.min() < slope.max() < 0.5
    assert fit.prior_sensitivity().loc["x", "prior"] > 0.05
    fit.save(tmp_path / "nuts.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "nuts.nc").summary(), fit.summary())


@pytest.mark.stochastic
@pytest.mark.slow
def test_an_extended_pymc_model_comes_back(pymc_seed):
    model = bt.Tobit("hours ~ free_time", bt.datasets.sport(), lower=0)
    with model.to_pymc() as extended:
        assert type(extended["y"].owner.op).__name__ == "CensoredRV"
        pm.Deterministic("break_even", -extended["beta"][0] / extended["beta"][1])
        idata = pm.sample(random_seed=pymc_seed, progressbar=False)
        simulated = pm.sample_posterior_predictive(
            idata.isel(draw=slice(50)),
            progressbar=False,
            random_seed=pymc_seed,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
    fit, fast = model.from_idata(idata), model.fit(seed=1)
    assert "break_even" in fit.idata["posterior"]
    assert not fit.facts.is_extended
    zeros = (simulated["posterior_predictive"]["y"].values == 0).mean(axis=2)
    mc.assert_agree(mc.mean(zeros), mc.mean(fast.average_predictions("prob_lower").draws))
    mc.assert_same_distribution(fast.marginal_effects().draws, fit.marginal_effects().draws)
    # A sensitivity has no formula for its error, so take its spread over runs of the fast sampler.
    numbers = ["prior", "likelihood"]
    runs = np.array([model.fit(seed=seed).prior_sensitivity()[numbers] for seed in range(20)])
    spread = runs.std(axis=0, ddof=1) * stats.t.isf(mc.FALSE_ALARM / 2, 19) / mc.critical_z()
    ess_ratio = fast.diagnostics.ess_bulk.min() / fit.diagnostics.ess_bulk.min()
    mc.assert_agree(
        mc.Estimate(fit.prior_sensitivity()[numbers], spread * np.sqrt(ess_ratio)),
        mc.Estimate(runs.mean(axis=0), spread / np.sqrt(len(runs))),
    )
    with pytest.raises(ValueError, match="another model"):
        bt.Tobit("hours ~ log(free_time + 9)", bt.datasets.sport(), lower=0).from_idata(idata)


@pytest.mark.parametrize("name", ["clad", "hurdle"])
@pytest.mark.stochastic
@pytest.mark.slow
def test_the_engines_agree(name):
    fast = zoo.model(name).fit(draws=2500, seed=1)
    nuts = zoo.model(name).fit(seed=1, engine="nuts")
    mc.assert_same_distribution(fast.parameters().draws, nuts.parameters().draws)


@pytest.mark.stochastic
@pytest.mark.slow
def test_dozens_of_narrow_priors_need_no_nuts():
    """With orthogonal columns and a known sigma, each slope's posterior is a product in one
    dimension.
    """
    rng, count, rows = np.random.default_rng(0), 40, 400
    x = (
        np.linalg.qr(np.column_stack([np.ones(rows), rng.standard_normal((rows, count))]))[0][:, 1:]
        * 20
    )
    y = x @ np.linspace(0, 0.25, count) + rng.standard_normal(rows)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    priors = dict.fromkeys(data.columns[:-1], bt.Prior("Cauchy", alpha=0, beta=0.005))
    priors["sigma"] = bt.Prior("LogNormal", mu=0, sigma=0.001)
    fit = bt.Linear("y ~ .", data, priors=priors).fit(seed=1)
    grid = np.linspace(-0.4, 0.7, 20_001)[:, None]
    weights = stats.cauchy.pdf(grid, 0, 0.005) * stats.norm.pdf(grid, y @ x / rows, 0.05)
    weights /= weights.sum(axis=0)
    draws = fit.parameters().draws.sel(parameter=list(data.columns[:-1]))
    assert "Gibbs" in fit.facts.algorithm
    mc.assert_agree(mc.mean(draws), (weights * grid).sum(axis=0))
    probs = [0.05, 0.25, 0.5, 0.75, 0.95]
    cdfs = weights.cumsum(axis=0) - weights / 2
    mc.assert_quantiles(draws, [np.interp(probs, cdf, grid[:, 0]) for cdf in cdfs.T], probs)


def test_a_peak_without_width_in_one_direction_is_still_a_proposal():
    flat = Peak(np.zeros(2), np.diag([1.0, 0.0]), 0.0)
    mixture = Mixture.around([flat, Peak(np.ones(2), np.eye(2), 0.0)], np.ones(2), 5.0)
    assert np.isfinite(mixture.log_density(mixture.draw(np.random.default_rng(0), 100))).all()
