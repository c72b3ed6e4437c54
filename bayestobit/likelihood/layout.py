"""The three scales on which a model's parameters live.

- *natural*: as `summary()` shows them.
- *theta*: the same, but sigma, rho and nu are unconstrained through their links.
- *points*: theta with each equation's coefficients in its orthonormal basis. Inference uses these.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayestobit.arguments import unknown
from bayestobit.blocks.grouped import Factor, with_covariances
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.blocks.smooth import Smooth
from bayestobit.formula.design import Design
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array

# How far from its start a search may take a constant, on its link scale.
_REACH = {
    "dispersion": (-36, 30),
    "sigma_group": (-9, 30),
    "rho": (-5, 5),
    "correlation": (-5, 5),
    "nu": (-14, 5),
}


class Known(NamedTuple):
    """What each draw adds to an equation: sparse columns times further entries of theta."""

    key: str
    at: slice
    matrix: Any  # in the fitted rows


class Layout:
    """Where each predictor's parameters stand in the parameter vector."""

    def __init__(
        self,
        predictors: Sequence[Predictor],
        taken: Sequence[str] = (),
        factors: Sequence[Factor] = (),
        smooths: Sequence[Smooth] = (),
        data: Mapping[str, Design] | None = None,
    ):
        self.predictors = {predictor.key: predictor for predictor in predictors}
        ends = np.cumsum([len(predictor.names) for predictor in predictors]).tolist()
        self.slices = {
            p.key: slice(end - len(p.names), end) for p, end in zip(predictors, ends, strict=True)
        }
        self.size = ends[-1]
        self.known: dict[str, Known] = {}
        self.level_effects: Mapping[Factor, Array] = {}  # terms x levels x vectors of theta
        self.designs = {p.key: p.design for p in predictors if p.design}
        self.factors, self.smooths = factors, smooths
        self.covariances = [
            (covariance, np.array([self.slices[p.key].start for p in covariance.predictors]))
            for factor in factors
            for covariance in factor.covariances
            if covariance.is_restated
        ]
        self._place_further_terms(data or {})
        # A column called sigma keeps its name, in backticks.
        reserved = {"coefficients", *taken, *(p.names[0] for p in predictors if not p.design)}
        self.names: list[str] = []
        for p in predictors:
            for name in p.names:
                self.names.append(f"`{name}`" if p.design and name in reserved else name)
                reserved.add(name)
        self.start = np.concatenate([predictor.start for predictor in predictors])
        self.to_theta = linalg.block_diag(
            *(p.basis.to_coefficients if p.basis else np.eye(1) for p in predictors)
        )
        reach = [_REACH.get(p.role, (-np.inf, np.inf)) for p in predictors for _ in p.names]
        low, high = self.start + np.array(reach).T
        self.bounds = (low, high)

    def _place_further_terms(self, data: Mapping[str, Design]) -> None:
        """Smooths' coefficients follow the parameters in theta.

        `expanded` then adds, at its very end, the loadings of groups and a 1 for each offset
        and each column of `data`, which families then find among the predictors.
        """
        self.added, self.every_design = (
            dict[str, str](),
            dict(self.designs),
        )  # by name: the equation
        self.offsets, self.width, self._tail = list[str](), self.size, 0
        for smooth in self.smooths:
            self.added[smooth.name], self.every_design[smooth.name] = smooth.key, smooth.design
            self.slices[smooth.name] = slice(self.width, self.width + len(smooth))
            self.width += len(smooth)

        def place(name: str, design: Design | None, count: int) -> None:
            self.slices[name] = slice(-self._tail - count, -self._tail or None)
            self._tail += count
            self.every_design |= {name: design} if design else {}

        for key, design in self.designs.items():
            if design.offset:
                self.offsets.append(name := f"{key} offset")
                self.added[name] = key
                place(name, design.offset, len(design.offset.names))
        self.data = list(data)
        for name, design in data.items():
            place(name, design, 1)
        for factor in self.factors:
            for name, (part, _) in factor.loadings.items():
                place(name, part.design, len(part.dimensions))

    def __iter__(self) -> Iterator[tuple[Predictor, slice]]:
        return ((p, self.slices[key]) for key, p in self.predictors.items())

    def position(self, name: str) -> int:
        """Of a parameter, however its name is spaced."""
        if name in self.names:
            return self.names.index(name)
        spelt = [known.replace(" ", "") for known in self.names]
        if str(name).replace(" ", "") not in spelt:
            raise unknown("parameter", name, self.names)
        return spelt.index(name.replace(" ", ""))

    def mask(self, chosen: Callable[[Predictor], bool]) -> Array:
        """Which parameters belong to the `chosen` predictors."""
        return np.concatenate([np.full(len(p.names), chosen(p)) for p, _ in self])

    def moved_by(self, directions: Array) -> Array:
        """Which parameters change along the `directions` of points (parameters x count)."""
        loads = np.linalg.norm(self.to_theta @ directions, axis=1)
        return loads > 1e-6 * np.linalg.norm(self.to_theta, axis=1)

    def theta(self, points: Array) -> Array:
        own = points[..., : self.size] @ self.to_theta.T
        return np.concatenate([own, points[..., self.size :]], axis=-1)

    def points(self, theta: Array) -> Array:
        own = linalg.solve_triangular(self.to_theta, theta[..., : self.size].T, check_finite=False)
        return np.concatenate([own.T, theta[..., self.size :]], axis=-1)

    @property
    def _end(self) -> int:
        """Of theta, with the coefficients of smooths and known terms."""
        return max([self.width, *(term.at.stop for term in self.known.values())])

    def within_levels(self, effects: Mapping[Factor, Array]) -> "Layout":
        """For rows that share their level of these factors, whose effects then end theta."""
        other, start = copy.copy(self), self._end
        loadings = {name for factor in effects for name in factor.loadings}
        other.factors = [factor for factor in self.factors if factor not in effects]
        other.slices = {k: at for k, at in self.slices.items() if k not in loadings}
        other.every_design = {k: d for k, d in self.every_design.items() if k not in loadings}
        other.added = dict(self.added)
        other.level_effects = effects
        for number, part in enumerate(part for factor in effects for part in factor.parts):
            name = f"effects of the level {number}"
            other.slices[name] = slice(start, start := start + len(part.dimensions))
            other.added[name] = part.key
            other.every_design |= {name: part.design} if part.design else {}
        return other

    def with_known(self, name: str, key: str, matrix: Any) -> "Layout":
        """With a term whose coefficients follow all others in theta."""
        other, start = copy.copy(self), self._end
        other.known = self.known | {name: Known(key, slice(start, start + matrix.shape[1]), matrix)}
        return other

    @property
    def matrices(self) -> dict[str, Any]:
        """The columns of every equation and known term, in the fitted rows."""
        return {
            key: part.matrix
            for parts in (self.every_design, self.known)
            for key, part in parts.items()
        }

    def natural(self, theta: Array) -> Array:
        stated = np.array(theta[..., : self.size]).reshape(-1, self.size)
        for covariance, at in self.covariances:
            stated[:, at] = covariance.stated(stated[:, at], True)[0]
        natural = np.hstack([p.link.natural(stated[:, at]) for p, at in self])
        return natural.reshape(*theta.shape[:-1], self.size)

    def from_natural(self, natural: Array) -> Array:
        theta = np.hstack([p.link.inverse(natural.reshape(-1, self.size)[:, at]) for p, at in self])
        for covariance, at in self.covariances:
            theta[:, at] = covariance.unstated(np.clip(theta[:, at], -300, 300), True)
        return theta.reshape(natural.shape)

    def evaluate(self, values: Array, matrices: dict[str, Array], order: int = 0) -> Predictors:
        """The predictors for `values` (draws x parameters), in the basis of the `matrices`.

        Equations without a matrix are left out. `order` says how many derivatives they carry.
        """
        columns = values.T
        p = {
            key: matrices[key] @ columns[at] if key in matrices else columns[at]
            for key, at in ((key, self.slices[key]) for key in self.predictors)
            if key in matrices or key not in self.designs
        }
        for name, key in self.added.items():
            if name in matrices and key in p:
                is_offset = name in self.offsets
                p[key] = p[key] + (
                    matrices[name].sum(axis=1)[:, None]
                    if is_offset
                    else matrices[name] @ columns[self.slices[name]]
                )
        return {
            key: ad.seed(key, value, order)
            for key, value in self._with_known(p, columns, matrices).items()
        }

    def _with_known(self, p: Predictors, columns: Array, matrices: dict[str, Array]) -> Predictors:
        for name, (key, at, _) in self.known.items():
            if name in matrices and key in p:
                p[key] = p[key] + matrices[name] @ columns[at]
        return p

    def expanded(self, theta: Array) -> Array:
        if not self._tail:
            return theta
        out, constants = (
            np.hstack([theta, np.ones((len(theta), self._tail))]),
            self.evaluate(theta, {}),
        )
        for factor in self.factors:
            root = np.tensordot(factor.to_own, factor.root(constants), axes=1)
            for name, (part, m) in factor.loadings.items():
                out[:, self.slices[name]] = root[part.dimensions, m].T
        return out

    def apart(self, expanded: Array, matrices: dict[str, Array]) -> Predictors:
        """The predictors, with each offset, smooth and loading as one of its own."""
        columns = expanded.T
        p = {
            key: matrices[key] @ columns[at] if key in matrices else columns[at]
            for key, at in self.slices.items()
            if key in matrices or key not in self.every_design
        }
        return self._with_known(p, columns, matrices)

    def apart_by_row(self, expanded: Array, matrices: dict[str, Array]) -> Predictors:
        """The same, where each row has draws of its own (rows x draws x parameters)."""
        return {
            key: (
                expanded[..., at] @ matrices[key][..., None]
                if key in matrices
                else expanded[..., at]
            )[..., 0]
            for key, at in self.slices.items()
            if key in matrices or key not in self.every_design
        }

    def merged(self, p: Predictors) -> Predictors:
        """Those as families read them."""
        if self.added:
            p = dict(p)
            for name, key in self.added.items():
                p[key] = p[key] + p.pop(name)
        return with_covariances(self.factors, p) if self.factors else p

    def predicted(self, theta: Array, matrices: dict[str, Array]) -> Predictors:
        """The predictors of rows whose groups are unknown."""
        return self.merged(self.apart(self.expanded(theta), matrices))

    def at_rows(self, theta: Array, rows: Array | slice) -> Predictors:
        """The predictors in some fitted rows."""
        return self.predicted(theta, {key: matrix[rows] for key, matrix in self.matrices.items()})

    def extremes(self, points: Array) -> Array:
        """Some typical ones among `points`, and ones far out in each constant."""
        ranks = [len(points) // 200, -1 - len(points) // 200]
        far = [points[np.argsort(points[:, at.start])[ranks]] for p, at in self if not p.design]
        return np.vstack([points[:: len(points) // 2 + 1], *far])
