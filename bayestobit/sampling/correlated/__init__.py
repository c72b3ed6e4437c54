"""A Gibbs sampler for correlated errors, by data augmentation (Chib and Greenberg, 1998).

A *cell* is an entry, or a missing value that is drawn like a censored one without limits. Arrays
are values x chains, unless they are said to be in rows.
"""

import numpy as np

from bayestobit.numerics.newton import Optimum
from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def sample(target: Target, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    from bayestobit.sampling.correlated.chains import Chains  # which loads Numba

    return run_until_converged(target.family, Chains(target, request), request)


@np.errstate(all="ignore")
def rough_optimum(target: Target) -> Optimum:
    """The centre and the spread of a short run."""
    from bayestobit.sampling.correlated.chains import Chains

    return Chains(target, Request(4, 1, np.random.default_rng(0))).optimum()
