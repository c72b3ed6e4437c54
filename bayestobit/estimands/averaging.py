"""Average a change over rows, for every draw or by the delta method."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayestobit.data.limits import windows
from bayestobit.estimands.changes import Change, RowBatch
from bayestobit.estimands.populations import Rows
from bayestobit.estimation.uncertainty import Delta, Uncertainty
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import each, spans

type Sums = Callable[..., tuple[Array, Array]]

_FEW = 192  # rows with which the shortcut starts
_CELLS = 2**15  # fewer than elsewhere, since means need many temporaries
EXACT_UP_TO = 2_000  # rows of data
_TOLERANCE = 0.0035  # of the posterior SD on the draws checked; others may err twice as much


def summed(
    change: Change,
    population: Rows,
    rows: Array,
    weights: Array,
    theta: Array,
    jacobian: bool = False,
) -> tuple[Array, Array]:
    draws = min(len(theta), max(128, _CELLS // len(rows)))
    lower, upper = population.limits
    batches = [
        RowBatch(rows[part[span]], window.as_columns(span), weights[part[span]])
        for part, window in windows(lower[rows], upper[rows])
        for span in spans(len(part), min(_CELLS // draws, 8192))
    ]
    cells = len(rows) * len(theta) * change.cost
    interpolation.prepare(2 * cells)
    jobs = [(batch, span) for span in spans(len(theta), draws) for batch in batches]
    results = each(lambda job: change.sums(job[0], theta[job[1]], jacobian), jobs, 8 * cells)
    for number, ((_, span), (part, slopes)) in enumerate(zip(jobs, results, strict=True)):
        if not number:
            values, derivatives = np.zeros((*part.shape[:2], len(theta))), np.zeros_like(slopes)
        values[..., span] += part
        derivatives += slopes
    return values, derivatives


def average(change: Change, population: Rows, uncertainty: Uncertainty) -> Array:
    """The change's weighted mean (quantities x labels x vectors of theta)."""
    function = partial(summed, change, population)
    values = over_rows(function, population, uncertainty)
    if not uncertainty.regressors:
        return values
    columns, factors, moves = uncertainty.regressors
    if not np.ptp(columns[population.rows]):
        raise ValueError(
            "With population=True, the rows of each average must span two clusters or more, or "
            "their sampling variance is unknown. Take wider sets in by= or over=."
        )
    centre = population.expanded(uncertainty.theta).mean(axis=0)[None]
    weights = population.weights * factors[population.rows]
    mean, sums = (
        function(np.arange(len(weights)), population.weights, centre)[0],
        np.zeros((*values.shape[:2], len(moves))),
    )
    for column, rows in pd.Series(weights).groupby(columns[population.rows]).indices.items():
        sums[..., column] = (function(rows, weights[rows], centre)[0] - weights[rows].sum() * mean)[
            ..., 0
        ]
    return values + sums @ moves


@np.errstate(all="ignore")  # a scale may be extreme in some rows or draws
def over_rows(function: Sums, population: Rows, uncertainty: Uncertainty) -> Array:
    """A `function` of some rows, their weights and theta, on all the rows."""
    theta, weights = population.expanded(uncertainty.theta), population.weights
    everyone = partial(function, np.arange(len(weights)), weights)
    if isinstance(uncertainty, Delta):
        value, jacobian = everyone(theta[:1], jacobian=True)
        return value + jacobian @ (theta - theta[0]).T
    large = len(population.family.sample) > EXACT_UP_TO and len(weights) > 3 * _FEW
    large &= not uncertainty.is_exact
    large &= not population.family.equations.known  # those vary from row to row at random
    shortcut = (
        _shortcut(function, population, theta, everyone) if large and len(theta) > 50 else None
    )
    return everyone(theta)[0] if shortcut is None else shortcut


def _shortcut(function: Sums, population: Rows, theta: Array, everyone: Sums) -> Array | None:
    """Every draw on a few rows, plus a Taylor expansion of the gap between those rows and all.

    That is checked against exact values on the draws most likely to fail. Until it passes, it
    takes a second-order term or more rows, whichever is cheaper. None if nothing is gained.
    """
    weights, centre = population.weights, theta.mean(axis=0)
    population.strata = strata = population.strata or strata_of(population, theta)
    moves, size, checked = theta - centre, _FEW, None
    value, jacobian = everyone(centre[None], jacobian=True)

    def on(count: int) -> Sums:
        if count >= len(weights):
            return everyone
        return partial(function, *_representatives(strata, weights, count))

    while 2 * size < len(weights):
        few = on(size)
        own_value, own_jacobian = few(centre[None], jacobian=True)
        bend = few(theta)[0] - own_value - own_jacobian @ moves.T
        values = value + jacobian @ moves.T + bend
        sd = values.std(axis=2, keepdims=True) + 1e-300
        if checked is None:
            checked = _hardest(np.abs(bend) / sd, np.abs(values - value) / sd, moves)
            exact = everyone(theta[checked])[0]
        allowed = _TOLERANCE * sd + 1e-12 * np.abs(exact)
        excess = np.max(np.abs(values[..., checked] - exact) / allowed)
        # The error falls with the root of the count of rows.
        growth = np.clip(np.nan_to_num(1.5 * excess**1.7, nan=64), 2.5, 64)
        many = int(min(np.fmin(8 * excess**2, 1e9) * size, len(weights)))
        # Curvature takes a Jacobian and a product for each parameter. Costs are in rows x draws.
        curving = len(centre) * ((8 + len(centre) / 20) * many + values.size * len(centre) / 500)
        if excess > 1 and curving < min(2 * size * growth, len(weights) / 3) * len(theta):
            values += _second_order(on(many), few, centre, moves)
            excess, growth = np.max(np.abs(values[..., checked] - exact) / allowed), 4
        if excess <= 1:
            return values
        size = int(size * growth)
    return None


def _second_order(many: Sums, few: Sums, centre: Array, moves: Array) -> Array:
    """The gap's quadratic Taylor term at each draw, from Jacobians along the draws' axes."""

    def gap(point: Array) -> Array:
        return many(point[None], jacobian=True)[1] - few(point[None], jacobian=True)[1]

    sd, step = moves.std(axis=0) + 1e-300, 0.1 / np.sqrt(len(moves))  # the step is a tenth of an SD
    scores, lengths, directions = np.linalg.svd(moves / sd, full_matrices=False)
    here = gap(centre)
    total = np.zeros((*here.shape[:2], len(moves)))
    for score, axis in zip(scores.T, lengths[:, None] * directions * sd, strict=True):
        total += (gap(centre + step * axis) - here) / step @ (moves.T * score) / 2
    return total


def strata_of(population: Rows, theta: Array) -> list[tuple[Array, float]]:
    """Classes of rows, each in order of its linear index, and their shares of the few rows.

    An effect bends with the square of the change in a row's predictors between draws, so
    rows whose predictors vary much more than most form classes of their own.
    """
    equations, some = population.family.equations, theta[:: len(theta) // 24]
    leverage, first = np.zeros(len(population.weights)), next(iter(population.matrices))
    for key, matrix in reversed(population.matrices.items()):
        if key in equations.offsets or key not in equations.slices:
            continue
        coefficients = some[:, equations.slices[key]]
        moves = (coefficients - coefficients.mean(axis=0)).T
        blocks = (matrix[span] @ moves for span in spans(len(leverage), 8192))
        variance = np.concatenate([np.vecdot(changes, changes) for changes in blocks])
        leverage = np.maximum(leverage, variance / (population.weights @ variance + 1e-300))
    order = np.argsort(
        (population.matrices[first] @ some[0, equations.slices[first]]).astype(np.float32)
    )
    classes = np.log(np.maximum(leverage[order], 1)) // np.log(3)
    members = [order[classes == c] for c in np.unique(classes)]
    shares = np.sqrt([population.weights[rows] @ np.maximum(leverage[rows], 1) for rows in members])
    return list(zip(members, shares / shares.sum(), strict=True))


def _representatives(
    strata: list[tuple[Array, float]], weights: Array, size: int
) -> tuple[Array, Array]:
    """About `size` rows, evenly spaced within each class, and the weight that each stands for."""
    picked, shares = [], []
    for rows, share in strata:
        count, cumulative = int(size * share) + 4, np.cumsum(weights[rows])
        steps = (np.arange(count) + 0.5) / count * cumulative[-1]
        whole = count >= len(rows)
        picked.append(rows if whole else rows[np.searchsorted(cumulative, steps)])
        shares.append(weights[rows] if whole else np.full(count, cumulative[-1] / count))
    return np.concatenate(picked), np.concatenate(shares)


def _hardest(bend: Array, distance: Array, moves: Array) -> Array:
    """The draws where the effects bend most, and where they or the parameters lie furthest out."""
    radii = (np.linalg.qr(moves)[0] ** 2).sum(axis=1)
    picks = [np.argsort(-score.max(axis=(0, 1)))[:3] for score in (bend, distance)]
    return np.unique([*picks, np.argsort(-radii)[:3]])
