"""A PyMC model can be sent to another process, which PyMC does with cloudpickle."""

import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytest

from tests import zoo


@pytest.mark.parametrize("other_rows", [False, True])
def test_a_model_with_a_custom_outcome_draws_the_same_after_pickling(other_rows):
    data = zoo.simulate(12, 5) if other_rows else None
    model = zoo.model("panel_tobit").to_pymc(data=data)

    restored = pickle.loads(cloudpickle.dumps(model))

    expected, drawn = (
        pm.draw(m["y"], random_seed=1, mode="FAST_COMPILE") for m in (model, restored)
    )
    np.testing.assert_array_equal(drawn, expected)
