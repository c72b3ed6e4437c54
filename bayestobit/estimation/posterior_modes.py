"""The modes of a posterior, and whether it has a finite mass."""

import numpy as np

from bayestobit.blocks.predictors import Predictor
from bayestobit.estimation.objective import Penalty, is_finite, log_mass
from bayestobit.estimation.ridges import HOPELESS
from bayestobit.estimation.search import Landscape, Search
from bayestobit.families.family import Family
from bayestobit.families.identification import require_identified
from bayestobit.families.responses import Response
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Optimum, Peak, inverse_root
from bayestobit.priors.conflict import opposed_at
from bayestobit.priors.joint import JointPrior

# Posterior SDs below which no long tail is sought. Lower values cost more profiles.
_SURE_LOG_SCALE = 0.12
_SURE_ROW = 0.3  # of a row's location, in units of sigma
_SURE_TRUNCATED = 0.03  # of a truncated equation's intercept, in units of the outcome's spread
_FAR_BEYOND = 5.0  # the distance of a start from the outcome's mean, in units of its spread
_VANISHED = 28.0  # a log scale this far below the outcome's is rounding error


def require_proper(family: Family, prior: JointPrior) -> None:
    """Refuse flat priors where the posterior would have no finite mass."""
    family.require_proper(prior.flat)
    if not prior.flat[0]:
        return
    for grouping, block in family.blocks.by_grouping.items():
        first_sd = family.layout.positions(block.hyperparameters)[0]
        if block.level_count <= 2 and prior.flat[first_sd]:
            name = family.layout.names[first_sd]
            raise _improper(f"{grouping.name!r} has only two levels, which do not bound {name}")
    require_identified(family, "flat priors")
    for key, response in family.responses.items():
        names = family.layout.predictors[key].names
        uncensored = response.observed.bounded
        if response.scale and family.sample.weights @ uncensored <= len(names):
            raise _improper(
                f"{uncensored.sum()} uncensored rows are too few for {', '.join(names)}"
            )


def _improper(cause: str) -> ValueError:
    return ValueError(
        f"With flat priors the posterior is improper: {cause}. Use the default priors."
    )


class InOlsenCoordinates:
    """The prior as a density in the coordinates of Olsen (1978), in which modes are sought."""

    def __init__(self, family: Family, prior: JointPrior):
        self._prior = prior
        self._tilt: Array = family.olsen.tilt(family.layout.size)
        self.feasible = prior.feasible

    def derivatives(self, point: Array) -> Derivatives:
        value, gradient, hessian = self._prior.derivatives(point)
        return value + float(self._tilt @ point), gradient + self._tilt, hessian

    def log_density(self, points: Array) -> Array:
        return self._prior.log_density(points) + points @ self._tilt


def searched(family: Family, penalty: Penalty) -> Search:
    """The search of a posterior, after the same starts as that of a likelihood."""
    search = Search(family, family.layout.start, penalty, tolerance=1e-4)
    search.restart()
    search.scan_correlations()
    return search


@np.errstate(all="ignore")  # far starts may overflow, and then lead nowhere
def posterior_modes(family: Family, prior: JointPrior) -> Landscape:
    """The modes of the posterior density in Olsen's coordinates, the heaviest first."""
    search = searched(family, InOlsenCoordinates(family, prior))
    if np.isfinite(search.best.curvature).all():
        _restart_at_conflicting_priors(search, prior)
        _restart_beyond_the_limits(search, prior)
    if np.isfinite(search.best.curvature).all():
        _scan_tails(search, prior)
    _require_a_mode(search, prior)
    landscape = search.landscape()
    landscape.modes.sort(key=lambda mode: -peak_at(family, mode).log_mass)
    return landscape


def _restart_at_conflicting_priors(search: Search, prior: JointPrior) -> None:
    """Restart where the data point, and at the median of each prior that conflicts with them.

    At such a median a large sigma can explain the misfit, which makes a second mode.
    """
    family = search.family
    layout = family.layout
    mode = search.best
    medians = opposed_at(prior, mode.point)
    if not medians:
        return
    default_prior = JointPrior(layout, None, prior.defaults)
    for default_mode in searched(family, InOlsenCoordinates(family, default_prior)).modes[:3]:
        search.add(default_mode.point)

    moves = [medians]
    if 1 < len(medians) <= 6:
        moves += [{i: median} for i, median in medians.items()]
    root = inverse_root(mode.curvature)
    for move in moves:
        # The nearest point, in posterior SDs, at which these parameters are at their medians.
        to_theta = layout.to_theta[list(move)]
        gaps = np.array(list(move.values())) - to_theta @ mode.point
        start = mode.point + root @ np.linalg.lstsq(to_theta @ root, gaps)[0]
        hold = np.zeros(layout.size, dtype=bool)
        for i in move:
            hold[layout.slices[prior.choices[i].predictor.key]] = True
        search.add(search.objective.climb(start, 0.1, steps=20, hold=hold).point)


def _restart_beyond_the_limits(search: Search, prior: JointPrior) -> None:
    """Far from its centre, a truncated t is a Pareto law, whatever sigma is.

    So a prior that holds sigma too small makes a mode there, which the likelihood's restarts miss.
    """
    layout = search.family.layout
    latent = search.family.latent
    is_truncated_t = latent and latent.is_truncated and latent.errors == "t"
    if not (is_truncated_t and any(choice.by_user for choice in prior.choices)):
        return
    location = layout.predictors["location"]
    if not location.names:
        return
    at = layout.slices["location"]
    for side in (-1, 1):
        start = search.best.point.copy()
        start[at] = 0
        start[at.start] = location.start[0] + side * _FAR_BEYOND * location.unit
        search.add(start)


def _scan_tails(search: Search, prior: JointPrior) -> None:
    """Profile what may have a long tail, and refuse a flat prior on a tail that never ends."""
    family = search.family
    # The curvature tells nothing of the mass where a climb has not converged.
    origin = max(search.modes, key=lambda mode: (mode.converged, peak_at(family, mode).log_mass))
    for index in search.scan_tails(origin, loose_parameters(family, prior, origin)):
        if prior.flat[index]:
            raise _improper(f"it does not fall off along {family.layout.names[index]}")


def _require_a_mode(search: Search, prior: JointPrior) -> None:
    """Refuse a posterior in which a scale falls to zero, or no climb ends."""
    layout = search.family.layout
    best = search.best
    for predictor, at in layout:
        excess = predictor.sigma_excess(best.point[at.start])
        if predictor.role == "dispersion" and excess < -_VANISHED:
            raise ValueError(
                f"{predictor.as_sigma_vanishes}: the terms, with the groups if there are any, "
                "fit the outcome exactly. Remove the term that restates it."
            )
    # A mode far below the spike that least squares leads to cannot stand for the posterior.
    first = search.modes[0]
    dominant = first if first.value > best.value + HOPELESS else best
    if "scale" in layout.designs and not np.isfinite(dominant.curvature).all():
        raise ValueError(
            "sigma falls to zero in a row that is then fitted exactly, as when a column of scale= "
            "has an outlying value. Take its logarithm, or remove it."
        )
    if prior.flat.all() and not best.converged:
        raise _improper("it has no mode")


def is_log_concave(family: Family, prior: JointPrior) -> bool:
    """Whether the posterior is so in Olsen's coordinates, and then has one mode and short tails."""
    layout = family.layout
    constants = {at.start for p, at in layout if p.role != "location"}
    olsen_scales = {e.log_scale for e in family.olsen.equations if e.power == 1}
    return (
        constants <= olsen_scales
        and "scale" not in layout.designs
        and not family.censored_predictors
        and not any(choice.by_user for choice in prior.choices)
        and not any(response.is_truncated for response in family.responses.values())
    )


def loose_parameters(family: Family, prior: JointPrior, mode: Optimum) -> list[int]:
    """The parameters, mostly scales, that the data leave open enough for a long tail."""
    if is_log_concave(family, prior):
        return []
    root = inverse_root(mode.curvature)
    loose: list[int] = []
    for predictor, at in family.layout:
        response = family.responses.get(predictor.key)
        if response is not None:
            loose += _loose_coefficients(family, response, mode, root)
        elif predictor.role not in ("rho", "location"):
            rows, sd_by_row = _sd_by_row(family, predictor, root[at])
            if sd_by_row.max() > _SURE_LOG_SCALE * rows.shape[1] ** 0.5:
                sd = np.linalg.norm(root[at], axis=1)
                loose += (at.start + np.argsort(-sd)[:4]).tolist()
    return list(dict.fromkeys(loose))


def _loose_coefficients(
    family: Family, response: Response, mode: Optimum, root: Array
) -> list[int]:
    """Those of a location, which has long tails only under truncation or t errors."""
    layout = family.layout
    if not response.is_truncated and "nu" not in layout.slices:
        return []
    predictor = layout.predictors[response.names.key]
    at = layout.slices[predictor.key]
    sd = np.linalg.norm(root[at], axis=1)
    loose = []
    # Far beyond its limit, a truncated law looks the same wherever it is centred.
    if response.is_truncated and sd[0] > _SURE_TRUNCATED * predictor.spread:
        loose.append(at.start)

    # A row that fits itself may as well be an outlier. Take the coefficient that moves it most.
    rows, sd_by_row = _sd_by_row(family, predictor, root[at])
    assert response.scale
    log_scale = mode.point[layout.slices[response.scale.key].start]
    sigma = np.exp(response.scale.log_sigma(log_scale))
    uncertain = [i for i in np.argsort(-sd_by_row)[:200] if sd_by_row[i] > _SURE_ROW * sigma]
    movers = np.abs(rows[uncertain] @ root[at] @ root[at].T / sd).argmax(axis=1)
    # Under truncation each rare dummy has a tail of its own, so one must not crowd out the rest.
    if not response.is_truncated:
        movers = movers[:3]
    distinct = list(dict.fromkeys((at.start + movers).tolist()))
    return loose + distinct[:8]


def _sd_by_row(family: Family, predictor: Predictor, root: Array) -> tuple[Array, Array]:
    """A predictor's orthonormal rows, and its SD in each. `root` is of its parameters alone."""
    rows = predictor.orthonormal(np.arange(len(family.sample) if predictor.design else 1))
    square_root = np.linalg.qr(root.T, "r").T
    return rows, np.linalg.norm(rows @ square_root, axis=1)


@np.errstate(all="ignore")  # a climb may have ended where the curvature overflows
def peak_at(family: Family, optimum: Optimum, root: Array | None = None) -> Peak:
    """The normal approximation at an optimum; by default its covariance is that of the optimum."""
    if not is_finite(optimum):
        return Peak(optimum.point, np.eye(len(optimum.point)), -np.inf)
    if root is None:
        root = inverse_root(optimum.curvature)
    return Peak(optimum.point, root, log_mass(family, optimum, root))
