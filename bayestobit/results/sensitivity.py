"""How much a posterior depends on its prior, by power-scaling (Kallioinen and others, 2024)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.diagnostics import loo, sensitivity
from bayestobit.likelihood.correlated.likelihood import TooManyTied
from bayestobit.likelihood.subsampled import total_at_draws
from bayestobit.notices import ConvergenceWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.results.assumptions import require_known_priors
from bayestobit.results.leaving_out import unit_likelihood
from bayestobit.results.protocols import SampledFit
from bayestobit.sampling.independence.adjusted import adjusted_likelihood

_FEWER_DRAWS = 1000  # at which a likelihood on lattices is evaluated


class LogDensities(NamedTuple):
    """What power-scaling reweights a posterior's draws by; see `PowerScaling`."""

    priors: Array
    is_default: Array
    likelihood: Array
    in_conflict: Callable[[], Array]

    @staticmethod
    def of(fit: SampledFit) -> "LogDensities":
        require_known_priors(fit, "prior_sensitivity()")
        prior = fit.model.prior
        in_conflict = partial(sensitivity.priors_in_conflict, fit.family, prior)
        return LogDensities(_log_priors(fit), prior.is_default, _log_likelihood(fit), in_conflict)

    def scaling(self, draws: Array | slice = slice(None)) -> sensitivity.PowerScaling:
        return sensitivity.PowerScaling(
            self.priors[draws], self.is_default, self.likelihood[draws], self.in_conflict
        )


def of_fit(fit: SampledFit, densities: LogDensities) -> pd.DataFrame:
    """A row for each parameter and each default effect."""
    labels, values = _parameters_and_effects(fit)
    scaling = densities.scaling()
    return scaling.table(scaling.measures(values), pd.Index(labels, name="quantity"))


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
    """That of all rows, adjusted as it was for sampling. It is NaN in draws that are left out."""
    family = fit.family
    theta = fit.uncertainty.theta
    if fit.design.cov not in ("observed", "pearson"):
        points = family.layout.points(theta)
        return adjusted_likelihood(family, fit.model.prior, fit.design).total(points)
    has_effects = bool(fit.run.effects) or not family.has_many_slopes
    is_given_effects = family.is_multilevel and has_effects
    unit = "row" if is_given_effects else loo.usual_unit(family)
    values = np.full(len(theta), np.nan)
    try:
        likelihood, points = unit_likelihood(fit, unit, for_means=True)
    except TooManyTied:
        return values

    draws = np.arange(len(theta))
    if len(points) < len(theta):  # only some draws kept the groups' effects
        draws = draws[np.isin(draws % fit.run.shape[1], fit.run.with_effects)]
    if fit.settings.exact or (is_given_effects and not family.dependence):
        values[draws] = likelihood.total(points)
    else:
        stride = max(len(points) // _FEWER_DRAWS, 1) if family.dependence else 1
        values[draws[::stride]] = total_at_draws(likelihood, points[::stride])
    return values
