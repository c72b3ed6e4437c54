"""Refusals of grouped terms whose variances the rows cannot tell apart, or from sigma."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Equation
from bayestobit.data.grouping import Grouping
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.formula.design import Design
from bayestobit.formula.levels import is_category
from bayestobit.numerics.autodiff import Array

_DEPENDENT = 1e-11  # an eigenvalue of the matrices' correlations


def require_repeated_levels(sample: Sample, grouping: Grouping, spelling: str) -> None:
    if len(grouping.levels) < 2:
        raise ValueError(f"{spelling} has one level. Leave it out.")
    counts = None if sample.survey else sample.weights
    if np.bincount(grouping.codes, counts).max() <= 1 and not sample.is_saved:
        raise ValueError(
            f"Every level of {spelling} has one row, so its variance cannot be told from the "
            "error's. Leave it out, or name the column that repeats."
        )


def require_own_effects(
    sample: Sample, grouping: Grouping, design: Design, is_correlated: bool
) -> None:
    """Each column must vary within some level, and under `||` none may be a category."""
    if not (is_correlated or sample.is_saved):
        _refuse_categories(sample, grouping.name, design)
    rows = slice(None) if design.complete is None else design.complete
    matrix, codes = design.matrix[rows], grouping.codes[rows]
    one_row_of_each = np.zeros((len(grouping.levels), matrix.shape[1]))
    one_row_of_each[codes] = matrix
    for j in np.flatnonzero((matrix == one_row_of_each[codes]).all(axis=0)):
        acts_as_intercept = j == 0 and len(np.unique(matrix[:, j])) <= 2
        if not acts_as_intercept:
            name = design.names[j]
            raise ValueError(
                f"{name} is constant within every level of {grouping.name!r}, so no level has "
                f"a slope of its own. Keep {name} among the fixed terms only."
            )


def _refuse_categories(sample: Sample, factor: str, design: Design) -> None:
    """Under `||`, lme4 leaves a category's effects correlated."""
    formula = design.formula
    for name in formula.variables:
        is_bare = any(e.is_column and name in e.variables for e in formula.expressions.values())
        if name in formula.categories or (is_bare and is_category(sample.frame[name])):
            raise ValueError(
                f"|| with the category {name!r} would give a model that depends on its base "
                f"level, and that is not lme4's. Write (1 + {name} | {factor}) for effects "
                f"with any covariance, or (1 | {factor}) + (1 | {factor}:{name}) for "
                "independent ones of one variance."
            )


def require_outcome_varies(grouping: Grouping, observed: Observed, name: str) -> None:
    exact = observed.exact
    values = pd.Series(observed.value[exact]).groupby(grouping.codes[exact])
    is_repeated = exact.sum() > values.ngroups + 2 and exact.sum() > len(exact) / 4
    if is_repeated and (values.min() == values.max()).all():
        raise ValueError(
            f"{name!r} is constant within each level of {grouping.name!r}, so sigma would be zero. "
            "Keep one row for each level, and leave the groups out."
        )


class _Effects(NamedTuple):
    """Effects with one covariance matrix, in the rows that inform their equation."""

    factor: str
    names: list[str]
    codes: Array
    columns: Array

    @property
    def pairs(self) -> tuple[Array, Array]:
        first, second = np.triu_indices(len(self.names))
        return first, second


def _effects_in(blocks: Blocks, key: str, rows: Array) -> Iterator[_Effects]:
    for block in blocks.by_grouping.values():
        columns = block.centred_columns()[rows]
        for _, (positions,) in block.components:
            in_equation = [j for j in positions if block.keys[j] == key]
            if in_equation:
                names = [block.terms[j] for j in in_equation]
                yield _Effects(block.name, names, block.codes[rows], columns[:, in_equation])


def _inner_products(a: _Effects, b: _Effects, weights: Array) -> Array:
    """Between the matrices of one's pairs of effects and the other's, from sums in shared cells."""
    cells = np.unique(a.codes * (b.codes.max() + 1) + b.codes, return_inverse=True)[1]
    summing: Any = sparse.csr_array((weights, (cells, np.arange(len(cells)))))
    sums = np.stack([summing @ (column[:, None] * b.columns) for column in a.columns.T], axis=1)
    products = np.tensordot(sums, sums, axes=(0, 0))
    (i, j), (k, m) = (pair[:, None] for pair in a.pairs), b.pairs
    return (products[i, k, j, m] + products[i, m, j, k]) / 2


def require_identified_variances(
    random: Blocks, equation: Equation, seen: Array, sample: Sample
) -> None:
    """The covariance of the latent outcomes is a sum of known matrices, each times a parameter.

    These are identified if the matrices are linearly independent, which their inner products
    tell. A probit's error counts too, since it sets the latent scale.
    """
    rows = np.flatnonzero(seen)
    scale = equation.scale
    blocks = list(_effects_in(random, equation.predictor.key, rows))
    if not blocks:
        return
    weights = np.ones(len(rows)) if sample.survey else sample.weights[rows]
    errors = scale.orthonormal(rows) if scale else np.ones((len(rows), 1))
    diagonals = np.hstack([b.columns[:, b.pairs[0]] * b.columns[:, b.pairs[1]] for b in blocks])
    between = np.block([[_inner_products(a, b, weights) for b in blocks] for a in blocks])
    with_errors = diagonals.T * weights @ errors
    gram = np.block([[between, with_errors], [with_errors.T, errors.T * weights @ errors]])
    size = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    values, vectors = np.linalg.eigh(gram / size / size[:, None])
    if values[0] > _DEPENDENT:
        return
    involved = np.linalg.norm(vectors[:, values <= _DEPENDENT], axis=1) > 1e-4
    ends = np.cumsum([0, *(len(block.pairs[0]) for block in blocks)])
    culprits = [
        f"{', '.join(block.names)} by {block.factor!r}"
        for block, (start, stop) in zip(blocks, itertools.pairwise(ends), strict=True)
        if involved[start:stop].any()
    ]
    other = "sigma" if involved[ends[-1] :].any() else "each other"
    raise ValueError(
        f"The variances of {' and of '.join(culprits)} are not identified: these rows cannot tell "
        f"them from {other}, as when each level has one row for each of its effects, at the same "
        "times as all others. Drop a random slope or its correlation; (1 | "
        f"{blocks[0].factor}) alone needs two rows in some levels."
    )
