"""Values that differ from their limit by floating-point rounding alone."""

import numpy as np
import pandas as pd

from bayestobit.numerics.autodiff import Array

_DOUBLE = 1e-15  # a few steps of a float64, relative to its size
_SINGLE = 2.4e-7  # two steps of a float32, relative to its size
_NEGLIGIBLE = 1e-3  # of the outcome's SD: no larger gap is put down to single precision


def snap_to_limits(y: Array, lower: Array, upper: Array, is_transformed: bool) -> Array:
    """`y`, with values that only rounding took off a limit put back on it."""
    y = np.where(_is_on_limit(y, lower, is_transformed), lower, y)
    return np.where(_is_on_limit(y, upper, is_transformed), upper, y)


@np.errstate(over="ignore")
def _is_on_limit(y: Array, limit: Array, is_transformed: bool) -> Array:
    """The rows that equal their limit, up to rounding in double or single precision."""
    has_limit = np.isfinite(limit)
    if not has_limit.any():
        return has_limit
    single_limit = limit.astype(np.float32)
    gap = np.abs(y - limit)
    size = np.abs(np.where(has_limit, limit, 0.0))
    on_limit = (gap <= _DOUBLE * np.maximum(size, np.nanmean(np.abs(y)))) | (y == single_limit)

    # The logarithm of a rounded value is off by a fixed amount, however small it is.
    tolerance = np.minimum(_SINGLE * np.maximum(size, 1), _NEGLIGIBLE * np.nanstd(y))
    close = ~on_limit & (gap <= tolerance)
    if not close.any():
        return on_limit
    # A limit that other rows meet exactly was not rounded, so a near miss is real.
    close &= ~np.isin(limit, limit[on_limit])
    tied = pd.Series(y).duplicated(keep=False).to_numpy()
    may_be_rounded = tied | (limit == single_limit) | (y == y.astype(np.float32))
    may_be_logged = is_transformed | (tied & (limit != single_limit))
    return on_limit | (close & may_be_rounded & (may_be_logged | (gap <= _SINGLE * size)))
