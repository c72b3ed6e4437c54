"""The prior of a correlation matrix as a whole (Lewandowski, Kurowicka and Joe, 2009)."""

import copy
from numbers import Real
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.covariance import Covariance
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.densities import DENSITIES, Density
from bayestobit.priors.prior import Prior


class LKJ(Prior):
    """A prior for all the correlations of one matrix, whose density is its determinant to the
    power of `eta` - 1.

    Args:
        eta: 1 makes all matrices equally likely, and larger values favour small correlations.

    Examples:
        >>> priors = {"cor": bt.LKJ(2)}
    """

    eta: float
    size = 2  # of its matrix

    def __init__(self, eta: float):
        if not (isinstance(eta, Real) and 0 < float(eta) < np.inf):
            raise ValueError(f"LKJ takes one positive number, such as 2, not {eta!r}.")
        self.name = "LKJ"
        self.eta = float(eta)
        self.keywords = {"eta": self.eta}
        self.standardised = False
        self.arguments = self.support = (-1.0, 1.0)

    @property
    def density(self) -> Density:
        """That of one correlation, which the matrix's determinant then multiplies."""
        return DENSITIES["Uniform"]

    def of_size(self, size: int) -> "LKJ":
        other = copy.copy(self)
        other.size = size
        return other

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Of one correlation."""
        shape = self.eta + (self.size - 2) / 2
        return 2 * rng.beta(shape, shape, count) - 1

    def with_width(self, width: float) -> Prior:
        raise ValueError("LKJ has no width to vary. Give each prior by name.")

    def __repr__(self) -> str:
        return f"LKJ({self.eta:g})"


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

    def log_density(self, subjects: Array) -> Array:
        """Relative to uniform matrices, from all parameters as priors concern them."""
        size = self.covariance.size
        first, second = np.array(self.covariance.pairs).T
        matrices = np.tile(np.eye(size), (len(subjects), 1, 1))
        matrices[:, first, second] = matrices[:, second, first] = np.tanh(
            subjects[:, self.positions]
        )
        return (self.eta - 1) * np.linalg.slogdet(matrices).logabsdet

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
