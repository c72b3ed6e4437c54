"""One simulated data set, and every model and combination of keywords on it."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import bayestobit as bt
from bayestobit.sampling.run import Run


def simulate(rows=300, seed=0, group_size=6):
    rng = np.random.default_rng(seed)
    x, z, v, u, e, e0, noise = rng.standard_normal((7, rows))
    kind = rng.choice(["a", "b", "c"], rows)
    ids = rng.permutation(np.arange(rows) // group_size)
    a, b = rng.standard_normal((2, ids.max() + 1))[:, ids]
    mean = 0.4 + 0.8 * x + 0.5 * (kind == "b")
    latent, grouped = mean + e, mean + e + 0.9 * b
    heavy = mean + np.exp(0.25 * z) * rng.standard_t(5, rows)
    index, error = 0.3 + 0.5 * x + z + u, 0.5 * u + np.sqrt(0.75) * e
    floor = np.where(rng.random(rows) < 0.2, np.nan, rng.choice([0.0, -0.5], rows))
    ceiling = np.where(rng.random(rows) < 0.3, np.inf, rng.choice([1.5, 2.0], rows))
    data = pd.DataFrame({"x": x, "z": z, "v": v, "kind": kind, "id": ids})
    data = data.assign(
        w=rng.integers(1, 4, rows),
        floor=floor,
        ceiling=ceiling,
        latent=latent,
        y=latent.clip(0),
        top=latent.clip(None, 1.5),
        both=np.fmax(latent, floor).clip(None, ceiling),
        heavy=heavy.clip(0, 2.5),
        heavy_latent=heavy,
        level=np.exp(latent).clip(1),
        yes=(latent > 0).astype(int),
        amount=np.where(index > 0, np.exp(0.5 * mean + 0.4 * noise), 0),
        cragg=np.where(
            index > 0, stats.truncnorm.ppf(stats.norm.cdf(noise), -mean, np.inf, mean), 0
        ),
        s=(index > 0).astype(int),
        hours=index.clip(0),
        wage=np.where(index > 0, mean + error, np.nan),
        either=np.where(index > 0, 1 + mean + error, 0.5 * x - 0.3 * u + e0),
        grouped=grouped,
        grouped_y=grouped.clip(0),
        grouped_heavy=(heavy + 0.9 * b).clip(0),
        grouped_yes=(grouped > 0).astype(int),
        grouped_s=(index + 0.7 * a > 0).astype(int),
        grouped_wage=mean + error + 0.4 * a + 0.7 * b,
    )
    for prefix, values in (("", latent), ("grouped_", grouped)):
        low, exact = np.floor(values), rng.random(rows) < 0.2
        data[prefix + "low"] = np.where(
            exact, values, np.where(low < -1, np.nan, low.clip(None, 2))
        )
        data[prefix + "high"] = np.where(
            exact, values, np.where(low >= 2, np.nan, (low + 1).clip(-1))
        )
    item, (slope, by_item) = rng.integers(0, 25, rows), rng.standard_normal((2, rows + 25))
    return data.assign(
        item=item,
        dose=index,
        dosed=(mean + 0.3 * index + error).clip(0),
        treated=(mean + 0.6 * (index > 0) + error).clip(0),
        school=ids // 3,
        sloped=(grouped + (0.3 * b + 0.6 * slope[ids]) * v).clip(0),
        crossed=(grouped + 0.7 * by_item[item]).clip(0),
        curved=(latent + np.sin(2 * v)).clip(0),
        grouped_amount=np.where(index + 0.9 * a > 0, np.exp(0.5 * mean + 0.4 * noise + 0.5 * b), 0),
    )


TERMS, COUNTS = "x + kind", bt.Frequencies("w")
# name: (class, keywords, the rows to keep)
MODELS = {
    "tobit": ("Tobit", {"formula": "y ~ x + I(x**2) + kind*v", "lower": 0}),
    "tobit_upper": ("Tobit", {"formula": f"top ~ {TERMS}", "upper": 1.5, "weights": COUNTS}),
    "tobit_row_limits": (
        "Tobit",
        {"formula": f"both ~ {TERMS}", "lower": "floor", "upper": "ceiling"},
    ),
    "tobit_logged": ("Tobit", {"formula": f"log(level) ~ {TERMS}", "lower": 0}),
    "tobit_scale": ("Tobit", {"formula": f"y ~ {TERMS}", "lower": 0, "scale": "~ x + z"}),
    "tobit_logistic": (
        "Tobit",
        {"formula": f"both ~ {TERMS}", "lower": "floor", "upper": "ceiling", "errors": "logistic"},
    ),
    "tobit_everything": (
        "Tobit",
        {
            "formula": f"heavy ~ {TERMS}",
            "lower": 0,
            "upper": 2.5,
            "scale": "~ z",
            "errors": "t",
            "weights": COUNTS,
        },
    ),
    "truncated": ("Truncated", {"formula": f"latent ~ {TERMS}", "lower": -0.5}, "latent > -0.5"),
    "truncated_t": (
        "Truncated",
        {
            "formula": f"heavy_latent ~ {TERMS}",
            "lower": -2,
            "upper": 4,
            "errors": "t",
            "scale": "~ z",
            "weights": COUNTS,
        },
        "-2 < heavy_latent < 4",
    ),
    "interval": ("Interval", {"formula": f"~ {TERMS}", "low": "low", "high": "high"}),
    "interval_logistic": (
        "Interval",
        {
            "formula": f"~ {TERMS}",
            "low": "low",
            "high": "high",
            "errors": "logistic",
            "scale": "~ z",
            "weights": COUNTS,
        },
    ),
    "hurdle": ("Hurdle", {"formula": f"cragg ~ {TERMS}"}),
    "hurdle_lognormal": (
        "Hurdle",
        {
            "formula": f"amount ~ {TERMS}",
            "participation": "~ x + z",
            "amount": "lognormal",
            "weights": COUNTS,
        },
    ),
    "hurdle_gamma": ("Hurdle", {"formula": f"amount ~ {TERMS}", "amount": "gamma"}),
    "probit": ("Probit", {"formula": f"yes ~ {TERMS}"}),
    "logit": ("Logit", {"formula": f"yes ~ {TERMS}", "weights": COUNTS}),
    "linear": ("Linear", {"formula": f"latent ~ {TERMS}"}),
    "heckman": ("Heckman", {"formula": f"wage ~ {TERMS}", "selection": "s ~ x + z"}),
    "type_3": (
        "Heckman",
        {
            "formula": f"wage ~ {TERMS}",
            "selection": "hours ~ x + z",
            "selection_lower": 0,
            "weights": COUNTS,
        },
    ),
    "switching": (
        "Switching",
        {"formula0": "either ~ x", "formula1": f"either ~ {TERMS}", "selection": "s ~ x + z"},
    ),
    "type_4": (
        "Switching",
        {
            "formula0": "either ~ x",
            "formula1": f"either ~ {TERMS}",
            "selection": "hours ~ x + z",
            "selection_lower": 0,
        },
    ),
    "panel_tobit": ("Tobit", {"formula": f"grouped_y ~ {TERMS}", "lower": 0, "group": "id"}),
    "panel_everything": (
        "Tobit",
        {"formula": "grouped_heavy ~ x", "lower": 0, "group": "id", "scale": "~ z", "errors": "t"},
    ),
    "panel_interval": (
        "Interval",
        {"formula": f"~ {TERMS}", "low": "grouped_low", "high": "grouped_high", "group": "id"},
    ),
    "panel_probit": ("Probit", {"formula": f"grouped_yes ~ {TERMS}", "group": "id"}),
    "panel_logit": ("Logit", {"formula": f"grouped_yes ~ {TERMS}", "group": "id"}),
    "panel_linear": ("Linear", {"formula": f"grouped ~ {TERMS}", "group": "id", "weights": COUNTS}),
    "panel_heckman": (
        "Heckman",
        {"formula": "grouped_wage ~ x", "selection": "grouped_s ~ x + z", "group": "id"},
    ),
    "instrumented": (
        "Tobit",
        {"formula": "dosed ~ x + dose", "lower": 0, "endogenous": "dose ~ z"},
    ),
    "instrumented_binary": (
        "Tobit",
        {"formula": "treated ~ x + s", "lower": 0, "endogenous": "s ~ z"},
    ),
    "slopes": ("Tobit", {"formula": "sloped ~ x + v + (1 + v | id)", "lower": 0}),
    "crossed": ("Tobit", {"formula": "crossed ~ x + (1 | id) + (1 | item)", "lower": 0}),
    "smooth": ("Tobit", {"formula": "curved ~ x + s(v)", "lower": 0}),
    "panel_hurdle": (
        "Hurdle",
        {
            "formula": "grouped_amount ~ x + (1 | id)",
            "participation": "~ x + z + (1 | id)",
            "amount": "lognormal",
        },
    ),
}


# A working likelihood can neither simulate data nor be calibrated.
EVERY_MODEL = MODELS | {"clad": ("CLAD", {"formula": f"y ~ {TERMS}", "lower": 0, "quantile": 0.6})}

# With instruments, other rows have other errors, so differences of predictions are no effects.
EXOGENOUS = [name for name in EVERY_MODEL if "instrumented" not in name]

# One of each family and each kind of block, for checks that are too dear for all.
KINDS = [
    "tobit_row_limits",
    "tobit_scale",
    "truncated",
    "interval_logistic",
    "hurdle",
    "hurdle_gamma",
    "logit",
    "linear",
    "type_3",
    "switching",
    "panel_probit",
    "panel_heckman",
    "instrumented",
    "slopes",
    "crossed",
    "smooth",
]


def build(name, data=None, **more):
    kind, keywords, *rows = EVERY_MODEL[name]
    data = simulate() if data is None else data
    return getattr(bt, kind)(data=data.query(*rows) if rows else data, **keywords | more)


model = cache(build)


@cache
def fit(name):
    with warnings.catch_warnings(action="ignore", category=bt.PriorWarning):  # of t errors' nu
        return model(name).fit(seed=1)


@cache
def unadjusted_fit(name):
    """The posterior of the likelihood itself, where the default has the sandwich's spread."""
    return model(name).fit(seed=1, cov="observed") if "gamma" in name else fit(name)


@cache
def mle(name):
    return model(name).mle()


def somewhere(name, seed=0):
    """A point about two standard errors from the MLE."""
    delta = mle(name).uncertainty
    step = delta.root @ np.random.default_rng(seed).standard_normal(delta.root.shape[1])
    return model(name).family.layout.points(delta.estimate + step)[: model(name).family.layout.size]


@cache
def short_fit(name):
    """The first 150 draws of each chain, for work that is done at every draw and row."""
    whole = unadjusted_fit(name)
    tree = whole._tree.isel(draw=slice(150), missing_dims="ignore")
    return bt.Posterior(
        whole.model, Run.of_tree(whole.family, tree, whole.facts), whole.settings, []
    )
