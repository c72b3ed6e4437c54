"""Rows of a known unit, whose errors are predicted from those of its other rows."""

from collections.abc import Iterator

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.table import Table
from bayestobit.families.dependence import Places
from bayestobit.families.family import Family
from bayestobit.likelihood.correlated import vectors
from bayestobit.likelihood.correlated.conditional import Neighbours, given_errors
from bayestobit.likelihood.correlated.hidden import drawn_errors
from bayestobit.likelihood.correlated.law import JointLaw
from bayestobit.likelihood.correlated.means import Means
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans

_CELLS_AT_ONCE = 32 * CELLS


class KnownUnits:
    """For the rows of `data`, or the fitted ones. `effects` are those of all factors.

    A fitted row at the same position is not used. Censored ones are drawn given those that are.

    Attributes:
        complete: Which rows tell their unit and their position.
    """

    def __init__(self, family: Family, data: Table | None, effects: Effects):
        dependence = family.dependence
        assert dependence
        self._family = family
        self._errors = dependence.covariance
        self._entries = entries = dependence.entries
        self._places = Places(entries.units, entries.positions)
        self.complete = np.ones(len(family.sample), dtype=bool)
        if data is not None:
            self._places, self.complete = dependence.fitted_places_in(data)
        self._neighbours = Neighbours(self._errors, entries, ~entries.is_hidden)
        self._means = Means(family.equations.given_effects(list(effects)), entries)
        self._effects = [term.T for values in effects.values() for term in values]

    def adjusted(self, p: Predictors, rows: Array, theta: Array, draws: slice) -> Predictors:
        """The predictors of some `rows`, with the location and the scale given their units."""
        location = p["location"].copy()
        log_scale = np.zeros(location.shape) + p.get("scale", 0.0)
        rng = np.random.default_rng(0)  # so that all calls see the same censored values
        for places, mean, sd in self._given_others(rows, theta, draws, rng):
            location[places] += mean
            log_scale[places] = np.log(sd)
        return p | {"location": location, "scale": log_scale}

    def draw_errors(
        self, alone: Places, theta: Array, draws: slice, rng: np.random.Generator
    ) -> Array:
        """Of all the rows together, by correcting unconditional ones (Durbin and Koopman, 2002).

        `alone` has their places as if every unit were new.
        """
        entries = self._entries
        new_units = entries.units.max() + 1 + alone.units - alone.units.min()
        units = np.where(self._places.units >= 0, self._places.units, new_units)
        places = np.r_[units, entries.units], np.r_[self._places.positions, entries.positions]
        simulated = self._errors.draw(self._family.layout.constants(theta), *places, rng)
        errors, of_entries = np.split(simulated, [len(units)])
        for rows, shift, _ in self._given_others(
            np.arange(len(units)), theta, draws, rng, of_entries
        ):
            errors[rows] += shift
        return errors

    def _given_others(
        self,
        rows: Array,
        theta: Array,
        draws: slice,
        rng: np.random.Generator,
        less: Array | None = None,
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Places among the `rows`, with their errors' means and SDs. `less` is off the entries'."""
        layout = self._family.layout
        points = layout.points(np.hstack([theta, *(term[draws] for term in self._effects)]))
        constants = layout.constants(points)
        known = np.flatnonzero(self._places.units[rows] >= 0)
        units, positions = (values[rows[known]] for values in self._places)
        for places, members in self._neighbours.by_size(units, positions):
            if not len(members):
                continue
            at_once = max(_CELLS_AT_ONCE // (len(members) ** 2 * len(theta)), 1)
            for span in spans(len(places), at_once):
                some = members[:, span]
                at = np.vstack([self._entries.positions[some], positions[places[span]]])
                given = self._errors_of(some, points, rng) - (0 if less is None else less[some])
                yield known[places[span]], *given_errors(self._errors, constants, at, given)

    def _errors_of(self, members: Array, points: Array, rng: np.random.Generator) -> Array:
        """Size x vectors x draws. Vectors that have the same members share their draws."""
        distinct, which = np.unique(members, axis=1, return_inverse=True)
        each = (vectors.Vector(column, owner) for owner, column in enumerate(distinct.T))
        batches = vectors.in_batches(self._entries, each)
        law = JointLaw(self._errors, self._entries, (), batches)
        table = law.table(self._family.layout.constants(points))
        errors = np.empty((*distinct.shape, len(points)))
        for batch in batches:
            drawn = drawn_errors(law, batch, self._means.at(batch.members, points), table, rng)
            # A batch has its exact members first.
            places = np.argmax(distinct[:, None, batch.owners] == batch.members, axis=0)
            errors[places, batch.owners] = drawn
        return errors[:, which]
