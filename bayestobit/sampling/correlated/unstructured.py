"""An unstructured covariance, drawn as a regression of each position on the earlier ones.

Those regressions need no values after a unit's last, so only the gaps before it are filled in: the
monotone augmentation of Liu (1995). Positions are ordered by how many units have them, after those
whose SD is fixed. The steps assume flat log SDs and uniform correlation matrices. They are
reversible, so a Metropolis step by the real priors corrects them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.blocks.errors.unstructured import Unstructured
from bayestobit.blocks.predictors import Predictors
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.metropolis import accepts
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.correlated.collapsed import Column, rescaled
from bayestobit.sampling.correlated.correlations import draw_correlations
from bayestobit.sampling.correlated.matrix_prior import MatrixPrior
from bayestobit.sampling.correlated.precision import Pattern, Precision
from bayestobit.sampling.correlated.regressions import draw_regressions

# The share of a position's values that are open, from which integrating them out pays. On cytokine
# data it gained nothing at 75%, and a factor of 3 at 95%.
_MOSTLY = 0.85


class UnstructuredPrecision(Precision):
    """The table has the inverse of each leading part of the covariance. `points` are the starts."""

    def __init__(
        self, covariance: Unstructured, entries: Entries, prior: JointPrior, points: Array
    ):
        matrix = covariance.matrix
        self._matrix = matrix
        self._entries = entries
        self._at = prior.layout.positions(matrix.predictors)
        self._prior = MatrixPrior(matrix, prior)
        self._fixed = len(matrix.fixed)
        is_free = np.isin(np.arange(matrix.size), matrix.free)
        order = np.lexsort((-np.bincount(entries.positions), is_free))
        self._ranks = np.argsort(order)
        self._equation_by_rank = np.zeros(matrix.size, dtype=int)
        self._equation_by_rank[self._ranks[entries.positions]] = entries.equations
        ranks = self._ranks[entries.positions]
        open_shares = np.bincount(ranks, np.isinf(entries.high - entries.low)) / np.bincount(ranks)
        self._mostly_open = np.flatnonzero(open_shares > _MOSTLY)
        self._lay_out_cells()
        root = matrix.matrix(points[:, self._at], False)[:, order]
        self._roots = np.linalg.cholesky(root @ root.mT)
        self._sds = np.linalg.norm(root, axis=2).mean(axis=0)
        self._log_prior = self._prior.log_ratio(self._covariances(self._roots))

    def _lay_out_cells(self) -> None:
        """`_cells` is units x ranks, and -1 after a unit's last."""
        entries = self._entries
        size = len(self._ranks)
        ranks = self._ranks[entries.positions]
        cells = np.full((entries.units.max() + 1, size), -1)
        cells[entries.units, ranks] = np.arange(len(ranks))
        self._lengths = np.maximum(size - np.argmax(cells[:, ::-1] >= 0, axis=1), self._fixed)
        is_inside = np.arange(size) < self._lengths[:, None]
        self._gaps = np.nonzero(is_inside & (cells < 0))
        self.missing = len(self._gaps[0])
        cells[self._gaps] = len(ranks) + np.arange(self.missing)
        self._cells = cells
        self._counts = is_inside.sum(axis=0)

        units, first, second = np.nonzero(is_inside[:, :, None] & is_inside[:, None])
        triples = (self._lengths[units] - 1, np.maximum(first, second), np.minimum(first, second))
        flat = np.ravel_multi_index(triples, (size, size, size))
        is_used = np.bincount(flat) > 0
        self._tabled = np.flatnonzero(is_used)
        places = (np.cumsum(is_used) - 1)[flat]
        self.pattern = Pattern(cells[units, first], cells[units, second], places)

    def missing_columns(self, design: Any) -> Any:
        """The mean columns of its position."""
        ranks = self._ranks[self._entries.positions]
        shares = 1 / np.bincount(ranks)[ranks]
        averaging = sparse.csr_array((shares, (ranks, np.arange(len(ranks)))))
        return (averaging @ design)[self._gaps[1]]

    def shifts(self, is_hidden: Array) -> Iterator[tuple[Array, Array]]:
        """A unit's hidden cells together, which high correlations tie."""
        chosen = (self._cells >= 0) & is_hidden[self._cells]
        for unit in np.flatnonzero(chosen.sum(axis=1) > 1):
            yield self._cells[unit, chosen[unit]], self._sds[chosen[unit]]

    def table(self, constants: Predictors) -> tuple[Array, Array]:
        rows = np.linalg.inv(self._roots)
        leading = np.cumsum(rows[..., None] * rows[:, :, None], axis=1)
        table = leading.reshape(len(rows), -1).T[self._tabled]
        return table, np.zeros(len(rows))

    def _covariances(self, roots: Array) -> Array:
        """In the positions' own order."""
        rows = roots[:, self._ranks]
        return rows @ rows.mT

    def update(self, residuals: Array, rng: np.random.Generator) -> None:
        scatters = _scatters(self._cells, self._lengths, residuals)
        roots = self._roots.copy()
        is_forwards = rng.random() < 0.5
        for is_regression in (is_forwards, not is_forwards):
            if is_regression:
                draw_regressions(
                    roots, scatters, self._counts, self._fixed, is_forwards, new_seed(rng)
                )
            elif self._fixed > 1:
                scatter = scatters[:, 0, : self._fixed, : self._fixed]
                roots = draw_correlations(roots, scatter, len(self._cells), rng)
        log_prior = self._prior.log_ratio(self._covariances(roots))
        moved = accepts(log_prior - self._log_prior, rng)
        self._roots[moved] = roots[moved]
        self._log_prior[moved] = log_prior[moved]

    def loosen(
        self, values: Array, residuals: Array, ends: tuple[Array, Array], rng: np.random.Generator
    ) -> None:
        if not len(self._mostly_open):
            return
        rank = int(rng.choice(self._mostly_open))
        reaches = self._lengths > rank
        cells = self._cells[reaches]
        own = cells[:, rank]
        means = values[own] - residuals[own]
        low, high = (end[own, None] for end in ends)
        padded = residuals[cells] * (cells >= 0)[..., None]
        is_hidden = (low < high)[:, 0]
        column = Column(rank, self._lengths[reaches], padded, low - means, high - means, is_hidden)

        def log_prior(roots: Array) -> Array:
            return self._prior.log_ratio(self._covariances(roots))

        self._roots, drawn = rescaled(self._roots, column, log_prior, rng)
        self._log_prior = log_prior(self._roots)
        values[own] = np.clip(means + drawn, low, high)

    @property
    def equations(self) -> Array:
        """Each cell's."""
        return np.r_[self._entries.equations, self._equation_by_rank[self._gaps[1]]]

    def offer_stretch(self, factors: Array, log_ratio: Array, rng: np.random.Generator) -> Array:
        """Of each equation's SDs, with the rest of a Metropolis ratio. Says which chains moved."""
        roots = self._roots * factors[self._equation_by_rank].T[..., None]
        log_prior = self._prior.log_ratio(self._covariances(roots))
        moved = accepts(log_ratio + log_prior - self._log_prior, rng)
        self._roots[moved] = roots[moved]
        self._log_prior[moved] = log_prior[moved]
        return moved

    def record(self, points: Array) -> None:
        upper = np.linalg.qr(self._roots[:, self._ranks].mT, "r")
        root = upper.mT * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
        points[:, self._at] = self._matrix.from_root(root)


@compiled
def _scatters(cells: Array, lengths: Array, residuals: Array) -> Array:
    """For each chain and rank, the residuals' products over the units that reach that rank."""
    size = cells.shape[1]
    chains = residuals.shape[1]
    sums = np.zeros((size + 1, size, size, chains))
    for unit in range(len(cells)):
        for j in range(lengths[unit]):
            for m in range(j + 1):
                total = sums[lengths[unit] - 1, j, m]
                first = residuals[cells[unit, j]]
                second = residuals[cells[unit, m]]
                for chain in range(chains):
                    total[chain] += first[chain] * second[chain]
    scatters = np.zeros((chains, size, size, size))
    for rank in range(size - 1, -1, -1):
        for j in range(size):
            for m in range(j + 1):
                for chain in range(chains):
                    sums[rank, j, m, chain] += sums[rank + 1, j, m, chain]
                    scatters[chain, rank, j, m] = sums[rank, j, m, chain]
                    scatters[chain, rank, m, j] = sums[rank, j, m, chain]
    return scatters
