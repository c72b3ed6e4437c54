"""Heckman's model with an outcome that is 0 or 1 (Van de Ven and Van Praag, 1981), or censored."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Limits, RowLimits, Window, censor
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.family import Derived
from bayestobit.families.given_probit import GivenProbit, over_probit_error
from bayestobit.families.means import CensoredMeans, censored_tail
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.regimes import HECKMAN, Regime, SelectedMeans
from bayestobit.families.responses import Binary, Censored, LatentResponse
from bayestobit.families.selected_normal import SelectedNormal
from bayestobit.families.selection import SelectionFamily
from bayestobit.families.selection_wording import (
    binary_quantities,
    censored_quantities,
    with_binary_outcome,
    with_censored_outcome,
)
from bayestobit.families.single import warn_of_unmet_limits
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import NORMAL

(_REGIME,) = HECKMAN


def has_binary_outcome(sample: Sample, selection_limits: Limits) -> bool:
    """Whether it is 0 or 1, or one of two labels, in the rows that are selected."""
    side = sample.left_side("formula")
    selected = sample.outcome("selection", binary=not selection_limits)
    threshold = selection_limits.of(sample.frame)[0] if selection_limits else 0
    rows = (selected > threshold) & sample.having(side.variables)
    if not rows.any():
        return False
    column = sample.frame[side.variables[0]][rows]
    if side.expression.is_column and isinstance(column.iloc[0], str):
        return column.nunique() == 2
    y = sample.outcome("formula", rows)[rows]
    return set(np.unique(y)) == {0, 1}


def _by_quadrature(fields: Predictors, window: Window) -> MixedMeans:
    outcome = SelectedNormal(**fields)
    sd = outcome.sd * outcome.residual_share
    slope = outcome.sd * outcome.correlation

    def given(error: Value) -> CensoredMeans:
        return CensoredMeans(NORMAL, outcome.location + error * slope, sd, window)

    return over_probit_error(outcome.probit, given)


class LimitedMeans(SelectedMeans):
    """Of an outcome that is recorded inside a `window`. That of a probit starts at zero."""

    def __init__(self, p: Predictors, selector: CensoredMeans, window: Window):
        super().__init__(p, selector, HECKMAN)
        self.window = window

    @property
    def of_all(self) -> CensoredMeans:
        return self._alone().unlogged(self.logarithm) if self.logarithm else self._alone()

    @property
    def of_selected(self) -> GivenProbit:
        return self._given_selection(self._outcome(_REGIME))

    def _given_selection(self, outcome: SelectedNormal) -> GivenProbit:
        return GivenProbit(outcome, outcome._asdict(), self.window, _by_quadrature)

    @property
    def mean_of_selected(self) -> Value:
        """Limits included."""
        selected = self.of_selected
        if not self.logarithm:
            return selected.unconditional
        # Weighting the density by the original outcome shifts both normals.
        _, rate, offset = self.logarithm
        location, sd, probit, correlation = self._outcome(_REGIME)
        tilt = sd * rate
        tilted = SelectedNormal(location + sd * tilt, sd, probit + correlation * tilt, correlation)
        unlimited = self.mean(_REGIME, selected=True) + offset
        mean = unlimited * self._given_selection(tilted).probability
        for limit, share in zip(
            self.window, (selected.prob_lower, selected.prob_upper), strict=True
        ):
            if limit is not None:
                mean = mean + share * np.exp(limit * rate)
        return mean - offset


class _LimitedFamily(SelectionFamily):
    """Its `limits` are the outcome's, so a selecting amount has one limit for all rows."""

    derived_names = ()
    selects_by_limits = False

    def __init__(self, sample: Sample, selection_limits: Limits, limits: Limits):
        if selection_limits.columns:
            raise ValueError(
                "With a 0/1 or a censored outcome, selection_lower= must be a number. Subtract "
                f"{selection_limits.lower!r} from the left side of selection=, and pass 0."
            )
        super().__init__(sample, HECKMAN, selection_limits, limits)

    @property
    def is_multilevel(self) -> bool:
        """Intercepts too are sampled: quadrature would need a bivariate normal at every node."""
        return bool(self.blocks)

    def _observed(self) -> Observed:
        return replace(self.outcomes[0].observed, selector=self.selector.observed)

    def means(self, p: Predictors, window: Window) -> LimitedMeans:
        lower = self.selection_limits.lower
        selector = self.selector.means(p, Window(None if lower is None else np.array([lower])))
        return LimitedMeans(p, selector, window)

    def mills_coefficients(self, constants: Predictors) -> list[Derived]:
        return []

    def seen_above(self, means: SelectedMeans, c: Array) -> tuple[Value, Value]:
        above, seen = super().seen_above(means, c)
        return censored_tail(above, c, means.window, whole=seen), seen

    def _record_selector(self, latent: Array, limits: RowLimits) -> Observed:
        lower, upper = self.selector.limits
        return self.selector.record(latent, (lower[:1], upper[:1]))

    def _record_outcome(self, latent: Array, limits: RowLimits) -> Observed:
        return self.outcomes[0].record(latent, limits)


class BinarySelectionFamily(_LimitedFamily):
    def __init__(self, sample: Sample, selection_limits: Limits):
        super().__init__(sample, selection_limits, Limits())

    def _outcome(self, regime: Regime, rows: Array, name: str) -> LatentResponse:
        y = self.sample.outcome("formula", rows, binary=True)
        return Binary(self.sample, Observed.sign(y), name, regime.names)

    def _describe_heckman(self) -> None:
        super()._describe_heckman()
        self.quantities = binary_quantities(self._event, self.outcome_name)
        self.wording = with_binary_outcome(self.wording, self.observed)

    def means(self, p: Predictors, window: Window) -> LimitedMeans:
        return super().means(p, Window(np.zeros(1)))

    def _record_outcome(self, latent: Array, limits: RowLimits) -> Observed:
        return Observed.sign(np.where(np.isnan(latent), np.nan, latent > 0))


class CensoredSelectionFamily(_LimitedFamily):
    def _outcome(self, regime: Regime, rows: Array, name: str) -> LatentResponse:
        observed = censor(self.sample, "formula", self.limits, rows)
        warn_of_unmet_limits(self.sample, self.limits, self._where_seen(observed), name)
        return Censored(self.sample, observed, name, regime.names, limits=self.row_limits)

    def _where_seen(self, observed: Observed) -> Observed:
        return Observed.within(*(x[observed.seen] for x in (observed.value, *self.row_limits)))

    def _describe_heckman(self) -> None:
        super()._describe_heckman()
        self.offer(partial(censored_quantities, self._event), self.logarithm, has_mean=True)
        seen = self._where_seen(self.observed)
        self.wording = with_censored_outcome(self.wording, self.limits, seen)
