"""Which posteriors the Gibbs sampler can draw, and the blocks that it sees in their priors."""

import numpy as np

from bayestobit.blocks.assembly import t_priors_block
from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.repeated_rows import repeated_rows
from bayestobit.priors.choices import WIDTH, Choice
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.target import Target


def _as_student(choice: Choice) -> tuple[float, float, float, bool] | None:
    """A coefficient's t prior: its degrees of freedom, centre and scale, and if it is halved."""
    prior = choice.prior
    if not (choice.predictor.design and prior and prior.density and prior.density.as_student):
        return None
    return *prior.density.as_student(*prior.arguments), bool(np.isfinite(prior.support[0]))


def t_priors(prior: JointPrior) -> list[int]:
    """The positions of the coefficients that have one."""
    return [position for position, choice in enumerate(prior.choices) if _as_student(choice)]


def scale_mixtures(prior: JointPrior) -> Blocks:
    """The blocks that give coefficients a normal prior with a scale of their own."""
    positions = t_priors(prior)
    if not positions:
        return prior.blocks
    choices = [prior.choices[position] for position in positions]
    laws = np.array([_as_student(choice) for choice in choices], dtype=float)
    means, sds = np.array([prior.defaults.priors[choice.name].arguments for choice in choices]).T
    sizes = np.abs(means - laws[:, 1]) + sds / WIDTH
    return Blocks([*prior.blocks, t_priors_block(np.array(positions), laws, sizes)])


def _is_normal_given_scale(choice: Choice) -> bool:
    prior = choice.prior
    return (
        prior is None
        or prior.name == "Normal"
        or prior.is_hierarchical
        or bool(_as_student(choice))
    )


def can_augment(target: Target) -> bool:
    """One equation with normal errors, and coefficients that are normal given their scales."""
    family = target.family
    prior = target.prior
    latent = family.latent
    if target.design or not (prior.is_fast and family.is_generative and latent):
        return False
    if latent.errors != "normal" or latent.is_truncated or len(family.layout.designs) > 1:
        return False
    coefficients = (choice for choice in prior.choices if choice.predictor.design)
    has_whole_weights = repeated_rows(family.sample.weights) is not None
    return has_whole_weights and all(map(_is_normal_given_scale, coefficients))


def can_approximate(target: Target) -> bool:
    """Any likelihood without random terms, under priors that have local scales."""
    family = target.family
    prior = target.prior
    if target.design or family.blocks or not prior.is_fast:
        return False
    blocks = scale_mixtures(prior)
    # The typical log sigma must be one coordinate, which a move can then leave as it is.
    scales = (family.layout.predictors[key] for block in blocks for key in block.reads)
    return bool(blocks) and all(not scale.design or scale.design.has_intercept for scale in scales)
