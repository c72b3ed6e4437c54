"""Limits as numbers or columns, and which rows lie on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers
from bayestobit.data.observed import Observed
from bayestobit.data.piles import exactly, pile_size, refuse_missed_limit, refuse_raw_limit
from bayestobit.data.reported import OTHER_END
from bayestobit.data.sample import Sample
from bayestobit.data.units import LeftSide
from bayestobit.notices import DataWarning, notify
from bayestobit.numerics.autodiff import Array

type RowLimits = tuple[Array, Array]  # infinite where a row has none
type Limit = float | str | None

_MOST_ON_LIMIT = 0.05  # the share of a truncated sample that rounding may put on its limit
_SINGLE = 2.4e-7  # two steps of a float32, relative to its size


class Window(NamedTuple):
    """The finite limits of some rows. None where all of them have none."""

    lower: Array | None = None
    upper: Array | None = None

    def as_columns(self, rows: slice = slice(None)) -> "Window":
        return Window(*(None if end is None else end[rows, None] for end in self))


@dataclass(frozen=True)
class Limits:
    lower: Limit = None
    upper: Limit = None

    def __post_init__(self) -> None:
        for side, limit in (("lower", self.lower), ("upper", self.upper)):
            number = isinstance(limit, Real) and not isinstance(limit, bool) and limit == limit
            if not (number or limit is None or isinstance(limit, str)):
                shown = limit if isinstance(limit, Real) else type(limit).__name__
                raise ValueError(f"{side}= must be a number, a column's name or None, not {shown}.")

    @property
    def columns(self) -> list[str]:
        return [limit for limit in (self.lower, self.upper) if isinstance(limit, str)]

    def of(self, frame: pd.DataFrame) -> RowLimits:
        lower, upper = _per_row(self.lower, frame, -np.inf), _per_row(self.upper, frame, np.inf)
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
        sides = (("below", self.lower), ("above", self.upper))
        return " and ".join(
            f"{side} at {limit if isinstance(limit, str) else format(limit, '.10g')}"
            for side, limit in sides
            if limit is not None
        )


def _per_row(limit: Limit, frame: pd.DataFrame, absent: float) -> Array:
    if not isinstance(limit, str):
        return np.broadcast_to(absent if limit is None else float(limit), len(frame))
    values = as_numbers(frame[limit])
    return np.where(np.isnan(values), absent, values)


def windows(lower: Array, upper: Array) -> Iterator[tuple[Array, Window]]:
    """Rows sorted by which limits they have, so that no formula meets an infinity."""
    kinds = np.isfinite(lower) + 2 * np.isfinite(upper)
    for kind in np.flatnonzero(np.bincount(kinds)):
        rows = np.flatnonzero(kinds == kind)
        yield rows, Window(lower[rows] if kind & 1 else None, upper[rows] if kind & 2 else None)


def _on_limit(y: Array, limit: Array, transformed: bool) -> Array:
    """Rows that differ from their limit by rounding alone, in double or single precision."""
    finite = np.isfinite(limit)
    if not finite.any():
        return finite
    with np.errstate(over="ignore"):
        single, gap = limit.astype(np.float32), np.abs(y - limit)
        size = np.abs(np.where(finite, limit, 0.0))
        on = (gap <= 1e-15 * np.maximum(size, np.nanmean(np.abs(y)))) | (y == single)
        # The logarithm of a rounded value is off by a fixed amount, however small it is.
        close = ~on & (gap <= np.minimum(_SINGLE * np.maximum(size, 1), 1e-3 * np.nanstd(y)))
        if close.any():
            # A limit that other rows meet exactly was not rounded, so a near miss is real.
            close &= ~np.isin(limit, limit[on])
            tied = pd.Series(y).duplicated(keep=False).to_numpy()
            rounded = tied | (limit == single) | (y == y.astype(np.float32))
            logged = transformed | (tied & (limit != single))
            on |= close & rounded & (logged | (gap <= _SINGLE * size))
    return on


def snap(sample: Sample, key: str, lower: Array, upper: Array, rows: Array | None = None) -> Array:
    """A formula's outcome, with values that only rounding took off a limit put back on it."""
    y, transformed = sample.outcome(key, rows), not sample.is_plain_column(key)
    y = np.where(_on_limit(y, lower, transformed), lower, y)
    return np.where(_on_limit(y, upper, transformed), upper, y)


def censor(sample: Sample, key: str, limits: Limits) -> Observed:
    """A formula's outcome, held within its limits."""
    lower, upper = limits.of(sample.frame)
    y, name = snap(sample, key, lower, upper), sample.outcome_name(key)
    if not limits:
        raise _missing_limits(y, name)
    for side, stated, limit in (("lower", limits.lower, lower), ("upper", limits.upper, upper)):
        if stated is not None and not sample.is_saved:
            refuse_missed_limit(sample, key, y, side, stated, limit)
    if ((y <= lower) | (y >= upper)).all():
        raise ValueError(
            f"Every row of {name!r} is at or beyond a limit ({limits}), so its scale is "
            "unknown. Limits are on the scale of the formula's left side: check them."
        )
    beyond = {"below lower": (y < lower).sum(), "above upper": (y > upper).sum()}
    if any(beyond.values()):
        counts = " and ".join(f"{n:,} {where}" for where, n in beyond.items() if n)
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
    if sample.source.predates(2) or not any(sample.frame[n].isna().any() for n in limits.columns):
        return None
    for name in limits.columns:
        if sample.frame[name].isna().all() and sample.source.column(name).notna().any():
            raise ValueError(
                f"Only rows that were dropped as incomplete have a limit in {name!r}. If their "
                f"blank outcomes are non-detects, pass limit={name!r}, in the data's units."
            )
    ends = limits.of(sample.frame)
    observed = Observed.within(snap(sample, "formula", *ends), *ends)
    piles = zip((limits.lower, limits.upper), (observed.below, observed.above), strict=True)
    if not any(
        isinstance(name, str)
        and pile is not None
        and np.array_equal(pile, sample.frame[name].notna())
        for name, pile in piles
    ):
        return None
    observed = censor(sample, "formula", limits)
    return Observed(np.where(observed.exact, observed.value, np.nan), brackets=observed.ends)


def _reported(sample: Sample, sides_column: str) -> Observed:
    """The outcome of rows that each say on which side of their value the real one lies."""
    y, name = sample.outcome("formula"), sample.outcome_name("formula")
    signs = {"left": -1, "right": 1, "none": 0}
    sides = sample.frame[sides_column].map(signs).to_numpy(float, copy=True)
    if sides.all():
        raise ValueError(f"Every row of {name!r} is censored, so its scale is unknown.")
    rows = np.flatnonzero(sides)
    if not (sample.is_saved or sample.is_plain_column("formula")):
        _require_monotone(sample, sides)
    sides[rows] *= np.sign(LeftSide(sample, rows).slopes)
    if not (np.abs(sides[rows]) == 1).all():
        raise ValueError(
            f"{name} neither rises nor falls at some limits, so it cannot be censored there."
        )
    low, high = Observed(y, sides < 0, sides > 0).ends
    if OTHER_END in sample.frame:
        steps = np.flatnonzero(sides == 0)
        other = LeftSide(sample, steps)(sample.numbers(OTHER_END)[steps])
        if np.isnan(other).any():
            raise ValueError(f"{name} is undefined at one end of some dilution steps.")
        low[steps], high[steps] = np.sort([y[steps], other], axis=0)
    return Observed(np.where(low == high, y, np.nan), brackets=(low, high))


def _require_monotone(sample: Sample, sides: Array) -> None:
    """Over the data and beyond their limits. Positive data are taken to end at zero."""
    name = sample.left_side("formula").variables[0]
    low, high = np.quantile(sample.numbers(name), [0, 1])
    reach = 10 * (high - low)
    if (sides < 0).any():
        low = 1e-6 * low if low > 0 else low - reach
    if (sides > 0).any():
        high += reach
    if not LeftSide(sample, np.flatnonzero(sides)[:200]).is_monotone_between(low, high):
        raise ValueError(
            f"{sample.outcome_name('formula')} is not monotone in {name}, so a value beyond a "
            "limit need not stay beyond it. Use a transform that only rises or only falls, such "
            f"as log({name})."
        )


def truncate(sample: Sample, key: str, limits: Limits) -> Array:
    """The outcome of a sample that has no rows beyond its limits, and no pile on them."""
    lower, upper = limits.of(sample.frame)
    y, name = snap(sample, key, lower, upper), sample.outcome_name(key)
    if not limits:
        raise _missing_limits(y, name)
    for side, stated, limit in (("lower", limits.lower, lower), ("upper", limits.upper, upper)):
        if stated is None or sample.is_saved:
            continue
        refuse_raw_limit(sample, key, y, side, stated, limit)
        count = int((y == limit).sum())
        if count > max(3, _MOST_ON_LIMIT * len(y)) or (count and pile_size(np.abs(y - limit))):
            raise ValueError(
                f"{count:,} of {len(y):,} rows of {name!r} lie exactly on {side}={stated!r}, but a "
                "truncated outcome has no pile at its limit. If they are censored, use Tobit. "
                "Otherwise drop them, as Stata's truncreg does; or, if the values are rounded, "
                "move the limit half a step outwards."
            )
    if (beyond := (y < lower) | (y > upper)).any():
        raise ValueError(
            f"{beyond.sum():,} value(s) of {name!r}, such as {y[beyond][0]:g}, "
            f"lie beyond the truncation limits ({limits}). Drop those rows, or use Tobit."
        )
    if (count := int(((y == lower) | (y == upper)).sum())) > max(1, 0.01 * len(y)):
        message = f"{count:,} rows lie exactly on a limit, and count as values inside it."
        notify(sample.notes, DataWarning, message)
    return y


def bracket(sample: Sample, low_name: str, high_name: str) -> Observed:
    """An outcome that lies between two columns. A missing end is open."""
    low, high = sample.end(0), sample.end(1)
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    with np.errstate(over="ignore"):
        rounded = (low == high.astype(np.float32)) | (high == low.astype(np.float32))
    if (rounded & (low > high)).any():  # exact values, with one column in single precision
        high = np.where(rounded, low, high)
    if (crossed := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        raise ValueError(
            f"{low_name!r} exceeds {high_name!r}, or is on the wrong infinity, in "
            f"{crossed.sum():,} row(s), such as {low[crossed][0]:g} and {high[crossed][0]:g}. "
            "Swap or correct them."
        )
    return Observed(np.where(low == high, low, np.nan), brackets=(low, high))


def _missing_limits(y: Array, name: str) -> ValueError:
    """The error for a model without limits, which says where the outcome piles up."""
    ends = {"lower": (y.min(), "minimum"), "upper": (y.max(), "maximum")}
    piles = [
        f"{(y == value).sum():,} of {len(y):,} rows are at its {end}: pass {side}={exactly(value)}"
        for side, (value, end) in ends.items()
        if (y == value).sum() > 1
    ]
    advice = "; ".join(piles) or f"it runs from {y.min():g} to {y.max():g} and piles up nowhere"
    return ValueError(
        f"Give lower= or upper= for {name!r}: {advice}. For an outcome without limits, use Linear."
    )
