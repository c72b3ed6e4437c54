"""Expected values for each row, computed batch by batch when they are asked for."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import windows
from bayestobit.data.table import Table
from bayestobit.estimands.known_groups import KnownGroups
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
    instruments = {v for d in designs.values() if d.is_held for v in d.formula.variables}
    if not instruments <= given:
        designs = {key: design for key, design in designs.items() if not design.is_held}
    needed = {
        key: design
        for key, design in designs.items()
        if not equations or family.equations.equation_of(key) in equations
    }
    variables = list(dict.fromkeys(v for d in needed.values() for v in d.formula.variables))
    frame = family.sample.conform_frame(data, variables, family.limits.columns)
    complete = frame[variables].notna().all(axis=1).to_numpy()
    matrices = {key: np.zeros((len(frame), len(design.names))) for key, design in designs.items()}
    if complete.any():
        complete_rows = frame[complete].reset_index(drop=True)
        for key, design in needed.items():
            built = design.build(complete_rows)
            design.require_finite(built, complete_rows)
            matrices[key][complete] = built
    return matrices, family.limits.of(frame), complete


class Predictions:
    """A quantity in each row of `data`, or in the fitted rows if that is None."""

    def __init__(
        self,
        family: Family,
        theta: Array,
        data: Any,
        which: Quantity,
        known: KnownGroups | None = None,
    ):
        self._known = known
        self._plain_theta = theta
        self._family = family
        self._which = which
        self._theta = np.asfortranarray(family.equations.expanded(theta))
        if data is None:
            self.index = family.sample.index
            self._matrices = family.equations.matrices
            self._limits = family.row_limits
            rows = rows_for(family, replace(which, among=None))
            complete = np.ones(len(self.index), bool) if rows is None else rows
        else:
            table = Table.of(data)
            self.index = table.index
            self._matrices, self._limits, complete = new_rows(family, table, which.equations)
        self.complete = complete & known.complete if known else complete
        self.bounds = which.range(*self._limits)

    def under(self, uncertainty: Uncertainty) -> "Predictions":
        """The same rows, at other vectors of theta."""
        other = copy.copy(self)
        other._plain_theta = uncertainty.theta
        other._theta = self._family.equations.expanded(uncertainty.theta)
        return other

    @property
    def depends_on_theta_alone(self) -> bool:
        """And not on draws of groups' effects or units' errors, or of a term from `adjust=`."""
        return not (self._known or self._family.equations.known)

    def _evaluate(
        self, rows: Array, count: int, by_term: Callable[[Array, dict[str, Array]], Predictors]
    ) -> Array:
        """Rows x `count`. `by_term` takes some positions among the `rows`, and their matrices."""
        family = self._family
        values = np.full((len(rows), count), np.nan)
        complete = np.flatnonzero(self.complete[rows])
        for part, window in windows(*(end[rows[complete]] for end in self._limits)):
            positions = complete[part]
            batch = rows[positions]
            matrices = {key: matrix[batch] for key, matrix in self._matrices.items()}
            if self._known:
                p = self._known.predicted(self._plain_theta, matrices, batch)
            else:
                p = family.equations.summed(by_term(positions, matrices))
            values[positions] = family.expect(p, window.as_columns(), [self._which])[0]
        return self._which.geometric.undone(values) if self._which.geometric else values

    def __call__(self, rows: Array) -> Array:
        """Some of the rows (rows x vectors of theta)."""

        def by_term(positions: Array, matrices: dict[str, Array]) -> Predictors:
            return self._family.equations.by_term(self._theta, matrices)

        return self._evaluate(rows, len(self._theta), by_term)

    def at_picked_draws(self, rows: Array, picks: Array) -> Array:
        """Each of the `rows` at the vectors of theta that its row of `picks` names."""
        theta = np.ascontiguousarray(self._theta)

        def by_term(positions: Array, matrices: dict[str, Array]) -> Predictors:
            return self._family.equations.by_term(theta.take(picks[positions], axis=0), matrices)

        return self._evaluate(rows, picks.shape[1], by_term)
