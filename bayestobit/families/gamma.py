"""A hurdle's amount whose distance above the limit is gamma, with a log link for its mean."""

import copy
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.fixed import MAIN, location_and_scale
from bayestobit.blocks.predictors import Predictors, constant
from bayestobit.data.limits import RowLimits, Window
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.responses import Response
from bayestobit.likelihood.terms import Columns, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.surfaces import across_rows_and_draws


def _log_density(power: float, p: Predictors, c: Columns) -> Value:
    shape = ad.exp(p["shape"])
    log_ratio = c["log_y"] - p["location"]  # of the amount to its mean
    kernel = shape * (p["shape"] + log_ratio - ad.exp(log_ratio))
    return (kernel - ad.log_gamma(shape) - c["log_y"]) * power


def _tail(log_ratio: Array, log_shape: Array) -> Array:
    """The probability that the amount exceeds this ratio to its mean."""
    return special.gammaincc(np.exp(log_shape), np.exp(log_shape + log_ratio))


def _log_quantile(log_odds: Array, log_shape: Array) -> Array:
    """Of the amount's ratio to its mean, at a probability with these log odds."""
    quantile = special.gammaincinv(np.exp(log_shape), special.expit(log_odds))
    return np.log(np.maximum(quantile, 1e-300)) - log_shape


def _log_quantile_at_score(score: Array, log_shape: Array) -> Array:
    """The same at a normal quantile. Each tail is inverted from its own side, for precision."""
    shape = np.exp(log_shape)
    tail = special.ndtr(-np.abs(score))
    from_below = special.gammaincinv(shape, tail)
    from_above = special.gammainccinv(shape, tail)
    return np.log(np.where(score < 0, from_below, from_above)) - log_shape


def _log_quantile_with_slope(q: Value, log_shape: Value) -> Value:
    """`_log_quantile` at the probability `q`, with its derivatives."""
    if isinstance(log_shape, ad.Dual):
        return ad.by_differences(_log_quantile, ad.log(q / (1.0 - q)), log_shape)
    share = ad.value_of(q)
    # It is nearly linear in the normal score, so that a short polynomial fits it.
    log_ratio = across_rows_and_draws(_log_quantile_at_score, special.ndtri(share), log_shape)
    if log_ratio is None:
        log_ratio = _log_quantile(special.logit(share), log_shape)
    if not isinstance(q, ad.Dual):
        return log_ratio
    # A quantile's slope is the inverse of the density there.
    shape = np.exp(log_shape)
    ratio = np.exp(log_ratio)
    slope = np.exp(special.gammaln(shape) - shape * (log_shape + log_ratio - ratio))
    return ad.chain(q, log_ratio, slope, lambda: shape * (ratio - 1) * slope**2)


class _GammaMeans:
    is_truncated = True  # it concerns only the rows that pass

    def __init__(self, p: Predictors, lower: Any):
        self.latent = p["location"]
        self.log_shape = p["shape"]
        self.lower = lower
        self.conditional = ad.exp(self.latent) + lower

    def above(self, c: Value, latent: bool) -> Value:
        log_ratio = ad.log(ad.clip(c - self.lower, np.array(1e-300), None, 1e9)) - self.latent
        return ad.by_differences(_tail, log_ratio, self.log_shape)

    def quantile(self, q: Value, latent: bool) -> Value:
        log_ratio = _log_quantile_with_slope(q, self.log_shape)
        return ad.exp(self.latent + log_ratio) + self.lower


class Gamma(Response):
    power = 1.0  # of its likelihood

    def __init__(self, sample: Sample, y: Array, name: str, limits: RowLimits):
        self.names = MAIN._replace(scale_key="shape")
        self.observed = Observed(y - limits[0])
        logs = np.log(self.observed.value)
        design = sample.design("formula")
        location, sigma = location_and_scale(MAIN, design, (logs, logs), sample.weights, name)
        # The logarithm's variance is about 1 / shape.
        log_shape = -2 * sigma.start[0]
        shape = constant("shape", "dispersion", "shape", log_shape, centre=log_shape, spread=5.0)
        self.predictors = [location, shape]
        self.terms = self._terms()

    def _terms(self) -> list[Term]:
        rows = np.flatnonzero(self.observed.seen)
        columns = {"log_y": np.log(self.observed.value[rows])}
        return [Term(rows, ("location",), partial(_log_density, self.power), columns)]

    def tempered(self, power: float) -> "Gamma":
        other = copy.copy(self)
        other.power = power
        other.terms = other._terms()
        return other

    def pearson_dispersion(self, p: Predictors, weights: Array) -> float:
        """The mean square of Pearson's residuals, over the variance that the shape implies.

        The spread of the draws makes up for the degrees of freedom that the fit has used.
        """
        rows = self.observed.seen
        residuals = self.observed.value[rows, None] * np.exp(-p["location"][rows]) - 1
        squares = np.average(residuals**2, axis=0, weights=weights[rows])
        return float(np.median(squares * np.exp(p["shape"])))

    def means(self, p: Predictors, window: Window) -> _GammaMeans:
        return _GammaMeans(p, window.lower)

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        shape = np.exp(p["shape"])
        mean = np.exp(p["location"])
        return Observed(limits[0][:, None] + rng.gamma(shape, size=mean.shape) * mean / shape)

    def pymc_density(self, p: dict[str, Any]) -> Any:
        import pymc as pm

        from bayestobit.families.pymc_outcome import with_density

        shape = pm.math.exp(p["shape"])
        mean = pm.math.exp(p["location"][self.observed.seen])
        law = pm.Gamma.dist(shape, shape / mean)
        return self.power * with_density(0.0, law, self.observed.value)
