"""Ever finer rules, numbered by level, for integrands that are roughly a standard normal."""

from functools import cache

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import LOG_SQRT_2PI

# Gauss-Hermite is best for near-normal integrands. Those with a sharp edge and a long tail,
# as in a wholly censored group, converge much faster under a stretched trapezoid rule.
# These are the numbers of nodes. The levels run through the first list, and then the second.
_HERMITE = (1, 3, 5, 7, 9, 13, 19, 27)
_TRAPEZOID = (65, 129, 257, 513, 1025, 2049, 4097)
# The number of levels, by dimensions. In two, the finest would take a minute for a hundred rows.
LEVEL_COUNTS = {1: len(_HERMITE) + len(_TRAPEZOID), 2: len(_HERMITE) + 3}
# For an intercept with slopes, each dimension has the same number of nodes: these, by level.
EQUAL_NODE_COUNTS = {2: (*_HERMITE, 41, 61), 3: (1, 2, 3, 4, 5, 7, 9, 13, 19)}
FIRST_STRETCHED = len(_HERMITE)
FIRST_RELIABLE = len(_HERMITE) - 2  # coarser rules can agree with each other and both be wrong


def _hermite(count: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes, and log weights for an integrand that includes the normal's shape."""
    nodes, weights = special.roots_hermitenorm(count)
    return nodes, np.log(weights) + nodes**2 / 2


def _stretched_trapezoid(refinement: int) -> tuple[Array, Array]:
    """Nodes and log weights of the trapezoid rule after a sinh map. Finer ones reach further."""
    t, step = np.linspace(-1, 1, _TRAPEZOID[refinement], retstep=True)
    reach = 3.7 + 0.35 * refinement
    nodes = 3 * np.sinh(reach * t)
    return nodes, np.log(3 * reach * step * np.cosh(reach * t))


def _pruned_product(count: int, dimensions: int) -> tuple[Array, Array]:
    """A product of Gauss-Hermite rules without its corners, whose weights are negligible."""
    nodes, log_weights = _hermite(count)
    indices = np.indices([count] * dimensions).reshape(dimensions, -1)
    squared_radii = (nodes[indices] ** 2).sum(axis=0)
    indices = indices[:, squared_radii <= 1.3 * nodes.max() ** 2 + 16]
    return nodes[indices], log_weights[indices].sum(axis=0)


@cache
def rule(
    level: int, dimensions: int, alike: bool = False, second_count: int = 0
) -> tuple[Array, Array]:
    """Nodes (dimensions x count), and log weights that include the normal's constant.

    With `alike`, every dimension has the same nodes. Otherwise a second one has fewer, or
    its `second_count`.
    """
    log_constant = dimensions * LOG_SQRT_2PI
    if alike:
        grid, log_weights = _pruned_product(EQUAL_NODE_COUNTS[dimensions][level], dimensions)
        return grid, log_weights - log_constant
    if level < FIRST_STRETCHED:
        nodes, log_weights = _hermite(_HERMITE[level])
    else:
        nodes, log_weights = _stretched_trapezoid(level - FIRST_STRETCHED)
    if dimensions == 1:
        return nodes[None], log_weights - log_constant
    # Given the first intercept, the second meets uncensored rows and is nearly normal.
    second_count = second_count or min(level + 1, 2 + level * 3 // 4 + max(level - 6, 0))
    second_nodes, second_log_weights = _hermite(second_count)
    grid = np.array(np.meshgrid(nodes, second_nodes, indexing="ij")).reshape(2, -1)
    return grid, np.add.outer(log_weights, second_log_weights).ravel() - log_constant


def place(
    precision: list[list[Array]], linear: list[Array], nodes: Array
) -> tuple[list[Array], Array]:
    """`nodes` moved to the normal exp(linear' a - a' precision a / 2), and the log volume.

    This makes a rule adaptive (Liu and Pierce, 1994). Each entry is an array over many normals.
    """
    size = len(linear)
    precision = [list(row) for row in precision]
    linear = list(linear)
    # Integrate out the last coordinates first. Row j then describes a[j] given the earlier ones.
    for j in reversed(range(size)):
        for i in range(j):
            factor = precision[i][j] / precision[j][j]
            linear[i] = linear[i] - factor * linear[j]
            precision[i][:j] = [precision[i][m] - factor * precision[j][m] for m in range(j)]
    placed: list[Array] = []
    for j in range(size):
        from_earlier = sum(precision[j][m] * placed[m] for m in range(j))
        mean = (linear[j] - from_earlier) / precision[j][j]
        placed.append(mean + nodes[j] * precision[j][j] ** -0.5)
    log_determinant = np.sum([np.log(precision[j][j]) for j in range(size)], axis=0)
    return placed, -0.5 * log_determinant
