"""One factor of a formula, such as `x` or `log(x + 1)`: read, checked and evaluated.

formulaic only codes categories and multiplies factors. It would give different columns one
Python name, and it cannot differentiate.
"""

import ast
import inspect
import keyword
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import pandas as pd

from bayestobit.arguments import unknown
from bayestobit.formula import mistakes
from bayestobit.formula.frequencies import FREQUENCIES
from bayestobit.formula.transforms import MISSING_TESTS, TRANSFORMS, is_arithmetic
from bayestobit.numerics.autodiff import Array

type States = defaultdict[str, dict[str, Any]]  # what each call has learnt, such as its knots

QUOTED = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')""")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_NAME_NOT_CALLED = re.compile(r"(?<![\w.])[^\W\d][\w.]*(?![\w.(])")
_ALIAS = re.compile(r"_column\d+_")
_R_SPELLINGS = {
    r"\^": "**",
    r"(?<![\w.])(?:as\.)?factor\(": "C(",
    r"(?<![\w.])as\.numeric\(": "I(",
    r"!\s*is\.na\(": "notna(",
    r"(?<![\w.])is\.na\(": "isna(",
    r"\bTRUE\b": "True",
    r"\bFALSE\b": "False",
}


@dataclass(eq=False)
class Expression:
    """A factor as a syntax tree, whose names are columns, known transforms, or the caller's."""

    text: str  # as the summary shows it
    tree: ast.expr
    columns: dict[str, str]  # the column behind each name in the tree
    context: dict[str, Any] = field(default_factory=dict)  # the caller's functions and constants
    arithmetic: bool = True  # it holds nothing but arithmetic and known transforms

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(self.columns.values()))

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name) and bool(self.columns)

    @property
    def is_offset(self) -> bool:
        return isinstance(self.tree, ast.Call) and ast.unparse(self.tree.func) == "offset"

    @property
    def is_smooth(self) -> bool:
        return isinstance(self.tree, ast.Call) and ast.unparse(self.tree.func) == "s"

    @property
    def categories(self) -> set[str]:
        """The variables that stand directly inside C()."""
        return self._arguments_of({"C"})

    @property
    def tested_for_missing(self) -> set[str]:
        """The variables whose missing values have a meaning, as in `wage.notna()`."""
        return self._arguments_of(MISSING_TESTS)

    def _arguments_of(self, functions: Collection[str]) -> set[str]:
        """The variables `x` that occur as `f(x)`, `np.f(x)` or `x.f()`, for any such function."""
        if self.is_column:
            return set()
        arguments: list[ast.AST] = []
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in functions:
                    arguments.append(first)
                case ast.Call(func=ast.Attribute(owner, name), args=args) if name in functions:
                    arguments.append(args[0] if args else owner)
        names = [node.id for node in arguments if isinstance(node, ast.Name)]
        return {self.columns[name] for name in names if name in self.columns}

    def variables_in(self, node: ast.AST) -> set[str]:
        names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
        return {self.columns[name] for name in names if name in self.columns}

    def function(self, call: ast.Call) -> Any:
        """What a call calls; None for a method of a column."""
        return None if self.variables_in(call.func) else self.evaluate({}, None, call.func)

    def evaluate(
        self, frame: pd.DataFrame | Mapping[str, Any], states: States | None, node: Any = None
    ) -> Any:
        """The value of the whole, or of one `node` of it."""
        node = self.tree if node is None else node
        if isinstance(node, ast.Name) and node.id in self.columns:
            return frame[self.columns[node.id]]
        columns = {alias: frame[name] for alias, name in self.columns.items() if name in frame}
        scope = TRANSFORMS | self.context | columns | {"__states__": states}
        return eval(compile(ast.Expression(node), "<formula>", "eval"), scope)

    def shown(self, node: ast.AST) -> str:
        """A part of it as the user would write it."""

        def column_name(alias: re.Match[str]) -> str:
            name = self.columns.get(alias[0], alias[0])
            return f"{name}__" if keyword.iskeyword(name) else quote(name)

        return _ALIAS.sub(column_name, ast.unparse(node))

    def stateful_calls(self) -> list[ast.Call]:
        """The calls of transforms that remember the fitted data, such as center() and bs()."""
        return [
            call
            for call, function in named_calls(self)
            if inspect.isfunction(function) and "_state" in inspect.signature(function).parameters
        ]

    def attach_states(self, names: Mapping[ast.Call, str]) -> None:
        """Give each call the argument `_state`, which is the entry of its name in the states."""
        for call, name in names.items():
            state = ast.parse(f"__states__[{name!r}]", mode="eval").body
            call.keywords.append(ast.keyword("_state", state))
        ast.fix_missing_locations(self.tree)

    # Modules and a notebook's functions are beyond the standard pickle.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def new_states(frequencies: Array | None = None) -> States:
    """Transforms that learn from the rows count each one as often as its frequency says."""
    initial = {} if frequencies is None else {FREQUENCIES: frequencies}
    return defaultdict(partial(dict, initial))


def column_expression(name: str) -> Expression:
    """The expression that is one column as it stands."""
    return Expression(name, ast.Name("_column0_", ast.Load()), {"_column0_": name})


def names_in(code: str) -> set[str]:
    """Whatever in `code` could name a column."""
    pieces = QUOTED.split(code)  # unquoted and quoted text alternate
    in_backticks = {piece[1:-1] for piece in pieces[1::2] if piece.startswith("`")}
    words = _NAME_NOT_CALLED.findall(" ".join(pieces[::2]))
    unquoted = {word for word in words if word.split(".")[0] not in TRANSFORMS}
    unquoted -= {*keyword.kwlist, "TRUE", "FALSE"}
    return in_backticks | unquoted


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"


def _as_python(code: str, columns: Collection[str]) -> tuple[str, dict[str, str]]:
    """`code` as valid Python, and the column behind each alias in it.

    A column gets an alias if Python could not name it, or would normalise its name.
    """
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        if name.isidentifier() and name.isascii() and not keyword.iskeyword(name):
            return name
        return aliases.setdefault(name, f"_column{len(aliases)}_")

    def alias_if_column(match: re.Match[str]) -> str:
        name = match[0]
        if name in columns:
            return alias(name)
        owner, dot, method = name.rpartition(".")
        if owner in columns:
            return alias(owner) + dot + method
        return name

    pieces = []
    for i, piece in enumerate(QUOTED.split(code)):
        is_quoted = i % 2 == 1
        if not is_quoted:
            for pattern, python in _R_SPELLINGS.items():
                piece = re.sub(pattern, python, piece)
            piece = _NAME.sub(alias_if_column, piece)
        elif piece.startswith("`"):
            piece = f" {alias(piece[1:-1])} "
        pieces.append(piece)
    return "".join(pieces).strip(), {short: name for name, short in aliases.items()}


def read_code(code: str, columns: Collection[str], scope: Mapping[str, Any]) -> Expression:
    """Read Python `code`. Its names are `columns`, known transforms, or found in `scope`."""
    code, aliases = _as_python(code, columns)
    tree = ast.parse(code, mode="eval").body
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    called = {call.func for call in calls}
    options = {option.value for call in calls for option in call.keywords}
    expression = Expression("", tree, {})
    for node in names:
        name = aliases.get(node.id, node.id)
        if name in columns and node not in called:
            expression.columns[node.id] = name
        elif name in TRANSFORMS:
            continue
        # An array from outside the data would not follow dropped rows or new data.
        elif name in scope and (node in options or not getattr(scope[name], "ndim", 0)):
            expression.context[node.id] = scope[name]
        elif node in called:
            raise mistakes.unknown_function(name, TRANSFORMS)
        else:
            raise unknown("column", name, columns)
    hidden = {ast.unparse(function) for function in called} & set(expression.columns)
    if hidden:
        name = min(hidden)
        raise ValueError(f"The column {name!r} hides the function {name}(). Rename it.")
    expression.text = expression.shown(tree)
    expression.arithmetic = not expression.context and is_arithmetic(tree, expression.columns)
    mistakes.refuse_python_mistakes(tree, expression.text)
    return expression


def named_calls(expression: Expression) -> list[tuple[ast.Call, Any]]:
    """The calls of functions such as `log` and `np.log`, each with its function."""
    calls = [node for node in ast.walk(expression.tree) if isinstance(node, ast.Call)]
    named = [call for call in calls if _NAME.fullmatch(ast.unparse(call.func))]
    try:
        return [(call, expression.function(call)) for call in named]
    except AttributeError as error:
        raise ValueError(f"Cannot evaluate {expression.text}: {error}") from None
