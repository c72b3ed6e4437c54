"""Limits that cannot be the ones meant, since the outcome piles up somewhere else."""

from typing import NamedTuple

import numpy as np

from bayestobit.data.columns import flag_as_limit
from bayestobit.data.sample import Sample
from bayestobit.data.units import LeftSide
from bayestobit.numerics.autodiff import Array

_NEAR = 0.01  # of the outcome's SD: as close as a limit typed with three digits comes
_NEIGHBOURS = 5  # the next distinct values, whose ties show how coarsely the data are rounded
_LIMITS_CHECKED = 20  # the commonest values of a limit column; each costs a pass over the rows


class StatedLimit(NamedTuple):
    """The lower or the upper limit of a model."""

    side: str  # "lower" or "upper"
    stated: float | str  # as the user gave it
    values: Array  # in each row, and infinite where a row has none

    @property
    def is_column(self) -> bool:
        return isinstance(self.stated, str)

    @property
    def inward(self) -> float:
        """The sign of a step from the limit towards the uncensored values."""
        return 1.0 if self.side == "lower" else -1.0


def pile_size(distances: Array) -> int:
    """How many rows tie at the least distance, if that is far more than tie at the next ones."""
    tied = int((distances == distances.min()).sum())
    if tied < max(4, 0.005 * len(distances)):
        return 0
    _, counts = np.unique(distances, return_counts=True)
    next_counts = counts[1 : 1 + _NEIGHBOURS]
    if not len(next_counts):
        return 0
    usual = next_counts.max()
    return tied if tied >= 2 * usual + 2 * np.sqrt(usual) else 0


def all_digits(value: float) -> str:
    """A number as a user must type it to get the same float."""
    return repr(float(value)).removesuffix(".0")


def refuse_missed_limit(sample: Sample, key: str, y: Array, limit: StatedLimit) -> None:
    """Refuse a limit that is a flag, is in the wrong units, or lies beside the outcome's pile."""
    rows = np.isfinite(limit.values)
    if not rows.any():
        return
    name = sample.outcome_name(key)
    finite_limit = limit._replace(values=limit.values[rows])
    distances = limit.inward * (y[rows] - finite_limit.values)  # negative beyond the limit
    if limit.is_column:
        _refuse_flag(finite_limit, distances)
    if (distances == 0).any():
        if limit.is_column:  # some laboratories' limits may be exact, and others rounded
            _refuse_near_miss(name, y[rows], finite_limit, distances)
        return
    refuse_raw_limit(sample, key, y, limit)
    _refuse_near_miss(name, y[rows], finite_limit, distances)
    if not (distances < 0).any():
        _refuse_distant_pile(name, y[rows], finite_limit)


def _refuse_flag(limit: StatedLimit, distances: Array) -> None:
    """Refuse a column of 0 and 1 with rows beyond it, unless some rows meet each of the two."""
    if set(np.unique(limit.values)) != {0, 1} or not (distances < 0).any():
        return
    if not all((distances[limit.values == value] == 0).any() for value in (0, 1)):
        raise flag_as_limit(str(limit.stated))


def _refuse_near_miss(name: str, y: Array, limit: StatedLimit, distances: Array) -> None:
    """Refuse a limit that seems rounded, since rows crowd just inside it."""
    reach = _NEAR * np.std(y)
    unmet = ~np.isin(limit.values, limit.values[distances <= 0])
    near = unmet & (distances < reach)
    near_count = int(near.sum())
    if near_count < 3:
        return
    further_count = (unmet & (distances >= reach) & (distances < 10 * reach)).sum()
    values, counts = np.unique(y[near], return_counts=True)
    ties = counts.max()
    is_tied = ties >= 3 and ties >= 0.8 * near_count and ties > further_count / 3
    # With a limit of its own in each row, a pile shows as a crowd and not as ties.
    is_crowded = limit.is_column and near_count >= 5 + further_count
    if is_tied or is_crowded:
        pile = values[counts.argmax()]
        missed = limit.values[near & (y == pile)][0]
        raise _missed_limit(name, limit, missed, pile, near_count)


def _refuse_distant_pile(name: str, y: Array, limit: StatedLimit) -> None:
    """Refuse a limit that no row reaches, if the outcome piles up at its own extreme."""
    values, codes, sizes = np.unique(limit.values, return_inverse=True, return_counts=True)
    for code in np.argsort(-sizes)[:_LIMITS_CHECKED]:
        inward_y = limit.inward * y[codes == code]
        count = pile_size(inward_y)
        if count:
            pile = limit.inward * inward_y.min()
            raise _missed_limit(name, limit, values[code], pile, count)


def _missed_limit(
    name: str, limit: StatedLimit, missed: float, pile: float, count: int
) -> ValueError:
    """The error for `count` rows that lie at `pile`, and not at the limit's value `missed`."""
    side = limit.side
    if limit.is_column:
        given = f"{limit.stated!r} (which holds {missed:.10g})"
        cure = "Put that value in the column"
    else:
        given = f"{missed:.10g}"
        cure = f"Pass {side}={all_digits(pile)}"
    return ValueError(
        f"No row of {name!r} is at {side}={given}, but {count:,} rows pile up beside it, at "
        f"{all_digits(pile)}. They would count as uncensored. {cure}; limits are on the scale of "
        f"the formula's left side. If these rows are not censored, leave {side}= out."
    )


def refuse_raw_limit(sample: Sample, key: str, y: Array, limit: StatedLimit) -> None:
    """Refuse a limit that fits the column inside a transformed left side, and not the left side."""
    left = sample.left_side(key)
    if sample.is_plain_column(key) or len(left.variables) != 1:
        return
    variable = left.variables[0]
    if sample.frame[variable].dtype != float:
        return
    rows = np.flatnonzero(np.isfinite(limit.values))
    raw = sample.numbers(variable)[rows]
    values = limit.values[rows]
    raw_on = np.isclose(raw, values, rtol=1e-6, atol=0)
    raw_beyond = (limit.inward * (raw - values) < 0) & ~raw_on
    # Laboratories also put a fraction of the limit, such as half, in place of a non-detect.
    fractions = (raw / np.where(values, values, 1))[raw_beyond]
    is_substituted = len(fractions) >= 3 and np.ptp(fractions) < 1e-6
    fits_raw = is_substituted or (raw_on.any() and not raw_beyond.any())
    raw_censored = raw_on | raw_beyond
    censored = limit.inward * (y[rows] - values) <= 0
    if not fits_raw or (raw_censored == censored).all():
        return
    if limit.is_column:
        cure = "Transform the column"
    else:
        transformed = LeftSide(sample, rows[:1], key)(values[:1])[0]
        cure = f"Pass {limit.side}={all_digits(transformed)}"
    raise ValueError(
        f"{limit.side}={limit.stated!r} is in the units of {variable!r}, but limits are on the "
        f"scale of the formula's left side, {left.text}. {cure}, which puts it on that scale."
    )
