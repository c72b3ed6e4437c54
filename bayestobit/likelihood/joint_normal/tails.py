"""Fixed rules for integrals over a standard normal beyond an edge, which are smooth in the edge."""

from functools import cache
from typing import Any

from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.distributions import LOG_SQRT_2PI, NORMAL

LEGENDRE = special.roots_sh_legendre(40)  # nodes and weights on (0, 1)
_REACH = 6.5  # of that rule, in SDs; the normal tail beyond holds 4e-11


def legendre_node(edge: Any, node: Any, weight: Any, math: Any = ad) -> tuple[Any, Any]:
    """A node of `LEGENDRE` moved beyond the `edge`, and its log weight.

    The weights sum to the tail's probability. `math` is `autodiff` or PyTensor.
    """
    zero = 0 * value_of(edge)
    low = math.where(value_of(edge) > -_REACH, edge, zero - _REACH)
    # Beyond a far edge, the density falls as much up to `high` as from zero to `_REACH`.
    high = math.sqrt(math.where(value_of(edge) > 0, edge * edge, zero) + _REACH**2)
    width = high - low
    x = low + width * node
    return x, math.log(width) + (x * x * -0.5 + (math.log(weight) - LOG_SQRT_2PI))


@cache
def hermite_shares(count: int) -> tuple[Array, Array]:
    """The log shares of a normal that lie beyond Gauss-Hermite nodes, and weights that sum to 1."""
    nodes, weights = special.roots_hermitenorm(count)
    return special.log_ndtr(nodes), weights / weights.sum()


def quantile_node(log_probability: Value, log_share: Array | float) -> Value:
    """The point beyond which lies a share of the tail that has this probability (Genz, 1992).

    At `hermite_shares` it needs a third as many nodes as `LEGENDRE`, and so serves in products.
    """
    return -NORMAL.inverse(log_probability + log_share)
