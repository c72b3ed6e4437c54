"""Nested factors with few detects, where Laplace's method is far off, against nested grids."""

import numpy as np
import pandas as pd
from scipy import special, stats

import bayestobit as bt
from bayestobit.estimation.mle import uncorrected_modes
from bayestobit.numerics.differences import by_central_differences

CLINICS = 4
PATIENTS = 60  # in each clinic, with two visits each
GRID, STEP = np.linspace(-6.5, 6.5, 53, retstep=True)
LOG_WEIGHTS = np.log(STEP) + stats.norm.logpdf(GRID)


def outcomes():
    rng = np.random.default_rng(0)
    latent = -4 + np.array([1.2, -0.9, -0.6, 0.3])[:, None, None]
    latent = latent + 2.8 * rng.normal(size=(CLINICS, PATIENTS, 1))
    return (latent + 1.5 * rng.normal(size=(CLINICS, PATIENTS, 2))).clip(0)


def nested_integral(y, intercept, sigma, patient_sd, clinic_sd):
    location = intercept + np.add.outer(clinic_sd * GRID, patient_sd * GRID)
    censored = special.ndtr(-location / sigma)

    def row(value):
        if not value:
            return censored
        return np.exp(-(((value - location) / sigma) ** 2) / 2) / (sigma * np.sqrt(2 * np.pi))

    total = 0.0
    for clinic in y:
        patients = np.array([row(first) * row(second) for first, second in clinic])
        total += special.logsumexp(np.log(patients @ np.exp(LOG_WEIGHTS)).sum(axis=0) + LOG_WEIGHTS)
    return total


def test_the_maximum_and_its_curvature_are_those_of_the_integral():
    y = outcomes()
    rows = np.arange(y.size)
    data = pd.DataFrame({"y": y.ravel(), "patient": rows // 2, "clinic": rows // (2 * PATIENTS)})
    model = bt.Tobit("y ~ 1 + (1 | patient) + (1 | clinic)", data, lower=0)
    result = model.mle()
    summary = result.summary().iloc[:4]
    value, gradient, hessian = by_central_differences(
        lambda points: np.array([nested_integral(y, *point) for point in points]),
        summary.estimate.to_numpy(),
        2e-3 * np.eye(4),
    )
    covariance = np.linalg.inv(-hessian)
    assert gradient @ covariance @ gradient < 0.05**2  # Newton's step, in standard errors
    np.testing.assert_allclose(summary.std_error, np.sqrt(np.diag(covariance)), rtol=0.05)
    assert abs(result.fit.loglik - value) < 0.04  # four Monte Carlo errors
    assert uncorrected_modes(model.family).modes[0].value > value + 10
