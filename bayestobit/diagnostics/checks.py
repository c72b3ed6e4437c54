"""Predictive checks: the shares at the limits, and the shape of the rest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import windows
from bayestobit.data.observed import Observed, stack
from bayestobit.diagnostics.serial import SerialCheck, serial_checks
from bayestobit.diagnostics.slopes import SlopeCheck, slope_checks
from bayestobit.estimands.which import resolve
from bayestobit.families.family import Family
from bayestobit.families.row_masks import given_new_groups, informing_rows
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, each, spans

MANY_ROWS = 20_000  # beyond which all draws share the residuals at the posterior mean
_DRAWS_AT_ONCE = 16  # whose predictors are computed together, among that many rows
_MOST_REPEATS = 12  # simulations of one weighted row
_HEAVY = 'the tails are heavy; try errors="t" where the model has it, or look for outliers'
_SKEWED = 'the outcome is skewed; try its logarithm, or Hurdle(amount="lognormal")'
_IF_TOO_HIGH = {"tail": _HEAVY, "residual tail": _HEAVY, "skew": _SKEWED, "residual skew": _SKEWED}

type _Measures = tuple[dict[Any, Array], dict[Any, Array]]  # of the data, and of replicates


def advice(family: Family, hints: dict[str, str], statistic: str, too_high: bool) -> str:
    """What to try when the data's `statistic` is above or below what the model simulates."""
    hint = (_IF_TOO_HIGH | hints).get(statistic)
    return hint if too_high and hint else family.wording.if_misfit


class Statistics(NamedTuple):
    """Each statistic for each draw. Those of residuals vary with the draw in the data, too."""

    names: list[str]
    observed: Array
    replicated: Array
    hints: dict[str, str]  # what to try if the data's is too high, beyond the usual


class _Shape(NamedTuple):
    """Weighted moments of each replicate's values."""

    deviations: Array  # from the mean
    mean: Array
    sd: Array
    skewness: Array
    kurtosis: Array


def _shape(values: Array, weights: Array) -> _Shape:
    """Of replicates x rows, with weights that sum to 1 in each replicate."""
    mean = np.vecdot(weights, values)
    deviations = values - mean[:, None]
    squares = deviations * deviations
    weighted = weights * squares
    variance = weighted.sum(axis=1)
    skewness = np.vecdot(weighted, deviations) / variance**1.5
    kurtosis = np.vecdot(weighted, squares) / variance**2
    return _Shape(deviations, mean, np.sqrt(variance), skewness, kurtosis)


def expected_in_rows(family: Family, p: Predictors, which: Sequence[str]) -> Array:
    """The quantities of the fitted rows, given their predictors (quantities x rows x draws)."""
    quantities = resolve(family, which)
    draws = max(values.shape[1] for values in p.values())
    expected = np.empty((len(which), len(family.sample), draws))
    for rows, window in windows(*family.row_limits):
        is_whole = len(rows) == len(family.sample)
        part = p if is_whole else _in_rows(p, rows)
        for i, values in enumerate(family.expect(part, window.as_columns(), quantities)):
            expected[i, rows] = values
    return expected


def _in_rows(p: Predictors, rows: Array) -> Predictors:
    return {key: values[rows] if len(values) > 1 else values for key, values in p.items()}


def _of_each_draw(family: Family, theta: Array) -> list[Predictors]:
    """The fitted rows' predictors, draw by draw, from one pass over the design matrices."""
    by_draw: list[Predictors] = [{} for _ in theta]
    for key, values in family.equations.at_rows(theta).items():
        columns = np.empty_like(values, order="F")
        for rows in spans(len(values), 1024):  # blocks are transposed within the cache
            columns[rows] = values[rows]
        for draw, p in enumerate(by_draw):
            p[key] = columns[:, draw : draw + 1] if columns.shape[1] > 1 else columns
    return by_draw


def _shares(data: Observed, inside: Observed, share: Array) -> dict[str, Array]:
    """Under selection, those at the limits are among the rows that show the outcome."""
    shares = {}
    total: Array | float = 1.0
    if data.selector:
        shares["share selected"] = share @ data.event
        total = share @ ~np.isnan(inside.value)
        data = inside
    piles = {"share at the lower limit": data.below, "share at the upper limit": data.above}
    return shares | {name: share @ rows / total for name, rows in piles.items() if rows is not None}


def _binary_statistics(y: Array, share: Array, chances: Array | None) -> dict[str, Array]:
    is_seen = ~np.isnan(y)
    total = share @ is_seen

    def mean(values: Array) -> Array:
        return share @ np.where(is_seen, values, 0.0) / total

    statistics = {"share of ones": mean(y)}
    if chances is not None:
        log_odds = np.log(chances + 1e-6) - np.log(1 + 1e-6 - chances)
        statistics["curvature"] = mean((y - chances) * (log_odds - mean(log_odds)) ** 2)
    return statistics


def _moments(y: Array, counted: Array, share: Array, means: Array | None) -> dict[str, Array]:
    """Of the values that are `counted`, and with `means` of their residuals too."""
    has_trend = means is not None and (means[:, 0] != means[0, 0]).any()
    if y.shape[1] == 1:  # a lone column can drop the rows that do not count
        rows = np.flatnonzero(counted)
        y = y.take(rows, axis=0)
        weights = share.take(rows)[None]
        means = None if means is None else means.take(rows, axis=0)
    else:
        weights = np.ascontiguousarray(counted.T) * share
    # Sums are several times faster with each replicate's values side by side in memory.
    y = np.ascontiguousarray(y.T)
    is_missing = np.isnan(y)
    if is_missing.any():
        y = np.where(is_missing, 0.0, y)
        weights = weights * ~is_missing
    weights /= weights.sum(axis=1, keepdims=True)
    outcome = _shape(y, weights)
    statistics = {
        "mean": outcome.mean,
        "spread": outcome.sd,
        "skew": outcome.skewness,
        "tail": outcome.kurtosis,
    }
    if means is None:
        return statistics
    means = np.ascontiguousarray(means.T)
    residuals = _shape(y - means, weights)
    if has_trend:  # the correlation of the residuals with the means
        centred = means - np.vecdot(weights, means)[:, None]
        weighted = weights * centred
        covariance = np.vecdot(weighted, residuals.deviations)
        sd_of_means = np.sqrt(np.vecdot(weighted, centred))
        statistics["residual trend"] = covariance / (residuals.sd * sd_of_means)
    statistics["residual spread"] = residuals.sd
    statistics["residual skew"] = residuals.skewness
    statistics["residual tail"] = residuals.kurtosis
    return statistics


def _statistics(
    data: Observed, inside: Observed, share: Array, means: Array | None
) -> dict[str, Array]:
    """Of each column of `data`. Moments are those of the exact values of `inside`.

    `means` are what those should be, in each regime.
    """
    expected = None
    if means is not None:
        if len(share) > means.shape[1]:
            means = np.tile(means, (1, len(share) // means.shape[1], 1))
        expected = means[0] if len(means) == 1 else np.where(inside.event, means[1], means[0])
    shares = _shares(data, inside, share)
    if data.is_sign:
        return shares | _binary_statistics(inside.value, share, expected)
    counted = inside.event if inside.has_limits else np.ones(inside.value.shape, bool)
    return shares | _moments(inside.value, counted, share, expected)


class _Replicator:
    """Simulates the rows, and takes the statistics of that and of the data."""

    def __init__(self, family: Family, residuals: bool, time: str | None):
        self._family = family
        self._has_residuals = residuals
        self.within_groups: list[SlopeCheck | SerialCheck] = []
        if residuals:
            self.within_groups += [*slope_checks(family), *serial_checks(family, time)]
        self._data = stack([family.observed])
        weights = family.sample.weights
        # A row of weight 3 stands for three rows, and is simulated three times.
        copies = np.clip(np.round(weights), 1, _MOST_REPEATS)
        self._rounds = range(int(copies.max()))
        self._share = weights / weights.sum()
        self._repeated_share = np.concatenate(
            [np.where(copies > i, self._share / copies, 0) for i in self._rounds]
        )

    def _measured(
        self, data: Observed, inside: Observed, share: Array, means: Array | None
    ) -> dict[Any, Array]:
        """The statistics by name, and those within groups by their check."""
        measures: dict[Any, Array] = {**_statistics(data, inside, share, means)}
        for check in self.within_groups:
            assert means is not None
            measures[check] = check.variation(inside.value - means[-1])
        return measures

    def means(self, p: Predictors) -> Array | None:
        """What the exact values should be (regimes x rows x draws), if residuals are checked."""
        if not self._has_residuals:
            return None
        return expected_in_rows(self._family, p, self._family.means_inside)

    def measure_data(self, means: Array | None, imputed: Array | None) -> dict[Any, Array]:
        if imputed is None:
            values = np.where(informing_rows(self._family)[:, None], self._data.value, np.nan)
        else:
            values = imputed.T
        seen = replace(self._data, value=values)
        return self._measured(self._data, seen, self._share, means)

    def measure_replicates(
        self, p: Predictors, means: Array | None, rng: np.random.Generator
    ) -> dict[Any, Array]:
        family = self._family
        p = given_new_groups(family, p, rng)
        replicate = stack([family.draw(p, rng, family.row_limits) for _ in self._rounds])
        inside = replicate
        if family.is_partial:
            inside = stack([self._draw_informing(p, rng) for _ in self._rounds])
        return self._measured(replicate, inside, self._repeated_share, means)

    def _draw_informing(self, p: Predictors, rng: np.random.Generator) -> Observed:
        family = self._family
        values = family.draw_informing(p, rng)
        selector = family.observed.selector
        if not (selector and family.observed.has_limits):
            return Observed(values, selector=selector)
        lower, upper = family.row_limits
        return replace(Observed.within(values, lower[:, None], upper[:, None]), selector=selector)


@np.errstate(all="ignore")  # a replicate may have no row inside the limits
def predictive_statistics(
    family: Family,
    theta: Array,
    rng: np.random.Generator,
    residuals: bool = True,
    imputed: Array | None = None,
    time: str | None = None,
) -> Statistics:
    """Statistics of the data, and of a replicate for each draw.

    Brackets cannot be replicated, so their rows count at the values `imputed` within them. If
    there are fewer of those than draws, they are used in turn.
    """
    replicator = _Replicator(family, residuals, time)
    rows = len(family.sample)
    is_large = rows > MANY_ROWS
    if is_large:
        # Residuals from one line make as valid a check, and the data's need computing only once.
        shared_means = replicator.means(family.equations.at_rows(theta.mean(axis=0)[None]))
        shared_observed = replicator.measure_data(shared_means, imputed)

    def measure(span: slice, p: Predictors, stream: np.random.Generator) -> _Measures:
        if is_large:
            means = shared_means
            turns = np.arange(span.start, span.stop)
            observed = {k: v.take(turns, axis=-1, mode="wrap") for k, v in shared_observed.items()}
        else:
            means = replicator.means(p)
            observed = replicator.measure_data(means, None if imputed is None else imputed[span])
        return observed, replicator.measure_replicates(p, means, stream)

    batches = spans(len(theta), 1 if is_large else 2 * CELLS // rows)
    streams = rng.spawn(len(batches))

    def work(job: slice) -> list[_Measures]:
        if is_large:
            predictors = _of_each_draw(family, theta[job])
        else:
            predictors = [family.equations.at_rows(theta[span]) for span in batches[job]]
        return list(map(measure, batches[job], predictors, streams[job]))

    jobs = spans(len(batches), min(_DRAWS_AT_ONCE, 32 * CELLS // rows) if is_large else 1)
    # A pair has the data's values and then the replicates', with draws along its last axis.
    by_batch: dict[Any, list[Array]] = defaultdict(list)
    for observed, replicated in chain.from_iterable(each(work, jobs, 10 * rows * len(theta))):
        for key, values in replicated.items():
            by_batch[key].append(np.array(np.broadcast_arrays(observed[key], values)))
    pairs = {key: np.concatenate(parts, axis=-1) for key, parts in by_batch.items()}

    # A check within groups counts with its largest term, and is named after the data's largest.
    hints = {}
    for check in replicator.within_groups:
        by_term = pairs.pop(check)
        worst = check.terms[by_term[0].sum(axis=1).argmax()]
        name = check.label(worst)
        pairs[name] = by_term.max(axis=1)
        hints[name] = check.advice(worst)
    values = np.array(list(pairs.values()))
    return Statistics(list(pairs), observed=values[:, 0], replicated=values[:, 1], hints=hints)
