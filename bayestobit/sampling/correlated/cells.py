"""The latent values of all cells, and their draws given each other."""

from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed, reseed
from bayestobit.numerics.compiling import compiled, inlined
from bayestobit.numerics.truncated_normal import draw_between
from bayestobit.sampling.correlated.precision import Precision


class Cells:
    """A *move* draws how far some hidden cells go in a fixed direction (Liu and Sabatti, 2000).

    Each hidden cell is a move of its own, and the precision names the others.
    """

    def __init__(self, precision: Precision, low: Array, high: Array, chains: int):
        self._ends = (low, high)
        self.values = np.repeat(np.clip(0.0, low, high)[:, None], chains, axis=1)
        first, second, places = precision.pattern
        by_cell = np.argsort(first, kind="stable")
        starts = first[by_cell].searchsorted(np.arange(len(low) + 1))
        self._neighbours = tuple(
            x.astype(np.uint32) for x in (starts, second[by_cell], places[by_cell])
        )

        hidden = np.flatnonzero(low < high)
        shifts = list(precision.shifts(low < high))
        lengths = np.array([0, *[1] * len(hidden), *(len(cells) for cells, _ in shifts)])
        cells = np.concatenate([hidden, *(cells for cells, _ in shifts)])
        weights = np.concatenate([np.ones(len(hidden)), *(direction for _, direction in shifts)])
        self._moves = (np.cumsum(lengths).astype(np.uint32), cells.astype(np.uint32), weights)
        directions: Any = sparse.csr_array(
            (weights, cells, np.cumsum(lengths)), (len(lengths) - 1, len(low))
        ).T.tocsr()
        products = directions[first].multiply(directions[second]).T
        self._to_curvatures = products.tocsr() @ sparse.csr_array(
            (np.ones(len(places)), (np.arange(len(places)), places))
        )

    def times_precision(self, table: Array) -> Array:
        return _times_precision(self._neighbours, table, self.values)

    def products(self, table: Array, cells: Array, slopes: Array, residuals: Array) -> Array:
        """Through the precision, of `slopes` that only these `cells` have: with both arrays."""
        return _products(self._neighbours, table, cells, slopes, residuals)

    def draw(self, residuals: Array, table: Array, rng: np.random.Generator) -> None:
        """The `residuals` follow the values."""
        curvatures = self._to_curvatures @ table
        state = (self.values, residuals)
        _draw(self._moves, self._neighbours, table, curvatures, *self._ends, *state, new_seed(rng))


@inlined
def _add_pull(
    neighbours: Any, table: Array, values: Array, cell: int, weight: float, pull: Array
) -> None:
    """Add `weight` times the cell's row of the precision times the `values`."""
    starts, others, places = neighbours
    for k in range(starts[cell], starts[cell + 1]):
        for chain in range(len(pull)):
            pull[chain] += weight * table[places[k], chain] * values[others[k], chain]


@compiled
def _times_precision(neighbours: Any, table: Array, values: Array) -> Array:
    product = np.zeros(values.shape)
    for cell in range(len(values)):
        _add_pull(neighbours, table, values, cell, 1.0, product[cell])
    return product


@compiled
def _products(
    neighbours: Any, table: Array, cells: Array, slopes: Array, residuals: Array
) -> Array:
    chains = slopes.shape[1]
    products = np.zeros((2, chains))
    pulls = np.empty((2, chains))
    for cell in cells:
        pulls[:] = 0
        _add_pull(neighbours, table, slopes, cell, 1.0, pulls[0])
        _add_pull(neighbours, table, residuals, cell, 1.0, pulls[1])
        for chain in range(chains):
            products[0, chain] += slopes[cell, chain] * pulls[0, chain]
            products[1, chain] += slopes[cell, chain] * pulls[1, chain]
    return products


@compiled
def _draw(
    moves: Any,
    neighbours: Any,
    table: Array,
    curvatures: Array,
    low: Array,
    high: Array,
    values: Array,
    residuals: Array,
    seed: int,
) -> None:
    reseed(seed)
    starts, cells, weights = moves
    chains = values.shape[1]
    pull, down, up, steps = np.empty(chains), np.empty(chains), np.empty(chains), np.empty(chains)
    for move in range(len(curvatures)):
        pull[:] = 0
        down[:] = -np.inf
        up[:] = np.inf
        for i in range(starts[move], starts[move + 1]):
            cell = cells[i]
            _add_pull(neighbours, table, residuals, cell, weights[i], pull)
            inverse = 1 / weights[i]
            for chain in range(chains):
                down[chain] = max(down[chain], (low[cell] - values[cell, chain]) * inverse)
                up[chain] = min(up[chain], (high[cell] - values[cell, chain]) * inverse)
        for chain in range(chains):
            root = np.sqrt(curvatures[move, chain])
            sd = 1 / root
            centre = -pull[chain] * sd
            z = draw_between(down[chain] * root - centre, up[chain] * root - centre)
            steps[chain] = (centre + z) * sd
        for i in range(starts[move], starts[move + 1]):
            for chain in range(chains):
                values[cells[i], chain] += weights[i] * steps[chain]
                residuals[cells[i], chain] += weights[i] * steps[chain]
