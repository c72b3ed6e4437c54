"""Importance sampling from the normal approximation, which removes the bias of Laplace's method.

The random numbers are antithetic and the same at every point, so the estimate is smooth (Durbin and
Koopman, 1997). The *inner* factor, which has the most levels, is not sampled: given all else its
levels are independent, and quadrature integrates each. So the weights vary only through the rest.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.likelihood.latent import LatentVector
from bayestobit.likelihood.marginal.laplace_modes import JointDensity, Modes
from bayestobit.likelihood.marginal.laplace_units import Partition, partition, summing
from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array

# Levels of the inner factor's rule, by its number of terms. Every draw pays for every node.
_RULE_LEVELS = {1: 3, 2: 2, 3: 2}  # 7 nodes; 5 in each dimension; 3 in each
_LONE_RULE_LEVEL = 7  # 27 nodes, for a single term with nothing else to sample


class Estimate(NamedTuple):
    log_means: Array  # of each unit's importance weights (units x points)
    effective_share: float  # of the draws, in the worst unit at the first point


class _Inner(NamedTuple):
    """What quadrature integrates. It leads the latent vector, and may be nothing."""

    level_count: int
    size: int  # in entries of the latent vector
    nodes: Array  # dimensions x count
    log_weights: Array


class ImportanceSampler:
    """It adds up the joint density by *cell*: each inner level, and then the rest of each unit."""

    def __init__(self, joint: JointDensity, units: Partition):
        self._joint = joint
        block = joint.latent.blocks[0]
        inner = _inner_factor(joint.latent)
        self._inner = inner
        self._cells = units
        cell_units = np.arange(units.size)
        if inner.size:
            inner_entries = np.repeat(np.arange(inner.level_count), block.width)
            other_entries = inner.level_count + units.entry_codes[inner.size :]
            cell_units = np.append(units.entry_codes[: inner.size : block.width], cell_units)
            entry_cells = np.append(inner_entries, other_entries)
            self._cells = partition(block.codes, entry_cells, len(cell_units))
        self._sum_cells = summing(cell_units, units.size)

    def estimate(self, modes: Modes, draws: int) -> Estimate:
        """The weights lack the ratio of the proposal's volume to the prior's."""
        size = self._joint.latent.size
        if self._inner.size == size:
            draws = 1  # quadrature leaves nothing to sample
        rng = np.random.default_rng(0)
        log_weights = []
        noise = np.zeros((size, 1))
        for number in range(draws):
            noise = -noise if number % 2 else rng.standard_normal((size, 1))
            log_weights.append(self._log_weights(modes, noise))
        normalised = special.softmax(log_weights, axis=0)
        effective_shares = 1 / (normalised**2).sum(axis=0) / draws
        log_means = special.logsumexp(log_weights, axis=0) - np.log(draws)
        return Estimate(log_means, float(effective_shares[:, 0].min()))

    def _log_weights(self, modes: Modes, noise: Array) -> Array:
        """Each unit's, for one draw of all but the inner factor (units x points)."""
        joint = self._joint
        inner = self._inner
        point_count = modes.x.shape[1]
        levels = slice(inner.level_count)
        rest = slice(inner.level_count, None)
        sampled = slice(inner.size, None)
        by_cell = np.full((self._cells.size, point_count), -np.inf)
        for node, log_weight in zip(inner.nodes.T, inner.log_weights, strict=True):
            z = np.repeat(noise, point_count, axis=1)
            z[: inner.size] = np.resize(node, inner.size)[:, None]
            x = joint.around(modes, z)
            by_entry = joint.by_entry(modes.given, x)
            by_entry[sampled] += noise[sampled] ** 2 / 2  # divides by the proposal's density
            at_node = self._cells.sum_rows @ joint.by_row(modes.given, x)
            at_node += self._cells.sum_entries @ by_entry
            by_cell[levels] = np.logaddexp(by_cell[levels], at_node[levels] + log_weight)
            by_cell[rest] = at_node[rest]  # the same at every node
        return self._sum_cells @ by_cell


def _inner_factor(latent: LatentVector) -> _Inner:
    block = latent.blocks[0]
    if block.level_count == 1 or block.width not in _RULE_LEVELS:
        return _Inner(level_count=0, size=0, nodes=np.zeros((1, 1)), log_weights=np.zeros(1))
    is_lone_term = len(latent.blocks) == 1 and block.width == 1
    level = _LONE_RULE_LEVEL if is_lone_term else _RULE_LEVELS[block.width]
    nodes, log_weights = quadrature.rule(level, block.width, alike=block.width > 1)
    return _Inner(block.level_count, block.size, nodes, log_weights)
