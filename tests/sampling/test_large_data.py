"""Few rows stand for many only where the exact posterior is the same."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from bayestobit.diagnostics import checks
from bayestobit.estimands import many_rows, shifts
from bayestobit.likelihood.subsampled import Subsampled, total_at_draws
from benchmarks.audit.verdicts import exact_twin
from tests import monte_carlo as mc
from tests import zoo


def simulate(trouble, rows=30_000):
    rng = np.random.default_rng(0)
    x, z, e = rng.standard_normal((3, rows))
    z = {"rare dummy": np.arange(rows) < 12, "skewed": np.exp(2 * z)}.get(trouble, z) * 1.0
    latent = (
        x
        + 0.3 * np.minimum(z, 3)
        + e
        + 30 * (np.arange(rows) < 5) * (trouble == "outliers") * -np.sign(x)
    )
    weights = rng.integers(1, 15, rows) if trouble == "weights" else 1
    return pd.DataFrame(
        {"x": x, "z": z, "w": weights, "y": (latent - 3.4 * (trouble == "99% censored")).clip(0)}
    )


def assert_same_means(quick, exact):
    ours, theirs = (mc.mean(fit.parameters().draws) for fit in (quick, exact))
    # A log-likelihood that is right to an SD of 0.01 moves no mean by more than 0.01 SD.
    mc.assert_agree(ours, theirs, allowance=0.01 * exact.summary().std_error)


@pytest.mark.parametrize(
    "trouble", ["none", "rare dummy", "skewed", "99% censored", "outliers", "weights"]
)
@pytest.mark.stochastic
def test_the_shortcut_gives_the_exact_posterior(trouble):
    model = bt.Tobit("y ~ x + z", simulate(trouble), lower=0, weights=bt.Frequencies("w"))
    quick, exact = model.fit(seed=1), model.fit(seed=1, exact=True)
    assert "rows stand for all" in quick.method or trouble == "99% censored"
    assert "rows stand for all" not in exact.method
    assert_same_means(quick, exact)
    points, likelihood = (
        model.family.layout.points(exact.uncertainty.theta),
        model.family.likelihood,
    )
    assert np.std(total_at_draws(likelihood, points) - likelihood.total(points)) < 0.01


def test_a_shortcut_that_fails_its_check_is_not_used(monkeypatch):
    total = Subsampled.total
    monkeypatch.setattr(
        Subsampled, "total", lambda self, points: total(self, points) + 20 * points[:, 1]
    )
    assert (
        "stand for all" not in bt.Tobit("y ~ x + z", simulate("none"), lower=0).fit(seed=1).method
    )


@pytest.mark.parametrize("trouble", ["none", "rare dummy", "outliers"])
@pytest.mark.filterwarnings("ignore::bayestobit.ConvergenceWarning")
@pytest.mark.slow
def test_loo_on_few_draws_is_that_on_all(trouble):
    fit = bt.Tobit("y ~ x + z", simulate(trouble), lower=0).fit(seed=1)
    quick, exact = fit.loo(), exact_twin(fit).loo()
    assert 0 < abs(quick.elpd - exact.elpd) < 0.02
    np.testing.assert_allclose(quick.elpd_i, exact.elpd_i, atol=2e-4)
    np.testing.assert_array_equal(quick.pareto_k > 0.7, exact.pareto_k > 0.7)


def panel(groups=4000):
    rng, ids = np.random.default_rng(0), np.arange(4 * groups) // 4
    x, e = rng.standard_normal((2, len(ids)))
    latent = x + e + rng.standard_normal(groups)[ids]
    return pd.DataFrame({"id": ids, "x": x, "rare": ids < 6, "y": latent.clip(0)})


@pytest.mark.stochastic
@pytest.mark.slow
def test_few_groups_give_the_exact_posterior():
    model = bt.Tobit("y ~ x + rare", panel(), lower=0, group="id")
    quick, exact = model.fit(seed=1), model.fit(seed=1, exact=True)
    assert "groups stand for all" in quick.method and "stand for" not in exact.method
    assert_same_means(quick, exact)
    points = model.family.layout.points(exact.uncertainty.theta[::8])
    likelihood = model.family.likelihood.accurate_at(points)
    assert 0 < np.std(total_at_draws(likelihood, points) - likelihood.total(points)) < 0.01


@pytest.mark.slow
def test_loo_of_many_groups_on_few_draws_is_that_on_all():
    fit = bt.Tobit("y ~ x", panel(5100), lower=0, group="id").fit(250, seed=1)
    quick, exact = fit.loo(), exact_twin(fit).loo()
    assert 0 < np.abs(quick.elpd_i - exact.elpd_i).max() < 5e-4


def assert_within_half_a_percent(ours, theirs):
    gaps = (ours - theirs).abs().max(axis=1)
    assert (gaps <= 0.005 * theirs.std_error + 1e-12)[theirs.estimate.notna()].all()
    assert ours.estimate.isna().equals(theirs.estimate.isna())


@pytest.mark.parametrize("trouble", ["rare dummy", "skewed", "outliers", "weights"])
@pytest.mark.parametrize("which", ["unconditional", bt.Quantile(0.4)], ids=["mean", "kinked"])
@pytest.mark.slow
def test_predictions_from_few_draws_are_those_from_all(trouble, which):
    data = simulate(trouble)
    fit, new = (
        bt.Tobit("y ~ x + z", data, lower=0, weights=bt.Frequencies("w")).fit(seed=1),
        data[:6000].copy(),
    )
    new.loc[7, "x"] = np.nan
    quick, exact = (f.predict(new, which).summary(0.9) for f in (fit, exact_twin(fit)))
    assert quick.attrs["rows_from_few_draws"] > 1500 and not exact.attrs
    ends = ["conf_low", "conf_high"]
    assert_within_half_a_percent(quick.drop(columns=ends), exact.drop(columns=ends))
    # A rare end is the next draw in order, where its Monte Carlo error is ten draws or more.
    gaps = (quick - exact)[ends].abs().max(axis=1) / (exact.std_error + 1e-12)
    assert (gaps > 0.005).mean() < 0.001 and gaps.max() < 0.015


@pytest.mark.parametrize("name", zoo.MODELS)
def test_every_model_evaluates_rows_at_draws_of_their_own(name):
    rows, rng = np.arange(20), np.random.default_rng(0)
    predictions, picks = zoo.fit(name).predict()._compute, rng.integers(0, 4000, (20, 5))
    np.testing.assert_allclose(
        predictions.at_picked_draws(rows, picks),
        np.take_along_axis(predictions(rows), picks, axis=1),
        1e-7,
    )


def test_predictions_that_fail_their_check_use_all_draws(monkeypatch):
    end, fit = many_rows._end, bt.Tobit("y ~ x", simulate("none", 5000), lower=0).fit(seed=1)
    monkeypatch.setattr(many_rows, "_end", lambda *arguments: end(*arguments) + 1e-3)
    assert fit.predict().summary().equals(exact_twin(fit).predict().summary())


@pytest.mark.parametrize("rows", [900, 3000])
@pytest.mark.parametrize("options", [{}, {"measure": "ratio", "which": "probability"}])
@pytest.mark.slow
def test_effects_of_many_levels_by_interpolation_are_those_of_each(rows, options, monkeypatch):
    data, rng, used = simulate("none", rows), np.random.default_rng(1), []
    flags = {
        f"flag{i}": rng.random(rows) < share for i, share in enumerate(np.linspace(0.1, 0.6, 9))
    }
    data = data.assign(**flags, g=rng.integers(0, 30, rows))
    data["y"] *= 1 + data.g % 3 * 0.3 + 0.5 * data.flag0
    fit = bt.Tobit(f"y ~ x + C(g) + {' + '.join(flags)}", data, lower=0).fit(100, seed=1)
    average = shifts.average
    monkeypatch.setattr(shifts, "average", lambda *given: used.append(1) or average(*given))
    quick, exact = (
        f.marginal_effects(variables=["g", *flags], **options).summary()
        for f in (fit, exact_twin(fit))
    )
    assert len(used) == 2
    assert_within_half_a_percent(quick, exact)


@pytest.mark.parametrize("trouble", ["none", "outliers"])
@pytest.mark.stochastic
def test_residuals_from_one_line_give_the_same_check(trouble, monkeypatch):
    fit = bt.Tobit("y ~ x + z", simulate(trouble, 21_000), lower=0).fit(seed=1)
    quick = fit.check()
    monkeypatch.setattr(checks, "MANY_ROWS", np.inf)
    by_draw = exact_twin(fit).check()
    assert quick.flagged == by_draw.flagged and quick.passed == (trouble == "none")
    np.testing.assert_allclose(quick.summary()["p"], by_draw.summary()["p"], atol=0.2)
