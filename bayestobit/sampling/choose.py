"""The table that chooses the sampler. The first that applies and makes a good run is taken."""

from collections.abc import Callable
from typing import NamedTuple

from bayestobit.sampling import gibbs, latent
from bayestobit.sampling.gibbs.domain import t_priors
from bayestobit.sampling.independence.posterior import sample_independently
from bayestobit.sampling.nuts import sample_by_nuts
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target

_MANY_T_PRIORS = 12  # their modes are then too many to list


class Sampler(NamedTuple):
    name: str
    applies: Callable[[Target], bool]
    sample: Callable[[Target, Request], Run | None]


def _has_local_scales(target: Target) -> bool:
    is_needed = bool(target.prior.blocks) or len(t_priors(target.prior)) >= _MANY_T_PRIORS
    return is_needed and gibbs.applies(target)


def _has_marginal_density(target: Target) -> bool:
    if target.design:
        return not target.prior.blocks
    return target.is_marginal and target.prior.is_fast


def _has_latent_field(target: Target) -> bool:
    is_plain = target.prior.is_fast and not (target.prior.blocks or target.design)
    return target.family.is_multilevel and is_plain


SAMPLERS = (
    # Priors that give many coefficients a scale each: the horseshoe, or narrow t priors.
    Sampler("Gibbs", _has_local_scales, gibbs.sample),
    # No random terms, or one intercept that quadrature integrates out; and any sandwich.
    Sampler("independence", _has_marginal_density, sample_independently),
    # Slopes, several factors and smooths, under any likelihood.
    Sampler("latent", _has_latent_field, latent.sample),
    # Any model that PyMC has.
    Sampler("NUTS", lambda target: target.design is None, sample_by_nuts),
)
*OWN_SAMPLERS, NUTS = SAMPLERS


def sample(target: Target, request: Request, engine: str = "auto") -> Run | None:
    """`engine` is as in `fit()`, or `"fast"` for any but NUTS. None if no sampler succeeds."""
    samplers = {"auto": SAMPLERS, "fast": OWN_SAMPLERS, "nuts": [NUTS]}[engine]
    has_failed = False
    for sampler in samplers:
        if not sampler.applies(target):
            continue
        run = sampler.sample(target, request)
        if run and has_failed and sampler is NUTS:
            return run.described(", since the fast sampler could not make a good run")
        if run:
            return run
        has_failed = True
    return None
