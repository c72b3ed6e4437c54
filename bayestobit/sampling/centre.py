"""Roughly where a posterior lies and how wide it is, by whichever means suits the model."""

import numpy as np

from bayestobit.numerics.newton import Optimum
from bayestobit.sampling.correlated import rough_optimum
from bayestobit.sampling.target import Target


def rough_mode(target: Target) -> Optimum:
    family = target.family
    prior = target.prior
    if target.is_marginal:
        return target.landscape.modes[0]
    if family.dependence:
        return rough_optimum(target)
    if family.is_multilevel:
        from bayestobit.sampling.latent.modes import highest_modes  # which loads Numba

        return highest_modes(family, prior, np.random.default_rng(0)).optimum()
    # A hierarchical prior has no mode, and may cover more columns than there are rows.
    point = prior.feasible(family.layout.start)
    _, _, hessian = family.likelihood.derivatives(point)
    return Optimum(point, 0.0, np.diag(np.abs(np.diag(hessian)) + 1e-12), True)
