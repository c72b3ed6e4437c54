"""A likelihood with the effects of one factor's groups integrated out by adaptive quadrature."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.contract import MarginalLikelihood, Picked
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.marginal.quadrature_anchor import Anchor, anchor_at
from bayestobit.likelihood.marginal.quadrature_batches import (
    CELLS_PER_DRAW,
    CHUNK_DRAWS,
    Batch,
    batch_of,
    batches_of,
    between_and_within,
    rows_in_groups,
)
from bayestobit.likelihood.marginal.quadrature_derivatives import louis_derivatives
from bayestobit.likelihood.marginal.quadrature_effects import draw_centred_effects
from bayestobit.likelihood.marginal.quadrature_integrand import Integrand
from bayestobit.likelihood.marginal.quadrature_rules import (
    FIRST_FOR_MOMENTS,
    SKIPPED,
    coarsest_levels,
)
from bayestobit.likelihood.pieces import Piece, add_up, bind, collapsible_keys, sum_pieces
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, each, spans

_POSTERIOR_TOLERANCE = 1e-5  # of a group's log-likelihood, far below any Monte Carlo error


class QuadratureLikelihood(MarginalLikelihood):
    """Its units are the groups, and each has a rule of its own.

    Attributes:
        keys: The equation of each of a group's effects.
        rule_levels: The level of each group's rule.
    """

    units: Array
    is_separable = True

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None,
        blocks: Blocks,
    ):
        self._integrand = Integrand(equations, blocks)
        self._rules = self._integrand.rules
        block = self._integrand.block
        super().__init__(equations, np.ones(block.level_count))
        self.keys = block.keys
        self.units = block.codes
        self.rule_levels = np.full(block.level_count, self._rules.initial)
        self._terms = terms
        self._group_offsets = np.zeros(block.level_count)
        self._total_offset = 0.0
        if offset is not None:
            self._group_offsets = np.bincount(block.codes, weights * offset)
            self._total_offset = float(weights @ offset)
        self._arrange(self._integrand.by_group([bind(equations, term, weights) for term in terms]))
        no_effects = np.zeros((block.width, block.level_count))
        self._anchor = self._anchor_at(self.layout.start, no_effects)

    # The rows, by group

    def _arrange(self, pieces: list[Piece]) -> None:
        """Take these `pieces`, and prepare a shorter form of them for totals.

        In that form a group's normal rows are their mean. Their deviations from it do not depend
        on the intercept, and stand outside the integral.
        """
        self._pieces = pieces
        self._short_pieces: list[Piece] = []
        self._deviations: list[Piece] = []
        for term, piece in zip(self._terms, pieces, strict=True):
            keys = collapsible_keys(self.equations, term)
            if keys and len(piece) and not self._integrand.slopes:
                means, deviations = between_and_within(piece, self.weights, *keys)
                self._short_pieces.append(means)
                self._deviations.append(deviations)
            else:
                self._short_pieces.append(piece)
        self._all_groups = batch_of(self._short_pieces, np.arange(len(self.weights)), rule_level=0)

    @cached_property
    def _batches_for_totals(self) -> list[Batch]:
        return batches_of(self._short_pieces, self._rules, self.rule_levels)

    @cached_property
    def _batches_for_derivatives(self) -> list[Batch]:
        cells = max(16 * CELLS // self.layout.size, 2048) // 2  # each holds a whole score
        finer = self._rules.for_derivatives(self.rule_levels)
        return batches_of(self._pieces, self._rules, finer, cells)

    def _anchor_at(self, point: Array, start: Array) -> Anchor:
        return anchor_at(self._integrand, self._all_groups, point, start)

    @property
    def anchor_point(self) -> Array:
        """The point at which the nodes are best placed."""
        return self._anchor.point

    # Values and derivatives

    def total(self, points: Array) -> Array:
        batches = self._batches_for_totals
        cells = len(batches) * CELLS_PER_DRAW * len(points)
        interpolation.prepare(cells // 2)

        def total_at(span: slice) -> Array:
            some_points = np.asfortranarray(points[span])
            totals = [
                self.weights[batch.groups] @ self._anchor.log_integrals(batch, some_points)
                for batch in batches
            ]
            return np.sum(totals, axis=0)

        integrals = np.concatenate(list(each(total_at, spans(len(points), CHUNK_DRAWS), cells)))
        return integrals + sum_pieces(self.equations, self._deviations, points) + self._total_offset

    def _pointwise(self, rule_levels: Array, points: Array) -> Iterator[tuple[Array, Array]]:
        chunks = [points[span] for span in spans(len(points), CHUNK_DRAWS)]
        for batch in batches_of(self._pieces, self._rules, rule_levels):
            integrals = np.hstack([self._anchor.log_integrals(batch, chunk) for chunk in chunks])
            yield batch.groups, integrals + self._group_offsets[batch.groups, None]

    def pointwise(self, points: Array) -> Iterator[tuple[slice | Array, Array]]:
        return self._pointwise(self.rule_levels, points)

    def pointwise_for(self, units: Array, points: Array) -> Array:
        rule_levels = np.full(len(self.weights), SKIPPED)
        rule_levels[units] = self.rule_levels[units]
        values = np.empty((len(units), len(points)))
        for groups, batch_values in self._pointwise(rule_levels, points):
            values[units.searchsorted(groups)] = batch_values
        return values

    def derivatives(self, point: Array) -> Derivatives:
        anchor = self._anchor_at(point, self._anchor.mode)

        def batch_derivatives(batch: Batch) -> Derivatives:
            weights = self.weights[batch.groups]
            value, scores, hessian = louis_derivatives(anchor, batch, weights)
            return value, weights @ scores, hessian

        batches = self._batches_for_derivatives
        cells = len(batches) * 16 * CELLS
        value, gradient, hessian = add_up(each(batch_derivatives, batches, cells))
        return value + self._total_offset, gradient, hessian

    def scores(self, point: Array) -> Array:
        anchor = self._anchor_at(point, self._anchor.mode)
        scores = np.empty((len(self.weights), self.layout.size))
        for batch in self._batches_for_derivatives:
            weights = self.weights[batch.groups]
            scores[batch.groups] = louis_derivatives(anchor, batch, weights).scores
        return scores

    # Accuracy

    def with_rules(self, rule_levels: Array) -> Self:
        """A copy in which each group has the rule of this level."""
        other = copy.copy(self)
        other.rule_levels = rule_levels
        other.nodes = self._rules.mean_node_count(rule_levels)
        for cached in ("_batches_for_totals", "_batches_for_derivatives"):
            vars(other).pop(cached, None)
        return other

    def _integrate(self, anchor: Anchor, points: Array, rule_levels: Array) -> Array:
        """Each group's log integrals (groups x points), with NaN if it is skipped."""
        values = np.full((len(rule_levels), len(points)), np.nan)
        for batch in batches_of(self._short_pieces, self._rules, rule_levels, CELLS // len(points)):
            values[batch.groups] = anchor.log_integrals(batch, points)
        return values

    def tuned(self, points: Array, tolerance: float) -> Self:
        """Anchor at the first point, and give each group the coarsest rule that is good at all.

        If the present anchor is that point and the present rules are nearly as good, they stay.
        """
        tolerance = self._rules.affordable(tolerance)
        keeps_anchor = np.array_equal(points[0], self._anchor.point)
        anchor = self._anchor if keeps_anchor else self._anchor_at(points[0], self._anchor.mode)
        integrate = partial(self._integrate, anchor, points)
        converged = self._rules.refine(integrate, len(self.weights), tolerance)
        if keeps_anchor:
            present_errors = np.abs(integrate(self.rule_levels) - converged.values)
            if present_errors.mean() < tolerance:
                return self
        other = self.with_rules(coarsest_levels(integrate, converged, tolerance))
        other._anchor = anchor
        other.error = converged.error
        return other

    def accurate_at(self, draws: Array) -> Self:
        points = np.vstack([np.median(draws, axis=0), self.layout.extremes(draws)])
        return self.tuned(points, _POSTERIOR_TOLERANCE)

    # Effects

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        block = self._integrand.block
        centred = np.empty((block.width, len(self.weights), len(points)))
        rule_levels = np.maximum(self.rule_levels, FIRST_FOR_MOMENTS)
        for batch in batches_of(self._short_pieces, self._rules, rule_levels):
            for span in spans(len(points), CHUNK_DRAWS):
                drawn = draw_centred_effects(self._anchor, batch, points[span], rng)
                centred[:, batch.groups, span] = drawn
        assert block.grouping
        return {block.grouping: np.tensordot(block.uncentring, centred, axes=1)}

    # Subsampling. All groups are one stratum.

    @property
    def subsample_population(self) -> int:
        return len(self.weights)

    def remainder_sizes(self, point: Array, root: Array) -> list[Array]:
        """From how far a group's linear predictors move, and from its score."""
        variances = np.zeros(len(self.weights))
        for piece in self._pieces:
            for key in sorted(piece.designs.keys() & self.layout.designs.keys()):
                by_row = piece.weights * piece.predictor_variances(self.layout, key, root)
                variances += np.bincount(piece.rows, by_row, len(variances)) / by_row.mean()
        squared_scores = np.square(self.scores(point) @ root).sum(axis=1)
        return [(variances / variances.mean() + squared_scores / squared_scores.mean()) ** 1.5]

    def on_subsample(self, picked: Sequence[Picked]) -> tuple[Self, int]:
        ((groups, weights),) = picked
        other = self.with_rules(self.rule_levels[groups])
        other.weights = weights
        other._arrange([rows_in_groups(piece, groups)[0] for piece in self._pieces])
        other._anchor = other._anchor_at(self._anchor.point, self._anchor.mode[:, groups])
        return other, len(groups)
