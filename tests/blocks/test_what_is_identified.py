"""Random terms that mean something else than they seem to, or nothing."""

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests import zoo
from tests.inputs import assert_same_fit, assert_same_table, effects


def panel(times, groups=60, uneven=False):
    rng, rows = np.random.default_rng(0), groups * times
    data = pd.DataFrame({"id": np.arange(rows) // times, "t": np.arange(rows) % times * 1.0})
    data["visit"] = data.t.map("v{:g}".format)
    data["t"] += rng.random(rows) * uneven
    effects = rng.standard_normal((2, groups))[:, data.id]
    latent = effects[0] + 0.5 * effects[1] * data.t + rng.standard_normal(rows)
    return data.assign(y=latent.clip(-1), yes=latent > 0, year=2000 + data.t)


@pytest.mark.parametrize(
    ("term", "times"),
    [
        ("(0 + visit | id)", 4),
        ("(1 + visit | id)", 3),
        ("(1 + t | id)", 2),
        ("(1 + year | id)", 2),
        ("(1 + t + I(t**2) | id)", 3),
    ],
)
def test_variances_that_are_not_identified(term, times):
    for build in (
        lambda data, **more: bt.Tobit(f"y ~ t + {term}", data, lower=-1, **more),
        lambda data, **more: bt.Probit(f"yes ~ t + {term}", data, **more),
    ):
        with pytest.raises(ValueError, match=r"not identified.*from sigma"):
            build(panel(times))
        with pytest.raises(ValueError, match="not identified"):
            build(panel(times).sample(frac=0.8, random_state=0))
        assert build(pd.concat([panel(times)] * 2)).family.groupings
        assert build(panel(times).assign(n=2), weights=bt.Frequencies("n")).family.groupings


@pytest.mark.parametrize(
    ("term", "data"),
    [
        ("(1 + t | id)", panel(2, uneven=True)),
        ("(1 + t | id)", panel(3)),
        ("(1 + t || id)", panel(2)),
        ("(1 + year || id)", panel(3)),
        ("(1 | id) + (1 | visit)", panel(2)),
    ],
)
def test_variances_that_are(term, data):
    assert bt.Linear(f"y ~ t + {term}", data).family.groupings


def test_a_scale_equation_counts_among_the_variances():
    with pytest.raises(ValueError, match="not identified"):
        bt.Tobit("y ~ t + (1 + t || id)", panel(2), lower=-1, scale="~ t")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("(offset(v) | id)", "Move offset"),
        ("(s(v) | id)", r"s\(x, by=id\)"),
        ("(kind || id)", r"\(1 \+ kind \| id\).*\(1 \| id\) \+ \(1 \| id:kind\)"),
        ("(0 + C(w) || id)", "depends on its base level"),
    ],
)
def test_terms_that_cannot_vary_so(term, message):
    with pytest.raises(ValueError, match=message):
        bt.Tobit(f"y ~ x + {term}", zoo.simulate(), lower=0)


@pytest.mark.parametrize(
    "right", ["0 + x + z + (1 | id) - z", "x + z - 1 + (1 | id) - z", "(1 | id) - 1 + x"]
)
def test_a_removed_intercept_stays_removed(right):
    model = bt.Tobit(f"y ~ {right}", zoo.simulate(), lower=0)
    assert model.family.layout.designs["location"].names == ["x"]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ center(x) * scale(z)",
        "y ~ standardize(x) + scale(z, center=False)",
        "y ~ poly(x, 3)",
        "y ~ bs(x, df=6) + bs(z, 3, degree=2)",
        "y ~ cr(x, df=4, constraints='center')",
        "y ~ s(v) + (1 + center(x) || id)",
        "scale(curved) ~ x",
    ],
)
def test_transforms_learn_from_frequencies_as_from_repeated_rows(formula):
    data = zoo.simulate().assign(y=lambda d: d.latent + np.sin(2 * d.v) + d.grouped * (1 + d.x / 2))
    data["n"] = np.where(data.x > 0, 5, 1) + data.w
    counted = bt.Linear(formula, data, weights=bt.Frequencies("n"))
    repeated = bt.Linear(formula, data.loc[data.index.repeat(data.n)])
    assert_same_fit(counted.mle(), repeated.mle(), 1e-4)
    assert_same_table(effects(counted.mle()), effects(repeated.mle()), 1e-4)
    assert list(counted.prior.table()[1:]) == list(repeated.prior.table()[1:])
