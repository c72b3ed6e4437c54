"""Flagged rows that cannot be non-detects at their limit, to judge by the values around them."""

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array

_FILLS = {"the root of 2": np.sqrt(2), "2": 2.0}
_ROUNDING = 0.08  # of a fill value that was cut to one or two digits
_NEIGHBOURS = 30  # detected values that tell how dense the data are above a gap
_IMPLAUSIBLE = 1e-5


def refuse_flags_on_largest(flagged: Array, detected: Array, name: str, flag: str) -> None:
    """Among fewer rows than these, one laboratory's high limit can top the column by chance."""
    if len(flagged) < 2 or len(detected) < 8:
        return
    if flagged.max() >= detected.max() and flagged.min() >= np.quantile(detected, 0.8):
        raise ValueError(
            f"censored={flag!r} flags the largest values of {name!r}, but a 1 or true means a "
            'non-detect, below its limit. Which side is meant? Recode the flag as "right" for '
            'values above a limit (the 1 of brms) or "left" for values below one, and "none" for '
            "measured values."
        )


def refuse_fill_values(flagged: Array, detected: Array, name: str) -> None:
    """Refuse a gap above a flagged value that a fraction of the limit explains, and chance not.

    Spacings of the logarithms, times the count of rows at or below them, are the total time on
    test of a reversed survival curve. Under a log-concave law they are exponential, and no longer
    just above a limit than further up (Barlow and Proschan, 1966).
    """
    values, ties = np.unique(detected[detected > 0], return_counts=True)
    flagged = flagged[flagged > 0]
    if len(values) < 5 or not len(flagged):
        return
    logs = np.sort(np.log(np.concatenate([flagged, np.repeat(values, ties)])))
    totals = np.append(0, np.cumsum(logs))

    def time_on_test(low: float, high: float) -> float:
        ends = np.log([low, high])
        below = logs.searchsorted(ends)
        return float(np.diff(below * ends - totals[below])[0])

    fills, counts = np.unique(flagged, return_counts=True)
    for fill in fills[np.argsort(-counts)[:20]]:
        first = values.searchsorted(fill)
        above = values[first : first + _NEIGHBOURS + 1]
        if len(above) < 5:
            continue
        # Rounded values can lie no closer to the limit than one step of the rounding.
        nearest_possible = min(fill + np.diff(above[:5]).min(), above[0])
        events = ties[first + 1 : first + len(above)].sum()
        spacing = time_on_test(above[0], above[-1]) / events

        chances = {
            words: special.fdtrc(2, 2 * events, max(time_on_test(start, above[0]), 0) / spacing)
            for words, start in [
                ("", nearest_possible),
                *((k, fill * f) for k, f in _FILLS.items()),
            ]
        }
        for words, factor in reversed(_FILLS.items()):
            fits = above[0] >= fill * factor * (1 - _ROUNDING) and chances[words] > _IMPLAUSIBLE
            if fits and chances[""] < _IMPLAUSIBLE:
                raise ValueError(
                    f"The flagged rows of {name!r} hold {fill:g}, but nothing is detected between "
                    f"that and {above[0]:g}. So they seem to hold a fill value, the limit over "
                    f"{words}, and not the limit. Give the real limit, or its column, in limit=. "
                    f"If they do hold their limits, pass limit={name!r}."
                )
