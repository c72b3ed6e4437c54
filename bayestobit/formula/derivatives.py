"""The derivative of a formula's factor in one variable.

Known functions are differentiated exactly. Others, and rows that sit on a kink or a jump, get
differences whose step suits the row.
"""

import ast
import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.formula.expressions import Expression, States
from bayestobit.formula.transforms import TRANSFORMS
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value
from bayestobit.numerics.differences import row_slopes


def as_matrix(value: Any) -> Array:
    """A numeric factor as rows x columns. Splines come as a dict of columns."""
    if isinstance(value, Mapping):
        return np.column_stack([value[key] for key in value])
    matrix = np.asarray(value)
    if matrix.dtype.kind != "f":
        matrix = matrix.astype(float)
    return matrix.reshape(len(matrix), -1)


def is_numeric(value: Any) -> bool:
    """Whether a factor holds numbers. One without a dtype, such as a spline's dict, does."""
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "kind", "f") in "fiu"


def width(value: Any) -> int:
    """About how many columns a factor makes."""
    if isinstance(value, Mapping):
        return len(value)
    if np.ndim(value) == 1 and not is_numeric(value):
        return max(len(pd.unique(np.asarray(value))) - 1, 1)
    return np.shape(value)[1] if np.ndim(value) == 2 else 1


def shaped_like(value: Any, matrix: Array) -> Any:
    """`matrix` in the form of the factor `value`, whose column names formulaic expects."""
    if not isinstance(value, Mapping) and np.ndim(value) == 1:
        return matrix[:, 0]
    if isinstance(value, pd.DataFrame):
        return pd.DataFrame(matrix, columns=value.columns)
    shaped = copy.deepcopy(value)
    if isinstance(value, Mapping):
        for j, key in enumerate(value):
            shaped[key] = matrix[:, j]
    else:
        shaped[...] = matrix
    return shaped


def _flat(*values: Value) -> float:
    """The derivative of a step function."""
    return 0.0


def _on_edge(gap: Array) -> Array:
    """NaN where two branches meet, which leaves those rows to differences."""
    return np.where(gap == 0, np.nan, 0.0)


def _larger(a: Array, b: Array) -> Array:
    """The derivative of max(a, b) in `a`."""
    return (a > b) + _on_edge(a - b)


# Each function's partial derivatives, in the order of its arguments. `autodiff` has + - * /.
_PARTIALS: dict[Any, tuple[Callable[..., Any], ...]] = {
    TRANSFORMS["I"]: (lambda x: 1.0,),
    np.log: (lambda x: 1 / x,),
    np.log2: (lambda x: 1 / (x * np.log(2)),),
    np.log10: (lambda x: 1 / (x * np.log(10)),),
    np.log1p: (lambda x: 1 / (1 + x),),
    TRANSFORMS["log"]: (
        lambda x, base=np.e: 1 / (x * np.log(base)),
        lambda x, base: -np.log(x) / (base * np.log(base) ** 2),
    ),
    np.exp: (np.exp,),
    np.expm1: (np.exp,),
    np.exp2: (lambda x: np.exp2(x) * np.log(2),),
    np.sqrt: (lambda x: 0.5 / np.sqrt(x),),
    np.cbrt: (lambda x: 1 / (3 * np.cbrt(x) ** 2),),
    np.square: (lambda x: 2 * x,),
    np.power: (lambda x, n: n * x ** (n - 1.0), lambda x, n: np.log(x) * x**n),
    np.abs: (lambda x: np.sign(x) + _on_edge(x),),
    np.sin: (np.cos,),
    np.cos: (lambda x: -np.sin(x),),
    np.tan: (lambda x: np.cos(x) ** -2,),
    np.tanh: (lambda x: np.cosh(x) ** -2,),
    np.arcsin: (lambda x: 1 / np.sqrt(1 - x * x),),
    np.arctan: (lambda x: 1 / (1 + x * x),),
    np.arcsinh: (lambda x: 1 / np.hypot(1, x),),
    np.maximum: (_larger, lambda a, b: _larger(b, a)),
    np.minimum: (lambda a, b: _larger(b, a), _larger),
    np.sign: (_on_edge,),
    np.floor: (_flat,),
    np.ceil: (_flat,),
    np.round: (_flat, _flat),
    np.floor_divide: (_flat, _flat),
    np.mod: (lambda a, b: 1.0, lambda a, b: -(a // b)),
}
_AS_FUNCTION = {ast.Pow: np.power, ast.FloorDiv: np.floor_divide, ast.Mod: np.mod}
_ARITHMETIC: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
    ast.Div: lambda a, b: a / b,
}
_PAIRWISE = {TRANSFORMS["pmax"]: np.maximum, TRANSFORMS["pmin"]: np.minimum}
_DIFFERENTIABLE = (*_PARTIALS, *_PAIRWISE, np.where, np.clip)
_BASES = [
    TRANSFORMS[name]
    for name in ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc", "s")
]
_STEPPED = (np.sign, np.floor, np.ceil, np.round, np.floor_divide, np.mod)


def _is_among(function: Any, functions: Iterable[Any]) -> bool:
    """By identity, since a user's callable may be unhashable, or have its own `==`."""
    return any(function is candidate for candidate in functions)


def may_jump(expression: Expression, node: ast.AST) -> bool:
    """Whether `node` is a comparison, a step function, or a function that is not known here."""
    match node:
        case ast.Compare() | ast.BinOp(op=ast.FloorDiv() | ast.Mod()):
            return True
        case ast.Call():
            function = expression.function(node)
            is_known = _is_among(function, [*TRANSFORMS.values(), np.log])
            return _is_among(function, _STEPPED) or not is_known
    return False


def _chain_rule(function: Any, *arguments: Value) -> Value:
    """Apply one of the functions in `_PARTIALS` to arguments that may be dual numbers."""
    values = [ad.value_of(argument) for argument in arguments]
    if not any(isinstance(argument, Dual) for argument in arguments):
        return function(*values)
    partials = [
        partial(*values) if isinstance(argument, Dual) else None
        for partial, argument in zip(_PARTIALS[function], arguments, strict=False)
    ]
    return ad.combine(arguments, function(*values), partials, {})


def _clip(x: Value, *bounds: Value | None) -> Value:
    """np.clip, as a maximum and then a minimum."""
    for function, bound in zip((np.maximum, np.minimum), bounds, strict=False):
        if bound is not None:
            x = _chain_rule(function, x, bound)
    return x


def _slope_of(value: Value) -> Any:
    return ad.gradient_of(value).get("x", 0.0)


def _dual(value: Array, slope: Any) -> Dual:
    return Dual(value, {"x": slope}, None)


class _Differentiation:
    """Forward-mode differentiation of an expression's tree in the variable `name`.

    Values are rows x columns, and dual numbers where they depend on the variable.
    """

    def __init__(
        self, expression: Expression, frame: pd.DataFrame, states: States, name: str, size: float
    ):
        self.expression = expression
        self.frame = frame[expression.variables]
        self.states = states
        self.name = name
        self.size = size

    def _evaluate(self, node: ast.AST) -> Any:
        return self.expression.evaluate(self.frame, self.states, node)

    def _plain_value(self, node: ast.AST) -> Any:
        """The value of `node`, without a derivative."""
        value = self._evaluate(node)
        if np.isscalar(value) or value is None:
            return value
        if is_numeric(value):
            return as_matrix(value)
        return np.asarray(value)[:, None]

    def by_differences(self, node: ast.AST, rows: Array) -> Array:
        """The derivative of `node` in some `rows`, by finite differences."""
        frame = self.frame.iloc[rows].reset_index(drop=True)

        def evaluate_at(values: Array, subset: Array) -> Array:
            changed = frame.iloc[subset].reset_index(drop=True).assign(**{self.name: values})
            return as_matrix(self.expression.evaluate(changed, self.states, node))

        return row_slopes(evaluate_at, frame[self.name].to_numpy(), self.size)

    def value(self, node: ast.AST) -> Value:
        """The value of `node`, with its derivative if it depends on the variable."""
        if self.name not in self.expression.variables_in(node):
            return self._plain_value(node)
        exact = self._by_rule(node)
        if exact is not None:
            return exact
        slope = self.by_differences(node, np.arange(len(self.frame)))
        return _dual(self._plain_value(node), slope)

    def _by_rule(self, node: ast.AST) -> Value | None:
        """The value and exact derivative of `node`, or None if there is no rule for it."""
        match node:
            case ast.Name():
                return ad.seed("x", self._plain_value(node), 1)
            case ast.UnaryOp(op=ast.USub()):
                return -self.value(node.operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self.value(left), self.value(right))
            case ast.BinOp(left, op, right) if type(op) in _AS_FUNCTION:
                return _chain_rule(_AS_FUNCTION[type(op)], self.value(left), self.value(right))
            case ast.Compare(left, _, [right]):
                gap = ad.value_of(self.value(left)) - ad.value_of(self.value(right))
                return _dual(self._plain_value(node) * 1.0, _on_edge(gap))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
                edges = _slope_of(self.value(left)) + _slope_of(self.value(right))
                return _dual(self._plain_value(node) * 1.0, edges)
            case ast.Call():
                return self._call(node)
        return None

    def _call(self, call: ast.Call) -> Value | None:
        function = self.expression.function(call)
        if _is_among(function, _BASES):
            return self._through_basis(call, function)
        options = [keyword.value for keyword in call.keywords]
        if options and function is not TRANSFORMS["log"]:
            return None
        if not _is_among(function, _DIFFERENTIABLE):
            return None
        arguments = [self.value(node) for node in [*call.args, *options]]
        if function in _PAIRWISE:
            return functools.reduce(functools.partial(_chain_rule, _PAIRWISE[function]), arguments)
        if function is np.clip:
            return _clip(*arguments)
        if function is np.where:  # the branch that is not taken may be undefined
            condition, if_true, if_false = arguments
            slope = np.where(ad.value_of(condition), _slope_of(if_true), _slope_of(if_false))
            edges = 0 * _slope_of(condition)  # NaN where the condition changes
            return _dual(self._plain_value(call), slope + edges)
        return _chain_rule(function, *arguments)

    def _through_basis(self, call: ast.Call, function: Any) -> Value | None:
        """The chain rule, with differences for the basis, which is a piecewise polynomial."""
        inner = self.value(call.args[0]) if call.args else None
        if not isinstance(inner, Dual) or inner.value.shape[1] > 1:
            return None
        options = {str(keyword.arg): self._evaluate(keyword.value) for keyword in call.keywords}
        others = [self._evaluate(node) for node in call.args[1:]]
        points, position = np.unique(inner.value[:, 0], return_inverse=True)
        size = float(np.median(np.abs(inner.value - np.median(inner.value)))) or 1.0
        outer = row_slopes(lambda x, _: as_matrix(function(x, *others, **options)), points, size)
        return _dual(self._plain_value(call), outer[position] * _slope_of(inner))


def slope(
    expression: Expression, frame: pd.DataFrame, states: States, name: str, size: float
) -> Array:
    """The factor's derivative (rows x columns) in the variable `name`, of that typical `size`."""
    differentiation = _Differentiation(expression, frame, states, name, size)
    value = differentiation.value(expression.tree)
    shape = np.shape(ad.value_of(value))
    slopes = np.array(np.broadcast_to(_slope_of(value), shape), float)
    undefined = np.flatnonzero(~np.isfinite(slopes).all(axis=1))
    if len(undefined):
        slopes[undefined] = differentiation.by_differences(expression.tree, undefined)
    return slopes
