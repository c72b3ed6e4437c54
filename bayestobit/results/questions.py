"""Effects and expected values, as users ask for them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, listed
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.data.table import Table
from bayestobit.estimands import effects, extrapolation
from bayestobit.estimands.effects import Averages, Contrast
from bayestobit.estimands.plan import Step
from bayestobit.estimands.populations import At, Population
from bayestobit.estimands.predictions import Predictions
from bayestobit.estimands.regressors import with_sampled_regressors
from bayestobit.estimands.which import Above, Names, Quantile, Which, resolve
from bayestobit.estimation.uncertainty import Delta, Uncertainty
from bayestobit.families.quantities import Quantity
from bayestobit.families.row_masks import has_rows_for, rows_for
from bayestobit.numerics.autodiff import Array
from bayestobit.progress import shows_progress
from bayestobit.report.captions import Captions
from bayestobit.report.markup import capital
from bayestobit.results.estimates import Estimates, Origin
from bayestobit.results.fit import Fit

_MARGINS = {
    "intensive": "the change in the mean inside the limits, times the chance of being there",
    "extensive": "the change from rows that cross a limit",
    "total": "their sum, the unconditional effect",
    "ratio": "the total over the latent effect, which for a linear term is its coefficient",
}


_MEASURED = {
    "difference": ("Marginal effects", "effect on", "Effect"),
    "ratio": ("Ratios", "ratio, after over before, of", "Ratio"),
    "elasticity": ("Elasticities", "elasticity of", "Elasticity"),
    "semi-elasticity": ("Semi-elasticities", "change in the logarithm of", "Relative effect"),
}


def _title(name: str, asked: Population) -> str:
    at, by, over = asked
    title = f"{name} at the means" if asked.is_at_means else f"Average {name.lower()}"
    title += f" at fixed {', '.join(at)}" if isinstance(at, Mapping) and at else ""
    title += f", where {over}" if over else ""
    return title + (f", by {by if isinstance(by, str) else ', '.join(by)}" if by else "")


def _values(compute: Callable[[Uncertainty], Averages], uncertainty: Uncertainty) -> Array:
    return compute(uncertainty).values


class Questions(Fit):
    @cached_property
    @shows_progress("Averaging")
    def average_effects(self) -> Averages:
        """The default effects, which reports, comparisons and sensitivity all need."""
        return effects.marginal_effects(self.family, self.uncertainty)

    def _estimates(
        self,
        compute: Callable[[Uncertainty], Averages],
        averages: Averages,
        captions: Captions,
        reach: float = np.inf,
    ) -> Estimates:
        if known := [factor.name for factor in self.family.equations.level_effects]:
            own = f"with each level's own effects of {' and '.join(known)}"
            captions = captions._replace(title=f"{captions.title}, {own}")
        if self.family.groupings and averages.effects:
            groups = "the other groups" if known else "groups"
            captions = captions._replace(title=f"{captions.title}, over the population of {groups}")
        no_error = []
        if isinstance(self.uncertainty, Delta) and self.family.separation.size and averages.effects:
            labels, unbounded = averages.index.get_level_values("variable"), self.family.unbounded
            no_error = [any(unbounded[averages.effects[label].parameters]) for label in labels]
        index, values, has_mean, _, bounds = averages
        origin = Origin(self, partial(_values, compute))
        return Estimates(
            index, values, self.uncertainty, captions, no_error, bounds, has_mean, reach, origin
        )

    def averaged_over(self, quantity: Quantity, asked: Population = effects.EVERYONE) -> str:
        """The rows behind an average, in words, if a reader might take them for others."""
        rows = rows_for(self.family, replace(quantity, among=None))
        if rows is not None:
            rows = rows if quantity.among is None else rows & quantity.among
            return f", over the {rows.sum():,} rows that have its regressors"
        if asked.is_at_means or not (quantity.is_conditional or quantity.among is not None):
            return ""
        everyone = quantity.among is None and asked.over is None
        return ", averaged over all rows" if everyone else ", averaged over those rows"

    def _reach(self, quantities: list[Quantity]) -> float:
        linear = all(q.has_mean for q in quantities) and any(q.within_limits for q in quantities)
        return self.family.layout.predictors["location"].spread if linear else np.inf

    def _resolved(self, which: Which, units: str) -> list[Quantity]:
        quantities, latent = resolve(self.family, which, units), self.family.latent
        if latent and latent.errors == "logistic" and self.family.logarithm and units == "original":
            p = self.family.equations.at_rows(self.uncertainty.theta.mean(axis=0)[None])
            is_mean = any(
                q in self.family.original_quantities.values() and q.logarithm for q in quantities
            )
            if is_mean and np.exp(p["scale"]).max() * abs(self.family.logarithm.rate) >= 1:
                raise ValueError(
                    "With logistic errors and a sigma this large, the outcome has no mean in its "
                    "original units. Ask for a median, with bt.Quantile(0.5)."
                )
        return quantities

    def _within_levels(self, by: Names) -> Self:
        """Given the effects of every factor whose level the grouping columns in `by` settle."""
        family, sample = self.family, self.family.sample
        names = [name for name in listed("by", by) if name in sample.factors] if by else []
        if not names:
            return self
        cells = pd.DataFrame({name: sample.labels(name).cat.codes for name in names})
        count = len(cells.drop_duplicates())
        known = [
            factor
            for factor in family.groupings
            if len(cells.assign(**{"": factor.codes}).drop_duplicates()) == count
        ]
        if not known:
            return self
        other, (draws, by_factor) = copy.copy(self), self._effects
        equations = family.equations.within_levels({factor: by_factor[factor] for factor in known})
        other.family = family.changed(equations=equations)
        other.uncertainty = draws
        return other

    def _in_population(self, quantities: list[Quantity], asked: Population) -> Self:
        if asked.is_at_means or any(quantity.pooled_share for quantity in quantities):
            raise ValueError(
                'population=True is for averages over rows, not for at="mean" or a marginal '
                "quantile."
            )
        if self._within_levels(asked.by) is not self:
            raise ValueError(
                "by= a grouping factor gives each level's own effects, on its own rows, which are "
                "no sample of a population. Leave out population=True."
            )
        other, design = copy.copy(self), self.design
        if design.codes is None and self.family.groupings:
            top = min(self.family.groupings, key=lambda factor: len(factor.levels))
            design = SamplingDesign(self.family.sample, "cluster", top.columns[0], [])
        other.uncertainty = with_sampled_regressors(self.uncertainty, design)
        return other

    @shows_progress("Averaging")
    def marginal_effects(
        self,
        which: Which = None,
        at: At = "overall",
        variables: Names = None,
        by: Names = None,
        units: str = "model",
        *,
        change: Step | Mapping[str, Step] | None = None,
        measure: str = "difference",
        over: str | None = None,
        population: bool = False,
    ) -> Estimates:
        """The effect of each variable of the data, through every term and equation it is in.

        Numeric variables get a derivative. Categorical, boolean and 0/1 variables get the change
        from their base level.

        Args:
            which: One or more of `"unconditional"`, `"conditional"`, `"probability"`, `"latent"`,
                `"prob_lower"`, `"prob_upper"`, a `Quantile` and an `Above`. By default, those of
                the first three that the model has.
            at: `"overall"` averages over the rows. `"mean"` sets numbers to their means and
                categories to their shares. `{"age": [30, 50]}` fixes some and averages the rest;
                a function of the column gives each row its own value.
            variables: The variables whose effects to give; by default all.
            by: A column, or several, within whose levels to average. A grouping factor's levels
                each have their own random effects.
            units: For a formula such as `log(y) ~ x`, `"original"` gives the effects on the mean
                of y, and `"geometric"` those on its geometric mean.
            change: In place of the derivative, for all numeric variables or by name: a number to
                add, `"sd"`, or a pair of values to go from and to.
            measure: `"difference"`, `"ratio"`, `"elasticity"` or `"semi-elasticity"`.
            over: A column or an expression, such as `"hours > 0"`, that selects the rows.
            population: Add the sampling variance of the regressors, which are otherwise held fixed.

        Examples:
            >>> fit = bt.Tobit("hours ~ free_time", bt.datasets.sport(), lower=0).mle()
            >>> len(fit.marginal_effects("unconditional", change=2, over="hours > 0"))
            1
        """
        quantities, contrast = self._resolved(which, units), Contrast(variables, change, measure)
        asked = Population(at, by, over)
        source = self._in_population(quantities, asked) if population else self._within_levels(by)
        compute = partial(
            effects.marginal_effects,
            source.family,
            which=quantities,
            contrast=contrast,
            asked=asked,
        )
        unset = all(option is None for option in (which, variables, by, change, over))
        default = (
            unset
            and not population
            and isinstance(at, str)
            and (at, units, measure) == ("overall", "model", "difference")
        )
        averages = self.average_effects if default else compute(source.uncertainty)
        name, relation, noun = _MEASURED[measure]
        legend = {
            q.name: f"the {relation} the {q.words}{self.averaged_over(q, asked)}"
            for q in quantities
        }
        for label, effect in averages.effects.items():
            if effect.kind == "jump":
                legend[label] = (
                    f"the jump as {effect.variable} crosses there, which its slope leaves out"
                )
            if effect.kind == "step":
                legend[label] = f"changed {effect.level}"
        shown = {effect.variable for effect in averages.effects.values()}
        if measure == "elasticity" and variables is None:
            legend |= {
                v: "left out, as it has no slope"
                for v in self.family.sample.variables
                if v not in shown
            }
        legend |= extrapolation.of_averages(self.family, asked, averages.effects.values())
        targets = {q.name: q.words for q in quantities}
        return source._estimates(
            compute,
            averages,
            Captions(
                _title(name, asked), legend, targets=targets, noun=noun, is_ratio=measure == "ratio"
            ),
        )

    @shows_progress("Averaging")
    def decompose(
        self,
        at: At = "overall",
        variables: Names = None,
        by: Names = None,
        *,
        change: Step | Mapping[str, Step] | None = None,
        over: str | None = None,
    ) -> Estimates:
        """McDonald and Moffitt's split of each unconditional effect into two margins.

        The rows are `intensive`, `extensive`, `total`, `intensive_share`, `extensive_share` and
        `ratio`. The arguments are those of `marginal_effects`.

        Examples:
            >>> margins = fit.decompose().summary().loc[["intensive", "extensive"]]
        """
        asked, source = Population(at, by, over), self._within_levels(by)
        compute = partial(
            effects.decompose, source.family, contrast=Contrast(variables, change), asked=asked
        )
        averages, whole = compute(source.uncertainty), self.family.quantities["unconditional"]
        legend = _MARGINS | {"total": _MARGINS["total"] + self.averaged_over(whole, asked)}
        legend |= extrapolation.of_averages(self.family, asked, averages.effects.values())
        axes = {key: capital(key.replace("_", " ")) for key in averages.index.unique(0)}
        captions = Captions(_title("Margins", asked), legend, axes, {"total": whole.words}, True)
        return source._estimates(compute, averages, captions)

    def treatment_effects(self) -> Estimates:
        """For `Switching`: the gain from regime 1 on all (`ate`), the treated and the untreated.

        Examples:
            >>> wages, workers = "lwage ~ educ", mroz.dropna()
            >>> switching = bt.Switching(wages, wages, workers, "city ~ educ + huswage")
            >>> gains = switching.mle(method="two-step").treatment_effects()
        """
        if not (kinds := self.family.treatment_effects):
            raise ValueError("treatment_effects() needs two regimes: use Switching.")
        gains = self.average_predictions(
            [k for k in kinds if has_rows_for(self.family, k)] or "ate"
        )
        gains.index = gains.index.get_level_values(0)
        gains.captions = gains.captions._replace(title="Average treatment effects")
        return gains

    def predict(
        self,
        data: Any = None,
        which: str | Quantile | Above | None = None,
        units: str = "model",
        groups: str | Sequence[str] = "average",
    ) -> Estimates:
        """An expected value, quantile or probability for each row, under the data's own index.

        Args:
            data: New rows; by default the fitted ones. A missing value gives a missing prediction.
            which: As in `marginal_effects`, but only one. By default `"unconditional"`, or for a
                model without it, its main quantity.
            units: `"original"` or `"geometric"` predict y for a formula such as `log(y) ~ x`.
            groups: `"average"` averages over the population of groups. `"known"` uses the effects
                of each row's own levels, and a list of factors uses theirs alone. A level that
                the fit has not seen is averaged over.

        Examples:
            >>> chances = fit.predict({"free_time": [1, 5]}, "prob_lower").summary()
        """
        family, uncertainty, known = self.family, self.uncertainty, {}
        if not isinstance(which, str | Quantile | Above | None):
            raise ValueError(f"predict() takes one which= at a time, not {which!r}.")
        usual = (
            "unconditional" if "unconditional" in family.quantities else family.default_effects[0]
        )
        (quantity,) = self._resolved(which or usual, units)
        if quantity.pooled_share:
            raise ValueError(f"{which} is one number for many rows. Use average_predictions().")
        if isinstance(groups, str):
            choose(
                "groups",
                groups,
                ("average", "known", *(factor.name for factor in family.groupings)),
            )
        if len(groups) and groups != "average":
            factors = self._factors_named(
                [] if groups == "known" else [groups] if isinstance(groups, str) else groups
            )
            uncertainty, known = self._effects[0], {f: self._effects[1][f] for f in factors}
        data = None if data is None else Table(data)
        rows = Predictions(family, uncertainty.theta, data, quantity, known)
        captions = Captions(
            f"The {quantity.words}",
            {} if data is None else extrapolation.of_new_rows(family, data),
            {"": capital(quantity.words)},
            has_logarithms=quantity.is_logarithm,
        )
        facts = (rows.bounds, quantity.has_mean, self._reach([quantity]), Origin(self, rows.under))
        return Estimates(rows.index, rows, uncertainty, captions, (), *facts)

    @shows_progress("Averaging")
    def average_predictions(
        self,
        which: Which = None,
        at: At = "overall",
        by: Names = None,
        units: str = "model",
        *,
        over: str | None = None,
        population: bool = False,
    ) -> Estimates:
        """Expected values averaged over the rows: the curves of `plot("means")`, as numbers.

        The arguments are those of `marginal_effects`.

        Examples:
            >>> curve = fit.average_predictions("unconditional", at={"free_time": [1, 3, 5]})
        """
        quantities, asked = self._resolved(which, units), Population(at, by, over)
        source = self._in_population(quantities, asked) if population else self._within_levels(by)
        compute = partial(effects.average_predictions, source.family, which=quantities, asked=asked)
        legend = {q.name: q.words + self.averaged_over(q, asked) for q in quantities}
        captions = Captions(
            _title(
                "Predictions", Population("mean" if asked.is_at_means else "overall", None, over)
            ),
            legend | extrapolation.of_averages(self.family, asked, ()),
            {q.name: capital(q.words) for q in quantities},
            has_logarithms=any(q.is_logarithm for q in quantities),
        )
        return source._estimates(
            compute, compute(source.uncertainty), captions, self._reach(quantities)
        )

    def group_effects(self, factor: str | None = None) -> Estimates:
        """Each level's own intercept and slopes, as deviations from the formula's coefficients.

        `plot("ranked")` is the caterpillar plot. After `mle()` they are simulated, with a fixed
        seed, from the normal approximation.

        Args:
            factor: The grouping factor; by default all.

        Examples:
            >>> clubs = sport.assign(club=sport.index % 20)
            >>> grouped = bt.Tobit("hours ~ free_time + (1 | club)", clubs, lower=0).fit(seed=1)
            >>> len(grouped.group_effects())
            20
        """
        factors = self._factors_named([factor] if factor else [])
        draws, effects = self._effects
        blocks = [self.family.blocks.by_grouping[factor] for factor in factors]
        labelled = [block.labelled(effects[f]) for f, block in zip(factors, blocks, strict=True)]
        index, values = labelled[0]
        if len(blocks) > 1:
            rows = [
                (factor.name, level, term)
                for factor, block in zip(factors, blocks, strict=True)
                for level in factor.levels
                for term in block.terms
            ]
            index = pd.MultiIndex.from_tuples(rows, names=["factor", "level", "term"])
            values = np.vstack([np.vstack(list(effects[f].transpose(1, 0, 2))) for f in factors])
        noun = "Effects" if any(block.has_slopes for block in blocks) else "Intercepts"
        return Estimates(index, values, draws, Captions(f"{noun} of the groups"))
