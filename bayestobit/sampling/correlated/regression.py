"""All coefficients and effects given the cells: generalised least squares with a normal prior."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.blocks.predictors import Predictors
from bayestobit.families.family import Family
from bayestobit.likelihood.latent import LatentVector
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.correlated.cells import Cells
from bayestobit.sampling.correlated.precision import Pattern, Precision

_DENSE = 0.2  # the share of nonzero values from which BLAS beats a sparse product


class Conditional(NamedTuple):
    """Given the constants and the cells."""

    table: Array
    factor: Array  # L, the Cholesky factor of the coefficients' precision
    whitened_mean: Array  # L' times their mean
    log_marginal: Array  # the cells' density, with the coefficients integrated out


def _fastest(matrix: Any) -> Any:
    return matrix.toarray() if matrix.nnz > _DENSE * np.prod(matrix.shape) else matrix.tocsr()


def _cross_products(design: Any, pattern: Pattern) -> tuple[Array, Array, Array, Array]:
    """The lower triangle of X' P X for each place of P's table: row, column, place and value."""
    left = design[pattern.first]
    size = design.shape[1]
    by_place = np.repeat(pattern.places, np.diff(left.indptr)) * size + left.indices
    used, columns = np.unique(by_place, return_inverse=True)
    spread = sparse.csr_array((left.data, columns, left.indptr), (left.shape[0], len(used)))
    products = (spread.T.tocsr() @ design[pattern.second]).tocoo()
    places, rows = np.divmod(used[products.row], size)
    is_lower = rows >= products.col
    return rows[is_lower], products.col[is_lower], places[is_lower], products.data[is_lower]


class Regression:
    """Coefficients count from their starts, and cells from what those give them.

    A coefficient whose prior is not normal has its default here, which `log_prior_ratio` corrects.

    Attributes:
        ends: The range of each cell.
    """

    def __init__(self, family: Family, entries: Entries, precision: Precision, prior: JointPrior):
        layout = family.layout
        self._prior = prior
        self._precision = precision
        self.latent = LatentVector(layout, [], family.sample.weights, family.blocks, True)
        self._fixed = slice(self.latent.size - len(self.latent.fixed), None)
        self._start = layout.start[self.latent.fixed]

        design = self._design_of(entries)
        missing = precision.missing_columns(design)
        missing = missing @ sparse.diags_array(
            np.arange(self.latent.size) >= self._fixed.start, dtype=float
        )
        design = sparse.vstack([design, missing], format="csr")
        self.design = _fastest(design)
        self._transposed = _fastest(design.T)
        rows, columns, places, values = _cross_products(design, precision.pattern)
        self.latent.widen(
            sparse.coo_array((np.ones(len(rows)), (rows, columns)), (design.shape[1],) * 2)
        )
        cholesky = self.latent.cholesky
        shape = (cholesky.entries, precision.pattern.places.max() + 1)
        self._to_gram = _fastest(
            sparse.coo_array((values, (cholesky.position(rows, columns), places)), shape)
        )

        shifts = {
            key: np.zeros((len(family.sample), 1)) + np.c_[d.shift]
            for key, d in layout.designs.items()
        }
        fitted = (
            entries.stacked(shifts)[:, 0]
            + (design[:, self._fixed] @ self._start)[: len(entries.rows)]
        )
        endless = np.full(precision.missing, np.inf)
        self.ends = (np.r_[entries.low - fitted, -endless], np.r_[entries.high - fitted, endless])
        self._set_fixed_prior()

    def _design_of(self, entries: Entries) -> Any:
        stacked: Any = sparse.vstack(
            [self.latent.designs[key] for key in entries.keys], format="csr"
        )
        return stacked[entries.equations * (stacked.shape[0] // len(entries.keys)) + entries.rows]

    def _set_fixed_prior(self) -> None:
        prior = self._prior
        fixed = self.latent.fixed
        laws = [prior.choices[i].prior for i in fixed]
        self._is_normal = all(law is None or law.name == "Normal" for law in laws)
        defaults = [prior.defaults.priors[prior.choices[i].name] for i in fixed]
        normals = [
            (0.0, np.inf) if law is None else (law if law.name == "Normal" else default).arguments
            for law, default in zip(laws, defaults, strict=True)
        ]
        means, sds = np.array(normals).T
        self._loads = prior.from_points[np.ix_(fixed, fixed)] / sds[:, None]
        self._gaps = (means / sds - self._loads @ self._start)[:, None]
        rows, columns = np.tril_indices(len(fixed))
        self._prior_entries = np.zeros((self.latent.cholesky.entries, 1))
        places = self.latent.cholesky.position(
            self._fixed.start + rows, self._fixed.start + columns
        )
        self._prior_entries[places, 0] = (self._loads.T @ self._loads)[rows, columns]

    def given(self, constants: Predictors, cells: Cells) -> Conditional:
        cholesky = self.latent.cholesky
        table, log_determinant = self._precision.table(constants)
        factor = self._to_gram @ table + self._prior_entries
        block_prior = self.latent.prior(constants)
        self.latent.add_precision(block_prior, factor)
        log_volume = cholesky.factorise(factor) + block_prior.log_volume
        pulls = cells.times_precision(table)
        linear = self._transposed @ pulls
        linear[self._fixed] += self._loads.T @ self._gaps
        whitened = cholesky.forward(factor, linear)
        squares = np.einsum("ij,ij->j", cells.values, pulls) - (whitened * whitened).sum(axis=0)
        return Conditional(table, factor, whitened, (log_determinant - squares) / 2 - log_volume)

    def draw(self, given: Conditional, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(given.whitened_mean.shape)
        return self.latent.cholesky.backward(given.factor, given.whitened_mean + noise)

    def columns_of(self, parameters: slice) -> Array:
        """The positions in x of some fixed coefficients."""
        at = np.arange(parameters.start, parameters.stop)
        return self._fixed.start + self.latent.fixed.searchsorted(at)

    def log_normal_prior(self, x: Array) -> Array:
        return -((self._loads @ x[self._fixed] - self._gaps) ** 2).sum(axis=0) / 2

    def with_fixed(self, points: Array, x: Array) -> Array:
        """The `points`, in rows, with the fixed coefficients of `x`."""
        points = points.copy()
        points[:, self.latent.fixed] = x[self._fixed].T + self._start
        return points

    def log_prior_ratio(self, points: Array, x: Array) -> Array:
        """Of the coefficients' real prior to the normal one. A hierarchical prior is left out."""
        if self._is_normal or self._prior.blocks:
            return np.zeros(len(points))
        among = self._prior.layout.mask(lambda p: p.design is not None)
        return self._prior.log_density(self.with_fixed(points, x), among) - self.log_normal_prior(x)
