"""Where the posterior lies under narrow priors that have heavy tails.

If the data point away from such a prior's spike, the posterior has a mode at the spike and another
at the data's value, and a search that finds one never sees the other.

Each such prior is roughly a scale mixture of normals. A Gibbs sampler draws the scales with the
coefficients integrated out of the normal approximation, and so passes freely between the modes.
"""

from collections import Counter

import numpy as np

from bayestobit.estimation.posterior_modes import InOlsenCoordinates, searched
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, Peak, inverse_root
from bayestobit.priors.joint import JointPrior
from bayestobit.priors.prior import Prior

_WARM_UP = 10
_SWEEPS = 120
_SCALES = 3.0 ** np.arange(-14, 5)  # in units of the coefficient's SD under wide priors
_CORE_SHARE = 0.3  # of a prior's mass: the finest scales, which are merged into one


def heavy_tailed(prior: JointPrior) -> dict[int, Prior]:
    """The coefficients that have such a prior, by position."""
    return {
        i: choice.prior
        for i, choice in enumerate(prior.choices)
        if choice.prior and choice.prior.spike is not None and choice.predictor.design
    }


def narrow_prior_peaks(family: Family, prior: JointPrior, rng: np.random.Generator) -> list[Peak]:
    """The normal posterior under each set of scales that was drawn. Its mass is how often."""
    priors = heavy_tailed(prior)
    while priors:
        wide_prior = InOlsenCoordinates(family, prior.with_defaults_at(priors))
        wide_mode = searched(family, wide_prior).best
        theta = family.layout.theta(wide_mode.point)
        # Where the data point beyond a prior's support, there is no second mode.
        possible = {i: p for i, p in priors.items() if theta[i] > p.support[0]}
        if possible == priors:
            return _peaks(priors, family.layout.to_theta, wide_mode, rng)
        priors = possible
    return []


def _peaks(
    priors: dict[int, Prior], to_theta: Array, wide_mode: Optimum, rng: np.random.Generator
) -> list[Peak]:
    """`wide_mode` is that of the posterior without these `priors`."""
    root = inverse_root(wide_mode.curvature)
    to_coefficients = to_theta[list(priors)]
    sds = np.linalg.norm(to_coefficients @ root, axis=1)
    centres = np.array([prior.spike for prior in priors.values()])
    log_shares = np.array(list(map(_log_scale_shares, priors.values(), centres, sds)))
    if np.isinf(log_shares[:, _SCALES < 1]).all():
        return []  # no prior is narrower than the likelihood, so there is one mode
    # In its SDs, a coefficient lies at its gap from the spike, plus loadings on standard normals.
    loadings = to_coefficients @ root / sds[:, None]
    gaps = (to_coefficients @ wide_mode.point - centres) / sds
    peaks = []
    for variances, count in _drawn_variances(loadings, gaps, log_shares, rng).items():
        spread = inverse_root(np.eye(len(root)) + loadings.T / variances @ loadings)
        mean = -spread @ (gaps / variances @ loadings @ spread)
        peaks.append(Peak(wide_mode.point + root @ mean, root @ spread, np.log(count)))
    return peaks


def _log_scale_shares(prior: Prior, centre: float, sd: float) -> Array:
    """The prior as a mixture of normals at its centre: the log share of each of the `_SCALES`."""
    with np.errstate(all="ignore"):
        log_shares = prior.log_pdf(centre + sd * _SCALES) + np.log(_SCALES)
    shares = np.exp(log_shares - log_shares.max())
    core = np.searchsorted(shares.cumsum(), _CORE_SHARE * shares.sum())
    log_shares[core] = np.logaddexp.reduce(log_shares[: core + 1])
    log_shares[:core] = -np.inf
    return log_shares


def _drawn_variances(
    loadings: Array, gaps: Array, log_shares: Array, rng: np.random.Generator
) -> Counter[tuple[float, ...]]:
    """How often the Gibbs sampler drew each set of prior variances."""
    variances = np.full(len(gaps), _SCALES[-1] ** 2)
    visits: Counter[tuple[float, ...]] = Counter()
    for sweep in range(_WARM_UP + _SWEEPS):
        precision = np.linalg.inv(loadings @ loadings.T + np.diag(variances))  # of the gaps
        for j, log_share in enumerate(log_shares):
            # This gap's residual and variance given the others, under each scale.
            diagonal = precision[j, j]
            residual = precision[j] @ gaps / diagonal
            variance = max(1 / diagonal - variances[j], 1e-12) + _SCALES**2
            log_odds = log_share - (np.log(variance) + residual**2 / variance) / 2
            drawn = _SCALES[np.argmax(log_odds + rng.gumbel(size=len(log_odds)))] ** 2
            change = drawn - variances[j]
            variances[j] = drawn
            # The Sherman-Morrison update.
            precision -= np.outer(precision[j], precision[j]) * change / (1 + change * diagonal)
        visits[tuple(variances)] += 1 if sweep >= _WARM_UP else 0
    return +visits  # without those of the warm-up alone
