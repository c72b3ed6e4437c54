"""The user's table, from which columns are read only when a model names them."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayestobit.arguments import unknown
from bayestobit.formula.levels import with_one_spelling
from bayestobit.old_files.reading import reading_for

_SAS_ZERO = 2.0**-260  # what pandas.read_sas makes of a zero in an XPT file


class Table:
    """A pandas, polars or Arrow table, or a dict, which later changes to `data` do not reach.

    Attributes:
        names: The columns' names.
        index: The rows' labels.
        saved_format: For rows from a file, the format whose release first read them.
        reading: The rules by which the rows, and formulas about them, are read.
    """

    def __init__(self, data: Any, saved_format: int | None = None):
        self.saved_format = saved_format
        self.reading = reading_for(saved_format)
        if hasattr(data, "get_column"):  # polars, some of whose types have no pandas form
            self.names = list(data.columns)
            self.index = pd.RangeIndex(len(data))
            self._columns = {name: data.get_column(name).clone() for name in data.columns}
        else:
            # Before pandas 3, a shallow copy would follow changes to the original.
            frame = _as_pandas(data).copy(deep=pd.__version__ < "3")
            self.names = [str(name) for name in frame.columns]
            self.index = frame.index
            self._columns = frame.set_axis(self.names, axis=1)

    @classmethod
    def of(cls, data: Any) -> "Table":
        """`data` itself if it is a Table, and otherwise a Table of it."""
        return data if isinstance(data, Table) else cls(data)

    def __contains__(self, name: object) -> bool:
        return name in self._columns or name in self.index.names

    def __len__(self) -> int:
        return len(self.index)

    def require(self, name: str) -> None:
        """Raise an error unless `name` is a column or a level of the index."""
        if not isinstance(name, str):
            raise ValueError(f"Expected the name of a column, not {type(name).__name__}.")
        if name in self:
            return
        if re.fullmatch(r"-?[\d.]+", name):
            raise ValueError(f"Unknown column {name!r}. Pass a number without quotes.")
        raise unknown("column", name, self.names)

    def column(self, name: str) -> pd.Series:
        """The column or index level `name`, by position."""
        values = self._as_given(name)
        if self.reading.is_saved:
            return values
        if types.is_float_dtype(values.dtype):
            return _with_true_zeros(values)
        return with_one_spelling(values)

    def _as_given(self, name: str) -> pd.Series:
        self.require(name)
        if name not in self._columns:
            return pd.Series(self.index.get_level_values(name), name=name)
        values = self._columns[name]
        if isinstance(values, pd.DataFrame):
            raise ValueError(
                f"The data have {values.shape[1]} columns named {name!r}. Rename them."
            )
        if isinstance(values, pd.Series):
            return values.reset_index(drop=True)
        try:
            return _from_arrow(values.to_frame())[name]
        except ValueError:
            raise ValueError(
                f"Column {name!r} has the type {values.dtype}, which pandas cannot hold. Cast it "
                "to Float64, or to String if it is an ID."
            ) from None


def _with_true_zeros(values: pd.Series) -> pd.Series:
    """Restore the zeros of a SAS file, also in a copy that a text file has rounded."""
    numbers = values.to_numpy(float, na_value=np.nan)
    is_zero = (numbers > 0.99 * _SAS_ZERO) & (numbers < 1.01 * _SAS_ZERO)
    return values.mask(is_zero, 0.0) if is_zero.any() else values


def _as_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, dict):
        is_one_row = not any(types.is_list_like(value) for value in data.values())
        data = pd.DataFrame([data] if is_one_row else data)
    elif hasattr(data, "to_pandas") and not isinstance(data, pd.DataFrame):
        is_arrow = hasattr(data, "column_names")
        data = _from_arrow(data) if is_arrow else data.to_pandas()
    if not isinstance(data, pd.DataFrame):
        raise ValueError(
            f"`data` must be a pandas, polars or Arrow table, not {type(data).__name__}. "
            "Read a file with pandas first, and collect() a lazy frame."
        )
    if isinstance(data.columns, pd.MultiIndex):
        raise ValueError("The data have several header rows. Give each column a single name.")
    return data


def _from_arrow(table: Any) -> pd.DataFrame:
    import pyarrow as pa

    # Long IDs with a null would become floats, and merge.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.to_pandas(types_mapper=exact.get)
    # polars and Arrow list levels as they meet them, which would let row order pick the base.
    for name, values in frame.select_dtypes("category").items():
        if not values.cat.ordered:
            frame[name] = values.cat.reorder_categories(values.cat.categories.sort_values())
    return frame
