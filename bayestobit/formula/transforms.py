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
from bayestobit.formula.splines import penalised

MAX_COEFFICIENTS = 2_000
MAX_CELLS = 500_000_000  # rows times columns: 4 GB


def refuse_size(source: str, width: float, rows: int) -> None:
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
    values = values if values.dtype == bool else as_labels(values).cat.remove_unused_categories()
    levels = kwargs.get("levels")
    if levels is not None and not values.isin(levels).all():
        raise ValueError(f"levels= leaves out {values[~values.isin(levels)].iloc[0]!r}")
    if values.dtype != bool:
        known = _state.setdefault("levels", values.cat.categories)
        if unseen := [level for level in values.cat.categories if level not in known]:
            raise ValueError(f"C() meets the level {unseen[0]!r}, which the fit has not seen")
        refuse_size("C()", len(known) - 1, len(values))
        values = values.cat.set_categories(known)
        # As a list, 0.5 and 1 would become 0.5 and 1.0 on new data.
        kwargs["levels"] = pd.Index(
            [label(x) for x in (known if levels is None else levels)], dtype=object
        )
    return transforms.C(values, *args, **kwargs)


def _learning(name: str, **defaults: Any) -> Callable[..., Any]:
    """formulaic's transform of that name, within the limits of size, and with frequencies."""
    transform = transforms.TRANSFORMS[name]

    @transforms.stateful_transform
    def learning(x: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        call = inspect.signature(transform).bind(x, *args, **defaults | kwargs)
        call.apply_defaults()
        sizes = (call.arguments.get("df"), call.arguments.get("degree"))
        width = max((size for size in sizes if isinstance(size, int | float)), default=0)
        refuse_size(f"{name}()", width, len(x))
        evaluate = functools.partial(transform, x, *args, _state=_state, **defaults | kwargs)
        if (counts := _state.pop(FREQUENCIES, None)) is not None:
            evaluate()
            values = np.asarray(x, dtype=float)
            rows = ~np.isnan(values.reshape(len(values), -1)).any(axis=1)
            CORRECTIONS[name](values[rows], counts[rows], _state, call.arguments)
        return evaluate()

    return learning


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
    **{name: _learning(name) for name in CORRECTIONS},
    "bs": _learning("bs", extrapolation="extend"),  # continued beyond its boundary knots, as in R
    "log": _log,
    "s": penalised,
    "offset": transforms.TRANSFORMS["I"],
    "ifelse": np.where,
    "pmin": _pmin,
    "pmax": _pmax,
    "asinh": np.arcsinh,
    "isna": pd.isna,
    "notna": pd.notna,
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
                return member in (MISSING_TESTS if owner in variables else _MEMBERS.get(owner, ()))
            case ast.Name(id=name):
                return not name.startswith("__")
            case ast.Call(func=function):
                return isinstance(function, ast.Name | ast.Attribute)
            case ast.keyword(arg=name):
                return name is not None and not name.startswith("_")
            case ast.Constant(value=value):  # no label needs what could end a string
                text = repr(value)[1:-1] if isinstance(value, str) else repr(value)
                return not any(mark in text for mark in "\"'`\\")
        return isinstance(node, _SYNTAX)

    return all(map(harmless, ast.walk(tree)))
