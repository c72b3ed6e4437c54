"""The errors' log density in PyMC's terms: each entry's, given those before it in its unit.

Importing this loads PyMC. Correlations are plain ones here, on their link scale.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.errors.covariance import Entries
from bayestobit.numerics.autodiff import Array


def of_series(errors: Any, sd: Any, rate: Any, order: Array, gaps: Array) -> Any:
    """The correlation at a distance d is exp(-rate * d)."""
    follows = np.isfinite(gaps)
    carried = pt.exp(-rate * np.where(follows, gaps, 1.0)) * follows
    law = pm.Normal.dist(carried * errors[np.roll(order, 1)], sd * pt.sqrt(1 - carried**2))
    return pm.logp(law, errors[order])[np.argsort(order)]


def of_vectors(errors: Any, p: Mapping[str, Any], matrix: Covariance, entries: Entries) -> Any:
    """A missing position gets a row of the identity, which leaves the others' density alone."""
    size = matrix.size
    _, units = np.unique(entries.units, return_inverse=True)
    cells = (units, entries.positions)
    has = np.zeros((units.max() + 1, size))
    has[cells] = 1
    patterns, pattern_of = np.unique(has, axis=0, return_inverse=True)
    masks = patterns[:, :, None] * patterns[:, None]
    roots = pt.linalg.cholesky(_covariance(p, matrix) * masks + np.eye(size) * (1 - masks))
    inverses = pt.linalg.solve_triangular(roots, pt.eye(size), lower=True)
    by_unit = pt.zeros(has.shape)[cells].set(errors)
    rows = inverses[pattern_of[units], entries.positions]
    log_slopes = pt.log(rows[np.arange(len(units)), entries.positions])
    return pm.logp(pm.Normal.dist(), (rows * by_unit[units]).sum(axis=1)) + log_slopes


def _covariance(p: Mapping[str, Any], matrix: Covariance) -> Any:
    first, second = np.array(matrix.pairs).T
    values = pt.tanh(pt.stack([p[predictor.key] for predictor in matrix.correlations]))
    correlations = pt.eye(matrix.size)[first, second].set(values)[second, first].set(values)
    sds = pt.ones(matrix.size)
    if matrix.sds:
        sds = sds[matrix.free].set(pt.exp(pt.stack([p[sd.key] for sd in matrix.sds])))
    return correlations * pt.outer(sds, sds)
