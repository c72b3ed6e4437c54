"""Tobit types II to V: a selection equation decides which outcome, if any, is seen.

The types are numbered as by Amemiya (1985). Type II is Heckman's (1979) model.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.data.limits import Limits, RowLimits, Window, censor
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.family import Derived, Family
from bayestobit.families.means import normal_score
from bayestobit.families.regimes import SELECTOR, Regime, SelectedMeans
from bayestobit.families.responses import Binary, Censored, Exact, LatentResponse
from bayestobit.families.selection_wording import (
    heckman_quantities,
    heckman_wording,
    switching_quantities,
    switching_wording,
)
from bayestobit.formula.logarithm import Logarithm
from bayestobit.likelihood.joint_normal.rows import JointNormal
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array, Value

_FAR = 1e100  # in place of an open end, for which the bivariate normal has no formula
_BETWEEN = "correlation between the errors of selection and"


def _selector(sample: Sample, limits: Limits) -> LatentResponse:
    """A Tobit equation if there are `limits`, and otherwise a probit."""
    name = sample.outcome_name("selection")
    if limits:
        amounts = censor(sample, "selection", limits)
        return Censored(sample, amounts, name, SELECTOR, limits=limits.of(sample.frame))
    signs = Observed.sign(sample.outcome("selection", binary=True))
    return Binary(sample, signs, name, SELECTOR)


def _shared_logarithm(sample: Sample, regimes: Sequence[Regime]) -> Logarithm | None:
    """That of the outcomes, if all regimes take the same."""
    logarithms = [sample.logarithm(regime.names.formula) for regime in regimes]
    forms = {(log.rate, log.offset) if log else None for log in logarithms}
    return logarithms[-1] if len(forms) == 1 else None


class SelectionFamily(Family):
    """A selector and one outcome for each regime, whose errors are correlated with its own."""

    grouped_keys = ("selection", "location")
    kept_under_null = ("selection",)
    derived_names: tuple[str, ...] = ("inverse_mills",)
    selects_by_limits = True

    def __init__(
        self,
        sample: Sample,
        regimes: Sequence[Regime],
        selection_limits: Limits,
        outcome_limits: Limits | None = None,
    ):
        self.sample = sample
        self.regimes = regimes
        self.selection_limits = selection_limits
        self.limits = selection_limits if outcome_limits is None else outcome_limits
        self.selector = _selector(sample, selection_limits)
        self.selected = self.selector.observed.event
        if self.selected.all():
            name = sample.outcome_name("selection")
            raise ValueError(f"Every row is selected by {name!r}. Use Linear.")
        self.outcomes = [
            self._outcome(regime, self._rows_of(regime), sample.outcome_name(regime.names.formula))
            for regime in regimes
        ]

        names = dict.fromkeys(sample.outcome_name(regime.names.formula) for regime in regimes)
        super().__init__(
            sample,
            self.limits,
            outcome_name=" or ".join(names),
            observed=self._observed(),
            responses=[self.selector, *self.outcomes],
            predictors=self._predictors(),
        )
        members = [response.member for response in (self.selector, *self.outcomes)]
        rhos = {(SELECTOR.key, regime.names.key): regime.rho for regime in regimes}
        self.joint = JointNormal(members, rhos)
        self.terms = self.joint.terms()
        self.locations = tuple(regime.names.key for regime in regimes)
        in_a_regime = np.any([self.selected == regime.selected for regime in regimes], axis=0)
        self.is_partial = not sample.is_complete or (self.observed.seen != in_a_regime).any()
        if len(regimes) == 1:
            self._describe_heckman()
        else:
            self._describe_switching()
        self._check_exclusion()

    def _predictors(self) -> list[Predictor]:
        predictors = list(self.selector.predictors)
        for regime, outcome in zip(self.regimes, self.outcomes, strict=True):
            predictors += [*outcome.predictors, constant(regime.rho, "rho", regime.rho)]
        return predictors

    def _rows_of(self, regime: Regime) -> Array:
        """The mask of the rows that inform a regime's equation."""
        which = f"regime {regime.suffix}" if regime.suffix else "selected"
        rows = self.selected == regime.selected
        return self.sample.informing(regime.names.formula, rows, which, "selection")

    def _outcome(self, regime: Regime, rows: Array, name: str) -> LatentResponse:
        y = self.sample.outcome(regime.names.formula, rows)
        self._warn_if_binary(name, y[rows])
        return Exact(self.sample, Observed(y), name, regime.names)

    def _observed(self) -> Observed:
        y = np.fmax.reduce([outcome.observed.value for outcome in self.outcomes])
        return Observed(y, selector=self.selector.observed)

    @property
    def _event(self) -> str:
        """That of being selected, in words."""
        name = self.sample.outcome_name("selection")
        return f"{name} is above its limit" if self.selection_limits else f"{name} is 1"

    def _describe_heckman(self) -> None:
        (regime,) = self.regimes
        described = partial(heckman_quantities, regime, self._event)
        self.offer(described, _shared_logarithm(self.sample, self.regimes), has_mean=True)
        self.correlations = {**self.correlations, "rho": f"{_BETWEEN} outcome"}
        self.wording = heckman_wording(self.selected, self.selection_limits, self.outcome_name)

    def _describe_switching(self) -> None:
        described = partial(switching_quantities, self.regimes, self.selected, self._event)
        self.offer(described, _shared_logarithm(self.sample, self.regimes), has_mean=True)
        by_regime = [q for q in self.quantities.values() if len(q.equations) == 2]
        self.default_effects = (*(quantity.name for quantity in by_regime), "probability")
        self.means_inside = tuple(q.name for q in by_regime if q.is_conditional)
        self.treatment_effects = ("ate", "att", "atu")
        self.correlations = {r.rho: f"{_BETWEEN} regime {r.suffix}" for r in self.regimes}
        self.wording = switching_wording(self.selected, self.selection_limits, self.outcome_name)

    def _warn_if_binary(self, name: str, y: Array) -> None:
        if np.isin(y, (0, 1)).all() and np.ptp(y):
            message = (
                f"{name!r} is 0 or 1, but this model takes it for normal, and rho rests on that. "
                "The right model is a probit with sample selection, which Heckman fits by default."
            )
            notify(self.sample.notes, IdentificationWarning, message)

    def _check_exclusion(self) -> None:
        formulas = self.sample.formulas
        selecting = set(formulas["selection"].variables)
        lacks_exclusion = any(
            selecting <= set(formulas[regime.names.formula].variables) for regime in self.regimes
        )
        if lacks_exclusion and not self.selection_limits:
            message = (
                "No exclusion restriction: every variable of the selection equation is also in "
                "the outcome equation, so rho is identified by normality alone."
            )
            notify(self.sample.notes, IdentificationWarning, message)

    def means(self, p: Predictors, window: Window) -> SelectedMeans:
        return SelectedMeans(p, self.selector.means(p, window), self.regimes)

    def mills_coefficients(self, constants: Predictors) -> list[Derived]:
        return [Derived("inverse_mills" + r.suffix, r.covariance(constants)) for r in self.regimes]

    def _outcome_given(
        self, p: Predictors, rng: np.random.Generator, latent: Array, rows: Sequence[Any]
    ) -> Array:
        """Each regime's outcome in its `rows`, given the `latent` selector."""
        error = rng.standard_normal(latent.shape)
        outcome = np.full(latent.shape, np.nan)
        for key, in_regime in zip(self.locations, rows, strict=True):
            given = self.joint.law(p, [SELECTOR.key, key]).given(SELECTOR.key, latent)
            drawn = given.locations[key] + np.exp(given.log_sds[key]) * error
            outcome = np.where(in_regime, drawn, outcome)
        return outcome

    def seen_above(self, means: SelectedMeans, c: Array) -> tuple[Value, Value]:
        if len(self.regimes) > 1:
            return super().seen_above(means, c)
        return means.share_beyond(self.regimes[0], c), means.probability

    def _record_selector(self, latent: Array, limits: RowLimits) -> Observed:
        return self.selector.record(latent, limits)

    def _record_outcome(self, latent: Array, limits: RowLimits) -> Observed:
        """`latent` is NaN where no outcome is seen."""
        return Observed(latent)

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        latent = self.selector.draw_latent(p, rng)
        selector = self._record_selector(latent, limits)
        rows = [selector.event == regime.selected for regime in self.regimes]
        outcome = self._record_outcome(self._outcome_given(p, rng, latent, rows), limits)
        return replace(outcome, selector=selector)

    def draw_informing(self, p: Predictors, rng: np.random.Generator) -> Array:
        latent = self.selector.draw_latent(p, rng, self.selector.observed.ends)
        rows = [outcome.observed.seen[:, None] for outcome in self.outcomes]
        outcome = self._outcome_given(p, rng, latent, rows)
        return self._record_outcome(outcome, self.row_limits).value

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        """A regime's unseen outcome is taken to be unrelated to the other's, given the selector."""
        latent = self.joint.draw_latent(p, rng)
        completed = []
        for key in self.locations:
            only_this = [other == key for other in self.locations]
            drawn = self._outcome_given(p, rng, latent[SELECTOR.key], only_this)
            completed.append(np.where(np.isnan(latent[key]), drawn, latent[key]))
        return np.array(completed)

    def scores(self, means: SelectedMeans, rows: Array) -> tuple[Array, Array]:
        """Rows that are not selected rank below all that are, and then by their outcome."""
        ends = np.clip([end[rows, None] for end in self.observed.ends], -_FAR, _FAR)
        selected = self.selected[rows, None]
        threshold = -means.index
        low = np.where(selected, threshold, -np.inf)
        high = np.where(selected, np.inf, threshold)
        for regime in self.regimes:
            below = means.share_beyond(regime, ends, -1.0)
            above = means.share_beyond(regime, ends, 1.0)
            if regime.selected:
                scores = normal_score(below + special.ndtr(threshold), above)
            else:
                scores = normal_score(below, above + special.ndtr(-threshold))
            has_outcome = (selected == regime.selected) & self.observed.seen[rows, None]
            low, high = np.where(has_outcome, scores, [low, high])
        return low, high

    def pymc_density(self, p: dict[str, Any]) -> Any:
        from bayestobit.families.pymc_joint import JointLaw

        return JointLaw.of(self.joint, p).log_likelihood(self.joint)
