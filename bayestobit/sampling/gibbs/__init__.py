"""A Gibbs sampler over blocks."""

from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def applies(target: Target) -> bool:
    return False


def sample(target: Target, request: Request) -> Run | None:
    return None
