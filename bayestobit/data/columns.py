"""Any frame to plain columns: numbers become float64, and labels become categories."""

import numpy as np
import pandas as pd
from pandas.api import types

from bayestobit.formula.levels import as_labels, is_category
from bayestobit.numerics.autodiff import Array

# Numbers as people type them: "1,5", "<0.5", "$1 200", "12%".
_LOOKS_NUMERIC = r"[<>≤≥~=\s]*[-+−(]?[$€£]?\s*[\d.,'\s]*\d[.,]?(?:[eE][-+]?\d+)?\s*[%$€£)*]?"
_UNIT = r"\s*[a-zA-Zµ°/]{1,6}"  # "12.5 kg"
_FEW_LEVELS = 20  # beyond this, labels that are mostly numbers are measurements
_FEW_ORDERED = 10  # numbers that an ordered category may have, as a rating scale does
_EXACT_INTEGERS = 2**53  # beyond this, float64 would merge neighbouring IDs


def as_numbers(values: pd.Series) -> Array:
    """A clean column's values, which may be categories if their labels are numbers."""
    if is_category(values):
        text = _text_levels(values)
        if text:
            raise ValueError(
                f"Column {values.name!r} must be numeric, but holds {text[0]!r}. Recode it, or "
                "read a Stata or SPSS file with convert_categoricals=False."
            )
    return values.to_numpy(dtype=float)


def clean(values: pd.Series, declared_category: bool = False) -> pd.Series:
    """A float64 or categorical copy. `declared_category` lets digits and dates be labels."""
    if is_category(values):
        return _clean_category(values, declared_category)
    if types.is_complex_dtype(values.dtype):
        raise ValueError(f"Column {values.name!r} holds complex numbers. Use their real part.")
    if types.is_numeric_dtype(values.dtype) or types.is_bool_dtype(values.dtype):
        numbers = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
        if declared_category and (np.abs(numbers) > _EXACT_INTEGERS).any():
            return as_labels(values)
        return pd.Series(numbers, name=values.name, copy=False)
    return _clean_objects(values, declared_category)


def _text_levels(labels: pd.Series) -> list[str]:
    return [level for level in labels.cat.categories if isinstance(level, str)]


def _clean_category(values: pd.Series, declared_category: bool) -> pd.Series:
    labels = as_labels(values)
    text = _text_levels(labels)
    numeric_levels = len(labels.cat.categories) - len(text)
    # Stata and SPSS files give these for a number with a few labelled codes.
    if text and numeric_levels > _FEW_LEVELS and not declared_category:
        raise _text_among_numbers(values.name, text)
    return labels


def _clean_objects(values: pd.Series, declared_category: bool) -> pd.Series:
    """Clean a column of text, dates or other Python objects."""
    name = values.name
    example = next(iter(values.dropna()), "")
    if isinstance(example, list | dict | set | np.ndarray):
        raise ValueError(f"Column {name!r} holds collections such as {example!r}, not values.")
    labels = as_labels(values)
    if not _text_levels(labels):
        levels = labels.cat.categories
        if declared_category and any(abs(level) > _EXACT_INTEGERS for level in levels):
            return labels
        return labels.astype(float)
    if declared_category:
        return labels
    if hasattr(example, "isoformat"):
        raise ValueError(
            f"Column {name!r} holds dates or times, such as {example}. Convert them to a number "
            f"(of days, say), or write C({name}) for one level per date."
        )
    return _numbers_or_labels(labels)


def require_finite(values: pd.Series) -> None:
    """Refuse infinities in a clean column. Missing values pass."""
    if is_category(values):
        return
    count = np.isinf(values.to_numpy()).sum()
    if count:
        raise ValueError(
            f"Column {values.name!r} is infinite (inf) in {count:,} row(s). Recode or drop them."
        )


def refuse_ordered_numbers(values: pd.Series) -> None:
    """Stata files make a category of any number whose missing codes have labels."""
    if not (is_category(values) and values.cat.ordered):
        return
    labels = as_labels(values).cat.remove_unused_categories()
    count = len(labels.cat.categories) - len(_text_levels(labels))
    if count > _FEW_ORDERED:
        raise ValueError(
            f"Column {values.name!r} is an ordered category with {count} numbers as levels, as "
            "read_stata() makes of a number whose codes have labels. For one slope, convert it "
            f"with pandas.to_numeric; for a dummy for each level, write C({values.name})."
        )


def refuse_flag_as_limit(values: pd.Series) -> None:
    if types.infer_dtype(values) == "boolean":
        raise flag_as_limit(str(values.name))


def flag_as_limit(name: str) -> ValueError:
    return ValueError(
        f"The limit column {name!r} holds yes/no flags, not limits. Give a column with each row's "
        "limit: for lower= and upper=, on the scale of the formula's left side."
    )


def _looks_numeric(text: pd.Series, counts: Array) -> bool:
    """Whether most rows, or most levels, look like numbers. `counts` has each level's rows."""
    pattern = _LOOKS_NUMERIC
    if len(text) > _FEW_LEVELS:
        pattern += f"(?:{_UNIT})?"
    with_plain_spaces = text.str.replace("[\xa0\u202f]", " ", regex=True)
    is_numeric = with_plain_spaces.str.fullmatch(pattern).to_numpy()
    return counts[is_numeric].sum() > counts.sum() / 2 or is_numeric.mean() > 0.5


def _numbers_or_labels(labels: pd.Series) -> pd.Series:
    """Text as numbers if it plainly is, as labels if it plainly is not, and otherwise an error."""
    text = pd.Series(labels.cat.categories.astype(str))
    if not _looks_numeric(text, labels.value_counts(sort=False).to_numpy()):
        return labels
    numbers = pd.to_numeric(text, errors="coerce")
    # Whole numbers as text may be codes, and "1.200" may be twelve hundred.
    ambiguous = text.str.fullmatch(r"[-+]?(\d+|\d{1,3}\.\d{3})").all()
    if numbers.notna().all() and not ambiguous:
        values = np.append(text.to_numpy(dtype=object).astype(float), np.nan)
        return pd.Series(values[labels.cat.codes.to_numpy()], name=labels.name)
    examples = text[numbers.isna()] if numbers.isna().any() else text
    raise _text_among_numbers(labels.name, list(examples[:3]))


def _text_among_numbers(name: object, examples: list[str]) -> ValueError:
    shown = ", ".join(map(repr, examples[:3]))
    return ValueError(
        f"Column {name!r} looks numeric but holds text, such as {shown}. Convert it to "
        "numbers (see pandas.to_numeric, or decimal= and na_values= when reading the file; "
        f"'<0.5' is read only in Tobit's outcome and in censored_predictors=), or write C({name}) "
        "if it is a category."
    )
