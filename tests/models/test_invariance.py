"""What must not change a fit: units, origins, order, mirroring and the way rows are counted."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bayestobit as bt
from tests import zoo
from tests.inputs import KINDS, assert_same_fit, assert_same_table, effects, with_terms

DATA = zoo.simulate()
quickly = settings(
    max_examples=5, phases=[Phase.generate], deadline=None, derandomize=True, database=None
)
units = st.floats(-6, 6).map(lambda power: 10**power)
origins = st.floats(-1e4, 1e4)
seeds = st.integers(0, 2**32 - 1)
kinds = st.sampled_from(KINDS)
OUTCOMES = [
    "y",
    "both",
    "floor",
    "ceiling",
    "latent",
    "low",
    "high",
    "amount",
    "cragg",
    "wage",
    "either",
    "grouped_y",
]


def assert_same_posterior(got, expected):
    """Means within five Monte Carlo errors at an ESS of 1,000 each, and SDs likewise."""
    got, expected = np.asarray(got)[:, :2], np.asarray(expected)[:, :2]
    errors = 5 * expected[:, 1:] * np.sqrt([2 / 1000, 1 / 1000])
    assert (np.abs(got - expected) < errors).all()


def in_other_units(name, unit, origin):
    kind, keywords, *rows = zoo.MODELS[name]
    data = DATA.query(*rows) if rows else DATA
    data = data.assign(**{column: (data[column] + origin) * unit for column in OUTCOMES})
    keywords = {"lower": 0} | keywords if kind == "Hurdle" else dict(keywords)
    if isinstance(keywords.get("lower"), int | float):
        keywords["lower"] = (keywords["lower"] + origin) * unit
    return getattr(bt, kind)(data=data, **keywords)


@pytest.mark.parametrize(
    "name",
    ["tobit_scale", "tobit_logistic", "truncated", "interval", "hurdle", "heckman", "panel_tobit"],
)
@settings(quickly, max_examples=2)
@given(unit=units, origin=origins)
def test_units_and_origin_of_y(name, unit, origin):
    model = in_other_units(name, unit, origin)
    result, expected = model.mle(), zoo.mle(name)
    which = "latent" if name == "interval" else "conditional"
    assert_same_table(effects(result, which=which) / unit, effects(expected, which=which), 1e-4)
    table = result.predict(which=which).summary() / unit - [origin, 0, origin, origin]
    assert_same_table(table, expected.predict(which=which).summary(), 1e-4)
    # The log prior moves by a constant at most, so the posterior moves with the data.
    points = np.random.default_rng(0).normal(size=(5, model.family.layout.size)) / 10
    densities = [
        r.model.prior.log_density(
            r.family.layout.points(r.uncertainty.estimate + points * r.uncertainty.root.diagonal())
        )
        for r in (result, expected)
    ]
    assert np.ptp(np.subtract(*densities)) < 1e-5


@quickly
@given(
    name=st.sampled_from(["tobit", "tobit_scale", "interval", "hurdle"]), unit=units, origin=origins
)
@pytest.mark.stochastic
def test_default_posterior_follows_y(name, unit, origin):
    fit = in_other_units(name, unit, origin).fit(seed=2)
    assert_same_posterior(
        effects(fit, which="latent") / unit, effects(zoo.fit(name), which="latent")
    )


@pytest.mark.stochastic
def test_default_posterior_of_y_times_a_thousand():
    fit = in_other_units("tobit", 1000, 0).fit(seed=1)
    assert_same_table(fit.summary() / 1000, zoo.fit("tobit").summary(), 0.01)


@quickly
@given(name=kinds, unit=units, origin=origins, sign=st.sampled_from([-1, 1]))
@pytest.mark.stochastic
def test_units_and_origin_of_x(name, unit, origin, sign):
    model = zoo.build(name, DATA.assign(x=(DATA.x + origin) * unit * sign))
    result, expected = model.mle(), zoo.mle(name)
    assert result.loglik == pytest.approx(expected.loglik, abs=1e-6)
    factors = [unit * sign, unit, 1, 1]
    assert_same_table(
        effects(result, variables="x") * factors, effects(expected, variables="x"), 1e-4
    )
    if name != "panel_tobit":
        posterior = effects(model.fit(seed=2), variables="x") * factors
        assert_same_posterior(posterior, effects(zoo.fit(name), variables="x"))


@quickly
@given(name=kinds, seed=seeds)
def test_row_order(name, seed):
    model = zoo.build(name, DATA.sample(frac=1, random_state=seed))
    result, expected = model.mle(), zoo.mle(name)
    assert_same_fit(result, expected, 1e-4)
    assert_same_table(result.predict().summary().sort_index(), expected.predict().summary(), 1e-4)
    assert model.prior.table().equals(expected.model.prior.table())


@quickly
@given(name=kinds, terms=st.permutations(["x", "I(x**2)", "kind", "v", "v:x"]))
def test_term_order(name, terms):
    got, expected = (with_terms(name, " + ".join(t)) for t in (terms, sorted(terms)))
    table = effects(expected.mle())
    assert_same_table(effects(got.mle()).loc[table.index], table, 1e-4)
    assert sorted(got.prior.table()) == sorted(expected.prior.table())


@quickly
@given(
    errors=st.sampled_from(["normal", "logistic", "t"]),
    lower=st.floats(-1, 0.5),
    upper=st.none() | st.floats(1.5, 3),
)
@pytest.mark.stochastic
def test_mirroring(errors, lower, upper):
    data = DATA.assign(y=DATA.heavy_latent.clip(lower, upper))
    model = bt.Tobit("y ~ x + kind", data, lower, upper, errors=errors)
    mirror = bt.Tobit("-y ~ x + kind", data, upper and -upper, -lower, errors=errors)
    result, expected = mirror.mle(), model.mle()
    assert (result.n_lower, result.n_upper) == (expected.n_upper, expected.n_lower)
    assert result.loglik == pytest.approx(expected.loglik)

    def turned(table):
        return table.assign(estimate=table.estimate * np.where(np.arange(len(table)) < 4, -1, 1))

    assert_same_table(turned(result.summary()).fillna(1), expected.summary().fillna(1), 1e-4)
    if errors != "t":
        assert_same_posterior(turned(mirror.fit(seed=1).summary()), model.fit(seed=2).summary())


@quickly
@given(name=kinds, seed=seeds)
def test_weights_are_repeated_rows(name, seed):
    data = DATA.assign(w=np.random.default_rng(seed).integers(1, 5, len(DATA)))
    weighted = zoo.build(name, data, weights=bt.Frequencies("w"))
    repeated = zoo.build(name, data.loc[data.index.repeat(data.w)], weights=None)
    assert_same_fit(weighted.mle(), repeated.mle(), 1e-4)
    for at in ("overall", "mean"):
        assert_same_table(effects(weighted.mle(), at=at), effects(repeated.mle(), at=at), 1e-4)
    assert weighted.prior.table().equals(repeated.prior.table())
