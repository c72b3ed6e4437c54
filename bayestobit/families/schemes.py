"""How a latent value is recorded, for tests that must know what else a row might have shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayestobit.numerics.autodiff import Array

_MOST_CUTS = 100  # every row gets every cut, so this bounds the memory


@dataclass(frozen=True)
class Scheme:
    """How a latent value is recorded: `cuts` make cells, in some of which it is seen exactly.

    The first and last cuts are the truncation limits.
    """

    cuts: Array  # cuts x rows
    exact: Array  # cells x rows

    @classmethod
    def of(cls, cuts: Sequence[Array], exact: Sequence[bool]) -> "Scheme":
        return cls(np.array(cuts), np.tile(np.array(exact)[:, None], len(cuts[0])))

    def __getitem__(self, rows: Array) -> "Scheme":
        return Scheme(self.cuts[:, rows], self.exact[:, rows])

    def record(self, latent: Array) -> tuple[Array, Array]:
        """The brackets in which these values (data sets x rows) are known to lie."""
        rows = np.arange(latent.shape[1])
        cell = np.zeros(latent.shape, dtype=np.intp)
        for cut in self.cuts[1:-1]:
            cell += latent > cut
        is_exact = self.exact[cell, rows]
        low = np.where(is_exact, latent, self.cuts[cell, rows])
        high = np.where(is_exact, latent, self.cuts[cell + 1, rows])
        return low, high


def scheme_of_brackets(low: Array, high: Array) -> Scheme | None:
    """None if they overlap: the data then do not say what else might have been seen."""
    is_exact = low == high
    cuts = np.unique(np.concatenate([low[~is_exact], high[~is_exact], [-np.inf, np.inf]]))
    bracket_cells = cuts.searchsorted(low[~is_exact])
    if len(cuts) > _MOST_CUTS or (cuts[bracket_cells + 1] != high[~is_exact]).any():
        return None
    cell_count = len(cuts) - 1
    exact_cells = cuts.searchsorted(low[is_exact & ~np.isin(low, cuts)]) - 1
    if np.isin(exact_cells, bracket_cells).any():
        # Exact values that fall among the brackets belong to rows that are never bracketed.
        exact = is_exact
    else:
        exact = np.isin(np.arange(cell_count), exact_cells)[:, None]
    return Scheme(
        cuts=np.broadcast_to(cuts[:, None], (len(cuts), len(low))),
        exact=np.broadcast_to(exact, (cell_count, len(low))),
    )
