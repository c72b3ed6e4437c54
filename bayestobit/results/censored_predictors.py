"""Copies of the data in which censored predictors are filled in, together with the outcome."""

import math

import numpy as np
import pandas as pd

from bayestobit.arguments import refuse_oversize
from bayestobit.data.units import LeftSide
from bayestobit.families.responses import LatentResponse
from bayestobit.results.protocols import Fit


def impute_with_predictors(fit: Fit, count: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    """A 0/1 outcome stays as it is, and so do brackets."""
    family = fit.family
    sample = family.sample
    equations = family.censored_predictors
    assert equations and family.latent
    refuse_oversize(len(sample) * len(sample.source.names), count, "Pass a smaller draws=.")
    responses: list[LatentResponse] = list(equations.responses)
    observed = family.observed
    if sample.formulas["formula"].outcome and not (observed.is_binary or observed.exact.all()):
        responses.append(family.latent)

    chains = fit.draw_source.parameters(rng).chains
    theta = fit.draw_source.with_effects(math.ceil(count / chains), rng).theta[:count]
    latent = equations.joint.draw_latent(family.equations.at_rows(theta), rng)
    copies = [sample.source_rows() for _ in theta]
    for response in responses:
        censored = np.flatnonzero(~response.observed.exact)
        left_side = LeftSide(sample, censored, response.names.formula)
        for copy, values in zip(copies, latent[response.names.key].T, strict=True):
            column = sample.numbers(left_side.name).copy()
            column[censored] = left_side.inverse(values[censored])
            copy[left_side.name] = column
    return copies
