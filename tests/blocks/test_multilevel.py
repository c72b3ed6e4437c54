"""Random slopes, nested and crossed factors: their notation, their questions, and their
mistakes.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from tests import monte_carlo as mc
from tests import zoo

DATA = zoo.simulate().assign(one=1, each=range(300), year=lambda d: 2000 + 10 * d.v)


def tobit(formula, data=DATA, **keywords):
    return bt.Tobit(formula, data, lower=0, **keywords)


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ("(1 + v || id)", ["id:sd(Intercept)", "id:sd(v)"]),
        ("(v | id)", ["id:sd(Intercept)", "id:sd(v)", "id:cor(Intercept,v)"]),
        ("(0 + v | id)", ["id:sd(v)"]),
        ("(1 | school/id)", ["school:sd(Intercept)", "school/id:sd(Intercept)"]),
        ("(1 | school:kind) + (1 | item)", ["school:kind:sd(Intercept)", "item:sd(Intercept)"]),
    ],
)
def test_rows_of_the_summary(terms, rows):
    assert set(tobit(f"sloped ~ x + {terms}").family.layout.names) == {
        "Intercept",
        "x",
        "sigma",
        *rows,
    }


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | one)", "has one level. Leave it out"),
        ("(1 | each)", "has one row"),
        ("(1 | id) + (1 + v | id)", "twice. Keep it in one term"),
        ("(1 + school | id)", "constant within every level"),
    ],
)
def test_mistakes_name_their_cure(terms, message):
    with pytest.raises(ValueError, match=message):
        tobit(f"sloped ~ x + {terms}")


def test_group_is_a_spelling_of_the_bar():
    bar, keyword = tobit("grouped_y ~ x + (1 | id)").mle(), tobit("grouped_y ~ x", group="id").mle()
    np.testing.assert_allclose(bar.summary(), keyword.summary(), rtol=1e-6)


@pytest.mark.stochastic
def test_default_priors_ignore_the_origin_and_units_of_a_correlated_slope():
    fits = [tobit(f"sloped ~ x + {t} + (1 + {t} | id)").fit(2500, seed=1) for t in ("v", "year")]
    first = fits[0].parameters().draws.sel(parameter=["id:sd(v)", "v"])
    second = fits[1].parameters().draws.sel(parameter=["id:sd(year)", "year"])
    mc.assert_same_distribution(first, 10 * second)


@pytest.mark.parametrize("errors", ["normal", "logistic"])
def test_the_effect_of_a_random_slope_includes_its_variance(errors):
    result = tobit("sloped ~ x + v + (1 + v | id)", errors=errors).mle()
    b, (nodes, weights) = result.summary().estimate, special.roots_hermitenorm(80)

    def mean(v):
        first, second = b["id:sd(Intercept)"], b["id:sd(v)"] * v
        sd = np.sqrt(first**2 + second**2 + 2 * b["id:cor(Intercept,v)"] * first * second)
        z = (b["Intercept"] + b["v"] * v + sd * nodes) / b["sigma"]
        given = (
            z * stats.norm.cdf(z) + stats.norm.pdf(z) if errors == "normal" else np.logaddexp(0, z)
        )
        return b["sigma"] * weights @ given / weights.sum()

    effect = result.marginal_effects("unconditional", variables="v", at={"x": 0, "v": 1}).summary()
    assert effect.estimate.item() == pytest.approx((mean(1.0001) - mean(0.9999)) / 2e-4, rel=1e-4)


def test_predictions_for_known_levels():
    fit = zoo.fit("crossed")
    effects = {
        name: fit.group_effects(name).summary().estimate.droplevel(1) for name in ("id", "item")
    }

    def predicted(groups, data=DATA):
        return fit.predict(data, "latent", groups=groups).summary().estimate.to_numpy()

    by_item = effects["item"][DATA.item].to_numpy()
    np.testing.assert_allclose(predicted(["item"]) - predicted("average"), by_item)
    np.testing.assert_allclose(predicted("known") - predicted(["id"]), by_item)
    unseen = [fit.predict(DATA.assign(id=-1), groups=g).summary() for g in ("known", ["item"])]
    np.testing.assert_allclose(*unseen)
    assert np.isnan(predicted("known", DATA.assign(id=np.nan))).all()
    assert len(fit.group_effects().plot("ranked")) == 2


@pytest.mark.stochastic
@pytest.mark.slow
def test_leaving_out_levels_is_close_to_the_exact_density_of_new_groups():
    fit = bt.Linear("grouped ~ x + (1 | school/id)", DATA).fit(500, seed=1)
    draws, exact = pd.DataFrame(fit.parameter_values()[1].T, columns=fit.summary().index), []
    for _, rows in list(DATA.groupby("school"))[:3]:
        same = np.equal.outer(*[rows.id.to_numpy()] * 2)
        logs = [
            stats.multivariate_normal.logpdf(
                rows.grouped - b.Intercept - b.x * rows.x,
                cov=b["school:sd(Intercept)"] ** 2
                + b["school/id:sd(Intercept)"] ** 2 * same
                + b.sigma**2 * np.eye(len(rows)),
            )
            for _, b in draws.iterrows()
        ]
        exact.append(np.reshape(logs, (4, -1)))
    log_inverse = mc.log_mean_exp(-np.stack(exact, axis=2))
    mc.assert_agree(-fit.loo(leave_out="school").elpd_i[:3], log_inverse)


@pytest.mark.stochastic
def test_check_names_the_slope_that_differs():
    check = tobit("sloped ~ x + v", group="id").fit(seed=1).check()
    assert "slopes of v by id" in check.flagged
    assert "write (1 + v | id) in place of group=" in " ".join(str(check).split())


@pytest.mark.stochastic
def test_a_prior_on_a_group_sd_shows_in_the_sensitivity():
    priors = {"id:sd(v)": bt.Prior("HalfNormal", sigma=0.08)}
    table = tobit("sloped ~ x + v + (1 + v | id)", priors=priors).fit(seed=1).prior_sensitivity()
    assert table.diagnosis["id:sd(v)"] == "prior and data conflict"


@pytest.mark.stochastic
def test_effects_that_are_too_many_are_kept_in_fewer_draws(monkeypatch, tmp_path):
    monkeypatch.setattr("bayestobit.sampling.chains.MOST_EFFECTS", 150_000)
    zoo.model("slopes").fit(seed=1).save(tmp_path / "fit.nc")
    fit, whole = bt.load(tmp_path / "fit.nc"), zoo.fit("slopes")
    assert fit.group_effects().draws.sizes["draw"] == 334
    mc.assert_agree(*(mc.mean(f.predict(groups="known").draws) for f in (fit, whole)))
    assert fit.prior_sensitivity().diagnosis["x"] == "robust"
    assert fit.simulate(5, latent=True).shape == (4, 5, 300)


@pytest.mark.stochastic
@pytest.mark.slow
def test_nuts_agrees_on_random_slopes():
    with warnings.catch_warnings(action="ignore", category=bt.ConvergenceWarning):
        theirs = zoo.model("slopes").fit(seed=1, engine="nuts")
    for ask in (lambda fit: fit.parameters(), lambda fit: fit.group_effects()):
        mc.assert_agree(mc.mean(ask(theirs).draws), mc.mean(ask(zoo.fit("slopes")).draws))


@pytest.mark.stochastic
@pytest.mark.slow
def test_a_prior_whose_support_ends_at_a_correlation_of_one():
    prior = bt.Prior("Uniform", lower=0.93, upper=1)
    for name, row in (("slopes", "id:cor(Intercept,v)"), ("heckman", "rho")):
        fit = zoo.build(name, priors={row: prior}).fit(seed=1)
        assert fit.engine == "fast"
        assert 0.93 < fit.summary().conf_low[row] < 0.95


@pytest.mark.parametrize(("amount", "passing"), [(" + (1 | id)", ""), ("", " + (1 + x | id)")])
@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
@pytest.mark.slow
def test_groups_in_one_part_of_a_hurdle_leave_the_other_alone(amount, passing):
    data = DATA.assign(passed=DATA.grouped_amount > 0)
    model = bt.Hurdle(
        f"grouped_amount ~ x{amount}", data, participation=f"~ z{passing}", amount="lognormal"
    )
    logs = np.log(data.grouped_amount[data.passed])
    apart = bt.Probit(f"passed ~ z{passing}", data).mle().loglik - logs.sum()
    apart += bt.Linear(f"log(grouped_amount) ~ x{amount}", data[data.passed]).mle().loglik
    assert model.mle().loglik == pytest.approx(apart, abs=1e-4)
    assert model.fit(seed=1).loo().n_data_points == 50
