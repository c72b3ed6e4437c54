"""Groups' log-likelihoods at all draws, from their integrals at some, which are the *knots*.

A group's log-likelihood is smooth in the parameters, and kernel ridge regression fills it in. Knots
are added until cross-validation shows that the group's error is small beside its Monte Carlo error.
A group that never passes is integrated at every draw.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.interpolated import gaussian_basis
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans

_WORTH_EMULATING = 30_000_000  # rows x nodes x draws
_PILOT_KNOTS = 60  # which only tell where the importance weights are large
_ADDED_KNOTS = (150, 300, 550, 900)  # drawn by those weights, in each round and all before it
_TOLERANCE = 0.2  # of the Monte Carlo error, which then grows by 2%
_NEGLIGIBLE = 1e-5  # an error of a log-likelihood
_MOST_VALUES = 32 * CELLS  # groups x draws, at once
# Widths in SDs of the scales and of the coefficients, and a ridge. Each group takes the best.
_KERNELS = ((12.0, 30.0, 1e-11), (8.0, 8.0, 1e-7), (5.0, 6.0, 1e-4))


class _Kernel(NamedTuple):
    z: Array  # the whitened draws
    widths: Array
    ridge: float

    def fitted(self, knots: Array, values: Array) -> tuple[Array, Array]:
        """The coefficients, and each knot's error if it is left out (both groups x knots)."""
        gram = gaussian_basis(self.z[knots], self.z[knots], self.widths)
        gram[np.diag_indices_from(gram)] += self.ridge
        inverse_factor, _ = linalg.lapack.dtrtri(linalg.cholesky(gram, lower=True), lower=True)
        coefficients = values @ inverse_factor.T @ inverse_factor
        return coefficients, coefficients / np.square(inverse_factor).sum(axis=0)

    def predicted(self, knots: Array, coefficients: Array) -> Array:
        return coefficients @ gaussian_basis(self.z[knots], self.z, self.widths)


def _kernels(likelihood: MarginalLikelihood, points: Array) -> list[_Kernel]:
    """On two scales: an SD that may be near zero acts smoothly as it is, and others in logs."""
    natural = points.copy()
    is_scale = np.zeros(points.shape[1], dtype=bool)
    for predictor, at in likelihood.layout:
        if not predictor.design:
            natural[:, at] = predictor.link.natural(points[:, at])
            is_scale[at] = True
    order = np.argsort(~is_scale)  # so that only the first coordinates move the scales
    kernels = []
    for draws in (points, natural):
        orthonormal, _ = np.linalg.qr((draws - draws.mean(axis=0))[:, order])
        z = orthonormal * np.sqrt(len(draws))
        for of_scales, of_coefficients, ridge in _KERNELS:
            kernels.append(_Kernel(z, np.where(is_scale[order], of_scales, of_coefficients), ridge))
    return kernels


def _fill_in(kernels: list[_Kernel], log_lik: Array, is_knot: Array) -> Array:
    """Overwrite `log_lik` between the knots, and return the knots' cross-validated errors."""
    knots = np.flatnonzero(is_knot)
    exact = log_lik[:, knots]
    means = exact.mean(axis=1, keepdims=True)
    fits = np.array([kernel.fitted(knots, exact - means) for kernel in kernels])
    coefficients = fits[:, 0]
    errors = fits[:, 1]
    best = np.square(errors).sum(axis=2).argmin(axis=0)
    for number in np.unique(best):
        groups = best == number
        predicted = kernels[number].predicted(knots, coefficients[number, groups])
        log_lik[groups] = means[groups] + predicted
    log_lik[:, knots] = exact
    return errors[best, np.arange(len(best))]


class _Draws(NamedTuple):
    """The distinct draws of a posterior."""

    points: Array
    shares: Array  # of all draws, since a chain may stay where it is
    effective_size: float
    kernels: list[_Kernel]

    def ratios(self, logs: Array) -> Array:
        """The exponentials of the `logs` (groups x draws), over their means."""
        ratios = np.exp(logs - logs.max(axis=1, keepdims=True))
        return ratios / (ratios @ self.shares)[:, None]

    def is_accurate(self, ratios: Array, errors: Array, is_knot: Array, chances: Array) -> Array:
        """Whether each group's mean ratio is, given the knots' `errors` and the draws' `chances`.

        The errors at the other draws are estimated as in a survey (Horvitz and Thompson, 1952).
        """
        expansions = (self.shares * np.sqrt(1 - chances) / chances)[is_knot]
        terms = ratios[:, is_knot] * errors * expansions

        def is_small(terms: Array, deviations: Array) -> Array:
            standard_error = np.linalg.norm(terms, axis=-1)
            bias = terms @ np.sqrt(1 - chances[is_knot])
            monte_carlo_error = np.sqrt(np.square(deviations) @ self.shares / self.effective_size)
            allowed = np.maximum(_TOLERANCE * monte_carlo_error, _NEGLIGIBLE)
            return np.maximum(standard_error, np.abs(bias)) < allowed

        deviations = ratios - 1
        passes = is_small(terms, deviations)
        # Groups share their knots, and so may all err in one direction. As many of the most
        # accurate pass as can do so together.
        best = np.flatnonzero(passes)[np.argsort(np.linalg.norm(terms[passes], axis=1))]
        pass_together = is_small(terms[best].cumsum(axis=0), deviations[best].cumsum(axis=0))
        passes[best[np.flatnonzero(pass_together).max(initial=-1) + 1 :]] = False
        return passes


def _emulated(likelihood: MarginalLikelihood, draws: _Draws, groups: Array) -> Array:
    """The log-likelihoods of some `groups` at the distinct `draws`."""
    count = len(draws.points)
    # A draw is a knot once its chance exceeds its lot, and so it remains one.
    lots = np.random.default_rng(0).random(count)
    distances = np.square(draws.kernels[0].z).mean(axis=1)
    chances = np.minimum(_PILOT_KNOTS * distances / count, 1)
    is_knot = lots < chances
    log_lik = np.empty((len(groups), count))
    log_lik[:, is_knot] = likelihood.pointwise_for(groups, draws.points[is_knot])
    _fill_in(draws.kernels, log_lik, is_knot)
    weights = draws.ratios(-log_lik)
    failing = np.arange(len(groups))

    def integrate(at: Array) -> None:
        log_lik[np.ix_(failing, at)] = likelihood.pointwise_for(groups[failing], draws.points[at])

    for added in _ADDED_KNOTS:
        # Errors are largest at far draws, and matter most where some group's weight is large.
        sizes = draws.shares * (1 + distances) * np.fmax.reduce(weights, axis=0, initial=1)
        chances = np.clip(added * sizes / sizes.sum(), chances, 1)
        integrate((lots < chances) & ~is_knot)
        is_knot = lots < chances
        values = log_lik[failing]
        errors = _fill_in(draws.kernels, values, is_knot)
        log_lik[failing] = values
        weights = draws.ratios(-values)
        passes = draws.is_accurate(weights, errors, is_knot, chances)
        passes &= draws.is_accurate(draws.ratios(values), errors, is_knot, chances)
        failing = failing[~passes]
        weights = weights[~passes]
        if not len(failing):
            return log_lik
    integrate(~is_knot)
    return log_lik


def pointwise(
    likelihood: MarginalLikelihood, points: Array, efficiency: float
) -> Iterator[tuple[slice | Array, Array]]:
    """As the likelihood's own, for draws whose relative effective size is `efficiency`."""
    rows = 0 if likelihood.units is None else len(likelihood.units)
    if rows * likelihood.nodes * len(points) < _WORTH_EMULATING:
        yield from likelihood.pointwise(points)
        return
    distinct, positions, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    if len(distinct) < max(_ADDED_KNOTS[-2], 20 * points.shape[1]):
        yield from likelihood.pointwise(points)
        return
    kernels = _kernels(likelihood, distinct)
    draws = _Draws(distinct, counts / len(points), efficiency * len(points), kernels)
    groups = np.arange(len(likelihood.weights))
    at_once = max(_MOST_VALUES // len(points), 1) if likelihood.is_separable else len(groups)
    for span in spans(len(groups), at_once):
        yield span, _emulated(likelihood, draws, groups[span])[:, positions]
