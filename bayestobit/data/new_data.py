"""New values of a fitted column, in the type and the levels that the fit knows."""

import pandas as pd

from bayestobit.data.columns import clean
from bayestobit.formula.levels import as_labels, in_words, is_category, spelt_as


def as_fitted_levels(values: pd.Series, fitted: pd.Series) -> pd.Series:
    """For a column that was fitted as a category. Unseen levels are an error."""
    name = str(values.name)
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


def as_fitted_numbers(values: pd.Series) -> pd.Series:
    """For a column that was fitted as a number. Text is an error."""
    name = str(values.name)
    if is_category(values):
        values = values.astype(object)
    values = clean(values)
    if is_category(values):
        example = values.cat.categories[0]
        raise ValueError(f"{name!r} was fitted as a number, but now holds {example!r}.")
    return values
