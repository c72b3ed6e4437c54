"""From an outcome as a laboratory wrote it down, to plain columns of numbers and sides."""

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers, clean, refuse_flag_as_limit
from bayestobit.data.dilutions import as_brackets, refuse_dilutions
from bayestobit.data.nondetects import (
    SIDES,
    Reporting,
    has_titres,
    read_reported,
    refuse_misleading_flags,
)
from bayestobit.data.table import Table

OTHER_END = "other end of the dilution step"  # the name of a column in the frame


def _detection_limits(source: Table, limit: float | str | None) -> pd.Series | None:
    """Each row's value of `limit=`."""
    if limit is None:
        return None
    if not isinstance(limit, str):
        return pd.Series(np.full(len(source), float(limit)))
    column = source.column(limit)
    refuse_flag_as_limit(column)
    return pd.Series(as_numbers(clean(column)))


def reported_columns(
    source: Table, name: str, sides_column: str, reporting: Reporting, notes: list[str]
) -> dict[str, pd.Series]:
    """The outcome `name` as numbers, its sides, and for dilution steps their other ends."""
    if source.reading.is_saved:  # its columns have been through all that follows
        names = (name, sides_column, OTHER_END)
        return {column: source.column(column) for column in names if column in source}
    values = source.column(name)
    flags = source.column(sides_column) if reporting.censored else None
    limits = _detection_limits(source, reporting.limit)
    numbers, marks = read_reported(values, flags, limits, notes)
    if flags is not None:
        refuse_misleading_flags(numbers, marks, flags, has_limits=limits is not None)
    columns = {name: numbers, sides_column: marks.map(SIDES).astype(object).astype("category")}
    if reporting.dilution is None:
        refuse_dilutions(numbers, marks, has_titres(values))
    elif isinstance(reporting.dilution, str):
        steps, other_end = as_brackets(numbers, marks, reporting.dilution)
        columns[name] = steps
        columns[OTHER_END] = pd.Series(other_end, name=OTHER_END)
    return columns
