"""Starts for models with groups, whose maxima share the variance out differently.

Given the ratio of sigma_group to sigma, a linear model with normal errors has one maximum, which
is generalised least squares. So a grid of that ratio passes every maximum of a random intercept.
Slopes and further factors have several ratios, which are raised together.
"""

import numpy as np
from scipy import sparse

from bayestobit.estimation.objective import Objective
from bayestobit.estimation.restarts import THOROUGH, can_have_several_maxima, least_squares_targets
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

_RATIOS = np.geomspace(1e-2, 1e4, 31)  # from pooled least squares to the fit within groups
_SMALL_RATIO = 0.1  # of a start from the pooled fit; at zero, a climb could not leave it
_ROWS = 20_000  # of a larger sample, whole groups with about so many rows are used
_VAGUE = 0.3  # a standard error of log sigma_group that leaves room for another maximum
_DISAGREE = 1.3  # the groups' spread under the within fit, over that under the pooled fit
# How far log sigma falls, and the log SDs rise. Samples beyond `THOROUGH.rows` take only the first.
_MOVES = ((1.5, 0.0), (0.0, 0.0), (3.0, 0.0), (0.0, 3.0))


class _LinearPanel:
    """The main equation as a linear model. A `contrast` is minus its coefficients, and then 1."""

    def __init__(self, family: Family, point: Array):
        self._layout = family.layout
        self._point = point
        response = family.responses["location"]
        self._scale = response.scale
        rows, groups = _rows_and_groups(family)
        matrix = self._layout.predictors["location"].orthonormal(rows)
        targets = least_squares_targets(family, response, rows)
        if self._scale is None:  # a binary outcome, as -1 or 1
            targets = targets + 2 * response.observed.value[rows] - 1
        residuals = targets - matrix @ point[self._layout.slices["location"]]
        columns = np.column_stack([matrix, residuals])

        weights = family.sample.weights[rows]
        sum_by_group = sparse.csr_array((weights, (groups, np.arange(len(rows)))))
        self._sizes = sum_by_group.sum(axis=1)
        self._means = sum_by_group @ columns / self._sizes[:, None]
        deviations = columns - self._means[groups]
        self._within = deviations.T * weights @ deviations

    def fit(self, ratio: float) -> tuple[Array, float]:
        """The contrast of generalised least squares, and its profile deviance."""
        inflation = 1 + self._sizes * ratio**2
        gram = self._within + self._means.T * (self._sizes / inflation) @ self._means
        ridge = 1e-13 * np.trace(gram[:-1, :-1]) * np.eye(len(gram) - 1)
        contrast = np.append(-np.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1]), 1)
        squares = abs(contrast @ gram @ contrast)
        return contrast, self._sizes.sum() * np.log(squares) + np.log(inflation).sum()

    def between_sd(self, contrast: Array) -> float:
        return float(np.std(self._means @ contrast))

    def start(self, contrast: Array, is_pooled: bool) -> Array:
        """The point with these coefficients, and with the two SDs that their residuals have."""
        degrees = max(self._sizes.sum() - len(self._sizes), 1)
        between = self.between_sd(contrast)
        sigma = np.sqrt(abs(contrast @ self._within @ contrast) / degrees) + 1e-9 * between
        if is_pooled:
            total = np.hypot(sigma, between)
            between = _SMALL_RATIO * sigma
            sigma = total
        slices = self._layout.slices
        start = self._point.copy()
        start[slices["location"]] -= contrast[:-1]
        if self._scale is None:  # everything is in units of sigma
            sigma = max(sigma, 0.1 * between)
            start[slices["location"]] /= sigma
            between /= sigma
        else:
            start[slices[self._scale.key].start] = self._scale.at_log_sigma(np.log(sigma))
        start[slices["sigma_group"]] = np.log(between)
        return start


def _rows_and_groups(family: Family) -> tuple[Array, Array]:
    """The rows that show the outcome, or those of a sample of groups; and their groups' codes."""
    codes = family.groupings[0].codes
    rows = np.flatnonzero(family.responses["location"].observed.seen)
    is_chosen = np.random.default_rng(0).random(codes.max() + 1) < _ROWS / len(rows)
    if is_chosen.sum() > 50:
        rows = rows[is_chosen[codes[rows]]]
    return rows, np.unique(codes[rows], return_inverse=True)[1]


def within_and_between(objective: Objective, mode: Optimum) -> list[Array]:
    """Starts at the fit within groups, at the pooled fit, and at each local maximum between.

    There are none if all point to the `mode` that is known.
    """
    family = objective.family
    if any(predictor.basis and predictor.basis.underdetermined for predictor, _ in family.layout):
        return []
    panel = _LinearPanel(family, mode.point if mode.converged else objective.start)
    contrasts, deviances = zip(*map(panel.fit, _RATIOS), strict=True)
    padded = np.array([np.inf, *deviances, np.inf])
    maxima = np.flatnonzero((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]))
    pooled, within = 0, len(_RATIOS) - 1

    error = np.linalg.norm(inverse_root(mode.curvature)[family.layout.slices["sigma_group"].start])
    disagree = panel.between_sd(contrasts[within]) > _DISAGREE * panel.between_sd(contrasts[pooled])
    if error < _VAGUE and len(maxima) <= 1 and not disagree:
        return []
    chosen = dict.fromkeys([within, pooled, *maxima])
    return [panel.start(contrasts[i], is_pooled=i == pooled) for i in chosen]


def without_effects(objective: Objective, mode: Optimum) -> list[Array]:
    """With t errors on few rows, a start at which the tails explain what the groups did."""
    family = objective.family
    layout = family.layout
    log_sigma = layout.log_sigma("location", mode.point)
    if "nu" not in layout.slices or log_sigma is None or len(family.sample) > THOROUGH.rows:
        return []
    start = mode.point.copy()
    start[layout.slices["sigma_group"]] = log_sigma + np.log(_SMALL_RATIO)
    is_held = layout.mask(lambda p: p.role == "sigma_group")
    start = np.where(objective.fixed, objective.start, start)
    return [objective.climb(start, tolerance=0.02, steps=10, hold=is_held).point]


def with_larger_effects(objective: Objective, mode: Optimum) -> list[Array]:
    """Starts at which every effect is sizeable and uncorrelated, and sigma is small beside them.

    A climb can flatten out where an SD is zero or a correlation is -1 or 1, and so pass a higher
    maximum by. There are no starts if the `mode` determines the groups' covariances well.
    """
    family = objective.family
    layout = family.layout
    blocks = family.blocks.by_grouping.values()
    has_several_ratios = len(blocks) > 1 or any(block.has_slopes for block in blocks)
    if not (has_several_ratios or can_have_several_maxima(family)):
        return []
    keys = {predictor.key for block in blocks for predictor in block.hyperparameters}
    is_of_groups = layout.mask(lambda p: p.key in keys and p.role != "rho") & ~objective.fixed
    errors = np.linalg.norm(inverse_root(mode.curvature)[is_of_groups], axis=1)
    if (errors < _VAGUE).all():
        return []

    start = (mode.point if mode.converged else objective.start).copy()
    is_sd = is_of_groups & layout.mask(lambda p: p.role == "sigma_group")
    start[is_sd] = np.maximum(start, layout.start)[is_sd]
    start[is_of_groups & ~is_sd] = 0
    lowering = np.zeros(layout.size)
    for key in family.locations:
        if scale := family.responses[key].scale:
            lowering[layout.slices[scale.key].start] = scale.at_log_sigma(0) - scale.at_log_sigma(1)
    is_small = len(family.sample) <= THOROUGH.rows
    moves = _MOVES if is_small and lowering.any() else _MOVES[:1]

    # The coefficients first suit themselves to these variances.
    is_held = layout.mask(lambda p: p.role != "location")
    starts = (start + fall * lowering + rise * is_sd for fall, rise in moves)
    return [objective.climb(each, tolerance=0.02, steps=3, hold=is_held).point for each in starts]
