"""The linear predictors of some entries, and their columns."""

import numpy as np

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.likelihood.equations import Equations
from bayestobit.numerics.autodiff import Array


class Means:
    """`members` are positions among the entries (size x vectors)."""

    def __init__(self, equations: Equations, entries: Entries):
        self._equations = equations
        self._entries = entries
        self._matrices = equations.matrices

    def at(self, members: Array, points: Array) -> Array:
        """Size x vectors x draws. Known coefficients may follow the parameters in `points`."""
        flat = members.ravel()
        rows = self._entries.rows[flat]
        matrices = {name: matrix[rows] for name, matrix in self._matrices.items()}
        p = self._equations.evaluate(self._equations.layout.theta(points), matrices)
        picked = self._entries._replace(
            rows=np.arange(len(flat)), equations=self._entries.equations[flat]
        )
        return picked.stacked(p).reshape(*members.shape, -1)

    def design(self, members: Array) -> Array:
        """Their derivatives in all equations' coefficients (vectors x size x coefficients)."""
        layout = self._equations.layout
        entries = self._entries
        flat = members.T.ravel()
        parts = []
        for key in layout.designs:
            is_its_own = entries.equations[flat] == entries.keys.index(key)
            parts.append(
                layout.predictors[key].orthonormal(entries.rows[flat]) * is_its_own[:, None]
            )
        return np.hstack(parts).reshape(*members.T.shape, -1)
