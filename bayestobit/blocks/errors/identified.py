"""The refusal of grouped terms that say nothing which the errors' covariance could not."""

import numpy as np

from bayestobit.blocks.block import Block
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.numerics.autodiff import Array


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
