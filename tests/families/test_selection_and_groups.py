"""Selection and panel likelihoods against direct integration, and their hard posteriors."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayestobit as bt
from bayestobit.estimation.mle import maximum
from bayestobit.numerics.newton import maximise
from tests import monte_carlo as mc
from tests import zoo


def estimates(name):
    return zoo.mle(name).summary().estimate


def outcome_mean(b, data, prefix=""):
    kinds = sum(b.get(f"{prefix}kind[T.{k}]", 0) * (data.kind == k) for k in "bc")
    return b[prefix + "Intercept"] + b[prefix + "x"] * data.x + kinds


def selection_index(b, data):
    return b["selection:Intercept"] + b["selection:x"] * data.x + b["selection:z"] * data.z


def joint(sd_selection, sd, rho):
    cross = rho * sd * sd_selection
    return stats.multivariate_normal(cov=[[sd_selection**2, cross], [cross, sd**2]])


def test_type_3_likelihood():
    data, b = zoo.simulate(), estimates("type_3")
    index, chosen = selection_index(b, data), data.hours > 0
    errors = np.column_stack([data.hours - index, data.wage - outcome_mean(b, data)])[chosen]
    total = data.w[chosen] @ joint(b["selection:sigma"], b.sigma, b.rho).logpdf(errors)
    total += data.w[~chosen] @ stats.norm.logcdf(0, index[~chosen], b["selection:sigma"])
    assert zoo.mle("type_3").loglik == pytest.approx(total, abs=1e-8)


def test_type_4_likelihood():
    data, b = zoo.simulate(), estimates("type_4")
    index, chosen = selection_index(b, data), data.hours > 0
    errors = np.column_stack([data.hours - index, data.either - outcome_mean(b, data, "regime1:")])
    total = joint(b["selection:sigma"], b.sigma1, b.rho1).logpdf(errors[chosen]).sum()
    density = joint(b["selection:sigma"], b.sigma0, b.rho0).pdf
    for top, e in zip(
        -index[~chosen], (data.either - outcome_mean(b, data, "regime0:"))[~chosen], strict=True
    ):
        total += np.log(integrate.quad(lambda u, e=e: density([u, e]), -12, top)[0])
    assert zoo.mle("type_4").loglik == pytest.approx(total, abs=1e-6)


def test_panel_heckman_likelihood():
    data, b, total = zoo.simulate(), estimates("panel_heckman"), 0.0
    axis = np.linspace(-6, 6, 161)
    grid = np.stack(np.meshgrid(axis * b["selection:sigma_group"], axis * b.sigma_group), axis=-1)
    prior = joint(b["selection:sigma_group"], b.sigma_group, b.rho_group).pdf(grid)
    data = data.assign(
        index=selection_index(b, data), residual=data.grouped_wage - outcome_mean(b, data)
    )
    for _, group in data.groupby("id"):
        density = prior / prior.sum()
        for chosen, index, residual in group[["grouped_s", "index", "residual"]].to_numpy():
            e, shifted = (residual - grid[..., 1]) / b.sigma, index + grid[..., 0]
            passes = stats.norm.cdf((shifted + b.rho * e) / np.sqrt(1 - b.rho**2))
            density = density * (
                stats.norm.pdf(e) / b.sigma * passes if chosen else stats.norm.cdf(-shifted)
            )
        total += np.log(density.sum())
    assert zoo.mle("panel_heckman").loglik == pytest.approx(total, abs=1e-5)


SELECTION = {"selection:Intercept": 0.3, "selection:x": 0.5, "selection:z": 1}


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("type_3", {"selection:sigma": 1, "x": 0.8, "sigma": 1, "rho": 0.5}),
        (
            "type_4",
            {"regime1:Intercept": 1.4, "regime0:x": 0.5, "rho1": 0.5, "rho0": -0.3 / 1.09**0.5},
        ),
        (
            "panel_heckman",
            {
                "x": 0.8,
                "selection:sigma_group": 0.7,
                "sigma_group": 0.65**0.5,
                "rho_group": 0.4 / 0.65**0.5,
            },
        ),
    ],
)
def test_known_parameters_are_recovered(name, truth):
    table = zoo.build(name, zoo.simulate(2400, seed=1), weights=None).mle().summary()
    for parameter, value in (SELECTION | truth).items():
        assert abs(table.estimate[parameter] - value) < 3.5 * table.std_error[parameter]
        assert table.std_error[parameter] < 0.13


def weak_heckman(seed, exclusion):
    x, z, u, e = np.random.default_rng(seed).standard_normal((4, 200))
    data = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "s": 0.3 + 0.6 * x + exclusion * z + u > 0,
            "y": 1 + x + 0.5 * u + 0.87 * e,
        }
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bt.IdentificationWarning)
        return bt.Heckman("y ~ x", data, "s ~ x + z" if exclusion else "s ~ x")


@pytest.mark.parametrize(("seed", "exclusion"), [(0, 0), (1, 0.2)])
@pytest.mark.stochastic
def test_weakly_identified_rho_agrees_with_nuts(seed, exclusion):
    model = weak_heckman(seed, exclusion)
    fast, nuts = model.fit(draws=5000, seed=1), model.fit(draws=5000, seed=1, engine="nuts")
    assert fast.engine == "fast"
    ours, theirs = (fit.parameters().draws.sel(parameter="rho").values for fit in (fast, nuts))
    probs = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    cuts = np.quantile([ours, theirs], probs)
    mc.assert_agree(*(mc.share(rho[..., None] < cuts, probs) for rho in (ours, theirs)))


def test_the_highest_of_several_modes_is_found():
    for seed in range(12):
        family = weak_heckman(seed, 0).family
        best, layout = maximum(family).modes[0].value, family.layout
        for link in np.linspace(-2, 2, 7):
            start = np.append(layout.start[:-1], link)
            assert (
                maximise(family.likelihood.derivatives, start, bounds=layout.bounds).value
                < best + 1e-6
            )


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
    result, (likelihood, (best, *_), *_) = model.mle(), maximum(model.family)
    b, grid = result.summary().estimate, np.linspace(-40, 40, 8001)
    total = sum(
        np.log(group_density(b, group, grid).sum() * 0.01) for _, group in data.groupby("id")
    )
    assert result.loglik == pytest.approx(total, abs=1e-6)
    assert b.icc == pytest.approx(b.sigma_group**2 / (b.sigma_group**2 + b.sigma**2))
    # Three rungs up, every rule has at least twice the nodes.
    finer = likelihood.with_rules(likelihood.rungs + 3)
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
