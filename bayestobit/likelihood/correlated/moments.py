"""Moments of the standard normals behind a box, as derivatives of its log probability.

Taken so, they give exactly the slopes of the value that the same rule gives. Averages over the
rule's points do not, and under heavy censoring their errors swamp the Hessian. Arrays that are
returned start with vectors.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.lattice import Rule
from bayestobit.numerics.normal_box import Box

_TILT = 1e-6  # the step of a difference


def first_two(box: Box, rule: Rule) -> tuple[Array, Array]:
    """The mean (vectors x draws x size), and the second moment about zero."""
    in_means, in_root = box.slopes(rule)
    root = box.root.transpose(2, 3, 0, 1)
    mean = np.vecdot(root.mT, in_means.transpose(1, 2, 0)[:, :, None])
    lower = np.tril(root.mT @ in_root.transpose(2, 3, 0, 1))
    return mean, lower + np.tril(lower, -1).mT + np.eye(len(box.root))


def covariance_of_features(box: Box, rule: Rule, centre: Array) -> Array:
    """At one draw: of the deviations from `centre` (vectors x size), and of their products.

    A feature's covariance with another is the slope of its mean, as the density is tilted by that.
    """
    stretches, shifts = _tilts(centre)
    root = box.root[..., 0].transpose(2, 0, 1)[:, None]
    moved = np.vecdot(root, shifts[:, :, None]).transpose(2, 0, 1)
    tilted = Box((root @ stretches).transpose(2, 3, 0, 1), box.low - moved, box.high - moved)
    mean, second = first_two(tilted, rule)

    mean = np.vecdot(stretches, mean[:, :, None])
    offsets = shifts - centre[:, None]
    cross = mean[..., None] * offsets[:, :, None]
    second = stretches @ second @ stretches.mT + cross + cross.mT
    second += offsets[..., None] * offsets[:, :, None]
    features = np.concatenate([mean + offsets, second[..., *np.tril_indices(len(box.root))]], -1)
    return (features[:, 1:] - features[:, :1]) / _TILT


def _tilts(centre: Array) -> tuple[Array, Array]:
    """No tilt, and that by each feature: as A and b, such that A z + b has the tilted law."""
    count, size = centre.shape
    first, second = np.tril_indices(size)
    of_products = 1 + size + np.arange(len(first))
    stretches = np.tile(np.eye(size), (1 + size + len(first), 1, 1))
    stretches[of_products, first, second] += _TILT
    shifts = np.zeros((count, len(stretches), size))
    shifts[:, 1 : 1 + size] = _TILT * np.eye(size)
    shifts[:, of_products, first] -= _TILT * centre[:, second]
    shifts[:, of_products, second] -= _TILT * centre[:, first]
    return stretches, shifts
