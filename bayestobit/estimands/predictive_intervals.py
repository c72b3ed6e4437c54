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

_FEWER_DRAWS = (100, 1000)  # which are tried before all are
_TOLERANCE = 0.005  # the Monte Carlo error that fewer draws may add, as a share of the tail


class _Mixture:
    """Of some rows that have the same kinds of limit."""

    def __init__(self, family: Family, theta: Array, matrices: dict[str, Array], window: Window):
        self._family = family
        self._window = Window() if family.observed.selector else window  # a selector's own limits
        self.means: Any = family.means(
            family.layout.predicted(theta, matrices), window.as_columns()
        )

    def _excess(self, share: float, c: Array) -> tuple[Array, Array]:
        """How far the distribution function at `c` exceeds `share`, and its Monte Carlo error."""
        above, seen = np.broadcast_arrays(*self._family.seen_above(self.means, c[:, None]))
        by_draw = ((1 - share) * seen - above) / seen.mean(axis=1, keepdims=True)
        return by_draw.mean(axis=1), by_draw.std(axis=1) / np.sqrt(by_draw.shape[1])

    def quantile(self, share: float, guess: Array, step: Array) -> tuple[Array, Array]:
        """With the Monte Carlo error of the share below it."""
        on_limit, (lower, upper) = np.full(len(guess), np.nan), self._window
        if lower is not None:
            on_limit = np.where(self._excess(share, lower)[0] >= 0, lower, on_limit)
        if upper is not None:
            inside = np.nextafter(upper, -np.inf)
            on_limit = np.where(self._excess(share, inside)[0] < 0, upper, on_limit)
        is_free = np.isnan(on_limit)
        if is_free.any():
            root = rising_root(
                lambda c: np.where(is_free, self._excess(share, c)[0], c - guess),
                guess,
                step,
                1e-6 * min(share, 1 - share),
            )
            on_limit = np.where(is_free, root, on_limit)
        excess, error = self._excess(share, on_limit)
        is_clearly_on_limit = ~is_free & (np.abs(excess) > 5 * error) & (error > 0)
        return on_limit, np.where(is_clearly_on_limit, 0.0, error)


@np.errstate(all="ignore")
def predictive_quantiles(
    family: Family, new: NewOutcomes, theta: Array, share: float, is_exact: bool
) -> Array:
    """Each row's, given that its outcome is seen. A row that lacks a variable is NaN."""
    quantiles, errors = np.full((2, len(new.index)), np.nan)

    def mixture(rows: Array, window: Window, draws: Array) -> _Mixture:
        return _Mixture(family, draws, {k: m[rows] for k, m in new.matrices.items()}, window)

    def solve(job: tuple[Array, Window, Array]) -> None:
        rows, window, draws = job
        if family.observed.is_sign:
            chance = mixture(rows, window, theta).means.probability.mean(axis=1)
            quantiles[rows], errors[rows] = 1 - chance < share, 0
            return
        central = mixture(rows, window, np.median(draws, axis=0)[None]).means
        guess, middle = (np.ravel(central.quantile(q, False)) for q in (share, 0.5))
        step = 0.02 * np.abs(guess - middle) + 1e-3 * spread
        quantiles[rows], errors[rows] = mixture(rows, window, draws).quantile(share, guess, step)

    spread, pending = family.layout.predictors[family.locations[0]].spread, new.complete
    for count in (*(() if is_exact else _FEWER_DRAWS), len(theta)):
        rows, draws = np.flatnonzero(pending), theta[:: max(len(theta) // count, 1)]
        jobs = [
            (rows[part[span]], Window(*(e if e is None else e[span] for e in window)), draws)
            for part, window in windows(*(end[rows] for end in new.limits))
            for span in spans(len(part), CELLS // len(draws))
        ]
        interpolation.prepare(6 * len(rows) * len(draws))
        list(each(solve, jobs, 60 * len(rows) * len(draws)))
        pending = (
            pending & (errors > _TOLERANCE * min(share, 1 - share)) & (len(draws) < len(theta))
        )
    return quantiles
