"""The coefficients of all blocks as one sparse vector, with its normal prior and its rows.

This is the latent Gaussian field of Rue, Martino and Chopin (2009). Arrays are entries x chains.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Block, Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.fill import elimination_order
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.block_diagonal import add_product, precision_from_root
from bayestobit.numerics.sparse_cholesky import SparseCholesky

_lower_triangle = cache(np.tril_indices)


class TermRows(NamedTuple):
    """A term of the likelihood, with the sparse columns of its equations."""

    term: Term
    weights: Array
    designs: dict[str, Any]
    transposed: dict[str, Any]


class LatentPrior(NamedTuple):
    precisions: list[Array]  # of a level of each block, in the form of `Block.root`
    log_sds: list[Array]  # the same level's log diagonal of that root (width x chains)
    log_volume: Any  # half the log determinant of the whole covariance


class LatentVector:
    """The centred coefficients of the `blocks`, and then, if asked, the fixed ones.

    Attributes:
        blocks: Those with more levels first, which keeps the Cholesky factor sparse.
        at: Where each block's entries stand, level by level.
        fixed: The positions, among the parameters, of those that end the vector.
    """

    def __init__(
        self,
        layout: Layout,
        terms: Sequence[Term],
        weights: Array,
        blocks: Blocks,
        with_fixed: bool,
    ):
        self.layout = layout
        self.blocks = Blocks(elimination_order(blocks))
        self.at: dict[Block, slice] = {}
        self.size = 0
        self.fixed = np.flatnonzero(layout.mask(lambda p: with_fixed and p.design is not None))
        self.designs = self._lay_out(len(weights), with_fixed)
        self.rows = [self._rows_of(term, weights) for term in terms]
        self.widen(sparse.coo_array((self.size, self.size)))

    def widen(self, further: Any) -> None:
        """Lay out the Cholesky factor, with room for the entries of a `further` sparse matrix."""
        patterns = [self._prior_pattern(block) for block in self.blocks]
        among_fixed = self.size - len(self.fixed) + np.array(np.tril_indices(len(self.fixed)))
        tied = np.hstack([*(pattern.reshape(2, -1) for pattern in patterns), among_fixed])
        prior = sparse.coo_array((np.ones(tied.shape[1]), tuple(tied)), (self.size, self.size))
        touched: Any = sum(abs(design) for design in self.designs.values())
        self.cholesky = SparseCholesky(touched.T @ touched + prior + further)
        self._prior_entries = [self.cholesky.position(*pattern) for pattern in patterns]

    def _lay_out(self, count: int, with_fixed: bool) -> dict[str, Any]:
        """Give each coefficient its place. Returns the sparse columns of each equation."""
        entries: dict[str, list[tuple[Array, Array]]] = defaultdict(list)  # places and values
        for block in self.blocks:
            starts = self.size + block.codes * block.width
            columns = block.centred_columns().T
            for j, key in enumerate(block.keys):
                entries[key].append((starts + j, columns[j]))
            self.at[block] = slice(self.size, self.size + block.size)
            self.size += block.size
        if with_fixed:
            for key in self.layout.designs:
                for column in self.layout.predictors[key].orthonormal(np.arange(count)).T:
                    entries[key].append((np.full(count, self.size), column))
                    self.size += 1
        return {key: self._sparse(pairs) for key, pairs in entries.items()}

    def _sparse(self, pairs: list[tuple[Array, Array]]) -> Any:
        places, values = (np.column_stack(part) for part in zip(*pairs, strict=True))
        row_starts = np.arange(len(values) + 1) * len(pairs)
        shape = (len(values), self.size)
        matrix = sparse.csr_array((values.ravel(), places.ravel(), row_starts), shape)
        matrix.eliminate_zeros()
        return matrix

    def _rows_of(self, term: Term, weights: Array) -> TermRows:
        designs = {
            key: self.designs[key][term.rows] for key in self.designs if key in term.equations
        }
        transposed = {key: design.T.tocsr() for key, design in designs.items()}
        return TermRows(term, weights[term.rows], designs, transposed)

    def _prior_pattern(self, block: Block) -> Array:
        """The rows and columns of its precision's entries (2 x levels x squares x pairs)."""
        squares, side, _, _ = block.root(self.layout.constants(self.layout.start[None])).shape
        corners = np.arange(self.at[block].start, self.at[block].stop, side).reshape(-1, squares)
        return corners[..., None] + np.array(np.tril_indices(side))[:, None, None]

    def prior(self, constants: Predictors) -> LatentPrior:
        precisions = []
        log_sds = []
        log_volume = 0.0
        for block in self.blocks:
            precision, log_diagonal = precision_from_root(block.root(constants))
            precisions.append(precision)
            log_sds.append(log_diagonal)
            log_volume = log_volume + block.level_count * log_diagonal.sum(axis=0)
        return LatentPrior(precisions, log_sds, log_volume)

    def add_precision(self, prior: LatentPrior, values: Array) -> None:
        """To a matrix that is given by the `values` of its Cholesky pattern."""
        for entries, precision in zip(self._prior_entries, prior.precisions, strict=True):
            rows, columns = _lower_triangle(precision.shape[1])
            values[entries] += precision[:, rows, columns]

    def precision_adjoints(self, values: Array) -> list[Array]:
        """The transpose of `add_precision`: a lower triangle for each block."""
        adjoints = []
        for block, entries in zip(self.blocks, self._prior_entries, strict=True):
            squares = entries.shape[1]
            side = block.width // squares
            adjoint = np.zeros((squares, side, side, values.shape[1]))
            adjoint[:, *np.tril_indices(side)] = values[entries].sum(axis=0)
            adjoints.append(adjoint)
        return adjoints

    def precision_times(self, prior: LatentPrior, x: Array) -> Array:
        product = np.zeros_like(x)
        for at, precision in zip(self.at.values(), prior.precisions, strict=True):
            add_product(precision, x[at], product[at])
        return product

    def evaluate(self, rows: TermRows, base: Predictors, x: Array, order: int) -> Value:
        """A term's rows, with `x` added to the predictors' `base`.

        The derivatives are in the equations that `x` moves, and in what `base` has seeded.
        """
        p = dict(base)
        for key, design in rows.designs.items():
            index = design @ x
            p[key] = ad.seed(key, index + base[key] if key in base else index, order)
        columns = {name: values[:, None] for name, values in rows.term.columns.items()}
        return rows.term.function(p, columns)

    def effects(self, x: Array) -> Effects:
        """For the formula's own columns."""
        effects = {}
        for grouping, block in self.blocks.by_grouping.items():
            centred = x[self.at[block]].reshape(block.level_count, block.width, -1)
            effects[grouping] = np.tensordot(block.uncentring, centred, (1, 1))
        return effects

    def in_theta(self, x: Array) -> Array:
        """The coefficients that follow the parameters in theta."""
        return np.vstack([x[:0], *(x[self.at[block]] for block in self.blocks.in_theta)])
