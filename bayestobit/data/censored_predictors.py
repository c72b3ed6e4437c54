"""From a predictor as a laboratory wrote it down, to a column of numbers and one of sides."""

import pandas as pd

from bayestobit.data.nondetects import SIDES, SIGNS, read_reported, refuse_misleading_flags
from bayestobit.data.table import Table


def sides_column(name: str) -> str:
    """That of the frame which is -1 or 1 if the real value lies below or above, and else 0."""
    return f"side of the real {name}"


def predictor_columns(
    source: Table, name: str, flag: str | None, is_new: bool = False
) -> dict[str, pd.Series]:
    """Both columns by name. In data that are new to a fit, values without flags count as exact."""
    sides = sides_column(name)
    values = source.column(name)
    if sides in source:  # a file's columns have been through all that follows
        return {name: values, sides: source.column(sides)}
    flags = None if flag is None or (is_new and flag not in source) else source.column(flag)
    try:
        numbers, marks = read_reported(values, flags, None, [])
        if flags is not None and not is_new:
            refuse_misleading_flags(numbers, marks, flags, has_limits=False)
    except ValueError as error:
        raise ValueError(
            f"{error} For censored_predictors=, each censored row must hold its limit in {name!r}, "
            'best as text such as "<0.5"; censored= and limit= concern the outcome alone.'
        ) from None
    return {name: numbers, sides: marks.map(SIDES).map(SIGNS).astype(float).rename(sides)}
