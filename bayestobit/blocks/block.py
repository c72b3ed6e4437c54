"""The interface that grouped terms, smooths and shrinkage share.

A block is a set of coefficients that are normal, given its hyperparameters. As in mgcv, a smooth
is then a random effect whose factor has a single level (Wood, 2017, section 5.8). A block may also
give its prior to coefficients that the formula has anyway, and then it has no columns of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.formula.design import Design
from bayestobit.numerics.autodiff import Array

type Effects = dict[Grouping, Array]  # each level's coefficients: terms x levels x draws


class Part(NamedTuple):
    """The coefficients of a level that one term adds to one equation."""

    key: str  # of the equation
    design: Design | None  # None for an intercept alone
    positions: range  # among the coefficients of a level


class Component(NamedTuple):
    """A covariance among the parameters, and the sets of a level's coefficients that have it."""

    covariance: Covariance
    positions: Array  # sets x the size of the covariance


class Loading(NamedTuple):
    """How much of one of a level's standard normals a part passes on to each row."""

    part: Part
    source: int  # the position of that standard normal


class Words(NamedTuple):
    """What headings and reports say of a block."""

    feature: str = ""  # in the model's title
    sentence: str = ""  # in a method section
    remark: str = ""  # follows the sentences, once for all blocks that share it
    spelling: str = ""  # what the user wrote for it


class InPyMC(NamedTuple):
    """What a block's variables add to a PyMC model."""

    addends: Sequence[tuple[str, Any]] = ()  # to equations, by key, in any rows
    effects: Sequence[tuple[str, Any]] = ()  # the same, in the fitted levels only
    loadings: Mapping[str, Any] = {}


class Conditional(Protocol):
    """The posterior of the coefficients that a block covers, given all else in a Gibbs sampler.

    Arrays are chains x coefficients, and `theta` is chains x parameters.
    """

    @property
    def coefficients(self) -> Array: ...

    @property
    def theta(self) -> Array: ...

    @property
    def standard_errors(self) -> Array:
        """Roughly, of each coefficient given the others, under the likelihood alone."""

    def offer(self, change: Array, log_prior_ratio: Array) -> Array:
        """Make a Metropolis step that adds `change`. Returns which chains took it."""


class LocalScales(ABC):
    """A Gibbs sampler's state of a prior that gives each coefficient a scale of its own.

    Attributes:
        centres: The coefficients' prior means.
        is_positive: Which of them the prior cuts off below their centre.
    """

    centres: Array
    is_positive: Array

    @abstractmethod
    def candidates(self, theta: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Prior SDs and their log importance weights (chains x coefficients x candidates).

        The first candidate is the present one.
        """

    @abstractmethod
    def adopt(self, chosen: Array) -> None:
        """Take the `chosen` ones (chains x coefficients) among the last candidates."""

    def log_density(self, coefficients: Array, theta: Array) -> Array:
        """The part of the prior that other parameters move, in each chain."""
        return np.zeros(len(theta))

    def update_shared(self, conditional: Conditional, rng: np.random.Generator) -> None:  # noqa: B027
        """Draw the hyperparameters that all coefficients share, if there are any."""

    def recorded(self, theta: Array) -> dict[str, Array]:
        """By their names in PyMC, the variables that a run keeps (chains x ...)."""
        return {}


class Block(ABC):
    """Coefficients that are normal given hyperparameters. Each level has the same number.

    Attributes:
        parts: The terms that give a level its coefficients.
        terms: The name of each of those coefficients.
        codes: Each fitted row's level.
        grouping: The levels, if they are a sample from a population. Their coefficients are
            then *effects*, which predictions average over. Otherwise there is one level, whose
            coefficients follow the parameters in theta.
        components: The covariances whose hyperparameters stand among the parameters.
        covered: The positions of the parameters to which it gives their prior.
        reads: The keys of the predictors on which that prior depends.
    """

    name: str
    words = Words()
    parts: Sequence[Part] = ()
    terms: Sequence[str] = ()
    codes: Array
    grouping: Grouping | None = None
    components: Sequence[Component] = ()
    covered: Array = np.zeros(0, dtype=int)
    reads: Sequence[str] = ()

    # Columns

    @property
    def width(self) -> int:
        """The number of coefficients that a level has."""
        return len(self.terms)

    @property
    def level_count(self) -> int:
        return len(self.grouping.levels) if self.grouping else 1

    @property
    def size(self) -> int:
        return self.width * self.level_count

    @property
    def keys(self) -> list[str]:
        """The equation of each of a level's coefficients."""
        return [part.key for part in self.parts for _ in part.positions]

    @property
    def has_slopes(self) -> bool:
        return any(part.design for part in self.parts)

    def columns(self) -> Array:
        """What each of a level's coefficients is multiplied by, in each fitted row."""
        ones = np.ones((len(self.codes), 1))
        return np.hstack([part.design.matrix if part.design else ones for part in self.parts])

    @property
    def uncentring(self) -> Array:
        """The map from the coefficients of the centred columns to those of `columns`."""
        return np.eye(self.width)

    def centred_columns(self) -> Array:
        """The columns that the prior concerns."""
        return self.columns()

    def dense(self, rows: Array) -> Array:
        """The centred columns in some `rows`, with one for each coefficient of each level."""
        columns = np.zeros((len(rows), self.level_count, self.width))
        columns[np.arange(len(rows)), self.codes[rows]] = self.centred_columns()[rows]
        return columns.reshape(len(rows), self.size)

    # The prior

    @property
    def hyperparameters(self) -> list[Predictor]:
        """Its rows in the summary."""
        return [p for component in self.components for p in component.covariance.predictors]

    def correlations_across(self, key: str) -> list[Predictor]:
        """Those between its coefficients in this equation and in any other."""
        across = []
        keys = self.keys
        for covariance, positions in self.components:
            is_inside = [keys[position] == key for position in positions[0]]
            for (j, k), correlation in zip(covariance.pairs, covariance.correlations, strict=True):
                if is_inside[j] != is_inside[k]:
                    across.append(correlation)
        return across

    def root(self, constants: Predictors) -> Array:
        """The Cholesky factor of a level's covariance, given the hyperparameters.

        It comes as the squares on its diagonal: squares x side x side x draws.
        """
        raise NotImplementedError

    def draw_prior(self, theta: Array, constants: Predictors, rng: np.random.Generator) -> Array:
        """`theta` (draws x parameters), with those of its coefficients that theta holds."""
        return theta

    def log_hyperprior(self, variables: Mapping[str, Array]) -> Array | None:
        """Of draws of its hyperparameters that are no parameters, by their names in PyMC."""
        return None

    def local_scales(self, chains: int, theta: Array) -> LocalScales:
        """Where a Gibbs sampler starts, for the coefficients that it covers."""
        raise NotImplementedError

    def lacking_in(self, others: Sequence["Block"]) -> str | None:
        """Why another model, which has the `others`, does not hold this block; None if it does."""
        return None

    # Rows whose level is unknown

    @property
    def loadings(self) -> Mapping[str, Loading]:
        """By name, the predictors that say how far an unknown level moves a row."""
        return {}

    def cholesky_rows(self, constants: Predictors) -> list[list[Any]]:
        """The lower triangle of `root`, with None for zero. It takes dual numbers too."""
        raise NotImplementedError

    def labelled(self, effects: Array) -> tuple[pd.Index, Array]:
        """Its effects as the rows of a table (rows x draws)."""
        raise NotImplementedError

    # PyMC and ArviZ

    @property
    def variable_names(self) -> list[str]:
        """Of the variables that hold its coefficients."""
        return []

    @property
    def coordinates(self) -> dict[str, Any]:
        """The one dimension of its variables, with its labels."""
        return {}

    def prior_sds_in_pymc(self) -> Any:
        """Add its hyperparameters to the model, if they are no parameters.

        Returns a function from the predictors' variables to the SDs of what it covers.
        """
        return lambda variables: np.zeros(0)

    def in_pymc(self, context: Any) -> InPyMC:
        """Add its coefficients to the model. `context` is a `pymc_forms.Context`."""
        return InPyMC()
