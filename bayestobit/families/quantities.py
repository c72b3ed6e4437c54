"""The expected values and probabilities that a family offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics.autodiff import Array, Value


@dataclass(frozen=True, eq=False)
class Quantity:
    """One choice of `which`."""

    name: str
    words: str
    function: Callable[[Any], Value]  # of what the family's `means` gives
    bounds: tuple[float, float] = (-np.inf, np.inf)
    within_limits: bool = False  # each row's limits bound it
    is_quantile: bool = False
    is_latent: bool = False  # of a quantile: whether it ignores the limits
    is_probability: bool = False
    is_logarithm: bool = False  # whether another unit of the outcome would shift it
    geometric: Logarithm | None = None  # the one to undo after averaging
    is_conditional: bool = False  # on an event that only some of the averaged rows show
    is_main: bool = False  # a short report gives only such effects
    has_mean: bool = True  # whether its posterior has one
    equations: tuple[str, ...] = ()  # those that it reads, if not all
    among: Array | None = None  # the mask of the rows that it concerns, if not all
    logarithm: Logarithm | None = None  # the one that it undoes
    pooled_share: float | None = None  # of a quantile of all rows together: the share below it

    def range(self, lower: Array, upper: Array) -> Array:
        """Its lowest and highest value (rows x 2) in rows that have these limits."""
        ends = np.column_stack([lower, upper])
        if not self.within_limits:
            ends = np.broadcast_to(self.bounds, ends.shape)
        logarithm = self.logarithm or self.geometric
        if logarithm and not self.is_probability:
            return np.sort(logarithm.undone(ends), axis=1)
        return ends

    def unlogged(self, logarithm: Logarithm) -> "Quantity":
        """The same in the outcome's original units.

        Its posterior has no mean, since exp(sigma^2 / 2) outgrows the tail of that of sigma.
        """
        if self.is_probability:
            return self
        function = partial(_unlogged, self.function, logarithm)
        return replace(self, function=function, logarithm=logarithm, has_mean=False)


def _unlogged(function: Callable[[Any], Value], logarithm: Logarithm, means: Any) -> Value:
    return function(means.unlogged(logarithm))


def probability(name: str, event: str, equations: tuple[str, ...] = ()) -> Quantity:
    words = f"probability that {event}"
    return Quantity(
        name, words, attrgetter(name), bounds=(0.0, 1.0), is_probability=True, equations=equations
    )


def mean(name: str, words: str, **facts: Any) -> Quantity:
    return Quantity(name, words, attrgetter(name), is_main=name == "unconditional", **facts)


def by_name(*quantities: Quantity) -> dict[str, Quantity]:
    return {quantity.name: quantity for quantity in quantities}
