"""The whole model in PyMC: parameters, designs, the location and the outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.data.limits import RowLimits
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.effects import add_factor, add_horseshoe, add_smooth
from bayestobit.pymc.idata import FINGERPRINT, fingerprint, row_variable, variable_of
from bayestobit.pymc.outcome import add_outcome, add_unseen_outcome
from bayestobit.pymc.priors import add_parameter

_TO_LINK = {
    "dispersion": pt.log,
    "sigma_group": pt.log,
    "correlation": pt.arctanh,
    "rho": pt.arctanh,
    "nu": lambda x: pt.log(x - 1),
}


class OtherRows(NamedTuple):
    matrices: dict[str, Array]
    limits: RowLimits
    levels: list[Array]  # for each factor, codes that tell which rows share one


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
    layout, starts, p = family.layout, dict[str, Any](), dict[str, Any]()
    matrices = other.matrices if other else layout.matrices
    rows = np.arange(len(matrices[family.locations[0]]))
    with pm.Model(coords={"row": rows}, model=None) as model:
        pm.Data(FINGERPRINT, fingerprint(family, adjust is not None, other is not None))
        variables: dict[str, Any] = {}
        sds = add_horseshoe(prior.shrinkage, layout) if prior.shrinkage else None
        first = [noise.key for noise in prior.shrinkage.noises] if prior.shrinkage else []
        for predictor in sorted(layout.predictors.values(), key=lambda p: p.key not in first):
            dimension, key = variable_of(predictor)[1], predictor.key
            variable, start = add_parameter(prior, predictor, mode, sds and sds(variables))
            variables[key], starts[variable.name] = variable, start
            if not dimension:
                p[key] = _TO_LINK[predictor.role](variable)
            elif handles:
                container = row_variable(predictor, "design")
                p[key] = pm.Data(container, matrices[key], dims=("row", dimension)) @ variable
            else:
                p[key] = matrices[key] @ variable
        for name in layout.offsets:
            p[layout.added[name]] += matrices[name].sum(axis=1)
        p |= {name: pt.as_tensor(matrices[name][:, 0]) for name in layout.data}
        for smooth in layout.smooths:
            p[smooth.key] += matrices[smooth.name] @ add_smooth(smooth, variables)
        locations = [p[key] for key in family.locations]
        locations = _adjusted(locations, adjust) if adjust else locations
        for key, mu in zip(family.locations, locations, strict=True) if handles else ():
            p[key] = pm.Deterministic(row_variable(layout.predictors[key], "mu"), mu, dims="row")
        effects: list[tuple[str, Any]] = []
        for factor in family.factors:
            loadings, added = add_factor(family, prior, factor, variables, matrices, not other)
            p, effects = p | loadings, effects + added
        if other:
            add_unseen_outcome(family, p, other.limits, other.levels)
        else:
            add_outcome(family, family.pymc_predictors(p), effects)
    return model, starts
