"""Tobit types II to V: a selection equation decides which outcome, if any, is seen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.predictors import Predictors, constant
from bayestobit.data.limits import Limits, RowLimits, Window, censor
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.family import Derived, Family
from bayestobit.families.means import normal_score
from bayestobit.families.quantities import Quantity, by_name, probability
from bayestobit.families.regimes import SELECTOR, Regime, SelectedMeans
from bayestobit.families.responses import Binary, Censored, Exact, LatentResponse
from bayestobit.families.wording import Wording, observations, share
from bayestobit.likelihood import terms
from bayestobit.likelihood.terms import Term
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array, Value

_BETWEEN = "correlation between the errors of selection and"
_TEST_APART = "Use rho_test(), and test the selection equation as a Probit or Tobit."


class SelectionFamily(Family):
    grouped_keys = ("selection", "location")
    kept_under_null = ("selection",)
    derived_names = ("inverse_mills",)

    def __init__(self, sample: Sample, regimes: Sequence[Regime], limits: Limits):
        self.sample, self.regimes, name = sample, regimes, sample.outcome_name("selection")
        if limits:
            amounts, ends = censor(sample, "selection", limits), limits.of(sample.frame)
            self.selector: LatentResponse = Censored(sample, amounts, name, SELECTOR, limits=ends)
        else:
            signs = Observed.sign(sample.outcome("selection", binary=True))
            self.selector = Binary(sample, signs, name, SELECTOR)
        self.selected = self.selector.observed.event
        if self.selected.all():
            raise ValueError(f"Every row is selected by {name!r}. Use Linear.")
        self.outcomes = [self._outcome(regime) for regime in regimes]
        predictors = list(self.selector.predictors)
        for regime, outcome in zip(regimes, self.outcomes, strict=True):
            predictors += [*outcome.predictors, constant(regime.rho, "rho", regime.rho)]
        y = np.fmax.reduce([outcome.observed.value for outcome in self.outcomes])
        names = dict.fromkeys(sample.outcome_name(regime.names.formula) for regime in regimes)
        observed = Observed(y, selector=self.selector.observed)
        responses = [self.selector, *self.outcomes]
        super().__init__(sample, limits, " or ".join(names), observed, responses, predictors)
        self.terms, self.locations = self._terms(), tuple(regime.names.key for regime in regimes)
        expected = np.any([self.selected == regime.selected for regime in regimes], axis=0)
        self.is_partial = not sample.is_complete or (observed.seen != expected).any()
        chosen = f"{name} {'is above its limit' if limits else 'is 1'}"
        logarithms = [sample.logarithm(regime.names.formula) for regime in regimes]
        same = len({found and found[1:] for found in logarithms}) == 1
        described = partial(self._of_one if len(regimes) == 1 else self._of_two, chosen)
        self.offer(described, logarithms[-1] if same else None, True)
        (self._describe_one if len(regimes) == 1 else self._describe_two)(self.outcome_name)
        self._check_exclusion()

    def _outcome(self, regime: Regime) -> Exact:
        sample, formula = self.sample, regime.names.formula
        which = f"regime {regime.suffix}" if regime.suffix else "selected"
        rows = sample.informing(formula, self.selected == regime.selected, which, "selection")
        y, name = sample.outcome(formula, rows), sample.outcome_name(formula)
        self._warn_if_binary(name, y[rows])
        return Exact(sample, Observed(y), name, regime.names)

    def _terms(self) -> list[Term]:
        """Each outcome, the selector given it, and the selector alone where there is none."""
        (low, high), found = self.selector.observed.ends, list[Term]()
        for regime, outcome in zip(self.regimes, self.outcomes, strict=True):
            y, rows = outcome.observed.value, np.flatnonzero(outcome.observed.seen)
            equations, locate = ("selection", regime.names.key), regime.selector_given_outcome
            found += outcome.terms
            if regime.selected and self.limits:
                columns = {"y": y[rows], "amount": low[rows]}
                found.append(Term(rows, equations, regime.selector_density, columns))
            else:
                found += terms.masses("normal", locate, equations, rows, low, high, {"y": y})
        unseen = np.flatnonzero(~self.observed.seen)
        return found + terms.bracketed(
            "normal", SELECTOR.key, SELECTOR.scale_key, unseen, low, high
        )

    def _of_one(self, chosen: str, y: str) -> dict[str, Quantity]:
        (regime,) = self.regimes
        everyone = Quantity(
            "latent", f"expected {y}, selected or not", methodcaller("mean", regime)
        )
        given = methodcaller("mean", regime, True)
        return by_name(
            replace(everyone, name="unconditional", is_main=True),
            Quantity(
                "conditional", f"expected {y} given that {chosen}", given, is_conditional=True
            ),
            probability("probability", chosen, ("selection",)),
            everyone,
        )

    def _of_two(self, chosen: str, y: str) -> dict[str, Quantity]:
        each = [
            Quantity(
                regime.names.prefix + which,
                f"expected {y} under regime {regime.suffix}, {words}",
                methodcaller("mean", regime, among),
                is_conditional=among is not None,
                is_main=among is None,
                equations=("selection", regime.names.key),
            )
            for regime in self.regimes
            for which, words, among in (
                ("unconditional", "chosen or not", None),
                ("conditional", "if it were in that regime", regime.selected),
            )
        ]
        gain = f"gain in {y} from regime 1"
        both = f"expected {y} as it is observed, over both regimes"
        return by_name(
            Quantity("unconditional", both, methodcaller("observed_mean")),
            *each,
            probability("probability", chosen, ("selection",)),
            Quantity("ate", f"{gain} over regime 0", methodcaller("gain", None)),
            Quantity(
                "att", f"{gain}, for those in it", methodcaller("gain", True), among=self.selected
            ),
            Quantity(
                "atu",
                f"{gain}, for those in regime 0",
                methodcaller("gain", False),
                among=~self.selected,
            ),
        )

    def _describe_one(self, y: str) -> None:
        total, count = len(self.sample), int(self.selected.sum())
        self.correlations = {**self.correlations, "rho": f"{_BETWEEN} outcome"}
        title = f"Heckman selection model (Tobit type {'III' if self.limits else 'II'})"
        self.wording = Wording(
            title,
            f"a {title}",
            (),
            f"{share(count, total)} selected, {total - count:,} not",
            f"it was observed in only {observations(count, total)}, which may not be a random "
            "subset",
            f"The outcome equation's coefficients concern the latent {y} of all observations, "
            "selected or not. The errors of the two equations were taken to be jointly normal.",
            if_untestable=_TEST_APART,
        )

    def _describe_two(self, y: str) -> None:
        each = [q for q in self.quantities.values() if len(q.equations) == 2]
        self.default_effects = (*(quantity.name for quantity in each), "probability")
        self.means_inside = tuple(q.name for q in each if q.is_conditional)
        self.treatment_effects = ("ate", "att", "atu")
        self.correlations = {r.rho: f"{_BETWEEN} regime {r.suffix}" for r in self.regimes}
        total, count = len(self.sample), int(self.selected.sum())
        kind = f"regression (Tobit type {'IV' if self.limits else 'V'})"
        self.wording = Wording(
            f"Switching {kind}",
            f"a switching {kind}",
            (),
            f"{share(count, total)} in regime 1, {total - count:,} in regime 0",
            f"{observations(count, total)} were in regime 1 and the rest in regime 0, and what "
            f"decides the regime may also be related to {y}",
            f"Each regime's coefficients concern the latent {y} that any observation would have in "
            "that regime, not the one observed in it. The errors were taken to be jointly normal.",
            if_untestable=_TEST_APART,
            regimes=("regime 0", "regime 1"),
        )

    def _warn_if_binary(self, name: str, y: Array) -> None:
        if np.isin(y, (0, 1)).all() and np.ptp(y):
            message = (
                f"{name!r} is 0 or 1, but this model takes it for normal, and rho rests on that. "
                "The right model is a probit with sample selection (Stata's heckprobit, or R's "
                "sampleSelection with a binary outcome). Without selection, use Probit."
            )
            notify(self.sample.notes, IdentificationWarning, message)

    def _check_exclusion(self) -> None:
        formulas = self.sample.formulas
        selecting = set(formulas["selection"].variables)
        if not self.limits and any(
            selecting <= set(formulas[regime.names.formula].variables) for regime in self.regimes
        ):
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
        u = (latent - p["selection"]) * np.exp(-p.get(SELECTOR.scale_key, 0.0))
        outcome, e = np.full(u.shape, np.nan), rng.standard_normal(u.shape)
        for regime, own in zip(self.regimes, rows, strict=True):
            error = np.tanh(p[regime.rho]) * u + e / np.cosh(p[regime.rho])
            drawn = p[regime.names.key] + np.exp(p[regime.names.scale_key]) * error
            outcome = np.where(own, drawn, outcome)
        return outcome

    def seen_above(self, means: SelectedMeans, c: Array) -> tuple[Value, Value]:
        if len(self.regimes) > 1:
            return super().seen_above(means, c)
        return means.share_beyond(self.regimes[0], c), means.probability

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        latent = self.selector.draw_latent(p, rng)
        selector = self.selector.record(latent, limits)
        rows = [selector.event == regime.selected for regime in self.regimes]
        return Observed(self._outcome_given(p, rng, latent, rows), selector=selector)

    def draw_informing(self, p: Predictors, rng: np.random.Generator) -> Array:
        latent = self.selector.draw_latent(p, rng, self.selector.observed.ends)
        return self._outcome_given(
            p, rng, latent, [y.observed.seen[:, None] for y in self.outcomes]
        )

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        """A regime's unseen outcome is taken to be unrelated to the other's, given the selector."""
        location, log_scale = p["selection"], p.get(SELECTOR.scale_key, 0.0)
        values = [outcome.observed.value[:, None] for outcome in self.outcomes]
        for regime, y in zip(self.regimes, values, strict=True):
            given = regime.selector_given_outcome(p, {"y": y})
            location, log_scale = (
                np.where(np.isnan(y), *pair)
                for pair in zip((location, log_scale), given, strict=True)
            )
        shifted = {SELECTOR.key: location, SELECTOR.scale_key: log_scale}
        latent = self.selector.draw_latent(shifted, rng, self.selector.observed.ends)
        drawn = [
            self._outcome_given(p, rng, latent, [r is own for r in self.regimes])
            for own in self.regimes
        ]
        return np.array(
            [np.where(np.isnan(y), new, y) for y, new in zip(values, drawn, strict=True)]
        )

    def scores(self, means: SelectedMeans, rows: Array) -> tuple[Array, Array]:
        """Rows that are not selected rank below all that are, and then by their outcome."""
        y, selected, turn = self.observed.value[rows, None], self.selected[rows, None], -means.index
        low, high = np.where(selected, turn, -np.inf), np.where(selected, np.inf, turn)
        for regime in self.regimes:
            below, above = (means.share_beyond(regime, y, side) for side in (-1.0, 1.0))
            others = special.ndtr(turn if regime.selected else -turn)
            score = (
                normal_score(below + others, above)
                if regime.selected
                else normal_score(below, above + others)
            )
            own = (selected == regime.selected) & ~np.isnan(y)
            low, high = np.where(own, score, low), np.where(own, score, high)
        return low, high

    def pymc_density(self, p: dict[str, Any]) -> Any:
        selector, ends = self.selector.pymc_law(p), self.selector.observed.ends
        total = selector.log_density(*np.where(self.observed.seen, np.nan, ends))
        for regime, outcome in zip(self.regimes, self.outcomes, strict=True):
            y = outcome.observed.value
            given = selector.given(outcome.pymc_law(p), np.nan_to_num(y), p[regime.rho])
            total += outcome.pymc_density(p) + given.log_density(
                *np.where(np.isnan(y), np.nan, ends)
            )
        return total
