"""The linear predictors of rows: all the columns that enter them, and their evaluation.

Each set of columns has a name, a matrix, and a slice of one long vector. That vector has

1. the parameters;
2. the coefficients of blocks that have a single level, and any others that are known in each draw.
   With these it is *theta*;
3. what the loadings of groups are multiplied by, and a 1 for each offset and column of data.
   With these it is *expanded*.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.levels import loading_coefficients, with_covariances
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.formula.design import Design
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array


class Known(NamedTuple):
    """What each draw adds to an equation: sparse columns times further entries of theta."""

    key: str
    at: slice
    matrix: Any  # in the fitted rows


class Equations:
    """`data` are columns that a family reads among its predictors.

    Attributes:
        designs: By name, of every set of columns that can be built for new rows.
        slices: By name, where the coefficients of each stand.
        added: By name, the equation to which a set of columns is added.
        offsets: The names of those among them whose coefficients are 1.
        known: By name, the terms that exist in the fitted rows only.
        level_effects: Those of the factors whose level all rows in question share.
        width: The length of theta, without known terms.
    """

    def __init__(
        self, layout: Layout, blocks: Blocks | None = None, data: Mapping[str, Design] | None = None
    ):
        self.layout = layout
        self.blocks = blocks or Blocks()
        self.designs = dict(layout.designs)
        self.slices = dict(layout.slices)
        for key, (equation, position) in layout.exposed.items():
            start = layout.slices[equation.key].start + position
            self.slices[key] = slice(start, start + 1)
        self.added: dict[str, str] = {}
        self.offsets: list[str] = []
        self.data = list(data or {})
        self.known: dict[str, Known] = {}
        self.level_effects: Effects = {}
        self.width = layout.size
        self._expansion = 0
        for block in self.blocks.in_theta:
            (part,) = block.parts
            self._add(block.name, part.key, part.design, self.width, block.width)
            self.width += block.width
        for key, design in layout.designs.items():
            if design.offset:
                name = f"{key} offset"
                self.offsets.append(name)
                self.added[name] = key
                self._expand_by(name, design.offset, len(design.offset.names))
        for name, column in (data or {}).items():
            self._expand_by(name, column, 1)
        for block in self.blocks:
            for name, (part, _) in block.loadings.items():
                self._expand_by(name, part.design, len(part.positions))

    def _add(self, name: str, key: str, design: Design | None, start: int, count: int) -> None:
        self.added[name] = key
        self.slices[name] = slice(start, start + count)
        if design:
            self.designs[name] = design

    def _expand_by(self, name: str, design: Design | None, count: int) -> None:
        """These count from the end, since theta may grow."""
        self.slices[name] = slice(-self._expansion - count, -self._expansion or None)
        self._expansion += count
        if design:
            self.designs[name] = design

    @property
    def _theta_length(self) -> int:
        return max([self.width, *(term.at.stop for term in self.known.values())])

    @property
    def has_coefficients(self) -> bool:
        """Whether theta holds more than the parameters."""
        return self._theta_length > self.layout.size

    @property
    def matrices(self) -> dict[str, Any]:
        """Every set of columns, in the fitted rows."""
        built = {name: design.matrix for name, design in self.designs.items()}
        return built | {name: term.matrix for name, term in self.known.items()}

    def equation_of(self, name: str) -> str:
        """The key of the equation that a set of columns belongs to."""
        for block in self.blocks:
            if name in block.loadings:
                return block.loadings[name].part.key
        return self.added.get(name, name)

    # Variants

    def with_known(self, name: str, key: str, matrix: Any) -> "Equations":
        """With a term whose coefficients follow all others in theta."""
        start = self._theta_length
        other = copy.copy(self)
        other.known = self.known | {name: Known(key, slice(start, start + matrix.shape[1]), matrix)}
        return other

    def with_view(self, key: str, design: Design, constants: Sequence[Predictor]) -> "Equations":
        """With a further predictor, whose coefficients are these neighbouring `constants`."""
        first, *_, last = self.layout.positions(constants)
        other = copy.copy(self)
        other.designs = self.designs | {key: design}
        other.slices = self.slices | {key: slice(first, last + 1)}
        return other

    def given_effects(self, groupings: list[Grouping]) -> "Equations":
        """With these factors' effects following in theta, term by term."""
        other = self
        for grouping in groupings:
            block = self.blocks.by_grouping[grouping]
            cells = (np.arange(len(block.codes)), block.codes)
            shape = (len(block.codes), block.level_count)
            for j, column in enumerate(block.columns().T):
                matrix = sparse.csr_array((column, cells), shape)
                other = other.with_known(f"{block.name} effect {j}", block.keys[j], matrix)
        return other

    def within_levels(self, effects: Effects) -> "Equations":
        """For rows that share their level of these factors, whose effects then end theta."""
        settled = [self.blocks.by_grouping[grouping] for grouping in effects]
        loadings = {name for block in settled for name in block.loadings}
        other = copy.copy(self)
        other.blocks = self.blocks.without(effects)
        other.slices = {name: at for name, at in self.slices.items() if name not in loadings}
        other.designs = {name: d for name, d in self.designs.items() if name not in loadings}
        other.added = dict(self.added)
        other.level_effects = effects
        start = self._theta_length
        for number, part in enumerate(part for block in settled for part in block.parts):
            count = len(part.positions)
            other._add(f"effects of the level {number}", part.key, part.design, start, count)
            start += count
        return other

    # Given all coefficients, as a likelihood needs it

    def evaluate(self, values: Array, matrices: dict[str, Array], order: int = 0) -> Predictors:
        """The predictors for `values` (draws x parameters), in the basis of the `matrices`.

        Equations without a matrix are left out. `order` says how many derivatives they carry.
        """
        columns = values.T
        p = {}
        for key, at in self.layout.slices.items():
            if key in self.layout.exposed:
                if key in matrices:  # whose rows are all alike
                    p[key] = matrices[key][:1] @ columns[at]
            elif key in matrices:
                p[key] = matrices[key] @ columns[at]
            elif key not in self.designs:
                p[key] = columns[at]
        for name, key in self.added.items():
            if name not in matrices or key not in p:
                continue
            if name in self.offsets:
                p[key] = p[key] + matrices[name].sum(axis=1)[:, None]
            else:
                p[key] = p[key] + matrices[name] @ columns[self.slices[name]]
        self._add_known(p, columns, matrices)
        return {key: ad.seed(key, value, order) for key, value in p.items()}

    def _add_known(self, p: Predictors, columns: Array, matrices: dict[str, Array]) -> None:
        for name, (key, at, _) in self.known.items():
            if name in matrices and key in p:
                p[key] = p[key] + matrices[name] @ columns[at]

    # With unknown groups, as predictions need it: expand, evaluate term by term, and sum

    def expanded(self, theta: Array) -> Array:
        if not self._expansion:
            return theta
        expanded = np.hstack([theta, np.ones((len(theta), self._expansion))])
        constants = self.layout.constants(theta)
        for block in self.blocks.by_grouping.values():
            for name, values in loading_coefficients(block, constants).items():
                expanded[:, self.slices[name]] = values
        return expanded

    def by_term(self, expanded: Array, matrices: dict[str, Array]) -> Predictors:
        """The predictors, with each offset, smooth and loading as one of its own.

        `expanded` is draws x entries, or rows x draws x entries if each row has its own draws.
        """
        is_by_row = expanded.ndim == 3
        p = {}
        for name, at in self.slices.items():
            coefficients = expanded[..., at]
            if name in matrices and is_by_row:
                p[name] = (coefficients @ matrices[name][..., None])[..., 0]
            elif name in matrices:
                p[name] = matrices[name] @ coefficients.T
            elif name not in self.designs:
                p[name] = coefficients[..., 0] if is_by_row else coefficients.T
        self._add_known(p, expanded.T, matrices)
        return p

    def summed(self, p: Predictors) -> Predictors:
        """Add offsets and smooths to their linear predictors, and the groups' covariances."""
        if self.added:
            p = dict(p)
            for name, key in self.added.items():
                if key in p:  # which may lack the first stages
                    p[key] = p[key] + p.pop(name)
        return with_covariances(self.blocks, p) if self.blocks else p

    def predicted(self, theta: Array, matrices: dict[str, Array]) -> Predictors:
        """All three steps, for the rows of the `matrices`."""
        return self.summed(self.by_term(self.expanded(theta), matrices))

    def at_rows(self, theta: Array, rows: Array | slice = slice(None)) -> Predictors:
        """The same, for some fitted rows."""
        return self.predicted(theta, {key: matrix[rows] for key, matrix in self.matrices.items()})
