"""Predictive checks: the shares at the limits, and the shape of the rest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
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

MANY_ROWS = 20_000
_MOST_REPEATS = 12  # simulations of one weighted row
_HEAVY = 'the tails are heavy; try errors="t" where the model has it, or look for outliers'
_SKEWED = 'the outcome is skewed; try its logarithm, or Hurdle(amount="lognormal")'
_IF_TOO_HIGH = {"tail": _HEAVY, "residual tail": _HEAVY, "skew": _SKEWED, "residual skew": _SKEWED}


def advice(family: Family, hints: dict[str, str], statistic: str, too_high: bool) -> str:
    """What to try when the data's `statistic` is above or below what the model simulates."""
    return (too_high and (_IF_TOO_HIGH | hints).get(statistic)) or family.wording.if_misfit


class Statistics(NamedTuple):
    """Each statistic for each draw. Those of residuals vary with the draw in the data, too."""

    names: list[str]
    observed: Array
    replicated: Array
    hints: dict[str, str]  # what to try if the data's is too high, beyond the usual


def _shape(values: Array, weights: Array) -> tuple[Array, ...]:
    """Each row's deviations from its weighted mean; and that mean, SD, skewness and kurtosis."""
    mean = np.vecdot(weights, values)
    centred = values - mean[:, None]
    square = centred * centred
    weighted = weights * square
    variance = weighted.sum(axis=1)
    skew, tail = np.vecdot(weighted, centred) / variance**1.5, np.vecdot(weighted, square)
    return centred, mean, np.sqrt(variance), skew, tail / variance**2


def expected_in_rows(family: Family, p: Predictors, which: Sequence[str]) -> Array:
    out = np.empty((len(which), len(family.sample), max(v.shape[1] for v in p.values())))
    for rows, window in windows(*family.row_limits):
        whole = len(rows) == len(family.sample)
        part = p if whole else {k: v[rows] if len(v) > 1 else v for k, v in p.items()}
        for i, values in enumerate(
            family.expect(part, window.as_columns(), resolve(family, which))
        ):
            out[i, rows] = values
    return out


def _shares(data: Observed, share: Array) -> dict[str, Array]:
    if data.selector:
        return {"share selected": share @ data.event}
    piles = {"share at the lower limit": data.below, "share at the upper limit": data.above}
    return {name: share @ rows for name, rows in piles.items() if rows is not None}


def _of_signs(y: Array, share: Array, chances: Array | None) -> dict[str, Array]:
    if chances is None:
        return {"share of ones": share @ y}
    odds = np.log(chances + 1e-6) - np.log(1 + 1e-6 - chances)
    return {
        "share of ones": share @ y,
        "curvature": share @ ((y - chances) * (odds - share @ odds) ** 2),
    }


def _moments(y: Array, counted: Array, share: Array, means: Array | None) -> dict[str, Array]:
    """Of the values that are `counted`, and with `means` of their residuals too."""
    # Sums are several times faster with each replicate's values side by side in memory.
    y, among = np.ascontiguousarray(y.T), np.ascontiguousarray(counted.T) * share
    if (lacking := np.isnan(y)).any():
        y, among = np.where(lacking, 0.0, y), among * ~lacking
    among /= among.sum(axis=1, keepdims=True)
    out = dict(zip(("mean", "spread", "skew", "tail"), _shape(y, among)[1:], strict=True))
    if means is not None:
        means = np.ascontiguousarray(means.T)
        residuals, _, *moments = _shape(y - means, among)
        if (means[0] != means[0, 0]).any():
            centred = means - np.vecdot(among, means)[:, None]
            weighted = among * centred
            spreads = moments[0] * np.sqrt(np.vecdot(weighted, centred))
            out["residual trend"] = np.vecdot(weighted, residuals) / spreads
        out["residual spread"], out["residual skew"], out["residual tail"] = moments
    return out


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
    if data.is_sign:
        return _of_signs(data.value, share, expected)
    counted = inside.event if inside.has_limits else np.ones(inside.value.shape, bool)
    return _shares(data, share) | _moments(inside.value, counted, share, expected)


class _Replicator:
    """Simulates the rows, and takes the statistics of that and of the data."""

    def __init__(self, family: Family, residuals: bool, time: str | None):
        self._family, self._residuals = family, residuals
        self.within_groups: list[SlopeCheck | SerialCheck] = []
        if residuals:
            self.within_groups += [*slope_checks(family), *serial_checks(family, time)]
        weights, self._data = family.sample.weights, stack([family.observed])
        # A row of weight 3 stands for three rows, and is simulated three times.
        copies = np.clip(np.round(weights), 1, _MOST_REPEATS)
        self._rounds, self._share = range(int(copies.max())), weights / weights.sum()
        self._repeated = np.concatenate([self._share / copies * (copies > i) for i in self._rounds])

    def _measured(
        self, data: Observed, inside: Observed, share: Array, means: Array | None
    ) -> dict[Any, Array]:
        found: dict[Any, Array] = {**_statistics(data, inside, share, means)}
        for check in self.within_groups:
            assert means is not None
            found[check] = check.variation(inside.value - means[-1])
        return found

    def means(self, theta: Array) -> Array | None:
        if not self._residuals:
            return None
        p = self._family.equations.at_rows(theta)
        return expected_in_rows(self._family, p, self._family.means_inside)

    def of_data(self, means: Array | None, imputed: Array | None) -> dict[Any, Array]:
        own = np.where(informing_rows(self._family)[:, None], self._data.value, np.nan)
        seen = replace(self._data, value=own if imputed is None else imputed.T)
        return self._measured(self._data, seen, self._share, means)

    def of_replicates(
        self, theta: Array, means: Array | None, rng: np.random.Generator
    ) -> dict[Any, Array]:
        family = self._family
        p = given_new_groups(family, family.equations.at_rows(theta), rng)
        replicate = inside = stack([family.draw(p, rng, family.row_limits) for _ in self._rounds])
        if family.is_partial:
            fair = [family.draw_informing(p, rng) for _ in self._rounds]
            inside = stack([Observed(v, selector=family.observed.selector) for v in fair])
        return self._measured(replicate, inside, self._repeated, means)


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
    replicator, rows = _Replicator(family, residuals, time), len(family.sample)
    if is_large := rows > MANY_ROWS:
        # Residuals from one line make as valid a check, and the data's need computing only once.
        line = replicator.means(theta.mean(axis=0)[None])
        once = replicator.of_data(line, imputed)

    def work(job: tuple[slice, np.random.Generator]) -> tuple[dict[Any, Array], dict[Any, Array]]:
        span, stream = job
        means = line if is_large else replicator.means(theta[span])
        replicated = replicator.of_replicates(theta[span], means, stream)
        if is_large:
            turns = np.arange(span.start, span.stop)
            return {k: v.take(turns, axis=-1, mode="wrap") for k, v in once.items()}, replicated
        return replicator.of_data(means, None if imputed is None else imputed[span]), replicated

    blocks = spans(len(theta), 1 if is_large else 2 * CELLS // rows)
    jobs = list(zip(blocks, rng.spawn(len(blocks)), strict=True))
    found: dict[Any, list[Array]] = defaultdict(list)
    for observed, replicated in each(work, jobs, 10 * rows * len(theta)):
        for key, values in replicated.items():
            found[key].append(np.array(np.broadcast_arrays(observed[key], values)))
    both, hints = {key: np.concatenate(parts, axis=-1) for key, parts in found.items()}, {}
    for check in replicator.within_groups:
        by_column = both.pop(check)
        worst = check.terms[by_column[0].sum(axis=1).argmax()]
        name = check.label(worst)
        both[name], hints[name] = by_column.max(axis=1), check.advice(worst)
    values = np.array(list(both.values()))
    return Statistics(list(both), values[:, 0], values[:, 1], hints)
