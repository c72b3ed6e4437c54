"""Outcomes that the model draws, and where the real ones lie among them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, refuse_oversize, require_count, require_probability
from bayestobit.data.units import LeftSide
from bayestobit.estimands import simulation
from bayestobit.estimands.predictive_intervals import predictive_quantiles
from bayestobit.families.identification import require_generative
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.seeds import Seed, generator
from bayestobit.progress import shows_progress
from bayestobit.results.estimates import labelled
from bayestobit.results.fit import Fit


class Outcomes(Fit):
    def _in_units(self, values: Array, units: str) -> Array:
        if choose("units", units, ("model", "original")) == "model":
            return values
        if not self.family.logarithm:
            raise ValueError('units="original" needs a logged outcome, as in "log(y) ~ x".')
        return self.family.logarithm.undone(values)

    @shows_progress("Simulating")
    def simulate(
        self,
        draws: int | None = None,
        latent: bool = False,
        seed: Seed = None,
        *,
        data: Any = None,
        units: str = "model",
    ) -> xr.DataArray:
        """Outcomes drawn from the predictive distribution, censored as the data are.

        A row that a selection model does not select is NaN. Groups are drawn afresh. After
        `mle()`, the parameters come from the normal approximation.

        Args:
            draws: How many draws of each chain to use; by default all.
            latent: Give instead the value behind each fitted row, given what was seen. That of
                `Hurdle` is the amount had the row passed; `Switching` has one for each `regime`.
            seed: The same seed gives the same values.
            data: New rows; by default the fitted ones.
            units: `"original"` undoes the logarithm of the outcome.

        Examples:
            >>> fit.simulate(draws=10, seed=1).shape
            (4, 10, 500)
        """
        family, rng = self.family, generator(seed)
        require_generative(family, "simulate()")
        if latent and data is not None:
            raise ValueError("latent=True concerns what the fitted rows showed. Leave data= out.")
        kept, theta, effects = (
            self._with_effects(draws, rng) if latent else (*self._draws(rng).thinned(draws), {})
        )
        rows = simulation.NewOutcomes(family, data)
        refuse_oversize(len(rows.index), len(theta), "Pass a smaller draws=.")
        if latent:
            values = simulation.impute(family, theta, effects, rng)
        else:
            values = (
                simulation.replicate(family, theta, rng)
                if data is None
                else rows.draw(theta, rng).T
            )[None]
        shape = (len(theta) // len(kept), len(kept), len(rows.index))
        first, *others = (
            labelled(v.reshape(shape), rows.index) for v in self._in_units(values, units)
        )
        array = (
            xr.concat([first, *others], pd.Index([0, 1], name="regime")).transpose(..., "regime")
            if others
            else first
        )
        name = (
            family.logarithm.original
            if family.logarithm and units == "original"
            else family.outcome_name
        )
        return array.assign_coords(draw=kept).rename(name)

    @shows_progress("Simulating")
    def impute(self, draws: int = 20, seed: Seed = None) -> list[pd.DataFrame]:
        """Copies of the fitted rows, with each censored value drawn from its range, in the data's
        units.

        Each copy rests on another draw of the parameters, as multiple imputation requires.

        Examples:
            >>> completed = fit.impute(draws=20, seed=1)
        """
        family, sample, rng = self.family, self.family.sample, generator(seed)
        require_generative(family, "impute()")
        require_count("draws", draws, 1)
        if not (family.latent and sample.formulas["formula"].outcome) or family.observed.is_binary:
            raise ValueError(
                "impute() fills in a censored column. Here, use simulate(latent=True)."
            )
        refuse_oversize(len(sample) * len(sample.source.names), draws, "Pass a smaller draws=.")
        _, theta, effects = self._with_effects(-(-draws // self._draws(rng).chains), rng)
        rows = np.flatnonzero(~family.observed.exact)
        side, frame, copies = LeftSide(sample, rows), sample.source_rows(), []
        for latent in simulation.impute(family, theta, effects, rng)[0, :draws]:
            values = sample.numbers(side.name).copy()
            values[rows] = side.inverse(latent[rows])
            copies.append(frame.assign(**{side.name: values}))
        return copies

    @shows_progress("Simulating")
    def predictive_interval(
        self, data: Any = None, prob: float = 0.95, *, units: str = "model", seed: Seed = 0
    ) -> pd.DataFrame:
        """The `low` and `high` end between which a row's new outcome falls with probability `prob`.

        They are quantiles of the distribution that `simulate` draws from; in a selection model,
        given that the outcome is seen. `seed` concerns the parameters' draws after `mle()`.

        Examples:
            >>> ends = fit.predictive_interval({"free_time": [1, 5]}, prob=0.8)
        """
        require_generative(self.family, "predictive_interval()")
        require_probability(prob)
        rows, draws = simulation.NewOutcomes(self.family, data), self._draws(generator(seed))
        ends = np.column_stack(
            [
                predictive_quantiles(self.family, rows, draws.theta, share, draws.is_exact)
                for share in ((1 - prob) / 2, (1 + prob) / 2)
            ]
        )
        ends = self._in_units(ends, units)
        return pd.DataFrame(np.sort(ends, axis=1), rows.index, ["low", "high"])

    def residuals(self, seed: Seed = None) -> pd.Series:
        """Randomised quantile residuals, which are standard normal if the model is right.

        A censored or bracketed row gets a random one from its range. They are taken at the
        estimate, and over the population of groups.

        Examples:
            >>> largest = fit.residuals(seed=1).abs().nlargest(5)
        """
        require_generative(self.family, "residuals()")
        values = simulation.quantile_residuals(
            self.family, self.uncertainty.theta.mean(axis=0), generator(seed)
        )
        return pd.Series(values, self.family.sample.index, name="residual")
