"""Whether one model is a special case of another, on the same data."""

import numpy as np

from bayestobit.blocks.predictors import Predictor
from bayestobit.families.family import Family
from bayestobit.families.hurdle import HurdleFamily
from bayestobit.families.single import TobitFamily
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import triangle

_OUTSIDE = 1e-6  # the share of a column that may lie outside a span, by rounding


def outside_span(columns: Array, span: Array) -> Array:
    """Which `columns` are no combination of the independent columns of `span`."""
    width = span.shape[1]
    r = triangle(
        lambda rows: np.hstack([span[rows], columns[rows]]), len(span), width + columns.shape[1]
    )[:, width:]
    return np.linalg.norm(r[width:], axis=0) > _OUTSIDE * np.linalg.norm(r, axis=0)


def _not_nested(reason: str) -> ValueError:
    return ValueError(f"The models are not nested: {reason}. Compare them by aic or bic instead.")


def _require_within(small: Predictor, large: Predictor, count: int) -> None:
    outside = outside_span(small.orthonormal(np.arange(count)), large.orthonormal(np.arange(count)))
    if outside.any():
        name = small.names[outside.argmax()]
        raise _not_nested(f"the other model's {large.key} equation has no counterpart of {name}")


def _fixed_part(family: Family) -> dict[str, Predictor]:
    """All predictors but the blocks' hyperparameters."""
    random = family.blocks.hyperparameters
    return {key: p for key, p in family.layout.predictors.items() if p not in random}


def boundary_count(small: Family, large: Family) -> int:
    """How many restrictions that make `large` into `small` are at the edge of a range."""
    inner, outer, count = _fixed_part(small), _fixed_part(large), len(small.sample)
    if not np.array_equal(small.row_limits, large.row_limits):
        raise _not_nested("they have different limits")
    if isinstance(small, TobitFamily) and isinstance(large, HurdleFamily):
        plain = small.latent.errors == "normal" and "scale" not in small.layout.designs
        if not (plain and large.amount.is_truncated and len(inner) == len(small.layout.predictors)):
            raise _not_nested(
                'a Hurdle holds a Tobit only with amount="truncated", normal errors and no scale='
            )
        for key in ("location", "participation"):
            _require_within(inner["location"], outer[key], count)
        limit = small.row_limits[0][:, None]
        if outside_span(limit, outer["participation"].orthonormal(np.arange(count))).any():
            raise _not_nested("the participation equation needs the limit among its terms")
        return _bounded_count(large)
    kinds = [[type(response) for response in f.responses.values()] for f in (small, large)]
    errors = [f.latent.errors if f.latent else "normal" for f in (small, large)]
    same_errors = errors[0] == errors[1] or errors == ["normal", "t"]
    if kinds[0] != kinds[1] or not same_errors or not set(inner) <= set(outer):
        raise _not_nested(f"'{small.title}' is no special case of '{large.title}'")
    for block in small.blocks:
        if reason := block.lacking_in(large.blocks):
            raise _not_nested(reason)
    for key, design in small.layout.designs.items():
        gap = np.zeros(count) + design.shift - getattr(outer[key].design, "shift", 0.0)
        if gap.any() and outside_span(gap[:, None], outer[key].orthonormal(np.arange(count))).any():
            raise _not_nested("their offsets differ by more than the other model's terms")
    for key, predictor in inner.items():
        _require_within(predictor, outer[key], count)
    return _bounded_count(large) - _bounded_count(small)


def _bounded_count(family: Family) -> int:
    return sum(p.role in ("sigma_group", "nu") for p, _ in family.layout)
