"""A block's coefficients, drawn jointly with the fixed ones given the latent outcomes.

Each level's coefficients are eliminated in turn, which leaves a Schur complement as small as the
fixed part. With crossed factors, this collapsed sampler takes time in proportion to the rows
(Papaspiliopoulos, Roberts and Zanella, 2020).
"""

from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Block
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled, inlined, unrolling
from bayestobit.numerics.small_matrices import factorise, solve_lower, solve_transposed


class BlockState:
    """One block in all chains, for its centred columns Z, and the fixed columns X.

    Attributes:
        values: Its coefficients (chains x levels x width).
        scores: Z' times the residuals, in the same shape.
        precision: Of a level's prior (chains x width x width).
        gram: Z'Z in each level.
    """

    def __init__(self, block: Block, rows: Array, fixed: Array, chains: int):
        self.block = block
        self._terms = unrolling(block.width)
        self._codes = block.codes[rows].astype(np.uint32)  # unsigned indices need no wrapping
        self._columns = np.ascontiguousarray(block.centred_columns()[rows])
        cells = (block.codes[rows], np.arange(len(rows)))
        shape = (block.level_count, len(rows))
        sums = [sparse.csr_array((column, cells), shape) for column in self._columns.T]
        self.gram = np.stack([summing @ self._columns for summing in sums], axis=1)
        cross = np.stack([summing @ fixed for summing in sums], axis=1)
        self._cross = np.ascontiguousarray(np.moveaxis(cross, 2, 0))  # X'Z: fixed x levels x width
        self.values = np.zeros((chains, block.level_count, block.width))
        self.scores = np.zeros_like(self.values)
        self.precision = np.zeros((chains, block.width, block.width))
        self._in_residuals = np.zeros_like(self.values)
        # Each level's Cholesky factor, and with it whitened, its cross products and its gradient.
        self._roots = np.empty((chains, *self.gram.shape))
        self._whitened = np.empty((chains, fixed.shape[1] + 1, block.size))

    def eliminate(self, residuals: Array, weights: Array) -> tuple[Array, Array]:
        """What integrating out this block takes from the fixed precision, and from its gradient.

        `weights` are the errors' precisions.
        """
        self.scores.fill(0)
        _sum_by_level(self._terms, self._codes, self._columns, residuals, self.scores)
        state = (self.values, self.scores, self.precision, self.gram, self._cross)
        _eliminate(self._terms, *state, weights, self._roots, self._whitened)
        products = self._whitened @ self._whitened.mT
        return products[:, :-1, :-1], products[:, -1, :-1]

    def draw(self, fixed_change: Array, rng: np.random.Generator) -> None:
        """After `eliminate`, given how the fixed coefficients have changed."""
        moved = (fixed_change[:, None] @ self._whitened[:, :-1])[:, 0]
        means = (self._whitened[:, -1] - moved).reshape(self.values.shape)
        cross = self._cross.reshape(len(self._cross), self.block.size)
        self.scores -= (fixed_change @ cross).reshape(self.values.shape)
        whitened = means + rng.standard_normal(means.shape)
        _substitute(self._terms, whitened, self._roots, self.gram, self.values, self.scores)

    def shift(self, change: Array) -> None:
        """Add a `change` (chains x coefficients) that the residuals have already followed."""
        self.values += change.reshape(self.values.shape)
        self._in_residuals[:] = self.values

    def update_residuals(self, residuals: Array) -> None:
        """For all that its coefficients have changed since the last call."""
        change = self.values - self._in_residuals
        _subtract(self._terms, self._codes, self._columns, change, residuals)
        self._in_residuals[:] = self.values


@compiled
def _sum_by_level(terms: Any, codes: Array, columns: Array, residuals: Array, sums: Array) -> None:
    for row in range(len(codes)):
        for chain in range(len(residuals)):
            for j in range(len(terms)):
                sums[chain, codes[row], j] += columns[row, j] * residuals[chain, row]


@compiled
def _subtract(terms: Any, codes: Array, columns: Array, change: Array, residuals: Array) -> None:
    for chain in range(len(residuals)):
        for row in range(len(codes)):
            total = 0.0
            for j in range(len(terms)):
                total += columns[row, j] * change[chain, codes[row], j]
            residuals[chain, row] -= total


@inlined
def _whiten(root: Array, x: Array, width: int, out: Array, start: int) -> None:
    solve_lower(root, x, width)
    for j in range(width):
        out[start + j] = x[j]


@compiled
def _eliminate(
    terms: Any,
    values: Array,
    scores: Array,
    precision: Array,
    gram: Array,
    cross: Array,
    weights: Array,
    roots: Array,
    whitened: Array,
) -> None:
    width = len(terms)
    x = np.empty(width)
    for chain in range(len(weights)):
        weight = weights[chain]
        for level in range(len(gram)):
            root = roots[chain, level]
            for j in range(width):
                x[j] = weight * scores[chain, level, j]
                for m in range(width):
                    root[j, m] = weight * gram[level, j, m] + precision[chain, j, m]
                    x[j] -= precision[chain, j, m] * values[chain, level, m]
            factorise(root, width)
            _whiten(root, x, width, whitened[chain, len(cross)], level * width)
            for k in range(len(cross)):
                for j in range(width):
                    x[j] = weight * cross[k, level, j]
                _whiten(root, x, width, whitened[chain, k], level * width)


@compiled
def _substitute(
    terms: Any,
    whitened: Array,
    roots: Array,
    gram: Array,
    values: Array,
    scores: Array,
) -> None:
    """Add each level's change, given `whitened`, and keep the scores up to date."""
    width = len(terms)
    change = np.empty(width)
    for chain in range(len(whitened)):
        for level in range(len(gram)):
            for j in range(width):
                change[j] = whitened[chain, level, j]
            solve_transposed(roots[chain, level], change, width)
            for j in range(width):
                values[chain, level, j] += change[j]
                for m in range(width):
                    scores[chain, level, j] -= gram[level, j, m] * change[m]
