"""What one Cholesky factorisation of the latent vector's curvature costs, from the levels alone.

Blocks are eliminated in turn, those with more levels first. That ties together all levels which a
path through eliminated ones joins, and within a block the factor fills no more than its envelope
(George and Liu, 1981). So the count is an upper bound, which is close for nested factors and for
factors that cross at random.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayestobit.blocks.block import Block
from bayestobit.numerics.autodiff import Array


def elimination_order(blocks: Iterable[Block]) -> list[Block]:
    """Those with more levels first, which keeps the Cholesky factor sparse."""
    return sorted(blocks, key=lambda block: -block.level_count)


def factorisation_work(blocks: Iterable[Block]) -> float:
    """Roughly, the number of multiplications. Blocks without columns count for nothing."""
    ordered = elimination_order(block for block in blocks if block.size)
    if not ordered:
        return 0.0
    work = 0.0
    tied = ordered[0].codes  # rows share a code if the eliminated levels join them
    for number, block in enumerate(ordered):
        level_sets = _joined_levels(tied, block)
        below = block.width * _envelope(tied, block, level_sets)
        tied = level_sets[block.codes]
        for later in ordered[number + 1 :]:
            below = below + later.width * _levels_met(tied, later)[level_sets]
        # A column with c entries costs c^2 / 2, and a level has `width` columns.
        work += float(((below + block.width + 0.5) ** 3 - (below + 0.5) ** 3).sum()) / 6
    return work


def _joined_levels(tied: Array, block: Block) -> Array:
    """A code for each level, which is shared by those that tied rows join."""
    size = block.level_count + tied.max() + 1
    links = (block.codes, block.level_count + tied)
    graph = sparse.coo_array((np.ones(len(tied)), links), (size, size))
    _, codes = csgraph.connected_components(graph, directed=False)
    return codes[: block.level_count]


def _envelope(tied: Array, block: Block, level_sets: Array) -> Array:
    """For each level, how many later ones of its set are tied to it or to an earlier one."""
    count = block.level_count
    ranks = np.argsort(np.argsort(level_sets, kind="stable"))
    row_ranks = ranks[block.codes]
    first_of_tie = np.full(tied.max() + 1, count)
    np.minimum.at(first_of_tie, tied, row_ranks)
    first_partners = np.arange(count)
    np.minimum.at(first_partners, row_ranks, first_of_tie[tied])
    begun = np.cumsum(np.bincount(first_partners, minlength=count))
    return (begun - np.arange(1, count + 1))[ranks]


def _levels_met(tied: Array, block: Block) -> Array:
    """The number of the block's levels in each set of tied rows."""
    pairs = np.unique(tied.astype(np.int64) * block.level_count + block.codes)
    return np.bincount(pairs // block.level_count, minlength=tied.max() + 1)
