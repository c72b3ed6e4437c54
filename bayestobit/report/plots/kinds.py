"""Each kind of `Result.plot`: which numbers it needs, and which drawing shows them."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose
from bayestobit.estimands import curves
from bayestobit.estimands.populations import discrete_levels
from bayestobit.estimands.predictions import Predictions
from bayestobit.estimands.which import Above, Names, Which, resolve
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.description import model_title
from bayestobit.families.family import Family
from bayestobit.numerics.seeds import Seed
from bayestobit.report.markup import capital
from bayestobit.report.plots import data as data_plots
from bayestobit.report.plots import estimates as estimate_plots
from bayestobit.report.plots import figures
from bayestobit.report.plots.diagnostics import plot_qq, plot_residuals
from bayestobit.report.plots.figures import GREY, plain

if TYPE_CHECKING:
    from bayestobit.results.result import Result

_GRID_POINTS = 41
_CURVE_DRAWS = 1_000  # a band needs no more, and each costs a pass over the rows
_MAX_LEVELS = 60

type Settings = Mapping[str, Any] | None


def plot(result: Result, kind: str, ax: Any, options: dict[str, Any]) -> Any:
    draw = _KINDS[choose("kind of plot", kind, _KINDS)]
    known = list(inspect.signature(draw).parameters)[2:]
    if known[-1:] == ["options"]:  # those of the question that it draws
        question = result.decompose if kind == "decomposition" else result.marginal_effects
        known = [*dict.fromkeys([*known[:-1], *inspect.signature(question).parameters])]
    if extra := [name for name in options if name not in known]:
        takes = ", ".join(f"{name}=" for name in ("ax", *known))
        raise ValueError(f"plot({kind!r}) has no option {extra[0]}=. It takes {takes}.")
    return draw(result, ax, **options)


def _variable(family: Family, name: str | None, keyword: str = "variable") -> str:
    names = family.sample.variables
    if name is None and len(names) != 1:
        if not names:
            raise ValueError('The model has no variable to plot against. Try plot("outcome").')
        raise ValueError(f"Say which variable to plot, as in {keyword}={names[0]!r}.")
    return names[0] if name is None else choose(keyword, name, names)


def _sweep(family: Family, variable: str, at: Settings) -> tuple[dict[str, Any], list[Any] | None]:
    """`at` with the variable's values first, and its levels if it is discrete."""
    if not isinstance(at, Mapping | None):
        raise ValueError(f'Here at= must give values by name, as in {{"age": 30}}, not {at!r}.')
    at, values = dict(at or {}), family.sample.frame[variable]
    if (levels := discrete_levels(family).get(variable)) is not None:
        levels = list(np.atleast_1d(np.array(at.get(variable, levels), dtype=object)))
        if len(levels) > _MAX_LEVELS:
            raise ValueError(f"{variable!r} has {len(levels):,} levels. Choose some with at=.")
        return {variable: levels} | at, levels
    grid = np.linspace(*data_plots.bulk(values.dropna().to_numpy(float)), _GRID_POINTS)
    return {variable: grid} | at, None


def _count_series(family: Family, at: dict[str, Any], by: Names) -> int:
    """How many curves the fixed values and groups make. Too many are refused before the work."""
    count = math.prod(np.size(values) for values in list(at.values())[1:])
    if names := [by] if isinstance(by, str) else list(by or []):
        groups = pd.DataFrame({name: family.sample.labels(name) for name in names})
        count *= len(groups.drop_duplicates())
    return len(figures.styles(count))


def _thinned(result: Result, by: Names = None) -> Result:
    """Groups' effects, which `by` may call for, belong to all the draws."""
    draws, thinned = result.uncertainty, copy.copy(result)
    if isinstance(draws, Draws) and not (draws.is_exact or (by and result.family.groupings)):
        thinned.uncertainty = Draws(draws.theta[:: max(len(draws.theta) // _CURVE_DRAWS, 1)], 1)
    return thinned


def _mean_kinds(family: Family) -> list[str]:
    kinds = [which for which in family.default_effects if which != "probability"]
    if kinds and family.limits and len(family.responses) == 1:
        kinds = list(dict.fromkeys([*kinds, "latent"]))
    return kinds or ["probability"]


def _means(
    result: Result,
    ax: Any,
    variable: str | None = None,
    which: Which = None,
    at: Settings = None,
    by: Names = None,
    data: bool = True,
    least_squares: bool = False,
    prob: float = 0.95,
    over: str | None = None,
    units: str = "model",
) -> Any:
    family = result.family
    variable = _variable(family, variable)
    at, levels = _sweep(family, variable, at)
    split = _count_series(family, at, by) > 1
    if which is None:
        which = _mean_kinds(family)[: 1 if split else None]
    if least_squares and (split or units != "model"):
        raise ValueError(
            "least_squares=True goes with one value for each at=, and without by= or units=."
        )
    lines = curves.least_squares_lines(family, at) if least_squares else {}
    estimates = _thinned(result, by).average_predictions(which, at, by, units, over=over)
    quantities, logarithm = (
        resolve(family, which, units),
        family.logarithm if units != "model" else None,
    )
    table, meanings = estimates.summary(prob), {q.name: q.words for q in quantities}
    chances = {quantity.is_probability for quantity in quantities}
    if len(chances) > 1:
        raise ValueError("Probabilities and means do not share an axis. Plot them separately.")
    named = table.rename(index={k: f"{k}: {v}" for k, v in meanings.items()}, level=0)
    series = [*([0] if len(meanings) > 1 else []), *range(2, table.index.nlevels)]
    frame = estimate_plots.arranged(named, series=series)
    frame["series"] = frame["series"].replace("", "fitted" if data or lines else "")
    frame["x"] = table.index.get_level_values(1)
    figures.styles(frame["series"].nunique())  # refuses too many before a figure is made

    (one,) = figures.panels(ax)
    estimate_plots.draw_curves(one, frame, levels is not None)
    x = at[variable] if levels is None else range(len(levels))
    for (name, line), marker in zip(lines.items(), "x+", strict=False):
        look: dict[str, Any] = {
            "color": GREY,
            "lw": 0.9,
            "marker": marker,
            "markevery": 1 + len(line) // 9,
        }
        one.plot(x, line, ls="" if levels else "-", label=f"least squares, {name}", **look)
    if data and not any(chances):
        data_plots.draw_rows(
            one, family, variable, levels, None if levels else np.ravel(at[variable]), logarithm
        )
    elif data and list(meanings) == ["probability"] and not split:
        data_plots.draw_shares(one, family, variable, levels)
    if any(chances):
        one.update_datalim([(0, 0), (0, 1)], updatex=False)
        one.autoscale_view()
    only = capital(next(iter(meanings.values())))
    outcome = logarithm.original if logarithm else family.outcome_name
    one.set(
        xlabel=plain(variable),
        ylabel=plain(only if len(meanings) == 1 else outcome, 45),
    )
    note = estimates.describe_intervals(prob)
    note += "; averaged over the other variables" if set(family.sample.variables) - set(at) else ""
    estimate_plots.finish([one], ax is None, note)
    return one


def _probability(
    result: Result,
    ax: Any,
    variable: str | None = None,
    at: Settings = None,
    by: Names = None,
    data: bool = True,
    prob: float = 0.95,
) -> Any:
    if "probability" not in result.family.quantities:
        raise ValueError(
            f'This model ({model_title(result.family)}) gives no probability. Try plot("means").'
        )
    return _means(result, ax, variable, "probability", at, by, data, prob=prob)


def _effect(
    result: Result,
    ax: Any,
    variable: str | None = None,
    against: str | None = None,
    which: Which = None,
    at: Settings = None,
    by: Names = None,
    prob: float = 0.95,
    **options: Any,
) -> Any:
    family = result.family
    variable = _variable(family, variable)
    if against is None and variable in discrete_levels(family):
        raise ValueError(
            f"The effect of {variable!r} is a change between its levels. Name another variable "
            'with against=, or use plot("forest").'
        )
    at, _ = _sweep(family, _variable(family, against or variable, "against"), at)
    _count_series(family, at, by)
    which = family.default_effects[0] if which is None else which
    return (
        _thinned(result, by)
        .marginal_effects(which, at, variable, by, **options)
        .plot("curve", ax=ax, prob=prob)
    )


def _latent(result: Result, ax: Any, at: Settings = None) -> Any:
    if not isinstance(at, Mapping | None) and at != "mean":
        raise ValueError(f'at= must give values by name, as in {{"age": [30, 50]}}, not {at!r}.')
    settings = dict(at) if isinstance(at, Mapping) else {}
    each = curves.latent_distributions(result.family, result.uncertainty, settings)
    return data_plots.latent(
        result.family,
        each,
        ax,
        bool(settings) and bool(set(result.family.sample.variables) - set(settings)),
    )


def _of_effects(kind: str, result: Result, ax: Any, prob: float = 0.95, **options: Any) -> Any:
    return result.marginal_effects(**options).plot(kind, ax=ax, prob=prob)


def _decomposition(result: Result, ax: Any, prob: float = 0.95, **options: Any) -> Any:
    return result.decompose(**options).plot("margins", ax=ax, prob=prob)


def _residuals(result: Result, ax: Any, variable: str | None = None, seed: Seed = 0) -> Any:
    family, residuals = result.family, result.residuals(seed).to_numpy()
    if variable is not None:
        against = family.sample.frame[choose("variable", variable, family.sample.variables)]
        return plot_residuals(residuals, against, family.observed.exact, variable, ax)
    estimate = Draws(result.uncertainty.theta.mean(axis=0)[None], 1)
    (quantity,) = resolve(
        family,
        "unconditional"
        if "unconditional" in family.quantities
        else family.default_effects[0]
        if "conditional" not in family.quantities
        else "conditional",
    )
    fitted = Predictions(family, estimate.theta, None, quantity, {})(np.arange(result.nobs))[:, 0]
    return plot_residuals(
        residuals, pd.Series(fitted), family.observed.exact, capital(quantity.words), ax
    )


def _distribution(result: Result, ax: Any, prob: float = 0.95) -> Any:
    family, (low, high) = result.family, result.family.observed.ends
    if (
        not family.latent
        or family.latent.is_truncated
        or (family.observed.bounded != family.observed.exact).any()
        or not family.observed.exact.any()
    ):
        raise ValueError(
            'plot("distribution") is for measured and censored values. Try plot("qq").'
        )
    seen = np.where(np.isinf(low), high, low)
    grid = np.linspace(
        seen.min() - 0.1 * np.ptp(seen), seen.max() + 0.05 * np.ptp(seen), _GRID_POINTS
    )
    above = _thinned(result).average_predictions([Above(c, latent=True) for c in grid])
    return data_plots.distribution(
        family, above.summary(prob).set_axis(grid), above.describe_intervals(prob), ax
    )


def slopes(result: Result, prob: float) -> pd.DataFrame:
    """The rows of the summary that belong to variables."""
    layout = result.family.layout
    names = [n for p, at in layout if p.design for n in layout.names[at][p.design.has_intercept :]]
    return result.summary(prob).loc[names]


def _coefficients(result: Result, ax: Any, prob: float = 0.95) -> Any:
    if (table := slopes(result, prob)).empty:
        raise ValueError("The model has no slopes. Try parameters().plot().")
    note = result.parameters().describe_intervals(prob)
    return estimate_plots.forest(
        estimate_plots.arranged(table, row=[0]), {"": "Coefficient"}, note, ax
    )


def _shared(keyword: str, names: Names, offers: list[list[str]]) -> list[Names]:
    """For each model, those of the `names` that it offers. Some model must offer each."""
    if names is None:
        return [None] * len(offers)
    known = dict.fromkeys(name for offer in offers for name in offer)
    wanted = [
        choose(keyword, name, known) for name in ([names] if isinstance(names, str) else names)
    ]
    return [[name for name in wanted if name in offer] for offer in offers]


def comparison(
    results: Mapping[str, Result],
    kind: str,
    which: Names,
    variables: Names,
    note: str,
    ax: Any,
    prob: float,
    default: Callable[[str], Any],
) -> Any:
    if choose("kind of plot", kind, ("forest", "density", "coefficients")) == "coefficients":
        if which is not None or variables is not None:
            raise ValueError(
                "which= and variables= choose effects, not coefficients. Leave them out."
            )
        table = pd.concat({name: slopes(r, prob) for name, r in results.items()}, names=["model"])
        frame = estimate_plots.arranged(table, series=[0], row=[1])
        return estimate_plots.forest(frame, {"": "Coefficient"}, note, ax)
    families = [result.family for result in results.values()]
    kinds = _shared("which", which, [list(family.quantities) for family in families])
    names = _shared("variable", variables, [family.sample.variables for family in families])
    estimates = {
        name: result.marginal_effects(some, variables=those) if some or those else default(name)
        for (name, result), some, those in zip(results.items(), kinds, names, strict=True)
        if some != [] and those != [] and result.family.sample.variables
    }
    if not estimates:
        raise ValueError("No model has such effects. Leave out which= or variables=.")
    tables = {name: e.plotted(prob, kind == "density") for name, e in estimates.items()}
    table = pd.concat(tables, names=["model"])
    frame = estimate_plots.arranged(table, series=[0], panel=[1], row=range(2, table.index.nlevels))
    labels = {}
    for key in frame["panel"].unique():
        # Where the models word it differently, no one's words may stand for all.
        words = {e.captions.axis(key) for e in estimates.values() if key in e.legend}
        labels[key] = words.pop() if len(words) == 1 else f"Average effect, {key}"
    draw = estimate_plots.forest if kind == "forest" else estimate_plots.densities
    return draw(frame, labels, note, ax)


_KINDS: dict[str, Callable[..., Any]] = {
    "outcome": lambda result, ax: data_plots.outcome(result.family, ax),
    "means": _means,
    "probability": _probability,
    "effect": _effect,
    "latent": _latent,
    "distribution": _distribution,
    "forest": partial(_of_effects, "forest"),
    "density": partial(_of_effects, "density"),
    "decomposition": _decomposition,
    "coefficients": _coefficients,
    "qq": lambda result, ax, seed=0: plot_qq(result.residuals(seed), ax),
    "residuals": _residuals,
}
