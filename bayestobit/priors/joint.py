"""The joint prior of all parameters, as a density over theta."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestobit.blocks.assembly import Slope
from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.newton import Derivatives
from bayestobit.priors.choices import (
    Choice,
    Defaults,
    FlatBut,
    Priors,
    choose_priors,
    default_priors,
)
from bayestobit.priors.prior import Prior


class AlikePriors(NamedTuple):
    """Parameters of one predictor whose priors differ at most in their numbers."""

    indices: Array
    first: Choice
    arguments: Array  # keywords x parameters, for the fast sampler's priors
    walls: Array  # the ends of the support (2 x parameters), where it is narrower than the domain


class JointPrior:
    """Attributes:
    blocks: Those that hierarchical priors bring. The density here is then only a guide.
    is_fast: Whether every density is known without PyMC.
    """

    def __init__(self, layout: Layout, priors: Priors, defaults: Defaults | None = None):
        self.layout, self.defaults = layout, defaults or default_priors(layout)
        self.choices = choose_priors(layout, priors, self.defaults)
        self.is_fast = all(c.prior is None or c.prior.density for c in self.choices)
        self.flat = np.array([c.prior is None or c.prior.is_flat for c in self.choices])
        self.blocks = self._hierarchical()
        # Priors are independent in `subjects @ theta`, which is theta with intercepts centred.
        self.subjects = np.eye(layout.size)
        members = defaultdict(list)
        for i, choice in enumerate(self.choices):
            if choice.centred:
                key = choice.predictor.key
                self.subjects[i, layout.slices[key]] = self.defaults.origins[key]
            prior = choice.prior
            kind = prior and (prior.name if prior.density else prior)
            members[choice.predictor.key, kind].append(i)
        self._from_points = self.subjects @ layout.to_theta
        self.groups = [self._group(indices) for indices in members.values()]

    def _hierarchical(self) -> Blocks:
        priors, slopes = set(), []
        for position, choice in enumerate(self.choices):
            if choice.prior and choice.prior.is_hierarchical:
                priors.add(choice.prior)
                slopes.append(Slope(position, choice.name, choice.predictor, choice.prior.unit))
        if len(priors) > 1:
            raise ValueError(f"A model takes one {priors.pop().name}, for all that it is to cover.")
        follows_sigma = self.defaults.shrinkage_follows_sigma
        return Blocks(prior.block(slopes, self.layout, follows_sigma) for prior in priors)

    def with_defaults_at(self, positions: Collection[int]) -> "JointPrior":
        """The chosen priors but for those of these parameters, and the defaults for the rest."""
        kept = (c for i, c in enumerate(self.choices) if c.by_user and i not in positions)
        return JointPrior(self.layout, {c.name: c.prior for c in kept if c.prior}, self.defaults)

    def _group(self, indices: list[int]) -> AlikePriors:
        first = self.choices[indices[0]]
        priors = [prior for i in indices if (prior := self.choices[i].prior)]
        arguments = np.array([prior.arguments for prior in priors if prior.density]).T
        support = np.array(
            [prior.support for prior in priors] or [(-np.inf, np.inf)] * len(indices)
        )
        low, high = support.T + first.shift
        domain = first.predictor.link.domain
        walls = [np.where(low > domain[0], low, -np.inf), np.where(high < domain[1], high, np.inf)]
        return AlikePriors(np.array(indices), first, arguments, np.array(walls))

    def _terms(
        self, subjects: Array, order: int = 0, among: Array | None = None
    ) -> Iterator[tuple[AlikePriors, Value, Value]]:
        """Each group's natural parameters, and their log density on the link scale."""
        for group in self.groups:
            if among is not None and not among[group.indices[0]]:
                continue
            choice, x = group.first, ad.seed("x", subjects[..., group.indices], order)
            link, prior = choice.predictor.link, choice.prior
            natural, log_slope = link.natural(x), x * 0.0 + link.log_slope(x)
            if prior is None:
                density = -log_slope if choice.predictor.role == "dispersion" else 0.0
            elif prior.density:
                density = prior.density.log_pdf(natural - choice.shift, *group.arguments)
            else:
                density = prior.log_pdf(natural)
            yield group, natural, log_slope + density

    def restated(self, subjects: Array, among: Array | None = None) -> tuple[Array, Array]:
        """With the covariances of groups as their priors concern them, and the log Jacobian."""
        log_jacobian = np.zeros(len(subjects))
        for covariance, at in self.layout.restated:
            if among is not None and not among[at[0]]:
                continue
            subjects[:, at], own = covariance.stated(
                subjects[:, at], not self.choices[at[0]].of_centred_columns
            )
            log_jacobian += own
        return subjects, log_jacobian

    def _stated(self, point: Array) -> Array:
        return self.restated((self._from_points @ point)[None])[0][0]

    def gradient(self, points: Array) -> Array:
        """Of `log_density` in the coefficients, for many points at once."""
        first = np.zeros(points.shape)
        for group, _, density in self._terms(points @ self._from_points.T, order=1):
            first[:, group.indices] = density.grad["x"]
        return first @ self._from_points

    def log_density(self, points: Array, among: Array | None = None) -> Array:
        """Of all parameters, or of a mask of them that splits no group of alike priors."""
        return self._summed(points[:, : self.layout.size] @ self._from_points.T, among)

    def log_density_of_constants(self, theta: Array, among: Array) -> Array:
        """The same for a mask of constants, which need no change of basis."""
        return self._summed(theta.copy(), among)

    def _summed(self, subjects: Array, among: Array | None) -> Array:
        subjects, total = self.restated(subjects, among)
        for group, natural, density in self._terms(subjects, among=among):
            if np.isfinite(group.walls).any():
                inside = (natural > group.walls[0]) & (natural < group.walls[1])
                density = np.where(inside, density, -np.inf)
            total += density.sum(axis=1)
        return total

    def against_flat(self, theta: Array) -> Array:
        """Each parameter's log prior relative to `priors="flat"`: what power-scaling scales."""
        subjects = self.restated(theta[:, : self.layout.size] @ self.subjects.T)[0]
        out = np.empty_like(subjects)
        for group, _, density in self._terms(subjects):
            predictor = group.first.predictor
            if predictor.role not in ("dispersion", "nu"):
                density = density - predictor.link.log_slope(subjects[:, group.indices])
            out[:, group.indices] = density
        for block in self.blocks:
            out[:, block.covered] = 0
        return out

    def derivatives(self, point: Array) -> Derivatives:
        """Of the log density plus a log barrier, which keeps a mode off the ends of the support."""
        value, first, second = 0.0, np.zeros(len(point)), np.zeros(len(point))
        for group, natural, density in self._terms(self._stated(point), order=2):
            for wall, sign in zip(group.walls, (1.0, -1.0), strict=True):
                if (finite := np.isfinite(wall)).any():
                    gap = (natural - np.where(finite, wall, 0)) * (sign * finite) + ~finite
                    density = density + ad.log(gap)
            value += density.value.sum()
            first[group.indices] = density.grad["x"]
            second[group.indices] = density.hess.get(("x", "x"), 0.0)
        return value, first @ self._from_points, self._from_points.T * second @ self._from_points

    def feasible(self, point: Array) -> Array:
        """`point`, moved inside the support of every prior."""
        subjects, moved = self._stated(point), False
        for group in self.groups:
            link, (low, high) = group.first.predictor.link, group.walls
            natural = link.natural(subjects[group.indices])
            outside = (natural <= low) | (natural >= high)
            if outside.any():
                low, high = np.maximum(low, link.domain[0]), np.minimum(high, link.domain[1])
                with np.errstate(invalid="ignore"):
                    step = (
                        np.minimum(np.abs(natural - np.clip(natural, low, high)) + 1e-6, high - low)
                        / 4
                    )
                inside = np.clip(natural, low + step, high - step)
                subjects[group.indices] = link.inverse(np.where(outside, inside, natural))
                moved = True
        if not moved:
            return point
        for covariance, at in self.layout.restated:
            subjects[at] = covariance.unstated(
                subjects[at][None], not self.choices[at[0]].of_centred_columns
            )[0]
        return np.linalg.solve(self._from_points, subjects)

    def opposed_at(self, point: Array) -> dict[int, float]:
        """The parameters whose chosen priors favour another place, and that place as theta."""
        theta, opposed = self.layout.theta(point), {}
        for i, choice in enumerate(self.choices):
            if choice.by_user and choice.prior and not choice.prior.is_flat:
                link, centre = choice.predictor.link, choice.prior.quartiles[1]
                if not link.domain[0] < centre < link.domain[1]:
                    continue
                best, here = choice.prior.log_pdf(np.array([centre, link.natural(theta[i])]))
                if best - here > 1:
                    opposed[i] = float(link.inverse(centre))
        return opposed

    def walls_near(self, point: Array, axes: Array) -> Array:
        """The unit normals, in `axes`, of the ends of support that lie near `point`."""
        normals, subjects = self._from_points @ axes, self._from_points @ point
        sd, near = np.linalg.norm(normals, axis=1), np.zeros(len(point), dtype=bool)
        for indices, first, _, (low, high) in self.groups:
            with np.errstate(over="ignore"):
                below, above = (
                    first.predictor.link.natural((subjects + k * sd)[indices]) for k in (-3, 3)
                )
            near[indices] = (below < low) | (above > high)
        return normals[near] / sd[near, None]

    def draw_one(self, position: int, rng: np.random.Generator, count: int) -> Array:
        """Draws of what one prior concerns, on the natural scale."""
        choice = self.choices[position]
        if choice.prior is None:
            raise ValueError("Flat priors imply nothing about the data. Use proper priors.")
        (low, high), values = choice.predictor.link.domain, np.empty(0)
        for _ in range(1000):
            more = choice.prior.draw(rng, count) + choice.shift
            values = np.append(values, more[(more > low) & (more < high)])
            if len(values) >= count:
                return values[:count]
        raise ValueError(f"The prior of {choice.name} has next to no mass above {low:g}.")

    def draw(self, rng: np.random.Generator, count: int, blocks: Blocks) -> Array:
        """Draws of theta, with the coefficients that it holds of the model's `blocks`."""

        def drawn(positions: Iterable[int], size: int) -> Array:
            return np.array(
                [
                    self.choices[i].predictor.link.inverse(self.draw_one(i, rng, size))
                    for i in positions
                ]
            )

        layout, subjects = self.layout, drawn(range(self.layout.size), count)
        for covariance, at in layout.restated:
            found, own = np.zeros((0, len(at))), not self.choices[at[0]].of_centred_columns
            for attempt in range(200):  # not all sets of correlations are possible
                more = covariance.unstated(drawn(at, min(count * (1 + attempt), 100_000)).T, own)
                if len(found := np.vstack([found, more[~np.isnan(more[:, 0])]])) >= count:
                    break
            else:
                raise ValueError(
                    f"Too many correlations to draw, beside {layout.names[at[-1]]}. Use ||."
                )
            subjects[at] = found[:count].T
        theta = np.linalg.solve(self.subjects, subjects).T
        for block in (*self.blocks, *blocks):
            theta = block.draw_prior(theta, layout.constants(theta), rng)
            if len(block.covered):  # an intercept at the means follows its slopes
                subjects[block.covered] = theta.T[block.covered]
                theta[:, : layout.size] = np.linalg.solve(self.subjects, subjects).T
        return theta

    def replacing(self, priors: dict[str, Prior]) -> Priors:
        """What `priors=` would take to change only these parameters' priors."""
        chosen = {c.name: c.prior for c in self.choices if c.by_user and c.prior} | priors
        return FlatBut(chosen) if any(c.prior is None for c in self.choices) else chosen

    def table(self) -> pd.Series:
        return pd.Series({choice.label: choice.describe() for choice in self.choices}, name="prior")
