"""Pooled predictions for more rows than fit in memory at once."""

import pickle

import numpy as np
import pytest
from scipy import stats

import bayestobit as bt
from tests import zoo

DATA = zoo.simulate(150)
NEW = DATA.assign(x=DATA.x.mask(DATA.index == 3))
MODELS = [bt.Tobit("y ~ x", DATA.assign(x=DATA.x + k * DATA.v / 5), lower=0) for k in range(3)]


@pytest.fixture
def little_memory(monkeypatch):
    """Applies once it is called."""

    def restrict():
        monkeypatch.setattr("bayestobit.arguments.MAX_DRAWN_VALUES", 1000)
        monkeypatch.setattr("bayestobit.results.estimates.CELLS", 100)

    return restrict


def test_pooled_posteriors_are_summarised_in_blocks(little_memory):
    fits = [model.fit(draws=200, seed=1) for model in MODELS]
    draws = np.vstack([fit.predict(NEW).draws.values.reshape(-1, len(NEW)) for fit in fits])
    little_memory()
    predictions = pickle.loads(pickle.dumps(bt.pool(fits).predict(NEW)))
    table = predictions.test(null=0.5)
    ends = np.quantile(draws, [0.025, 0.975], axis=0)
    expected = np.column_stack([draws.mean(axis=0), draws.std(axis=0, ddof=1), *ends])
    np.testing.assert_allclose(table.iloc[:, :4], expected, rtol=1e-10)
    above = np.where(NEW.x.isna(), np.nan, (draws > 0.5).mean(axis=0))
    np.testing.assert_allclose(table.p_direction, np.maximum(above, 1 - above))
    with pytest.raises(ValueError, match="works in blocks"):
        _ = predictions.draws


def test_pooled_maxima_follow_rubins_rules_in_blocks(little_memory):
    fits = [model.mle() for model in MODELS]
    tables = [fit.predict(NEW).summary() for fit in fits]
    estimates = np.array([table.estimate for table in tables])
    between = estimates.var(axis=0, ddof=1) * (1 + 1 / 3)
    total = np.mean([table.std_error**2 for table in tables], axis=0) + between
    t = (estimates.mean(axis=0) - 0.5) / np.sqrt(total)
    little_memory()
    table = bt.pool(fits).predict(NEW).test(null=0.5)
    np.testing.assert_allclose(table.std_error, np.sqrt(total), rtol=1e-8)
    p_values = 2 * stats.t.sf(np.abs(t), 2 * (total / between) ** 2)
    np.testing.assert_allclose(table.p_value, p_values, rtol=1e-5)
