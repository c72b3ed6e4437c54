"""A seeded slice of the audit, and proof that its judge can find fault."""

import dataclasses

import pytest

import bayestobit as bt
from bayestobit.estimation.search import Search
from bayestobit.formula.design import Design
from benchmarks.audit.draw import draw
from benchmarks.audit.verdicts import build, verdict


@pytest.mark.parametrize("first", range(0, 60, 20))
@pytest.mark.slow
def test_no_miss(first):
    for number in range(first, first + 20):
        case = draw(2, number)
        found = verdict(case, number)
        # The minute that a fit may take is for the full audit, on a quiet machine.
        assert found.outcome in ("agrees", "refused", "miss: time"), (number, str(case), found)


def test_the_judge_sees_a_lower_maximum(monkeypatch):
    assert verdict(draw(1, 92)).outcome == "agrees"
    monkeypatch.setattr(Search, "restart", lambda self: None)
    assert verdict(draw(1, 92)).outcome == "miss: maximum"


def test_the_judge_sees_a_wrong_effect(monkeypatch):
    slopes = Design.slopes
    monkeypatch.setattr(Design, "slopes", lambda *arguments: slopes(*arguments) * 1.01)
    assert verdict(draw(1, 5)).outcome == "miss: effect"


def test_the_judge_sees_a_wide_interval(monkeypatch):
    def widened(self, model, run, *others):
        centre = run.natural.mean(axis=(0, 1))
        wide = dataclasses.replace(run, natural=centre + 1.7 * (run.natural - centre))
        init(self, model, wide, *others)

    init, case = bt.Posterior.__init__, dataclasses.replace(draw(1, 5), method="fit")
    assert verdict(case).outcome == "agrees"
    monkeypatch.setattr(bt.Posterior, "__init__", widened)
    assert verdict(case).outcome == "miss: interval"


def test_a_missing_code_in_a_scale_equation_is_named_and_not_sampled():
    case = draw(6, 1832)
    assert case.data.x0.min() == -9999 and case.scale and case.priors
    with pytest.raises(ValueError, match="a column of scale= has an outlying value"):
        build(case).fit()


@pytest.mark.parametrize(
    ("number", "loglik"), [(263, -67.539), (1828, -107.440), (2116, -403.122), (2792, -8.154)]
)
@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
def test_truncated_lines_that_sink_beyond_the_limit(number, loglik):
    """The judge's maxima, with t or logistic errors."""
    assert build(draw(7, number)).mle().loglik == pytest.approx(loglik, abs=2e-3)


@pytest.mark.filterwarnings("ignore::bayestobit.IdentificationWarning")
def test_cauchy_tails_far_above_a_normal_maximum():
    assert build(draw(9, 1393)).mle().loglik == pytest.approx(-61.995, abs=0.01)


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.filterwarnings("ignore::bayestobit.PriorWarning")
def test_each_rare_dummy_may_sink_under_truncation(seed):
    """The judge has 2.5% of the mass of x1 below -8.9, on a plateau far from the mode at 0."""
    assert build(draw(9, 2933)).fit(seed=seed).summary().conf_low["x1"] < -5


@pytest.mark.parametrize("number", [1695, 2015])
@pytest.mark.slow
def test_overflows_in_a_scale_equation_stay_inside(number):
    assert verdict(draw(10, number), number).outcome in ("agrees", "refused")
