"""Refusals and warnings for calls that assume more than a posterior was fitted under."""

from bayestobit.families.identification import require_generative
from bayestobit.results.protocols import SampledFit

UNADJUSTED = (
    '{} concerns the unadjusted gamma model, as fit(cov="observed") gives it. Its intervals rest '
    "on the gamma's variance, and are too narrow where the amounts have heavier tails."
)


def is_adjusted_quasi_likelihood(fit: SampledFit) -> bool:
    """Whether it is adjusted only because its likelihood was chosen for the mean alone."""
    return fit.family.is_quasi_likelihood and fit.design.cov in ("robust", "pearson")


def require_independent_rows(fit: SampledFit, feature: str) -> None:
    require_generative(fit.family, feature)
    if fit.design.cov == "observed":
        return
    way_out = 'with cov="observed"' if is_adjusted_quasi_likelihood(fit) else "without the design"
    raise ValueError(
        f"{feature} takes the model for the whole truth, with independent rows, but this fit's "
        f'errors are {fit.design}. Use plot("qq") and hypothesis(), or fit {way_out}.'
    )


def require_known_priors(fit: SampledFit, feature: str) -> None:
    if fit.run.facts.is_extended:
        raise ValueError(
            f"{feature} needs all the priors, and those of an extended PyMC model are not "
            "known here. Resample that model under other priors."
        )
