"""The table that chooses the sampler.

Those that suit a posterior are tried first, and then any other that applies, in the table's order.
The first good run is taken.
"""

from collections.abc import Callable
from typing import NamedTuple

from bayestobit.likelihood.fill import factorisation_work
from bayestobit.likelihood.repeated_rows import repeated_rows
from bayestobit.sampling import correlated, gibbs, latent
from bayestobit.sampling.gibbs.domain import can_augment, t_priors
from bayestobit.sampling.gibbs.one_sided import OneSided, one_sided
from bayestobit.sampling.independence.posterior import sample_independently
from bayestobit.sampling.nuts import sample_by_nuts
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target

_MANY_T_PRIORS = 12  # their modes are then too many to list
_MANY_HYPERPARAMETERS = 6  # from here on, the latent sampler's joint proposal of them is poor
# Multiplications in a sparse factorisation, for each row. From the first, a Gibbs step is cheaper
# than one of the latent sampler; beyond the second in all, that sampler would not finish.
_MUCH_FILL = 100
_MOST_WORK = 1e9


class Sampler(NamedTuple):
    name: str
    applies: Callable[[Target], bool]
    suits: Callable[[Target], bool]
    sample: Callable[[Target, Request], Run | None]


def _has_local_scales(target: Target) -> bool:
    return bool(target.prior.blocks) or len(t_priors(target.prior)) >= _MANY_T_PRIORS


def _has_correlated_errors(target: Target) -> bool:
    return bool(target.family.dependence) and not (target.design or target.prior.blocks)


def _can_gibbs(target: Target) -> bool:
    if target.family.dependence:
        return False
    if _has_local_scales(target):
        return gibbs.applies(target)
    if not can_augment(target):
        return False
    # Only a prior that was chosen can give one equation a far mode, which this sampler would miss.
    has_defaults = all(choice.prior and not choice.by_user for choice in target.prior.choices)
    return target.family.is_multilevel or (has_defaults and _one_sided(target) is not None)


def _one_sided(target: Target) -> OneSided | None:
    rows = repeated_rows(target.family.sample.weights)
    return None if rows is None else one_sided(target.family, rows)


def _suits_gibbs(target: Target) -> bool:
    blocks = target.family.blocks
    if _has_local_scales(target):
        return True
    if target.is_marginal:
        return False
    has_much_fill = factorisation_work(blocks) > _MUCH_FILL * len(target.family.sample)
    if has_much_fill or len(blocks.hyperparameters) >= _MANY_HYPERPARAMETERS:
        return True
    few_rows = _one_sided(target)
    return few_rows is not None and few_rows.is_hard


def _has_marginal_density(target: Target) -> bool:
    if target.design:
        return not target.prior.blocks
    return target.is_marginal and target.prior.is_fast


def _has_latent_field(target: Target) -> bool:
    family = target.family
    if target.prior.blocks or target.design or not (target.prior.is_fast and family.is_multilevel):
        return False
    return not family.dependence and factorisation_work(family.blocks) < _MOST_WORK


def _always(target: Target) -> bool:
    return True


SAMPLERS = (
    # Errors that are correlated over visits, in time or between outcomes.
    Sampler("correlated", _has_correlated_errors, _always, correlated.sample),
    # Priors with a scale for each coefficient; or normal errors, with many variances, with
    # dense crossings, or with wholly censored groups among a few.
    Sampler("Gibbs", _can_gibbs, _suits_gibbs, gibbs.sample),
    # No random terms, or those that quadrature integrates out cheaply; and any sandwich.
    Sampler("independence", _has_marginal_density, _always, sample_independently),
    # Slopes, several factors and smooths, under any likelihood.
    Sampler("latent", _has_latent_field, _always, latent.sample),
    # Any model that PyMC has, as the last resort.
    Sampler("NUTS", lambda target: target.design is None, lambda target: False, sample_by_nuts),
)
*OWN_SAMPLERS, NUTS = SAMPLERS


def candidates(target: Target, engine: str = "auto") -> list[Sampler]:
    """In the order in which to try them. The `engine` "fast" leaves NUTS out."""
    allowed = {"auto": SAMPLERS, "fast": OWN_SAMPLERS, "nuts": [NUTS]}[engine]
    applicable = [sampler for sampler in allowed if sampler.applies(target)]
    return sorted(applicable, key=lambda sampler: not sampler.suits(target))


def sample(target: Target, request: Request, engine: str = "auto") -> Run | None:
    """None if no sampler succeeds."""
    for failures, sampler in enumerate(candidates(target, engine)):
        run = sampler.sample(target, request)
        if run and failures and sampler is NUTS:
            return run.described(", since the fast sampler could not make a good run")
        if run:
            return run
    return None
