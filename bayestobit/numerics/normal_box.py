"""Normal vectors that lie in a box, many at once. Entries come first, and any other axes follow.

The box's probability is found by Genz's (1992) transform, which economists know as the GHK
simulator: each entry in turn is placed within its limits, given the earlier ones.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.lattice import Rule

_FAR = 1e7  # SDs, which stand for no limit


def cholesky(matrices: Array) -> Array:
    """Of size x size x ... A matrix that is not positive definite gives NaN, and no error."""
    root = np.zeros(matrices.shape)
    for j in range(len(matrices)):
        column = matrices[j:, j] - np.einsum("im...,m...->i...", root[j:, :j], root[j, :j])
        root[j:, j] = column / np.sqrt(column[0])
    return root


def times(root: Array, standard: Array) -> Array:
    return np.einsum("im...,m...->i...", root, standard)


def standardised(root: Array, values: Array) -> Array:
    """The solution z of `times(root, z) = values`, for a lower triangle."""
    z = np.empty(values.shape)
    for j in range(len(values)):
        z[j] = (values[j] - times(root[j : j + 1, :j], z[:j])[0]) / root[j, j]
    return z


def log_shown(low: Array, high: Array, sd: Array, is_hidden: Array) -> Array:
    """The log-likelihood of single normals about zero: a range's mass, or else the density."""
    values = NORMAL.log_pdf(low / sd) - np.log(sd)
    ends = (np.clip(end[is_hidden] / sd[is_hidden], -_FAR, _FAR) for end in (low, high))
    values[is_hidden] = NORMAL.log_between(*ends)
    return values


class Box(NamedTuple):
    """Vectors `times(root, z)` with standard normal z, and their limits. `high` is finite."""

    root: Array
    low: Array
    high: Array

    def paths(self, rule: Rule) -> tuple[Array, Array]:
        """At the rule's points, which make a last axis: z, and the log of its importance weight.

        The weights sum to the box's probability. That needs no point for the last entry.
        """
        size = len(self.high)
        z = np.empty((len(rule.log_points), *self.high.shape[1:], len(rule.log_weights)))
        log_weights = rule.log_weights
        for j in range(size):
            low, high, log_mass = self._range(j, z)
            log_weights = log_weights + log_mass
            if j == len(z):
                break
            if low is None:
                z[j] = special.ndtri_exp(log_mass + rule.log_points[j])
            else:
                z[j] = _quantile_between(low, high, log_mass, rule.log_points[j])
        return z, log_weights

    def _range(self, j: int, z: Array) -> tuple[Array | None, Array, Array]:
        """That of z[j] given the earlier ones, and the log of its mass. None is no lower end."""
        inverse = 1 / self.root[j, j, ..., None]
        shift = np.einsum("m...,m...n->...n", self.root[j, :j], z[:j]) if j else 0.0
        high = (self.high[j, ..., None] - shift) * inverse
        if np.isinf(self.low[j]).all():
            return None, high, NORMAL.log_cdf(high)
        low = np.maximum((self.low[j, ..., None] - shift) * inverse, -1e6 - np.abs(high))
        return low, high, NORMAL.log_between(low, high)

    def slopes(self, rule: Rule) -> tuple[Array, Array]:
        """The exact derivatives of `log_probability` in the entries' means, and in the root.

        They are accumulated backwards along each path.
        """
        z, log_weights = self.paths(rule)
        weights = special.softmax(log_weights, axis=-1)
        in_means = np.zeros((*self.high.shape, len(rule.log_weights)))
        in_root = np.zeros(self.root.shape)
        for j in reversed(range(len(self.high))):
            low, high, log_mass = self._range(j, z)
            in_z = np.einsum("m...,m...n->...n", self.root[j + 1 :, j], in_means[j + 1 :])
            for end, sign in ((low, -1), (high, 1)):
                if end is None:
                    continue
                log_density = NORMAL.log_pdf(end)
                in_end = sign * weights * np.exp(log_density - log_mass)
                if j < len(z):
                    share = (
                        np.exp(rule.log_points[j]) if sign > 0 else -np.expm1(rule.log_points[j])
                    )
                    in_end += in_z * share * np.exp(log_density - NORMAL.log_pdf(z[j]))
                in_end /= self.root[j, j, ..., None]
                in_means[j] -= in_end
                in_root[j, j] -= (in_end * end).sum(axis=-1)
            in_root[j, :j] = np.vecdot(in_means[j], z[:j])
        return in_means.sum(axis=-1), in_root

    def log_probability(self, rule: Rule) -> Array:
        _, log_weights = self.paths(rule)
        top = log_weights.max(axis=-1)
        return top + np.log(np.exp(log_weights - top[..., None]).sum(axis=-1))


def _quantile_between(low: Array, high: Array, log_mass: Array, log_share: Array) -> Array:
    """Counted from the nearer tail, where the distribution function keeps its precision."""
    is_mirrored = low > -high
    log_share = np.where(is_mirrored, np.log(-np.expm1(np.minimum(log_share, -1e-300))), log_share)
    log_beyond = NORMAL.log_cdf(np.minimum(low, -high))
    z = special.ndtri_exp(np.minimum(np.logaddexp(log_beyond, log_mass + log_share), -1e-300))
    return np.clip(np.where(is_mirrored, -z, z), low, high)
