"""Metropolis-Hastings steps in the hyperparameters, and Hamiltonian steps in the latent field."""

from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def sample(target: Target, request: Request) -> Run | None:
    from bayestobit.sampling.latent.chains import Chains  # which loads Numba

    return run_until_converged(target.family, Chains(target, request), request)
