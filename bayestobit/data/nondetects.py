"""Values that a laboratory reports as beyond a limit: as text such as "<0.5", or with a flag."""

import re
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from bayestobit.arguments import choose
from bayestobit.data.misreadings import refuse_fill_values, refuse_flags_on_largest

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_WORDS = r"n\.?d\.?|bdl|[bl]?lo[dq]|blq|bql|non-?detect(?:ed)?|notdetected"
_BARE_WORD = rf"<?(?:{_WORDS})|<(?:m?dl|m?rl|p?ql)"
# Parentheses may hold a limit, as in "ND (<0.5)". Around a plain number they are a laboratory's
# own code, and do not match.
_REPORTED = (
    rf"^(?:(?:{_WORDS})(?=\(?<))?(?P<open>\((?=[<>]))?(?P<mark>[<>]?=?)"
    rf"(?P<titre>1:)?(?P<number>{_NUMBER})(?(open)\))$"
)
_YES = ("true", "yes", "y", "1", "1.0")
_NO = ("false", "no", "n", "0", "0.0")
# A row's mark is a key of SIDES. It keeps "<" and "<=" apart, as dilution steps need.
_MARK_BY_FLAG = {
    **dict.fromkeys((*_YES, "left", "u", "uj", "nd", "notdetected"), "left"),
    **dict.fromkeys((*_NO, "none", "=", "j", "d", "detected", ""), "none"),
    **{mark: mark for mark in ("<", "<=", ">", ">=", "right")},
}
SIDES = {
    **dict.fromkeys(("left", "<", "<="), "left"),
    **dict.fromkeys(("right", ">", ">="), "right"),
    "none": "none",
}
SIGNS = {"left": -1, "right": 1, "none": 0}  # the direction from a value to the real one
_PLAIN_SIGNS = str.maketrans(
    {"≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">=", "＜": "<", "＞": ">", "−": "-"}
)
_HOW_TO_GIVE_LIMITS = (
    'Give each one\'s limit as text, as in "<0.5"; or name the limit, or the column that holds it, '
    "in limit=."
)


@dataclass(frozen=True)
class Reporting:
    """How an outcome's non-detects are written down. These are `Tobit`'s arguments."""

    censored: str | None = None
    limit: float | str | None = None
    dilution: str | bool | None = None

    def __post_init__(self) -> None:
        choose("dilution", self.dilution, (None, False, "mic", "titre"))
        is_number = isinstance(self.limit, Real) and not isinstance(self.limit, bool)
        if not (isinstance(self.limit, str | None) or (is_number and np.isfinite(self.limit))):
            raise ValueError(f"limit= must be a number or a column's name, not {self.limit!r}.")

    @property
    def columns(self) -> list[str]:
        """The columns that the arguments name."""
        names = [] if self.censored is None else [self.censored]
        if isinstance(self.limit, str):
            names.append(self.limit)
        return names

    def applies_to(self, values: pd.Series) -> bool:
        """Whether the arguments, or the outcome's own `values`, speak of non-detects."""
        is_asked = self.censored is not None or self.limit is not None or bool(self.dilution)
        return is_asked or _has_marks(values)


def _tidy(values: pd.Series) -> pd.Series:
    """As lower-case text without spaces; a missing value is empty."""
    text = values.astype(object).where(values.notna(), "").map(str).astype(object)
    text = text.str.translate(_PLAIN_SIGNS)
    # A space between digits stays, so that "1 200" is unreadable and not 1200.
    text = text.str.replace(r"(?<![\d])\s+|\s+(?!\d)", "", regex=True)
    return text.str.casefold()


def _is_text(values: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(values.dtype)


def _has_marks(values: pd.Series) -> bool:
    """Whether a column holds non-detects or titres as text."""
    return _is_text(values) and bool(_tidy(values).str.match(rf".*[<>]|1:|(?:{_WORDS})\b").any())


def has_titres(values: pd.Series) -> bool:
    return _is_text(values) and bool(_tidy(values).str.match(r"[<>=]*1:\d").any())


def _parse_values(values: pd.Series) -> pd.DataFrame:
    """Each row's `number` and `mark`, and whether it is a bare word, blank or unreadable."""
    if not _is_text(values):
        numbers = pd.Series(values.to_numpy(float, na_value=np.nan))
        return pd.DataFrame(
            {
                "number": numbers,
                "mark": "none",
                "is_word": False,
                "is_blank": numbers.isna(),
                "is_unreadable": False,
            }
        )
    text = _tidy(values)
    parts = text.str.extract(_REPORTED)
    is_word = text.str.fullmatch(_BARE_WORD).astype(bool)
    marks = parts["mark"].where(parts["mark"].isin(list(SIDES)), "none")
    return pd.DataFrame(
        {
            "number": parts["number"].astype(float),
            "mark": marks.mask(is_word, "left"),
            "is_word": is_word,
            "is_blank": text == "",
            "is_unreadable": parts["number"].isna() & (text != "") & ~is_word,
        }
    )


def _with_flags(values: pd.Series, marks: pd.Series, flags: pd.Series) -> pd.Series:
    """The `marks` of the values' own text, and those of the `flags` where they have none."""
    text = _tidy(flags)
    flagged = text.map(_MARK_BY_FLAG)
    if flagged.isna().any():
        raise ValueError(
            f"censored={flags.name!r} holds {flags[flagged.isna()].iloc[0]!r}. It takes true or "
            'false, 1 or 0; "left", "right", "none", "<", ">" and blanks; or the qualifiers "U", '
            '"UJ", "ND" and "Not Detected", beside "J", "D", "Detected" and "=".'
        )
    is_marked = marks != "none"
    clash = is_marked & (text != "") & (flagged.map(SIDES) != marks.map(SIDES))
    if clash.any():
        raise ValueError(
            f"{values.name!r} and censored={flags.name!r} disagree in {clash.sum():,} row(s), "
            f"such as {values[clash].iloc[0]!r} with {flags[clash].iloc[0]!r}. Correct them, or "
            "leave censored= out."
        )
    if text.isin(_NO).any():  # beside explicit noes, a blank is no answer
        flagged = flagged.where(text != "")
    return marks.where(is_marked, flagged)


def _blank_nondetects(rows: pd.DataFrame, limits: pd.Series) -> pd.Series:
    """The blank rows that count as non-detects when there are no flags: those with a limit.

    None does if other rows are marked as censored and measured rows have limits too.
    """
    is_marked = rows["mark"] != "none"
    measured_have_limits = limits[~rows["is_blank"] & ~is_marked].notna().any()
    if is_marked.any() and measured_have_limits:
        return pd.Series(False, rows.index)
    return rows["is_blank"] & limits.notna()


def _rows_taking_limit(rows: pd.DataFrame, has_flags: bool) -> pd.Series:
    """The rows whose number `limit=` gives. It is an upper limit only if no row is a non-detect."""
    sides = rows["mark"].map(SIDES)
    side = "left" if (sides == "left").any() else "right"
    if has_flags:
        return sides == side
    return (sides == side) & rows["number"].isna()


def _refuse_unreadable(values: pd.Series, unreadable: pd.Series) -> None:
    if not unreadable.any():
        return
    example = values[unreadable].iloc[0]
    if re.search(r"\d", str(example)):
        cure = "Write plain numbers with a decimal point, and no unit or parentheses."
    else:
        cure = f"{_HOW_TO_GIVE_LIMITS} Leave a missing value empty."
    raise ValueError(
        f"Column {values.name!r} has {unreadable.sum():,} value(s) such as {example!r}, which "
        f"give no number to use. {cure}"
    )


def _refuse_censored_without_number(rows: pd.DataFrame, name: object, has_limits: bool) -> None:
    is_censored = rows["mark"].map(SIDES).isin(["left", "right"])
    count = (is_censored & rows["number"].isna()).sum()
    if not count:
        return
    if has_limits:
        lacking = f"limit in limit=, or in {name!r} if they lie above it. Fill it in."
    else:
        lacking = f"value in {name!r}. {_HOW_TO_GIVE_LIMITS}"
    raise ValueError(f"{count:,} censored row(s) have no {lacking}")


def read_reported(
    values: pd.Series, flags: pd.Series | None, limits: pd.Series | None, notes: list[str]
) -> tuple[pd.Series, pd.Series]:
    """Each row's number, and its mark: one of the keys of `SIDES`, or missing if it is unknown."""
    rows = _parse_values(values)
    if flags is not None:
        rows["mark"] = _with_flags(values, rows["mark"], flags)
    elif limits is not None:
        blank = _blank_nondetects(rows, limits)
        if blank.any():
            rows.loc[blank, "mark"] = "left"
            notes.append(
                f"The {blank.sum():,} blank values of {values.name!r} count as non-detects. If "
                "some are missing instead, flag the non-detects with censored=."
            )
    if limits is None:
        _refuse_unreadable(values, rows["is_unreadable"] | rows["is_word"])
    else:
        takes_limit = _rows_taking_limit(rows, has_flags=flags is not None)
        _refuse_unreadable(values, rows["is_unreadable"] & ~takes_limit)
        rows["number"] = rows["number"].mask(takes_limit, limits)
    _refuse_censored_without_number(rows, values.name, has_limits=limits is not None)
    return rows["number"].rename(values.name), rows["mark"]


def refuse_misleading_flags(
    numbers: pd.Series, marks: pd.Series, flags: pd.Series, has_limits: bool
) -> None:
    """Refuse flags whose rows seem to lie above a limit, or to hold a fraction of their limit."""
    sides = marks.map(SIDES)
    flagged = numbers[sides == "left"].to_numpy()
    detected = numbers[sides == "none"].dropna().to_numpy()
    if _tidy(flags.drop_duplicates()).isin(_YES).any():
        refuse_flags_on_largest(flagged, detected, str(numbers.name), str(flags.name))
    if not has_limits:
        refuse_fill_values(flagged, detected, str(numbers.name))
