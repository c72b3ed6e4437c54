"""A model's posterior, set up for the independence sampler."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayestobit.estimation.posterior_modes import is_log_concave
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.interpolated import Interpolated
from bayestobit.likelihood.subsampled import can_subsample, normal_draws, subsamples
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.independence.adjusted import sample_adjusted
from bayestobit.sampling.independence.axes import turned_axes
from bayestobit.sampling.independence.group_rules import (
    MOST_ERROR,
    GroupRules,
    TooFine,
    accurate_for_sampling,
)
from bayestobit.sampling.independence.peaks import (
    covering_peaks,
    has_rival_mode,
    heavy_modes,
    misplaced_mass,
)
from bayestobit.sampling.independence.sampler import Correction, Draws, LogDensity, Sampler
from bayestobit.sampling.run import Method, Request, Run
from bayestobit.sampling.target import Target

_SYMMETRIC_FROM = 300  # rows or groups for each parameter; then the mean is close to the mode


def sample_independently(target: Target, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    draws = sample_adjusted(target, request) if target.design else _sample(target, request)
    if draws is None:
        return None
    layout = target.family.layout
    natural = layout.natural(layout.theta(draws.points))
    method = Method.fast("an independence Metropolis-Hastings", draws.details)
    return Run(natural, method, moved=draws.accepted)


def _sample(target: Target, request: Request) -> Draws | None:
    family = target.family
    if not np.isfinite(target.landscape.modes[0].curvature).all():
        return None
    peaks = covering_peaks(target, request.rng)
    run = partial(_run, target, request, peaks)
    likelihood = target.landscape.likelihood
    may_subsample = not request.exact and len(peaks) == 1 and family.is_generative
    if family.is_multilevel:  # all groups at every draw would cost more than sampling their effects
        return _run_on_subsample(target, likelihood, peaks[0], run) if may_subsample else None
    if may_subsample and can_subsample(likelihood):
        likelihood = accurate_for_sampling(likelihood, peaks[0].point, normal_draws(peaks[0]))
        draws = _run_on_subsample(target, likelihood, peaks[0], run)
        if draws:
            return draws
    if not family.groupings:
        return run(likelihood.total)
    rules = GroupRules(family, heavy_modes(target), request.rng)
    try:
        return run(rules.total, rules.correction)
    except TooFine:
        return None


def _has_short_tails(target: Target) -> bool:
    """Slopes are integrated out only after a search has found one mode and no loose parameter."""
    return target.family.is_multilevel or is_log_concave(target.family, target.prior)


def _run(
    target: Target,
    request: Request,
    peaks: list[Peak],
    log_likelihood: LogDensity,
    correction: Correction | None = None,
) -> Draws | None:
    family = target.family
    prior = target.prior
    sampler = Sampler(
        log_density=lambda points: log_likelihood(points) + prior.log_density(points),
        peaks=peaks,
        coordinates=family.olsen,
        turn=partial(turned_axes, family, prior, peaks[0].point),
        reported=family.layout.to_theta,
        rng=request.rng,
        correction=correction,
        may_temper=family.layout.size <= len(family.sample),
        has_rival_mode=has_rival_mode(target),
    )
    skewed = len(target.landscape.likelihood.weights) < _SYMMETRIC_FROM * family.layout.size
    may_hide_mass = not _has_short_tails(target)
    return sampler.run(request.chains, request.draws, skewed, may_hide_mass)


def _run_on_subsample(
    target: Target,
    likelihood: MarginalLikelihood,
    mode: Peak,
    run: Callable[..., Draws | None],
) -> Draws | None:
    """With the smallest subsample that is as good as all rows at its own draws, if one is."""
    is_concave = _has_short_tails(target)
    has_slopes = target.family.is_multilevel
    for subsample in subsamples(likelihood, mode, is_concave, normal_draws(mode), has_slopes):
        if has_slopes:
            interpolated = Interpolated(likelihood, mode, subsample.total)
            draws = run(interpolated.total, interpolated.correction)
        else:
            draws = run(subsample.total)
        if draws is None:
            return None
        points = draws.all_points
        # The check of slopes covers their rules too, since the quadratic rests on finer ones.
        exact = likelihood if has_slopes else accurate_for_sampling(likelihood, mode.point, points)
        if exact.error <= MOST_ERROR and replace(subsample, exact=exact).holds_at(points):
            return draws._replace(details=f"{draws.details}; {subsample}")
    return None


def misweighed_modes(target: Target, points: Array, rng: np.random.Generator) -> str | None:
    """What is wrong, if a Markov chain's `points` do not give the modes their mass."""
    misplaced = misplaced_mass(target, points, rng)
    if misplaced is None:
        return None
    name = target.family.layout.names[misplaced.argmax()]
    return (
        "The posterior has several modes, and NUTS could not weigh them: "
        f"about {misplaced.max():.0%} of the mass of {name} is misplaced. "
        "Use the default engine, with priors that it knows."
    )
