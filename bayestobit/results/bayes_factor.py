"""The Bayes factor for a coefficient's prior against its being zero."""

import numpy as np

from bayestobit.diagnostics import evidence
from bayestobit.numerics.seeds import generator
from bayestobit.results.assumptions import require_independent_rows, require_known_priors
from bayestobit.results.protocols import SampledFit


def bayes_factor(fit: SampledFit, parameter: str) -> float:
    """The ratio of the evidence of `fit` to that of a refit whose prior pins `parameter` at 0."""
    require_known_priors(fit, "bayes_factor()")
    require_independent_rows(fit, "Bayes factor")
    prior = fit.model.prior
    if prior.blocks:
        raise ValueError("A Bayes factor needs a prior for each slope by itself, not a Horseshoe.")

    names = fit.family.layout.names
    pinned = {
        names[position]: evidence.as_good_as_zero(fit.uncertainty.theta[:, position])
        for position in evidence.tested_parameters(prior, parameter)
    }
    null_fit = fit.refitted(prior.replacing(pinned))
    rng = generator(0)
    log_factor = _log_evidence(fit, rng) - _log_evidence(null_fit, rng)
    with np.errstate(over="ignore"):
        return float(np.exp(log_factor))


def _log_evidence(fit: SampledFit, rng: np.random.Generator) -> float:
    layout = fit.family.layout
    points = layout.points(fit.uncertainty.theta)[:, : layout.size]
    return evidence.log_evidence(fit.family, fit.model.prior, points, rng)
