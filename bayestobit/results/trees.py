"""A posterior as the groups of ArviZ's tree."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayestobit.arguments import refuse_oversize
from bayestobit.blocks.block import Effects
from bayestobit.diagnostics import loo
from bayestobit.diagnostics.ranking import log_jacobians
from bayestobit.estimands.simulation import replicate
from bayestobit.families.family import Family
from bayestobit.families.row_masks import informing_rows
from bayestobit.lazy import xr
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.idata import (
    CENTRED,
    FINGERPRINT,
    SAMPLE,
    THINNED_EFFECTS,
    by_draw,
    fingerprint,
    to_dataset,
)
from bayestobit.sampling.run import Run


def _like_posterior(
    tree: xr.DataTree, values: Array, name: str, dimension: str, labels: Any
) -> xr.Dataset:
    """A variable of `values` (draws of all chains x `labels`)."""
    coords = {key: np.asarray(tree["posterior"][key]) for key in SAMPLE}
    shaped = values.reshape(len(coords["chain"]), -1, len(labels))
    return by_draw({name: ((dimension,), shaped)}, **coords, **{dimension: labels})


def _groups_of(family: Family, prior: JointPrior, run: Run) -> dict[str, xr.Dataset]:
    """Where the groups' effects were kept in fewer draws, they have a group of their own."""
    if run.tree is not None:
        return {name: node.to_dataset() for name, node in run.tree.children.items()}
    posterior = to_dataset(family.layout, run.natural)
    for block, values in zip(family.blocks.in_theta, run.coefficients, strict=True):
        variables = {name: (tuple(block.coordinates), values) for name in block.variable_names}
        posterior = posterior.merge(by_draw(variables, **block.coordinates))
    for block in prior.blocks:
        dimensions = tuple(block.coordinates)
        variables = {name: (dimensions[: x.ndim - 2], x) for name, x in run.scales.items()}
        posterior = posterior.merge(by_draw(variables, **block.coordinates))
    assert run.moved is not None
    groups = {"posterior": posterior, "sample_stats": by_draw({"accepted": ((), run.moved)})}
    if run.effects:
        effects = _of_effects(family, run.effects, posterior.isel(draw=run.with_effects))
        if len(run.with_effects) < posterior.sizes["draw"]:
            groups[THINNED_EFFECTS] = effects
        else:
            groups["posterior"] = posterior.merge(effects)
    return groups


def _of_effects(family: Family, effects: Effects, like: Any) -> xr.Dataset:
    """At the chains and draws that `like` has."""
    coords = {key: np.asarray(like[key]) for key in SAMPLE}
    variables = {}
    for grouping, block in family.blocks.by_grouping.items():
        coords |= block.coordinates
        shape = (len(coords["chain"]), -1, block.level_count)
        for name, values in zip(block.variable_names, effects[grouping], strict=True):
            variables[name] = tuple(block.coordinates), values.T.reshape(shape)
    return by_draw(variables, **coords)


def of_run(family: Family, prior: JointPrior, run: Run, log_prior: Array | None) -> xr.DataTree:
    groups = _groups_of(family, prior, run)
    if log_prior is not None:
        coords = {key: groups["posterior"][key] for key in SAMPLE}
        groups["log_prior"] = to_dataset(family.layout, log_prior).assign_coords(coords)
    rows = {"row": np.arange(len(family.sample))}
    groups.setdefault("observed_data", xr.Dataset({"y": ("row", family.observed.value)}, rows))
    groups.setdefault(
        "constant_data", xr.Dataset({FINGERPRINT: (f"{FINGERPRINT}_dim_0", fingerprint(family))})
    )
    return xr.DataTree.from_dict(groups)


def with_effects(tree: xr.DataTree, family: Family, effects: Effects) -> xr.DataTree:
    tree = tree.copy()
    posterior = tree["posterior"]
    tree["posterior"] = _of_effects(family, effects, posterior).assign(posterior.data_vars)
    return tree


def add_centred(tree: xr.DataTree, prior: JointPrior, theta: Array) -> None:
    """The SDs and correlations that the default priors concern, which PyMC's model holds free."""
    stated, shape = (
        prior.restated(theta[:, : prior.layout.size].copy())[0],
        [tree["posterior"].sizes[key] for key in SAMPLE],
    )
    for choice, values in zip(prior.choices, stated.T, strict=True):
        if choice.of_centred_columns:
            name = choice.predictor.variable + CENTRED
            tree["posterior"][name] = xr.DataArray(
                choice.predictor.link.natural(values).reshape(shape), dims=SAMPLE
            )


def add_pointwise(
    tree: xr.DataTree, family: Family, likelihood: MarginalLikelihood, points: Array
) -> None:
    """On the scale of the outcome before its transform."""
    dimension, units = loo.units(likelihood)
    refuse_oversize(2 * len(units), len(points), "Use loo(), check() and simulate(draws=).")
    pointwise = np.empty((len(likelihood.weights), len(points)))
    for block, values in likelihood.pointwise(points):
        pointwise[block] = values
    jacobians = log_jacobians(family)
    if likelihood.units is not None:
        jacobians = np.bincount(likelihood.units, family.sample.weights * jacobians)
    pointwise += jacobians[:, None]
    tree["log_likelihood"] = _like_posterior(
        tree, pointwise[units].T, "y", dimension, np.arange(len(units))
    )


def add_predictive(
    tree: xr.DataTree, family: Family, theta: Array, rng: np.random.Generator
) -> None:
    """ArviZ takes rows for independent, and NaN for misfit. So groups and brackets get no draws,
    and where outcomes are missing, `y_seen` holds the others, drawn given that they were seen.
    """
    if "posterior_predictive" in tree.children:
        del tree["posterior_predictive"]
    if family.groupings or family.observed.brackets:
        return
    whole = not family.is_partial and family.observed.seen.all()
    counts = np.round(family.sample.weights).astype(int) * (whole | informing_rows(family))
    rows = np.repeat(np.arange(len(counts)), counts)
    name, dimension = ("y", "row") if whole else ("y_seen", "seen_row")
    drawn = replicate(family, theta, rng, informing=not whole)[:, rows]
    labels = np.arange(len(rows))
    tree["posterior_predictive"] = _like_posterior(tree, drawn, name, dimension, labels)
    tree["observed_data"] = xr.Dataset(
        {name: (dimension, family.observed.value[rows])}, {dimension: labels}
    )
