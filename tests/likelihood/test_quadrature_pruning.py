"""Wholly censored groups whose integrand is a normal density times a near step."""

import numpy as np
import pandas as pd
from scipy import special

import bayestobit as bt
from bayestobit.numerics.quadrature import LEVEL_COUNTS


def test_a_stretched_rule_is_exact_near_its_anchor_and_far_from_it():
    data = pd.DataFrame({"y": [0, 1.0, 1.2, 3.0, 3.1], "g": [0, 1, 1, 2, 2]})
    family = bt.Tobit("y ~ 1 + (1 | g)", data, lower=0).family
    sigma = 0.2
    # The anchor is at the first. At the last, the group's mass lies beyond the nodes that suit it.
    intercepts = np.array([-3.0, -1.0, 0.0, 1.0, 10.0])
    natural = np.column_stack([intercepts, np.full(5, sigma), np.ones(5)])
    points = family.layout.points(family.layout.from_natural(natural))
    tuned = family.likelihood.tuned(points[:1], 1e-8)
    finest = tuned.with_rules(np.full(3, LEVEL_COUNTS[1] - 1))

    values = [finest.pointwise_for(np.array([0]), point[None])[0, 0] for point in points]

    expected = special.log_ndtr(-intercepts / np.hypot(sigma, 1))
    np.testing.assert_allclose(values, expected, atol=1e-8, rtol=0)
