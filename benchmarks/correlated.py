"""Correlated errors, beside MCMCglmm and nutpie."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import bayestobit as bt
from benchmarks.peers import Rows, figure_of, median_seconds, nutpie_rate, our_rate, rate_in_r

VISITS = "y ~ arm * C(visit) + x + us(visit | id)"
SERIES = "y ~ x + ar1(t)"


def trial(units: int, censored: float, visits: int = 6) -> pd.DataFrame:
    """Correlations fall from 0.76 to 0.45, SDs grow, and 5% drop out at each visit."""
    rng = np.random.default_rng(1)
    ids, visit = np.indices((units, visits)).reshape(2, -1)
    lags = np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    errors = rng.multivariate_normal(np.zeros(visits), 0.4 + 0.6 * 0.6**lags, units).ravel()
    data = pd.DataFrame({"id": ids, "visit": visit, "arm": ids % 2})
    data["x"] = rng.standard_normal(units)[ids]
    y = 0.4 * data.x - 0.06 * visit * (1 + data.arm) + (1 + 0.5 * visit / visits) * errors
    data["y"] = (y - y.quantile(censored)).clip(0)
    return data[visit < rng.geometric(0.05, units)[ids]]


def analytes(rows: int, count: int) -> pd.DataFrame:
    """Two common factors, and 15% to 45% non-detects."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal(rows)
    y = rng.standard_normal((rows, 2)) @ rng.uniform(0.2, 0.9, (2, count))
    y += 0.4 * x[:, None] + 0.7 * rng.standard_normal((rows, count))
    limits = np.diag(np.quantile(y, np.linspace(0.15, 0.45, count), axis=0))
    return pd.DataFrame((y - limits).clip(0)).add_prefix("y").assign(x=x)


def series(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    x, noise = rng.standard_normal((2, rows))
    y = 0.4 * x + signal.lfilter([1], [1, -0.7], noise)
    return pd.DataFrame({"t": np.arange(rows), "x": x, "y": (y - np.quantile(y, 0.3)).clip(0)})


def joint(data: pd.DataFrame) -> bt.Joint:
    return bt.Joint({name: bt.Tobit(f"{name} ~ x", data, lower=0) for name in data if name != "x"})


def correlated() -> Rows:
    visits = partial(bt.Tobit, VISITS, lower=0)
    cases = {
        "`us()`, 200 x 6, 30% censored": (visits, trial(200, 0.3), "visits"),
        "`us()`, 200 x 6, 60% censored": (visits, trial(200, 0.6), "visits"),
        "`us()`, 3,000 x 6, 30% censored": (visits, trial(3000, 0.3), "visits"),
        "`Joint`, 1,000 rows x 10": (joint, analytes(1000, 10), "outcomes"),
        "`ar1()`, 1,000 rows": (partial(bt.Tobit, SERIES, lower=0), series(1000), ""),
    }
    for name, (model, data, method) in cases.items():
        build = partial(model, data)
        build().fit(seed=0)  # so that compiling is not timed
        ours = our_rate(build, 3)
        theirs = {"nutpie": nutpie_rate(build(), 1)} if len(data) < 5000 else {}
        if method:
            theirs["MCMCglmm"] = rate_in_r(method, data, 6000 if len(data) < 5000 else 3000)
        yield {
            "Model": name,
            "Ours": f"{ours:,.0f}",
            **{peer: figure_of(rate) for peer, rate in theirs.items()},
            "Ratio": f"{ours / max(theirs.values()):.0f}x",
        }


def correlated_seconds() -> Rows:
    cases = {
        "`us()`, 200 x 6, 30% censored": (VISITS, trial(200, 0.3)),
        "`us()`, 300 x 20, 30% censored": (VISITS, trial(300, 0.3, 20)),
        "`ar1()`, 1,000 rows": (SERIES, series(1000)),
        "`ar1()`, 10,000 rows": (SERIES, series(10_000)),
    }
    for name, (formula, data) in cases.items():
        build = partial(bt.Tobit, formula, data, lower=0)
        repeats = 3 if len(data) < 2000 else 1
        calls = {"`fit()`": lambda b=build: b().fit(seed=1), "`mle()`": lambda b=build: b().mle()}
        seconds = {key: figure_of(median_seconds(call, repeats)) for key, call in calls.items()}
        yield {"Model": name, **seconds}
