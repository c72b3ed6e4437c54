"""`groups=`: rows that take the effects of their own levels, and the errors of their own unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.levels import in_known_levels
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import MISSING_LEVEL, Grouping
from bayestobit.data.table import Table
from bayestobit.estimands.known_units import KnownUnits
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array


class Known(NamedTuple):
    """What `groups=` asks for."""

    factors: Sequence[Grouping] = ()
    has_units: bool = False

    def __bool__(self) -> bool:
        return bool(self.factors) or self.has_units


class KnownGroups:
    """For the rows of `data`, or the fitted ones. `effects` are those of all factors.

    Attributes:
        complete: Which rows tell their levels.
    """

    def __init__(self, family: Family, data: Table | None, known: Known, effects: Effects):
        self._family = family
        self._effects = effects
        self._codes = {g: g.codes if data is None else g.codes_in(data) for g in known.factors}
        self.units = KnownUnits(family, data, effects) if known.has_units else None
        told = [codes != MISSING_LEVEL for codes in self._codes.values()]
        self.complete = np.all([*told, self.units.complete] if self.units else told, axis=0)

    def with_effects(
        self, p: Predictors, matrices: dict[str, Array], rows: Array, draws: slice = slice(None)
    ) -> Predictors:
        """The summed predictors of some `rows` in some `draws`, from those by term."""
        for grouping, codes in self._codes.items():
            block = self._family.blocks.by_grouping[grouping]
            p = in_known_levels(
                block, p, matrices, codes[rows], self._effects[grouping][..., draws]
            )
        return self._family.equations.summed(p)

    def predicted(
        self, theta: Array, matrices: dict[str, Array], rows: Array, draws: slice = slice(None)
    ) -> Predictors:
        """Given all that is known. `theta` holds those `draws` alone."""
        equations = self._family.equations
        by_term = equations.by_term(equations.expanded(theta), matrices)
        p = self.with_effects(by_term, matrices, rows, draws)
        return self.units.adjusted(p, rows, theta, draws) if self.units else p
