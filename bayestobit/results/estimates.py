"""Labelled quantities with their uncertainty: effects, predictions and the like."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd

from bayestobit.arguments import choose, refuse_oversize, require_probability
from bayestobit.estimands.effects import relative_to_a_logarithm
from bayestobit.estimands.hypotheses import Hypothesis, differences, names_of
from bayestobit.estimands.many_rows import table_from_few_draws
from bayestobit.estimands.predictions import Predictions
from bayestobit.estimation.uncertainty import (
    COLUMNS,
    Delta,
    Draws,
    Facts,
    Uncertainty,
    has_heavy_tails,
)
from bayestobit.lazy import xr
from bayestobit.numerics import interpolation
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, each, spans
from bayestobit.progress import shows_progress
from bayestobit.report.captions import MEDIANS, Captions
from bayestobit.report.document import Document, Passage

_PRINTED_ROWS = 120
_PROFILES = 200
_DENSITIES = 500  # more than any figure holds


def labelled(values: Array, index: pd.Index) -> xr.DataArray:
    from bayestobit.results.labelled import with_labels

    return with_labels(values, index)


class Origin(NamedTuple):
    """What a profile interval needs: the result, and the values under any other uncertainty."""

    result: Any
    values: Callable[[Uncertainty], Any]


def _then(
    function: Callable[[Array], Array],
    values: Callable[..., Any],
    count: int,
    uncertainty: Uncertainty,
) -> Array:
    found = values(uncertainty)
    return function(found(np.arange(count)) if callable(found) else found)


class Estimates(Document):
    """Effects, predictions or other quantities, each with its uncertainty.

    Attributes:
        index: The label of each quantity.
    """

    def __init__(
        self,
        index: pd.Index,
        values: Array | Callable[[Array], Array],
        uncertainty: Uncertainty,
        captions: Captions,
        no_error: Sequence[bool] | Array = (),
        bounds: tuple[float, float] | Array = (-np.inf, np.inf),
        has_mean: bool | Array = True,
        reach: float = np.inf,
        origin: Origin | None = None,
    ):
        self.index, self.captions, self._origin = index, captions, origin
        self._all = np.arange(len(index))
        self._compute = values if callable(values) else values.__getitem__
        self._uncertainty, self._bounds = uncertainty, np.broadcast_to(bounds, (len(index), 2))
        self._has_mean, self._reach = np.broadcast_to(has_mean, len(index)), reach
        self._no_error = np.asarray(no_error, bool) if len(no_error) else np.zeros(len(index), bool)

    @property
    def title(self) -> str:
        """What the quantities are."""
        return self.captions.title

    @property
    def legend(self) -> Mapping[str, str]:
        """What each `which` among them means."""
        return self.captions.legend

    def __len__(self) -> int:
        return len(self.index)

    def _in_blocks(self, rows: Array, reduce: Callable[[Array], Array]) -> Array:
        vectors = len(self._uncertainty.theta)
        interpolation.prepare(len(rows) * vectors)
        blocks = [rows[span] for span in spans(len(rows), CELLS // vectors)]
        return np.vstack(list(each(reduce, blocks or [rows], 5 * len(rows) * vectors)))

    def _table(
        self, rows: Array, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame:
        has_mean, uncertainty = self._has_mean, self._uncertainty
        if choose("point", point, (None, "mean", "median")):
            has_mean = np.broadcast_to(point == "mean", len(self))

        def reduce(block: Array) -> Array:
            facts = Facts(self._bounds[block], has_mean[block], self._reach)
            return uncertainty.table(self._compute(block), prob, interval, facts)

        exact, quick = partial(self._in_blocks, reduce=reduce), None
        is_usual = len(rows) == len(self) and interval == "eti" and has_mean.all()
        if is_usual and isinstance(self._compute, Predictions) and isinstance(uncertainty, Draws):
            require_probability(prob)
            quick = table_from_few_draws(self._compute, uncertainty, prob, exact)
        values, from_few = quick or (exact(rows), 0)
        values[self._no_error[rows], 1:] = np.nan
        table = pd.DataFrame(values, index=self.index[rows], columns=COLUMNS)
        table.attrs |= {"rows_from_few_draws": from_few} if from_few else {}
        return table

    @shows_progress("Summarising")
    def summary(
        self, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame:
        """The estimate, its standard error and its interval for each quantity.

        Args:
            prob: The interval's probability.
            interval: `"eti"` for equal tails, or `"hdi"` for the highest density. After `mle()`,
                `"profile"` for the values that a likelihood-ratio test would not reject.
            point: A posterior's `"mean"` with its SD, or its `"median"` with half the distance
                between its 16% and 84% points. By default the mean, where it exists.

        Examples:
            >>> table = fit.marginal_effects().summary(prob=0.9)
        """
        if interval != "profile":
            return self._table(self._all, prob, interval, point)
        table = self._table(self._all, prob, "eti", point)
        if self._origin is None or self.is_posterior:
            raise ValueError('interval="profile" is for estimates of mle(). Use "eti" or "hdi".')
        if len(self) > _PROFILES:
            raise ValueError(f"A profile takes many fits; ask for at most {_PROFILES} estimates.")
        profile = self._origin.result.profile(prob)
        for row in np.flatnonzero(table["std_error"].notna()):
            one = partial(_then, itemgetter(row), self._origin.values, len(self))
            table.iloc[row, 2:] = [profile.end(one, sign) for sign in (-1, 1)]
        return table

    @shows_progress("Computing")
    def _values(self) -> Array:
        way_out = "Use summary(), which works in blocks, or predict on fewer rows."
        refuse_oversize(len(self), len(self._uncertainty.theta), way_out)
        return self._in_blocks(self._all, self._compute)

    @np.errstate(all="ignore")
    def _derived(
        self,
        index: pd.Index,
        function: Callable[[Array], Array],
        captions: Captions,
        bounds: Any = (-np.inf, np.inf),
    ) -> Estimates:
        """Estimates of a `function` of these values. They lack what any that they read lacks."""
        values = self._values()
        found, lacking = function(values), []
        for rows in (self._no_error, ~self._has_mean):
            nudges = 1 + 1e-3 * np.sqrt(np.arange(2.0, len(self) + 2))[:, None] * rows[:, None]
            moved = function(values * nudges) if rows.any() else found
            lacking.append((np.abs(moved - found) > 1e-9 * np.abs(found)).any(axis=1))
        has_mean = ~lacking[1] & ~has_heavy_tails(found)
        origin = self._origin and self._origin._replace(
            values=partial(_then, function, self._origin.values, len(self))
        )
        return Estimates(
            index, found, self._uncertainty, captions, lacking[0], bounds, has_mean, origin=origin
        )

    def contrast(self, level: str, how: str = "pairwise", measure: str = "difference") -> Estimates:
        """Differences along one level of the index, labelled as in `south - north`.

        Args:
            level: Its name, such as that of a variable in `by=` or `at=`.
            how: `"pairwise"`; `"reference"`, against the first; or `"sequential"`.
            measure: `"difference"` or `"ratio"`.

        Examples:
            >>> gap = fit.marginal_effects(at={"free_time": [1, 5]}).contrast("free_time")
        """
        is_ratio = choose("measure", measure, ("difference", "ratio")) == "ratio"
        if is_ratio and self.captions.has_logarithms:
            raise relative_to_a_logarithm('measure="ratio"')
        index, later, earlier = differences(self.index, level, how, "/" if is_ratio else "-")
        title = f"{self.title}: {measure}s by {level}"
        captions = self.captions._replace(
            title=title, axes={"": title}, targets={}, has_margins=False, has_logarithms=False
        )
        positive = is_ratio and (self._bounds[:, 0] >= 0).all()
        combine = np.divide if is_ratio else np.subtract
        return self._derived(
            index,
            lambda v: combine(v[later], v[earlier]),
            captions,
            (0 if positive else -np.inf, np.inf),
        )

    def transform(self, function: Callable[[pd.DataFrame], Any]) -> Estimates:
        """Estimates of any function of these.

        Args:
            function: It gets a frame with one column for each estimate, and one row for each
                draw, or after `mle()` each small step. It returns a series or a frame with
                those rows.

        Examples:
            >>> minutes = fit.marginal_effects("unconditional").transform(lambda frame: 60 * frame)
        """

        def applied(values: Array) -> pd.DataFrame:
            found = function(pd.DataFrame(values.T, columns=self.index, copy=True))
            if np.ndim(found) not in (1, 2) or len(found) != values.shape[1]:
                raise ValueError(
                    "The function must return a series or a frame with one row for each that it "
                    "gets."
                )
            return (
                found.to_frame("transformed" if found.name is None else found.name)
                if isinstance(found, pd.Series)
                else pd.DataFrame(found)
            )

        with np.errstate(all="ignore"):
            index = applied(self._values()).columns
        return self._derived(
            index, lambda v: applied(v).to_numpy(float).T, Captions("Transformed estimates")
        )

    def hypothesis(self, *texts: str) -> Estimates:
        """Functions of these estimates, as in `"educ - exper"` or `"educ = 2 * exper"`.

        A name is a row's label, with the levels of the index joined by colons. Those levels that
        have one value may be left out. An equation stands for its left side less its right.

        Examples:
            >>> gap = fit.marginal_effects().hypothesis("unconditional - conditional")
        """
        given = [
            text for item in texts for text in (item if isinstance(item, list | tuple) else [item])
        ]
        if not given:
            raise ValueError('hypothesis() needs some text, such as "educ - exper".')
        parsed = [Hypothesis(text, names_of(self.index)) for text in given]
        index = pd.Index(given, name="hypothesis")
        return self._derived(
            index, lambda v: np.array([one(v) for one in parsed]), Captions("Hypotheses")
        )

    def test(
        self, null: float = 0, rope: tuple[float, float] | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """`summary()` with a test of each estimate against `null`.

        A posterior gets `p_direction`, its larger share on one side of `null`, and with a `rope`
        (a region of practical equivalence) `p_rope`, its share inside. `mle()` gets `z`, or
        `t` where it has degrees of freedom, and `p_value`.

        Examples:
            >>> table = fit.marginal_effects("unconditional").test(rope=(-0.1, 0.1))
        """
        if not isinstance(null, Real) or not np.isfinite(float(null)):
            raise ValueError(f"null= must be one number, not {null!r}.")
        if rope is not None and not (np.shape(rope) == (2,) and rope[0] < rope[1]):
            raise ValueError(f"rope= takes a low and a high end, as in (-5, 5), not {rope!r}.")
        table = self.summary(prob)
        if not self.is_posterior:
            if rope is not None:
                raise ValueError(
                    "rope= is a share of a posterior. Use fit(), or read the interval."
                )
            z = (table["estimate"] - null) / table["std_error"]
            assert isinstance(self._uncertainty, Delta)
            table[self._uncertainty.statistic] = z
            return table.assign(p_value=self._uncertainty.p_values(self._compute(self._all), z))

        def shares(rows: Array) -> Array:
            values, (low, high) = self._compute(rows), (0, 0) if rope is None else rope
            sides = np.maximum((values > null).mean(axis=1), (values < null).mean(axis=1))
            inside = ((values >= low) & (values <= high)).mean(axis=1)
            return np.where(np.isnan(values[:, :1]), np.nan, np.column_stack([sides, inside]))

        table[["p_direction", "p_rope"]] = self._in_blocks(self._all, shares)
        return table if rope is not None else table.drop(columns="p_rope")

    def vcov(self) -> pd.DataFrame:
        """The estimates' covariance; NaN for one that has no standard error.

        Examples:
            >>> covariance = fit.marginal_effects().vcov()
        """
        refuse_oversize(len(self), len(self), "Ask for fewer estimates.")
        root = self._uncertainty.deviations(self._values())
        root[self.summary()["std_error"].isna()] = np.nan
        return pd.DataFrame(root @ root.T, self.index, self.index)

    # A user's function in transform() is beyond the standard pickle.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @property
    def shows_medians(self) -> bool:
        """Whether `summary()` gives some medians, since their posteriors have no mean."""
        return self.is_posterior and not self._has_mean.all()

    @property
    def is_posterior(self) -> bool:
        return isinstance(self._uncertainty, Draws)

    @property
    def draws(self) -> xr.DataArray:
        """The posterior draws, by `chain`, `draw` and the levels of the index."""
        if not isinstance(self._uncertainty, Draws):
            raise AttributeError("Only a posterior has draws. Use fit() in place of mle().")
        vectors, chains = len(self._uncertainty.theta), self._uncertainty.chains
        values = self._values()
        return labelled(values.T.reshape(chains, vectors // chains, len(self)), self.index)

    def describe_intervals(self, prob: float = 0.95) -> str:
        return f"{100 * prob:g}% {'credible' if self.is_posterior else 'confidence'} intervals"

    def plot(self, kind: str | None = None, *, ax: Any = None, prob: float = 0.95) -> Any:
        """Draw the estimates with their intervals, in a panel for each `which`.

        Args:
            kind: `"forest"`, `"density"`, `"ranked"` (many rows, in rising order), `"curve"`
                (against the first variable of `at` or `by`) or `"margins"` (of `decompose`).
                By default, the one that suits the estimates.
            ax: Matplotlib axes to draw on, one for each panel. By default a new figure.
            prob: The intervals' probability.

        Returns:
            The axes, or an array of them if there are several panels.

        Examples:
            >>> axes = fit.marginal_effects().plot("density")
        """
        from bayestobit.report.plots.estimates import kinds_for, of_estimates

        kinds = kinds_for(self.index, self.captions)
        kind = kinds[0] if kind is None else choose("kind of plot for these estimates", kind, kinds)
        table = self.plotted(prob, kind == "density")
        return of_estimates(table, kind, self.captions, self.describe_intervals(prob), ax)

    def plotted(self, prob: float, with_draws: bool) -> pd.DataFrame:
        """The summary, and if asked a column with each row's draws, or None where it has none."""
        table = self.summary(prob)
        if with_draws:
            table["draws"] = (
                list(self._compute(self._all))
                if self.is_posterior and len(self) <= _DENSITIES
                else None
            )
        return table

    def _passages(self) -> list[Passage]:
        heading, count = f"{self.title}, with {self.describe_intervals()}", len(self)
        if count <= _PRINTED_ROWS:
            table = self.summary()
        else:
            heading += f"\nThe first and last 10 of {count:,} rows; summary() has them all."
            table = pd.concat([self._table(self._all[:10]), self._table(self._all[-10:])])
        lines = [f"{key}: {meaning}" for key, meaning in self.legend.items()]
        if self.shows_medians:
            lines.append(MEDIANS)
        return [heading, table, *(["\n".join(lines)] if lines else [])]
