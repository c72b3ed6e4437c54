"""Whether one model is a special case of another, on the same data."""

from collections.abc import Sequence

import numpy as np

from bayestobit.blocks.errors.identified import depend_on_position
from bayestobit.blocks.predictors import Predictor
from bayestobit.families.description import model_title
from bayestobit.families.family import Family
from bayestobit.families.hurdle import HurdleFamily
from bayestobit.families.single import TobitFamily
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import triangle

_OUTSIDE = 1e-6  # the share of a column that may lie outside a span, by rounding


def outside_span(columns: Array, span: Array) -> Array:
    """Which `columns` are no combination of the independent columns of `span`."""
    width = span.shape[1]
    total_width = width + columns.shape[1]
    r = triangle(lambda rows: np.hstack([span[rows], columns[rows]]), len(span), total_width)
    unexplained = np.linalg.norm(r[width:, width:], axis=0)
    return unexplained > _OUTSIDE * np.linalg.norm(r[:, width:], axis=0)


def _not_nested(reason: str) -> ValueError:
    return ValueError(f"The models are not nested: {reason}. Compare them by aic or bic instead.")


def _rows_of_both(small: Predictor, large: Predictor, row_count: int) -> Array:
    """All, but for those that both equations lack."""
    rows = np.arange(row_count)
    first, second = (p.design.complete if p.design else None for p in (small, large))
    if first is None or second is None:
        return rows
    return rows[first | second]


def _is_in_span(column: Array, predictor: Predictor, rows: Array | None = None) -> bool:
    if rows is None:
        rows = np.arange(len(column))
    return not outside_span(column[rows, None], predictor.orthonormal(rows)).any()


def _require_within(small: Predictor, large: Predictor, row_count: int) -> None:
    rows = _rows_of_both(small, large, row_count)
    outside = outside_span(small.orthonormal(rows), large.orthonormal(rows))
    if outside.any():
        name = small.names[outside.argmax()]
        raise _not_nested(f"the other model's {large.key} equation has no counterpart of {name}")


def _fixed_part(family: Family, absorbed: Sequence[Predictor] = ()) -> dict[str, Predictor]:
    """All predictors but the blocks' hyperparameters, and those that are `absorbed`."""
    hyperparameters = [*family.blocks.hyperparameters, *absorbed]
    return {key: p for key, p in family.layout.predictors.items() if p not in hyperparameters}


def boundary_count(small: Family, large: Family) -> int:
    """How many restrictions that make `large` into `small` are at the edge of a range.

    It refuses models that are not nested.
    """
    if not np.array_equal(small.row_limits, large.row_limits):
        raise _not_nested("they have different limits")
    if isinstance(small, TobitFamily) and isinstance(large, HurdleFamily):
        _require_tobit_in_hurdle(small, large)
        return _bounded_count(large)
    absorbed = _absorbed(small, large)
    _require_same_kind(small, large, absorbed)
    for block in small.blocks:
        reason = block.hyperparameters[0] not in absorbed and block.lacking_in(large.blocks)
        if reason:
            raise _not_nested(reason)
    _require_nested_equations(small, large, absorbed)
    return _bounded_count(large) - _bounded_count(small, absorbed)


def _absorbed(small: Family, large: Family) -> list[Predictor]:
    """The parameters of `small` that only restrict an unstructured covariance of `large`."""
    narrow = small.dependence
    wide = large.dependence
    if narrow and not (wide and np.array_equal(narrow.entries.units, wide.entries.units)):
        raise _not_nested(f"the other model lacks {narrow.covariance.words.spelling}")
    if not wide:
        return []
    if narrow and narrow.covariance.is_markov == wide.covariance.is_markov:
        if not np.array_equal(narrow.entries.positions, wide.entries.positions):
            raise _not_nested(f"the other model lacks {narrow.covariance.words.spelling}")
        return []
    return [] if wide.covariance.is_markov else _within_unstructured(small, large)


def _within_unstructured(small: Family, large: Family) -> list[Predictor]:
    """Those that give every unit of `large` the same covariance over its positions."""
    narrow = small.dependence
    wide = large.dependence
    assert wide
    scale = small.layout.predictors.get("scale")
    absorbed = []
    if scale and (not scale.design or depend_on_position(scale.design.matrix, wide.entries).all()):
        absorbed.append(scale)
    if narrow and depend_on_position(narrow.entries.positions[:, None], wide.entries).all():
        absorbed += narrow.covariance.predictors
    for grouping, block in small.blocks.by_grouping.items():
        is_of_units = large.error_units and grouping.makes_same_groups(large.error_units)
        # Without a scale, slopes would give the visits different variances.
        is_possible = set(block.keys) == {"location"} and (scale or not block.has_slopes)
        if is_of_units and is_possible and depend_on_position(block.columns(), wide.entries).all():
            absorbed += block.hyperparameters
    return absorbed


def _require_tobit_in_hurdle(tobit: TobitFamily, hurdle: HurdleFamily) -> None:
    is_plain = (
        tobit.latent.errors == "normal"
        and "scale" not in tobit.layout.designs
        and not (tobit.blocks.hyperparameters or tobit.dependence)
    )
    if not (is_plain and hurdle.amount.is_truncated):
        raise _not_nested(
            'a Hurdle holds a Tobit only with amount="truncated", normal errors and no scale='
        )
    equations = hurdle.layout.predictors
    for key in ("location", "participation"):
        _require_within(tobit.layout.predictors["location"], equations[key], len(tobit.sample))
    lower, _ = tobit.row_limits
    if not _is_in_span(lower, equations["participation"]):
        raise _not_nested("the participation equation needs the limit among its terms")


def _require_same_kind(small: Family, large: Family, absorbed: Sequence[Predictor]) -> None:
    def kinds(family: Family) -> list[type]:
        return [type(response) for response in family.responses.values()]

    errors = [family.latent.errors if family.latent else "normal" for family in (small, large)]
    has_nested_errors = errors[0] == errors[1] or errors == ["normal", "t"]
    has_counterparts = set(_fixed_part(small, absorbed)) <= set(_fixed_part(large))
    if not (kinds(small) == kinds(large) and has_nested_errors and has_counterparts):
        raise _not_nested(f"'{model_title(small)}' is no special case of '{model_title(large)}'")


def _require_nested_equations(small: Family, large: Family, absorbed: Sequence[Predictor]) -> None:
    counterparts = _fixed_part(large)
    row_count = len(small.sample)
    for key, design in small.layout.designs.items():
        if small.layout.predictors[key] in absorbed:
            continue
        other = counterparts[key]
        other_offset = other.design.shift if other.design else 0.0
        difference = np.zeros(row_count) + design.shift - other_offset
        rows = _rows_of_both(small.layout.predictors[key], other, row_count)
        if difference.any() and not _is_in_span(difference, other, rows):
            raise _not_nested("their offsets differ by more than the other model's terms")
    for key, predictor in _fixed_part(small, absorbed).items():
        _require_within(predictor, counterparts[key], row_count)


def _bounded_count(family: Family, absorbed: Sequence[Predictor] = ()) -> int:
    """The number of parameters whose absence lies at the edge of their range."""
    roles = ("sigma_group", "nu", "persistence")
    return len([p for p, _ in family.layout if p.role in roles and p not in absorbed])
