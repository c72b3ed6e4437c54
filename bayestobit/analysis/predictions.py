"""Expected values for each row, computed block by block when they are asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_frame, as_labels, column
from bayestobit.data.limits import windows
from bayestobit.families.base import Family
from bayestobit.families.panel import Panel
from bayestobit.maths.jets import Array


def _new_rows(
    family: Family, data: pd.DataFrame
) -> tuple[dict[str, Array], tuple[Array, Array], Array]:
    """The designs and limits of new data, and which rows are complete."""
    frame = family.sample.conform_frame(data, family.limits.columns)
    complete = frame[family.sample.variables].notna().all(axis=1).to_numpy()
    known, matrices = frame[complete].reset_index(drop=True), {}
    for key, design in family.layout.designs.items():
        matrices[key] = np.zeros((len(frame), len(design.names)))
        if len(known):
            matrices[key][complete] = built = design.build(known)
            design.require_finite(built, known)
    return matrices, family.limits.of(frame), complete


def _group_codes(family: Panel, data: pd.DataFrame | None) -> Array:
    if data is None:
        return family.codes
    labels = as_labels(column(data, family.group))
    codes = family.levels.get_indexer(pd.Index(labels.astype(object), dtype=object))
    if (unseen := (codes < 0) & labels.notna()).any():
        raise ValueError(
            f"The fit has not seen {family.group} = {labels[unseen].iloc[0]!r}. "
            'Predict for new groups with groups="average".'
        )
    return codes


def predictions(
    family: Family, theta: Array, data: Any, which: str, intercepts: Array | None = None
) -> tuple[pd.Index, Callable[[slice], Array]]:
    """The rows' index, and a function that gives some of them (rows x vectors of theta).

    With `intercepts` (dimensions x groups x vectors), each row takes those of its own group.
    """
    if data is None:
        index, limits, complete = (
            family.sample.index,
            family.row_limits,
            np.ones(len(family.sample), bool),
        )
        matrices = {key: design.matrix for key, design in family.layout.designs.items()}
    else:
        data = as_frame(data)
        index, (matrices, limits, complete) = data.index, _new_rows(family, data)
    if intercepts is not None and isinstance(family, Panel):
        codes = _group_codes(family, data)
        complete = complete & (codes >= 0)
    columns = np.asfortranarray(theta)

    def compute(span: slice) -> Array:
        out = np.full((span.stop - span.start, len(theta)), np.nan)
        present = np.flatnonzero(complete[span])
        for part, window in windows(*(end[span][present] for end in limits)):
            rows = present[part] + span.start
            p = family.layout.evaluate(columns, {key: m[rows] for key, m in matrices.items()})
            if intercepts is not None and isinstance(family, Panel):
                p = family.given(p, list(intercepts[:, codes[rows]]))
            out[present[part]] = family.expect(p, window.as_columns(), [which])[0]
        return out

    return index, compute
