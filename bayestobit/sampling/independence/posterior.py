"""A model's posterior, set up for the independence sampler."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayestobit.estimation.posterior_modes import is_log_concave, peak_at, searched
from bayestobit.estimation.search import Landscape, distance
from bayestobit.families.family import Family
from bayestobit.likelihood.subsampled import can_subsample, normal_draws, subsamples
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.independence.adjusted import sample_adjusted
from bayestobit.sampling.independence.axes import turned_axes
from bayestobit.sampling.independence.group_rules import (
    MOST_ERROR,
    GroupRules,
    TooFine,
    accurate_for_sampling,
)
from bayestobit.sampling.independence.mixture import Mixture, kish_size
from bayestobit.sampling.independence.narrow_priors import heavy_tailed, narrow_prior_peaks
from bayestobit.sampling.independence.sampler import Draws, Sampler
from bayestobit.sampling.run import Method, Request, Run
from bayestobit.sampling.target import Target

_NEGLIGIBLE = 13.0  # log mass below the heaviest mode's


def _peaks(family: Family, landscape: Landscape) -> Iterator[Peak]:
    """The modes, and the stretches of ridges that hold more mass than the modes' normals do."""
    modes = [peak_at(family, mode) for mode in landscape.modes]
    yield from modes
    for point in landscape.ridge:
        peak = peak_at(family, point.optimum, point.root)
        explained = [
            known.log_mass - distance(mode, peak.point) ** 2 / 2
            for mode, known in zip(landscape.modes, modes, strict=True)
        ]
        far = all(distance(mode, peak.point) > 2.5 for mode in landscape.modes)
        if far and peak.log_mass > max(explained) + 1.5:
            yield peak


def _all_peaks(family: Family, landscape: Landscape, spikes: list[Peak]) -> list[Peak]:
    """Normal pieces that together cover the posterior. The first is at its heaviest mode."""
    first, *others = _peaks(family, landscape)
    peaks = [first, *(peak for peak in others if peak.log_mass > first.log_mass - _NEGLIGIBLE)]
    if spikes:
        peaks = [p._replace(log_mass=p.log_mass - first.log_mass + 2) for p in peaks] + spikes
    return peaks


def _under_narrow_priors(family: Family, prior: JointPrior, rng: np.random.Generator) -> list[Peak]:
    layout, heavy = family.layout, heavy_tailed(prior)
    while heavy:
        wide = searched(family, prior.with_defaults_at(heavy)).best
        # Where the data point beyond a prior's support, there is no second mode.
        possible = {i: p for i, p in heavy.items() if layout.theta(wide.point)[i] > p.support[0]}
        if possible == heavy:
            return list(narrow_prior_peaks(heavy, layout.to_theta, wide, rng))
        heavy = possible
    return []


def sample_independently(target: Target, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    draws = sample_adjusted(target, request) if target.design else _sample(target, request)
    if draws is None:
        return None
    layout = target.family.layout
    natural = layout.natural(layout.theta(draws.points))
    return Run(natural, Method.fast(draws.kind, draws.details), moved=draws.accepted)


def _sample(target: Target, request: Request) -> Draws | None:
    family, prior, landscape = target.family, target.prior, target.landscape
    chains, draws, rng, exact = request
    if not np.isfinite(landscape.modes[0].curvature).all():
        return None
    spikes = _under_narrow_priors(family, prior, rng)
    first, *_ = peaks = _all_peaks(family, landscape, spikes)
    turn = partial(turned_axes, family, prior, first.point)
    skewed = len(landscape.likelihood.weights) < 300 * len(first.point)

    is_concave, walk = is_log_concave(family, prior), 0
    if family.layout.size <= min(30, len(family.sample)):
        walk = 200 if len(family.sample) < 200 and not family.groupings else 48

    def sampled(total: Callable[[Array], Array], correction: Any = None) -> Draws | None:
        def log_density(points: Array) -> Array:
            return total(points) + prior.log_density(points)

        olsen, reported = family.olsen, family.layout.to_theta
        sampler = Sampler(log_density, list(peaks), olsen, turn, reported, rng, correction, walk)
        return sampler.run(chains, draws, skewed, not is_concave)

    likelihood = landscape.likelihood
    if not exact and len(peaks) == 1 and family.is_generative and can_subsample(likelihood):
        near = normal_draws(first)
        likelihood = accurate_for_sampling(likelihood, first.point, near)
        for few in subsamples(likelihood, first, is_concave, near):
            if not (run := sampled(few.total)):
                break
            points = np.vstack(list(run.points))
            judge = accurate_for_sampling(likelihood, first.point, points)
            if judge.error <= MOST_ERROR and replace(few, exact=judge).holds_at(points):
                return run._replace(details=f"{run.details}; {few}")
    if not family.groupings:
        return sampled(likelihood.total)
    modes = [peak_at(family, mode) for mode in landscape.modes]
    heavy = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    rules = GroupRules(family, heavy, rng)
    try:
        return sampled(rules.total, rules.correction)
    except TooFine:
        return None


def misweighed_modes(target: Target, points: Array, rng: np.random.Generator) -> str | None:
    """What is wrong, if a Markov chain's `points` do not give the modes their mass."""
    family, prior, landscape = target.family, target.prior, target.landscape
    modes = [peak_at(family, mode) for mode in landscape.modes]
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    peaks = (
        _all_peaks(family, landscape, _under_narrow_priors(family, prior, rng))
        if np.isfinite(modes[0].log_mass)
        else []
    )
    if len(modes) < 2 and not (len(peaks) > 1 and heavy_tailed(prior)):
        return None
    mixture = Mixture.around(peaks, np.ones(len(peaks)), df=5.0)
    trial = mixture.draw(rng, 20_000)
    with np.errstate(all="ignore"):
        log_weights = landscape.likelihood.total(trial) + prior.log_density(trial)
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf) - mixture.log_density(trial))
    # Parts that overlap are one hill, so the verdict is on each parameter's distribution.
    theirs, ours = family.layout.theta(points), family.layout.theta(trial)
    cuts = np.quantile(theirs, [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0], axis=0)[:, None]
    gaps = np.abs(np.einsum("i,kij->kj", weights, ours <= cuts) - (theirs <= cuts).mean(axis=1))
    noise = np.array([0.01, *[0.06 + 1.5 / np.sqrt(kish_size(weights))] * 5, 0.01])
    if (gaps <= noise[:, None]).all():
        return None
    name = family.layout.names[gaps.max(axis=0).argmax()]
    return (
        f"The posterior has several modes, and NUTS could not weigh them: about {gaps.max():.0%} "
        f"of the mass of {name} is misplaced. Use the default engine, with priors that it knows."
    )
