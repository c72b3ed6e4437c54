"""Terms in lme4's and mgcv's notation, which formulaic does not know."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from bayestobit.formula.brackets import inside_parentheses, split_outside
from bayestobit.formula.smooths.table import BASES

_BAR_OR_SMOOTH = re.compile(r"\||\bs\s*\(")
_AS_CATEGORY = re.compile(r"^(?:C|(?:as\.)?factor)\((.*)\)$")
_TIE = re.compile(r"[\w.]*")
_OPTION = re.compile(r"([\w.]+)\s*=(?!=)\s*(.*)", re.S)
_COLUMN_OR_CALL = re.compile(r"[\w.]+|`[^`]*`|[\w.]+\([^()]*\)")
_SMOOTHS = (
    "Write s(x) for a curve, s(x, period=365) for a cyclic one, or s(x, y) for a surface. "
    "Each takes a whole number k= and by=, as in s(x, k=20, by=f)."
)
# mgcv's options that have no counterpart.
_OPTION_ADVICE = {
    "bs": "The arguments choose the basis, so period= stands for bs='cc'.",
    "fx": "For a spline without a penalty, use bs(x, df=5).",
    "sp": "The smoothness is estimated, and its SD takes a prior.",
}


class BarTerm(NamedTuple):
    """`(terms | factor)`. A factor's levels are the combinations of its `columns`.

    As in brms (Bürkner, 2018), terms that have the same `tie`, as in `(terms | tie | factor)`, have
    correlated effects.
    """

    terms: str
    label: str
    columns: tuple[str, ...]
    is_correlated: bool
    tie: str = ""


class SmoothTerm(NamedTuple):
    """`s(...)`, as the terms of two formulas."""

    label: str  # its name in results, without k= and by=
    line: str  # the terms that the penalty leaves alone, which may be none
    curve: str  # the term of the penalised columns
    by: str | None
    words: str  # the basis's name in a paper's method section, in the plural
    if_zero: str  # what an SD of zero means
    written: str


def multilevel_terms(
    text: str, as_format_2: bool = False
) -> tuple[str, list[BarTerm], list[SmoothTerm]]:
    """Split a right side into the text of its fixed terms, its bar terms, and its smooths.

    The fixed terms include each smooth's line. In files of format 2, a minus sign after a bar
    term brings back the intercept, unless it removes that.
    """
    if not _BAR_OR_SMOOTH.search(text):
        return text, [], []
    fixed: list[str] = []
    bars: list[BarTerm] = []
    smooths: list[SmoothTerm] = []
    for piece in split_outside(text, "+"):
        term, *removed = split_outside(piece, "-")
        sides = split_outside(inside_parentheses(term) or "", "|")
        arguments = inside_parentheses(term, "s")
        if len(sides) > 1:
            bars.extend(_bar_terms(sides, term))
            line = ""
        elif arguments is not None:
            smooths.append(_smooth_term(arguments, term))
            line = smooths[-1].line
        else:
            fixed.append(piece)
            continue
        if removed and not line:  # the minus signs need a term to follow
            line = fixed.pop() if fixed and not as_format_2 else "1"
        if line:
            fixed.append(" - ".join([line, *removed]))
    if not bars and not smooths:
        return text, [], []
    return " + ".join(fixed) or "1", bars, smooths


def _bar_terms(sides: list[str], written: str) -> Iterator[BarTerm]:
    """One term for each level of nesting, from the `sides` of the bars in `(x | a/b)`."""
    terms, *between_bars, factor = sides
    tie = "".join(between_bars)
    if tie and "" in between_bars:
        raise ValueError(
            f"In {written}, the label {tie} makes the effects correlated, and || makes them "
            f"independent. Give each term its own label, as in (1 | p | {factor}) + "
            f"(0 + x | q | {factor})."
        )
    if len(between_bars) > 1 or not (terms and factor and _TIE.fullmatch(tie)):
        raise ValueError(
            f"Cannot read {written}. Write it as (1 + x | id), (1 + x || id) or (1 + x | p | id)."
        )
    labels: list[str] = []
    columns: list[str] = []
    for nested in split_outside(factor, "/"):
        names = [_AS_CATEGORY.sub(r"\1", name).strip("`") for name in split_outside(nested, ":")]
        labels.append(":".join(names))
        columns.extend(names)
        yield BarTerm(terms, "/".join(labels), tuple(columns), between_bars != [""], tie)


def _smooth_term(arguments: str, written: str) -> SmoothTerm:
    variables, options = _smooth_arguments(arguments, written)
    by = options.pop("by", None)
    k = options.pop("k", None)
    basis = BASES.get((len(variables), tuple(sorted(options))))
    if basis is None or (k is not None and not k.isdigit()):
        raise _unreadable_smooth(written, _mistake_in(variables, options))
    settings = [f"{name}={_positive(name, options[name], written)}" for name in sorted(options)]
    label = f"s({', '.join([*variables, *settings])})"
    line = _line(variables if basis.has_line else [], by)
    if len(variables) == 2:
        # As keywords, since `derivatives` follows only the first positional argument of a basis.
        variables = [f"x={variables[0]}", f"y={variables[1]}"]
    curve = f"s({', '.join([*variables, *settings])}, k={k or basis.default_k})"
    if by:
        curve = f"{curve}:{by}"
    return SmoothTerm(label, line, curve, by, basis.words, basis.if_zero, written)


def _line(variables: list[str], by: str | None) -> str:
    """The terms of a slope in each variable, and with `by`, of those and a constant for each."""
    slopes = [x if _COLUMN_OR_CALL.fullmatch(x) else f"I({x})" for x in variables]
    if not by:
        return " + ".join(slopes)
    return " + ".join(f"{slope} * {by}" for slope in slopes) or by


def _smooth_arguments(arguments: str, written: str) -> tuple[list[str], dict[str, str]]:
    """The variables and the options of `s(arguments)`, as text."""
    variables = []
    options = {}
    for argument in split_outside(arguments, ","):
        option = _OPTION.fullmatch(argument)
        if option:
            options[option[1]] = option[2]
        elif re.fullmatch(r"[\d.]*", argument):  # nothing, or a number without its option's name
            raise _unreadable_smooth(written)
        else:
            variables.append(argument)
    return variables, options


def _positive(name: str, text: str, written: str) -> str:
    """An option's value in its shortest spelling, so that 365.0 and 365 give one label."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ValueError(
            f"Cannot read {written}. {name}= takes a positive number, written out, such as 24 "
            "or 365.25."
        )
    return repr(value).removesuffix(".0")


def _mistake_in(variables: list[str], options: dict[str, str]) -> str:
    """A sentence on why no basis takes these arguments, if there is more to say than the usage."""
    known = {name for _, names in BASES for name in names}
    for name in options:
        if name not in known:
            return f"s() has no {name}=. {_OPTION_ADVICE.get(name, '')}".strip()
    if len(variables) > 2:
        return "A smooth takes one variable or two."
    if len(variables) == 2 and options:
        return f"A surface takes no {min(options)}=."
    return ""


def _unreadable_smooth(written: str, mistake: str = "") -> ValueError:
    sentences = [f"Cannot read {written}.", mistake, _SMOOTHS]
    return ValueError(" ".join(filter(None, sentences)))
