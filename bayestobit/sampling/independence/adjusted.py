"""A posterior with the sandwich-adjusted likelihood (Ribatet, Cooley and Davison, 2012).

The likelihood is adjusted, and the prior is kept.
"""

from functools import partial

import numpy as np

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.jackknife import jackknife_spread
from bayestobit.estimation.nuisance import (
    nested_directions,
    shift_of_constants,
    split,
    spread_within_clusters,
)
from bayestobit.estimation.posterior_modes import posterior_modes, searched
from bayestobit.estimation.search import Landscape
from bayestobit.families.family import Family
from bayestobit.likelihood.adjusted import Adjusted
from bayestobit.likelihood.interpolated import Interpolated
from bayestobit.likelihood.pieces import add_up
from bayestobit.likelihood.subsampled import can_subsample, normal_draws, subsamples
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Peak, inverse_root, maximise
from bayestobit.priors.conflict import opposed_at
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.independence.axes import turned_axes
from bayestobit.sampling.independence.radial import Radial
from bayestobit.sampling.independence.sampler import Correction, Draws, LogDensity, Sampler
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target

_TUNING_DRAWS = 400  # from the normal approximation, at which quadrature is made accurate


def adjusted_likelihood(family: Family, prior: JointPrior, design: SamplingDesign) -> Adjusted:
    """About the mode under the default priors, which is finite even if the MLE is not."""
    if family.blocks.tie_all_rows:
        raise ValueError(
            "A smooth ties all rows together, so it has no sandwich. Use bs(x, df=5) for it."
        )
    directions = nested_directions(family.layout, design)
    landscape = _default_modes(family, prior, has_nested=directions.size > 0)
    likelihood = landscape.likelihood
    centre = landscape.modes[0].point
    plain_root = inverse_root(landscape.modes[0].curvature)
    parts = split(plain_root, directions)
    shared = plain_root @ parts.shared
    nested = plain_root @ parts.nested
    between = jackknife_spread(design, likelihood, centre, shared)
    within = np.zeros((0, 0))
    if nested.size:
        scores = likelihood.scores(centre) @ nested
        within = spread_within_clusters(design, scores, likelihood.weights)

    _, _, hessian = likelihood.derivatives(centre)
    between = between + _share_of_prior(shared, hessian)
    within = within + _share_of_prior(nested, hessian)
    shift = shift_of_constants(design, likelihood, centre, shared, nested)

    if nested.size:
        centre = centre + _towards_the_mass(family, shared)
    peak = Peak(centre, np.hstack([shared, nested]), 0.0)
    if family.groupings or family.dependence:
        noise = np.random.default_rng(0).standard_normal((_TUNING_DRAWS, len(centre)))
        likelihood = likelihood.accurate_at(centre + noise @ peak.root.T)
    return Adjusted(likelihood, peak, between, within, design.df, shift)


@np.errstate(all="ignore")  # far starts may overflow, and then lead nowhere
def _default_modes(family: Family, prior: JointPrior, has_nested: bool) -> Landscape:
    """Nested dummies are not sampled through the likelihood, so their volume must not pull."""
    default_prior = JointPrior(family.layout, None, prior.defaults)
    if not has_nested:
        return posterior_modes(family, default_prior)
    return searched(family, default_prior).landscape()


def _towards_the_mass(family: Family, shared: Array) -> Array:
    """The step from the mode that the volume of the `shared` coefficients makes in sigma.

    A whole climb with that volume would run off where the data hardly bound sigma.
    """
    size, shared_count = shared.shape
    return shared @ (family.olsen.tilt(size) @ shared) * (shared_count / size)


def _share_of_prior(root: Array, hessian: Array) -> Array:
    """Of the curvature. Where only the prior bounds a parameter, there is nothing to adjust."""
    shares, directions = np.linalg.eigh(np.eye(root.shape[1]) + root.T @ hessian @ root)
    return directions * np.clip(shares, 0, 1) @ directions.T


def sample_adjusted(target: Target, request: Request) -> Draws | None:
    assert target.design
    family = target.family
    prior = target.prior
    adjusted = adjusted_likelihood(family, prior, target.design)
    peaks = _peaks(adjusted, prior)
    run = partial(_run, target, request, adjusted, peaks)
    likelihood = adjusted.likelihood
    mode = adjusted.peak
    if request.exact or len(peaks) > 1:
        return run(likelihood.total)
    if family.groupings or family.dependence:
        interpolated = Interpolated(likelihood, mode)
        draws = run(interpolated.total, interpolated.correction)
        if draws and interpolated.is_checked:
            return draws._replace(details=f"{draws.details}; {interpolated}")
        if draws or not interpolated.is_in_use:
            return draws
    elif can_subsample(likelihood):
        for subsample in subsamples(likelihood, mode, is_concave=False, draws=normal_draws(mode)):
            draws = run(subsample.total)
            if draws and subsample.holds_at(adjusted.unadjusted(draws.all_points)):
                return draws._replace(details=f"{draws.details}; {subsample}")
    return run(likelihood.total)


def _run(
    target: Target,
    request: Request,
    adjusted: Adjusted,
    peaks: list[Peak],
    log_likelihood: LogDensity,
    correction: Correction | None = None,
) -> Draws | None:
    """`log_likelihood` and its `correction` are functions of the unadjusted points."""
    family = target.family
    prior = target.prior

    def log_density(points: Array) -> Array:
        shared = log_likelihood(adjusted.unadjusted(points))
        return shared + adjusted.along_nested(points) + prior.log_density(points)

    def adjusted_correction(draws: Array) -> LogDensity | None:
        added = correction(adjusted.unadjusted(draws)) if correction else None
        if added is None:
            return None
        return lambda points: added(adjusted.unadjusted(points))

    sampler = Sampler(
        log_density=log_density,
        peaks=peaks,
        coordinates=Radial(*adjusted.shared_axes, adjusted.df),
        turn=partial(turned_axes, family, prior, peaks[0].point),
        reported=family.layout.to_theta,
        rng=request.rng,
        correction=adjusted_correction,
    )
    return sampler.run(request.chains, request.draws, skewed=False)


def _peaks(adjusted: Adjusted, prior: JointPrior) -> list[Peak]:
    """The mode, and the likelihood's centre too if a prior conflicts with it.

    Against a likelihood with t tails, such a prior makes a mode of its own.
    """

    def derivatives(point: Array) -> Derivatives:
        return add_up(iter([adjusted.near_centre(point), prior.derivatives(point)]))

    mode = maximise(derivatives, prior.feasible(adjusted.centre), tolerance=1e-4)
    peaks = [Peak(mode.point, inverse_root(mode.curvature), 0.0)]
    if opposed_at(prior, adjusted.centre):
        peaks.append(Peak(prior.feasible(adjusted.centre), adjusted.root, -1.0))
    return peaks
