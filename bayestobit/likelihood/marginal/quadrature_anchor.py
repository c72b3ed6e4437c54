"""Where the nodes of adaptive quadrature go (Liu and Pierce, 1994).

Finding every group's mode anew for every draw would cost more than the quadrature. So the modes are
found at one point, the anchor, and the nodes for other points follow from a normal approximation.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.levels import effects_of
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.marginal.quadrature_batches import Batch, BatchPiece
from bayestobit.likelihood.marginal.quadrature_integrand import Integrand
from bayestobit.likelihood.pieces import Piece
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of
from bayestobit.numerics.parallel import CELLS, spans

_MOST_CELLS = 3 * CELLS  # rows x nodes x draws
# Distances in the prior's SDs: of the nodes that are kept from the centre, and from the peak to
# where the mass beyond is about 1e-12.
_REACH = 9.0
_MASSLESS = 7.0
_MOST_STEPS = 60
_CLOSE = 1e-3  # a last step, in a group's posterior SDs; a rule hardly minds so small a shift
_ROUNDING = 1e-9  # of a group's log joint density, relative to it


class Summands(NamedTuple):
    """A batch's quadrature sums, before they are added up."""

    a: list[Array]  # the nodes; for each dimension, groups x nodes x draws
    log_terms: Array  # groups x nodes x draws
    log_volume: Array  # of the map from the standard nodes (groups x draws)

    def log_sums(self) -> Array:
        if self.log_terms.shape[1] == 1:
            return self.log_terms[:, 0]
        largest = self.log_terms.max(axis=1, keepdims=True)
        return np.log(np.exp(self.log_terms - largest).sum(axis=1)) + largest[:, 0]


class _RowsWithOwnSigma(NamedTuple):
    """The uncensored rows of a model with `scale=`, and their shares of an anchor's expansion."""

    part: BatchPiece
    linear: Array  # each row's slope in its group's effect, where that is zero
    curvature: Array

    def beyond_typical(
        self, groups: Array, layout: Layout, moves: Array, sharpening: Value
    ) -> tuple[Array, Array]:
        """What their own sigmas add to each group's precision and slope (groups x 1 x draws).

        `sharpening` is how far the typical sigma has fallen in the `moves` (parameters x draws).
        """
        piece = self.part.piece
        members = self.part.summing[groups]
        rows = members.indices
        summing = sparse.csr_array(
            (members.data, np.arange(len(rows)), members.indptr), shape=(len(groups), len(rows))
        )
        shift, log_change = (
            piece.designs[key][rows] @ moves[layout.slices[key]] for key in ("location", "scale")
        )
        excess = np.expm1(-2 * (log_change + np.log(sharpening)))
        curvature = self.curvature[rows, None]
        precision = summing @ (excess * curvature)
        linear = summing @ (excess * (self.linear[rows, None] - curvature * shift))
        return precision[:, None], sharpening * linear[:, None]


@dataclass(frozen=True)
class Anchor:
    """The quadratic expansion of each group's log-likelihood in its effects b = L a, at `point`.

    Attributes:
        mode: The value of a around which it expands (dimensions x groups).
        effects: The value of b there.
        score: The gradient in b.
        precision: Minus the Hessian in b (dimensions x dimensions x groups).
        cross_precision: For each effect and equation, minus the mixed second derivatives in that
            effect and the equation's coefficients (groups x coefficients).
        own_sigmas: The rows that sharpen the expansion each by its own sigma.
    """

    integrand: Integrand
    point: Array
    mode: Array
    effects: Array
    score: Array
    precision: Array
    cross_precision: list[dict[str, Array]]
    own_sigmas: list[_RowsWithOwnSigma] = field(default_factory=list)

    def log_integrals(self, batch: Batch, points: Array) -> Array:
        """Each group's marginal log-likelihood (groups x draws)."""
        rows = len(batch.groups) + sum(len(part.piece) for part in batch.parts)
        cells_per_draw = rows * self.integrand.rules.node_count(batch.rule_level)
        # One group with a fine rule can overflow the cache, unless it meets few draws at once.
        chunk_draws = max(_MOST_CELLS // cells_per_draw, 1)
        values = np.empty((len(batch.groups), len(points)))
        for span in spans(len(points), chunk_draws):
            summands = self._pruned_summands(batch, points[span])
            values[:, span] = summands.log_sums() + summands.log_volume
        return values

    def _pruned_summands(self, batch: Batch, points: Array) -> Summands:
        """Without the nodes that a stretched rule puts where the prior leaves no mass.

        From its peak, a log-concave likelihood times the prior falls at least as the prior does.
        """
        standard, log_weights = self.integrand.rules.for_values(batch.rule_level)
        if len(standard) > 1 or batch.rule_level < quadrature.FIRST_STRETCHED:
            return self._summands(batch, points, standard, log_weights)
        (centre,), log_sds = self.nodes(batch.groups, points, np.zeros(1))
        is_kept = ~(np.abs(standard[0]) * np.exp(log_sds.min()) > _REACH)
        summands = self._summands(batch, points, standard[:, is_kept], log_weights[is_kept])
        highest = summands.log_terms.argmax(axis=1)[:, None]
        peak = np.take_along_axis(summands.a[0], highest, axis=1)
        if np.abs(peak - centre).max() < _REACH - _MASSLESS:
            return summands
        return self.summands(batch, points)

    def summands(self, batch: Batch, points: Array) -> Summands:
        """At nodes that also give the moments of the effects."""
        return self._summands(batch, points, *self.integrand.rules.at(batch.rule_level))

    def _summands(
        self, batch: Batch, points: Array, standard: Array, log_weights: Array
    ) -> Summands:
        a, log_volume = self.nodes(batch.groups, points, standard[:, None, :, None])
        first_axis = standard[0] if len(set(self.integrand.keys)) > 1 else None
        log_terms = self.integrand.log_joint(batch, points, a, first_axis) + log_weights[:, None]
        return Summands(a, log_terms, log_volume[:, 0])

    def nodes(self, groups: Array, points: Array, standard: Array) -> tuple[list[Array], Array]:
        """The values of a that lie `standard` SDs from each group's centre, and the log volume.

        The expansion follows the `points` as a normal likelihood would: it shifts against the
        linear predictors, and sharpens as sigma falls.
        """
        keys = self.integrand.keys
        size = len(keys)
        moves = (points - self.point).T
        sharpening: dict[str, Value] = dict.fromkeys(keys, 1.0)  # the anchor's sigma over a draw's
        layout = self.integrand.layout
        for key in sharpening:
            if (log_sigma := layout.log_sigma(key, points)) is not None:
                sharpening[key] = np.exp(layout.log_sigma(key, self.point) - log_sigma)
        precision = self.precision[:, :, groups, None, None]
        linear = [self._linear_term(j, groups, precision, moves, sharpening) for j in range(size)]
        for rows in self.own_sigmas:
            more_precision, more_linear = rows.beyond_typical(
                groups, layout, moves, sharpening["location"]
            )
            precision = np.maximum(precision + more_precision, 0)
            linear[0] = linear[0] + more_linear

        # From sharpened effects to a, by the lower triangle `root`. The prior adds the identity.
        root = [
            [0.0 if entry is None else sharpening[key] * entry for entry in row]
            for key, row in zip(keys, self.integrand.cholesky_rows(points), strict=True)
        ]

        def precision_in_a(u: int, v: int) -> Value:
            pairs = ((j, m) for j in range(u, size) for m in range(v, size))
            from_rows = sum(precision[j, m] * (root[j][u] * root[m][v]) for j, m in pairs)
            return from_rows + 1 if u == v else from_rows

        def linear_in_a(u: int) -> Value:
            return sum(root[j][u] * linear[j] for j in range(u, size))

        return quadrature.place(
            [[precision_in_a(u, v) for v in range(size)] for u in range(size)],
            [linear_in_a(u) for u in range(size)],
            standard,
        )

    def _linear_term(
        self, j: int, groups: Array, precision: Array, moves: Array, sharpening: dict[str, Value]
    ) -> Array:
        """The expansion's slope in the sharpened effect j at zero, after the parameters' moves."""
        keys = self.integrand.keys
        total = sharpening[keys[j]] * self.score[j, groups, None, None]
        for m, key in enumerate(keys):
            total = total + sharpening[key] * precision[j, m] * self.effects[m, groups, None, None]
        for key, cross in self.cross_precision[j].items():
            shift = cross[groups] @ moves[self.integrand.layout.slices[key]]
            total = total - sharpening[key] * shift[:, None]
        return total


def anchor_at(integrand: Integrand, whole: Batch, point: Array, start: Array) -> Anchor:
    """Find all groups' modes at once, by damped Newton steps from a = `start`.

    `whole` is the batch of all groups.
    """
    dimensions = len(start)
    anchor, value = _expand(integrand, whole, point, start)
    damping = np.ones(len(value))
    for _ in range(_MOST_STEPS):
        centre, log_volume = anchor.nodes(whole.groups, point[None], np.zeros(dimensions))
        step = (np.array(centre)[:, :, 0, 0] - anchor.mode) * damping
        inverse_sd = np.exp(-log_volume[:, 0, 0] / dimensions)
        if not np.abs(step * inverse_sd).max() > _CLOSE:
            break
        trial, trial_value = _expand(integrand, whole, point, anchor.mode + step)
        is_worse = ~(trial_value >= value - _ROUNDING * np.abs(value))
        damping = np.where(is_worse, damping / 4, np.minimum(2 * damping, 1))
        if is_worse.any():  # those groups stay where they are
            trial, trial_value = _expand(integrand, whole, point, anchor.mode + step * ~is_worse)
        anchor = trial
        value = trial_value
    return anchor


def _expand(integrand: Integrand, whole: Batch, point: Array, a: Array) -> tuple[Anchor, Array]:
    """The expansion around `a`, and each group's log joint density there."""
    size, count = a.shape
    effects = np.array(effects_of(integrand.cholesky_rows(point[None]), a[:, :, None, None]))
    widths = {key: len(integrand.layout.predictors[key].names) for key in integrand.keys}
    anchor = Anchor(
        integrand,
        point,
        mode=a,
        effects=effects[:, :, 0, 0],
        score=np.zeros((size, count)),
        precision=np.zeros((size, size, count)),
        cross_precision=[
            {key: np.zeros((count, width)) for key, width in widths.items()} for _ in range(size)
        ],
    )
    log_joint = -0.5 * (a**2).sum(axis=0)
    for part in whole.parts:
        piece = part.piece
        p = integrand.predictors(point[None], piece.designs)
        p |= {key: ad.seed(key, p[key], 2) for key in widths if key in p}
        rows = integrand.rows_given(piece, p, effects[:, piece.rows])
        log_joint += part.summing @ value_of(rows)[:, 0, 0]
        if isinstance(rows, Dual):  # otherwise no effect enters this term
            _add_derivatives(anchor, part, rows)
            _keep_if_own_sigma(anchor, part, rows)
    return anchor, log_joint


def _by_row(derivative: Array | float, piece: Piece) -> Array:
    """A derivative at one node and draw, with an entry for each row even if it is constant."""
    return (derivative + np.zeros((len(piece), 1, 1)))[:, 0, 0]


def _keep_if_own_sigma(anchor: Anchor, part: BatchPiece, rows: Dual) -> None:
    """As its sigma falls, an uncensored row pins its group's intercept. A censored one does not."""
    piece = part.piece
    is_one_intercept = list(anchor.integrand.keys) == ["location"] and not anchor.integrand.slopes
    if not (is_one_intercept and "scale" in piece.designs and "y" in piece.columns):
        return
    assert rows.hess
    slope = _by_row(rows.grad["location"], piece)
    curvature = np.abs(_by_row(rows.hess["location", "location"], piece))
    linear = slope + curvature * anchor.effects[0, piece.rows]
    anchor.own_sigmas.append(_RowsWithOwnSigma(part, linear, curvature))


def _add_derivatives(anchor: Anchor, part: BatchPiece, rows: Dual) -> None:
    """Add the derivatives of one term's `rows` to the `anchor`'s sums by group."""
    keys = anchor.integrand.keys
    piece = part.piece
    columns = [piece.columns.get(j, 1.0) for j in range(len(keys))]
    second_derivatives = rows.hess or {}
    for j, key in enumerate(keys):
        slope = _by_row(rows.grad.get(key, 0), piece)
        anchor.score[j] += part.summing @ (slope * columns[j])
        for other, cross in anchor.cross_precision[j].items():
            pair = (min(key, other), max(key, other))
            if pair not in second_derivatives:
                continue
            curvature = -_by_row(second_derivatives[pair], piece)
            if key == other:  # an outlier under t errors has negative curvature
                curvature = np.abs(curvature)
            curvature = curvature * columns[j]
            cross += part.summing @ (curvature[:, None] * piece.designs[other])
            for m in range(len(keys)):
                if keys[m] == other:
                    anchor.precision[j, m] += part.summing @ (curvature * columns[m])
