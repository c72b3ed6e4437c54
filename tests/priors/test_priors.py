"""Default priors stay out of the way, and users' priors act on what `summary()` shows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayestobit as bt
from bayestobit.numerics.seeds import generator
from bayestobit.priors.densities import DENSITIES
from bayestobit.priors.drawing import draw_theta
from tests import datasets, zoo
from tests import monte_carlo as mc

DATA = zoo.simulate()
LARGER = zoo.simulate(1000)


def tobit(formula, data, lower, **keywords):
    left = formula.split(" ~")[0]
    return bt.Tobit(formula, data.assign(**{left: data[left].clip(lower)}), lower, **keywords)


def calendar_years():
    year = 1990 + DATA.id % 30
    data = DATA.assign(year=year, t=DATA.latent + 0.02 * (year - 2005) ** 2)
    return tobit("t ~ x + year + I(year**2)", data, 1)


IDENTIFIED = {
    "95% censored": lambda: tobit("latent ~ x + z + v", LARGER, LARGER.latent.quantile(0.95)),
    "calendar year and its square": calendar_years,
    "almost no noise": lambda: tobit("t ~ x + z", DATA.assign(t=DATA.x + 1e-6 * DATA.v), 0),
    "y near a million": lambda: tobit("t ~ x + kind", DATA.assign(t=DATA.latent + 1e6), 1e6),
    "no intercept": lambda: tobit("t ~ 0 + kind + x", DATA.assign(t=DATA.latent + 500), 500),
    "thirty rows": lambda: tobit("latent ~ x", DATA[:30], 0),
    "mroz": lambda: bt.Tobit(f"hours ~ {datasets.MROZ_TERMS}", datasets.mroz(), 0),
    "affairs": lambda: bt.Tobit(
        "affairs ~ age + yearsmarried + religiousness + occupation + rating", datasets.affairs(), 0
    ),
    **{
        name: lambda name=name: zoo.model(name)
        for name in ("tobit_scale", "truncated", "interval", "hurdle_lognormal", "logit", "heckman")
    },
}


def reweighted(fit, log_weights):
    """Posterior means under another prior. Sharing the draws cancels their Monte Carlo error."""
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 0.2 * len(weights)
    return fit.parameters().draws.values.reshape(len(weights), -1).T @ weights


@pytest.mark.parametrize("name", IDENTIFIED)
@pytest.mark.stochastic
def test_default_priors_move_nothing_that_the_data_determine(name):
    model = IDENTIFIED[name]()
    flat = model.with_priors("flat").fit(seed=1)
    table = flat.summary()
    means = reweighted(flat, model.prior.against_flat(flat.uncertainty.theta).sum(axis=1))
    assert (np.abs(means - table.estimate) < 0.1 * table.std_error).all()
    fit = model.fit(seed=2)
    assert fit.engine == flat.engine == "fast"
    reweighted_means = mc.Estimate(means, mc.mean(flat.parameters().draws).mcse)
    mc.assert_agree(mc.mean(fit.parameters().draws), reweighted_means)


@pytest.mark.stochastic
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_default_priors_keep_a_separated_posterior_proper():
    data = DATA[:40].assign(x=DATA.x - DATA.x[:40].mean(), t=DATA.x > 0)
    with pytest.warns(bt.SeparationWarning):
        model = bt.Probit("t ~ x", data)
    with pytest.raises(ValueError, match="improper"):
        model.with_priors("flat").fit()
    a, b = grid = np.ix_(midpoints(-15, 15, 150), midpoints(0, 80, 200))
    log = stats.norm.logpdf(a, special.ndtri(data.t.mean()), 10)
    log = log + stats.norm.logpdf(b, 0, 10 / data.x.std(ddof=0))
    for x, t in zip(data.x, data.t, strict=True):
        log += special.log_ndtr((a + b * x) * (2 * t - 1))
    assert_posterior_means(model.fit(seed=1), ["Intercept", "x"], grid, log)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_default_priors_are_proper(name):
    prior = zoo.model(name).prior
    assert not prior.flat.any()
    assert np.isfinite(draw_theta(prior, np.random.default_rng(0), 100, ())).all()


SIGNED = [
    (bt.Prior("Normal", mu=0.3, sigma=0.2), stats.norm(0.3, 0.2)),
    (bt.Prior("Normal", tau=25), stats.norm(0, 0.2)),
    (bt.Prior("StudentT", nu=3, mu=0.1, sigma=0.3), stats.t(3, 0.1, 0.3)),
    (bt.Prior("StudentT", nu=3, lam=4), stats.t(3, 0, 0.5)),
    (bt.Prior("Cauchy", alpha=-0.2, beta=0.3), stats.cauchy(-0.2, 0.3)),
    (bt.Prior("Laplace", mu=0, b=0.2), stats.laplace(0, 0.2)),
    (bt.Prior("Uniform", lower=-0.05, upper=0.9), stats.uniform(-0.05, 0.95)),
]
POSITIVE = [
    (bt.Prior("HalfNormal", sigma=0.4), stats.halfnorm(0, 0.4)),
    (bt.Prior("HalfStudentT", nu=1, sigma=0.4), stats.halfcauchy(0, 0.4)),
    (bt.Prior("HalfCauchy", beta=0.2), stats.halfcauchy(0, 0.2)),
    (bt.Prior("Exponential", lam=4), stats.expon(0, 0.25)),
    (bt.Prior("Exponential", scale=0.25), stats.expon(0, 0.25)),
    (bt.Prior("Gamma", alpha=2, beta=5), stats.gamma(2, 0, 0.2)),
    (bt.Prior("Gamma", mu=0.5, sigma=0.25), stats.gamma(4, 0, 0.125)),
    (bt.Prior("LogNormal", mu=-1, sigma=0.7), stats.lognorm(0.7, 0, np.exp(-1))),
    (bt.Prior("Beta", alpha=2, beta=3), stats.beta(2, 3)),
]
every_prior = pytest.mark.parametrize(
    ("prior", "twin"), SIGNED + POSITIVE, ids=[str(prior) for prior, _ in SIGNED + POSITIVE]
)


def test_every_fast_family_is_tested():
    assert {prior.name for prior, _ in SIGNED + POSITIVE} == set(DENSITIES)


@every_prior
@pytest.mark.stochastic
def test_densities_and_draws_are_pymcs(prior, twin):
    x = twin.ppf([0.01, 0.3, 0.9, 0.999])
    in_pymc = pm.logp(prior.in_pymc(), x).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(prior.log_pdf(x), in_pymc, atol=1e-6)
    np.testing.assert_allclose(prior.log_pdf(x), twin.logpdf(x), atol=1e-12)
    assert stats.kstest(prior.draw(generator(0), 4000), twin.cdf).pvalue > mc.FALSE_ALARM


def assert_posterior_means(fit, names, grid, log_density):
    weights = special.softmax(log_density)
    expected = [(weights * values).sum() for values in grid]
    mc.assert_agree(mc.mean(fit.parameters().draws.sel(parameter=names)), expected)


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


@every_prior
@pytest.mark.stochastic
def test_priors_act_on_the_parameters_of_the_summary(prior, twin):
    """Against a grid, with an uncentred intercept and a slope whose estimate is near zero."""
    data = DATA[:40].assign(v=DATA.v + 3)
    priors = {
        "Intercept": bt.Prior("Normal", mu=0.2, sigma=0.25),
        "coefficients": prior,
        "sigma": bt.Prior("Gamma", alpha=100, beta=100),
    }
    fit = tobit("y ~ v", data, 0, priors=priors).fit(seed=1)
    assert fit.engine == "fast"
    slopes = midpoints(max(twin.support()[0], -0.4), 0.6, 120)
    a, b, sigma = grid = np.ix_(midpoints(-0.9, 1.3, 22), slopes, midpoints(0.6, 1.6, 20))
    log = stats.norm.logpdf(a, 0.2, 0.25) + twin.logpdf(b) + stats.gamma.logpdf(sigma, 100, 0, 0.01)
    for y, v in zip(data.y, data.v, strict=True):
        z = (y - a - b * v) / sigma
        log += -(z**2) / 2 - np.log(sigma) if y else special.log_ndtr(z)
    assert_posterior_means(fit, ["Intercept", "v", "sigma"], grid, log)


@pytest.mark.parametrize(("prior", "twin"), POSITIVE, ids=[str(p) for p, _ in POSITIVE])
@pytest.mark.stochastic
def test_a_prior_on_sigma_is_on_sigma_itself(prior, twin):
    y = DATA.latent[:8].to_numpy()
    priors = {"Intercept": bt.Prior("Normal", sigma=1), "sigma": prior}
    fit = bt.Linear("y ~ 1", pd.DataFrame({"y": y}), priors=priors).fit(seed=1)
    assert fit.engine == "fast"
    a, sigma = grid = np.ix_(midpoints(-3, 3, 100), midpoints(0, 12, 600))
    log = stats.norm.logpdf(y, a[..., None], sigma[..., None]).sum(-1)
    assert_posterior_means(fit, ["Intercept", "sigma"], grid, log - a**2 / 2 + twin.logpdf(sigma))


@pytest.mark.parametrize("name", ["Normal", "Laplace", "HalfNormal", "HalfCauchy"])
def test_one_prior_for_all_slopes_stays_fast(name):
    prior = next(prior for prior, _ in SIGNED + POSITIVE if prior.name == name)
    model = tobit("y ~ x + z + v + kind", DATA, 0, priors={"coefficients": prior})
    fit = model.fit(seed=1)
    assert fit.engine == "fast"
    assert fit.parameters().draws[..., 1:].min() > prior.support[0]


def test_which_parameters_a_key_covers():
    own, rest, selecting = (bt.Prior("Normal", sigma=s) for s in (1, 2, 3))
    priors = {"I(x**2)": own, "coefficients": rest, "selection:coefficients": selecting}
    model = bt.Heckman("wage ~ x + I(x**2)", DATA, "s ~ x + z")
    table, default = model.with_priors(priors).prior.table(), model.prior.table()
    changed = table[table != default].to_dict()
    assert changed == {
        "I(x ** 2)": str(own),
        "x": str(rest),
        "selection:x": str(selecting),
        "selection:z": str(selecting),
    }
    assert str(own) in str(model.with_priors(priors))


@pytest.mark.parametrize(
    ("name", "priors", "message"),
    [
        ("tobit", {"sigma": bt.Prior("Normal")}, "HalfNormal or LogNormal"),
        ("tobit", {"sigm": bt.Prior("HalfNormal")}, "Did you mean 'sigma'"),
        ("tobit", {"x": (0, 1)}, "must be like"),
        ("tobit", {"nu": bt.Prior("Exponential")}, "Unknown parameter"),
        ("tobit", {"I(x**2)": bt.Prior("Normal"), "I(x ** 2)": bt.Prior("Normal")}, "twice"),
        ("tobit", "weak", "None, 'flat' or a dict"),
        ("tobit", bt.Prior("Normal"), "None, 'flat' or a dict"),
        ("tobit_scale", {"sigma": bt.Prior("HalfNormal")}, "Unknown parameter"),
        ("probit", {"sigma": bt.Prior("HalfNormal")}, "Unknown parameter"),
        ("heckman", {"rho": bt.Prior("Normal")}, "Uniform"),
        ("tobit_everything", {"nu": bt.Prior("Uniform")}, "exceeds 1"),
    ],
)
def test_priors_that_do_not_fit_the_model(name, priors, message):
    with pytest.raises(ValueError, match=message):
        zoo.model(name).with_priors(priors)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("Normal", {"sigma": -1}, "must be positive"),
        ("Normal", {"sigma": np.inf}, "finite"),
        ("Normal", {"mu": [0, 1]}, "one finite number"),
        ("Normal", {"sd": 1}, "keyword of Normal"),
        ("Normal", {"sigma": 1, "tau": 1}, "keyword of Normal"),
        ("StudentT", {}, "needs nu"),
        ("Uniform", {"lower": 1, "upper": 0}, "empty"),
        ("normal", {}, "Did you mean 'Normal'"),
        ("Poisson", {"mu": 1}, "continuous"),
        ("Weibull", {"alpha": -1, "beta": 1}, "Cannot use"),
        (pm.Normal, {}, "by its name"),
    ],
)
def test_impossible_priors(name, keywords, message):
    with pytest.raises(ValueError, match=message):
        bt.Prior(name, **keywords)


def test_other_families_know_their_support():
    assert bt.Prior("TruncatedNormal", mu=0, sigma=1, lower=-1, upper=2).support == (-1, 2)
    assert bt.Prior("TruncatedNormal", mu=0, sigma=1, upper=0).support == (-np.inf, 0)
    assert bt.Prior("InverseGamma", alpha=2, beta=1).support == (0, np.inf)
