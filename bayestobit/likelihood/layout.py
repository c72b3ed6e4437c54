"""The parameter vector, and the three scales on which it lives.

- *natural*: as `summary()` shows them.
- *theta*: the same, but sigma, rho and nu are unconstrained through their links.
- *points*: theta with each equation's coefficients in its orthonormal basis. Inference uses these.

Further coefficients may follow the parameters in theta and in points; see `Equations`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import linalg

from bayestobit.arguments import unknown
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.numerics.autodiff import Array

# How far from its start a search may take a constant, on its link scale.
_REACH = {
    "dispersion": (-36, 30),
    "sigma_group": (-9, 30),
    "rho": (-5, 5),
    "correlation": (-5, 5),
    "nu": (-14, 5),
    "persistence": (-5, 12),
}
_LARGEST_LOG = 300  # whose exponential can still be squared


def _reach(predictor: Predictor) -> tuple[float, float]:
    down, up = _REACH.get(predictor.role, (-np.inf, np.inf))
    if predictor.role == "sigma_group":  # outliers inflate its start, but not its estimate
        return down - predictor.outlier_allowance, up
    return down, up


class Layout:
    """Where each predictor's parameters stand in the parameter vector.

    Attributes:
        designs: Those of the equations, by key. Every other predictor is a constant.
        exposed: For each coefficient that is also a predictor, its equation and its column there.
            In points it is a combination of the equation's, so it has the same slice.
        matrices: The covariances that have correlations, each with its parameters' positions.
        restated: Those that the summary shows in other terms than theta has them.
        to_theta: The linear map from points.
    """

    def __init__(
        self,
        predictors: Sequence[Predictor],
        taken: Sequence[str] = (),
        covariances: Sequence[Covariance] = (),
    ):
        self.predictors = {predictor.key: predictor for predictor in predictors}
        self.designs = {p.key: p.design for p in predictors if p.design}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for predictor in predictors:
            self.slices[predictor.key] = slice(self.size, self.size + len(predictor.names))
            self.size += len(predictor.names)
        self.exposed = {key: (p, column) for p in predictors for key, column in p.exposed.items()}
        for key, (equation, _) in self.exposed.items():
            self.slices[key] = self.slices[equation.key]
        self.names = _distinct_names(predictors, taken)
        self.matrices = [(c, self.positions(c.predictors)) for c in covariances if c.correlations]
        self.restated = [(c, at) for c, at in self.matrices if c.is_restated]
        self.start = np.concatenate([predictor.start for predictor in predictors])
        bases = (p.basis.to_coefficients if p.basis else np.eye(1) for p in predictors)
        self.to_theta = linalg.block_diag(*bases)
        reach = [_reach(p) for p in predictors for _ in p.names]
        low, high = self.start + np.array(reach).T
        self.bounds = (low, high)

    def __iter__(self) -> Iterator[tuple[Predictor, slice]]:
        return ((predictor, self.slices[key]) for key, predictor in self.predictors.items())

    def position(self, name: str) -> int:
        """Of a parameter, however its name is spaced."""
        if name in self.names:
            return self.names.index(name)
        unspaced = [known.replace(" ", "") for known in self.names]
        if str(name).replace(" ", "") not in unspaced:
            raise unknown("parameter", name, self.names)
        return unspaced.index(name.replace(" ", ""))

    def positions(self, constants: Sequence[Predictor]) -> Array:
        return np.array([self.slices[constant.key].start for constant in constants], dtype=int)

    def mask(self, chosen: Callable[[Predictor], bool]) -> Array:
        """Which parameters belong to the `chosen` predictors."""
        return np.concatenate([np.full(len(p.names), chosen(p)) for p, _ in self])

    def log_sigma(self, key: str, points: Array) -> Array | None:
        """The typical log scale of an equation's errors; None if no parameter gives it."""
        scale = self.predictors.get(self.predictors[key].scale_key)
        return scale.log_sigma(points[..., self.slices[scale.key].start]) if scale else None

    def moved_by(self, directions: Array) -> Array:
        """Which parameters change along the `directions` of points (parameters x count)."""
        changes = np.linalg.norm(self.to_theta @ directions, axis=1)
        return changes > 1e-6 * np.linalg.norm(self.to_theta, axis=1)

    def constants(self, values: Array) -> Predictors:
        """The predictors that have no design, from points or theta (draws x parameters)."""
        return {p.key: values.T[at] for p, at in self if not p.design}

    def theta(self, points: Array) -> Array:
        parameters = points[..., : self.size] @ self.to_theta.T
        return np.concatenate([parameters, points[..., self.size :]], axis=-1)

    def points(self, theta: Array) -> Array:
        parameters = theta[..., : self.size].T
        solved = linalg.solve_triangular(self.to_theta, parameters, check_finite=False)
        return np.concatenate([solved.T, theta[..., self.size :]], axis=-1)

    def natural(self, theta: Array) -> Array:
        stated = np.array(theta[..., : self.size]).reshape(-1, self.size)
        for covariance, at in self.restated:
            stated[:, at] = covariance.stated(stated[:, at], True)[0]
        natural = np.hstack([p.link.natural(stated[:, at]) for p, at in self])
        return natural.reshape(*theta.shape[:-1], self.size)

    def from_natural(self, natural: Array) -> Array:
        rows = natural.reshape(-1, self.size)
        theta = np.hstack([p.link.inverse(rows[:, at]) for p, at in self])
        for covariance, at in self.restated:
            stated = np.clip(theta[:, at], -_LARGEST_LOG, _LARGEST_LOG)
            theta[:, at] = covariance.unstated(stated, True)
        return theta.reshape(natural.shape)

    def extremes(self, points: Array) -> Array:
        """Some typical ones among `points`, and those at 0.5% and 99.5% of each constant."""
        ranks = [len(points) // 200, -1 - len(points) // 200]
        far = [points[np.argsort(points[:, at.start])[ranks]] for p, at in self if not p.design]
        return np.vstack([points[:: len(points) // 2 + 1], *far])


def _distinct_names(predictors: Sequence[Predictor], taken: Sequence[str]) -> list[str]:
    """A column that is called sigma, or the like, keeps its name in backticks."""
    reserved = {"coefficients", *taken, *(p.names[0] for p in predictors if not p.design)}
    names = []
    for predictor in predictors:
        for name in predictor.names:
            names.append(f"`{name}`" if predictor.design and name in reserved else name)
            reserved.add(name)
    return names
