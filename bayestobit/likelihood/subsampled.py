"""A large likelihood as its exact quadratic at the mode, plus a remainder from a subsample.

The quadratic is a control variate, as in Quiroz, Kohn, Villani and Tran (2019). Here the subsample
of rows or groups is fixed, and is checked against the exact likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayestobit.likelihood.contract import MarginalLikelihood, Picked
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.newton import Derivatives, Peak

_FIRST_SIZE = {"row": 1000, "group": 200}  # of the subsamples tried, which then double
_SMALLEST_POPULATION = {"row": 2000, "group": 1000}  # below it, the checks cost what is saved
_LEAST_GAIN = 2  # the population over the subsample; with less, all are used
_TOLERANCE = 0.01  # of the SD of the error in the log-likelihood
_CHECKED_POINTS = 24  # each costs an exact evaluation; a third lie far out
_TRUSTED_REACH = 7.0  # SDs past a typical draw, from where the quadratic is not trusted
_FIRST_COARSE_SIZE = 1500  # larger, since it is interpolated, and so evaluated at few points
_CHECK_AS_DEAR = 5  # the gain at which a check costs as much as a run on coarse rules
_MARGIN = 0.7  # of that tolerance before a dear run, which is lost if its own draws then fail
_DIFFERENCE_STEP = 0.1  # in posterior SDs
_SKETCH_COLUMNS = 12  # random directions that stand for a wider root, since sizes may be rough


@dataclass(frozen=True)
class Subsampled:
    """An estimate of the `exact` likelihood that agrees with it to second order at the `peak`."""

    exact: MarginalLikelihood
    subsample: MarginalLikelihood
    count: int  # of the rows or groups in the subsample
    peak: Peak
    peak_value: float  # of the exact likelihood
    gap: Derivatives  # at the peak, of the exact likelihood less that of the subsample
    is_concave: bool

    def __str__(self) -> str:
        return f"{self.count:,} {self.exact.unit}s stand for all, checked against them"

    def _radii(self, points: Array) -> Array:
        """Mahalanobis distances from the peak."""
        whiten = np.linalg.inv(self.peak.root)
        return np.linalg.norm((points - self.peak.point) @ whiten.T, axis=1)

    def _is_far(self, radii: Array) -> Array:
        return radii > np.sqrt(len(self.peak.point)) + _TRUSTED_REACH

    def total(self, points: Array) -> Array:
        moves = points - self.peak.point
        value, gradient, hessian = self.gap
        total = self.subsample.total(points) + value
        total += np.vecdot(gradient + moves @ hessian / 2, moves)
        radii = self._radii(points)
        far = self._is_far(radii)
        if not far.any():
            return total
        if self.is_concave:  # and so it hides no mass out there
            total[far] = np.fmin(total[far], self.peak_value - radii[far] ** 2 / 4)
        else:
            total[far] = self.exact.total(points[far])
        return total

    def holds_at(self, points: Array, tolerance: float = _TOLERANCE) -> bool:
        """Whether it is as good as exact at some of the `points`, which include the furthest."""
        radii = self._radii(points)
        if not self.is_concave:
            radii[self._is_far(radii)] = 0  # `total` is exact at those
        furthest = np.argsort(-radii)[: _CHECKED_POINTS // 3]
        typical = np.linspace(0, len(points) - 1, _CHECKED_POINTS - len(furthest)).astype(int)
        checked = points[np.append(furthest, typical)]
        return bool(np.std(self.total(checked) - self.exact.total(checked)) < tolerance)


def can_subsample(likelihood: MarginalLikelihood) -> bool:
    return likelihood.subsample_population >= _SMALLEST_POPULATION[likelihood.unit]


def normal_draws(peak: Peak) -> Array:
    """Draws somewhat wider than the normal approximation, as a posterior's may be."""
    noise = np.random.default_rng(0).standard_normal((1000, len(peak.point)))
    return peak.point + 1.15 * noise @ peak.root.T


def _sketch(root: Array) -> Array:
    """A root with few columns that gives about the same variances."""
    if len(root) <= _SKETCH_COLUMNS:
        return root
    directions = np.random.default_rng(1).standard_normal((len(root), _SKETCH_COLUMNS))
    return root @ directions / np.sqrt(_SKETCH_COLUMNS)


def _systematic_sample(sizes: Array, interval: float) -> Picked:
    """Pick with chances in proportion to `sizes`. Those of `interval` or more are certain."""
    chances = np.minimum(sizes / interval, 1)
    picked_so_far = np.floor(chances.cumsum() + 0.5)
    positions = np.flatnonzero(np.diff(picked_so_far, prepend=0))
    return Picked(positions, 1 / chances[positions])


def _by_differences(likelihood: MarginalLikelihood, peak: Peak) -> Derivatives:
    """The derivatives of its totals at the `peak`, by central differences along the root."""
    size = len(peak.point)
    value, gradient, hessian = by_central_differences(
        lambda standard: likelihood.total(peak.point + standard @ peak.root.T),
        np.zeros(size),
        _DIFFERENCE_STEP * np.eye(size),
    )
    whiten = np.linalg.inv(peak.root)
    return value, gradient @ whiten, whiten.T @ hessian @ whiten


def subsamples(
    likelihood: MarginalLikelihood,
    peak: Peak,
    is_concave: bool,
    draws: Array,
    coarsen: bool = False,
) -> Iterator[Subsampled]:
    """The subsamples that pass the check at `draws`, ever larger while they gain enough.

    With `coarsen` they have cheaper rules, whose errors the quadratic absorbs to second order.
    The first, which seldom fails, and any that is cheaper to run than to check, are then left for
    the caller to check.
    """
    strata = likelihood.remainder_sizes(peak.point, _sketch(peak.root))
    sizes = np.concatenate(strata) if strata else np.zeros(0)
    total_size = sizes.sum()
    value, gradient, hessian = likelihood.derivatives(peak.point)
    wanted = _FIRST_COARSE_SIZE if coarsen else _FIRST_SIZE[likelihood.unit]
    least_gain = 1 if coarsen else _LEAST_GAIN
    tolerance = _TOLERANCE * _MARGIN if coarsen else _TOLERANCE
    while least_gain * wanted <= len(sizes) and 0 < total_size < np.inf:
        # Those that are certain leave their share to the others.
        interval = np.minimum(sizes, total_size / wanted).sum() / wanted
        picked = [_systematic_sample(stratum, interval) for stratum in strata]
        subsample, count = likelihood.on_subsample(picked)
        if coarsen:
            subsample = subsample.coarsened()
            its_value, its_gradient, its_hessian = _by_differences(subsample, peak)
        else:
            its_value, its_gradient, its_hessian = subsample.derivatives(peak.point)
        candidate = Subsampled(
            exact=likelihood,
            subsample=subsample,
            count=count,
            peak=peak,
            peak_value=value,
            gap=(value - its_value, gradient - its_gradient, hessian - its_hessian),
            is_concave=is_concave,
        )
        skips_check = wanted == _FIRST_COARSE_SIZE or len(sizes) > _CHECK_AS_DEAR * wanted
        if (coarsen and skips_check) or candidate.holds_at(draws, tolerance):
            yield candidate
        wanted *= 2


def total_at_draws(likelihood: MarginalLikelihood, draws: Array) -> Array:
    """The log-likelihood at a posterior's draws, from a subsample if one passes the check."""
    has_few_draws = len(draws) <= 10 * draws.shape[1]
    if not can_subsample(likelihood) or has_few_draws:
        return likelihood.total(draws)
    centre = draws.mean(axis=0)
    root = np.linalg.qr((draws - centre) / np.sqrt(len(draws)), "r").T
    peak = Peak(centre, root, 0.0)
    passed = next(subsamples(likelihood, peak, is_concave=False, draws=draws), None)
    return (passed or likelihood).total(draws)
