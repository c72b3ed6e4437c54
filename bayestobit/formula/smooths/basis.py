"""What a basis provides, and how its penalised columns are made from that."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bayestobit.numerics.autodiff import Array

MAX_K = 200
_CHUNK_CELLS = 2**17  # rows times functions that are evaluated at once: 1 MB


class Basis(ABC):
    """Functions of points (rows x variables), with two sets of their combinations.

    A subclass is made from the distinct points of the fitted rows, sorted, from `k`, and from its
    own options.

    Attributes:
        words: Its name in a paper's method section, in the plural.
        if_zero: What it means if the penalised part is zero.
        default_k: Its size, if the formula gives no `k`.
        has_line: Whether the penalty leaves a slope in each variable alone.
        penalised: Combinations (functions x columns) whose roughness is the sum of their
            coefficients' squares.
        unpenalised: The combinations that give `null_space`.
    """

    words: ClassVar[str]
    if_zero: ClassVar[str]
    default_k: ClassVar[int]
    has_line: ClassVar[bool]
    penalised: Array
    unpenalised: Array

    @abstractmethod
    def __init__(self, distinct: Array, k: int, **options: float): ...

    @abstractmethod
    def functions(self, points: Array) -> Array:
        """The value of each function (rows x functions)."""

    @abstractmethod
    def null_space(self, points: Array) -> Array:
        """The terms that have no roughness (rows x terms), among them the constant."""


class PenalisedColumns:
    """A basis's penalised columns, whose coefficients can have one normal prior.

    In the fitted `points`, each taken `counts` times, they are orthogonal to the unpenalised
    terms, and so centred. The sum of their squares has a mean of 1 there.
    """

    def __init__(self, basis: Basis, points: Array, counts: Array):
        self.basis = basis
        columns = self._combined(points, basis.penalised)
        null_space = basis.null_space(points)
        weights = counts[:, None]
        slopes = np.linalg.lstsq(null_space * np.sqrt(weights), columns * np.sqrt(weights))[0]
        residuals = columns - null_space @ slopes
        size = np.sqrt((weights * residuals**2).sum() / weights.sum())
        self.combinations = (basis.penalised - basis.unpenalised @ slopes) / size

    def at(self, points: Array) -> Array:
        return self._combined(points, self.combinations)

    def _combined(self, points: Array, combinations: Array) -> Array:
        columns = np.empty((len(points), combinations.shape[1]))
        chunk = _CHUNK_CELLS // len(combinations)
        for start in range(0, len(points), chunk):
            rows = slice(start, start + chunk)
            columns[rows] = self.basis.functions(points[rows]) @ combinations
        return columns
