"""An outcome whose error is correlated with that of a selection equation."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.levels import group_covariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.families.means import CensoredMeans
from bayestobit.families.selected_normal import SelectedNormal, quantile_of
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value
from bayestobit.numerics.distributions import NORMAL

SELECTOR = EquationNames(
    formula="selection",
    key="selection",
    scale_key="selection_scale",
    prefix="selection:",
    sigma="selection:sigma",
)


@dataclass(frozen=True)
class Regime:
    """An outcome that is seen in the rows that are `selected`, or else in the others."""

    suffix: str  # of its formula, its predictors' keys, and sigma and rho
    selected: bool

    @cached_property
    def names(self) -> EquationNames:
        return EquationNames(
            formula=f"formula{self.suffix}",
            key=f"location{self.suffix}",
            scale_key=f"scale{self.suffix}",
            prefix=f"regime{self.suffix}:" if self.suffix else "",
            sigma=f"sigma{self.suffix}",
        )

    @property
    def rho(self) -> str:
        return "rho" + self.suffix

    def covariance(self, p: Predictors) -> Value:
        """Of its error with the selector's standardised one."""
        return ad.tanh(p[self.rho]) * ad.exp(p.get(self.names.scale_key, 0.0))


HECKMAN = (Regime("", selected=True),)
SWITCHING = (Regime("0", selected=False), Regime("1", selected=True))


class SelectedMeans:
    """The regimes' outcomes among rows that are selected or not, averaged over groups."""

    window = Window()  # the outcome's limits

    def __init__(self, p: Predictors, selector: CensoredMeans, regimes: Sequence[Regime]):
        self.p = p
        self.regimes = regimes
        self._inverse_sigma = 1.0 / selector.sigma
        self.index = (selector.latent - selector.lower) * self._inverse_sigma
        self.logarithm: Logarithm | None = None

    def unlogged(self, logarithm: Logarithm) -> "SelectedMeans":
        other = copy.copy(self)
        other.logarithm = logarithm
        return other

    @cached_property
    def probability(self) -> Value:
        return ad.exp(NORMAL.log_cdf(self.index))

    def _covariance(self, regime: Regime) -> Value:
        """Of a regime's whole error with the standardised whole error of the selector."""
        covariance = regime.covariance(self.p) * ad.exp(self.p.get(SELECTOR.scale_key, 0.0))
        shared = group_covariance(self.p, "selection", regime.names.key)
        return (covariance if shared is None else covariance + shared) * self._inverse_sigma

    def _variance(self, regime: Regime) -> Value:
        key = regime.names.key
        variance = ad.exp(self.p.get(regime.names.scale_key, 0.0) * 2.0)
        shared = group_covariance(self.p, key, key)
        return variance if shared is None else variance + shared

    def mean(self, regime: Regime, selected: bool | None = None) -> Value:
        """A regime's expected outcome in rows that are `selected` or not; with None, in all."""
        location = self.p[regime.names.key]
        sign = 1.0 if selected else -1.0
        index = self.index if selected else -self.index
        if self.logarithm:
            _, rate, offset = self.logarithm
            log_mean = location * rate + self._variance(regime) * (rate**2 / 2)
            if selected is not None:
                tilted = index + self._covariance(regime) * (sign * rate)
                log_mean = log_mean + NORMAL.log_cdf(tilted) - NORMAL.log_cdf(index)
            return ad.exp(log_mean) - offset
        if selected is None:
            return location
        inverse_mills = NORMAL.excess(index) - index
        return location + inverse_mills * (self._covariance(regime) * sign)

    def gain(self, selected: bool | None) -> Value:
        return self.mean(SWITCHING[1], selected) - self.mean(SWITCHING[0], selected)

    def observed_mean(self) -> Value:
        untreated = self.mean(SWITCHING[0], False)
        return untreated + (self.mean(SWITCHING[1], True) - untreated) * self.probability

    def _outcome(self, regime: Regime) -> SelectedNormal:
        sign = 1.0 if regime.selected else -1.0
        sd = ad.sqrt(self._variance(regime))
        correlation = self._covariance(regime) / sd * sign
        return SelectedNormal(self.p[regime.names.key], sd, self.index * sign, correlation)

    def share_beyond(self, regime: Regime, c: Value, side: float = 1.0) -> Value:
        """The probability of being in a regime with an outcome above `c`, or with -1 below."""
        return self._outcome(regime).share_beyond(c, side)

    def _alone(self) -> CensoredMeans:
        """With one regime, the outcome is that of all rows, selected or not."""
        regime = self.regimes[0]
        return CensoredMeans(
            NORMAL, self.p[regime.names.key], ad.sqrt(self._variance(regime)), self.window
        )

    def above(self, c: Value, latent: bool) -> Value:
        if len(self.regimes) == 1:
            return self._alone().above(c, latent)
        return self.share_beyond(self.regimes[0], c) + self.share_beyond(self.regimes[1], c)

    def quantile(self, q: float, latent: bool) -> Value:
        if len(self.regimes) == 1:
            return self._alone().quantile(q, latent)
        return quantile_of([self._outcome(regime) for regime in self.regimes], q)
