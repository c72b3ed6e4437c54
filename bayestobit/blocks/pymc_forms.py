"""The coefficients of blocks as variables of PyMC. Importing this loads it."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayestobit.blocks.block import Block, InPyMC
from bayestobit.blocks.covariance import Covariance, cholesky_of
from bayestobit.numerics.autodiff import Array

_ROWS_FOR_CENTRING = 4  # exact rows in a level


class Context(NamedTuple):
    """What a block may read of the model that is being built."""

    variables: Mapping[str, Any]  # of the parameters, by their predictor's key
    matrices: Mapping[str, Array]
    is_fitted: bool  # whether the rows are the fitted ones
    of_centred_columns: Collection[str]  # the keys of the variables that concern those
    residuals: Array | None  # of the main equation from its start, if there is one
    exact_rows: int


class _NonCentred(Transform):
    """Lets samplers move a normal variable in units of its own SD."""

    name = "standard"

    def forward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, sd = inputs
        return (value - mean) / sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, sd = inputs
        return mean + sd * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(inputs[-1])


def _add_dimension(block: Block) -> str:
    ((dimension, labels),) = block.coordinates.items()
    pm.modelcontext(None).add_coord(dimension, labels)
    return dimension


def add_coefficients(block: Block, context: Context, sd_of: Array) -> InPyMC:
    """Independent ones in a single level. `sd_of` gives each one's hyperparameter."""
    sds = pt.stack([context.variables[sd.key] for sd in block.hyperparameters])
    (name,) = block.variable_names
    dimension = _add_dimension(block)
    coefficients = pm.Normal(name, 0, sds[sd_of], dims=dimension, default_transform=_NonCentred())
    return InPyMC(addends=[(block.keys[0], context.matrices[block.name] @ coefficients)])


def add_effects(block: Block, context: Context) -> InPyMC:
    """Correlated ones in each level. Other rows than the fitted ones need only the loadings."""
    dimension = _add_dimension(block)
    transform = None if _suits_centring(block, context) else _NonCentred()
    names = iter(block.variable_names)
    rows: list[list[Any]] = []
    effects = []
    for covariance, _ in block.components:
        zeros = [0.0] * len(rows)
        standard: list[Any] = []
        for row in _cholesky_rows(covariance, context):
            rows.append(zeros + row)
            if context.is_fitted:
                *earlier, sd = row
                mean = sum(entry * a for entry, a in zip(earlier, standard, strict=True))
                effect = pm.Normal(
                    next(names), mean, sd, dims=dimension, default_transform=transform
                )
                effects.append(effect)
                standard.append((effect - mean) / sd)
    columns = zip(block.keys, effects, block.columns().T, strict=False)
    added = [(key, effect[block.codes] * column) for key, effect, column in columns]
    return InPyMC(effects=added, loadings=_loadings(block, _square(rows), context))


def _loadings(block: Block, root: Any, context: Context) -> dict[str, Any]:
    loadings = {}
    for name, (part, source) in block.loadings.items():
        if part.design:
            loadings[name] = context.matrices[name] @ root[list(part.positions), source]
        else:
            loadings[name] = root[part.positions[0], source]
    return loadings


def _suits_centring(block: Block, context: Context) -> bool:
    """Whether many exact rows pin each level's intercept: NUTS then mixes best on it as it is."""
    if block.keys != ["location"] or context.exact_rows < _ROWS_FOR_CENTRING * block.level_count:
        return False
    assert context.residuals is not None
    means = np.bincount(block.codes, context.residuals) / np.bincount(block.codes)
    between = means[block.codes]
    return bool(between.std() > 0.5 * (context.residuals - between).std())


def _square(rows: list[list[Any]]) -> Any:
    padded = ([*row, *[0.0] * (len(rows) - len(row))] for row in rows)
    return pt.stack([pt.stack(row) for row in padded])


def _cholesky_rows(covariance: Covariance, context: Context) -> list[list[Any]]:
    """For the formula's own columns, whose SDs and correlations it names if they are not free."""
    sds = [context.variables[sd.key] for sd in covariance.sds]
    pairs = zip(covariance.pairs, covariance.correlations, strict=True)
    correlations = {pair: context.variables[correlation.key] for pair, correlation in pairs}
    if covariance.sds[0].key in context.of_centred_columns:
        root = covariance.uncentring @ _square(cholesky_of(sds, correlations, pt.sqrt))
        sds = [pt.sqrt((root[j] ** 2).sum()) for j in range(len(sds))]
        correlations = {(j, k): root[j] @ root[k] / (sds[j] * sds[k]) for j, k in correlations}
        values = [*sds, *correlations.values()]
        for predictor, value in zip(covariance.predictors, values, strict=True):
            pm.Deterministic(predictor.variable, value)
    return cholesky_of(sds, correlations, pt.sqrt)
