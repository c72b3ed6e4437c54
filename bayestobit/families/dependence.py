"""Errors that are correlated within units: their covariance, on the entries that the data have."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.data.table import Table
from bayestobit.formula.design import Design
from bayestobit.likelihood.correlated import vectors
from bayestobit.likelihood.correlated.hidden import drawn_errors
from bayestobit.likelihood.correlated.law import JointLaw
from bayestobit.numerics.autodiff import Array

DRAWN_ERRORS = "drawn errors"  # among the predictors of rows that are not the fitted ones


class Places(NamedTuple):
    """The unit and the position of each of some rows."""

    units: Array
    positions: Array


class Dependence:
    """By default each row is a unit.

    Attributes:
        ties_rows: Whether a unit holds several rows.
        grouping: Those units, unless all rows form one.
        scales: If the errors' SD depends on the position, the columns that pick its logarithm.
    """

    ties_rows = False
    grouping: Grouping | None = None
    scales: Design | None = None

    def __init__(self, covariance: ErrorCovariance, entries: Entries):
        self.covariance = covariance
        self.entries = entries

    def places_in(self, data: Table) -> Places:
        """Of new rows. Those that do not tell theirs are each a unit of their own."""
        return Places(np.arange(len(data)), np.zeros(len(data), self.entries.positions.dtype))

    def fitted_places_in(self, data: Table) -> tuple[Places, Array]:
        """The same among the fitted units, where a new one is negative; and which rows tell."""
        raise NotImplementedError

    def draw_errors(self, p: Predictors, rng: np.random.Generator) -> Array:
        """New ones for the entries (entries x draws)."""
        return self.covariance.draw(p, self.entries.units, self.entries.positions, rng)

    @cached_property
    def _batches(self) -> list[vectors.Batch]:
        whole = vectors.whole_units(self.entries, self.entries.units)
        if self.covariance.is_markov:
            whole = vectors.markov_stretches(self.entries, whole)
        return list(vectors.in_batches(self.entries, whole))

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        """The entries' real values (entries x draws), given all that their units show."""
        entries = self.entries
        law = JointLaw(self.covariance, entries, (), self._batches)
        table = law.table(p)
        means = entries.stacked(p)
        values = means.copy()
        for batch in self._batches:
            if batch.hidden:
                errors = drawn_errors(law, batch, means[batch.members], table, rng)
                values[batch.members] = means[batch.members] + errors
        return np.clip(values, entries.low[:, None], entries.high[:, None])
