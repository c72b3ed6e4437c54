"""What a report says where factors interact."""

import json

import numpy as np
import pytest

import bayestobit as bt
from tests.reference.factorial.cases import HERE, experiment
from tests.report.test_report import flat

pytestmark = pytest.mark.filterwarnings("ignore::bayestobit.notices.BayesTobitWarning")

DATA = experiment()
_ID = np.arange(240) // 2
TRIAL = DATA.assign(id=_ID, week=np.tile([2, 8], 120), arm=np.array(["p", "q", "r"])[_ID % 3])
TRIAL["y"] = (DATA.y + np.sin(_ID) + (TRIAL.arm == "r") * TRIAL.week / 4).clip(0)


def test_an_experiment_has_the_test_of_car_and_no_average():
    car = json.loads((HERE / "emmeans.json").read_text())["tests"]["y ~ a*b*c + x"]
    text = flat(bt.Linear("y ~ a*b*c + x", DATA).mle().report())
    assert f"a × b interaction gave F(1, 227) = {car['f'][car['term'].index('a:b')]:.2f}" in text
    cell = bt.Linear("y ~ a*b*c + x", DATA).mle().hypothesis("a[T.a2] + a[T.a2]:b[T.b2]")
    low, high = cell.summary().iloc[0][["conf_low", "conf_high"]]
    assert f"[{low:.2f}, {high:.2f}], at b = b2 and c = c1" in text
    assert "average marginal effect of" not in text
    assert "The coefficient of x" in text


@pytest.mark.parametrize("terms", ["week*arm + (1 | id)", "C(week)*arm + us(week | id)"])
def test_a_trial_has_the_effects_by_visit(terms):
    fit = bt.Tobit(f"y ~ {terms}", TRIAL, lower=0).mle()
    effects = fit.marginal_effects("unconditional", {"week": 8}, "arm").summary()
    text = flat(fit.report())
    assert f"[{effects.conf_low.iloc[1]:.2f}, {effects.conf_high.iloc[1]:.2f}], at week = 8" in text
    assert "at arm = r" not in text
    assert "at arm = r" in flat(fit.report("week"))


def test_a_posterior_has_no_p_values_and_numbers_its_tables():
    report = bt.Tobit("y ~ a*b", TRIAL, lower=0).fit(draws=200, seed=1).report()
    text = flat(report)
    assert "For the a × b interaction, the posterior mass" in text
    assert "p <" not in text
    assert "Table 3 Prior Distributions" in text.replace("-", "").replace("  ", " ")
    assert "Table 5 the simple effects" in text
    assert "×" not in report.to_latex()


def test_each_outcome_of_a_joint_model_has_its_own():
    models = {"y": bt.Tobit("y ~ a*b", TRIAL, lower=0), "x": bt.Linear("x ~ a + b", TRIAL)}
    text = flat(bt.Joint(models).mle().report())
    assert "y: The Wald test of the a × b" in text
    assert "x: The coefficient of a" in text
    assert "y:a:b" in text


def test_a_cell_at_the_limit_is_reported_without_a_test():
    data = TRIAL.assign(y=TRIAL.y.where((TRIAL.a == "a1") | (TRIAL.b == "b1"), 0))
    assert "allowed no Wald test" in flat(bt.Tobit("y ~ a*b", data, lower=0).mle().report())
