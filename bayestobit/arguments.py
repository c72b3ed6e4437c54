"""Checks of what users pass, with errors that say what would be right."""

import difflib
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

MAX_DRAWN_VALUES = 250_000_000  # 2 GB
_CHOICES_SHOWN = 12
_ITEMS_SHOWN = 8


def unknown(kind: str, name: object, known: Iterable[object]) -> ValueError:
    """An error for a name that does not exist, which suggests the nearest."""
    names = {str(candidate).casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold(), names, n=1)
    if nearest:
        return ValueError(f"Unknown {kind} {name!r}. Did you mean {names[nearest[0]]!r}?")
    choices = ", ".join(map(repr, list(names.values())[:_CHOICES_SHOWN]))
    if len(names) > _CHOICES_SHOWN:
        choices += ", ..."
    return ValueError(f"Unknown {kind} {name!r}. The choices are: {choices or 'none'}.")


def choose[T](kind: str, name: T, known: Iterable[T]) -> T:
    """`name`, if it is among the `known` options."""
    options = list(known)
    if name not in options:
        raise unknown(kind, name, options)
    return name


def listed(option: str, names: Any) -> list[str]:
    """One name or several, each once."""
    items = list(names) if types.is_list_like(names) else [names]
    if isinstance(names, pd.Series) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{option}= takes a name or a list of names, not {type(names).__name__}.")
    return list(dict.fromkeys(items))


def require_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, Integral) or count < least:
        raise ValueError(f"{name}= must be a whole number, at least {least}, not {count!r}.")


def refuse_oversize(rows: int, draws: int, way_out: str) -> None:
    """Refuse an array too large for memory. `way_out` tells the user what to do instead."""
    if rows * draws > MAX_DRAWN_VALUES:
        raise ValueError(
            f"{rows:,} rows x {draws:,} draws would take {rows * draws * 8e-9:.1f} GB; "
            f"the limit is {MAX_DRAWN_VALUES * 8e-9:.0f} GB. {way_out}"
        )


def first_few(items: list[str]) -> str:
    """The first `items` as text, with a count of the others."""
    shown = ", ".join(items[:_ITEMS_SHOWN])
    hidden = len(items) - _ITEMS_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def require_probability(prob: float) -> None:
    if not (isinstance(prob, float | np.floating) and 0 < prob < 1):
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
