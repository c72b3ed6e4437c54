"""The joint normal of one row, against SciPy, rejection sampling, and the likelihood of us()."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import bayestobit as bt
from bayestobit.likelihood.joint_normal.rows import JointNormal, Member
from bayestobit.numerics import autodiff as ad

SHOWN = {
    "exact": (0.3, 0.3),
    "below": (-np.inf, 0.2),
    "above": (-0.4, np.inf),
    "missing": (np.nan, np.nan),
    "bracket": (-0.5, 0.9),
}


def _joint(low, high):
    """`low` and `high` are members x rows."""
    keys = [str(j) for j in range(len(low))]
    members = [Member(key, f"scale {key}", low[j], high[j]) for j, key in enumerate(keys)]
    return JointNormal(members, {pair: " ".join(pair) for pair in itertools.combinations(keys, 2)})


def _predictors(means, covariance, rows=1, draws=1):
    sds = np.sqrt(np.diag(covariance))
    p = {str(j): np.full((rows, draws), mean) for j, mean in enumerate(means)}
    p |= {f"scale {j}": np.full((1, 1), np.log(sd)) for j, sd in enumerate(sds)}
    for j, k in itertools.combinations(range(len(means)), 2):
        p[f"{j} {k}"] = np.full((1, 1), np.arctanh(covariance[j, k] / sds[j] / sds[k]))
    return p


def _log_likelihood(joint, p):
    """Of a single row."""
    total = 0.0
    for term in joint.terms():
        columns = {name: values[:, None] for name, values in term.columns.items()}
        total = total + term.function(p, columns)
    return total


def _by_scipy(means, covariance, low, high):
    exact = low == high
    hidden = low < high
    total = 0.0
    if exact.any():
        of_exact = covariance[np.ix_(exact, exact)]
        total = stats.multivariate_normal(means[exact], of_exact).logpdf(low[exact])
        slopes = covariance[:, exact] @ np.linalg.inv(of_exact)
        means = means + slopes @ (low - means)[exact]
        covariance = covariance - slopes @ covariance[exact]
    if hidden.any():
        law = stats.multivariate_normal(means[hidden], covariance[np.ix_(hidden, hidden)], seed=0)
        total += np.log(law.cdf(high[hidden], lower_limit=low[hidden]))
    return total


def _random_normal(seed, size):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size + 1))
    return rng.normal(0, 0.4, size), root @ root.T / size + 0.2 * np.eye(size)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(list(SHOWN)[:-1]), min_size=1, max_size=3),
    st.sampled_from(["exact", "below", "above", "bracket"]),
    st.integers(0, 100),
)
def test_a_row_has_scipys_density_and_probability(first, last, seed):
    low, high = np.array([SHOWN[kind] for kind in (*first, last)]).T
    means, covariance = _random_normal(seed, len(low))
    ours = _log_likelihood(_joint(low[:, None], high[:, None]), _predictors(means, covariance))
    assert ours.item() == pytest.approx(_by_scipy(means, covariance, low, high), abs=1e-3)


def test_a_box_far_in_the_tails_keeps_its_precision():
    covariance = np.array([[1, -0.6], [-0.6, 1]])
    joint = _joint(np.array([[5.0], [4.0]]), np.full((2, 1), np.inf))
    mass, _ = integrate.quad(
        lambda x: stats.norm.pdf(x) * stats.norm.sf(4, -0.6 * x, 0.8), 5, 12, epsabs=0
    )
    ours = _log_likelihood(joint, _predictors([0, 0], covariance))
    assert ours.item() == pytest.approx(np.log(mass), rel=1e-9)


@pytest.mark.parametrize("rho", [0.69, 0.87, 0.95])
def test_four_ranges_equal_an_integral_over_their_common_factor(rho):
    high = np.array([1, -0.5, 0, 0.3])

    def integrand(z):
        return stats.norm.pdf(z) * stats.norm.cdf(high, rho**0.5 * z, (1 - rho) ** 0.5).prod()

    joint = _joint(np.full((4, 1), -np.inf), high[:, None])
    ours = _log_likelihood(joint, _predictors(np.zeros(4), rho + (1 - rho) * np.eye(4)))
    assert ours.item() == pytest.approx(np.log(integrate.quad(integrand, -9, 9)[0]), abs=2e-5)


@pytest.mark.parametrize("shift", [0, 7])
def test_three_ranges_have_the_right_derivatives(shift):
    low, high = np.array([SHOWN[kind] for kind in ("below", "exact", "above", "bracket")]).T
    joint = _joint(low[:, None], high[:, None])
    means, covariance = _random_normal(1, 4)
    p = _predictors(means + shift, covariance)

    def at(p, order):
        return _log_likelihood(joint, {key: ad.seed(key, x, order) for key, x in p.items()})

    here = at(p, 2)
    for key in p:
        up, down = (at(p | {key: p[key] + step}, 1) for step in (1e-5, -1e-5))
        assert here.grad[key] == pytest.approx((up.value - down.value) / 2e-5, rel=1e-4, abs=1e-6)
        for other, curvature in ad.partial(here, key).grad.items():
            difference = (up.grad[other] - down.grad[other]) / 2e-5
            assert curvature == pytest.approx(difference, rel=1e-3, abs=1e-5)


@pytest.mark.stochastic
@pytest.mark.parametrize("rho", [-0.7, 0.995])
def test_real_values_are_drawn_as_by_rejection(rho):
    rng = np.random.default_rng(1)
    covariance = np.array([[1, rho], [rho, 1]])
    joint = _joint(np.array([[-1.0], [-np.inf]]), np.array([[np.inf], [0.5]]))
    ours = joint.draw_latent(_predictors([0, 0], covariance, draws=4000), rng)
    free = rng.multivariate_normal([0, 0], covariance, 20_000)
    kept = free[(free[:, 0] > -1) & (free[:, 1] < 0.5)]
    for weights in ([1, 0], [0, 1], [1, -1]):
        mixed = weights[0] * ours["0"][0] + weights[1] * ours["1"][0]
        assert stats.ks_2samp(mixed, kept @ weights).pvalue > 1e-4


def test_it_agrees_with_the_likelihood_of_longer_vectors():
    means, covariance = _random_normal(3, 3)
    wide = np.maximum(np.random.default_rng(0).multivariate_normal(means, covariance, 60), -0.3)
    long = pd.DataFrame(wide).reset_index().melt("index", var_name="visit", value_name="y")
    long = long.astype({"visit": str}).rename(columns={"index": "id"})
    fit = bt.Tobit("y ~ 0 + visit + us(visit | id)", long, lower=-0.3).mle()
    estimates = fit.summary()["estimate"]
    sds = estimates.filter(like="sigma").to_numpy()
    correlations = np.eye(3)
    correlations[np.triu_indices(3, 1)] = estimates.filter(like="cor[")
    p = _predictors(estimates.iloc[:3], correlations * np.outer(sds, sds))
    low = np.where(wide == -0.3, -np.inf, wide)
    rows = (_joint(low[i, :, None], wide[i, :, None]) for i in range(len(wide)))
    assert sum(_log_likelihood(row, p) for row in rows).item() == pytest.approx(
        fit.loglik, abs=0.01
    )
