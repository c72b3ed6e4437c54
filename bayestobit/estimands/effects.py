"""An estimand is a quantity, a contrast and a population. Here the three meet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, first_few, listed
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.estimands.averaging import average
from bayestobit.estimands.changes import Carried, Contrasts, Evaluator, Products, Slopes
from bayestobit.estimands.plan import Effect, Plan
from bayestobit.estimands.pooled import PooledQuantile
from bayestobit.estimands.populations import Population, Rows, populations
from bayestobit.estimands.shifts import averaged_together
from bayestobit.estimands.which import Names, resolve
from bayestobit.estimation.uncertainty import Draws, Uncertainty, has_heavy_tails
from bayestobit.families.family import Family
from bayestobit.families.quantities import Quantity
from bayestobit.families.row_masks import rows_for
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, value_of

_MEASURES = ("difference", "ratio", "elasticity", "semi-elasticity")


class Contrast(NamedTuple):
    """What changes, and how the change is measured."""

    variables: Names = None
    change: Any = None
    measure: str = "difference"

    @property
    def is_logarithmic(self) -> bool:
        return self.measure in ("elasticity", "semi-elasticity")


class Averages(NamedTuple):
    index: pd.MultiIndex
    values: Array  # rows of the index x vectors of theta
    has_mean: Array  # whether each row's posterior has one
    effects: Mapping[str, Effect] = {}  # by label
    bounds: Any = (-np.inf, np.inf)


class _Averaged:
    """Quantities of each row, averaged. Results are quantities x effects x vectors of theta."""

    def __init__(self, names: Sequence[str], evaluator: Evaluator, uncertainty: Uncertainty):
        self.names, self.evaluator, self.uncertainty = names, evaluator, uncertainty
        self._prepared: dict[Contrasts, Array] = {}

    def mean(self, population: Rows, name: str = "", level: Sequence[Any] = ()) -> Array:
        means = Contrasts(population, self.evaluator, name, level)
        return average(means, population, self.uncertainty)

    def slopes(self, population: Rows, change: Slopes, contrast: Contrast) -> Array:
        return average(change, population, self.uncertainty)

    def prepare(self, changes: Sequence[Contrasts]) -> None:
        """Average together those of the coming `steps` that can share their work."""
        if isinstance(self.uncertainty, Draws) and not self.uncertainty.is_exact:
            self._prepared = averaged_together(changes, self.uncertainty)

    def steps(self, change: Contrasts, levels: list[Any], contrast: Contrast) -> Array:
        if (steps := self._prepared.get(change)) is None:
            steps = average(change, change.population, self.uncertainty)
        if contrast.measure != "ratio":
            return steps
        return 1 + steps / self.mean(change.population, change.name, levels[:1])


class _Pooled(_Averaged):
    """The quantile of the rows together."""

    def __init__(self, quantity: Quantity, uncertainty: Uncertainty):
        super().__init__([quantity.name], lambda p, window: [], uncertainty)
        self.quantity = quantity

    def mean(self, population: Rows, name: str = "", level: Sequence[Any] = ()) -> Array:
        return PooledQuantile(population, self.quantity, name, level).values(self.uncertainty)[None]

    def _logged(self, values: Array) -> Array:
        if not np.median(values) > 0:
            raise _not_positive(self.quantity)
        return np.log(np.abs(values))

    def slopes(self, population: Rows, change: Slopes, contrast: Contrast) -> Array:
        value, *slopes = PooledQuantile(population, self.quantity).values(self.uncertainty, change)
        return np.array([slopes]) / (np.exp(self._logged(value)) if contrast.is_logarithmic else 1)

    def prepare(self, changes: Sequence[Contrasts]) -> None:
        """A quantile is no sum over rows."""

    def steps(self, change: Contrasts, levels: list[Any], contrast: Contrast) -> Array:
        values = np.hstack([self.mean(change.population, change.name, [level]) for level in levels])
        return _measured(self._logged(values) if contrast.is_logarithmic else values, contrast)


class _Geometric(_Averaged):
    """Averaged on the log scale, and then put into the original units."""

    def __init__(self, plain: _Averaged, logarithm: Logarithm):
        super().__init__(plain.names, plain.evaluator, plain.uncertainty)
        self._logarithm = logarithm

    def mean(self, population: Rows, name: str = "", level: Sequence[Any] = ()) -> Array:
        return self._logarithm.undone(super().mean(population, name, level))

    def slopes(self, population: Rows, change: Slopes, contrast: Contrast) -> Array:
        mean, (_, rate, offset) = self.mean(population), self._logarithm
        slopes = super().slopes(population, change, contrast) * rate * (mean + offset)
        return slopes / mean if contrast.is_logarithmic else slopes

    def steps(self, change: Contrasts, levels: list[Any], contrast: Contrast) -> Array:
        base = super().mean(change.population, change.name, levels[:1])
        others = base + super().steps(change, levels, Contrast())
        values = self._logarithm.undone(np.hstack([base, others]))
        return _measured(np.log(values) if contrast.is_logarithmic else values, contrast)


def _measured(values: Array, contrast: Contrast) -> Array:
    """Each level against the first (quantities x levels x vectors of theta)."""
    combine = np.divide if contrast.measure == "ratio" else np.subtract
    return combine(values[:, 1:], values[:, :1])


def relative_to_a_logarithm(what: str) -> ValueError:
    return ValueError(
        f"{what} of a logarithm changes with the outcome's unit, and can even change direction. "
        'For a logged left side, pass units="geometric" to compare geometric means, or '
        'units="original" to compare means; otherwise choose another which=.'
    )


def _not_positive(quantity: Quantity) -> ValueError:
    return ValueError(
        f"An elasticity needs a positive quantity, but the {quantity.words} is zero or negative "
        'in some rows. Use another which=, over=, or measure="difference".'
    )


def plain_quantities(family: Family, which: Sequence[Quantity]) -> Evaluator:
    return lambda p, window: [[(None, value)] for value in family.expect(p, window, which)]


def _logarithms(family: Family, which: Sequence[Quantity]) -> Evaluator:
    def logged(p: Predictors, window: Window) -> list[Products]:
        found = []
        for quantity, value in zip(which, family.expect(p, window, which), strict=True):
            positive = np.atleast_2d(value_of(value) > 0)
            if positive.all():
                found.append(ad.log(value))
            elif (positive.mean(axis=1) < 0.5).any():
                raise _not_positive(quantity)
            else:  # in a few draws
                found.append(ad.log(value * (2.0 * positive - 1)))
        return [[(None, value)] for value in found]

    return logged


def _parts(
    family: Family, which: Sequence[Quantity], uncertainty: Uncertainty, logged: bool = False
) -> list[tuple[Array | None, _Averaged]]:
    """Quantities that can be computed together, each time with the mask of their rows."""
    groups: dict[Any, tuple[Array | None, list[Quantity]]] = {}
    for quantity in which:
        rows = rows_for(family, quantity)
        if rows is not None and not rows.any():
            raise ValueError(
                f"No row has all the regressors of {quantity.name!r}, the {quantity.words}. "
                "Choose another which=."
            )
        shared = (None if rows is None else rows.tobytes(), quantity.geometric)
        key = quantity if quantity.pooled_share else shared
        groups.setdefault(key, (rows, []))[1].append(quantity)

    def part(alike: list[Quantity]) -> _Averaged:
        first = alike[0]
        if first.pooled_share:
            return _Pooled(first, uncertainty)
        evaluator = _logarithms if logged and not first.geometric else plain_quantities
        averaged = _Averaged([q.name for q in alike], evaluator(family, alike), uncertainty)
        return _Geometric(averaged, first.geometric) if first.geometric else averaged

    return [(rows, part(alike)) for rows, alike in groups.values()]


def _planned(family: Family, contrast: Contrast, asked: Population) -> tuple[list[str], Plan]:
    (variables, change, measure), known = contrast, family.sample.variables
    names = known if variables is None else listed("variables", variables)
    for name in names:
        choose("variable", name, known)
    if not names:
        raise ValueError("There is no variable whose effect could be given.")
    is_elasticity = measure == "elasticity"
    plan = Plan(family, names, change, is_elasticity)
    plan.require_free(asked.at)
    if measure == "ratio" and plan.sloped:
        raise ValueError(
            f'measure="ratio" needs a finite change of {first_few(plan.sloped)}. Give one, as in '
            'change=1, or use measure="semi-elasticity".'
        )
    without = [name for name in names if name not in plan.sloped]
    if is_elasticity and (
        change is not None or not plan.sloped or (without and variables is not None)
    ):
        raise ValueError(
            f"An elasticity is a derivative, which {first_few(without)} does not have here. "
            'Leave out change= and categories, or use measure="semi-elasticity" or "ratio".'
        )
    return names, plan


def _effects(
    family: Family,
    parts: Sequence[tuple[Array | None, _Averaged]],
    which: Mapping[str, bool],
    contrast: Contrast,
    asked: Population,
) -> Averages:
    """`which` lists the quantities' names in order, and says whether each has a posterior mean."""
    (names, plan), keys, values, effects = (
        _planned(family, contrast, asked),
        [],
        [],
        dict[str, Effect](),
    )

    def computed(part: _Averaged, rows: Rows) -> Iterator[tuple[list[Effect], Carried, Array]]:
        if plan.sloped:
            slopes = Slopes(rows, part.evaluator, plan.sloped, contrast.measure == "elasticity")
            yield (
                [Effect(n, "slope") for n in plan.sloped],
                slopes,
                part.slopes(rows, slopes, contrast),
            )
        shifting = []
        for changed, levels in plan.finite(rows):
            steps = Contrasts(rows, part.evaluator, changed[0].variable, levels)
            if steps.shifted_key and changed[0].kind == "level" and not asked.is_at_means:
                shifting.append((changed, steps, levels))
            else:
                yield changed, steps, part.steps(steps, levels, contrast)
        part.prepare([steps for _, steps, _ in shifting])
        for changed, steps, levels in shifting:
            yield changed, steps, part.steps(steps, levels, contrast)

    for rows, part in parts:
        extra, each = populations(family, asked, rows)
        for setting, population in each:
            with np.errstate(all="ignore"):
                found = list(computed(part, population))
            for changed, change, averaged in found:
                values.append(averaged.reshape(-1, averaged.shape[2]))
                keys += [
                    (kind, effect.label, *setting) for kind in part.names for effect in changed
                ]
                for i, effect in enumerate(changed):
                    parameters = change.parameters_of(i)
                    effects[effect.label] = effect._replace(
                        parameters=parameters[
                            (parameters >= 0) & (parameters < family.layout.size)
                        ],
                        coefficient=change.coefficient_of(i),
                    )
    if not keys:
        raise ValueError(f"The formula does not change with {', '.join(names)} in these data.")
    by_variable = sorted(effects.values(), key=lambda effect: names.index(effect.variable))
    effects = {effect.label: effect for effect in by_variable}
    first, second = ({key: i for i, key in enumerate(order)} for order in (which, effects))
    ranks = sorted(range(len(keys)), key=lambda i: (first[keys[i][0]], second[keys[i][1]]))
    index = ordered_index([keys[i] for i in ranks], ["which", "variable", *extra])
    has_mean = np.array([which[keys[i][0]] for i in ranks])
    return Averages(index, np.vstack(values)[ranks], has_mean, effects)


def ordered_index(keys: Sequence[tuple[Any, ...]], names: list[str]) -> pd.MultiIndex:
    """Levels in order of appearance, so that pandas sees the index as sorted."""
    codes, levels = zip(
        *(pd.factorize(pd.Index(part)) for part in zip(*keys, strict=True)), strict=True
    )
    return pd.MultiIndex(levels=levels, codes=codes, names=names)


DEFAULT, EVERYONE = Contrast(), Population()


def marginal_effects(
    family: Family,
    uncertainty: Uncertainty,
    which: Sequence[Quantity] = (),
    contrast: Contrast = DEFAULT,
    asked: Population = EVERYONE,
) -> Averages:
    which = which or resolve(family, None)
    is_relative = choose("measure", contrast.measure, _MEASURES) != "difference"
    if is_relative and any(quantity.is_logarithm for quantity in which):
        raise relative_to_a_logarithm(f'measure="{contrast.measure}"')
    parts = _parts(family, which, uncertainty, contrast.is_logarithmic)
    found = _effects(family, parts, {q.name: q.has_mean for q in which}, contrast, asked)
    if not is_relative:
        return found
    positive = {q.name: (q.range(*family.row_limits)[:, 0] >= 0).all() for q in which}
    is_positive = found.index.get_level_values(0).map(positive).to_numpy(bool)
    lowest = np.where(is_positive & (contrast.measure == "ratio"), 0, -np.inf)
    has_mean = found.has_mean & (is_positive | ~has_heavy_tails(found.values))
    return found._replace(
        has_mean=has_mean, bounds=np.column_stack([lowest, np.full(len(lowest), np.inf)])
    )


def average_predictions(
    family: Family, uncertainty: Uncertainty, which: Sequence[Quantity], asked: Population
) -> Averages:
    found: dict[str, list[tuple[Any, ...]]] = {quantity.name: [] for quantity in which}
    by_name = {quantity.name: quantity for quantity in which}
    for rows, part in _parts(family, which, uncertainty):
        extra, each = populations(family, asked, rows)
        for setting, population in each:
            for name, values in zip(part.names, part.mean(population), strict=True):
                ends = by_name[name].range(*population.limits)
                is_mean = not (by_name[name].pooled_share or by_name[name].geometric)
                bounds = population.weights @ ends if is_mean else (ends.min(), ends.max())
                found[name].append(((name, *setting), values[0], by_name[name].has_mean, bounds))
    keys, values, has_mean, bounds = zip(
        *(row for rows in found.values() for row in rows), strict=True
    )
    index = ordered_index(keys, ["which", *extra])
    return Averages(index, np.array(values), np.array(has_mean), bounds=np.array(bounds))


def decompose(
    family: Family, uncertainty: Uncertainty, contrast: Contrast, asked: Population
) -> Averages:
    """McDonald and Moffitt's margins, their shares, and the ratio to the latent effect."""
    if reason := family.refusals.get("prob_lower"):
        raise ValueError(f"decompose() {reason}.")
    if "prob_lower" not in family.quantities:
        raise ValueError("decompose() needs an outcome that piles up at a limit: Tobit or Hurdle.")

    def margins(p: Predictors, window: Window) -> list[Products]:
        ends = {
            k: end
            for k, end in zip(("prob_lower", "prob_upper"), window, strict=True)
            if end is not None
        }
        mean, inside, latent, *piles = family.expect(
            p, window, resolve(family, ["conditional", "probability", "latent", *ends])
        )
        extensive = [(end - mean, pile) for end, pile in zip(ends.values(), piles, strict=True)]
        return [[(inside, mean)], extensive or [(None, 0.0)], [(None, latent)]]

    names, mean = ["intensive", "extensive", "latent"], family.quantities["unconditional"]
    pieces = [(rows_for(family, mean), _Averaged(names, margins, uncertainty))]
    index, values, _, effects, _ = _effects(
        family, pieces, dict.fromkeys(names, True), contrast, asked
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
    # A ratio has no mean if its denominator can pass through zero while its numerator does not.
    shares = ~_passes_zero(total) | (intensive * extensive >= 0).all(axis=1)
    ratios = ~_passes_zero(latent) | (total * latent >= 0).all(axis=1)
    has_mean = np.concatenate([np.ones(3 * len(total), bool), shares, shares, ratios])
    index = ordered_index(keys, list(index.names))
    return Averages(index, np.vstack(list(parts.values())), has_mean & mean.has_mean, effects)


def _passes_zero(values: Array) -> Array:
    return (values.min(axis=1) < 0) & (values.max(axis=1) > 0)
