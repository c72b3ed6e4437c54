"""Block-diagonal matrices, given as squares x side x side x chains. The squares repeat in turn."""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.small_matrices import invert_lower

_SMALLEST_SD = 1e-150  # whose inverse can still be squared


@compiled
def precision_from_root(root: Array) -> tuple[Array, Array]:
    """The inverse of L L' for a lower-triangular L, and L's log diagonal (entries x chains)."""
    squares, side, _, chains = root.shape
    precision = np.zeros(root.shape)
    log_diagonal = np.empty((squares * side, chains))
    inverse = np.zeros((side, side))
    for square in range(squares):
        for chain in range(chains):
            lower = root[square, :, :, chain].copy()
            for j in range(side):
                lower[j, j] = max(lower[j, j], _SMALLEST_SD)
                log_diagonal[square * side + j, chain] = np.log(lower[j, j])
            invert_lower(lower, inverse)
            for j in range(side):
                for m in range(j + 1):
                    for k in range(j + 1):
                        precision[square, m, k, chain] += inverse[j, m] * inverse[j, k]
    return precision, log_diagonal


@compiled
def add_product(matrices: Array, x: Array, out: Array) -> None:
    """Add to `out` each chain's matrix times its column of `x` (entries x chains)."""
    squares, side, _, chains = matrices.shape
    for number in range(len(x) // side):
        matrix = matrices[number % squares]
        start = number * side
        for j in range(side):
            for m in range(side):
                for chain in range(chains):
                    out[start + j, chain] += matrix[j, m, chain] * x[start + m, chain]
