"""The gradient of Laplace's approximation, by the chain rule in reverse (Kristensen et al., 2016).

The parameters decide the mode, both decide the curvature, and that decides its Cholesky factor.
An *adjoint* is the derivative of the result in one of these. Arrays are entries x points.
"""

from typing import Any

import numpy as np

from bayestobit.blocks.block import Block
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.latent import TermRows
from bayestobit.likelihood.marginal.laplace_modes import (
    Conditioned,
    JointDensity,
    Modes,
    curvature_floor,
)
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Pair

_STEP = 1e-4  # of central differences in a row's predictor or a hyperparameter, in natural units


class Gradient:
    """Of a sum of log joint densities and of the log volume ratios, at the modes' points.

    `units` are the natural units of the predictors. `entry_weights` are those of the independent
    units to which the latent vector's entries belong.
    """

    def __init__(
        self,
        joint: JointDensity,
        modes: Modes,
        units: dict[str, float],
        entry_weights: Array,
    ):
        self._joint = joint
        self._latent = joint.latent
        self._points = modes.points
        self._modes = modes
        self._units = units
        self._entry_weights = entry_weights
        # The adjoints so far. The result has -tr(S P) / 2 for each block's precision P.
        self._parameters = np.zeros(modes.points.T.shape)
        self._mode = np.zeros_like(modes.x)
        self._factors = np.zeros_like(modes.factors)
        self._moments = [np.zeros_like(precision) for precision in modes.given.prior.precisions]

    def _folded(self, columns: Array) -> Array:
        """The sum of the columns that belong to each point."""
        return columns.reshape(*columns.shape[:-1], -1, len(self._points)).sum(axis=-2)

    def add_density(
        self, given: Conditioned, x: Array, row_weights: Array, entry_weights: Array
    ) -> Array:
        """Add weighted log joint densities, and return their gradients in `x`.

        Each column of `x` is a mode plus an offset, and the columns run through the points in turn.
        """
        slopes = self._joint.row_slopes(given, x, row_weights, self._units)
        for number, by_key in enumerate(slopes):
            self._add_rows(number, {key: self._folded(slope) for key, slope in by_key.items()})
        self._add_moments(entry_weights * x, x)
        in_x = self._joint.slopes_in_x(given, x, slopes, entry_weights)
        self._mode += self._folded(in_x)
        return in_x

    def add_offsets(self, offsets: Array, slopes: Array) -> None:
        """Allow for `offsets` L^-T z from the modes, in which the result has these `slopes`."""
        cholesky = self._latent.cholesky
        count = len(self._points)
        for start in range(0, offsets.shape[1], count):
            at = slice(start, start + count)
            whitened = cholesky.forward(self._modes.factors, slopes[:, at].copy())
            self._factors -= cholesky.outer(offsets[:, at], whitened)

    def add_drift(self, drift: Array) -> None:
        """Allow for every z so far moving with the parameters (entries x parameters)."""
        in_z = self._latent.cholesky.forward(self._modes.factors, self._mode.copy())
        self._parameters += drift.T @ in_z

    def _add_rows(self, number: int, slopes: dict[str, Array]) -> None:
        """Pass derivatives in the predictors of one term's rows on to the parameters."""
        designs = self._joint.fixed_designs[number]
        slices = self._latent.layout.slices
        for key, slope in slopes.items():
            if key in designs:
                self._parameters[slices[key]] += designs[key].T @ slope
            elif key in slices and key not in self._latent.layout.designs:
                self._parameters[slices[key]] += slope.sum(axis=0)

    def _add_moments(self, left: Array, right: Array) -> None:
        """Add the symmetric part of each level's outer product."""
        for at, moments in zip(self._latent.at.values(), self._moments, strict=True):
            squares, side, _, count = moments.shape
            shape = (-1, squares, side, left.shape[1] // count, count)
            product = np.einsum(
                "lqicp,lqjcp->qijp", left[at].reshape(shape), right[at].reshape(shape)
            )
            moments += (product + product.swapaxes(1, 2)) / 2

    # From the adjoints to the parameters

    def finish(self) -> Array:
        """Add the log volume ratios, and return the gradients (parameters x points)."""
        cholesky = self._latent.cholesky
        factors = self._modes.factors
        self._factors[cholesky.diagonal] -= self._entry_weights / factors[cholesky.diagonal]
        in_curvature = cholesky.adjoint(factors, self._factors)
        in_precisions = self._latent.precision_adjoints(in_curvature)
        for moments, adjoint in zip(self._moments, in_precisions, strict=True):
            moments -= adjoint + adjoint.swapaxes(1, 2)
        self._through_rows(self._row_adjoints(in_curvature))
        for number, block in enumerate(self._latent.blocks):
            self._through_prior(block, self._moments[number])
        return self._parameters

    def _row_adjoints(self, in_curvature: Array) -> dict[Pair, Array]:
        """Of the rows' second derivatives. This reverses `JointDensity.factors`."""
        adjoints = {}
        for (first, second), products in self._joint.outer_products.items():
            adjoint = products.to_rows(in_curvature)
            if first != second:
                adjoints[first, second] = -adjoint
                continue
            by_row = self._modes.second_derivatives[first, second]
            share = curvature_floor(by_row)
            floor = share * by_row.mean(axis=0)
            adjoint /= np.maximum(np.hypot(by_row, floor), 1e-300)
            adjoints[first, second] = adjoint * by_row + share * floor * adjoint.mean(axis=0)
        return adjoints

    def _through_rows(self, in_second_derivatives: dict[Pair, Array]) -> None:
        """Follow the rows' curvatures to the mode, and both to the parameters.

        The mode follows the parameters by the implicit function theorem.
        """
        modes = self._modes
        mixed = []  # by term and predictor, the derivatives of the slopes in the latent equations
        for number, (rows, base) in enumerate(
            zip(self._latent.rows, modes.given.bases, strict=True)
        ):
            adjoints = {pair: a[rows.term.rows] for pair, a in in_second_derivatives.items()}
            slopes = {}
            by_key = {}
            for key in self._units if rows.designs else ():
                if key in base or key in rows.designs:
                    change = self._change(rows, base, key)
                    curved = [
                        adjoints[pair] * change.hess[pair] for pair in adjoints.keys() & change.hess
                    ]
                    slopes[key] = sum(curved, np.zeros((len(rows.weights), len(self._points))))
                    by_key[key] = change.grad
            self._add_rows(number, slopes)
            for key, transposed in rows.transposed.items():
                self._mode += transposed @ slopes[key]
            mixed.append(by_key)
        self._through_mode(mixed)

    def _through_mode(self, mixed: list[dict[str, dict[str, Array]]]) -> None:
        direction = self._joint.solve(self._modes, self._mode)
        self._add_moments(2 * direction, self._modes.x)
        for number, rows in enumerate(self._latent.rows):
            weights = rows.weights[:, None]
            moves = {key: weights * (design @ direction) for key, design in rows.designs.items()}
            for key, changes in mixed[number].items():
                for moved, change in changes.items():
                    self._add_rows(number, {key: moves[moved] * change})

    def _change(self, rows: TermRows, base: Predictors, key: str) -> Any:
        """The derivative in one predictor of the rows' values with their two derivatives."""
        step = _STEP * self._units[key]
        up, down = (
            self._latent.evaluate(rows, base | {key: base.get(key, 0.0) + move}, self._modes.x, 2)
            for move in (step, -step)
        )
        change = (up - down) * (1 / (2 * step))
        return change if isinstance(change, ad.Dual) else ad.Dual(change, {}, {})

    def _through_prior(self, block: Block, moments: Array) -> None:
        """Follow a block's precision and its log volume to its root L, and on to the parameters."""
        layout = self._latent.layout
        constants = layout.constants(self._points)
        root = np.moveaxis(block.root(constants), -1, 1)  # squares x points x side x side
        inverse = np.linalg.inv(root)
        levels = self._entry_weights[self._latent.at[block]].sum() / block.width
        whitened = inverse @ np.moveaxis(moments, -1, 1) @ inverse.mT
        in_root = np.moveaxis(inverse.mT @ (whitened - levels * np.eye(root.shape[-1])), 1, -1)
        # Components fill different rows of L, so one hyperparameter of each can move at once.
        by_component = [covariance.predictors for covariance, _ in block.components]
        for turn in range(max(map(len, by_component))):
            keys = [p[turn].key if turn < len(p) else None for p in by_component]
            up, down = (
                block.root(constants | {key: constants[key] + move for key in keys if key})
                for move in (_STEP, -_STEP)
            )
            by_row = (in_root * (up - down)).sum(axis=2).reshape(block.width, -1) / (2 * _STEP)
            for key, (_, positions) in zip(keys, block.components, strict=True):
                if key:
                    self._parameters[layout.slices[key]] += by_row[positions.ravel()].sum(axis=0)
