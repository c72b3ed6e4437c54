"""Each cluster's corrected likelihood over a wide posterior with few detects, against grids."""

import numpy as np
import pandas as pd

import bayestobit as bt
from tests.likelihood.test_heavy_censoring import CLINICS, PATIENTS, nested_integral, outcomes


def test_each_clinic_has_the_value_of_its_integral():
    y = outcomes()
    rows = np.arange(y.size)
    # The clinics' order is the opposite of their patients'.
    clinics = CLINICS - rows // (2 * PATIENTS)
    data = pd.DataFrame({"y": y.ravel(), "patient": rows // 2, "clinic": clinics})
    family = bt.Tobit("y ~ 1 + (1 | patient) + (1 | clinic)", data, lower=0).family
    noise = np.random.default_rng(0).standard_normal((200, 4))
    natural = np.array([-4, 1.5, 2.8, 0.6]) * np.exp(noise * [0.2, 0.15, 0.15, 0.8])
    points = family.layout.points(family.layout.from_natural(natural))

    values = family.likelihood.accurate_at(points).pointwise_for(np.arange(CLINICS), points[:8])

    expected = [[nested_integral([one], *draw) for draw in natural[:8]] for one in y[::-1]]
    np.testing.assert_allclose(values, expected, atol=0.03)
    assert abs(np.mean(values - expected)) < 0.01
