"""What every covariance of the errors offers.

An *entry* is one latent value: that of one equation in one row. It has a *position*, which is a
visit, a time or an outcome. A *unit* has jointly normal entries, independent of other units'.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.block import Words
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.numerics.autodiff import Array


class Entries(NamedTuple):
    """The latent values of which the data show something. Each array has one value for each."""

    keys: Sequence[str]  # of the equations
    equations: Array  # positions among the `keys`
    rows: Array
    units: Array
    positions: Array
    low: Array
    high: Array

    @property
    def is_hidden(self) -> Array:
        """Which are known only to lie in a range."""
        return self.low < self.high

    def stacked(self, p: Predictors) -> Array:
        """Each entry's value of its equation (entries x draws), from those of all rows."""
        values = np.empty((len(self.rows), p[self.keys[0]].shape[1]))
        for number, key in enumerate(self.keys):
            its_own = self.equations == number
            values[its_own] = p[key][self.rows[its_own]]
        return values


class ErrorCovariance(ABC):
    """The covariance of two errors of a unit, as a function of their positions.

    Attributes:
        predictors: Its parameters, all of which are constants.
        covariances: Those among them that form a matrix.
        labels: Of the positions, if there is such a matrix.
        is_markov: Whether an exact value makes those before it independent of those after.
    """

    predictors: list[Predictor]
    covariances: Sequence[Covariance] = ()
    labels: Sequence[str] = ()
    words = Words()
    is_markov = False

    @abstractmethod
    def lags(self, first: Array, second: Array) -> Array:
        """A number for each pair of positions. Pairs that share it have the same covariance."""

    @abstractmethod
    def at_lags(self, constants: Predictors, lags: Array) -> Array:
        """The covariances (lags x draws)."""

    @abstractmethod
    def draw(
        self, constants: Predictors, units: Array, positions: Array, rng: np.random.Generator
    ) -> Array:
        """New errors (entries x draws)."""

    @abstractmethod
    def pymc_density(self, errors: Any, p: Mapping[str, Any], entries: Entries) -> Any:
        """Of each entry's error, given those before it in its unit."""
