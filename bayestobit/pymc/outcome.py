"""The observed variable `y`. Its log density in a row is the row's whole log-likelihood."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.levels import in_new_levels
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.data.limits import RowLimits
from bayestobit.families.family import Family
from bayestobit.families.pymc_outcome import in_rows
from bayestobit.likelihood.repeated_rows import repeated_rows
from bayestobit.numerics.autodiff import Array

# Predictive draws come from NumPy, on which Numba would remark in every call.
warnings.filterwarnings("ignore", "Numba will use object mode to run CustomDist_(y|.*beta|nu)_rv")


def _columns(keys: Iterable[str], parameters: Sequence[Array]) -> Predictors:
    return {key: np.reshape(x, (-1, 1)) for key, x in zip(keys, parameters, strict=False)}


def add_unseen_outcome(
    family: Family, p: dict[str, Any], limits: RowLimits, codes: dict[Grouping, Array]
) -> None:
    """That of other rows, which can only be predicted."""

    def logp(*_: Any) -> Any:
        raise ValueError("to_pymc(data=) predicts other rows. To sample, leave data= out.")

    @np.errstate(all="ignore")
    def random(*parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        own = in_new_levels(family.blocks, _columns(p, parameters), rng, codes)
        return family.draw(own, rng, limits).value[:, 0]

    unseen = pt.as_tensor(np.full(len(limits[0]), np.nan))
    pm.CustomDist("y", *p.values(), logp=logp, random=random, observed=unseen, dims="row")


def add_outcome(family: Family, p: dict[str, Any], effects: list[tuple[str, Any]]) -> None:
    """`effects` are what the rows' groups add to each equation. Replicates get new groups."""
    weights, keys = family.sample.weights, list(p)
    if (weights == 1).all() and not effects and (own := family.pymc_distribution(p)):
        own[0]("y", **own[1], observed=family.observed.value, dims="row")
        return
    rows, dimension = repeated_rows(weights), "row"
    if rows is None:
        rows, factors = np.arange(len(weights)), weights
    else:
        factors = np.ones(len(rows))
    if len(rows) > len(weights):
        dimension = "repeated_row"
        pm.modelcontext(None).add_coord(dimension, np.arange(len(rows)))
    first = rows.searchsorted(np.arange(len(weights)))

    def logp(_: Any, *parameters: Any) -> Any:
        tensors = [in_rows(tensor, first) for tensor in parameters]
        own = dict(zip(keys, tensors, strict=False))
        for (key, _), added in zip(effects, tensors[len(keys) :], strict=True):
            own[key] = own[key] + added
        return family.pymc_density(own)[rows] * factors

    @np.errstate(all="ignore")  # wide priors imply absurd outcomes
    def random(*parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        own = _columns(keys, parameters)
        lower, upper = family.row_limits
        drawn = family.draw(
            family.given_new_groups(own, rng, rows), rng, (lower[rows], upper[rows])
        )
        return drawn.value[:, 0]

    parameters = [
        in_rows(tensor, rows) for tensor in (*p.values(), *(added for _, added in effects))
    ]
    # As a constant, the outcome may hold NaN without being taken for missing data.
    observed = pt.as_tensor(family.observed.value[rows])
    pm.CustomDist("y", *parameters, logp=logp, random=random, observed=observed, dims=dimension)
