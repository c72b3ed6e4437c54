"""Likelihood-ratio tests, whose two maxima always rest on the same approximation, if on any."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestobit.diagnostics.outcome_of_test import ChiSquare, chi_square
from bayestobit.estimation.correction import concluded
from bayestobit.estimation.mle import maximum
from bayestobit.families.family import Family
from bayestobit.families.marginal import likelihood_integrating
from bayestobit.families.nesting import boundary_count
from bayestobit.numerics.autodiff import Array

_ROUNDING = 1e-5  # of a maximised log-likelihood
_INTEGRATION = 1e-2  # the same, at worst, by quadrature
_SIMULATION = 0.5  # and by importance sampling


class Maximised(NamedTuple):
    """A family's highest log-likelihood, with the `fixed` parameters held at `start`."""

    family: Family
    loglik: float
    is_approximate: bool = False
    fixed: Array | None = None
    start: Array | None = None

    def by_laplace(self) -> float:
        """The same by Laplace's method alone."""
        family = self.family
        if self.is_approximate or not (family.blocks):
            return self.loglik
        plain = family.changed(
            likelihood=likelihood_integrating(
                family, family.equations, family.blocks, by_laplace=True
            )
        )
        return maximum(plain, self.fixed, self.start).modes[0].value


def restricted(family: Family, fixed: Array, start: Array) -> Maximised:
    landscape = maximum(family, fixed, start)
    best = concluded(landscape.likelihood, landscape.modes[0], fixed)
    return Maximised(family, best.optimum.value, best.is_approximate, fixed, start)


def likelihood_ratio(
    null: str, small: Maximised, large: Maximised, df: int, boundaries: int = 0
) -> ChiSquare:
    is_approximate = small.is_approximate or large.is_approximate
    gain = (
        large.by_laplace() - small.by_laplace() if is_approximate else large.loglik - small.loglik
    )
    if gain < -(_SIMULATION if large.family.likelihood.approximation else _INTEGRATION):
        raise ValueError(
            f"The larger model's log-likelihood is lower by {-gain:.3g}, so its fit is not at the "
            "maximum, or is held at a boundary. Compare the two by fit().loo() instead."
        )
    statistic = 2 * gain if gain > _ROUNDING * bool(boundaries) else 0.0
    test = chi_square(f"Likelihood-ratio test {null}", statistic, df, boundaries)
    if not is_approximate:
        return test
    notes = filter(None, (test.note, "both maxima by Laplace's method, uncorrected"))
    return replace(test, note="; ".join(notes))


def between(first: Maximised, second: Maximised) -> ChiSquare:
    """The test of two families, of which one is nested in the other."""
    small, large = sorted([first, second], key=lambda fit: fit.family.layout.size)
    if aspect := small.family.differs_from(large.family):
        raise ValueError(
            f"The two fits have different {aspect}, so their likelihoods do not compare. Build "
            "both on the same rows, in the same order; drop rows with missing values first."
        )
    boundaries = boundary_count(small.family, large.family)
    df = large.family.layout.size - small.family.layout.size
    if not df:
        raise ValueError("The two models are the same. Pass one that has fewer terms.")
    return likelihood_ratio("against the nested model", small, large, df, boundaries)


def slopes(family: Family) -> Array:
    """The parameters that the intercept-only model sets to zero."""
    mask = np.zeros(family.layout.size, dtype=bool)
    for key, design in family.layout.designs.items():
        if key not in family.kept_under_null:
            mask[family.layout.slices[key]][int(design.has_intercept) :] = True
    if not mask.any():
        raise ValueError("This model has no slopes to test: it is the intercept-only model.")
    return mask


def against_intercepts(fit: Maximised) -> ChiSquare:
    """The null keeps the groups. It has no curves, whose SDs are then at their boundary."""
    family, layout = fit.family, fit.family.layout
    curves = [
        p
        for block in family.blocks.in_theta
        if block.keys[0] not in family.kept_under_null
        for p in block.hyperparameters
    ]
    flat, zero = layout.mask(lambda p: p in curves), slopes(family)
    start = np.select([zero, flat], [0.0, layout.bounds[0]], layout.start)
    for predictor, at in layout:
        if predictor.role == "dispersion":
            start[at] = predictor.centre  # the spread of the outcome, where no term explains it
    try:
        null = restricted(family, zero | flat, start)
    except ValueError:
        raise ValueError(
            "The intercept-only model has no finite maximum on these data. Use wald_test(), or "
            "pass a nested result that keeps some terms."
        ) from None
    df = int((zero | flat).sum())
    return likelihood_ratio("against the intercept-only model", null, fit, df, len(curves))


def against_independence(fit: Maximised) -> ChiSquare:
    """The test that every correlation between equations is zero."""
    layout = fit.family.layout
    fixed = layout.mask(lambda p: p.role == "rho")
    null = restricted(fit.family, fixed, np.where(fixed, 0.0, layout.start))
    words = f"of {' = '.join(np.array(layout.names)[fixed])} = 0"
    return likelihood_ratio(words, null, fit, int(fixed.sum()))
