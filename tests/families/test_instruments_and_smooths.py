"""A smooth beside endogenous= is refused, with advice that can be followed."""

import re

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt


@pytest.mark.parametrize("smooth", ["s(u)", "s(u, period=4)", "s(u, v)"])
def test_the_terms_advised_in_place_of_a_smooth_are_accepted(smooth):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(0, 4, (200, 3)), columns=["u", "v", "z"])
    data["w"] = data.z + rng.normal(size=200)
    data["y"] = np.maximum(data.w - data.u + rng.normal(size=200), 0)

    with pytest.raises(ValueError, match="endogenous= does not go with") as refusal:
        bt.Tobit(f"y ~ w + {smooth}", data, lower=0, endogenous="w ~ z")
    advised = re.search(r"bs\(.*?\)", str(refusal.value))[0]
    model = bt.Tobit(f"y ~ w + {advised}", data, lower=0, endogenous="w ~ z")

    for key in ("location", *model.family.stages.keys):
        assert sum("bs(u" in name for name in model.family.layout.designs[key].names) == 5
