"""Quantiles of a row's predictive distribution, which is a mixture over the parameters' draws.

They solve that mixture's distribution function, so no outcome is simulated.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window, windows
from bayestobit.estimands.simulation import NewOutcomes
from bayestobit.families.family import Family
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, each, spans
from bayestobit.numerics.roots import rising_root

_FEWER_DRAWS = (100, 400, 1000)  # a row takes the least that will do, or else all
_ROOT_TOLERANCE = 1e-5  # the share of the tail by which a root may be off
_TOLERANCE = 0.005  # the Monte Carlo error that fewer draws may add, as a share of the tail
_DRAWS_FOR_EACH_PARAMETER = 5  # with fewer, a regression on the parameters adds too much noise


class _SomeDraws:
    """Evenly spaced draws, whose means stand for those over all.

    This is the regression estimator of survey sampling, with the parameters as its auxiliary
    variables. It takes out the part of the Monte Carlo error that is linear in them.
    """

    def __init__(self, theta: Array, step: int):
        self.span = slice(None, None, step)
        some = theta[self.span]
        self.count = len(some)
        self._regressors = np.ones((self.count, 1))
        if step > 1:
            deviations = (some - theta.mean(axis=0)) / (theta.std(axis=0) + 1e-300)
            self._regressors = np.hstack([self._regressors, np.nan_to_num(deviations)])
        self._to_coefficients = np.linalg.pinv(self._regressors).T

    def mean(self, values: Array) -> Array:
        """Of `values` (rows x draws): the intercept, which is the fit at the mean of all draws."""
        return values @ self._to_coefficients[:, 0]

    def variance(self, values: Array) -> Array:
        """That mean's, times the count."""
        residuals = values - values @ self._to_coefficients @ self._regressors.T
        residual_variance = residuals.var(axis=1, ddof=self._regressors.shape[1])
        return residual_variance * self.count * np.sum(self._to_coefficients[:, 0] ** 2)


class _Mixture:
    """The predictive distributions of some rows that have the same kinds of limit."""

    def __init__(self, family: Family, p: Predictors, window: Window, draws: _SomeDraws):
        self._family = family
        self._window = Window() if family.selects_by_limits else window
        self._draws = draws
        self._means: Any = family.means(p, window.as_columns())

    def _excess(self, share: float, c: Array) -> Array:
        """How far each draw's distribution function at `c` exceeds `share` (rows x draws)."""
        above, seen = self._family.seen_above(self._means, c[:, None])
        return ((1 - share) * seen - above) / np.mean(np.atleast_2d(seen), axis=1, keepdims=True)

    def _mean_excess(self, share: float, c: Array) -> Array:
        return self._draws.mean(self._excess(share, c))

    def is_above(self, share: float, c: Array) -> Array:
        """Whether each row's quantile lies above `c`."""
        return self._mean_excess(share, c) < 0

    def _on_limit(self, share: float, count: int) -> Array:
        """The limit on which the quantile lies, or NaN."""
        lower, upper = self._window
        limit = np.full(count, np.nan)
        if lower is not None:
            limit = np.where(self._mean_excess(share, lower) >= 0, lower, limit)
        if upper is not None:
            inside = np.nextafter(upper, -np.inf)
            limit = np.where(self.is_above(share, inside), upper, limit)
        return limit

    def quantile(self, share: float, guess: Array, step: Array) -> Array:
        limit = self._on_limit(share, len(guess))
        is_free = np.isnan(limit)
        if not is_free.any():
            return limit

        def gap(c: Array) -> Array:
            return np.where(is_free, self._mean_excess(share, c), c - guess)

        root = rising_root(gap, guess, step, _ROOT_TOLERANCE * min(share, 1 - share))
        return np.where(is_free, root, limit)

    def draws_needed(self, share: float, quantile: Array) -> Array:
        """How many put the share below the quantile within tolerance, or surely on a limit."""
        by_draw = self._excess(share, quantile)
        beyond_limit = np.abs(self._draws.mean(by_draw))
        allowed = np.maximum(_TOLERANCE * min(share, 1 - share), beyond_limit / 5)
        return self._draws.variance(by_draw) / allowed**2


@np.errstate(all="ignore")
def predictive_quantiles(
    family: Family, new: NewOutcomes, theta: Array, share: float, is_exact: bool
) -> Array:
    """Each row's quantile, given that its outcome is seen. A row that lacks a variable is NaN."""
    quantiles = np.full(len(new.index), np.nan)
    takes_all = is_exact or family.observed.is_sign
    draws_needed = np.where(new.complete, np.inf if takes_all else 1.0, np.nan)
    spread = family.layout.predictors[family.locations[0]].spread
    # The most central draw guides the search.
    distances = np.abs(theta - np.median(theta, axis=0)) / (theta.std(axis=0) + 1e-300)
    central = int(distances.max(axis=1).argmin())

    def solve(job: tuple[Array, Window, _SomeDraws]) -> None:
        rows, window, draws = job

        def predictors(span: slice) -> Predictors:
            return new.predictors(theta[span], rows, span)

        mixture = _Mixture(family, predictors(draws.span), window, draws)
        if family.observed.is_sign:
            quantiles[rows] = mixture.is_above(share, np.zeros(len(rows)))
            return
        at_centre: Any = family.means(predictors(slice(central, central + 1)), window.as_columns())
        plug_in = np.ravel(at_centre.quantile(share, False))
        median = np.ravel(at_centre.quantile(0.5, False))
        guess = np.where(np.isnan(quantiles[rows]), plug_in, quantiles[rows])
        step = 0.02 * np.abs(guess - median) + 1e-3 * spread
        quantiles[rows] = mixture.quantile(share, guess, step)
        if draws.count < len(theta):
            draws_needed[rows] = mixture.draws_needed(share, quantiles[rows])

    # Each round takes the rows that the last one showed to need more draws.
    fewest = _DRAWS_FOR_EACH_PARAMETER * theta.shape[1]
    counts = [count for count in _FEWER_DRAWS if fewest <= count <= len(theta) / 2]
    for fewer, count in pairwise([0, *counts, np.inf]):
        rows = np.flatnonzero((draws_needed > fewer) & (draws_needed <= count))
        draws = _SomeDraws(theta, step=max(int(len(theta) / count), 1))
        size = draws.count
        jobs = []
        for part, window in windows(*(end[rows] for end in new.limits)):
            for span in spans(len(part), CELLS // size):
                limits = (None if end is None else end[span] for end in window)
                jobs.append((rows[part[span]], Window(*limits), draws))
        interpolation.prepare(6 * len(rows) * size)
        list(each(solve, jobs, 60 * len(rows) * size))
    return quantiles
