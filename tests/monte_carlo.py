"""Tolerances from Monte Carlo errors, so that a test holds on any seed and any machine.

Draws are chains x draws x quantities. Independent replicates are one chain.
"""

from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

FALSE_ALARM = 2 * stats.norm.sf(4)  # the chance that one assertion fails though all is well
_AXES = {"chain_axis": 0, "draw_axis": 1}
_LIGHT_TAILS = 1.0  # the excess kurtosis up to which an SD's own error can be trusted


class Estimate(NamedTuple):
    value: Any
    mcse: Any


def critical_z(count=1):
    """By Bonferroni: 4 errors for one value, 4.5 for ten, and 5 for a hundred."""
    return stats.norm.isf(FALSE_ALARM / 2 / count)


def mean(draws):
    draws = np.asarray(draws, float)
    return Estimate(draws.mean(axis=(0, 1)), array_stats.mcse(draws, **_AXES))


def sd(draws):
    """For light tails only. Compare others by their quantiles."""
    draws = np.asarray(draws, float)
    with np.errstate(invalid="ignore"):
        mcse = array_stats.mcse(draws, method="sd", **_AXES)
    return Estimate(draws.std(axis=(0, 1)), np.where(np.ptp(draws, axis=(0, 1)), mcse, 0))


def quantile(draws, prob):
    draws = np.asarray(draws, float)
    mcse = array_stats.mcse(draws, method="quantile", prob=prob, **_AXES)
    return Estimate(np.quantile(draws, prob, axis=(0, 1)), mcse)


def spread(draws):
    """Half the distance from 16% to 84%: a normal's SD, but with an error that any tails allow."""
    low, high = (quantile(draws, prob) for prob in stats.norm.cdf([-1, 1]))
    return Estimate((high.value - low.value) / 2, np.hypot(low.mcse, high.mcse) / 2)


def share(events, chance):
    """The error is that at the expected `chance`, since a rare event may never be drawn."""
    events = np.asarray(events, float)
    ess = array_stats.ess(events, method="mean", **_AXES)
    return Estimate(events.mean(axis=(0, 1)), np.sqrt(chance * (1 - chance) / ess))


def log_mean_exp(logs):
    top = np.max(logs, axis=(0, 1))
    value, mcse = mean(np.exp(logs - top))
    return Estimate(top + np.log(value), mcse / value)


def elpd(fit):
    """To second order, the sum of the rows' importance ratios varies as chi-squared(p_loo)."""
    loo = fit.loo()
    draws = fit.parameters().draws.values
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    ess = array_stats.ess(squares, method="mean", **_AXES).min()
    return Estimate(loo.elpd, np.sqrt(2 * loo.p / ess))


def bootstrap_sd(std_error, replications):
    """For an estimator that is nearly normal."""
    return Estimate(std_error, std_error / np.sqrt(2 * (replications - 1)))


def binomial_bounds(chance, trials, count=1):
    """The least and the greatest share of independent trials, for `count` shares at once."""
    low, high = stats.binom.interval(1 - FALSE_ALARM / count, trials, chance)
    return low / trials, high / trials


def assert_agree(got, expected, allowance=0.0):
    """Each is an `Estimate` or exact. `allowance` is for a systematic difference alone."""
    got, expected = (x if isinstance(x, Estimate) else Estimate(x, 0.0) for x in (got, expected))
    gap = np.abs(np.asarray(got.value) - np.asarray(expected.value))
    mcse = np.hypot(np.asarray(got.mcse), np.asarray(expected.mcse))
    tolerance = critical_z(gap.size) * mcse + np.asarray(allowance)
    assert (gap <= tolerance).all(), f"{gap=}, {mcse=}, {allowance=}"


def assert_binomial(events, chance):
    """Independent trials x quantities."""
    shares = np.mean(events, axis=0)
    low, high = binomial_bounds(chance, len(events), shares.size)
    assert np.all((low <= shares) & (shares <= high)), f"{shares=}, {chance=}"


def assert_quantiles(draws, expected, probs, allowance=0.0):
    """By the mass below each of the `expected` (quantities x probs), which any tails allow."""
    probs = np.asarray(probs)
    assert_agree(share(np.asarray(draws)[..., None] < expected, probs), probs, allowance)


def assert_same_distribution(ours, theirs):
    """Two independent runs, by quantiles, and where the tails are light by means and SDs too."""
    runs = [np.atleast_3d(draws) for draws in (ours, theirs)]
    pooled = np.vstack([np.vstack(run) for run in runs])
    probs = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    cuts = np.quantile(pooled, probs, axis=0).T
    assert_agree(*(share(run[..., None] < cuts, probs) for run in runs))
    is_light = stats.kurtosis(pooled) < _LIGHT_TAILS
    if is_light.any():
        for moment in (mean, sd):
            assert_agree(*(moment(run[..., is_light]) for run in runs))


def assert_standard_scores(z, draws):
    """Scores of the means of the columns of a frame of `draws`, one by one and all together."""
    assert np.abs(z).max() < critical_z(len(z))
    correlations = np.corrcoef(draws.fillna(draws.mean()), rowvar=False)
    degrees = len(z) ** 2 / np.sum(correlations**2)  # Satterthwaite's
    low, high = stats.chi2.interval(1 - FALSE_ALARM, degrees)
    assert low < degrees * np.mean(z**2) < high
