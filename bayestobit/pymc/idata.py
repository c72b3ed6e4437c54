"""Draws to and from ArviZ's labelled trees."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestobit.blocks.covariance import Covariance
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array

SAMPLE = ("chain", "draw")
FINGERPRINT = "fingerprint"
CENTRED = "_centred"  # ends the name of an SD or a correlation of centred columns
THINNED_EFFECTS = "group_effects"  # the tree's group for effects that fewer draws have


def partial_variable(covariance: Covariance) -> tuple[str, str]:
    """The name and the dimension of a matrix's partial correlations, mapped to (0, 1)."""
    first = re.sub(r"\W+", "_", covariance.correlations[0].variable)  # nutpie splits at commas
    name = f"{first}and_others"
    return name, f"{name}_pair"


def fingerprint(family: Family, adjusted: bool = False, other_rows: bool = False) -> Array:
    """Two flags, and a few sums that differ between data sets, and by rounding hardly at all."""
    sample = family.sample
    observed = family.observed
    parts = [sample.weights, *observed.ends, *family.row_limits]
    parts += [design.matrix for design in family.equations.designs.values()]
    if observed.selector:
        parts += observed.selector.ends
    parts += [grouping.codes for grouping in family.groupings]
    if family.dependence:
        entries = family.dependence.entries
        parts += [
            np.bincount(entries.rows, x, len(sample)) for x in (entries.units, entries.positions)
        ]
    # Irregular weights make the sums depend on the order of the rows.
    row_weights = np.cos(np.arange(1.0, len(sample) + 1) ** 1.5) + 1.5
    sums = [row_weights @ np.nan_to_num(part, nan=0.3, posinf=0.7, neginf=-0.7) for part in parts]
    return np.hstack([adjusted, other_rows, *sums])


def by_draw(variables: Mapping[str, tuple[tuple[str, ...], Array]], **coords: Any) -> xr.Dataset:
    """A dataset of arrays that are chains x draws x the dimensions named."""
    _, first_values = next(iter(variables.values()))
    chains, draws = first_values.shape[:2]
    labelled = {name: ((*SAMPLE, *dims), values) for name, (dims, values) in variables.items()}
    return xr.Dataset(labelled, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})


def to_dataset(layout: Layout, values: Array) -> xr.Dataset:
    """One value for each chain, draw and parameter, as named variables."""
    variables: dict[str, tuple[tuple[str, ...], Array]] = {}
    coords = {}
    for predictor, at in layout:
        if predictor.dimension:
            variables[predictor.variable] = (predictor.dimension,), values[..., at]
            coords[predictor.dimension] = layout.names[at]
        else:
            variables[predictor.variable] = (), values[..., at.start]
    return by_draw(variables, **coords)


def _lacking(name: str) -> ValueError:
    return ValueError(f"The posterior lacks {name!r}. Sample this model's to_pymc(), keeping it.")


def draws_of(group: Any, name: str) -> Array:
    """A variable as chains x draws x its other dimensions."""
    if name not in group.data_vars:
        raise _lacking(name)
    return group[name].transpose(*SAMPLE, ...).values


def from_tree(layout: Layout, idata: Any) -> Array:
    """The natural parameters (chains x draws x parameters) in a tree's posterior."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError("Expected the DataTree that pm.sample() returns, with a posterior group.")
    posterior = idata["posterior"]
    parts = []
    for predictor, at in layout:
        name = predictor.variable
        dimension = predictor.dimension
        expected = {*SAMPLE, dimension} - {None}
        if name not in posterior.data_vars or set(posterior[name].dims) != expected:
            raise _lacking(name)
        if dimension and list(posterior[name].indexes[dimension]) != layout.names[at]:
            raise ValueError(f"The coefficients in {name!r} are those of another model's formula.")
        parts.append(np.atleast_3d(draws_of(posterior, name)))
    return np.concatenate(parts, axis=2)
