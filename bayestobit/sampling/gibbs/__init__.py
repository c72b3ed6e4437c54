"""A Gibbs sampler over blocks. Its moves need a likelihood that is normal in the coefficients.

With normal errors, drawing the censored outcomes makes it so (`augmentation`). Any other likelihood
has a Gaussian approximation, whose moves a Metropolis step corrects (`approximation`).
"""

from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.gibbs.domain import can_approximate, can_augment
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def applies(target: Target) -> bool:
    return can_augment(target) or can_approximate(target)


def sample(target: Target, request: Request) -> Run | None:
    from bayestobit.sampling.gibbs.approximation import ApproximatedChains  # which loads Numba
    from bayestobit.sampling.gibbs.augmentation import AugmentedChains

    chains = AugmentedChains if can_augment(target) else ApproximatedChains
    return run_until_converged(target.family, chains(target, request), request)
