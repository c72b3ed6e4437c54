"""Marginal likelihoods, by bridge sampling (Meng and Wong, 1996)."""

import numpy as np
from scipy import linalg, special

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.choices import covered
from bayestobit.priors.joint import JointPrior
from bayestobit.priors.prior import Prior
from bayestobit.sampling.independence.mixture import Mixture

_PROPOSALS = 4000  # draws of the proposal, and about the most that are taken of the posterior
_ITERATIONS = 50  # towards the bridge's fixed point


def tested_parameters(prior: JointPrior, key: str) -> list[int]:
    """The coefficients that `key` names. Each must have a proper prior that the user chose."""
    tested = [i for i, is_named in enumerate(covered(prior.layout, [key])) if is_named]
    for i in tested:
        choice = prior.choices[i]
        if not choice.predictor.design:
            raise ValueError(f"{choice.name} is no coefficient. A Bayes factor tests those.")
        if not choice.by_user or prior.flat[i]:
            raise ValueError(
                f"A Bayes factor shrinks without limit as the prior widens, so {choice.name} needs "
                f"a proper prior that you chose: priors={{{key!r}: bt.Prior(...)}}."
            )
    return tested


def as_good_as_zero(draws: Array) -> Prior:
    """A prior so narrow that the likelihood does not change across it."""
    width = 0.01 * draws.std() / (3 + abs(draws.mean()) / draws.std())
    return Prior("Normal", sigma=width)


def log_evidence(
    family: Family, prior: JointPrior, points: Array, rng: np.random.Generator
) -> float:
    """Up to a constant of the family, given draws of the posterior."""
    likelihood = family.likelihood.accurate_at(points)
    # The proposal is fitted to one half of the draws, whitened. The bridge takes the other half.
    training, held_out = np.array_split(points, 2)
    centre = training.mean(axis=0)
    root = np.linalg.qr((training - centre) / len(training) ** 0.5, "r").T
    training = linalg.solve_triangular(root, (training - centre).T, lower=True).T
    held_out = linalg.solve_triangular(root, (held_out - centre).T, lower=True).T
    size = len(root)
    student = Mixture.of(np.ones(1), np.zeros((1, size)), np.eye(size)[None], df=10.0)
    proposal = student.refitted(training, np.ones(len(training)), rng)

    @np.errstate(all="ignore")
    def log_ratios(standard: Array) -> Array:
        at = centre + standard @ root.T
        target = np.nan_to_num(likelihood.total(at) + prior.log_density(at), nan=-np.inf)
        return target + np.linalg.slogdet(root)[1] - proposal.log_density(standard)

    at_posterior = log_ratios(held_out[:: max(len(held_out) // _PROPOSALS, 1)])
    at_proposal = log_ratios(proposal.draw(rng, _PROPOSALS))
    estimate = float(np.median(at_posterior))
    for _ in range(_ITERATIONS):
        numerator = special.expit(at_proposal - estimate).mean()
        denominator = special.expit(estimate - at_posterior).mean()
        estimate += float(np.log(numerator / denominator))
    return estimate
