"""Draw a case: its model, keywords, data, formula and priors."""

import numpy as np

import bayestobit as bt
from benchmarks.audit import sources
from benchmarks.audit.case import Case, factor, function, plain, product

MODELS = {
    "Tobit": 34,
    "Linear": 12,
    "Interval": 10,
    "Truncated": 8,
    "Hurdle": 7,
    "Heckman": 11,
    "Switching": 5,
    "Probit": 5,
    "Logit": 4,
    "CLAD": 4,
}
GROUPED = {
    "Tobit": 0.18,
    "Linear": 0.8,
    "Interval": 0.15,
    "Probit": 0.3,
    "Logit": 0.3,
    "Heckman": 0.03,
}
POSTERIORS = 0.22


def _terms(rng, data, names):
    terms, numeric = [], []
    for name in names:
        x, choice = data[name].to_numpy(), rng.random()
        levels = np.unique(x)
        if 2 < len(levels) <= 4 and not (levels % 1).any() and choice < 0.6:
            terms.append(factor(name, [int(level) for level in levels]))
            continue
        numeric.append(name)
        if len(levels) < 8 or choice > 0.35:
            terms.append(plain(name))
            continue
        shapes = [[plain(name), function("I({} ** 2)", name, np.square)]]
        shapes.append([function("asinh({})", name, np.arcsinh)])
        if x.min() > 0:
            shapes += [
                [function("log({})", name, np.log)],
                [function("I(1 / {})", name, np.reciprocal)],
            ]
        if x.min() >= 0:
            shapes.append([function("I({} ** 1.5)", name, lambda x: np.abs(x) ** 1.5)])
        terms += shapes[rng.integers(len(shapes))]
    if len(numeric) > 1 and rng.random() < 0.1:
        terms.append(product(*numeric[:2]))
    return terms


def _censored(rng, data):
    """The outcome's own pile if it has one, or else limits at drawn quantiles."""
    y = data.y
    if (y == y.min()).mean() > 0.08:
        return {"lower": float(y.min())}
    low, high = np.quantile(y, [rng.uniform(0.05, 0.7), rng.uniform(0.8, 0.97)], method="lower")
    kind = rng.random()
    if kind < 0.1:
        data["floor"] = np.where(rng.random(len(y)) < 0.5, low, np.quantile(y, 0.1, method="lower"))
        data["y"] = np.maximum(y, data.floor)
        return {"lower": "floor"}
    limits = (
        {"upper": high}
        if kind < 0.2
        else {"lower": low, "upper": high}
        if kind < 0.4
        else {"lower": low}
    )
    data["y"] = y.clip(limits.get("lower"), limits.get("upper"))
    return {side: float(value) for side, value in limits.items()}


def _bracketed(rng, data):
    y = data.y.to_numpy()
    if rng.random() < 0.25:  # only whether the value lies below a dose is seen
        dose = np.median(y) + np.std(y) * rng.uniform(0.2, 1) * rng.standard_normal(len(y))
        data["low"], data["high"] = (
            np.where(y < dose, np.nan, dose),
            np.where(y < dose, dose, np.nan),
        )
    else:
        cuts = np.unique(np.quantile(y, np.sort(rng.uniform(0.05, 0.95, rng.integers(2, 8)))))
        ends, place = np.array([np.nan, *cuts, np.nan]), np.searchsorted(cuts, y)
        exact = rng.random(len(y)) < rng.choice([0, 0.3])
        data["low"], data["high"] = (np.where(exact, y, ends[place + i]) for i in (0, 1))
    return {"low": "low", "high": "high"}


def _selected(rng, case, last):
    """Selection by the last column, and in part by the outcome itself."""
    data = case.data
    scores = (data[["y", last]].rank() / len(data) - 0.5) * 3.5
    index = scores @ [rng.normal(0, 0.8), rng.uniform(0, 1.2)] + rng.standard_normal(len(data))
    index -= np.quantile(index, rng.uniform(0.2, 0.6))
    if "group" not in case.options and rng.random() < 0.2:
        data["s"], case.options["selection_lower"] = index.clip(0), 0
    else:
        data["s"] = (index > 0) * 1
    if case.model == "Heckman":
        data["y"] = data.y.where(index > 0)


def _user_priors(rng, case):
    """Some far from the data and narrow, some mild."""
    slopes = [t.text for t in case.terms if t.variables == (t.text,)]
    if not slopes or case.model in ("Switching", "CLAD"):
        return None
    name, y = slopes[0], case.data.y
    spread = 1.0 if case.model in ("Probit", "Logit") else float(y.std())
    unit = spread / float(case.data[name].std())
    width, centre = unit * 10 ** rng.uniform(-1.7, 0), unit * rng.choice([0, 0, rng.normal()])
    options = [
        {name: ("Normal", {"mu": centre, "sigma": width})},
        {name: ("Normal", {"mu": centre, "sigma": width})},
        {name: ("StudentT", {"nu": 3, "mu": centre, "sigma": width / 3})},
        {name: ("Cauchy", {"alpha": centre, "beta": width / 10})},
        {name: ("Laplace", {"mu": centre, "b": width / 3})},
        {name: ("HalfNormal", {"sigma": width})},
    ]
    if case.model not in ("Probit", "Logit") and not case.scale:
        options.append(
            {"sigma": ("LogNormal", {"mu": np.log(spread) + rng.normal(0, 2), "sigma": 0.3})}
        )
    return options[rng.integers(len(options))]


def _enlarged(rng, data, rows):
    """Copies of the rows and their groups, in which the outcome is a little blurred."""
    copies = np.arange(rows) // len(data)
    data = data.iloc[np.arange(rows) % len(data)].reset_index(drop=True)
    if "id" in data:
        data["id"] += copies * (data.id.max() + 1)
    blur = 0.1 * data.y.std() * np.abs(rng.standard_normal(rows))
    return data.assign(y=data.y + blur * (data.y > data.y.min()))


def draw(seed, number, large=0):
    """With `large`, a posterior on that many rows; real ones are resampled to reach it."""
    rng = np.random.default_rng([seed, number])
    shares = np.array(list(MODELS.values()))
    model = str(rng.choice(list(MODELS), p=shares / shares.sum()))
    method = "fit" if rng.random() < POSTERIORS or large else "mle"
    grouped = rng.random() < GROUPED.get(model, 0)
    errors = str(rng.choice(["normal", "t", "logistic"], p=[0.5, 0.38, 0.12]))
    has_errors = model in ("Tobit", "Truncated", "Interval")
    # The judge's integrals are slow, so groups get fewer rows.
    slow = grouped and model != "Linear"
    rows = int(
        rng.integers(40, 90 if slow else 160 if method == "fit" else 700 if grouped else 400)
    )
    if method == "mle" and not grouped and rng.random() < 0.015:
        rows = 5000
    source, data = (sources.real if rng.random() < 0.55 else sources.simulated)(
        rng, large or rows, grouped
    )
    if len(data) < large:
        data = _enlarged(rng, data, large)
    names = [name for name in data if name.startswith("x") and data[name].nunique() > 1]
    if not names:
        return draw(seed + 2**32, number, large)
    most = 2 if slow or method == "fit" else 3
    used = names[: rng.integers(1, min(max(len(names) - 1, 1), most) + 1)]
    case = Case(source, model, data, _terms(rng, data, used), method)
    options, y = case.options, data.y
    if grouped:
        options["group"] = "id"
    elif rng.random() < 0.1:
        data["w"], options["weights"] = rng.integers(1, 5, len(data)), bt.Frequencies("w")
    if has_errors and errors != "normal":
        options["errors"] = errors
    if has_errors and rng.random() < 0.35:
        case.scale = _terms(rng, data, [rng.choice(names[:3])])[:1]
    if model in ("Tobit", "CLAD"):
        options |= _censored(rng, data)
        options |= {"quantile": float(rng.choice([0.5, 0.75]))} if model == "CLAD" else {}
    elif model == "Interval":
        options |= _bracketed(rng, data)
    elif model == "Truncated":
        options["lower"] = float(np.quantile(y, rng.uniform(0, 0.4)))
        case.data = data[y > options["lower"]].reset_index(drop=True)
    elif model == "Hurdle":
        options["lower"] = float(np.quantile(y, rng.uniform(0.1, 0.6), method="lower"))
        options["amount"] = str(rng.choice(["truncated", "lognormal", "gamma"]))
        data["y"], case.second = y.clip(options["lower"]), _terms(rng, data, names[:2])
    elif model in ("Probit", "Logit"):
        data["y"] = (y > np.quantile(y, rng.uniform(0.1, 0.9))) * 1
    elif model in ("Heckman", "Switching"):
        _selected(rng, case, names[-1])
        case.second = [plain(name) for name in dict.fromkeys([names[0], names[-1]])]
        if (
            method == "mle"
            and not grouped
            and "selection_lower" not in options
            and rng.random() < 0.1
        ):
            case.method = "two-step"
    if method == "fit":
        choice = rng.random()
        case.priors = "flat" if choice < 0.08 else _user_priors(rng, case) if choice < 0.4 else None
    return case
