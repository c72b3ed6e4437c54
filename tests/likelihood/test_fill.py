"""The estimated work of a factorisation, against a dense factor, and the refusal of too much."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from bayestobit.likelihood.fill import elimination_order, factorisation_work

ROWS = np.arange(900)
RANDOM = np.random.default_rng(0).integers(90, size=(2, len(ROWS)))
DESIGNS = {
    "nested": (ROWS // 3, ROWS // 30),
    "crossed": tuple(RANDOM),
    "chained": (ROWS // 3, ROWS // 6 + RANDOM[0] % 3),
}


def model(a, b):
    x, y = np.random.default_rng(1).normal(size=(2, len(a)))
    data = pd.DataFrame({"a": a, "b": b, "x": x, "y": y.clip(0)})
    return bt.Tobit("y ~ x + (1 | a) + (1 + x | b)", data, lower=0)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_work_is_that_of_the_factors_nonzeros(name):
    blocks = model(*DESIGNS[name]).family.blocks
    dummies = [np.eye(b.level_count)[b.codes].repeat(b.width, 1) for b in elimination_order(blocks)]
    design = np.hstack(dummies)
    factor = np.linalg.cholesky(design.T @ design + np.eye(design.shape[1]))
    exact = (np.count_nonzero(factor, axis=0) ** 2).sum() / 2
    assert exact <= factorisation_work(blocks) < 1.2 * exact


@pytest.mark.parametrize("start", [None, {"sigma": 1.0}])
def test_widely_crossed_factors_are_refused_before_any_factor_is_built(start):
    crossed = model(*np.random.default_rng(0).integers(3000, size=(2, 30_000)))
    with pytest.raises(ValueError, match=r"cross too widely .* Use fit\(\)"):
        crossed.mle(start=start)
    assert "likelihood" not in vars(crossed.family)
