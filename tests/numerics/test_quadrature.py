"""The quadrature rules against integrals that have closed forms."""

import numpy as np
import pytest
from scipy import special

from bayestobit.numerics import quadrature


def normal_rule(level, dimensions, alike=False):
    """Nodes, and weights that give means under the standard normal."""
    nodes, log_weights = quadrature.rule(level, dimensions, alike)
    return nodes, np.exp(log_weights - (nodes**2).sum(axis=0) / 2)


@pytest.mark.parametrize("level", range(quadrature.FIRST_STRETCHED))
def test_gauss_hermite_is_exact_up_to_its_degree(level):
    (nodes,), weights = normal_rule(level, 1)
    for power in range(0, 2 * len(nodes), 2):
        moment = np.prod(np.arange(1.0, power, 2))
        assert weights @ nodes**power == pytest.approx(moment, rel=1e-11)


@pytest.mark.parametrize(
    ("dimensions", "alike", "levels"),
    [(d, False, count) for d, count in quadrature.LEVEL_COUNTS.items()]
    + [(d, True, len(counts)) for d, counts in quadrature.EQUAL_NODE_COUNTS.items()],
)
def test_every_rule_has_the_normals_first_moments(dimensions, alike, levels):
    for level in range(levels):
        nodes, weights = normal_rule(level, dimensions, alike)
        assert weights.sum() == pytest.approx(1, abs=1e-6)
        np.testing.assert_allclose(nodes @ weights, 0, atol=1e-12)
        if level:  # the first has one node
            np.testing.assert_allclose(nodes * weights @ nodes.T, np.eye(dimensions), atol=1e-5)


def test_stretched_rules_resolve_a_sharp_edge():
    exact = special.ndtr(20 * 0.3 / np.hypot(1, 20))

    def error(level):
        (nodes,), weights = normal_rule(level, 1)
        return abs(weights @ special.ndtr(20 * (nodes + 0.3)) - exact)

    assert error(quadrature.FIRST_STRETCHED - 1) > 1e-3
    assert error(quadrature.LEVEL_COUNTS[1] - 1) < 1e-12


def test_stretched_rules_reach_a_long_tail():
    (nodes,), log_weights = quadrature.rule(quadrature.LEVEL_COUNTS[1] - 1, 1)
    integral = np.exp(log_weights) @ (1 / np.cosh(nodes / 10)) * np.sqrt(2 * np.pi)
    assert integral == pytest.approx(10 * np.pi, rel=1e-12)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_placed_nodes_have_the_normals_mean_and_covariance(size):
    rng = np.random.default_rng(size)
    roots = rng.standard_normal((4, size, size + 2))
    precisions = roots @ roots.mT
    linears = rng.standard_normal((4, size))
    nodes, weights = normal_rule(2, size, alike=size > 1)
    by_entry = [list(row) for row in precisions.transpose(1, 2, 0)]
    placed, log_volumes = quadrature.place(by_entry, list(linears.T), nodes[..., None])
    np.testing.assert_allclose(log_volumes, -np.linalg.slogdet(precisions)[1] / 2)
    for points, precision, linear in zip(np.transpose(placed), precisions, linears, strict=True):
        covariance = np.cov(points.T, aweights=weights, ddof=0)
        np.testing.assert_allclose(weights @ points, np.linalg.solve(precision, linear))
        np.testing.assert_allclose(covariance, np.linalg.inv(precision))
