"""The prior of a correlation matrix as a whole (Lewandowski, Kurowicka and Joe, 2009)."""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.covariance import Covariance
from bayestobit.numerics.autodiff import Array


class LKJMatrix(NamedTuple):
    """A covariance whose correlations have a density proportional to det ** (eta - 1)."""

    covariance: Covariance
    positions: Array  # of the correlations, among the parameters
    eta: float

    @property
    def beta_shapes(self) -> Array:
        """Each partial correlation has a symmetric beta law on (-1, 1), with this shape."""
        conditioned_on, _ = np.array(self.covariance.pairs).T
        return self.eta + (self.covariance.size - 2 - conditioned_on) / 2

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Atanh of the plain correlations (draws x pairs)."""
        shapes = self.beta_shapes
        partials = np.arctanh(2 * rng.beta(shapes, shapes, (count, len(shapes))) - 1)
        stated, _ = self.covariance.stated(self._with_unit_sds(partials), False)
        return stated[:, -len(shapes) :]

    def partial_shares(self, correlations: Array) -> Array:
        """The beta variables behind atanh of plain correlations (draws x pairs)."""
        theta = self.covariance.unstated(self._with_unit_sds(correlations), False)
        return (1 + np.tanh(theta[:, -len(self.positions) :])) / 2

    def _with_unit_sds(self, correlations: Array) -> Array:
        return np.hstack([np.zeros((len(correlations), len(self.covariance.sds))), correlations])
