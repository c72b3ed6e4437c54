"""Marginal effects, their decomposition, and treatment effects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.analysis.averaging import average
from bayestobit.analysis.changes import Change, Contrasts, Products, Quantities, Slopes
from bayestobit.analysis.populations import At, Rows, discrete_levels, populations
from bayestobit.data.columns import choose, label, listed
from bayestobit.data.limits import Window
from bayestobit.families.base import Family
from bayestobit.families.censored import ORIGINAL
from bayestobit.families.parameters import Predictors
from bayestobit.inference.uncertainty import Uncertainty
from bayestobit.maths.blocks import spans
from bayestobit.maths.jets import Array

type Names = str | Sequence[str] | None

_CONTRAST_CELLS = 20_000_000  # of rebuilt design columns held at once


class Averages(NamedTuple):
    index: pd.MultiIndex
    values: Array  # rows of the index x vectors of theta


def resolve(family: Family, which: Names, units: str = "model") -> list[str]:
    """The family's keys for the quantities that a user names."""
    prefix = ORIGINAL * (choose("units", units, ("model", "original")) == "original")
    if prefix and not any(key.startswith(prefix) for key in family.quantities):
        raise ValueError(
            'units="original" needs a logged outcome, as in "log(y) ~ x", in a single equation '
            "with normal errors. With heavier tails, the mean of y does not exist."
        )
    offered = [key for key in family.quantities if not key.startswith(ORIGINAL)]
    names = listed("which", family.default_effects if which is None else which)
    if not names:
        raise ValueError(f"which= is empty. The choices are: {', '.join(offered)}.")
    if missing := [name for name in names if name not in offered]:
        raise ValueError(f"This model has no which={missing[0]!r}. It has: {', '.join(offered)}.")
    return [prefix + name for name in names]


def plain_quantities(family: Family, keys: Sequence[str]) -> Quantities:
    return lambda p, window: [[(None, value)] for value in family.expect(p, window, keys)]


def _base_first(family: Family, name: str, levels: list[Any]) -> list[Any]:
    """Put first the level that the formula's own coding takes as its base."""
    everyone = Rows(family, np.zeros(len(levels), dtype=int), {})
    for design in family.layout.designs.values():
        terms = [t for t in design.terms_with([name]) if design.formula.variables_of(t) == {name}]
        if terms and name in design.formula.categories:
            zero = ~everyone.changed(design, terms, name, levels).any(axis=1)
            return sorted(levels, key=lambda level: not zero[levels.index(level)])
    return levels


def _steps(family: Family, name: str) -> list[Any]:
    """The lowest value in each class of a number that the formula only cuts into classes."""
    values, patterns = np.unique(family.sample.frame[name]), []
    for design in family.layout.designs.values():
        for term in design.terms_with([name]):
            # An interaction shows the classes only in rows where its other factors are not zero.
            rows = np.unique(np.abs(design.matrix[:, design.columns[term]]).argmax(axis=0))
            for row in rows:
                copies = Rows(family, np.full(len(values), row), {})
                patterns.append(copies.changed(design, [term], name, values))
    return values[np.sort(np.unique(np.hstack(patterns), axis=0, return_index=True)[1])].tolist()


def _level_labels(levels: Sequence[Any]) -> list[Any]:
    """Fractions are cut to six digits, if that keeps them apart."""
    full = [label(level) for level in levels]
    short = [f"{level:.6g}" if isinstance(level, float) else level for level in full]
    return short if len(set(short)) == len(full) else full


def _changes(
    population: Rows, quantities: Quantities, names: Sequence[str], levels: dict[str, list[Any]]
) -> Iterator[tuple[list[str], Change]]:
    if numeric := [name for name in names if name not in levels]:
        yield numeric, Slopes(population, quantities, numeric)
    for name in (name for name in names if name in levels):
        base, *others = levels[name]
        shown = _level_labels(others)
        # Columns that involve another variable must be rebuilt in every row, for each level.
        width = sum(
            len(design.columns[term])
            for design in population.family.layout.designs.values()
            for term in design.terms_with([name])
            if len(design.formula.variables_of(term)) > 1
        )
        at_once = np.clip(_CONTRAST_CELLS // (len(population.weights) * width + 1), 1, 100)
        for span in spans(len(others), int(at_once)):
            labels = [f"{name}[{level}]" for level in shown[span]]
            yield (
                [name] * len(labels),
                Contrasts(population, quantities, name, [base, *others[span]], labels),
            )


def _levels(family: Family, names: Sequence[str]) -> dict[str, list[Any]]:
    """The levels, base first, of the variables whose effects are discrete changes."""
    levels = discrete_levels(family)
    for name in names:
        if name in family.sample.categories:
            levels[name] = _base_first(family, name, levels[name])
        elif name not in levels:
            some = Rows(family, slice(None, None, max(len(family.sample) // 500, 1)), {})
            designs = family.layout.designs.values()
            only_cut = all(name not in d.formula.expressions for d in designs)
            if only_cut and not Slopes(some, plain_quantities(family, []), [name]).moves[0]:
                levels[name] = _steps(family, name)
    return levels


def _effects(
    family: Family,
    uncertainty: Uncertainty,
    quantities: Quantities,
    which: Sequence[str],
    at: At,
    variables: Names,
    by: Names,
) -> Averages:
    known = family.sample.variables
    names = known if variables is None else listed("variables", variables)
    for name in names:
        choose("variable", name, known)
    if not names:
        raise ValueError("There is no variable whose effect could be given.")
    if not isinstance(at, str | Mapping):
        raise ValueError('at= must be "overall", "mean" or a dict such as {"age": [30, 50]}.')
    levels = _levels(family, names)
    extra, each = populations(family, at, by, discrete_levels(family) if at == "mean" else {})
    keys, order, values, first_seen = [], [], [], dict[str, int]()
    for setting, population in each:
        for owners, change in _changes(population, quantities, names, levels):
            values.append(
                average(change, population, uncertainty).reshape(-1, len(uncertainty.theta))
            )
            for q, kind in enumerate(which):
                for owner, name in zip(owners, change.labels, strict=True):
                    keys.append((kind, name, *setting))
                    order.append((q, names.index(owner), first_seen.setdefault(name, len(keys))))
    ranks = sorted(range(len(keys)), key=order.__getitem__)
    return Averages(
        ordered_index([keys[i] for i in ranks], ["which", "variable", *extra]),
        np.vstack(values)[ranks],
    )


def ordered_index(keys: Sequence[tuple[Any, ...]], names: list[str]) -> pd.MultiIndex:
    """Levels in order of appearance, so that pandas sees the index as sorted."""
    codes, levels = zip(
        *(pd.factorize(pd.Index(part)) for part in zip(*keys, strict=True)), strict=True
    )
    return pd.MultiIndex(levels=levels, codes=codes, names=names)


def marginal_effects(
    family: Family,
    uncertainty: Uncertainty,
    which: Names = None,
    at: At = "overall",
    variables: Names = None,
    by: Names = None,
    units: str = "model",
) -> Averages:
    keys = resolve(family, which, units)
    shown = [key.removeprefix(ORIGINAL) for key in keys]
    return _effects(family, uncertainty, plain_quantities(family, keys), shown, at, variables, by)


def decompose(
    family: Family, uncertainty: Uncertainty, at: At, variables: Names, by: Names
) -> Averages:
    """McDonald and Moffitt's margins, their shares, and the ratio to the latent effect."""
    if "prob_lower" not in family.quantities:
        raise ValueError("decompose() needs an outcome that piles up at a limit: Tobit or Hurdle.")

    def margins(p: Predictors, window: Window) -> list[Products]:
        ends = {
            k: end
            for k, end in zip(("prob_lower", "prob_upper"), window, strict=True)
            if end is not None
        }
        mean, inside, latent, *piles = family.expect(
            p, window, ["conditional", "probability", "latent", *ends]
        )
        extensive = [(end - mean, pile) for end, pile in zip(ends.values(), piles, strict=True)]
        return [[(inside, mean)], extensive or [(None, 0.0)], [(None, latent)]]

    index, values = _effects(
        family, uncertainty, margins, ["intensive", "extensive", "latent"], at, variables, by
    )
    intensive, extensive, latent = np.split(values, 3)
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
    keys = [(part, *key[1:]) for part in parts for key in index[: len(total)]]
    return Averages(ordered_index(keys, list(index.names)), np.vstack(list(parts.values())))


def treatment_effects(family: Family, uncertainty: Uncertainty) -> tuple[list[str], Array]:
    """The gain from regime 1, averaged over all rows, the treated and the untreated."""
    if "ate" not in family.quantities:
        raise ValueError("treatment_effects() needs two regimes: use Switching.")
    treated = np.isfinite(family.brackets["selection"].low)
    values, groups = [], {"ate": treated | ~treated, "att": treated, "atu": ~treated}
    for key, rows in groups.items():
        population = Rows(family, np.flatnonzero(rows), {})
        values.append(
            average(
                Contrasts(population, plain_quantities(family, [key])), population, uncertainty
            )[0, 0]
        )
    return list(groups), np.array(values)


def is_separated(family: Family, label: str) -> bool:
    """Whether an effect rests on a coefficient that has no finite maximum-likelihood value."""
    layout, unbounded = family.layout, family.unbounded
    name = max(
        (v for v in family.sample.variables if label == v or label.startswith(v + "[")),
        key=len,
    )
    level = label[len(name) + 1 :]
    for key, design in layout.designs.items():
        columns = design.columns_of(design.terms_with([name]))
        own = [
            c
            for c in columns
            if level and (f"[T.{level}" in design.names[c] or f"[{level}" in design.names[c])
        ]
        if unbounded[layout.slices[key]][own or columns].any():
            return True
    return False
