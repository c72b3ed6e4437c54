"""Group effects that a label correlates across equations, as in (1 | p | id)."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayestobit as bt
from tests import monte_carlo
from tests.pymc.test_density import assert_same_density

TIED = "id:cor(Intercept,participation:Intercept)"


def simulate(groups=80, size=5, seed=0):
    rng = np.random.default_rng(seed)
    rows = groups * size
    x, z, e, e0, v = rng.standard_normal((5, rows))
    ids = np.arange(rows) // size
    t = rng.uniform(0, 2, rows)
    u, own, slope, b0 = rng.standard_normal((4, groups))[:, ids]
    b = 0.8 * (0.7 * u + 0.7 * own)
    passes = 0.3 + 0.5 * x + 0.7 * z + 1.3 * u + v > 0
    mean = 1 + 0.3 * x + b
    data = pd.DataFrame({"id": ids, "school": ids // 4, "x": x, "z": z, "t": t, "s": passes * 1})
    return data.assign(
        cost=passes * np.exp(mean + 0.7 * e),
        trend=passes * np.exp(mean + (0.4 * slope + 0.2 * u) * t + 0.5 * e),
        hours=passes * stats.truncnorm.ppf(stats.norm.cdf(e), -1 - mean, np.inf, 1 + mean),
        wage=np.where(passes, mean + 0.4 * v + e, np.nan),
        either=np.where(passes, mean + 0.4 * v + e, 0.7 * b0 - 0.4 * u + e0),
        uneven=(mean + np.exp(0.4 * u) * e).clip(0),
    )


DATA = simulate()
PASSING = "~ x + z + (1 | p | id)"
SELECTION = "s " + PASSING


def hurdle(formula, amount, participation=PASSING, data=DATA):
    return bt.Hurdle(formula, data, participation=participation, amount=amount)


MODELS = {
    "lognormal": lambda: hurdle("cost ~ x + (1 | p | id)", "lognormal"),
    "gamma": lambda: hurdle("cost ~ x + (1 | p | id)", "gamma"),
    "truncated": lambda: hurdle("hours ~ x + (1 | p | id)", "truncated"),
    "slopes": lambda: hurdle("trend ~ x + (1 + t | p | id)", "lognormal"),
    "Heckman": lambda: bt.Heckman("wage ~ x + (1 | p | id)", DATA, selection=SELECTION),
    "Switching": lambda: bt.Switching(
        "either ~ x + (1 | p | id)", "either ~ x + (1 | p | id)", DATA, selection=SELECTION
    ),
    "scale": lambda: bt.Tobit("uneven ~ x + (1 | p | id)", DATA, lower=0, scale="~ (1 | p | id)"),
}


@cache
def model(name):
    return MODELS[name]()


@cache
def mle(name):
    return model(name).mle()


# The models, written again from the summary's rows


def covariance(b, effects):
    """Each of the `effects` is an equation's prefix and a column."""
    matrix = np.eye(len(effects))
    for j, (prefix, column) in enumerate(effects):
        for k, (other_prefix, other) in enumerate(effects[:j]):
            name = f"id:cor({other_prefix}{other},{prefix}{column})"
            if prefix == other_prefix:
                name = f"{prefix}id:cor({other},{column})"
            matrix[j, k] = matrix[k, j] = b[name]
    sds = np.array([b[f"{prefix}id:sd({column})"] for prefix, column in effects])
    return matrix * np.outer(sds, sds)


def intercepts(*prefixes):
    return [(prefix, "Intercept") for prefix in prefixes]


def index(b, prefix, rows):
    return b[prefix + "Intercept"] + sum(b.get(prefix + name, 0) * rows[name] for name in "xz")


def amount_law(name, b, mean):
    if name == "gamma":
        return stats.gamma(b["shape"], scale=np.exp(mean) / b["shape"])
    if name == "truncated":
        return stats.truncnorm(-mean / b.sigma, np.inf, mean, b.sigma)
    return stats.lognorm(b.sigma, scale=np.exp(mean))


def log_likelihood_given(name, b, own, other):
    """Rows x nodes, given the effects in the outcome's equation and in the other."""
    rows = {column: values.to_numpy()[:, None] for column, values in DATA.items()}
    mean = index(b, "", rows) + own
    if name == "scale":
        law = stats.norm(mean, np.exp(b["scale:Intercept"] + other))
        return np.where(rows["uneven"] > 0, law.logpdf(rows["uneven"]), law.logcdf(0))
    if name == "Heckman":
        probit = index(b, "selection:", rows) + other
        error = (np.nan_to_num(rows["wage"]) - mean) / b.sigma
        passed = special.log_ndtr((probit + b.rho * error) / np.sqrt(1 - b.rho**2))
        passed += stats.norm.logpdf(error) - np.log(b.sigma)
    else:
        probit = index(b, "participation:", rows) + other
        y = rows[model(name).family.outcome_name] + 1 - rows["s"]
        if name == "truncated":  # SciPy's own is slow
            density = stats.norm.logpdf(y, mean, b.sigma) - special.log_ndtr(mean / b.sigma)
        else:
            density = amount_law(name, b, mean).logpdf(y)
        passed = special.log_ndtr(probit) + density
    return np.where(rows["s"], passed, special.log_ndtr(-probit))


@pytest.mark.parametrize("name", ["lognormal", "gamma", "truncated", "Heckman", "scale"])
def test_the_likelihood_is_the_integral_over_a_grid(name):
    b = mle(name).summary().estimate
    prefix = {"Heckman": "selection:", "scale": "scale:"}.get(name, "participation:")
    axis, step = np.linspace(-6, 6, 49, retstep=True)
    grid = np.array(np.meshgrid(axis, axis)).reshape(2, -1)
    effects = np.linalg.cholesky(covariance(b, intercepts("", prefix))) @ grid
    by_group = log_likelihood_given(name, b, *effects).reshape(80, 5, -1).sum(axis=1)
    log_weights = stats.norm.logpdf(grid).sum(axis=0) + 2 * np.log(step)
    expected = special.logsumexp(by_group + log_weights, axis=1).sum()
    assert mle(name).loglik == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["slopes", "Switching", "scale"])
def test_pymc_has_the_same_density(name):
    layout = model(name).family.layout
    point = layout.start + np.random.default_rng(0).normal(0, 0.2, layout.size)
    assert_same_density(model(name), [point])


ROW = pd.DataFrame({"x": [-0.5], "z": [-0.5], "t": [1.5], "id": [-1]})


def new_outcomes(name, b, count=200_000):
    """Those of `ROW` in as many new groups, and which of them pass."""
    rng = np.random.default_rng(1)
    row = ROW.iloc[0]
    effects = {
        "slopes": [("", "Intercept"), ("", "t"), ("participation:", "Intercept")],
        "Heckman": intercepts("", "selection:"),
        "Switching": intercepts("selection:", "regime0:", "regime1:"),
        "scale": intercepts("", "scale:"),
    }.get(name, intercepts("", "participation:"))
    drawn = rng.multivariate_normal(np.zeros(len(effects)), covariance(b, effects), count).T
    means = {prefix: index(b, prefix, row) for prefix, _ in effects}
    for (prefix, column), effect in zip(effects, drawn, strict=True):
        means[prefix] = means[prefix] + effect * row.get(column, 1)
    v, e = rng.standard_normal((2, count))

    def regime(prefix, suffix):
        rho = b["rho" + suffix]
        return means[prefix] + b["sigma" + suffix] * (rho * v + np.sqrt(1 - rho**2) * e)

    if name == "scale":
        y = (means[""] + np.exp(means["scale:"]) * e).clip(0)
        return y, y > 0
    passes = means.get("selection:", means.get("participation:")) + v > 0
    if name == "Heckman":
        return regime("", ""), passes
    if name == "Switching":
        return np.where(passes, regime("regime1:", "1"), regime("regime0:", "0")), passes
    return passes * amount_law(name, b, means[""]).rvs(random_state=rng), passes


@pytest.mark.stochastic
@pytest.mark.parametrize("name", MODELS)
def test_predictions_for_a_new_group_are_those_of_simulation(name):
    result = mle(name)
    y, passes = new_outcomes(name, result.summary().estimate)

    def predicted(which):
        return result.predict(ROW, which=which).summary().estimate.item()

    def assert_mean(values, expected):
        error = values.std() / np.sqrt(len(values))
        monte_carlo.assert_agree(monte_carlo.Estimate(values.mean(), error), expected)

    assert_mean(passes, predicted("probability"))
    assert_mean(y, predicted("latent" if name == "Heckman" else "unconditional"))
    assert_mean(
        y[passes], predicted("regime1:conditional" if name == "Switching" else "conditional")
    )
    assert_mean(y > 2, predicted(bt.Above(2)))
    assert_mean(y < predicted(bt.Quantile(0.85)), 0.85)


@pytest.mark.parametrize("name", ["gamma", "truncated", "slopes", "scale"])
def test_effects_are_the_slopes_of_predictions(name):
    result = mle(name)
    variable = "t" if name == "slopes" else "x"
    which = ["unconditional", "conditional", bt.Above(2), bt.Quantile(0.85)]
    over = "id < 3"
    effects = result.marginal_effects(which=which, variables=variable, over=over).summary()
    moved = {variable: [lambda column: column + 1e-4, lambda column: column - 1e-4]}
    averages = result.average_predictions(which, at=moved, over=over).summary().estimate
    up, down = (averages.xs(f"function {number}", level=variable) for number in (1, 2))
    np.testing.assert_allclose(effects.estimate, (up - down) / 2e-4, rtol=1e-4)
    assert (effects.std_error > 0).all()


def test_a_slope_alone_has_an_effect_where_its_column_is_zero():
    result = hurdle("trend ~ x + (0 + t | p | id)", "gamma").mle()
    effect = result.marginal_effects(which=bt.Above(2), variables="t", at={"t": 0}).summary()
    down, up = result.average_predictions(bt.Above(2), at={"t": [-1e-3, 1e-3]}).summary().estimate
    assert effect.estimate.item() == pytest.approx((up - down) / 2e-3, rel=1e-3)


@pytest.mark.stochastic
def test_a_posterior_has_every_feature(tmp_path):
    fit = model("lognormal").fit(draws=250, seed=1)
    table = fit.summary()
    assert table.conf_low[TIED] < mle("lognormal").summary().estimate[TIED] < table.conf_high[TIED]
    logs = np.log1p(fit.simulate(seed=1).values).reshape(-1, 80, 5)
    passing = (logs > 0).mean(axis=2)
    amounts = logs.sum(axis=2)[passing > 0] / 5 / passing[passing > 0]
    assert np.corrcoef(passing[passing > 0], amounts)[0, 1] > 0.2
    assert len(fit.group_effects().summary()) == 160
    assert fit.check().passed
    assert "correlated across the equations" in str(fit.report())
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "fit.nc").summary(), table)


def test_a_prior_may_bound_the_correlation():
    bounded = model("lognormal").with_priors({TIED: bt.Prior("Uniform", lower=0, upper=0.5)})
    table = bounded.fit(draws=250, seed=1).summary()
    assert 0 < table.conf_low[TIED] < table.conf_high[TIED] < 0.5


def test_the_label_is_tested_against_its_absence():
    apart = hurdle("cost ~ x + (1 | id)", "lognormal", "~ x + z + (1 | id)").mle()
    test = mle("lognormal").lr_test(apart)
    assert test.df == 1
    assert test.statistic == pytest.approx(2 * (mle("lognormal").loglik - apart.loglik))


def test_selection_is_tested_in_errors_and_in_groups():
    by_keyword = bt.Heckman("wage ~ x", DATA, selection="s ~ x + z", group="id").mle()
    assert mle("Heckman").rho_test().df == 2
    assert mle("Heckman").rho_test().statistic == pytest.approx(by_keyword.rho_test().statistic)


def correlations(formula, participation):
    names = hurdle(formula, "lognormal", participation).family.layout.names
    return [name for name in names if ":cor(" in name]


@pytest.mark.parametrize(
    ("formula", "participation", "expected"),
    [
        ("(1 | p | id)", None, [TIED]),
        ("(1|2|id)", "~ (1|2|factor(id))", [TIED]),
        ("(1 | p | id)", "~ (1 | id)", []),
        ("(1 | p | id)", "~ (1 | q | id)", []),
        ("(1 | p | id) + (0 + t | p | id)", "~ x", ["id:cor(Intercept,t)"]),
        ("(1 | p | id) + (0 + t | q | id)", None, [TIED, "id:cor(t,participation:t)"]),
        ("(1 | p | school/id)", None, [TIED.replace("id", f) for f in ("school", "school/id")]),
    ],
)
def test_which_effects_a_label_correlates(formula, participation, expected):
    assert correlations(f"cost ~ x + {formula}", participation) == expected


@pytest.mark.parametrize(
    ("term", "participation", "message"),
    [
        ("(1 | p | id)", "~ (1 | p | school)", "Give each factor its own label"),
        ("(1 | p | id) + (1 | p | school)", None, "Give each factor its own label"),
        ("(1 + t || p | id)", None, "makes them independent"),
        ("(1 + t | p || id)", None, "makes them independent"),
        ("(1 | p | q | id)", None, "Cannot read"),
        ("(1 | p + q | id)", None, "Cannot read"),
    ],
)
def test_labels_that_cannot_be(term, participation, message):
    with pytest.raises(ValueError, match=message):
        correlations(f"cost ~ x + {term}", participation)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.floats(-6, 6))
def test_the_correlation_does_not_depend_on_units(log_unit):
    data = DATA.assign(cost=DATA.cost * 10**log_unit)
    table = hurdle("cost ~ x + (1 | p | id)", "lognormal", data=data).mle().summary()
    np.testing.assert_allclose(table.loc[TIED], mle("lognormal").summary().loc[TIED], atol=1e-4)
