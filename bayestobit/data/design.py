"""Design matrices that can be rebuilt, in whole or in part, from changed or new data."""

import math
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Term

from bayestobit.data.formulas import ALIASES, Formula
from bayestobit.data.transforms import TRANSFORMS, refuse_size
from bayestobit.maths.jets import Array


class Design:
    """The columns that a formula's terms make from a clean frame."""

    def __init__(self, formula: Formula, frame: pd.DataFrame):
        _refuse_oversize(formula, frame)
        self.formula = formula
        spec = ModelSpec(formula=formula.terms, output="numpy", na_action="ignore")
        self.matrix, self._spec = self._evaluate(spec, frame)
        self.names = list(self._spec.column_names)
        refuse_size(repr(formula.text), len(self.names), len(frame))
        self.columns: dict[Term, list[int]] = dict(self._spec.term_indices)
        self.has_intercept = formula.terms[0].degree == 0
        self.require_finite(self.matrix, frame)
        if not all(e.arithmetic for e in formula.expressions.values()):
            self._require_rowwise(frame)

    def _evaluate(self, spec: ModelSpec, frame: pd.DataFrame) -> tuple[Array, ModelSpec]:
        context = TRANSFORMS | self.formula.context
        context |= {alias: frame[name] for alias, name in ALIASES.items() if name in frame}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                result = spec.get_model_matrix(frame[self.formula.variables], context=context)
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
        return self._evaluate(self._spec if terms is None else self._spec.subset(terms), frame)[0]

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


def _refuse_oversize(formula: Formula, frame: pd.DataFrame) -> None:
    levels = {
        name: frame[name].nunique()
        for name in formula.variables
        if name in formula.categories or frame[name].dtype == "category"
    }
    for name, count in levels.items():
        if count == 1:
            raise ValueError(f"{name!r} is constant: it has one level in the rows used. Remove it.")
    widths = {
        term: math.prod(max(levels.get(v, 2) - 1, 1) for v in formula.variables_of(term))
        for term in formula.terms
    }
    width, widest = sum(widths.values()), max(widths, key=lambda term: widths[term])
    refuse_size(f"{formula.text!r}, above all through {widest},", width, len(frame))
