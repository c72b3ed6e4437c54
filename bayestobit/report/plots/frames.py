"""The form in which plots take a table of estimates.

A *frame* has the columns of a summary, and three columns of text that place each estimate: its
`panel`, its `row` in a forest, and its `series`, which the legend names.
"""

from collections.abc import Sequence

import pandas as pd

from bayestobit.report.plots.figures import Style, styles

MAX_PANELS = 36
_SELF_EXPLANATORY_LEVELS = ("model", "which", "variable", "parameter", "term", "factor", None)


def arranged(
    table: pd.DataFrame,
    *,
    panel: Sequence[int] = (),
    row: Sequence[int] = (),
    series: Sequence[int] = (),
) -> pd.DataFrame:
    """The table as a frame. Each keyword lists the index levels that make that column."""
    frame = table.reset_index(drop=True)
    for column, levels in {"panel": panel, "row": row, "series": series}.items():
        parts = [_level_labels(table.index, level) for level in levels]
        frame[column] = [", ".join(words) for words in zip(*parts, strict=True)] if parts else ""
    return frame


def _level_labels(index: pd.Index, level: int) -> list[str]:
    """Such as "age = 30"; or the value alone, where the level's name would add nothing."""
    name = index.names[level]
    values = index.get_level_values(level)
    texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    if name in _SELF_EXPLANATORY_LEVELS:
        return texts
    return [f"{name} = {text}" for text in texts]


def styles_by_series(frame: pd.DataFrame) -> dict[str, Style]:
    series = frame["series"].unique()
    return dict(zip(series, styles(len(series)), strict=True))


def require_legible(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(
            f"This plot would have {count:,} {what}, and is legible with up to {most}. "
            "Choose some with variables= or which=, or use fewer rows."
        )
