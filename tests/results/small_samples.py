"""Small data sets, on which R's answers in the tests beside this file were computed."""

import numpy as np
import pandas as pd


def imputations():
    rng = np.random.default_rng(0)
    x, e = rng.standard_normal((2, 30))
    return [
        pd.DataFrame({"x": x + rng.standard_normal(30) * (np.arange(30) < 3), "y": x + e})
        for _ in range(5)
    ]


def stratified():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"psu": np.arange(240) // 10, "x": rng.standard_normal(240)})
    data["stratum"] = data.psu // 6
    data["population"] = np.array([10, 40, 900, 6])[data.stratum]
    data["y"] = (
        data.x + 3 * data.stratum + rng.standard_normal(24)[data.psu] + rng.standard_normal(240)
    )
    return data.assign(w=rng.uniform(1, 3, 240))
