"""What a fit with us() or ar1() answers, and what such a model refuses."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from tests import monte_carlo as mc
from tests import repeated

DATA = repeated.trial(80)


@functools.cache
def fitted(kind, method="fit"):
    model = repeated.MODELS[kind](DATA)
    return model.fit(seed=1) if method == "fit" else model.mle()


def values_by_draw(fit, stride):
    draws = fit.parameters().draws
    frame = pd.DataFrame(draws.values.reshape(-1, draws.shape[2]), columns=draws.parameter.values)
    return frame[::stride].to_dict("records")


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize("method", ["fit", "mle"])
@pytest.mark.parametrize("kind", ["us", "ar1, probit", "ar1, non-detects"])
def test_it_is_reported_and_saved(kind, method, tmp_path):
    result = fitted(kind, method)
    report = repr(result.report())
    assert ("unstructured" if "us" in kind else "autoregression") in report
    assert result.n_groups == DATA.id.nunique()
    result.save(tmp_path / "fit.nc")
    loaded = bt.load(tmp_path / "fit.nc")
    assert repr(loaded.report()) == report
    ours, theirs = (r.predict(DATA[:4], groups="known").summary() for r in (result, loaded))
    pd.testing.assert_frame_equal(ours, theirs)


def test_effects_by_visit_use_that_visits_sd():
    result = fitted("us", "mle")
    values = result.summary().estimate
    effects = result.marginal_effects("unconditional", variables="x", by="visit").summary()
    for visit, rows in DATA.groupby("visit"):
        chance = special.ndtr((values.Intercept + values.x * rows.x) / values[f"sigma[{visit}]"])
        assert effects.estimate.iloc[visit] == pytest.approx(values.x * chance.mean())


@pytest.mark.parametrize("term", ["us(visit | id)", "ar1(t | id)"])
def test_a_known_unit_is_predicted_from_its_other_rows(term):
    result = bt.Linear(f"latent ~ x + {term}", DATA).mle()
    values = result.summary().estimate.to_dict()
    new = pd.DataFrame({"id": [*DATA.id[:20], -1], "visit": 1, "t": 1.0, "x": 0.5})
    predicted = result.predict(new, groups="known").summary().estimate
    for i in new.index:
        others = DATA[(DATA.id == new.id[i]) & (DATA.visit != 1)]
        rows = pd.concat([others, new.loc[[i]]])
        mean = values["Intercept"] + values["x"] * rows.x.to_numpy()
        law = (mean, repeated.covariance_of(rows, values), np.arange(len(rows)) < len(others))
        assert predicted[i] == pytest.approx(
            repeated.conditional(*law, others.latent.to_numpy())[0][0]
        )
    own = result.predict(groups="id").summary().estimate
    np.testing.assert_allclose(own, result.predict(DATA, groups="known").summary().estimate)


@pytest.mark.stochastic
@pytest.mark.parametrize("kind", ["us", "ar1, intercepts"])
def test_censored_rows_inform_a_forecast_and_each_other(kind):
    """Against rejection sampling, for a unit that is censored at both of its two visits."""
    fit = fitted(kind)
    _, rows = next(
        (i, rows) for i, rows in DATA.groupby("id") if len(rows) == 2 and not rows.y.any()
    )
    (visit,) = {0, 1, 2} - set(rows.visit)
    new = rows[:1].assign(visit=visit, t=repeated.TIMES[visit])
    unit, rng, kept = pd.concat([rows, new]), np.random.default_rng(0), []
    for values in values_by_draw(fit, 8):
        mean = values["Intercept"] + values["x"] * unit.x
        drawn = rng.multivariate_normal(mean, repeated.covariance_of(unit, values), 3000)
        kept.append(drawn[(drawn[:, :2] < 0).all(axis=1)][0])
    kept = np.array(kept)[None]
    forecast = fit.predict(new, groups="known").draws.values
    mc.assert_agree(mc.mean(forecast[..., 0]), mc.mean(kept[..., 2].clip(0)))
    imputed = np.array([copy.y[rows.index] for copy in fit.impute(400, seed=1)])
    mc.assert_agree(mc.mean(imputed[None]), mc.mean(kept[..., :2]))


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.stochastic
def test_loo_leaves_out_units_or_a_row_given_the_others():
    fit = fitted("us")
    data = repeated.with_ranges(DATA, fit.model).reset_index(drop=True)
    unit, rows = next((i, r) for i, r in data.groupby("id") if len(r) == 3 and sum(r.y == 0) == 1)
    draws = values_by_draw(fit, 20)
    whole = np.array([repeated.log_likelihood(rows, values) for values in draws])
    by_unit = fit.loo().elpd_i.values[sorted(set(data.id)).index(unit)]
    mc.assert_agree(-by_unit, mc.log_mean_exp(-whole[None]), allowance=0.02)
    for row in rows.index:
        others = np.array([repeated.log_likelihood(rows.drop(row), values) for values in draws])
        by_row = fit.loo("row").elpd_i.values[row]
        mc.assert_agree(-by_row, mc.log_mean_exp((others - whole)[None]), allowance=0.05)
    assert fit.loo("site").n_data_points == 12
    assert fit.to_arviz()["log_likelihood"]["y"].shape[2] == data.id.nunique()
    with pytest.raises(ValueError, match="would split rows whose errors are correlated"):
        fit.loo("visit")


@pytest.mark.stochastic
def test_checks_and_loo_tell_it_from_independent_errors():
    data = repeated.trial(150, 4, carried=0.8, missing=0)
    serial = bt.Tobit("y ~ x + ar1(t | id)", data, lower=0).fit(seed=1)
    plain = bt.Tobit("y ~ x", data, lower=0).fit(seed=1)
    assert bt.compare({"serial": serial, "plain": plain}).loo().index[0] == "serial"
    assert any(name.startswith("serial correlation") for name in serial.check().summary().index)


@pytest.mark.parametrize(
    ("small", "large", "df", "is_on_boundary"),
    [
        ("1", "ar1(t | id)", 1, True),
        ("1", "us(visit | id)", 5, False),
        ("(1 | id)", "us(visit | id)", 4, False),
        ("ar1(t | id)", "us(visit | id)", 4, False),
    ],
)
def test_likelihood_ratios_between_covariances(small, large, df, is_on_boundary):
    fits = [bt.Linear(f"latent ~ x + {term}", DATA).mle() for term in (small, large)]
    test = fits[1].lr_test(fits[0])
    p = stats.chi2.sf(2 * (fits[1].loglik - fits[0].loglik), df) / (1 + is_on_boundary)
    assert (test.df, test.p_value) == (df, pytest.approx(p, rel=1e-6, abs=0))


def test_other_units_are_not_nested():
    data = DATA.assign(pair=DATA.id // 2, turn=DATA.t + 9 * (DATA.id % 2))
    fits = [bt.Linear(f, data).mle() for f in ("y ~ ar1(turn | pair)", "y ~ us(visit | id)")]
    with pytest.raises(ValueError, match="not nested"):
        fits[1].lr_test(fits[0])


@pytest.mark.stochastic
@pytest.mark.parametrize("unit", [7, 1 / 12, 1e-4])
def test_the_posterior_does_not_depend_on_the_unit_of_time(unit):
    fits = [
        bt.Tobit("y ~ ar1(t | id)", DATA[:60].assign(t=DATA.t * k), lower=0).fit(seed=1)
        for k in (1, unit)
    ]
    (ours, theirs) = (fit.parameters().draws for fit in fits)
    step = float(str(theirs.parameter.values[-1]).strip("phi[]") or 1)
    mc.assert_same_distribution(ours.values[..., -1], theirs.values[..., -1] ** (unit / step))


@pytest.mark.stochastic
def test_clusters_surveys_and_a_smooth():
    data = repeated.trial(240).assign(cluster=lambda d: d.id % 60)
    model = bt.Tobit("y ~ x + us(visit | id)", data, lower=0, weights=bt.Survey("w", "cluster"))
    posterior, maximum = model.fit(seed=1).summary(), model.mle().summary()
    np.testing.assert_allclose(posterior.std_error, maximum.std_error, rtol=0.25)
    assert ((posterior.estimate - maximum.estimate).abs() < 0.5 * maximum.std_error).all()

    curved = data.assign(y=(data.latent + np.sin(2 * data.x)).clip(0))
    fit = bt.Tobit("y ~ s(x) + ar1(t | id)", curved, lower=0).fit(seed=1)
    grid = np.array([-0.5, 0.5, 1.5])
    curve = fit.predict({"x": grid}, "latent").summary()
    assert (abs(curve.estimate - 0.4 - 0.5 * grid - np.sin(2 * grid)) < 4 * curve.std_error).all()


@pytest.mark.parametrize("design", [{"cov": "robust"}, {"cluster": "id"}])
def test_one_series_has_no_sandwich(design):
    model = bt.Tobit("y ~ x + ar1(turn)", DATA.assign(turn=range(len(DATA))), lower=0)
    with pytest.raises(ValueError, match="ten independent units"):
        model.mle(**design)


def test_the_matrix_is_plotted_with_its_intervals():
    row = fitted("us").summary().loc["cor[0,2]"]
    texts = {
        text.get_position(): text.get_text() for text in fitted("us").plot("correlations").texts
    }
    assert texts[0, 1] == f"{row.estimate:.2f}\n[{row.conf_low:.2f}, {row.conf_high:.2f}]"
    with pytest.raises(ValueError, match="no correlation matrix"):
        fitted("ar1, probit").plot("correlations")


@pytest.mark.parametrize(
    ("term", "data", "message"),
    [
        ("us(visit | id)", pd.concat([DATA, DATA[:1]]), "repeat one.*Keep one of each"),
        ("ar1(t)", DATA, "name the units"),
        ("us(visit | id)", DATA[DATA.visit != 2 * (DATA.id % 2)], "both visit = 0 and 2.*Merge"),
        ("us(visit | id)", DATA.assign(y=DATA.y * (DATA.visit < 2)), "censored in every row at"),
        ("ar1(t | id)", DATA.assign(y=DATA.id % 7), "constant within each level"),
        ("x + us(visit | id)", DATA.assign(x=DATA.y.where(DATA.visit == 0, 1)), "at 0 exactly"),
        ("us(x | id)", DATA, "up to 20 visits"),
        ("us(visit | id) + (1 | id)", DATA, "already allows any covariance"),
        ("us(visit | id) + ar1(t | id)", DATA, "one covariance"),
        ("ar1(t | id) + (1 | id)", DATA[DATA.visit < 2], "at most two rows"),
        ("us(visit | id)", DATA.drop_duplicates("id"), "has one row"),
        ("x:us(visit | id)", DATA, "term of its own"),
        ("us(visit)", DATA, r"Write us\(visit \| id\)"),
    ],
)
def test_bad_input_names_the_cure(term, data, message):
    with pytest.raises(ValueError, match=message):
        bt.Tobit(f"y ~ {term}", data, lower=0)
