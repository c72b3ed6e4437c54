"""The functions that formulas know, and the test for formulas that can run no other code."""

import ast
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms

from bayestobit.formula.frequencies import CORRECTIONS, FREQUENCIES
from bayestobit.formula.levels import as_labels, label
from bayestobit.formula.smooths.table import smooth_columns

MAX_COEFFICIENTS = 2_000  # a fit factorises dense matrices of this many rows and columns
MAX_CELLS = 500_000_000  # rows times columns: 4 GB


def refuse_size(source: str, width: float, rows: int) -> None:
    """Raise an error if `source` would make a design that is too large."""
    if width > MAX_COEFFICIENTS or width * rows > MAX_CELLS:
        raise ValueError(
            f"{source} would make about {width:,} columns of {rows:,} rows. The limits are "
            f"{MAX_COEFFICIENTS:,} coefficients and {MAX_CELLS:,} cells. "
            "For an ID, pass group= instead; or take fewer levels, terms or rows."
        )


@transforms.stateful_transform
def _category(values: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
    """formulaic's C(), with levels named 2 rather than 2.0, which stay as they were fitted."""
    values = pd.Series(values)
    if values.dtype != bool:
        values = as_labels(values).cat.remove_unused_categories()
    levels = kwargs.get("levels")
    if levels is not None and not values.isin(levels).all():
        raise ValueError(f"levels= leaves out {values[~values.isin(levels)].iloc[0]!r}")
    if values.dtype == bool:
        return transforms.C(values, *args, **kwargs)
    fitted_levels = _state.setdefault("levels", values.cat.categories)
    for level in values.cat.categories:
        if level not in fitted_levels:
            raise ValueError(f"C() meets the level {level!r}, which the fit has not seen")
    refuse_size("C()", len(fitted_levels) - 1, len(values))
    if levels is None:
        levels = fitted_levels
    # As a list, 0.5 and 1 would become 0.5 and 1.0 on new data.
    kwargs["levels"] = pd.Index([label(level) for level in levels], dtype=object)
    return transforms.C(values.cat.set_categories(fitted_levels), *args, **kwargs)


def _stateful(name: str, **defaults: Any) -> Callable[..., Any]:
    """formulaic's transform of that name, within the limits of size, and with frequencies."""
    transform = transforms.TRANSFORMS[name]

    @transforms.stateful_transform
    def checked(x: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        options = defaults | kwargs
        call = inspect.signature(transform).bind(x, *args, **options)
        call.apply_defaults()
        sizes = (call.arguments.get("df"), call.arguments.get("degree"))
        width = max((size for size in sizes if isinstance(size, int | float)), default=0)
        refuse_size(f"{name}()", width, len(x))
        counts = _state.pop(FREQUENCIES, None)
        if counts is not None:
            transform(x, *args, _state=_state, **options)  # learns from each row taken once
            values = np.asarray(x, dtype=float)
            complete = ~np.isnan(values.reshape(len(values), -1)).any(axis=1)
            CORRECTIONS[name](values[complete], counts[complete], _state, call.arguments)
        return transform(x, *args, _state=_state, **options)

    return checked


def _log(x: Any, base: float | None = None) -> Any:
    """As in R; NumPy would take a second argument for the place of the result."""
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _pmax(first: Any, *others: Any) -> Any:
    return functools.reduce(np.maximum, others, first)


def _pmin(first: Any, *others: Any) -> Any:
    return functools.reduce(np.minimum, others, first)


MISSING_TESTS = {"isna", "notna", "isnull", "notnull", "isnan", "isfinite"}
_ELEMENTWISE = {
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "power"),
    *("abs", "sign", "floor", "ceil", "round", "minimum", "maximum", "clip", "where"),
    *("sin", "cos", "tan", "tanh", "arcsin", "arctan", "arcsinh", "isnan", "isfinite"),
}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
TRANSFORMS: dict[str, Any] = {
    **{name: getattr(np, name) for name in sorted(_ELEMENTWISE)},
    **{name: transforms.TRANSFORMS[name] for name in ("I", *_CONTRASTS, "contr")},
    "np": np,
    "C": _category,
    **{name: _stateful(name) for name in CORRECTIONS},
    "bs": _stateful("bs", extrapolation="extend"),  # continued beyond its boundary knots, as in R
    "log": _log,
    "s": smooth_columns,
    "offset": transforms.TRANSFORMS["I"],
    "ifelse": np.where,
    "pmin": _pmin,
    "pmax": _pmax,
    "asinh": np.arcsinh,
    "isna": pd.isna,
    "notna": pd.notna,
}
# What may follow a dot after each of these names.
_MEMBERS = {
    "np": _ELEMENTWISE | {"pi", "e"},
    "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"},
}
_HARMLESS_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Load),
    *(ast.operator, ast.unaryop, ast.cmpop),
)


def is_arithmetic(tree: ast.AST, variables: Collection[str]) -> bool:
    """Whether evaluating `tree` can do nothing but arithmetic and known transforms."""
    return all(_is_harmless(node, variables) for node in ast.walk(tree))


def _is_harmless(node: ast.AST, variables: Collection[str]) -> bool:
    """Whether one node is allowed, whatever its children are."""
    match node:
        case ast.Attribute(value=ast.Name(id=owner), attr=member):
            if owner in variables:
                return member in MISSING_TESTS
            return member in _MEMBERS.get(owner, ())
        case ast.Name(id=name):
            return not name.startswith("__")
        case ast.Call(func=function):
            return isinstance(function, ast.Name | ast.Attribute)
        case ast.keyword(arg=name):
            return name is not None and not name.startswith("_")
        case ast.Constant(value=value):  # quotes and backslashes could end a string early
            text = repr(value)[1:-1] if isinstance(value, str) else repr(value)
            return not any(mark in text for mark in "\"'`\\")
    return isinstance(node, _HARMLESS_SYNTAX)
