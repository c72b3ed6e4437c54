"""The rows of a summary: the parameters, and then the quantities derived from them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayestobit.blocks.predictors import Predictors
from bayestobit.estimation.uncertainty import Uncertainty
from bayestobit.families.family import Derived
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array


class SummaryRows:
    """The names, ranges and values of those rows.

    Args:
        theta: The fit's vectors of parameters, which decide what rows are derived.
        derive: Gives the derived rows from the constants.
        no_error: Which parameters have no standard error; by default none.

    Attributes:
        domains: The lowest and highest value that each row can have.
        no_error: Which rows have no standard error.
    """

    def __init__(
        self,
        layout: Layout,
        theta: Array,
        derive: Callable[[Predictors], list[Derived]],
        no_error: Array | None = None,
    ):
        self._layout = layout
        self._derive = derive
        derived = derive(layout.constants(theta))
        self._derived_names = [row.name for row in derived]
        self.names = [*layout.names, *self._derived_names]

        domains = [predictor.link.domain for predictor, _ in layout for _ in predictor.names]
        self.domains = np.array([*domains, *(row.domain for row in derived)])

        if no_error is None:
            no_error = np.zeros(len(layout.names), dtype=bool)
        without_error = np.array(layout.names)[no_error]
        self.no_error = np.array([*no_error, *(row.rests_on in without_error for row in derived)])

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.names, name="parameter")

    def values(self, uncertainty: Uncertainty) -> Array:
        """Rows x vectors of theta. A derived row that these vectors do not yield is zero."""
        theta = uncertainty.theta
        by_name = {row.name: row.values for row in self._derive(self._layout.constants(theta))}
        zeros = 0 * theta[:, 0]
        derived = [by_name.get(name, zeros) for name in self._derived_names]
        return np.vstack([self._layout.natural(theta).T, *derived])
