"""A posterior and a normal approximation in one shape: a set of parameter vectors.

Any quantity is evaluated on `theta`, one column for each vector, and `table` reduces the
columns to an estimate and an interval. So nothing is written once for each kind of result.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayestobit.arguments import choose, require_probability
from bayestobit.numerics.autodiff import Array

COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
_STEP = 1e-3  # of the delta method's differences, in standard errors


def _check(prob: float, interval: str) -> None:
    choose("interval", interval, ("eti", "hdi"))
    require_probability(prob)


class Facts(NamedTuple):
    """What decides how each of some quantities is summarised."""

    bounds: Array  # quantities x 2
    has_mean: Array  # without one, the median and the quantiles stand in
    # A censored mean grows only in proportion, so the log scale may lengthen a side this much.
    reach: float = np.inf


@np.errstate(all="ignore")
def has_heavy_tails(values: Array) -> Array:
    """Whether a few draws rule each row's SD, as where a denominator passes through zero."""
    low, high = np.quantile(values, [0.05, 0.95], axis=1)
    return ~(values.std(axis=1) <= 0.7 * (high - low)) & (high > low)


class Regressors(NamedTuple):
    """The sampling of the rows, as it moves an average of them."""

    columns: Array  # the one that each row's cluster adds to
    factors: Array  # by which each row's weight does so
    moves: Array  # how far each vector of theta follows each column


@dataclass(frozen=True)
class Draws:
    theta: Array  # draws x parameters, chain by chain
    chains: int
    regressors: Regressors | None = None
    is_exact: bool = False  # whether every draw must meet every row

    def thinned(self, draws: int | None) -> tuple[Array, Array]:
        """Evenly spaced positions within a chain, and theta at those in all chains."""
        length = len(self.theta) // self.chains
        if draws is not None and not (isinstance(draws, Integral) and 1 <= draws <= length):
            raise ValueError(
                f"draws= must be from 1 to the {length:,} in each chain, not {draws!r}."
            )
        kept = np.arange(draws or length) * length // (draws or length)
        return kept, np.vstack(list(self.theta.reshape(self.chains, length, -1)[:, kept]))

    def deviations(self, values: Array) -> Array:
        """Times their transpose, the covariance of the rows of `values`."""
        return (values - values.mean(axis=1, keepdims=True)) / np.sqrt(values.shape[1] - 1)

    @np.errstate(all="ignore")  # a prior's draws may be infinite
    def table(self, values: Array, prob: float, interval: str, facts: Facts) -> Array:
        """The four `COLUMNS` for each row of `values` (quantities x draws)."""
        _check(prob, interval)
        ordered, count = np.sort(values, axis=1), values.shape[1]
        if interval == "hdi":
            inside = int(prob * count)
            first = np.argmin(ordered[:, inside:] - ordered[:, : count - inside], axis=1)
            ends = np.take_along_axis(ordered, np.column_stack([first, first + inside]), axis=1)
        else:
            fraction, below = np.modf(np.array([1 - prob, 1 + prob]) / 2 * (count - 1))
            low = ordered[:, below.astype(int)]
            ends = low + fraction * (ordered[:, np.minimum(below.astype(int) + 1, count - 1)] - low)
        mean, heavy = ordered.mean(axis=1), ~facts.has_mean
        low, median, high = np.quantile(ordered[heavy], special.ndtr([-1, 0, 1]), axis=1)
        ordered -= mean[:, None]
        sd = np.sqrt(np.einsum("ij,ij->i", ordered, ordered) / max(count - 1, 1))
        mean[heavy], sd[heavy] = median, (high - low) / 2
        return np.column_stack([mean, sd, ends])


@dataclass(frozen=True)
class Delta:
    estimate: Array
    root: Array  # times its transpose, the covariance of theta
    unbounded: Array  # directions of theta, as columns, in which there is no standard error
    df: float = np.inf  # of the t that intervals and tests use
    regressors: Regressors | None = None

    @cached_property
    def theta(self) -> Array:
        """The estimate, small steps either way along each column of `root`, and `unbounded`."""
        steps = [np.zeros(len(self.estimate)), self.root.T, -self.root.T, self.unbounded.T]
        return self.estimate + _STEP * np.vstack(steps)

    def deviations(self, values: Array) -> Array:
        """Times their transpose, the covariance of the rows of `values`."""
        rank = self.root.shape[1]
        return (values[:, 1 : 1 + rank] - values[:, 1 + rank : 1 + 2 * rank]) / (2 * _STEP)

    @property
    def statistic(self) -> str:
        """What an estimate over its standard error is called."""
        return "t" if np.isfinite(self.df) else "z"

    def degrees(self, values: Array) -> Array:
        return np.full(len(values), min(self.df, 1e15))

    def p_values(self, values: Array, z: Any) -> Any:
        return 2 * special.stdtr(self.degrees(values), -np.abs(z))

    def along(self, deviations: Array) -> Array:
        """The changes of quantities, at each vector of theta, that have these `deviations`."""
        zeros = np.zeros((len(deviations), 1 + self.unbounded.shape[1]))
        return _STEP * np.hstack([zeros[:, :1], deviations, -deviations, zeros[:, 1:]])

    def with_columns(self, count: int) -> "Delta":
        """With further sources of variance, which move no parameter."""
        return replace(self, root=np.pad(self.root, ((0, 0), (0, count))))

    def drawn(self, rng: np.random.Generator, count: int) -> Draws:
        """From the normal approximation, in opposite pairs."""
        noise = rng.standard_normal((-(-count // 2), self.root.shape[1])) @ self.root.T
        return Draws(self.estimate + np.vstack([noise, -noise])[:count], 1)

    @np.errstate(over="ignore")  # an unbounded direction has an infinite error
    def table(self, values: Array, prob: float, interval: str, facts: Facts) -> Array:
        """The four `COLUMNS` for each row of `values`. A normal's two intervals coincide."""
        _check(prob, interval)
        estimate, probes = values[:, :1], values[:, 1 + 2 * self.root.shape[1] :]
        error = np.linalg.norm(self.deviations(values), axis=1)
        drift = np.abs(probes - estimate).max(axis=1, initial=0) / _STEP
        error[drift > 1e-3 * error + 1e-11 * np.abs(estimate[:, 0])] = np.nan
        half = (special.stdtrit(self.degrees(values), (1 + prob) / 2) * error)[:, None]
        return np.column_stack([estimate, error, _within(estimate, half, facts)])


@np.errstate(all="ignore")
def _within(estimate: Array, half: Array, facts: Facts) -> Array:
    """Wald intervals on the log scale of the distance to a bound, or the logit scale of two."""
    low, high = np.hsplit(facts.bounds, 2)
    above, below, steps = estimate - low, high - estimate, half * [-1, 1]
    logit = np.log(above / below) + steps * (1 / above + 1 / below)
    ends = np.select(
        [np.isfinite(above + below), np.isfinite(above), np.isfinite(below)],
        [
            low + (high - low) * special.expit(logit),
            low + above * np.exp(steps / above),
            high - below * np.exp(-steps / below),
        ],
        estimate + steps,
    )
    ends = np.clip(ends, estimate - half - facts.reach, estimate + half + facts.reach)
    # Within rounding of a bound, the distance to it means nothing.
    on_bound = (above <= 1e-9 * np.abs(low)) & np.isfinite(low)
    on_bound |= (below <= 1e-9 * np.abs(high)) & np.isfinite(high)
    return np.where(on_bound, np.clip(estimate + steps, low, high), ends)


type Uncertainty = Draws | Delta
