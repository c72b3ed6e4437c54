"""The observed variable `y`. Its log density in a row is the row's whole log-likelihood."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.data.limits import RowLimits
from bayestobit.families.dependence import DRAWN_ERRORS, Places
from bayestobit.families.family import Family
from bayestobit.families.pymc_outcome import in_rows
from bayestobit.families.row_masks import given_new_groups
from bayestobit.likelihood.repeated_rows import repeated_rows
from bayestobit.numerics.autodiff import Array
from bayestobit.pymc.correlated import as_theta

# Predictive draws come from NumPy, on which Numba would remark in every call.
warnings.filterwarnings("ignore", "Numba will use object mode to run CustomDist_(y|.*beta|nu)_rv")


def _columns(keys: Iterable[str], parameters: Sequence[Array]) -> Predictors:
    """One draw of the first parameters, as the predictors that have these `keys`."""
    return {key: np.reshape(x, (-1, 1)) for key, x in zip(keys, parameters, strict=False)}


def add_unseen_outcome(
    family: Family,
    p: dict[str, Any],
    limits: RowLimits,
    codes: dict[Grouping, Array],
    places: Places | None,
) -> None:
    """That of other rows, which can only be predicted."""

    def logp(*_: Any) -> Any:
        raise ValueError("to_pymc(data=) predicts other rows. To sample, leave data= out.")

    def random(*parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        with np.errstate(all="ignore"):  # as a decorator, it would make the model unpicklable
            in_groups = family.in_new_groups(_columns(p, parameters), rng, codes)
            if family.dependence and places:
                constants = as_theta(family, in_groups)
                in_groups[DRAWN_ERRORS] = family.dependence.covariance.draw(constants, *places, rng)
            return family.draw(in_groups, rng, limits).value[:, 0]

    unseen = pt.as_tensor(np.full(len(limits[0]), np.nan))
    pm.CustomDist("y", *p.values(), logp=logp, random=random, observed=unseen, dims="row")


def add_outcome(family: Family, p: dict[str, Any], effects: list[tuple[str, Any]]) -> None:
    """`effects` are what the rows' groups add to each equation. Replicates get new groups."""
    if (family.sample.weights == 1).all() and not effects:
        native = family.pymc_distribution(p)
        if native:
            distribution, keywords = native
            distribution("y", **keywords, observed=family.observed.value, dims="row")
            return
    _add_custom_outcome(family, p, effects)


def _entries(weights: Array) -> tuple[Array, Array]:
    """The row of each entry of `y`, and its weight. Rows are repeated if their weights allow."""
    rows = repeated_rows(weights)
    if rows is None:
        return np.arange(len(weights)), weights
    return rows, np.ones(len(rows))


def _add_custom_outcome(family: Family, p: dict[str, Any], effects: list[tuple[str, Any]]) -> None:
    keys = list(p)
    row_count = len(family.sample)
    rows, weights = _entries(family.sample.weights)
    first_entries = rows.searchsorted(np.arange(row_count))
    dimension = "row"
    if len(rows) > row_count:
        dimension = "repeated_row"
        pm.modelcontext(None).add_coord(dimension, np.arange(len(rows)))

    def logp(_: Any, *parameters: Any) -> Any:
        tensors = [in_rows(tensor, first_entries) for tensor in parameters]
        in_groups = dict(zip(keys, tensors[: len(keys)], strict=True))
        for (key, _), added in zip(effects, tensors[len(keys) :], strict=True):
            in_groups[key] = in_groups[key] + added
        return family.pymc_density(in_groups)[rows] * weights

    def random(*parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        with np.errstate(all="ignore"):  # wide priors imply absurd outcomes
            in_groups = given_new_groups(family, _columns(keys, parameters), rng, rows)
            lower, upper = family.row_limits
            return family.draw(in_groups, rng, (lower[rows], upper[rows])).value[:, 0]

    tensors = [*p.values(), *(added for _, added in effects)]
    parameters = [in_rows(tensor, rows) for tensor in tensors]
    # As a constant, the outcome may hold NaN without being taken for missing data.
    observed = pt.as_tensor(family.observed.value[rows])
    pm.CustomDist("y", *parameters, logp=logp, random=random, observed=observed, dims=dimension)
