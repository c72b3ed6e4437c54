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
from bayestobit.numerics.autodiff import Array, Value


@dataclass(frozen=True, eq=False)
class Covariance:
    sds: list[Predictor]
    correlations: list[Predictor]  # in the order of `pairs`
    uncentring: Array  # from effects of the centred columns to those of the formula's

    @staticmethod
    def of_one(sd: Predictor) -> "Covariance":
        return Covariance([sd], [], np.eye(1))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.sds)), 2))

    @property
    def predictors(self) -> list[Predictor]:
        return [*self.sds, *self.correlations]

    @property
    def is_restated(self) -> bool:
        """Whether the summary's rows are other than theta through its links."""
        return len(self.sds) > 2 or bool(np.triu(self.uncentring, 1).any())

    def cholesky_rows(self, p: Predictors) -> list[list[Value]]:
        """The rows of the centred effects' Cholesky factor."""
        links = dict(zip(self.pairs, (p[c.key] for c in self.correlations), strict=True))
        rows = []
        for j, sd in enumerate(self.sds):
            row, left = [], ad.exp(p[sd.key])
            for k in range(j):
                row.append(left * ad.tanh(links[k, j]))
                left = left / ad.cosh(links[k, j])
            rows.append([*row, left])
        return rows

    def matrix(self, values: Array, own: bool) -> Array:
        """A root (draws x size x size) for entries of theta, in the `own` or centred columns."""
        root, keys = (
            np.zeros((len(values), *self.uncentring.shape)),
            [p.key for p in self.predictors],
        )
        for j, row in enumerate(self.cholesky_rows(dict(zip(keys, values.T, strict=True)))):
            root[:, j, : j + 1] = np.column_stack(row)
        return self.uncentring @ root if own else root

    def stated(self, values: Array, own: bool) -> tuple[Array, Array]:
        """Log SDs and atanh of plain correlations, and the log Jacobian of that change."""
        root, size, (first, second) = (
            self.matrix(values, own),
            len(self.sds),
            np.array(self.pairs).T,
        )
        sd = np.linalg.norm(root, axis=2)
        a, b = (root[:, rows] / sd[:, rows, None] for rows in (first, second))
        # The two distances keep their precision where a correlation is near 1 or -1.
        links = np.log(np.linalg.norm(a + b, axis=2) / np.linalg.norm(a - b, axis=2))
        log_jacobian = (size + 1) * (values[:, :size] - np.log(sd)).sum(axis=1)
        log_jacobian += 2 * np.log(np.cosh(links)).sum(axis=1) - np.log(
            np.cosh(values[:, size:])
        ) @ (size - first)
        return np.hstack([np.log(sd), links]), log_jacobian

    @np.errstate(all="ignore")
    def unstated(self, stated: Array, own: bool) -> Array:
        """The inverse. Correlations that no covariance has give NaN."""
        size, root = len(self.sds), np.zeros((len(stated), *self.uncentring.shape))
        plain = dict(zip(self.pairs, np.tanh(stated[:, size:].T), strict=True))
        for j, row in enumerate(cholesky_of(list(np.exp(stated[:, :size].T)), plain, np.sqrt)):
            root[:, j, : j + 1] = np.column_stack(row)
        valid = np.isfinite(root).all(axis=(1, 2))
        if own:
            upper = np.linalg.qr(np.linalg.solve(self.uncentring, np.nan_to_num(root)).mT, "r")
            root = upper.mT * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
        links = [
            np.arcsinh(root[:, j, k] / np.linalg.norm(root[:, j, k + 1 :], axis=1))
            for k, j in self.pairs
        ]
        values = np.column_stack([np.log(np.linalg.norm(root, axis=2)), *links])
        return np.where(valid[:, None], values, np.nan)


def cholesky_of(
    sds: list[Any], correlations: Mapping[tuple[int, int], Any], sqrt: Any
) -> list[list[Any]]:
    """The rows of a covariance's factor, for arrays or for PyMC's tensors."""
    rows: list[list[Any]] = []
    for j in range(len(sds)):
        row: list[Any] = []
        for k in range(j):
            row.append(
                (correlations[k, j] - sum(a * b for a, b in zip(row, rows[k], strict=False)))
                / rows[k][k]
            )
        rows.append([*row, sqrt(1.0 - sum(a * a for a in row))])
    return [[sd * entry for entry in row] for sd, row in zip(sds, rows, strict=True)]
