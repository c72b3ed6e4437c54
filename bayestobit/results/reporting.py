"""The method and results paragraphs of a paper, with their tables."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from importlib import metadata

import numpy as np
import pandas as pd

from bayestobit.analysis.effects import Names
from bayestobit.analysis.populations import discrete_levels
from bayestobit.data.columns import choose, label
from bayestobit.families.base import _some
from bayestobit.report import apa, model_text
from bayestobit.report.document import Block, Document
from bayestobit.report.markup import Heading, Prose, capital, joined, prose
from bayestobit.report.tables import Grid
from bayestobit.results.maximum import MaximumLikelihood
from bayestobit.results.posterior import Posterior
from bayestobit.results.result import Result

_DISCUSSED = 8  # effects that the text discusses unless variables are named
_DISCUSSED_IN_FULL = 3  # with more than this, the text gives only the main kind of effect
_R_HAT, _ESS = 1.01, 400


class Report(Document):
    """A draft of a paper's method and results, in APA 7 style."""

    def __init__(self, result: Result, variables: Names = None, prob: float = 0.95):
        writer = _Bayesian if isinstance(result, Posterior) else _Frequentist
        self._content = writer(result, prob).blocks(variables)

    def _blocks(self) -> list[Block]:
        return self._content


class _Writer(ABC):
    """What the reports of both kinds of result share."""

    def __init__(self, result: Result, prob: float):
        self.result, self.family, self.prob = result, result.family, prob
        self.parameters = result.summary(prob)
        self.style = apa.Style(isinstance(result, Posterior), prob)
        self.effects = pd.DataFrame()
        if self.family.sample.variables:
            self.effects = result.marginal_effects().summary(prob)

    @abstractmethod
    def estimation(self) -> str: ...

    @abstractmethod
    def opening(self) -> str | Prose: ...

    @abstractmethod
    def table_note(self) -> Prose: ...

    def closing(self) -> str:
        return ""

    def more_tables(self) -> list[Block]:
        return []

    def blocks(self, variables: Names) -> list[Block]:
        software = (
            f"We used the Python package bayestobit (version {metadata.version('bayestobit')})."
        )
        paragraphs: list[Block] = [
            Heading("Method"),
            model_text.describe_model(self.family),
            joined([self.estimation(), self._estimand(), software]),
            Heading("Results"),
            joined([self.opening(), self._contents(), self._correlations()]),
            *self._findings(variables),
            joined(
                [
                    self._treatment(),
                    self.closing(),
                    "These estimates describe associations under the model's assumptions, and do not by themselves establish causation.",
                ]
            ),
        ]
        # Read last, since the steps above may add to the notes.
        if notes := self.result.notes:
            paragraphs += [Heading("Warnings"), *notes]
        return [*paragraphs, *self._tables(), *self.more_tables()]

    def _estimand(self) -> str:
        if self.effects.empty:
            return ""
        targets = [f"the {self._meaning(which)}" for which in self.family.default_effects]
        return (
            f"We report average marginal effects on {apa.listed(targets, '; ')}. Each is a derivative per "
            "unit of the variable (for a category, the change from its base level), taken through "
            "every term that holds the variable and averaged over all observations."
        )

    def _contents(self) -> str:
        text = (
            "Table 1 gives the parameters"
            + ", and Table 2 the average marginal effects" * (not self.effects.empty)
            + "."
        )
        if outside := getattr(self.result, "n_outside_unit_interval", 0):
            text += f" Of the fitted probabilities, {outside:,} lay outside [0, 1]."
        return text

    def _correlations(self) -> Prose:
        meanings = {
            "icc": "intraclass correlation of the latent outcome",
            "rho": "correlation between the errors of selection and outcome",
        }
        meanings |= {
            f"rho{i}": f"correlation between the errors of selection and regime {i}" for i in "01"
        }
        own = {
            name
            for p, at in self.family.layout
            if p.design
            for name in self.family.layout.names[at]
        }
        return joined(
            f"The {meaning} was {self.style.effect(self.parameters.loc[name])}."
            for name, meaning in meanings.items()
            if name in self.parameters.index and name not in own
        )

    def _treatment(self) -> str:
        if "ate" not in self.family.quantities:
            return ""
        gains = self.result.treatment_effects().summary(self.prob)
        return (
            f"The expected difference between regime 1 and regime 0 was {self.style.effect(gains.loc['ate'])}, "
            f"over all observations, and {self.style.effect(gains.loc['att'])}, over those in regime 1."
        )

    def _findings(self, variables: Names) -> list[Block]:
        """A paragraph for each variable."""
        known = self.family.sample.variables
        names = (
            known if variables is None else [variables] if isinstance(variables, str) else variables
        )
        every = [
            (name, row) for name in names for row in self._rows_of(choose("variable", name, known))
        ]
        shown = every[:_DISCUSSED] if variables is None else every
        paragraphs = defaultdict(list)
        for name, row in shown:
            paragraphs[name].append(self._finding(name, row, len(shown) <= _DISCUSSED_IN_FULL))
        rest = ["The tables give the remaining effects."] * (len(shown) < len(every))
        return [*map(joined, paragraphs.values()), *rest]

    def _rows_of(self, name: str) -> list[str]:
        """A variable's labels among the effects."""
        known, labels = self.family.sample.variables, self.effects.index.unique("variable")
        return (
            [name]
            if name in labels
            else [row for row in labels if row.startswith(f"{name}[") and row not in known]
        )

    def _finding(self, name: str, row: str, in_full: bool) -> Prose:
        subject = (
            name
            if row == name
            else f"{name} = {row[len(name) + 1 : -1]} (against {self._base(name)})"
        )
        effects = self.effects.xs(row, level="variable")
        # A variable that an equation leaves out has no effect there, by assumption.
        effects = effects[(effects["estimate"] != 0) | (effects["std_error"] != 0)]
        if effects.empty:
            return prose("The average marginal effect of {} was zero.", subject)
        if not in_full and (main := effects.index.str.endswith("unconditional")).any():
            effects = effects[main]
        sizes = apa.listed(
            [
                f"{self.style.effect(values)}, on the {self._meaning(which)}"
                for which, values in effects.iterrows()
            ],
            "; ",
        )
        if (own := self._coefficient(name, row)) is None:
            return prose("The average marginal effect of {} was {}.", subject, sizes)
        coefficient = self.parameters.loc[own]
        where = " in the outcome equation" * (len(self.family.layout.designs) > 1)
        first = prose(
            "The coefficient of {}{} was {}.", subject, where, self.style.coefficient(coefficient)
        )
        if len(effects) == 1 and np.isclose(
            effects["estimate"].iloc[0], coefficient["estimate"], rtol=1e-9, atol=0
        ):
            return prose(
                "{} That is also its average marginal effect on the {}.",
                first,
                self._meaning(effects.index[0]),
            )
        return prose("{} Its average marginal effect was {}.", first, sizes)

    def _meaning(self, which: str) -> str:
        return re.sub(
            r"\b(among|of|of all) rows\b", r"\1 observations", self.family.quantities[which]
        )

    def _base(self, name: str) -> str:
        rows, levels = self._rows_of(name), discrete_levels(self.family).get(name, [])
        return next(
            (str(label(x)) for x in levels if f"{name}[{label(x)}]" not in rows), "its lowest class"
        )

    def _coefficient(self, name: str, row: str) -> str | None:
        """The one coefficient that carries a variable or its level, if there is one."""
        layout = self.family.layout
        design = layout.designs.get("location")
        terms = design.terms_with([name]) if design else []
        if not design or len(terms) != 1 or design.formula.variables_of(terms[0]) != {name}:
            return None
        level, names = row[len(name) + 1 :], layout.names[layout.slices["location"]]
        for i in design.columns_of(terms):
            column = design.names[i]
            if column.strip("`") == name or (
                level and column in (f"{name}[T.{level}", f"C({name})[T.{level}")
            ):
                return names[i]
        return None

    def _tables(self) -> list[Block]:
        family, style = self.family, self.style
        note = prose(
            "*Note.* *N* = {}: {}. {}",
            f"{self.result.nobs:,}",
            family.describe_rows(),
            self.table_note(),
        )
        if self.parameters["std_error"].isna().any():
            note = joined(
                [note, "Where an interval is missing, the estimator gives no standard error."]
            )
        blocks = captioned(
            1, "Parameter Estimates", style.table(self.parameters, ["Parameter"], "Estimate"), note
        )
        if not self.effects.empty:
            meanings = [
                f"{capital(which)} = the effect on the {self._meaning(which)}."
                for which in family.default_effects
            ]
            grid = style.table(
                self.effects.rename(index=capital, level=0), ["Effect", "Variable"], "Estimate"
            )
            blocks += captioned(
                2,
                "Average Marginal Effects",
                grid,
                joined(
                    [
                        prose("*Note.*"),
                        *meanings,
                        "A level in brackets is compared with the base level."
                        * any("[" in row for row in self.effects.index.unique(1)),
                    ]
                ),
            )
        return blocks


def captioned(number: int, title: str, grid: Grid, note: Prose) -> list[Block]:
    return [Heading(f"Table {number}"), Prose(((title, True),)), grid, note]


class _Frequentist(_Writer):
    result: MaximumLikelihood

    def estimation(self) -> str:
        fit = self.result.fit
        errors = {
            "observed information": "came from the observed information",
            "classical": "were the classical ones of least squares",
            "robust": "were robust (sandwich) ones",
        }.get(
            fit.errors, f"{'came from the' if 'bootstrap' in fit.errors else 'were'} {fit.errors}"
        )
        return (
            f"We estimated the model by {fit.method}. Standard errors {errors}. The "
            f"{self.style.level} confidence intervals (CI) are Wald intervals, with the delta method "
            "for derived quantities."
        )

    def opening(self) -> Prose:
        """The likelihood-ratio test, or where that does not apply, Wald's."""
        null = "the model without slopes" + " outside the selection equation" * bool(
            self.family.kept_under_null
        )
        for name, run in (
            ("likelihood-ratio", self.result.lr_test),
            ("Wald", self.result.wald_test),
        ):
            try:
                test = run()
            except ValueError:
                continue
            return prose(
                "The {} test against {} gave χ²({}) = {}, {}.",
                name,
                null,
                test.df,
                apa.number(test.statistic, 2),
                apa.p_clause(test.p_value),
            )
        return prose("")

    def table_note(self) -> Prose:
        result, fit = self.result, ""
        if not np.isnan(result.fit.loglik):
            fit = f"Log-likelihood = {result.loglik:,.2f}, AIC = {result.aic:,.2f}, BIC = {result.bic:,.2f}."
        return joined(["CI = confidence interval.", fit])


class _Bayesian(_Writer):
    result: Posterior

    @property
    def _priors_table(self) -> int:
        return 2 if self.effects.empty else 3

    def estimation(self) -> str:
        result, chains = self.result, self.result.uncertainty.chains
        method = result.method
        if result.engine == "fast":
            method = method.replace(
                "the fast sampler", "an independence Metropolis-Hastings sampler"
            )
        working = (
            "The model has no likelihood of its own, so we used a calibrated working likelihood. "
            * (not self.family.generative)
        )
        return (
            f"Estimation was Bayesian. {working}{model_text.describe_priors(result.model.prior, f'Table {self._priors_table}')} "
            f"We took {chains} chain{'s' * (chains > 1)} of {len(result.uncertainty.theta) // chains:,} draws from {method}. "
            f"Estimates are posterior means, with equal-tailed {self.style.level} credible intervals (CrI)."
        )

    def opening(self) -> str:
        table = self.result.diagnostics
        r_hat, bulk, tail = table["r_hat"].max(), table["ess_bulk"].min(), table["ess_tail"].min()
        divergent = 0
        if self.result.engine != "fast" and "sample_stats" in self.result.idata.children:
            divergent = int(np.sum(self.result.idata["sample_stats"].get("diverging", 0)))
        good = (
            r_hat <= _R_HAT
            and min(bulk, tail) >= _ESS
            and not divergent
            and table.notna().all(axis=None)
        )
        return (
            f"The chains {'met' if good else 'did not meet'} the usual criteria for convergence (R-hat at most {_R_HAT}, "
            f"effective sample sizes of {_ESS} or more): the largest R-hat was {r_hat:.3f}, and the smallest "
            f"bulk and tail effective sample sizes were {bulk:,.0f} and {tail:,.0f}."
            + f" There were {divergent:,} divergent transitions."
            * bool(divergent)
        )

    def closing(self) -> str:
        try:
            diagnosis = self.result.prior_sensitivity()["diagnosis"]
        except ValueError as reason:
            return f"Sensitivity to the priors was not assessed by power-scaling. {reason}"
        flagged = diagnosis[diagnosis != "robust"]
        if flagged.empty:
            return (
                "Power-scaling found no parameter or average effect to be sensitive to the priors."
            )
        found = [
            f"{_some(list(rows.index))} ({name})"
            for name, rows in flagged.groupby(flagged, sort=False)
        ]
        return f"Power-scaling of the priors and the likelihood flagged {len(flagged)} of {len(diagnosis)} parameters and average effects: {'; '.join(found)}."

    def table_note(self) -> Prose:
        return prose(
            "Estimate = posterior mean; *SD* = posterior standard deviation; CrI = credible interval; ESS = bulk effective sample size."
        )

    def more_tables(self) -> list[Block]:
        rows = [[name, text] for name, text in self.result.model.prior.table().items()]
        note = prose(
            "*Note.* Distributions are in the units of the data, with PyMC's names and parameters."
        )
        return captioned(
            self._priors_table,
            "Prior Distributions",
            Grid(["Parameter", "Prior"], rows, ["left", "left"]),
            note,
        )
