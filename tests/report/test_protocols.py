"""Results have all that reports read of them.

`results/` hands a report only its base class, so mypy sees the extras of a posterior and of a
maximum nowhere but in the annotations here.
"""

import inspect

import pytest

import bayestobit as bt
from bayestobit.report.protocols import BayesianResult, FrequentistResult, is_bayesian
from bayestobit.results.point import MaximumLikelihood
from bayestobit.results.posterior import Posterior


def missing(result: object, protocol: type) -> list[str]:
    """The public members of the protocol that the result lacks. No property is evaluated."""
    names = [name for name in dir(protocol) if not name.startswith("_")]
    return [name for name in names if inspect.getattr_static(result, name, ...) is ...]


@pytest.fixture(scope="module")
def model() -> bt.Tobit:
    return bt.Tobit("hours ~ free_time", bt.datasets.sport(), lower=0)


def test_a_posterior_is_a_bayesian_result(model: bt.Tobit) -> None:
    posterior: Posterior = model.fit(seed=1)
    result: BayesianResult = posterior
    assert missing(result, BayesianResult) == []
    assert is_bayesian(result)


def test_a_maximum_is_a_frequentist_result(model: bt.Tobit) -> None:
    maximum: MaximumLikelihood = model.mle()
    result: FrequentistResult = maximum
    assert missing(result, FrequentistResult) == []
    assert "prior_sensitivity" in missing(result, BayesianResult)
    assert not is_bayesian(result)
