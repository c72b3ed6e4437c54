"""A condition on the rows, as `over=` takes it: a column, or text such as "f in ['a', 'b']"."""

import ast
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.columns import clean
from bayestobit.data.sample import Sample
from bayestobit.formula.expressions import Expression
from bayestobit.formula.levels import in_words, is_category, label, matching
from bayestobit.formula.parsing import parse
from bayestobit.numerics.autodiff import Array


class _ByRow(ast.NodeTransformer):
    """Makes `in` work row by row, and checks the levels that are named."""

    def __init__(self, expression: Expression, levels: dict[str, pd.Index]):
        self._expression, self._levels = expression, levels

    def _as_levels(self, column: ast.expr, named: ast.expr) -> ast.expr:
        """`named`, spelt as the `column` spells its levels."""
        name = self._expression.columns.get(getattr(column, "id", ""))
        if name is None or self._expression.variables_in(named):
            return named
        given: Any = self._expression.evaluate({}, None, named)
        is_many = pd.api.types.is_list_like(given)
        values = [label(value) for value in (given if is_many else [given])]
        if name in self._levels:
            known = self._levels[name]
            positions = matching(values, known)
            if (positions < 0).any():
                raise ValueError(
                    f"{name!r} has no level {values[positions.argmin()]!r}. Its levels are "
                    f"{in_words(known)}."
                )
            values = list(known[positions])
        elif text := [value for value in values if isinstance(value, str)]:
            raise ValueError(f"{name!r} holds numbers, so write {text[0]} without quotes.")
        constants: list[ast.expr] = [ast.Constant(value) for value in values]
        return ast.List(constants, ast.Load()) if is_many else constants[0]

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        left, (operator,), (right,) = node.left, node.ops, node.comparators
        if isinstance(operator, ast.In | ast.NotIn):
            members = self._as_levels(left, right)
            inside = ast.Call(ast.Attribute(left, "isin", ast.Load()), [members], [])
            return inside if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), inside)
        if isinstance(operator, ast.Eq | ast.NotEq):
            left, right = self._as_levels(right, left), self._as_levels(left, right)
        return ast.Compare(left, [operator], [right])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Attribute(column, "isin" | "eq" | "ne"), args=[named]):
                node.args = [self._as_levels(column, named)]
        return node


def _cleaned(sample: Sample, name: str) -> pd.Series:
    """In all the rows of the data. What the model reads as labels, such as IDs, stays so."""
    is_labels = name in sample.frame and is_category(sample.frame[name])
    return clean(sample.source.column(name), is_labels)


def satisfying(sample: Sample, condition: str) -> Array:
    """The mask of the rows used in which a column or an expression is true."""
    if not isinstance(condition, str):
        raise ValueError(
            f'over= takes a column or text such as "hours > 0", not {type(condition).__name__}.'
        )
    names = [*sample.source.names, *(name for name in sample.source.index.names if name)]
    side = parse(f"{condition} ~ 1", names).outcome
    assert side
    (expression,) = side.expressions.values()
    columns = {name: _cleaned(sample, name) for name in side.variables}
    levels = {name: v.cat.categories for name, v in columns.items() if is_category(v)}
    frame = pd.DataFrame({name: sample.kept(v) for name, v in columns.items()}, sample.frame.index)
    for name in set(side.variables) - expression.tested_for_missing:
        if count := frame[name].isna().sum():
            raise ValueError(
                f"over={condition!r} is undefined in the {count:,} rows that lack {name!r}. "
                "Fill them in."
            )
    frame = frame.astype(dict.fromkeys(levels, object))
    tree = ast.fix_missing_locations(_ByRow(expression, levels).visit(expression.tree))
    values = np.asarray(expression.evaluate(frame, defaultdict(dict), tree))
    if values.shape != (len(sample),) or not pd.Series(values).isin([0, 1]).all():
        raise ValueError(f'over={condition!r} must be true or false in each row, as "x > 0" is.')
    return values.astype(bool)
