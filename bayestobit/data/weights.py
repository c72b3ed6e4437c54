"""The two kinds of weight: how often a row occurs, and how many people it stands for."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers
from bayestobit.data.table import Table
from bayestobit.formula.levels import as_labels, label
from bayestobit.numerics.autodiff import Array
from bayestobit.old_files.reading import Reading

# A column of the frame, so that dropped rows count in a saved design too.
STRATUM_SIZE = "clusters in the stratum"


@dataclass(frozen=True)
class Frequencies:
    """`weights=` for rows that each stand for several identical observations.

    Examples:
        >>> Frequencies("n")
        Frequencies(weights='n')
    """

    weights: str


@dataclass(frozen=True)
class Survey:
    """`weights=` for a sample with a design. Each argument names a column, and is optional.

    Args:
        weights: Sampling weights, on any scale. Without them, `fpc` gives each stratum's.
        cluster: The primary sampling units, which are nested in the strata.
        strata: The strata.
        fpc: The number of clusters in the stratum's population, or the share of them sampled.

    Examples:
        >>> Survey("w", cluster="psu").cluster
        'psu'
    """

    weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    fpc: str | None = None


type Weights = str | Survey | Frequencies | None


class RowWeights(NamedTuple):
    """What `weights=` says of each row of the data, before any is dropped."""

    kind: Survey | Frequencies | None
    values: Array
    stratum_sizes: Array | None = None  # in a survey, the number of clusters in the row's stratum


def weight_columns(weights: Weights) -> list[Any]:
    """The columns that `weights=` names."""
    names = astuple(weights) if isinstance(weights, Survey | Frequencies) else [weights]
    return [name for name in names if name is not None]


def read_weights(
    given: Weights, frame: pd.DataFrame, incomplete: Array, source: Table
) -> RowWeights:
    """Check the weights in the clean `frame` of the `source`, and settle their kind.

    An `incomplete` row without a weight was not sampled. One with a weight is part of the design.
    """
    name = given.weights if isinstance(given, Survey | Frequencies) else given
    values = np.ones(len(frame)) if name is None else as_numbers(frame[name])
    sampled = ~(incomplete & np.isnan(values))
    invalid = sampled & ~(np.isfinite(values) & (values >= 0))
    if invalid.any():
        raise ValueError(
            f"The weights in {name!r} are negative, infinite or missing in {invalid.sum():,} "
            f"row(s), such as {values[invalid][0]}. Correct them, or drop those rows."
        )
    is_saved = source.reading.is_saved
    if isinstance(given, str):
        given = Frequencies(given) if is_saved else _infer_kind(given, values[sampled])
    if not isinstance(given, Survey):
        return RowWeights(given, values)
    if is_saved:
        return RowWeights(given, values, source.column(STRATUM_SIZE).to_numpy())
    sizes = np.zeros(len(frame))
    sizes[sampled] = _stratum_sizes(given, frame[sampled])
    return RowWeights(given, values, sizes)


def _infer_kind(name: str, values: Array) -> Survey | Frequencies:
    """What a bare column of weights is taken for."""
    if (values % 1).any():
        return Survey(name)
    if (values != 1).any():
        raise ValueError(
            f"The weights in {name!r} are whole numbers, which both kinds of weight can be. Say "
            f"what they are: weights=bt.Survey({name!r}) if each row stands for that many in a "
            f"population, or weights=bt.Frequencies({name!r}) if it was observed that often."
        )
    return Frequencies(name)


def scaled_survey_weights(
    survey: Survey, weights: Array, frame: pd.DataFrame, reading: Reading
) -> Array:
    """The sampling weights of the rows used, with a mean of 1."""
    if survey.fpc and not survey.weights and reading.fpc_gives_weights:
        weights = 1 / sampled_shares(survey, frame)
    return weights / weights.mean()


def first_rows(codes: Array) -> Array:
    """The first row that has each code, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def _design_codes(frame: pd.DataFrame, name: str) -> Array:
    """A column of strata or clusters, numbered from 0."""
    labels = as_labels(frame[name]).cat.remove_unused_categories()
    codes = labels.cat.codes.to_numpy(int)
    count = (codes < 0).sum()
    if count:
        raise ValueError(f"The design's {name!r} is missing in {count:,} row(s). Fill it in.")
    return codes


def cluster_codes(survey: Survey, frame: pd.DataFrame) -> tuple[Array, Array]:
    """Each row's stratum, and its cluster. Without clusters, each row is one."""
    strata = np.zeros(len(frame), dtype=int)
    if survey.strata is not None:
        strata = _design_codes(frame, survey.strata)
    clusters = np.arange(len(frame))
    if survey.cluster is not None:
        clusters = _design_codes(frame, survey.cluster)
    # The same label in two strata means two clusters.
    _, nested = np.unique(strata * len(frame) + clusters, return_inverse=True)
    return strata, nested


def sampled_shares(survey: Survey, frame: pd.DataFrame) -> Array:
    """The share of each row's stratum that was sampled, from `fpc` and its count of clusters."""
    fpc = as_numbers(frame[survey.fpc])
    sizes = as_numbers(frame[STRATUM_SIZE])
    strata, _ = cluster_codes(survey, frame)
    is_constant = (fpc == fpc[first_rows(strata)][strata]).all()
    is_share = fpc.max() <= 1
    is_population = (fpc >= sizes).all()
    if not (is_constant and fpc.min() > 0 and (is_share or is_population)):
        raise ValueError(
            f"fpc={survey.fpc!r} must be constant in each stratum: the number of clusters in its "
            "population, which is at least that in the sample, or the share sampled."
        )
    return fpc if is_share else sizes / fpc


def _stratum_sizes(survey: Survey, frame: pd.DataFrame) -> Array:
    """The number of clusters in each row's stratum."""
    strata, clusters = cluster_codes(survey, frame)
    stratum_by_cluster = strata[first_rows(clusters)]
    sizes = np.bincount(stratum_by_cluster)[strata]
    is_single = sizes < 2
    if is_single.any():
        where = "The sample"
        if survey.strata:
            stratum = label(frame[survey.strata][is_single].iloc[0])
            where = f"Stratum {stratum!r} of {survey.strata!r}"
        raise ValueError(
            f"{where} has one cluster, so its variance is unknown. Merge it with a similar stratum."
        )
    return sizes
