"""How far a question reaches beyond the data of a spline, whose shape there is an assumption."""

import ast
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from bayestobit.data.table import Table
from bayestobit.estimands.plan import Effect
from bayestobit.estimands.populations import Population, populations
from bayestobit.families.family import Family
from bayestobit.formula.expressions import named_calls
from bayestobit.numerics.autodiff import Array

_SPLINES = ("s", "bs", "cr", "cs")


def _variables_of_splines(family: Family) -> list[str]:
    names = {
        name
        for design in family.equations.designs.values()
        for expression in design.formula.expressions.values()
        for call, _ in named_calls(expression)
        if ast.unparse(call.func) in _SPLINES
        for name in expression.variables_in(call)
    }
    return [name for name in family.sample.variables if name in names]


def _beyond(family: Family, name: str, values: Array | pd.Series) -> Array:
    fitted = family.sample.frame[name]
    return np.asarray((values < fitted.min()) | (values > fitted.max()))


def _legend(family: Family, shares: Mapping[str, list[float]]) -> dict[str, str]:
    lines = []
    for name, each in shares.items():
        if share := max(each, default=0):
            fitted = family.sample.frame[name]
            percent = f"{share:.0%}" if share > 0.01 else f"{100 * share:.1g}%"
            lines.append(
                f"in {'up to ' if min(each) < share else ''}{percent} of the rows, {name} lies "
                f"beyond its data ({fitted.min():.4g} to {fitted.max():.4g}), where its curve is "
                "extrapolated"
            )
    return {"extrapolated": "; ".join(lines)} if lines else {}


def of_averages(family: Family, asked: Population, effects: Iterable[Effect]) -> dict[str, str]:
    """A line of the legend, if `at=` or `change=` takes some rows there."""
    steps = {effect.variable: effect.step for effect in effects if effect.kind == "step"}
    moved = {*steps, *(asked.at if isinstance(asked.at, Mapping) else ())}
    shares = {name: list[float]() for name in _variables_of_splines(family) if name in moved}
    for _, rows in populations(family, asked._replace(by=None))[1] if shares else ():
        for name, each in shares.items():
            own, step = rows.frame[name].to_numpy(), steps.get(name, 0.0)
            ends = (
                np.broadcast_arrays(*step, own)[:2] if isinstance(step, list) else (own, own + step)
            )
            each.append(float(rows.weights @ _beyond(family, name, np.array(ends)).any(axis=0)))
    return _legend(family, shares)


def of_new_rows(family: Family, data: Table) -> dict[str, str]:
    names = [name for name in _variables_of_splines(family) if name in data and len(data)]
    columns = {name: family.sample.conform(data.column(name)) for name in names}
    return _legend(family, {k: [_beyond(family, k, x).mean()] for k, x in columns.items()})
