"""Whether slopes differ between groups more than a model without such a term allows."""

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Block
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array

_MOST_COLUMNS = 12


class SlopeCheck:
    """The columns, named in `terms`, that vary within a factor's levels and have no slope
    by level.
    """

    def __init__(self, factor: Block, columns: dict[str, Array]):
        self.name, self._factor, self.terms = factor.name, factor, list(columns)
        rows = np.arange(len(factor.codes))
        self._sums = [
            sparse.csr_array((x, (factor.codes, rows)))
            for x in (np.ones(len(rows)), *columns.values())
        ]
        self._squares = [x.power(2).sum(axis=1)[:, None] for x in self._sums]

    def variation(self, residuals: Array) -> Array:
        """The F ratio of the levels' own slopes against a common one (columns x draws)."""
        residuals = np.nan_to_num(residuals[: self._sums[0].shape[1]], posinf=0, neginf=0)
        within = (residuals**2).sum(axis=0) - (
            (self._sums[0] @ residuals) ** 2 / self._squares[0]
        ).sum(axis=0)
        ratios = []
        for sums, squares in zip(self._sums[1:], self._squares[1:], strict=True):
            scores, varies = sums @ residuals, squares[:, 0] > 0
            own = (scores[varies] ** 2 / squares[varies]).sum(axis=0) - scores.sum(
                axis=0
            ) ** 2 / squares.sum()
            ratios.append(own / (varies.sum() - 1))
        return np.array(ratios) / within * (len(residuals) - len(self._squares[0]))

    def label(self, worst: str) -> str:
        return f"slopes of {worst} by {self.name}"

    def advice(self, worst: str) -> str:
        kept = [
            t
            for t, key in zip(self._factor.terms, self._factor.keys, strict=True)
            if key == "location" and t != "Intercept"
        ]
        term = f"({' + '.join(['1', *kept, worst.split('[T.')[0]])} | {self.name})"
        return (
            f"the slope of {worst} differs between levels of {self.name}; write {term} in "
            f"place of {self._factor.words.spelling}"
        )


def slope_checks(family: Family) -> list[SlopeCheck]:
    if family.observed.selector or family.is_partial or (family.sample.weights != 1).any():
        return []
    design, checks = family.layout.designs["location"], []
    for factor in family.blocks.by_grouping.values():
        columns, counts = dict[str, Array](), np.bincount(factor.codes)
        for name, x in zip(design.names, design.matrix.T, strict=True):
            centred = x - (np.bincount(factor.codes, x) / counts)[factor.codes]
            centred[np.abs(centred) <= 1e-10 * np.abs(x).max()] = 0
            if (
                name not in factor.terms
                and len(np.unique(factor.codes[centred != 0])) >= 5
                and len(columns) < _MOST_COLUMNS
            ):
                columns[name] = centred
        if columns and counts.mean() > 2 and "location" in factor.keys:
            checks.append(SlopeCheck(factor, columns))
    return checks
