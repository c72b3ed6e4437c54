"""The effects on all outcomes of a joint model in one table, labelled as in `cu:zone`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, listed
from bayestobit.estimands.effects import Averages, ordered_index
from bayestobit.numerics.autodiff import Array
from bayestobit.report.captions import Captions
from bayestobit.results.estimates import Estimates, Origin
from bayestobit.results.keywords import EffectKeywords
from bayestobit.results.result import Result


def _stacked_index(indexes: Mapping[str, pd.Index]) -> tuple[pd.MultiIndex, Array]:
    """With the rows of each `which` together, and the order that this takes."""
    labels = [
        (which, f"{name}:{variable}", *rest)
        for name, index in indexes.items()
        for which, variable, *rest in index
    ]
    kinds, _ = pd.factorize(np.array([label[0] for label in labels]))
    order = np.argsort(kinds, kind="stable")
    names = list(next(iter(indexes.values())).names)
    return ordered_index([labels[i] for i in order], names), order


def default_averages(outcomes: Mapping[str, Result]) -> Averages:
    parts = {
        name: result.average_effects
        for name, result in outcomes.items()
        if result.family.sample.variables
    }
    index, order = _stacked_index({name: part.index for name, part in parts.items()})
    values = np.vstack([part.values for part in parts.values()])
    has_mean = np.concatenate([part.has_mean for part in parts.values()])
    effects = {
        f"{name}:{label}": effect
        for name, part in parts.items()
        for label, effect in part.effects.items()
    }
    return Averages(index, values[order], has_mean[order], effects)


def all_effects(
    joint: Result, outcomes: Mapping[str, Result], options: EffectKeywords
) -> Estimates:
    parts = _effects_by_outcome(outcomes, options)
    if any(part._uncertainty is not outcomes[name].uncertainty for name, part in parts.items()):
        raise ValueError(
            "With population=True, groups=, or by= a grouping factor, each outcome has rows or "
            "levels of its own. Ask one at a time, as in "
            f'fit["{next(iter(parts))}"].marginal_effects().'
        )
    index, order = _stacked_index({name: part.index for name, part in parts.items()})

    def stacked(attribute: str) -> Array:
        return np.concatenate([getattr(part, attribute) for part in parts.values()])[order]

    return Estimates(
        index,
        np.vstack([part._values() for part in parts.values()])[order],
        joint.uncertainty,
        _captions(parts),
        no_error=stacked("_no_error"),
        bounds=stacked("_bounds"),
        has_mean=stacked("_has_mean"),
        origin=Origin(joint),
    )


def _effects_by_outcome(
    outcomes: Mapping[str, Result], options: EffectKeywords
) -> dict[str, Estimates]:
    """Of each outcome that has any of the `variables`."""
    known = {name: result.family.sample.variables for name, result in outcomes.items()}
    wanted = options.get("variables")
    if wanted is not None:
        everywhere = dict.fromkeys(variable for names in known.values() for variable in names)
        wanted = [choose("variable", name, everywhere) for name in listed("variables", wanted)]
    parts = {}
    for name, result in outcomes.items():
        variables = [variable for variable in wanted or known[name] if variable in known[name]]
        if not variables:
            continue
        own: dict[str, Any] = {**options, "variables": wanted and variables}
        try:
            parts[name] = result.marginal_effects(**own)
        except ValueError as reason:
            raise ValueError(f"For the outcome {name!r}: {reason}") from None
    if not parts:
        raise ValueError("There is no variable whose effect could be given.")
    return parts


def _captions(parts: Mapping[str, Estimates]) -> Captions:
    legend: dict[str, str] = {}
    for name, part in parts.items():
        for key, meaning in part.legend.items():
            earlier = f"{legend[key]}; " if key in legend else ""
            legend[key] = f"{earlier}for {name}, {meaning}"
    first = next(iter(parts.values())).captions
    return first._replace(legend=legend, targets={}, axes={"": first.noun})
