"""The posterior summaries of many rows' predictions, from few of the draws in each row.

Across a large data set's posterior, a prediction is nearly linear in the parameters. So a few
stand-ins give its mean, SD and slope; the slope ranks the draws; and only those that rank near an
end of the interval are evaluated. A row that bends too much for this is left to all the draws.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayestobit.estimands.predictions import Predictions
from bayestobit.estimation.uncertainty import Draws
from bayestobit.numerics.autodiff import Array, bell
from bayestobit.numerics.parallel import CELLS, each, spans
from bayestobit.numerics.sigma_points import SigmaPoints

_MANY = 5_000  # rows
_WIDTH = 32  # draws around each end, at first
_MARGIN = 7.0  # SDs of the ranking's skewed error, by which an end must lie inside those draws
_MOST_BEND = 0.1  # the SD of what is not linear in a row, over its whole SD
_CHECKED = 100  # rows that bend most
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

    fraction, rank = np.modf(share * (scores.shape[1] - 1))
    guess = special.ndtri(share)
    picks, lower, cuts = near_rank(
        scores, int(rank), width, guess, 1 / (bell(guess, 1.0) * scores.shape[1])
    )
    used, values = picks >= 0, predictions.at_own_draws(rows, picks)
    errors = values / sd[:, None] - np.take_along_axis(scores, picks, axis=1)
    counts = used.sum(axis=1)
    shift = errors.sum(axis=1, where=used) / counts
    noise = np.sqrt(np.square(errors - shift[:, None]).sum(axis=1, where=used) / counts)
    ordered = np.sort(np.where(used, values, np.nan), axis=1)
    places = int(rank) - lower[:, None] + np.arange(2)
    pair = np.take_along_axis(ordered, places.clip(0, width - 1), axis=1)
    room = (pair / sd[:, None] - shift[:, None] - cuts) * [1, -1]
    sure = (room > _MARGIN * noise[:, None]) & (places >= 0) & (places < width)
    ends = np.where(sure.all(axis=1), pair @ [1 - fraction, fraction], np.nan)
    if width == _WIDTH and (again := np.isnan(ends) & np.isfinite(noise)).any():
        ends[again] = _end(predictions, rows[again], scores[again], sd[again], share, 5 * width)
    return ends


def _bend_far_out(
    predictions: Predictions, rows: Array, scores: Array, mean: Array, sd: Array
) -> Array:
    """That of a parabola through each row's furthest draws. A kink may lie beyond the stand-ins."""
    picks = np.column_stack([scores.argmin(axis=1), scores.argmax(axis=1)])
    z, values = np.take_along_axis(scores, picks, axis=1), predictions.at_own_draws(rows, picks)
    return np.sqrt(2) * np.abs(((values - mean[:, None]) / sd[:, None] - z) / (z * z - 1)).max(
        axis=1
    )


@np.errstate(all="ignore")
def table_from_few_draws(
    predictions: Predictions, draws: Draws, prob: float, exact: Callable[[Array], Array]
) -> tuple[Array, int] | None:
    """Means, SDs and equal-tailed intervals, and how many rows needed only few draws.

    `exact` gives them for some rows from all the draws. None if the shortcut gains nothing, or
    fails its check against that.
    """
    (count, size), rows = draws.theta.shape, np.arange(len(predictions.index))
    pairs = max(16, 3 * size // 2)
    if draws.is_exact or len(rows) < _MANY or not predictions.depends_on_theta_alone:
        return None
    if 6 * (pairs + _WIDTH) > count or (1 - prob) * count < _WIDTH:
        return None
    few = SigmaPoints(draws.theta, pairs)
    at_few, whitened = predictions.under(Draws(few.points, 1)), few.whitened.T.astype(np.float32)

    def work(span: slice) -> Array:
        values = at_few(rows[span])
        slopes, mean, sd = few.slopes(values), values.mean(axis=1), values.std(axis=1)
        linear = np.linalg.norm(slopes, axis=1)
        scores = (slopes / linear[:, None]).astype(np.float32) @ whitened
        ends = [_end(predictions, rows[span], scores, linear, (1 + s * prob) / 2) for s in (-1, 1)]
        bend = np.maximum(
            np.sqrt(np.abs(1 - (linear / sd) ** 2)),
            _bend_far_out(predictions, rows[span], scores, mean, linear),
        )
        return np.column_stack([mean, sd / np.sqrt(1 - 1 / count), *ends, bend])

    blocks = spans(len(rows), 32 * CELLS // count)
    table, bend = np.hsplit(np.vstack(list(each(work, blocks, len(rows) * count))), [4])
    bend = np.where(np.isnan(table).any(axis=1), np.inf, bend[:, 0])
    mild = np.argsort(bend)[: (bend < _MOST_BEND).sum()]
    while 4 * len(mild) > len(rows):
        truth = exact(checked := mild[-_CHECKED:])
        if (np.abs(table[checked] - truth) <= _TOLERANCE * truth[:, 1:2]).all():
            rough = np.delete(rows, mild)
            table[rough] = exact(rough)
            return table, len(mild)
        mild = mild[bend[mild] < 0.8 * bend[mild[-1]]]
    return None
