"""The result of `CLAD.mle()`."""

from bayestobit.families.quantile import CensoredQuantile
from bayestobit.results.maximum import MaximumLikelihood


class PowellEstimate(MaximumLikelihood):
    """Powell's estimates, with bootstrap standard errors. There is no log-likelihood."""

    family: CensoredQuantile

    @property
    def objective(self) -> float:
        """Twice the weighted check loss: at the median, the sum of absolute residuals."""
        return 2 * self.family.loss(self.family.layout.points(self.uncertainty.estimate))

    def describe_fit(self) -> str:
        return f"{super().describe_fit()}\nObjective {self.objective:.10g}"
