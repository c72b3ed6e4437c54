"""A likelihood with the effects of one factor's groups integrated out by adaptive quadrature.

Effects are b = L a with standard normal a. Arrays are (groups or rows, nodes, draws).
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.levels import effects_of
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.marginal.batches import (
    Batch,
    batch_of,
    batches_of,
    between_and_within,
    of_groups,
)
from bayestobit.likelihood.rows import Likelihood, Piece, add_up
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics import interpolation, quadrature
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, each, spans

_DRAWS = 64  # in one block


@dataclass(frozen=True)
class _Anchor:
    """A normal approximation to each group's likelihood in b, from which nodes follow any draw."""

    point: Array
    mode: Array  # of a; these three are (dimensions, [dimensions,] groups)
    score: Array
    precision: Array
    intercepts: Array
    pull: list[dict[str, Array]]  # the precision-weighted sums of each group's design rows


def _log_sum_exp(values: Array) -> Array:
    if values.shape[1] == 1:
        return values[:, 0]
    top = values.max(axis=1, keepdims=True)
    return np.log(np.exp(values - top).sum(axis=1)) + top[:, 0]


class QuadratureLikelihood(Likelihood):
    """Its units are groups."""

    unit = "group"

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None,
        blocks: Blocks,
    ):
        super().__init__(equations, terms, weights, offset)
        (self.block,) = blocks
        block, layout = self.block, self.layout
        self.keys = block.keys
        self.loading = block.cholesky_rows
        self.units = codes = block.codes
        columns = block.centred_columns()
        self._slopes = [j for part in block.parts if part.design for j in part.positions]
        self._scales = {
            key: layout.slices[scale].start
            for key in self.keys
            if (scale := layout.predictors[key].scale_key) in layout.slices
        }
        self._alike = block.width > 1 and not blocks.are_intercepts_of(self.keys)
        self._rule = partial(quadrature.rule, dimensions=block.width, alike=self._alike)
        self._top = (
            len(quadrature.EQUAL_NODE_COUNTS[block.width])
            if self._alike
            else quadrature.LEVEL_COUNTS[block.width]
        )
        self.by_group = []  # the terms, whose `rows` hold group codes in rising order
        for term in self.terms:
            piece = self.bind(term)
            piece = replace(
                piece, columns=piece.columns | {j: columns[piece.rows, j] for j in self._slopes}
            )
            order = np.argsort(codes[piece.rows], kind="stable")
            self.by_group.append(replace(piece, rows=codes[piece.rows])[order])
        self._arrange(np.ones(block.level_count))
        self.rungs = np.full(len(self._every), 3 if self._alike else 4)
        self._anchor = self._anchored(
            self.layout.start, np.zeros((len(self.keys), len(self._every)))
        )

    def _arrange(self, weights: Array) -> None:
        """Collapse the normal rows of groups that have these `weights`."""
        self.weights, self._every = weights, np.arange(len(weights))
        self._quick, self._outside = list[Piece](), list[Piece]()
        for term, piece in zip(self.terms, self.by_group, strict=True):
            if (normal := self.collapsible(term)) and len(piece) and not self._slopes:
                piece, within = between_and_within(piece, weights, *normal)
                self._outside.append(within)
            self._quick.append(piece)
        self._whole = batch_of(self._quick, self._every, 0)

    def on_groups(self, groups: Array, weights: Array) -> QuadratureLikelihood:
        """With totals and derivatives over these alone, in rising order and so weighted."""
        other = self.with_rules(self.rungs[groups])
        other.by_group = [of_groups(piece, groups)[0] for piece in self.by_group]
        other._arrange(weights)
        other._anchor = other._anchored(self._anchor.point, self._anchor.mode[:, groups])
        return other

    def _batches(self, pieces: Sequence[Piece], rungs: Array, cells: int) -> list[Batch]:
        return batches_of(pieces, rungs, self._rule, cells)

    def _predictors(self, points: Array, designs: dict[str, Array], order: int = 0) -> Predictors:
        values = self.equations.evaluate(points, designs)
        return {key: ad.seed(key, value[:, None], order) for key, value in values.items()}

    def _rows(self, piece: Piece, p: Predictors, intercepts: Sequence[Value] | Array) -> Value:
        p = dict(p)
        for j, (key, b) in enumerate(zip(self.keys, intercepts, strict=True)):
            if key in p:
                p[key] = p[key] + (b * piece.columns[j][:, None, None] if j in self._slopes else b)
        return piece.function(p, {k: v[:, None, None] for k, v in piece.columns.items()})

    def _joint(self, batch: Batch, points: Array, a: Sequence[Array]) -> Array:
        """Each group's log-likelihood given `a`, plus a's own log density up to a constant."""
        intercepts = effects_of(self.loading(self._predictors(points, {})), a)
        total = -0.5 * sum((x * x for x in a[1:]), a[0] * a[0])
        for part in batch.parts:
            p = self._predictors(points, part.piece.designs)
            rows = self._rows(part.piece, p, [b.take(part.piece.rows, axis=0) for b in intercepts])
            total += (part.add @ rows.reshape(len(rows), -1)).reshape(len(total), *rows.shape[1:])
        return total

    def _expanded(self, point: Array, mode: Array) -> tuple[_Anchor, Array]:
        """The anchor at a = `mode`, and each group's log joint density there."""
        size, count = mode.shape
        loading = self.loading(self._predictors(point[None], {}))
        intercepts = np.array(effects_of(loading, mode[:, :, None, None]))
        value, score = -0.5 * (mode**2).sum(axis=0), np.zeros((size, count))
        precision = np.zeros((size, size, count))
        widths = {key: len(self.layout.predictors[key].names) for key in self.keys}
        pull = [{key: np.zeros((count, width)) for key, width in widths.items()} for _ in self.keys]
        for part in self._whole.parts:
            piece, p = part.piece, self._predictors(point[None], part.piece.designs)
            p |= {key: ad.seed(key, p[key], 2) for key in widths if key in p}
            rows, flat = (
                self._rows(piece, p, intercepts[:, piece.rows]),
                np.zeros((len(piece), 1, 1)),
            )
            value += part.add @ value_of(rows)[:, 0, 0]
            z = [piece.columns.get(j, 1.0) for j in range(size)]
            for j, first in enumerate(self.keys) if isinstance(rows, Dual) else ():
                score[j] += part.add @ ((rows.grad.get(first, 0) + flat)[:, 0, 0] * z[j])
                for second in widths:
                    if (
                        curve := (rows.hess or {}).get((min(first, second), max(first, second)))
                    ) is None:
                        continue
                    # An outlier under t errors has negative curvature.
                    curve = (np.abs(curve + flat) if first == second else -(curve + flat))[
                        :, 0, 0
                    ] * z[j]
                    pull[j][second] += part.add @ (curve[:, None] * piece.designs[second])
                    for m in (m for m in range(size) if self.keys[m] == second):
                        precision[j, m] += part.add @ (curve * z[m])
        return _Anchor(point, mode, score, precision, intercepts[:, :, 0, 0], pull), value

    def _anchored(self, point: Array, mode: Array) -> _Anchor:
        """Newton's method for every group's mode at once."""
        anchor, value = self._expanded(point, mode)
        damping = np.ones(len(value))
        for _ in range(60):
            centre, log_volume = self._nodes(anchor, self._every, point[None], np.zeros(len(mode)))
            step = (np.array(centre)[:, :, 0, 0] - anchor.mode) * damping
            if not np.abs(step * np.exp(-log_volume[:, 0, 0] / len(mode))).max() > 1e-3:
                break
            trial, reached = self._expanded(point, anchor.mode + step)
            worse = ~(reached >= value - 1e-9 * np.abs(value))
            damping = np.where(worse, damping / 4, np.minimum(2 * damping, 1))
            if worse.any():
                trial, reached = self._expanded(point, anchor.mode + step * ~worse)
            anchor, value = trial, reached
        return anchor

    def _nodes(
        self, anchor: _Anchor, groups: Array, points: Array, standard: Array
    ) -> tuple[list[Array], Array]:
        """Values of a that stand `standard` widths from each group's centre, for each draw."""
        moved, size = (points - anchor.point).T, range(len(self.keys))
        sharper = {
            key: np.exp(-moved[self._scales[key]]) if key in self._scales else 1.0
            for key in self.keys
        }
        sharpen, rows = (
            [sharper[key] for key in self.keys],
            self.loading(self._predictors(points, {})),
        )
        loading = [[0.0 if x is None else sharpen[j] * x for x in rows[j]] for j in size]
        precision, linear = anchor.precision[:, :, groups, None, None], []
        for j in size:
            total = sharpen[j] * anchor.score[j, groups, None, None]
            for m in size:
                total = (
                    total + sharpen[m] * precision[j, m] * anchor.intercepts[m, groups, None, None]
                )
            for key, pull in anchor.pull[j].items():
                total = (
                    total - sharper[key] * (pull[groups] @ moved[self.layout.slices[key]])[:, None]
                )
            linear.append(total)

        def entry(u: int, v: int) -> Value:
            pairs = ((j, m) for j in size[u:] for m in size[v:])
            return sum(precision[j, m] * (loading[j][u] * loading[m][v]) for j, m in pairs) + (
                u == v
            )

        pulled: list[Value] = [sum(loading[j][u] * linear[j] for j in size[u:]) for u in size]
        return quadrature.place([[entry(u, v) for v in size] for u in size], pulled, standard)

    def _weighted(
        self, anchor: _Anchor, batch: Batch, points: Array
    ) -> tuple[list[Array], Array, Array]:
        """The nodes, the log terms of the quadrature sum, and the log volume of the nodes' map."""
        standard, log_weights = self._rule(batch.rung)
        a, log_volume = self._nodes(anchor, batch.groups, points, standard[:, None, :, None])
        return a, self._joint(batch, points, a) + log_weights[:, None], log_volume[:, 0]

    def _integrals(self, batch: Batch, points: Array) -> Array:
        _, terms, log_volume = self._weighted(self._anchor, batch, points)
        return _log_sum_exp(terms) + log_volume

    @cached_property
    def _for_draws(self) -> list[Batch]:
        return self._batches(self._quick, self.rungs, 2 * CELLS // _DRAWS)

    @cached_property
    def _for_derivatives(self) -> list[Batch]:
        # Second derivatives are fourth moments of a, and need a finer rule than the integral.
        rungs = np.clip(self.rungs + 1, 2, self._top - 1)
        return self._batches(self.by_group, rungs, max(16 * CELLS // self.layout.size, 2048) // 2)

    def total(self, points: Array) -> Array:
        batches = self._for_draws
        cells = len(batches) * 2 * CELLS // _DRAWS * len(points)
        interpolation.prepare(cells // 2)

        def work(span: slice) -> Array:
            block = np.asfortranarray(points[span])
            return np.sum(
                [self.weights[b.groups] @ self._integrals(b, block) for b in batches], axis=0
            )

        inside = np.concatenate(list(each(work, spans(len(points), _DRAWS), cells)))
        return inside + self.sum_pieces(self._outside, points) + self._constant

    def _pointwise(self, rungs: Array, points: Array) -> Iterator[tuple[Any, Array]]:
        offsets = np.bincount(self.block.codes, self.row_weights * self._offset)
        for batch in self._batches(self.by_group, rungs, 2 * CELLS // _DRAWS):
            blocks = [self._integrals(batch, points[span]) for span in spans(len(points), _DRAWS)]
            yield batch.groups, np.hstack(blocks) + offsets[batch.groups, None]

    def pointwise(self, points: Array) -> Iterator[tuple[Any, Array]]:
        return self._pointwise(self.rungs, points)

    def of_units(self, units: Array, points: Array) -> Array:
        block = np.empty((len(units), len(points)))
        rungs = np.where(np.isin(self._every, units), self.rungs, -1)
        for groups, values in self._pointwise(rungs, points):
            block[units.searchsorted(groups)] = values
        return block

    def _louis(self, anchor: _Anchor, batch: Batch) -> tuple[float, Array, Array]:
        """The batch's log-likelihood, scores and Hessian, as moments of the complete-data ones."""
        point, size = anchor.point[None], self.layout.size
        a, terms, log_volume = self._weighted(anchor, batch, point)
        integrals = _log_sum_exp(terms)
        posterior, weights = np.exp(terms - integrals[:, None]), self.weights[batch.groups]
        weighted = posterior * weights[:, None, None]
        scores, hessian = np.zeros((*terms.shape[:2], size)), np.zeros((size, size))
        for part in batch.parts:
            piece, share = part.piece, weighted[part.piece.rows]
            p = self._predictors(point, piece.designs, order=2)
            rows = self._rows(piece, p, effects_of(self.loading(p), [x[piece.rows] for x in a]))
            for key, slope in rows.grad.items():
                each_row = np.broadcast_to(slope, share.shape) * piece.design(key)[:, None]
                summed = part.add @ each_row.reshape(len(piece), -1)
                scores[:, :, self.layout.slices[key]] += summed.reshape(*terms.shape[:2], -1)
            expected = {pair: (share * curve).sum(axis=1) for pair, curve in rows.hess.items()}
            piece.add_derivatives(self.layout, Dual(None, {}, expected), np.zeros(0), hessian)
        mean = (posterior * scores).sum(axis=1)
        spread = ((scores - mean[:, None]) * np.sqrt(weighted)).reshape(-1, size)
        return float(weights @ (integrals + log_volume)[:, 0]), mean, hessian + spread.T @ spread

    def derivatives(self, point: Array) -> Derivatives:
        anchor = self._anchored(point, self._anchor.mode)

        def work(batch: Batch) -> Derivatives:
            value, scores, hessian = self._louis(anchor, batch)
            return value, self.weights[batch.groups] @ scores, hessian

        batches = self._for_derivatives
        value, gradient, hessian = add_up(each(work, batches, len(batches) * 16 * CELLS))
        return value + self._constant, gradient, hessian

    def scores(self, point: Array) -> Array:
        anchor = self._anchored(point, self._anchor.mode)
        scores = np.empty((len(self.weights), self.layout.size))
        for batch in self._for_derivatives:
            scores[batch.groups] = self._louis(anchor, batch)[1]
        return scores

    @property
    def anchor_point(self) -> Array:
        return self._anchor.point

    def with_rules(self, rungs: Array, anchor: _Anchor | None = None) -> QuadratureLikelihood:
        other = copy.copy(self)
        other.rungs, other._anchor = rungs, anchor or self._anchor
        sizes = [self._rule(rung)[1].size for rung in range(rungs.max() + 1)]
        other.nodes = float(np.mean(np.array(sizes)[rungs]))
        for cached in ("_for_draws", "_for_derivatives"):
            other.__dict__.pop(cached, None)
        return other

    def _by_rule(self, rungs: Array, points: Array) -> Array:
        values = np.full((len(rungs), len(points)), np.nan)
        for batch in self._batches(self._quick, rungs, CELLS // len(points)):
            values[batch.groups] = self._integrals(batch, points)
        return values

    def tuned(self, points: Array, tolerance: float) -> QuadratureLikelihood:
        """Give each group the coarsest rule that errs by less than `tolerance` at all `points`.

        If the present rules, anchored at the first point, are nearly as good, they stay.
        """
        tolerance = max(tolerance, 10.0 ** (4 * len(self.keys) - 17)) if self._alike else tolerance
        same = np.array_equal(points[0], self._anchor.point)
        anchor = self._anchor if same else self._anchored(points[0], self._anchor.mode)
        other = self.with_rules(self.rungs, anchor)
        rungs = np.full(len(self.rungs), quadrature.FIRST_RELIABLE)
        truth, unsettled = other._by_rule(rungs, points), np.ones(len(rungs), dtype=bool)
        for rung in range(quadrature.FIRST_RELIABLE + 1, self._top):
            finer = other._by_rule(np.where(unsettled, rung, -1), points)
            change = np.abs(finer - truth).max(axis=1)
            truth[unsettled] = finer[unsettled]
            unsettled &= change > tolerance
            rungs[unsettled] = rung
        other.error = float(change[unsettled].max(initial=0))
        if same and np.abs(other._by_rule(self.rungs, points) - truth).mean() < tolerance:
            return self
        coarser = rungs == quadrature.FIRST_RELIABLE
        for rung in reversed(range(quadrature.FIRST_RELIABLE)):
            values = other._by_rule(np.where(coarser, rung, -1), points)
            coarser &= np.abs(values - truth).max(axis=1) < tolerance
            rungs[coarser] = rung
        return other.with_rules(rungs)

    def accurate_at(self, draws: Array) -> QuadratureLikelihood:
        return self.tuned(np.vstack([np.median(draws, axis=0), self.layout.extremes(draws)]), 1e-5)

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        """A node, drawn by its weight, has the right moments; Metropolis steps smooth it."""
        size = len(self.keys)
        out = np.empty((size, len(self.weights), len(points)))
        batches = self._batches(self._quick, np.maximum(self.rungs, 2), 2 * CELLS // _DRAWS)
        for batch in batches:
            for span in spans(len(points), _DRAWS):
                block = points[span]
                terms = self._weighted(self._anchor, batch, block)[1]
                chosen = np.argmax(terms + rng.gumbel(size=terms.shape), axis=1)[:, None]
                start = self._rule(batch.rung)[0][:, chosen]
                tries = rng.logistic(size=(size, len(terms), 8, len(block))) * 0.7
                standard = np.concatenate([start, tries], axis=2)
                a = self._nodes(self._anchor, batch.groups, block, standard)[0]
                ratio = self._joint(batch, block, a) + 2 * np.log(np.cosh(standard / 1.4)).sum(
                    axis=0
                )
                state, current = np.array(a)[:, :, 0], ratio[:, 0]
                for i in range(1, ratio.shape[1]):
                    move = ratio[:, i] - current > -rng.exponential(size=current.shape)
                    state = np.where(move, [x[:, i] for x in a], state)
                    current = np.where(move, ratio[:, i], current)
                out[:, batch.groups, span] = effects_of(
                    self.loading(self.layout.constants(block)), state
                )
        assert self.block.grouping
        return {self.block.grouping: np.tensordot(self.block.uncentring, out, axes=1)}
