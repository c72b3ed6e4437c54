"""The functions that formulas know, and the test for formulas that can run no other code."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms

from bayestobit.data.columns import as_labels

MAX_COEFFICIENTS = 2_000


def _category(values: Any, *args: Any, **kwargs: Any) -> Any:
    """formulaic's C(), with levels named 2 rather than 2.0."""
    values = pd.Series(values)
    if values.dtype == float:
        values = as_labels(values)
    levels = kwargs.get("levels")
    if levels is not None and not values.isin(levels).all():
        raise ValueError(f"levels= leaves out {values[~values.isin(levels)].iloc[0]!r}")
    if values.nunique() > MAX_COEFFICIENTS:
        raise ValueError(f"it has {values.nunique():,} levels; for an ID, pass group= instead")
    return transforms.C(values, *args, **kwargs)


@transforms.stateful_transform
def _spline(x: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
    """formulaic's bs(), continued beyond its boundary knots as in R."""
    return transforms.basis_spline(x, *args, _state=_state, **{"extrapolation": "extend"} | kwargs)


_ELEMENTWISE = {
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "power"),
    *("abs", "sign", "floor", "ceil", "round", "minimum", "maximum", "clip", "where"),
    *("sin", "cos", "tan", "tanh", "arcsin", "arctan", "arcsinh"),
}
_FROM_FORMULAIC = {"I", "center", "scale", "standardize", "poly", "cr", "cs", "cc"}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
TRANSFORMS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _ELEMENTWISE},
    **{name: transforms.TRANSFORMS[name] for name in (*_FROM_FORMULAIC, *_CONTRASTS, "contr")},
    "np": np,
    "C": _category,
    "bs": _spline,
    "ifelse": np.where,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "asinh": np.arcsinh,
}
_MEMBERS = {
    "np": _ELEMENTWISE | {"pi", "e"},
    "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"},
}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Load),
    *(ast.operator, ast.unaryop, ast.cmpop),
)


def is_arithmetic(tree: ast.AST, variables: Collection[str]) -> bool:
    """Whether evaluating `tree` can do nothing but arithmetic and known transforms."""

    def harmless(node: ast.AST) -> bool:
        match node:
            case ast.Attribute(value=ast.Name(id=owner), attr=member):
                return owner not in variables and member in _MEMBERS.get(owner, ())
            case ast.Name(id=name):
                return not name.startswith("__")
            case ast.Call(func=function):
                return isinstance(function, ast.Name | ast.Attribute)
            case ast.keyword(arg=name):
                return name is not None and not name.startswith("_")
            case ast.Constant(value=value):
                # formulaic pastes the text of stateful calls into code, where quotes break out.
                text = repr(value)[1:-1] if isinstance(value, str) else repr(value)
                return not any(mark in text for mark in "\"'`\\")
        return isinstance(node, _SYNTAX)

    return all(map(harmless, ast.walk(tree)))
