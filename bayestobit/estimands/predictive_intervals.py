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


class _Mixture:
    """The predictive distributions of some rows that have the same kinds of limit."""

    def __init__(self, family: Family, p: Predictors, window: Window):
        self._family = family
        self._window = Window() if family.selects_by_limits else window
        self.means: Any = family.means(p, window.as_columns())

    def _excess(self, share: float, c: Array) -> Array:
        """How far each draw's distribution function at `c` exceeds `share` (rows x draws)."""
        above, seen = self._family.seen_above(self.means, c[:, None])
        return ((1 - share) * seen - above) / np.mean(np.atleast_2d(seen), axis=1, keepdims=True)

    def is_above(self, share: float, c: Array) -> Array:
        """Whether each row's quantile lies above `c`."""
        return self._excess(share, c).mean(axis=1) < 0

    def _on_limit(self, share: float, count: int) -> Array:
        """The limit on which the quantile lies, or NaN."""
        lower, upper = self._window
        limit = np.full(count, np.nan)
        if lower is not None:
            limit = np.where(self._excess(share, lower).mean(axis=1) >= 0, lower, limit)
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
            return np.where(is_free, self._excess(share, c).mean(axis=1), c - guess)

        root = rising_root(gap, guess, step, _ROOT_TOLERANCE * min(share, 1 - share))
        return np.where(is_free, root, limit)

    def draws_needed(self, share: float, quantile: Array) -> Array:
        """How many put the share below the quantile within tolerance, or surely on a limit."""
        by_draw = self._excess(share, quantile)
        allowed = np.maximum(_TOLERANCE * min(share, 1 - share), np.abs(by_draw.mean(axis=1)) / 5)
        return by_draw.var(axis=1) / allowed**2


@np.errstate(all="ignore")
def predictive_quantiles(
    family: Family, new: NewOutcomes, theta: Array, share: float, is_exact: bool
) -> Array:
    """Each row's quantile, given that its outcome is seen. A row that lacks a variable is NaN."""
    quantiles = np.full(len(new.index), np.nan)
    draws_needed = np.where(new.complete, np.inf if is_exact else 1.0, np.nan)
    spread = family.layout.predictors[family.locations[0]].spread
    # The most central draw guides the search.
    distances = np.abs(theta - np.median(theta, axis=0)) / (theta.std(axis=0) + 1e-300)
    central = int(distances.max(axis=1).argmin())

    def solve(job: tuple[Array, Window, slice]) -> None:
        rows, window, draws = job

        def mixture_of(some: slice) -> _Mixture:
            return _Mixture(family, new.predictors(theta[some], rows, some), window)

        if family.observed.is_sign:
            quantiles[rows] = mixture_of(slice(None)).is_above(share, np.zeros(len(rows)))
            return
        at_centre = mixture_of(slice(central, central + 1)).means
        plug_in = np.ravel(at_centre.quantile(share, False))
        median = np.ravel(at_centre.quantile(0.5, False))
        guess = np.where(np.isnan(quantiles[rows]), plug_in, quantiles[rows])
        step = 0.02 * np.abs(guess - median) + 1e-3 * spread
        mixture = mixture_of(draws)
        quantiles[rows] = mixture.quantile(share, guess, step)
        if draws.step > 1:
            draws_needed[rows] = mixture.draws_needed(share, quantiles[rows])

    # Each round takes the rows that the last one showed to need more draws.
    counts = [count for count in _FEWER_DRAWS if 2 * count <= len(theta)]
    for fewer, count in pairwise([0, *counts, np.inf]):
        rows = np.flatnonzero((draws_needed > fewer) & (draws_needed <= count))
        draws = slice(None, None, max(int(len(theta) / count), 1))
        size = len(theta[draws])
        jobs = []
        for part, window in windows(*(end[rows] for end in new.limits)):
            for span in spans(len(part), CELLS // size):
                limits = (None if end is None else end[span] for end in window)
                jobs.append((rows[part[span]], Window(*limits), draws))
        interpolation.prepare(6 * len(rows) * size)
        list(each(solve, jobs, 60 * len(rows) * size))
    return quantiles
