"""Selection likelihoods against direct integration, and their hard posteriors."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayestobit as bt
from bayestobit.estimation.mle import uncorrected_modes
from bayestobit.numerics.newton import maximise
from tests import monte_carlo as mc
from tests import zoo


def estimates(name):
    return zoo.mle(name).summary().estimate


def outcome_mean(b, data, prefix=""):
    kinds = sum(b.get(f"{prefix}kind[T.{k}]", 0) * (data.kind == k) for k in "bc")
    return b[prefix + "Intercept"] + b[prefix + "x"] * data.x + kinds


def selection_index(b, data):
    return b["selection:Intercept"] + b["selection:x"] * data.x + b["selection:z"] * data.z


def joint(sd_selection, sd, rho):
    cross = rho * sd * sd_selection
    return stats.multivariate_normal(cov=[[sd_selection**2, cross], [cross, sd**2]])


def test_type_3_likelihood():
    data, b = zoo.simulate(), estimates("type_3")
    index, chosen = selection_index(b, data), data.hours > 0
    errors = np.column_stack([data.hours - index, data.wage - outcome_mean(b, data)])[chosen]
    total = data.w[chosen] @ joint(b["selection:sigma"], b.sigma, b.rho).logpdf(errors)
    total += data.w[~chosen] @ stats.norm.logcdf(0, index[~chosen], b["selection:sigma"])
    assert zoo.mle("type_3").loglik == pytest.approx(total, abs=1e-8)


def test_type_4_likelihood():
    data, b = zoo.simulate(), estimates("type_4")
    index, chosen = selection_index(b, data), data.hours > 0
    errors = np.column_stack([data.hours - index, data.either - outcome_mean(b, data, "regime1:")])
    total = joint(b["selection:sigma"], b.sigma1, b.rho1).logpdf(errors[chosen]).sum()
    density = joint(b["selection:sigma"], b.sigma0, b.rho0).pdf
    for top, e in zip(
        -index[~chosen], (data.either - outcome_mean(b, data, "regime0:"))[~chosen], strict=True
    ):
        total += np.log(integrate.quad(lambda u, e=e: density([u, e]), -12, top)[0])
    assert zoo.mle("type_4").loglik == pytest.approx(total, abs=1e-6)


def test_panel_heckman_likelihood():
    data, b, total = zoo.simulate(), estimates("panel_heckman"), 0.0
    axis = np.linspace(-6, 6, 161)
    grid = np.stack(np.meshgrid(axis * b["selection:sigma_group"], axis * b.sigma_group), axis=-1)
    prior = joint(b["selection:sigma_group"], b.sigma_group, b.rho_group).pdf(grid)
    data = data.assign(
        index=selection_index(b, data), residual=data.grouped_wage - outcome_mean(b, data)
    )
    for _, group in data.groupby("id"):
        density = prior / prior.sum()
        for chosen, index, residual in group[["grouped_s", "index", "residual"]].to_numpy():
            e, shifted = (residual - grid[..., 1]) / b.sigma, index + grid[..., 0]
            passes = stats.norm.cdf((shifted + b.rho * e) / np.sqrt(1 - b.rho**2))
            density = density * (
                stats.norm.pdf(e) / b.sigma * passes if chosen else stats.norm.cdf(-shifted)
            )
        total += np.log(density.sum())
    assert zoo.mle("panel_heckman").loglik == pytest.approx(total, abs=1e-5)


SELECTION = {"selection:Intercept": 0.3, "selection:x": 0.5, "selection:z": 1}


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("type_3", {"selection:sigma": 1, "x": 0.8, "sigma": 1, "rho": 0.5}),
        (
            "type_4",
            {"regime1:Intercept": 1.4, "regime0:x": 0.5, "rho1": 0.5, "rho0": -0.3 / 1.09**0.5},
        ),
        (
            "panel_heckman",
            {
                "x": 0.8,
                "selection:sigma_group": 0.7,
                "sigma_group": 0.65**0.5,
                "rho_group": 0.4 / 0.65**0.5,
            },
        ),
    ],
)
def test_known_parameters_are_recovered(name, truth):
    table = zoo.build(name, zoo.simulate(2400, seed=1), weights=None).mle().summary()
    for parameter, value in (SELECTION | truth).items():
        assert abs(table.estimate[parameter] - value) < 3.5 * table.std_error[parameter]
        assert table.std_error[parameter] < 0.13


def weak_heckman(seed, exclusion):
    x, z, u, e = np.random.default_rng(seed).standard_normal((4, 200))
    data = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "s": 0.3 + 0.6 * x + exclusion * z + u > 0,
            "y": 1 + x + 0.5 * u + 0.87 * e,
        }
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bt.IdentificationWarning)
        return bt.Heckman("y ~ x", data, "s ~ x + z" if exclusion else "s ~ x")


@pytest.mark.parametrize(("seed", "exclusion"), [(0, 0), (1, 0.2)])
@pytest.mark.stochastic
@pytest.mark.slow
def test_weakly_identified_rho_agrees_with_nuts(seed, exclusion):
    model = weak_heckman(seed, exclusion)
    fast, nuts = model.fit(draws=5000, seed=1), model.fit(draws=5000, seed=1, engine="nuts")
    assert fast.engine == "fast"
    ours, theirs = (fit.parameters().draws.sel(parameter="rho").values for fit in (fast, nuts))
    probs = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    cuts = np.quantile([ours, theirs], probs)
    mc.assert_agree(*(mc.share(rho[..., None] < cuts, probs) for rho in (ours, theirs)))


def test_the_highest_of_several_modes_is_found():
    for seed in range(12):
        family = weak_heckman(seed, 0).family
        best, layout = uncorrected_modes(family).modes[0].value, family.layout
        for link in np.linspace(-2, 2, 7):
            start = np.append(layout.start[:-1], link)
            assert (
                maximise(family.likelihood.derivatives, start, bounds=layout.bounds).value
                < best + 1e-6
            )
