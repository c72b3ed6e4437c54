"""A posterior whose spread is the sandwich's. The likelihood is adjusted, and the prior kept."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.jackknife import jackknife_spread
from bayestobit.estimation.posterior_modes import posterior_modes
from bayestobit.families.family import Family
from bayestobit.likelihood.pieces import add_up
from bayestobit.likelihood.reweighted import Adjusted
from bayestobit.likelihood.subsampled import can_subsample, normal_draws, subsamples
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Peak, inverse_root, maximise
from bayestobit.numerics.olsen import Olsen
from bayestobit.priors.conflict import opposed_at
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.independence.axes import turned_axes
from bayestobit.sampling.independence.sampler import Draws, Sampler
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target


def adjusted_likelihood(family: Family, prior: JointPrior, design: SamplingDesign) -> Adjusted:
    """About the mode under the default priors, which is finite even if the MLE is not."""
    if family.blocks.tie_all_rows:
        raise ValueError(
            "A smooth ties all rows together, so it has no sandwich. Use bs(x, df=5) for it."
        )
    landscape = posterior_modes(family, JointPrior(family.layout, None, prior.defaults))
    point, root = landscape.modes[0].point, inverse_root(landscape.modes[0].curvature)
    likelihood = landscape.likelihood
    spread = jackknife_spread(design, likelihood, point, root)
    # Where only the prior bounds a parameter, there is nothing to adjust.
    values, vectors = np.linalg.eigh(
        np.eye(len(point)) + root.T @ likelihood.derivatives(point)[2] @ root
    )
    if family.groupings:
        likelihood = likelihood.accurate_at(
            point + np.random.default_rng(0).standard_normal((400, len(point))) @ root.T
        )
    return Adjusted(
        likelihood, point, root, spread + vectors * np.clip(values, 0, 1) @ vectors.T, design.df
    )


def sample_adjusted(target: Target, request: Request) -> Draws | None:
    assert target.design
    family, prior = target.family, target.prior
    chains, draws, rng, exact = request
    adjusted = adjusted_likelihood(family, prior, target.design)

    def derivatives(point: Array) -> Derivatives:
        return add_up(iter([adjusted.near_centre(point), prior.derivatives(point)]))

    # Against a likelihood with t tails, a prior in conflict has a mode of its own.
    mode, opposed = (
        maximise(derivatives, prior.feasible(adjusted.centre), tolerance=1e-4),
        opposed_at(prior, adjusted.centre),
    )
    root = inverse_root(mode.curvature)
    peaks = [
        Peak(mode.point, root, 0.0),
        *([Peak(prior.feasible(adjusted.centre), adjusted.root, -1.0)] if opposed else []),
    ]
    turn = partial(turned_axes, family, prior, mode.point)
    walk = 48 * (len(root) <= 30)

    def sampled(total: Callable[[Array], Array]) -> Draws | None:
        def log_density(points: Array) -> Array:
            return total(adjusted.unadjusted(points)) + prior.log_density(points)

        reported = family.layout.to_theta
        sampler = Sampler(log_density, list(peaks), Olsen(), turn, reported, rng, None, walk)
        return sampler.run(chains, draws, False)

    likelihood, peak = adjusted.likelihood, adjusted.peak
    if not (exact or opposed or family.groupings) and can_subsample(likelihood):
        for few in subsamples(likelihood, peak, False, normal_draws(peak)):
            run = sampled(few.total)
            if run and few.holds_at(adjusted.unadjusted(np.vstack(list(run.points)))):
                return run._replace(details=f"{run.details}; {few}")
    return sampled(likelihood.total)
