"""Design matrices that can be rebuilt, in whole or in part, from changed or new data."""

import copy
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
from bayestobit.formula.expressions import Expression, new_states
from bayestobit.formula.levels import is_category
from bayestobit.formula.parsing import Formula
from bayestobit.formula.transforms import TRANSFORMS, refuse_size
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import stacked


class Design:
    """The columns that a formula's terms make from a clean frame.

    Attributes:
        matrix: The fitted rows x columns.
        names: The columns' names.
        columns: The positions of each term's columns.
        offset: The design of the offset() terms, if there are any.
        states: What transforms have learnt from the fitted rows, such as knots.
        complete: If some rows lack a variable, the mask of the others. Their columns are zero.
        is_held: Whether it keeps its values when an effect sets a variable, as a first stage does.
        is_proportional: Whether its columns are multiplied when their variable is, though they
            stay when a number is added to it.
    """

    is_held = False
    is_proportional = False

    def __init__(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        complete: Array | None = None,
        frequencies: Array | None = None,
    ):
        self.formula = formula
        self.complete = complete
        self.has_intercept = formula.terms[0].degree == 0
        self.offset = _offset_design(formula, frame, complete, frequencies)
        if complete is not None:
            frame = frame[complete].reset_index(drop=True)
            if frequencies is not None:
                frequencies = frequencies[complete]
        self.states = new_states(frequencies)
        _refuse_oversize(formula, len(frame), _widths_from_levels(formula, frame))
        self._copied = _copied_terms(formula, frame)
        coded, self._spec = self._learn_coding(frame)
        self.names, self.columns = self._name_columns()
        refuse_size(repr(formula.text), len(self.names), len(frame))
        self.matrix = self._assemble(frame, list(self.columns), coded)
        self.require_finite(self.matrix, frame)
        if not all(expression.arithmetic for expression in formula.expressions.values()):
            self._require_rowwise(frame)
        self.matrix = _padded(self.matrix, complete)

    def _learn_coding(self, frame: pd.DataFrame) -> tuple[Array, ModelSpec | None]:
        """The columns of the terms that formulaic must code, and its record of how it did."""
        terms = self._coded_terms(self.formula.terms)
        if not terms:
            return np.empty((len(frame), 0)), None
        factors = self._factors(frame, terms)
        widths = {name: derivatives.width(value) for name, value in factors.items()}
        _refuse_oversize(self.formula, len(frame), widths)
        spec = ModelSpec(formula=SimpleFormula(terms), output="numpy", na_action="ignore")
        return self._code(spec, factors, len(frame))

    def _name_columns(self) -> tuple[list[str], dict[Term, list[int]]]:
        """The names of all columns, and the positions of each term's."""
        coded_positions = self._spec.term_indices if self._spec else {}
        coded_names = self._spec.column_names if self._spec else ()
        names: list[str] = []
        columns = {}
        for term in self.formula.terms:
            if term.degree == 0:
                term_names = ["Intercept"]
            elif term in coded_positions:
                term_names = [self.formula.shown(coded_names[i]) for i in coded_positions[term]]
            else:
                term_names = [self.formula.shown(term)]
            columns[term] = list(range(len(names), len(names) + len(term_names)))
            names += term_names
        return names, columns

    def in_rows(self, rows: Array) -> "Design":
        """The same among further rows, in which it is zero. Its own are those of the mask."""
        other = copy.copy(self)
        other.complete = None if rows.all() else rows
        other.matrix = _padded(self.matrix, other.complete)
        other.offset = self.offset.in_rows(rows) if self.offset else None
        return other

    @property
    def shift(self) -> Any:
        """What offsets add to each fitted row."""
        return self.offset.matrix.sum(axis=1) if self.offset else 0.0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn any failure of the formula's code into an error that names the formula."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except Exception as error:  # a formula is the user's own code, and may raise anything
            cause = self.formula.shown(str(error).partition("\n")[0])
            raise ValueError(f"Cannot evaluate {self.formula.text!r}: {cause}") from None

    def _coded_terms(self, terms: Sequence[Term]) -> list[Term]:
        """Those of the `terms` that formulaic codes, and that are not simply copied."""
        return [term for term in terms if term not in self._copied]

    def _factors(self, frame: pd.DataFrame, terms: Sequence[Term]) -> dict[str, Any]:
        """The value of each factor in the `terms`, by its name."""
        expressions: dict[str, Expression] = {}
        for term in terms:
            expressions |= self.formula.factors_of(term)
        values = {}
        with self.evaluating():
            for name, expression in expressions.items():
                value = expression.evaluate(frame, self.states)
                # C() keeps fractions and whole numbers apart, where formulaic alone would not.
                if expression.is_column and _has_mixed_numeric_levels(value):
                    value = TRANSFORMS["C"](value, _state=self.states[name])
                values[name] = value
        return values

    def _code(
        self, spec: ModelSpec, factors: Mapping[str, Any], rows: int
    ) -> tuple[Array, ModelSpec]:
        """Let formulaic make columns of the `factors`. Also returns its record of the coding."""
        with self.evaluating():
            result = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=factors)
            return np.array(result, dtype=float), result.model_spec

    def code_as_fitted(self, terms: list[Term], factors: Mapping[str, Any], rows: int) -> Array:
        assert self._spec
        matrix, _ = self._code(self._spec.subset(terms), factors, rows)
        return matrix

    def terms_with(self, variables: Collection[str]) -> list[Term]:
        """The terms that change when an effect sets these `variables`."""
        if self.is_held:
            return []
        changed = set(variables)
        return [term for term in self.columns if self.formula.variables_of(term) & changed]

    def is_bare(self, term: Term) -> bool:
        """Whether a term is one column of the data as it stands."""
        factors = list(self.formula.factors_of(term).values())
        return len(factors) == 1 and factors[0].is_column

    def columns_of(self, terms: Sequence[Term]) -> list[int]:
        return [index for term in terms for index in self.columns[term]]

    def _complete_part(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array | None]:
        """The rows of `frame` that have all variables, and their mask if any may lack one."""
        if self.complete is None:
            return frame, None
        rows = frame[self.formula.variables].notna().all(axis=1).to_numpy()
        return frame[rows].reset_index(drop=True), rows

    def build(self, frame: pd.DataFrame, terms: Sequence[Term] | None = None) -> Array:
        """The columns of `terms`, or all, with knots, centres and levels as they were fitted."""
        terms = list(self.columns if terms is None else terms)
        frame, rows = self._complete_part(frame)
        coded_terms = self._coded_terms(terms)
        if coded_terms and len(frame):
            factors = self._factors(frame, coded_terms)
            coded = self.code_as_fitted(coded_terms, factors, len(frame))
        else:
            coded = np.empty((len(frame), len(self.columns_of(coded_terms))))
        return _padded(self._assemble(frame, terms, coded), rows)

    def slopes(self, frame: pd.DataFrame, terms: Sequence[Term], name: str, size: float) -> Array:
        """The derivative of those columns in the variable `name`, whose typical `size` is given."""
        frame, rows = self._complete_part(frame)
        wanted = self.columns_of(terms)
        slopes = np.zeros((len(frame), len(wanted)))
        copies = [term for term in terms if self._copied.get(term) == name]
        slopes[:, np.isin(wanted, self.columns_of(copies))] = 1
        coded_terms = self._coded_terms(terms)
        factors = self._factors(frame, coded_terms) if len(frame) else {}
        for factor, value in factors.items():
            expression = self.formula.expressions[factor]
            if name not in expression.variables or not derivatives.is_numeric(value):
                continue
            with self.evaluating():
                slope = derivatives.slope(expression, frame, self.states, name, size)
            # A column is linear in each factor, so the product rule swaps in one at a time.
            affected = [term for term in coded_terms if factor in self.formula.factors_of(term)]
            swapped = factors | {factor: derivatives.shaped_like(value, slope)}
            positions = np.searchsorted(wanted, self.columns_of(affected))
            slopes[:, positions] += self.code_as_fitted(affected, swapped, len(frame))
        return _padded(slopes, rows)

    def _assemble(self, frame: pd.DataFrame, terms: Sequence[Term], coded: Array) -> Array:
        """Put the copied terms in their places among the `coded` columns."""
        if not any(term in self._copied for term in terms):
            return coded
        parts = []
        start = 0
        for term in terms:
            if term not in self._copied:
                stop = start + len(self.columns[term])
                parts.append(coded[:, start:stop])
                start = stop
            elif self._copied[term] is None:
                parts.append(np.broadcast_to(1.0, len(frame)))
            else:
                parts.append(frame[self._copied[term]].to_numpy(float))
        width = len(self.columns_of(terms))
        return stacked(lambda rows: np.vstack([x[rows].T for x in parts]).T, len(frame), width)

    def require_finite(self, matrix: Array, frame: pd.DataFrame) -> None:
        """Refuse a `matrix` that is infinite or NaN somewhere, and name the values in `frame`."""
        if np.isfinite(matrix).all():
            return
        bad = ~np.isfinite(matrix)
        index = int(np.flatnonzero(bad.any(axis=0))[0])
        row = int(np.flatnonzero(bad[:, index])[0])
        term = next(term for term, columns in self.columns.items() if index in columns)
        variables = sorted(self.formula.variables_of(term))
        values = [f"{name} = {frame[name].iloc[row]}" for name in variables]
        raise ValueError(
            f"{self.names[index]} is {matrix[row, index]} in {bad[:, index].sum():,} row(s), as "
            f"where {' and '.join(values)}. Change the term, or recode or drop those rows."
        )

    def _require_rowwise(self, frame: pd.DataFrame) -> None:
        """Refuse terms like `I(x - x.mean())`, whose meaning would change with the data."""
        for term, columns in self.columns.items():
            if all(factor.arithmetic for factor in self.formula.factors_of(term).values()):
                continue
            fitted = self.matrix[:, columns]
            lowest_third = np.argsort(fitted[:, 0])[: len(frame) // 3 + 1]
            last_row = [len(frame) - 1]
            for rows in (lowest_third, last_row):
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


def _offset_design(
    formula: Formula, frame: pd.DataFrame, complete: Array | None, frequencies: Array | None
) -> Design | None:
    if not formula.offset:
        return None
    design = Design(formula.offset, frame, complete, frequencies)
    has_extra_columns = len(design.names) > len(formula.offset.terms)
    if has_extra_columns or any(frame[name].dtype != float for name in formula.offset.variables):
        raise ValueError(f"In {formula.text!r}, offset() takes one column of numbers.")
    return design


def _has_mixed_numeric_levels(column: pd.Series) -> bool:
    return is_category(column) and column.cat.categories.inferred_type == "mixed-integer-float"


def _padded(matrix: Array, rows: Array | None) -> Array:
    """`matrix` in the `rows` of a mask, and zero in the others."""
    if rows is None:
        return matrix
    padded = np.zeros((len(rows), matrix.shape[1]))
    padded[rows] = matrix
    return padded


def _copied_terms(formula: Formula, frame: pd.DataFrame) -> dict[Term, str | None]:
    """The terms that need no coding, each with its numeric column, or None for the intercept.

    On ordinary data, formulaic's work for each term would take longer than the fit. It must
    still see any term that decides how a category is coded.
    """
    uses = Counter(factor.expr for term in formula.terms for factor in term.factors)
    numeric = {name for name, dtype in frame.dtypes.items() if dtype == np.float64}
    copied: dict[Term, str | None] = {}
    for term in formula.terms:
        if term.degree != 1:
            continue
        ((factor, expression),) = formula.factors_of(term).items()
        if expression.is_column and expression.variables[0] in numeric and uses[factor] == 1:
            copied[term] = expression.variables[0]
    remaining = [term for term in formula.terms if term not in copied]
    if len(remaining) == 1 and remaining[0].degree == 0:
        copied[remaining[0]] = None
    return copied


def _widths_from_levels(formula: Formula, frame: pd.DataFrame) -> dict[str, int]:
    """The number of columns of each factor that is a category, known before it is evaluated.

    A category with one level is refused.
    """
    widths = {}
    for factor, expression in formula.expressions.items():
        for name in expression.variables:
            if name not in expression.categories and not is_category(frame[name]):
                continue
            levels = frame[name].nunique()
            if levels == 1:
                raise ValueError(
                    f"{name!r} is constant: it has one level in the rows used. Remove it."
                )
            if expression.is_column or expression.categories:
                widths[factor] = levels - 1
    return widths


def _refuse_oversize(formula: Formula, rows: int, widths: Mapping[str, int]) -> None:
    """Refuse a design that is too large, given its factors' `widths`. The others' are 1."""
    by_term = {
        term: math.prod(widths.get(factor, 1) for factor in formula.factors_of(term))
        for term in formula.terms
    }
    widest = formula.shown(max(by_term, key=lambda term: by_term[term]))
    refuse_size(f"{formula.text!r}, above all through {widest},", sum(by_term.values()), rows)
