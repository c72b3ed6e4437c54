"""The two-step method refuses a block in words about that block."""

import pytest

import bayestobit as bt
from tests import zoo


def refusal(terms):
    model = bt.Heckman(f"wage ~ x + {terms}", zoo.simulate(), "s ~ x + z")
    with pytest.raises(ValueError, match="The two-step method has no") as raised:
        model.mle(method="two-step")
    return str(raised.value)


def test_a_smooth_is_refused_without_talk_of_groups():
    message = refusal("s(v)")
    assert "penalised splines" in message
    assert "group" not in message
    assert "cluster" not in message


def test_a_grouped_term_is_named_and_clusters_are_offered():
    message = refusal("(1 | school)")
    assert "random intercept by school" in message
    assert "cluster='school'" in message
