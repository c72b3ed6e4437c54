"""The effects of many levels at once, where each only shifts one predictor.

The rows' mean is a smooth function of that shift. So a polynomial through a few shifts serves every
level of a factor, or every binary variable, and each no longer needs its own pass over the rows.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayestobit.estimands.averaging import average, strata_of, summed
from bayestobit.estimands.changes import Contrasts, RowBatch, as_rows
from bayestobit.estimation.uncertainty import Draws
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array

_NODES = (4, 6, 9, 13, 19, 28, 42, 64)
_CHECKED_ROWS, _CHECKED_DRAWS = 200, 24
_TOLERANCE = 0.0005  # of the posterior SD


class _Side(NamedTuple):
    """What some rows add to each effect: their quantity at one shift, less that at another."""

    rows: Array | None  # rows x effects; None for all
    start: Array  # effects x entries of theta
    end: Array


def _sides(changes: Sequence[Contrasts], size: int) -> tuple[list[_Side], Array]:
    """And the entries of theta that the unshifted predictor leaves out."""
    shifts = [change.shifts(size) for change in changes]
    if len({change.name for change in changes}) == 1:
        ends = np.vstack([own[1:] for own in shifts])
        return [_Side(None, np.tile(shifts[0][0], (len(ends), 1)), ends)], changes[0].entries
    steps = np.array([level - base for base, level in shifts])
    at_base = np.column_stack([change.rows_at_base() for change in changes])
    return [_Side(at_base, 0 * steps, steps), _Side(~at_base, -steps, 0 * steps)], np.zeros(0, int)


class Shifts:
    """`changes` are of one variable, or of several binary ones. The `cost` is the count
    of nodes.
    """

    def __init__(self, changes: Sequence[Contrasts], theta: Array):
        self.population, self.quantities = changes[0].population, changes[0].quantities
        self._key, self.cost = changes[0].shifted_key, 0
        self._sides, self.left_out = _sides(changes, theta.shape[1])
        self.count = len(self._sides[0].end)
        reached = np.hstack([theta @ ends.T for side in self._sides for ends in side[1:]])
        self._middle, self._half = (reached.max() + reached.min()) / 2, np.ptp(reached) / 2
        self.extreme_draws = np.array([reached.min(axis=1).argmin(), reached.max(axis=1).argmax()])

    def _basis(self, shifts: Array, slope: bool = False) -> Array:
        """What each node's value counts at the `shifts`, or in the derivative there."""
        to_series = np.linalg.inv(
            chebyshev.chebvander(chebyshev.chebpts1(self.cost), self.cost - 1)
        )
        to_series = chebyshev.chebder(to_series) / self._half if slope else to_series
        return (
            chebyshev.chebvander((shifts - self._middle) / self._half, len(to_series) - 1)
            @ to_series
        )

    def sums(self, batch: RowBatch, theta: Array, jacobian: bool) -> tuple[Array, Array]:
        equations, others = self.population.family.equations, theta.copy()
        others[:, self.left_out] = 0
        matrices = {key: m[batch.rows] for key, m in self.population.matrices.items()}
        rest, found = equations.by_term(others, matrices), []
        for node in self._middle + self._half * chebyshev.chebpts1(self.cost):
            p = rest | {self._key: rest[self._key] + node}
            p = equations.summed({key: ad.seed(key, value, jacobian) for key, value in p.items()})
            found.append([products[0][1] for products in self.quantities(p, batch.window)])
        values = np.zeros((len(found[0]), self.count, len(theta)))
        derivatives = np.zeros((len(found[0]), self.count, theta.shape[1] * jacobian))
        for rows, start, end in self._sides:
            weights = batch.weights * (np.ones((1, 1)) if rows is None else rows[batch.rows].T)
            counts = self._basis(end @ theta.T) - self._basis(start @ theta.T)
            for q, nodes in enumerate(zip(*found, strict=True)):
                totals = np.stack(
                    [weights @ as_rows(ad.value_of(v), batch, len(theta)) for v in nodes], -1
                )
                values[q] += np.vecdot(counts, totals)
                if not jacobian:
                    continue
                for key in ad.gradient_of(nodes[0]):
                    slopes = np.array([as_rows(v.grad[key], batch, 1)[:, 0] for v in nodes])
                    design = matrices.get(key, np.ones((len(batch.rows), 1)))
                    through = np.zeros_like(derivatives[q])
                    through[:, equations.slices[key]] = (
                        counts[:, 0] @ (slopes * weights @ design)
                        if rows is None
                        else counts[:, 0] @ slopes * weights @ design
                    )
                    through[:, self.left_out] = 0
                    derivatives[q] += through
                for sign, shifts in ((1, end), (-1, start)):
                    derivatives[q] += (
                        sign * np.vecdot(self._basis(shifts @ theta.T, True), totals) * shifts
                    )
        return values, derivatives


def _interpolated(changes: Sequence[Contrasts], draws: Draws) -> Array | None:
    """With the fewest nodes that agree with the changes themselves, on some rows and draws."""
    population, cost = changes[0].population, sum(change.cost for change in changes)
    theta, count = population.expanded(draws.theta), len(population.weights)
    if cost < 2 * _NODES[0] or count * len(theta) * cost < 5e6:
        return None
    shifts, rows = Shifts(changes, theta), np.arange(0, count, -(-count // _CHECKED_ROWS))
    some = np.vstack([theta[shifts.extreme_draws], theta[:: -(-len(theta) // _CHECKED_DRAWS)]])
    sample = (population, rows, population.weights[rows], some)
    exact = np.hstack([summed(change, *sample)[0] for change in changes])
    allowed = _TOLERANCE * exact[..., 2:].std(axis=2, keepdims=True) + 1e-15
    for nodes in (nodes for nodes in _NODES if 2 * nodes <= cost):
        shifts.cost = nodes
        if (np.abs(summed(shifts, *sample)[0] - exact) <= allowed).all():
            if len(shifts.left_out):  # rows must then stand for others by what is left
                population, theta = copy.copy(population), theta.copy()
                theta[:, shifts.left_out] = 0
                population.strata = strata_of(population, theta)
            return average(shifts, population, draws)
    return None


def averaged_together(changes: Sequence[Contrasts], draws: Draws) -> dict[Contrasts, Array]:
    """The averages of those `changes` that gain by it. Each must have a `shifted_key`."""
    alike, found = defaultdict(list), dict[Contrasts, Array]()
    names = [change.name for change in changes]
    for change in changes:
        is_binary = change.count == 1 and names.count(change.name) == 1
        alike[change.shifted_key, None if is_binary else change.name].append(change)
    for group in alike.values():
        if (values := _interpolated(group, draws)) is not None:
            cuts = np.cumsum([change.count for change in group])[:-1]
            found |= dict(zip(group, np.split(values, cuts, axis=1), strict=True))
    return found
