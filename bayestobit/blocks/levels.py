"""The rule for rows whose level is known, unknown, or drawn afresh.

A level's effects are b = L a, with standard normal a. A row's *loading* on one entry of a is what
that entry adds to the row's equation, so the loadings give the covariance of an unknown level.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bayestobit.blocks.block import Block
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value

_NO_LOADING = 1e-150  # keeps the square root of a known level's variance differentiable
_LEAST_SD = 1e-6  # keeps a regression on an effect differentiable where its slope's column is zero


def effects_of(cholesky_rows: list[list[Value]], a: Sequence[Value] | Array) -> list[Value]:
    """b = L a. Zeros of L are None."""
    effects = []
    for row in cholesky_rows:
        first, *others = (entry * a[m] for m, entry in enumerate(row) if entry is not None)
        effects.append(sum(others, first))
    return effects


def loading_coefficients(block: Block, constants: Predictors) -> dict[str, Array]:
    """For each loading, what its part's columns are multiplied by (draws x columns)."""
    (root,) = block.root(constants)
    root = np.tensordot(block.uncentring, root, axes=1)
    return {name: root[part.positions, source].T for name, (part, source) in block.loadings.items()}


def _covariance_key(first: str, second: str) -> str:
    return " with ".join(sorted((first, second)))


def _add(p: Predictors, key: str, value: Value) -> None:
    p[key] = p[key] + value if key in p else value


def group_covariance(p: Predictors, first: str, second: str) -> Value | None:
    """What unknown groups add to the covariance of two equations in each row; None if nothing."""
    return p.get(_covariance_key(first, second))


def with_covariances(blocks: Blocks, p: Predictors) -> Predictors:
    """The predictors, with the covariances that their loadings give."""
    p = dict(p)
    for block in blocks:
        by_source: dict[int, Predictors] = defaultdict(dict)
        for name, (part, source) in block.loadings.items():
            if name in p:
                _add(by_source[source], part.key, p[name])
        for loadings in by_source.values():
            for first, second in itertools.combinations_with_replacement(loadings, 2):
                _add(p, _covariance_key(first, second), loadings[first] * loadings[second])
    return p


def without_covariances(p: Predictors, keys: Collection[str]) -> Predictors:
    """As if the groups of these equations were known."""
    known = {_covariance_key(first, second) for first in keys for second in keys}
    return {key: value for key, value in p.items() if key not in known}


class GroupEffect:
    """What unknown groups add to the equation `key` in each row, and what that tells of others.

    `unit` is about the size of that equation's errors.

    Attributes:
        slopes: By equation, what one SD of this effect adds to it on average.
        rest: The predictors with the covariances that remain once it is known.
    """

    def __init__(self, p: Predictors, key: str, unit: Value):
        sd = ad.sqrt(p[_covariance_key(key, key)] + (_LEAST_SD * unit) ** 2)
        others = [other for other in p if other != key and _covariance_key(key, other) in p]
        self.slopes = {other: p[_covariance_key(key, other)] / sd for other in others}
        known = {_covariance_key(key, other) for other in (key, *others)}
        self.rest = {name: value for name, value in p.items() if name not in known}
        for first, second in itertools.combinations_with_replacement(others, 2):
            explained = self.slopes[first] * self.slopes[second]
            _add(self.rest, _covariance_key(first, second), -explained)
        self.slopes[key] = sd

    def at(self, score: Value) -> Predictors:
        """The predictors of the groups in which it lies `score` SDs above its mean."""
        return self.rest | {key: self.rest[key] + b * score for key, b in self.slopes.items()}


def in_known_levels(
    block: Block, p: Predictors, matrices: Mapping[str, Any], codes: Array, effects: Array
) -> Predictors:
    """The predictors given the block's `effects`. A row with a negative code keeps its loadings."""
    p = dict(p)
    is_new = (codes < 0)[:, None]
    matrix_names = {part: name for name, (part, _) in block.loadings.items() if part.key in p}
    for part, name in matrix_names.items():
        for column, position in enumerate(part.positions):
            added = effects[position, codes]
            if part.design:
                added = added * matrices[name][:, [column]]
            if is_new.any():
                added = np.where(is_new, 0.0, added)
            p[part.key] = p[part.key] + added
    if is_new.any():
        return p | {name: p[name] * is_new + _NO_LOADING for name in block.loadings if name in p}
    return {key: value for key, value in p.items() if key not in block.loadings}


def in_new_levels(
    blocks: Blocks,
    p: Predictors,
    rng: np.random.Generator,
    codes: Mapping[Grouping, Array],
    drawn: Mapping[tuple[Grouping, int], Array] = {},
) -> Predictors:
    """The predictors of rows whose levels are drawn afresh. `codes` tell which rows share one.

    Some entries of a may be `drawn` already (levels x draws), by their factor and position.
    """
    by_grouping = blocks.by_grouping
    p = without_covariances(p, {key for block in by_grouping.values() for key in block.keys})
    for grouping, block in by_grouping.items():
        levels, rows = np.unique(codes[grouping], return_inverse=True)
        loadings = {
            name: its for name, its in block.loadings.items() if its.part.key in p and name in p
        }
        draws = max((p[part.key].shape[1] for part, _ in loadings.values()), default=0)
        a = rng.standard_normal((block.width, len(levels), draws))
        for name, (part, source) in loadings.items():
            standard = drawn.get((grouping, source), a[source])
            p[part.key] = p[part.key] + p.pop(name) * standard[rows]
    return p
