"""The peers, and the clocks and effective sample sizes by which all are measured."""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import bayestobit as bt
from bayestobit.pymc.idata import from_tree

type Rows = Iterator[dict[str, str]]


def figure_of(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def timed[T](
    call: Callable[[], T], clock: Callable[[], float] = time.process_time
) -> tuple[float, T]:
    start = clock()
    result = call()
    return clock() - start, result


def median_seconds(
    call: Callable[[], object], repeats: int, clock: Callable[[], float] = time.process_time
) -> float:
    return float(np.median([timed(call, clock)[0] for _ in range(repeats)]))


def smallest_ess(draws: np.ndarray) -> float:
    """Of chains x draws x parameters."""
    return float(array_stats.ess(draws, chain_axis=0, draw_axis=1).min())


def our_rate(build: Callable[[], bt.Tobit], repeats: int) -> float:
    """The median over seeds of ESS per CPU second, for building the model and fitting it."""
    rates = []
    for seed in range(repeats):
        seconds, fit = timed(lambda seed=seed: build().fit(seed=seed))
        rates.append(smallest_ess(fit.parameters().draws.values) / seconds)
    return float(np.median(rates))


def nutpie_rate(model: bt.Tobit, chains: int) -> float:
    """nutpie with its own defaults on `to_pymc()`; tuning counts, and compiling does not."""
    import nutpie

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compiled = nutpie.compile_pymc_model(model.to_pymc())
        seconds, idata = timed(
            lambda: nutpie.sample(
                compiled, chains=chains, cores=1, seed=1, progress_bar=False, save_warmup=False
            )
        )
    return smallest_ess(from_tree(model.family.layout, idata)) / seconds


def _in_r(method: str, data: pd.DataFrame, count: int, folder: str, *more: str) -> float:
    data.to_csv(Path(folder, "data.csv"), index=False)
    script = Path(__file__).with_name("peers.R").resolve()
    command = ["Rscript", script, method, "data.csv", str(count), "draws.csv", *more]
    return float(subprocess.check_output(command, cwd=folder))


def rate_in_r(method: str, data: pd.DataFrame, iterations: int, *more: str) -> float:
    """That of one of the samplers in `peers.R`."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = _in_r(method, data, iterations, folder, *more)
        return smallest_ess(pd.read_csv(Path(folder, "draws.csv")).to_numpy()[None]) / seconds


def survreg_seconds(data: pd.DataFrame, repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return _in_r("survreg", data, repeats, folder)


def econometricsmodels_seconds(data: pd.DataFrame, repeats: int) -> float:
    import econometricsmodels
    import polars

    frame, columns = polars.from_pandas(data), list(data.columns.drop("y"))
    return median_seconds(lambda: econometricsmodels.Tobit(frame, y="y", x=columns).fit(), repeats)
