"""The covariance of correlated group effects.

Theta holds log SDs and atanh of partial correlations, for columns from which the earlier ones are
regressed out. So any values are valid, and none depends on a column's origin. The summary shows
the SDs and correlations of the formula's own columns.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of

_LEAST_EIGENVALUE = 0.005


@dataclass(frozen=True, eq=False)
class Covariance:
    sds: list[Predictor]
    correlations: list[Predictor]  # in the order of `pairs`
    uncentring: Array  # from effects of the centred columns to those of the formula's
    fixed: tuple[int, ...] = ()  # the rows whose SD is 1, as a probit's is, and not among the `sds`

    @staticmethod
    def of_one(sd: Predictor) -> "Covariance":
        return Covariance([sd], [], np.eye(1))

    @property
    def size(self) -> int:
        return len(self.uncentring)

    @property
    def free(self) -> list[int]:
        """The rows of the `sds`."""
        return [j for j in range(self.size) if j not in self.fixed]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(self.size), 2))

    @property
    def predictors(self) -> list[Predictor]:
        return [*self.sds, *self.correlations]

    @property
    def is_restated(self) -> bool:
        """Whether the summary's rows are other than theta through its links."""
        return self.size > 2 or bool(np.triu(self.uncentring, 1).any())

    def cholesky_rows(self, p: Predictors) -> list[list[Value]]:
        """The rows of the centred effects' Cholesky factor."""
        links = {
            pair: p[correlation.key]
            for pair, correlation in zip(self.pairs, self.correlations, strict=True)
        }
        log_sds = {j: p[sd.key] for j, sd in zip(self.free, self.sds, strict=True)}
        rows = []
        for j in range(self.size):
            row = []
            unexplained_sd = ad.exp(log_sds[j] if j in log_sds else 0 * value_of(links[0, 1]))
            for k in range(j):
                row.append(unexplained_sd * ad.tanh(links[k, j]))
                unexplained_sd = unexplained_sd / ad.cosh(links[k, j])
            rows.append([*row, unexplained_sd])
        return rows

    def matrix(self, values: Array, uncentred: bool) -> Array:
        """A root of the covariance (draws x size x size), for entries of theta (draws x entries).

        It is the centred effects' Cholesky factor, or if `uncentred` a root for the formula's
        columns, which need not be triangular.
        """
        keys = [predictor.key for predictor in self.predictors]
        root = _lower_triangular(self.cholesky_rows(dict(zip(keys, values.T, strict=True))))
        return self.uncentring @ root if uncentred else root

    def from_root(self, root: Array) -> Array:
        """The entries of theta for a Cholesky factor of the centred effects (draws x size x size).

        The factor's diagonal must be positive. This is the inverse of `matrix(values, False)`.
        """
        log_sds = np.log(np.linalg.norm(root[:, self.free], axis=2))
        unexplained = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=2))[..., ::-1]
        k, j = np.triu_indices(self.size, 1)
        return np.hstack([log_sds, np.arcsinh(root[:, j, k] / unexplained[:, j, k + 1])])

    def stated(self, values: Array, uncentred: bool) -> tuple[Array, Array]:
        """Log SDs and atanh of plain correlations, and the log Jacobian of that change."""
        size = self.size
        count = len(self.sds)
        first, second = np.array(self.pairs).T
        root = self.matrix(values, uncentred)
        sd = np.linalg.norm(root, axis=2)
        unit_rows = root / sd[:, :, None]
        # The two distances keep their precision where a correlation is near 1 or -1.
        sums = np.linalg.norm(unit_rows[:, first] + unit_rows[:, second], axis=2)
        differences = np.linalg.norm(unit_rows[:, first] - unit_rows[:, second], axis=2)
        links = np.log(sums / differences)

        log_sds = np.log(sd[:, self.free])
        from_sds = (size + 1) * (values[:, :count] - log_sds).sum(axis=1)
        from_plain = 2 * np.log(np.cosh(links)).sum(axis=1)
        from_partial = np.log(np.cosh(values[:, count:])) @ (size - first)
        return np.hstack([log_sds, links]), from_sds + (from_plain - from_partial)

    def nearest_possible(self, links: Array) -> Array:
        """Atanh of plain correlations, with their matrix's eigenvalues made positive."""
        first, second = np.array(self.pairs).T
        matrix = np.eye(self.size)
        matrix[second, first] = np.tanh(links)
        values, vectors = np.linalg.eigh(matrix)
        root = vectors * np.sqrt(np.maximum(values, _LEAST_EIGENVALUE))
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return np.arctanh((root @ root.T)[first, second])

    @np.errstate(all="ignore")
    def unstated(self, stated: Array, uncentred: bool) -> Array:
        """The inverse of `stated`. Correlations that no covariance has give NaN."""
        count = len(self.sds)
        sds = np.ones((self.size, len(stated)))
        sds[self.free] = np.exp(stated[:, :count].T)
        correlations = dict(zip(self.pairs, np.tanh(stated[:, count:].T), strict=True))
        root = _lower_triangular(cholesky_of(list(sds), correlations, np.sqrt))
        is_valid = np.isfinite(root).all(axis=(1, 2))
        if uncentred:
            root = _triangularised(np.linalg.solve(self.uncentring, np.nan_to_num(root)))
        return np.where(is_valid[:, None], self.from_root(root), np.nan)


def _lower_triangular(rows: list[list[Any]]) -> Array:
    """Matrices (draws x size x size) from the rows of their lower triangles."""
    draws = len(rows[0][0])
    matrices = np.zeros((draws, len(rows), len(rows)))
    for j, row in enumerate(rows):
        matrices[:, j, : j + 1] = np.column_stack(row)
    return matrices


def _triangularised(root: Array) -> Array:
    """The Cholesky factors of the covariances that have these roots."""
    upper = np.linalg.qr(root.mT, "r")
    return upper.mT * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]


def cholesky_of(
    sds: list[Any], correlations: Mapping[tuple[int, int], Any], sqrt: Any
) -> list[list[Any]]:
    """The rows of a covariance's Cholesky factor, for arrays or for PyMC's tensors."""
    rows: list[list[Any]] = []
    for j in range(len(sds)):
        row: list[Any] = []
        for k in range(j):
            explained = sum(a * b for a, b in zip(row, rows[k], strict=False))
            row.append((correlations[k, j] - explained) / rows[k][k])
        rows.append([*row, sqrt(1.0 - sum(a * a for a in row))])
    return [[sd * entry for entry in row] for sd, row in zip(sds, rows, strict=True)]
