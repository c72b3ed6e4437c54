"""The exact posterior density of a multilevel model, in the coordinates h and z."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.families.family import Family
from bayestobit.likelihood.latent import LatentPrior
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, value_of
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.latent.approximation import GaussianApproximation
from bayestobit.sampling.latent.coordinates import Coordinates, OffsetRows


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


class _NormalRows(NamedTuple):
    """Uncensored normal rows, by their sufficient statistics about the starting x."""

    scale: int  # the position of their log sigma in h
    gram: Any
    linear: Array
    squares: float
    weight: float  # of all rows


class LatentDensity:
    """A `Conditional` holds until the `approximation` is matched anew."""

    def __init__(self, family: Family, prior: JointPrior):
        self.prior = prior
        self.coordinates = Coordinates(family, prior)
        self.latent = self.coordinates.latent
        self.approximation = GaussianApproximation(family, prior, self.coordinates)
        self._normal_rows: list[_NormalRows] = []
        self._other_rows: list[OffsetRows] = []
        for term in self.coordinates.terms:
            key, scale_key = term.rows.term.normal or ("", "")
            if scale_key in self.coordinates.keys:
                self._normal_rows.append(self._summarised(term, key, scale_key))
            else:
                self._other_rows.append(term)

    def _summarised(self, term: OffsetRows, key: str, scale_key: str) -> _NormalRows:
        rows, offsets = term
        design = rows.designs[key]
        outcome = rows.term.columns["y"][:, None] - offsets.get(key, 0)
        residuals = outcome - design @ self.coordinates.start_x
        weighted = rows.transposed[key] @ sparse.diags_array(rows.weights)
        return _NormalRows(
            scale=self.coordinates.keys.index(scale_key),
            gram=weighted @ design,
            linear=weighted @ residuals,
            squares=float(rows.weights @ residuals[:, 0] ** 2),
            weight=rows.weights.sum(),
        )

    def given(self, h: Array) -> Conditional:
        coordinates = self.coordinates
        cholesky = self.latent.cholesky
        factor, linear = self.approximation.given(h)
        prior = self.latent.prior(coordinates.predictors(h))
        self.latent.add_precision(prior, factor)
        log_determinant = cholesky.factorise(factor)  # of L, which it writes over the precision
        # The priors of h and of the fixed coefficients are independent, so any x will do here.
        log_prior = self.prior.log_density(coordinates.points(coordinates.start_x, h))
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
        self._add_normal_rows(x, conditional.h, value, gradient)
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

    def _add_normal_rows(self, x: Array, h: Array, value: Array, gradient: Array) -> None:
        for rows in self._normal_rows:
            log_sigma = h[rows.scale]
            precision = np.exp(-2 * log_sigma)
            change = x - self.coordinates.start_x
            slope = rows.linear - rows.gram @ change
            squares = rows.squares - column_dots(change, slope + rows.linear)
            value += -squares * precision / 2 - rows.weight * log_sigma
            gradient += slope * precision

    def _add_other_rows(
        self, x: Array, h: Array, value: Array, gradient: Array, order: int
    ) -> None:
        constants = self.coordinates.predictors(h)
        for rows, offsets in self._other_rows:
            log_likelihood = self.latent.evaluate(rows, constants | offsets, x, order)
            value += rows.weights @ value_of(log_likelihood)
            for key, slope in ad.gradient_of(log_likelihood).items():
                gradient += rows.transposed[key] @ (rows.weights[:, None] * slope)


def column_dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)
