"""Flagged rows that cannot be non-detects at their limit, to judge by the values around them."""

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array

# What laboratories divide a limit by to fill in a non-detect, by its name in a message.
_DIVISORS = {"2": 2.0, "the root of 2": np.sqrt(2)}
_ROUNDING = 0.08  # of a fill value that was cut to one or two digits
_NEIGHBOURS = 30  # detected values that tell how dense the data are above a gap
_FEWEST_NEIGHBOURS = 5
_FILLS_CHECKED = 20  # the commonest flagged values, to bound the time
_IMPLAUSIBLE = 1e-5  # a p-value; it is small because a false alarm refuses good data


def refuse_flags_on_largest(flagged: Array, detected: Array, name: str, flag: str) -> None:
    """Refuse non-detect flags that mark the top of the column."""
    # Among fewer rows, one laboratory's high limit can top the column by chance.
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
    """Refuse a gap above a flagged value that a fill value explains, and chance does not.

    Spacings of the logarithms, times the count of rows at or below them, are the total time on
    test of a reversed survival curve. Under a log-concave law they are exponential, and no longer
    just above a limit than further up (Barlow and Proschan, 1966).
    """
    values, ties = np.unique(detected[detected > 0], return_counts=True)
    flagged = flagged[flagged > 0]
    if len(values) < _FEWEST_NEIGHBOURS or not len(flagged):
        return
    logs = np.sort(np.log(np.concatenate([flagged, np.repeat(values, ties)])))
    cumulative_logs = np.append(0, np.cumsum(logs))

    def time_on_test(low: float, high: float) -> float:
        ends = np.log([low, high])
        rows_below = logs.searchsorted(ends)
        to_low, to_high = rows_below * ends - cumulative_logs[rows_below]
        return float(to_high - to_low)

    def gap_p_value(start: float, above: Array, events: int) -> float:
        """The F test of the gap from `start` to the values `above`, against their spacings."""
        mean_spacing = time_on_test(above[0], above[-1]) / events
        gap = max(time_on_test(start, above[0]), 0)
        return special.fdtrc(2, 2 * events, gap / mean_spacing)

    fills, counts = np.unique(flagged, return_counts=True)
    for fill in fills[np.argsort(-counts)[:_FILLS_CHECKED]]:
        first = values.searchsorted(fill)
        above = values[first : first + _NEIGHBOURS + 1]
        if len(above) < _FEWEST_NEIGHBOURS:
            continue
        events = int(ties[first + 1 : first + len(above)].sum())
        # Rounded values can lie no closer to the limit than one step of the rounding.
        rounding_step = np.diff(above[:_FEWEST_NEIGHBOURS]).min()
        nearest_possible = min(fill + rounding_step, above[0])
        has_gap = gap_p_value(nearest_possible, above, events) < _IMPLAUSIBLE
        if not has_gap:
            continue
        for divisor_name, divisor in _DIVISORS.items():
            limit = fill * divisor
            is_below_detected = above[0] >= limit * (1 - _ROUNDING)
            if is_below_detected and gap_p_value(limit, above, events) > _IMPLAUSIBLE:
                raise ValueError(
                    f"The flagged rows of {name!r} hold {fill:g}, but nothing is detected between "
                    f"that and {above[0]:g}. So they seem to hold a fill value, the limit over "
                    f"{divisor_name}, and not the limit. Give the real limit, or its column, in "
                    f"limit=. If they do hold their limits, pass limit={name!r}."
                )
