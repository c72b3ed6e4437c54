"""A condition on the rows, as `over=` takes it: a column, or text such as "f in ['a', 'b']"."""

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.columns import clean
from bayestobit.data.sample import Sample
from bayestobit.formula.expressions import Expression, new_states
from bayestobit.formula.levels import in_words, is_category, label, matching
from bayestobit.formula.parsing import parse
from bayestobit.numerics.autodiff import Array


class _ByRow(ast.NodeTransformer):
    """Makes `in` work row by row, and checks the levels that are named."""

    def __init__(self, expression: Expression, levels: dict[str, pd.Index]):
        self._expression = expression
        self._levels = levels

    def _as_levels(self, column: ast.expr, named: ast.expr) -> ast.expr:
        """The constant or list `named`, spelt as the `column` spells its levels."""
        name = self._expression.columns.get(getattr(column, "id", ""))
        if name is None or self._expression.variables_in(named):
            return named
        given: Any = self._expression.evaluate({}, None, named)
        if pd.api.types.is_list_like(given):
            return ast.List(self._constants(name, given), ast.Load())
        return self._constants(name, [given])[0]

    def _constants(self, name: str, given: Iterable[Any]) -> list[ast.expr]:
        """The `given` values, which must be levels of the column `name`, or numbers if it is."""
        values = [label(value) for value in given]
        if name in self._levels:
            known = self._levels[name]
            positions = matching(values, known)
            if (positions < 0).any():
                raise ValueError(
                    f"{name!r} has no level {values[positions.argmin()]!r}. Its levels are "
                    f"{in_words(known)}."
                )
            values = list(known[positions])
        else:
            text = [value for value in values if isinstance(value, str)]
            if text:
                raise ValueError(f"{name!r} holds numbers, so write {text[0]} without quotes.")
        return [ast.Constant(value) for value in values]

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        left = node.left
        (operator,) = node.ops
        (right,) = node.comparators
        if isinstance(operator, ast.In | ast.NotIn):
            members = self._as_levels(left, right)
            inside = ast.Call(ast.Attribute(left, "isin", ast.Load()), [members], [])
            return inside if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), inside)
        if isinstance(operator, ast.Eq | ast.NotEq):  # the column may stand on either side
            node.left = self._as_levels(column=right, named=left)
            node.comparators = [self._as_levels(column=left, named=right)]
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Attribute(column, "isin" | "eq" | "ne"), args=[named]):
                node.args = [self._as_levels(column, named)]
        return node


def _cleaned(sample: Sample, name: str) -> pd.Series:
    """A clean column, in all rows of the data. What the model reads as labels stays labels."""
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
    sample.require_known(
        side.variables, f"over={condition!r}", "Use another column, such as its flag"
    )
    expression = side.expression
    columns = {name: _cleaned(sample, name) for name in side.variables}
    levels = {
        name: column.cat.categories for name, column in columns.items() if is_category(column)
    }
    kept = {name: sample.kept(column) for name, column in columns.items()}
    frame = pd.DataFrame(kept, index=sample.frame.index)
    for name in side.variables:
        count = frame[name].isna().sum()
        if count and name not in expression.tested_for_missing:
            raise ValueError(
                f"over={condition!r} is undefined in the {count:,} rows that lack {name!r}. "
                "Fill them in."
            )
    frame = frame.astype(dict.fromkeys(levels, object))
    tree = ast.fix_missing_locations(_ByRow(expression, levels).visit(expression.tree))
    values = np.asarray(expression.evaluate(frame, new_states(), tree))
    if values.shape != (len(sample),) or not pd.Series(values).isin([0, 1]).all():
        raise ValueError(f'over={condition!r} must be true or false in each row, as "x > 0" is.')
    return values.astype(bool)
