"""The two kinds of weight: how often a row occurs, and how many people it stands for."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.columns import as_numbers
from bayestobit.formula.levels import as_labels, label
from bayestobit.numerics.autodiff import Array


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


def columns_of(weights: Weights) -> list[Any]:
    names = astuple(weights) if isinstance(weights, Survey | Frequencies) else [weights]
    return [name for name in names if name is not None]


def kind_of(name: str, values: Array) -> Survey | Frequencies:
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


def cluster_codes(survey: Survey, frame: pd.DataFrame) -> tuple[Array, Array]:
    """Each row's stratum, and its cluster. Without clusters, each row is one."""
    codes = [np.zeros(len(frame), dtype=int), np.arange(len(frame))]
    for i, name in enumerate((survey.strata, survey.cluster)):
        if name is not None:
            codes[i] = as_labels(frame[name]).cat.remove_unused_categories().cat.codes.to_numpy(int)
            if count := (codes[i] < 0).sum():
                raise ValueError(
                    f"The design's {name!r} is missing in {count:,} row(s). Fill it in."
                )
    return codes[0], np.unique(codes[0] * len(frame) + codes[1], return_inverse=True)[1]


def sampled_shares(survey: Survey, frame: pd.DataFrame, sizes: Array) -> Array:
    """The share of each row's stratum that was sampled, from `fpc` and its count of clusters."""
    given, strata = as_numbers(frame[survey.fpc]), cluster_codes(survey, frame)[0]
    first = np.unique(strata, return_index=True)[1]
    is_constant = (given == given[first][strata]).all()
    if not (is_constant and given.min() > 0 and (given.max() <= 1 or (given >= sizes).all())):
        raise ValueError(
            f"fpc={survey.fpc!r} must be constant in each stratum: the number of clusters in its "
            "population, which is at least that in the sample, or the share sampled."
        )
    return given if given.max() <= 1 else sizes / given


def stratum_sizes(survey: Survey, frame: pd.DataFrame) -> Array:
    """The number of clusters in each row's stratum."""
    strata, clusters = cluster_codes(survey, frame)
    sizes = np.bincount(strata[np.unique(clusters, return_index=True)[1]])[strata]
    if (sizes < 2).any():
        where = (
            f"Stratum {label(frame[survey.strata][sizes < 2].iloc[0])!r} of {survey.strata!r}"
            if survey.strata
            else "The sample"
        )
        raise ValueError(
            f"{where} has one cluster, so its variance is unknown. Merge it with a similar stratum."
        )
    return sizes
