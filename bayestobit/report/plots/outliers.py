"""The range that an axis shows, where a few values would squash all the others."""

import numpy as np

from bayestobit.numerics.autodiff import Array

_TAIL = 0.03  # the share at each end that may be outliers
_FEWEST_VALUES = 8  # among fewer, none can be called an outlier
_WORTHWHILE_ZOOM = 1.5  # a smaller gain does not justify cutting an axis


def range_without_outliers(values: Array) -> tuple[float, float]:
    """The range of the values, without a few that lie so far out that they would squash a plot."""
    # Interpolated quantiles of a small sample would follow the outlier itself.
    low = np.quantile(values, _TAIL, method="higher")
    high = np.quantile(values, 1 - _TAIL, method="lower")
    if high > low and len(values) >= _FEWEST_VALUES:
        # An outlier lies further from this central range than the range is wide.
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())


def range_of_outcome(values: Array, is_exact: Array, needed: Array) -> tuple[float, float]:
    """The range to show of an outcome's `values`. It also holds the `needed` ones."""
    ends = [*range_without_outliers(values), *needed[np.isfinite(needed)]]
    if (
        is_exact.sum() >= _FEWEST_VALUES
    ):  # beside a large pile at a limit, all other rows would seem outliers
        ends += range_without_outliers(values[is_exact])
    everything = np.append(values, ends)
    shown = ends if np.ptp(everything) > _WORTHWHILE_ZOOM * np.ptp(ends) else everything
    return float(np.min(shown)), float(np.max(shown))


def in_figures(value: float) -> str:
    """Such as 39,182 or 0.0123."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
