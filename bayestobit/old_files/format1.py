"""How the release of format 1 misread some formulas. Its saved draws belong to that reading."""

import ast
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np


def normalise_names(code: str, names: Iterable[str], columns: Collection[str]) -> str:
    """`code` with those of its `names` that are not `columns` in Python's normal form.

    That form turns the micro sign into the Greek letter, for example.
    """
    for name in names:
        if name.isidentifier() and name not in columns:
            code = code.replace(name, unicodedata.normalize("NFKC", name))
    return code


def _underscored(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


def merge_similar_names(columns: Mapping[str, str]) -> dict[str, str]:
    """The column behind each alias, where `a_b` stands for `a b` if an expression has both."""
    by_underscored: dict[str, str] = {}
    for name in columns.values():
        if not name.isidentifier():
            by_underscored.setdefault(_underscored(name), name)
    return {
        alias: by_underscored.get(name, name) if name.isidentifier() else name
        for alias, name in columns.items()
    }


def shared_state_name(call: str) -> str:
    """The name of a transform's state, which columns that differ only in their symbols share."""
    return re.sub(r"`([^`]*)`", lambda match: _underscored(match[1]), call)


def drop_extra_arguments(calls: Iterable[tuple[ast.Call, Any]], pairwise: Collection[Any]) -> None:
    """Cut the calls of NumPy's ufuncs, and of the `pairwise` functions, down to their inputs.

    NumPy took a further argument for the place of the result. Its column stays among the
    expression's variables, since the file holds it.
    """
    for call, function in calls:
        if function in pairwise or isinstance(function, np.ufunc):
            inputs = getattr(function, "nin", 2)
            call.args = call.args[:inputs]
            call.keywords = []
