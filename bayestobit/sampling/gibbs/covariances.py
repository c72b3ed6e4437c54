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
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.metropolis import accepts
from bayestobit.numerics.small_matrices import (
    factorise,
    invert_lower,
    solve_lower,
    solve_transposed,
)
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.gibbs.effects import BlockState

_MOVES_OF_A_ROW = 6  # which cost little beside the sums over levels that they share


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
        self._covariance, self._positions = component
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
        settings = (state.gram, self._positions, self._widths, weights, rng)
        if self._is_default:
            _interweave(*arrays, *settings)
        else:
            copies = [array.copy() for array in arrays]
            before = self._log_prior_ratio()
            _interweave(*arrays, *settings)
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
                for at in positions:
                    precision[chain, at[j], at[m]] = total


@compiled
def _interweave(
    roots: Array,
    values: Array,
    scores: Array,
    gram: Array,
    positions: Array,
    widths: Array,
    weights: Array,
    rng: np.random.Generator,
) -> None:
    """All rows by both updates, forwards or backwards, which makes the whole reversible."""
    for chain in range(len(roots)):
        is_forwards = rng.random() < 0.5
        rows = np.arange(len(widths)) if is_forwards else np.arange(len(widths) - 1, -1, -1)
        root = roots[chain]
        coefficients = values[chain]
        if is_forwards:
            _centred(root, coefficients, positions, widths, rows, rng)
        _non_centred(
            root, coefficients, scores[chain], gram, positions, widths, weights[chain], rows, rng
        )
        if not is_forwards:
            _centred(root, coefficients, positions, widths, rows, rng)


@compiled
def _log_prior_of_row(row: Array, j: int, size: int) -> tuple[float, float]:
    """Flat SDs and uniform correlations, as a density of L's row j; and that row's variance."""
    variance = 0.0
    for m in range(j + 1):
        variance += row[m] ** 2
    return (size - j) * np.log(abs(row[j])) - size * np.log(variance) / 2, variance


@compiled
def _log_prior_of_inverse(root: Array, widths: Array) -> float:
    """The default prior, as a density of the entries of L^-1."""
    total = 0.0
    for j in range(len(root)):
        log_density, variance = _log_prior_of_row(root[j], j, len(root))
        total += (
            log_density - variance / (2 * widths[j] ** 2) + (len(root) + 1) * np.log(root[j, j])
        )
    return total


@compiled
def _centred(
    root: Array,
    values: Array,
    positions: Array,
    widths: Array,
    rows: Array,
    rng: np.random.Generator,
) -> None:
    """Each row of L^-1 is proposed from a Wishart's, by Bartlett's decomposition."""
    size = len(root)
    count = len(values) * len(positions)
    scatter = np.zeros((size, size))
    for level in range(len(values)):
        for at in positions:
            for j in range(size):
                for m in range(j + 1):
                    scatter[j, m] += values[level, at[j]] * values[level, at[m]]
    factorise(scatter, min(size, count))
    inverse = np.zeros((size, size))
    tried = np.zeros((size, size))
    invert_lower(root, inverse)
    log_prior = _log_prior_of_inverse(root, widths)
    for j in rows:
        if j >= count:  # the scatter matrix is singular from here on
            continue
        df = max(count + j - size, 1)
        old = inverse[j].copy()
        for m in range(j):
            inverse[j, m] = rng.standard_normal()
        inverse[j, j] = np.sqrt(rng.chisquare(df))
        solve_transposed(scatter, inverse[j], j + 1)
        invert_lower(inverse, tried)
        new_log_prior = _log_prior_of_inverse(tried, widths)
        log_ratio = new_log_prior - log_prior + (count + 1 - df) * np.log(inverse[j, j] / old[j])
        if log_ratio > -rng.standard_exponential():
            root[:] = tried
            log_prior = new_log_prior
        else:
            inverse[j] = old


@compiled
def _standardised(root: Array, values: Array, positions: Array) -> Array:
    """a = L^-1 b (levels x sets x size)."""
    size = len(root)
    inverse = np.zeros((size, size))
    invert_lower(root, inverse)
    standard = np.zeros((len(values), len(positions), size))
    for level in range(len(values)):
        for s in range(len(positions)):
            for j in range(size):
                for m in range(j + 1):
                    standard[level, s, j] += inverse[j, m] * values[level, positions[s, m]]
    return standard


@compiled
def _regression(
    standard: Array, scores: Array, gram: Array, at: Array, size: int
) -> tuple[Array, Array]:
    """The Gram matrix and the scores of a row of L, which moves the coefficients `at`."""
    products = np.zeros((size, size))
    sums = np.zeros(size)
    for level in range(len(standard)):
        for s in range(len(at)):
            for m in range(size):
                sums[m] += scores[level, at[s]] * standard[level, s, m]
                for t in range(len(at)):
                    factor = gram[level, at[s], at[t]] * standard[level, s, m]
                    for k in range(size):
                        products[m, k] += factor * standard[level, t, k]
    return products, sums


@compiled
def _move_row(
    change: Array, standard: Array, at: Array, values: Array, scores: Array, gram: Array
) -> None:
    for level in range(len(standard)):
        for s in range(len(at)):
            step = 0.0
            for m in range(len(change)):
                step += change[m] * standard[level, s, m]
            values[level, at[s]] += step
            for k in range(scores.shape[1]):
                scores[level, k] -= gram[level, at[s], k] * step


@compiled
def _quadratic(row: Array, precision: Array, linear: Array) -> tuple[float, float]:
    """row' precision row, and row' linear."""
    square = 0.0
    product = 0.0
    for m in range(len(row)):
        product += linear[m] * row[m]
        for k in range(len(row)):
            square += precision[m, k] * row[m] * row[k]
    return square, product


@compiled
def _draw_row(
    row: Array, precision: Array, linear: Array, size: int, rng: np.random.Generator
) -> None:
    """Move a row of L, whose density is a normal times `_log_prior_of_row`, in place.

    A draw from the normal suits a row that the data pin. Others are ruled by the prior's spike at
    zero, and need their length and their direction drawn apart.
    """
    j = len(row) - 1
    lower, whitened, tried = precision.copy(), linear.copy(), np.empty(j + 1)
    factorise(lower, j + 1)
    solve_lower(lower, whitened, j + 1)
    for _ in range(_MOVES_OF_A_ROW if j else 1):
        kind = rng.random() if j else 0.0
        square, product = _quadratic(row, precision, linear)
        log_prior, variance = _log_prior_of_row(row, j, size)
        if kind < 1 / 3:  # its length, whose prior is flat
            row *= product / square + rng.standard_normal() / np.sqrt(square)
            continue
        for m in range(j + 1):
            tried[m] = rng.standard_normal()
        if kind < 2 / 3:  # its direction, from the prior
            tried[j] = np.sign(tried[j]) * np.sqrt(rng.chisquare(size - j + 1))
            tried *= np.sqrt(variance / _log_prior_of_row(tried, j, size)[1])
            new_square, new_product = _quadratic(tried, precision, linear)
            log_ratio = new_product - product - (new_square - square) / 2
        else:
            tried += whitened
            solve_transposed(lower, tried, j + 1)
            log_ratio = _log_prior_of_row(tried, j, size)[0] - log_prior
        if log_ratio > -rng.standard_exponential():
            row[:] = tried


@compiled
def _non_centred(
    root: Array,
    values: Array,
    scores: Array,
    gram: Array,
    positions: Array,
    widths: Array,
    weight: float,
    rows: Array,
    rng: np.random.Generator,
) -> None:
    """Given a, a row of L is the coefficients of a regression. The half-normal is conjugate."""
    standard = _standardised(root, values, positions)
    for j in rows:
        at = positions[:, j]
        precision, linear = _regression(standard, scores, gram, at, j + 1)
        row = root[j, : j + 1].copy()
        precision *= weight
        linear *= weight
        for m in range(j + 1):
            for k in range(j + 1):
                linear[m] += precision[m, k] * row[k]
            precision[m, m] += 1 / widths[j] ** 2
        _draw_row(row, precision, linear, len(root), rng)
        _move_row(row - root[j, : j + 1], standard, at, values, scores, gram)
        root[j, : j + 1] = row
    for j in range(len(root)):  # a column's sign changes nothing, since a can take it
        if root[j, j] < 0:
            root[:, j] *= -1
