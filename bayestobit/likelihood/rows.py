"""One chain rule: from per-row terms to totals, gradients, Hessians and scores."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.terms import Columns, RowFunction, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array, Dual, Value
from bayestobit.numerics.distributions import LOG_SQRT_2PI
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, each, spans, triangle

_DRAWS = 256  # in one block
_CELLS = 2 * CELLS  # terms need few temporaries
_ROWS = 20_000  # in one block of derivatives


@dataclass(frozen=True)
class Piece:
    """A term with its rows' weights and orthonormal designs."""

    function: RowFunction
    rows: Array
    weights: Array
    columns: Columns
    designs: dict[str, Array]

    def __getitem__(self, part: slice | Array) -> Piece:
        columns = {name: values[part] for name, values in self.columns.items()}
        designs = {key: matrix[part] for key, matrix in self.designs.items()}
        return Piece(self.function, self.rows[part], self.weights[part], columns, designs)

    def __len__(self) -> int:
        return len(self.rows)

    def evaluate(self, equations: Equations, points: Array, order: int = 0) -> Value:
        columns = {name: values[:, None] for name, values in self.columns.items()}
        return self.function(equations.evaluate(points, self.designs, order), columns)

    def design(self, key: str) -> Array:
        return self.designs[key] if key in self.designs else np.ones((len(self), 1))

    def add_derivatives(self, layout: Layout, rows: Dual, gradient: Array, hessian: Array) -> None:
        """Add the derivatives of `rows`, which are in the predictors, as ones in the parameters."""
        at, weights = layout.slices, self.weights[:, None]
        for key, slope in rows.grad.items():
            gradient[at[key]] += (weights * slope)[:, 0] @ self.design(key)
        for (a, b), curve in (rows.hess or {}).items():
            wide, narrow = (a, b) if a in self.designs else (b, a)
            block = self.design(wide).T @ (weights * curve * self.design(narrow))
            hessian[at[wide], at[narrow]] += block
            if a != b:
                hessian[at[narrow], at[wide]] += block.T


def _squares(location: str, scale: str, constants: float, p: Predictors, c: Columns) -> Value:
    z = (c["y"] - p[location]) * ad.exp(-p[scale])
    return ad.square(z) * -0.5 - (p[scale] + LOG_SQRT_2PI) * constants


def squares(piece: Piece, location: str, scale: str, count: float) -> Piece:
    """Normal rows as a few that have the same sum of squares, and `count` density constants."""
    matrix, y, root = piece.designs[location], piece.columns["y"], np.sqrt(piece.weights)
    r = triangle(
        lambda rows: np.column_stack([matrix[rows], y[rows]]) * root[rows, None],
        len(piece),
        matrix.shape[1] + 1,
    )
    function = partial(_squares, location, scale, count / len(r))
    designs = {location: np.ascontiguousarray(r[:, :-1])}
    return Piece(function, np.arange(len(r)), np.ones(len(r)), {"y": r[:, -1]}, designs)


class Likelihood:
    """The log-likelihood of independent rows, as a function of points (draws x parameters)."""

    unit = "row"  # what is independent
    units: Array | None = None  # each row's, unless it is its own
    error = 0.0  # of the worst unit's log-likelihood
    approximation = ""  # its name, if it is one that `corrected` puts right
    nodes = 1.0  # evaluations of a typical row for each draw

    def __init__(
        self,
        equations: Equations,
        terms: Sequence[Term],
        weights: Array,
        offset: Array | None = None,
    ):
        self.equations = equations
        self.layout = equations.layout
        self.terms = terms
        self.row_weights = weights
        self.weights = weights  # of the independent units, which here are rows
        self._offset = np.broadcast_to(0.0, len(weights)) if offset is None else offset
        self._constant = 0.0 if offset is None else float(weights @ offset)

    def bind(self, term: Term, part: slice | Array = slice(None)) -> Piece:
        rows = term.rows[part]
        equations = (key for key in term.equations if key in self.layout.designs)
        designs = {key: self.layout.predictors[key].orthonormal(rows) for key in equations}
        designs |= {
            k: m[rows]
            for k, m in self.equations.matrices.items()
            if k in self.equations.added or k in self.equations.known
        }
        columns = {name: values[part] for name, values in term.columns.items()}
        return Piece(term.function, rows, self.row_weights[rows], columns, designs)

    def collapsible(self, term: Term) -> tuple[str, str] | None:
        varies = term.normal and term.normal[1] in self.layout.designs
        return None if varies or self.equations.known or self.equations.added else term.normal

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = []
        for term in self.terms:
            piece, keys = self.bind(term), self.collapsible(term)
            pieces.append(squares(piece, *keys, piece.weights.sum()) if keys else piece)
        return pieces

    def on_pieces(self, pieces: list[Piece]) -> Likelihood:
        """With totals and derivatives over these alone."""
        other = copy.copy(self)
        other.pieces = pieces
        return other

    def tuned(self, points: Array, tolerance: float) -> Self:
        """A likelihood that is accurate at `points`: this one, since it is exact."""
        return self

    def accurate_at(self, draws: Array) -> Likelihood:
        """The same, for the points of a posterior."""
        return self

    def draw_effects(self, points: Array, rng: np.random.Generator) -> Effects:
        """Each factor's effects given its rows (terms x levels x draws)."""
        return {}

    def corrected(self) -> Likelihood:
        """The same without its approximation; itself, if that is exact."""
        return self

    def effective_share(self, point: Array) -> float:
        """Of the importance sample behind a corrected likelihood, in the worst unit."""
        return 1.0

    def with_coefficients(self, point: Array, root: Array) -> tuple[Array, Array]:
        """A point and the root of its covariance, with the coefficients that theta adds."""
        return point, root

    def total(self, points: Array) -> Array:
        return self.sum_pieces(self.pieces, points) + self._constant

    def sum_pieces(self, pieces: Sequence[Piece], points: Array) -> Array:
        count = sum(map(len, pieces))
        interpolation.prepare(count * len(points))
        draws = max(min(_DRAWS, len(points)), _CELLS // max(count, 1))
        blocks = [p[rows] for p in pieces for rows in spans(len(p), _CELLS // draws)]

        def work(span: slice) -> Array:
            batch = np.asfortranarray(points[span])
            total = np.zeros(len(batch))
            for block in blocks:
                total += block.weights @ block.evaluate(self.equations, batch)
            return total

        jobs = spans(len(points), draws)
        return np.concatenate(list(each(work, jobs, count * len(points))))

    def derivatives(self, point: Array) -> Derivatives:
        size = self.layout.size

        def work(block: Piece) -> Derivatives:
            rows = block.evaluate(self.equations, point[None], order=2)
            gradient, hessian = np.zeros(size), np.zeros((size, size))
            block.add_derivatives(self.layout, rows, gradient, hessian)
            return block.weights @ rows.value[:, 0], gradient, hessian

        blocks = [piece[rows] for piece in self.pieces for rows in spans(len(piece), _ROWS)]
        value, gradient, hessian = add_up(each(work, blocks, sum(map(len, blocks)) * (100 + size)))
        return value + self._constant, gradient, hessian

    def _blocks(self, size: int) -> Iterator[tuple[slice, list[Piece]]]:
        for span in spans(len(self.weights), size):
            ends = (term.rows.searchsorted([span.start, span.stop]) for term in self.terms)
            pieces = (self.bind(t, slice(*e)) for t, e in zip(self.terms, ends, strict=True))
            yield span, [replace(p, rows=p.rows - span.start) for p in pieces if len(p)]

    def pointwise(self, points: Array) -> Iterator[tuple[Any, Array]]:
        """Blocks of units, and their unweighted log-likelihoods (units x draws)."""
        interpolation.prepare(len(self.weights) * len(points))
        for span, pieces in self._blocks(32 * CELLS // len(points)):
            block = np.repeat(self._offset[span, None], len(points), axis=1)
            for piece in pieces:
                block[piece.rows] += piece.evaluate(self.equations, points)
            yield span, block

    def of_units(self, units: Array, points: Array) -> Array:
        """`pointwise` for a few, in ascending order."""
        block = np.repeat(self._offset[units, None], len(points), axis=1)
        for term in self.terms:
            at = np.minimum(term.rows.searchsorted(units), len(term.rows) - 1)
            if len(term.rows) and (has := term.rows[at] == units).any():
                block[has] += self.bind(term, at[has]).evaluate(self.equations, points)
        return block

    def scores(self, point: Array) -> Array:
        """Each unit's unweighted gradient (units x parameters)."""
        scores = np.zeros((len(self.weights), self.layout.size))
        for span, pieces in self._blocks(_ROWS):
            for piece in pieces:
                for key, slope in piece.evaluate(self.equations, point[None], order=1).grad.items():
                    scores[span][piece.rows, self.layout.slices[key]] += slope * piece.design(key)
        return scores


def add_up(parts: Iterator[Derivatives]) -> Derivatives:
    value, gradient, hessian = next(parts)
    for part in parts:
        value, gradient, hessian = value + part[0], gradient + part[1], hessian + part[2]
    return float(value), gradient, hessian
