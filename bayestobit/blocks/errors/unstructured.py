"""Any covariance over a few positions: the visits of a trial, or the outcomes of a row."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.numerics.autodiff import Array

MOST_POSITIONS = 20  # which have 190 correlations


class Unstructured(ErrorCovariance):
    """Positions count the `labels`. An SD of None is fixed at 1, as a probit's is."""

    def __init__(self, labels: Sequence[str], sds: Sequence[Predictor | None]):
        self.labels = list(labels)
        names = [f"cor[{a},{b}]" for a, b in itertools.combinations(labels, 2)]
        correlations = [constant(name, "correlation", name, classes=("cor",)) for name in names]
        fixed = tuple(j for j, sd in enumerate(sds) if sd is None)
        self.matrix = Covariance([sd for sd in sds if sd], correlations, np.eye(len(sds)), fixed)
        self.covariances = [self.matrix]
        self.predictors = self.matrix.predictors

    def root(self, constants: Predictors) -> Array:
        """The Cholesky factor (draws x positions x positions)."""
        values = np.vstack([constants[predictor.key] for predictor in self.predictors])
        return self.matrix.matrix(values.T, False)

    def lags(self, first: Array, second: Array) -> Array:
        return np.maximum(first, second) * len(self.labels) + np.minimum(first, second)

    def at_lags(self, constants: Predictors, lags: Array) -> Array:
        root = self.root(constants)
        return (root @ root.mT).reshape(len(root), -1).T[lags]

    def draw(
        self, constants: Predictors, units: Array, positions: Array, rng: np.random.Generator
    ) -> Array:
        root = self.root(constants)
        distinct, units = np.unique(units, return_inverse=True)
        noise = rng.standard_normal((len(root), len(self.labels), len(distinct)))
        return (root @ noise)[:, positions, units].T

    def pymc_density(self, errors: Any, p: Mapping[str, Any], entries: Entries) -> Any:
        from bayestobit.blocks.errors import pymc_forms

        return pymc_forms.of_vectors(errors, p, self.matrix, entries)

    def never_together(self, entries: Entries) -> tuple[str, str] | None:
        """The labels of two positions that share no unit, if there are any."""
        has = np.zeros((entries.units.max() + 1, len(self.labels)))
        has[entries.units, entries.positions] = 1
        for first, second in np.argwhere(np.triu(has.T @ has == 0, 1)):
            return self.labels[first], self.labels[second]
        return None
