"""The grouped terms and smooths of first stages.

A first stage that lacks a control biases the estimates wherever that control moves the regressor.
So it takes the outcome's exogenous ones, and its groups' effects are correlated with the outcome's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayestobit.formula.expressions import quote
from bayestobit.formula.multilevel import BarTerm
from bayestobit.formula.parsing import Formula

type Bar = tuple[BarTerm, Formula]


def _term_by_term(bar: BarTerm, varying: Formula) -> Iterator[Bar]:
    """`(1 + x || id)` as `(1 | id) + (0 + x | id)`, so that each can have a label."""
    if bar.is_correlated:
        yield bar, varying
        return
    for term in varying.terms:
        text = f"0 + {varying.shown(term)}" if term.degree else "1"
        alone = Formula(text, [term], varying.factors_of(term))
        yield bar._replace(terms=text, is_correlated=True), alone


def with_labels(formula: Formula, stem: str) -> Formula:
    """With a label in each grouped term. New ones are `stem` and a number."""
    bars = [single for bar, varying in formula.bars for single in _term_by_term(bar, varying)]
    labelled = [
        (bar._replace(tie=bar.tie or f"{stem}{number}"), varying)
        for number, (bar, varying) in enumerate(bars, start=1)
    ]
    return replace(formula, bars=labelled)


def _exogenous(varying: Formula, endogenous: set[str]) -> list[str]:
    return [varying.shown(t) for t in varying.terms if not varying.variables_of(t) & endogenous]


def grouped_terms(main: Formula, given: Sequence[Formula], endogenous: set[str]) -> list[str]:
    """Those of `main`, which has labels, and what the `given` first stages add to them.

    A given term that repeats a column of another is one term with it.
    """
    varying_by: dict[tuple[str, frozenset[str]], list[str]] = {}  # a label and a factor
    spellings: dict[frozenset[str], str] = {}
    for number, formula in enumerate([main, *given]):
        for bar, varying in with_labels(formula, f"stage{number}.").bars:
            factor = frozenset(bar.columns)
            spellings.setdefault(factor, ":".join(map(quote, bar.columns)))
            terms = _exogenous(varying, endogenous)
            of_factor = {key: known for key, known in varying_by.items() if key[1] == factor}
            repeated = [key for key, known in of_factor.items() if set(known) & set(terms)]
            key = repeated[0] if repeated else (bar.tie, factor)
            new = [term for term in terms if all(term not in known for known in of_factor.values())]
            varying_by.setdefault(key, []).extend(new)

    texts = []
    for (tie, factor), terms in varying_by.items():
        if terms:
            slopes = [term for term in terms if term != "1"]
            columns = " + ".join(["1" if "1" in terms else "0", *slopes])
            texts.append(f"({columns} | {tie} | {spellings[factor]})")
    return texts


def smooth_terms(formulas: Sequence[Formula], endogenous: set[str]) -> list[str]:
    """Those that hold no endogenous variable. Of two that share a name, the later one counts."""
    by_name = {}
    for formula in formulas:
        for smooth, curve in formula.smooths:
            if not set(curve.variables) & endogenous:
                by_name[smooth.label, smooth.by] = smooth.written
    return list(by_name.values())
