"""Whether one model is a special case of another, on the same data."""

import numpy as np

from bayestobit.families.base import Family
from bayestobit.families.censored import Bracketed, Censored
from bayestobit.families.hurdle import TwoPart
from bayestobit.families.panel import Panel
from bayestobit.families.parameters import Predictor
from bayestobit.maths.blocks import triangle
from bayestobit.maths.jets import Array

_OUTSIDE = 1e-6  # the share of a column that may lie outside a span, by rounding


def _seen(family: Family) -> Array:
    if isinstance(family.pooled, Bracketed):
        return np.array(family.brackets["location"][:2])
    return np.array(list(family.observed().values()))


def require_same_data(a: Family, b: Family) -> None:
    if len(a.sample) != len(b.sample):
        raise ValueError(
            f"The two fits use different rows ({len(a.sample):,} and {len(b.sample):,}). If "
            "missing values are the cause, drop those rows before building either model."
        )
    for name, first, second in (
        ("weights", a.sample.weights, b.sample.weights),
        ("limits", np.array(a.row_limits), np.array(b.row_limits)),
        ("outcomes", _seen(a), _seen(b)),
    ):
        if not np.array_equal(first, second, equal_nan=True):
            raise ValueError(
                f"The two fits have different {name}, so their likelihoods do not compare. "
                f"Build both models on the same rows, in the same order, with the same {name}."
            )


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


def boundary_count(small: Family, large: Family) -> int:
    """How many restrictions that make `large` into `small` are at the edge of a range."""
    inner, outer, count = small.layout.predictors, large.layout.predictors, len(small.sample)
    if isinstance(small, Censored) and isinstance(large, TwoPart):
        if large.lognormal or small.errors != "normal" or "scale" in small.layout.designs:
            raise _not_nested(
                'a Hurdle holds a Tobit only with amount="truncated", normal errors and no scale='
            )
        for key in ("location", "participation"):
            _require_within(inner["location"], outer[key], count)
        limit = small.row_limits[0][:, None]
        if outside_span(limit, outer["participation"].orthonormal(np.arange(count))).any():
            raise _not_nested("the participation equation needs the limit among its terms")
        return 0
    kinds = [(type(f.pooled), getattr(f, "lognormal", False)) for f in (small, large)]
    errors = [getattr(f.pooled, "errors", "normal") for f in (small, large)]
    same_errors = errors[0] == errors[1] or errors == ["normal", "t"]
    if kinds[0] != kinds[1] or not same_errors or not set(inner) <= set(outer):
        raise _not_nested(f"'{small.title}' is no special case of '{large.title}'")
    if isinstance(small, Panel) and isinstance(large, Panel):
        pairs = len(np.unique(small.codes * len(large.levels) + large.codes))
        if not pairs == len(small.levels) == len(large.levels):
            raise _not_nested(f"{small.group!r} and {large.group!r} make different groups")
    for key, predictor in inner.items():
        _require_within(predictor, outer[key], count)
    return sum(outer[key].role in ("sigma_group", "nu") for key in set(outer) - set(inner))
