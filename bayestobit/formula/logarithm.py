"""Recognise a left side that is the logarithm of something, however it is spelt."""

import ast
from typing import NamedTuple

import numpy as np

from bayestobit.formula.expressions import Expression
from bayestobit.formula.transforms import TRANSFORMS
from bayestobit.numerics.autodiff import Array

_RATES = {np.log: 1.0, np.log1p: 1.0, np.log2: np.log(2), np.log10: np.log(10)}


class Logarithm(NamedTuple):
    """The left side is log(original + offset) / rate."""

    original: str
    rate: float
    offset: float

    def undone(self, values: Array) -> Array:
        """The original values, given those of the left side."""
        with np.errstate(over="ignore"):
            return np.exp(values * self.rate) - self.offset


def logarithm_in(expression: Expression) -> Logarithm | None:
    """The left side as a logarithm, if it is a multiple of one."""
    return _Matcher(expression).multiple_of_log(expression.tree, rate=1.0)


class _Matcher:
    """Walks down an expression's tree, and gathers constant factors and shifts on the way."""

    def __init__(self, expression: Expression):
        self._expression = expression

    def _is_constant(self, node: ast.AST) -> bool:
        return not self._expression.variables_in(node)

    def _constant(self, node: ast.AST) -> float:
        return float(self._expression.evaluate({}, None, node))

    def multiple_of_log(self, node: ast.AST, rate: float) -> Logarithm | None:
        """Match `node` / `rate`."""
        match node:
            case ast.UnaryOp(ast.USub(), operand):
                return self.multiple_of_log(operand, -rate)
            case ast.BinOp(left, ast.Mult(), right) if self._is_constant(left):
                return self.multiple_of_log(right, rate / self._constant(left))
            case ast.BinOp(left, ast.Mult(), right) if self._is_constant(right):
                return self.multiple_of_log(left, rate / self._constant(right))
            case ast.BinOp(left, ast.Div(), right) if self._is_constant(right):
                return self.multiple_of_log(left, rate * self._constant(right))
            case ast.Call(args=[_, *_]):
                return self._call(node, rate)
        return None

    def _call(self, call: ast.Call, rate: float) -> Logarithm | None:
        function = self._expression.function(call)
        argument, *bases = [*call.args, *(option.value for option in call.keywords)]
        if function is TRANSFORMS["I"]:
            return self.multiple_of_log(argument, rate)
        if function is TRANSFORMS["log"] and all(self._is_constant(base) for base in bases):
            if bases:
                rate *= np.log(self._constant(bases[0]))
            return self._log_of_sum(argument, rate, offset=0.0)
        if isinstance(function, np.ufunc) and function in _RATES:
            offset = 1.0 if function is np.log1p else 0.0
            return self._log_of_sum(argument, rate * _RATES[function], offset)
        return None

    def _log_of_sum(self, node: ast.AST, rate: float, offset: float) -> Logarithm:
        """log(`node` + `offset`) / `rate`, with the constants in `node` moved into the offset."""
        match node:
            case ast.BinOp(left, ast.Add(), right) if self._is_constant(left):
                return self._log_of_sum(right, rate, offset + self._constant(left))
            case ast.BinOp(left, ast.Add(), right) if self._is_constant(right):
                return self._log_of_sum(left, rate, offset + self._constant(right))
            case ast.BinOp(left, ast.Sub(), right) if self._is_constant(right):
                return self._log_of_sum(left, rate, offset - self._constant(right))
        return Logarithm(self._expression.shown(node), rate, offset)
