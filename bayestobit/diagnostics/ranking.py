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
    if family.members:
        return _all_in_data_units(family)
    observed = family.observed
    sample = family.sample
    logarithm = family.logarithm
    ends = np.array(observed.ends)
    is_finite = np.isfinite(ends)
    if logarithm:
        undone = logarithm.undone(ends)
        argument = np.where(observed.exact, undone[0] + logarithm.offset, 1)
        slopes = 1 / (logarithm.rate * argument)
    elif _has_transformed_column(family):
        left = LeftSide(sample, np.arange(len(sample)))
        slopes = left.slopes
        finite_ends = np.where(is_finite, ends, left(left.recorded))
        undone = np.array([left.inverse(end) for end in finite_ends])
    else:
        return observed, np.zeros(len(sample))
    # A falling transform swaps the ends of a bracket.
    directions = np.sign(np.nan_to_num(slopes, nan=1))
    low, high = np.sort(np.where(is_finite, undone, ends * directions), axis=0)
    log_jacobian = np.log(np.abs(np.where(observed.exact, slopes, 1)))
    return replace(observed, brackets=(low, high)), log_jacobian


def _all_in_data_units(family: Family) -> tuple[Observed, Array]:
    """The same for the outcomes of a joint model, whose Jacobians add up."""
    seen = family.observed.seen
    low, high = np.array(family.observed.ends)
    log_jacobian = np.zeros(len(seen))
    for j, member in enumerate(family.members.values()):
        observed, its_log_jacobian = _in_data_units(member)
        low[seen[:, j], j], high[seen[:, j], j] = observed.ends
        log_jacobian[seen[:, j]] += its_log_jacobian
    return replace(family.observed, brackets=(low, high)), log_jacobian


def _has_transformed_column(family: Family) -> bool:
    """Whether the left side is a function of one column, other than a condition."""
    side = getattr(family.sample.formulas.get("formula"), "outcome", None)
    if not side or len(side.variables) != 1:
        return False
    return not (family.observed.is_binary or family.sample.is_plain_column("formula"))


def log_jacobians(family: Family) -> Array:
    """What puts each row's log-likelihood on the scale of the outcome before its transform."""
    return _in_data_units(family)[1]


def on_one_scale(families: Mapping[str, Family]) -> list[Array]:
    """Each one's log Jacobians, or zeros if they share their left side. They must share rows."""
    first_name, *other_names = families
    first = families[first_name]
    if not any(first.differs_from(families[name]) for name in other_names):
        return [np.zeros(len(first.sample))] * len(families)
    in_data_units = {name: _in_data_units(family) for name, family in families.items()}
    reference, _ = in_data_units[first_name]
    for name in other_names:
        observed, _ = in_data_units[name]
        sample = families[name].sample
        if _agree_up_to_rounding(reference, observed):
            observed = replace(observed, brackets=reference.ends)
        aspect = reference.differs_from(observed, first.sample.weights, sample.weights)
        aspect = aspect or first.other_predictors(families[name])
        if aspect:
            raise ValueError(
                f"{first_name!r} and {name!r} cannot be ranked by LOO: "
                f"they have different {aspect}."
            )
    return [jacobian for _, jacobian in in_data_units.values()]


def _agree_up_to_rounding(first: Observed, second: Observed) -> bool:
    if len(first.value) != len(second.value):
        return False
    return np.allclose(first.ends, second.ends, rtol=1e-6, atol=1e-12, equal_nan=True)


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
    usual = {usual_unit(family) for family in families if family.clusterings}
    unit = leave_out or (usual.pop() if len(usual) == 1 else "row")
    if unit == "row":
        return unit, None
    codings = [g.codes for family in families for g in family.clusterings if g.name == unit]
    if not codings:
        codings = [families[0].sample.labels(unit).cat.codes.to_numpy(np.intp)]
    first, *others = codings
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
    jacobians = on_one_scale(families)
    unit, codes = _shared_unit(list(families.values()), leave_out)
    results = {}
    for name, jacobian in zip(fits, jacobians, strict=True):
        family, loo = fits[name]
        result = copy.copy(loo(unit, codes))
        weights = family.sample.weights
        if codes is None:
            by_unit = np.repeat(jacobian, weights.astype(int))
        else:
            by_unit = np.bincount(codes, weights * jacobian)
        result.elpd_i = result.elpd_i + by_unit
        result.elpd = float(result.elpd_i.sum())
        result.se = float(np.sqrt(len(by_unit) * result.elpd_i.var(ddof=1)))
        results[name] = result
    with np.errstate(all="ignore"):
        return compare(results, round_to="none")
