"""Models of one latent equation."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from bayestobit.blocks.fixed import MAIN
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Limits, RowLimits, Window, bracket, censor, truncate
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.families.family import THREE_EFFECTS, Family
from bayestobit.families.first_stages import FirstStages
from bayestobit.families.instrument_strength import warn_if_weak
from bayestobit.families.means import CensoredMeans
from bayestobit.families.quantities import Quantity, by_name, mean, probability
from bayestobit.families.responses import (
    Binary,
    Bracketed,
    Censored,
    Exact,
    InPyMC,
    LatentResponse,
    Truncation,
    Unreached,
)
from bayestobit.families.wording import Wording, observations, of_censoring, share
from bayestobit.formula.logarithm import Logarithm
from bayestobit.notices import BayesTobitWarning, DataWarning, notify
from bayestobit.numerics.autodiff import Array


def _refuse_random_terms(sample: Sample) -> None:
    """A control that the first stage lacks biases the estimates wherever it moves the regressor."""
    if sample.factors:
        name = sample.factors[0]
        raise ValueError(
            f"endogenous= does not go with groups: the first stage would lack the effects of "
            f"{name!r}, which biases the estimates. Leave that term out, and pass "
            f'cluster="{name}" to mle() or fit(); for a few large groups, write C({name}).'
        )
    if smooths := sample.formulas["formula"].smooths:
        term, _ = smooths[0]
        raise ValueError(
            f"endogenous= does not go with {term.label}: the first stage would lack that curve, "
            f"which biases the estimates. Write b{term.label[:-1]}, df=5), which enters both."
        )


class SingleEquation(Family):
    latent: LatentResponse
    grouped_keys: tuple[str, ...] = ("location",)

    def __init__(self, sample: Sample, limits: Limits, name: str, response: LatentResponse):
        self.latent = response
        self.stages = FirstStages(sample, sample.first_stage) if sample.stages else None
        if not (stages := self.stages):
            super().__init__(sample, limits, name, response.observed, [response])
            return
        if response.errors != "normal" or "scale" in sample.formulas:
            raise ValueError(
                "endogenous= needs jointly normal errors of one variance. Leave errors= and scale= "
                "out."
            )
        if not sample.is_saved:
            _refuse_random_terms(sample)
        with warnings.catch_warnings(action="ignore", category=BayesTobitWarning):
            design = SamplingDesign(sample, "observed", None, [])  # the fit warns of its clusters
        warn_if_weak(design, sample.notes)
        is_linear = isinstance(response, Exact)
        if stages.has_dummy and not (stages.is_binary or is_linear):
            sample.notes.append(
                "A linear first stage of a 0/1 regressor is an approximation. Its errors are not "
                "normal, so outside Linear these estimates are not consistent."
            )
        predictors = [*response.predictors, *stages.predictors]
        super().__init__(
            sample,
            limits,
            name,
            response.observed,
            [response, *stages.responses],
            predictors,
            stages.data,
        )
        self.terms, self.kept_under_null = stages.terms(response), tuple(stages.keys)
        self.correlations = {
            **self.correlations,
            **{
                rho: f"correlation between the errors of the outcome and of {w}"
                for rho, w in zip(stages.rhos, stages.names, strict=True)
            },
        }

    @property
    def features(self) -> list[str]:
        return [
            *super().features,
            *([f"instruments for {', '.join(self.stages.names)}"] if self.stages else []),
        ]

    def pymc_density(self, p: dict[str, Any]) -> Any:
        return self.stages.pymc_density(self.latent, p) if self.stages else super().pymc_density(p)

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        return None if self.stages else super().pymc_distribution(p)

    def _offer(self, *which: str, logarithm: Logarithm | None = None) -> None:
        # The exponential of t errors has no mean. That of logistic ones has, if sigma is below 1.
        errors = self.latent.errors
        has_mean = errors == "normal" or (errors == "logistic" and not self.groupings)
        has_mean &= not any("scale" in block.keys for block in self.blocks.by_grouping.values())
        self.offer(
            partial(self._described, which=which),
            logarithm or self.sample.logarithm("formula"),
            has_mean,
        )

    def _described(self, y: str, which: Sequence[str]) -> dict[str, Quantity]:
        included, unlimited = (
            (", limits included", ", as if there were no limits") if self.limits else ("", "")
        )
        inside = f"expected {y} if it were inside the limits"
        known = by_name(
            mean("unconditional", f"expected {y}{included}", within_limits=True),
            mean("conditional", inside, within_limits=True, is_conditional=True),
            probability("probability", f"{y} is inside the limits"),
            mean("latent", f"mean of the latent {y}{unlimited}"),
            probability("prob_lower", f"{y} is at the lower limit"),
            probability("prob_upper", f"{y} is at the upper limit"),
        )
        return {name: known[name] for name in which}

    @property
    def _errors(self) -> tuple[str, ...]:
        spread = ["heteroskedastic"] if "scale" in self.layout.designs else []
        return (f"{self.latent.errors} errors", *spread)

    def means(self, p: Predictors, window: Window) -> CensoredMeans:
        return (
            self.stages.means(self.latent, p, window)
            if self.stages
            else self.latent.averaged(p, window)
        )

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        return self.latent.draw(self.stages.drawn(p, rng) if self.stages else p, rng, limits)

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        if not self.stages:
            return self._within_ends(p, rng)[None]
        latent = None
        for _ in range(
            40 if self.stages.is_binary else 1
        ):  # Gibbs steps, in turn with the probit's error
            latent = self._within_ends(self.stages.drawn(p, rng, latent), rng)
        return np.array([latent])

    def _within_ends(self, p: Predictors, rng: np.random.Generator) -> Array:
        (low, high), out = self.observed.ends, np.empty(p["location"].shape)
        out[:], hidden = low[:, None], low < high
        own = {
            key: value[hidden] if key in self.layout.designs else value for key, value in p.items()
        }
        out[hidden] = self.latent.draw_latent(own, rng, (low[hidden], high[hidden]))
        return out

    def scores(self, means: CensoredMeans, rows: Array) -> tuple[Array, Array]:
        return means.scores(*(end[rows, None] for end in self.observed.ends))


def _warn_of_unmet_limits(sample: Sample, limits: Limits, observed: Observed, name: str) -> None:
    """One limit of two may well go unmet, but not while rows pile up short of it."""
    y, unmet, meaning = observed.value, None, "This is the uncensored fit."
    if not any(observed.counts):
        unmet = limits
        if len(sample) < len(sample.source):
            meaning += " If blank values are non-detects, give their limit in limit=."
    sides = (Limits(lower=limits.lower), Limits(upper=limits.upper))
    for side, count, end in zip(sides, observed.counts, (y.min(), y.max()), strict=True):
        tied = int((y == end).sum())
        if not unmet and side and not count and tied >= max(4, 0.05 * len(y)):
            unmet, meaning = side, f"The {tied:,} rows at {end:g} count as uncensored."
    if unmet:
        message = (
            f"No row of {name!r} is at a limit ({unmet}): it runs from {y.min():g} to "
            f"{y.max():g}. {meaning}"
        )
        notify(sample.notes, DataWarning, message)


class TobitFamily(SingleEquation):
    def __init__(self, sample: Sample, limits: Limits, errors: str):
        name, observed = sample.outcome_name("formula"), censor(sample, "formula", limits)
        _warn_of_unmet_limits(sample, limits, observed, name)
        response = Censored(sample, observed, name, MAIN, errors, limits.of(sample.frame))
        super().__init__(sample, limits, name, response)
        self._offer(*self.default_effects, "latent", "prob_lower", "prob_upper")
        latent = self.quantities["latent"].words
        self.wording = of_censoring(
            "Tobit", "a Tobit model", limits, observed, latent, name
        )._replace(
            features=self._errors,
            if_misfit="whether and how much may have different causes; try Hurdle",
        )


class NonDetectFamily(SingleEquation):
    """The outcome is the real value, which the instrument showed in some rows only."""

    default_effects = means_inside = ("latent",)
    refusals = dict.fromkeys(
        (*THREE_EFFECTS, "prob_lower", "prob_upper"),
        "needs a limit in every row, and those of non-detects are known only where they were not "
        'reached. Use "latent", Quantile or Above, which concern the real value; or give every '
        "row's limit in lower= or upper=",
    )

    def __init__(self, sample: Sample, observed: Observed, errors: str):
        name = sample.outcome_name("formula")
        super().__init__(sample, Limits(), name, Unreached(sample, observed, name, MAIN, errors))
        self._offer("latent")
        total, (below, above) = len(sample), observed.counts
        measured = "measured" if observed.exact.any() else "within a dilution step"
        sides = [
            f"{share(n, total)} {side} a reported limit"
            for side, n in (("below", below), ("above", above))
            if n
        ]
        self.wording = Wording(
            "Tobit",
            "a Tobit model",
            self._errors,
            ", ".join([*sides, f"{total - below - above:,} {measured}"]),
            f"{observations(below + above, total)} were known only to lie beyond a reported limit",
            f"Coefficients concern the real {name}, whether or not it could be measured.",
            if_untestable=(
                "The tests simulate data, which needs a limit in every row. Use fit().check()."
            ),
            is_direct=True,
            piles=("below a reported limit", "above a reported limit"),
        )

    def _described(self, y: str, which: Sequence[str]) -> dict[str, Quantity]:
        return by_name(mean("latent", f"mean of the real {y}"))


class TruncatedFamily(SingleEquation):
    grouped_keys = ()
    default_effects = ("conditional",)

    def __init__(self, sample: Sample, limits: Limits, errors: str):
        name, y = sample.outcome_name("formula"), truncate(sample, "formula", limits)
        super().__init__(
            sample, limits, name, Truncation(sample, y, name, limits.of(sample.frame), errors)
        )
        self._offer("conditional", "latent")
        self.wording = Wording(
            "Truncated regression",
            "a truncated regression model",
            self._errors,
            f"truncated {limits}",
            f"the sample of {len(y):,} observations was truncated {limits}, so that cases beyond "
            "that were never sampled",
            f"Coefficients concern the latent {name} of the whole population, not that of the "
            "sample.",
            beyond="not sampled",
        )


class IntervalFamily(SingleEquation):
    default_effects = means_inside = ("unconditional",)

    def __init__(self, sample: Sample, low_name: str, high_name: str, errors: str):
        if sample.formulas["formula"].outcome:
            raise ValueError("Interval takes its outcome from low= and high=. Write '~ x'.")
        name = f"value between {low_name} and {high_name}"
        observed = bracket(sample, low_name, high_name)
        super().__init__(sample, Limits(), name, Bracketed(sample, observed, name, MAIN, errors))
        self._offer("unconditional", "latent", logarithm=sample.logarithm_of_ends())
        total, exact, (below, above) = len(sample), int(observed.exact.sum()), observed.counts
        self.wording = Wording(
            "Interval regression",
            "an interval regression model",
            self._errors,
            f"{total - exact - below - above:,} in closed brackets, {below:,} open below, "
            f"{above:,} open above, {exact:,} exact",
            f"it was known only to lie in a bracket in {observations(total - exact, total)}",
            "Coefficients concern the latent value within the brackets, in its own units.",
            is_direct=True,
        )


def _is_binary(y: Array) -> str:
    return f"it is binary, and {observations(int(y.sum()), len(y))} were 1"


class BinaryFamily(SingleEquation):
    default_effects = means_inside = ("probability",)

    def __init__(self, sample: Sample, errors: str):
        name, y = sample.outcome_name("formula"), sample.outcome("formula", binary=True)
        super().__init__(
            sample, Limits(), name, Binary(sample, Observed.sign(y), name, MAIN, errors)
        )
        chance = probability("probability", f"{name} is 1")
        words = f"expected {name}, which is the probability that it is 1"
        self.quantities = by_name(
            chance,
            replace(chance, name="unconditional", words=words),
            mean("latent", "linear index"),
        )
        title = "Probit" if errors == "normal" else "Logit"
        self.wording = Wording(
            title,
            f"a {title.lower()} model",
            (),
            f"{share(int(y.sum()), len(y))} are 1",
            _is_binary(y),
            "Coefficients concern a latent index, and are not changes in probability.",
            beyond="where the outcome is 0",
            coefficients="a latent index" if errors == "normal" else "the log odds",
        )


class LinearFamily(SingleEquation):
    default_effects: tuple[str, ...] = ("unconditional",)
    means_inside = ("unconditional",)

    def __init__(self, sample: Sample):
        name, y = sample.outcome_name("formula"), sample.outcome("formula")
        observed = Observed(y, is_binary=bool(np.isin(y, (0, 1)).all()))
        super().__init__(sample, Limits(), name, Exact(sample, observed, name))
        self.is_least_squares = not (self.blocks or self.stages)
        self._offer("unconditional", "latent")
        meaning = (
            f"None of the {len(y):,} observations was treated as censored, and coefficients "
            f"concern the expected {name} itself."
        )
        title, noun = "Linear regression", "a linear regression model"
        self.wording = Wording(
            title, noun, (), "none treated as censored", "", meaning, is_direct=True
        )
        if observed.is_binary:
            self.default_effects = ("probability",)
            self.quantities["probability"] = replace(
                probability("probability", f"{name} is 1"),
                function=attrgetter("latent"),
                bounds=(-np.inf, np.inf),
            )
            self.wording = self.wording._replace(
                name="Linear probability model",
                noun="a linear probability model",
                reason=_is_binary(y),
                meaning="Coefficients concern the probability itself, which the model does not "
                "bound.",
                if_untestable="A 0/1 outcome is never normal or of one variance: use "
                'cov="robust", or Probit.',
            )
