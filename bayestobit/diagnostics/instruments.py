"""The strength of the instruments, and the tests of exogeneity and overidentification."""

import numpy as np
import pandas as pd
from scipy import linalg, special

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.diagnostics.outcome_of_test import f_test
from bayestobit.diagnostics.wald import wald_test
from bayestobit.estimation.mle import PointFit
from bayestobit.families.family import Family
from bayestobit.families.instrument_strength import WEAK, excluded_columns, strengths
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import inverse_root


def _overidentification(family: Family, design: SamplingDesign, point: Array) -> tuple[float, int]:
    """The robust score test of adding the spare instruments to the outcome's equation."""
    layout, sample, excluded = family.layout, family.sample, excluded_columns(family.sample)
    slopes = np.array([layout.theta(point)[layout.slices[key]][excluded] for key in sample.stages])
    instruments = layout.designs[sample.stages[0]].matrix[:, excluded]
    sd = instruments.std(axis=0)
    spare = instruments / sd @ linalg.null_space(slopes * sd)
    if not spare.size or family.likelihood.units is not None:
        return np.nan, spare.shape[1]
    rows = layout.predictors["location"].orthonormal(np.arange(len(sample)))

    def scores(at: Array) -> tuple[Array, Array]:
        own = family.likelihood.scores(at)
        return own, spare * (
            (own[:, layout.slices["location"]] * rows).sum(axis=1) / (rows**2).sum(axis=1)
        )[:, None]

    (own, added), root = scores(point), inverse_root(-family.likelihood.derivatives(point)[2])
    follows = (
        np.array([sample.weights @ (scores(point + 1e-3 * axis)[1] - added) for axis in root.T])
        / 1e-3
    )
    spread = design.sandwich_root(added + own @ root @ follows, sample.weights)
    return float(np.sum(np.linalg.solve(spread, sample.weights @ added) ** 2)), spare.shape[1]


def first_stage_table(family: Family, design: SamplingDesign, fit: PointFit) -> pd.DataFrame:
    layout, sample, degrees = family.layout, family.sample, design.degrees()
    (found, df), rows = strengths(design), {}
    for key, value in zip(sample.stages, found, strict=True):
        p = special.fdtrc(df, min(degrees - df + 1, 1e15), value)
        reading = "weak" if value < WEAK else "strong"
        rows[f"strength[{sample.outcome_name(key)}]"] = (value, df, p, reading)

    def row(value: float, df: int, p: float, fault: str) -> tuple[float, int, float, str]:
        reading = "cannot be tested" if np.isnan(p) else fault if p < 0.05 else "not rejected"
        return value, df, p, reading

    rhos = [layout.slices[f"rho[{sample.outcome_name(key)}]"].start for key in sample.stages]
    value = p = np.nan
    if not fit.no_error[rhos].any():
        test = wald_test(family, fit, design, "of exogeneity", lambda delta: delta.theta.T[rhos])
        value, p = test.statistic, test.p_value
    rows["exogeneity"] = row(value, len(rhos), p, "the regressors are endogenous")
    point = layout.points(fit.uncertainty.estimate)[: layout.size]
    value, df = _overidentification(family, design, point)
    p = f_test("", value, df, degrees, is_design=True).p_value if df else np.nan
    rows["overidentification"] = row(value, df, p, "some instrument is invalid")
    columns = ["statistic", "df", "p", "reading"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("test")
