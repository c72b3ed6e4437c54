"""The mode of a posterior with slopes in many groups, from few passes over all of them.

Samples of groups grow in turn, and one Newton step on coarse rules leads close to the mode of
each. Only the last steps take accurate rules, on all groups.
"""

from dataclasses import replace

import numpy as np

from bayestobit.estimation.posterior_modes import InOlsenCoordinates, loose_parameters
from bayestobit.estimation.restarts import can_have_several_maxima
from bayestobit.estimation.search import Landscape, Search
from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood, Picked
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.conflict import opposed_at
from bayestobit.priors.joint import JointPrior

_FIRST_SIZE = 250  # groups, at least, in which other modes are sought
_GROWTH = 8  # of the samples; the next mode is then near enough for one Newton step
_NEAR = 0.05  # what a further Newton step may gain; it is then a third of a posterior SD long
_STEPS = 12
# A group's quadrature error, times the root of their number. The errors add up in proportion to
# that number, but a posterior shrinks with its root, and only their changes across it matter.
_SCALED_ERROR = 0.005
_MOST_NODES = 150  # for a typical group; sharper integrands are cheaper to sample than to integrate


def _samples(likelihood: MarginalLikelihood) -> list[MarginalLikelihood]:
    """The likelihoods of ever more groups, each within the next. The last has all."""
    order = np.random.default_rng(0).permutation(likelihood.subsample_population)
    samples = [likelihood]
    size = len(order)
    while size > 2 * _FIRST_SIZE:
        size = max(size // _GROWTH, _FIRST_SIZE)
        sample, _ = likelihood.on_subsample([Picked(np.sort(order[:size]), np.ones(size))])
        samples.insert(0, sample)
    return samples


def _tuned(likelihood: MarginalLikelihood, point: Array) -> MarginalLikelihood:
    return likelihood.tuned(point[None], _SCALED_ERROR / np.sqrt(likelihood.weights.sum()))


@np.errstate(all="ignore")  # far starts may overflow, and then lead nowhere
def single_mode(family: Family, prior: JointPrior) -> Landscape | None:
    """None if there may be another mode or a long tail, or if quadrature is too dear."""
    if can_have_several_maxima(family) or family.layout.mask(lambda p: p.role == "rho").any():
        return None
    first, *larger = _samples(family.likelihood)
    penalty = InOlsenCoordinates(family, prior)
    search = Search(family, family.layout.start, penalty, likelihood=first)
    search.restart()
    mode, *other_modes = search.modes
    if other_modes or not mode.converged or _tuned(first, mode.point).nodes > _MOST_NODES:
        return None

    point = mode.point
    for likelihood in larger:
        rough = replace(search.objective, likelihood=likelihood.coarsened())
        point = rough.climb(point, _NEAR, steps=1, arrived=lambda _: True).point
    objective = replace(search.objective, likelihood=_tuned(family.likelihood, point))
    mode = objective.climb(point, _NEAR, _STEPS)
    if not mode.converged:
        return None
    if opposed_at(prior, mode.point) or loose_parameters(family, prior, mode):
        return None
    return Landscape(objective.likelihood, [mode], ridge=[], nearest=mode)
