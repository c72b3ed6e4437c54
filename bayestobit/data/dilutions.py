"""Values that are steps of a geometric series: inhibitory concentrations, and titres."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.nondetects import SIDES
from bayestobit.numerics.autodiff import Array

_RATIOS = (10.0, 5.0, 4.0, np.sqrt(10), 3.0, 2.0, 1.5, np.sqrt(2))  # coarsest first
_ROUNDING = 0.045  # laboratories write 0.12 for 1/8, and 0.015 for 1/64
# The steps from a value to the other end of its bracket, and to the limit that a mark means.
_OTHER_END = {"mic": -1, "titre": 1}
_TO_LIMIT = {"mic": {">=": -1}, "titre": {"<=": 1, ">": 1}}


class _Series(NamedTuple):
    """The values top * ratio**step, for whole steps."""

    top: float
    ratio: float

    def steps(self, values: Array) -> Array:
        return np.rint(np.log(values / self.top) / np.log(self.ratio))

    def values(self, steps: Array) -> Array:
        return self.top * self.ratio**steps


def _fitting_series(distinct: Array) -> _Series | None:
    """The coarsest series that has all the sorted, `distinct` values."""
    if len(distinct) < 2 or not (distinct[0] > 0 and np.isfinite(distinct[-1])):
        return None
    for ratio in _RATIOS:
        series = _Series(distinct[-1], ratio)
        nearest = series.values(series.steps(distinct))
        if np.allclose(distinct, nearest, rtol=_ROUNDING, atol=0):
            return series
    return None


def _is_doubling_series(distinct: Array, rows: int, marks: pd.Series) -> bool:
    """Whether the values double from step to step, more plainly than chance would have it."""
    series = _fitting_series(distinct)
    if series is None or series.ratio != 2:
        return False
    steps = len(np.unique(series.steps(distinct)))
    if steps < 4:
        return False
    # Four or five steps may be chance among a few rounded values.
    is_two_sided = {"left", "right"} <= set(marks.map(SIDES))
    return steps > 5 or rows >= 3 * steps or is_two_sided


def refuse_dilutions(numbers: pd.Series, marks: pd.Series, has_titres: bool) -> None:
    """Refuse values that look like a dilution series, where `dilution=` was not given."""
    distinct = np.unique(numbers.dropna())
    if has_titres or _is_doubling_series(distinct, numbers.count(), marks):
        shown = ", ".join(f"{value:g}" for value in distinct[:6])
        raise ValueError(
            f"The values of {numbers.name!r} look like steps of a dilution series ({shown}), so "
            'each stands for a bracket. Pass dilution="mic" if the real value lies between the '
            'step below and the value, dilution="titre" if between the value and the step above, '
            "or dilution=False if the values are exact."
        )


def as_brackets(numbers: pd.Series, marks: pd.Series, kind: str) -> tuple[pd.Series, Array]:
    """Each row's step or limit; and the other end of its bracket, or NaN if that is open."""
    distinct = np.unique(numbers.dropna())
    series = _fitting_series(distinct)
    if series is None:
        shown = ", ".join(f"{value:g}" for value in distinct[:8])
        raise ValueError(
            f"dilution={kind!r} needs positive values that are steps of one geometric series, but "
            f"{numbers.name!r} has {shown}. For other brackets, use Interval."
        )
    to_limit = marks.map(_TO_LIMIT[kind]).fillna(0).to_numpy(float)
    steps = series.steps(numbers.to_numpy()) + to_limit
    other_end = np.where(marks == "none", series.values(steps + _OTHER_END[kind]), np.nan)
    return pd.Series(series.values(steps), name=numbers.name), other_end
