"""The levels of a category, however the data spell them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from bayestobit.numerics.autodiff import Array

_LEVELS_SHOWN = 12  # in a message


def label(value: Any) -> Any:
    """A level as names show it: 2.0 and True are 2 and 1, and what is no number is text."""
    if isinstance(value, Real | Decimal | np.bool_):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    return str(value).strip()


def _canonical(level: Any) -> Any:
    """One form for 5 and "5", or for a date and its midnight. "05" may be another ID than "5"."""
    if not isinstance(level, str):
        return level
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.0+)?", level):
        return int(level.partition(".")[0])
    if re.fullmatch(r"-?(0|[1-9]\d*)\.\d*[1-9]", level):
        return float(level)
    return re.sub(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00(:00(\.0+)?)?$", "", level)


def matching(levels: Sequence[Any], known: pd.Index) -> Array:
    """The position of each level among the `known` ones, however either is typed; or -1."""
    positions = known.get_indexer(pd.Index(list(levels), dtype=object))
    if (positions < 0).any():
        # A file reader turns "007" into 7, which can then mean nothing else.
        unpadded = {int(x): i for i, x in enumerate(known) if re.fullmatch(r"0\d+", str(x))}
        by_form = unpadded | {_canonical(level): i for i, level in enumerate(known)}
        for i in np.flatnonzero(positions < 0).tolist():
            positions[i] = by_form.get(_canonical(levels[i]), -1)
    return positions


def spelt_as(values: pd.Series, known: pd.Index) -> pd.Series:
    """As labels, with the spelling of the `known` levels wherever they are among those."""
    labels = as_labels(values)
    levels = list(labels.cat.categories)
    positions = matching(levels, known)
    respelt = [level if i < 0 else known[i] for level, i in zip(levels, positions, strict=True)]
    if respelt == levels:
        return labels
    return as_labels(_from_codes(labels.cat.codes.to_numpy(), respelt, values.name))


def _from_codes(codes: Array, levels: list[Any], name: Any) -> pd.Series:
    """A column of objects, in which the code -1 is a missing value."""
    return pd.Series(np.array([*levels, None], dtype=object)[codes], name=name)


def with_one_spelling(values: pd.Series) -> pd.Series:
    """A column that mixes types, with each ID in one of them, as when files were appended."""
    kind = types.infer_dtype(values.cat.categories if is_category(values) else values)
    if kind not in ("mixed", "mixed-integer", "date", "datetime"):
        return values
    example = next(iter(values.dropna()), "")
    if isinstance(example, list | dict | set | np.ndarray):
        return values
    codes, levels = pd.factorize(_without_stata_codes(values))
    spellings: dict[Any, Any] = {}
    numbers_first = sorted(levels, key=lambda level: (isinstance(level, str), str(level)))
    for level in numbers_first:
        spellings.setdefault(_canonical(label(level)), level)
    if len(spellings) == len(levels):
        return values
    respelt = [spellings[_canonical(label(level))] for level in levels]
    return _from_codes(codes, respelt, values.name)


def in_words(levels: pd.Index) -> str:
    """The first few levels, for a message."""
    shown = [repr(label(level)) for level in levels[:_LEVELS_SHOWN]]
    if len(levels) > _LEVELS_SHOWN:
        shown.append("...")
    return ", ".join(shown)


def _without_stata_codes(values: pd.Series) -> pd.Series:
    """`read_stata(convert_missing=True)` keeps .a to .z as objects, which cannot be hashed."""
    if values.dtype != object or types.infer_dtype(values) not in ("mixed", "mixed-integer"):
        return values
    return values.mask(values.map(lambda value: isinstance(value, StataMissingValue)))


def as_labels(values: pd.Series) -> pd.Series:
    """Categories in their declared or sorted order. Empty text is missing."""
    if is_category(values):
        codes = values.cat.codes.to_numpy()
        labels = [label(level) for level in values.cat.categories]
        order = labels
    else:
        codes, levels = pd.factorize(_without_stata_codes(values))
        labels = [label(level) for level in levels]
        order = sorted(labels, key=lambda level: (isinstance(level, str), level))
    # Only NaN differs from itself.
    present = [level for level in dict.fromkeys(order) if level != "" and level == level]
    categories = pd.Index(present, dtype=object)
    recode = np.append(categories.get_indexer(pd.Index(labels, dtype=object)), -1)
    return pd.Series(pd.Categorical.from_codes(recode[codes], categories), name=values.name)


def is_category(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)
