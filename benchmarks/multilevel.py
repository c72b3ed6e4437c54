"""Multilevel models, smooths and the horseshoe, beside MCMCglmm and nutpie on plain models."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import bayestobit as bt
from benchmarks.peers import nutpie_rate, our_rate, rate_in_r, smallest_ess, timed

SLOPES, NESTED = "y ~ t + x + (1 + t | a)", "y ~ t + x + (1 | a) + (1 | b)"
MAXIMAL = "y ~ t * x + (1 + t * x | a) + (1 + t * x | b)"
MAXIMAL_IN_R = "~us(1 + t * x):a + us(1 + t * x):b"


def simulate(first: int, second: int, kind: str, censored: float = 0.3) -> pd.DataFrame:
    """`first` groups of `second` rows; nested ones have that many classes of ten."""
    rng, rows = np.random.default_rng(1), first * second * (10 if kind == "nested" else 1)
    a = np.arange(rows) // (rows // first)
    b = np.arange(rows) // 10 if kind == "nested" else np.arange(rows) % second
    data = pd.DataFrame(
        {"a": a, "b": b, "t": np.arange(rows) % second / second * 2, "x": rng.standard_normal(rows)}
    )
    u, v, w, e = rng.standard_normal((4, rows))
    if kind == "crossed":
        data["t"] = rng.standard_normal(rows)
    if kind == "smooths":
        data["t"] = rng.uniform(0, 6, rows)
        y = np.sin(1.5 * data.t) + np.tanh(2 * data.x) + 0.7 * e
    else:
        y = 0.4 * data.x - 0.5 * data.t + 0.9 * u[a] + 0.7 * e
        y += (0.6 * v[a] - 0.2 * u[a]) * data.t if kind == "slopes" else 0.5 * w[b]
    return data.assign(y=(y - y.quantile(censored)).clip(0))


def factorial(subjects: int, items: int, cells: int = 1) -> pd.DataFrame:
    """A 2 x 2 experiment. Each subject `a` meets each item `b` in that many of its `cells`."""
    rng = np.random.default_rng(0)
    a, b, turn = np.indices((subjects, items, cells)).reshape(3, -1)
    t, x = np.array(np.divmod((a + b + turn) % 4, 2)) - 0.5
    by_subject = rng.normal(0, [0.8, 0.4, 0.3, 0.2], (subjects, 4))
    by_item = rng.normal(0, [0.5, 0.3, 0.2, 0.2], (items, 4))
    coefficients = np.array([0, 0.5, 0.3, 0.2]) + by_subject[a] + by_item[b]
    y = np.vecdot(coefficients, np.column_stack([np.ones(len(a)), t, x, t * x]))
    y += rng.standard_normal(len(a))
    return pd.DataFrame({"a": a, "b": b, "t": t, "x": x, "y": (y - np.quantile(y, 0.3)).clip(0)})


def sparsely_crossed(levels: int) -> pd.DataFrame:
    """Ten rows for each level of two factors that meet at random."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(levels, size=(2, 10 * levels))
    t, x, e, u, v = rng.standard_normal((5, 10 * levels))
    y = 0.4 * x - 0.5 * t + 0.9 * u[a] + 0.5 * v[b] + 0.7 * e
    return pd.DataFrame({"a": a, "b": b, "t": t, "x": x, "y": (y - np.quantile(y, 0.3)).clip(0)})


def multilevel() -> Iterator[dict[str, str]]:
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(rng.standard_normal((200, 500))).add_prefix("x")
    wide["y"] = (1 + wide.iloc[:, :5].sum(axis=1) + rng.standard_normal(200)).clip(0)
    cases = {
        "Random slopes, 200 x 6": (SLOPES, simulate(200, 6, "slopes"), "~us(1 + t):a"),
        "Nested, 30 x 4 x 10": (NESTED, simulate(30, 4, "nested"), "~a + b"),
        "Crossed, 80 x 48": (NESTED, simulate(80, 48, "crossed"), "~a + b"),
        "Random slopes, 200 x 4, 70% censored": (
            SLOPES,
            simulate(200, 4, "slopes", 0.7),
            "~us(1 + t):a",
        ),
        "Two smooths, 5,000 rows": ("y ~ s(t) + s(x)", simulate(50, 100, "smooths"), ""),
        "Horseshoe, 200 rows x 500": ("y ~ .", wide, ""),
        "Random slopes, 3,000 x 6": (SLOPES, simulate(3000, 6, "slopes"), "~us(1 + t):a"),
        "Crossed, 400 x 100": (NESTED, simulate(400, 100, "crossed"), "~a + b"),
    }
    for name, (formula, data, random) in cases.items():
        priors = {"coefficients": bt.Horseshoe(5)} if data is wide else None

        def build(formula=formula, data=data, priors=priors):
            return bt.Tobit(formula, data, lower=0, priors=priors)

        ours, is_large = our_rate(build, 3), len(data) > 10_000
        theirs = (
            {"MCMCglmm": rate_in_r("MCMCglmm", data, 2000 if is_large else 6000, random)}
            if random
            else {}
        )
        theirs["nutpie"] = nutpie_rate(build(), 1)
        rates = {peer: f"{rate:,.1f}" for peer, rate in theirs.items()}
        yield {
            "Model": name,
            "Ours": f"{ours:,.0f}",
            **rates,
            "Ratio": f"{ours / max(theirs.values()):.0f}x",
        }


def maximal() -> Iterator[dict[str, str]]:
    bt.Tobit(MAXIMAL, factorial(20, 8), lower=0).fit(seed=0)  # so that compiling is not timed
    for items, cells in ((24, 1), (4, 4)):
        data = factorial(40, items, cells)
        build = partial(bt.Tobit, MAXIMAL, data, lower=0)
        ours = our_rate(build, 3)
        theirs = {
            "MCMCglmm": rate_in_r("MCMCglmm", data, 6000, MAXIMAL_IN_R),
            "nutpie": nutpie_rate(build(), 1),
        }
        yield {
            "Subjects x items": f"40 x {items}",
            "Ours": f"{ours:,.0f}",
            **{peer: f"{rate:,.1f}" for peer, rate in theirs.items()},
            "Ratio": f"{ours / max(theirs.values()):.0f}x",
        }


def crossed() -> Iterator[dict[str, str]]:
    bt.Tobit(NESTED, sparsely_crossed(300), lower=0).fit(seed=0)
    for levels in (3000, 30_000):
        data = sparsely_crossed(levels)
        seconds, fit = timed(lambda data=data: bt.Tobit(NESTED, data, lower=0).fit(seed=1))
        yield {
            "Levels": f"{levels:,} x {levels:,}",
            "Rows": f"{len(data):,}",
            "CPU seconds": f"{seconds:.0f}",
            "Effective draws": f"{smallest_ess(fit.parameters().draws.values):,.0f}",
        }
