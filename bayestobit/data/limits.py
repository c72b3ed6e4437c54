"""Limits as numbers or columns, and which rows lie on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers
from bayestobit.data.nondetects import SIGNS
from bayestobit.data.observed import Observed
from bayestobit.data.outcomes import end_values
from bayestobit.data.piles import (
    StatedLimit,
    all_digits,
    pile_size,
    refuse_missed_limit,
    refuse_raw_limit,
)
from bayestobit.data.reported import OTHER_END
from bayestobit.data.rounding import snap_to_limits
from bayestobit.data.sample import Sample
from bayestobit.data.units import LeftSide
from bayestobit.notices import DataWarning, notify
from bayestobit.numerics.autodiff import Array

type RowLimits = tuple[Array, Array]  # infinite where a row has none
type Limit = float | str | None

_MOST_ON_LIMIT = 0.05  # the share of a truncated sample that rounding may put on its limit
_MONOTONY_ROWS = 200  # the censored rows in which the left side is checked, to bound the time


class Window(NamedTuple):
    """The finite limits of some rows. None where all of them have none."""

    lower: Array | None = None
    upper: Array | None = None

    def as_columns(self, rows: slice = slice(None)) -> "Window":
        """The limits of those `rows` as rows x 1, to broadcast against draws."""
        return Window(*(None if end is None else end[rows, None] for end in self))


@dataclass(frozen=True)
class Limits:
    """The arguments `lower=` and `upper=`: each a number, a column's name or None."""

    lower: Limit = None
    upper: Limit = None

    def __post_init__(self) -> None:
        for side, limit in (("lower", self.lower), ("upper", self.upper)):
            is_number = isinstance(limit, Real) and not isinstance(limit, bool)
            is_nan = is_number and limit != limit
            if is_nan or not (is_number or limit is None or isinstance(limit, str)):
                shown = limit if isinstance(limit, Real) else type(limit).__name__
                raise ValueError(f"{side}= must be a number, a column's name or None, not {shown}.")

    @property
    def columns(self) -> list[str]:
        return [limit for limit in (self.lower, self.upper) if isinstance(limit, str)]

    def of(self, frame: pd.DataFrame) -> RowLimits:
        """The limits of each row of a clean frame."""
        lower = _per_row(self.lower, frame, -np.inf)
        upper = _per_row(self.upper, frame, np.inf)
        crossed = lower >= upper
        if crossed.any():
            raise ValueError(
                f"lower={self.lower!r} must be below upper={self.upper!r}, but in "
                f"{crossed.sum():,} row(s) it is not: {lower[crossed][0]:g} and "
                f"{upper[crossed][0]:g}. Swap or correct them."
            )
        return lower, upper

    def __bool__(self) -> bool:
        return self.lower is not None or self.upper is not None

    def __str__(self) -> str:
        parts = []
        for side, limit in (("below", self.lower), ("above", self.upper)):
            if isinstance(limit, str):
                parts.append(f"{side} at {limit}")
            elif limit is not None:
                parts.append(f"{side} at {limit:.10g}")
        return " and ".join(parts)


def _per_row(limit: Limit, frame: pd.DataFrame, absent: float) -> Array:
    """One limit in each row, and `absent` where a row has none."""
    if not isinstance(limit, str):
        return np.broadcast_to(absent if limit is None else float(limit), len(frame))
    values = as_numbers(frame[limit])
    return np.where(np.isnan(values), absent, values)


def _stated_limits(limits: Limits, lower: Array, upper: Array) -> list[StatedLimit]:
    """Those of the two limits that were given, with their values in each row."""
    stated = []
    if limits.lower is not None:
        stated.append(StatedLimit("lower", limits.lower, lower))
    if limits.upper is not None:
        stated.append(StatedLimit("upper", limits.upper, upper))
    return stated


def windows(lower: Array, upper: Array) -> Iterator[tuple[Array, Window]]:
    """Rows sorted by which limits they have, so that no formula meets an infinity."""
    has_lower = np.isfinite(lower)
    has_upper = np.isfinite(upper)
    for with_upper in (False, True):
        for with_lower in (False, True):
            rows = np.flatnonzero((has_lower == with_lower) & (has_upper == with_upper))
            if len(rows):
                low = lower[rows] if with_lower else None
                high = upper[rows] if with_upper else None
                yield rows, Window(low, high)


def _snapped_outcome(
    sample: Sample, key: str, lower: Array, upper: Array, rows: Array | None = None
) -> Array:
    """A formula's outcome, with values that only rounding took off a limit put back on it."""
    is_transformed = not sample.is_plain_column(key)
    return snap_to_limits(sample.outcome(key, rows), lower, upper, is_transformed)


def censor(sample: Sample, key: str, limits: Limits, rows: Array | None = None) -> Observed:
    """A formula's outcome, held within its limits. Outside the `rows` (a mask) it is unseen."""
    lower, upper = limits.of(sample.frame)
    if rows is not None:
        lower = np.where(rows, lower, -np.inf)
        upper = np.where(rows, upper, np.inf)
    y = _snapped_outcome(sample, key, lower, upper, rows)
    name = sample.outcome_name(key)
    if not limits:
        raise _missing_limits(y, name)
    if not sample.is_saved:
        for limit in _stated_limits(limits, lower, upper):
            refuse_missed_limit(sample, key, y, limit)
    if not ((lower < y) & (y < upper)).any():
        raise ValueError(
            f"Every row of {name!r} is at or beyond a limit ({limits}), so its scale is "
            "unknown. Limits are on the scale of the formula's left side: check them."
        )
    beyond = {"below lower": (y < lower).sum(), "above upper": (y > upper).sum()}
    if any(beyond.values()):
        counts = " and ".join(f"{count:,} {where}" for where, count in beyond.items() if count)
        message = f"Values of {name!r} beyond a limit count as censored there: {counts}."
        notify(sample.notes, DataWarning, message)
    return Observed.within(y, lower, upper)


def nondetects(sample: Sample, limits: Limits) -> Observed | None:
    """The outcome, if limits are known only in the rows that did not reach them."""
    if sample.censored:
        if limits:
            raise ValueError(
                'Flags in censored=, and text such as "<0.5", give each censored row its limit. '
                "Leave lower= and upper= out."
            )
        return _reported(sample, sample.censored)
    if not sample.reading.sparse_limits_mark_nondetects or not _has_sparse_limit(sample, limits):
        return None
    observed = censor(sample, "formula", limits)
    return Observed(np.where(observed.exact, observed.value, np.nan), brackets=observed.ends)


def _has_sparse_limit(sample: Sample, limits: Limits) -> bool:
    """Whether a limit column is filled in exactly the rows that are censored at it."""
    if sample.having(limits.columns).all():
        return False
    for name in limits.columns:
        if sample.frame[name].isna().all() and sample.source.column(name).notna().any():
            raise ValueError(
                f"Only rows that were dropped as incomplete have a limit in {name!r}. If their "
                f"blank outcomes are non-detects, pass limit={name!r}, in the data's units."
            )
    lower, upper = limits.of(sample.frame)
    observed = Observed.within(_snapped_outcome(sample, "formula", lower, upper), lower, upper)
    for limit, censored in ((limits.lower, observed.below), (limits.upper, observed.above)):
        if not isinstance(limit, str) or censored is None:
            continue
        if np.array_equal(censored, sample.frame[limit].notna()):
            return True
    return False


def beyond_limits(sample: Sample, key: str, sides: Array) -> Observed:
    """A left side whose variable lies below or above its value where `sides` are -1 or 1."""
    name = sample.outcome_name(key)
    if sides.all():
        raise ValueError(f"Every row of {name!r} is censored, so its scale is unknown.")
    if not (sample.is_saved or sample.is_plain_column(key)):
        _require_monotone(sample, key, sides)
    censored = np.flatnonzero(sides)
    sides = sides.copy()
    # A falling transform swaps the sides.
    sides[censored] *= np.sign(LeftSide(sample, censored, key).slopes)
    if not (np.abs(sides[censored]) == 1).all():
        raise ValueError(
            f"{name} neither rises nor falls at some limits, so it cannot be censored there."
        )
    return Observed(sample.outcome(key), below=sides < 0, above=sides > 0)


def _reported(sample: Sample, sides_column: str) -> Observed:
    """The outcome of rows that each say on which side of their value the real one lies."""
    name = sample.outcome_name("formula")
    sides = sample.frame[sides_column].map(SIGNS).to_numpy(float)
    reported = beyond_limits(sample, "formula", sides)
    y = reported.value
    low, high = reported.ends
    if OTHER_END in sample.frame:
        steps = np.flatnonzero(sides == 0)
        other_end = LeftSide(sample, steps)(sample.numbers(OTHER_END)[steps])
        if np.isnan(other_end).any():
            raise ValueError(f"{name} is undefined at one end of some dilution steps.")
        low[steps], high[steps] = np.sort([y[steps], other_end], axis=0)
    return Observed(np.where(low == high, y, np.nan), brackets=(low, high))


def _require_monotone(sample: Sample, key: str, sides: Array) -> None:
    """Refuse a left side that turns, within the data or beyond their limits.

    Positive data are taken to end at zero.
    """
    name = sample.left_side(key).variables[0]
    low, high = np.quantile(sample.numbers(name), [0, 1])
    reach = 10 * (high - low)
    if (sides < 0).any():
        low = 1e-6 * low if low > 0 else low - reach
    if (sides > 0).any():
        high += reach
    rows = np.flatnonzero(sides)[:_MONOTONY_ROWS]
    if not LeftSide(sample, rows, key).is_monotone_between(low, high):
        raise ValueError(
            f"{sample.outcome_name(key)} is not monotone in {name}, so a value beyond a "
            "limit need not stay beyond it. Use a transform that only rises or only falls, such "
            f"as log({name})."
        )


def truncate(sample: Sample, key: str, limits: Limits) -> Array:
    """The outcome of a sample that has no rows beyond its limits, and no pile on them."""
    lower, upper = limits.of(sample.frame)
    y = _snapped_outcome(sample, key, lower, upper)
    name = sample.outcome_name(key)
    if not limits:
        raise _missing_limits(y, name)
    if not sample.is_saved:
        for limit in _stated_limits(limits, lower, upper):
            refuse_raw_limit(sample, key, y, limit)
            _refuse_pile_on_truncation(name, y, limit)
    beyond = (y < lower) | (y > upper)
    if beyond.any():
        raise ValueError(
            f"{beyond.sum():,} value(s) of {name!r}, such as {y[beyond][0]:g}, "
            f"lie beyond the truncation limits ({limits}). Drop those rows, or use Tobit."
        )
    on_limit = int(((y == lower) | (y == upper)).sum())
    if on_limit > max(1, 0.01 * len(y)):
        message = f"{on_limit:,} rows lie exactly on a limit, and count as values inside it."
        notify(sample.notes, DataWarning, message)
    return y


def _refuse_pile_on_truncation(name: str, y: Array, limit: StatedLimit) -> None:
    count = int((y == limit.values).sum())
    if not count:
        return
    if count > max(3, _MOST_ON_LIMIT * len(y)) or pile_size(np.abs(y - limit.values)):
        raise ValueError(
            f"{count:,} of {len(y):,} rows of {name!r} lie exactly on "
            f"{limit.side}={limit.stated!r}, but a truncated outcome has no pile at its limit. If "
            "they are censored, use Tobit. Otherwise drop them, as Stata's truncreg does; or, if "
            "the values are rounded, move the limit half a step outwards."
        )


def bracket(sample: Sample, low_name: str, high_name: str) -> Observed:
    """An outcome that lies between two columns. A missing end is open."""
    low, high = (end_values(end, sample.frame) for end in sample.ends)
    low = np.where(np.isnan(low), -np.inf, low)
    high = np.where(np.isnan(high), np.inf, high)
    with np.errstate(over="ignore"):
        rounded = (low == high.astype(np.float32)) | (high == low.astype(np.float32))
    if (rounded & (low > high)).any():  # exact values, with one column in single precision
        high = np.where(rounded, low, high)
    crossed = (low > high) | (low == np.inf) | (high == -np.inf)
    if crossed.any():
        raise ValueError(
            f"{low_name!r} exceeds {high_name!r}, or is on the wrong infinity, in "
            f"{crossed.sum():,} row(s), such as {low[crossed][0]:g} and {high[crossed][0]:g}. "
            "Swap or correct them."
        )
    return Observed(np.where(low == high, low, np.nan), brackets=(low, high))


def _missing_limits(y: Array, name: str) -> ValueError:
    """The error for a model without limits, which says where the outcome piles up."""
    piles = []
    for side, extreme, value in (("lower", "minimum", y.min()), ("upper", "maximum", y.max())):
        count = (y == value).sum()
        if count > 1:
            cure = f"pass {side}={all_digits(value)}"
            piles.append(f"{count:,} of {len(y):,} rows are at its {extreme}: {cure}")
    advice = "; ".join(piles) or f"it runs from {y.min():g} to {y.max():g} and piles up nowhere"
    return ValueError(
        f"Give lower= or upper= for {name!r}: {advice}. For an outcome without limits, use Linear."
    )
