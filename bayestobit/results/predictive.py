"""Predictive checks, before and after the data (Gelman, Meng and Stern, 1996)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import refuse_oversize
from bayestobit.diagnostics.checks import MANY_ROWS, Statistics, advice, predictive_statistics
from bayestobit.estimands.effects import marginal_effects
from bayestobit.estimands.simulation import impute, in_draws, replicate
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.report.captions import Captions
from bayestobit.report.document import Document, Passage
from bayestobit.results.estimates import Estimates, labelled
from bayestobit.results.protocols import SampledFit

_ALARM = 0.01  # two-sided. With some ten statistics, a right model then rarely trips one.
_REPLICATES = 1000
_REPLICATES_OF_MANY_ROWS = 400  # fewer, for time; p can still fall below `_ALARM`
_GLOSSARY = (
    "Mean, spread (SD), skew and tail (kurtosis) concern the rows inside the limits. "
    "Residuals are their distances from the model's mean for such rows; the trend is the "
    "residuals' correlation with that mean."
)


def _median_and_interval(values: Array, prob: float) -> Array:
    """Three columns, from each row's finite values. What is zero but for rounding shows as zero."""
    finite = pd.DataFrame(np.where(np.isfinite(values), values, np.nan))
    quantiles = finite.quantile([0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1).to_numpy().T
    is_rounding = np.abs(quantiles) < 1e-9 * np.ptp(quantiles, axis=1, keepdims=True)
    return np.where(is_rounding, 0.0, quantiles)


def _plot(statistics: Statistics, flagged: list[str], ax: Any) -> Any:
    from bayestobit.report.plots.diagnostics import plot_statistics

    return plot_statistics(statistics, [name in flagged for name in statistics.names], ax)


def posterior_check(fit: SampledFit, rng: np.random.Generator, time: str | None) -> Check:
    """Simulate a data set from each of some draws, and take its statistics and the data's."""
    family = fit.family
    run = fit.run
    chains, chain_length = run.shape
    has_many_rows = len(family.sample) > MANY_ROWS
    replicates = _REPLICATES_OF_MANY_ROWS if has_many_rows else _REPLICATES
    count = min(math.ceil(replicates / chains), chain_length)
    if family.observed.brackets:
        # Statistics need values, so those of the data are imputed within their brackets.
        if run.effects:
            count = min(count, len(run.with_effects))
        _, theta, effects = fit.draw_source.with_effects(count, rng)
        imputing = slice(None, None, 10 if has_many_rows else 1)
        imputed = impute(family, theta[imputing], in_draws(effects, imputing), rng)[0]
    else:
        _, theta = fit.uncertainty.thinned(count)
        imputed = None
    return Check(family, predictive_statistics(family, theta, rng, imputed=imputed, time=time))


class Check(Document):
    """Statistics of the data beside those of data simulated from the posterior."""

    def __init__(self, family: Family, statistics: Statistics, notes: Sequence[str] = ()):
        self._family = family
        self._statistics = statistics
        self._notes = notes

    def noting(self, note: str) -> Check:
        return Check(self._family, self._statistics, [*self._notes, note])

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each statistic in the data and in the replicates, a two-sided p, and a reading."""
        observed = self._statistics.observed
        replicated = self._statistics.replicated
        above = (replicated >= observed).sum(axis=1)
        below = (replicated <= observed).sum(axis=1)
        usable = (np.isfinite(observed) & np.isfinite(replicated)).sum(axis=1)
        p = np.minimum(2 * (np.minimum(above, below) + 1) / (usable + 1), 1)
        in_data = _median_and_interval(observed, prob)[:, 0]
        table = pd.DataFrame(
            np.column_stack([in_data, _median_and_interval(replicated, prob), p]),
            index=pd.Index(self._statistics.names, name="statistic"),
            columns=["data", "simulated", "conf_low", "conf_high", "p"],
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

    def _verdict(self) -> str:
        """What the model misses, with each piece of advice once."""
        flagged = self.flagged
        if not flagged:
            return "The model reproduces all of these."
        table = self.summary()
        is_too_high = table["data"] > table["simulated"]
        lines = [f"The model misses: {', '.join(flagged)}."]
        for name in flagged:
            line = f"- {advice(self._family, self._statistics.hints, name, is_too_high[name])}"
            if line not in lines:
                lines.append(line)
        return "\n".join(lines)

    def _passages(self) -> list[Passage]:
        count = self._statistics.replicated.shape[1]
        heading = f"Posterior predictive check, {count:,} simulated data sets"
        return [heading, self.summary(), self._verdict(), _GLOSSARY, *self._notes]


class PriorPredictive(Document):
    """What the priors imply, before the outcome is seen."""

    def __init__(self, family: Family, theta: Array, rng: np.random.Generator):
        self._family = family
        self._draws = Draws(theta, chains=1)
        # Outcomes are drawn when they are first read, and must not depend on what was read before.
        self._seed = int(rng.integers(2**63))

    @cached_property
    def outcome(self) -> xr.DataArray:
        """Simulated outcomes, by `chain`, `draw` and row."""
        theta = self._draws.theta
        index = self._family.sample.index
        refuse_oversize(len(index), len(theta), "Ask prior_predictive() for fewer draws.")
        outcomes = replicate(self._family, theta, np.random.default_rng(self._seed))
        return labelled(outcomes[None], index)

    @cached_property
    def effects(self) -> Estimates:
        """The average marginal effects under the prior."""
        with np.errstate(all="ignore"):  # wide priors reach parameters whose means overflow
            averages = marginal_effects(self._family, self._draws)
        captions = Captions("Average marginal effects under the prior")
        return Estimates(
            averages.index, averages.values, self._draws, captions, has_mean=averages.has_mean
        )

    @cached_property
    def _statistics(self) -> Statistics:
        rng = np.random.default_rng(self._seed)
        return predictive_statistics(self._family, self._draws.theta, rng, residuals=False)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The median and interval of the outcome's statistics and of each average effect."""
        values = self.effects.draws.values[0].T
        names = [":".join(key) for key in self.effects.index]
        if self._family.is_generative:
            names = self._statistics.names + names
            values = np.vstack([self._statistics.replicated, values])
        return pd.DataFrame(
            _median_and_interval(values, prob),
            index=pd.Index(names, name="quantity"),
            columns=["median", "conf_low", "conf_high"],
        )

    def plot(self, ax: Any = None) -> Any:
        """A histogram of each statistic of the outcome, with the data's value. Returns the axes."""
        return _plot(self._statistics, [], ax)

    def _passages(self) -> list[Passage]:
        return [
            f"What the priors imply, from {len(self._draws.theta):,} draws, with 95% intervals",
            self.summary(),
        ]
