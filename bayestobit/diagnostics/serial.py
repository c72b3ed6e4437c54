"""Whether a group's residuals that are neighbours in time are more alike than the model allows.

Time is always a column. The order of the rows means nothing.
"""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import sparse

from bayestobit.data.columns import as_numbers, clean
from bayestobit.data.sample import Sample
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array

_MOST_SERIES = 8
_TIMES = r"t|.*(time|date|day|week|month|year|wave|visit|period|session|trial)s?(_.*)?|age"


class _Series:
    """Each group's rows in the order of one column. Rows that tie are averaged."""

    def __init__(self, groups: Array, times: Array):
        rows = np.flatnonzero(np.isfinite(times))
        ranks = np.unique(times[rows], return_inverse=True)[1]
        keys, cells, sizes = np.unique(
            groups[rows] * len(times) + ranks, return_inverse=True, return_counts=True
        )
        self._groups = np.unique(keys // len(times), return_inverse=True)[1]
        self._averaging = sparse.csr_array(
            (1 / sizes[cells], (cells, rows)), (len(keys), len(times))
        )
        self._summing = sparse.csr_array((np.ones(len(keys)), (self._groups, np.arange(len(keys)))))
        self._follows = np.flatnonzero(self._groups[1:] == self._groups[:-1])
        self.has_ties = len(keys) < len(times)
        self.is_long = bool((np.bincount(self._groups) > 2).any())  # a pair only mirrors its mean

    def autocorrelation(self, residuals: Array) -> Array:
        """At lag one, about each group's own mean, for each column of `residuals`."""
        values = self._averaging @ residuals
        seen = np.isfinite(values)
        values = np.where(seen, values, 0.0)
        means = self._summing @ values / np.maximum(self._summing @ (seen * 1.0), 1)
        values = (values - means[self._groups]) * seen
        products = np.einsum("ij,ij->j", values[self._follows], values[self._follows + 1])
        return products / np.einsum("ij,ij->j", values, values)


class SerialCheck:
    """Of several series, named in `terms`, the one with the highest autocorrelation counts."""

    def __init__(self, series: dict[str, _Series]):
        self._series, self.terms = list(series.values()), list(series)

    def variation(self, residuals: Array) -> Array:
        return np.array([series.autocorrelation(residuals) for series in self._series])

    def label(self, worst: str) -> str:
        return f"serial correlation {worst}"

    def advice(self, worst: str) -> str:
        return (
            f"the errors are correlated {worst}, so the intervals are too narrow; cluster on the "
            "groups with fit(cluster=), or model the course with a random slope or a smooth"
        )


def _as_times(sample: Sample, name: str) -> Array:
    values = sample.kept(sample.source.column(name))
    if _holds_dates(values):
        return (
            (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC"))
            .dt.total_seconds()
            .to_numpy()
        )
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return values.cat.codes.where(values.notna()).to_numpy(float)
    return as_numbers(clean(values))


def _holds_dates(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date")


def _candidates(family: Family) -> dict[str, Array]:
    """The regressors, and other columns that look like a time.

    Any other column may follow the outcome, and would then put the residuals in order itself.
    """
    sample, found = family.sample, {}
    longest = max(int(np.bincount(factor.codes).max()) for factor in family.groupings)
    levels = [name for name in sample.source.index.names if isinstance(name, str)]
    for name in sorted({*sample.source.names, *levels}):
        if name in sample.frame and name not in sample.variables:
            continue
        with suppress(ValueError):  # text, or a column that cannot be read
            values = sample.source.column(name)
            if not (_holds_dates(values) or pd.api.types.is_numeric_dtype(values)):
                continue
            is_named = bool(re.fullmatch(_TIMES, name, re.IGNORECASE))
            is_time = (
                is_named or _holds_dates(values) or (sample.is_saved and name not in sample.frame)
            )
            times = _as_times(sample, name)
            if is_time or len(pd.unique(times)) <= min(3 * longest, len(sample) / 2):
                found[False, name] = times
            elif name in sample.variables:
                found[True, name] = times
    return {name: found[is_last, name] for is_last, name in sorted(found)}


def _found_series(family: Family) -> dict[tuple[str, str], _Series]:
    """By column and factor, those in which the column orders every level's rows."""
    series: dict[tuple[str, str], _Series] = {}
    if not family.groupings or (family.sample.weights != 1).any():
        return series
    for name, times in _candidates(family).items():
        for factor in family.groupings:
            if (
                len(series) == _MOST_SERIES
                or len(pd.unique(times)) < np.bincount(factor.codes).max()
            ):
                continue
            if np.isfinite(times).all():
                one = _Series(factor.codes, times)
                series |= {(name, factor.name): one} if one.is_long and not one.has_ties else {}
    return series


def time_columns(family: Family) -> dict[str, pd.Series]:
    """Those that the check reads unasked, which a saved file must therefore hold."""
    return {name: pd.Series(_as_times(family.sample, name)) for name, _ in _found_series(family)}


def _asked_series(family: Family, time: str) -> dict[tuple[str, str], _Series]:
    sample = family.sample
    if (sample.weights != 1).any():
        raise ValueError("time= needs one row for each observation, and these have frequencies.")
    times = _as_times(sample, time)
    if count := (~np.isfinite(times)).sum():
        raise ValueError(f"time={time!r} is missing in {count:,} of the rows used. Fill it in.")
    groups = {factor.name: factor.codes for factor in family.groupings}
    groups = groups or {"": np.zeros(len(sample), dtype=int)}
    series = {(time, name): _Series(codes, times) for name, codes in groups.items()}
    if not any(one.is_long for one in series.values()):
        raise ValueError(f"time={time!r} needs three values or more within some group.")
    return {key: one for key, one in series.items() if one.is_long}


def serial_checks(family: Family, time: str | None) -> list[SerialCheck]:
    series = _found_series(family) if time is None else _asked_series(family, time)
    named = {
        f"along {column}" + (f" within {factor}" if factor else ""): one
        for (column, factor), one in series.items()
    }
    return [SerialCheck(named)] if named else []
