"""Options that a model does not have."""

import inspect

import pytest

import bayestobit as bt
from tests import zoo

DATA = zoo.simulate()


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("truncated", {"group": "id"}, "Truncated cannot honour group=.*Tobit"),
        ("probit", {"lower": 0}, "Probit cannot honour lower="),
        ("linear", {"scale": "~ z"}, "Linear cannot honour scale="),
        ("hurdle", {"upper": 4}, "Hurdle cannot honour upper="),
        ("interval", {"lower": 0}, "Interval cannot honour lower=.*low, high"),
        ("tobit", {"left": 0}, "Write lower="),
        ("tobit", {"weigths": "w"}, "Did you mean 'weights'"),
        ("tobit", {"errors": "student"}, "Unknown errors"),
        ("tobit", {"scale": "y ~ z"}, "no left side"),
        ("tobit", {"weights": DATA.w}, "name of a column"),
        ("tobit", {"group": ["id", "kind"]}, "name of a column"),
        ("interval", {"formula": "y ~ x"}, "Write '~ x'"),
        ("interval", {"low": None}, "name of a column"),
        ("hurdle", {"participation": "s ~ x"}, "no left side"),
        ("switching", {"selection": "~ x + z"}, "needs an outcome"),
        ("heckman", {"selection": None}, "is text"),
    ],
)
def test_options_that_a_model_cannot_honour(name, option, message):
    with pytest.raises(ValueError, match=message):
        zoo.build(name, **option)


def test_checked_constructors_keep_their_signatures():
    assert list(inspect.signature(bt.Probit).parameters) == [
        "formula",
        "data",
        "endogenous",
        "first_stage",
        "censored_predictors",
        "group",
        "weights",
        "priors",
    ]
