"""The effects of many levels at once, where each only shifts one predictor.

The rows' mean is a smooth function of that shift. So a polynomial through a few shifts serves every
level of a factor, or every binary variable, and each no longer needs its own pass over the rows.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayestobit.estimands.averaging import average, weighted_sums
from bayestobit.estimands.changes import Contrasts, RowBatch, as_rows, empty_sums
from bayestobit.estimands.subsampling import leverage_strata
from bayestobit.estimation.uncertainty import Draws
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array

_NODE_COUNTS = (4, 6, 9, 13, 19, 28, 42, 64)  # tried in turn, each about half as many again
_LEAST_WORK = 5e6  # rows x draws x levels, below which the check would cost more than it saves
_CHECKED_ROWS = 200
_CHECKED_DRAWS = 24
_TOLERANCE = 0.0005  # of the posterior SD


class _Side(NamedTuple):
    """What some rows add to each effect: their quantity at one shift, less that at another."""

    rows: Array | None  # rows x effects; None for all
    start: Array  # effects x entries of theta
    end: Array


def _sides(changes: Sequence[Contrasts], size: int) -> tuple[list[_Side], Array]:
    """The sides, and the entries of theta that the unshifted predictor leaves out."""
    shifts = [change.shifts(size) for change in changes]
    if len({change.name for change in changes}) == 1:
        ends = np.vstack([by_level[1:] for by_level in shifts])
        starts = np.tile(shifts[0][0], (len(ends), 1))
        return [_Side(None, starts, ends)], changes[0].entries
    # A row has one level of each binary variable already, and needs a shift to the other.
    steps = np.array([level - base for base, level in shifts])
    unshifted = np.zeros_like(steps)
    at_base = np.column_stack([change.rows_at_base() for change in changes])
    sides = [_Side(at_base, unshifted, steps), _Side(~at_base, -steps, unshifted)]
    return sides, np.zeros(0, int)


class Shifts:
    """The `changes` of one variable, or of several binary ones, by Chebyshev interpolation.

    Attributes:
        cost: The number of nodes, which the caller sets.
        left_out: The entries of theta that the unshifted predictor leaves out.
        extreme_draws: The draws with the lowest and the highest shift.
    """

    def __init__(self, changes: Sequence[Contrasts], theta: Array):
        self.population = changes[0].population
        self.quantities = changes[0].quantities
        self.cost = 0
        self._key = changes[0].shifted_key
        self._sides, self.left_out = _sides(changes, theta.shape[1])
        self.count = len(self._sides[0].end)
        shifts = np.hstack([theta @ at.T for side in self._sides for at in (side.start, side.end)])
        self._middle = (shifts.max() + shifts.min()) / 2
        self._half_range = np.ptp(shifts) / 2
        self.extreme_draws = np.array([shifts.min(axis=1).argmin(), shifts.max(axis=1).argmax()])

    def _node_weights(self, shifts: Array, slope: bool = False) -> Array:
        """What each node's value counts at the `shifts`, or in the derivative there."""
        nodes = chebyshev.chebpts1(self.cost)
        to_series = np.linalg.inv(chebyshev.chebvander(nodes, self.cost - 1))
        if slope:
            to_series = chebyshev.chebder(to_series) / self._half_range
        scaled = (shifts - self._middle) / self._half_range
        return chebyshev.chebvander(scaled, len(to_series) - 1) @ to_series

    def _at_nodes(
        self, batch: RowBatch, theta: Array, matrices: dict[str, Array], jacobian: bool
    ) -> list[tuple[Any, ...]]:
        """For each quantity, the rows' values at each node."""
        equations = self.population.family.equations
        kept = theta.copy()
        kept[:, self.left_out] = 0
        unshifted = equations.by_term(kept, matrices)
        by_node = []
        for node in self._middle + self._half_range * chebyshev.chebpts1(self.cost):
            p = unshifted | {self._key: unshifted[self._key] + node}
            p = equations.summed({key: ad.seed(key, value, jacobian) for key, value in p.items()})
            by_node.append([products[0][1] for products in self.quantities(p, batch.window)])
        return list(zip(*by_node, strict=True))

    def sums(self, batch: RowBatch, theta: Array, jacobian: bool) -> tuple[Array, Array]:
        slices = self.population.family.equations.slices
        matrices = self.population.matrices_in(batch.rows)
        quantities = self._at_nodes(batch, theta, matrices, jacobian)
        values, derivatives = empty_sums(len(quantities), self.count, theta, jacobian)
        for rows, start, end in self._sides:
            weights = batch.weights[None] if rows is None else batch.weights * rows[batch.rows].T
            node_weights = self._node_weights(end @ theta.T) - self._node_weights(start @ theta.T)
            for q, nodes in enumerate(quantities):
                by_node = [weights @ as_rows(ad.value_of(v), batch, len(theta)) for v in nodes]
                totals = np.stack(by_node, axis=-1)
                values[q] += np.vecdot(node_weights, totals)
                if not jacobian:
                    continue
                # Theta moves the values at the nodes.
                for key in ad.gradient_of(nodes[0]):
                    slopes = np.array([as_rows(v.grad[key], batch, 1)[:, 0] for v in nodes])
                    design = matrices.get(key, np.ones((len(batch.rows), 1)))
                    part = np.zeros_like(derivatives[q])
                    if rows is None:  # all effects share their rows, so those are summed first
                        part[:, slices[key]] = node_weights[:, 0] @ (slopes * weights @ design)
                    else:
                        part[:, slices[key]] = node_weights[:, 0] @ slopes * weights @ design
                    part[:, self.left_out] = 0
                    derivatives[q] += part
                # It also moves the shifts, at which the polynomial is read.
                for sign, shifts in ((1, end), (-1, start)):
                    slope_weights = self._node_weights(shifts @ theta.T, slope=True)
                    derivatives[q] += sign * np.vecdot(slope_weights, totals) * shifts
        return values, derivatives


def _choose_nodes(shifts: Shifts, changes: Sequence[Contrasts], theta: Array) -> bool:
    """Set the fewest nodes that agree with the `changes` on some rows and draws, if any do."""
    population = shifts.population
    row_count = len(population.weights)
    rows = np.arange(0, row_count, math.ceil(row_count / _CHECKED_ROWS))
    thinned = theta[:: math.ceil(len(theta) / _CHECKED_DRAWS)]
    checked = np.vstack([thinned, theta[shifts.extreme_draws]])

    def sums(change: Contrasts | Shifts) -> Array:
        return weighted_sums(change, population, rows, population.weights[rows], checked)[0]

    exact = np.hstack([sums(change) for change in changes])
    allowed = _TOLERANCE * exact[..., : len(thinned)].std(axis=2, keepdims=True) + 1e-15
    direct_cost = sum(change.cost for change in changes)
    for nodes in _NODE_COUNTS:
        if 2 * nodes > direct_cost:
            break
        shifts.cost = nodes
        if (np.abs(sums(shifts) - exact) <= allowed).all():
            return True
    return False


def _interpolated(changes: Sequence[Contrasts], draws: Draws) -> Array | None:
    """The averages of the `changes`, side by side. None if interpolation gains nothing."""
    population = changes[0].population
    theta = population.expanded(draws.theta)
    cost = sum(change.cost for change in changes)
    if cost < 2 * _NODE_COUNTS[0] or len(population.weights) * len(theta) * cost < _LEAST_WORK:
        return None
    shifts = Shifts(changes, theta)
    if not _choose_nodes(shifts, changes, theta):
        return None
    if len(shifts.left_out):  # a subsample must then be stratified on the rest of the predictor
        kept = theta.copy()
        kept[:, shifts.left_out] = 0
        population = copy.copy(population)
        population.strata = leverage_strata(population, kept)
    return average(shifts, population, draws)


def averaged_together(changes: Sequence[Contrasts], draws: Draws) -> dict[Contrasts, Array]:
    """The averages of those `changes` that gain by it. Each must have a `shifted_key`."""
    names = [change.name for change in changes]
    groups = defaultdict(list)
    for change in changes:
        is_binary = change.count == 1 and names.count(change.name) == 1
        groups[change.shifted_key, None if is_binary else change.name].append(change)
    averages: dict[Contrasts, Array] = {}
    for group in groups.values():
        values = _interpolated(group, draws)
        if values is not None:
            cuts = np.cumsum([change.count for change in group])[:-1]
            averages.update(zip(group, np.split(values, cuts, axis=1), strict=True))
    return averages
