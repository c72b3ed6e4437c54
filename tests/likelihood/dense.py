"""Small multilevel Tobit models in dense matrices, written from their definitions.

The latent outcome is `mean + loadings @ u + sigma * e`, with standard normal u and e. It is
censored at zero from below.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special, stats


def simulate(groups=12, items=5, size=5, shift=0.3, seed=0):
    rng = np.random.default_rng(seed)
    rows = groups * size
    group = np.repeat(np.arange(groups), size)
    item = rng.permutation(rows) % items
    x = rng.standard_normal(rows)
    v = rng.standard_normal(rows) + 0.7  # off centre, so that centring matters
    intercepts, slopes = rng.standard_normal((2, groups))[:, group]
    latent = shift + 0.8 * x + 1.2 * intercepts + 0.5 * slopes * v + 0.7 * rng.standard_normal(rows)
    latent += 0.6 * rng.standard_normal(items)[item]
    columns = {"x": x, "v": v, "id": group, "item": item}
    return pd.DataFrame(columns).assign(latent=latent, y=latent.clip(0))


def some_point(family, seed=0):
    """A point at which no parameter is special."""
    noise = np.random.default_rng(seed).standard_normal(family.layout.size)
    return family.layout.start + 0.3 * noise


def parameters(family, point):
    """As the summary would show them."""
    layout = family.layout
    return pd.Series(layout.natural(layout.theta(point)), layout.names)


def level_covariance(block, values):
    """Of one level's coefficients, from the SDs and correlations in the summary."""
    if not block.grouping:
        return values[f"{block.name}:sd"] ** 2 * np.eye(block.width)
    sds = np.array([values[f"{block.name}:sd({term})"] for term in block.terms])
    correlations = np.eye(len(sds))
    for j, k in zip(*np.triu_indices(len(sds), 1), strict=True):
        name = f"{block.name}:cor({block.terms[j]},{block.terms[k]})"
        correlations[j, k] = correlations[k, j] = values.get(name, 0.0)
    return correlations * np.outer(sds, sds)


class Dense(NamedTuple):
    mean: np.ndarray
    loadings: np.ndarray
    sigma: float

    def of_rows(self, rows):
        loadings = self.loadings[rows]
        return Dense(self.mean[rows], loadings[:, loadings.any(axis=0)], self.sigma)


def dense(family, data, point):
    """The model at `point`. Only the columns of the formula and of smooths are the package's."""
    values = parameters(family, point)
    design = family.layout.designs["location"]
    loadings = []
    for block in family.blocks:
        root = np.linalg.cholesky(level_covariance(block, values))
        if not block.grouping:
            loadings.append(block.columns() @ root)
            continue
        columns = data.assign(Intercept=1.0)[list(block.terms)].to_numpy()
        for level in np.unique(data[block.name]):
            loadings.append((data[block.name] == level).to_numpy()[:, None] * columns @ root)
    mean = design.matrix @ values[design.names].to_numpy()
    return Dense(mean, np.hstack(loadings), values["sigma"])


def gaussian(model, y):
    """The exact marginal log-likelihood of an outcome that is not censored."""
    covariance = model.loadings @ model.loadings.T + model.sigma**2 * np.eye(len(y))
    return stats.multivariate_normal.logpdf(y, model.mean, covariance)


def tobit_rows(y, location, sigma):
    z = (y - location) / sigma
    return np.where(y > 0, -(z**2) / 2 - np.log(sigma * np.sqrt(2 * np.pi)), special.log_ndtr(z))


def laplace(model, y):
    """Laplace's approximation to the marginal log-likelihood of a censored outcome."""
    mean, loadings, sigma = model
    u = np.zeros(loadings.shape[1])
    for _ in range(50):
        z = (y - mean - loadings @ u) / sigma
        mills = np.exp(-(z**2) / 2 - special.log_ndtr(z)) / np.sqrt(2 * np.pi)
        slopes = np.where(y > 0, z, -mills) / sigma
        curvatures = np.where(y > 0, 1, mills * (mills + z)) / sigma**2
        precision = np.eye(len(u)) + loadings.T * curvatures @ loadings
        step = linalg.solve(precision, loadings.T @ slopes - u)
        if np.abs(step).max() < 1e-12:
            log_joint = tobit_rows(y, mean + loadings @ u, sigma).sum() - u @ u / 2
            return log_joint - np.linalg.slogdet(precision).logabsdet / 2
        u += step
    raise AssertionError("The reference did not converge.")


def gradient(function, point, step=1e-4):
    """By central differences. The parameters are the last axis."""
    moves = step * np.eye(len(point))
    differences = [function(point + move) - function(point - move) for move in moves]
    return np.stack(differences, axis=-1) / (2 * step)


def hessian(function, point, step=1e-3):
    return gradient(lambda at: gradient(function, at, step), point, step)
