import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import bayestobit as bt
from tests import zoo

QUICK = [name for name in zoo.MODELS if name not in ("panel_everything", "panel_heckman")]
CURVES = ("means", "probability", "effect")
KINDS = ("outcome", *CURVES, "latent", "forest", "density", "decomposition", "coefficients")


@pytest.fixture(scope="module")
def sport():
    data = bt.datasets.sport()
    return data, bt.Tobit("hours ~ free_time", data, lower=0).mle()


def line(ax, start):
    (found,) = [one for one in ax.lines if one.get_label().startswith(start)]
    return np.asarray(found.get_xdata(), float), np.asarray(found.get_ydata(), float)


def labels(ax):
    return " ".join(ax.get_legend_handles_labels()[1])


def senseless(name):
    kind = zoo.MODELS[name][0]
    return {
        *["probability"] * (kind in ("Truncated", "Interval", "Linear")),
        *["latent"] * (kind in ("Hurdle", "Heckman", "Switching")),
        *["decomposition"] * (kind not in ("Tobit", "Hurdle")),
    }


def draw_every_kind(result, refused):
    for kind in KINDS:
        options = {"at": {"x": [-1, 0, 1]}, "variable": "x"} if kind in CURVES else {}
        options |= {"variables": "x"} if kind == "density" else {}
        if kind == "latent" and result.family.limits.columns:
            options = {"at": {"floor": 0, "ceiling": 2}}
        if kind in refused:
            with pytest.raises(ValueError, match=r"Try plot|Tobit or Hurdle"):
                result.plot(kind, **options)
            assert not pyplot.get_fignums()
            continue
        for ax in np.ravel(result.plot(kind, **options)):
            assert ax.get_xlabel() and np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
        pyplot.close("all")


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.slow
def test_every_kind_draws_or_says_why_not(name):
    draw_every_kind(zoo.mle(name), senseless(name))


@pytest.mark.parametrize("name", ["tobit", "heckman", "panel_linear"])
@pytest.mark.oldest
def test_posteriors_draw_too(name):
    draw_every_kind(zoo.fit(name), senseless(name))


def test_quantile_regression_draws_quantiles():
    result = bt.CLAD("y ~ x", zoo.simulate(), lower=0).mle(replications=50)
    draw_every_kind(result, {"probability", "latent", "decomposition"})
    x, y = line(result.plot("means"), "quantile")
    np.testing.assert_allclose(y, np.polyval(result.summary()["estimate"][::-1], x).clip(0))


@pytest.mark.parametrize("name", ["tobit_upper", "tobit_row_limits", "interval", "hurdle", "logit"])
def test_the_histogram_holds_every_row_once(name):
    result = zoo.mle(name)
    bars = result.plot("outcome").patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(
        result.family.sample.weights.sum()
    )


def test_curves_follow_the_textbook_formulas(sport):
    data, result = sport
    intercept, slope, sigma = result.summary()["estimate"]
    assert "181 (36.2%)" in labels(result.plot("outcome"))
    ax = result.plot("means", least_squares=True)
    x, latent = line(ax, "latent")
    z = (intercept + slope * x) / sigma
    inside = sigma * (z + stats.norm.pdf(z) / stats.norm.cdf(z))
    np.testing.assert_allclose(latent, z * sigma)
    np.testing.assert_allclose(line(ax, "conditional")[1], inside)
    np.testing.assert_allclose(line(ax, "unconditional")[1], inside * stats.norm.cdf(z))
    for name, rows in (("all", data), ("rows inside", data.query("hours > 0"))):
        expected = np.polyval(np.polyfit(rows["free_time"], rows["hours"], 1), x)
        np.testing.assert_allclose(line(ax, f"least squares, {name}")[1], expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("free_time", "hours")
    np.testing.assert_allclose(line(result.plot("probability"), "fitted")[1], stats.norm.cdf(z))
    effect = result.plot("effect").lines[-1].get_ydata()
    np.testing.assert_allclose(effect, slope * stats.norm.cdf(z))


def test_the_latent_density_is_normal_with_its_censored_share(sport):
    intercept, slope, sigma = sport[1].summary()["estimate"]
    ax, law = sport[1].plot("latent", at={"free_time": 1}), stats.norm(intercept + slope, sigma)
    x, density = line(ax, "free_time = 1")
    np.testing.assert_allclose(density, law.pdf(x), atol=1e-4)
    assert f"{law.cdf(0):.1%} censored" in labels(ax)
    assert ax.collections[0].get_paths()[0].vertices[:, 0].max() == 0


def test_average_predictions_are_the_mean_of_predictions():
    fit, data = zoo.fit("tobit"), zoo.simulate()
    draws = fit.average_predictions("conditional", {"x": 1}, "kind").draws
    rows = fit.predict(data.query("kind == 'b'").assign(x=1), "conditional").draws
    np.testing.assert_allclose(draws.sel(kind="b").squeeze(), rows.mean("row"))


def test_forests_and_margins_show_the_tables():
    result = zoo.mle("tobit")
    table = result.marginal_effects("conditional").summary(0.8)
    ax = result.plot("forest", which="conditional", prob=0.8)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[["conf_low", "conf_high"]])
    assert [t.get_text() for t in ax.get_yticklabels()] == list(table.index.get_level_values(1))
    total = result.decompose(variables="x").summary().loc[("total", "x"), "estimate"]
    extensive = result.plot("decomposition", variables="x").patches[1]
    assert extensive.get_x() + extensive.get_width() == pytest.approx(total)


def test_comparisons_draw_each_model_where_it_has_the_effect():
    both = bt.compare({"Bayes": zoo.fit("tobit"), "OLS": zoo.mle("linear")})
    assert [labels(ax) for ax in both.plot()] == ["Bayes OLS", "Bayes", "Bayes"]
    assert labels(both.plot("coefficients")) == "Bayes OLS"
    ax = both.plot("density", which="unconditional", variables="x")
    for name in both.results:
        x, density = line(ax, name)
        expected = both.summary().loc[(name, "unconditional", "x"), "estimate"]
        assert np.trapezoid(x * density, x) == pytest.approx(expected, rel=0.01)
    with pytest.raises(ValueError, match="'w'"):
        both.plot(variables="w")


def test_estimates_choose_a_plot_that_suits_them():
    result = zoo.mle("panel_tobit")
    assert result.predict().plot().get_xlabel() == "Rank"
    assert result.group_effects().plot().get_ylabel() == "Intercepts of the groups"
    assert result.average_predictions("latent", {"x": range(5)}).plot().get_xlabel() == "x"
    with pytest.raises(ValueError, match="margins"):
        result.parameters().plot("margins")
    with pytest.raises(ValueError, match="300 rows"):
        result.predict().plot("forest")


def test_given_axes_are_used_and_styles_left_alone(sport):
    _, axes = pyplot.subplots(1, 3)
    before = dict(matplotlib.rcParams)
    assert sport[1].plot("means", ax=axes[0]) is axes[0]
    assert list(sport[1].plot("forest", ax=axes)) == list(axes)
    assert len(pyplot.get_fignums()) == 1 and dict(matplotlib.rcParams) == before
    with pytest.raises(ValueError, match="must hold 3"):
        sport[1].plot("forest", ax=axes[0])


def test_large_data_are_sampled_openly():
    result = bt.Tobit("y ~ x", zoo.simulate(100_000), lower=0).mle()
    ax = result.plot("means", at={"x": [-1, 1]})
    assert "2,000 of 100,000" in labels(ax)
    assert sum(len(dots.get_offsets()) for dots in ax.collections[3:]) == 2000


def test_names_are_not_read_as_mathematics():
    data = zoo.simulate().rename(columns={"x": "$^$", "kind": "_kind"})
    ax = bt.Tobit("y ~ `$^$` + _kind", data, lower=0).mle().plot("effect", "$^$", by="_kind")
    ax.figure.canvas.draw()
    assert len(ax.figure.legends[0].get_texts()) == 3


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("mean", {}, "means"),
        ("means", {}, "variable='x'"),
        ("means", {"variable": "y"}, "'y'"),
        ("means", {"variable": "x", "which": ["latent", "probability"]}, "share an axis"),
        ("means", {"variable": "x", "by": "id"}, "series apart"),
        ("means", {"variable": "x", "by": "kind", "least_squares": True}, "without by="),
        ("outcome", {"variable": "x"}, "no option variable="),
        ("effect", {"variable": "kind"}, "against="),
        ("forest", {"prob": 95}, "between 0 and 1"),
    ],
)
def test_bad_options_name_the_cure(kind, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.mle("tobit").plot(kind, **options)
    assert not pyplot.get_fignums()


def test_means_in_the_original_units():
    data = bt.datasets.sport().assign(lead=lambda d: np.exp(d.hours / 4 + 0.5))
    result = bt.Tobit("log(lead) ~ free_time", data, lower=0.5).mle()
    ax = result.plot("means", which="unconditional", units="original")
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(
        y, result.predict({"free_time": x}, units="original").summary().estimate
    )
    points = np.vstack([c.get_offsets() for c in ax.collections if len(c.get_offsets()) > 1])
    np.testing.assert_allclose(np.sort(points[:, 1])[:-3], np.sort(data.lead)[:-3])
    assert f"3 row(s) beyond the axis, as far as {data.lead.max():.1f}" in labels(ax)
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(np.exp(0.5))
