"""A block's coefficients, drawn jointly with the fixed ones given the latent outcomes.

Each level's coefficients are eliminated in turn, which leaves a Schur complement as small as the
fixed part. With crossed factors, this collapsed sampler takes time in proportion to the rows
(Papaspiliopoulos, Roberts and Zanella, 2020).
"""

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Block
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.small_matrices import draw_normal, factorise, solve_transposed


class BlockState:
    """One block in all chains, for its centred columns Z, and the fixed columns X.

    Attributes:
        values: Its coefficients (chains x levels x width).
        scores: Z' times the residuals, in the same shape.
        precision: Of a level's prior (chains x width x width).
        gram: Z'Z in each level.
        cross: Z'X in each level.
    """

    def __init__(self, block: Block, rows: Array, fixed: Array, chains: int):
        self.block = block
        self._codes = block.codes[rows]
        self._columns = np.ascontiguousarray(block.centred_columns()[rows])
        cells = (self._codes, np.arange(len(rows)))
        shape = (block.level_count, len(rows))
        sums = [sparse.csr_array((column, cells), shape) for column in self._columns.T]
        self.gram = np.stack([summing @ self._columns for summing in sums], axis=1)
        self.cross = np.stack([summing @ fixed for summing in sums], axis=1)
        self.values = np.zeros((chains, block.level_count, block.width))
        self.scores = np.zeros_like(self.values)
        self.precision = np.zeros((chains, block.width, block.width))
        self._in_residuals = np.zeros_like(self.values)

    def draw(
        self,
        residuals: Array,
        weights: Array,
        fixed_precision: Array,
        fixed_gradient: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Returns the change of the fixed coefficients. `weights` are the errors' precisions."""
        _sum_by_level(self._codes, self._columns, residuals, self.scores)
        state = (self.values, self.scores, self.precision, self.gram, self.cross)
        return _draw_jointly(*state, weights, fixed_precision, fixed_gradient, rng)

    def update_residuals(self, residuals: Array) -> None:
        """For all that its coefficients have changed since the last call."""
        _subtract(self._codes, self._columns, self.values - self._in_residuals, residuals)
        self._in_residuals[:] = self.values


@compiled
def _sum_by_level(codes: Array, columns: Array, residuals: Array, sums: Array) -> None:
    sums[:] = 0
    for chain in range(len(residuals)):
        for row in range(len(codes)):
            residual = residuals[chain, row]
            for j in range(columns.shape[1]):
                sums[chain, codes[row], j] += columns[row, j] * residual


@compiled
def _subtract(codes: Array, columns: Array, change: Array, residuals: Array) -> None:
    for chain in range(len(residuals)):
        for row in range(len(codes)):
            total = 0.0
            for j in range(columns.shape[1]):
                total += columns[row, j] * change[chain, codes[row], j]
            residuals[chain, row] -= total


@compiled
def _draw_jointly(
    values: Array,
    scores: Array,
    precision: Array,
    gram: Array,
    cross: Array,
    weights: Array,
    fixed_precision: Array,
    fixed_gradient: Array,
    rng: np.random.Generator,
) -> Array:
    levels, width, fixed = cross.shape
    roots = np.empty_like(gram)
    whitened = np.empty((levels, width, fixed + 1))
    stacked = whitened.reshape(levels * width, fixed + 1)
    changes = np.empty_like(fixed_gradient)
    for chain in range(len(weights)):
        weight = weights[chain]
        _eliminate(
            values[chain], scores[chain], precision[chain], gram, cross, weight, roots, whitened
        )
        products = stacked.T @ stacked
        change = changes[chain]
        change[:] = fixed_gradient[chain] - products[fixed, :fixed]
        draw_normal(fixed_precision[chain] - products[:fixed, :fixed], change, fixed, rng)
        _substitute(values[chain], scores[chain], gram, cross, roots, whitened, change, rng)
    return changes


@compiled
def _eliminate(
    values: Array,
    scores: Array,
    precision: Array,
    gram: Array,
    cross: Array,
    weight: float,
    roots: Array,
    whitened: Array,
) -> None:
    """Factorise each level's precision, and whiten its cross products and then its gradient."""
    levels, width, fixed = cross.shape
    for level in range(levels):
        for j in range(width):
            gradient = weight * scores[level, j]
            for m in range(width):
                roots[level, j, m] = weight * gram[level, j, m] + precision[j, m]
                gradient -= precision[j, m] * values[level, m]
            whitened[level, j, fixed] = gradient
            for k in range(fixed):
                whitened[level, j, k] = weight * cross[level, j, k]
        factorise(roots[level], width)
        for j in range(width):
            for m in range(j):
                for k in range(fixed + 1):
                    whitened[level, j, k] -= roots[level, j, m] * whitened[level, m, k]
            inverse = 1 / roots[level, j, j]
            for k in range(fixed + 1):
                whitened[level, j, k] *= inverse


@compiled
def _substitute(
    values: Array,
    scores: Array,
    gram: Array,
    cross: Array,
    roots: Array,
    whitened: Array,
    fixed_change: Array,
    rng: np.random.Generator,
) -> None:
    """Draw each level's coefficients given the fixed ones, and keep the scores up to date."""
    levels, width, fixed = cross.shape
    change = np.empty(width)
    for level in range(levels):
        for j in range(width):
            change[j] = whitened[level, j, fixed] + rng.standard_normal()
            for k in range(fixed):
                change[j] -= whitened[level, j, k] * fixed_change[k]
                scores[level, j] -= cross[level, j, k] * fixed_change[k]
        solve_transposed(roots[level], change, width)
        for j in range(width):
            values[level, j] += change[j]
            for m in range(width):
                scores[level, j] -= gram[level, j, m] * change[m]
