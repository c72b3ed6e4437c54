"""Far tails, awkward units, separation, collinearity, boundaries and weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayestobit as bt
from bayestobit.numerics.seeds import generator
from tests import monte_carlo as mc
from tests import zoo
from tests.inputs import (
    assert_same_fit,
    assert_same_table,
    effects,
    every_kind,
    one_warning,
    with_terms,
)

DATA = zoo.simulate()
SEPARATED = DATA.assign(d=(DATA.y == 0) & (DATA.index < 30))


@pytest.mark.parametrize(
    "build",
    [
        lambda: bt.Tobit("y ~ 1", pd.DataFrame({"y": [-40, 0, 1]}), lower=-40),
        lambda: bt.Tobit("y ~ 1", pd.DataFrame({"y": [40, 0, 1]}), upper=40),
        lambda: bt.Interval("~ 1", pd.DataFrame({"a": [40, 0, 1], "b": [41, 0, 1]}), "a", "b"),
        lambda: bt.Interval("~ 1", pd.DataFrame({"a": [-41, 0, 1], "b": [-40, 0, 1]}), "a", "b"),
    ],
)
def test_a_row_forty_sds_out(build):
    family = build().family
    standard = family.layout.points(np.zeros((1, 2)))[0]
    value, gradient, hessian = family.likelihood.derivatives(standard)
    assert value - stats.norm.logpdf([0, 1]).sum() == pytest.approx(-804.608, abs=1e-3)
    assert abs(gradient[0] - 1) == pytest.approx(40.025, abs=1e-3)
    assert np.isfinite(hessian).all()


@pytest.mark.parametrize(
    "name", ["tobit_upper", "tobit_logged", "tobit_logistic", "tobit_everything", "hurdle"]
)
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_expected_values_forty_sds_out(name):
    fit = zoo.fit(name)
    new = DATA.iloc[:2].assign(x=[-70.0, 70.0], floor=0.0, ceiling=2.0)
    lower, upper = fit.family.limits.of(new)
    for which in ("unconditional", "conditional"):
        draws = fit.predict(new, which).draws.values
        assert ((draws >= lower) & (draws <= upper) & np.isfinite(draws)).all()
    assert ((draws > lower) & (draws < upper)).all()
    assert np.isfinite(effects(zoo.mle(name), at={"x": [-70, 70]})).all(axis=None)


@pytest.mark.parametrize("name", ["truncated", "hurdle"])
@pytest.mark.stochastic
def test_simulated_values_forty_sds_out(name):
    family = zoo.model(name).family
    lower, shape = family.limits.lower, (len(family.sample), 40)
    p = {"location": np.full(shape, lower - 40.0), "scale": np.zeros((1, 40))}
    draws = family.responses["location"].draw(p, generator(0), family.row_limits).value
    assert (draws > lower).all()
    mc.assert_agree(mc.mean((draws - lower).reshape(1, -1)), stats.truncnorm.mean(40, np.inf) - 40)


@every_kind
def test_tiny_huge_and_far_off_columns(name):
    data = DATA.assign(t=DATA.id % 21 - 10.0)
    data = data.assign(tiny=data.x * 1e-6, huge=data.v * 1e7 + 1e8, year=data.t + 2010)
    raw = with_terms(name, "tiny + huge + year + I(year**2)", data).mle()
    tidy = with_terms(name, "I(tiny * 1e6) + v + t + I(t**2)", data).mle()
    assert raw.loglik == pytest.approx(tidy.loglik, abs=1e-6)
    assert_same_table(effects(raw, variables="year"), effects(tidy, variables="t"), 1e-4)
    assert_same_table(effects(raw, variables="huge") * 1e7, effects(tidy, variables="v"), 1e-4)
    assert_same_table(raw.predict().summary(), tidy.predict().summary(), 1e-4)


def test_outcome_near_a_million():
    far = bt.Tobit("y ~ x", DATA.assign(y=DATA.y + 1e6), lower=1e6).mle()
    near = bt.Tobit("y ~ x", DATA, lower=0).mle()
    assert_same_table(far.summary()[1:], near.summary()[1:])
    assert_same_table(effects(far), effects(near))


@pytest.mark.parametrize(
    ("build", "unbounded"),
    [
        (lambda d: bt.Tobit("y ~ x + d", d, lower=0), "d"),
        (lambda d: bt.Tobit("y ~ x + d", d.assign(y=-d.y), upper=0, errors="logistic"), "d"),
        (lambda d: bt.Probit("yes ~ x + d", d), "d"),
        (lambda d: bt.Logit("yes ~ x + d", d), "d"),
        (lambda d: bt.Tobit("y ~ x + d", d, lower=0, group="id"), "d"),
        (lambda d: bt.Interval("~ x + d", d.assign(a=d.y.mask(d.y == 0)), "a", "y"), "d"),
        (lambda d: bt.Hurdle("y ~ x", d, participation="~ x + d"), "participation:d"),
        (lambda d: bt.Heckman("v ~ x", d, "yes ~ x + z + d"), "selection:d"),
    ],
)
def test_a_dummy_whose_rows_are_all_censored(build, unbounded):
    with one_warning(bt.SeparationWarning, f"{SEPARATED.d.sum()} rows .all rows with d = 1"):
        model = build(SEPARATED)
    result = model.mle()
    errors = result.summary().std_error
    assert np.isnan(errors[unbounded])
    assert np.isfinite(errors[["Intercept", "x"]]).all()
    assert effects(result, variables="d").std_error.isna().all()
    assert "Separation" in str(result)
    with pytest.raises(ValueError, match="improper"):
        model.with_priors("flat").fit()


def test_other_coefficients_are_those_without_the_separated_rows():
    data = SEPARATED.assign(kind=SEPARATED.kind.mask(SEPARATED.d, "A"))  # the base level
    with one_warning(bt.SeparationWarning, "kind = A"):
        result = bt.Tobit("y ~ x + kind", data, lower=0).mle()
    table, rest = result.summary(), bt.Tobit("y ~ x + kind", data[~data.d], lower=0).mle()
    assert list(table.dropna(subset="std_error").index) == ["x", "sigma"]
    assert_same_table(table.loc[["x", "sigma"]], rest.summary().loc[["x", "sigma"]], 1e-4)


def test_separation_by_a_combination_of_numbers():
    with one_warning(bt.SeparationWarning, "300 rows"):
        bt.Logit("(x + z > 0.2) ~ x + z", DATA)


@pytest.mark.stochastic
def test_posterior_of_a_separated_dummy_has_its_long_tail():
    prior = {"d": bt.Prior("Normal", mu=0, sigma=10)}
    with pytest.warns(bt.SeparationWarning):
        fit = bt.Tobit("y ~ d", SEPARATED, lower=0, priors=prior).fit(draws=2500, seed=1)
    d, a, sigma = np.ix_(
        np.linspace(-50, 2, 1000), np.linspace(0, 1.2, 50), np.geomspace(0.9, 1.7, 50)
    )
    y = SEPARATED.y[~SEPARATED.d].to_numpy()
    log = stats.norm.logpdf(y[y > 0], a[..., None], sigma[..., None]).sum(-1) - d**2 / 200
    log += (y == 0).sum() * special.log_ndtr(-a / sigma)
    log += SEPARATED.d.sum() * special.log_ndtr(-(a + d) / sigma)
    cdf = integrate.cumulative_trapezoid(np.exp(log - log.max()).sum((1, 2)), initial=0)
    masses = np.array([0.025, 0.5, 0.975])
    draws = fit.parameters().draws.sel(parameter="d")
    mc.assert_quantiles(draws, np.interp(masses, cdf / cdf[-1], d.ravel()), masses)


@pytest.mark.parametrize(
    "build", [lambda d: bt.Hurdle("y ~ x + d", d), lambda d: bt.Heckman("v ~ d", d, "yes ~ x")]
)
def test_a_dummy_that_an_amount_equation_never_sees(build):
    with pytest.raises(ValueError, match=r"d: constant.*rows in which its outcome is seen"):
        build(SEPARATED)


@every_kind
def test_constant_and_collinear_columns(name):
    data = DATA.assign(one=7.1, both_=DATA.x - 2 * DATA.v, same="a")
    with pytest.raises(ValueError, match="one: constant"):
        with_terms(name, "x + one", data)
    with pytest.raises(ValueError, match="'same' is constant"):
        with_terms(name, "x + same", data)
    for dtype in (float, "float32"):
        with pytest.raises(ValueError, match=r"both_ is collinear with \S*x, \S*v:"):
            with_terms(name, "x + v + both_", data.astype({"both_": dtype}))


def test_more_coefficients_than_rows():
    model = bt.Tobit("y ~ x + z + v + latent + grouped", DATA.loc[[0, 1, 2, DATA.y.idxmin()]], 0)
    for estimate in (model.mle, model.with_priors("flat").fit):
        with pytest.raises(ValueError, match=r"more coefficients \(Intercept, x, z"):
            estimate()


def test_heckman_with_one_error_in_both_equations():
    x, z, e = np.random.default_rng(1).standard_normal((3, 60))
    data = pd.DataFrame({"x": x, "z": z, "s": x + z + e > 0, "y": x + e})
    model = bt.Heckman("y ~ x", data, "s ~ x + z")
    with one_warning(bt.IdentificationWarning, "rho is at its boundary"):
        result = model.mle()
    assert result.summary().loc["rho"].iloc[1:].isna().all()
    assert "boundary" in str(result)


def test_no_exclusion_restriction():
    with one_warning(bt.IdentificationWarning, "No exclusion restriction"):
        bt.Heckman("wage ~ x + z", DATA, "s ~ x + z")


@every_kind
def test_all_weights_five(name):
    weighted = zoo.build(name, DATA.assign(w=5), weights=bt.Frequencies("w"))
    repeated = zoo.build(name, pd.concat([DATA] * 5), weights=None)
    for keywords in ({}, {"cov": "robust"}, {"cluster": "id"}):
        assert_same_fit(weighted.mle(**keywords), repeated.mle(**keywords), 1e-4)
    assert weighted.mle().bic == pytest.approx(repeated.mle().bic)


@every_kind
@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_impossible_weights(name, bad):
    with pytest.raises(ValueError, match="'w'"):
        zoo.build(
            name, DATA.assign(w=DATA.w.mask(DATA.index < 9, bad)), weights=bt.Frequencies("w")
        )


def test_zero_weights_are_announced():
    with one_warning(bt.DataWarning, "weight 0 in w: 9"):
        result = zoo.build("tobit_upper", DATA.assign(w=DATA.w * (DATA.index >= 9))).mle()
    assert_same_fit(result, zoo.build("tobit_upper", DATA[9:]).mle())


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_amount_too_skewed_for_a_truncated_normal(seed):
    data = DATA.assign(t=np.random.default_rng(seed).lognormal(0, 1.5, len(DATA)))
    with pytest.raises(ValueError, match=r"sigma grows without bound.*logarithm"):
        bt.Truncated("t ~ x", data, 0).mle()
    with pytest.raises(ValueError, match=r'more skewed.*"lognormal" or amount="gamma"\.$'):
        bt.Hurdle("t * s ~ x", data).mle()


def skewed_above_1(seed, share):
    """Truncated logistic, but for a `share` of rows that are more skewed than an exponential."""
    rng, rows = np.random.default_rng(seed), np.arange(400)
    is_skewed = rows < 400 * share
    logistic = stats.logistic(3).isf(rng.random(400) * stats.logistic(3).sf(1))
    y = np.where(is_skewed, 1 + rng.weibull(0.6, 400), logistic)
    return pd.DataFrame({"y": y, "x": rng.standard_normal(400), "d": is_skewed, "id": rows % 20})


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("terms", "share", "keywords"),
    [
        ("x", 1, {"lower": 1}),
        ("x + d", 0.1, {"lower": 1}),
        ("1", 1, {"upper": -1}),
        ("1", 1, {"lower": 1, "scale": "~ x"}),
        ("(1 | id)", 1, {"lower": 1}),
    ],
)
def test_an_outcome_too_skewed_for_a_truncated_logistic(terms, share, keywords, seed):
    data = skewed_above_1(seed, share)
    data["y"] *= -1 if "upper" in keywords else 1
    with pytest.raises(ValueError, match=r"moves ever further beyond the limit.*logarithm"):
        bt.Truncated(f"y ~ {terms}", data, errors="logistic", **keywords).mle()


def test_a_scale_term_whose_rows_are_all_censored():
    model = bt.Tobit("y ~ x", SEPARATED, lower=0, scale="~ d")
    with one_warning(bt.SeparationWarning, "no bound on scale:d,"):
        errors = model.mle().summary().std_error
    assert list(errors.index[errors.isna()]) == ["scale:d"]
