"""Predictive checks, before and after the data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import refuse_oversize
from bayestobit.diagnostics.checks import Statistics, advice, predictive_statistics
from bayestobit.estimands.effects import marginal_effects
from bayestobit.estimands.simulation import replicate
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.report.captions import Captions
from bayestobit.report.document import Document, Passage
from bayestobit.results.estimates import Estimates, labelled

_ALARM = 0.01  # two-sided. With some ten statistics, a right model then rarely trips one.
_GLOSSARY = (
    "Mean, spread (SD), skew and tail (kurtosis) concern the rows inside the limits. "
    "Residuals are their distances from the model's mean for such rows; the trend is the "
    "residuals' correlation with that mean."
)


def _quantiles(values: np.ndarray, prob: float) -> np.ndarray:
    finite = pd.DataFrame(np.where(np.isfinite(values), values, np.nan))
    ends = finite.quantile([0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1).to_numpy().T
    return np.where(np.abs(ends) < 1e-9 * np.ptp(ends, axis=1, keepdims=True), 0.0, ends)


def _plot(statistics: Statistics, flagged: list[str], ax: Any) -> Any:
    from bayestobit.report.plots.diagnostics import plot_statistics

    return plot_statistics(statistics, [name in flagged for name in statistics.names], ax)


class Check(Document):
    """Statistics of the data beside those of data simulated from the posterior."""

    def __init__(self, family: Family, statistics: Statistics, notes: Sequence[str] = ()):
        self._family, self._statistics, self._notes = family, statistics, notes

    def noting(self, note: str) -> Check:
        return Check(self._family, self._statistics, [*self._notes, note])

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each statistic in the data and in the replicates, a two-sided p, and a reading."""
        names, observed, replicated, _ = self._statistics
        above, below = (replicated >= observed).sum(axis=1), (replicated <= observed).sum(axis=1)
        usable = (np.isfinite(observed) & np.isfinite(replicated)).sum(axis=1)
        p = np.minimum(2 * (np.minimum(above, below) + 1) / (usable + 1), 1)
        table = pd.DataFrame(
            np.column_stack([_quantiles(observed, prob)[:, 0], _quantiles(replicated, prob), p]),
            pd.Index(names, name="statistic"),
            ["data", "simulated", "conf_low", "conf_high", "p"],
        )
        direction = np.where(above < below, "higher than the model's", "lower than the model's")
        return table.assign(reading=np.where(p < _ALARM, direction, "fits"))

    @property
    def flagged(self) -> list[str]:
        """The statistics that the model does not reproduce."""
        table = self.summary()
        return list(table.index[table["p"] < _ALARM])

    @property
    def passed(self) -> bool:
        """Whether the model reproduces every statistic."""
        return not self.flagged

    def plot(self, ax: Any = None) -> Any:
        """A histogram of each simulated statistic, with the data's value. Returns the axes."""
        return _plot(self._statistics, self.flagged, ax)

    def _passages(self) -> list[Passage]:
        flagged, verdict = self.flagged, "The model reproduces all of these."
        if flagged:
            high = self.summary().eval("data > simulated")
            hints = dict.fromkeys(
                f"- {advice(self._family, self._statistics.hints, name, high[name])}"
                for name in flagged
            )
            verdict = "\n".join([f"The model misses: {', '.join(flagged)}.", *hints])
        count = self._statistics.replicated.shape[1]
        return [
            f"Posterior predictive check, {count:,} simulated data sets",
            self.summary(),
            verdict,
            _GLOSSARY,
            *self._notes,
        ]


class PriorPredictive(Document):
    """What the priors imply, before the outcome is seen."""

    def __init__(self, family: Family, theta: np.ndarray, rng: np.random.Generator):
        self._family, self._draws, self._seed = family, Draws(theta, 1), int(rng.integers(2**63))

    @cached_property
    def outcome(self) -> xr.DataArray:
        """Simulated outcomes, by `chain`, `draw` and row."""
        theta, index = self._draws.theta, self._family.sample.index
        refuse_oversize(len(index), len(theta), "Ask prior_predictive() for fewer draws.")
        return labelled(
            replicate(self._family, theta, np.random.default_rng(self._seed))[None], index
        )

    @cached_property
    def effects(self) -> Estimates:
        """The average marginal effects under the prior."""
        with np.errstate(all="ignore"):  # wide priors reach parameters whose means overflow
            averages = marginal_effects(self._family, self._draws)
        title = "Average marginal effects under the prior"
        return Estimates(
            averages.index,
            averages.values,
            self._draws,
            Captions(title),
            has_mean=averages.has_mean,
        )

    @cached_property
    def _statistics(self) -> Statistics:
        rng = np.random.default_rng(self._seed)
        return predictive_statistics(self._family, self._draws.theta, rng, residuals=False)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The median and interval of the outcome's statistics and of each average effect."""
        effects = self.effects.draws.values[0].T
        names = [":".join(key) for key in self.effects.index]
        if self._family.is_generative:
            names = self._statistics.names + names
            effects = np.vstack([self._statistics.replicated, effects])
        return pd.DataFrame(
            _quantiles(effects, prob),
            pd.Index(names, name="quantity"),
            ["median", "conf_low", "conf_high"],
        )

    def plot(self, ax: Any = None) -> Any:
        """A histogram of each statistic of the outcome, with the data's value. Returns the axes."""
        return _plot(self._statistics, [], ax)

    def _passages(self) -> list[Passage]:
        return [
            f"What the priors imply, from {len(self._draws.theta):,} draws, with 95% intervals",
            self.summary(),
        ]
