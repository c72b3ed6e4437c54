"""Random restarts, for likelihoods whose maxima each fit some of the rows well.

Each start is least squares on a random subset of the rows, with drawn values for the other
parameters. All are climbed together, and the promising ends go on to the full search. The shares
and ranges here are round numbers that were tried on seed 10 of `benchmarks.audit`.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictor
from bayestobit.estimation.batched_newton import Climbs, RowSubset, climb_together
from bayestobit.estimation.objective import Objective
from bayestobit.estimation.ridges import HOPELESS
from bayestobit.families.family import Family
from bayestobit.families.responses import Response
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum


class Effort(NamedTuple):
    starts: int  # twice as many with t errors, which have the most maxima
    rows: int  # of a larger sample, only so many are used
    held_steps: int  # of Newton's method, with nu and the correlations held at their drawn values
    free_steps: int
    log_nu: tuple[float, float]  # the range of log(nu - 1)
    scattered: float  # under truncation, the share of starts that are moved far at random


# QUICK costs about one climb on a thousand rows. THOROUGH is for samples that it takes whole,
# where nearly all second maxima occur, and for those in which QUICK has found one.
QUICK = Effort(starts=8, rows=160, held_steps=2, free_steps=0, log_nu=(-1, 0), scattered=0)
THOROUGH = Effort(starts=32, rows=400, held_steps=4, free_steps=20, log_nu=(-3, 3), scattered=0.3)

_FEW_ROWS = 60  # up to which maxima are commonest and climbs cheapest, so the starts are doubled
_FAR = 10  # interquartile ranges beyond the quartiles
_SHARES = (0.15, 0.7)  # the range of the share of the rows that a subset holds
_SCATTER = 3.0  # the SD of a scattered coefficient, in units of the outcome's spread
_SAME_VALUE = 0.02  # climbs whose log-likelihoods differ by less have the same end
# The most ends that are climbed again. An unconverged one is mostly on its way to a spike.
_MOST_CONVERGED = 12
_MOST_UNCONVERGED = 3


def can_have_several_maxima(family: Family) -> bool:
    """Whether the model can fit some rows well and explain the others away."""
    layout = family.layout
    if any(predictor.basis and predictor.basis.underdetermined for predictor, _ in layout):
        return False
    if "nu" in layout.slices or "scale" in layout.designs:
        return True
    latent = family.latent
    if not (latent and latent.is_truncated and latent.errors != "normal"):
        return False
    # A logistic tail lets the line pass far beyond the limit: in a few rows, or in outlying ones.
    basis = layout.predictors[latent.names.key].basis
    has_outlying_rows = basis is not None and bool((basis.robust_sd < basis.partial_sd).any())
    return has_outlying_rows or len(family.sample) <= THOROUGH.rows


def restarts(objective: Objective, mode: Optimum, effort: Effort) -> Array:
    """Points that may lead to another maximum than the known `mode`, the highest first."""
    family = objective.family
    layout = family.layout
    rng = np.random.default_rng(0)
    rows = np.arange(len(family.sample))
    enough = max(effort.rows, 10 * layout.size)
    if len(rows) > enough:
        rows = np.sort(rng.choice(len(rows), enough, replace=False))

    count = 2 * effort.starts if "nu" in layout.slices else effort.starts
    if len(rows) <= _FEW_ROWS:
        count *= 2
    starts = np.tile(mode.point if mode.converged else objective.start, (count, 1))
    for key in family.locations:
        _draw_equation(starts, family, family.responses[key], rows, effort.scattered, rng)
    is_nu = layout.mask(lambda p: p.role == "nu")
    is_rho = layout.mask(lambda p: p.role == "rho")
    starts[:, is_nu] = rng.uniform(*effort.log_nu, (count, is_nu.sum()))
    starts[:, is_rho] = rng.uniform(-2, 2, (count, is_rho.sum()))
    starts = np.where(objective.fixed, objective.start, starts)

    subset = RowSubset(family, rows)
    climbs = climb_together(subset, starts, objective.fixed | is_nu | is_rho, effort.held_steps)
    if effort.free_steps:
        climbs = climb_together(subset, climbs.points, objective.fixed, effort.free_steps)
    return _promising(objective, mode, climbs)


def without_outlying_rows(family: Family) -> list[Array]:
    """With t errors, a start that fits the other rows, if some have a regressor far out.

    Such a row holds least squares fast, though a much higher mode may take it for an outlier.
    """
    layout = family.layout
    if "nu" not in layout.slices:
        return []
    matrix = layout.designs["location"].matrix
    low, high = np.quantile(matrix, [0.25, 0.75], axis=0)
    reach = np.where(high > low, _FAR * (high - low), np.inf)
    is_near = ((matrix > low - reach) & (matrix < high + reach)).all(axis=1)
    if is_near.all() or is_near.sum() <= layout.size:
        return []
    start = layout.start.copy()
    start[layout.slices["nu"]] = 0  # two degrees of freedom
    is_held = layout.mask(lambda p: p.key not in ("location", "scale"))
    near = RowSubset(family, np.flatnonzero(is_near))
    return list(climb_together(near, start[None], is_held, THOROUGH.free_steps).points)


def least_squares_targets(family: Family, response: Response, rows: Array) -> Array:
    """The middle of each row's bracket, or the limit that censors it, less any offset."""
    low, high = (end[rows] for end in response.observed.ends)
    middle = (np.where(np.isinf(low), high, low) + np.where(np.isinf(high), low, high)) / 2
    offset = family.layout.designs[response.names.key].shift
    return middle - np.broadcast_to(offset, len(family.sample))[rows]


def _draw_equation(
    starts: Array,
    family: Family,
    response: Response,
    rows: Array,
    scattered: float,
    rng: np.random.Generator,
) -> None:
    """Fill in one response's location and scale in each of the `starts`."""
    layout = family.layout
    count = len(starts)
    location = layout.predictors[response.names.key]
    rows = rows[response.observed.seen[rows]]
    if response.scale is None or len(rows) <= len(location.names):
        return
    matrix = location.orthonormal(rows)
    weights = family.sample.weights[rows]
    targets = least_squares_targets(family, response, rows)
    # Changes from least squares on all rows, which then fixes whatever a subset leaves open.
    residuals = targets - matrix @ location.start

    is_bounded = response.observed.bounded[rows]
    elemental = _elemental_subsets(matrix, residuals, is_bounded, 3 * count // 8, rng)
    sources = [_columns(response.scale, rows, rng), _columns(location, rows, rng), [targets]]
    neighbourhoods = _neighbourhoods(sources, count - len(elemental), rng)
    subsets = np.vstack([elemental, neighbourhoods])
    changes = _least_squares(matrix, weights * subsets, residuals)
    sizes = np.abs(residuals - changes @ matrix.T)
    if response.is_truncated:  # the best line may then pass far from every row
        moves = rng.normal(0, _SCATTER * location.unit, changes.shape)
        changes += np.where(rng.random((count, 1)) < scattered, moves, 0)
    starts[:, layout.slices[location.key]] = location.start + changes

    # The scale follows the residuals. A floor keeps those of an exact fit from zero.
    floor = 0.1 * np.sort(sizes)[:, [len(rows) // 3]] + 1e-9 * location.unit
    log_scales = np.log(sizes + floor) + rng.normal(0.3, 0.7, (count, 1))
    starts[:, layout.slices[response.scale.key]] = _least_squares(
        response.scale.orthonormal(rows), weights[None], response.scale.at_log_sigma(log_scales)
    )


def _least_squares(matrix: Array, weights: Array, targets: Array) -> Array:
    """Coefficients for each row of `weights` or of `targets`; zero in undetermined directions."""
    weighted = matrix.T * weights[:, None]
    gram = weighted @ matrix
    ridge = 1e-13 * np.trace(gram, axis1=1, axis2=2) + 1e-300
    gram += ridge[:, None, None] * np.eye(matrix.shape[1])
    return np.linalg.solve(gram, weighted @ targets[..., None])[..., 0]


def _elemental_subsets(
    matrix: Array, targets: Array, is_bounded: Array, count: int, rng: np.random.Generator
) -> Array:
    """Masks of the rows that lie nearest to exact fits of random rows, uncensored if possible.

    These are the elemental subsets and concentration steps of Rousseeuw and Van Driessen (2006).
    """
    width = matrix.shape[1]
    usable = is_bounded if is_bounded.sum() > width + 1 else np.ones(len(matrix), dtype=bool)

    def smallest(values: Array, sizes: Array) -> Array:
        values = np.where(usable, values, np.inf)
        return values <= np.sort(values)[np.arange(count), sizes - 1, None]

    subsets = smallest(rng.random((count, len(matrix))), np.full(count, width))
    sizes = np.maximum(rng.uniform(*_SHARES, count) * usable.sum(), width).astype(int)
    for _ in range(2):
        fitted = _least_squares(matrix, subsets, targets) @ matrix.T
        subsets = smallest(np.abs(targets - fitted), sizes)
    return subsets


def _columns(predictor: Predictor, rows: Array, rng: np.random.Generator) -> list[Array]:
    """An equation's columns that vary, and a mix of them, which tells a factor's levels apart."""
    if predictor.design is None:
        return []
    matrix = predictor.design.matrix[rows]
    columns = list(matrix.T[np.ptp(matrix, axis=0) > 0])
    if len(columns) > 1:
        columns.append(predictor.orthonormal(rows) @ rng.standard_normal(matrix.shape[1]))
    return columns


def _neighbourhoods(sources: list[list[Array]], count: int, rng: np.random.Generator) -> Array:
    """Masks of the rows near a drawn value of a drawn column; for a dummy, of one level.

    The `sources` of columns take turns.
    """
    sources = [columns for columns in sources if columns]
    subsets = []
    for i in range(count):
        columns = sources[i % len(sources)]
        column = columns[rng.integers(len(columns))]
        values = np.unique(column)
        distances = np.abs(column - values[rng.integers(len(values))])
        radius = np.sort(distances)[int(rng.uniform(*_SHARES) * len(column))]
        subsets.append((distances < radius) | (distances == 0))
    return np.array(subsets)


def _promising(objective: Objective, mode: Optimum, climbs: Climbs) -> Array:
    """The distinct ends of the `climbs` that may not lead back to the `mode`, the highest first."""
    order = np.argsort(-climbs.values)
    order = order[np.isfinite(climbs.values[order])]
    order = order[np.diff(climbs.values[order], prepend=np.inf) < -_SAME_VALUE]
    points = climbs.points[order]
    converged = climbs.converged[order]

    values = objective.values(np.vstack([mode.point, points, (points + mode.point) / 2]))
    fall, halfway_fall = np.split(values[0] - values[1:], 2)
    # Around the mode, as on a parabola, half the distance makes about a quarter of the fall.
    is_around_mode = (halfway_fall < 0.36 * fall) & (fall > 2) & mode.converged
    if not objective.has_random_effects:  # a climb's end is then itself a maximum of its rows
        is_around_mode &= ~(converged & (fall < HOPELESS))

    ranked = np.argsort(fall)
    ranked = ranked[~is_around_mode[ranked]]
    ended = ranked[converged[ranked]][:_MOST_CONVERGED]
    unended = ranked[~converged[ranked]][:_MOST_UNCONVERGED]
    return points[ranked[np.isin(ranked, [*ended, *unended])]]
