"""Importance sampling from the normal approximation, which removes the bias of Laplace's method.

The random numbers are antithetic and the same at every point, so the estimate is smooth (Durbin and
Koopman, 1997). The *inner* factor, which has the most levels, is not sampled: given all else its
levels are independent, and quadrature integrates each. So the weights vary only through the rest.

Draws are made in the coordinates z, in which the normal approximation is standard.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayestobit.likelihood.marginal.laplace_gradient import Gradient
from bayestobit.likelihood.marginal.laplace_modes import Conditioned, JointDensity, Modes
from bayestobit.likelihood.marginal.laplace_units import Partition, partition, summing
from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans

# Levels of the inner factor's rule, by its number of terms. Every draw pays for every node.
_RULE_LEVELS = {1: 3, 2: 2, 3: 2}  # 7 nodes; 5 in each dimension; 3 in each
_FINEST_LEVELS = {1: 9, 2: 5, 3: 4}  # 129 nodes; 13 in each dimension; 5 in each
_LONE_RULE_LEVEL = 7  # 27 nodes, for a single term with nothing else to sample
# Of the levels' summed errors, over the root of their number, as which the information grows.
_RULE_TOLERANCE = 2e-3

_MOST_FOR_A_HESSIAN = 16  # draws
_ADAPTING_DRAWS = 16
_FOLLOWING_DRAWS = 4  # with which a proposal is moved on, to each of many points
_LOG_ERROR = 0.01  # a Monte Carlo error of the log-likelihood that needs no more draws
_MOST_ADAPTATIONS = 10
_SETTLED = 0.2  # a last change of the proposal's centre, in its SDs
_PRECISIONS = (0.1, 4.0)  # the range of the proposal's, in z


class Estimate(NamedTuple):
    log_means: Array  # of each unit's importance weights (units x points)
    shares: Array  # the normalised weights (units x draws x points)

    @property
    def effective_share(self) -> float:
        """Of the draws, in the worst unit at the first point."""
        squares = (self.shares[:, :, 0] ** 2).sum(axis=1)
        return float(1 / squares.max() / self.shares.shape[1])


class _Batch(NamedTuple):
    """Some draws, at every node and point. Columns run through nodes x draws x points."""

    span: slice  # among all draws
    given: Conditioned
    x: Array
    draw_offsets: Array  # from the modes; entries x (draws x points)
    node_offsets: Array  # entries x (nodes x points)
    log_terms: Array  # cells x nodes x draws x points
    log_sums: Array  # of those over the nodes


class ImportanceSampler:
    """It adds up the joint density by *cell*: each inner level, and then the rest of each unit."""

    def __init__(self, joint: JointDensity, units: Partition):
        self._joint = joint
        self._units = units
        latent = joint.latent
        block = latent.blocks[0]
        has_inner = block.level_count > 1 and block.width in _RULE_LEVELS
        self._width = block.width if has_inner else 0
        self._inner_size = block.level_count * self._width  # it leads the latent vector
        self._inner_levels = block.level_count if has_inner else 0
        is_lone_term = len(latent.blocks) == 1 and block.width == 1
        self._rule_level = _LONE_RULE_LEVEL if is_lone_term else _RULE_LEVELS.get(self._width, 0)
        # The normal proposal of the other entries, in z: one column, or one for each point.
        self._centre = np.zeros((latent.size - self._inner_size, 1))
        self._sds = np.ones_like(self._centre)

        self._enough_draws = np.inf
        self._anchor = latent.layout.start  # from which the centre drifts with the parameters
        self._drift = np.zeros((latent.size, latent.layout.size))

        self._cells = units
        self._cell_units = np.arange(units.size)
        if has_inner:
            inner_units = units.entry_codes[: self._inner_size : block.width]
            self._cell_units = np.append(inner_units, self._cell_units)
            inner_entries = np.repeat(np.arange(block.level_count), block.width)
            other_entries = block.level_count + units.entry_codes[self._inner_size :]
            entry_cells = np.append(inner_entries, other_entries)
            self._cells = partition(block.codes, entry_cells, len(self._cell_units))
        self._sum_cells = summing(self._cell_units, units.size)

    @property
    def node_count(self) -> int:
        return len(self._rule()[1])

    def _rule(self) -> tuple[Array, Array]:
        """The nodes (dimensions x count) and their log weights."""
        if not self._width:
            return np.zeros((0, 1)), np.zeros(1)
        return quadrature.rule(self._rule_level, self._width, alike=self._width > 1)

    def draws_for_a_hessian(self, draws: int) -> int:
        """A curvature needs less precision than a slope, whose error moves the maximum."""
        return int(min(draws, self._enough_draws / 4, _MOST_FOR_A_HESSIAN))

    def _noise(self, draws: int) -> Array:
        """Standard normals (sampled entries x draws). Each entry's first two moments are exact."""
        if not len(self._centre):  # quadrature leaves nothing to sample
            return np.zeros((0, 1))
        draws = 2 * int(np.ceil(min(draws, self._enough_draws) / 2))
        halves = np.random.default_rng(0).standard_normal((draws // 2, len(self._centre))).T
        halves /= np.sqrt(np.mean(halves**2, axis=1, keepdims=True))
        return np.stack([halves, -halves], axis=2).reshape(-1, draws)

    # Values

    def _offsets(self, modes: Modes, z: Array) -> Array:
        """From the modes, for each column of `z`. Both are entries x columns x points."""
        zeros = np.zeros(modes.x.shape)  # spreads a column that all points share
        backward = self._joint.latent.cholesky.backward
        offsets = [backward(modes.factors, zeros + column) for column in z.swapaxes(0, 1)]
        return np.stack(offsets, axis=1)

    def _batches(self, modes: Modes, noise: Array) -> Iterator[_Batch]:
        joint = self._joint
        size, count = modes.x.shape
        nodes, log_weights = self._rule()
        at_nodes = np.zeros((size, len(log_weights)))
        at_nodes[: self._inner_size] = np.tile(nodes, (self._inner_levels, 1))
        node_offsets = self._offsets(modes, at_nodes[:, :, None])
        at_draws = np.zeros((size, noise.shape[1], count))
        at_draws[self._inner_size :] = self._centre[:, None] + self._sds[:, None] * noise[..., None]
        moves = modes.points[:, : len(self._anchor)] - self._anchor
        drifted = joint.latent.cholesky.backward(modes.factors, self._drift @ moves.T)
        cells_per_draw = len(self._units.row_codes) * len(log_weights) * count
        for span in spans(noise.shape[1], max(2 * CELLS // cells_per_draw, 1)):
            draw_offsets = self._offsets(modes, at_draws[:, span]) + drifted[:, None]
            grid = (modes.x[:, None] + node_offsets)[:, :, None] + draw_offsets[:, None]
            x = grid.reshape(size, -1)
            given = modes.given.repeated(x.shape[1] // count)
            by_entry = joint.by_entry(given, x)
            # Divide by the proposal's density.
            log_divisors = noise[:, span, None] ** 2 / 2 + np.log(self._sds[:, None])
            by_entry.reshape(grid.shape)[self._inner_size :] += log_divisors[:, None]
            by_cell = self._cells.sum_rows @ joint.by_row(given, x)
            by_cell += self._cells.sum_entries @ by_entry
            log_terms = by_cell.reshape(-1, *grid.shape[1:])
            log_terms[: self._inner_levels] += log_weights[:, None, None]
            log_terms[self._inner_levels :] -= np.log(len(log_weights))  # the same at every node
            largest = log_terms.max(axis=1)
            log_sums = largest + np.log(np.exp(log_terms - largest[:, None]).sum(axis=1))
            offsets = (draw_offsets.reshape(size, -1), node_offsets.reshape(size, -1))
            yield _Batch(span, given, x, *offsets, log_terms, log_sums)

    def estimate(self, modes: Modes, draws: int) -> Estimate:
        """The weights lack the ratio of the normal approximation's volume to the prior's."""
        batches = self._batches(modes, self._noise(draws))
        by_unit = [self._sum_cells @ b.log_sums.reshape(self._cells.size, -1) for b in batches]
        log_weights = np.hstack(by_unit).reshape(self._units.size, -1, modes.x.shape[1])
        log_sums = special.logsumexp(log_weights, axis=1)
        shares = np.exp(log_weights - log_sums[:, None])
        return Estimate(log_sums - np.log(shares.shape[1]), shares)

    # Derivatives

    def _term_weights(self, batch: _Batch, draw_weights: Array | float) -> tuple[Array, Array]:
        """Of the rows and of the entries: their draw's weight times their node's share."""
        by_cell = np.exp(batch.log_terms - batch.log_sums[:, None]) * draw_weights
        by_cell = by_cell.reshape(self._cells.size, -1)
        return by_cell[self._cells.row_codes], by_cell[self._cells.entry_codes]

    def differentiate(self, modes: Modes, draws: int, weights: Array, gradient: Gradient) -> Array:
        """Add the log means, with the units' `weights`, to a `gradient`; and return them."""
        estimate = self.estimate(modes, draws)
        shares = weights[:, None, None] * estimate.shares
        in_nodes: Array | float = 0.0
        for batch in self._batches(modes, self._noise(draws)):
            draw_weights = shares[self._cell_units, None, batch.span]
            slopes = gradient.add_density(
                batch.given, batch.x, *self._term_weights(batch, draw_weights)
            )
            slopes = slopes.reshape(-1, *batch.log_terms.shape[1:])
            gradient.add_offsets(batch.draw_offsets, slopes.sum(axis=1).reshape(len(slopes), -1))
            in_nodes = in_nodes + slopes.sum(axis=2)
        if self._width:
            gradient.add_offsets(batch.node_offsets, np.reshape(in_nodes, batch.node_offsets.shape))
        gradient.add_drift(self._drift)
        return estimate.log_means

    # Adaptation

    def adapted(self, modes: Modes) -> Self:
        """A copy whose rule and proposal suit the `modes` of one point.

        Where the inner factor's posteriors are skewed, the other entries' joint mode can be
        many SDs from their marginal one.
        """
        other = copy.copy(self)
        for _ in range(_MOST_ADAPTATIONS):
            other._refine_rule(modes)
            if not other._move_proposal(modes, _ADAPTING_DRAWS) > _SETTLED:
                break
        return other

    def following(self, modes: Modes) -> Self:
        """A copy with a proposal for each point of the `modes`, and for no others."""
        other = copy.copy(self)
        for _ in range(_MOST_ADAPTATIONS):
            if not other._move_proposal(modes, _FOLLOWING_DRAWS) > _SETTLED:
                break
        return other

    def finer(self) -> Self | None:
        """A copy with the next rule; None if there is none."""
        if self._rule_level >= _FINEST_LEVELS.get(self._width, 0):
            return None
        other = copy.copy(self)
        other._rule_level += 1
        return other

    def limited(self, modes: Modes) -> Self:
        """A copy that takes no more draws than the `modes` of one point need."""
        shares = self.estimate(modes, _ADAPTING_DRAWS).shares
        variance = (shares.shape[1] * shares).var(axis=1).sum()  # of the units' weights, summed
        other = copy.copy(self)
        # Antithetic draws count as pairs.
        other._enough_draws = max(
            2 * np.nan_to_num(variance, nan=1) / _LOG_ERROR**2, _ADAPTING_DRAWS
        )
        return other

    def drifting(self, nearby: Iterable[Modes], steps: Array) -> Self:
        """A copy whose centre follows the marginal mode, as the parameters leave the anchor.

        `nearby` are the modes at the anchor, and then one of the `steps` along each parameter.
        """
        nearby = iter(nearby)
        first = next(nearby)
        centre = np.zeros_like(self._centre)
        slopes = np.hstack([self._slopes(m, centre) for m in itertools.chain([first], nearby)])
        changes = np.nan_to_num(slopes[:, 1:] - slopes[:, :1])
        other = copy.copy(self)
        other._anchor = first.points[0]
        other._drift = np.zeros_like(self._drift)
        other._drift[self._inner_size :] = self._sds**2 * changes / steps
        return other

    def _slopes(self, modes: Modes, noise: Array) -> Array:
        """Of the log marginal posterior in the sampled z (entries x (draws x points))."""
        joint = self._joint
        size, count = modes.x.shape
        by_draw = []
        for batch in self._batches(modes, noise):
            row_weights, entry_weights = self._term_weights(batch, 1.0)
            by_row = joint.row_slopes(batch.given, batch.x, row_weights)
            in_x = joint.slopes_in_x(batch.given, batch.x, by_row, entry_weights)
            for slopes in in_x.reshape(size, self.node_count, -1, count).sum(axis=1).swapaxes(0, 1):
                by_draw.append(joint.latent.cholesky.forward(modes.factors, slopes.copy()))
        return np.hstack(by_draw)[self._inner_size :]

    def _refine_rule(self, modes: Modes) -> None:
        """Take finer rules until the next one agrees, at the proposal's centre."""

        def log_integrals() -> Array:
            (batch,) = self._batches(modes, np.zeros_like(self._centre))
            return batch.log_sums

        if not self._width:
            return
        values = log_integrals()
        while self._rule_level < _FINEST_LEVELS[self._width]:
            self._rule_level += 1
            finer = log_integrals()
            if not np.abs(finer - values).sum() > _RULE_TOLERANCE * np.sqrt(self._inner_levels):
                self._rule_level -= 1
                return
            values = finer

    def _move_proposal(self, modes: Modes, draws: int) -> float:
        """Take a Newton step to the marginal posterior's bulk, and return its longest entry.

        The curvatures are from a regression of each entry's slopes on its draws.
        """
        if not len(self._centre):
            return 0.0
        noise = self._noise(draws)
        slopes = self._slopes(modes, noise).reshape(*noise.shape, -1)
        if not np.isfinite(slopes).all():
            return 0.0
        precisions = -np.mean(slopes * noise[..., None], axis=1) / self._sds
        self._sds = np.clip(precisions, *_PRECISIONS) ** -0.5
        # A precision below 1 may be noise, and would make the step too long.
        step = np.minimum(self._sds, 1) ** 2 * slopes.mean(axis=1)
        self._centre = self._centre + step
        return float(np.abs(step / self._sds).max())
