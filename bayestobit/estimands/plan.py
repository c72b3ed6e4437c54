"""What changes in each row of the effects: a slope, a level, a jump, or a finite step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.arguments import choose
from bayestobit.estimands import jumps
from bayestobit.estimands.populations import At, Rows, discrete_levels
from bayestobit.families.family import Family
from bayestobit.formula.levels import label
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import spans

type Step = float | str | tuple[Any, Any]

_CONTRAST_CELLS = 20_000_000  # of rebuilt design columns held at once


class Effect(NamedTuple):
    """What a row of the effects changes."""

    variable: str
    kind: Literal["slope", "level", "jump", "step"]
    level: str = ""  # or the place of the jump, or the step in words
    base: str = ""
    parameters: Array = np.zeros(0, dtype=int)  # the coefficients that carry it
    coefficient: int | None = None  # the one that is its effect on the location, if any
    step: Any = None  # a pair of values, or a number to add

    @property
    def label(self) -> str:
        return self.variable if self.kind in ("slope", "step") else f"{self.variable}[{self.level}]"


def _base_first(family: Family, name: str, levels: list[Any]) -> list[Any]:
    """Put first the level that the formula's own coding takes as its base."""
    for design in family.equations.designs.values():
        row = 0 if design.complete is None else design.complete.argmax()
        everyone = Rows(family, np.full(len(levels), row), {})
        terms = [t for t in design.terms_with([name]) if design.formula.variables_of(t) == {name}]
        if terms and name in design.formula.categories:
            zero = ~everyone.changed(design, terms, name, levels).any(axis=1)
            return sorted(levels, key=lambda level: not zero[levels.index(level)])
    return levels


def _level_labels(levels: Sequence[Any]) -> list[Any]:
    """Fractions are cut to six digits, if that keeps them apart."""
    full = [label(level) for level in levels]
    short = [f"{level:.6g}" if isinstance(level, float) else level for level in full]
    return short if len(set(short)) == len(full) else full


def _has_slope(family: Family, name: str) -> bool:
    """False for a number that the formula only cuts into classes."""
    holding = [
        (d, terms) for d in family.equations.designs.values() if (terms := d.terms_with([name]))
    ]
    if any(design.is_bare(term) for design, terms in holding for term in terms):
        return True
    frame = family.sample.frame
    for rows in (frame.iloc[:: max(len(frame) // 200, 1)].reset_index(drop=True), frame):
        size = float(frame[name].std())
        if any(design.slopes(rows, terms, name, size).any() for design, terms in holding):
            return True
    return False


def _steps(change: Any, names: Sequence[str], discrete: Collection[str]) -> dict[str, Step]:
    """`change=` by variable."""
    if change is None:
        return {}
    if not isinstance(change, Mapping):
        if not (numeric := [name for name in names if name not in discrete]):
            raise ValueError("change= concerns numeric variables, and none is among these.")
        return dict.fromkeys(numeric, change)
    return {choose("variable in change=", name, names): step for name, step in change.items()}


class Plan:
    """The effects that the variables `names` have.

    Attributes:
        sloped: The variables that have a slope.
    """

    def __init__(self, family: Family, names: Sequence[str], change: Any, slopes_only: bool):
        self._sample, discrete = family.sample, discrete_levels(family)
        steps = _steps(change, names, discrete)
        self._steps = {
            name: self._read(name, step, name in discrete) for name, step in steps.items()
        }
        self._levels: dict[str, list[Any]] = {}  # base first
        self._fixed: dict[str, list[jumps.Jump]] = {}
        self._moving: dict[str, list[jumps.Switch]] = {}
        self.sloped = [
            n for n in names if n not in steps and n not in discrete and _has_slope(family, n)
        ]
        for name in () if slopes_only else (name for name in names if name not in steps):
            if name in discrete:
                self._levels[name] = _base_first(family, name, discrete[name])
                continue
            self._moving[name] = jumps.moving_switches(family, name)
            if name in self.sloped or self._moving[name]:
                self._fixed[name] = jumps.fixed_jumps(family, name)
            else:
                self._levels[name] = jumps.classes(family, name)

    def _read(self, name: str, step: Any, is_discrete: bool) -> tuple[str, Any]:
        """A step in words, and as a pair of values or a number to add."""
        if isinstance(step, tuple | list) and len(step) == 2:
            ends = self._sample.conform(pd.Series(list(step), name=name))
            if not ends.isna().any() and not ends.isin([np.inf, -np.inf]).any():
                return "from {} to {}".format(*_level_labels(list(ends))), list(ends)
        elif isinstance(step, str) and step == "sd" and not is_discrete:
            rows = self._sample.having([name])
            x, weights = self._sample.numbers(name)[rows], self._sample.weights[rows]
            spread = weights @ (x - np.average(x, weights=weights)) ** 2 / (weights.sum() - 1)
            return f"by one SD ({np.sqrt(spread):.4g})", np.sqrt(spread)
        elif (
            isinstance(step, Real)
            and np.isfinite(float(step))
            and not (is_discrete or isinstance(step, bool))
        ):
            return f"by {step:g}", float(step)
        forms = "a pair of its levels" if is_discrete else 'a number, "sd" or a pair (from, to)'
        raise ValueError(f"change= for {name!r} must be {forms}, not {step!r}.")

    def require_free(self, at: At) -> None:
        for name, (_, step) in self._steps.items():
            if isinstance(at, Mapping) and name in at and isinstance(step, list):
                raise ValueError(f"{name!r} has a pair in change= and a value in at=. Keep one.")

    def finite(self, population: Rows) -> Iterator[tuple[list[Effect], list[Any]]]:
        """Effects of one variable, and its values: the base, and then one for each effect."""
        for name, (words, step) in self._steps.items():
            own = population.frame[name].to_numpy()
            yield (
                [Effect(name, "step", words, step=step)],
                step if isinstance(step, list) else [own, own + step],
            )
        for name, fixed in self._fixed.items():
            moving = [jumps.own_jump(switch, name, population) for switch in self._moving[name]]
            for place, *ends in (*fixed, *moving):
                yield [Effect(name, "jump", place)], ends
        for name, (base, *others) in self._levels.items():
            first, *shown = map(str, _level_labels([base, *others]))
            # Columns that involve another variable must be rebuilt in every row, for each level.
            width = sum(
                len(design.columns[term])
                for design in population.family.equations.designs.values()
                for term in design.terms_with([name])
                if len(design.formula.variables_of(term)) > 1 or design.complete is not None
            )
            at_once = np.clip(_CONTRAST_CELLS // (len(population.weights) * width + 1), 1, 100)
            for span in spans(len(others), int(at_once)):
                effects = [Effect(name, "level", level, first) for level in shown[span]]
                yield effects, [base, *others[span]]
