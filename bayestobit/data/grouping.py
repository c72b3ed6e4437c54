"""A division of the rows into the levels of a grouping factor."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayestobit.data.sample import Sample
from bayestobit.data.table import Table
from bayestobit.formula.levels import as_labels, spelt_as
from bayestobit.numerics.autodiff import Array

NEW_LEVEL = -1
MISSING_LEVEL = -2


def _level_labels(frame: pd.DataFrame) -> pd.Series:
    """The combinations of some columns' labels, as categories."""
    if frame.shape[1] == 1:
        return as_labels(frame.iloc[:, 0])
    columns = [as_labels(values) for _, values in frame.items()]
    codes = pd.MultiIndex.from_arrays([column.cat.codes for column in columns])
    rows, combinations = codes.factorize(sort=True)
    names: list[str | None] = []
    for combination in combinations:
        labels = (str(c.cat.categories[i]) for c, i in zip(columns, combination, strict=True))
        is_missing = min(combination) < 0
        names.append(None if is_missing else ":".join(labels))
    known = pd.Index(list(dict.fromkeys(filter(None, names))), dtype=object)
    return pd.Series(pd.Categorical.from_codes(known.get_indexer(names)[rows], known))


class Grouping:
    """The levels that the combinations of some `columns` make.

    Attributes:
        codes: Each fitted row's position among the `levels`.
    """

    def __init__(self, sample: Sample, name: str, columns: Sequence[str]):
        self.name = name
        self.columns = list(columns)
        self._sample = sample
        labels = _level_labels(sample.frame[self.columns]).cat.remove_unused_categories()
        self.codes = labels.cat.codes.to_numpy().astype(np.intp)
        self.levels = labels.cat.categories

    def is_nested_in(self, codes: Array) -> bool:
        """Whether the rows of each level share one of the `codes`."""
        cells = self.codes * (codes.max() + 1) + codes
        return len(np.unique(cells)) == len(self.levels)

    def makes_same_groups(self, other: "Grouping") -> bool:
        return len(self.levels) == len(other.levels) and self.is_nested_in(other.codes)

    def codes_in(self, data: Table) -> Array:
        """The fitted level of each new row, or else `NEW_LEVEL` or `MISSING_LEVEL`."""
        labels = self._labels_in(data)
        codes = self.levels.get_indexer(pd.Index(labels.astype(object), dtype=object))
        return np.where(labels.isna(), MISSING_LEVEL, codes)

    def shared_in(self, data: Table) -> Array:
        """Codes that tell which new rows share a level. Without the columns, none do."""
        rows = np.arange(len(data))
        if not set(self.columns) <= {*data.names, *data.index.names}:
            return rows
        codes = self._labels_in(data).cat.codes.to_numpy()
        return np.where(codes < 0, -1 - rows, codes)

    def _labels_in(self, data: Table) -> pd.Series:
        columns = {}
        for name in self.columns:
            fitted = self._sample.labels(name).cat.categories
            columns[name] = spelt_as(data.column(name), fitted)
        return _level_labels(pd.DataFrame(columns))
