"""Effective sample sizes and R-hat, with the numbers of ArviZ, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Arrays are
quantities x chains x draws.
"""

import numpy as np
import pandas as pd
from scipy import fft, special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans

_FEWEST_DRAWS = 4  # in a chain
_TAILS = (0.05, 0.95)


def _halves(chains: Array) -> Array:
    """Each chain as two, without its middle draw if the length is odd."""
    half = chains.shape[2] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def _normal_scores(chains: Array) -> Array:
    """Blom's scores of the ranks among all chains. Ties share their mean rank."""
    pooled = chains.reshape(len(chains), -1)
    count = pooled.shape[1]
    ranks = np.arange(1, count + 0.5, 0.5)
    by_rank = special.ndtri((ranks - 3 / 8) / (count + 1 / 4))
    scores = np.empty_like(pooled)
    for draws, out in zip(pooled, scores, strict=True):
        order = np.argsort(draws)
        ascending = draws[order]
        edges = np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]]))
        # A run of ties has the mean of its first and last ranks.
        out[order] = np.repeat(by_rank[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(chains.shape)


def _autocorrelations(chains: Array) -> Array:
    """Quantities x lags. Differences between the chains count as correlation."""
    length = chains.shape[2]
    means = chains.mean(axis=2)
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - means[..., None], padded)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = fft.irfft(power, padded)[:, :length] / length
    within = covariances[:, :1] * length / (length - 1)
    total = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlations = 1 - (within - covariances) / total
    correlations[:, 0] = 1
    return correlations


def _effective_size(chains: Array) -> Array:
    """By the initial monotone sequence of Geyer (1992)."""
    size = chains[0].size
    correlations = _autocorrelations(chains)
    pair_count = max((chains.shape[2] - 1) // 2, 1)
    even = correlations[:, : 2 * pair_count : 2]
    pairs = even + correlations[:, 1 : 2 * pair_count : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_summed[:, -1] = False
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_summed) - 1
    # The next even lag steadies the estimate for antithetic chains.
    following = (np.arange(len(chains)), is_summed.sum(axis=1))
    time += np.where(pairs[following] >= 0, even[following], np.maximum(even[following], 0))
    is_constant = np.ptp(chains, axis=(1, 2)) == 0
    return np.where(is_constant, size, size / np.maximum(time, 1 / np.log10(size)))


def _scale_reduction(chains: Array) -> Array:
    length = chains.shape[2]
    between = chains.mean(axis=2).var(axis=1, ddof=1)
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + (length - 1) / length)


def _r_hat(halves: Array, scores: Array) -> Array:
    """The worse of those for location and for spread. `scores` are those of the `halves`."""
    distances = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.fmax(_scale_reduction(scores), _scale_reduction(_normal_scores(distances)))


def _measures(chains: Array) -> Array:
    """Quantities x (bulk ESS, tail ESS, R-hat)."""
    halves = _halves(chains)
    scores = _normal_scores(halves)
    quantiles = np.quantile(chains, _TAILS, axis=(1, 2), keepdims=True)
    in_tails = [_effective_size((halves <= quantile).astype(float)) for quantile in quantiles]
    if chains.shape[1] > 1:
        r_hat = _r_hat(halves, scores)
    elif halves.shape[2] >= _FEWEST_DRAWS:  # the halves of a lone chain count as two chains
        quarters = _halves(_halves(chains[..., : 2 * halves.shape[2]]))
        r_hat = _r_hat(quarters, _normal_scores(quarters))
    else:
        r_hat = np.full(len(chains), np.nan)
    return np.column_stack([_effective_size(scores), np.minimum(*in_tails), r_hat])


@np.errstate(all="ignore")
def mixing_table(values: Array) -> pd.DataFrame:
    """Of chains x draws x quantities."""
    chains, length, quantities = values.shape
    table = np.full((quantities, 3), np.nan)
    if length >= _FEWEST_DRAWS:
        for span in spans(quantities, CELLS // (chains * length)):
            table[span] = _measures(np.ascontiguousarray(values[..., span].transpose(2, 0, 1)))
    table[np.isnan(values).any(axis=(0, 1))] = np.nan
    return pd.DataFrame(table, columns=["ess_bulk", "ess_tail", "r_hat"])
