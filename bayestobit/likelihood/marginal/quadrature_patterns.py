"""Groups whose rows are alike share a *pattern*, which is integrated once and counted.

They are common where regressors are discrete and outcomes are binary or censored.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from bayestobit.likelihood.pieces import Piece
from bayestobit.numerics.autodiff import Array


def _row_hashes(piece: Piece, term_number: int) -> Array:
    """64 bits that depend on all that the term reads of each row."""
    columns = [piece.weights, *piece.columns.values()]
    for design in piece.designs.values():
        columns += list(design.T)
    hashes = pd.util.hash_array(np.full(len(piece), term_number + 1))
    for column in columns:
        bits = (column + 0.0).astype(float).view(np.uint64)  # the sum turns -0 into 0
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(bits))
    return hashes


def patterns_of(pieces: Sequence[Piece], group_count: int) -> Array:
    """Each group's pattern, numbered as they first occur. The order of its rows does not matter.

    Hashes are compared. Among a million groups, two agree by chance once in 30 million samples.
    """
    if any(sparse.issparse(design) for piece in pieces for design in piece.designs.values()):
        return np.arange(group_count)
    hashes = np.zeros(group_count, dtype=np.uint64)
    for term_number, piece in enumerate(pieces):
        np.add.at(hashes, piece.rows, _row_hashes(piece, term_number))
    patterns, _ = pd.factorize(hashes)
    return patterns
