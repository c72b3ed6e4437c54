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

OTHER_END = "other end of the dilution step"  # a column


def _detection_limits(source: Table, limit: float | str | None) -> pd.Series | None:
    if not isinstance(limit, str):
        return None if limit is None else pd.Series(np.full(len(source), float(limit)))
    refuse_flag_as_limit(source.column(limit))
    return pd.Series(as_numbers(clean(source.column(limit))))


def reported_columns(
    source: Table, name: str, sides: str, reporting: Reporting, notes: list[str]
) -> dict[str, pd.Series]:
    """The outcome `name` as numbers, its `sides`, and for dilution steps their other ends."""
    if source.saved_format:  # its columns have been through all that follows
        return {key: source.column(key) for key in (name, sides, OTHER_END) if key in source}
    values, further = source.column(name), {}
    flags = source.column(sides) if reporting.censored else None
    limits = _detection_limits(source, reporting.limit)
    numbers, marks = read_reported(values, flags, limits, notes)
    if flags is not None:
        refuse_misleading_flags(numbers, marks, flags, limits is not None)
    if reporting.dilution is None:
        refuse_dilutions(numbers, marks, has_titres(values))
    elif isinstance(reporting.dilution, str):
        numbers, other_end = as_brackets(numbers, marks, reporting.dilution)
        further[OTHER_END] = pd.Series(other_end, name=OTHER_END)
    return {name: numbers, sides: marks.map(SIDES).astype(object).astype("category"), **further}
