"""Design matrices that can be rebuilt, in whole or in part, from changed or new data."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Term

from bayestobit.formula import derivatives
from bayestobit.formula.expressions import new_states
from bayestobit.formula.parsing import Formula
from bayestobit.formula.transforms import TRANSFORMS, refuse_size
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import stacked


class Design:
    """The columns that a formula's terms make from a clean frame.

    Attributes:
        complete: If some rows lack a variable, the mask of the others. Their columns are zero.
        is_held: Whether it keeps its values when an effect sets a variable, as a first stage does.
    """

    is_held = False

    def __init__(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        complete: Array | None = None,
        frequencies: Array | None = None,
    ):
        self.formula, self.complete = formula, complete
        self.has_intercept = formula.terms[0].degree == 0
        self.offset = None
        if formula.offset:
            self.offset = Design(formula.offset, frame, complete, frequencies)
            if len(self.offset.names) > len(formula.offset.terms) or any(
                frame[v].dtype != float for v in formula.offset.variables
            ):
                raise ValueError(f"In {formula.text!r}, offset() takes one column of numbers.")
        if complete is not None:
            frame = frame[complete].reset_index(drop=True)
            frequencies = None if frequencies is None else frequencies[complete]
        self.states = new_states(frequencies)
        _refuse_oversize(formula, frame)
        self._copied = _copied_terms(formula, frame)
        computed, self._spec = np.empty((len(frame), 0)), None
        if others := [term for term in formula.terms if term not in self._copied]:
            values = self._factors(frame, others)
            _refuse_oversize(formula, frame, values)
            spec = ModelSpec(formula=SimpleFormula(others), output="numpy", na_action="ignore")
            computed, self._spec = self._coded(spec, values, len(frame))
        self.names: list[str] = []
        self.columns: dict[Term, list[int]] = {}
        made = self._spec.term_indices if self._spec else {}
        made_names = self._spec.column_names if self._spec else ()
        for term in formula.terms:
            names = [made_names[i] for i in made[term]] if term in made else [str(term)]
            self.columns[term] = list(range(len(self.names), len(self.names) + len(names)))
            self.names += map(formula.shown, names) if term.degree else ["Intercept"]
        refuse_size(repr(formula.text), len(self.names), len(frame))
        self.matrix = self._assemble(frame, list(self.columns), computed)
        self.require_finite(self.matrix, frame)
        if not all(e.arithmetic for e in formula.expressions.values()):
            self._require_rowwise(frame)
        self.matrix = _spread(self.matrix, complete)

    @property
    def shift(self) -> Any:
        """What offsets add to each fitted row."""
        return self.offset.matrix.sum(axis=1) if self.offset else 0.0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except Exception as error:  # a formula is the user's own code, and may raise anything
            cause = self.formula.shown(str(error).partition("\n")[0])
            raise ValueError(f"Cannot evaluate {self.formula.text!r}: {cause}") from None

    def _factors(self, frame: pd.DataFrame, terms: Sequence[Term]) -> dict[str, Any]:
        needed = {k: e for term in terms for k, e in self.formula.factors_of(term).items()}
        with self.evaluating():
            values = {name: e.evaluate(frame, self.states) for name, e in needed.items()}
            for name, value in values.items():
                # C() keeps fractions and whole numbers apart, where formulaic alone would not.
                if (
                    needed[name].is_column
                    and value.dtype == "category"
                    and value.cat.categories.inferred_type == "mixed-integer-float"
                ):
                    values[name] = TRANSFORMS["C"](value, _state=self.states[name])
        return values

    def _coded(
        self, spec: ModelSpec, factors: Mapping[str, Any], count: int
    ) -> tuple[Array, ModelSpec]:
        with self.evaluating():
            result = spec.get_model_matrix(pd.DataFrame(index=range(count)), context=factors)
            return np.array(result, dtype=float), result.model_spec

    def terms_with(self, variables: Collection[str]) -> list[Term]:
        moved = set() if self.is_held else set(variables)
        return [t for t in self.columns if self.formula.variables_of(t) & moved]

    def is_bare(self, term: Term) -> bool:
        """Whether a term is one column of the data as it stands."""
        return [e.is_column for e in self.formula.factors_of(term).values()] == [True]

    def columns_of(self, terms: Sequence[Term]) -> list[int]:
        return [index for term in terms for index in self.columns[term]]

    def _complete_part(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array | None]:
        if self.complete is None:
            return frame, None
        rows = frame[self.formula.variables].notna().all(axis=1).to_numpy()
        return frame[rows].reset_index(drop=True), rows

    def build(self, frame: pd.DataFrame, terms: Sequence[Term] | None = None) -> Array:
        """The columns of `terms`, or all, with knots, centres and levels as they were fitted."""
        terms = list(self.columns if terms is None else terms)
        frame, rows = self._complete_part(frame)
        others = [term for term in terms if term not in self._copied]
        computed = np.empty((len(frame), len(self.columns_of(others))))
        if self._spec and others and len(frame):
            factors = self._factors(frame, others)
            computed = self._coded(self._spec.subset(others), factors, len(frame))[0]
        return _spread(self._assemble(frame, terms, computed), rows)

    def slopes(self, frame: pd.DataFrame, terms: Sequence[Term], name: str, size: float) -> Array:
        """The derivative of those columns in the variable `name`, whose typical `size` is given."""
        (frame, rows), wanted = self._complete_part(frame), self.columns_of(terms)
        slopes = np.zeros((len(frame), len(wanted)))
        slopes[
            :, np.isin(wanted, self.columns_of([t for t in terms if self._copied.get(t) == name]))
        ] = 1
        terms = [term for term in terms if term not in self._copied]
        factors = self._factors(frame, terms) if len(frame) else {}
        for factor, value in factors.items():
            expression = self.formula.expressions[factor]
            if name not in expression.variables or not derivatives.is_numeric(value):
                continue
            with self.evaluating():
                slope = derivatives.slope(expression, frame, self.states, name, size)
            assert self._spec
            # A column is linear in each factor, so the product rule swaps in one at a time.
            having = [term for term in terms if factor in self.formula.factors_of(term)]
            swapped = factors | {factor: derivatives.shaped_like(value, slope)}
            part = self._coded(self._spec.subset(having), swapped, len(frame))[0]
            slopes[:, np.searchsorted(wanted, self.columns_of(having))] += part
        return _spread(slopes, rows)

    def _assemble(self, frame: pd.DataFrame, terms: Sequence[Term], computed: Array) -> Array:
        """Put the copied terms in their places among the `computed` columns."""
        if not any(term in self._copied for term in terms):
            return computed
        parts, used = [], 0
        for term in terms:
            if term not in self._copied:
                parts.append(computed[:, used : (used := used + len(self.columns[term]))])
            elif (name := self._copied[term]) is None:
                parts.append(np.broadcast_to(1.0, len(frame)))
            else:
                parts.append(frame[name].to_numpy(float))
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
        for term, columns in self.columns.items():
            if all(e.arithmetic for e in self.formula.factors_of(term).values()):
                continue
            fitted = self.matrix[:, columns]
            for rows in (np.argsort(fitted[:, 0])[: len(frame) // 3 + 1], [len(frame) - 1]):
                try:
                    rebuilt = self.build(frame.iloc[rows].reset_index(drop=True), [term])
                except ValueError:
                    rebuilt = np.full(1, np.nan)
                if not np.allclose(rebuilt, fitted[rows], rtol=1e-9, atol=1e-12 * fitted.std()):
                    raise ValueError(
                        f"The term {self.formula.shown(term)} depends on other rows, so effects "
                        "and predictions would be wrong. Use center(x), scale(x), poly(x, 2) or "
                        "bs(x, df=4), which remember the fitted data, or compute it beforehand."
                    )


def _spread(matrix: Array, rows: Array | None) -> Array:
    """`matrix` in the `rows` of a mask, and zero in the others."""
    if rows is None:
        return matrix
    out = np.zeros((len(rows), matrix.shape[1]))
    out[rows] = matrix
    return out


def _copied_terms(formula: Formula, frame: pd.DataFrame) -> dict[Term, str | None]:
    """Terms that are a numeric column as it stands, or (None) a constant, and need no coding.

    On ordinary data, formulaic's work for each term would take longer than the fit. It must
    still see any term that decides how a category is coded.
    """
    uses = Counter(factor.expr for term in formula.terms for factor in term.factors)
    numeric = {name for name, kind in frame.dtypes.items() if kind == np.float64}
    copied: dict[Term, str | None] = {}
    for term in (term for term in formula.terms if term.degree == 1):
        ((factor, expression),) = formula.factors_of(term).items()
        if expression.is_column and expression.variables[0] in numeric and uses[factor] == 1:
            copied[term] = expression.variables[0]
    others = [term for term in formula.terms if term not in copied]
    return copied | {others[0]: None} if [term.degree for term in others] == [0] else copied


def _refuse_oversize(
    formula: Formula, frame: pd.DataFrame, factors: Mapping[str, Any] | None = None
) -> None:
    """Count the columns from the variables' levels, and again once the `factors` are known."""
    widths = dict.fromkeys(formula.expressions, 1)
    for factor, expression in formula.expressions.items():
        if factors is not None:
            widths[factor] = derivatives.width(factors[factor]) if factor in factors else 1
            continue
        for name in expression.variables:
            if name in expression.categories or frame[name].dtype == "category":
                if (count := frame[name].nunique()) == 1:
                    raise ValueError(
                        f"{name!r} is constant: it has one level in the rows used. Remove it."
                    )
                widths[factor] = count - 1 if expression.is_column or expression.categories else 1
    by_term = {t: math.prod(widths[f] for f in formula.factors_of(t)) for t in formula.terms}
    widest = formula.shown(max(by_term, key=lambda term: by_term[term]))
    refuse_size(f"{formula.text!r}, above all through {widest},", sum(by_term.values()), len(frame))
