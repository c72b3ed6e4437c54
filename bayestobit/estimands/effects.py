"""An estimand is a quantity, a contrast and a population. Here the three meet."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, first_few, listed
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.estimands.averagers import (
    LOGARITHMIC_MEASURES,
    Averager,
    QuantityGroup,
    quantity_groups,
)
from bayestobit.estimands.censored_predictors import (
    at_real_values,
    slopes_without_mean,
    with_default_effects,
)
from bayestobit.estimands.changes import Attributable, Contrasts, Products, Slopes
from bayestobit.estimands.plan import Effect, Plan
from bayestobit.estimands.populations import Population, populations
from bayestobit.estimands.rows import AverageRow, Rows
from bayestobit.estimands.which import Names, resolve
from bayestobit.estimation.uncertainty import Uncertainty, has_heavy_tails
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.families.row_masks import rows_for
from bayestobit.numerics.autodiff import Array

_MEASURES = ("difference", "ratio", *LOGARITHMIC_MEASURES)


class Contrast(NamedTuple):
    """What changes, and how the change is measured."""

    variables: Names = None
    change: Any = None
    measure: str = "difference"

    @property
    def is_logarithmic(self) -> bool:
        return self.measure in LOGARITHMIC_MEASURES


class Averages(NamedTuple):
    """Labelled estimands, before they are reduced to a table."""

    index: pd.MultiIndex
    values: Array  # rows of the index x vectors of theta
    has_mean: Array  # whether each row's posterior has one
    effects: Mapping[str, Effect] = {}  # by label
    bounds: Any = (-np.inf, np.inf)


class _Computed(NamedTuple):
    """Effects that came from one change."""

    effects: list[Effect]
    change: Attributable
    values: Array  # quantities x effects x vectors of theta


def relative_to_a_logarithm(what: str) -> ValueError:
    return ValueError(
        f"{what} of a logarithm changes with the outcome's unit, and can even change direction. "
        'For a logged left side, pass units="geometric" to compare geometric means, or '
        'units="original" to compare means; otherwise choose another which=.'
    )


def _planned(family: Family, contrast: Contrast, asked: Population) -> Plan:
    """The plan of the effects, if the measure suits them all."""
    variables, change, measure = contrast
    known = family.sample.variables
    names = with_default_effects(family) if variables is None else listed("variables", variables)
    for name in names:
        choose("variable", name, known)
    if not names:
        raise ValueError("There is no variable whose effect could be given.")
    is_elasticity = measure == "elasticity"
    plan = Plan(family, names, change, slopes_only=is_elasticity)
    plan.require_free(asked.at)
    if measure == "ratio" and plan.sloped:
        raise ValueError(
            f'measure="ratio" needs a finite change of {first_few(plan.sloped)}. Give one, as in '
            'change=1, or use measure="semi-elasticity".'
        )
    without_slope = [name for name in names if name not in plan.sloped]
    names_one_without_slope = variables is not None and bool(without_slope)
    if is_elasticity and (change is not None or not plan.sloped or names_one_without_slope):
        raise ValueError(
            f"An elasticity is a derivative, which {first_few(without_slope)} does not have here. "
            'Leave out change= and categories, or use measure="semi-elasticity" or "ratio".'
        )
    return plan


def _compute(plan: Plan, averager: Averager, rows: Rows, measure: str) -> Iterator[_Computed]:
    """All the planned effects in one population."""
    if plan.sloped:
        slopes = Slopes(rows, averager.evaluator, plan.sloped, relative=measure == "elasticity")
        effects = [Effect(name, "slope") for name in plan.sloped]
        yield _Computed(effects, slopes, averager.slopes(slopes, measure))
    # Levels that only shift one predictor wait, since they may share one pass over the rows.
    shifting = []
    for effects, levels in plan.finite(rows):
        steps = Contrasts(rows, averager.evaluator, effects[0].variable, levels)
        is_plain = len(rows.cells) == 1 and not isinstance(rows, AverageRow)
        if steps.shifted_key and effects[0].kind == "level" and is_plain:
            shifting.append((effects, steps, levels))
        else:
            yield _Computed(effects, steps, averager.steps(steps, levels, measure))
    averager.prepare([steps for _, steps, _ in shifting])
    for effects, steps, levels in shifting:
        yield _Computed(effects, steps, averager.steps(steps, levels, measure))


def _with_parameters(family: Family, computed: _Computed) -> dict[str, Effect]:
    """The effects by label, each with the parameters that it rests on."""
    effects = {}
    for position, effect in enumerate(computed.effects):
        entries = computed.change.parameters_of(position)
        is_parameter = (entries >= 0) & (entries < family.layout.size)
        effects[effect.label] = effect._replace(
            parameters=entries[is_parameter], coefficient=computed.change.coefficient_of(position)
        )
    return effects


def _effects(
    family: Family,
    groups: Sequence[QuantityGroup],
    has_mean: Mapping[str, bool],
    contrast: Contrast,
    asked: Population,
) -> Averages:
    """`has_mean` lists the quantities' names in order, and says which have a posterior mean."""
    plan = _planned(family, contrast, asked)
    keys = []
    values = []
    effects: dict[str, Effect] = {}
    for mask, averager in groups:
        level_names, labelled_rows = populations(family, asked, mask)
        for setting, rows in labelled_rows:
            with np.errstate(all="ignore"):
                results = list(_compute(plan, averager, rows, contrast.measure))
            for computed in results:
                values.append(computed.values.reshape(-1, computed.values.shape[2]))
                for name in averager.names:
                    keys += [(name, effect.label, *setting) for effect in computed.effects]
                effects |= _with_parameters(family, computed)
    if not keys:
        raise ValueError(f"The formula does not change with {', '.join(plan.names)} in these data.")

    # Order the rows by quantity and then by variable, as both were asked for.
    by_variable = sorted(effects.values(), key=lambda effect: plan.names.index(effect.variable))
    effects = {effect.label: effect for effect in by_variable}
    quantity_ranks = {name: rank for rank, name in enumerate(has_mean)}
    effect_ranks = {label: rank for rank, label in enumerate(effects)}
    ranks = [(quantity_ranks[name], effect_ranks[label]) for name, label, *_ in keys]
    order = sorted(range(len(keys)), key=lambda row: ranks[row])
    keys = [keys[row] for row in order]
    heavy_tailed = slopes_without_mean(family) & set(plan.sloped)
    return Averages(
        index=ordered_index(keys, ["which", "variable", *level_names]),
        values=np.vstack(values)[order],
        has_mean=np.array(
            [has_mean[name] and label not in heavy_tailed for name, label, *_ in keys]
        ),
        effects=effects,
    )


def ordered_index(keys: Sequence[tuple[Any, ...]], names: list[str]) -> pd.MultiIndex:
    """Levels in order of appearance, so that pandas sees the index as sorted."""
    factorised = [pd.factorize(pd.Index(labels)) for labels in zip(*keys, strict=True)]
    codes, levels = zip(*factorised, strict=True)
    return pd.MultiIndex(levels=levels, codes=codes, names=names)


def _with_tails_of_sigma(family: Family, averages: Averages) -> Averages:
    """A far value in `scale=` lets the largest draws of that row's sigma rule a posterior mean."""
    if "scale" not in family.layout.designs:
        return averages
    return averages._replace(has_mean=averages.has_mean & ~has_heavy_tails(averages.values))


_ALL_DIFFERENCES = Contrast()
ALL_ROWS = Population()


def marginal_effects(
    family: Family,
    uncertainty: Uncertainty,
    which: Sequence[Quantity] = (),
    contrast: Contrast = _ALL_DIFFERENCES,
    asked: Population = ALL_ROWS,
) -> Averages:
    """The average change in each quantity, for each variable and population."""
    which = which or resolve(family, None)
    is_relative = choose("measure", contrast.measure, _MEASURES) != "difference"
    if is_relative and any(quantity.is_logarithm for quantity in which):
        raise relative_to_a_logarithm(f'measure="{contrast.measure}"')
    groups = quantity_groups(family, which, uncertainty, contrast.is_logarithmic)
    averages = _effects(family, groups, {q.name: q.has_mean for q in which}, contrast, asked)
    averages = _with_tails_of_sigma(family, averages)
    if not is_relative:
        return averages
    # A relative change divides by the quantity, and may have no mean if that can be negative.
    positive = {q.name: (q.range(*family.row_limits)[:, 0] >= 0).all() for q in which}
    is_positive = averages.index.get_level_values(0).map(positive).to_numpy(bool)
    has_mean = averages.has_mean & (is_positive | ~has_heavy_tails(averages.values))
    lowest = np.where(is_positive & (contrast.measure == "ratio"), 0, -np.inf)
    bounds = np.column_stack([lowest, np.full(len(lowest), np.inf)])
    return averages._replace(has_mean=has_mean, bounds=bounds)


def _bounds_of_average(quantity: Quantity, rows: Rows) -> Any:
    ends = quantity.range(*rows.limits)
    if quantity.pooled_share or quantity.geometric:
        return ends.min(), ends.max()
    return rows.weights @ ends


def average_predictions(
    family: Family, uncertainty: Uncertainty, which: Sequence[Quantity], asked: Population
) -> Averages:
    """The average of each quantity in each population."""
    by_name = {quantity.name: quantity for quantity in which}
    keys = []
    values = []
    bounds = []
    for mask, averager in quantity_groups(family, which, uncertainty):
        level_names, labelled_rows = populations(family, asked, mask)
        for setting, rows in labelled_rows:
            for name, mean in zip(averager.names, averager.mean(rows), strict=True):
                keys.append((name, *setting))
                values.append(mean[0])
                bounds.append(_bounds_of_average(by_name[name], rows))
    names = list(by_name)
    order = sorted(range(len(keys)), key=lambda row: names.index(keys[row][0]))
    keys = [keys[row] for row in order]
    averages = Averages(
        index=ordered_index(keys, ["which", *level_names]),
        values=np.array(values)[order],
        has_mean=np.array([by_name[name].has_mean for name, *_ in keys]),
        bounds=np.array(bounds)[order],
    )
    return _with_tails_of_sigma(family, averages)


def _margins(family: Family, p: Predictors, window: Window) -> list[Products]:
    """The intensive margin, the extensive margin, and the latent mean."""
    limits = {"prob_lower": window.lower, "prob_upper": window.upper}
    finite = {name: limit for name, limit in limits.items() if limit is not None}
    which = resolve(family, ["conditional", "probability", "latent", *finite])
    mean, inside, latent, *piles = family.expect(p, window, which)
    extensive: Products = [
        (limit - mean, pile) for limit, pile in zip(finite.values(), piles, strict=True)
    ]
    return [[(inside, mean)], extensive or [(None, 0.0)], [(None, latent)]]


def decompose(
    family: Family, uncertainty: Uncertainty, contrast: Contrast, asked: Population
) -> Averages:
    """McDonald and Moffitt's (1980) margins, their shares, and the ratio to the latent effect."""
    if "prob_lower" in family.refusals:
        raise ValueError(f"decompose() {family.refusals['prob_lower']}.")
    if "prob_lower" not in family.quantities:
        raise ValueError("decompose() needs an outcome that piles up at a limit: Tobit or Hurdle.")
    names = ["intensive", "extensive", "latent"]
    mean = family.quantities["unconditional"]
    averager = Averager(names, at_real_values(family, partial(_margins, family)), uncertainty)
    group = QuantityGroup(rows_for(family, mean), averager)
    margins = _effects(family, [group], dict.fromkeys(names, True), contrast, asked)
    intensive, extensive, latent = np.split(margins.values, 3)
    total = intensive + extensive
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = {
            "intensive": intensive,
            "extensive": extensive,
            "total": total,
            "intensive_share": intensive / total,
            "extensive_share": extensive / total,
            "ratio": np.where(latent == 0, np.nan, total / latent),
        }
    # A ratio has no mean if its denominator can pass through zero while its numerator does not.
    share_has_mean = ~_passes_zero(total) | (intensive * extensive >= 0).all(axis=1)
    ratio_has_mean = ~_passes_zero(latent) | (total * latent >= 0).all(axis=1)
    margin_has_mean = margins.has_mean
    has_mean = np.concatenate([margin_has_mean, share_has_mean, share_has_mean, ratio_has_mean])
    keys = [(part, *key[1:]) for part in parts for key in margins.index[: len(total)]]
    return Averages(
        index=ordered_index(keys, list(margins.index.names)),
        values=np.vstack(list(parts.values())),
        has_mean=has_mean & mean.has_mean,
        effects=margins.effects,
    )


def _passes_zero(values: Array) -> Array:
    return (values.min(axis=1) < 0) & (values.max(axis=1) > 0)
