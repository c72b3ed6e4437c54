"""The widest sceptical prior under which an effect's interval holds a null value."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.arguments import choose, require_probability
from bayestobit.estimands.effects import Contrast, marginal_effects
from bayestobit.estimands.plan import Effect
from bayestobit.estimands.which import resolve
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.prior import Prior
from bayestobit.report.document import Document, Passage
from bayestobit.report.tables import number

_DRAWS = 2500  # in each chain of a refit, since the answer rests on a tail
_NEARBY = np.geomspace(1 / 4, 4, 161)  # the widths, relative to a refit's, that it may speak for
_WIDEST, _NARROWEST = 1e4, 1e-3  # in units of what the data say of the slope


class TippingPoint(Document):
    """How sceptical a prior would have to be to overturn an effect.

    Attributes:
        width: The SD of the widest Normal prior centred on zero under which the effect's interval
            holds `null`. It is `inf` if the interval holds it anyway, and 0 if none makes it.
    """

    def __init__(self, fit: Any, parameter: str, effect: str | None, prob: float, null: float):
        require_probability(prob)
        layout, self._model, self.prob, self.null = fit.family.layout, fit.model, prob, float(null)
        self._fit = fit
        slopes = {
            name.replace(" ", ""): name
            for p, at in layout
            if p.design
            for name in layout.names[at][p.design.has_intercept :]
        }
        self.parameter = slopes.get(str(parameter).replace(" ", "")) or choose(
            "slope", parameter, slopes.values()
        )
        self._position = layout.names.index(self.parameter)
        self.which, self._effect = self._chosen(fit, effect)
        self._words = fit.family.quantities[self.which].words
        default = self._model.prior.defaults.priors[self.parameter].keywords["sigma"]
        slope, values = self._refit(_WIDEST * default, 1000)
        self._size, self._sd = float(np.hypot(slope.mean(), slope.std())), float(slope.std())
        self._side = 1.0 if np.median(values) > null else -1.0
        self._interval = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2])
        self.width = (
            np.inf if self._beyond(values).mean() >= (1 - prob) / 2 else self._search(slope)
        )

    def _chosen(self, fit: Any, wanted: str | None) -> tuple[str, Effect]:
        averages, quantities = fit.average_effects, fit.family.quantities
        carried = [e for e in averages.effects.values() if self._position in e.parameters]
        if not carried:
            raise ValueError(f"No effect passes through {self.parameter}.")
        if wanted is None:
            rows = zip(averages.index, averages.values, strict=True)
            moved = (
                which
                for (which, label), values in rows
                if label == carried[0].label and values.any()
            )
            return next(moved), carried[0]
        options = {which: (which, carried[0]) for which in quantities}
        options |= {
            f"{w}:{label}": (w, e) for w in quantities for label, e in averages.effects.items()
        }
        return options[choose("effect", wanted, options)]

    def _refit(self, width: float, draws: int = _DRAWS) -> tuple[Array, Array]:
        """Draws of the slope and of the effect."""
        priors = self._model.prior.replacing({self.parameter: Prior("Normal", mu=0, sigma=width)})
        fit = self._fit.refitted(priors, draws)
        averages = marginal_effects(
            fit.family,
            fit.uncertainty,
            resolve(fit.family, self.which),
            Contrast(self._effect.variable),
        )
        row = averages.index.get_loc((self.which, self._effect.label))
        return fit.uncertainty.theta[:, self._position], averages.values[row]

    def _beyond(self, values: Array) -> Array:
        return self._side * (values - self.null) <= 0

    def _search(self, slope: Array) -> float:
        """Refit, and reweigh those draws to nearby widths, until they span the turn."""
        tail, low, high = (1 - self.prob) / 2, _NARROWEST * self._sd, _WIDEST * self._size
        if self._beyond(self._refit(low, 1000)[1]).mean() < tail:
            return 0.0
        # It would be this if the likelihood were normal, and the effect had the slope's sign.
        excess = (slope.mean() / self._sd / special.ndtri(tail)) ** 2 - 1
        width = self._sd / np.sqrt(max(excess, 0.02))
        while high > 1.02 * low:
            width = width if low < width < high else np.sqrt(low * high)
            (slope, values), widths = self._refit(width), width * _NEARBY
            weights = special.softmax(np.outer(width**-2 - widths**-2.0, slope**2 / 2), axis=1)
            sound = 1 / (weights**2).sum(axis=1) > 0.6 * len(slope)
            widths, holds = widths[sound], weights[sound] @ self._beyond(values) >= tail
            if holds.any() and not holds[-1]:
                return float(widths[holds][-1])
            low, high = (max(low, widths[-1]), high) if holds[-1] else (low, min(high, widths[0]))
        return float(np.sqrt(low * high))

    def plot(self, ax: Any = None) -> Any:
        """The effect's interval against the prior's width. Returns the axes."""
        from bayestobit.report.plots.diagnostics import plot_tipping

        middle = self.width if 0 < self.width < np.inf else self._sd
        widths = np.geomspace(middle / 10, max(10 * middle, 3 * self._size), 11)
        draws = np.array([self._refit(width, 1000)[1] for width in widths])
        low, high = np.quantile(draws, [(1 - self.prob) / 2, (1 + self.prob) / 2], axis=1)
        table = pd.DataFrame(
            {"estimate": draws.mean(axis=1), "conf_low": low, "conf_high": high}, widths
        )
        label = f"Effect of {self._effect.label} on the {self._words}"
        return plot_tipping(table, label, self.parameter, self.null, self.width, self.prob, ax)

    def _passages(self) -> list[Passage]:
        low, high = map(number, self._interval)
        effect = f"effect of {self._effect.label} on the {self._words}"
        start = (
            f"With a wide prior on {self.parameter}, [{low}, {high}] is the {100 * self.prob:g}% "
            f"interval of the {effect}."
        )
        if self.width == np.inf:
            return [f"{start} It holds {self.null:g} anyway, so there is nothing to overturn."]
        if not self.width:
            return [
                f"{start} No Normal prior centred on zero makes it hold {self.null:g}: the effect "
                f"remains even with {self.parameter} at zero."
            ]
        return [
            f"{start} It holds {self.null:g} only under a prior as sceptical as Normal(0, "
            f"{number(self.width, 3)}), which puts 95% of {self.parameter} within "
            f"{number(1.96 * self.width, 3)} of zero. That SD is {self.width / self._sd:.2g} times "
            "the posterior SD under the wide prior."
        ]
