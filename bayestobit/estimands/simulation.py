"""Data simulated from draws of the parameters."""

from typing import Any

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.levels import in_known_levels
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import windows
from bayestobit.data.table import Table
from bayestobit.estimands.known_groups import KnownGroups
from bayestobit.estimands.predictions import new_rows
from bayestobit.families.dependence import DRAWN_ERRORS, Places
from bayestobit.families.family import Family
from bayestobit.families.row_masks import given_new_groups, where_complete
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.parallel import CELLS, spans


@np.errstate(all="ignore")  # wide priors imply absurd outcomes
def replicate(
    family: Family, theta: Array, rng: np.random.Generator, informing: bool = False
) -> Array:
    """New outcomes (draws x rows), censored as the data are. Groups are drawn afresh.

    With `informing`, they are drawn given that the same rows inform the outcome's equations.
    """
    values = np.empty((len(theta), len(family.sample)))
    for span in spans(len(theta), 4 * CELLS // len(family.sample)):
        p = given_new_groups(family, family.equations.at_rows(theta[span]), rng)
        if informing:
            values[span] = family.draw_informing(p, rng).T
        else:
            values[span] = family.draw(p, rng, family.row_limits).value.T
    return values


def in_draws(effects: Effects, draws: slice | Array) -> Effects:
    return {grouping: values[..., draws] for grouping, values in effects.items()}


def given_effects(family: Family, theta: Array, effects: Effects) -> Predictors:
    """The predictors of the fitted rows, with each factor's `effects`."""
    equations = family.equations
    p = equations.by_term(equations.expanded(theta), equations.matrices)
    for grouping, block in family.blocks.by_grouping.items():
        p = in_known_levels(block, p, equations.matrices, grouping.codes, effects[grouping])
    return where_complete(family, equations.summed(p))


@np.errstate(all="ignore")
def impute(family: Family, theta: Array, effects: Effects, rng: np.random.Generator) -> Array:
    """Latent outcomes (locations x draws x rows), given the data and the groups' `effects`."""
    values = np.empty((len(family.locations), len(theta), len(family.sample)))
    for span in spans(len(theta), 4 * CELLS // len(family.sample)):
        p = given_effects(family, theta[span], in_draws(effects, span))
        values[:, span] = family.draw_latent(p, rng).mT
    return values


class NewOutcomes:
    """Replicates for other rows, or for the fitted ones. Groups are new, unless `known`."""

    def __init__(self, family: Family, data: Any, known: KnownGroups | None = None):
        self._family = family
        self._known = known
        self._places = None
        if data is None:
            self.index = family.sample.index
            self.matrices = family.equations.matrices
            self.limits = family.row_limits
            self.complete = family.sample.having(family.sample.variables)
            self._codes = {g: g.codes for g in family.groupings}
        else:
            table = Table.of(data)
            self.index = table.index
            self._places = family.dependence.places_in(table) if family.dependence else None
            self.matrices, self.limits, self.complete = new_rows(family, table)
            alone = -1 - np.arange(len(table))  # an incomplete row tells nothing of its level
            self._codes = {
                g: np.where(self.complete, g.shared_in(table), alone) for g in family.groupings
            }

        if known:
            self.complete = self.complete & known.complete

    def predictors(self, theta: Array, rows: Array, draws: slice) -> Predictors:
        """Of some `rows`. `theta` holds those `draws` alone."""
        matrices = {key: matrix[rows] for key, matrix in self.matrices.items()}
        if self._known:
            return self._known.predicted(theta, matrices, rows, draws)
        return self._family.equations.predicted(theta, matrices)

    def _with_drawn_groups(
        self, theta: Array, draws: slice, rng: np.random.Generator
    ) -> Predictors:
        """And with the errors, if those are correlated."""
        family = self._family
        known = self._known
        p = family.equations.by_term(family.equations.expanded(theta), self.matrices)
        if known:
            p = known.with_effects(p, self.matrices, np.arange(len(self.index)), draws)
        else:
            p = family.equations.summed(p)
        p = family.in_new_groups(p, rng, self._codes)
        if not family.dependence:
            return p
        entries = family.dependence.entries
        places = self._places or Places(entries.units, entries.positions)
        if known and known.units:
            return p | {DRAWN_ERRORS: known.units.draw_errors(places, theta, draws, rng)}
        return p | {DRAWN_ERRORS: family.dependence.covariance.draw(p, *places, rng)}

    @np.errstate(all="ignore")
    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        """Rows x draws. A row that lacks a variable is NaN."""
        family = self._family
        parts = []
        for span in spans(len(theta), 4 * CELLS // max(len(self.index), 1)):
            p = self._with_drawn_groups(theta[span], span, rng)
            parts.append(family.draw(p, rng, self.limits).value)
        return np.where(self.complete[:, None], np.hstack(parts), np.nan)


@np.errstate(all="ignore")
def quantile_residuals(family: Family, theta: Array, rng: np.random.Generator) -> Array:
    """Standard normal under the model (Dunn and Smyth, 1996). `theta` is one vector."""
    values = np.empty(len(family.sample))
    for rows, window in windows(*family.row_limits):
        p = where_complete(family, family.equations.at_rows(theta[None], rows), rows)
        means = family.means(p, window.as_columns())
        low, high = np.broadcast_arrays(*family.scores(means, rows))
        values[rows] = np.where(low < high, NORMAL.draw_between(rng, low, high), low)[:, 0]
    return values
