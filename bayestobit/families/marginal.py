"""A family's likelihood, with its blocks integrated out."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.marginal.choose import marginal_likelihood
from bayestobit.likelihood.reweighted import WeightedUnits

if TYPE_CHECKING:
    from bayestobit.families.family import Family


def likelihood_of(family: Family) -> MarginalLikelihood:
    """With all blocks integrated out, and a survey's weights on the units that this leaves."""
    if family.groupings and family.equations.known:
        raise ValueError(
            "Groups cannot be integrated out of a model that adjust= has extended. Use "
            'loo(leave_out="row"), and group_effects().'
        )
    likelihood = likelihood_integrating(family, family.equations, family.blocks)
    if family.sample.survey and family.blocks:
        return WeightedUnits(likelihood, family.sample.weights)
    return likelihood


def likelihood_integrating(
    family: Family, equations: Equations, blocks: Blocks, by_laplace: bool = False
) -> MarginalLikelihood:
    """With only these `blocks` integrated out. It gives no group a sampling weight."""
    outcome = family.responses.get("location")
    log_jacobian = outcome.log_jacobian if outcome else None
    weights = family.sample.weights
    if family.sample.survey and family.groupings:
        weights = np.ones(len(weights))
    return marginal_likelihood(
        equations, blocks, family.terms, weights, log_jacobian, by_laplace=by_laplace
    )
