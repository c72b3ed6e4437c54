"""Expected values for each row, computed block by block when they are asked for."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.levels import in_known_levels
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import MISSING_LEVEL
from bayestobit.data.limits import windows
from bayestobit.data.table import Table
from bayestobit.estimation.uncertainty import Uncertainty
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.families.row_masks import rows_for
from bayestobit.numerics.autodiff import Array


def new_rows(
    family: Family, data: Table, equations: Sequence[str] = ()
) -> tuple[dict[str, Array], tuple[Array, Array], Array]:
    """The designs and limits of new data, and which rows have what the `equations` need."""
    if family.equations.known:
        raise ValueError(
            "The term that adjust= added is known in the fitted rows only. For others, use "
            "to_pymc(data=, adjust=) with pm.sample_posterior_predictive()."
        )
    designs = family.equations.designs
    # Rows that lack the instruments tell nothing of their errors, which are then averaged over.
    given = {*data.names, *data.index.names}
    if not all(given >= set(d.formula.variables) for d in designs.values() if d.is_held):
        designs = {key: design for key, design in designs.items() if not design.is_held}
    read = {
        k: design
        for k, design in designs.items()
        if not equations or family.equations.equation_of(k) in equations
    }
    variables = list(dict.fromkeys(v for design in read.values() for v in design.formula.variables))
    frame = family.sample.conform_frame(data, variables, family.limits.columns)
    complete = frame[variables].notna().all(axis=1).to_numpy()
    known = frame[complete].reset_index(drop=True)
    matrices = {key: np.zeros((len(frame), len(design.names))) for key, design in designs.items()}
    for key, design in read.items() if len(known) else ():
        matrices[key][complete] = built = design.build(known)
        design.require_finite(built, known)
    return matrices, family.limits.of(frame), complete


class Predictions:
    """A quantity in each row. `effects` (terms x levels x vectors) are those of the known
    factors.
    """

    def __init__(self, family: Family, theta: Array, data: Any, which: Quantity, effects: Effects):
        self._family, self._which, self._effects = family, which, effects
        self._theta = np.asfortranarray(family.equations.expanded(theta))
        if data is None:
            self.index, self._limits = family.sample.index, family.row_limits
            self._matrices = family.equations.matrices
            rows = rows_for(family, replace(which, among=None))
            self._complete = np.ones(len(self.index), bool) if rows is None else rows
        else:
            data = Table.of(data)
            self.index = data.index
            self._matrices, self._limits, self._complete = new_rows(family, data, which.equations)
        self._codes = {f: f.codes if data is None else f.codes_in(data) for f in effects}
        self._complete = np.all(
            [self._complete, *(c != MISSING_LEVEL for c in self._codes.values())], axis=0
        )
        self.bounds = which.range(*self._limits)

    def under(self, uncertainty: Uncertainty) -> "Predictions":
        other = copy.copy(self)
        other._theta = self._family.equations.expanded(uncertainty.theta)
        return other

    @property
    def depends_on_theta_alone(self) -> bool:
        """And not on draws of groups' effects, or of a term that `adjust=` added."""
        return not (self._effects or self._family.equations.known)

    def _evaluated(
        self, rows: Array, count: int, apart: Callable[[Array, dict[str, Array]], Predictors]
    ) -> Array:
        family, out = self._family, np.full((len(rows), count), np.nan)
        present = np.flatnonzero(self._complete[rows])
        for part, window in windows(*(end[rows[present]] for end in self._limits)):
            own = rows[present[part]]
            matrices = {key: matrix[own] for key, matrix in self._matrices.items()}
            p = apart(present[part], matrices)
            for grouping, effects in self._effects.items():
                block = family.blocks.by_grouping[grouping]
                p = in_known_levels(block, p, matrices, self._codes[grouping][own], effects)
            p = family.equations.summed(p)
            out[present[part]] = family.expect(p, window.as_columns(), [self._which])[0]
        return self._which.geometric.undone(out) if self._which.geometric else out

    def __call__(self, rows: Array) -> Array:
        """Some of the rows (rows x vectors of theta)."""
        equations, theta = self._family.equations, self._theta
        return self._evaluated(
            rows, len(theta), lambda _, matrices: equations.by_term(theta, matrices)
        )

    def at_own_draws(self, rows: Array, picks: Array) -> Array:
        """Each of the `rows` at the vectors of theta that its row of `picks` names."""
        equations, theta = self._family.equations, np.ascontiguousarray(self._theta)
        return self._evaluated(
            rows, picks.shape[1], lambda part, m: equations.by_term(theta.take(picks[part], 0), m)
        )
