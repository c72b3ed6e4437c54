"""`s(x, y)`: a thin plate regression spline (Wood, 2003) in the standardised variables."""

import numpy as np

from bayestobit.formula.smooths.basis import MAX_K, Basis
from bayestobit.numerics.autodiff import Array

_MAX_KNOTS = MAX_K  # each costs a logarithm in every row
_TIED = 1e-6  # a relative difference that may be rounding alone, as on a regular grid
_MIN_GAP = 1e-4  # between knots, in SDs; rounding would swamp the roughness between nearer ones


class ThinPlate(Basis):
    """`k` basis functions, of which three are a plane and the others are penalised."""

    words = "penalised thin plate regression splines"
    if_zero = "the surface is a plane"
    default_k = 30
    has_line = True

    def __init__(self, distinct: Array, k: int):
        needs = f"a surface needs four distinct points or more, and k between 4 and {MAX_K}"
        if len(distinct) < 4 or not 4 <= k <= MAX_K:
            raise ValueError(needs)
        if not np.ptp(distinct, axis=0).all() or 1 - np.corrcoef(distinct.T)[0, 1] ** 2 < _TIED**2:
            raise ValueError("the points of a surface lie on one line. Smooth one variable alone")
        self.centre = distinct.mean(axis=0)
        self.sds = distinct.std(axis=0)
        self.knots = _space_filling(self._standardised(distinct))
        if len(self.knots) < 4:
            raise ValueError(needs)
        radial = _penalised_combinations(self.knots, k)
        identity = np.eye(len(self.knots) + 3)
        self.penalised = identity[:, :-3] @ radial
        self.unpenalised = identity[:, -3:]

    def functions(self, points: Array) -> Array:
        return np.hstack([_radial(self._standardised(points), self.knots), self.null_space(points)])

    def null_space(self, points: Array) -> Array:
        return _plane(self._standardised(points))

    def _standardised(self, points: Array) -> Array:
        return (points - self.centre) / self.sds


def _plane(points: Array) -> Array:
    return np.column_stack([np.ones(len(points)), points])


def _squared_distances(points: Array, knots: Array) -> Array:
    return (points[:, :1] - knots[:, 0]) ** 2 + (points[:, 1:] - knots[:, 1]) ** 2


def _radial(points: Array, knots: Array) -> Array:
    """r^2 log(r^2) for the distance r to each knot (rows x knots), and 0 at the knot."""
    squares = _squared_distances(points, knots)
    return squares * np.log(np.maximum(squares, np.finfo(float).tiny))


def _space_filling(points: Array) -> Array:
    """Farthest-point sampling (Gonzalez, 1985). Of points that tie, it takes the first."""
    chosen = [0]
    gaps = np.full(len(points), np.inf)  # the squared distance to the nearest knot
    while len(chosen) < _MAX_KNOTS:
        gaps = np.minimum(gaps, _squared_distances(points, points[chosen[-1:]])[:, 0])
        if gaps.max() < _MIN_GAP**2:
            break
        chosen.append(int(np.argmax(gaps >= (1 - _TIED) * gaps.max())))
    return points[chosen]


def _penalised_combinations(knots: Array, k: int) -> Array:
    """Combinations of the radial functions (knots x columns), each of unit roughness."""
    from scipy.linalg import null_space

    energy = _radial(knots, knots)
    values, vectors = np.linalg.eigh(energy)
    sizes = np.abs(values)
    # Eigenvalues that tie with the last one stay too, or rounding would choose among them.
    leading = vectors[:, sizes >= (1 - _TIED) * np.sort(sizes)[-k:][0]]
    # The roughness is finite only for coefficients that are orthogonal to a plane.
    allowed = leading @ null_space(_plane(knots).T @ leading, rcond=_TIED**2)
    roughness, shapes = np.linalg.eigh(allowed.T @ energy @ allowed)
    return _oriented(allowed @ shapes / np.sqrt(roughness), roughness)


def _oriented(vectors: Array, values: Array) -> Array:
    """Eigenvectors whose signs, and rotation where `values` tie, do not depend on LAPACK.

    Saved coefficients must meet the same columns on any machine. So each set of tied vectors is
    turned as near as it goes to arbitrary fixed ones (orthogonal Procrustes; Schönemann, 1966).
    """
    count, width = vectors.shape
    targets = np.cos(np.outer(np.arange(1, count + 1), np.arange(1, width + 1)))
    starts = np.flatnonzero(np.diff(values) > _TIED * values[1:]) + 1
    turned = []
    for tied in np.split(np.arange(width), starts):
        left, _, right = np.linalg.svd(vectors[:, tied].T @ targets[:, tied])
        turned.append(vectors[:, tied] @ left @ right)
    return np.hstack(turned)
