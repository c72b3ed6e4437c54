"""Which basis a call of `s()` asks for, and the transform that evaluates it."""

from typing import Any

import numpy as np

from bayestobit.formula.frequencies import FREQUENCIES, State
from bayestobit.formula.smooths.basis import Basis, PenalisedColumns
from bayestobit.formula.smooths.cubic import NaturalCubic
from bayestobit.formula.smooths.cyclic import Cyclic
from bayestobit.formula.smooths.thin_plate import ThinPlate
from bayestobit.numerics.autodiff import Array

# By the number of variables, and the names of the options other than k and by, sorted.
BASES: dict[tuple[int, tuple[str, ...]], type[Basis]] = {
    (1, ()): NaturalCubic,
    (1, ("period",)): Cyclic,
    (2, ()): ThinPlate,
}


def smooth_columns(
    x: Any, k: int | None = None, *, y: Any = None, _state: State, **options: float
) -> Array:
    """The penalised columns of `s()`. The first call learns the basis from its rows."""
    points = _points([x] if y is None else [x, y])
    if "columns" not in _state:
        basis_type = BASES[points.shape[1], tuple(sorted(options))]
        counts = _state.pop(FREQUENCIES, np.ones(len(points)))
        finite = np.isfinite(points).all(axis=1)
        distinct = np.unique(points[finite], axis=0)
        basis = basis_type(distinct, basis_type.default_k if k is None else k, **options)
        _state["columns"] = PenalisedColumns(basis, points[finite], counts[finite])
    return _state["columns"].at(points)


def _points(variables: list[Any]) -> Array:
    """The variables side by side. A curve, but no surface, takes a category of numbers."""
    advice = "s() takes numbers, not a category. For a curve in each level, write s(x, by=f)"
    has_category = any(getattr(values, "dtype", None) == "category" for values in variables)
    if has_category and len(variables) > 1:
        raise ValueError(advice)
    try:
        return np.column_stack([np.asarray(values, dtype=float) for values in variables])
    except ValueError:
        raise ValueError(advice) from None
