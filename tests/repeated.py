"""Simulated repeated measures, and their likelihood from SciPy's multivariate normal."""

import numpy as np
import pandas as pd
from scipy import stats

import bayestobit as bt

TIMES = np.array([0.0, 1.0, 3.0, 4.5])


def trial(units=60, visits=3, seed=0, carried=0.6, missing=0.15):
    """Rows in no order. `latent` is recorded in several ways."""
    rng = np.random.default_rng(seed)
    times = TIMES[:visits]
    ids, visit = np.divmod(np.arange(units * visits), visits)
    data = pd.DataFrame({"id": ids, "visit": visit, "t": times[visit], "site": ids % 12})
    data["x"] = rng.standard_normal(len(data))
    data["arm"] = np.where(ids % 2, "drug", "placebo")
    correlations = carried ** np.abs(np.subtract.outer(times, times))
    errors = rng.multivariate_normal(np.zeros(visits), correlations, units).ravel()
    latent = 0.4 + 0.5 * data.x + errors + 0.4 * rng.standard_normal(12)[data.site]
    low = np.floor(latent)
    data = data.assign(latent=latent, y=latent.clip(0), both=latent.clip(0, 1.5), b=latent > 0.3)
    data = data.assign(low=low.mask(low < 0), high=(low + 1).clip(0), w=1.0 + data.site % 3)
    data["text"] = np.where(latent < 0, "<1", np.exp(latent).astype(str))
    return data[rng.random(len(data)) > missing].sample(frac=1, random_state=seed)


MODELS = {
    "us": lambda d, **k: bt.Tobit("y ~ x + us(visit | id)", d, lower=0, **k),
    "us, two limits": lambda d, **k: bt.Tobit("both ~ x + us(visit | id)", d, 0, 1.5, **k),
    "us, probit": lambda d, **k: bt.Probit("b ~ x + us(visit | id)", d, **k),
    "us, sites": lambda d, **k: bt.Linear("latent ~ x + (1 | site) + us(visit | id)", d, **k),
    "ar1, non-detects": lambda d, **k: bt.Tobit("log(text) ~ x + ar1(t | id)", d, **k),
    "ar1, brackets": lambda d, **k: bt.Interval("~ x + ar1(t | id)", d, "low", "high", **k),
    "ar1, probit": lambda d, **k: bt.Probit("b ~ x + ar1(t | id)", d, **k),
    "ar1, intercepts": lambda d, **k: bt.Tobit("y ~ x + (1 | id) + ar1(t | id)", d, lower=0, **k),
}


def covariance_of(rows, values):
    """Of some rows' latent outcomes, for the `values` of the summary's rows."""
    ids = rows.id.to_numpy()
    if "phi" in values:
        gaps = np.abs(np.subtract.outer(rows.t.to_numpy(), rows.t.to_numpy()))
        errors = values.get("sigma", 1) ** 2 * values["phi"] ** gaps
    else:
        sds = np.array([values.get(f"sigma[{visit}]", 1) for visit in rows.visit])
        pairs = [[sorted((a, b)) for a in rows.visit] for b in rows.visit]
        errors = np.array([[values.get(f"cor[{a},{b}]", 1) for a, b in row] for row in pairs])
        errors = errors * np.outer(sds, sds)
    errors = errors + values.get("sigma_group", values.get("id:sd(Intercept)", 0)) ** 2
    return errors * (ids[:, None] == ids) + values.get("site:sd(Intercept)", 0) ** 2


def conditional(mean, covariance, is_given, given):
    """The mean and the covariance of the other entries."""
    others = ~is_given
    across = covariance[np.ix_(is_given, others)]
    slopes = np.linalg.solve(covariance[np.ix_(is_given, is_given)], across).T
    shifted = mean[others] + slopes @ (given - mean[is_given])
    return shifted, covariance[np.ix_(others, others)] - slopes @ across


def log_likelihood(rows, values):
    """Of rows that are tied together, and have their ranges in `from` and `to`."""
    mean = values["Intercept"] + values["x"] * rows.x.to_numpy()
    covariance = covariance_of(rows, values)
    low, high = rows["from"].to_numpy(), rows["to"].to_numpy()
    exact = low == high
    total = 0.0
    if exact.any():
        total += stats.multivariate_normal.logpdf(
            low[exact], mean[exact], covariance[exact][:, exact]
        )
    if not exact.all():
        law = stats.multivariate_normal(*conditional(mean, covariance, exact, low[exact]), seed=0)
        total += np.log(law.cdf(high[~exact], lower_limit=low[~exact]))
    return total


def with_ranges(data, model):
    low, high = model.family.observed.ends
    return data.assign(**{"from": low, "to": high})
