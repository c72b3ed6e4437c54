"""Which fitted rows inform an equation or have a quantity, and their predictors."""

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.numerics.autodiff import Array


def informing_rows(family: Family) -> Array:
    """The mask of the rows that inform the outcome's equations."""
    return np.any([family.responses[key].observed.seen for key in family.locations], axis=0)


def rows_for(family: Family, quantity: Quantity) -> Array | None:
    """The mask of the rows that a quantity concerns and can be computed in, if not all."""
    designs = family.layout.designs
    complete = [designs[key].complete for key in quantity.equations or designs]
    masks = [mask for mask in (*complete, quantity.among) if mask is not None]
    return np.all(masks, axis=0) if masks else None


def has_rows_for(family: Family, which: str) -> bool:
    rows = rows_for(family, family.quantities[which])
    return rows is None or bool(rows.any())


def where_complete(family: Family, p: Predictors, rows: Array | slice = slice(None)) -> Predictors:
    """The predictors of fitted rows, with NaN where a row lacks the regressors."""
    for key, design in family.layout.designs.items():
        if design.complete is not None:
            p = p | {key: np.where(design.complete[rows, None], p[key], np.nan)}
    return p


def given_new_groups(
    family: Family, p: Predictors, rng: np.random.Generator, rows: Array | slice = slice(None)
) -> Predictors:
    """The same, with newly drawn effects for the rows' groups."""
    codes = {grouping: grouping.codes[rows] for grouping in family.groupings}
    return family.in_new_groups(where_complete(family, p, rows), rng, codes)
