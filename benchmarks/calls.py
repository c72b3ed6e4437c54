"""The calls that follow a fit, through every model, and a whole analysis."""

import signal
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bayestobit as bt
from benchmarks import peers, workloads
from benchmarks.peers import Rows, figure_of, timed

_LONGEST = 20  # seconds


def _time_is_up(*_):
    raise TimeoutError


def seconds_of(calls: dict[str, Callable], longest: int = _LONGEST) -> dict[str, str]:
    cells = {}
    signal.signal(signal.SIGALRM, _time_is_up)
    for name, call in calls.items():
        signal.alarm(longest)
        try:
            cells[name] = figure_of(timed(call)[0])
        except ValueError:  # the model has no such thing
            cells[name] = "-"
        except TimeoutError:
            cells[name] = f"over {longest}"
        signal.alarm(0)
    return cells


def _every_call(build: Callable, folder: str) -> dict[str, str]:
    cells, results = {}, {}
    for name in ("fit", "mle"):
        seconds, results[name] = timed(
            lambda name=name: build().fit(seed=1) if name == "fit" else build().mle()
        )
        cells[name] = figure_of(seconds)
    fit, point = results.values()
    calls = {
        "effects": fit.marginal_effects,
        "predict": lambda: fit.predict().summary(),
        "decompose": fit.decompose,
        "sensitivity": fit.prior_sensitivity,
        "loo": fit.loo,
        "check": fit.check,
        "tests": point.specification_tests,
        "save and load": lambda: (
            fit.save(Path(folder, "fit.nc")),
            bt.load(Path(folder, "fit.nc")),
        ),
    }
    return cells | seconds_of(calls)


def calls(rows: int) -> Rows:
    data = workloads.mixed(rows, seed=2)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", bt.BayesTobitWarning)
        _every_call(partial(workloads.MODELS["Tobit"], data[:500]), folder)  # imports
        for name, build in workloads.MODELS.items():
            if name != "Panel Heckman" or rows <= 5000:
                yield {"Model": name, **_every_call(partial(build, data), folder)}


def _questions_of(fit: bt.Posterior) -> dict[str, Callable]:
    effects = partial(fit.marginal_effects, variables=["x0", "x1"])
    return {
        "effects": effects,
        "change": partial(effects, change=1),
        "ratio": partial(effects, change=1, measure="ratio"),
        "semi-elasticity": partial(effects, measure="semi-elasticity"),
        "Above": partial(effects, bt.Above(1)),
        "Quantile": partial(effects, bt.Quantile(0.8)),
        "marginal": partial(effects, bt.Quantile(0.8, marginal=True)),
        "intervals": fit.predictive_interval,
        "residuals": fit.residuals,
        "tipping": partial(fit.tipping_point, next(n for n in fit.summary().index if "x1" in n)),
    }


def questions(rows: int = 5000) -> Rows:
    data = workloads.mixed(rows, seed=3)
    with warnings.catch_warnings(action="ignore", category=bt.BayesTobitWarning):
        seconds_of(_questions_of(workloads.MODELS["Tobit"](data[:500]).fit()))  # imports
        for name, build in (workloads.MODELS | workloads.FURTHER).items():
            if name != "Panel Heckman":
                seconds, fit = timed(lambda build=build: build(data).fit(seed=1))
                yield {"Model": name, "fit": figure_of(seconds), **seconds_of(_questions_of(fit))}


def _analyse(data) -> tuple[dict[str, float], bt.Posterior]:
    seconds, fit = timed(lambda: bt.Tobit("y ~ .", data, lower=0).fit(seed=1))
    steps = {
        "effects": lambda: fit.marginal_effects().summary(),
        "sensitivity": fit.prior_sensitivity,
        "loo": fit.loo,
        "check": lambda: fit.check().summary(),
        "report": lambda: str(fit.report()),
    }
    return {"fit": seconds} | {name: timed(step)[0] for name, step in steps.items()}, fit


def analysis() -> Rows:
    _analyse(workloads.tobit(6000, 3, 0.4))  # imports
    for rows, iterations in ((1000, 20_000), (100_000, 3000)):
        data = workloads.tobit(rows, 20, 0.4, seed=4)
        steps, fit = _analyse(data)
        rate = max(peers.rate_in_r("MCMCtobit", data, iterations), peers.nutpie_rate(fit.model, 1))
        theirs, ours = peers.smallest_ess(fit.parameters().draws.values) / rate, sum(steps.values())
        cells = steps | {"All": ours, "The peer's draws alone": theirs}
        yield {
            "Rows x 20": f"{rows:,}",
            **{name: figure_of(seconds) for name, seconds in cells.items()},
            "Ratio": f"{figure_of(theirs / ours)}x",
        }
