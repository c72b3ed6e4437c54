"""Changes, measures, populations, quantiles and original units, against brute force."""

import copy

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayestobit as bt
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.row_masks import informing_rows
from bayestobit.results.result import Result
from tests import monte_carlo as mc
from tests import zoo
from tests.inputs import assert_same_table, with_terms

DATA = zoo.simulate()
CONTINUOUS = [n for n in zoo.MODELS if not n.endswith(("probit", "logit"))]


def each(names):
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in names]
    )


def rows_of(fit):
    return DATA.loc[fit.family.sample.index]


def at_estimate(fit, rows, which, **options):
    return fit.predict(rows, which, **options).summary().estimate.to_numpy()


def mean(fit, values):
    return np.average(values, weights=fit.family.sample.weights)


def one(estimates):
    return estimates.summary().estimate.iloc[0]


def fixed(fit, count=4000):
    """A result all of whose draws are the estimate."""
    other = copy.copy(fit)
    other.uncertainty = Draws(np.tile(fit.uncertainty.estimate, (count, 1)), 1)
    other.__class__ = type("Fixed", (type(fit),), {"draw_source": Result.draw_source})
    return other


def assert_is_quantile(values, drawn, prob):
    """Where a quantile lies on a pile, its probability is anywhere within the pile's."""
    low, high = mc.binomial_bounds(prob, len(drawn), len(values))
    assert ((drawn < values).mean(axis=0) <= high).all()
    assert ((drawn <= values).mean(axis=0) >= low).all()


def assert_near_the_delta_method(bayes, delta):
    """On 300 rows a posterior is not yet the MLE's normal approximation."""
    table = delta.summary()
    mc.assert_agree(mc.mean(bayes.draws), table.estimate, allowance=0.4 * table.std_error + 1e-13)
    mc.assert_agree(mc.sd(bayes.draws), table.std_error, allowance=0.1 * table.std_error + 1e-13)


@each(zoo.EXOGENOUS)
def test_changes_and_measures_equal_differences_of_predictions(name):
    fit = zoo.mle(name)
    rows, which = rows_of(fit), fit.family.default_effects[0]
    which = "probability" if "probability" in fit.family.quantities else which

    def m(x):
        return at_estimate(fit, rows.assign(x=x), which)

    def ask(**options):
        return one(fit.marginal_effects(which, variables="x", **options))

    sd = np.sqrt(np.cov(rows.x, fweights=fit.family.sample.weights.astype(int)))
    assert ask(change=4) == pytest.approx(mean(fit, m(rows.x + 4) - m(rows.x)))
    assert ask(change="sd") == pytest.approx(mean(fit, m(rows.x + sd) - m(rows.x)))
    assert ask(change={"x": (1, 2)}, measure="ratio") == pytest.approx(
        mean(fit, m(2.0)) / mean(fit, m(1.0))
    )
    assert ask(change=1, at={"x": lambda x: x.clip(lower=0)}) == pytest.approx(
        mean(fit, m(rows.x.clip(lower=0) + 1) - m(rows.x.clip(lower=0)))
    )
    high, weights = (rows.x > 0.5).to_numpy(), fit.family.sample.weights
    with np.errstate(all="ignore"):
        relative = (np.log(m(rows.x + 1e-5)) - np.log(m(rows.x - 1e-5))) / 2e-5
    for measure, values in (("semi-elasticity", relative), ("elasticity", relative * rows.x)):
        expected = np.average(values[high], weights=weights[high])
        assert ask(measure=measure, over="x > 0.5") == pytest.approx(expected, rel=1e-5)


@each(CONTINUOUS)
@pytest.mark.stochastic
def test_quantiles_and_tails_equal_simulation(name):
    fit, unselected = (
        zoo.mle(name),
        zoo.mle(name).family.observed.selector and len(zoo.mle(name).family.locations) == 1,
    )
    rows = rows_of(fit).head(25)
    if unselected:  # the outcome of every row, so select them all
        rows = rows.assign(z=30.0)
    drawn = fixed(fit, 20_000).simulate(seed=1, data=rows).values[0]
    for q in (0.2, 0.9):
        assert_is_quantile(at_estimate(fit, rows, bt.Quantile(q)), drawn, q)
    thresholds = [-0.7, 0.0, 1.2, 2.5]
    chances = np.column_stack([at_estimate(fit, rows, bt.Above(c)) for c in thresholds])
    mc.assert_binomial(drawn[..., None] > thresholds, chances)
    if not unselected:
        together = fixed(fit, 2000).simulate(seed=1).values
        value = one(fit.average_predictions(bt.Quantile(0.8, marginal=True)))
        below, up_to = (
            mc.mean(np.average(events, axis=2, weights=fit.family.sample.weights))
            for events in (together < value, together <= value)
        )
        assert below.value < 0.8 + mc.critical_z() * below.mcse
        assert up_to.value > 0.8 - mc.critical_z() * up_to.mcse


@each(CONTINUOUS)
def test_effects_on_quantiles_and_tails_and_their_errors(name):
    fit = zoo.mle(name)
    for which in (bt.Quantile(0.8), bt.Above(0.7), bt.Quantile(0.7, marginal=True)):
        slope = fit.marginal_effects(which, variables="x").summary().iloc[0]
        step = fit.marginal_effects(which, variables="x", change=1e-5).summary().iloc[0]
        assert slope.estimate == pytest.approx(step.estimate / 1e-5, rel=2e-3)
        # A row's own quantile has a kink at a limit, which the slope's error smooths over.
        if which != bt.Quantile(0.8) or not fit.family.observed.has_limits:
            assert slope.std_error == pytest.approx(step.std_error / 1e-5, rel=0.02)


@pytest.mark.parametrize("name", ["tobit", "hurdle_lognormal", "switching", "panel_tobit"])
@pytest.mark.stochastic
def test_posteriors_of_new_estimands_are_near_the_delta_method(name):
    # A hurdle's quantile rises from the limit with an infinite slope, which no average tames.
    own = bt.Quantile(0.8, latent=name == "hurdle_lognormal")
    kinds = [own, bt.Above(0.7), bt.Quantile(0.7, marginal=True)]
    thinned = zoo.model(name).fit(draws=100, seed=1)
    assert_near_the_delta_method(
        *(r.marginal_effects(kinds, variables="x") for r in (thinned, zoo.mle(name)))
    )


def test_the_pooled_quantile_on_large_data_and_on_a_pile(monkeypatch):
    fit = bt.Tobit("y ~ x + kind", zoo.simulate(6000), lower=0).fit(draws=60, seed=1)
    kinds = [bt.Quantile(0.9, marginal=True), bt.Quantile(0.1, marginal=True)]
    quick = fit.average_predictions(kinds).draws.values
    monkeypatch.setattr("bayestobit.estimands.averaging.EXACT_UP_TO", np.inf)
    exact = fit.average_predictions(kinds).draws.values
    assert np.abs(quick - exact)[..., 0].max() < 0.01 * exact[..., 0].std()
    assert not exact[..., 1].any()


LOGGED = DATA.assign(
    **{
        f"e_{c}": np.exp(DATA[c])
        for c in ("y", "top", "latent", "wage", "either", "cragg", "low", "high", "grouped_wage")
    }
)
IN_LOGS = {
    "logistic": lambda: bt.Tobit(
        "log(e_y) ~ x", LOGGED.eval("e_y = e_y ** 0.4"), lower=0, errors="logistic"
    ),
    "two limits": lambda: bt.Tobit(
        "log10(e_y) ~ x",
        LOGGED.assign(e_y=LOGGED.e_y.clip(None, 10)),
        lower=0,
        upper=1,
        errors="logistic",
    ),
    "negated": lambda: bt.Tobit("-log(e_top) ~ x", LOGGED, lower=-1.5),
    "truncated": lambda: bt.Truncated("log(e_latent) ~ x", LOGGED.query("latent > 0"), lower=0),
    "interval": lambda: bt.Interval(
        "~ x", LOGGED.fillna({"e_low": 0}), low="log(e_low)", high="log(e_high)"
    ),
    "hurdle": lambda: bt.Hurdle("log(e_cragg) ~ x", LOGGED),
    "heckman": lambda: bt.Heckman("log(e_wage) ~ x", LOGGED, "s ~ x + z"),
    "grouped": lambda: bt.Heckman(
        "log(e_grouped_wage) ~ x", LOGGED, "grouped_s ~ x + z", group="id"
    ),
    "switching": lambda: bt.Switching(
        "log(e_either) ~ x", "log(e_either) ~ x", LOGGED, "s ~ x + z"
    ),
}


@pytest.mark.parametrize("name", IN_LOGS)
@pytest.mark.stochastic
def test_original_units_equal_simulation(name, tmp_path):
    IN_LOGS[name]().mle().save(tmp_path / "fit.nc")
    fit = bt.load(tmp_path / "fit.nc")
    rows = LOGGED.head(6).assign(z=0.0)  # a row that is hardly ever selected has too few draws
    drawn = fixed(fit, 200_000).simulate(seed=1, data=rows, units="original").values[0]
    selected = np.isnan(drawn).any()
    which = "conditional" if selected or name == "truncated" else "unconditional"
    errors = np.nanstd(drawn, axis=0) / np.sqrt(np.isfinite(drawn).sum(axis=0))
    simulated = mc.Estimate(np.nanmean(drawn, axis=0), errors)
    mc.assert_agree(simulated, at_estimate(fit, rows, which, units="original"))
    slope, step = (
        fit.marginal_effects(which, variables="x", units="original", change=c).summary().iloc[0]
        for c in (None, 1e-4)
    )
    np.testing.assert_allclose(slope[:2], step[:2] / 1e-4, rtol=2e-3)
    if not selected:
        assert_is_quantile(at_estimate(fit, rows, bt.Quantile(0.8), units="original"), drawn, 0.8)
        for c in (1, 2):
            chances = at_estimate(fit, rows, bt.Above(c), units="original")
            mc.assert_binomial(drawn > c + 1e-12, chances)


@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_without_a_mean_there_is_still_a_median():
    fit = bt.Tobit("log(e_y) ~ x", LOGGED, lower=0, errors="t").fit(draws=100, seed=1)
    with pytest.raises(ValueError, match=r"no mean.*Quantile"):
        fit.marginal_effects(units="original")
    median = fit.predict(LOGGED.head(1).assign(x=1.0), bt.Quantile(0.5), "original")
    np.testing.assert_allclose(median.draws, np.exp(fit.hypothesis("Intercept + x").draws))


@each(zoo.MODELS)
@pytest.mark.stochastic
def test_residuals_are_normal_and_latent_values_agree_with_what_was_seen(name):
    fit = zoo.fit(name)
    residuals = fit.residuals(seed=1)
    assert residuals.index.equals(fit.family.sample.index)
    assert stats.kstest(residuals, "norm").pvalue > mc.FALSE_ALARM
    latent, (low, high) = fit.simulate(5, latent=True, seed=1), fit.family.observed.ends
    if "regime" in latent.dims:
        latent = latent.sel(regime=1).where(fit.family.observed.event, latent.sel(regime=0))
    seen = informing_rows(fit.family)
    assert np.isfinite(latent).all()
    assert ((latent.values >= low - 1e-12) & (latent.values <= high + 1e-12))[..., seen].all()
    ends = zoo.short_fit(name).predictive_interval(prob=0.8)
    inside = ((ends.low <= high) & (ends.high >= low))[~np.isnan(low)]
    assert 0.72 < inside.mean() <= 1
    assert fit.plot("qq") and fit.plot("residuals") and fit.plot("residuals", "x")


@pytest.mark.stochastic
def test_residuals_show_a_misfit_and_unselected_outcomes_are_lower():
    wrong = bt.Tobit("amount ~ x", zoo.simulate(3000), lower=0).mle().residuals(seed=1)
    assert stats.kstest(wrong, "norm").pvalue < 1e-3
    fit = zoo.mle("heckman")
    rows, estimate = rows_of(fit).query("s == 0"), fit.summary().estimate
    chance, everyone = (at_estimate(fit, rows, w) for w in ("probability", "unconditional"))
    expected = everyone - estimate.rho * estimate.sigma * stats.norm.pdf(stats.norm.ppf(chance)) / (
        1 - chance
    )
    drawn = fixed(fit).simulate(latent=True, seed=1).values[..., DATA.s == 0]
    mc.assert_agree(mc.mean(drawn), expected)


@each(
    [
        "tobit_scale",
        "tobit_everything",
        "truncated",
        "interval",
        "hurdle_gamma",
        "logit",
        "heckman",
        "switching",
        "panel_tobit",
    ]
)
@pytest.mark.stochastic
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_an_offset_is_a_coefficient_of_one(name, tmp_path):
    """With `offset(2 * v) + v`, the coefficient of v is 2 lower, and all else is the same."""
    plain, shifted = (with_terms(name, terms).mle() for terms in ("x + v", "x + v + offset(2 * v)"))
    shifted.save(tmp_path / "fit.nc")
    shifted = bt.load(tmp_path / "fit.nc")
    assert shifted.loglik == pytest.approx(plain.loglik, abs=1e-5)
    assert (plain.summary().estimate - shifted.summary().estimate).max() == pytest.approx(
        2, abs=1e-4
    )
    for ask in (
        lambda r: r.marginal_effects(),
        lambda r: r.marginal_effects(at="mean", change=1),
        lambda r: r.predict(DATA.head(9)),
    ):
        assert_same_table(ask(shifted).summary(), ask(plain).summary(), 1e-3)
    fit = shifted.model.fit(draws=100, seed=1)
    assert_near_the_delta_method(fit.marginal_effects(), plain.marginal_effects())
    with fit.model.to_pymc():
        theirs = pm.compute_log_likelihood(
            fit.idata.isel(draw=slice(5), missing_dims="ignore"),
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
    assert (
        float(theirs["log_likelihood"]["y"].sum(["chain", "draw"]).sum()) / 20 > plain.loglik - 12
    )


def test_offsets_against_statsmodels_and_in_other_places():
    import statsmodels.api as sm

    ours = bt.Probit("yes ~ x + offset(z / 2)", DATA).mle()
    peer = sm.GLM(
        DATA.yes,
        sm.add_constant(DATA.x),
        sm.families.Binomial(sm.families.links.Probit()),
        offset=DATA.z / 2,
    ).fit(tol=1e-12)
    np.testing.assert_allclose(ours.summary().estimate, peer.params, rtol=1e-6)
    assert one(ours.marginal_effects("latent", variables="z")) == pytest.approx(0.5)
    assert bt.Probit("yes ~ x + z", DATA).mle().lr_test(ours).df == 1
    found = []
    for extra in ("", " + offset(v)"):
        steps = bt.Heckman(f"wage ~ x + v{extra}", DATA, f"s ~ x + z + v{extra}").mle(
            method="two-step"
        )
        spread = bt.Tobit("y ~ x", DATA, lower=0, scale=f"~ v{extra}").mle()
        found.append([steps.summary().estimate["inverse_mills"], spread.loglik])
    assert found[0] == pytest.approx(found[1], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tobit", {"measure": "ratio"}, "needs a finite change of x"),
        ("tobit", {"measure": "elasticity", "change": 1}, "is a derivative"),
        ("tobit", {"measure": "elasticity", "variables": "kind"}, "is a derivative"),
        ("tobit", {"measure": "elasticity", "which": "latent"}, "needs a positive quantity"),
        ("tobit", {"change": {"kind": 1}}, "a pair of its levels"),
        ("tobit", {"change": {"v": 1}, "variables": "x"}, "Unknown variable in change="),
        ("tobit", {"change": {"x": (0, 1)}, "at": {"x": 1}}, "Keep one"),
        ("tobit", {"over": "x > 99"}, "leaves no row"),
        ("tobit", {"over": "x"}, "true or false"),
        ("tobit", {"over": "wage > 0"}, "rows that lack 'wage'"),
        ("tobit", {"at": {"x": lambda x: x.head()}}, "one value for each row"),
        ("probit", {"which": bt.Quantile(0.5)}, "means nothing"),
        ("clad", {"which": bt.Above(1)}, "does not model"),
        ("switching", {"which": bt.Above(1, latent=True)}, "each regime has its own"),
    ],
)
def test_options_without_meaning(name, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.mle(name).marginal_effects(**options)
