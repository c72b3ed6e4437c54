"""Where the posterior lies under narrow priors that have heavy tails.

Such a prior is a spike on a plain. If the data point elsewhere, the posterior has a mode at the
spike and another at the data's value, and a search that finds one never sees the other.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, Peak, inverse_root
from bayestobit.priors.joint import JointPrior
from bayestobit.priors.prior import Prior

_SWEEPS = 120
_SCALES = 3.0 ** np.arange(-14, 5)  # in units of the coefficient's SD under wide priors


def heavy_tailed(prior: JointPrior) -> dict[int, Prior]:
    """The coefficients that have such a prior, by position."""
    return {
        i: choice.prior
        for i, choice in enumerate(prior.choices)
        if choice.prior and choice.prior.spike is not None and choice.predictor.design
    }


def _scale_masses(prior: Prior, centre: float, sd: float) -> Array:
    """The prior as a mixture of normals at its centre: the log share of each of the `_SCALES`."""
    with np.errstate(all="ignore"):
        log_mass = prior.log_pdf(centre + sd * _SCALES) + np.log(_SCALES)
    mass = np.exp(log_mass - log_mass.max())
    core = np.searchsorted(mass.cumsum(), 0.3 * mass.sum())  # finer scales add nothing to this one
    log_mass[core] = np.logaddexp.reduce(log_mass[: core + 1])
    log_mass[:core] = -np.inf
    return log_mass


def narrow_prior_peaks(
    priors: dict[int, Prior], to_theta: Array, wide: Optimum, rng: np.random.Generator
) -> Iterator[Peak]:
    """Normal pieces of the posterior, given its mode `wide` without these priors.

    A Gibbs sampler draws each prior's scale with the coefficients integrated out of the normal
    approximation, and so passes freely between the modes.
    """
    root, rows = inverse_root(wide.curvature), to_theta[list(priors)]
    sd = np.linalg.norm(rows @ root, axis=1)
    centres = np.array([p.spike for p in priors.values()])
    log_masses = np.array(list(map(_scale_masses, priors.values(), centres, sd)))
    if np.isinf(log_masses[:, _SCALES < 1]).all():
        return  # no prior is narrower than the likelihood, so there is one mode
    loads, gaps = rows @ root / sd[:, None], (rows @ wide.point - centres) / sd
    variances, visits = np.full(len(sd), _SCALES[-1] ** 2), Counter[tuple[float, ...]]()
    for sweep in range(-10, _SWEEPS):
        precision = np.linalg.inv(loads @ loads.T + np.diag(variances))
        for j, log_mass in enumerate(log_masses):
            own = precision[j, j]
            gap, total = precision[j] @ gaps / own, max(1 / own - variances[j], 1e-12) + _SCALES**2
            odds = log_mass - (np.log(total) + gap**2 / total) / 2
            drawn = _SCALES[np.argmax(odds + rng.gumbel(size=len(odds)))] ** 2
            change, variances[j] = drawn - variances[j], drawn
            precision -= np.outer(precision[j], precision[j]) * change / (1 + change * own)
        visits[tuple(variances)] += sweep >= 0
    for chosen, count in (+visits).items():
        given = inverse_root(np.eye(len(root)) + loads.T / chosen @ loads)
        mean = -given @ (gaps / chosen @ loads @ given)
        yield Peak(wide.point + root @ mean, root @ given, np.log(count))
