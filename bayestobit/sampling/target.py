"""The posterior that is to be sampled, with what is known of it beforehand."""

from dataclasses import dataclass
from functools import cached_property

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.many_groups import single_mode
from bayestobit.estimation.posterior_modes import posterior_modes
from bayestobit.estimation.search import Landscape
from bayestobit.families.family import Family
from bayestobit.priors.joint import JointPrior


@dataclass(frozen=True)
class Target:
    """With a `design`, the likelihood is adjusted to that design's sandwich."""

    family: Family
    prior: JointPrior
    design: SamplingDesign | None = None

    @property
    def is_marginal(self) -> bool:
        """Whether the parameters alone have a posterior density that is cheap to evaluate."""
        if self.prior.blocks or self.family.dependence:
            return False
        return not self.family.is_multilevel or self._with_slopes_integrated is not None

    @cached_property
    def _with_slopes_integrated(self) -> Landscape | None:
        if not (self.prior.is_fast and self.family.has_many_slopes):
            return None
        return single_mode(self.family, self.prior)

    @cached_property
    def landscape(self) -> Landscape:
        """The modes of that density."""
        return self._with_slopes_integrated or posterior_modes(self.family, self.prior)
