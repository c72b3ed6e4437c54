"""Any random effects integrated out by Laplace's method, which importance sampling then checks.

Levels that rows link form a component. Within one, the factor with the most levels is integrated
by quadrature given all else, so that the weights vary only through what remains.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.latent import LatentPrior, LatentVector
from bayestobit.likelihood.rows import Likelihood
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array, value_of
from bayestobit.numerics.differences import by_central_differences
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, spans

_DRAWS = 128  # of the importance sample


class _Modes(NamedTuple):
    x: Array
    factors: Array  # Cholesky's, of the curvature
    prior: LatentPrior
    bases: list[Predictors]


class LaplaceLikelihood(Likelihood):
    """Its units are the components. Only the `blocks` given are integrated out."""

    unit = "group"
    units: Array
    error = 1e-8
    approximation = "Laplace's method"
    _draws = 0  # of the importance sample behind every value and gradient

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None,
        blocks: Blocks,
    ):
        super().__init__(equations, terms, weights, offset)
        layout = self.layout
        self._latent = latent = LatentVector(layout, terms, weights, blocks, False)
        own = {block.name for block in blocks.in_theta}
        self._designs = [
            {k: m for k, m in self.bind(t).designs.items() if k not in own} for t in terms
        ]
        pairs = (itertools.combinations_with_replacement(sorted(r.designs), 2) for r in latent.rows)
        self._products = {pair: self._outer_products(*pair) for pair in set().union(*pairs)}
        self._last, touched = (
            np.zeros((latent.size, 1)),
            sum(x.nnz for x in latent.designs.values()),
        )
        rows = np.arange(len(weights))
        memberships = [
            sparse.csr_array((np.ones(len(rows)), (rows, b.codes))) for b in latent.blocks
        ]
        links = sparse.hstack(memberships, "csr")
        of_level = csgraph.connected_components(links.T @ links, directed=False)[1]
        self.units = of_level[links.indices[links.indptr[:-1]]]
        widths = np.concatenate([np.full(b.level_count, b.width) for b in latent.blocks])
        self._owners = np.repeat(of_level, widths)
        self.weights, self._width = (
            np.ones(of_level.max() + 1),
            max(4 * CELLS // (touched + latent.cholesky.entries), 1) * 4,
        )
        self._steps = 2e-3 * np.concatenate(
            [np.full(len(p.names), self._unit(p)) for p, _ in layout]
        )

    def _unit(self, predictor: Predictor) -> float:
        scale = self.layout.predictors.get("scale") if predictor.key == "location" else None
        return (
            float(np.exp(scale.start[0]))
            if scale
            else predictor.spread
            if predictor.role == "location"
            else 1.0
        )

    def _outer_products(self, a: str, b: str) -> Any:
        """The map from the rows' curvatures in two equations to the matrix's entries."""
        cholesky = self._latent.cholesky
        left, right = self._latent.designs[a].tocoo(), self._latent.designs[b]
        counts = np.diff(right.indptr)[left.row]
        first = np.repeat(np.arange(left.nnz), counts)
        second = np.arange(len(first)) + np.repeat(
            right.indptr[left.row] - np.cumsum(counts) + counts, counts
        )
        kept = (left.col[first] >= right.indices[second]) | (a != b)
        first, second = first[kept], second[kept]
        at = cholesky.position(left.col[first], right.indices[second])
        values = left.data[first] * right.data[second] * self.row_weights[left.row[first]]
        shape = (cholesky.entries, len(self.row_weights))
        return sparse.csr_array((values, (at, left.row[first])), shape)

    def _expanded(
        self, x: Array, prior: LatentPrior, bases: list[Predictors], exact: bool
    ) -> tuple[Array, Array, Array]:
        """The joint log density, its gradient, and minus its Hessian."""
        latent, gradient = self._latent, -self._latent.precision_times(prior, x)
        value = (x * gradient).sum(axis=0) / 2
        # A row's terms are added up first, since a truncation's bends the other way.
        curves = {pair: np.zeros((len(self.row_weights), x.shape[1])) for pair in self._products}
        for rows, base in zip(latent.rows, bases, strict=True):
            found = latent.evaluate(rows, base, x, 2)
            value = value + rows.weights @ value_of(found)
            for key, slope in ad.gradient_of(found).items():
                slopes = np.broadcast_to(slope, (len(rows.weights), x.shape[1]))
                gradient += rows.transposed[key] @ (rows.weights[:, None] * slopes)
            for pair, curve in found.hess.items() if rows.designs else ():
                curves[pair][rows.term.rows] += curve
        curvature = np.zeros((latent.cholesky.entries, x.shape[1]))
        for (a, b), curve in sorted(curves.items()):
            if a == b:  # an outlier under t errors has negative curvature
                floor = 1e-3 * curve.mean(axis=0) if curve.max() > 0 else 0
                curvature += self._products[a, b] @ np.hypot(curve, floor)
            elif exact:
                curvature -= self._products[a, b] @ curve
        latent.add_precision(prior, curvature)
        return value, gradient, curvature

    @np.errstate(all="ignore")
    def _modes(self, points: Array) -> _Modes:
        latent, cholesky = self._latent, self._latent.cholesky
        prior, bases = (
            latent.prior(self.layout.constants(points)),
            [self.equations.evaluate(points, d) for d in self._designs],
        )
        x, pace = np.repeat(self._last, len(points), axis=1), np.ones(len(points))
        exact = "scale" not in latent.designs
        value, gradient, factors = self._expanded(x, prior, bases, exact)
        for _ in range(200):
            cholesky.factorise(factors)
            whitened = cholesky.forward(factors, gradient.copy())
            if not np.nanmax((whitened**2).sum(axis=0), initial=0) > 1e-16 * latent.size + 1e-14:
                break
            step = cholesky.backward(factors, whitened)
            for _ in range(20):
                reached, gradient, factors = self._expanded(x + step * pace, prior, bases, exact)
                if not (
                    worse := ~(reached >= value - 1e-9 * np.abs(value)) & np.isfinite(value)
                ).any():
                    break
                pace = np.where(worse, pace / 3, pace)
            x, value, pace = x + step * pace, reached, np.minimum(2 * pace, 1)
        else:
            cholesky.factorise(factors)
        self._last = (
            x[:, :1]
            if np.isfinite(x[:, 0]).all() and np.isfinite(value[0])
            else 0 * np.nan_to_num(self._last)
        )
        return _Modes(x, factors, prior, bases)

    def _by_row(self, modes: _Modes, x: Array) -> Array:
        out = np.repeat((self.row_weights * self._offset)[:, None], x.shape[1], axis=1)
        for rows, base in zip(self._latent.rows, modes.bases, strict=True):
            out[rows.term.rows] += rows.weights[:, None] * self._latent.evaluate(rows, base, x, 0)
        return out

    def _log_volumes(self, prior: LatentPrior) -> Array:
        """The prior's, for each entry of the latent vector."""
        pairs = zip(self._latent.blocks, prior.log_sds, strict=True)
        return np.vstack([np.tile(log_sds, (block.level_count, 1)) for block, log_sds in pairs])

    @np.errstate(all="ignore")
    def _by_unit(self, points: Array, draws: int = 0) -> tuple[Array, float]:
        """Log-likelihoods (units x points), with this many `draws`; and the least
        effective share.
        """
        modes, latent, count = self._modes(points), self._latent, len(self.weights)
        volumes = self._log_volumes(modes.prior) + np.log(modes.factors[latent.cholesky.diagonal])
        constant, inner = (
            -_summed(self._owners, volumes, count),
            latent.blocks[0],
        )
        nodes, log_weights, split = np.zeros((1, 1)), np.zeros(1), 0
        of_row, of_entry, of_cell = self.units, self._owners, np.arange(count)
        if draws and inner.level_count > 1 and inner.width <= 3:
            # A cell is one of the inner factor's levels, or else the rest of a component.
            nodes, log_weights = quadrature.rule(
                (3 if len(latent.at) > 1 else 7, 2, 2)[inner.width - 1],
                inner.width,
                inner.width > 1,
            )
            split, levels = latent.at[inner].stop, inner.level_count
            of_row, of_cell = (
                inner.codes,
                np.append(self._owners[: split : inner.width], np.arange(count)),
            )
            of_entry = np.append(
                np.repeat(np.arange(levels), inner.width), levels + self._owners[split:]
            )
        rng, found = np.random.default_rng(0), []
        noise = np.zeros((latent.size, 1))
        for number in range(max(draws, 1) if split < latent.size else 1):
            noise = -noise if number % 2 else rng.standard_normal(noise.shape) * (draws > 0)
            cells = np.full((len(of_cell), len(points)), -np.inf)
            for node, log_weight in zip(nodes.T, log_weights, strict=True):
                z = np.repeat(noise, len(points), axis=1)
                z[:split] = np.resize(node, split)[:, None]
                x = modes.x + latent.cholesky.backward(modes.factors, z)
                own = -x * latent.precision_times(modes.prior, x) / 2
                own[split:] += noise[split:] ** 2 / 2
                terms = _summed(of_row, self._by_row(modes, x), len(of_cell)) + _summed(
                    of_entry, own, len(of_cell)
                )
                inside = len(of_cell) - count
                cells[:inside], cells[inside:] = (
                    np.logaddexp(cells[:inside], terms[:inside] + log_weight),
                    terms[inside:],
                )
            found.append(_summed(of_cell, cells, count))
        shares = 1 / (special.softmax(found, axis=0) ** 2).sum(axis=0) / len(found)
        return constant + special.logsumexp(found, axis=0) - np.log(len(found)), float(
            shares[:, 0].min()
        )

    def _in_blocks(self, points: Array, draws: int = 0) -> Array:
        return np.hstack(
            [self._by_unit(points[span], draws)[0] for span in spans(len(points), self._width)]
        )

    def total(self, points: Array) -> Array:
        return self._in_blocks(points, self._draws).sum(axis=0)

    def tuned(self, points: Array, tolerance: float) -> "LaplaceLikelihood":
        return copy.copy(self)  # which keeps its last modes to itself

    def _with_draws(self, count: int) -> "LaplaceLikelihood":
        if all(term.normal for term in self.terms) and "scale" not in self._latent.designs:
            return self  # the integrand is normal, so the method is exact
        other = copy.copy(self)
        other._draws = count
        return other

    def accurate_at(self, draws: Array) -> Likelihood:
        return self._with_draws(8)

    def corrected(self) -> Likelihood:
        return self._with_draws(_DRAWS)

    def effective_share(self, point: Array) -> float:
        return self._by_unit(point[None], self._draws)[1]

    def pointwise(self, points: Array) -> Iterator[tuple[Any, Array]]:
        yield slice(None), self._in_blocks(points, self._draws)

    def derivatives(self, point: Array) -> Derivatives:
        """The curvature is always that of Laplace's method, which the correction hardly bends."""
        value, gradient, hessian = by_central_differences(
            lambda points: self._in_blocks(points).sum(axis=0), point, np.diag(self._steps)
        )
        if self._draws:
            value, gradient = self.total(point[None])[0], self._gradients(point).sum(axis=0)
        return value, gradient, hessian

    def _gradients(self, point: Array) -> Array:
        steps = np.diag(self._steps)
        up, down = np.hsplit(self._in_blocks(point + np.vstack([steps, -steps]), self._draws), 2)
        return (up - down) / (2 * self._steps)

    def scores(self, point: Array) -> Array:
        if len(self.weights) < 10:
            raise ValueError(
                "A sandwich needs ten independent units or more, but here groups, crossed factors "
                f'or smooths tie the rows into {len(self.weights)}. Use cov="observed".'
            )
        return self._gradients(point)

    def _around_modes(self, points: Array, rng: np.random.Generator) -> Array:
        modes = self._modes(points)
        return modes.x + self._latent.cholesky.backward(
            modes.factors, rng.standard_normal(modes.x.shape)
        )

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        """From the normal approximation."""
        x = np.hstack(
            [self._around_modes(points[span], rng) for span in spans(len(points), self._width)]
        )
        return self._latent.effects(x)

    def with_coefficients(self, point: Array, root: Array) -> tuple[Array, Array]:
        """Their covariance is that given the data, plus what the parameters' uncertainty adds."""
        if not (count := sum(block.size for block in self._latent.blocks.in_theta)):
            return point, root
        steps = 0.01 * root / np.maximum(1, np.abs(root / self._steps[:, None]).max(axis=0) / 500)
        modes = self._modes(point + np.vstack([np.zeros(len(point)), steps.T, -steps.T]))
        up, down = np.split(modes.x[-count:, 1:], 2, axis=1)
        factors = np.repeat(modes.factors[:, :1], count, axis=1)
        given = self._latent.cholesky.backward(
            factors, np.eye(len(modes.x), count, count - len(modes.x))
        )[-count:]
        joint = np.block([[root, np.zeros((len(root), count))], [(up - down) / 0.02, given]])
        return np.append(point, modes.x[-count:, 0]), joint


def _summed(codes: Array, values: Array, count: int) -> Array:
    return (
        sparse.csc_array(
            (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (count, len(codes))
        )
        @ values
    )
