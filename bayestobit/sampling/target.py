"""The posterior that is to be sampled, with what is known of it beforehand."""

from dataclasses import dataclass
from functools import cached_property

from bayestobit.data.sampling_design import SamplingDesign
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
        return not (self.family.is_multilevel or self.prior.blocks)

    @cached_property
    def landscape(self) -> Landscape:
        """The modes of that density."""
        return posterior_modes(self.family, self.prior)
