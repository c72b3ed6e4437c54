"""Formulas as R and Python users type them, parsed and checked before anything is evaluated."""

import ast
import keyword
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term
from formulaic.utils.code import sanitize_variable_names

from bayestobit.data import traps
from bayestobit.data.columns import unknown
from bayestobit.data.transforms import TRANSFORMS, is_arithmetic

ALIASES = {f"{name}__": name for name in keyword.kwlist if name.islower()}
_QUOTED = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')""")
_DOTTED = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)+")
_R_SPELLINGS = {
    r"\^": "**",
    r"(?<![\w.])(?:as\.)?factor\(": "C(",
    r"(?<![\w.])as\.numeric\(": "I(",
    r"\bTRUE\b": "True",
    r"\bFALSE\b": "False",
}


@dataclass(frozen=True)
class Expression:
    """One factor of a formula, such as `x` or `log(x + 1)`."""

    variables: tuple[str, ...]
    categories: frozenset[str]  # the variables that stand directly inside C()
    context: dict[str, Any]  # the caller's functions and constants that it uses
    arithmetic: bool  # it holds nothing but arithmetic and known transforms


@dataclass(frozen=True)
class Formula:
    """The right side of a formula, and its left side as a formula of one term."""

    text: str
    terms: formulaic.SimpleFormula
    expressions: dict[str, Expression]
    outcome: "Formula | None" = None

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(v for e in self.expressions.values() for v in e.variables))

    @property
    def categories(self) -> set[str]:
        return {v for e in self.expressions.values() for v in e.categories}

    @property
    def context(self) -> dict[str, Any]:
        return {k: v for e in self.expressions.values() for k, v in e.context.items()}

    @property
    def not_arithmetic(self) -> list[str]:
        """The factors, on either side, that could run any code."""
        own = [text for text, e in self.expressions.items() if not e.arithmetic]
        return own + (self.outcome.not_arithmetic if self.outcome else [])

    def variables_of(self, term: Term) -> set[str]:
        factors = (self.expressions.get(factor.expr) for factor in term.factors)
        return {v for e in factors if e for v in e.variables}


def parse(
    text: str, columns: Collection[str], reserved: Collection[str] = (), trusted: bool = True
) -> Formula:
    """Parse `text`; a dot stands for all `columns` but the outcome's and the `reserved` ones.

    Untrusted formulas, which come from files, may hold only arithmetic and known transforms.
    """
    if not isinstance(text, str):
        raise ValueError(f"A formula is text such as 'y ~ x', not {type(text).__name__}.")
    pieces = _QUOTED.split(text)
    masked = "".join("_" * len(p) if i % 2 else p for i, p in enumerate(pieces))
    tilde = masked.find("~")
    left, right = text[: max(tilde, 0)].strip(), text[tilde + 1 :].strip()
    if not right:
        raise ValueError(f"The formula {text!r} has no right side. Write '~ 1' for a constant.")
    scope = _callers_scope() if trusted else {}
    try:
        outcome = None
        if left:
            bare = left.strip("`") in columns
            code = f"`{left.strip('`')}`" if bare else "{" + left + "}"
            outcome = _side(left.strip("`") if bare else left, "0 + " + code, columns, (), scope)
            reserved = [*reserved, *outcome.variables]
        side = _side(right, right, columns, [c for c in columns if c not in reserved], scope)
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(
            f"Cannot read the formula {text!r}: {cause} Put names that have spaces or symbols in "
            "backticks, as in `my column`, and arithmetic inside I(); a formula has one '~'."
        ) from None
    spelt = f"{left} ~ {side.text}".strip()
    formula = Formula(spelt, side.terms, side.expressions, outcome)
    if not trusted and formula.not_arithmetic:
        raise ValueError(f"Refusing to evaluate {formula.not_arithmetic[0]!r}: it could run code.")
    if outcome and len(outcome.variables) == 1 and outcome.variables[0] in side.variables:
        raise ValueError(f"{outcome.variables[0]!r} stands on both sides of {text!r}. Remove one.")
    return formula


def _callers_scope() -> dict[str, Any]:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bayestobit"):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


def _side(
    text: str, code: str, columns: Collection[str], dot: Collection[str], scope: dict[str, Any]
) -> Formula:
    tokens = list(tokenize(code))
    traps.refuse_operator_traps(tokens, text)
    words = list(_respelt(tokens, columns, dot))
    if any(token.token == "." for token in tokens):
        text = " ".join(words)  # so that the model no longer depends on unused columns
    terms = formulaic.Formula(" ".join(words))
    if not isinstance(terms, formulaic.SimpleFormula) or not len(terms):
        raise ValueError(f"The formula {text!r} must have one '~' and at least one term.")
    expressions = {
        factor.expr: _expression(factor, columns, scope)
        for term in terms
        for factor in term.factors
        if factor.eval_method is not Factor.EvalMethod.LITERAL
    }
    formula = Formula(text, terms, expressions)
    called = set(re.findall(r"(?<![\w.])(\w+)\(", " ".join(expressions)))
    if hidden := called.intersection(formula.variables):
        name = min(hidden)
        raise ValueError(f"The column {name!r} hides the function {name}(). Rename it.")
    return formula


def _quote(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _without_keywords(code: str, columns: Collection[str]) -> str:
    """Python cannot name a column `yield` or `class`, so code calls it by its `ALIASES` entry."""
    for alias, name in ALIASES.items():
        if name in columns:
            pieces = _QUOTED.split(code.replace(f"`{name}`", name))
            pieces[::2] = [re.sub(rf"\b{name}\b", alias, piece) for piece in pieces[::2]]
            code = "".join(pieces)
    return code


def _respelt(tokens: list[Any], columns: Collection[str], dot: Collection[str]) -> Iterator[str]:
    for token in tokens:
        kind, word = token.kind.value, token.token
        if kind == "python":
            pieces = _QUOTED.split(word)
            for pattern, python in _R_SPELLINGS.items():
                pieces[::2] = [re.sub(pattern, python, piece) for piece in pieces[::2]]
            pieces[::2] = [
                _DOTTED.sub(lambda m: _quote(m[0]) if m[0] in columns else m[0], piece)
                for piece in pieces[::2]
            ]
            yield "{" + _without_keywords("".join(pieces), columns) + "}"
        elif kind == "name":
            if word not in columns:  # also after a minus sign, where it would pass unnoticed
                raise unknown("column", word, columns)
            yield _quote(word)
        elif word == ".":
            yield "(" + (" + ".join(map(_quote, dot)) or "1") + ")"
        else:
            yield "%in%" if word == "in" else word


def _expression(factor: Factor, columns: Collection[str], scope: dict[str, Any]) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        if factor.expr not in columns:
            raise unknown("column", factor.expr, columns)
        return Expression((factor.expr,), frozenset(), {}, True)
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    called = {call.func for call in calls}
    options = {keyword.value for call in calls for keyword in call.keywords}
    traps.refuse_python_traps(tree, factor.expr)
    aliases |= {alias: name for alias, name in ALIASES.items() if name in columns}
    variables, context = [], {}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
        name = aliases.get(node.id, node.id)
        if name in columns and node not in called:
            variables.append(name)
        elif name in TRANSFORMS:
            continue
        # An array from outside the data would not follow dropped rows or new data.
        elif name in scope and (node in options or not getattr(scope[name], "ndim", 0)):
            context[name] = scope[name]
        elif node in called:
            raise traps.unknown_function(name, TRANSFORMS)
        else:
            raise unknown("column", name, columns)
    categories = frozenset(
        aliases.get(call.args[0].id, call.args[0].id)
        for call in calls
        if ast.unparse(call.func) == "C" and call.args and isinstance(call.args[0], ast.Name)
    )
    arithmetic = not context and is_arithmetic(tree, variables)
    return Expression(tuple(dict.fromkeys(variables)), categories, context, arithmetic)
