"""Likelihood-ratio tests, whose two maxima always rest on the same approximation, if on any."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictor
from bayestobit.diagnostics.outcome_of_test import ChiSquare, chi_square
from bayestobit.estimation.mle import maximise, uncorrected_modes
from bayestobit.families.family import Family
from bayestobit.families.nesting import boundary_count
from bayestobit.numerics.autodiff import Array

# How far a maximised log-likelihood may be off, at worst.
_ROUNDING_ERROR = 1e-5
_QUADRATURE_ERROR = 1e-2
_IMPORTANCE_SAMPLING_ERROR = 0.5

_INTERCEPT_ONLY = "This model has no slopes to test: it is the intercept-only model."


class Maximised(NamedTuple):
    """A family's highest log-likelihood, with the `fixed` parameters held at `start`."""

    family: Family
    loglik: float
    is_approximate: bool = False
    fixed: Array | None = None
    start: Array | None = None

    def by_laplace(self) -> float:
        """The maximum by Laplace's method, without its correction."""
        family = self.family
        if self.is_approximate or not family.blocks:
            return self.loglik
        likelihood = family.integrating(family.equations, family.blocks, by_laplace=True)
        landscape = uncorrected_modes(family.changed(likelihood=likelihood), self.fixed, self.start)
        return landscape.modes[0].value


def restricted(family: Family, fixed: Array, start: Array) -> Maximised:
    best = maximise(family, fixed=fixed, start=start)
    return Maximised(family, best.optimum.value, best.is_approximate, fixed, start)


def likelihood_ratio(
    null: str, small: Maximised, large: Maximised, df: int, boundaries: int = 0
) -> ChiSquare:
    """The test of `df` restrictions, of which `boundaries` are at the edge of their range."""
    is_approximate = small.is_approximate or large.is_approximate
    if is_approximate:
        gain = large.by_laplace() - small.by_laplace()
    else:
        gain = large.loglik - small.loglik
    is_simulated = large.family.likelihood.approximation
    allowed_loss = _IMPORTANCE_SAMPLING_ERROR if is_simulated else _QUADRATURE_ERROR
    if gain < -allowed_loss:
        raise ValueError(
            f"The larger model's log-likelihood is lower by {-gain:.3g}, so its fit is not at the "
            "maximum, or is held at a boundary. Compare the two by fit().loo() instead."
        )
    # On a boundary the p-value jumps at zero, so rounding must not pass for a gain.
    least_gain = _ROUNDING_ERROR if boundaries else 0.0
    statistic = 2 * gain if gain > least_gain else 0.0
    test = chi_square(f"Likelihood-ratio test {null}", statistic, df, boundaries)
    if not is_approximate:
        return test
    notes = filter(None, (test.note, "both maxima by Laplace's method, uncorrected"))
    return replace(test, note="; ".join(notes))


def between(first: Maximised, second: Maximised) -> ChiSquare:
    """The test of two families, of which one is nested in the other."""
    small, large = sorted([first, second], key=lambda fit: fit.family.layout.size)
    aspect = small.family.differs_from(large.family)
    if aspect:
        raise ValueError(
            f"The two fits have different {aspect}, so their likelihoods do not compare. Build "
            "both on the same rows, in the same order; drop rows with missing values first."
        )
    boundaries = boundary_count(small.family, large.family)
    df = large.family.layout.size - small.family.layout.size
    if not df:
        raise ValueError("The two models are the same. Pass one that has fewer terms.")
    return likelihood_ratio("against the nested model", small, large, df, boundaries)


def _slope_mask(family: Family) -> Array:
    """The coefficients that the intercept-only model sets to zero."""
    mask = np.zeros(family.layout.size, dtype=bool)
    for key, design in family.layout.designs.items():
        if key not in family.kept_under_null:
            first_slope = 1 if design.has_intercept else 0
            mask[family.layout.slices[key]][first_slope:] = True
    return mask


def _curve_sds(family: Family) -> list[Predictor]:
    """The SDs of the curves that the intercept-only model lacks."""
    return [
        sd
        for block in family.blocks.in_theta
        if block.keys[0] not in family.kept_under_null
        for sd in block.hyperparameters
    ]


def slopes(family: Family) -> Array:
    """The mask of the coefficients that a Wald test takes by default. There must be some."""
    mask = _slope_mask(family)
    if mask.any():
        return mask
    if _curve_sds(family):
        raise ValueError(
            "This model has no slopes to test, only curves. Test those against the intercept-only "
            "model with lr_test()."
        )
    raise ValueError(_INTERCEPT_ONLY)


def against_intercepts(fit: Maximised) -> ChiSquare:
    """The null keeps the groups. It has no curves, whose SDs are then at their boundary."""
    family = fit.family
    layout = family.layout
    curve_sds = _curve_sds(family)
    is_curve_sd = layout.mask(lambda p: p in curve_sds)
    is_slope = _slope_mask(family)
    fixed = is_slope | is_curve_sd
    if not fixed.any():
        raise ValueError(_INTERCEPT_ONLY)
    start = np.select([is_slope, is_curve_sd], [0.0, layout.bounds[0]], layout.start)
    for predictor, at in layout:
        if predictor.role == "dispersion":
            start[at] = predictor.centre  # the spread of the outcome, where no term explains it
    try:
        null = restricted(family, fixed, start)
    except ValueError:
        raise ValueError(
            "The intercept-only model has no finite maximum on these data. Use wald_test(), or "
            "pass a nested result that keeps some terms."
        ) from None
    df = int(fixed.sum())
    return likelihood_ratio("against the intercept-only model", null, fit, df, len(curve_sds))


def against_independence(fit: Maximised) -> ChiSquare:
    """The test that every correlation between selection and an outcome is zero."""
    layout = fit.family.layout
    of_groups = fit.family.blocks.correlations_across("selection")
    fixed = layout.mask(lambda p: p.role == "rho" or p in of_groups)
    null = restricted(fit.family, fixed, np.where(fixed, 0.0, layout.start))
    words = f"of {' = '.join(np.array(layout.names)[fixed])} = 0"
    return likelihood_ratio(words, null, fit, int(fixed.sum()))
