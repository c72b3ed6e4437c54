"""Starting points on other hills, each from a reason that a likelihood can have several.

They come from cheap least-squares fits. The search climbs the real likelihood from them.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from bayestobit.blocks.predictors import Predictor
from bayestobit.data.limits import RowLimits
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.robust import outlyingness

_ROWS, _GROUPED_ROWS = 500, 20_000  # that stand for a large sample
_HEAVY, _LIGHT = 1.5, 60.0  # degrees of freedom at which to start
_RATIOS = np.geomspace(1e-2, 1e4, 31)  # of sigma_group to sigma
_OTHERS = 1e-4  # the weight of rows that a fit ignores; they still fix what its own rows do not


class _Columns:
    """An equation's columns in some rows, orthonormal among those that are not outlying."""

    def __init__(self, predictor: Predictor, rows: Array):
        raw = predictor.design.matrix[rows] if predictor.design else np.ones((len(rows), 1))
        self.raw = raw[:, np.ptp(raw, axis=0) > 0]
        self.trust = np.minimum(5 / np.maximum(outlyingness(self.raw), 1e-9), 1) ** 4
        columns = predictor.orthonormal(rows)
        ridge = 1e-10 * np.eye(columns.shape[1])
        r = np.linalg.qr(
            np.vstack([columns * np.sqrt(self.trust / len(rows))[:, None], ridge]), "r"
        )
        self.to_points = linalg.solve_triangular(r, np.eye(len(r)))
        self.plain, self.matrix = columns, columns @ self.to_points

    def regress(self, weights: Array, targets: Array) -> Array:
        """Least squares for each row of `weights` (fits x rows)."""
        weighted = self.matrix.T * (weights / weights.sum(axis=1, keepdims=True))[:, None]
        gram, identity = weighted @ self.matrix, np.eye(self.matrix.shape[1])
        gram = gram * (1 + 1e-12 * identity) + 1e-12 * identity
        return np.linalg.solve(gram, weighted @ targets[..., None])[..., 0]

    def sides(self, most: int) -> Iterator[Array]:
        """Masks of each level of the first few columns, or of their low and their high rows."""
        for column in self.raw.T[:most]:
            low, high = np.quantile(column, [0.3, 0.7])
            yield column <= low if low < column.max() else column < low
            yield column >= high if high > column.min() else column > high
        if self.raw.shape[1] > 1:  # the base level of a factor
            yield ~self.raw.any(axis=1)


class WorkingFits:
    """The main equation on at most a few hundred rows, as deviations from a known `point`."""

    def __init__(self, family: Family, point: Array):
        self.family, self.layout, self.point = family, family.layout, point
        response = family.responses["location"]
        (low, high), self.scale_key = response.observed.ends, response.names.scale_key
        rows = np.flatnonzero(response.observed.seen)
        enough = max(_ROWS, 10 * self.layout.size)
        self.rng = np.random.default_rng(0)
        if family.groupings:
            chosen = self.rng.random(len(family.groupings[0].levels)) < _GROUPED_ROWS / len(rows)
            rows = rows[chosen[family.groupings[0].codes[rows]]] if chosen.sum() > 50 else rows
        elif len(rows) > enough:
            rows = np.sort(self.rng.choice(rows, enough, replace=False))
        self.rows, self.weights = rows, family.sample.weights[rows]
        self.location = _Columns(self.layout.predictors["location"], rows)
        fitted = self.location.plain @ point[self.layout.slices["location"]]
        fitted += np.broadcast_to(self.layout.designs["location"].shift, len(low))[rows]
        self.low, self.high = low[rows] - fitted, high[rows] - fitted
        self.side = np.isinf(self.high) * 1.0 - np.isinf(self.low)  # where a censored value lies
        ends = (
            np.where(self.side > 0, self.low, self.high),
            np.where(self.side < 0, self.high, self.low),
        )
        self.target, self.fitted = (ends[0] + ends[1]) / 2, fitted

    @cached_property
    def scale(self) -> _Columns:
        return _Columns(self.layout.predictors[self.scale_key], self.rows)

    def reweighted(self) -> tuple[Array, Array]:
        """Points that fit some rows well and give the others a wide error; the rows' weights."""
        heavy, subsets = "nu" in self.layout.slices, list[Array]()
        if self.scale_key in self.layout.designs:
            subsets += self.scale.sides(12)
        if heavy:
            middle = np.median(self.target)
            subsets += [self.location.trust == 1, self.target > middle, self.target < middle]
            subsets += [*self.location.sides(3), *self._handfuls()]
        if not (subsets := [rows for rows in subsets if rows.any()]):
            return np.empty((0, self.layout.size)), np.empty((0, len(self.rows)))
        others = _OTHERS * self.location.trust
        weights = self.weights * np.where(subsets, np.where(self.side, 0.1, 1), others)
        slopes, log_scales, weights = self._iterated(weights, _HEAVY if heavy else np.inf)
        points = np.tile(self.point, (len(slopes), 1))
        points[:, self.layout.slices["location"]] += slopes @ self.location.to_points.T
        points[:, self.layout.slices[self.scale_key]] = log_scales @ self.scale.to_points.T
        if heavy:
            points[:, self.layout.slices["nu"]] = np.log(_HEAVY - 1)
            light = self.layout.start.copy()
            light[self.layout.slices["nu"]] = np.log(_LIGHT - 1)
            points, weights = np.vstack([points, light]), np.vstack([weights, self.weights])
        return points, weights

    def sunk(self, limits: RowLimits) -> Iterator[Array]:
        """Lines that leave some rows far beyond a limit: the outlying ones, all but the
        furthest from it, or one side of a dummy.
        """
        columns, at = self.location, self.layout.slices["location"]
        dummies = [x for x in columns.raw.T if len(np.unique(x)) == 2][:3]
        sides, changes = [x == end for x in dummies for end in (x.min(), x.max())], []
        if (columns.trust < 1).any():
            trusted = self.weights * np.where(columns.trust == 1, 1, _OTHERS * columns.trust)
            changes.append(columns.regress(trusted[None], self.target[None])[0])
        for sign, limit in zip((1, -1), limits, strict=True):
            if np.isfinite(limit).any() and len(limit) <= _ROWS:
                gaps = self.fitted - np.quantile(self.fitted, 0.5 + 0.4 * sign)
                depth = -sign * 4 * np.std(self.target + self.fitted)
                moves = np.array([2 * gaps, 7 * gaps, *(depth * side for side in sides)])
                changes += list(columns.regress((self.weights * columns.trust)[None], moves))
        for change in changes:
            point = self.point.copy()
            point[at] += columns.to_points @ change
            yield point

    def _handfuls(self) -> Iterator[Array]:
        """Just enough rows for an exact fit: some such set has no outlier."""
        width, sharp = self.location.matrix.shape[1], np.flatnonzero(self.side == 0)
        pool = sharp if len(sharp) > width + 1 else np.arange(len(self.rows))
        for _ in range(np.clip(4000 // len(self.rows), 8, 60) if width < 12 else 0):
            rows = np.zeros(len(self.rows), dtype=bool)
            rows[self.rng.permutation(pool)[:width]] = True
            yield rows

    def _iterated(self, weights: Array, nu: float) -> tuple[Array, Array, Array]:
        """A few steps of expectation-maximisation from each row of `weights`, without repeats."""
        x, z, censored = self.location.matrix, self.scale.matrix, np.flatnonzero(self.side)
        slopes = self.location.regress(weights, self.target[None])
        sizes = np.abs(self.target - slopes @ x.T)
        floor = 0.01 * np.quantile(sizes, 0.3, axis=1, keepdims=True) + 1e-9 * np.std(self.target)
        trusted = (self.weights * self.scale.trust)[None]
        log_scales = self.scale.regress(trusted, np.log(sizes + floor))
        for _ in range(7 if len(self.rows) > 150 else 15):
            fitted, log_sigma = slopes @ x.T, np.clip(log_scales @ z.T, -150, 150)
            sigma = np.exp(log_sigma)
            gap = (np.clip(fitted, self.low, self.high) - fitted) / sigma
            belief = (1 + 1 / nu) / (1 + gap * gap / nu)
            residual = (self.target - fitted) / sigma * np.sqrt(belief)
            square, edge = residual * residual, residual[:, censored] * self.side[censored]
            beyond = NORMAL.excess(-edge) + edge
            residual[:, censored] = beyond * self.side[censored]
            square[:, censored] = 1 + edge * beyond
            weights = self.weights * belief / sigma**2
            slopes += self.location.regress(weights, residual * sigma / np.sqrt(belief))
            step = self.scale.regress(trusted, np.minimum(square, 50) - 1)
            log_scales += step / np.maximum(np.abs(step).sum(axis=1, keepdims=True), 1.5)
        own = np.isfinite(np.hstack([slopes, log_scales])).all(axis=1)
        typical = np.median(sigma, axis=1)
        for i in np.flatnonzero(own):
            apart = np.linalg.norm(slopes[:i] - slopes[i], axis=1) / typical[i]
            own[i] = not (
                own[:i] & (apart + np.linalg.norm(log_scales[:i] - log_scales[i], axis=1) < 0.15)
            ).any()
        return slopes[own], log_scales[own], weights[own]

    def within_and_between(self, weights: Array, point: Array, always: bool) -> list[Array]:
        """Points that follow the rows within groups, or the groups' means, if those disagree.

        Given the ratio of sigma_group to sigma, a likelihood with normal errors has one maximum.
        """
        assert self.family.groupings
        group = np.unique(self.family.groupings[0].codes[self.rows], return_inverse=True)[1]
        weights = weights / np.mean(weights / self.weights)
        add = sparse.csr_array((weights, (group, np.arange(len(group)))))
        counts, binary = add.sum(axis=1), self.scale_key not in self.layout.slices
        both = np.column_stack(
            [self.location.matrix, self.side - self.fitted if binary else self.target]
        )
        means = add @ both / counts[:, None]
        deviations = both - means[group]
        within, fits = deviations.T * weights @ deviations, []
        for ratio in _RATIOS:
            gram = within + means.T * (counts / (1 + counts * ratio**2)) @ means
            ridge = 1e-13 * np.trace(gram[:-1, :-1]) * np.eye(len(gram) - 1)
            fit = np.append(-np.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1]), 1)
            misfit = (
                counts.sum() * np.log(abs(fit @ gram @ fit)) + np.log1p(counts * ratio**2).sum()
            )
            fits.append((-misfit, fit))
        heights = np.array([-np.inf, *(height for height, _ in fits), -np.inf])
        summits = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
        pooled, inner = (np.std(means @ fits[i][1]) for i in (0, -1))
        if not (always or len(summits) > 1 or inner > 1.3 * pooled):
            return []
        points = []
        for i in dict.fromkeys([len(fits) - 1, 0, *summits]):
            fit, moved = fits[i][1], point.copy()
            sigma = (
                np.sqrt(abs(fit @ within @ fit) / max(counts.sum() - len(counts), 1))
                + 1e-9 * pooled
            )
            between = np.std(means @ fit)
            if not i:
                sigma, between = np.hypot(sigma, between), 0.1 * sigma
            at = self.layout.slices["location"]
            moved[at] = self.point[at] - self.location.to_points @ fit[:-1]
            if binary:
                sigma = max(sigma, 0.1 * between)
                moved[at], between = moved[at] / sigma, between / sigma
            else:
                moved[self.layout.slices[self.scale_key].start] = np.log(sigma)
            moved[self.layout.slices["sigma_group"]] = np.log(between)
            points.append(moved)
        return points
