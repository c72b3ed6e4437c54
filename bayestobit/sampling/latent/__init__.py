"""Metropolis-Hastings steps in the hyperparameters, and Hamiltonian steps in the latent field.

Throughout, x is the latent field of all coefficients and effects, and h holds the hyperparameters:
the parameters that have no design, such as log sigma and the groups' log SDs. Given h, a Gaussian
approximation of x has the mean m and the precision L L'. The chains move in h and z = L'(x - m),
which hardly depend on each other. Arrays are entries x chains, unless they are said to be in rows.
"""

from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def sample(target: Target, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    from bayestobit.sampling.latent.chains import Chains  # which loads Numba

    return run_until_converged(target.family, Chains(target, request), request)
