"""Leave-one-out cross-validation by Pareto smoothing (Vehtari, Gelman and Gabry, 2017)."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayestobit.arguments import refuse_oversize
from bayestobit.diagnostics import loo_emulation, pareto
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans
from bayestobit.numerics.sigma_points import SigmaPoints

_SMOOTH_ALL_UP_TO = 5_000  # rows or groups
_SIGMA_POINTS = 160  # at least, in place of the draws
_SMALL_VARIANCE = 0.01  # twice the variance, over draws, of a row's log-likelihood
_SMALL_WEIGHT = 3.0  # among more rows, weights below this multiple of their mean are not smoothed
_CHECKED = 100  # of the most variable rows that took the shortcut
_TOLERANCE = 0.005  # in those, of the SD of the log-likelihood

# The columns of a table of units: the log predictive density left out and within the sample, and k.
_LEFT_OUT, _WITHIN, _PARETO_K = range(3)


def units(likelihood: MarginalLikelihood) -> tuple[str, Array]:
    """What is left out, and the position of each one: a row of weight 3 stands three times."""
    weights = likelihood.weights
    if (weights % 1).any():
        raise ValueError("Leaving one row out needs whole-number weights.")
    return likelihood.unit, np.repeat(np.arange(len(weights)), weights.astype(int))


def _smoothed(log_ratios: Array, ratios: Array, efficiency: float) -> tuple[Array, Array]:
    """Each unit's log density left out, less its lowest, and its k. Ratios are in descending order.

    A ratio times its likelihood is the same in every draw, unless smoothing has changed the ratio.
    """
    draws = ratios.shape[1]
    length = pareto.tail_length(draws, efficiency)
    tails = log_ratios[:, length::-1]
    log_weights, pareto_k = pareto.smoothed(tails)
    changes = log_weights - tails[:, 1:]
    top = np.maximum(changes.max(axis=1), 0)
    products = (draws - length) * np.exp(-top) + np.exp(changes - top[:, None]).sum(axis=1)
    weights = ratios[:, length:].sum(axis=1) + np.exp(log_weights).sum(axis=1)
    return top + np.log(products) - np.log(weights), pareto_k


def _log_mean_likelihood(ascending: Array, ratios: Array) -> Array:
    """The ratios' reciprocals spare a second exponential, unless they could overflow."""
    if ratios[:, -1].min() > 1e-200:
        return ascending[:, 0] + np.log(np.einsum("ij->i", 1 / ratios) / ratios.shape[1])
    return ascending[:, -1] + np.log(np.exp(ascending - ascending[:, -1:]).mean(axis=1))


def _block_of_table(log_lik: Array, efficiency: float, smooth_all: bool) -> Array:
    draws = log_lik.shape[1]
    ascending = np.sort(log_lik, axis=1)
    low = ascending[:, 0]
    high = ascending[:, -1]
    log_ratios = low[:, None] - ascending
    ratios = np.exp(log_ratios)  # importance weights, of which the largest is 1
    mean_ratio = np.einsum("ij->i", ratios) / draws
    left_out = low - np.log(mean_ratio)
    within = _log_mean_likelihood(ascending, ratios)
    # A row that every draw predicts with certainty has equal weights, which cannot be smoothed.
    varies = high - low > 1e-9
    pareto_k = np.where(varies, pareto.rough_shape(ratios[:, int(3 * draws**0.5) :: -1]), -np.inf)
    to_smooth = pareto_k > -np.inf
    if not smooth_all:
        to_smooth &= mean_ratio < 1 / _SMALL_WEIGHT
    if to_smooth.any():
        rows = slice(None) if to_smooth.all() else to_smooth  # a slice saves copying
        gains, pareto_k[rows] = _smoothed(log_ratios[rows], ratios[rows], efficiency)
        left_out[rows] = low[rows] + gains
    return np.column_stack([left_out, within, pareto_k])


def _unit_table(log_lik: Array, efficiency: float, smooth_all: bool = False) -> Array:
    """The table of some units, from their log-likelihoods (units x draws)."""
    blocks = spans(len(log_lik), 2 * CELLS // log_lik.shape[1])
    return np.vstack([_block_of_table(log_lik[rows], efficiency, smooth_all) for rows in blocks])


def _by_sigma_points(
    likelihood: MarginalLikelihood, points: Array, efficiency: float
) -> Array | None:
    """The table of many rows or groups. None if the shortcut gains nothing, or fails its check.

    A unit that hardly moves the posterior needs only draws with the right mean and covariance.
    """
    count = max(_SIGMA_POINTS, 4 * points.shape[1])
    is_separable = likelihood.is_separable
    if not is_separable or len(likelihood.weights) <= _SMOOTH_ALL_UP_TO or 4 * count > len(points):
        return None

    def from_all_draws(units: Array) -> Array:
        return _unit_table(likelihood.pointwise_for(units, points), efficiency)

    table = np.empty((len(likelihood.weights), 3))
    for batch, log_lik in likelihood.pointwise(SigmaPoints(points, count // 2).points):
        table[batch] = _unit_table(log_lik, efficiency)
    variances = 2 * (table[:, _WITHIN] - table[:, _LEFT_OUT])  # at least the log-likelihood's
    is_influential = (variances > _SMALL_VARIANCE) | (table[:, _PARETO_K] > 0.5)
    is_influential |= np.isnan(table).any(axis=1)
    checked = np.sort(np.argsort(np.where(is_influential, 0, -variances))[:_CHECKED])
    errors = from_all_draws(checked)[:, _LEFT_OUT] - table[checked, _LEFT_OUT]
    if (np.abs(errors) > _TOLERANCE * np.sqrt(variances[checked] / 2) + 1e-12).any():
        return None
    influential = np.flatnonzero(is_influential)
    for span in spans(len(influential), 250):
        table[influential[span]] = from_all_draws(influential[span])
    return table


def _pointwise_table(
    likelihood: MarginalLikelihood, points: Array, efficiency: float, exact: bool
) -> Array:
    """The table of the likelihood's units."""
    table = None if exact else _by_sigma_points(likelihood, points, efficiency)
    if table is not None:
        return table
    table = np.empty((len(likelihood.weights), 3))
    if exact:
        batches = likelihood.pointwise(points)
    else:
        batches = loo_emulation.pointwise(likelihood, points, efficiency)
    for batch, log_lik in batches:
        table[batch] = _unit_table(log_lik, efficiency, len(table) <= _SMOOTH_ALL_UP_TO)
    return table


def _grouped_table(
    likelihood: MarginalLikelihood, points: Array, efficiency: float, codes: Array
) -> Array:
    """The table of the groups of rows that share a code."""
    groups = codes.max() + 1
    refuse_oversize(groups, len(points), "Fit with fewer draws.")
    log_lik = np.zeros((groups, len(points)))
    for rows, values in likelihood.pointwise(points):
        np.add.at(log_lik, codes[rows], likelihood.weights[rows, None] * values)
    return _unit_table(log_lik, efficiency, groups <= _SMOOTH_ALL_UP_TO)


def loo(
    likelihood: MarginalLikelihood,
    points: Array,
    efficiency: float,
    codes: Array | None = None,
    exact: bool = False,
) -> Any:
    """ArviZ's result for the draws `points`, whose relative effective size is `efficiency`.

    The likelihood's units that share one of the `codes` are left out together.
    """
    if codes is None:
        dimension, positions = units(likelihood)
        table = _pointwise_table(likelihood, points, efficiency, exact)[positions]
    else:
        dimension = "group"
        table = _grouped_table(likelihood, points, efficiency, codes)
    return _result(table, dimension, len(points))


def of_rows(log_lik: Array, efficiency: float) -> Any:
    """The same, from the rows' log-likelihoods (rows x draws)."""
    table = _unit_table(log_lik, efficiency, len(log_lik) <= _SMOOTH_ALL_UP_TO)
    return _result(table, "row", log_lik.shape[1])


def _result(table: Array, dimension: str, draws: int) -> Any:
    from arviz_stats.utils import ELPDDataLOO

    from bayestobit.diagnostics.group_loo import GroupLOO

    left_out, within, pareto_k = table.T
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    coords = {dimension: np.arange(len(table))}
    result_type = GroupLOO if dimension == "group" else ELPDDataLOO
    return result_type(
        elpd=left_out.sum(),
        se=np.sqrt(len(left_out) * left_out.var(ddof=1)),
        p=(within - left_out).sum(),
        n_samples=draws,
        n_data_points=len(left_out),
        scale="log",
        warning=bool((pareto_k > good_k).any()),
        good_k=good_k,
        elpd_i=xr.DataArray(left_out, coords, name="elpd_i"),
        pareto_k=xr.DataArray(np.maximum(pareto_k, -10), coords, name="pareto_k"),
    )


def usual_unit(family: Family) -> str:
    """What is left out by default: the errors' units, levels of a lone factor, or else rows."""
    if family.has_tied_errors:
        return family.error_units.name if family.error_units else "row"
    return family.groupings[0].name if len(family.groupings) == 1 else "row"
