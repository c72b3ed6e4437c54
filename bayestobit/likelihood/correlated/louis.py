"""Derivatives of censored normal vectors, from the moments of their hidden entries.

The score is the complete data's expected score. The Hessian is their expected Hessian plus the
variance of their score (Louis, 1982). Here arrays start with vectors, and values are standardised.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.correlated import moments
from bayestobit.likelihood.correlated.law import Conditioned
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.lattice import Rule


class Slopes(NamedTuple):
    """In the coefficients, and then in the constants."""

    scores: Array  # unweighted, for each vector
    hessian: Array  # of the weighted sum, as if covariances were linear in the constants
    in_covariances: Array  # the weighted derivatives in them (size x size x vectors)


class Rules(NamedTuple):
    of_value: Rule
    of_features: Rule  # which only the Hessian needs, and may be coarser


def _first_two_moments(given: Conditioned, rule: Rule) -> tuple[Array, Array]:
    """Of all entries: the mean, and the second moment about zero."""
    hidden_mean, hidden_second = moments.first_two(given.box, rule)
    mean = np.hstack([given.standard[..., 0].T, hidden_mean[:, 0]])
    second = mean[:, :, None] * mean[:, None]
    exact = len(given.standard)
    second[:, exact:, exact:] = hidden_second[:, 0]
    return mean, second


def slopes(
    given: Conditioned, rules: Rules, design: Array, changes: Array, weights: Array
) -> Slopes:
    """At one point.

    Args:
        design: The means' derivatives (vectors x size x coefficients).
        changes: The covariances' derivatives (vectors x constants x size x size).
    """
    inverse = np.linalg.inv(np.nan_to_num(np.moveaxis(given.root[..., 0], 2, 0), nan=1.0))
    design = inverse @ design
    changes = inverse[:, None] @ changes @ inverse.mT[:, None]
    count, constants, size, _ = changes.shape
    mean, second_moment = _first_two_moments(given, rules.of_value)
    excess = (second_moment - np.eye(size)) / 2
    flat_changes = changes.reshape(count, constants, -1)
    of_coefficients = np.vecdot(design.mT, mean[:, None])
    scores = np.hstack([of_coefficients, np.vecdot(flat_changes, excess.reshape(count, 1, -1))])

    def summed(left: Array, right: Array) -> Array:
        """Of left' right, over the vectors."""
        return np.tensordot(left * weights[:, None, None], right, axes=([0, 1], [0, 1]))

    pulls = np.vecdot(changes, mean[:, None, None]).mT
    spread = changes @ (second_moment - np.eye(size) / 2)[:, None]
    mixed = summed(design, pulls)
    among_constants = summed(flat_changes.mT, spread.reshape(count, constants, -1).mT)
    hessian = -np.block([[summed(design, design), mixed], [mixed.T, among_constants]])

    exact = len(given.standard)
    loadings = _on_features(design, pulls, changes, exact)
    of_features = moments.covariance_of_features(given.box, rules.of_features, mean[:, exact:])
    hessian += summed(loadings, of_features @ loadings)
    in_covariances = inverse.mT @ excess @ inverse * weights[:, None, None]
    return Slopes(scores, (hessian + hessian.T) / 2, np.moveaxis(in_covariances, 0, 2))


def _on_features(design: Array, pulls: Array, changes: Array, exact: int) -> Array:
    """How the complete data's score varies with each feature (vectors x features x parameters)."""
    first, second = np.add(np.tril_indices(design.shape[1] - exact), exact)
    on_products = changes[:, :, first, second] * np.where(first == second, 0.5, 1.0)
    none = np.zeros((len(design), len(first), design.shape[2]))
    return np.block([[design[:, exact:], pulls[:, exact:]], [none, on_products.mT]])
