"""The independent units of a model with any blocks: the sets of levels that rows link."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayestobit.likelihood.latent import LatentVector
from bayestobit.numerics.autodiff import Array


def summing(codes: Array, count: int) -> Any:
    """The sparse matrix that adds up the items that share a code."""
    column_starts = np.arange(len(codes) + 1)
    return sparse.csc_array((np.ones(len(codes)), codes, column_starts), (count, len(codes)))


class Partition(NamedTuple):
    """A division of the rows and the latent vector's entries into parts."""

    row_codes: Array
    entry_codes: Array
    sum_rows: Any  # the sparse matrices that add them up by part
    sum_entries: Any

    @property
    def size(self) -> int:
        return int(self.sum_rows.shape[0])


def partition(row_codes: Array, entry_codes: Array, size: int) -> Partition:
    return Partition(row_codes, entry_codes, summing(row_codes, size), summing(entry_codes, size))


def connected_units(latent: LatentVector) -> Partition:
    """The connected components of the graph in which each row links its levels of all blocks."""
    rows = np.arange(len(latent.blocks[0].codes))
    ones = np.ones(len(rows))
    by_block = [sparse.csr_array((ones, (rows, block.codes))) for block in latent.blocks]
    membership = sparse.hstack(by_block, "csr")  # rows x levels
    count, level_units = csgraph.connected_components(membership.T @ membership, directed=False)
    # Units take the order of the top factor's levels, as they do if that factor stands alone.
    top = min(latent.blocks, key=lambda block: block.level_count)
    first_levels = membership.indices[membership.indptr[:-1]]
    first_top_levels = np.full(count, top.level_count)
    np.minimum.at(first_top_levels, level_units[first_levels], top.codes)
    level_units = np.argsort(np.argsort(first_top_levels))[level_units]
    widths = np.concatenate([np.full(block.level_count, block.width) for block in latent.blocks])
    return partition(level_units[first_levels], np.repeat(level_units, widths), count)
