"""A panel's rows, arranged by group. A piece's `rows` here hold group codes, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.likelihood.rows import Piece, squares
from bayestobit.numerics.autodiff import Array


@dataclass(frozen=True)
class Part:
    piece: Piece  # its `rows` hold each row's position among the batch's groups
    add: Any  # the sparse matrix that sums rows into groups, by weight


@dataclass(frozen=True)
class Batch:
    """Some groups that share a quadrature rule."""

    groups: Array
    rung: int
    parts: list[Part]


def between_and_within(
    piece: Piece, weights: Array, location: str, scale: str
) -> tuple[Piece, Piece]:
    """Normal rows as their groups' means, which alone meet the intercept, and the rest.

    The rest count with their groups' `weights`.
    """
    groups, position = np.unique(piece.rows, return_inverse=True)
    add = sparse.csr_array((piece.weights, (position, np.arange(len(piece)))))
    counts = add.sum(axis=1)
    y, matrix = add @ piece.columns["y"] / counts, add @ piece.designs[location] / counts[:, None]
    within = replace(
        piece,
        weights=piece.weights * weights[piece.rows],
        columns={"y": piece.columns["y"] - y[position]},
        designs={location: piece.designs[location] - matrix[position]},
    )
    between = Piece(piece.function, groups, counts, {"y": y}, {location: matrix})
    return between, squares(within, location, scale, 0.0)


def of_groups(piece: Piece, groups: Array) -> tuple[Piece, Array]:
    """Their rows, coded by position among `groups`, and where each group's begin and end."""
    starts = piece.rows.searchsorted(groups)
    counts = piece.rows.searchsorted(groups, side="right") - starts
    ends, local = (
        np.concatenate([[0], np.cumsum(counts)]),
        np.repeat(np.arange(len(groups)), counts),
    )
    return replace(piece[np.arange(ends[-1]) + (starts - ends[:-1])[local]], rows=local), ends


def batch_of(pieces: Sequence[Piece], groups: Array, rung: int) -> Batch:
    parts = []
    for piece in pieces:
        taken, ends = of_groups(piece, groups)
        if count := len(taken):
            add = sparse.csr_array((taken.weights, np.arange(count), ends), (len(groups), count))
            parts.append(Part(taken, add))
    return Batch(groups, rung, parts)


def batches_of(
    pieces: Sequence[Piece], rungs: Array, rule: Callable[[int], tuple[Array, Array]], cells: int
) -> list[Batch]:
    """Groups by rule, with about `cells` rows times nodes in each batch. Rung -1 is skipped."""
    sizes = sum(np.bincount(piece.rows, minlength=len(rungs)) for piece in pieces) + np.ones(1)
    batches = []
    for rung in np.unique(rungs[rungs >= 0]).tolist():
        groups, nodes = np.flatnonzero(rungs == rung), rule(rung)[1].size
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes[groups]) * nodes // cells)) + 1
        batches += [batch_of(pieces, part, rung) for part in np.split(groups, cuts)]
    return batches
