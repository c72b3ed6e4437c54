"""What a posterior and a maximum-likelihood result both answer."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from bayestobit.estimands.which import Names
from bayestobit.progress import shows_progress
from bayestobit.report.document import Document, Passage
from bayestobit.results import saving
from bayestobit.results.keywords import PlotKeywords
from bayestobit.results.outcomes import Outcomes
from bayestobit.results.questions import Questions

if TYPE_CHECKING:
    from bayestobit.report.paper import Report


class Result(Questions, Outcomes):
    """The questions that every fit answers, with the same tables.

    Attributes:
        model: The model that was fitted.
        nobs: The number of rows used.
        n_lower: The number of rows at the lower limit.
        n_upper: The number of rows at the upper limit.
        notes: Every warning that the model and the fit gave.
    """

    @property
    def n_selected(self) -> int:
        """In a selection model, the number of rows selected, or in regime 1."""
        if not self.family.observed.selector:
            raise AttributeError("Only Heckman and Switching select rows.")
        return self.nobs - self.n_lower

    @property
    def n_groups(self) -> int:
        """The number of groups, of the first factor if there are several."""
        if not self.family.groupings:
            raise AttributeError("Only a model with group= has groups.")
        return len(self.family.groupings[0].levels)

    @property
    def n_outside_unit_interval(self) -> int:
        """In a linear probability model, how many fitted probabilities leave [0, 1]."""
        if not self.family.observed.is_binary or self.family.observed.is_sign:
            raise AttributeError("Only Linear with a 0/1 outcome has probabilities that can do so.")
        typical = self.uncertainty.theta.mean(axis=0, keepdims=True)
        fitted = self.family.equations.at_rows(typical)["location"]
        return int(((fitted < 0) | (fitted > 1)).sum())

    def table(
        self,
        show: str = "coefficients",
        *,
        labels: Mapping[str, str] | None = None,
        drop: Names = None,
        stars: bool = False,
        below: str | None = None,
        prob: float = 0.95,
    ) -> Document:
        """A journal's table of this result alone. The options are those of `Comparison.table`.

        Examples:
            >>> latex = mle.table(stars=True).to_latex()
        """
        from bayestobit.report.journal import JournalTable

        return JournalTable(
            {self.family.outcome_name: self}, show, labels, drop, stars, below, prob
        )

    @shows_progress("Plotting")
    def plot(
        self,
        kind: str = "forest",
        variable: str | None = None,
        *,
        ax: Any = None,
        **options: Unpack[PlotKeywords],
    ) -> Any:
        """Draw the data, the fitted curves or the effects with matplotlib.

        | `kind` | Shows | Options |
        |---|---|---|
        | `"outcome"` | the outcome, with its pile-up at the limits | |
        | `"means"` | means against `variable` | `which`, `at`, `by`, `units`, `data` |
        | `"probability"` | the probability against `variable` | `at`, `by`, `data` |
        | `"effect"` | the effect of `variable` | `against`, `which`, `at`, `by`, `units` |
        | `"latent"` | the latent density, shaded beyond the limits | `at` |
        | `"forest"`, `"density"` | marginal effects | those of `marginal_effects` |
        | `"decomposition"` | the two margins, stacked | those of `decompose` |
        | `"distribution"` | the Kaplan-Meier distribution over the model's | |
        | `"coefficients"` | the slopes of every equation | |
        | `"qq"`, `"residuals"` | quantile residuals; against the mean or `variable` | `seed` |

        Args:
            kind: One of the above.
            variable: For curves; needed if the model has more than one.
            ax: Matplotlib axes to draw on, one for each panel. By default a new figure.
            **options: Those above; `least_squares=True` adds that line to the means; and `prob`
                for any kind that shows intervals.

        Returns:
            The axes, or an array of them if there are several panels.

        Examples:
            >>> ax = fit.plot("means", "free_time")
        """
        from bayestobit.report.plots import kinds

        return kinds.plot(
            self, kind, ax, {**options} | ({} if variable is None else {"variable": variable})
        )

    @shows_progress("Reporting")
    def report(self, variables: Names = None, prob: float = 0.95) -> "Report":
        """Method and results paragraphs with tables, in APA 7 style.

        It prints, renders in a notebook, and has `to_markdown`, `to_html` and `to_latex`.

        Args:
            variables: Those to discuss in the text; by default the first few. Tables hold all.
            prob: The intervals' probability.

        Examples:
            >>> text = fit.report().to_markdown()
        """
        from bayestobit.report.paper import Report

        return Report(self, variables, prob)

    def _cluster_column(self) -> dict[str, pd.Series]:
        """For saving. A result from an old file may lack it."""
        name, sample = self.settings.cluster, self.family.sample
        return {name: sample.labels(name)} if name and name in sample.source else {}

    @abstractmethod
    def _state(self) -> saving.State: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file for `bt.load`. Of the data, it holds only what the model uses.

        Examples:
            >>> fit.save("sport.nc")
        """
        saving.write(path, self.model, self._state(), self.own_notes)

    def _passages(self) -> list[Passage]:
        lines = [f"Warning: {note}" for note in self.notes]
        if hasattr(self, "n_outside_unit_interval"):
            lines.insert(
                0,
                f"{self.n_outside_unit_interval:,} of {self.nobs:,} fitted probabilities "
                "leave [0, 1].",
            )
        elif "latent" in self.family.quantities and not self.family.wording.is_direct:
            lines.insert(
                0,
                f"Coefficients concern {self.family.wording.coefficients}; "
                "see marginal_effects() for the observed outcome.",
            )
        heading = f"{self.model.heading()}\n{self.describe_fit()}"
        return [heading, self.summary(), *(["\n".join(lines)] if lines else [])]
