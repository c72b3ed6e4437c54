"""The one check of whether chains have converged (after Vehtari et al., 2021).

Each quantity is judged in its centre, its spread and both its tails, by split R-hat and by the
effective sample size. Clipping at the 5% and 95% quantiles takes the place of rank normalisation,
whose sorting would cost more than a small model's whole fit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.numerics.autodiff import Array

JUDGED_DRAWS = 4000  # shorter runs are the start of a run of this length
_FAINT = 0.03  # a sum of two autocorrelations that ends Geyer's (1992) initial sequence
_WATCHED_EFFECTS = 16  # of each factor: those that mix worst


class Standard(NamedTuple):
    """The least effective sample sizes, and the largest R-hat of four chains."""

    centre: float
    tails: float
    r_hat: float

    def for_draws(self, count: int) -> "Standard":
        """The same demand on each draw, for a run of another length than `JUDGED_DRAWS`."""
        ratio = count / JUDGED_DRAWS
        r_hat = 1 + (self.r_hat - 1) / min(ratio, 1)
        return Standard(self.centre * ratio, self.tails * ratio, r_hat)


USABLE = Standard(400, 400, 1.01)  # Vehtari et al.'s; below it, a fit warns
AMPLE = Standard(1200, 600, 1.008)  # the package's own samplers go on until they reach this


class Diagnosis(NamedTuple):
    """For each quantity, the effective sample sizes and the worst split R-hat."""

    centre: Array
    tails: Array  # the least of the spread's and of each tail's
    r_hat: Array
    chains: int

    def r_hat_limit(self, standard: Standard) -> float:
        """R-hat's excess over 1 is about the number of chains over the effective sample size."""
        return float(np.sqrt(1 + (standard.r_hat**2 - 1) * max(self.chains / 4, 1)))

    def shortfall(self, standard: Standard) -> float:
        """By what factor the chains would have to be longer. Up to 1, they pass."""
        excess = (self.r_hat - 1) / (self.r_hat_limit(standard) - 1)
        ratios = np.array([standard.centre / self.centre, standard.tails / self.tails, excess])
        return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max(initial=0))

    def faults(self, standard: Standard, names: Sequence[str]) -> list[str]:
        """The worst of each kind, in words."""
        faults = []
        r_hat = np.nan_to_num(self.r_hat, nan=np.inf, posinf=np.inf)
        if r_hat.max() > self.r_hat_limit(standard):
            faults.append(f"R-hat {r_hat.max():.3f} for {names[int(r_hat.argmax())]}")
        sizes = np.nan_to_num(np.minimum(self.centre, self.tails))
        if sizes.min() < standard.tails:
            worst = names[int(sizes.argmin())]
            faults.append(f"an effective sample size of {sizes.min():.0f} for {worst}")
        return faults


@np.errstate(all="ignore")  # a quantity that never moves gives NaN, which fails
def diagnose(values: Array) -> Diagnosis:
    """`values` are quantities x chains x draws, of chains that ran apart."""
    count, chains, draws = values.shape
    halves = values[..., : draws // 2 * 2].reshape(count, -1)
    series = np.concatenate(list(_aspects(halves))).reshape(4 * count, 2 * chains, draws // 2)
    sizes, r_hats = (x.reshape(4, count) for x in _size_and_r_hat(series))
    return Diagnosis(sizes[0], sizes[1:].min(axis=0), r_hats.max(axis=0), chains)


def _aspects(values: Array) -> Iterator[Array]:
    """Each row's centre, spread, and indicators of both tails, in single precision for speed."""
    values = values - values.mean(axis=1, keepdims=True)
    values = (values / np.abs(values).mean(axis=1, keepdims=True)).astype(np.float32)
    ordered = np.sort(values, axis=1)
    low, middle, high = (ordered[:, [int(share * values.shape[1])]] for share in (0.05, 0.5, 0.95))
    clipped = np.clip(values, low, high)
    yield clipped
    yield np.abs(clipped - middle)
    yield (values <= low).astype(np.float32)
    yield (values >= high).astype(np.float32)


def _size_and_r_hat(series: Array) -> tuple[Array, Array]:
    """Of series x chains x draws, which it centres in place."""
    count, chains, draws = series.shape
    means = series.mean(axis=2)
    series -= means[..., None]
    between = means.var(axis=1, ddof=1)
    within = _autocovariance(series, 0)
    variance = within + between
    # The sum of all autocorrelations, pair by pair, for as long as a series has any.
    total = np.zeros(count)
    active = np.arange(count)
    for lag in range(0, draws - 1, 2):
        even = _autocovariance(series, lag) if lag else within
        pair = (even + _autocovariance(series, lag + 1) + 2 * between[active]) / variance[active]
        goes_on = ~(pair <= _FAINT) if lag == 0 else pair > _FAINT
        total[active[goes_on]] += pair[goes_on]
        if not goes_on.all():
            active = active[goes_on]
            series = series[goes_on]
        if not len(active):
            break
    autocorrelation_time = np.maximum(2 * total - 1, 0.5)
    r_hat = np.sqrt(variance / within * (draws - 1) / draws)
    return chains * draws / autocorrelation_time, r_hat


def _autocovariance(centred: Array, lag: int) -> Array:
    """Over the number of products, since on short chains any other divisor would add a drift."""
    _, chains, draws = centred.shape
    sums = np.vecdot(centred[..., lag:], centred[..., : draws - lag])
    return sums.sum(axis=1) / (chains * (draws - lag))


@np.errstate(all="ignore")
def slowest_effects(effects: Effects, chains: int) -> tuple[list[str], Array]:
    """The names and values (quantities x chains x draws) of the effects that mix worst.

    Their lag-one autocorrelation about the mean of all chains ranks them, since it is high both
    for slow chains and for chains that lie apart.
    """
    names = []
    series = []
    for grouping, values in effects.items():
        flat = values.reshape(-1, values.shape[2])
        mean_square = flat.mean(axis=1) ** 2
        lagged = np.einsum("ij,ij->i", flat[:, 1:], flat[:, :-1]) / (flat.shape[1] - 1)
        squares = np.einsum("ij,ij->i", flat, flat) / flat.shape[1]
        autocorrelation = np.nan_to_num((lagged - mean_square) / (squares - mean_square), nan=1)
        worst = np.argsort(-autocorrelation)[:_WATCHED_EFFECTS]
        levels = grouping.levels[worst % len(grouping.levels)]
        names += [f"the effect of {grouping.name} {level}" for level in levels]
        series.append(flat[worst].reshape(len(worst), chains, -1))
    return names, np.concatenate(series)
