"""The rows over which an effect is averaged, and their design when a variable is changed."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, listed
from bayestobit.data.conditions import satisfying
from bayestobit.data.sample import Sample
from bayestobit.families.family import Family
from bayestobit.formula.design import Design
from bayestobit.formula.levels import is_category, label
from bayestobit.formula.parsing import FormulaTerm
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.robust import typical_distance

type At = str | Mapping[str, Any]

MAX_POPULATIONS = 10_000


def discrete_levels(family: Family) -> dict[str, list[Any]]:
    """The levels of each categorical or 0/1 variable."""
    sample, levels = family.sample, {}
    for name in sample.variables:
        values = sample.frame[name]
        values = values if sample.is_complete else values.dropna()
        if is_category(values):
            levels[name] = list(values.cat.categories)
        elif name in sample.categories or all(
            np.isin(v, (0, 1)).all() for v in (values[:9], values)
        ):
            levels[name] = np.unique(values).tolist()
    return levels


def _with(frame: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    changed = frame.copy(deep=False)
    changed[name] = pd.Series(values, index=frame.index, dtype=frame[name].dtype)
    return changed


class Rows:
    """Rows of the data, with some variables set to one value, or to a series of the rows' own."""

    strata: list[tuple[Array, float]] | None = None  # of large data, kept for the next variable

    def __init__(self, family: Family, rows: Array | slice, settings: Mapping[str, Any]):
        self.family, self.frame = family, family.sample.frame.iloc[rows].reset_index(drop=True)
        weights = family.sample.weights[rows]
        self.weights = weights / weights.sum()
        self.rows, self._settings = rows, settings
        by_factor = family.equations.level_effects.items()
        self._effects = [effects[:, factor.codes[rows][0]].T for factor, effects in by_factor]
        for name, value in settings.items():
            value = value.array[rows] if isinstance(value, pd.Series) else value
            self.frame = _with(self.frame, name, value)

    def expanded(self, theta: Array) -> Array:
        """As the layout's, with the effects of the levels that these rows share, if any."""
        return self.family.equations.expanded(np.hstack([theta, *self._effects]))

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        return self.family.limits.of(self.frame)

    @cached_property
    def matrices(self) -> dict[str, Array]:
        matrices = {}
        for key, design in self.family.equations.designs.items():
            matrices[key] = design.matrix[self.rows]
            if terms := design.terms_with(self._settings):
                matrices[key] = matrices[key].copy()
                matrices[key][:, design.columns_of(terms)] = design.build(self.frame, terms)
                design.require_finite(matrices[key], self.frame)
        return matrices | self.known

    @cached_property
    def known(self) -> dict[str, Any]:
        return {name: term.matrix[self.rows] for name, term in self.family.equations.known.items()}

    def changed(
        self,
        design: Design,
        terms: Sequence[FormulaTerm],
        name: str,
        values: Any,
        rows: Array | slice = slice(None),
    ) -> Array:
        """The columns of `terms` in the `rows`, with the variable `name` set to `values`."""
        return design.build(
            _with(self.frame.iloc[rows].reset_index(drop=True), name, values), terms
        )

    def at_levels(
        self, design: Design, terms: Sequence[FormulaTerm], name: str, levels: Sequence[Any]
    ) -> Array:
        """The columns of `terms` that hold no other variable (levels x columns)."""
        return Rows.changed(self, design, terms, name, levels, np.zeros(len(levels), int))

    def slopes(self, design: Design, terms: Sequence[FormulaTerm], name: str) -> Array:
        """The derivative of the columns of `terms` in the variable `name`."""
        size = typical_distance(self.family.sample.frame[name].dropna().to_numpy()[:: self._stride])
        slopes = self._slopes(design, terms, name, size or 1.0)
        if not np.isfinite(slopes).all():
            row = np.flatnonzero(~np.isfinite(slopes).all(axis=1))[0]
            through = ", ".join(map(design.formula.shown, terms))
            raise ValueError(
                f"The effect of {name!r} is infinite or undefined at {name} = "
                f"{self.frame[name].iloc[row]:g}, through {through}. "
                f"Use at= to set {name} elsewhere, or leave it out of variables=."
            )
        return slopes

    @property
    def _stride(self) -> int:
        return max(len(self.family.sample) // 2000, 1)

    def _slopes(
        self, design: Design, terms: Sequence[FormulaTerm], name: str, size: float
    ) -> Array:
        return design.slopes(self.frame, terms, name, size)


class AverageRow(Rows):
    """One row with numeric variables at their means, and categories at their shares."""

    def __init__(self, rows: Rows, levels: Mapping[str, list[Any]]):
        self.family, self.weights = rows.family, np.ones(1)
        self._effects = rows._effects
        self.known = {name: (rows.weights @ matrix)[None] for name, matrix in rows.known.items()}
        self._shares = {
            name: pd.Series(rows.weights).groupby(rows.frame[name], observed=True).sum()
            for name in levels
        }
        self.frame = rows.frame.iloc[:1].copy()
        for name, shares in self._shares.items():
            self._shares[name] = shares / shares.sum()
            self.frame = _with(self.frame, name, shares.index[0] if len(shares) else np.nan)
        for name in {*self.family.sample.variables, *self.family.limits.columns} - set(levels):
            finite = np.isfinite(rows.frame[name])
            if name in self.family.limits.columns and finite.any() and not finite.all():
                raise ValueError(
                    f'Only some rows have a limit in {name!r}, so it has no mean. Use at="overall".'
                )
            counted = finite if finite.any() else ~finite
            self.frame[name] = np.average(rows.frame[name][counted], weights=rows.weights[counted])

    @cached_property
    def matrices(self) -> dict[str, Array]:
        designs = self.family.equations.designs
        return {
            key: self._averaged(d, list(d.columns), self.frame, "")
            for key, d in designs.items()
            if not d.is_held
        } | self.known

    def changed(
        self,
        design: Design,
        terms: Sequence[FormulaTerm],
        name: str,
        values: Any,
        rows: Array | slice = slice(None),
    ) -> Array:
        return self._averaged(design, terms, _with(self.frame, name, values), name)

    def _slopes(
        self, design: Design, terms: Sequence[FormulaTerm], name: str, size: float
    ) -> Array:
        build = partial(design.slopes, name=name, size=size)
        return self._averaged(design, terms, self.frame, name, build)

    def _averaged(
        self,
        design: Design,
        terms: Sequence[FormulaTerm],
        row: pd.DataFrame,
        fixed: str,
        build: Callable[..., Array] | None = None,
    ) -> Array:
        by_categories, out = defaultdict(list), np.zeros((1, len(design.names)))
        for term in terms:
            names = design.formula.variables_of(term) & set(self._shares) - {fixed}
            by_categories[tuple(sorted(names))].append(term)
        for categories, alike in by_categories.items():
            cells = list(itertools.product(*(self._shares[name].items() for name in categories)))
            grid = row.iloc[[0] * len(cells)].reset_index(drop=True)
            for i, name in enumerate(categories):
                grid = _with(grid, name, [cell[i][0] for cell in cells])
            shares = np.array([np.prod([share for _, share in cell]) for cell in cells])
            out[0, design.columns_of(alike)] = shares @ (build or design.build)(grid, alike)
        return out[:, design.columns_of(terms)]


class Population(NamedTuple):
    """Which rows an average is taken over, and what is set in them."""

    at: At = "overall"
    by: str | Sequence[str] | None = None
    over: str | None = None

    @property
    def is_at_means(self) -> bool:
        return isinstance(self.at, str) and self.at == "mean"


def _settings(sample: Sample, name: str, values: Any) -> dict[Any, Any]:
    """What `at=` gives one variable, by label. A function of the column gives a series."""
    given = list(values) if pd.api.types.is_list_like(values) else [values]
    fixed = [value for value in given if not callable(value)]
    found = {label(v): v for v in (sample.conform(pd.Series(fixed, name=name)) if fixed else ())}
    missing = any(pd.isna(value) for value in found.values())
    for number, function in enumerate(functions := [f for f in given if callable(f)], 1):
        own = function(column := sample.frame[name].copy())
        if np.shape(own) != column.shape:
            raise ValueError(
                f"The function for {name!r} in at= must return one value for each row."
            )
        own = sample.conform(pd.Series(np.asarray(own), name=name))
        missing |= (own.isna() & column.notna()).any() or own.isin([np.inf, -np.inf]).any()
        title = getattr(function, "__name__", "<lambda>")
        unnamed = "function" if len(functions) == 1 else f"function {number}"
        found[unnamed if title == "<lambda>" or title in found else title] = own
    if missing or not found or (name in sample.variables and {np.inf, -np.inf} & set(found)):
        raise ValueError(f"at= has an infinite or missing value for {name!r}.")
    return found


def populations(
    family: Family, asked: Population, among: Array | None = None
) -> tuple[list[str], Iterator[tuple[tuple[Any, ...], Rows]]]:
    """The names of the index levels that `at` and `by` add, and each population with its labels.

    Only the rows of the mask `among` take part.
    """
    (at, by, over), sample, grid = asked, family.sample, {}
    if not isinstance(at, str | Mapping):
        raise ValueError('at= must be "overall", "mean" or a dict such as {"age": [30, 50]}.')
    levels = discrete_levels(family) if asked.is_at_means else {}
    if isinstance(at, Mapping):
        for name, values in at.items():
            choose("variable in at=", name, [*sample.variables, *family.limits.columns])
            grid[name] = _settings(sample, name, values)
    else:
        choose("at", at, ("overall", "mean"))
    if over is not None:
        chosen = satisfying(sample, over)
        among = chosen if among is None else among & chosen
        if not among.any():
            raise ValueError(f"over={over!r} leaves no row to average over.")
    by_names = [] if by is None else listed("by", by)
    if both := set(by_names) & set(grid):
        raise ValueError(f"{both.pop()!r} is in both at= and by=. Keep it in one.")
    groups: dict[Any, Any] = {(): slice(None) if among is None else np.flatnonzero(among)}
    count = math.prod(map(len, grid.values()))
    if by_names:
        labels = pd.DataFrame({name: sample.labels(name) for name in by_names})
        grouped = (labels if among is None else labels[among]).groupby(by_names, observed=True)
        count *= grouped.ngroups
        if count <= MAX_POPULATIONS:
            groups = {key: part.index.to_numpy() for key, part in grouped}
    if count > MAX_POPULATIONS:
        raise ValueError(
            f"at= and by= ask for {count:,} sets of effects; the limit is {MAX_POPULATIONS:,}. "
            "Take fewer values, or cut a number into classes."
        )

    def each() -> Iterator[tuple[tuple[Any, ...], Rows]]:
        for setting in itertools.product(*grid.values()):
            values = {name: grid[name][key] for name, key in zip(grid, setting, strict=True)}
            for key, rows in groups.items():
                population = Rows(family, rows, values)
                yield (
                    (*setting, *key),
                    AverageRow(population, levels) if asked.is_at_means else population,
                )

    return [*grid, *by_names], each()
