"""The exact posterior density of a multilevel model, in the coordinates h and z."""

from typing import NamedTuple

import numpy as np

from bayestobit.families.family import Family
from bayestobit.likelihood.latent import LatentPrior
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, value_of
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.latent.approximation import GaussianApproximation
from bayestobit.sampling.latent.coordinates import Coordinates, OffsetRows
from bayestobit.sampling.latent.normal_rows import CensoredRows, SeenRows, faster_form


class Conditional(NamedTuple):
    """The Cholesky factor and the conditional mean, given each chain's hyperparameters."""

    h: Array
    factor: Array  # L
    whitened_mean: Array  # L' m
    prior: LatentPrior
    log_constant: Array  # the part of the log density that depends on h alone

    @property
    def arrays(self) -> list[Array]:
        """All that the density reads."""
        return [self.h, self.factor, self.whitened_mean, self.log_constant, *self.prior.precisions]


class Evaluation(NamedTuple):
    log_density: Array
    x: Array
    force: Array  # the gradient in z of all but the standard normal, if it was asked for


class LatentDensity:
    """A `Conditional` holds until the `approximation` is matched anew."""

    def __init__(self, family: Family, prior: JointPrior, start: Array):
        self.prior = prior
        self.coordinates = Coordinates(family, prior, start)
        self.latent = self.coordinates.latent
        self.approximation = GaussianApproximation(family, prior, self.coordinates)
        self._normal_rows: list[SeenRows | CensoredRows] = []
        self._other_rows: list[OffsetRows] = []
        for term in self.coordinates.terms:
            form = faster_form(term, self.coordinates)
            if form:
                self._normal_rows.append(form)
            else:
                self._other_rows.append(term)

    def log_prior(self, h: Array) -> Array:
        # The priors of h and of the fixed coefficients are independent, so any x will do here.
        return self.prior.log_density(self.coordinates.points(self.coordinates.start_x, h))

    def given(self, h: Array, log_prior: Array | None = None) -> Conditional:
        """The `log_prior` of h may be known already."""
        coordinates = self.coordinates
        cholesky = self.latent.cholesky
        factor, linear = self.approximation.given(h)
        prior = self.latent.prior(coordinates.predictors(h))
        self.latent.add_precision(prior, factor)
        log_determinant = cholesky.factorise(factor)  # of L, which it writes over the precision
        if log_prior is None:
            log_prior = self.log_prior(h)
        log_constant = log_prior - log_determinant - prior.log_volume
        return Conditional(h, factor, cholesky.forward(factor, linear), prior, log_constant)

    def field(self, conditional: Conditional, z: Array) -> Array:
        """The x that z stands for."""
        return self.latent.cholesky.backward(conditional.factor, conditional.whitened_mean + z)

    def evaluate(self, conditional: Conditional, z: Array, with_force: bool = True) -> Evaluation:
        x = self.field(conditional, z)
        gradient = -self.latent.precision_times(conditional.prior, x)
        value = conditional.log_constant + column_dots(x, gradient) / 2
        self._add_fixed_prior(x, value, gradient)
        for rows in self._normal_rows:
            rows.add(x, conditional.h, value, gradient)
        self._add_other_rows(x, conditional.h, value, gradient, order=1 if with_force else 0)
        value[~np.isfinite(value)] = -np.inf
        if with_force:
            self.latent.cholesky.forward(conditional.factor, gradient)
            gradient += z
        return Evaluation(value, x, gradient)

    # Each of these adds its part to the log density's `value` and its `gradient` in x, in place.

    def _add_fixed_prior(self, x: Array, value: Array, gradient: Array) -> None:
        coordinates = self.coordinates
        precision, linear, is_exact = self.approximation.fixed_prior
        if is_exact:
            coefficients = x[coordinates.fixed]
            slope = linear - precision @ coefficients
            value += column_dots(coefficients, slope + linear) / 2
        else:
            points = coordinates.points(x, coordinates.start_h[:, None])
            slope = self.prior.gradient(points)[:, self.latent.fixed].T
            value += self.prior.log_density(points)
        gradient[coordinates.fixed] += slope

    def _add_other_rows(
        self, x: Array, h: Array, value: Array, gradient: Array, order: int
    ) -> None:
        for rows, offsets in self._other_rows:
            base = self.coordinates.predictors(h) | offsets
            log_likelihood = self.latent.evaluate(rows, base, x, order)
            value += rows.weights @ value_of(log_likelihood)
            for key, slope in ad.gradient_of(log_likelihood).items():
                gradient += rows.transposed[key] @ (rows.weights[:, None] * slope)


def column_dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)
