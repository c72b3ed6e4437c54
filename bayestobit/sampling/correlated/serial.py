"""The tridiagonal precision of an autoregression."""

from collections.abc import Iterator

import numpy as np

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.blocks.errors.serial import Serial, Series
from bayestobit.blocks.predictors import Predictors
from bayestobit.numerics.autodiff import Array
from bayestobit.sampling.correlated.precision import Pattern, Precision

_SAME_GAP = 1e-11  # relative; rounding makes equal gaps differ, which would lengthen the table


class SerialPrecision(Precision):
    """Each gap adds to the precision of its later cell, of its earlier one, and between them."""

    def __init__(self, covariance: Serial, entries: Entries):
        self._covariance = covariance
        self.walked = covariance.predictors
        self._series = Series.of(entries.units, entries.positions)
        order, gaps = self._series
        _, first_of_kind, kinds, self._counts = np.unique(
            np.round(np.log(gaps) / _SAME_GAP), True, True, True
        )
        self._gaps = gaps[first_of_kind]
        follows = np.flatnonzero(np.isfinite(gaps))
        later = order[follows]
        earlier = order[follows - 1]
        # The last kind of gap is the infinite one before a unit, which adds to one cell alone.
        of_earlier = len(self._gaps) + kinds[follows]
        between = len(self._gaps) - 1 + of_earlier
        self.pattern = Pattern(
            np.concatenate([order, earlier, earlier, later]),
            np.concatenate([order, earlier, later, earlier]),
            np.concatenate([kinds, of_earlier, between, between]),
        )

    def table(self, constants: Predictors) -> tuple[Array, Array]:
        log_correlations = self._covariance.log_correlations(constants, self._gaps)
        carried = np.exp(log_correlations)
        of_innovations = -1 / (np.expm1(2 * log_correlations) * self._covariance.sd(constants) ** 2)
        between = -carried * of_innovations
        table = np.vstack([of_innovations, (-carried * between)[:-1], between[:-1]])
        return table, self._counts @ np.log(of_innovations)

    def shifts(self, is_hidden: Array) -> Iterator[tuple[Array, Array]]:
        """An arch over each run of hidden cells, and over its halves, and so on.

        This is multigrid Monte Carlo (Goodman and Sokal, 1989).
        """
        order, gaps = self._series
        hidden = np.flatnonzero(is_hidden[order])
        starts_run = (np.diff(hidden, prepend=-2) > 1) | np.isinf(gaps[hidden])
        runs = np.split(order[hidden], np.flatnonzero(starts_run)[1:])
        while runs:
            run = runs.pop()
            if len(run) > 1:
                yield run, np.sin(np.pi * np.arange(1, len(run) + 1) / (len(run) + 1))
            if len(run) > 4:
                runs += np.array_split(run, 2)
