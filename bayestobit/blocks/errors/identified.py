"""Refusals of terms that leave the errors' covariance without information, or without a bound."""

from collections.abc import Mapping

import numpy as np

from bayestobit.blocks.block import Block
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.formula.design import Design
from bayestobit.numerics.autodiff import Array

_ROUNDING = 1e-7  # relative; that of single precision


def require_apart_from_errors(blocks: Blocks, errors: ErrorCovariance, entries: Entries) -> None:
    """Where every level lies within a unit, its effects are part of that unit's covariance."""
    units = np.zeros(entries.rows.max() + 1, dtype=np.intp)
    units[entries.rows] = entries.units
    for grouping, block in blocks.by_grouping.items():
        if not grouping.is_nested_in(units):
            continue
        if errors.is_markov:
            _require_two_lags(block, errors, entries)
        elif depend_on_position(block.columns(), entries).any():
            raise ValueError(
                f"{errors.words.spelling} already allows any covariance within a level of "
                f"{block.name!r}, so the data cannot tell {block.words.spelling} from it. Leave "
                "that term out. A factor that holds many units, such as a site, may stay."
            )


def require_inexact_fit(
    errors: ErrorCovariance, entries: Entries, designs: Mapping[str, Design | None]
) -> None:
    """An SD falls to zero if the terms can fit all the exact values that have it."""
    labels = errors.labels or [""]
    positions = entries.positions if errors.labels else np.zeros(len(entries.rows))
    for position, label in enumerate(labels):
        chosen = np.flatnonzero((positions == position) & ~entries.is_hidden)
        if not len(chosen):
            continue
        design = designs[entries.keys[entries.equations[chosen[0]]]]
        assert design
        rows = entries.rows[chosen]
        columns = design.matrix[rows]
        columns = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
        y = entries.low[chosen] - (design.shift + np.zeros(len(design.matrix)))[rows]
        coefficients, _, rank, _ = np.linalg.lstsq(columns, y)
        is_exact = np.abs(y - columns @ coefficients).max() <= _ROUNDING * np.abs(y).max()
        if is_exact and len(rows) > rank + 2:
            where = f" at {label}" if label else ""
            raise ValueError(
                f"The terms fit the outcome{where} exactly, so its SD falls to zero. Remove the "
                "term that restates it; if that is a baseline, leave out the baseline's own rows."
            )


def depend_on_position(columns: Array, entries: Entries) -> Array:
    """Which of the rows' `columns` depend on nothing else, and so are the same in every unit."""
    columns = columns[entries.rows]
    at_position = np.zeros((entries.positions.max() + 1, columns.shape[1]))
    at_position[entries.positions] = columns
    return (columns == at_position[entries.positions]).all(axis=0)


def _require_two_lags(block: Block, errors: ErrorCovariance, entries: Entries) -> None:
    order = np.lexsort((entries.positions, entries.units))
    has_a_next = np.diff(entries.units[order]) == 0
    gaps = np.diff(entries.positions[order])[has_a_next]
    if np.bincount(entries.units).max() <= 2 and np.allclose(gaps, gaps[0]):
        raise ValueError(
            f"Each unit has at most two rows, the same time apart, so the data cannot tell "
            f"{block.words.spelling} from {errors.words.spelling}. Keep one of them."
        )
