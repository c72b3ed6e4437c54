"""Quantiles of a row's predictive distribution, which is a mixture over the parameters' draws.

They solve that mixture's distribution function, so no outcome is simulated.
"""

from typing import Any

import numpy as np

from bayestobit.data.limits import Window, windows
from bayestobit.estimands.simulation import NewOutcomes
from bayestobit.families.family import Family
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, each, spans
from bayestobit.numerics.roots import rising_root

_FEWER_DRAWS = (100, 400, 1000)  # a row takes the least that will do, or else all
_SOLVED = 1e-5  # the share of the tail by which a root may be off
_TOLERANCE = 0.005  # the Monte Carlo error that fewer draws may add, as a share of the tail


class _Mixture:
    """Of some rows that have the same kinds of limit."""

    def __init__(self, family: Family, theta: Array, matrices: dict[str, Array], window: Window):
        self._family = family
        self._window = Window() if family.observed.selector else window  # a selector's own limits
        self.means: Any = family.means(
            family.equations.predicted(theta, matrices), window.as_columns()
        )

    def _excess(self, share: float, c: Array) -> Array:
        """How far each draw's distribution function at `c` exceeds `share` (rows x draws)."""
        above, seen = self._family.seen_above(self.means, c[:, None])
        return ((1 - share) * seen - above) / np.mean(np.atleast_2d(seen), axis=1, keepdims=True)

    def _on_limit(self, share: float, count: int) -> Array:
        """The limit on which the quantile lies, or NaN."""
        limit, (lower, upper) = np.full(count, np.nan), self._window
        if lower is not None:
            limit = np.where(self._excess(share, lower).mean(axis=1) >= 0, lower, limit)
        if upper is not None:
            inside = np.nextafter(upper, -np.inf)
            limit = np.where(self._excess(share, inside).mean(axis=1) < 0, upper, limit)
        return limit

    def quantile(self, share: float, guess: Array, step: Array) -> Array:
        limit = self._on_limit(share, len(guess))
        if not (is_free := np.isnan(limit)).any():
            return limit

        def gap(c: Array) -> Array:
            return np.where(is_free, self._excess(share, c).mean(axis=1), c - guess)

        root = rising_root(gap, guess, step, _SOLVED * min(share, 1 - share))
        return np.where(is_free, root, limit)

    def draws_needed(self, share: float, quantile: Array) -> Array:
        """For the share below it to be within the tolerance, or for it to be surely on a limit."""
        by_draw = self._excess(share, quantile)
        allowed = np.maximum(_TOLERANCE * min(share, 1 - share), np.abs(by_draw.mean(axis=1)) / 5)
        return by_draw.var(axis=1) / allowed**2


@np.errstate(all="ignore")
def predictive_quantiles(
    family: Family, new: NewOutcomes, theta: Array, share: float, is_exact: bool
) -> Array:
    """Each row's, given that its outcome is seen. A row that lacks a variable is NaN."""
    quantiles = np.full(len(new.index), np.nan)
    needed = np.where(new.complete, np.inf if is_exact else 1.0, np.nan)
    spread = family.layout.predictors[family.locations[0]].spread
    centre = np.median(theta, axis=0)[None]

    def mixture(rows: Array, window: Window, draws: Array) -> _Mixture:
        return _Mixture(family, draws, {k: m[rows] for k, m in new.matrices.items()}, window)

    def solve(job: tuple[Array, Window, Array]) -> None:
        rows, window, draws = job
        if family.observed.is_sign:
            quantiles[rows] = (
                1 - mixture(rows, window, theta).means.probability.mean(axis=1) < share
            )
            return
        central, whole = mixture(rows, window, centre).means, mixture(rows, window, draws)
        plug_in, middle = (np.ravel(central.quantile(q, False)) for q in (share, 0.5))
        guess = np.where(np.isnan(quantiles[rows]), plug_in, quantiles[rows])
        quantiles[rows] = whole.quantile(
            share, guess, 0.02 * np.abs(guess - middle) + 1e-3 * spread
        )
        if len(draws) < len(theta):
            needed[rows] = whole.draws_needed(share, quantiles[rows])

    tried = 0.0
    for count in (*(count for count in _FEWER_DRAWS if 2 * count <= len(theta)), np.inf):
        rows = np.flatnonzero((needed > tried) & (needed <= count))
        draws, tried = theta[:: max(int(len(theta) / count), 1)], count
        jobs = [
            (rows[part[span]], Window(*(e if e is None else e[span] for e in window)), draws)
            for part, window in windows(*(end[rows] for end in new.limits))
            for span in spans(len(part), CELLS // len(draws))
        ]
        interpolation.prepare(6 * len(rows) * len(draws))
        list(each(solve, jobs, 60 * len(rows) * len(draws)))
    return quantiles
