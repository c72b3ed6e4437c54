"""xarray, imported when it is first used: a fit and its printed effects do not need it."""

import importlib
from typing import TYPE_CHECKING, Any


class _OnFirstUse:
    """Passes every attribute lookup on to xarray."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("xarray"), name)


if TYPE_CHECKING:
    import xarray as xr
else:
    xr = _OnFirstUse()

__all__ = ["xr"]
