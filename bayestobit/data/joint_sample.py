"""The rows that any of several models of one table uses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data import missing
from bayestobit.data.formulas import variables_in
from bayestobit.data.sample import Sample
from bayestobit.data.table import Table
from bayestobit.formula.design import Design
from bayestobit.formula.multilevel import BarTerm
from bayestobit.formula.parsing import Formula, parse
from bayestobit.numerics.autodiff import Array

_ONE_TABLE = (
    "Build all the models on one table. It may have missing values: a row that lacks one outcome "
    "counts for the others."
)


def formula_key(name: str) -> str:
    """That of a member's formula in the joint sample."""
    return f"{name}:formula"


def padded(values: Array, rows: Array, absent: float = np.nan) -> Array:
    """`values` in the `rows` of a mask, and `absent` in the others."""
    whole = np.full((len(rows), *values.shape[1:]), absent)
    whole[rows] = values
    return whole


class JointSample(Sample):
    """It holds the members' regressors, groups and weights. Their outcomes stay with them.

    Attributes:
        members: Each model's own sample, by name.
        rows: By name, the mask of the rows that are that model's.
    """

    def __init__(self, members: Mapping[str, Sample]):
        self.members = dict(members)
        table = _shared_table(members)
        _require_distinct_outcomes(members)
        super().__init__(table, {}, _shared_weights(members))
        self.rows = {name: member.is_used[self.is_used] for name, member in members.items()}
        self._require_groups()
        self._member_of: dict[Design, str] = {}
        for name, member in members.items():
            design = member.design("formula").in_rows(self.rows[name])
            design.formula = self.formulas[formula_key(name)]
            self._designs[formula_key(name)] = design
            self._member_of[design] = name

    def _parse_formulas(self, *_: Any, **__: Any) -> None:
        self.formulas = {formula_key(name): _right_side(m) for name, m in self.members.items()}
        self.stages = []
        self.times = []
        self.variables = variables_in(self.formulas.values())
        self.categories = {name for m in self.members.values() for name in m.categories}
        self.factors = [name for member in self.members.values() for name in member.factors]

    def _required_columns(self, partial: Collection[str], unseen: Collection[str]) -> list[str]:
        return []

    def _open_brackets(self, brackets: Sequence[str]) -> missing.Causes:
        """The rows that show nothing of any outcome."""
        is_unused = ~np.any([member.is_used for member in self.members.values()], axis=0)
        return {"in none of the models": is_unused} if is_unused.any() else {}

    def _require_groups(self) -> None:
        for name in self.factors:
            if count := self.frame[name].isna().sum():
                raise ValueError(
                    f"The factor {name!r} is missing in {count:,} row(s) that another outcome "
                    "uses. Fill it in, or drop those rows from the table."
                )

    def design_in_rows_of(self, formula: Formula, main: Design) -> Design:
        name = self._member_of[main]
        member = self.members[name]
        return member.design_in_rows_of(formula, member.design("formula")).in_rows(self.rows[name])

    def columns_of(self, name: str) -> dict[str, pd.Series]:
        """Those of a member that this sample lacks, such as its outcome, in all rows."""
        positions = np.flatnonzero(self.rows[name])
        frame = self.members[name].frame.set_axis(positions).reindex(range(len(self)))
        return {str(column): frame[column] for column in frame if column not in self.frame}


def _right_side(member: Sample) -> Formula:
    """With `group=` as the term that it stands for."""
    formula = replace(member.formulas["formula"], outcome=None)
    if member.group is None:
        return formula
    intercept = (BarTerm("1", member.group, (member.group,), True), parse("~ 1", ()))
    return replace(formula, bars=[intercept, *formula.bars])


def _shared_table(members: Mapping[str, Sample]) -> Table:
    """The widest of their tables, if the others are the same as far as the models read them."""
    widest = max(members, key=lambda name: len(members[name].source.names))
    table = members[widest].source
    for name, member in members.items():
        difference = _difference(member, table)
        if difference:
            raise ValueError(
                f"The models of {widest!r} and {name!r} have different data: {difference}. "
                f"{_ONE_TABLE}"
            )
    return table


def _difference(member: Sample, table: Table) -> str | None:
    source = member.source
    if len(source) != len(table):
        return f"{len(table):,} and {len(source):,} rows"
    if not source.index.equals(table.index):
        return "their rows have other labels, or another order"
    if source.reading.is_saved and table.reading.is_saved:  # each then has only its own outcome
        return None
    for column in map(str, member.frame):
        if column not in source:
            continue
        if column not in table:
            return f"only the second has the column {column!r}"
        if not source.column(column).equals(table.column(column)):
            return f"the column {column!r} differs"
    return None


def _shared_weights(members: Mapping[str, Sample]) -> Any:
    first, *others = members
    weights = members[first].weighting
    for name in others:
        if members[name].weighting != weights:
            raise ValueError(
                f"A row has one weight for all its outcomes, but the model of {first!r} has "
                f"weights={weights}, and that of {name!r} has {members[name].weighting}. Give "
                "every model the same weights=."
            )
    return weights


def _outcome_columns(member: Sample) -> set[str]:
    return set(variables_in(member.ends or [member.left_side("formula")]))


def _require_distinct_outcomes(members: Mapping[str, Sample]) -> None:
    """Otherwise an outcome's own distribution would not be its model's."""
    outcomes = {name: _outcome_columns(member) for name, member in members.items()}
    for name, columns in outcomes.items():
        listing = ", ".join(map(repr, sorted(columns)))
        for other, member in members.items():
            if other != name and columns == outcomes[other]:
                raise ValueError(
                    f"The models of {name!r} and {other!r} have the same outcome, {listing}, so "
                    "their errors would be perfectly correlated. Keep one of them."
                )
            if other != name and columns <= set(member.variables):
                raise ValueError(
                    f"{listing} is the outcome of {name!r} and a regressor of {other!r}. Joint "
                    "relates outcomes through their errors, so take it out of that formula. For "
                    "its effect, fit one model with endogenous= or censored_predictors=."
                )
