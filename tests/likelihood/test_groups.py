"""Likelihoods with groups integrated out, against direct integration and each other."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.estimation.mle import uncorrected_modes
from bayestobit.numerics.newton import maximise
from tests import monte_carlo as mc
from tests import zoo


def panel(groups, size, correlation, seed=0):
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x, b = (
        rng.standard_normal(len(ids)),
        rng.normal(0, np.sqrt(correlation / (1 - correlation)), groups),
    )
    return pd.DataFrame(
        {"id": ids, "x": x, "y": (0.5 * x + b[ids] + rng.standard_normal(len(ids))).clip(0)}
    )


def group_density(b, group, intercepts):
    mean = b.Intercept + b.x * group.x.to_numpy()[:, None] + intercepts
    y = group.y.to_numpy()[:, None]
    rows = np.where(
        y == 0, stats.norm.logcdf(0, mean, b.sigma), stats.norm.logpdf(y, mean, b.sigma)
    )
    return np.exp(rows.sum(axis=0)) * stats.norm.pdf(intercepts, 0, b.sigma_group)


def test_quadrature_is_accurate_at_a_correlation_of_095():
    data = panel(20, 50, 0.95)
    assert (data.groupby("id").y.max() == 0).any()
    model = bt.Tobit("y ~ x", data, lower=0, group="id")
    result, (likelihood, (best, *_), *_) = model.mle(), uncorrected_modes(model.family)
    b, grid = result.summary().estimate, np.linspace(-40, 40, 8001)
    total = sum(
        np.log(group_density(b, group, grid).sum() * 0.01) for _, group in data.groupby("id")
    )
    assert result.loglik == pytest.approx(total, abs=1e-6)
    assert b.icc == pytest.approx(b.sigma_group**2 / (b.sigma_group**2 + b.sigma**2))
    # Three rule_levels up, every rule has at least twice the nodes.
    finer = likelihood.with_rules(likelihood.rule_levels + 3)
    again = maximise(finer.derivatives, best.point, tolerance=1e-11)
    assert np.abs(again.point - best.point).max() < 1e-4
    assert np.allclose(again.curvature, best.curvature, rtol=1e-4, atol=1e-4)


@pytest.mark.stochastic
def test_groups_that_do_not_differ():
    data = panel(40, 5, 0, seed=4)
    data["id"] = data.y.rank(method="first").astype(int) % 40  # less alike than by chance
    model = bt.Tobit("y ~ x", data, lower=0, group="id")
    with pytest.warns(bt.IdentificationWarning, match="sigma_group"):
        table = model.mle().summary()
    pooled = bt.Tobit("y ~ x", data, lower=0).mle().summary()
    np.testing.assert_allclose(table.loc[pooled.index].iloc[:, :2], pooled.iloc[:, :2], rtol=1e-4)
    fit = model.fit(seed=1)
    assert fit.engine == "fast"
    assert fit.summary().loc["sigma_group", "conf_low"] < 0.02


def test_any_ids_in_any_order_with_single_rows():
    data = panel(30, 4, 0.5).drop([0, 1, 2, 5, 9])
    expected = bt.Tobit("y ~ x", data, lower=0, group="id").mle().summary()
    for ids in (data.id.map("p{}".format), data.id + 2**60, pd.to_datetime(data.id, unit="D")):
        shuffled = data.assign(id=ids).sample(frac=1, random_state=1)
        result = bt.Tobit("y ~ x", shuffled, lower=0, group="id").mle()
        assert result.n_groups == 30
        pd.testing.assert_frame_equal(result.summary(), expected, rtol=1e-6)


@pytest.mark.stochastic
def test_intercepts_and_predictions_of_known_groups():
    data = panel(25, 6, 0.7)
    fit = bt.Tobit("y ~ x", data, lower=0, group="id").fit(seed=1)
    table, grid = fit.group_effects().summary(), np.linspace(-14, 14, 561)
    draws = fit.parameters().draws.stack(sample=("chain", "draw")).T.to_pandas().iloc[::10]
    wholly_censored = data.groupby("id").y.max().idxmin()
    for level in (wholly_censored, data.groupby("id").y.min().idxmax()):
        each = [group_density(b, data[data.id == level], grid) for _, b in draws.iterrows()]
        masses = np.reshape([density / density.sum() for density in each], (4, -1, len(grid)))
        drawn = fit.group_effects().draws.values[..., table.index.get_loc(level)]
        centre = table.estimate[level]
        mc.assert_agree(mc.mean(drawn), mc.mean(masses @ grid))
        mc.assert_agree(mc.mean((drawn - centre) ** 2), mc.mean(masses @ (grid - centre) ** 2))
    known, average = (
        fit.predict(data, "latent", groups=g).summary().estimate for g in ("known", "average")
    )
    np.testing.assert_allclose(known - average, table.estimate[data.id])
    unseen = [fit.predict(data.assign(id=99), groups=g).summary() for g in ("known", "average")]
    np.testing.assert_allclose(*unseen)
    assert fit.loo().n_data_points == 25
    assert "Whole groups" in str(fit.loo())


def test_laplace_is_corrected_towards_quadrature():
    """A second factor whose SD is zero leaves the model as it was, and makes mle() use Laplace."""
    data = zoo.simulate(900, group_size=3).assign(half=lambda d: np.arange(900) % 2)
    data = pd.concat([data, data.assign(half=1 - data.half, id=data.id + 300)])
    with warnings.catch_warnings(action="ignore", category=bt.IdentificationWarning):
        laplace = bt.Probit("grouped_yes ~ x + (1 | id) + (1 | half)", data).mle()
    exact = bt.Probit("grouped_yes ~ x + (1 | id)", data).mle().summary().drop("icc")
    assert "corrected by importance sampling" in laplace.describe_fit()
    assert (
        (laplace.summary().estimate - exact.estimate)[exact.index].abs() < 0.1 * exact.std_error
    ).all()
