"""Values that are steps of a geometric series: inhibitory concentrations, and titres."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.nondetects import SIDES
from bayestobit.numerics.autodiff import Array

_RATIOS = (10.0, 5.0, 4.0, np.sqrt(10), 3.0, 2.0, 1.5, np.sqrt(2))
_ROUNDING = 0.045  # laboratories write 0.12 for 1/8, and 0.015 for 1/64
# The steps from a value to the other end of its bracket, and to the limit that a mark means.
_OTHER_END = {"mic": -1, "titre": 1}
_TO_LIMIT = {"mic": {">=": -1}, "titre": {"<=": 1, ">": 1}}


class _Series(NamedTuple):
    top: float
    ratio: float

    def steps(self, values: Array) -> Array:
        return np.rint(np.log(values / self.top) / np.log(self.ratio))

    def values(self, steps: Array) -> Array:
        return self.top * self.ratio**steps


def _series_of(distinct: Array) -> _Series | None:
    """The coarsest one that has all the values."""
    if len(distinct) < 2 or not (distinct[0] > 0 and np.isfinite(distinct[-1])):
        return None
    for ratio in _RATIOS:
        series = _Series(distinct[-1], ratio)
        if np.allclose(distinct, series.values(series.steps(distinct)), _ROUNDING, 0):
            return series
    return None


def refuse_dilutions(numbers: pd.Series, marks: pd.Series, has_titres: bool) -> None:
    """Four doublings may be chance among a handful of rounded values, but not otherwise."""
    distinct = np.unique(numbers.dropna())
    series, is_doubling = _series_of(distinct), False
    if series and series.ratio == 2:
        count = len(np.unique(series.steps(distinct)))
        is_two_sided = {"left", "right"} <= set(marks.map(SIDES))
        is_doubling = count >= 4 and (numbers.count() >= 3 * count or is_two_sided or count > 5)
    if is_doubling or has_titres:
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
    if not (series := _series_of(distinct)):
        shown = ", ".join(f"{value:g}" for value in distinct[:8])
        raise ValueError(
            f"dilution={kind!r} needs positive values that are steps of one geometric series, but "
            f"{numbers.name!r} has {shown}. For other brackets, use Interval."
        )
    steps = series.steps(numbers.to_numpy()) + marks.map(_TO_LIMIT[kind]).fillna(0).to_numpy(float)
    other_end = np.where(marks == "none", series.values(steps + _OTHER_END[kind]), np.nan)
    return pd.Series(series.values(steps), name=numbers.name), other_end
