"""A posterior as the groups of ArviZ's tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestobit.arguments import refuse_oversize
from bayestobit.blocks.grouped import Factor
from bayestobit.diagnostics import loo
from bayestobit.diagnostics.ranking import log_jacobians
from bayestobit.estimands.simulation import replicate
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.likelihood.rows import Likelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.idata import (
    CENTRED,
    FINGERPRINT,
    HORSESHOE,
    SAMPLE,
    by_draw,
    draws_of,
    effect_variables,
    fingerprint,
    to_dataset,
    variable_of,
)

_THINNED = "group_effects"


def _like_posterior(
    tree: xr.DataTree, values: Array, name: str, dimension: str, labels: Any
) -> xr.Dataset:
    """A variable of `values` (draws of all chains x `labels`)."""
    coords = {key: np.asarray(tree["posterior"][key]) for key in SAMPLE}
    shaped = values.reshape(len(coords["chain"]), -1, len(labels))
    return by_draw({name: ((dimension,), shaped)}, **coords, **{dimension: labels})


def of_run(prior: JointPrior, run: Any) -> xr.DataTree:
    """Of the horseshoe's or the multilevel sampler.

    Where the groups' effects were kept in fewer draws, they have a group of their own.
    """
    layout = prior.layout
    posterior = to_dataset(
        layout, np.concatenate([layout.natural(run.theta), run.theta[..., layout.size :]], axis=2)
    )
    if prior.shrinkage:
        names = [layout.names[i] for i in prior.shrinkage.positions]
        scales = {HORSESHOE[kind]: (("shrunk",)[: x.ndim - 2], x) for kind, x in run.scales.items()}
        return xr.DataTree.from_dict({"posterior": posterior.merge(by_draw(scales, shrunk=names))})
    groups = {"posterior": posterior, "sample_stats": by_draw({"accepted": ((), run.accepted)})}
    if layout.factors:
        effects = _of_effects(
            dict(zip(layout.factors, run.effects, strict=True)),
            posterior.isel(draw=slice(None, None, run.stride)),
        )
        groups |= {_THINNED: effects} if run.stride > 1 else {"posterior": posterior.merge(effects)}
    return xr.DataTree.from_dict(groups)


def _of_effects(effects: dict[Factor, Array], like: Any) -> xr.Dataset:
    variables, coords = {}, {key: np.asarray(like[key]) for key in SAMPLE}
    for factor, values in effects.items():
        names, dimension = effect_variables(factor)
        coords[dimension] = np.array(factor.levels.astype(str), dtype=object)
        for name, own in zip(names, values, strict=True):
            variables[name] = (dimension,), own.T.reshape(len(coords["chain"]), -1, len(own))
    return by_draw(variables, **coords)


def of_draws(family: Family, natural: Array, source: Any, log_prior: Array | None) -> xr.DataTree:
    """`source` is the sampler's own tree, or tells which draws were moves."""
    if isinstance(source, xr.DataTree):
        groups = {name: node.to_dataset() for name, node in source.children.items()}
    else:
        moves = by_draw({"accepted": ((), source)})
        groups = {"posterior": to_dataset(family.layout, natural), "sample_stats": moves}
    if log_prior is not None:
        coords = {key: groups["posterior"][key] for key in SAMPLE}
        groups["log_prior"] = to_dataset(family.layout, log_prior).assign_coords(coords)
    rows = {"row": np.arange(len(family.sample))}
    groups.setdefault("observed_data", xr.Dataset({"y": ("row", family.observed.value)}, rows))
    groups.setdefault(
        "constant_data", xr.Dataset({FINGERPRINT: (f"{FINGERPRINT}_dim_0", fingerprint(family))})
    )
    return xr.DataTree.from_dict(groups)


def effects_in(tree: xr.DataTree, factors: Sequence[Factor]) -> tuple[Array, list[Array]] | None:
    """Those that were sampled (terms x levels x draws), and the positions of those draws in
    a chain.
    """
    group = tree.children.get(_THINNED, tree["posterior"])
    names = [effect_variables(factor)[0] for factor in factors]
    if not {name for own in names for name in own} <= set(group.data_vars):
        return None
    kept = (
        np.asarray(group["draw"]) if _THINNED in tree.children else np.arange(group.sizes["draw"])
    )
    return kept, [np.array([draws_of(group, name).T for name in own]) for own in names]


def with_effects(tree: xr.DataTree, effects: dict[Factor, Array]) -> xr.DataTree:
    tree = tree.copy()
    tree["posterior"] = _of_effects(effects, tree["posterior"]).assign(tree["posterior"].data_vars)
    return tree


def add_centred(tree: xr.DataTree, prior: JointPrior, theta: Array) -> None:
    """The SDs and correlations that the default priors concern, which PyMC's model holds free."""
    stated, shape = (
        prior.restated(theta[:, : prior.layout.size].copy())[0],
        [tree["posterior"].sizes[key] for key in SAMPLE],
    )
    for choice, values in zip(prior.choices, stated.T, strict=True):
        if choice.of_centred_columns:
            name = variable_of(choice.predictor)[0] + CENTRED
            tree["posterior"][name] = xr.DataArray(
                choice.predictor.link.natural(values).reshape(shape), dims=SAMPLE
            )


def add_pointwise(tree: xr.DataTree, family: Family, likelihood: Likelihood, points: Array) -> None:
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
    if family.factors or family.observed.brackets:
        return
    whole = not family.is_partial and family.observed.seen.all()
    counts = np.round(family.sample.weights).astype(int) * (whole | family.informing)
    rows = np.repeat(np.arange(len(counts)), counts)
    name, dimension = ("y", "row") if whole else ("y_seen", "seen_row")
    drawn = replicate(family, theta, rng, informing=not whole)[:, rows]
    labels = np.arange(len(rows))
    tree["posterior_predictive"] = _like_posterior(tree, drawn, name, dimension, labels)
    tree["observed_data"] = xr.Dataset(
        {name: (dimension, family.observed.value[rows])}, {dimension: labels}
    )
