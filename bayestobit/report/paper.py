"""The method and results paragraphs of a paper, with their tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayestobit.arguments import first_few
from bayestobit.diagnostics.outcome_of_test import ChiSquare
from bayestobit.diagnostics.sensitivity import ROBUST
from bayestobit.estimands.plan import Effect
from bayestobit.estimands.which import Names
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.description import describe_rows
from bayestobit.families.row_masks import has_rows_for
from bayestobit.report import apa, model_text
from bayestobit.report.apa import PRIOR_UNITS, captioned
from bayestobit.report.captions import MEDIANS
from bayestobit.report.document import Document, Passage
from bayestobit.report.findings import Findings
from bayestobit.report.markup import Heading, Prose, capital, joined, prose
from bayestobit.report.tables import Grid

if TYPE_CHECKING:
    from bayestobit.results.point import MaximumLikelihood
    from bayestobit.results.posterior import Posterior
    from bayestobit.results.result import Result

_R_HAT, _ESS = 1.01, 400
_NO_CAUSATION = (
    "These estimates describe associations under the model's assumptions, and do not by "
    "themselves establish causation."
)


class Report(Document):
    """A draft of a paper's method and results, in APA 7 style."""

    def __init__(self, result: Result, variables: Names = None, prob: float = 0.95):
        writer = _Bayesian if isinstance(result.uncertainty, Draws) else _Frequentist
        self._content = writer(result, prob).passages(variables)

    def _passages(self) -> list[Passage]:
        return self._content


class _Writer(ABC):
    """What the reports of both kinds of result share."""

    def __init__(self, result: Result, prob: float):
        self.result, self.family, self.prob = result, result.family, prob
        self.parameters, self.effects = result.summary(prob), pd.DataFrame()
        self.notation = apa.Notation(isinstance(result.uncertainty, Draws), prob)
        self.changes: Mapping[str, Effect] = {}
        self.medians = False
        if self.family.sample.variables:
            effects = result.marginal_effects()
            self.effects, self.medians = effects.summary(prob), effects.shows_medians
            self.changes = result.average_effects.effects

    @abstractmethod
    def estimation(self) -> str: ...

    @abstractmethod
    def opening(self) -> str | Prose: ...

    @abstractmethod
    def table_note(self) -> str | Prose: ...

    def closing(self) -> str:
        return ""

    def more_tables(self) -> list[Passage]:
        return []

    def passages(self, variables: Names) -> list[Passage]:
        findings = Findings(self.family, self.parameters, self.effects, self.changes, self.notation)
        software = f"We used the Python package bayestobit {metadata.version('bayestobit')}."
        paragraphs: list[Passage] = [
            Heading("Method"),
            model_text.describe_model(self.family),
            joined([self.estimation(), self._estimand(), software]),
            Heading("Results"),
            joined([self.opening(), self._contents(), findings.correlations()]),
            *findings.paragraphs(variables),
            joined([self._treatment(), self.closing(), _NO_CAUSATION]),
        ]
        # Read last, since the steps above may add to the notes.
        if notes := self.result.notes:
            paragraphs += [Heading("Warnings"), *notes]
        return [*paragraphs, *self._parameter_table(), *self._effect_table(), *self.more_tables()]

    def _estimand(self) -> str:
        if self.effects.empty:
            return ""
        targets = [
            f"the {self.family.quantities[which].words}" for which in self.family.default_effects
        ]
        return (
            f"We report average marginal effects on {apa.in_series(targets, '; ')}. Each is a "
            "derivative per unit of the variable (for a category, the change from its base level), "
            "taken through every term that holds the variable and averaged over all observations"
            f"{'' if self.family.sample.is_complete else ' that have the regressors concerned'}."
        )

    def _contents(self) -> str:
        second = "" if self.effects.empty else ", and Table 2 the average marginal effects"
        text = f"Table 1 gives the parameters{second}."
        if outside := getattr(self.result, "n_outside_unit_interval", 0):
            text += f" Of the fitted probabilities, {outside:,} lay outside [0, 1]."
        return text

    def _treatment(self) -> str:
        if not self.family.treatment_effects or not has_rows_for(self.family, "att"):
            return ""
        gains = self.result.treatment_effects().summary(self.prob)
        having = "" if self.family.sample.is_complete else " that have both regimes' regressors"
        overall, treated = (self.notation.effect(gains.loc[key]) for key in ("ate", "att"))
        return (
            f"The expected difference between regime 1 and regime 0 was {overall}, over all "
            f"observations{having}, and {treated}, over those in regime 1."
        )

    def _parameter_table(self) -> list[Passage]:
        rows = prose("*N* = {}: {}.", f"{self.result.nobs:,}", describe_rows(self.family))
        notes = [rows, self.table_note()]
        if self.parameters["std_error"].isna().any():
            notes.append("Where an interval is missing, the estimator gives no standard error.")
        grid = self.notation.table(self.parameters, ["Parameter"])
        return captioned(1, "Parameter Estimates", grid, *notes)

    def _effect_table(self) -> list[Passage]:
        if self.effects.empty:
            return []
        notes = [
            f"{capital(which)} = the effect on the {self.family.quantities[which].words}"
            f"{self.result.averaged_over(self.family.quantities[which])}."
            for which in self.family.default_effects
        ]
        if any(effect.kind == "level" for effect in self.changes.values()):
            notes.append("A level in brackets is compared with the base level.")
        if jumps := [label for label, effect in self.changes.items() if effect.kind == "jump"]:
            notes.append(f"{', '.join(jumps)} = the jump at that threshold, beside the slope.")
        if self.medians:
            notes.append(MEDIANS)
        if (self.effects["std_error"] == 0).any():
            notes.append("An effect of exactly 0 follows from the model, not from the data.")
        grid = self.notation.table(
            self.effects.rename(index=capital, level=0), ["Effect", "Variable"]
        )
        return captioned(2, "Average Marginal Effects", grid, *notes)


class _Frequentist(_Writer):
    result: MaximumLikelihood

    def estimation(self) -> str:
        fit = self.result.fit
        errors = f"were {fit.errors}"
        if fit.cov == "bootstrap" or (fit.cov == "observed" and fit.estimator == "ml"):
            errors = f"came from the {fit.errors}"
        if fit.cov == "observed" and self.family.is_least_squares:
            errors = "were the classical ones of least squares"
        if fit.cov == "robust" and fit.estimator == "ml":
            errors = "were robust (sandwich) ones"
        df = self.result.uncertainty.df
        t = f" on t with {df:,.10g} degrees of freedom" if df < np.inf else ""
        return (
            f"We estimated the model by {fit.method}. Standard errors {errors}. The "
            f"{self.notation.level} confidence intervals (CI) are Wald intervals{t}, with the "
            "delta method for derived quantities."
        )

    def opening(self) -> str | Prose:
        """The likelihood-ratio test; or Wald's, where that does not apply or Wald's is exact."""
        null = "the model without slopes"
        if self.family.kept_under_null:
            null += f" outside the {'first stages' if self.family.stages else 'selection equation'}"
        tests: dict[str, Callable[[], ChiSquare]] = {
            "likelihood-ratio": self.result.lr_test,
            "Wald": self.result.wald_test,
        }
        if self.family.is_least_squares:
            del tests["likelihood-ratio"]
        for name, run in tests.items():
            try:
                test = run()
            except ValueError:
                continue
            symbol, degrees, value = test.shown
            symbol = "χ²" if symbol == "chi2" else f"*{symbol}*"
            statistic = prose(symbol + "({}) = {}", degrees, apa.number(value, 2))
            p, note = apa.p_clause(test.p_value), f" ({test.note})" if test.note else ""
            return prose("The {} test against {} gave {}, {}{}.", name, null, statistic, p, note)
        return ""

    def table_note(self) -> str:
        result, note = self.result, "CI = confidence interval."
        if np.isnan(result.fit.loglik):
            return note
        criteria = f"AIC = {result.aic:,.2f}, BIC = {result.bic:,.2f}"
        return f"{note} Log-likelihood = {result.loglik:,.2f}, {criteria}."


class _Bayesian(_Writer):
    result: Posterior

    @property
    def _priors_table(self) -> int:
        return 2 if self.effects.empty else 3

    def estimation(self) -> str:
        result, chains = self.result, self.result.uncertainty.chains
        draws, method = len(result.uncertainty.theta) // chains, result.facts.algorithm
        working = "" if self.family.is_generative else ", with a calibrated working likelihood"
        priors = model_text.describe_priors(result.model.prior, f"Table {self._priors_table}")
        if result.facts.is_extended:
            held = (
                " Effects hold each observation's added term fixed."
                if self.family.equations.known
                else ""
            )
            priors = (
                "The model was extended in PyMC; its further terms and its priors are not "
                f"described here.{held}"
            )
        plural = "s" if chains > 1 else ""
        return (
            f"Estimation was Bayesian{working}. {priors} We took {chains} "
            f"chain{plural} of {draws:,} draws from {method}. Estimates are posterior "
            f"means, with equal-tailed {self.notation.level} credible intervals (CrI)."
        )

    def _divergences(self) -> int:
        if self.result.engine == "fast" or "sample_stats" not in self.result.idata.children:
            return 0
        statistics = self.result.idata["sample_stats"].data_vars
        return int(statistics["diverging"].sum()) if "diverging" in statistics else 0

    def opening(self) -> str:
        table, divergences = self.result.diagnostics, self._divergences()
        r_hat = table["r_hat"].max(skipna=False)
        bulk, tail = table[["ess_bulk", "ess_tail"]].min(skipna=False)
        good = r_hat <= _R_HAT and bulk >= _ESS and tail >= _ESS and not divergences
        return (
            f"The chains {'met' if good else 'did not meet'} the usual criteria for convergence "
            f"(R-hat at most {_R_HAT}, effective sample sizes of {_ESS} or more): the largest "
            f"R-hat was {r_hat:.3f}, and the smallest bulk and tail effective sample sizes were "
            f"{bulk:,.0f} and {tail:,.0f}."
        ) + (f" There were {divergences:,} divergent transitions." if divergences else "")

    def closing(self) -> str:
        return f"{self._fit()} {self._sensitivity()}".strip()

    def _fit(self) -> str:
        try:
            flagged = self.result.check().flagged
        except ValueError:  # a working likelihood cannot simulate, nor a design be simulated
            return ""
        subject = "A posterior predictive check"
        if self.result.design.cov != "observed":
            subject += " of the unadjusted gamma model"
        if not flagged:
            return f"{subject} found no misfit."
        return (
            f"{subject} showed that the model misfits: it did not reproduce the "
            f"data's {apa.in_series(flagged)}. The estimates may therefore be biased."
        )

    def _sensitivity(self) -> str:
        try:
            diagnosis = self.result.prior_sensitivity()["diagnosis"]
        except ValueError as reason:
            return f"Sensitivity to the priors was not assessed by power-scaling. {reason}"
        flagged = diagnosis[diagnosis != ROBUST]
        if flagged.empty:
            return "Power-scaling found no parameter or average effect sensitive to the priors."
        groups = flagged.groupby(flagged, sort=False)
        found = "; ".join(f"{first_few(list(rows.index))} ({name})" for name, rows in groups)
        return (
            f"Power-scaling of the priors and the likelihood flagged {len(flagged)} of "
            f"{len(diagnosis)} parameters and average effects as possibly sensitive: {found}."
        )

    def table_note(self) -> Prose:
        return prose(
            "Estimate = posterior mean; *SD* = posterior standard deviation; "
            "CrI = credible interval; ESS = bulk effective sample size."
        )

    def more_tables(self) -> list[Passage]:
        if self.result.facts.is_extended:
            return []
        rows = [[name, text] for name, text in self.result.model.prior.table().items()]
        grid = Grid(["Parameter", "Prior"], rows, ["left", "left"])

        return captioned(self._priors_table, "Prior Distributions", grid, PRIOR_UNITS)
