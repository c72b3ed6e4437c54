"""Data that a fit would silently misread: absent regressors, missed limits, names and types."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.io.stata import StataMissingValue
from scipy import stats

import bayestobit as bt
from bayestobit.numerics.seeds import generator
from tests import monte_carlo as mc
from tests import zoo
from tests.inputs import assert_same_fit, assert_same_table, effects, one_warning

DATA = zoo.simulate(600)
JOBS = DATA.assign(tenure=DATA.v.where(DATA.s == 1), job=DATA.kind.where(DATA.s == 1, "none"))
TWO_PARTS = {
    "heckman": lambda d, t: bt.Heckman(f"wage ~ x + {t}", d, "s ~ x + z"),
    "type_3": lambda d, t: bt.Heckman(f"wage ~ x + {t}", d, "hours ~ x + z", selection_lower=0),
    "switching": lambda d, t: bt.Switching("either ~ x", f"either ~ x + {t}", d, "s ~ x + z"),
    "hurdle": lambda d, t: bt.Hurdle(
        f"amount ~ x + {t}", d, participation="~ x + z", amount="lognormal"
    ),
    "panel": lambda d, t: bt.Heckman(f"wage ~ x + {t}", d[:200], "s ~ x + z", group="id"),
}


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
@pytest.mark.parametrize("name", TWO_PARTS)
def test_unselected_rows_need_no_regressors_of_the_outcome(name):
    got = TWO_PARTS[name](JOBS, "tenure + job").mle()
    expected = TWO_PARTS[name](JOBS, "v + kind").mle()
    assert got.loglik == pytest.approx(expected.loglik, abs=1e-5)
    np.testing.assert_allclose(got.summary().estimate, expected.summary().estimate, atol=1e-4)
    which = "regime1:conditional" if name == "switching" else "conditional"
    theirs = effects(expected, which=which, by="s").xs(1, level="s")
    assert_same_table(
        effects(got, which=which).sort_values("estimate"), theirs.sort_values("estimate"), 1e-3
    )
    assert_same_table(
        *(effects(r, which="probability", variables="z") for r in (got, expected)), 1e-3
    )
    assert "rows that have its regressors" in got.marginal_effects(at="mean").legend[which]
    assert got.predict(which=which).summary().estimate.isna().sum() == got.n_lower
    assert got.predict(JOBS[["x", "z"]], "probability").summary().estimate.notna().all()


@pytest.mark.parametrize("name", list(TWO_PARTS)[:4])
@pytest.mark.stochastic
@pytest.mark.slow
def test_every_feature_serves_such_a_model(name, tmp_path):
    fit = TWO_PARTS[name](JOBS, "tenure + job").fit(seed=1)
    assert fit.check().passed
    mc.assert_agree(mc.elpd(fit), mc.elpd(TWO_PARTS[name](JOBS, "v + kind").fit(seed=1)))
    assert "that have the regressors" in str(fit.report())
    fit.plot("means", "tenure")
    fit.save(tmp_path / "fit.nc")
    assert repr(bt.load(tmp_path / "fit.nc").marginal_effects()) == repr(fit.marginal_effects())


@pytest.mark.parametrize("column", ["tenure", "wage"])
def test_an_incomplete_selected_row_still_gives_its_selection_term(column):
    lacking = (JOBS.s == 1) & (JOBS.index % 3 == 0)
    with one_warning(
        bt.DataWarning, f"missing {column}: {lacking.sum()}.*selection equation alone"
    ):
        model = TWO_PARTS["heckman"](JOBS.assign(**{column: JOBS[column].mask(lacking)}), "tenure")
    result = model.mle()
    g0, g1, g2, b0, b1, b2, sigma, rho = result.summary().estimate
    index, z = (
        g0 + g1 * JOBS.x + g2 * JOBS.z,
        (JOBS.wage - b0 - b1 * JOBS.x - b2 * JOBS.tenure) / sigma,
    )
    both = (
        stats.norm.logpdf(z)
        - np.log(sigma)
        + stats.norm.logcdf((index + rho * z) / np.sqrt(1 - rho**2))
    )
    alone = stats.norm.logcdf(np.where(JOBS.s, index, -index))
    assert result.loglik == pytest.approx(np.where(lacking | (JOBS.s == 0), alone, both).sum())


@pytest.mark.parametrize(
    "left", ["wage.notna()", "", "~wage.isna()", "!is.na(wage)", "np.isfinite(wage)"]
)
def test_a_row_is_selected_if_its_outcome_is_there(left, tmp_path):
    result = bt.Heckman("wage ~ x", DATA, f"{left} ~ x + z").mle()
    assert_same_fit(result, bt.Heckman("wage ~ x", DATA, "s ~ x + z").mle())
    result.save(tmp_path / "fit.nc")
    assert repr(bt.load(tmp_path / "fit.nc")) == repr(result)


LABS = DATA.assign(conc=np.exp(1.5 + DATA.latent).clip(2, 10), lod=np.where(DATA.z > 0, 2.0, 3.0))
LABS = LABS.assign(found=np.maximum(LABS.conc, LABS.lod), own=1 + stats.norm.cdf(DATA.v) * 3)


@pytest.mark.parametrize("model", [bt.Tobit, bt.CLAD])
@pytest.mark.parametrize("upper", [2.303, 10, 3])
def test_a_limit_beside_a_pile_is_an_error_that_gives_the_pile(model, upper):
    with pytest.raises(ValueError, match=r"upper=2\.30258509299404"):
        model("log(conc) ~ x", LABS, lower=np.log(2), upper=upper)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda d: bt.Tobit(
                "log(found) ~ x", d.assign(c=np.log(d.lod).round(3) - 0.001), lower="c"
            ),
            "pile up beside",
        ),
        (
            lambda d: bt.Tobit("log(found) ~ x", d.assign(c=np.log(d.lod / 2)), lower="c"),
            "pile up beside",
        ),
        (
            lambda d: bt.Tobit(
                "log(pmax(conc, own)) ~ x", d.assign(c=np.log(d.own).round(3)), lower="c"
            ),
            "pile up beside",
        ),
        (lambda d: bt.Tobit("log(found) ~ x", d, lower="lod"), "units of 'found'"),
        (lambda d: bt.Tobit("log(conc) ~ x", d, lower=2), r"lower=0\.693147"),
        (
            lambda d: bt.Tobit("log(c) ~ x", d.assign(c=d.conc.replace(2, 1)), lower=2),
            "units of 'c'",
        ),
        (lambda d: bt.Hurdle("sqrt(conc) ~ x", d, lower=2), "units of 'conc'"),
        (
            lambda d: bt.Heckman("wage ~ x", d, "hours ~ z", selection_lower=-0.001),
            "pile up beside",
        ),
        (lambda d: bt.Tobit("y ~ x", d.assign(flag=d.y == 0), lower="flag"), "flags, not limits"),
        (
            lambda d: bt.Tobit("y ~ x", d.assign(flag=(d.y == 0) * 1), lower="flag"),
            "flags, not limits",
        ),
        (lambda d: bt.Truncated("y ~ x", d, lower=0), "has no pile"),
    ],
)
def test_limits_that_cannot_be_meant(build, message):
    with pytest.raises(ValueError, match=message):
        build(LABS)


def test_ties_of_a_rounded_outcome_are_no_pile():
    for seed in range(40):
        data = zoo.simulate(seed=seed).assign(y=lambda d: (d.y * 3).round())
        assert bt.Tobit("y ~ x", data, lower=0, upper=100).mle().n_upper == 0


@pytest.mark.parametrize(
    ("terms", "plain"),
    [
        ("scale(`cost ($)`) + scale(`cost (%)`)", "scale(p) + scale(z)"),
        ("I(`a b` + a_b)", "I(x + z)"),
        ("log(µg) + μg", "log(p) + z"),
        ("pmax(x, z, v)", "pmax(x, pmax(z, v))"),
        ("pmin(x, 0, v)", "pmin(pmin(x, 0), v)"),
        ("`0` + `1`", "x + z"),
    ],
)
def test_names_and_arguments_are_not_mixed_up(terms, plain):
    data = DATA.assign(p=np.exp(DATA.x))
    data = data.assign(**{"cost ($)": data.p, "cost (%)": data.z, "a b": data.x, "a_b": data.z})
    data = data.assign(**{"µg": data.p, "μg": data.z, "0": data.x, "1": data.z})
    got, expected = (bt.Tobit(f"y ~ {t}", data, lower=0).mle() for t in (terms, plain))
    assert_same_fit(got, expected)
    assert_same_table(*(effects(r).sort_values("estimate") for r in (got, expected)))


@pytest.mark.parametrize(
    "term", ["maximum(x, z, v)", "np.log(w, 10)", "sqrt(w, out=v)", "clip(x, 0, 1, v)"]
)
def test_no_argument_becomes_numpys_output(term):
    with pytest.raises(ValueError, match="argument"):
        bt.Tobit(f"y ~ {term}", DATA, lower=0)


@pytest.mark.oldest
def test_stata_files(tmp_path):
    data = DATA[["y", "x"]].assign(
        educ=DATA.id % 20, age=DATA.id.astype("float64").mask(DATA.index < 3)
    )
    data.to_stata(tmp_path / "d.dta", write_index=False, value_labels={"educ": {99: "refused"}})
    read = pd.read_stata(tmp_path / "d.dta", convert_missing=True)
    with pytest.raises(ValueError, match=r"to_numeric.*C\(educ\)"):
        bt.Tobit("y ~ educ", read, lower=0)
    assert len(bt.Tobit("y ~ C(educ)", read, lower=0).mle().summary()) == 21
    assert isinstance(read.age[0], StataMissingValue)
    with one_warning(bt.DataWarning, "missing age: 3"):
        assert_same_fit(
            bt.Tobit("y ~ age", read, lower=0).mle(), bt.Tobit("y ~ age", data[3:], lower=0).mle()
        )


def test_long_ids_and_unused_columns():
    ids = [None, *(10**16 + 1 + i % 30 for i in range(599))]
    columns = {"y": DATA.y, "x": DATA.x, "id": ids}
    polars = pl.DataFrame(columns).with_columns(big=pl.lit(1, pl.Int128))
    for data in (polars, pa.table(columns), DATA.assign(id=pd.Series(ids, dtype=object))):
        with one_warning(bt.DataWarning, "missing id: 1"):
            assert (
                len(bt.Tobit("y ~ x", data, lower=0, group="id").family.groupings[0].levels) == 30
            )
    with pytest.raises(ValueError, match=r"'big'.*Int128"):
        bt.Tobit("y ~ big", polars, lower=0)


def test_notation_for_instruments():
    with pytest.raises(ValueError, match="notation for instruments"):
        bt.Tobit("y ~ x + v | x + z", DATA, lower=0)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: bt.Tobit("y ~ x", DATA, lower=0).mle(cluster="kind"), "only 3 clusters"),
        (lambda: bt.CLAD("y ~ x", DATA, lower=0).mle(cluster="kind"), "only 3 clusters"),
        (
            lambda: TWO_PARTS["heckman"](DATA, "v").mle("cluster", "kind", "two-step"),
            "only 3 clusters",
        ),
        (
            lambda: bt.Tobit("y ~ x + C(t)", DATA.assign(t=DATA.index // 3), lower=0),
            'incidental.*group="t"',
        ),
        (
            lambda: bt.Heckman("yes ~ x", DATA, "s ~ x + z", outcome="linear"),
            "probit with sample selection",
        ),
    ],
)
def test_warnings_name_the_better_model(run, message):
    with pytest.warns(bt.BayesTobitWarning) as caught:
        run()
    assert any(pd.Series([str(w.message) for w in caught]).str.contains(message))


def test_sizes_beyond_the_limits_are_refused():
    with pytest.raises(ValueError, match="columns"):
        bt.Tobit("y ~ bs(x, df=300):bs(z, df=300)", DATA, lower=0)
    with pytest.raises(ValueError, match="the limit is"):
        zoo.model("tobit").prior_predictive(10**8)


@pytest.mark.parametrize(
    "prior",
    [
        bt.Prior("Gamma", alpha=2, beta=1),
        bt.Prior("Exponential", lam=3),
        bt.Prior("Exponential", scale=3),
    ],
)
@pytest.mark.stochastic
def test_a_study_scales_any_prior(prior):
    model = bt.Tobit("y ~ x", DATA, lower=0, priors={"sigma": prior})
    study = bt.prior_study(model, vary="sigma", widths=[0.5, 4], draws=50)
    for width in (0.5, 4):
        used = study.results[f"width {width}"].model.arguments["priors"]["sigma"]
        assert used.name == prior.name
        mc.assert_agree(mc.sd(used.draw(generator(0), 40_000)[None]), width)
