"""Tables as they print."""

import numpy as np
import pandas as pd

MAX_ROWS = 60


def number(value: float, digits: int = 4) -> str:
    """`digits` significant figures, without an exponent for ordinary sizes."""
    if not np.isfinite(value):
        return "-" if np.isnan(value) else str(value)
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    if not -5 <= magnitude < 12:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - magnitude, 0)}f}"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text. An estimate and its interval show the digits that its error supports."""
    text = table.map(lambda cell: number(cell) if isinstance(cell, float) else str(cell))
    if "std_error" in table:
        with np.errstate(all="ignore"):
            decimals = 2 - np.floor(np.log10(table["std_error"].to_numpy(float)))
        for name in table.columns.intersection(["estimate", "std_error", "conf_low", "conf_high"]):
            text[name] = [
                f"{value:.{max(int(places), 0)}f}"
                if -9 < places <= 7 and np.isfinite(value)
                else shown
                for value, places, shown in zip(table[name], decimals, text[name], strict=True)
            ]
    for name, pattern in {
        "ess_bulk": "{:.0f}",
        "ess_tail": "{:.0f}",
        "r_hat": "{:.3f}",
        "z": "{:.2f}",
    }.items():
        if name in table:
            text[name] = [pattern.format(v) if np.isfinite(v) else "-" for v in table[name]]
    if "p" in table:
        text["p"] = [
            "-" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" for p in table["p"]
        ]
    return text
