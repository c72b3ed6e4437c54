"""Leave-one-out cross-validation by ArviZ's Pareto smoothing, a block of rows at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayestobit.arguments import refuse_oversize
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.likelihood.marginal.quadrature import QuadratureLikelihood
from bayestobit.likelihood.rows import Likelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import spans
from bayestobit.numerics.sigma_points import SigmaPoints

_SMOOTH_ALL_UP_TO = 5_000  # rows or groups
_FEW_DRAWS = 160
_MILD = 0.01  # twice the variance, over draws, of a row's log-likelihood
_TAME = 3.0  # among more, weights below this multiple of their mean are not worth smoothing


def units(likelihood: Likelihood) -> tuple[str, Array]:
    """What is left out, and the position of each one: a row of weight 3 stands three times."""
    weights = likelihood.weights
    if (weights % 1).any():
        raise ValueError("Leaving one row out needs whole-number weights.")
    return likelihood.unit, np.repeat(np.arange(len(weights)), weights.astype(int))


def _tail_shape(ratios: Array) -> Array:
    """Pareto k of each row's largest values, by probability-weighted moments."""
    count = int(3 * np.sqrt(ratios.shape[1]))
    tail = np.sort(np.partition(ratios, -count - 1, axis=1)[:, -count - 1 :], axis=1)
    excess = tail[:, 1:] - tail[:, :1]
    mean, weighted = excess.mean(axis=1), excess @ np.linspace(1, 0, count) / count
    return np.where(mean > 0, 2 - mean / (mean - 2 * weighted + 1e-300), -np.inf)


def _block(log_lik: Array, efficiency: float, smooth_all: bool) -> Array:
    """Each unit's left-out and within-sample log predictive density, and its Pareto k."""
    from arviz_stats.base import array_stats

    low, high = log_lik.min(axis=1), log_lik.max(axis=1)
    ratios = np.exp(low[:, None] - log_lik)
    left_out, shape = low - np.log(ratios.mean(axis=1)), _tail_shape(ratios)
    within = high + np.log(np.exp(log_lik - high[:, None]).mean(axis=1))
    # A row that every draw predicts with certainty has equal weights, which cannot be smoothed.
    rough = (
        (high - low > 1e-9) & (shape > -np.inf) & (smooth_all | (ratios.mean(axis=1) < 1 / _TAME))
    )
    if rough.any():
        with np.errstate(all="ignore"):
            log_weights, shape[rough] = array_stats.psislw(log_lik[rough], r_eff=efficiency)
        terms = log_weights + log_lik[rough]
        top = terms.max(axis=1)
        left_out[rough] = top + np.log(np.exp(terms - top[:, None]).sum(axis=1))
    return np.column_stack([left_out, within, np.where(high - low > 1e-9, shape, -np.inf)])


def _by_few_draws(likelihood: Likelihood, points: Array, efficiency: float) -> Array | None:
    """`_block` for all of many rows or groups. None if the shortcut fails its check.

    One that hardly moves the posterior needs only draws with the right mean and covariance.
    """
    count = max(_FEW_DRAWS, 4 * points.shape[1])
    is_separable = likelihood.units is None or isinstance(likelihood, QuadratureLikelihood)
    if not is_separable or len(likelihood.weights) <= _SMOOTH_ALL_UP_TO or 4 * count > len(points):
        return None
    few = SigmaPoints(points, count // 2).points
    table = np.empty((len(likelihood.weights), 3))
    for block, log_lik in likelihood.pointwise(few):
        table[block] = _block(log_lik, efficiency, False)
    variances = 2 * (table[:, 1] - table[:, 0])  # at least that of the log-likelihood
    rough = (variances > _MILD) | (table[:, 2] > 0.5) | np.isnan(table).any(axis=1)
    checked = np.sort(np.argsort(np.where(rough, 0, -variances))[:100])
    gaps = _block(likelihood.of_units(checked, points), efficiency, False)[:, 0] - table[checked, 0]
    if (np.abs(gaps) > 0.005 * np.sqrt(variances[checked] / 2) + 1e-12).any():
        return None
    for span in spans(int(rough.sum()), 250):
        rows = np.flatnonzero(rough)[span]
        table[rows] = _block(likelihood.of_units(rows, points), efficiency, False)
    return table


def _summed(likelihood: Likelihood, points: Array, codes: Array) -> list[tuple[Any, Array]]:
    refuse_oversize(codes.max() + 1, len(points), "Fit with fewer draws.")
    sums = np.zeros((codes.max() + 1, len(points)))
    for rows, values in likelihood.pointwise(points):
        np.add.at(sums, codes[rows], likelihood.weights[rows, None] * values)
    return [(slice(None), sums)]


def loo(
    likelihood: Likelihood,
    points: Array,
    efficiency: float,
    codes: Array | None = None,
    exact: bool = False,
) -> Any:
    """ArviZ's result for the draws `points`, whose relative effective size is `efficiency`.

    Rows that share one of the `codes` are left out together.
    """
    from arviz_stats.utils import ELPDDataLOO

    from bayestobit.diagnostics.group_loo import GroupLOO

    dimension, positions = (
        units(likelihood) if codes is None else ("group", np.arange(codes.max() + 1))
    )
    table = None if exact or codes is not None else _by_few_draws(likelihood, points, efficiency)
    if table is None:
        table = np.empty((positions.max() + 1, 3))
        blocks = (
            likelihood.pointwise(points) if codes is None else _summed(likelihood, points, codes)
        )
        for block, log_lik in blocks:
            table[block] = _block(log_lik, efficiency, len(table) <= _SMOOTH_ALL_UP_TO)
    left_out, within, shape = table[positions].T
    good_k, coords = min(1 - 1 / np.log10(len(points)), 0.7), {dimension: np.arange(len(positions))}
    return (GroupLOO if dimension == "group" else ELPDDataLOO)(
        elpd=left_out.sum(),
        se=np.sqrt(len(left_out) * left_out.var(ddof=1)),
        p=(within - left_out).sum(),
        n_samples=len(points),
        n_data_points=len(left_out),
        scale="log",
        warning=bool((shape > good_k).any()),
        good_k=good_k,
        elpd_i=xr.DataArray(left_out, coords, name="elpd_i"),
        pareto_k=xr.DataArray(np.maximum(shape, -10), coords, name="pareto_k"),
    )


def usual_unit(family: Family) -> str:
    """What is left out by default: levels of a lone factor, or else rows."""
    return family.groupings[0].name if len(family.groupings) == 1 else "row"
