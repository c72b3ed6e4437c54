"""The whole model in PyMC: parameters, designs, the location and the outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.pymc_forms import Context
from bayestobit.data.grouping import Grouping
from bayestobit.data.limits import RowLimits
from bayestobit.families.dependence import Places
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.correlated import add_correlated_outcome
from bayestobit.pymc.correlations import add_lkj_correlations, keep_possible
from bayestobit.pymc.idata import FINGERPRINT, fingerprint, partial_variable
from bayestobit.pymc.outcome import add_outcome, add_unseen_outcome
from bayestobit.pymc.priors import add_parameter

_TO_LINK = {
    "dispersion": pt.log,
    "sigma_group": pt.log,
    "correlation": pt.arctanh,
    "rho": pt.arctanh,
    "persistence": lambda x: -pt.log(-pt.log(x)),
    "nu": lambda x: pt.log(x - 1),
}


class OtherRows(NamedTuple):
    """Rows to predict, in place of the fitted ones."""

    matrices: dict[str, Array]
    limits: RowLimits
    levels: dict[Grouping, Array]  # codes that tell which rows share one
    places: Places | None  # where errors are correlated


def _adjusted(locations: list[Any], adjust: Callable[[Any], Any]) -> list[Any]:
    """Two regimes' locations are adjusted in one call, as 2 x rows."""
    given = locations[0] if len(locations) == 1 else pt.stack(locations)
    returned = adjust(given)
    if getattr(returned, "ndim", None) != given.ndim:
        raise ValueError("adjust= must return the new location, as in lambda mu: mu + term.")
    added = pt.specify_shape(returned, given.shape)
    return [added] if len(locations) == 1 else [added[i] for i in range(len(locations))]


def build(
    family: Family,
    prior: JointPrior,
    mode: Optimum,
    adjust: Callable[[Any], Any] | None = None,
    other: OtherRows | None = None,
    handles: bool = True,
) -> tuple[pm.Model, dict[str, Any]]:
    """The model, and its parameters' values at the `mode`.

    `handles` are the data containers and the named location, which a plain run need not store.
    """
    matrices = other.matrices if other else family.equations.matrices
    rows = np.arange(len(matrices[family.locations[0]]))
    with pm.Model(coords={"row": rows}, model=None) as model:
        pm.Data(FINGERPRINT, fingerprint(family, adjust is not None, other is not None))
        variables, starts = _add_parameters(prior, mode)
        p = _fixed_predictors(family, variables, matrices, handles)
        context = _context(family, prior, variables, matrices, is_fitted=other is None)
        effects = _add_blocks(family, context, p)
        _finish_locations(family, p, adjust, handles)
        if other:
            add_unseen_outcome(family, p, other.limits, other.levels, other.places)
        elif family.dependence:
            add_correlated_outcome(family, p, effects)
        else:
            add_outcome(family, family.pymc_predictors(p), effects)
    return model, starts


def _add_blocks(family: Family, context: Context, p: dict[str, Any]) -> list[tuple[str, Any]]:
    """Add to `p` what the blocks give any row. Returns what they give the fitted levels only."""
    effects: list[tuple[str, Any]] = []
    for block in family.blocks:
        form = block.in_pymc(context)
        for key, addend in form.addends:
            p[key] += addend
        p.update(form.loadings)
        effects += form.effects
    return effects


def _finish_locations(
    family: Family, p: dict[str, Any], adjust: Callable[[Any], Any] | None, handles: bool
) -> None:
    """Adjust and name the outcome's locations in `p`."""
    locations = [p[key] for key in family.locations]
    if adjust:
        locations = _adjusted(locations, adjust)
    for key, location in zip(family.locations, locations, strict=True):
        if handles:
            name = family.layout.predictors[key].prefixed("mu")
            location = pm.Deterministic(name, location, dims="row")
        p[key] = location


def _add_parameters(prior: JointPrior, mode: Optimum) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each predictor's variable by its key, and each variable's start by its name."""
    layout = prior.layout
    prior_sds = {block: block.prior_sds_in_pymc() for block in prior.blocks}
    read_by_blocks = {key for block in prior.blocks for key in block.reads}
    variables: dict[str, Any] = {}
    starts = {}
    stated, _ = prior.restated(layout.theta(mode.point)[None])
    for matrix in prior.lkj_matrices():
        variables |= add_lkj_correlations(
            matrix, prior.choices[matrix.positions[0]].of_centred_columns
        )
        name, _ = partial_variable(matrix.covariance)
        (starts[name],) = matrix.partial_shares(stated[:, matrix.positions])
    in_lkj = set(variables)
    # What a hierarchical prior reads must exist before the slopes that it covers.
    ordered = sorted(layout.predictors.values(), key=lambda p: p.key not in read_by_blocks)
    for predictor in ordered:
        if predictor.key in in_lkj:
            continue
        sds = pt.ones(layout.size)
        for block, sds_given in prior_sds.items():
            sds = sds[block.covered].set(sds_given(variables))
        variable, start = add_parameter(prior, predictor, mode, sds)
        variables[predictor.key] = variable
        starts[variable.name] = start
    for covariance, _ in layout.restated:
        if covariance.size > 2 and covariance.correlations[0].key not in in_lkj:
            keep_possible(covariance, variables)
    return variables, starts


def _fixed_predictors(
    family: Family, variables: dict[str, Any], matrices: dict[str, Array], handles: bool
) -> dict[str, Any]:
    """On their link scales, with offsets and without blocks."""
    equations = family.equations
    p = {}
    for key, predictor in family.layout.predictors.items():
        if not predictor.design:
            p[key] = _TO_LINK[predictor.role](variables[key])
            continue
        design: Any = matrices[key]
        if handles:
            design = pm.Data(
                predictor.prefixed("design"), design, dims=("row", predictor.dimension)
            )
        p[key] = design @ variables[key]
        p |= {name: variables[key][column] for name, column in predictor.exposed.items()}
    for name in equations.offsets:
        p[equations.added[name]] += matrices[name].sum(axis=1)
    return p | {name: pt.as_tensor(matrices[name][:, 0]) for name in equations.data}


def _context(
    family: Family,
    prior: JointPrior,
    variables: dict[str, Any],
    matrices: dict[str, Array],
    is_fitted: bool,
) -> Context:
    layout = family.layout
    residuals = None
    if "location" in layout.designs:
        start = layout.theta(layout.start)[layout.slices["location"]]
        fitted = layout.designs["location"].matrix @ start
        residuals = np.clip(fitted, *family.responses["location"].observed.ends) - fitted
    centred = {choice.predictor.key for choice in prior.choices if choice.of_centred_columns}
    exact_rows = int(np.isfinite(family.observed.value).sum())
    return Context(variables, matrices, is_fitted, centred, residuals, exact_rows)
