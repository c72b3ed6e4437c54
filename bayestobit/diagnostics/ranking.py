"""Fits ranked by LOO, on one scale of the outcome and with the same units left out."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.data.observed import Observed
from bayestobit.data.units import LeftSide
from bayestobit.diagnostics.loo import usual_unit
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array


def _in_data_units(family: Family) -> tuple[Observed, Array]:
    """What was observed before the left side's transform, and each row's log Jacobian."""
    observed, sample, logarithm = family.observed, family.sample, family.logarithm
    side, ends = getattr(sample.formulas.get("formula"), "outcome", None), np.array(observed.ends)
    slopes, is_finite = np.ones(len(sample)), np.isfinite(ends)
    is_plain = bool(side) and sample.is_plain_column("formula")
    if logarithm:
        undone = logarithm.undone(ends)
        slopes = 1 / (logarithm.rate * (undone[0] + logarithm.offset + ~observed.exact))
    elif side and len(side.variables) == 1 and not (observed.is_binary or is_plain):
        left = LeftSide(sample, np.arange(len(sample)))
        slopes, undone = (
            left.slopes,
            np.array(
                [left.inverse(np.where(np.isfinite(end), end, left(left.recorded))) for end in ends]
            ),
        )
    else:
        return observed, 0 * slopes
    low, high = np.sort(
        np.where(is_finite, undone, ends * np.sign(np.nan_to_num(slopes, nan=1))), axis=0
    )
    return replace(observed, brackets=(low, high)), np.log(
        np.abs(np.where(observed.exact, slopes, 1))
    )


def log_jacobians(family: Family) -> Array:
    """What puts each row's log-likelihood on the scale of the outcome before its transform."""
    return _in_data_units(family)[1]


def on_one_scale(families: Mapping[str, Family]) -> list[Array]:
    """Each one's log Jacobians, or zeros if they share their left side. They must share rows."""
    (first, one), *others = families.items()
    if not any(one.differs_from(other) for _, other in others):
        return [np.zeros(len(one.sample))] * len(families)
    found = [_in_data_units(family) for family in families.values()]
    ours = found[0][0]
    for (name, other), (theirs, _) in zip(others, found[1:], strict=True):
        if len(one.sample) == len(other.sample) and np.allclose(
            ours.ends, theirs.ends, 1e-6, 1e-12, equal_nan=True
        ):
            theirs = replace(theirs, brackets=ours.ends)
        if aspect := ours.differs_from(theirs, one.sample.weights, other.sample.weights):
            raise ValueError(
                f"{first!r} and {name!r} cannot be ranked by LOO: they have different {aspect}."
            )
    return [jacobian for _, jacobian in found]


def criteria(results: Mapping[str, Any]) -> pd.DataFrame:
    """The `loglik`, `aic` and `bic` of those results that maximise a likelihood, on one scale.

    `attrs["is_rescaled"]` says whether that took the Jacobians of their left sides.
    """
    fits = {k: r for k, r in results.items() if hasattr(r, "fit") and not np.isnan(r.fit.loglik)}
    rows = [(fit.loglik, fit.aic, fit.bic) for fit in fits.values()]
    table = pd.DataFrame(rows, list(fits), ["loglik", "aic", "bic"], dtype=float)
    families = [fit.family for fit in fits.values()]
    shifts = np.zeros(len(fits))
    if len({family.outcome_name for family in families}) > 1:
        shifts = np.array([family.sample.weights @ log_jacobians(family) for family in families])
    table += np.outer(shifts, [1, -2, -2])
    table.attrs["is_rescaled"] = bool(shifts.any())
    return table


def _shared_unit(families: Sequence[Family], leave_out: str | None) -> tuple[str, Array | None]:
    """By default the levels of a factor, if that is what every grouped model would leave out."""
    usual = {usual_unit(family) for family in families if family.groupings}
    unit = leave_out or (usual.pop() if len(usual) == 1 else "row")
    if unit == "row":
        return unit, None
    known = [f.codes for family in families for f in family.groupings if f.name == unit]
    first, *others = known or [families[0].sample.labels(unit).cat.codes.to_numpy(np.intp)]
    if not all(np.array_equal(first, codes) for codes in others):
        raise ValueError(
            f"The fits cannot be ranked by LOO: they have different levels of {unit!r}."
        )
    return unit, first


def rank(
    fits: Mapping[str, tuple[Family, Callable[[str, Array | None], Any]]], leave_out: str | None
) -> pd.DataFrame:
    """ArviZ's comparison of fits, each given as its family and its LOO for a unit and its codes."""
    from arviz_stats import compare

    if len(fits) < 2:
        raise ValueError("Ranking by LOO needs at least two posteriors.")
    families = {name: family for name, (family, _) in fits.items()}
    jacobians, results = on_one_scale(families), {}
    unit, codes = _shared_unit(list(families.values()), leave_out)
    for (name, (family, method)), jacobian in zip(fits.items(), jacobians, strict=True):
        result, weights = copy.copy(method(unit, codes)), family.sample.weights
        added = (
            np.repeat(jacobian, weights.astype(int))
            if codes is None
            else np.bincount(codes, weights * jacobian)
        )
        result.elpd_i = result.elpd_i + added
        result.elpd, result.se = (
            float(result.elpd_i.sum()),
            float(np.sqrt(len(added) * result.elpd_i.var(ddof=1))),
        )
        results[name] = result
    with np.errstate(all="ignore"):
        return compare(results, round_to="none")
