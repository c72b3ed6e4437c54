"""The correlations of a matrix with three rows or more, of which not all sets are possible.

Under an LKJ prior their partial correlations are independent, with beta laws (Lewandowski,
Kurowicka and Joe, 2009). Those are then the free variable, and any values of it are valid.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.covariance import Covariance
from bayestobit.priors.lkj import LKJMatrix
from bayestobit.pymc.idata import CENTRED, partial_variable


def add_lkj_correlations(matrix: LKJMatrix, is_centred: bool) -> dict[str, Any]:
    """Each correlation's variable, by its key."""
    covariance = matrix.covariance
    name, dimension = partial_variable(covariance)
    pm.modelcontext(None).add_coord(dimension, [c.names[0] for c in covariance.correlations])
    shares = pm.Beta(name, matrix.beta_shapes, matrix.beta_shapes, dims=dimension)
    first, second = np.array(covariance.pairs).T
    partials = pt.zeros((covariance.size, covariance.size))[second, first].set(2 * shares - 1)
    log_unexplained = pt.log1p(-(partials**2)) / 2
    log_lengths = log_unexplained.cumsum(axis=1) - log_unexplained
    root = (partials + np.eye(covariance.size)) * pt.exp(log_lengths)
    values = (root @ root.T)[first, second]
    suffix = CENTRED if is_centred else ""
    return {
        predictor.key: pm.Deterministic(predictor.variable + suffix, values[i])
        for i, predictor in enumerate(covariance.correlations)
    }


def keep_possible(covariance: Covariance, variables: Mapping[str, Any]) -> None:
    """Cut off independent priors where the matrix is not positive definite."""
    first, second = np.array(covariance.pairs).T
    values = pt.stack([variables[predictor.key] for predictor in covariance.correlations])
    matrix = pt.eye(covariance.size)[second, first].set(values)[first, second].set(values)
    eigenvalues: Any = pt.linalg.eigh(matrix)[0]
    name = covariance.correlations[0].variable + "_is_possible"
    pm.Potential(name, pt.switch(eigenvalues[0] > 0, 0.0, -np.inf))
