"""Whether the instruments are enough, and how strong."""

import numpy as np
from scipy import linalg

from bayestobit.data.sample import Sample
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.formula.instruments import offset_terms
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array

WEAK = 10  # Staiger and Stock's (1997) rule for F


def excluded_columns(sample: Sample) -> Array:
    """The positions, in the first stages, of the columns that the outcome's equation lacks."""
    main, stage = sample.design("formula"), sample.design(sample.stages[0])
    controls = {main.formula.shown(term) for term in main.formula.terms}
    controls |= {text for _, text in offset_terms(main.formula)}
    instruments = [t for t in stage.columns if t.degree and stage.formula.shown(t) not in controls]
    return np.array(stage.columns_of(instruments), dtype=int)


def orthonormal_columns(sample: Sample) -> tuple[Array, Array]:
    """The controls, and what the instruments add to them. Rows are times their weight's root."""
    excluded = excluded_columns(sample)
    matrix = sample.design(sample.stages[0]).matrix * np.sqrt(sample.weights)[:, None]
    whole = np.linalg.qr(np.hstack([np.delete(matrix, excluded, axis=1), matrix[:, excluded]]))[0]
    controls, instruments = np.hsplit(whole, [matrix.shape[1] - len(excluded)])
    return controls, instruments


def strengths(design: SamplingDesign) -> tuple[Array, int]:
    """Each regressor's F given the others, and its degrees of freedom.

    It is Sanderson and Windmeijer's (2016), with the sandwich's covariance if the `design` has one.
    """
    sample = design.sample
    root, excluded = np.sqrt(sample.weights)[:, None], excluded_columns(sample)
    count = len(sample.stages)
    if len(excluded) < count:
        raise ValueError(
            f"There are {count} endogenous regressor(s), but {len(excluded)} instrument(s) that "
            "the formula lacks. Each needs one of its own."
        )
    controls, instruments = orthonormal_columns(sample)
    whole = np.hstack([controls, instruments])
    values = np.column_stack([sample.outcome(key) for key in sample.stages]) * root
    explained = instruments.T @ values
    residuals = values - whole @ (whole.T @ values)
    df, statistics = len(excluded) - count + 1, []
    for j in range(count):
        slopes = np.linalg.lstsq(np.delete(explained, j, axis=1), explained[:, j])[0]
        mix = np.insert(-slopes, j, 1)
        signal, noise = explained @ mix, residuals @ mix
        if design.cov == "observed":
            variance = noise @ noise / (sample.weights.sum() - whole.shape[1])
            statistics.append(signal @ signal / variance)
            continue
        spread = design.sandwich_root(instruments * noise[:, None] / root**2, sample.weights)
        # A covariance from few clusters inflates the statistic, as in Hotelling's test.
        deflation = max(1 - (len(excluded) - 1) / design.degrees(), 0)
        statistics.append(np.sum(linalg.lstsq(spread, signal)[0] ** 2) * deflation)
    return np.array(statistics) / df, df


def warn_if_weak(design: SamplingDesign, notes: list[str]) -> None:
    sample, under = design.sample, "" if design.cov == "observed" else f", {design}"
    for key, strength in zip(sample.stages, strengths(design)[0], strict=True):
        if strength < WEAK:
            message = (
                f"The instruments of {sample.outcome_name(key)} are weak (F = {strength:.2g}"
                f"{under}). Intervals from mle() then mislead, and the posterior has long tails "
                "that depend on the prior."
            )
            if message not in sample.notes:
                notify(notes, IdentificationWarning, message)
