"""The rows that a model uses: the one door through which every model takes its data."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose
from bayestobit.data.columns import as_numbers, clean, refuse_flag_as_limit, refuse_ordered_numbers
from bayestobit.data.formulas import parse_all, parse_end
from bayestobit.data.nondetects import Reporting
from bayestobit.data.reported import reported_columns
from bayestobit.data.table import Table
from bayestobit.data.weights import (
    Frequencies,
    Survey,
    Weights,
    columns_of,
    kind_of,
    sampled_shares,
    stratum_sizes,
)
from bayestobit.formula.design import Design
from bayestobit.formula.expressions import States, new_states
from bayestobit.formula.instruments import full_stages, stage_texts
from bayestobit.formula.levels import as_labels, in_words, is_category, spelt_as
from bayestobit.formula.logarithm import Logarithm, logarithm_in
from bayestobit.formula.parsing import Formula
from bayestobit.notices import DataWarning, notify
from bayestobit.numerics.autodiff import Array

# A column of the frame, so that dropped rows count in a saved design too.
STRATUM_SIZE = "clusters in the stratum"
_YES_NO = [{"no": 0, "yes": 1}, {"false": 0, "true": 1}, {"n": 0, "y": 1}, {"0": 0, "1": 1}]


class Sample:
    """Parsed formulas and the clean, complete rows of the columns that they use.

    `open_ended` columns may be missing, which means no limit, and so may one of the two
    `brackets`. So may the regressors of the `partial` formulas, which only some rows inform,
    and the outcomes of the `unseen` ones. With `reporting`, the outcome may have non-detects; the
    attribute `censored` then names the column of their sides.
    """

    weights: Array
    survey: Survey | None

    def __init__(
        self,
        data: Any,
        texts: Mapping[str, str | None],
        weights: Weights = None,
        group: str | None = None,
        open_ended: Collection[Any] = (),
        brackets: Sequence[str] = (),
        partial: Collection[str] = (),
        unseen: Collection[str] = (),
        reporting: Reporting | None = None,
        endogenous: Any = None,
        first_stage: str | None = None,
    ):
        self.first_stage = choose("first_stage", first_stage, (None, "probit", "linear"))
        if first_stage and not endogenous:
            raise ValueError('first_stage= goes with endogenous=, as in endogenous="w ~ z".')
        self.notes: list[str] = []
        self._designs: dict[str, Design] = {}
        self._brackets, self.group = brackets, group
        self.source = source = Table.of(data)
        if not len(source):
            raise ValueError("The data have no rows.")
        self.ends = [parse_end(text, source) for text in brackets]
        limits = [name for name in open_ended if isinstance(name, str)]
        limits += [name for end in self.ends for name in end.variables]
        roles = [*([] if group is None else [group]), *columns_of(weights), *limits]
        reported = reporting.columns if reporting and not self.is_saved else []
        for name in [*roles, *reported]:
            source.require(name)
        regressors = self._parse(texts, endogenous, [*roles, *reported])
        self.variables = list(dict.fromkeys(v for f in self.formulas.values() for v in f.variables))
        self.categories = {v for f in self.formulas.values() for v in f.categories}
        self.factors = [*([] if group is None else [group])]
        self.factors += [name for formula in self.formulas.values() for name in formula.factors]
        outcomes = {key: f.outcome for key, f in self.formulas.items() if f.outcome}
        names = [
            *(v for side in outcomes.values() for v in side.variables),
            *self.variables,
            *roles,
            *self.factors,
        ]
        raw = {name: source.column(name) for name in dict.fromkeys(names)}
        self.censored = self._read_nondetects(raw, reporting) if reporting else None
        declared = self.categories | {*self.factors, self.censored}
        declared |= {weights.cluster, weights.strata} if isinstance(weights, Survey) else set()
        cleaned = {name: clean(values, name in declared) for name, values in raw.items()}
        self.frame = pd.DataFrame(cleaned, index=pd.RangeIndex(len(source)), copy=False)
        for name in self.variables:
            _require_finite(cleaned[name])
            if name not in declared:
                refuse_ordered_numbers(raw[name])
        for name in limits:
            refuse_flag_as_limit(raw[name])

        whole = [f.variables for key, f in self.formulas.items() if key not in partial]
        required = [v for v in self.variables if any(v in variables for variables in whole)]
        required += [*self.factors, *([self.censored] if self.censored else [])]
        for side in (side for key, side in outcomes.items() if key not in unseen):
            (expression,) = side.expressions.values()
            required += [v for v in side.variables if v not in expression.tested_for_missing]
        causes = self._incomplete({name: cleaned[name].array.isna() for name in required})
        self._read_weights(weights, causes)
        self._drop(causes)
        if self.survey:
            self._scale_sampling_weights(self.survey)
        self._blank_unread([self.formulas[key] for key in partial], required)
        self.variables = regressors  # instruments have no effects
        for name, kind in self.frame.dtypes.items():
            if kind == "category":
                self.frame[name] = self.frame[name].cat.remove_unused_categories()

    @property
    def is_saved(self) -> bool:
        """Whether the rows come from a file, and so were accepted once."""
        return self.source.saved_format is not None

    def _parse(
        self, texts: Mapping[str, str | None], endogenous: Any, roles: list[str]
    ) -> list[str]:
        """Set the formulas, and among them the first stages. Returns the others' variables."""
        source = self.source
        given = parse_all(
            dict(enumerate(stage_texts(endogenous, source.predates(3)))), source, roles
        )
        instruments = [name for formula in given.values() for name in formula.variables]
        formulas = parse_all(texts, source, roles + instruments)
        stages = {}
        if given:
            stages = full_stages(formulas["formula"], list(given.values()), source.predates(3))
        self.formulas = formulas | parse_all(stages, source, roles)
        self.stages = list(stages)
        return list(dict.fromkeys(v for f in formulas.values() for v in f.variables))

    def _read_nondetects(self, raw: dict[str, pd.Series], reporting: Reporting) -> str | None:
        """Put numbers and sides among the `raw` columns. The left side's first variable has them.

        Returns the name of the sides' column, if there are any.
        """
        name, *_ = self.left_side("formula").variables
        if not reporting.applies_to(raw[name]):
            return None
        sides = reporting.censored or f"{name} censored"
        raw |= reported_columns(self.source, name, sides, reporting, self.notes)
        return sides

    def _incomplete(self, missing: dict[str, Array]) -> dict[str, Array]:
        """The masks of the rows that cannot be used, by their cause in words."""
        causes = {f"missing {name}": rows for name, rows in missing.items() if rows.any()}
        if len(ends := self._brackets) == 2:
            open_ends = ~np.isfinite([self.end(0), self.end(1)])
            if (both := open_ends.all(axis=0)).any():
                causes[f"missing both {ends[0]} and {ends[1]}"] = both
        return causes

    def _read_weights(self, given: Weights, causes: dict[str, Array]) -> None:
        """Rows of weight 0 join the `causes`. Incomplete ones without a weight were not sampled."""
        name = given.weights if isinstance(given, Survey | Frequencies) else given
        self.weights = np.ones(len(self)) if name is None else self.numbers(name)
        is_incomplete = np.any([np.zeros(len(self), dtype=bool), *causes.values()], axis=0)
        sampled = ~(is_incomplete & np.isnan(self.weights))
        if (bad := sampled & (~(self.weights >= 0) | np.isinf(self.weights))).any():
            raise ValueError(
                f"The weights in {name!r} are negative, infinite or missing in {bad.sum():,} "
                f"row(s), such as {self.weights[bad][0]}. Correct them, or drop those rows."
            )
        if not self.weights.all():
            causes[f"weight 0 in {name}"] = self.weights == 0
        if isinstance(given, str):
            given = Frequencies(given) if self.is_saved else kind_of(given, self.weights[sampled])
        self.weighting = given
        self.survey = given if isinstance(given, Survey) else None
        if self.survey and self.is_saved:
            self.frame[STRATUM_SIZE] = self.source.column(STRATUM_SIZE)
        elif self.survey:
            sizes = np.zeros(len(self))
            sizes[sampled] = stratum_sizes(self.survey, self.frame[sampled])
            self.frame[STRATUM_SIZE] = sizes

    def _scale_sampling_weights(self, survey: Survey) -> None:
        if survey.fpc and not survey.weights and not self.source.predates(3):
            self.weights = 1 / sampled_shares(survey, self.frame, self.numbers(STRATUM_SIZE))
        self.weights = self.weights / self.weights.mean()

    def _drop(self, causes: dict[str, Array]) -> None:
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
        self.index = self.source.index[self._kept]

    def kept(self, column: pd.Series) -> pd.Series:
        """A column of the data, in the rows used."""
        return column[self._kept].reset_index(drop=True)

    @property
    def frequencies(self) -> Array | None:
        """How often each row counts in what transforms learn, such as a mean or knots."""
        counts = isinstance(self.weighting, Frequencies) and not self.source.predates(3)
        return self.weights if counts else None

    def states_of_left_side(self, key: str) -> States:
        """What its transforms learn from the rows used."""
        side, states = self.left_side(key), new_states(self.frequencies)
        (expression,) = side.expressions.values()
        with np.errstate(all="ignore"):
            expression.evaluate(pd.DataFrame({v: self.numbers(v) for v in side.variables}), states)
        return states

    def _blank_unread(self, partial: list[Formula], required: list[str]) -> None:
        """A level such as "no job" beside a missing tenure must not become a column."""
        for name in {v for f in partial for v in f.variables} - set(required):
            read = [self.having(f.variables) for f in partial if name in f.variables]
            if is_category(self.frame[name]) or name in self.categories:
                self.frame[name] = self.frame[name].where(np.any(read, axis=0))

    @cached_property
    def is_complete(self) -> bool:
        """Whether every row has the regressors of every equation."""
        return bool(self.having(self.variables).all())

    def having(self, variables: Collection[str]) -> Array:
        """The mask of the rows in which none of the `variables` is missing."""
        missing = [self.frame[name].array.isna() for name in variables]
        return ~np.any([np.zeros(len(self), dtype=bool), *missing], axis=0)

    def informing(self, key: str, rows: Array, which: str, equation: str) -> Array:
        """Those of the `rows` (a mask) that have all that a partial formula needs."""
        formula = self.formulas[key]
        names = [*self.left_side(key).variables, *formula.variables]
        lacking = {name: (rows & ~self.having([name])).sum() for name in names}
        informing = rows & self.having(names)
        counts = ", ".join(f"missing {name}: {n:,}" for name, n in lacking.items() if n)
        if rows.any() and not informing.any():
            raise ValueError(f"No {which} row is complete ({counts}). Leave out those columns.")
        if counts:
            message = (
                f"{(rows & ~informing).sum():,} of {rows.sum():,} {which} rows are incomplete "
                f"({counts}). They count in the {equation} equation alone."
            )
            notify(self.notes, DataWarning, message)
        return informing

    def __len__(self) -> int:
        return len(self.frame)

    def numbers(self, name: str) -> Array:
        return as_numbers(self.frame[name])

    def design(self, key: str) -> Design:
        if key not in self._designs:
            formula, complete = self.formulas[key], self.having(self.formulas[key].variables)
            rows = None if complete.all() else complete
            self._designs[key] = Design(formula, self.frame, rows, self.frequencies)
        return self._designs[key]

    def design_beside(self, formula: Formula, main: Design) -> Design:
        """Of terms that belong to the same equation as `main`."""
        return Design(formula, self.frame, main.complete, self.frequencies)

    def left_side(self, key: str) -> Formula:
        side = self.formulas[key].outcome
        if side is None:
            raise ValueError(f"{self.formulas[key].text!r} needs an outcome, as in 'y ~ x'.")
        return side

    def outcome_name(self, key: str) -> str:
        return self.left_side(key).text

    def is_plain_column(self, key: str) -> bool:
        """Whether a formula's left side is a column as it stands."""
        return all(e.is_column for e in self.left_side(key).expressions.values())

    def transformed(self, key: str, values: Array) -> Array:
        """The left side, if its one variable had these values."""
        side = self.left_side(key)
        (expression,) = side.expressions.values()
        frame = pd.DataFrame(values, columns=side.variables)
        with np.errstate(all="ignore"):
            return np.asarray(expression.evaluate(frame, self.states_of_left_side(key)))

    def logarithm(self, key: str) -> Logarithm | None:
        """How to undo the left side, if it is logged."""
        side = self.formulas[key].outcome
        return logarithm_in(*side.expressions.values()) if side else None

    def end(self, side: int) -> Array:
        """One end of the brackets, which is NaN or infinite where it is open."""
        (expression,) = self.ends[side].expressions.values()
        frame = pd.DataFrame({name: self.numbers(name) for name in expression.variables})
        with np.errstate(all="ignore"):
            values = np.asarray(expression.evaluate(frame, new_states()), dtype=float)
        if (odd := np.isnan(values) & np.isfinite(frame).all(axis=1)).any():
            raise ValueError(
                f"{expression.text} is undefined in {odd.sum():,} row(s). Recode them."
            )
        return values

    def logarithm_of_ends(self) -> Logarithm | None:
        low, high = (logarithm_in(*end.expressions.values()) for end in self.ends)
        if low and high and low[1:] == high[1:]:
            return low._replace(original=f"value between {low.original} and {high.original}")
        return None

    def outcome(self, key: str, rows: Array | None = None, binary: bool = False) -> Array:
        """The left side of a formula in the `rows` (a mask), and NaN elsewhere."""
        side = self.left_side(key)
        rows = np.ones(len(self), dtype=bool) if rows is None else rows
        values = np.full(len(self), np.nan)
        for name in side.variables:
            _require_finite(self.frame[name][rows])
        if self.is_plain_column(key):
            values[rows] = (self._yes_no if binary else self.numbers)(side.variables[0])[rows]
        else:
            matrix = Design(side, self.frame, rows, self.frequencies).matrix[rows]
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
            values = as_labels(self.kept(self.source.column(name)))
        if values.isna().any():
            raise ValueError(
                f"{name!r} is missing in {values.isna().sum():,} of the rows used. "
                "Fill it in, or drop those rows before building the model."
            )
        return values.cat.remove_unused_categories()

    def source_rows(self) -> pd.DataFrame:
        """The rows used, with all their columns as they were given."""
        columns = {name: self.source.column(name)[self._kept] for name in self.source.names}
        return pd.DataFrame(columns).set_axis(self.index)

    def conform(self, values: pd.Series) -> pd.Series:
        """New values of a fitted column, in that column's type. Unseen levels are an error."""
        name = str(values.name)
        fitted = self.frame[name]
        if is_category(fitted) or name in self.categories:
            known = as_labels(fitted).cat.categories
            values = spelt_as(values, known).cat.remove_unused_categories()
            unseen = [level for level in values.cat.categories if level not in known]
            if unseen:
                raise ValueError(
                    f"{name!r} has the level {unseen[0]!r}, which the fit has not seen. "
                    f"Its levels are {in_words(known)}."
                )
            values = values.cat.set_categories(known)
            return values if is_category(fitted) else values.astype(float)
        values = clean(values.astype(object) if is_category(values) else values)
        if is_category(values):
            example = values.cat.categories[0]
            raise ValueError(f"{name!r} was fitted as a number, but now holds {example!r}.")
        return values

    def conform_frame(
        self, data: Table, variables: Sequence[str], limits: Sequence[str]
    ) -> pd.DataFrame:
        """New data with these `variables` and `limits`. Missing values stay."""
        names = dict.fromkeys([*variables, *limits])
        columns = {name: self.conform(data.column(name)) for name in names}
        for name in variables:
            _require_finite(columns[name])
        return pd.DataFrame(columns, index=pd.RangeIndex(len(data)))


def _require_finite(values: pd.Series) -> None:
    if not is_category(values) and (count := np.isinf(values.to_numpy()).sum()):
        raise ValueError(
            f"Column {values.name!r} is infinite (inf) in {count:,} row(s). Recode or drop them."
        )
