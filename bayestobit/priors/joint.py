"""The joint prior of all parameters, as a density over theta."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from bayestobit.blocks.assembly import Slope
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.covariance import Covariance
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives
from bayestobit.priors.alike import alike_priors
from bayestobit.priors.choices import (
    Defaults,
    FlatBut,
    Priors,
    choose_priors,
    default_priors,
)
from bayestobit.priors.lkj import LKJ, LKJMatrix
from bayestobit.priors.prior import Prior

_MOST_PROJECTIONS = 500


class JointPrior:
    """The priors of all parameters together.

    They are independent in their *subjects*: theta with each intercept moved to the means of its
    equation's columns, and with each covariance of groups as SDs and plain correlations.

    Attributes:
        subjects: The linear map from theta that moves the intercepts.
        from_points: The same map, from points.
        groups: The parameters whose priors are evaluated together.
        flat: Which parameters have a flat prior.
        is_default: Which have a proper one that nobody chose.
        blocks: Those that hierarchical priors bring. The density here is then only a guide.
        is_fast: Whether every density is known without PyMC.
    """

    def __init__(self, layout: Layout, priors: Priors, defaults: Defaults | None = None):
        self.layout = layout
        self.defaults = defaults or default_priors(layout)
        self.choices = choose_priors(layout, priors, self.defaults)
        self.is_fast = all(c.prior is None or c.prior.density for c in self.choices)
        self.flat = np.array([c.prior is None or c.prior.is_flat for c in self.choices])
        self.is_default = np.array([bool(c.prior) and not c.by_user for c in self.choices])
        self._uneven = [matrix for matrix in self.lkj_matrices() if matrix.eta != 1]
        self.blocks = self._hierarchical_blocks()
        self.groups = alike_priors(self.choices)
        self.subjects = np.eye(layout.size)
        for i, choice in enumerate(self.choices):
            if choice.centred:
                key = choice.predictor.key
                self.subjects[i, layout.slices[key]] = self.defaults.origins[key]
        self.from_points = self.subjects @ layout.to_theta

    def _hierarchical_blocks(self) -> Blocks:
        priors = set()
        slopes = []
        for position, choice in enumerate(self.choices):
            if choice.prior and choice.prior.is_hierarchical:
                priors.add(choice.prior)
                slopes.append(Slope(position, choice.name, choice.predictor, choice.prior.unit))
        if len(priors) > 1:
            raise ValueError(f"A model takes one {priors.pop().name}, for all that it is to cover.")
        follows_sigma = self.defaults.shrinkage_follows_sigma
        return Blocks(prior.block(slopes, self.layout, follows_sigma) for prior in priors)

    # The choices

    @property
    def by_user(self) -> dict[str, Prior]:
        return {c.name: c.prior for c in self.choices if c.by_user and c.prior}

    def with_defaults_at(self, positions: Collection[int]) -> "JointPrior":
        """The chosen priors but for those of these parameters, and the defaults for the rest."""
        dropped = {c.name for i, c in enumerate(self.choices) if i in positions}
        kept = {name: prior for name, prior in self.by_user.items() if name not in dropped}
        return JointPrior(self.layout, kept, self.defaults)

    def replacing(self, priors: dict[str, Prior]) -> Priors:
        """What `priors=` would take to change only these parameters' priors."""
        chosen = self.by_user | priors
        return FlatBut(chosen) if any(c.prior is None for c in self.choices) else chosen

    def table(self) -> pd.Series:
        return pd.Series({choice.label: choice.describe() for choice in self.choices}, name="prior")

    # The subjects

    def covariances(self) -> Iterator[tuple[Covariance, Array, bool]]:
        """Those whose priors concern other terms than theta has.

        Each comes with its positions, and with whether its priors concern the uncentred columns.
        """
        for covariance, at in self.layout.restated:
            yield covariance, at, not self.choices[at[0]].of_centred_columns

    def lkj_matrices(self) -> Iterator[LKJMatrix]:
        """Those whose correlations have that prior."""
        for covariance, at in self.layout.matrices:
            positions = at[len(covariance.sds) :]
            prior = self.choices[positions[0]].prior
            if isinstance(prior, LKJ):
                yield LKJMatrix(covariance, positions, prior.eta)

    def restated(self, subjects: Array, among: Array | None = None) -> tuple[Array, Array]:
        """With the covariances of groups as their priors concern them, and the log Jacobian.

        It overwrites the `subjects` (draws x parameters).
        """
        total = np.zeros(len(subjects))
        for covariance, at, uncentred in self.covariances():
            if among is None or among[at[0]]:
                subjects[:, at], log_jacobian = covariance.stated(subjects[:, at], uncentred)
                total += log_jacobian
        return subjects, total

    def _subjects_at(self, point: Array) -> Array:
        subjects, _ = self.restated((self.from_points @ point)[None])
        return subjects[0]

    def _point_of(self, subjects: Array) -> Array:
        subjects = subjects.copy()
        for covariance, at, uncentred in self.covariances():
            subjects[at] = covariance.unstated(subjects[at][None], uncentred)[0]
        return np.linalg.solve(self.from_points, subjects)

    # The density

    def log_density(self, points: Array, among: Array | None = None) -> Array:
        """Of all parameters, or of a mask of them that splits no group of alike priors."""
        return self._summed(points[:, : self.layout.size] @ self.from_points.T, among)

    def log_density_of_constants(self, theta: Array, among: Array) -> Array:
        """The same for a mask of constants, which need no change of basis."""
        return self._summed(theta.copy(), among)

    def _summed(self, subjects: Array, among: Array | None) -> Array:
        subjects, log_jacobian = self.restated(subjects, among)
        return self.log_density_of_subjects(subjects, among) + log_jacobian

    def log_density_of_subjects(self, subjects: Array, among: Array | None) -> Array:
        """Of what the priors concern, on its link scales."""
        total = np.zeros(len(subjects))
        for group in self.groups:
            if among is not None and not among[group.indices[0]]:
                continue
            natural, log_density = group.evaluate(subjects[:, group.indices])
            if group.walls.exist:
                log_density = np.where(group.walls.contain(natural), log_density, -np.inf)
            total += log_density.sum(axis=1)
        for matrix in self._uneven:
            if among is None or among[matrix.positions[0]]:
                total += matrix.log_density(subjects)
        return total

    def gradient(self, points: Array) -> Array:
        """Of `log_density` in the coefficients, for many points at once."""
        subjects = points @ self.from_points.T
        gradient = np.zeros(points.shape)
        for group in self.groups:
            _, log_density = group.evaluate(ad.seed("x", subjects[..., group.indices], 1))
            gradient[:, group.indices] = log_density.grad["x"]
        return gradient @ self.from_points

    def derivatives(self, point: Array) -> Derivatives:
        """Of the log density plus a log barrier, which keeps a mode off the ends of the support."""
        subjects = self._subjects_at(point)
        value = 0.0
        first = np.zeros(len(point))
        second = np.zeros(len(point))
        for group in self.groups:
            natural, log_density = group.evaluate(ad.seed("x", subjects[group.indices], 2))
            log_density = group.walls.with_log_barrier(log_density, natural)
            value += log_density.value.sum()
            first[group.indices] = log_density.grad["x"]
            second[group.indices] = log_density.hess.get(("x", "x"), 0.0)
        for matrix in self._uneven:  # the determinant is a product over partial correlations
            log_density = ad.log(ad.cosh(ad.seed("x", point[matrix.positions], 2))) * (
                2 - 2 * matrix.eta
            )
            value += log_density.value.sum()
            first[matrix.positions] += log_density.grad["x"]
            second[matrix.positions] += log_density.hess["x", "x"]
        return value, first @ self.from_points, self.from_points.T * second @ self.from_points

    def feasible(self, point: Array) -> Array:
        """`point`, moved inside the support of every prior.

        Correlations go back and forth between that and the possible matrices, until both hold.
        """
        subjects = self._subjects_at(point)
        if not self._move_inside(subjects):
            return point
        for _ in range(_MOST_PROJECTIONS):
            moved = self._point_of(subjects)
            if np.isfinite(moved).all() or not self.layout.restated:
                return moved
            for covariance, at in self.layout.restated:
                correlations = at[len(covariance.sds) :]
                subjects[correlations] = covariance.nearest_possible(subjects[correlations])
            self._move_inside(subjects)
        raise ValueError("No possible matrix has correlations within their priors. Widen those.")

    def _move_inside(self, subjects: Array) -> bool:
        """Says whether any had to move."""
        has_moved = False
        for group in self.groups:
            natural = group.link.natural(subjects[group.indices])
            if group.walls.exclude(natural).any():
                inside = group.walls.moved_inside(natural, group.link.domain)
                subjects[group.indices] = group.link.inverse(inside)
                has_moved = True
        return has_moved

    def against_flat(self, theta: Array) -> Array:
        """Each parameter's log prior relative to `priors="flat"`: what power-scaling scales."""
        subjects, _ = self.restated(theta[:, : self.layout.size] @ self.subjects.T)
        log_ratios = np.empty_like(subjects)
        for group in self.groups:
            values = subjects[:, group.indices]
            _, log_ratio = group.evaluate(values)
            if group.first.predictor.role not in ("dispersion", "nu"):
                log_ratio = log_ratio - group.link.log_slope(values)
            log_ratios[:, group.indices] = log_ratio
        for matrix in self._uneven:
            log_ratios[:, matrix.positions] += matrix.log_density(subjects)[:, None] / len(
                matrix.positions
            )
        for block in self.blocks:
            log_ratios[:, block.covered] = 0
        log_ratios[:, self.is_default & self.layout.mask(lambda p: p.role == "persistence")] = 0
        return log_ratios
