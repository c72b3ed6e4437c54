"""Design matrices that can be rebuilt, in whole or in part, from changed or new data."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Term

from bayestobit.data.formulas import ALIASES, Formula
from bayestobit.data.transforms import TRANSFORMS, refuse_size
from bayestobit.maths.blocks import stacked
from bayestobit.maths.jets import Array


class Design:
    """The columns that a formula's terms make from a clean frame."""

    def __init__(self, formula: Formula, frame: pd.DataFrame):
        _refuse_oversize(formula, frame)
        self.formula = formula
        self.has_intercept = formula.terms[0].degree == 0
        self._copied = _copied_terms(formula, frame)
        computed, self._spec = np.empty((len(frame), 0)), None
        if others := [term for term in formula.terms if term not in self._copied]:
            spec = ModelSpec(formula=SimpleFormula(others), output="numpy", na_action="ignore")
            computed, self._spec = self._evaluate(spec, frame)
        self.names: list[str] = []
        self.columns: dict[Term, list[int]] = {}
        made = {row.term: row.columns for row in (self._spec and self._spec.structure) or ()}
        for term in formula.terms:
            names = made.get(term, [self._copied.get(term) or "Intercept"])
            self.columns[term] = list(range(len(self.names), len(self.names) + len(names)))
            self.names += names
        refuse_size(repr(formula.text), len(self.names), len(frame))
        self.matrix = self._assemble(frame, list(self.columns), computed)
        self.require_finite(self.matrix, frame)
        if not all(e.arithmetic for e in formula.expressions.values()):
            self._require_rowwise(frame)

    def _evaluate(self, spec: ModelSpec, frame: pd.DataFrame) -> tuple[Array, ModelSpec]:
        context = TRANSFORMS | self.formula.context
        frame = frame[list({v for term in spec.terms for v in self.formula.variables_of(term)})]
        context |= {alias: frame[name] for alias, name in ALIASES.items() if name in frame}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                result = spec.get_model_matrix(frame, context=context)
            return np.asarray(result.__wrapped__, dtype=float), result.model_spec
        except Exception as error:  # a formula is the user's own code, and may raise anything
            cause = str(error).partition("\n")[0]
            raise ValueError(f"Cannot evaluate {self.formula.text!r}: {cause}") from None

    def terms_with(self, variables: Collection[str]) -> list[Term]:
        return [t for t in self.columns if self.formula.variables_of(t) & set(variables)]

    def columns_of(self, terms: Sequence[Term]) -> list[int]:
        return [index for term in terms for index in self.columns[term]]

    def build(self, frame: pd.DataFrame, terms: Sequence[Term] | None = None) -> Array:
        """The columns of `terms`, or all, with knots, centres and levels as they were fitted."""
        terms, computed = list(self.columns if terms is None else terms), np.empty((len(frame), 0))
        if self._spec and (others := [term for term in terms if term not in self._copied]):
            computed = self._evaluate(self._spec.subset(others), frame)[0]
        return self._assemble(frame, terms, computed)

    def _assemble(self, frame: pd.DataFrame, terms: Sequence[Term], computed: Array) -> Array:
        """Put the copied terms in their places among the `computed` columns."""
        if not any(term in self._copied for term in terms):
            return computed
        parts, used = [], 0
        for term in terms:
            if term in self._copied:
                name = self._copied[term]
                parts.append(
                    frame[name].to_numpy(float) if name else np.broadcast_to(1.0, len(frame))
                )
            else:
                parts.append(computed[:, used : (used := used + len(self.columns[term]))])
        width = len(self.columns_of(terms))
        return stacked(lambda rows: np.vstack([x[rows].T for x in parts]).T, len(frame), width)

    def require_finite(self, matrix: Array, frame: pd.DataFrame) -> None:
        if np.isfinite(matrix).all():
            return
        bad = ~np.isfinite(matrix)
        index = int(np.flatnonzero(bad.any(axis=0))[0])
        row = int(np.flatnonzero(bad[:, index])[0])
        term = next(term for term, columns in self.columns.items() if index in columns)
        values = [f"{v} = {frame[v].iloc[row]}" for v in sorted(self.formula.variables_of(term))]
        raise ValueError(
            f"{self.names[index]} is {matrix[row, index]} in {bad[:, index].sum():,} row(s), as "
            f"where {' and '.join(values)}. Change the term, or recode or drop those rows."
        )

    def _require_rowwise(self, frame: pd.DataFrame) -> None:
        """Refuse terms like `I(x - x.mean())`, whose meaning would change with the data."""
        expressions = self.formula.expressions
        for term, columns in self.columns.items():
            if all(expressions[f.expr].arithmetic for f in term.factors if f.expr in expressions):
                continue
            fitted = self.matrix[:, columns]
            for rows in (np.argsort(fitted[:, 0])[: len(frame) // 3 + 1], [len(frame) - 1]):
                try:
                    rebuilt = self.build(frame.iloc[rows].reset_index(drop=True), [term])
                except ValueError:
                    rebuilt = np.full(1, np.nan)
                if not np.allclose(rebuilt, fitted[rows], rtol=1e-9, atol=1e-12 * fitted.std()):
                    raise ValueError(
                        f"The term {term} depends on other rows, so effects and predictions "
                        "would be wrong. Use center(x), scale(x), poly(x, 2) or bs(x, df=4), "
                        "which remember the fitted data, or compute the column beforehand."
                    )


def _copied_terms(formula: Formula, frame: pd.DataFrame) -> dict[Term, str]:
    """Terms that are a numeric column as it stands, or ("") a constant, and need no evaluating.

    On ordinary data, formulaic's work for each term would take longer than the fit. It must
    still see any term that decides how a category is coded.
    """
    uses = Counter(factor.expr for term in formula.terms for factor in term.factors)
    numeric = {name for name, kind in frame.dtypes.items() if kind == np.float64}
    copied = {
        term: term.factors[0].expr
        for term in formula.terms
        if [factor.eval_method.value for factor in term.factors] == ["lookup"]
        and term.factors[0].expr in numeric
        and uses[term.factors[0].expr] == 1
    }
    others = [term for term in formula.terms if term not in copied]
    return copied | {others[0]: ""} if [str(term) for term in others] == ["1"] else copied


def _refuse_oversize(formula: Formula, frame: pd.DataFrame) -> None:
    labels = formula.categories | {
        name for name, kind in frame.dtypes.items() if kind == "category"
    }
    levels = {name: frame[name].nunique() for name in formula.variables if name in labels}
    for name, count in levels.items():
        if count == 1:
            raise ValueError(f"{name!r} is constant: it has one level in the rows used. Remove it.")
    widths = {
        term: math.prod(max(levels.get(v, 2) - 1, 1) for v in formula.variables_of(term))
        for term in formula.terms
    }
    width, widest = sum(widths.values()), max(widths, key=lambda term: widths[term])
    refuse_size(f"{formula.text!r}, above all through {widest},", width, len(frame))
