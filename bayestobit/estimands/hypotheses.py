"""Functions of labelled estimates, written as text. The text is parsed, and never run."""

import ast
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.arguments import choose, first_few, refuse_oversize, unknown
from bayestobit.estimands.effects import ordered_index
from bayestobit.numerics.autodiff import Array

_LONGEST_TEXT = 5000  # characters
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "log10", "sqrt", "abs", "tanh")},
    "expit": special.expit,
    "pnorm": special.ndtr,
}


def _pattern(name: str) -> str:
    """A name with any spacing between its parts, and not inside another word."""
    parts = re.findall(r"\w+|[^\w\s]", name.replace("**", "^"))
    spaced = r"\s*".join(r"(?:\^|\*\*)" if part == "^" else re.escape(part) for part in parts)
    word_end = r"(?![\w.])" if parts[-1][-1].isalnum() else ""
    return rf"`{spaced}`|(?<![\w.]){spaced}{word_end}"


class Hypothesis:
    """`positions` gives the row of each name that the `text` may use.

    Attributes:
        used: The rows that it reads.
    """

    def __init__(self, text: str, positions: Mapping[str, int]):
        if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
            raise ValueError(
                f'A hypothesis is a line of text such as "educ - exper", not {text!r}.'
            )
        self.text = text
        self.used: list[int] = []
        self._positions = positions
        self._tree = self._parse(self._with_placeholders())
        # One evaluation refuses unknown names and operators.
        self(np.ones((max(positions.values()) + 1, 1)))
        if not self.used:
            raise self._unreadable()

    def _with_placeholders(self) -> str:
        """The text with each name replaced by an identifier of its row, which joins `used`."""
        names = [name for name in self._positions if name.strip() and not _is_number(name)]
        names = [name for name in names if re.findall(r"\w+|\S", name)[0] in self.text]
        if not names:
            return self.text
        # The longest name first, so that `x:z` and `log(x)` are names before they are arithmetic.
        names.sort(key=len, reverse=True)

        def placeholder(match: re.Match[str]) -> str:
            row = self._positions[names[(match.lastindex or 0) - 1]]
            self.used.append(row)
            return f" _row{row} "

        any_name = "|".join(f"({_pattern(name)})" for name in names)
        return re.sub(any_name, placeholder, self.text)

    def _parse(self, code: str) -> ast.expr:
        """An equation becomes its left side less its right."""
        left, *right = re.split(r"(?<![<>!])==?", code.replace("^", "**"))
        expression = f"({left}) - ({'='.join(right)})" if right else left
        try:
            return ast.parse(expression.strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise self._unreadable() from None

    def _unreadable(self) -> ValueError:
        return ValueError(
            f"Cannot read the hypothesis {self.text!r}. It may hold numbers, + - * / ^, one =, "
            f"{', '.join(_FUNCTIONS)}, and the names {first_few(list(self._positions))}."
        )

    @property
    def is_one_name(self) -> bool:
        return isinstance(self._tree, ast.Name)

    @np.errstate(all="ignore")
    def __call__(self, values: Array) -> Array:
        def value(node: ast.AST) -> Any:
            match node:
                case ast.Constant(value=int() | float() as number):
                    return np.float64(number)
                case ast.Name(id=name) if name in {f"_row{row}" for row in self.used}:
                    return values[int(name.removeprefix("_row"))]
                case ast.Name(id=name):
                    raise unknown("name in the hypothesis", name, self._positions)
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(operand))
                case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
                    return _FUNCTIONS[name](value(argument))
            raise self._unreadable()

        return value(self._tree)


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]+", name))


def _keys(index: pd.Index) -> list[tuple[Any, ...]]:
    return [key if isinstance(key, tuple) else (key,) for key in index]


def names_of(index: pd.Index) -> dict[str, int]:
    """Rows by their labels joined with colons. Levels that have one value may be left out."""
    keys = _keys(index)
    varied = [i for i in range(index.nlevels) if len(index.unique(i)) > 1] or [index.nlevels - 1]
    short = {":".join(str(key[i]) for i in varied): row for row, key in enumerate(keys)}
    full = {":".join(map(str, key)): row for row, key in enumerate(keys)}
    return short | full


def _pairs(rows: list[int], how: str) -> list[tuple[int, int]]:
    """The earlier and the later row of each contrast."""
    if how == "pairwise":
        refuse_oversize(len(rows) ** 2 // 2, 4000, 'Use how="reference".')
        return list(itertools.combinations(rows, 2))
    if how == "sequential":
        return list(itertools.pairwise(rows))
    return [(rows[0], row) for row in rows[1:]]


def differences(
    index: pd.Index, level: str | int, how: str, symbol: str
) -> tuple[pd.Index, Array, Array]:
    """The labels of the contrasts along a level, and the rows of their later and earlier sides."""
    choose("how", how, ("pairwise", "reference", "sequential"))
    names = list(index.names)
    if isinstance(level, int) and 0 <= level < len(names):
        position = level
    else:
        position = names.index(choose("level", level, names))
    keys = _keys(index)
    by_other_levels = defaultdict(list)
    for row, key in enumerate(keys):
        by_other_levels[key[:position] + key[position + 1 :]].append(row)
    pairs = [pair for rows in by_other_levels.values() for pair in _pairs(rows, how)]
    if not pairs:
        raise ValueError(f"The level {level!r} has one value, so there is nothing to contrast.")
    labels = []
    for earlier, later in pairs:
        label = list(keys[later])
        label[position] = f"{keys[later][position]} {symbol} {keys[earlier][position]}"
        labels.append(tuple(label))
    contrasts: pd.Index = ordered_index(labels, names)
    if not isinstance(index, pd.MultiIndex):
        contrasts = contrasts.get_level_values(0)
    earlier_rows, later_rows = np.array(pairs).T
    return contrasts, later_rows, earlier_rows
