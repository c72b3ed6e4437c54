"""A large likelihood as its exact quadratic at the mode, plus a remainder that few rows or
groups estimate.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.marginal.quadrature import QuadratureLikelihood
from bayestobit.likelihood.rows import Likelihood, Piece
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Peak
from bayestobit.numerics.parallel import spans

_FIRST = {"row": 1000, "group": 200}  # to try
_LEAST_GAIN = 2  # in rows or groups; with less, all are used
_TOLERANCE = 0.01  # of the SD of the error in the log-likelihood
_CHECKED = 24  # points, of which a third lie far out
_BEYOND = 7.0  # SDs past a typical draw, from where the quadratic is not trusted


@dataclass(frozen=True)
class Subsampled:
    exact: Likelihood
    few: Likelihood
    count: int  # of the rows or groups that stand for all
    peak: Peak
    top: float  # the exact value there
    gap: Derivatives  # there, of the exact likelihood less that of the few
    is_concave: bool

    def __str__(self) -> str:
        return f"{self.count:,} {self.exact.unit}s stand for all, checked against them"

    def _radii(self, points: Array) -> Array:
        whiten = np.linalg.inv(self.peak.root)
        return np.linalg.norm((points - self.peak.point) @ whiten.T, axis=1)

    def _is_far(self, radii: Array) -> Array:
        return radii > np.sqrt(len(self.peak.point)) + _BEYOND

    def total(self, points: Array) -> Array:
        moves, (value, gradient, hessian) = points - self.peak.point, self.gap
        total = self.few.total(points) + value + np.vecdot(gradient + moves @ hessian / 2, moves)
        if (far := self._is_far(radii := self._radii(points))).any():
            # A concave likelihood hides no mass out there.
            total[far] = (
                np.fmin(total, self.top - radii**2 / 4)[far]
                if self.is_concave
                else self.exact.total(points[far])
            )
        return total

    def holds_at(self, points: Array) -> bool:
        """Whether it is as good as exact at some of these, the furthest among them."""
        radii = self._radii(points)
        radii[self._is_far(radii) & (not self.is_concave)] = 0  # those are exact
        far = np.argsort(-radii)[: _CHECKED // 3]
        typical = np.linspace(0, len(points) - 1, _CHECKED - len(far)).astype(int)
        some = points[np.append(far, typical)]
        return bool(np.std(self.total(some) - self.exact.total(some)) < _TOLERANCE)


def _squared_moves(layout: Layout, piece: Piece, key: str, root: Array) -> Array:
    moves = root[layout.slices[key]]
    moves = piece.designs[key] @ moves if key in piece.designs else moves
    return np.vecdot(moves, moves)


def _row_sizes(equations: Equations, piece: Piece, point: Array, root: Array) -> Array:
    """Roughly each row's remainder: the cube of how far its predictors move, in units of their
    curvature.
    """
    layout = equations.layout
    parts = []
    for span in spans(len(piece), 20_000):
        block, reach = piece[span], np.zeros(len(piece[span]))
        curves = block.evaluate(equations, point[None], order=2).hess
        for key in sorted({a for a, b in curves if a == b}):
            bend = np.abs(curves[key, key]).ravel()
            reach += np.sqrt(_squared_moves(layout, block, key, root) * (bend + 0.05 * bend.mean()))
        parts.append(block.weights * reach**3)
    return np.concatenate(parts)


def _group_sizes(likelihood: QuadratureLikelihood, point: Array, root: Array) -> Array:
    """The same for groups, from how far their rows' predictors move and from their scores."""
    layout, moves = likelihood.layout, np.zeros(len(likelihood.weights))
    for piece in likelihood.by_group:
        for key in piece.designs.keys() & layout.designs.keys():
            own = piece.weights * _squared_moves(layout, piece, key, root)
            moves += np.bincount(piece.rows, own, len(moves)) / own.mean()
    scores = np.square(likelihood.scores(point) @ root).sum(axis=1)
    return (moves / moves.mean() + scores / scores.mean()) ** 1.5


def _picked(sizes: Array, unit: float) -> tuple[Array, Array]:
    """Each with the chance `sizes / unit`, and the inverse of that. Large ones are certain."""
    chances = np.minimum(sizes / unit, 1)
    picked = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
    return picked, 1 / chances[picked]


type _Thinning = tuple[Array, Callable[[float], tuple[Likelihood, int]]]


def _by_rows(likelihood: Likelihood, point: Array, root: Array) -> _Thinning:
    """The sizes of what can be left out, and the likelihood of what is picked for a unit size."""
    small, large = (
        [p for p in likelihood.pieces if (len(p) > _FIRST["row"] // 4) == is_large]
        for is_large in (False, True)
    )
    sizes = [_row_sizes(likelihood.equations, piece, point, root) for piece in large]

    def thinned(unit: float) -> tuple[Likelihood, int]:
        pieces = list(small)
        for piece, own in zip(large, sizes, strict=True):
            rows, factors = _picked(own, unit)
            pieces.append(replace(piece[rows], weights=piece.weights[rows] * factors))
        return likelihood.on_pieces([p for p in pieces if len(p)]), sum(map(len, pieces))

    return np.concatenate([[], *sizes]), thinned


def _by_groups(likelihood: QuadratureLikelihood, point: Array, root: Array) -> _Thinning:
    sizes = _group_sizes(likelihood, point, root)

    def thinned(unit: float) -> tuple[Likelihood, int]:
        groups, weights = _picked(sizes, unit)
        return likelihood.on_groups(groups, weights), len(groups)

    return sizes, thinned


def can_subsample(likelihood: Likelihood) -> bool:
    if isinstance(likelihood, QuadratureLikelihood):
        return len(likelihood.weights) >= 5 * _FIRST["group"]
    if likelihood.units is not None or likelihood.equations.known:
        return False
    return sum(map(len, likelihood.pieces)) >= _LEAST_GAIN * _FIRST["row"]


def normal_draws(peak: Peak) -> Array:
    """Somewhat wider than the normal approximation, as a posterior's draws may be."""
    noise = np.random.default_rng(0).standard_normal((1000, len(peak.point)))
    return peak.point + 1.15 * noise @ peak.root.T


def subsamples(
    likelihood: Likelihood, peak: Peak, is_concave: bool, draws: Array
) -> Iterator[Subsampled]:
    """Those that pass the check at `draws`, ever larger while they gain enough."""
    rng, size = np.random.default_rng(1), len(peak.point)
    sketch = peak.root if size <= 12 else peak.root @ rng.standard_normal((size, 12)) / np.sqrt(12)
    sizes, thinned = (
        _by_groups(likelihood, peak.point, sketch)
        if isinstance(likelihood, QuadratureLikelihood)
        else _by_rows(likelihood, peak.point, sketch)
    )
    whole, total = likelihood.derivatives(peak.point), sizes.sum()
    count = _FIRST[likelihood.unit]
    while _LEAST_GAIN * count <= len(sizes) and 0 < total < np.inf:
        # Those that are certain leave their share to the others.
        few, picked = thinned(np.minimum(sizes, total / count).sum() / count)
        own = few.derivatives(peak.point)
        gap = whole[0] - own[0], whole[1] - own[1], whole[2] - own[2]
        found = Subsampled(likelihood, few, picked, peak, whole[0], gap, is_concave)
        if found.holds_at(draws):
            yield found
        count *= 2


def total_at_draws(likelihood: Likelihood, draws: Array) -> Array:
    """The log-likelihood at a posterior's draws, from few rows or groups if they pass the check."""
    if not can_subsample(likelihood) or len(draws) <= 10 * draws.shape[1]:
        return likelihood.total(draws)
    centre = draws.mean(axis=0)
    root = np.linalg.qr((draws - centre) / np.sqrt(len(draws)), "r").T
    few = next(subsamples(likelihood, Peak(centre, root, 0.0), False, draws), None)
    return (few or likelihood).total(draws)
