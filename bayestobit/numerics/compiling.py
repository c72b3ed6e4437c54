"""Numba, with a cache on disk where there can be one. Importing this loads it.

No other module imports Numba. Threads that enter it by different submodules can leave it broken,
whereas here they wait for each other.
"""

from typing import Any

import numba.extending

callable_when_compiled = numba.extending.register_jitable


def compiled(function: Any) -> Any:
    """Compile `function` on its first call. It releases the GIL, and divides as NumPy does."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can hold its cache
        return numba.njit(**options)(function)
