"""How much a posterior depends on its prior, by power-scaling (Kallioinen and others, 2024)."""

from functools import partial

import numpy as np
import pandas as pd

from bayestobit.diagnostics import loo, sensitivity
from bayestobit.likelihood.subsampled import total_at_draws
from bayestobit.notices import ConvergenceWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.results.assumptions import require_known_priors
from bayestobit.results.leaving_out import unit_likelihood
from bayestobit.results.protocols import SampledFit
from bayestobit.sampling.independence.adjusted import adjusted_likelihood


def prior_sensitivity(fit: SampledFit) -> pd.DataFrame:
    """A row for each parameter and each default effect."""
    require_known_priors(fit, "prior_sensitivity()")
    labels, values = _parameters_and_effects(fit)
    log_priors = _log_priors(fit)
    log_likelihood = _log_likelihood(fit)

    run = fit.run
    if run.effects and len(log_likelihood) < len(log_priors):
        # A likelihood given the groups' effects is known only in the draws that kept them.
        _, chain_length = run.shape
        has_effects = np.isin(np.arange(len(log_priors)) % chain_length, run.with_effects)
        values = values[:, has_effects]
        log_priors = log_priors[has_effects]

    in_conflict = partial(sensitivity.priors_in_conflict, fit.family, fit.model.prior)
    return sensitivity.power_scaling(labels, values, log_priors, log_likelihood, in_conflict)


def warn_if_unreliable(table: pd.DataFrame, notes: list[str]) -> None:
    if (table["diagnosis"] == sensitivity.UNRELIABLE).any():
        message = "The prior's sensitivity cannot be found by reweighting. Use prior_study()."
        notify(notes, ConvergenceWarning, message)


def _parameters_and_effects(fit: SampledFit) -> tuple[list[str], Array]:
    """Their labels, and their values (quantities x draws)."""
    names, values = fit.parameter_values()
    if not fit.family.sample.variables:
        return list(names), values
    effects = fit.average_effects
    effect_labels = [":".join(key) for key in effects.index]
    return [*names, *effect_labels], np.vstack([values, effects.values])


def _log_priors(fit: SampledFit) -> Array:
    """Draws x parameters. In a hierarchy, only the prior at its top is scaled."""
    prior = fit.model.prior
    log_priors = prior.against_flat(fit.uncertainty.theta)
    scalars = {name: draws.ravel() for name, draws in fit.run.scales.items() if draws.ndim == 2}
    for block in prior.blocks:
        log_priors[:, block.covered[0]] = block.log_hyperprior(scalars)
    return log_priors


def _log_likelihood(fit: SampledFit) -> Array:
    """In each draw, that of all rows, adjusted as it was for sampling."""
    family = fit.family
    if fit.design.cov not in ("observed", "pearson"):
        points = family.layout.points(fit.uncertainty.theta)
        return adjusted_likelihood(family, fit.model.prior, fit.design).total(points)
    has_effects = bool(fit.run.effects) or not family.has_many_slopes
    is_given_effects = family.is_multilevel and has_effects
    unit = "row" if is_given_effects else loo.usual_unit(family)
    likelihood, points = unit_likelihood(fit, unit, for_means=True)
    if fit.settings.exact or is_given_effects:
        return likelihood.total(points)
    return total_at_draws(likelihood, points)
