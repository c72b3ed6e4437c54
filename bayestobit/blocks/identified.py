"""Whether the rows can tell the variances of group effects from each other, and from sigma.

The covariance of the latent outcomes is a sum of known matrices, each times one variance or
covariance. These are identified if the matrices are linearly independent, which their
inner products tell.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayestobit.blocks.grouped import Factor
from bayestobit.blocks.predictors import Predictor
from bayestobit.data.sample import Sample
from bayestobit.numerics.autodiff import Array

_DEPENDENT = 1e-11  # an eigenvalue of the matrices' correlations


class _Effects(NamedTuple):
    """Effects with one covariance matrix, in the rows that inform their equation."""

    factor: Factor
    names: list[str]
    codes: Array
    columns: Array

    @property
    def pairs(self) -> tuple[Array, Array]:
        first, second = np.triu_indices(len(self.names))
        return first, second


def _effects_in(factors: Sequence[Factor], key: str, rows: Array) -> Iterator[_Effects]:
    for factor in factors:
        centred, start = (factor.own_columns() @ factor.to_own)[rows], 0
        for covariance in factor.covariances:
            own = range(start, start := start + len(covariance.sds))
            if own_here := [j for j in own if factor.keys[j] == key]:
                names = [factor.terms[j] for j in own_here]
                yield _Effects(factor, names, factor.codes[rows], centred[:, own_here])


def _inner_products(a: _Effects, b: _Effects, weights: Array) -> Array:
    """Between the matrices of one's pairs of effects and the other's, from sums in shared cells."""
    cells = np.unique(a.codes * (b.codes.max() + 1) + b.codes, return_inverse=True)[1]
    summing: Any = sparse.csr_array((weights, (cells, np.arange(len(cells)))))
    sums = np.stack([summing @ (column[:, None] * b.columns) for column in a.columns.T], axis=1)
    products = np.tensordot(sums, sums, axes=(0, 0))
    (i, j), (k, m) = (pair[:, None] for pair in a.pairs), b.pairs
    return (products[i, k, j, m] + products[i, m, j, k]) / 2


def require_identified_variances(
    factors: Sequence[Factor], key: str, scale: Predictor | None, seen: Array, sample: Sample
) -> None:
    """Of the equation `key`. A probit's error counts too, since it sets the latent scale."""
    rows = np.flatnonzero(seen)
    if not (blocks := list(_effects_in(factors, key, rows))):
        return
    weights = np.ones(len(rows)) if sample.survey else sample.weights[rows]
    errors = scale.orthonormal(rows) if scale else np.ones((len(rows), 1))
    diagonals = np.hstack([b.columns[:, b.pairs[0]] * b.columns[:, b.pairs[1]] for b in blocks])
    between = np.block([[_inner_products(a, b, weights) for b in blocks] for a in blocks])
    with_errors = diagonals.T * weights @ errors
    gram = np.block([[between, with_errors], [with_errors.T, errors.T * weights @ errors]])
    size = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    values, vectors = np.linalg.eigh(gram / size / size[:, None])
    if values[0] > _DEPENDENT:
        return
    involved = np.linalg.norm(vectors[:, values <= _DEPENDENT], axis=1) > 1e-4
    ends = np.cumsum([0, *(len(block.pairs[0]) for block in blocks)])
    culprits = [
        f"{', '.join(block.names)} by {block.factor.name!r}"
        for block, (start, stop) in zip(blocks, itertools.pairwise(ends), strict=True)
        if involved[start:stop].any()
    ]
    other = "sigma" if involved[ends[-1] :].any() else "each other"
    raise ValueError(
        f"The variances of {' and of '.join(culprits)} are not identified: these rows cannot tell "
        f"them from {other}, as when each level has one row for each of its effects, at the same "
        "times as all others. Drop a random slope or its correlation; (1 | "
        f"{blocks[0].factor.name}) alone needs two rows in some levels."
    )
