"""The slowest models and calls that we know."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial

import bayestobit as bt
from benchmarks import workloads
from benchmarks.calls import seconds_of
from benchmarks.correlated import VISITS, analytes, joint, trial
from benchmarks.multilevel import NESTED, SLOPES, simulate, sparsely_crossed
from benchmarks.peers import Rows

_LONGEST = 30  # seconds
_SELECT = "grouped_s ~ x0 + x1 + z"


def _cases() -> Iterator[tuple[str, bt.Tobit, list[str]]]:
    tobit = partial(bt.Tobit, lower=0)
    yield "Random slopes, 100,000 groups of 5", tobit(SLOPES, simulate(100_000, 5, "slopes")), []
    yield (
        "Random slopes, 3,000 groups of 6",
        tobit(SLOPES, simulate(3000, 6, "slopes")),
        ["loo()", "prior_sensitivity()"],
    )
    yield (
        "Nested factors, 1,200 rows, 95% censored",
        tobit(NESTED, simulate(30, 4, "nested", 0.95)),
        ["loo()"],
    )
    yield (
        "1,000 by 1,000 levels, crossed at random",
        tobit(NESTED, sparsely_crossed(1000)),
        ["mle()"],
    )
    yield (
        "One random intercept, 10,000 groups of 8",
        workloads.MODELS["Panel Tobit"](workloads.mixed(80_000)),
        ['marginal_effects(groups="known")'],
    )

    data = workloads.mixed(1440).assign(site=lambda d: d.id // 3)
    yield (
        "`Heckman` with `group=`, 30 groups of 8",
        bt.Heckman("grouped_wage ~ x0 + x1", data[:240], _SELECT, group="id"),
        ["mle()"],
    )
    nested = "grouped_wage ~ x0 + x1 + (1 | site/id)"
    yield (
        "`Heckman` with nested factors in a survey, 1,440 rows",
        bt.Heckman(nested, data, _SELECT, weights=bt.Survey(cluster="site")),
        [],
    )
    labelled = "amount ~ x0 + x1 + (1 | p | id)"
    data = workloads.mixed(20_000)
    data["amount"] = data.grouped_s * abs(2 + data.grouped)
    yield (
        "A gamma `Hurdle` with groups in both parts, 20,000 rows",
        bt.Hurdle(labelled, data, amount="gamma"),
        ["mle()"],
    )

    visits = trial(200, 0.5)
    yield "A probit with `us()`, 200 x 6", bt.Probit(VISITS, visits.assign(y=visits.y > 0)), []
    yield "`us()`, 300 x 20", tobit(VISITS, trial(300, 0.3, 20)), ["loo()"]
    yield "`Joint`, 1,000 rows x 20", joint(analytes(1000, 20)), ["loo()", "mle()"]


def _calls(model: bt.Tobit) -> dict[str, Callable]:
    fit = cache(lambda: model.fit(seed=1))
    return {
        "fit()": fit,
        "mle()": model.mle,
        "loo()": lambda: fit().loo(),
        "prior_sensitivity()": lambda: fit().prior_sensitivity(),
        'marginal_effects(groups="known")': lambda: fit().marginal_effects(groups="known"),
    }


def slow() -> Rows:
    with warnings.catch_warnings(action="ignore", category=bt.BayesTobitWarning):
        for name, model, others in _cases():
            calls = _calls(model)
            cells = seconds_of({call: calls[call] for call in ["fit()", *others]}, _LONGEST)
            others = [f"`{call}` {cells[call]}" for call in others]
            yield {"Model": name, "`fit()`": cells["fit()"], "Other calls": "; ".join(others)}
