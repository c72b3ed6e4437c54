"""The rows that a model uses: the one door through which every model takes its data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data import formulas
from bayestobit.data.columns import (
    as_frame,
    as_labels,
    as_numbers,
    clean,
    column,
    is_category,
    label,
)
from bayestobit.data.design import Design
from bayestobit.data.formulas import Formula
from bayestobit.maths.jets import Array
from bayestobit.notices import DataWarning, notify

_OPTIONAL = ("scale", "participation")  # the formulas that may be None
_YES_NO = [{"no": 0, "yes": 1}, {"false": 0, "true": 1}, {"n": 0, "y": 1}, {"0": 0, "1": 1}]


class Untrusted(pd.DataFrame):
    """Data from a file. Formulas that come with it may hold nothing but arithmetic."""


class Sample:
    """Parsed formulas and the clean, complete rows of the columns that they use.

    `open_ended` columns may be missing, which means no limit, and so may one of the two
    `brackets`. `needed` may say, for a formula's outcome, in which rows it must be present.
    """

    def __init__(
        self,
        data: Any,
        texts: Mapping[str, str | None],
        weights: str | None = None,
        group: str | None = None,
        open_ended: Collection[Any] = (),
        needed: Mapping[str, Callable[["Sample"], Array]] | None = None,
        brackets: Sequence[str] = (),
    ):
        self.notes: list[str] = []
        self._brackets = brackets
        self._source = source = as_frame(data)
        if not len(source):
            raise ValueError("The data have no rows.")
        limits = [name for name in open_ended if isinstance(name, str)] + [*brackets]
        roles = [name for name in (weights, group) if name is not None] + limits
        for name in roles:
            column(source, name)
        self.formulas = _parse_all(texts, source, roles, not isinstance(data, Untrusted))
        self.variables = list(dict.fromkeys(v for f in self.formulas.values() for v in f.variables))
        self.categories = {v for f in self.formulas.values() for v in f.categories}
        outcomes = {key: f.outcome.variables for key, f in self.formulas.items() if f.outcome}
        names = dict.fromkeys(
            [*(v for vs in outcomes.values() for v in vs), *self.variables, *roles]
        )
        declared = self.categories | {group}
        cleaned = {name: clean(column(source, name), name in declared) for name in names}
        self.frame = pd.DataFrame(cleaned, index=pd.RangeIndex(len(source)), copy=False)
        for name in self.variables:
            _require_finite(cleaned[name])
        self.weights = np.ones(len(source)) if weights is None else self._read_weights(weights)

        complete = self.variables if group is None else [*self.variables, group]
        missing = {name: cleaned[name].array.isna() for name in complete}
        for key, variables in outcomes.items():
            rows = needed[key](self) if needed and key in needed else np.ones(len(self), bool)
            for name in variables:
                _require_finite(cleaned[name][rows])
                missing[name] = missing.get(name, False) | (cleaned[name].array.isna() & rows)
        self._keep_complete(missing, weights)

    def _read_weights(self, name: str) -> Array:
        _require_finite(self.frame[name])
        weights = self.numbers(name)
        bad = ~(weights >= 0)
        if bad.any():
            raise ValueError(
                f"The weights in {name!r} are negative or missing in {bad.sum():,} row(s), such as "
                f"{weights[bad][0]}. Frequency weights count how often a row occurs."
            )
        if (weights % 1).any():
            message = (
                f"The weights in {name!r} are not whole numbers. They count as frequencies, so "
                f"intervals are those of {weights.sum():,.0f} rows; they are not survey weights."
            )
            notify(self.notes, DataWarning, message)
        return weights

    def _keep_complete(self, missing: dict[str, Array], weights: str | None) -> None:
        causes = {f"missing {name}": rows for name, rows in missing.items() if rows.any()}
        if len(ends := self._brackets) == 2:
            open_ends = ~np.isfinite([self.numbers(name) for name in ends])
            if (both := open_ends.all(axis=0)).any():
                causes[f"missing both {ends[0]} and {ends[1]}"] = both
        if not self.weights.all():
            causes[f"weight 0 in {weights}"] = self.weights == 0
        self._kept: Any = slice(None)
        if causes:
            self._kept = ~np.any(list(causes.values()), axis=0)
            counts = ", ".join(f"{cause}: {rows.sum():,}" for cause, rows in causes.items())
            if not self._kept.any():
                raise ValueError(f"No complete row is left ({counts}). Leave out those columns.")
            dropped = f"Dropped {(~self._kept).sum():,} of {len(self):,} rows ({counts})."
            notify(self.notes, DataWarning, dropped)
            self.frame = self.frame[self._kept].reset_index(drop=True)
            self.weights = self.weights[self._kept]
        self.index = self._source.index[self._kept]
        for name, kind in self.frame.dtypes.items():
            if kind == "category":
                self.frame[name] = self.frame[name].cat.remove_unused_categories()

    def __len__(self) -> int:
        return len(self.frame)

    def numbers(self, name: str) -> Array:
        return as_numbers(self.frame[name])

    def design(self, key: str) -> Design:
        return Design(self.formulas[key], self.frame)

    def _left_side(self, key: str) -> Formula:
        side = self.formulas[key].outcome
        if side is None:
            raise ValueError(f"{self.formulas[key].text!r} needs an outcome, as in 'y ~ x'.")
        return side

    def outcome_name(self, key: str) -> str:
        return self._left_side(key).text

    def outcome(self, key: str, rows: Array | None = None, binary: bool = False) -> Array:
        """The left side of a formula in the `rows` (a mask), and NaN elsewhere."""
        side = self._left_side(key)
        rows = np.ones(len(self), dtype=bool) if rows is None else rows
        values = np.full(len(self), np.nan)
        if side.variables == [side.text]:
            values[rows] = (self._yes_no(side.text) if binary else self.numbers(side.text))[rows]
        else:
            matrix = Design(side, self.frame[rows].reset_index(drop=True)).matrix
            if matrix.shape[1] != 1:
                raise ValueError(f"The outcome {side.text} must be one numeric column.")
            values[rows] = matrix[:, 0]
        if binary and (odd := rows & ~np.isin(values, (0, 1))).any():
            raise ValueError(
                f"{side.text!r} must be 0 or 1, but holds {values[odd][0]:g}. "
                f"Write a comparison, such as '{side.text} > {np.nanmin(values):g} ~ ...'."
            )
        return values

    def _yes_no(self, name: str) -> Array:
        values = self.frame[name]
        if not is_category(values):
            return values.to_numpy()
        levels = [str(level).casefold() for level in values.cat.categories]
        for codes in _YES_NO:
            if set(levels) <= set(codes):
                return np.array([*map(codes.get, levels), np.nan])[values.cat.codes.to_numpy()]
        raise ValueError(
            f"{name!r} must be 0 or 1, but has the levels {list(values.cat.categories[:5])}. "
            f'Say which is 1, as in "{name} == {values.cat.categories[-1]!r} ~ ...".'
        )

    def labels(self, name: str) -> pd.Series:
        """Any column of the data as categories, in the rows used: groups and clusters."""
        if isinstance(name, str) and name in self.frame:
            values = as_labels(self.frame[name])
        else:
            values = as_labels(column(self._source, name)[self._kept].reset_index(drop=True))
        if values.isna().any():
            raise ValueError(
                f"{name!r} is missing in {values.isna().sum():,} of the rows used. "
                "Fill it in, or drop those rows before building the model."
            )
        return values.cat.remove_unused_categories()

    def conform(self, values: pd.Series) -> pd.Series:
        """New values of a fitted column, in that column's type. Unseen levels are an error."""
        name = str(values.name)
        fitted = self.frame[name]
        if is_category(fitted) or name in self.categories:
            known = as_labels(fitted).cat.categories
            values = as_labels(values).cat.remove_unused_categories()
            unseen = [level for level in values.cat.categories if level not in known]
            if unseen:
                raise ValueError(
                    f"{name!r} has the level {unseen[0]!r}, which the fit has not seen. "
                    f"Its levels are {', '.join(repr(label(x)) for x in known[:12])}."
                )
            values = values.cat.set_categories(known)
            return values if is_category(fitted) else values.astype(float)
        values = clean(values.astype(object) if is_category(values) else values)
        if is_category(values):
            example = values.cat.categories[0]
            raise ValueError(f"{name!r} was fitted as a number, but now holds {example!r}.")
        return values

    def conform_frame(self, data: pd.DataFrame, limits: Sequence[str]) -> pd.DataFrame:
        """New data with the model's variables and `limits`. Missing values stay."""
        names = dict.fromkeys([*self.variables, *limits])
        columns = {name: self.conform(column(data, name)) for name in names}
        for name in self.variables:
            _require_finite(columns[name])
        return pd.DataFrame(columns, index=pd.RangeIndex(len(data)))


def _parse_all(
    texts: Mapping[str, str | None], source: pd.DataFrame, roles: list[str], trusted: bool
) -> dict[str, Formula]:
    columns = dict.fromkeys([*source.columns, *(n for n in source.index.names if n is not None)])
    reserved = [*roles, *(name for name in columns if name not in source.columns)]
    given: dict[str, Any] = {
        key: text for key, text in texts.items() if text is not None or key not in _OPTIONAL
    }
    # No equation's dot may take in another equation's outcome.
    for text in given.values():
        if len(given) > 1 and isinstance(text, str) and "~" in text:
            outcome = formulas.parse(text.split("~")[0] + "~ 1", columns, (), trusted).outcome
            reserved += outcome.variables if outcome else []
    return {key: formulas.parse(text, columns, reserved, trusted) for key, text in given.items()}


def _require_finite(values: pd.Series) -> None:
    if not is_category(values) and (count := np.isinf(values.to_numpy()).sum()):
        raise ValueError(
            f"Column {values.name!r} is infinite (inf) in {count:,} row(s). Recode or drop them."
        )
