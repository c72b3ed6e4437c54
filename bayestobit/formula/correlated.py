"""The terms `us(visit | id)` and `ar1(t | id)`, which give the errors a covariance."""

import re
from typing import NamedTuple

from bayestobit.formula.brackets import inside_parentheses, split_outside

_CALL = re.compile(r"(?<![\w.`])(us|ar1)\s*\(")
_AS_CATEGORY = re.compile(r"^(?:C|(?:as\.)?factor)\((.*)\)$")
_USAGE = (
    "Write us(visit | id) for any covariance over visits, and ar1(t | id) or ar1(t) for a "
    "correlation that fades with time. Each takes columns, and is a term of its own."
)


class ErrorTerm(NamedTuple):
    """The errors of one unit are correlated. Units are the combinations of the `columns`."""

    kind: str
    position: str  # the column of visits or of times
    columns: tuple[str, ...]
    written: str


def _is_error_term(piece: str) -> bool:
    return bool(_CALL.match(piece))


def error_term(text: str) -> tuple[str, ErrorTerm | None]:
    """Split a right side into its other terms, and the one that concerns the errors."""
    if not _CALL.search(text):
        return text, None
    others: list[str] = []
    terms = []
    for piece in split_outside(text, "+"):
        term, *removed = split_outside(piece, "-")
        if any(map(_is_error_term, [*split_outside(term, "*:/")[1:], *removed])):
            raise ValueError(f"Cannot read {piece}. {_USAGE}")
        if not _is_error_term(term):
            others.append(piece)
            continue
        terms.append(_read(term))
        if removed:
            others.append(" - ".join([others.pop() if others else "1", *removed]))
    if len(terms) > 1:
        raise ValueError(
            f"The errors have one covariance, not {terms[0].written} and {terms[1].written}. "
            "Keep one."
        )
    return (" + ".join(others) or "1", terms[0]) if terms else (text, None)


def _read(written: str) -> ErrorTerm:
    kind = "us" if written.startswith("us") else "ar1"
    sides = split_outside(inside_parentheses(written, kind) or "", "|")
    is_complete = len(sides) == 2 or (len(sides) == 1 and kind == "ar1")
    if not is_complete or not all(sides):
        raise ValueError(f"Cannot read {written}. {_USAGE}")
    # glmmTMB writes `0 + visit`, and mmrm nests subjects in arms as `arm / id`.
    positions = [piece for piece in split_outside(sides[0], "+") if piece != "0"]
    if len(positions) != 1:
        raise ValueError(f"Cannot read {written}. {_USAGE}")
    units = split_outside(sides[1], ":/") if len(sides) == 2 else []
    position, *columns = (_AS_CATEGORY.sub(r"\1", name).strip("`") for name in positions + units)
    return ErrorTerm(kind, position, tuple(columns), written)
