"""The posterior summaries of many rows' predictions, from few of the draws in each row.

Across a large data set's posterior, a prediction is nearly linear in the parameters. So a few
sigma points give its mean, SD and slope; the slope ranks the draws; and only those that rank near
an end of the interval are evaluated. A row that is too far from linear is left to all the draws.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayestobit.estimands.predictions import Predictions
from bayestobit.estimation.uncertainty import Draws
from bayestobit.numerics.autodiff import Array, bell
from bayestobit.numerics.parallel import CELLS, each, spans
from bayestobit.numerics.sigma_points import SigmaPoints

_FEWEST_ROWS = 5_000  # that are worth the shortcut
_WIDTH = 32  # draws around each end, at first
_MARGIN = 7.0  # SDs of the ranking's skewed error, by which an end must lie inside those draws
_MOST_NONLINEARITY = 0.1  # the SD of what is not linear in a row, over its whole SD
_CHECKED = 100  # of the least linear rows that took the shortcut
_TOLERANCE = 0.004  # of the posterior SD, in those


def _end(
    predictions: Predictions,
    rows: Array,
    scores: Array,
    sd: Array,
    share: float,
    width: int = _WIDTH,
) -> Array:
    """A quantile of each row, whose draws `scores` nearly rank. NaN where that is in doubt."""
    from bayestobit.numerics.rank_loops import near_rank

    draws = scores.shape[1]
    fraction, rank = np.modf(share * (draws - 1))
    guess = special.ndtri(share)
    spacing = 1 / (bell(guess, 1.0) * draws)  # between neighbouring scores there
    picks, count_below, cuts = near_rank(scores, int(rank), width, guess, spacing)
    is_picked = picks >= 0
    values = predictions.at_picked_draws(rows, picks)

    # How far the scores misplace the picked draws, on average and at random.
    errors = values / sd[:, None] - np.take_along_axis(scores, picks, axis=1)
    counts = is_picked.sum(axis=1)
    shift = errors.sum(axis=1, where=is_picked) / counts
    noise = np.sqrt(np.square(errors - shift[:, None]).sum(axis=1, where=is_picked) / counts)

    # The order statistics on both sides of the quantile must lie well inside the picked draws.
    ordered = np.sort(np.where(is_picked, values, np.nan), axis=1)
    places = int(rank) - count_below[:, None] + np.arange(2)
    neighbours = np.take_along_axis(ordered, places.clip(0, width - 1), axis=1)
    room = (neighbours / sd[:, None] - shift[:, None] - cuts) * [1, -1]
    is_sure = (room > _MARGIN * noise[:, None]) & (places >= 0) & (places < width)
    ends = np.where(is_sure.all(axis=1), neighbours @ [1 - fraction, fraction], np.nan)

    retry = np.isnan(ends) & np.isfinite(noise)
    if width == _WIDTH and retry.any():
        ends[retry] = _end(predictions, rows[retry], scores[retry], sd[retry], share, 5 * width)
    return ends


def _nonlinearity_in_tails(
    predictions: Predictions, rows: Array, scores: Array, mean: Array, sd: Array
) -> Array:
    """That of a parabola through each row's furthest draws, which the sigma points do not reach."""
    picks = np.column_stack([scores.argmin(axis=1), scores.argmax(axis=1)])
    z = np.take_along_axis(scores, picks, axis=1)
    standardised = (predictions.at_picked_draws(rows, picks) - mean[:, None]) / sd[:, None]
    quadratic = (standardised - z) / (z * z - 1)
    return np.sqrt(2) * np.abs(quadratic).max(axis=1)  # the SD of z^2 is the root of 2


def _approximate_table(
    predictions: Predictions, theta: Array, pairs: int, prob: float
) -> tuple[Array, Array]:
    """Each row's mean, SD and interval; and its nonlinearity, which is infinite if in doubt."""
    rows = np.arange(len(predictions.index))
    sigma_points = SigmaPoints(theta, pairs)
    at_sigma_points = predictions.under(Draws(sigma_points.points, 1))
    whitened = sigma_points.whitened.T.astype(np.float32)

    def summarise(span: slice) -> Array:
        values = at_sigma_points(rows[span])
        mean = values.mean(axis=1)
        sd = values.std(axis=1)
        slopes = sigma_points.slopes(values)
        linear_sd = np.linalg.norm(slopes, axis=1)
        scores = (slopes / linear_sd[:, None]).astype(np.float32) @ whitened
        low = _end(predictions, rows[span], scores, linear_sd, (1 - prob) / 2)
        high = _end(predictions, rows[span], scores, linear_sd, (1 + prob) / 2)
        nonlinearity = np.maximum(
            np.sqrt(np.abs(1 - (linear_sd / sd) ** 2)),
            _nonlinearity_in_tails(predictions, rows[span], scores, mean, linear_sd),
        )
        sample_sd = sd / np.sqrt(1 - 1 / len(theta))
        return np.column_stack([mean, sample_sd, low, high, nonlinearity])

    batches = spans(len(rows), 32 * CELLS // len(theta))
    summaries = np.vstack(list(each(summarise, batches, len(rows) * len(theta))))
    table = summaries[:, :-1]
    return table, np.where(np.isnan(table).any(axis=1), np.inf, summaries[:, -1])


@np.errstate(all="ignore")
def table_from_few_draws(
    predictions: Predictions, draws: Draws, prob: float, exact: Callable[[Array], Array]
) -> tuple[Array, int] | None:
    """Means, SDs and equal-tailed intervals, and how many rows needed only few draws.

    `exact` gives them for some rows from all the draws. None if the shortcut gains nothing, or
    fails its check against that.
    """
    draw_count, size = draws.theta.shape
    rows = np.arange(len(predictions.index))
    pairs = max(16, 3 * size // 2)
    if draws.is_exact or len(rows) < _FEWEST_ROWS or not predictions.depends_on_theta_alone:
        return None
    if 6 * (pairs + _WIDTH) > draw_count or (1 - prob) * draw_count < _WIDTH:
        return None
    table, nonlinearity = _approximate_table(predictions, draws.theta, pairs, prob)
    linear_rows = np.argsort(nonlinearity)[: (nonlinearity < _MOST_NONLINEARITY).sum()]
    # Tighten the limit until the least linear rows within it pass, or too few are left.
    while 4 * len(linear_rows) > len(rows):
        checked = linear_rows[-_CHECKED:]
        truth = exact(checked)
        if (np.abs(table[checked] - truth) <= _TOLERANCE * truth[:, 1:2]).all():
            others = np.delete(rows, linear_rows)
            table[others] = exact(others)
            return table, len(linear_rows)
        limit = 0.8 * nonlinearity[linear_rows[-1]]
        linear_rows = linear_rows[nonlinearity[linear_rows] < limit]
    return None
