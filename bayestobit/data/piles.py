"""Limits that cannot be the ones meant, since the outcome piles up somewhere else."""

import numpy as np

from bayestobit.data.columns import flag_as_limit
from bayestobit.data.sample import Sample
from bayestobit.numerics.autodiff import Array

_NEAR = 0.01  # of the outcome's SD: as close as a limit typed with three digits comes
_NEIGHBOURS = 5
_INWARD = {"lower": 1.0, "upper": -1.0}


def pile_size(distances: Array) -> int:
    """How many rows tie at the least distance, if that is far more than tie at the next ones."""
    least = distances.min()
    if (tied := int((distances == least).sum())) < max(4, 0.005 * len(distances)):
        return 0
    counts = np.unique(distances, return_counts=True)[1][1 : 1 + _NEIGHBOURS]
    usual = counts.max(initial=tied * (not len(counts)))
    return tied if tied >= 2 * usual + 2 * np.sqrt(usual) else 0


def exactly(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def refuse_missed_limit(
    sample: Sample, key: str, y: Array, side: str, stated: float | str, limit: Array
) -> None:
    """Check a limit that no row meets exactly. `stated` is how the user gave it."""
    rows, sign = np.isfinite(limit), _INWARD[side]
    if not rows.any():
        return
    name, inward = sample.outcome_name(key), (sign * (y - limit))[rows]
    if isinstance(stated, str) and set(np.unique(limit[rows])) == {0, 1} and (inward < 0).any():
        _refuse_flag_of(stated, inward, limit[rows])
    if (inward == 0).any():
        if isinstance(stated, str):  # some laboratories' limits may be exact, and others rounded
            _refuse_near_miss(name, side, stated, y[rows], limit[rows], inward)
        return
    refuse_raw_limit(sample, key, y, side, stated, limit)
    _refuse_near_miss(name, side, stated, y[rows], limit[rows], inward)
    if (inward < 0).any():
        return
    values, group, sizes = np.unique(limit[rows], return_inverse=True, return_counts=True)
    for i in np.argsort(-sizes)[:20]:
        own = y[rows][group == i]
        if count := pile_size(sign * own):
            raise _missed(name, side, stated, values[i], count, sign * (sign * own).min())


def _refuse_flag_of(name: str, inward: Array, limit: Array) -> None:
    """Real limits of 0 and 1 are each met by some rows."""
    if not all((inward[limit == value] == 0).any() for value in (0, 1)):
        raise flag_as_limit(name)


def _refuse_near_miss(
    name: str, side: str, stated: float | str, y: Array, limit: Array, inward: Array
) -> None:
    """Rows crowd just inside a limit that was rounded."""
    reach = _NEAR * np.std(y)
    unmet = ~np.isin(limit, limit[inward <= 0])
    near = unmet & (inward < reach)
    behind = (unmet & (inward >= reach) & (inward < 10 * reach)).sum()
    if near.sum() < 3:
        return
    values, counts = np.unique(y[near], return_counts=True)
    # With a limit of its own in each row, a pile shows as a crowd and not as ties.
    tied = counts.max() >= 3 and counts.max() >= 0.8 * near.sum() and counts.max() > behind / 3
    crowded = isinstance(stated, str) and near.sum() >= 5 + behind
    if tied or crowded:
        value = values[counts.argmax()]
        raise _missed(name, side, stated, limit[near & (y == value)][0], int(near.sum()), value)


def _missed(
    name: str, side: str, stated: float | str, limit: float, count: int, value: float
) -> ValueError:
    given = f"{stated!r} (which holds {limit:.10g})" if isinstance(stated, str) else f"{limit:.10g}"
    cure = (
        "Put that value in the column"
        if isinstance(stated, str)
        else f"Pass {side}={exactly(value)}"
    )
    return ValueError(
        f"No row of {name!r} is at {side}={given}, but {count:,} rows pile up beside it, at "
        f"{exactly(value)}. They would count as uncensored. {cure}; limits are on the scale of "
        f"the formula's left side. If these rows are not censored, leave {side}= out."
    )


def refuse_raw_limit(
    sample: Sample, key: str, y: Array, side: str, stated: float | str, limit: Array
) -> None:
    """A limit that fits the column inside a transformed left side, and not the left side."""
    left = sample.left_side(key)
    if sample.is_plain_column(key) or len(left.variables) != 1:
        return
    variable, rows = left.variables[0], np.isfinite(limit)
    if sample.frame[variable].dtype != float:
        return
    raw, limit, sign = sample.numbers(variable)[rows], limit[rows], _INWARD[side]
    censored = sign * (y[rows] - limit) <= 0
    on = np.isclose(raw, limit, rtol=1e-6, atol=0)
    beyond = (sign * (raw - limit) < 0) & ~on
    # Laboratories also put a fraction of the limit, such as half, in place of a non-detect.
    substituted = beyond.sum() >= 3 and np.ptp((raw / np.where(limit, limit, 1))[beyond]) < 1e-6
    if (substituted or (on.any() and not beyond.any())) and ((on | beyond) != censored).any():
        example = sample.transformed(key, limit[on | beyond][:1])[0]
        cure = (
            "Transform the column" if isinstance(stated, str) else f"Pass {side}={exactly(example)}"
        )
        raise ValueError(
            f"{side}={stated!r} is in the units of {variable!r}, but limits are on the scale of "
            f"the formula's left side, {left.text}. {cure}, which puts it on that scale."
        )
