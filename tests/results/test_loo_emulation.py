"""LOO from groups' integrals at some draws, against that from all draws."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from bayestobit.diagnostics import loo, loo_emulation
from bayestobit.notices import ConvergenceWarning
from bayestobit.results import leaving_out

GROUPS = 30
DRAWS = 3000


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(GROUPS), 5)
    x = rng.normal(size=len(g))
    y = rng.normal(size=GROUPS)[g] + (1 + 0.5 * rng.normal(size=GROUPS)[g]) * x
    data = pd.DataFrame({"y": (y + rng.normal(size=len(g))).clip(0), "x": x, "g": g})
    return bt.Tobit("y ~ x + (1 + x | g)", data, lower=0)


@pytest.fixture(scope="module")
def points(model):
    layout = model.family.layout
    noise = np.random.default_rng(1).standard_normal((DRAWS, layout.size))
    theta = layout.from_natural(np.array([0, 1, 1, 1, 0.5, 0.0]))
    return layout.points(theta + noise * [0.2, 0.15, 0.1, 0.2, 0.3, 0.3])


def test_loo_is_that_of_all_draws_within_a_part_of_its_monte_carlo_error(
    model, points, monkeypatch
):
    monkeypatch.setattr(loo_emulation, "_WORTH_EMULATING", 0)
    likelihood = model.family.likelihood
    ratios = np.exp(-likelihood.pointwise_for(np.arange(GROUPS), points))
    ratios /= ratios.mean(axis=1, keepdims=True)
    exact = loo.loo(likelihood, points, 1.0, exact=True)

    emulated = loo.loo(likelihood, points, 1.0)

    errors = (emulated.elpd_i - exact.elpd_i).to_numpy()
    assert errors.all()
    assert (np.abs(errors) < 0.5 * ratios.std(axis=1) / DRAWS**0.5).all()
    assert abs(errors.sum()) < 0.5 * ratios.sum(axis=0).std() / DRAWS**0.5
    np.testing.assert_allclose(emulated.pareto_k, exact.pareto_k, atol=0.1)


def test_only_a_group_that_is_not_smooth_is_integrated_at_every_draw(model, points):
    evaluations = np.zeros(2)

    def values_at(at):
        return np.array([-(at[:, 2] ** 2), 0.3 * np.sin(1e4 * at[:, 0])])

    def pointwise_for(groups, at):
        evaluations[groups] += len(at)
        return values_at(at)[groups]

    likelihood = SimpleNamespace(
        layout=model.family.layout,
        units=np.arange(2),
        weights=np.ones(2),
        nodes=1e9,
        is_separable=True,
        pointwise_for=pointwise_for,
    )

    ((_, values),) = loo_emulation.pointwise(likelihood, points, 1.0)

    np.testing.assert_allclose(values, values_at(points), atol=2e-3)
    assert evaluations[0] < DRAWS / 10
    assert evaluations[1] == DRAWS


def test_integrals_that_do_not_settle_are_reported(model, points, monkeypatch):
    unsettled = model.family.likelihood.with_rules(np.zeros(GROUPS, dtype=int))
    unsettled.error = 0.5
    monkeypatch.setattr(leaving_out, "unit_likelihood", lambda *_, **__: (unsettled, points))
    fit = SimpleNamespace(
        family=model.family,
        diagnostics={"ess_bulk": DRAWS},
        uncertainty=SimpleNamespace(theta=points),
        settings=SimpleNamespace(exact=False),
    )
    with pytest.warns(ConvergenceWarning, match="off by 0.5"):
        leaving_out.psis_loo(fit, "g", None)
