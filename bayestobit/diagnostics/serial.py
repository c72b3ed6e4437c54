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

_MOST_SERIES = 8  # that are checked unasked; each takes a pass over every replicate
_TIME_NAMES = r"t|.*(time|date|day|week|month|year|wave|visit|period|session|trial)s?(_.*)?|age"


class _Series:
    """Each group's rows in the order of one column. Rows that tie are averaged."""

    def __init__(self, groups: Array, times: Array):
        rows = np.flatnonzero(np.isfinite(times))
        ranks = np.unique(times[rows], return_inverse=True)[1]
        # A cell is one group at one time.
        keys, cells, sizes = np.unique(
            groups[rows] * len(times) + ranks, return_inverse=True, return_counts=True
        )
        cell_groups = keys // len(times)
        _, self._starts, self._lengths = np.unique(
            cell_groups, return_index=True, return_counts=True
        )
        self._averaging = sparse.csr_array(
            (1 / sizes[cells], (cells, rows)), (len(keys), len(times))
        )
        self.has_ties = len(keys) < len(times)
        self.is_long = bool((self._lengths > 2).any())  # a pair only mirrors its mean

    def autocorrelation(self, residuals: Array) -> Array:
        """At lag one, about each group's own mean, for each column of `residuals`."""
        values = self._averaging @ residuals
        seen = np.isfinite(values)
        np.copyto(values, 0.0, where=~seen)
        counts = np.add.reduceat(seen, self._starts, dtype=np.int32)
        means = np.add.reduceat(values, self._starts) / np.maximum(counts, 1)
        values -= np.repeat(means, self._lengths, axis=0)
        values *= seen
        products = np.einsum("ij,ij->j", values[:-1], values[1:])
        later = self._starts[1:]
        across_groups = np.einsum("ij,ij->j", values[later - 1], values[later])
        return (products - across_groups) / np.einsum("ij,ij->j", values, values)


class SerialCheck:
    """Of several series, named in `terms`, the one with the highest autocorrelation counts."""

    def __init__(self, series: dict[str, _Series]):
        self.terms = list(series)
        self._series = list(series.values())

    def variation(self, residuals: Array) -> Array:
        return np.array([series.autocorrelation(residuals) for series in self._series])

    def label(self, worst: str) -> str:
        return f"serial correlation {worst}"

    def advice(self, worst: str) -> str:
        return (
            f"the errors are correlated {worst}, so the intervals are too narrow; add ar1() or "
            "us() to the formula, cluster on the groups with fit(cluster=), or model the course "
            "with a random slope or a smooth"
        )


def _as_times(sample: Sample, name: str) -> Array:
    values = sample.kept(sample.source.column(name))
    if _holds_dates(values):
        elapsed = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
        return elapsed.dt.total_seconds().to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return values.cat.codes.where(values.notna()).to_numpy(float)
    return as_numbers(clean(values))


def _holds_dates(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date")


def _candidates(family: Family) -> dict[str, Array]:
    """The regressors, and other columns that look like a time.

    Any other column may follow the outcome, and would then put the residuals in order itself.
    """
    sample = family.sample
    largest_group = max(int(np.bincount(grouping.codes).max()) for grouping in family.clusterings)
    most_times = min(3 * largest_group, len(sample) / 2)
    index_names = [name for name in sample.source.index.names if isinstance(name, str)]
    likely = {}
    other_regressors = {}
    for name in sorted({*sample.source.names, *index_names}):
        if name in sample.frame and name not in sample.variables:
            continue
        with suppress(ValueError):  # text, or a column that cannot be read
            values = sample.source.column(name)
            if not (_holds_dates(values) or pd.api.types.is_numeric_dtype(values)):
                continue
            is_named = bool(re.fullmatch(_TIME_NAMES, name, re.IGNORECASE))
            is_saved_as_time = sample.is_saved and name not in sample.frame
            is_time = is_named or _holds_dates(values) or is_saved_as_time
            times = _as_times(sample, name)
            if is_time or len(pd.unique(times)) <= most_times:
                likely[name] = times
            elif name in sample.variables:
                other_regressors[name] = times
    return likely | other_regressors


def _detected_series(family: Family) -> dict[tuple[str, str], _Series]:
    """By column and factor, those in which the column orders every level's rows."""
    detected: dict[tuple[str, str], _Series] = {}
    if not family.clusterings or (family.sample.weights != 1).any():
        return detected
    for name, times in _candidates(family).items():
        if not np.isfinite(times).all():
            continue
        for grouping in family.clusterings:
            if len(pd.unique(times)) < np.bincount(grouping.codes).max():
                continue  # the largest level would have ties
            series = _Series(grouping.codes, times)
            if series.is_long and not series.has_ties:
                detected[name, grouping.name] = series
            if len(detected) == _MOST_SERIES:
                return detected
    return detected


def time_columns(family: Family) -> dict[str, pd.Series]:
    """Those that the check reads unasked, which a saved file must therefore hold."""
    return {name: pd.Series(_as_times(family.sample, name)) for name, _ in _detected_series(family)}


def _asked_series(family: Family, time: str) -> dict[tuple[str, str], _Series]:
    sample = family.sample
    if (sample.weights != 1).any():
        raise ValueError("time= needs one row for each observation, and these have frequencies.")
    times = _as_times(sample, time)
    count = (~np.isfinite(times)).sum()
    if count:
        raise ValueError(f"time={time!r} is missing in {count:,} of the rows used. Fill it in.")
    groups = {factor.name: factor.codes for factor in family.clusterings}
    groups = groups or {"": np.zeros(len(sample), dtype=int)}
    every = {(time, name): _Series(codes, times) for name, codes in groups.items()}
    long_enough = {key: series for key, series in every.items() if series.is_long}
    if not long_enough:
        raise ValueError(f"time={time!r} needs three values or more within some group.")
    return long_enough


def serial_checks(family: Family, time: str | None) -> list[SerialCheck]:
    """One check along `time`, or along all columns that look like one; or none."""
    by_key = _detected_series(family) if time is None else _asked_series(family, time)
    named = {}
    for (column, factor), series in by_key.items():
        within = f" within {factor}" if factor else ""
        named[f"along {column}{within}"] = series
    return [SerialCheck(named)] if named else []
