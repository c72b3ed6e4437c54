"""Conditional-moment statistics of a latent equation, and their parametric bootstrap.

The tests are those of Pagan and Vella (1989), and the bootstrap follows Drukker (2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from bayestobit.diagnostics.generalised_residuals import Residuals
from bayestobit.families.family import Family
from bayestobit.families.responses import LatentResponse
from bayestobit.families.schemes import Scheme
from bayestobit.likelihood.terms import ERRORS
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL, Distribution
from bayestobit.numerics.parallel import CELLS, each, spans

_RIDGE = 1e-11  # keeps the information invertible along separated directions
_REDUNDANT = 1e-7  # the share of a moment's variance that the scores leave unexplained
_SETTLED = 1e-2  # a refit's squared distance from its maximum, in standard errors
_ROUNDS = 12  # updates of the information in a refit
_STEPS = 3  # of scoring on each, which cost less than an update


class Moment(NamedTuple):
    """One of the generalised residuals, counted from 0, times each of some columns."""

    residual: int
    columns: Array


class MomentTest(NamedTuple):
    """Each member has one entry for each data set."""

    value: Array
    df: Array
    distance: Array  # squared, from the maximum of the likelihood
    inverse: Array  # of the parameters' information


@dataclass(frozen=True)
class FittedEquation:
    """A fitted latent equation, on orthonormal designs."""

    errors: Distribution
    scores: list[Moment]  # of the location, and of the log scale if there is one
    point: Array
    weights: Array
    window: Array
    scheme: Scheme | None

    @classmethod
    def of(cls, family: Family, latent: LatentResponse, point: Array) -> "FittedEquation":
        layout = family.layout
        rows = np.arange(len(family.sample))
        keys = [key for key in ("location", "scale") if key in layout.slices]
        constants = {p.key: point[at.start] for p, at in layout if not p.design}
        scheme = latent.scheme()
        return cls(
            errors=ERRORS[latent.errors](constants),
            scores=[Moment(j, layout.predictors[k].orthonormal(rows)) for j, k in enumerate(keys)],
            point=np.concatenate([point[layout.slices[key]] for key in keys]),
            weights=family.sample.weights,
            window=scheme.cuts[[0, -1]] if scheme else np.array(family.row_limits),
            scheme=scheme,
        )

    @property
    def shape_moments(self) -> list[Moment]:
        """Skewness and kurtosis."""
        return [Moment(j, np.ones((len(self.weights), 1))) for j in (2, 3)]

    def residuals(self, points: Array, count: int) -> Residuals:
        design, *scale = (moment.columns for moment in self.scores)
        width = design.shape[1]
        sigma = np.exp(points[:, width:] @ scale[0].T) if scale else np.ones((1, 1))
        return Residuals(self.errors, points[:, :width] @ design.T, sigma, self.window, count)

    def _totals(self, at: Residuals, values: list[Array], moments: Sequence[Moment]) -> Array:
        """The sum of each moment over the rows. The location's score is per unit of sigma."""
        values = [values[0] / at.sigma, *values[1:]]
        return np.hstack([values[j] * self.weights @ columns for j, columns in moments])

    def statistics(
        self, points: Array, low: Array, high: Array, tested: list[Moment], outer: bool = False
    ) -> MomentTest:
        """How far the `tested` moments are from zero, net of what estimation explains.

        Their covariance is the model's own, or with `outer` the outer product of the rows.
        """
        moments = [*self.scores, *tested]
        at = self.residuals(points, tested[-1].residual + 1)
        values = at.of(low, high)
        if outer or self.scheme is None:
            pairs = combinations_with_replacement(range(at.count), 2)
            products = {(j, k): values[j] * values[k] for j, k in pairs}
        else:
            products = at.covariance(self.scheme)
        blocks = {}
        for (a, (j, left)), (b, (k, right)) in combinations_with_replacement(enumerate(moments), 2):
            location_scores = (j, k).count(0)
            weights = products[j, k] * self.weights / at.sigma**location_scores
            blocks[a, b] = left.T @ (weights[:, :, None] * right)
            blocks[b, a] = blocks[a, b].swapaxes(1, 2)
        order = range(len(moments))
        information = np.block([[blocks[a, b] for b in order] for a in order])
        return _net_of_scores(self._totals(at, values, moments), information, len(self.point))

    def unweighted(self) -> "FittedEquation":
        """The same with each row repeated as often as its weight says, up to rounding."""
        counts = np.diff(np.round(self.weights.cumsum()), prepend=0).astype(int)
        rows = np.repeat(np.arange(len(counts)), counts)
        return replace(
            self,
            scores=[Moment(j, columns[rows]) for j, columns in self.scores],
            weights=np.ones(len(rows)),
            window=self.window[:, rows],
            scheme=self.scheme and self.scheme[rows],
        )

    def bootstrap(self, inverse: Array, replications: int, rng: np.random.Generator) -> Array:
        """The normality statistic of data drawn from the fit; NaN where a refit fails."""
        rows = len(self.weights)
        fitted = self.residuals(self.point[None], 2)
        a, b = (self.window[:, None] - fitted.location) / fitted.sigma

        def work(job: tuple[slice, np.random.Generator]) -> Array:
            span, stream = job
            shape = (span.stop - span.start, rows)
            if np.isfinite(self.window).any():
                noise = NORMAL.draw_between(stream, np.broadcast_to(a, shape), b)
            else:
                noise = NORMAL.draw(stream, shape)
            assert self.scheme
            low, high = self.scheme.record(fitted.location + fitted.sigma * noise)
            return self._refit(inverse, low, high)

        batches = spans(replications, CELLS // 2 // rows)
        jobs = list(zip(batches, rng.spawn(len(batches)), strict=True))
        return np.concatenate(list(each(work, jobs, 100 * rows * replications)))

    def _refit(self, inverse: Array, low: Array, high: Array) -> Array:
        """The normality statistic of many data sets, each refitted by Fisher scoring."""
        statistics = np.full(len(low), np.nan)
        active = np.arange(len(low))
        points = np.tile(self.point, (len(low), 1))
        width = self.scores[0].columns.shape[1]
        for _ in range(_ROUNDS):
            for _ in range(_STEPS):
                at = self.residuals(points, 2)
                step = _times(inverse, self._totals(at, at.of(low, high), self.scores))
                # A step moves the location by at most sigma, and the log scale by half a unit.
                shift = np.linalg.norm(step[:, :width], axis=1) / at.sigma.mean(axis=1)
                stretch = np.linalg.norm(step[:, width:], axis=1)
                points += step / np.maximum(1, shift + 2 * stretch)[:, None]
            reached = self.statistics(points, low, high, self.shape_moments)
            settled = reached.distance < _SETTLED
            statistics[active[settled]] = reached.value[settled]
            going = ~settled & np.isfinite(reached.distance)
            if not going.any():
                break
            active = active[going]
            points = points[going]
            inverse = reached.inverse[going]
            low, high = low[going], high[going]
        return statistics


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def _net_of_scores(totals: Array, information: Array, size: int) -> MomentTest:
    """Neyman's (1959) C(alpha) form, in which the first `size` totals need not be exactly zero."""
    spread = np.sqrt(np.maximum(information.diagonal(axis1=1, axis2=2), 1e-300))
    scaled = information / spread[:, None] / spread[:, :, None]
    # These are correlations, unless a refit has run away.
    usable = (np.abs(scaled) < 1.001).all(axis=(1, 2))
    scaled[~usable] = np.eye(scaled.shape[1])
    totals = np.where(usable[:, None], totals / spread, np.nan)
    inverse = np.linalg.inv(scaled[:, :size, :size] + _RIDGE * np.eye(size))
    slopes = scaled[:, size:, :size] @ inverse
    variances, axes = np.linalg.eigh(scaled[:, size:, size:] - slopes @ scaled[:, :size, size:])
    kept = variances > _REDUNDANT
    scores = totals[:, :size]
    net = _times(axes.swapaxes(1, 2), totals[:, size:] - _times(slopes, scores))
    return MomentTest(
        value=(net**2 / np.where(kept, variances, np.inf)).sum(axis=1),
        df=np.where(usable, kept.sum(axis=1), 0),
        distance=np.vecdot(scores, _times(inverse, scores)),
        inverse=inverse / spread[:, None, :size] / spread[:, :size, None],
    )
