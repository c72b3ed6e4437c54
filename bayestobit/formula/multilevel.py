"""Terms in lme4's and mgcv's notation, which formulaic does not know."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from bayestobit.formula.expressions import QUOTED


class BarTerm(NamedTuple):
    """`(terms | factor)`. A factor's levels are the combinations of its `columns`."""

    terms: str
    label: str
    columns: tuple[str, ...]
    is_correlated: bool


class SmoothTerm(NamedTuple):
    label: str
    line: str  # the terms that the penalty leaves alone
    curve: str
    by: str | None


def split_outside(text: str, marks: str) -> list[str]:
    """At the `marks` that stand outside all brackets and quotes."""
    masked, depth, cuts = QUOTED.sub(lambda match: "_" * len(match[0]), text), 0, [-1]
    for i, character in enumerate(masked):
        depth += (character in "([{") - (character in ")]}")
        cuts += [i] if character in marks and not depth else []
    return [text[a + 1 : b].strip() for a, b in itertools.pairwise([*cuts, len(text)])]


def _inside(piece: str, start: str) -> str | None:
    """What stands in the parentheses, if `piece` is `start`, and one pair of them."""
    if not (match := re.fullmatch(rf"{start}\s*\((.*)\)", piece, re.S)):
        return None
    depths = itertools.accumulate((c == "(") - (c == ")") for c in QUOTED.sub("", match[1]))
    return match[1] if min(depths, default=0) >= 0 else None


def _bar_terms(sides: list[str], piece: str) -> Iterator[BarTerm]:
    terms, *between, factor = sides
    if between not in ([], [""]) or not terms or not factor:
        raise ValueError(f"Cannot read {piece}. Write it as (1 + x | id) or (1 + x || id).")
    label, columns = "", tuple[str, ...]()
    for step in split_outside(factor, "/"):
        names = [
            re.sub(r"^(?:C|(?:as\.)?factor)\((.*)\)$", r"\1", n).strip("`")
            for n in split_outside(step, ":")
        ]
        label, columns = "/".join(filter(None, (label, ":".join(names)))), (*columns, *names)
        yield BarTerm(terms, label, columns, not between)


def _smooth_term(inside: str, piece: str) -> SmoothTerm:
    x, *others = split_outside(inside, ",")
    options = {key.strip(): value.strip() for key, _, value in (o.partition("=") for o in others)}
    if not x or not set(options) <= {"k", "by"} or not options.get("k", "3").isdigit():
        raise ValueError(
            f"Cannot read {piece}. A smooth takes one variable, as in s(x) or s(x, k=20, by=f)."
        )
    by, curve = options.get("by"), f"s({x}, k={options.get('k', 10)})"
    line = x if re.fullmatch(r"[\w.]+|`[^`]*`|[\w.]+\([^()]*\)", x) else f"I({x})"
    return SmoothTerm(
        f"s({x})", f"{line} * {by}" if by else line, f"{curve}:{by}" if by else curve, by
    )


def multilevel_terms(
    text: str, as_format_2: bool = False
) -> tuple[str, list[BarTerm], list[SmoothTerm]]:
    """A right side without its bar terms, and with a line for each smooth; and those terms."""
    rest, bars, smooths = list[str](), list[BarTerm](), list[SmoothTerm]()
    for piece in split_outside(text, "+") if re.search(r"\||\bs\s*\(", text) else [text]:
        first, *removed = split_outside(piece, "-")
        if len(sides := split_outside(_inside(first, "") or "", "|")) > 1:
            bars += _bar_terms(sides, first)
            if removed:
                before = rest.pop() if rest and not as_format_2 else "1"
                rest.append(" - ".join([before, *removed]))
        elif (inside := _inside(first, "s")) is not None:
            smooths.append(_smooth_term(inside, first))
            rest.append(" - ".join([smooths[-1].line, *removed]))
        else:
            rest.append(piece)
    return (" + ".join(rest) or "1") if bars or smooths else text, bars, smooths
