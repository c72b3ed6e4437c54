"""Terms bound to their rows' weights and designs, and the chain rule from rows to parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.layout import Layout
from bayestobit.likelihood.terms import Columns, RowFunction, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array, Pair, Value
from bayestobit.numerics.distributions import LOG_SQRT_2PI
from bayestobit.numerics.newton import Derivatives
from bayestobit.numerics.parallel import CELLS, each, spans, triangle

# Work is cut into chunks that stay in the cache, and yet outweigh the cost of a NumPy call.
_CHUNK_DRAWS = 256
_CHUNK_CELLS = 2 * CELLS  # rows x draws; more than usual, since terms need few temporaries
DERIVATIVE_ROWS = 20_000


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

    def chunks(self, size: int) -> list[Piece]:
        """Consecutive parts of at most `size` rows."""
        return [self[span] for span in spans(len(self), size)]

    def evaluate(self, equations: Equations, points: Array, order: int = 0) -> Value:
        """Each row's log-likelihood (rows x draws), with `order` derivatives in the predictors."""
        columns = {name: values[:, None] for name, values in self.columns.items()}
        return self.function(equations.evaluate(points, self.designs, order), columns)

    def design(self, key: str) -> Array:
        """A predictor's design; for a constant, a column of ones."""
        return self.designs[key] if key in self.designs else np.ones((len(self), 1))

    def add_gradient(self, layout: Layout, slopes: dict[str, Array], gradient: Array) -> None:
        """Add the rows' first derivatives in the predictors to a gradient in the parameters."""
        weights = self.weights[:, None]
        for key, slope in slopes.items():
            gradient[layout.slices[key]] += (weights * slope)[:, 0] @ self.design(key)

    def add_hessian(self, layout: Layout, curvatures: dict[Pair, Array], hessian: Array) -> None:
        """Add the rows' second derivatives in the predictors to a Hessian in the parameters."""
        at = layout.slices
        weights = self.weights[:, None]
        for (first, second), curvature in curvatures.items():
            # It is cheaper to scale a constant's single column than a design.
            wide, narrow = (first, second) if first in self.designs else (second, first)
            block = self.design(wide).T @ (weights * curvature * self.design(narrow))
            hessian[at[wide], at[narrow]] += block
            if first != second:
                hessian[at[narrow], at[wide]] += block.T

    def predictor_variances(self, layout: Layout, key: str, root: Array) -> Array:
        """Of a predictor in each row, if the parameters' covariance has this `root`."""
        moves = root[layout.slices[key]]
        if key in self.designs:
            moves = self.designs[key] @ moves
        return np.vecdot(moves, moves)


def bind(
    equations: Equations, term: Term, weights: Array, part: slice | Array = slice(None)
) -> Piece:
    """The piece for a `part` of a term's rows. `weights` cover all rows."""
    layout = equations.layout
    rows = term.rows[part]
    designs = {
        key: layout.predictors[key].orthonormal(rows)
        for key in term.equations
        if key in layout.designs
    }
    for key in layout.exposed.keys() & term.equations:
        equation, column = layout.exposed[key]
        assert equation.basis
        designs[key] = np.tile(equation.basis.to_coefficients[column], (len(rows), 1))
    for name, matrix in equations.matrices.items():
        if name in equations.added or name in equations.known:
            designs[name] = matrix[rows]
    columns = {name: values[part] for name, values in term.columns.items()}
    return Piece(term.function, rows, weights[rows], columns, designs)


def collapsible_keys(equations: Equations, term: Term) -> tuple[str, str] | None:
    """A term's location and log scale, if it depends on its rows only by a sum of squares."""
    if not term.normal or equations.known or equations.added:
        return None
    _, scale = term.normal
    return None if scale in equations.layout.designs else term.normal


def collapsed(piece: Piece, location: str, scale: str, count: float) -> Piece:
    """Normal rows as a few that have the same sum of squares, and `count` density constants.

    The few are the triangle of a QR decomposition of the design and the outcome.
    """
    matrix = piece.designs[location]
    y = piece.columns["y"]
    root_weights = np.sqrt(piece.weights)

    def weighted_rows(rows: slice) -> Array:
        return np.column_stack([matrix[rows], y[rows]]) * root_weights[rows, None]

    r = triangle(weighted_rows, len(piece), matrix.shape[1] + 1)
    return Piece(
        function=partial(_collapsed_log_density, location, scale, count / len(r)),
        rows=np.arange(len(r)),
        weights=np.ones(len(r)),
        columns={"y": r[:, -1]},
        designs={location: np.ascontiguousarray(r[:, :-1])},
    )


def _collapsed_log_density(
    location: str, scale: str, constants_per_row: float, p: Predictors, c: Columns
) -> Value:
    z = (c["y"] - p[location]) * ad.exp(-p[scale])
    return ad.square(z) * -0.5 - (p[scale] + LOG_SQRT_2PI) * constants_per_row


def sum_pieces(equations: Equations, pieces: Sequence[Piece], points: Array) -> Array:
    """The weighted sum of all their rows, at each of the `points`."""
    row_count = sum(map(len, pieces))
    cells = row_count * len(points)
    interpolation.prepare(cells)
    chunk_draws = max(min(_CHUNK_DRAWS, len(points)), _CHUNK_CELLS // max(row_count, 1))
    chunks = [chunk for piece in pieces for chunk in piece.chunks(_CHUNK_CELLS // chunk_draws)]

    def total_at(span: slice) -> Array:
        some_points = np.asfortranarray(points[span])
        total = np.zeros(len(some_points))
        for chunk in chunks:
            total += chunk.weights @ chunk.evaluate(equations, some_points)
        return total

    return np.concatenate(list(each(total_at, spans(len(points), chunk_draws), cells)))


def add_up(parts: Iterator[Derivatives]) -> Derivatives:
    """The value, gradient and Hessian of a sum."""
    value, gradient, hessian = next(parts)
    for part_value, part_gradient, part_hessian in parts:
        value = value + part_value
        gradient = gradient + part_gradient
        hessian = hessian + part_hessian
    return float(value), gradient, hessian
