"""The result of `mle()`."""

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.inference.mle import PointFit
from bayestobit.inference.uncertainty import Delta
from bayestobit.results.result import Model, Result


class MaximumLikelihood(Result):
    """Point estimates with standard errors; derived quantities get theirs by the delta method."""

    uncertainty: Delta

    def __init__(self, model: Model, fit: PointFit):
        super().__init__(model, fit.uncertainty, fit.notes)
        self.fit = fit

    @property
    def loglik(self) -> float:
        """The log-likelihood, on the scale of the formula's left side."""
        if np.isnan(self.fit.loglik):
            raise ValueError(f"The {self.fit.method} estimator maximises no likelihood.")
        return self.fit.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting every parameter."""
        return 2 * self.family.layout.size - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion; the sample size is the sum of the weights."""
        return (
            float(np.log(self.family.sample.weights.sum())) * self.family.layout.size
            - 2 * self.loglik
        )

    def summary(self, prob: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """Each parameter's estimate, standard error and Wald interval, with z and p.

        Intervals of sigma, rho and nu are made on their unconstrained scales, so that they stay
        in range. Zero is no hypothesis for a sigma or nu, so these have no z.
        """
        layout = self.family.layout
        table = self.parameters().summary(prob, interval)
        ends = self.uncertainty.table(self.uncertainty.theta.T, prob, interval)[:, 2:]
        with np.errstate(over="ignore"):
            table.iloc[: layout.size, 2:] = layout.natural(ends.T).T
        no_error = list(np.array(layout.names)[self.fit.no_error])
        if "icc" in table.index:
            table.loc["icc", ["conf_low", "conf_high"]] = _share_interval(
                *table.loc["icc"].iloc[:2], prob
            )
            no_error += ["icc"] * ("sigma_group" in no_error)
        table.loc[no_error, table.columns[1:]] = np.nan
        positive = [layout.names[at.start] for p, at in layout if p.link.domain[0] >= 0]
        table["z"] = (table["estimate"] / table["std_error"]).mask(
            table.index.isin([*positive, "icc"])
        )
        table["p"] = 2 * special.ndtr(-table["z"].abs())
        return table

    def describe_fit(self) -> str:
        text = f"Estimated by {self.fit.method}; standard errors: {self.fit.errors}"
        if np.isnan(self.fit.loglik):
            return text
        return f"{text}\nLog-likelihood {self.loglik:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}"


def _share_interval(share: float, error: float, prob: float) -> list[float]:
    with np.errstate(all="ignore"):
        half = special.ndtri((1 + prob) / 2) * error / (share * (1 - share))
        return list(special.expit(special.logit(share) + np.array([-half, half])))
