"""The table that chooses the sampler."""

import numpy as np
import pytest

import bayestobit as bt
from bayestobit.sampling.choose import candidates
from tests import zoo

HORSESHOE = {"priors": {"coefficients": bt.Horseshoe(1)}}
PYMC_ONLY = {"priors": {"x": bt.Prior("Logistic", mu=0, s=1)}}
MANY_T = {
    "formula": "y ~ x + C(item)",
    "priors": {"coefficients": bt.Prior("Cauchy", alpha=0, beta=0.01)},
}


@pytest.mark.parametrize(
    ("name", "keywords", "expected"),
    [
        ("tobit", {}, "independence"),
        ("panel_heckman", {}, "independence"),
        ("panel_tobit", {"formula": "grouped_y ~ x + (1 | id)", "group": None}, "independence"),
        ("slopes", {}, "latent"),
        ("panel_hurdle", {}, "latent"),
        ("slopes", {"formula": "sloped ~ x + (1 + v + x | id)"}, "Gibbs"),
        ("tobit", HORSESHOE, "Gibbs"),
        ("slopes", HORSESHOE, "Gibbs"),
        ("heckman", HORSESHOE, "Gibbs"),
        ("tobit", MANY_T, "Gibbs"),
        ("panel_logit", HORSESHOE, "NUTS"),
        ("tobit", PYMC_ONLY, "NUTS"),
    ],
)
def test_the_first_choice(name, keywords, expected):
    target = zoo.build(name, **keywords)._target
    assert candidates(target)[0].name == expected


def test_the_keyword_is_only_a_spelling():
    keyword = zoo.fit("panel_tobit")
    formula = f"grouped_y ~ {zoo.TERMS} + (1 | id)"
    term = zoo.build("panel_tobit", formula=formula, group=None).fit(seed=1)
    np.testing.assert_array_equal(term.parameters().draws, keyword.parameters().draws)
    np.testing.assert_array_equal(term.group_effects().draws, keyword.group_effects().draws)
    assert set(keyword.summary().index) - set(term.summary().index) == {"sigma_group"}
