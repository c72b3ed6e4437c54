"""A panel's rows, arranged by group. A piece's `rows` here hold group codes, in ascending order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.likelihood.marginal.quadrature_rules import SKIPPED, Rules
from bayestobit.likelihood.pieces import Piece, collapsed
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS

# Batches are cut so that their arrays stay in the cache when they meet this many draws at once.
CHUNK_DRAWS = 64
CELLS_PER_DRAW = 2 * CELLS // CHUNK_DRAWS  # rows x nodes


@dataclass(frozen=True)
class BatchPiece:
    """One term's rows in a batch."""

    piece: Piece  # its `rows` hold each row's position among the batch's groups
    summing: Any  # the sparse matrix that sums rows into groups, by weight


@dataclass(frozen=True)
class Batch:
    """Some groups that share a quadrature rule."""

    groups: Array
    rule_level: int
    parts: list[BatchPiece]


def between_and_within(
    piece: Piece, group_weights: Array, location: str, scale: str
) -> tuple[Piece, Piece]:
    """Normal rows as their groups' means, and their collapsed deviations from those.

    Only the means depend on the intercepts. The deviations count with the `group_weights`.
    """
    groups, position = np.unique(piece.rows, return_inverse=True)
    summing = sparse.csr_array((piece.weights, (position, np.arange(len(piece)))))
    counts = summing.sum(axis=1)
    mean_y = summing @ piece.columns["y"] / counts
    mean_design = summing @ piece.designs[location] / counts[:, None]
    between = replace(
        piece, rows=groups, weights=counts, columns={"y": mean_y}, designs={location: mean_design}
    )
    within = replace(
        piece,
        weights=piece.weights * group_weights[piece.rows],
        columns={"y": piece.columns["y"] - mean_y[position]},
        designs={location: piece.designs[location] - mean_design[position]},
    )
    # The means are weighted by their counts, and so carry all the density constants.
    return between, collapsed(within, location, scale, count=0.0)


def rows_in_groups(piece: Piece, groups: Array) -> tuple[Piece, Array]:
    """The `groups`' rows, coded by position among them, and the bounds of each group's rows."""
    starts = piece.rows.searchsorted(groups)
    counts = piece.rows.searchsorted(groups, side="right") - starts
    bounds = np.concatenate([[0], np.cumsum(counts)])
    positions = np.repeat(np.arange(len(groups)), counts)
    rows = np.arange(bounds[-1]) + (starts - bounds[:-1])[positions]
    return replace(piece[rows], rows=positions), bounds


def batch_of(pieces: Sequence[Piece], groups: Array, rule_level: int) -> Batch:
    parts = []
    for piece in pieces:
        taken, bounds = rows_in_groups(piece, groups)
        if len(taken):
            shape = (len(groups), len(taken))
            summing = sparse.csr_array((taken.weights, np.arange(len(taken)), bounds), shape)
            parts.append(BatchPiece(taken, summing))
    return Batch(groups, rule_level, parts)


def group_sizes(pieces: Sequence[Piece], group_count: int) -> Array:
    """The cost of a node in each group, in rows. Its prior costs as much as one."""
    sizes = np.ones(group_count)
    for piece in pieces:
        sizes += np.bincount(piece.rows, minlength=group_count)
    return sizes


def batches_of(
    pieces: Sequence[Piece], rules: Rules, rule_levels: Array, cells: int = CELLS_PER_DRAW
) -> list[Batch]:
    """The groups by their `rule_levels`, with about `cells` rows times nodes in each batch."""
    parts = partition(group_sizes(pieces, len(rule_levels)), rules, rule_levels, cells)
    return [batch_of(pieces, groups, level) for groups, level in parts]


def partition(
    sizes: Array, rules: Rules, rule_levels: Array, cells: int
) -> Iterator[tuple[Array, int]]:
    """The groups of each batch, and their level."""
    for level in np.unique(rule_levels[rule_levels != SKIPPED]).tolist():
        groups = np.flatnonzero(rule_levels == level)
        batch_numbers = np.cumsum(sizes[groups]) * rules.node_count(level) // cells
        cuts = np.flatnonzero(np.diff(batch_numbers)) + 1
        for some in np.split(groups, cuts):
            yield some, level
