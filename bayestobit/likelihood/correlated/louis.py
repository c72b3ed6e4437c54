"""Derivatives of censored normal vectors, from the moments of their hidden entries.

The score is the complete data's expected score. The Hessian is their expected Hessian plus the
variance of their score (Louis, 1982). Here arrays start with vectors, and values are standardised.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.likelihood.correlated.law import Conditioned
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.lattice import Rule


class Slopes(NamedTuple):
    """In the coefficients, and then in the constants."""

    scores: Array  # unweighted, for each vector
    hessian: Array  # of the weighted sum, as if covariances were linear in the constants
    in_covariances: Array  # the weighted derivatives in them (size x size x vectors)


class _Moments(NamedTuple):
    mean: Array
    second: Array  # about zero
    of_features: Array  # the covariance of the hidden entries' deviations, and of their products


def _moments(given: Conditioned, rule: Rule) -> _Moments:
    z, log_weights = given.box.paths(rule)
    z = np.moveaxis(z[:, :, 0], 0, 1)
    hidden = z.shape[1]
    weights = special.softmax(log_weights[:, 0], axis=1)[:, None] if hidden else np.ones(1)
    hidden_mean = np.vecdot(z, weights)
    deviations = z - hidden_mean[..., None]
    first, second = np.tril_indices(hidden)
    features = np.concatenate([deviations, deviations[:, first] * deviations[:, second]], axis=1)
    features -= np.vecdot(features, weights)[..., None]
    features *= np.sqrt(weights)
    of_features = features @ features.mT

    mean = np.hstack([given.standard[..., 0].T, hidden_mean])
    second_moment = mean[:, :, None] * mean[:, None]
    exact = mean.shape[1] - hidden
    second_moment[:, exact:, exact:] += of_features[:, :hidden, :hidden]
    return _Moments(mean, second_moment, of_features)


def slopes(given: Conditioned, rule: Rule, design: Array, changes: Array, weights: Array) -> Slopes:
    """At one point, by a `rule` that has a dimension for each hidden entry.

    Args:
        design: The means' derivatives (vectors x size x coefficients).
        changes: The covariances' derivatives (vectors x constants x size x size).
    """
    inverse = np.linalg.inv(np.nan_to_num(np.moveaxis(given.root[..., 0], 2, 0), nan=1.0))
    design = inverse @ design
    changes = inverse[:, None] @ changes @ inverse.mT[:, None]
    count, constants, size, _ = changes.shape
    moments = _moments(given, rule)
    excess = (moments.second - np.eye(size)) / 2
    flat_changes = changes.reshape(count, constants, -1)
    of_coefficients = np.vecdot(design.mT, moments.mean[:, None])
    scores = np.hstack([of_coefficients, np.vecdot(flat_changes, excess.reshape(count, 1, -1))])

    def summed(left: Array, right: Array) -> Array:
        """Of left' right, over the vectors."""
        return np.tensordot(left * weights[:, None, None], right, axes=([0, 1], [0, 1]))

    pulls = np.vecdot(changes, moments.mean[:, None, None]).mT
    spread = changes @ (moments.second - np.eye(size) / 2)[:, None]
    mixed = summed(design, pulls)
    among_constants = summed(flat_changes.mT, spread.reshape(count, constants, -1).mT)
    hessian = -np.block([[summed(design, design), mixed], [mixed.T, among_constants]])

    loadings = _on_features(design, pulls, changes, len(given.standard))
    hessian += summed(loadings, moments.of_features @ loadings)
    in_covariances = inverse.mT @ excess @ inverse * weights[:, None, None]
    return Slopes(scores, (hessian + hessian.T) / 2, np.moveaxis(in_covariances, 0, 2))


def _on_features(design: Array, pulls: Array, changes: Array, exact: int) -> Array:
    """How the complete data's score varies with each feature (vectors x features x parameters)."""
    first, second = np.add(np.tril_indices(design.shape[1] - exact), exact)
    on_products = changes[:, :, first, second] * np.where(first == second, 0.5, 1.0)
    none = np.zeros((len(design), len(first), design.shape[2]))
    return np.block([[design[:, exact:], pulls[:, exact:]], [none, on_products.mT]])
