"""Numba, with a cache on disk where there can be one. Importing this loads it.

No other module imports Numba. Threads that enter it by different submodules can leave it broken,
whereas here they wait for each other.
"""

from typing import Any

import numba.extending
import numpy as np

_MOST_UNROLLED = 4  # each count up to this is compiled on its own

callable_when_compiled = numba.extending.register_jitable


def compiled(function: Any, **further: Any) -> Any:
    """Compile `function` on its first call. It releases the GIL, and divides as NumPy does."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", **further}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can hold its cache
        return numba.njit(**options)(function)


def inlined(function: Any) -> Any:
    """For a few lines in an inner loop, where a call would cost more than they do."""
    return compiled(function, forceinline=True)


def unrolling(count: int) -> Any:
    """Something whose `len` is `count`. If that is small, loops over it are compiled unrolled."""
    return (0,) * count if count <= _MOST_UNROLLED else np.zeros(count)
