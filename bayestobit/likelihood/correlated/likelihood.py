"""That likelihood under the common contract, with lattice rules that check themselves."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.correlated import louis, vectors
from bayestobit.likelihood.correlated.effects import draw_effects
from bayestobit.likelihood.correlated.law import Conditioned, JointLaw
from bayestobit.likelihood.correlated.means import Means
from bayestobit.likelihood.correlated.vectors import Batch
from bayestobit.likelihood.equations import Equations
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.lattice import SIZES, Rule, lattice_rule
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, spans
from bayestobit.progress import tracked

# In one vector. Beyond the first, the finest rule errs by 0.01 or more; the second bounds the time.
MOST_HIDDEN = 40
MOST_ENTRIES = 500
_FINEST_TOLERANCE = 3e-5  # a unit's; finer ones move no estimate by a thousandth of its error
_AT_DRAWS = 0.02  # the same for a posterior, times the root of the number of units
# For means over draws, a coarse rule is set right at their centre, and only its error's variation
# counts. These bound that in a unit: as it is, and times the root of the number of units. On 1,000
# rows of 10 outcomes it moved LOO by 0.01, and took an eighth of the time.
_VARIATION = 0.01
_TOTAL_VARIATION = 0.3
_FIRST_RULE = 1  # positions among the lattices' sizes
_FINEST_FOR_HESSIAN = 3  # or one less, in vectors with more hidden entries than the next
_FEW_HIDDEN = 4
# But never by more than this below the value's. Three made an error 10% too large on cytokine data.
_COARSER_FOR_HESSIAN = 2
_FIRST_STEP = 1e-5  # of the differences of the table, in the constants
_SECOND_STEP = 1e-3
_UNITS_AT_ONCE = 2000


class TooManyTied(ValueError):
    """The likelihood would be an integral in too many dimensions."""


def _tied_units(entries: Entries, blocks: Blocks) -> Array:
    """A code for each entry, which those share that a unit or a level ties together."""
    if not blocks:
        return entries.units
    codings = [entries.units, *(block.codes[entries.rows] for block in blocks)]
    coarsest = min(codings, key=np.max)
    cell_counts = [np.unique([coding, coarsest], axis=1).shape[1] for coding in codings]
    if cell_counts == [coding.max() + 1 for coding in codings]:
        return coarsest  # the others are nested in it, and its order is kept
    starts = np.cumsum([0, *(coding.max() + 1 for coding in codings)])
    nodes = np.concatenate([coding + start for coding, start in zip(codings, starts, strict=False)])
    links = (np.tile(entries.units, len(codings)), nodes)
    graph = sparse.coo_array((np.ones(len(nodes)), links), (starts[-1], starts[-1]))
    return csgraph.connected_components(graph, directed=False)[1][entries.units]


def _lattice_for(batch: Batch, rule: int, variant: int = 0) -> Rule:
    """A probability needs no dimension for the last hidden entry."""
    return lattice_rule(SIZES[rule], max(batch.hidden - 1, 0), variant)


class CorrelatedLikelihood(MarginalLikelihood):
    """The `blocks` are integrated out with the errors, as part of their covariance."""

    is_smooth = True

    def __init__(
        self,
        equations: Equations,
        errors: ErrorCovariance,
        entries: Entries,
        blocks: Blocks,
        row_count: int,
    ):
        _refuse_smooths(errors, blocks)
        tied = _tied_units(entries, blocks)
        super().__init__(equations, np.ones(tied.max() + 1))
        self.units = np.zeros(row_count, dtype=np.intp)
        self.units[entries.rows] = tied
        self.unit = "row" if len(self.weights) == row_count else "group"
        whole = vectors.whole_units(entries, tied)
        if errors.is_markov and not blocks:
            whole = vectors.markov_stretches(entries, whole)
        self._batches = vectors.in_batches(entries, whole)
        _refuse_large(self._batches, errors, blocks)
        self._rules = [_FIRST_RULE] * len(self._batches)
        self._offsets = np.zeros(len(self.weights))  # that set each unit's rules right
        self._law = JointLaw(errors, entries, blocks, self._batches)
        self._means = Means(equations, entries)
        self._is_constant = self.layout.mask(lambda p: not p.design)

    def _table(self, points: Array) -> Array:
        return self._law.table(self.layout.constants(points))

    def _given(self, batch: Batch, points: Array, table: Array) -> Conditioned:
        return self._law.conditioned(batch, self._means.at(batch.members, points), table)

    # Values

    @np.errstate(all="ignore")
    def _values(self, batch: Batch, rule: int, points: Array, variant: int = 0) -> Array:
        """Of each vector (vectors x draws)."""
        lattice = _lattice_for(batch, rule, variant)
        cells = max(len(lattice.log_weights), len(batch.members) ** 2 // 4)
        values = np.empty((batch.vectors, len(points)))
        for draws in spans(len(points), max(CELLS // cells, 1)):
            some = points[draws]
            table = self._table(some)
            for part in spans(batch.vectors, max(CELLS // (cells * len(some)), 1)):
                given = self._given(batch.part(part), some, table)
                values[part, draws] = given.log_density + given.box.log_probability(lattice)
        return np.nan_to_num(values * batch.signs[:, None], nan=-np.inf, posinf=-np.inf)

    def _of_units(self, span: slice, points: Array) -> Array:
        interpolation.prepare(10 * len(self._law.mirrors) * len(points))
        values = np.repeat(self._offsets[span, None], len(points), axis=1)
        for batch, rule in tracked(zip(self._batches, self._rules, strict=True), len(self._rules)):
            inside = batch.part((span.start <= batch.owners) & (batch.owners < span.stop))
            for part in inside.chunks(_UNITS_AT_ONCE):
                places = (part.owners - span.start, np.arange(part.vectors))
                summing = sparse.csr_array(
                    (np.ones(part.vectors), places), (len(values), part.vectors)
                )
                values += summing @ self._values(part, rule, points)
        return values

    def pointwise(self, points: Array) -> Iterator[tuple[slice | Array, Array]]:
        for span in spans(len(self.weights), _UNITS_AT_ONCE):
            yield span, self._of_units(span, points)

    def total(self, points: Array) -> Array:
        return np.sum([values.sum(axis=0) for _, values in self.pointwise(points)], axis=0)

    # Derivatives

    def _table_slopes(self, point: Array) -> Array:
        steps = _FIRST_STEP * np.eye(len(point))[self._is_constant]
        return (self._table(point + steps) - self._table(point - steps)) / (2 * _FIRST_STEP)

    @np.errstate(all="ignore")
    def _slopes(self, point: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The units' scores, Louis's Hessian, and the derivatives in the table."""
        table = self._table(point[None])
        table_slopes = self._table_slopes(point)
        order = np.argsort(self._is_constant, kind="stable")
        scores = np.zeros((len(weights), len(point)))
        hessian = np.zeros((len(point), len(point)))
        in_table = np.zeros(len(table))
        for batch, rule in zip(self._batches, self._rules, strict=True):
            finest = _FINEST_FOR_HESSIAN if batch.hidden <= _FEW_HIDDEN else _FINEST_FOR_HESSIAN - 1
            finest = max(finest, rule - _COARSER_FOR_HESSIAN)
            rules = louis.Rules(_lattice_for(batch, rule), _lattice_for(batch, min(rule, finest)))
            cells = len(point) * len(batch.members) ** 2
            cells += len(rules.of_value.log_weights) * batch.hidden
            cells += len(rules.of_features.log_weights) * batch.hidden**3
            for part in batch.chunks(4 * CELLS // cells):
                changes = self._law.covariances(part.members, table_slopes).transpose(2, 3, 0, 1)
                design = self._means.design(part.members) * self._law.mirrors[part.members.T, None]
                given = self._given(part, point[None], table)
                found = louis.slopes(
                    given, rules, design, changes, weights[part.owners] * part.signs
                )
                np.add.at(scores, part.owners, found.scores * part.signs[:, None])
                hessian += found.hessian
                in_table += self._law.in_table(part.members, found.in_covariances)
        back = np.argsort(order)
        return scores[:, back], hessian[np.ix_(back, back)], in_table

    def weighted_derivatives(self, point: Array, weights: Array) -> Derivatives:
        value = sum(weights[span] @ values[:, 0] for span, values in self.pointwise(point[None]))
        if not np.isfinite(value):
            return -np.inf, np.zeros(len(point)), np.eye(len(point))
        scores, hessian, in_table = self._slopes(point, weights)
        is_constant = self._is_constant

        def along_table(constants: Array) -> Array:
            points = np.zeros((len(constants), len(point)))
            points[:, is_constant] = constants
            return in_table @ self._table(points)

        steps = _SECOND_STEP * np.eye(is_constant.sum())
        _, _, bend = by_central_differences(along_table, point[is_constant], steps)
        hessian[np.ix_(is_constant, is_constant)] += bend
        return float(value), weights @ scores, hessian

    def derivatives(self, point: Array) -> Derivatives:
        return self.weighted_derivatives(point, self.weights)

    def scores(self, point: Array) -> Array:
        self._require_units_for_a_sandwich()
        scores, _, _ = self._slopes(point, self.weights)
        return scores

    # Accuracy

    @np.errstate(all="ignore")
    def _reordered(self, batch: Batch, point: Array) -> Batch:
        """With the least likely hidden entries first (Genz and Bretz, 2009)."""
        if batch.hidden < 2:
            return batch
        box = self._given(batch, point, self._table(point)).box
        sds = np.linalg.norm(box.root, axis=1)
        order = np.argsort(np.minimum(box.high, box.high - box.low)[..., 0] / sds[..., 0], axis=0)
        members = batch.members.copy()
        members[batch.exact :] = np.take_along_axis(members[batch.exact :], order, axis=0)
        return batch._replace(members=members)

    def tuned(self, points: Array, tolerance: float) -> Self:
        return self._tuned(points, tolerance, up_to_constant=False)

    def _tuned(self, points: Array, tolerance: float, up_to_constant: bool) -> Self:
        """Each vector gets the smallest rule that agrees with itself under another shift."""
        other = copy.copy(self)
        other._offsets = np.zeros(len(self.weights))
        other._batches = batches = []
        other._rules = []
        other.error = 0.0
        for batch in self._batches:
            batch = self._reordered(batch, points[:1])
            # The smallest rule can agree with itself by chance, in two dimensions or more.
            for rule in range(_FIRST_RULE if batch.hidden > 2 else 0, len(SIZES)):
                errors = self._errors(batch, rule, points, up_to_constant)
                is_done = (errors <= max(tolerance, _FINEST_TOLERANCE)) | (rule == len(SIZES) - 1)
                if is_done.any():
                    batches.append(batch.part(is_done))
                    other._rules.append(rule)
                    other.error = max(other.error, errors[is_done].max())
                batch = batch.part(~is_done)
                if not batch.vectors:
                    break
        return other

    def _errors(self, batch: Batch, rule: int, points: Array, up_to_constant: bool) -> Array:
        if batch.hidden < 2:
            return np.zeros(batch.vectors)
        values = np.array([self._values(batch, rule, points, variant) for variant in range(3)])
        with np.errstate(invalid="ignore"):
            if up_to_constant:
                values -= values.mean(axis=2, keepdims=True)
            return np.nan_to_num(np.std(values, axis=0, ddof=1)).max(axis=1)

    def accurate_at(self, draws: Array, total_error: float = 0.0) -> Self:
        typical = draws[:: max(len(draws) // 3, 1)]
        root_count = np.sqrt(len(self.weights))
        if not total_error:
            return self.tuned(typical, _AT_DRAWS / root_count)
        centre = draws.mean(axis=0, keepdims=True)
        fine = self.tuned(centre, _AT_DRAWS / root_count)
        tolerance = min(_VARIATION, _TOTAL_VARIATION / root_count)
        coarse = self._tuned(np.vstack([centre, typical]), tolerance, up_to_constant=True)
        every = slice(0, len(self.weights))
        coarse._offsets = (fine._of_units(every, centre) - coarse._of_units(every, centre))[:, 0]
        coarse.error = max(coarse.error, fine.error)
        return coarse

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        return draw_effects(self._law, self._batches, self._means, self.layout, points, rng)


def _refuse_smooths(errors: ErrorCovariance, blocks: Blocks) -> None:
    if blocks.tie_all_rows:
        raise TooManyTied(
            f"The likelihood cannot be integrated: {blocks.in_theta[0].name} ties together all "
            f"units of {errors.words.spelling}. Use fit(), which needs no integral; or write a "
            "spline without a penalty, such as bs(x, df=5)."
        )


def _refuse_large(batches: Sequence[Batch], errors: ErrorCovariance, blocks: Blocks) -> None:
    size = max(len(batch.members) for batch in batches)
    hidden = max(batch.hidden for batch in batches)
    if size <= MOST_ENTRIES and hidden <= MOST_HIDDEN:
        return
    causes = " and ".join([errors.words.spelling, *(block.words.spelling for block in blocks)])
    raise TooManyTied(
        f"The likelihood cannot be integrated: under {causes}, up to {size:,} values are tied "
        f"together, and up to {hidden:,} censored ones. It takes {MOST_ENTRIES}, and {MOST_HIDDEN} "
        'censored. fit() with its default cov= needs no integral, nor does its loo("row").'
    )
