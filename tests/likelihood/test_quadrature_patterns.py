"""Groups that are alike are integrated once, and the effects of slopes are drawn rightly."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestobit as bt
from bayestobit.likelihood.marginal import quadrature


def _panel(groups: int) -> pd.DataFrame:
    rng = np.random.default_rng(3)
    ids = np.repeat(np.arange(groups), 3)
    t = np.tile([-1.0, 0.0, 1.0], groups)
    intercepts, slopes = rng.standard_normal((2, groups))[:, ids]
    y = intercepts + 0.6 * slopes * t + 0.7 * rng.standard_normal(len(t))
    return pd.DataFrame({"id": ids, "t": t, "arm": ids % 2, "y": y.clip(0)})


@pytest.mark.parametrize("term", ["(1 | id)", "(1 + t | id)"])
def test_patterns_give_what_separate_groups_give(term, monkeypatch):
    data = _panel(60).sample(frac=1, random_state=0)
    counted = bt.Tobit(f"y ~ t + arm + {term}", data, lower=0).family.likelihood
    monkeypatch.setattr(quadrature, "patterns_of", lambda pieces, count: np.arange(count))
    separate = bt.Tobit(f"y ~ t + arm + {term}", data, lower=0).family.likelihood
    assert counted.subsample_population < separate.subsample_population - 5

    point = counted.layout.start + 0.1
    points = np.array([point, point - 0.2])
    everyone = np.arange(60)
    assert counted.total(points) == pytest.approx(separate.total(points))
    assert counted.scores(point) == pytest.approx(separate.scores(point))
    assert counted.pointwise_for(everyone, points) == pytest.approx(
        separate.pointwise_for(everyone, points)
    )
    for ours, theirs in zip(counted.derivatives(point), separate.derivatives(point), strict=True):
        assert ours == pytest.approx(theirs)


def test_effects_of_slopes_agree_with_a_grid():
    data = _panel(24)
    family = bt.Tobit("y ~ 1 + (1 + t | id)", data, lower=0).family
    layout = family.layout
    # The intercept, sigma, the two SDs and their correlation.
    point = layout.points(layout.from_natural(np.array([[0.2, 0.7, 1.0, 0.6, 0.0]])))
    count = 2000
    points = np.repeat(point, count, axis=0)
    likelihood = family.likelihood.accurate_at(points)
    (drawn,) = likelihood.draw_effects(points, np.random.default_rng(0)).values()

    a = np.array(np.meshgrid(*[np.linspace(-6, 6, 81)] * 2)).reshape(2, -1)
    grid = a * [[1.0], [0.6]]
    y = data.y.to_numpy()[:, None]
    z = (y - 0.2 - grid[0] - data.t.to_numpy()[:, None] * grid[1]) / 0.7
    rows = np.where(y > 0, -(z**2) / 2, special.log_ndtr(z))
    weights = special.softmax(rows.reshape(24, 3, -1).sum(axis=1) - (a**2).sum(axis=0) / 2, axis=1)
    mean = grid @ weights.T
    sd = np.sqrt(grid**2 @ weights.T - mean**2)

    limit = stats.norm.isf(1e-5) / np.sqrt(count)
    assert np.abs((drawn.mean(axis=2) - mean) / sd).max() < limit
    assert np.abs(drawn.std(axis=2) / sd - 1).max() < limit


def test_many_slopes_are_integrated_out_and_agree_with_the_mle():
    data = _panel(4000)
    noise = np.random.default_rng(0).standard_normal(len(data))
    data["y"] = np.where(data.y > 0, data.y, 0.3 * noise).clip(-0.45)
    model = bt.Tobit("y ~ t + (1 + t | id)", data, lower=-0.45)
    fit = model.fit(seed=1)
    assert "groups stand for all" in fit.method
    posterior = fit.summary()
    mle = model.mle().summary()
    # Mean and mode differ by about one over the root of the groups, in SDs.
    limit = 4 / np.sqrt(posterior.ess_bulk) + 4 / np.sqrt(4000)
    assert (abs(posterior.estimate - mle.estimate) / mle.std_error < limit).all()
    assert (abs(posterior.std_error / mle.std_error - 1) < limit).all()
    effects = fit.idata["group_effects"]["id_t"]
    assert effects.sizes == {"chain": 4, "draw": 125, "id_level": 4000}
