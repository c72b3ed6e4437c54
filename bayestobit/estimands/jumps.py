"""Where a formula jumps as a number rises, as `I(age >= 65)` does. A slope leaves that out."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.estimands.populations import Rows
from bayestobit.families.family import Family
from bayestobit.formula import derivatives
from bayestobit.formula.design import Design
from bayestobit.formula.expressions import Expression
from bayestobit.formula.levels import label
from bayestobit.numerics.autodiff import Array

_MOST_GAPS = 2_000  # between values of the data, in which a user's function is searched
_ROUNDS = 18  # each quarters a gap


class Jump(NamedTuple):
    """A step of a variable from just below a threshold to just above it."""

    place: str
    below: Any
    above: Any


@dataclass(frozen=True)
class Switch:
    """A part of a factor that may jump."""

    design: Design
    expression: Expression
    node: ast.AST

    def __call__(self, frame: pd.DataFrame) -> Array:
        with self.design.evaluating():
            value = self.expression.evaluate(frame, self.design.states, self.node)
        numeric = derivatives.is_numeric(value) or np.asarray(value).dtype == bool
        return derivatives.as_matrix(value if numeric else np.zeros(len(frame))).sum(axis=1)

    @property
    def variables(self) -> set[str]:
        return self.expression.variables_in(self.node)


def _switches(family: Family, name: str) -> Iterator[Switch]:
    for design in family.equations.designs.values():
        for expression in design.formula.expressions.values():
            for node in ast.walk(expression.tree) if name in expression.variables else ():
                if name in expression.variables_in(node) and derivatives.may_jump(expression, node):
                    yield Switch(design, expression, node)


def patterns(family: Family, name: str, values: Array) -> Array:
    """The columns that hold a variable, at each of its `values`, in a few telling rows."""
    found = []
    for design in family.equations.designs.values():
        for term in design.terms_with([name]):
            # An interaction shows a change only in rows where its other factors are not zero.
            for row in np.unique(np.abs(design.matrix[:, design.columns[term]]).argmax(axis=0)):
                copies = Rows(family, np.full(len(values), row), {})
                found.append(copies.changed(design, [term], name, values))
    return np.hstack(found)


def classes(family: Family, name: str) -> list[Any]:
    """The lowest value in each class of a number that the formula only cuts into classes."""
    values = np.unique(family.sample.frame[name].dropna())
    first = np.unique(patterns(family, name, values), axis=0, return_index=True)[1]
    return values[np.sort(first)].tolist()


def _narrowed(function: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Shrink each interval to the part whose change is least like the others'."""
    rows = np.arange(len(low))
    for _ in range(_ROUNDS):
        grid = np.linspace(low, high, 5, axis=1)
        changes = np.diff(function(grid.ravel()).reshape(grid.shape), axis=1)
        part = np.nan_to_num(np.abs(changes - np.median(changes, axis=1)[:, None])).argmax(axis=1)
        low, high = grid[rows, part], grid[rows, part + 1]
    return low, high


def _candidates(switch: Switch, name: str, values: Array) -> Array:
    """For each of its jumps: the data's values on either side, and points close on either side."""

    def at(x: Array) -> Array:
        return switch(pd.DataFrame({name: x}))

    heights = at(values)
    if len(gaps := np.flatnonzero(np.diff(heights))) > _MOST_GAPS:
        values = values[np.linspace(0, len(values) - 1, _MOST_GAPS).astype(int)]
        gaps = np.arange(_MOST_GAPS - 1)
    if not len(gaps):
        return np.empty((0, 4))
    left, right = values[gaps], values[gaps + 1]
    low, high = _narrowed(at, left, right)
    close, wide = (
        np.clip([low - reach * (high - low), high + reach * (high - low)], left, right)
        for reach in (4, 4000)
    )
    step, wider_step = (np.abs(at(ends[1]) - at(ends[0])) for ends in (close, wide))
    jumps = (step > 0.5 * wider_step) & (step > 1e-6 * np.ptp(heights))
    return np.column_stack([left, right, *close])[jumps]


def _confirmed(family: Family, name: str, candidate: Array, whole: bool) -> Jump | None:
    """The jump, if the columns have one too: `ifelse(x > 0, x, 0)` only bends."""
    left, right, below, above = candidate
    reach = 1000 * (above - below)
    further = [left if below == left else below - reach, right if above == right else above + reach]
    try:
        ends = patterns(family, name, np.array([below, above, *further, left, right]))
    except ValueError:  # a class that no row has lies between them
        return Jump(str(label(right)), left, right)
    step, drift = np.abs(ends[1] - ends[0]), np.abs(ends[2:4] - ends[:2]).sum(axis=0)
    jumps = step > 1e-7 * np.abs(ends).max(axis=0) + 0.01 * drift
    if not np.isfinite(ends).all() or (jumps & (drift > 0.01 * step)).any():
        return Jump(str(label(right)), left, right)  # a side has no limit, as log(x) at zero
    if not jumps.any():
        return None
    if whole or above == right:
        return Jump(str(label(right)), below, above)
    threshold = np.round((below + above) / 2, int(-np.log10(reach)))
    return Jump(f"{'>' if below == left else ''}{threshold + 0.0:.8g}", below, above)


def fixed_jumps(family: Family, name: str) -> list[Jump]:
    """The jumps, among the values of the data, whose threshold is the same in every row."""
    switches = [switch for switch in _switches(family, name) if switch.variables == {name}]
    if not switches:
        return []
    values = np.unique(family.sample.frame[name].dropna())
    candidates = np.vstack([_candidates(switch, name, values) for switch in switches])
    found: dict[str, Jump] = {}
    with np.errstate(all="ignore"):
        for candidate in candidates[np.argsort(candidates[:, 2])]:
            if jump := _confirmed(family, name, candidate, not (values % 1).any()):
                found.setdefault(jump.place, jump)
    return list(found.values())


def moving_switches(family: Family, name: str) -> list[Switch]:
    """Comparisons with other variables, as in `I(x > z)`, at which the columns jump."""
    found: dict[str, Switch] = {}
    for switch in _switches(family, name):
        if isinstance(switch.node, ast.Compare) and len(switch.variables) > 1:
            rows = Rows(family, slice(None, None, max(len(family.sample) // 200, 1)), {})
            terms, jump = switch.design.terms_with([name]), own_jump(switch, name, rows)
            below, above = (rows.changed(switch.design, terms, name, end) for end in jump[1:])
            size = np.abs(switch.design.matrix[:, switch.design.columns_of(terms)]).max(axis=0)
            if (np.abs(above - below) > 1e-6 * size).any():
                found.setdefault(jump.place, switch)
    return list(found.values())


def own_jump(switch: Switch, name: str, population: Rows) -> Jump:
    """Each row's step across its own threshold; no step where it has none in the data's range."""
    frame, fitted = population.frame[list(switch.variables)], population.family.sample.frame[name]
    low, high = np.full(len(frame), fitted.min()), np.full(len(frame), fitted.max())
    start = switch(frame.assign(**{name: low}))
    crosses = switch(frame.assign(**{name: high})) != start
    for _ in range(45):
        middle = (low + high) / 2
        before = switch(frame.assign(**{name: middle})) == start
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    ends = (np.where(crosses, end, frame[name]) for end in (low, high))
    return Jump(switch.expression.shown(switch.node), *ends)
