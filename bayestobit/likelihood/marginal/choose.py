"""The one place that decides how blocks are integrated out."""

from collections.abc import Sequence

from bayestobit.blocks.collection import Blocks
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.fill import factorisation_work
from bayestobit.likelihood.marginal.quadrature import QuadratureLikelihood
from bayestobit.likelihood.rows import Likelihood
from bayestobit.likelihood.terms import Term
from bayestobit.numerics.autodiff import Array

_MOST_DIMENSIONS = 3  # of a product rule, whose nodes grow as their power
# Multiplications in one factorisation, of which a maximum takes some hundreds. Two factors of 1,800
# levels that cross at random need so many.
_MOST_WORK = 1e9


def refuse_dense_crossing(blocks: Blocks) -> None:
    """Refuse maximum likelihood where the factors cross so that it would take very long."""
    factors = blocks.by_grouping.values()
    if len(factors) < 2 or factorisation_work(factors) <= _MOST_WORK:
        return
    sizes = " and ".join(f"{block.name!r} ({block.level_count:,} levels)" for block in factors)
    raise ValueError(
        f"The factors {sizes} cross too widely for maximum likelihood, which can take about 1,800 "
        "crossed effects beside those of the largest factor. Use fit()."
    )


def marginal_likelihood(
    equations: Equations,
    blocks: Blocks,
    terms: Sequence[Term],
    weights: Array,
    offset: Array | None = None,
    *,
    by_laplace: bool = False,
) -> MarginalLikelihood:
    """With the `blocks` integrated out. The coefficients of any others must follow in theta.

    Quadrature serves a single factor with few terms. Laplace's method serves all else; it is
    forced `by_laplace` only so that two models can rest on the same approximation.
    """
    if not blocks:
        return Likelihood(equations, terms, weights, offset)
    is_small = len(blocks) == 1 and blocks[0].width <= _MOST_DIMENSIONS
    if is_small and not (by_laplace or blocks.tie_all_rows or equations.has_coefficients):
        return QuadratureLikelihood(equations, terms, weights, offset, blocks)
    from bayestobit.likelihood.marginal.laplace import LaplaceLikelihood  # which loads Numba

    return LaplaceLikelihood(equations, terms, weights, offset, blocks)
