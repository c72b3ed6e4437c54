"""Draws under the labels of a pandas index. It has its own file since importing xarray is slow."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayestobit.numerics.autodiff import Array

_RESERVED = {"chain", "draw", "row", "effect"}  # dimensions, whose names no level can have


class _WithLevels(xr.DataArray):
    """ArviZ cannot summarise a MultiIndex, so one is made only to select or unstack by levels."""

    __slots__ = ()

    def _multi_indexed(self) -> Any:
        array: Any = xr.DataArray(self)
        for dimension in {"effect", "row"} & set(self.dims):
            levels = [
                name
                for name, coordinate in self.coords.items()
                if coordinate.dims == (dimension,) and name != dimension
            ]
            array = array.drop_vars(dimension).set_index({dimension: levels})
        return array

    def sel(self, indexers: Any = None, *args: Any, **keywords: Any) -> Any:
        wanted = {**(indexers or {}), **keywords}
        names_a_level = any(name in self.coords and name not in self.dims for name in wanted)
        has_tuple = any(isinstance(label, tuple) for label in wanted.values())
        array: Any = self._multi_indexed() if names_a_level or has_tuple else super()
        return array.sel(indexers, *args, **keywords)

    def unstack(self, *args: Any, **keywords: Any) -> Any:
        return self._multi_indexed().unstack(*args, **keywords)


def with_labels(values: Array, index: pd.Index) -> xr.DataArray:
    """An array of chains x draws x the entries of `index`."""
    coords: dict[Any, Any] = {
        "chain": np.arange(values.shape[0]),
        "draw": np.arange(values.shape[1]),
    }
    if not isinstance(index, pd.MultiIndex):
        is_usable = isinstance(index.name, str) and index.name not in _RESERVED
        dimension = index.name if is_usable else "row"
        coords[dimension] = index.rename(dimension)
        return xr.DataArray(values, coords, ("chain", "draw", dimension), name="estimate")
    dimension = "effect" if index.names[0] == "which" else "row"
    coords[dimension] = [":".join(map(str, key)) for key in index]
    for position, level in enumerate(index.names):
        name = level or f"level_{position}"
        if name in _RESERVED:
            name += "_"
        coords[name] = (dimension, index.get_level_values(position).to_numpy())
    return _WithLevels(values, coords, ("chain", "draw", dimension), name="estimate")
