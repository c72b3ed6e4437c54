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
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.drawing import draw_theta
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.idata import (
    CENTRED,
    FINGERPRINT,
    SAMPLE,
    THINNED_EFFECTS,
    by_draw,
    fingerprint,
    partial_variable,
    to_dataset,
)
from bayestobit.results.leaving_out import is_row_given_others, rows_given_others, unit_likelihood
from bayestobit.results.protocols import SampledFit
from bayestobit.sampling.run import Run

_MOST_EFFECTS = 25_000_000  # levels x draws that are drawn for `idata`: 200 MB for each term
_PRIOR_DRAWS = 4000  # as many as a default posterior has


def of_posterior(fit: SampledFit) -> xr.DataTree:
    """The sampler's draws, with the log prior, the outcome and a fingerprint of the data."""
    family = fit.family
    prior = fit.model.prior
    theta = fit.uncertainty.theta
    groups = _groups_of_run(family, prior, fit.run)
    if not fit.run.facts.is_extended:
        log_prior = prior.against_flat(theta).reshape(fit.run.natural.shape)
        coords = {key: groups["posterior"][key] for key in SAMPLE}
        groups["log_prior"] = to_dataset(family.layout, log_prior).assign_coords(coords)

    rows = {"row": np.arange(len(family.sample))}
    if family.members:
        rows["outcome"] = np.array(list(family.members), dtype=object)
    groups.setdefault(
        "observed_data", xr.Dataset({"y": (tuple(rows), family.observed.value)}, rows)
    )
    constants = xr.Dataset({FINGERPRINT: (f"{FINGERPRINT}_dim_0", fingerprint(family))})
    groups.setdefault("constant_data", constants)

    tree = xr.DataTree.from_dict(groups)
    _add_free_variables(tree, prior, theta)
    return tree


def with_group_effects(fit: SampledFit, tree: xr.DataTree) -> xr.DataTree:
    """`tree` with draws of the effects that the sampler integrated out, unless they are many.

    Slopes in many groups are drawn in fewer draws, and so have a group of their own.
    """
    if not fit.family.groupings or fit.run.effects:
        return tree
    if fit.family.has_many_slopes:
        positions, _, drawn = fit.draw_source.with_effects(None, np.random.default_rng(0))
        tree = tree.copy()
        like = tree["posterior"].isel(draw=positions)
        tree[THINNED_EFFECTS] = _effects_dataset(fit.family, drawn, like)
        return tree
    level_count = sum(len(grouping.levels) for grouping in fit.family.groupings)
    if level_count * len(fit.uncertainty.theta) > _MOST_EFFECTS:
        return tree
    tree = tree.copy()
    posterior = tree["posterior"]
    effects = _effects_dataset(fit.family, fit.joint_draws.effects, like=posterior)
    tree["posterior"] = effects.assign(posterior.data_vars)
    return tree


def completed(fit: SampledFit, tree: xr.DataTree, rng: np.random.Generator) -> xr.DataTree:
    """`tree` with the pointwise log-likelihood, and with draws of the outcome and the prior."""
    family = fit.family
    prior = fit.model.prior
    tree = tree.copy()
    _add_log_likelihood(tree, fit)
    _add_predictive(tree, family, fit.uncertainty.theta, rng)
    if not (prior.flat.any() or fit.run.facts.is_extended):
        theta = draw_theta(prior, rng, _PRIOR_DRAWS, family.blocks)
        tree["prior"] = to_dataset(family.layout, family.layout.natural(theta)[None])
    return tree


def _groups_of_run(family: Family, prior: JointPrior, run: Run) -> dict[str, xr.Dataset]:
    """The draws and the sampler's statistics. Effects that fewer draws kept stand apart."""
    if run.tree is not None:
        return {name: node.to_dataset() for name, node in run.tree.children.items()}

    posterior = to_dataset(family.layout, run.natural)
    for block, values in zip(family.blocks.in_theta, run.coefficients, strict=True):
        variables = {name: (tuple(block.coordinates), values) for name in block.variable_names}
        posterior = posterior.merge(by_draw(variables, **block.coordinates))
    for block in prior.blocks:
        dimensions = tuple(block.coordinates)
        # A scale that all coefficients share has no dimension beyond chain and draw.
        variables = {
            name: (dimensions[: draws.ndim - 2], draws) for name, draws in run.scales.items()
        }
        posterior = posterior.merge(by_draw(variables, **block.coordinates))

    assert run.moved is not None
    groups = {"posterior": posterior, "sample_stats": by_draw({"accepted": ((), run.moved)})}
    if run.effects:
        effects = _effects_dataset(family, run.effects, like=posterior.isel(draw=run.with_effects))
        if len(run.with_effects) < posterior.sizes["draw"]:
            groups[THINNED_EFFECTS] = effects
        else:
            groups["posterior"] = posterior.merge(effects)
    return groups


def _effects_dataset(family: Family, effects: Effects, like: Any) -> xr.Dataset:
    """The effects as variables, at the chains and draws that `like` has."""
    coords = {key: np.asarray(like[key]) for key in SAMPLE}
    variables = {}
    for grouping, block in family.blocks.by_grouping.items():
        coords |= block.coordinates
        shape = (len(coords["chain"]), -1, block.level_count)
        for name, values in zip(block.variable_names, effects[grouping], strict=True):
            variables[name] = (tuple(block.coordinates), values.T.reshape(shape))
    return by_draw(variables, **coords)


def _like_posterior(
    tree: xr.DataTree, values: Array, name: str, dimension: str, labels: Any
) -> xr.Dataset:
    """A variable of `values` (draws of all chains x `labels`)."""
    coords = {key: np.asarray(tree["posterior"][key]) for key in SAMPLE}
    by_chain = values.reshape(len(coords["chain"]), -1, len(labels))
    return by_draw({name: ((dimension,), by_chain)}, **coords, **{dimension: labels})


def _add_free_variables(tree: xr.DataTree, prior: JointPrior, theta: Array) -> None:
    """Add what PyMC's model has free: partial correlations, and the terms of centred columns."""
    restated = prior.restated(theta[:, : prior.layout.size].copy())[0]
    shape = [tree["posterior"].sizes[key] for key in SAMPLE]
    for choice, values in zip(prior.choices, restated.T, strict=True):
        if choice.of_centred_columns:
            natural = choice.predictor.link.natural(values).reshape(shape)
            name = choice.predictor.variable + CENTRED
            tree["posterior"][name] = xr.DataArray(natural, dims=SAMPLE)
    for matrix in prior.lkj_matrices():
        name, dimension = partial_variable(matrix.covariance)
        shares = matrix.partial_shares(restated[:, matrix.positions])
        labels = [predictor.names[0] for predictor in matrix.covariance.correlations]
        tree["posterior"][name] = _like_posterior(tree, shares, name, dimension, labels)[name]


def _add_log_likelihood(tree: xr.DataTree, fit: SampledFit) -> None:
    """Add that of each row or level, on the scale of the outcome before its transform."""
    dimension, log_lik = _pointwise(fit, log_jacobians(fit.family))
    if log_lik.shape[1] < len(fit.uncertainty.theta):
        raise ValueError(
            "The groups' effects are too many to keep in every draw. Use loo() and check()."
        )
    labels = np.arange(len(log_lik))
    tree["log_likelihood"] = _like_posterior(tree, log_lik.T, "y", dimension, labels)


def _pointwise(fit: SampledFit, jacobians: Array) -> tuple[str, Array]:
    """What is usually left out, and the log-likelihood of each one (units x draws)."""
    family = fit.family
    unit = loo.usual_unit(family)
    if is_row_given_others(family, unit):
        return "row", rows_given_others(fit) + jacobians[:, None]
    likelihood, points = unit_likelihood(fit, unit)
    dimension, units = loo.units(likelihood)
    refuse_oversize(2 * len(units), len(points), "Use loo(), check() and simulate(draws=).")
    pointwise = np.empty((len(likelihood.weights), len(points)))
    for span, values in likelihood.pointwise(points):
        pointwise[span] = values
    if likelihood.units is not None:
        jacobians = np.bincount(likelihood.units, family.sample.weights * jacobians)
    return dimension, (pointwise + jacobians[:, None])[units]


def _add_predictive(
    tree: xr.DataTree, family: Family, theta: Array, rng: np.random.Generator
) -> None:
    """Add replicates of the outcome, where ArviZ can read them.

    It takes rows for independent, and NaN for misfit. So groups and brackets get no draws, and
    where outcomes are missing, `y_seen` holds the others, drawn given that they were seen.
    """
    if "posterior_predictive" in tree.children:
        del tree["posterior_predictive"]
    if family.groupings or family.has_tied_errors or family.observed.brackets:
        return
    repeats = np.round(family.sample.weights).astype(int)
    is_all_seen = not family.is_partial and family.observed.seen.all()
    if is_all_seen:
        name = "y"
        dimension = "row"
    else:
        name = "y_seen"
        dimension = "seen_row"
        repeats = np.where(informing_rows(family), repeats, 0)
    rows = np.repeat(np.arange(len(repeats)), repeats)
    labels = np.arange(len(rows))
    replicates = replicate(family, theta, rng, informing=not is_all_seen)[:, rows]
    tree["posterior_predictive"] = _like_posterior(tree, replicates, name, dimension, labels)
    observed = {name: (dimension, family.observed.value[rows])}
    tree["observed_data"] = xr.Dataset(observed, {dimension: labels})
