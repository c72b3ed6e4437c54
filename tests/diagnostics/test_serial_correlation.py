import numpy as np
import pandas as pd
import pytest
from scipy import signal

import bayestobit as bt


def panel(phi, seed=0, groups=80, times=8):
    rng, rows = np.random.default_rng(seed), groups * times
    noise = rng.standard_normal((groups, 30 + times)) * np.sqrt(1 - phi**2)
    errors = signal.lfilter([1], [1, -phi], noise)[:, 30:].ravel()
    data = pd.DataFrame({"id": np.arange(rows) // times, "k": np.arange(rows) % times})
    data["x"] = rng.standard_normal(rows)
    data["latent"] = 0.5 + 0.5 * data.x + rng.standard_normal(groups)[data.id] + errors
    return data.assign(y=data.latent.clip(0), yes=data.latent > 0.5)


def check(data, formula="y ~ x + (1 | id)", **options):
    return bt.Tobit(formula, data, lower=0).fit(seed=1).check(**options)


def serial(flagged):
    return [name for name in flagged if name.startswith("serial")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.stochastic
def test_it_is_found_in_shuffled_rows(seed):
    found = check(panel(0.8, seed).sample(frac=1, random_state=0))
    assert serial(found.flagged) == ["serial correlation along k within id"]
    assert "fit(cluster=)" in repr(found)


@pytest.mark.stochastic
def test_it_is_found_in_other_models_and_along_other_columns():
    data, rng = panel(0.8), np.random.default_rng(0)
    assert serial(bt.Probit("yes ~ x", data, group="id").fit(seed=1).check().flagged)
    uneven = data.k + rng.random(len(data)) + 9 * rng.random(80)[data.id]
    bare = data.drop(columns="k")
    assert serial(check(bare.assign(u=uneven), "y ~ x + u + (1 | id)").flagged)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(uneven, "D")
    assert serial(check(bare.assign(when=dates)).flagged)
    assert serial(check(bare.assign(u=uneven), time="u").flagged)
    assert serial(check(panel(0.8, groups=1, times=200), "y ~ x", time="k").flagged)


@pytest.mark.stochastic
def test_neither_the_order_of_rows_nor_a_copy_of_the_outcome_is_a_time():
    data = panel(0.8).drop(columns="k").reset_index()
    assert not serial(check(data).flagged)
    assert not serial(check(panel(0.0)).flagged)


def test_a_saved_fit_keeps_the_column(tmp_path):
    fit = bt.Tobit("y ~ x + (1 | id)", panel(0.8), lower=0).fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    assert repr(bt.load(tmp_path / "fit.nc").check()) == repr(fit.check())


def test_a_time_that_cannot_order_the_rows():
    data = panel(0.0).assign(half=lambda d: d.k // 4, gaps=lambda d: d.k.mask(d.x > 1))
    fit = bt.Tobit("y ~ x + (1 | id)", data, lower=0).fit(seed=1)
    for time, message in {"half": "three values", "gaps": "missing in", "kk": "Unknown"}.items():
        with pytest.raises(ValueError, match=message):
            fit.check(time=time)
