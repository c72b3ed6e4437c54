"""Unknown groups in a model with first stages.

A row's endogenous regressors tell of its groups' effects, so that these are not drawn blindly.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.levels import group_covariance, without_covariances
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.likelihood.joint_normal.law import pair
from bayestobit.likelihood.joint_normal.rows import JointNormal
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.conjugate_gradients import solve_by_conjugate_gradients
from bayestobit.numerics.distributions import NORMAL

# Between a probit's latent values and its effects. Each step closes a tenth or more of the gap in
# groups of ten rows that vary as much as the errors do.
_GIBBS_STEPS = 30


def with_groups_as_errors(joint: JointNormal, p: Predictors) -> Predictors:
    """The same distribution of one row, with what unknown groups add counted among its errors."""
    *stages, outcome = keys = list(joint.members)
    if all(group_covariance(p, key, key) is None for key in stages):
        return p
    errors = joint.law(p, keys)
    error_sds = {key: ad.exp(log_sd) for key, log_sd in errors.log_sds.items()}

    def covariance(first: str, second: str) -> Any:
        total = error_sds[first] * error_sds[second]
        if first != second:
            total = total * ad.tanh(errors.links[pair(first, second)])
        shared = group_covariance(p, first, second)
        return total if shared is None else total + shared

    sds = {key: ad.sqrt(covariance(key, key)) for key in keys}
    merged = without_covariances(p, keys)
    for first, second in itertools.combinations(keys, 2):
        correlation = covariance(first, second) / (sds[first] * sds[second])
        merged[joint.rhos[pair(first, second)]] = ad.arctanh(correlation)
    for key, member in joint.members.items():
        if key == outcome or member.scale_key in p:
            merged[member.scale_key] = ad.log(sds[key])
        else:  # a probit keeps its SD of 1
            merged[key] = p[key] / sds[key]
    return merged


class _Source(NamedTuple):
    """One standard normal of each level of a factor, with its loading on each first stage."""

    grouping: Grouping
    position: int  # among a level's standard normals
    at: slice  # among those of all sources
    levels: Array  # of the rows
    summing: Any  # the sparse matrix that adds up rows by level
    loadings: Array  # stages x rows x draws


class StageEffects:
    """The standard normals behind new groups' effects, as far as they enter the first stages.

    Arrays of residuals are stages x rows x draws. `codes` tell which rows share a level.
    """

    def __init__(
        self, joint: JointNormal, blocks: Blocks, p: Predictors, codes: Mapping[Grouping, Array]
    ):
        *self._stages, _ = joint.members
        self._p = p
        self._is_probit = joint.members[self._stages[0]].scale_key not in p
        self._shape = (len(self._stages), *np.shape(p[self._stages[0]]))
        self._whitening = np.linalg.inv(self._root_of_errors(joint))
        self._sources: list[_Source] = []
        self._size = 0
        for grouping, block in blocks.by_grouping.items():
            by_position: dict[int, Array] = {}
            for name, (part, position) in block.loadings.items():
                if part.key in self._stages:
                    loadings = by_position.setdefault(position, np.zeros(self._shape))
                    loadings[self._stages.index(part.key)] += p[name]
            for position, loadings in by_position.items():
                self._add_source(grouping, position, codes[grouping], self._whitened(loadings))
        squares = [s.summing @ np.square(s.loadings).sum(axis=0) for s in self._sources]
        self._diagonal = 1 + np.vstack(squares)

    def _root_of_errors(self, joint: JointNormal) -> Array:
        """Of the first stages' covariance (draws x stages x stages)."""
        count, _, draws = self._shape
        errors = joint.law(self._p, self._stages)
        correlations = np.tile(np.eye(count), (draws, 1, 1))
        for (j, first), (k, second) in itertools.permutations(enumerate(self._stages), 2):
            correlations[:, j, k] = np.tanh(errors.links[pair(first, second)]).ravel()
        sds = [np.exp(np.ravel(errors.log_sds[key])) for key in self._stages]
        return np.column_stack(sds)[:, :, None] * np.linalg.cholesky(correlations)

    def _whitened(self, residuals: Array) -> Array:
        """In coordinates in which the errors are standard normal."""
        return np.einsum("djk,krd->jrd", self._whitening, residuals)

    def _add_source(self, grouping: Grouping, position: int, codes: Array, loadings: Array) -> None:
        _, levels = np.unique(codes, return_inverse=True)
        summing = sparse.csr_array((np.ones(len(levels)), (levels, np.arange(len(levels)))))
        at = slice(self._size, self._size + summing.shape[0])
        self._sources.append(_Source(grouping, position, at, levels, summing, loadings))
        self._size = at.stop

    def _added(self, a: Array) -> Array:
        """What the standard normals `a` add to the whitened residuals."""
        first, *others = (s.loadings * a[s.at][s.levels] for s in self._sources)
        return sum(others, first)

    def _collected(self, residuals: Array) -> Array:
        """The transpose of `_added`."""
        return np.vstack([s.summing @ (s.loadings * residuals).sum(axis=0) for s in self._sources])

    def _given(self, whitened: Array, rng: np.random.Generator) -> Array:
        """An exact draw, as the mode for perturbed data and prior (Papandreou and Yuille, 2010)."""
        perturbed = self._collected(whitened + rng.standard_normal(self._shape))
        right = perturbed + rng.standard_normal(perturbed.shape)
        return solve_by_conjugate_gradients(
            lambda a: a + self._collected(self._added(a)), lambda a: a / self._diagonal, right
        )

    def _given_signs(self, rng: np.random.Generator) -> Array:
        """For a probit, by data augmentation (Albert and Chib, 1993)."""
        (key,) = self._stages
        sign = 2.0 * self._p[f"{key} value"] - 1.0
        a = rng.standard_normal(self._diagonal.shape)
        for _ in range(_GIBBS_STEPS):
            added = self._added(a)
            low = -sign * (self._p[key] + added)
            errors = sign * NORMAL.draw_between(rng, low, np.full(low.shape, np.inf))
            a = self._given(added + errors, rng)
        return a

    def draw(self, rng: np.random.Generator) -> dict[tuple[Grouping, int], Array]:
        """Given the rows' regressors. Each is levels x draws, by its factor and its position."""
        if self._is_probit:
            a = self._given_signs(rng)
        else:
            residuals = np.array([self._p[f"{key} value"] - self._p[key] for key in self._stages])
            a = self._given(self._whitened(residuals), rng)
        return {(source.grouping, source.position): a[source.at] for source in self._sources}
