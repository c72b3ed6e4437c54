"""A covariance of a block's coefficients, updated twice: centred, and non-centred.

The first holds the coefficients b fixed, and mixes well where the data pin them. The second holds
a = L^-1 b fixed, and mixes well where they do not. Together they always do (the interweaving of
Yu and Meng, 2011). Both move the Cholesky factor L a row at a time.

The compiled steps assume the default prior: half-normal SDs, and uniform correlation matrices.
They are reversible, so a Metropolis step by the ratio of priors turns them to any other.
"""

import numpy as np

from bayestobit.blocks.block import Component
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed, reseed, uniform
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.small_matrices import invert_lower
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.gibbs.cholesky_rows import draw_centred, draw_non_centred_row
from bayestobit.sampling.gibbs.effects import BlockState


class CovarianceState:
    """One component of a block in all chains, which start at their rows of `theta`."""

    def __init__(
        self,
        state: BlockState,
        component: Component,
        prior: JointPrior,
        defaults: JointPrior,
        theta: Array,
    ):
        self._state = state
        self._covariance = component.covariance
        self._positions = np.ascontiguousarray(component.positions.T, np.uint32)
        self._prior = prior
        self._defaults = defaults
        self.at = prior.layout.positions(self._covariance.predictors)
        self._mask = np.isin(np.arange(prior.layout.size), self.at)
        self._is_default = all(prior.choices[i] == defaults.choices[i] for i in self.at)
        half_normals = (defaults.defaults.priors[sd.names[0]] for sd in self._covariance.sds)
        self._widths = np.array([half_normal.arguments[0] for half_normal in half_normals])
        self._roots = self._covariance.matrix(theta[:, self.at], False)
        _set_precision(self._roots, self._positions, state.precision)

    def hyperparameters(self) -> Array:
        """As entries of theta."""
        return self._covariance.from_root(self._roots)

    def _log_prior_ratio(self) -> Array:
        theta = np.zeros((len(self._roots), len(self._mask)))
        theta[:, self.at] = self.hyperparameters()
        chosen = self._prior.log_density_of_constants(theta, self._mask)
        return chosen - self._defaults.log_density_of_constants(theta, self._mask)

    def update(self, weights: Array, rng: np.random.Generator) -> None:
        """`weights` are the errors' precisions."""
        state = self._state
        arrays = (self._roots, state.values, state.scores)
        settings = (state.gram, self._positions, self._widths, weights, new_seed(rng))
        if self._is_default:
            interweave(*arrays, *settings)
        else:
            copies = [array.copy() for array in arrays]
            before = self._log_prior_ratio()
            interweave(*arrays, *settings)
            stays = ~accepts(self._log_prior_ratio() - before, rng)
            for array, copy in zip(arrays, copies, strict=True):
                array[stays] = copy[stays]
        _set_precision(self._roots, self._positions, state.precision)


@compiled
def _set_precision(roots: Array, positions: Array, precision: Array) -> None:
    size = roots.shape[1]
    inverse = np.zeros((size, size))
    for chain in range(len(roots)):
        invert_lower(roots[chain], inverse)
        for j in range(size):
            for m in range(size):
                total = 0.0
                for k in range(max(j, m), size):
                    total += inverse[k, j] * inverse[k, m]
                for s in range(positions.shape[1]):
                    precision[chain, positions[j, s], positions[m, s]] = total


@compiled
def interweave(
    roots: Array,
    values: Array,
    scores: Array,
    gram: Array,
    positions: Array,
    widths: Array,
    weights: Array,
    seed: int,
) -> None:
    """All rows by both updates, forwards or backwards, which makes the whole reversible.

    `positions` (size x sets) are those of a level's coefficients that have this covariance.
    """
    reseed(seed)
    size, sets = positions.shape
    rows = np.empty(size, np.int64)
    standard = np.empty((len(gram), sets, size))
    for chain in range(len(roots)):
        is_forwards = uniform() < 0.5
        for j in range(size):
            rows[j] = j if is_forwards else size - 1 - j
        root = roots[chain]
        for is_centred in (is_forwards, not is_forwards):
            if is_centred:
                scatter = _scatter(values[chain], positions)
                draw_centred(root, scatter, len(gram) * sets, widths, rows)
            else:
                _standardise(root, values[chain], positions, standard)
                state = (values[chain], scores[chain], gram, positions)
                _non_centred(root, standard, *state, widths, weights[chain], rows)


@compiled
def _scatter(values: Array, positions: Array) -> Array:
    """Its lower triangle."""
    size, sets = positions.shape
    scatter = np.zeros((size, size))
    for j in range(size):
        for m in range(j + 1):
            total = 0.0
            for s in range(sets):
                for level in range(len(values)):
                    total += values[level, positions[j, s]] * values[level, positions[m, s]]
            scatter[j, m] = total
    return scatter


@compiled
def _standardise(root: Array, values: Array, positions: Array, standard: Array) -> None:
    """a = L^-1 b, into `standard` (levels x sets x size)."""
    size, sets = positions.shape
    for s in range(sets):
        for j in range(size):
            inverse = 1 / root[j, j]
            for level in range(len(values)):
                total = values[level, positions[j, s]]
                for m in range(j):
                    total -= root[j, m] * standard[level, s, m]
                standard[level, s, j] = total * inverse


@compiled
def _non_centred(
    root: Array,
    standard: Array,
    values: Array,
    scores: Array,
    gram: Array,
    positions: Array,
    widths: Array,
    weight: float,
    rows: Array,
) -> None:
    """Given the `standard` coefficients a, a row of L is the coefficients of a regression."""
    size = len(root)
    products = np.zeros((size, size))
    sums = np.empty(size)
    change = np.empty(size)
    for j in rows:
        _regression(standard, scores, gram, positions[j], j + 1, products, sums)
        draw_non_centred_row(root[j], j, products, sums, weight, widths[j], change)
        _move(change, standard, positions[j], values, scores, gram)
    for m in range(size):  # a column's sign changes nothing, since a can take it
        if root[m, m] < 0:
            for j in range(m, size):
                root[j, m] = -root[j, m]


@compiled
def _regression(
    standard: Array, scores: Array, gram: Array, at: Array, size: int, products: Array, sums: Array
) -> None:
    """The Gram matrix and the scores of the row of L that moves the coefficients `at`."""
    for m in range(size):
        for k in range(m + 1):
            product = 0.0
            for s in range(len(at)):
                for t in range(len(at)):
                    for level in range(len(gram)):
                        product += (
                            gram[level, at[s], at[t]]
                            * standard[level, s, m]
                            * standard[level, t, k]
                        )
            products[m, k] = product
            products[k, m] = product
        total = 0.0
        for s in range(len(at)):
            for level in range(len(gram)):
                total += scores[level, at[s]] * standard[level, s, m]
        sums[m] = total


@compiled
def _move(
    change: Array, standard: Array, at: Array, values: Array, scores: Array, gram: Array
) -> None:
    """Let the coefficients `at`, and all scores, follow a `change` of their row of L."""
    for s in range(len(at)):
        for level in range(len(gram)):
            step = 0.0
            for m in range(standard.shape[2]):
                step += change[m] * standard[level, s, m]
            values[level, at[s]] += step
            for k in range(scores.shape[1]):
                scores[level, k] -= gram[level, at[s], k] * step
