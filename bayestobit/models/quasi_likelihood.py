"""The second pass of a fit with `cov="pearson"`.

The first pass is a plain fit, which gives the Pearson dispersion. The second divides the amount's
log-likelihood by that dispersion, which makes it a quasi-likelihood (Wedderburn, 1974).
"""

from dataclasses import replace
from typing import Any

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.mle import PointFit, fit_by_likelihood
from bayestobit.results.point import MaximumLikelihood
from bayestobit.results.posterior import Posterior
from bayestobit.sampling.choose import sample
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target


def sample_again(first_pass: Posterior, request: Request, engine: str) -> Run:
    power = 1 / first_pass.pearson_dispersion()
    target = Target(first_pass.family.tempered(power), first_pass.model.prior)
    run = sample(target, request, engine)
    assert run  # NUTS takes any target without a design
    run = run.described(", with the amount's likelihood scaled by the Pearson dispersion")
    return replace(run, facts=run.facts._replace(power=power))


def maximise_again(first_pass: MaximumLikelihood, design: SamplingDesign, start: Any) -> PointFit:
    """It keeps the first pass's log-likelihood, since a quasi-likelihood is no density."""
    power = 1 / first_pass.pearson_dispersion()
    fit = fit_by_likelihood(first_pass.family.tempered(power), "observed", None, start)
    return replace(fit, loglik=first_pass.loglik, cov="pearson", errors=str(design), power=power)
