"""The values of a formula's left side, or of a bracket's end, in a clean frame."""

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers, require_finite
from bayestobit.formula.design import Design
from bayestobit.formula.expressions import States, new_states
from bayestobit.formula.levels import is_category
from bayestobit.formula.parsing import Formula
from bayestobit.numerics.autodiff import Array

_BINARY_CODINGS = [
    {"no": 0, "yes": 1},
    {"false": 0, "true": 1},
    {"n": 0, "y": 1},
    {"0": 0, "1": 1},
]


def numeric_variables(side: Formula, frame: pd.DataFrame) -> pd.DataFrame:
    """The variables of a left side, as numbers."""
    return pd.DataFrame({name: as_numbers(frame[name]) for name in side.variables})


def learnt_states(side: Formula, frame: pd.DataFrame, frequencies: Array | None) -> States:
    """What the transforms in a left side, such as scale(), learn from the rows."""
    states = new_states(frequencies)
    with np.errstate(all="ignore"):
        side.expression.evaluate(numeric_variables(side, frame), states)
    return states


def outcome_values(
    side: Formula, frame: pd.DataFrame, rows: Array, frequencies: Array | None, binary: bool
) -> Array:
    """The left side in the `rows` (a mask), and NaN elsewhere. If `binary`, it must be 0 or 1."""
    for name in side.variables:
        require_finite(frame[name][rows])
    values = np.full(len(frame), np.nan)
    if side.expression.is_column:
        column = frame[side.variables[0]]
        numbers = _as_zero_or_one(column) if binary else as_numbers(column)
        values[rows] = numbers[rows]
    else:
        matrix = Design(side, frame, rows, frequencies).matrix[rows]
        if matrix.shape[1] != 1:
            raise ValueError(f"The outcome {side.text} must be one numeric column.")
        values[rows] = matrix[:, 0]
    if binary:
        invalid = rows & ~np.isin(values, (0, 1))
        if invalid.any():
            raise ValueError(
                f"{side.text!r} must be 0 or 1, but holds {values[invalid][0]:g}. "
                f"Write a comparison, such as '{side.text} > {np.nanmin(values):g} ~ ...'."
            )
    return values


def _as_zero_or_one(column: pd.Series) -> Array:
    """Labels such as "no" and "yes" as 0 and 1. Numbers stay as they are."""
    if not is_category(column):
        return column.to_numpy()
    levels = [str(level).casefold() for level in column.cat.categories]
    for coding in _BINARY_CODINGS:
        if set(levels) <= set(coding):
            by_code = np.array([*map(coding.get, levels), np.nan])  # a missing value has code -1
            return by_code[column.cat.codes.to_numpy()]
    name = column.name
    raise ValueError(
        f"{name!r} must be 0 or 1, but has the levels {list(column.cat.categories[:5])}. "
        f'Say which is 1, as in "{name} == {column.cat.categories[-1]!r} ~ ...".'
    )


def end_values(end: Formula, frame: pd.DataFrame) -> Array:
    """One end of the brackets, which is NaN or infinite where it is open."""
    variables = numeric_variables(end, frame)
    with np.errstate(all="ignore"):
        values = np.asarray(end.expression.evaluate(variables, new_states()), dtype=float)
    undefined = np.isnan(values) & np.isfinite(variables).all(axis=1)
    if undefined.any():
        raise ValueError(
            f"{end.expression.text} is undefined in {undefined.sum():,} row(s). Recode them."
        )
    return values
