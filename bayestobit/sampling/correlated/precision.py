"""What the sampler needs of the errors' covariance: its inverse, as a table and a pattern."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.numerics.autodiff import Array


class Pattern(NamedTuple):
    """The precision has the table's value `places` added at the cells `first` and `second`."""

    first: Array
    second: Array
    places: Array


class Precision(ABC):
    """The first cells are the entries, and any missing values follow.

    Attributes:
        walked: The parameters that it leaves to Metropolis steps.
        missing: The number of those missing values.
    """

    pattern: Pattern
    walked: Sequence[Predictor] = ()
    missing = 0

    @abstractmethod
    def table(self, constants: Predictors) -> tuple[Array, Array]:
        """Its values, and the log of its determinant, up to what no walked parameter moves."""

    @abstractmethod
    def shifts(self, is_hidden: Array) -> Iterator[tuple[Array, Array]]:
        """Hidden cells that single draws are slow to move, each set with its positive direction."""

    def missing_columns(self, design: Any) -> Any:
        """Those of the missing values, given the entries'. Any will do, but near ones mix best."""
        return design[:0]

    def update(self, residuals: Array, rng: np.random.Generator) -> None:  # noqa: B027
        """Draw the parameters that are not walked."""

    def loosen(  # noqa: B027
        self, values: Array, residuals: Array, ends: tuple[Array, Array], rng: np.random.Generator
    ) -> None:
        """Move those together with the cells' `values`, which lie between the `ends`."""

    def record(self, points: Array) -> None:  # noqa: B027
        """Write those into the `points`, which are in rows."""
