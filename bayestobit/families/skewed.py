"""Laws of a positive outcome whose logarithm is the left side, with a shape in place of sigma."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.data.sample import Sample
from bayestobit.likelihood.terms import ERRORS, Columns, RowFunction, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value


class _Law(NamedTuple):
    title: str
    sigma_power: float  # the scale of the log outcome's errors is this power of the shape
    equation: str  # what it is the logarithm of


SKEWED_LAWS = {
    "gamma": _Law("gamma", -0.5, "mean"),
    "weibull": _Law("Weibull", -1.0, "scale"),
}


@dataclass(frozen=True)
class Skewed:
    """One of those laws, for a left side that is the natural logarithm over `rate`."""

    errors: str
    rate: float

    @classmethod
    def of(cls, sample: Sample, errors: str) -> "Skewed | None":
        """None for symmetric errors. It refuses what the law does not go with."""
        if errors not in SKEWED_LAWS:
            return None
        has_left_side = bool(sample.formulas["formula"].outcome)
        logarithm = sample.logarithm("formula") if has_left_side else sample.logarithm_of_ends()
        if not logarithm or logarithm.rate < 0:
            example = '"log(y) ~ x"' if has_left_side else 'low="log(low)" and high="log(high)"'
            raise ValueError(
                f'errors="{errors}" is the law of a positive outcome, and the equation describes '
                f"its logarithm. Write {example}, with the outcome in its original units."
            )
        if "scale" in sample.formulas:
            raise ValueError(
                f'errors="{errors}" has one shape for all rows. Leave scale= out, or errors=.'
            )
        return cls(errors, logarithm.rate)

    @property
    def law(self) -> _Law:
        return SKEWED_LAWS[self.errors]

    def shape_for(self, scale: Predictor) -> Predictor:
        """The parameter that stands in place of a constant sigma, with its start and its prior."""
        power = self.law.sigma_power
        return replace(
            scale,
            key="shape",
            names=["shape"],
            start=(scale.start + np.log(self.rate)) / power,
            centre=(scale.centre + np.log(self.rate)) / power,
            spread=scale.spread / abs(power),
            outlier_allowance=scale.outlier_allowance / abs(power),
            sigma_power=power,
        )

    def log_sigma(self, p: Predictors) -> Value:
        return p["shape"] * self.law.sigma_power - np.log(self.rate)

    def centred(self, p: Predictors) -> Predictors:
        """With the latent mean as the location, and the scale of the errors around it."""
        log_sigma = self.log_sigma(p)
        mean = p["location"] + ERRORS[self.errors](p).mean * ad.exp(log_sigma)
        return p | {"location": mean, "scale": log_sigma}

    def restated(self, term: Term) -> Term:
        """A term of a location and a scale, as one of this law's parameters."""
        return replace(term, function=partial(self._evaluate, term.function))

    def _evaluate(self, function: RowFunction, p: Predictors, c: Columns) -> Value:
        return function(p | {"scale": self.log_sigma(p)}, c)
