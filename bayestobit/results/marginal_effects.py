"""Marginal effects and their decomposition, with the words that go with them."""

from functools import partial
from typing import NamedTuple

from bayestobit.estimands import effects, extrapolation
from bayestobit.estimands.effects import Averages, Contrast
from bayestobit.estimands.populations import Population
from bayestobit.estimands.which import Which
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.report.captions import Captions
from bayestobit.report.markup import capital
from bayestobit.results import averaging
from bayestobit.results.estimates import Estimates
from bayestobit.results.protocols import Fit


class _MeasureWords(NamedTuple):
    title: str
    relation: str  # to the quantity, in a legend
    noun: str  # on an axis


_MEASURES = {
    "difference": _MeasureWords("Marginal effects", "effect on", "Effect"),
    "ratio": _MeasureWords("Ratios", "ratio, after over before, of", "Ratio"),
    "elasticity": _MeasureWords("Elasticities", "elasticity of", "Elasticity"),
    "semi-elasticity": _MeasureWords(
        "Semi-elasticities", "change in the logarithm of", "Relative effect"
    ),
}

_MARGINS = {
    "intensive": "the change in the mean inside the limits, times the chance of being there",
    "extensive": "the change from rows that cross a limit",
    "total": "their sum, the unconditional effect",
    "ratio": "the total over the latent effect, which for a linear term is its coefficient",
}


def marginal_effects(
    fit: Fit, which: Which, units: str, contrast: Contrast, asked: Population, population: bool
) -> Estimates:
    """The average change in each quantity, for each variable."""
    if units == "sd" and contrast.measure != "difference":
        raise ValueError(f'measure="{contrast.measure}" has no unit. Leave units="sd" out.')
    quantities = averaging.quantities_to_average(fit, which, units)
    if population:
        basis = averaging.in_population(fit, quantities, asked)
    else:
        basis = averaging.within_levels(fit, asked)
    unscaled = partial(
        effects.marginal_effects, basis.family, which=quantities, contrast=contrast, asked=asked
    )
    compute = averaging.in_units(fit, units, quantities, unscaled)
    if not population and _are_defaults(which, units, contrast, asked):
        averages = fit.average_effects  # which the fit keeps
    else:
        averages = compute(basis.uncertainty)

    words = _MEASURES[contrast.measure]
    captions = Captions(
        title=averaging.title(words.title, asked),
        legend=_legend(fit.family, quantities, contrast, asked, averages),
        targets={quantity.name: quantity.words for quantity in quantities},
        noun=words.noun,
        is_ratio=contrast.measure == "ratio",
    )
    return averaging.as_estimates(fit, basis, compute, averages, captions)


def _are_defaults(which: Which, units: str, contrast: Contrast, asked: Population) -> bool:
    optional = (which, contrast.variables, contrast.change, asked.by, asked.over)
    return (
        all(option is None for option in optional)
        and isinstance(asked.at, str)
        and asked.at == "overall"
        and isinstance(asked.groups, str)
        and asked.groups == "average"
        and units == "model"
        and contrast.measure == "difference"
    )


def _legend(
    family: Family,
    quantities: list[Quantity],
    contrast: Contrast,
    asked: Population,
    averages: Averages,
) -> dict[str, str]:
    """What each quantity means, and what is special about any variable's effect."""
    relation = _MEASURES[contrast.measure].relation
    legend = {}
    for quantity in quantities:
        rows = averaging.describe_rows(family, quantity, asked)
        legend[quantity.name] = f"the {relation} the {quantity.words}{rows}"
    for label, effect in averages.effects.items():
        if effect.kind == "jump":
            legend[label] = (
                f"the jump as {effect.variable} crosses there, which its slope leaves out"
            )
        elif effect.kind == "step":
            legend[label] = f"changed {effect.level}"
    if contrast.measure == "elasticity" and contrast.variables is None:
        shown = {effect.variable for effect in averages.effects.values()}
        for variable in family.sample.variables:
            if variable not in shown:
                legend[variable] = "left out, as it has no slope"
    return legend | extrapolation.legend_for_averages(family, asked, averages.effects.values())


def decompose(fit: Fit, contrast: Contrast, asked: Population) -> Estimates:
    """The intensive and extensive margins of McDonald and Moffitt (1980)."""
    basis = averaging.within_levels(fit, asked)
    compute = partial(effects.decompose, basis.family, contrast=contrast, asked=asked)
    averages = compute(basis.uncertainty)

    total = fit.family.quantities["unconditional"]
    legend = dict(_MARGINS)
    legend["total"] += averaging.describe_rows(fit.family, total, asked)
    legend |= extrapolation.legend_for_averages(fit.family, asked, averages.effects.values())
    captions = Captions(
        title=averaging.title("Margins", asked),
        legend=legend,
        axes={margin: capital(margin.replace("_", " ")) for margin in averages.index.unique(0)},
        targets={"total": total.words},
        has_margins=True,
    )
    return averaging.as_estimates(fit, basis, compute, averages, captions)
