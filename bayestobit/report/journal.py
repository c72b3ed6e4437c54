"""Models side by side, as journals print them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, first_few, listed, unknown
from bayestobit.diagnostics.ranking import criteria
from bayestobit.estimands.which import Names
from bayestobit.estimation.uncertainty import Draws
from bayestobit.priors.choices import wider_keys
from bayestobit.report.apa import Notation
from bayestobit.report.document import Document, Passage
from bayestobit.report.markup import capital, joined, prose
from bayestobit.report.tables import Grid

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
ON_ONE_SCALE = "Log-likelihoods, AIC and BIC are on the scale of the outcome before its transform."


class _Row(NamedTuple):
    panel: str  # the `which` of an effect
    name: str


def _keys(result: Any, show: str, table: pd.DataFrame) -> list[list[str]]:
    """For each row, what users may call it: its own name, and then its factor's or term's."""
    layout = result.family.layout
    if show == "effects":
        return [[label, label.partition("[")[0]] for label in table.index.get_level_values(1)]
    wider = [wider_keys(p, i)[:-2] for p, _ in layout for i in range(len(p.names))]
    return [[name, *(wider[i] if i < len(wider) else ())] for i, name in enumerate(table.index)]


def _bare(name: object) -> str:
    return str(name).replace(" ", "")


class JournalTable(Document):
    def __init__(
        self,
        results: Mapping[str, Any],
        show: str = "coefficients",
        labels: Mapping[str, str] | None = None,
        drop: Names = None,
        stars: bool = False,
        below: str | None = None,
        prob: float = 0.95,
        effects_of: Callable[[str], Any] | None = None,
    ):
        choose("show", show, ("coefficients", "effects"))
        choose("below", below, (None, "error", "interval"))
        self._results, self._below, self._prob = results, below, prob
        self._posterior = {name: isinstance(r.uncertainty, Draws) for name, r in results.items()}
        if stars and all(self._posterior.values()):
            raise ValueError("stars= marks p-values, which a posterior does not have. Use mle().")
        self._stars, self._cells = stars, dict[_Row, dict[str, tuple[str, str]]]()
        self._legend, keys = dict[str, str](), dict[_Row, list[str]]()
        for name, result in results.items():
            if show == "coefficients":
                table = result.summary(prob)
            elif result.family.sample.variables:
                estimates = effects_of(name) if effects_of else result.marginal_effects()
                table = (
                    estimates.summary(prob) if estimates.is_posterior else estimates.test(prob=prob)
                )
                table = table.rename(columns={"p_value": "p"})
                self._legend = {**estimates.legend, **self._legend}
            else:
                continue
            for key, own, row in zip(
                table.index, _keys(result, show, table), table.to_dict("records"), strict=True
            ):
                place = (
                    _Row("", key)
                    if show == "coefficients"
                    else _Row(key[0], ", ".join(map(str, key[1:])))
                )
                self._cells.setdefault(place, {})[name], keys[place] = self._cell(name, row), own
        self._keys, self._criteria = keys, criteria(results)
        self._labels = self._by_row("labels=", dict(labels or {}))
        self._dropped = self._by_row("drop=", {name: name for name in listed("drop", drop or [])})

    def _by_row(self, option: str, given: Mapping[str, str]) -> dict[_Row, tuple[str, str]]:
        """The rows that some of the `given` keys name, with the key as it is spelt, and
        its value.
        """
        found, own = dict[_Row, tuple[str, str]](), {_bare(keys[0]) for keys in self._keys.values()}
        for key, value in sorted(given.items(), key=lambda item: _bare(item[0]) in own):
            depth = 1 if _bare(key) in own else None
            rows = [
                row for row, keys in self._keys.items() if _bare(key) in map(_bare, keys[:depth])
            ]
            if not rows:
                raise unknown(
                    f"row in {option}", key, [k for keys in self._keys.values() for k in keys]
                )
            found |= dict.fromkeys(rows, ("" if depth else key, str(value)))
        return found

    def _shows_interval(self, name: str) -> bool:
        return self._posterior[name] if self._below is None else self._below == "interval"

    def _cell(self, name: str, row: Mapping[str, float]) -> tuple[str, str]:
        value, error, ends = Notation(self._posterior[name], self._prob).parts(row)
        if self._stars:
            value += next((mark for level, mark in _STARS if row.get("p", np.nan) < level), "")
        return value, ends if self._shows_interval(name) else f"({error})" if error else ""

    def _label(self, row: _Row) -> str:
        if row not in self._labels:
            return row.name
        factor, label = self._labels[row]
        levels = re.findall(r"\[(?:T\.)?(.*?)]", row.name) if factor else []
        return (
            f"{label}: {', '.join(levels)}"
            if levels
            else label
            if not factor or _bare(factor) == _bare(row.name)
            else row.name.replace(factor, label)
        )

    def _foot(self) -> list[list[str]]:
        lines: dict[str, dict[str, str]] = defaultdict(dict)
        for name, result in self._results.items():
            lines["Model"][name] = result.family.wording.name
            lines["Observations"][name] = f"{result.nobs:,}"
            if result.family.observed.has_limits or result.n_lower + result.n_upper:
                lines["Censored"][name] = f"{result.n_lower + result.n_upper:,}"
            for factor in result.family.groupings:
                lines[f"Groups ({factor.name})"][name] = f"{len(factor.levels):,}"
        for name, values in self._criteria.iterrows():
            for line, value in zip(("Log-likelihood", "AIC", "BIC"), values, strict=True):
                lines[line][name] = f"{value:,.2f}"
        for name, result in self._results.items():
            lines["Standard errors"][name] = (
                "posterior" if self._posterior[name] else result.fit.errors
            )
        return [
            [line, *(cells.get(name, "") for name in self._results)]
            for line, cells in lines.items()
        ]

    def _passages(self) -> list[Passage]:
        rows, blank = list[list[str]](), [""] * len(self._results)
        kept = [row for row in self._cells if row not in self._dropped]
        for panel in dict.fromkeys(row.panel for row in kept):
            rows += [[capital(panel), *blank]] if panel else []
            for row in (row for row in kept if row.panel == panel):
                pairs = [self._cells[row].get(name, ("", "")) for name in self._results]
                rows += [[self._label(row), *(p[0] for p in pairs)], ["", *(p[1] for p in pairs)]]
        sides = ["left", *["center"] * len(self._results)]
        grid = Grid(["", *self._results], [*rows, *self._foot()], sides, foot_from=len(rows))
        notes = dict.fromkeys(map(self._explained, self._results))
        if self._stars:
            notes["* p < 0.05, ** p < 0.01, *** p < 0.001."] = None
        if self._criteria.attrs["is_rescaled"]:
            notes[ON_ONE_SCALE] = None
        if self._dropped:
            notes[
                "Not shown: "
                f"{first_few(list(dict.fromkeys(v for _, v in self._dropped.values())))}."
            ] = None
        panels = {row.panel for row in kept}
        notes |= {
            f"{capital(key)} = {words}.": None
            for key, words in self._legend.items()
            if key in panels
        }
        return [grid, joined([prose("*Note.*"), *notes])]

    def _explained(self, name: str) -> str:
        if self._shows_interval(name):
            kind = "credible" if self._posterior[name] else "confidence"
            return f"{100 * self._prob:g}% {kind} intervals are in brackets."
        return (
            f"{'Posterior SDs' if self._posterior[name] else 'Standard errors'} are in parentheses."
        )
