"""Tests of restrictions where a sandwich is noisy, or a likelihood is approximate."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestobit as bt
from tests import zoo

SLOPES = " + ".join(f"x{i}" for i in range(8))


def clustered(seed, clusters=15, size=12):
    """Eight regressors that have no effect, and half of whose variance lies between clusters."""
    rng, psu = np.random.default_rng(seed), np.arange(clusters * size) // size
    columns = rng.standard_normal((clusters, 9))[psu] + rng.standard_normal((len(psu), 9))
    data = pd.DataFrame(columns).add_prefix("x").assign(psu=psu, stratum=psu // 2)
    z, error = rng.standard_normal((2, len(psu)))
    return data.assign(y=data.x8.clip(-0.5), w=rng.uniform(1, 4, len(psu)), z=z, s=z + error > -0.5)


WAYS = {
    "clusters": lambda seed: bt.Tobit(f"y ~ {SLOPES}", clustered(seed), -0.5).mle(cluster="psu"),
    "survey": lambda seed: bt.Linear(
        f"x8 ~ {SLOPES}", clustered(seed, 30, 6), weights=bt.Survey("w", "psu", "stratum")
    ).mle(),
    "two steps": lambda seed: bt.Heckman(f"x8 ~ {SLOPES}", clustered(seed), "s ~ z").mle(
        cluster="psu", method="two-step"
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
@pytest.mark.stochastic
@pytest.mark.slow
def test_a_joint_test_keeps_its_level_with_15_degrees_of_freedom(way):
    tests = [WAYS[way](seed).wald_test() for seed in range(100)]
    assert stats.kstest([test.p_value for test in tests], "uniform").pvalue > 0.001
    assert sum(test.p_value < 0.05 for test in tests) <= stats.binom.ppf(0.999, 100, 0.05)
    assert np.mean([stats.chi2.sf(test.statistic, 8) < 0.05 for test in tests]) > 0.3


def test_it_has_power_and_does_not_depend_on_labels_or_order():
    data = clustered(0, 40)
    weak = data.assign(y=(data.x8 + 0.2 * data.x0).clip(-0.5))
    relabelled = weak.assign(psu=(weak.psu * 7) % 40).sample(frac=1, random_state=0)
    strong = data.assign(y=(data.x8 + 20 * data.x0).clip(-0.5))
    first, second, third = (
        bt.Tobit(f"y ~ {SLOPES}", frame, -0.5).mle(cluster="psu").wald_test()
        for frame in (weak, relabelled, strong)
    )
    assert first.p_value == second.p_value
    assert third.p_value < 0.001


def test_the_report_names_the_law_behind_its_p_value():
    result = WAYS["clusters"](0)
    text = " ".join(repr(result.report()).split())
    assert "W(8) =" in text and "score bootstrap over 15 clusters" in text and "χ²" not in text
    assert "leaving out each cluster gives about" in text
    many = bt.Linear("x8 ~ x0 + x1", clustered(0, 300, 2)).mle(cluster="psu")
    test = many.wald_test()
    assert test.p_value == pytest.approx(stats.f.sf(test.statistic / 2 * 298 / 299, 2, 298))
    assert "F(2, 298) =" in repr(many.report())
    assert result.wald_test("x0").p_value == pytest.approx(result.summary().p["x0"])


def schools():
    rng, pupil = np.random.default_rng(1), np.arange(600) // 3
    data = pd.DataFrame({"id": pupil, "school": pupil // 5, "noise": rng.standard_normal(600)})
    latent = 1.5 * rng.standard_normal(200)[pupil] + 0.7 * rng.standard_normal(40)[data.school]
    return data.assign(y=latent + rng.standard_normal(600) > 0, w=1.5 + data.school % 2)


@pytest.mark.stochastic
@pytest.mark.slow
def test_both_maxima_of_a_likelihood_ratio_get_the_correction():
    data, groups = schools(), "(1 | school/id)"
    result, null = (bt.Probit(f"y ~ {terms} + {groups}", data).mle() for terms in ("noise", "1"))
    assert "corrected by importance sampling" in result.fit.method
    statistic = result.lr_test().statistic
    assert statistic == pytest.approx(result.lr_test(null).statistic, abs=0.01)
    assert statistic == pytest.approx(result.wald_test().statistic, abs=0.3)
    end = result.hypothesis("noise").summary(interval="profile").conf_high.item()
    held = bt.Probit(f"y ~ 1 + offset({end} * noise) + {groups}", data).mle()
    assert result.lr_test(held).statistic == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.05)


@pytest.mark.stochastic
@pytest.mark.slow
def test_a_survey_of_nested_groups():
    data, formula = schools(), "y ~ noise + (1 | school/id)"
    plain = bt.Probit(formula, data).mle(cluster="school").summary()
    designed = bt.Probit(formula, data, weights=bt.Survey(cluster="school")).mle().summary()
    assert (np.abs(designed.estimate - plain.estimate) < 0.05 * plain.std_error).all()
    np.testing.assert_allclose(designed.std_error, plain.std_error, 0.05)


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
@pytest.mark.slow
def test_the_test_of_selection_gets_it_too():
    data, groups = zoo.simulate(), "(1 | school/id)"
    joint = bt.Heckman("grouped_wage ~ x", data, f"grouped_s ~ x + z + {groups}").mle()
    apart = bt.Probit(f"grouped_s ~ x + z + {groups}", data).mle().loglik
    apart += bt.Linear("grouped_wage ~ x", data[data.grouped_s == 1]).mle().loglik
    assert joint.rho_test().statistic == pytest.approx(2 * (joint.loglik - apart), abs=0.1)


@pytest.mark.slow
def test_laplace_s_method_under_truncation():
    """Against quadrature. The curvatures of a density and of its truncation must offset."""
    data = zoo.simulate().query("grouped > 0")
    one = bt.Truncated("grouped ~ x + (1 | id)", data, lower=0).mle()
    point = one.family.layout.points(one.uncertainty.estimate)
    laplace = one.family.integrating(one.family.equations, one.family.blocks, by_laplace=True)
    assert laplace.total(point[None])[0] == pytest.approx(one.loglik, abs=0.5)


def test_factors_are_matched_in_any_order():
    data = zoo.simulate()
    small = bt.Tobit("crossed ~ x + (1 | item)", data, lower=0).mle()
    first, second = (
        bt.Tobit(f"crossed ~ x + {terms}", data, lower=0).mle().lr_test(small)
        for terms in ("(1 | id) + (1 | item)", "(1 | item) + (1 | id)")
    )
    assert first.statistic == pytest.approx(second.statistic, abs=1e-3)
    assert first.df == 1 and "mixture" in first.note


def test_the_intercept_only_model_has_no_curve():
    null = bt.Tobit("curved ~ 1", zoo.simulate(), lower=0).mle()
    default, explicit = zoo.mle("smooth").lr_test(), zoo.mle("smooth").lr_test(null)
    assert default.statistic == pytest.approx(explicit.statistic, abs=0.01)
    assert (default.df, default.note) == (explicit.df, explicit.note)
