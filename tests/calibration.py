"""Simulation-based calibration, and the coverage of effects. The benchmark runs these at length."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bayestobit as bt
from bayestobit.families.row_masks import given_new_groups
from bayestobit.priors.drawing import draw_theta
from tests import zoo

BY_ROLE = {
    "location": bt.Prior("Normal", mu=0.3, sigma=0.4),
    "log_scale": bt.Prior("Normal", mu=0, sigma=0.2),
    "dispersion": bt.Prior("LogNormal", mu=0, sigma=0.25),
    "sigma_group": bt.Prior("HalfNormal", sigma=0.8),
    "rho": bt.Prior("Uniform", lower=-1, upper=1),
    "correlation": bt.Prior("Uniform", lower=-1, upper=1),
    "persistence": bt.Prior("Beta", alpha=2, beta=2),
    "nu": bt.Prior("Gamma", alpha=4, beta=0.5),
}
# Replicates keep the endogenous regressors, so those models make no whole data sets.
SIMULATED = [name for name, (_, keywords, *_) in zoo.MODELS.items() if "endogenous" not in keywords]


def _with_simulated_outcome(template, data, theta, rng):
    family = template.family
    p = family.equations.at_rows(theta[None], slice(None))
    drawn = family.draw(given_new_groups(family, p, rng), rng, family.row_limits)
    data, y = data.loc[family.sample.index].copy(), drawn.value[:, 0]
    if "low" in template.arguments:
        low = np.floor(y)
        data[template.arguments["low"]] = np.where(low < -1, np.nan, low.clip(None, 2))
        data[template.arguments["high"]] = np.where(low >= 2, np.nan, (low + 1).clip(-1))
    for key, formula in family.sample.formulas.items():
        if formula.outcome:
            values = drawn.selector.value[:, 0] if key == "selection" else y
            data[formula.outcome.variables[0]] = (
                np.exp(values) if "log(" in formula.text else values
            )
    return data


def _ranks(model, truth, draws, jitter):
    layout = model.family.layout
    both = np.vstack([truth, draws])
    points = layout.points(both)
    likelihood = model.family.likelihood.accurate_at(points)
    values = np.column_stack([layout.natural(both), likelihood.total(points)])
    return ((values[1:] < values[0]).sum(axis=0) + jitter) / len(values)


def ranks_for(build, data, replications, seed=0, priors=None, faults=()):
    """Where the true parameters and log-likelihood fall among the draws; uniform if all is well.

    Returns those ranks, the engines, and then the ranks under each of the `faults`: functions
    that distort the standardised draws of the same fits.

    Data sets that the model refuses, such as wholly censored ones, are drawn again. That
    depends on the data alone, and so leaves the ranks uniform.
    """
    rng, layout = np.random.default_rng(seed), build(data, None).family.layout
    priors = {n: BY_ROLE[p.role] for p, at in layout for n in layout.names[at]} | (priors or {})
    template, ranks, engines = build(data, priors), [], []
    columns = [*layout.names, "log-likelihood"]
    faulty_ranks = [[] for _ in faults]
    while len(ranks) < replications:
        theta = draw_theta(template.prior, rng, 1, template.family.blocks)[0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bt.BayesTobitWarning)
            try:
                model = build(_with_simulated_outcome(template, data, theta, rng), priors)
            except ValueError:
                continue
            fit = model.fit(seed=rng, cov="observed")
        truth = theta[: layout.size]
        draws = fit.uncertainty.theta[:, : layout.size]
        jitter = rng.random(len(columns))
        ranks.append(_ranks(model, truth, draws[::20], jitter))
        for fault, rows in zip(faults, faulty_ranks, strict=True):
            rows.append(_ranks(model, truth, distorted(draws, fault)[::20], jitter))
        engines.append(fit.engine)
    faulty_tables = [pd.DataFrame(rows, columns=columns) for rows in faulty_ranks]
    return pd.DataFrame(ranks, columns=columns), engines, *faulty_tables


def distorted(draws, fault):
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    return centre + sd * fault((draws - centre) / sd)


def zoo_ranks(name, replications, rows=120, seed=0, priors=None, faults=()):
    def build(data, priors):
        return zoo.build(name, data, priors=priors, weights=None)

    return ranks_for(build, zoo.simulate(rows), replications, seed, priors, faults)


def tobit_data(rows, censored, rng):
    """y* = intercept + x + 0.5 d + e, with the intercept set for the share `censored`."""
    x, d = rng.standard_normal(rows), np.arange(rows) % 2
    intercept = -0.25 - np.sqrt(2.0625) * stats.norm.ppf(censored)
    mean = intercept + x + 0.5 * d
    data = pd.DataFrame({"x": x, "d": d, "y": (mean + rng.standard_normal(rows)).clip(0)})
    mills = stats.norm.pdf(mean) / stats.norm.cdf(mean)
    effects = [stats.norm.cdf(mean), 1 - mills * (mean + mills), stats.norm.pdf(mean)]
    return data, intercept, np.mean(effects, axis=1)


def tobit_ranks(rows, censored, replications, seed=0, faults=()):
    data, intercept, _ = tobit_data(rows, censored, np.random.default_rng(seed))
    data.loc[:3, "y"] = [0, 1, 2, 3]  # so that the template itself is a valid model
    priors = {
        "Intercept": bt.Prior("Normal", mu=intercept, sigma=0.5),
        "x": bt.Prior("Normal", mu=1, sigma=0.5),
        "sigma": bt.Prior("LogNormal", mu=0, sigma=0.6),
    }

    def build(data, priors):
        return bt.Tobit("y ~ x + d", data, lower=0, priors=priors)

    return ranks_for(build, data, replications, seed, priors, faults)


def uniformity(ranks):
    """The smallest Kolmogorov-Smirnov p of any column, with Bonferroni's correction."""
    return min(1.0, ranks.shape[1] * min(stats.kstest(ranks[c], "uniform").pvalue for c in ranks))


def worst_score(ranks):
    """The largest z of any column's shift or spread, or of the spread of all columns together.

    These see a wrong centre or width with far fewer data sets than a test of the whole law does.
    """
    scores, count = stats.norm.ppf(ranks.to_numpy()), len(ranks)
    squares = scores**2 - 1
    pooled = squares.mean(axis=1)
    spreads = stats.norm.ppf(stats.chi2.cdf((scores**2).sum(axis=0), count))
    together = np.log1p(pooled.mean()) * (1 + pooled.mean()) * np.sqrt(count) / pooled.std()
    return np.abs([*scores.sum(axis=0) / np.sqrt(count), *spreads, together]).max()


def coverage(rows, censored, replications, seed=0):
    """How often the 95% intervals of x's three average effects hold the truth."""
    rng, hits = np.random.default_rng(seed), {"posterior": [], "delta method": []}
    while len(hits["posterior"]) < replications:
        data, _, truth = tobit_data(rows, censored, rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bt.BayesTobitWarning)
            try:
                model = bt.Tobit("y ~ x + d", data, lower=0)
                mle = model.mle()
            except ValueError:  # too few uncensored rows for an MLE to exist
                continue
            results = {"posterior": model.fit(draws=500, chains=2, seed=rng), "delta method": mle}
        for name, result in results.items():
            table = result.marginal_effects(variables="x").summary()
            hits[name].append(((table.conf_low <= truth) & (truth <= table.conf_high)).to_numpy())
    return {name: np.mean(values, axis=0) for name, values in hits.items()}
