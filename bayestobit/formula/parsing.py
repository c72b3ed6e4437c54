"""Formulas as R and Python users type them, parsed and checked before anything is evaluated."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term

from bayestobit.arguments import unknown
from bayestobit.formula import expressions, format1, mistakes
from bayestobit.formula.expressions import QUOTED, Expression, quote
from bayestobit.formula.multilevel import BarTerm, SmoothTerm, multilevel_terms, split_outside

type FormulaTerm = Term

INTERCEPT = Factor("1", eval_method="literal")


@dataclass(frozen=True)
class Formula:
    """The right side of a formula, and its left side as a formula of one term."""

    text: str
    terms: list[Term]
    expressions: dict[str, Expression]  # by the name of their factor in the terms
    outcome: "Formula | None" = None
    offset: "Formula | None" = None  # the terms whose coefficient is 1
    bars: Sequence[tuple[BarTerm, "Formula"]] = ()
    smooths: Sequence[tuple[SmoothTerm, "Formula"]] = ()

    @property
    def every_expression(self) -> list[Expression]:
        inner = (formula for terms in (self.bars, self.smooths) for _, formula in terms)
        return [e for formula in (self, *inner) for e in formula.expressions.values()]

    @property
    def factors(self) -> list[str]:
        """The columns whose levels are groups."""
        return [name for bar, _ in self.bars for name in bar.columns]

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(v for e in self.every_expression for v in e.variables))

    @property
    def categories(self) -> set[str]:
        return {v for e in self.every_expression for v in e.categories}

    @property
    def not_arithmetic(self) -> list[str]:
        """The factors, on either side, that could run any code."""
        own = [e.text for e in self.every_expression if not e.arithmetic]
        return own + (self.outcome.not_arithmetic if self.outcome else [])

    def factors_of(self, term: Term) -> dict[str, Expression]:
        return {f.expr: self.expressions[f.expr] for f in term.factors if f != INTERCEPT}

    def variables_of(self, term: Term) -> set[str]:
        return {v for e in self.factors_of(term).values() for v in e.variables}

    def shown(self, name: object) -> str:
        """A term or a column, with its factors as the user wrote them."""
        return _FACTOR.sub(lambda match: self.expressions[match[0]].text, str(name))


# formulaic sees each factor under a name of this form, which no level's label will have.
_FACTOR = re.compile(r"_factor\d+_")


def sides(text: str) -> tuple[str, str]:
    """The left side, which may be empty, and the right."""
    masked = QUOTED.sub(lambda match: "_" * len(match[0]), text)
    outside = [
        match.start()
        for match in re.finditer("~", masked)
        if masked.count("(", 0, match.start()) <= masked.count(")", 0, match.start())
    ]
    # In "~wage.isna() ~ z", the first one is Python's "not".
    negated = len(outside) > 1 and not text[: outside[0]].strip()
    tilde = outside[negated] if outside else -1
    return text[: max(tilde, 0)].strip(), text[tilde + 1 :].strip()


def parse(
    text: str,
    columns: Collection[str],
    reserved: Collection[str] = (),
    saved_format: int | None = None,
) -> Formula:
    """Parse `text`; a dot stands for all `columns` but the outcome's and the `reserved` ones.

    One from a file, which has a `saved_format`, may hold only arithmetic and known transforms.
    """
    if not isinstance(text, str):
        raise ValueError(f"A formula is text such as 'y ~ x', not {type(text).__name__}.")
    left, right = sides(text)
    if not right:
        raise ValueError(f"The formula {text!r} has no right side. Write '~ 1' for a constant.")
    reader, outcome = _Reader(columns, {} if saved_format else _callers_scope(), saved_format), None
    try:
        if left.strip("`") in columns:
            outcome = single(left.strip("`"), expressions.of_column(left.strip("`")))
        elif left:
            outcome = single(left, reader.code(left))
        reserved = [*reserved, *(outcome.variables if outcome else ())]
        side = reader.with_multilevel_terms(right, [c for c in columns if c not in reserved])
    except (FormulaicError, SyntaxError) as error:
        cause = re.sub(r"`?_factor\d+_`?", "a term", str(error).splitlines()[0])
        raise ValueError(
            f"Cannot read the formula {text!r}: {cause} Put names that have spaces or symbols in "
            "backticks, as in `my column`, and arithmetic inside I(); a formula has one '~'."
        ) from None
    if outcome and len(outcome.variables) == 1 and outcome.variables[0] in side.variables:
        raise ValueError(f"{outcome.variables[0]!r} stands on both sides of {text!r}. Remove one.")
    return replace(side, text=f"{left} ~ {side.text}".strip(), outcome=outcome)


def single(text: str, expression: Expression) -> Formula:
    term = Term([Factor("_factor0_", eval_method="lookup")])
    return Formula(text, [term], {"_factor0_": expression})


def _callers_scope() -> dict[str, Any]:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bayestobit"):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


@dataclass(frozen=True)
class _Reader:
    columns: Collection[str]
    scope: dict[str, Any]
    saved_format: int | None

    def code(self, code: str) -> Expression:
        if self.saved_format == 1:
            code = format1.respelt(code, self.columns)
        known = self.columns
        if self.saved_format:  # a file lacks the columns that only removed terms named
            known = {*known, *expressions.names_in(code)}
        expression = expressions.of_code(code, known, self.scope)
        if self.saved_format and not expression.arithmetic:
            raise ValueError(f"Refusing to evaluate {expression.text!r}: it could run code.")
        if self.saved_format == 1:
            format1.misread(expression)
        for call, function in expressions.named_calls(expression):
            mistakes.refuse_output_argument(call, function, expression.text)
        naming = format1.state_name if self.saved_format == 1 else Expression.shown
        expressions.attach_states(expression, naming)
        return expression

    def with_multilevel_terms(self, text: str, dot: Collection[str]) -> Formula:
        rest, bars, smooths = multilevel_terms(text, self.saved_format == 2)
        for name in (factors := [name for bar in bars for name in bar.columns]):
            if name not in self.columns:
                raise unknown("column", name, self.columns)
        side = self.right_side(rest, [name for name in dot if name not in factors])
        if any(expression.is_smooth for expression in side.expressions.values()):
            raise ValueError(f"In {text!r}, s() must be a term of its own. It takes by=.")
        if not bars and not smooths:
            return side
        if side.text != rest:  # a dot was filled in
            own = [piece for piece in split_outside(text, "+") if any(multilevel_terms(piece)[1:])]
            text = " + ".join([side.text, *own])
        return replace(
            side,
            text=text,
            bars=[(bar, self.varying_terms(bar)) for bar in bars],
            smooths=[(smooth, self.right_side(f"0 + {smooth.curve}", ())) for smooth in smooths],
        )

    def varying_terms(self, bar: BarTerm) -> Formula:
        terms = self.right_side(bar.terms, ())
        if self.saved_format:
            return terms
        if terms.offset:
            raise ValueError(
                f"An offset has no coefficient that could vary by {bar.label}. Move offset() out "
                f"of ({bar.terms} | {bar.label}), among the other terms."
            )
        if any(expression.is_smooth for expression in terms.expressions.values()):
            raise ValueError(
                f"s() cannot stand in ({bar.terms} | {bar.label}). For a curve in each level, "
                f"write s(x, by={bar.columns[-1]}); for a line, (1 + x | {bar.label})."
            )
        return terms

    def right_side(self, text: str, dot: Collection[str]) -> Formula:
        tokens = list(tokenize(text))
        mistakes.refuse_operator_mistakes(tokens, text)
        found: dict[tuple[str, bool], tuple[str, Expression]] = {}

        def factor(expression: Expression) -> str:
            key = (expression.text, expression.is_column)
            return found.setdefault(key, (f"_factor{len(found)}_", expression))[0]

        def column(name: str) -> str:
            # Also after a minus sign, where an unknown name would pass unnoticed.
            if name not in self.columns and not self.saved_format:
                raise unknown("column", name, self.columns)
            if self.saved_format == 1 and name == "1":
                return name  # that release took this column for the intercept
            return factor(expressions.of_column(name))

        words, spelling = [], []
        for token in tokens:
            kind, word = token.kind.value, token.token
            if kind == "python":
                words.append(factor(self.code(word)))
                spelling.append("{" + word + "}")
            elif kind == "name" and (word != "." or word in self.columns):
                words.append(column(word))
                spelling.append(quote(word))
            elif word == ".":
                words.append("(" + (" + ".join(map(column, dot)) or "1") + ")")
                spelling.append("(" + (" + ".join(map(quote, dot)) or "1") + ")")
            else:
                words.append("%in%" if word == "in" else word)
                spelling.append(words[-1])
        if any(token.token == "." for token in tokens):
            text = " ".join(spelling)  # so that the model no longer depends on unused columns
        terms = formulaic.Formula(" ".join(words))
        if not isinstance(terms, formulaic.SimpleFormula) or not len(terms):
            raise ValueError(f"The formula {text!r} must have one '~' and at least one term.")
        by_name = dict(found.values())
        used = {f.expr: by_name[f.expr] for term in terms for f in term.factors if f != INTERCEPT}
        fixed = {name for name, expression in used.items() if expression.is_offset}
        offsets = [term for term in terms if any(f.expr in fixed for f in term.factors)]
        if any(term.degree > 1 for term in offsets) or len(offsets) == len(terms):
            raise ValueError(f"In {text!r}, offset() must be a term of its own, beside others.")
        offset = Formula(text, offsets, {name: used[name] for name in fixed}) if fixed else None
        return Formula(text, [term for term in terms if term not in offsets], used, offset=offset)
