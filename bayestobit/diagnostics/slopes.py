"""Whether slopes differ between groups more than a model without such a term allows."""

import numpy as np
from scipy import sparse

from bayestobit.blocks.block import Block
from bayestobit.families.family import Family
from bayestobit.formula.design import Design
from bayestobit.numerics.autodiff import Array

_MOST_COLUMNS = 12  # each takes a pass over every replicate
_FEWEST_LEVELS = 5  # within which a column must vary


class SlopeCheck:
    """Of columns, named in `terms`, that vary within a factor's levels but have one slope."""

    def __init__(self, factor: Block, columns: dict[str, Array]):
        """The `columns` are centred within each level."""
        self.name = factor.name
        self.terms = list(columns)
        self._factor = factor
        self._counts = np.bincount(factor.codes)[:, None]
        cells = (factor.codes, np.arange(len(factor.codes)))
        # Levels x rows: times the residuals, these give each level's sums.
        self._indicators = sparse.csr_array((np.ones(len(factor.codes)), cells))
        self._columns = [sparse.csr_array((x, cells)) for x in columns.values()]
        self._squares = [x.power(2).sum(axis=1)[:, None] for x in self._columns]

    def variation(self, residuals: Array) -> Array:
        """The F ratio of a slope for each level against a common one (columns x draws)."""
        residuals = np.nan_to_num(residuals[: len(self._factor.codes)], posinf=0, neginf=0)
        between = ((self._indicators @ residuals) ** 2 / self._counts).sum(axis=0)
        within = (residuals**2).sum(axis=0) - between
        mean_squares = []
        for column, squares in zip(self._columns, self._squares, strict=True):
            scores = column @ residuals
            varies = squares[:, 0] > 0
            by_separate_slopes = (scores[varies] ** 2 / squares[varies]).sum(axis=0)
            by_common_slope = scores.sum(axis=0) ** 2 / squares.sum()
            mean_squares.append((by_separate_slopes - by_common_slope) / (varies.sum() - 1))
        return np.array(mean_squares) / within * (len(residuals) - len(self._counts))

    def label(self, worst: str) -> str:
        return f"slopes of {worst} by {self.name}"

    def advice(self, worst: str) -> str:
        kept = [
            t
            for t, key in zip(self._factor.terms, self._factor.keys, strict=True)
            if key == "location" and t != "Intercept"
        ]
        variable = worst.partition("[T.")[0]
        term = f"({' + '.join(['1', *kept, variable])} | {self.name})"
        return (
            f"the slope of {worst} differs between levels of {self.name}; write {term} in "
            f"place of {self._factor.words.spelling}"
        )


def _varying_within(factor: Block, design: Design) -> dict[str, Array]:
    """The first columns that could have a slope by level and have none, centred within levels."""
    counts = np.bincount(factor.codes)
    columns = {}
    for name, x in zip(design.names, design.matrix.T, strict=True):
        if name in factor.terms:
            continue
        centred = x - (np.bincount(factor.codes, x) / counts)[factor.codes]
        centred[np.abs(centred) <= 1e-10 * np.abs(x).max()] = 0
        if len(np.unique(factor.codes[centred != 0])) >= _FEWEST_LEVELS:
            columns[name] = centred
        if len(columns) == _MOST_COLUMNS:
            break
    return columns


def slope_checks(family: Family) -> list[SlopeCheck]:
    """One for each factor of the location whose levels have more than two rows on average."""
    if family.observed.selector or family.is_partial or (family.sample.weights != 1).any():
        return []
    checks = []
    for factor in family.blocks.by_grouping.values():
        if "location" not in factor.keys or np.bincount(factor.codes).mean() <= 2:
            continue
        columns = _varying_within(factor, family.layout.designs["location"])
        if columns:
            checks.append(SlopeCheck(factor, columns))
    return checks
