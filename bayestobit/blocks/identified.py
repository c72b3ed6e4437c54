"""Refusals of grouped terms whose variances the rows cannot tell apart, or from sigma."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from bayestobit.formula.multilevel import BarTerm
from bayestobit.numerics.autodiff import Array

_DEPENDENT = 1e-11  # an eigenvalue of the matrices' correlations
_ROUNDING = 1e-7  # relative; that of single precision
_SPARE_ROWS = 10  # beyond the coefficients and groups, so that an exact fit is no accident


def require_repeated_levels(sample: Sample, grouping: Grouping, spelling: str) -> None:
    if len(grouping.levels) < 2:
        raise ValueError(f"{spelling} has one level. Leave it out.")
    frequencies = None if sample.survey else sample.weights
    if np.bincount(grouping.codes, frequencies).max() <= 1 and not sample.is_saved:
        raise ValueError(
            f"Every level of {spelling} has one row, so its variance cannot be told from the "
            "error's. Leave it out, or name the column that repeats."
        )


def require_ties_of_one_factor(bars: Sequence[tuple[str, BarTerm]]) -> None:
    """The `bars` come with their equations' keys. A label may span the nested factors of `a/b`."""
    factors: dict[str, dict[str, set[frozenset[str]]]] = defaultdict(lambda: defaultdict(set))
    for key, bar in bars:
        if bar.tie:
            factors[bar.tie][key].add(frozenset(bar.columns))
    for tie, by_equation in factors.items():
        first, *others = by_equation.values()
        is_nested = all(a < b or b < a for a, b in itertools.combinations(first, 2))
        if not is_nested or any(other != first for other in others):
            names = dict.fromkeys(repr(bar.label) for _, bar in bars if bar.tie == tie)
            raise ValueError(
                f"The label {tie} stands with {' and with '.join(names)}, but only the effects of "
                "one factor can be correlated. Give each factor its own label."
            )


def require_own_effects(
    sample: Sample, grouping: Grouping, design: Design, is_correlated: bool
) -> None:
    """Each column must vary within some level, and under `||` none may be a category."""
    if not (is_correlated or sample.is_saved):
        _refuse_categories(sample, grouping.name, design)
    rows = slice(None) if design.complete is None else design.complete
    matrix = design.matrix[rows]
    codes = grouping.codes[rows]
    one_row_of_each = np.zeros((len(grouping.levels), matrix.shape[1]))
    one_row_of_each[codes] = matrix
    is_constant_within = (matrix == one_row_of_each[codes]).all(axis=0)
    for j in np.flatnonzero(is_constant_within):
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
        is_bare = any(
            expression.is_column and name in expression.variables
            for expression in formula.expressions.values()
        )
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
        """The row and the column of each variance and covariance."""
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


def require_errors_within_groups(blocks: Blocks, equation: Equation, observed: Observed) -> None:
    """sigma falls to zero if the terms, with an intercept for each group, fit the exact values."""
    design = equation.predictor.design
    rows = np.flatnonzero(observed.exact)
    # Where nearly all rows are censored, those may well contradict such a fit.
    if not (blocks.groupings and design and equation.scale) or len(rows) < len(observed.exact) / 4:
        return
    y = observed.value - design.shift
    width = design.matrix.shape[1]
    for effects in _effects_in(blocks, equation.predictor.key, rows):
        spare = len(rows) - np.count_nonzero(np.bincount(effects.codes)) - width
        if "Intercept" not in effects.names or spare < _SPARE_ROWS:
            continue
        by_group = np.argsort(effects.codes, kind="stable")
        subsets = (by_group[: 2 * width + 200], by_group)  # a few rows nearly always settle it
        if all(_fits_within(design.matrix[rows[s]], y[rows[s]], effects.codes[s]) for s in subsets):
            raise ValueError(
                f"The terms fit the outcome exactly within each level of {effects.factor!r}, so "
                "sigma falls to zero. Remove the term that restates it, as a year restates an age."
            )


def _fits_within(columns: Array, y: Array, codes: Array) -> bool:
    table = pd.DataFrame(np.column_stack([columns, y]))
    deviations = (table - table.groupby(codes).transform("first")).to_numpy()
    deviations = deviations / np.maximum(np.abs(deviations).max(axis=0), 1e-300)
    columns, y = deviations[:, :-1], deviations[:, -1]
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    return bool(np.abs(residuals).max() <= _ROUNDING)


def _inner_products(a: _Effects, b: _Effects, weights: Array) -> Array:
    """Between the matrices of `a`'s pairs and those of `b`'s, from sums in the cells they share."""
    _, cells = np.unique(a.codes * (b.codes.max() + 1) + b.codes, return_inverse=True)
    summing: Any = sparse.csr_array((weights, (cells, np.arange(len(cells)))))
    sums = np.stack([summing @ (column[:, None] * b.columns) for column in a.columns.T], axis=1)
    products = np.tensordot(sums, sums, axes=(0, 0))
    i, j = (positions[:, None] for positions in a.pairs)
    k, m = b.pairs
    return (products[i, k, j, m] + products[i, m, j, k]) / 2


def _gram_matrix(effects: list[_Effects], errors: Array, weights: Array) -> Array:
    """The inner products of the effects' matrices, and then of the `errors`' diagonal ones."""
    among_effects = np.block([[_inner_products(a, b, weights) for b in effects] for a in effects])
    diagonals = np.hstack([e.columns[:, e.pairs[0]] * e.columns[:, e.pairs[1]] for e in effects])
    with_errors = diagonals.T * weights @ errors
    among_errors = errors.T * weights @ errors
    return np.block([[among_effects, with_errors], [with_errors.T, among_errors]])


def require_identified_variances(
    blocks: Blocks, equation: Equation, seen: Array, sample: Sample
) -> None:
    """The covariance of the latent outcomes is a sum of known matrices, each times a parameter.

    These are identified if the matrices are linearly independent, which their inner products
    tell. A probit's error counts too, since it sets the latent scale.
    """
    rows = np.flatnonzero(seen)
    effects = list(_effects_in(blocks, equation.predictor.key, rows))
    if not effects:
        return
    weights = np.ones(len(rows)) if sample.survey else sample.weights[rows]
    errors = equation.scale.orthonormal(rows) if equation.scale else np.ones((len(rows), 1))
    gram = _gram_matrix(effects, errors, weights)
    norms = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    if values[0] > _DEPENDENT:
        return

    is_involved = np.linalg.norm(vectors[:, values <= _DEPENDENT], axis=1) > 1e-4
    ends = np.cumsum([len(term.pairs[0]) for term in effects])
    *involved_by_term, involved_errors = np.split(is_involved, ends)
    culprits = [
        f"{', '.join(term.names)} by {term.factor!r}"
        for term, involved in zip(effects, involved_by_term, strict=True)
        if involved.any()
    ]
    other = "sigma" if involved_errors.any() else "each other"
    raise ValueError(
        f"The variances of {' and of '.join(culprits)} are not identified: these rows cannot tell "
        f"them from {other}, as when each level has one row for each of its effects, at the same "
        "times as all others. Drop a random slope or its correlation; "
        f"(1 | {effects[0].factor}) alone needs two rows in some levels."
    )
