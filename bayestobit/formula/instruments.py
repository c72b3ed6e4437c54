"""The first stages that `endogenous=` asks for."""

import re
from collections.abc import Sequence
from typing import Any

from bayestobit.formula.multilevel import split_outside
from bayestobit.formula.parsing import Formula, FormulaTerm, sides


def stage_texts(endogenous: Any, as_format_2: bool) -> list[str]:
    """A formula for each endogenous regressor. Format 2 read `a + b ~ z` as one, their sum."""
    texts = [endogenous] if isinstance(endogenous, str) else list(endogenous or ())
    if not all(isinstance(text, str) and "~" in text and sides(text)[0].strip() for text in texts):
        raise ValueError('endogenous= takes a formula such as "w ~ z1 + z2", or a list of them.')
    if as_format_2:
        return texts
    return [f"{w} ~ {right}" for left, right in map(sides, texts) for w in split_outside(left, "+")]


def offset_terms(main: Formula) -> list[tuple[FormulaTerm, str]]:
    """Each offset, and its spelling as a term with a coefficient, which absorbs any multiplier."""
    found = []
    for term in main.offset.terms if main.offset else ():
        inner = main.shown(term).removeprefix("offset(").removesuffix(")")
        inner = re.sub(r"^-?[\d.]+ \* ([\w.]+(?:\([^()]*\))?)$", r"\1", inner)
        is_term = re.fullmatch(r"[^\W\d][\w.]*(?:\([^()]*\))?", inner)
        found.append((term, inner if is_term else f"I({inner})"))
    return found


def full_stages(main: Formula, given: Sequence[Formula], as_format_2: bool) -> dict[str, str]:
    """By key, each one's formula: the exogenous terms of `main`, and then all the instruments.

    An offset is such a term, with a coefficient of its own. Format 2 left it out, and always had
    an intercept.
    """
    lefts = [formula.outcome for formula in given if formula.outcome]
    inside = {name for left in lefts for name in left.variables}
    if absent := sorted(inside - set(main.variables)):
        raise ValueError(
            f"{absent[0]!r} is called endogenous, but the formula lacks it. Add it there."
        )
    if any(f.bars or f.smooths or f.offset or inside & set(f.variables) for f in given):
        raise ValueError("Instruments are plain terms, and hold no endogenous variable.")

    def exogenous(formula: Formula) -> list[str]:
        own = (t for t in formula.terms if t.degree and not formula.variables_of(t) & inside)
        return [formula.shown(term) for term in own]

    terms = exogenous(main)
    if not as_format_2:
        terms += [text for term, text in offset_terms(main) if not main.variables_of(term) & inside]
    terms += [text for formula in given for text in exogenous(formula)]
    if not as_format_2 and all(formula.terms[0].degree for formula in (main, *given)):
        terms.insert(0, "0")
    right = " + ".join(dict.fromkeys(terms)) or "1"
    stages = {f"first_stage[{left.text}]": f"{left.text} ~ {right}" for left in lefts}
    if len(stages) < len(given):
        raise ValueError("endogenous= names a variable twice. Put its instruments in one formula.")
    return stages
