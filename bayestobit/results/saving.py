"""One netCDF file for a result: its draws or estimates, its model's arguments, and its data.

docs/pymc-and-files.md describes the formats.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import astuple
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestobit.data.weights import Frequencies, Survey
from bayestobit.formula.levels import is_category
from bayestobit.formula.parsing import Formula, parse
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.old_files.migrations import migrated
from bayestobit.priors.prior import Prior

FORMAT = 3
_GROUP = "bayestobit"


class State(NamedTuple):
    """What a result adds to its model."""

    description: dict[str, Any]
    arrays: dict[str, Array]
    idata: xr.DataTree
    columns: Mapping[str, pd.Series] = {}  # of the data, which its calls read and the model not


def _plain(value: Any) -> Any:
    if isinstance(value, Prior):
        return {
            "__prior__": value.name,
            "keywords": value.keywords | {"standardised": value.standardised},
        }
    if isinstance(value, Survey | Frequencies):
        return {"__weights__": astuple(value)}
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


def _revived(item: dict[str, Any]) -> Any:
    if columns := item.get("__weights__"):
        return Survey(*columns) if len(columns) > 1 else Frequencies(*columns)
    return Prior.named(item["__prior__"], item["keywords"]) if "__prior__" in item else item


def _digest(tree: xr.DataTree) -> str:
    digest = hashlib.sha256()
    for group in sorted({_GROUP, "posterior", "group_effects"} & set(tree.children)):
        for name, variable in sorted(tree[group].data_vars.items()):
            digest.update(
                str(name).encode("utf-8") + np.ascontiguousarray(variable.values).tobytes()
            )
    return digest.hexdigest()


def _fits_parquet(values: pd.Series) -> bool:
    try:
        pd.read_parquet(io.BytesIO(values.to_frame().to_parquet()))
    except (ValueError, TypeError, NotImplementedError, OverflowError):
        return False
    return not pd.api.types.infer_dtype(values).startswith(("mixed", "unknown"))


def _index_bytes(index: pd.Index) -> Array:
    levels = pd.DataFrame({str(i): index.get_level_values(i) for i in range(index.nlevels)})
    for name, values in levels.items():
        if is_category(values) and not _fits_parquet(values):  # as the intervals of pandas.cut
            levels[name] = values = values.astype(values.cat.categories.dtype)
        if not _fits_parquet(values):
            levels[name] = values.map(str).astype(object)
    return np.frombuffer(levels.to_parquet(), np.uint8)


def _require_readable(formula: Formula, columns: list[str], read_as: int) -> None:
    """The formula must mean the same among only the columns that the file holds."""
    try:
        again = parse(formula.text, columns, (), read_as)
        same = list(map(again.shown, again.terms)) == list(map(formula.shown, formula.terms))
    except ValueError:
        same = False
    if not same:
        raise ValueError(
            f"Cannot save: {formula.text!r} could not be loaded again. Write out its terms, with "
            "no term that is later removed, and refit."
        )


def write(path: str | os.PathLike[str], model: Any, state: State, notes: list[str]) -> None:
    """Write beside `path` and then rename, so that a failure leaves an old file whole."""
    sample, path = model.family.sample, Path(path)
    description, arrays, idata, further = state
    if code := [
        text
        for formula in (*sample.formulas.values(), *sample.ends)
        for text in formula.not_arithmetic
    ]:
        raise ValueError(
            f"Cannot save: {code[0]} could not be loaded again, since loading evaluates only "
            "arithmetic on columns and known transforms. Compute it as a column, and refit."
        )
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"Cannot save to {str(path)!r}: give a file name in a folder that exists.")
    for formula in sample.formulas.values():
        _require_readable(formula, list(sample.frame), sample.source.saved_format or FORMAT)
    columns = {}
    for i, (name, values) in enumerate(({**further} | dict(sample.frame.items())).items()):
        columns[name] = list(values.cat.categories) if is_category(values) else None
        arrays = arrays | {
            f"column_{i}": (values.cat.codes if is_category(values) else values).to_numpy()
        }
    description = description | {
        "model": type(model).__name__,
        "arguments": model.arguments,
        "columns": list(columns.items()),
        "index_names": [
            name if isinstance(name, str | Real | None) else str(name)
            for name in sample.index.names
        ],
        "default_priors": model.prior.defaults,
        "read_as": sample.source.saved_format or FORMAT,
        "data_notes": sample.notes,
        "notes": notes,
    }
    text = np.frombuffer(json.dumps(description, default=_plain).encode("utf-8"), np.uint8)
    arrays = arrays | {"description": text, "index": _index_bytes(sample.index)}
    tree = idata.copy()
    for node in tree.subtree:  # netCDF has no attributes that are None, dicts or booleans
        node.attrs = {
            key: value for key, value in node.attrs.items() if type(value) in (str, int, float)
        }
    tree[_GROUP] = xr.Dataset(
        {k: ([f"{k}_{i}" for i in range(v.ndim)], v) for k, v in arrays.items()}
    )
    tree.attrs = {"bayestobit_format": FORMAT, "sha256": _digest(tree)}
    # HDF5 can crash the process when a write fails, so it only ever writes to memory.
    _replace(path.resolve(), tree.to_netcdf(engine="h5netcdf"))


def _replace(path: Path, content: Any) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder) / "draft.nc"
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def read(path: str | os.PathLike[str]) -> tuple[pd.DataFrame, State]:
    name, content = str(path), Path(path).read_bytes()
    try:
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    except Exception:  # HDF5 has many ways to fail
        raise ValueError(
            f"{name!r} is damaged, or is not a netCDF file that save() wrote."
        ) from None
    version = tree.attrs.get("bayestobit_format")
    if not isinstance(version, int | np.integer):
        raise ValueError(f"{name!r} is a netCDF file, but not one that bayestobit's save() wrote.")
    if version > FORMAT:
        raise ValueError(f"{name!r} has format {version}, newer than {FORMAT}. Upgrade bayestobit.")
    if _GROUP not in tree.children or tree.attrs.get("sha256") != _digest(tree):
        raise ValueError(f"{name!r} is damaged, or was changed after saving: its checksum differs.")
    arrays = {str(key): variable.values for key, variable in tree[_GROUP].data_vars.items()}
    description = json.loads(arrays["description"].tobytes().decode("utf-8"), object_hook=_revived)
    description = migrated(description, int(version))
    columns = {}
    for i, (column, levels) in enumerate(description["columns"]):
        values = arrays[f"column_{i}"]
        columns[column] = (
            values
            if levels is None
            else pd.Categorical.from_codes(values, pd.Index(levels, dtype=object))
        )
    levels = pd.read_parquet(io.BytesIO(arrays["index"].tobytes()))
    index = levels.set_index(list(levels)).index.set_names(description["index_names"])
    groups = {key: node.to_dataset() for key, node in tree.children.items() if key != _GROUP}
    return pd.DataFrame(columns, index), State(description, arrays, xr.DataTree.from_dict(groups))
