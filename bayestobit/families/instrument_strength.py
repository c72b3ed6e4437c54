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
    main = sample.design("formula")
    stage = sample.design(sample.stages[0])
    controls = {main.formula.shown(term) for term in main.formula.terms}
    controls |= {text for _, text in offset_terms(main.formula)}
    instruments = [
        term for term in stage.columns if term.degree and stage.formula.shown(term) not in controls
    ]
    return np.array(stage.columns_of(instruments), dtype=int)


def orthonormal_columns(sample: Sample) -> tuple[Array, Array]:
    """The controls, and what the instruments add to them. Rows are times their weight's root."""
    excluded = excluded_columns(sample)
    matrix = sample.design(sample.stages[0]).matrix * np.sqrt(sample.weights)[:, None]
    controls_first = np.hstack([np.delete(matrix, excluded, axis=1), matrix[:, excluded]])
    orthonormal, _ = np.linalg.qr(controls_first)
    controls, instruments = np.hsplit(orthonormal, [matrix.shape[1] - len(excluded)])
    return controls, instruments


def strengths(design: SamplingDesign) -> tuple[Array, int]:
    """Each regressor's F given the others, and its degrees of freedom.

    It is Sanderson and Windmeijer's (2016), with the sandwich's covariance if the `design` has one.
    """
    sample = design.sample
    regressor_count = len(sample.stages)
    instrument_count = len(excluded_columns(sample))
    if instrument_count < regressor_count:
        raise ValueError(
            f"There are {regressor_count} endogenous regressor(s), but {instrument_count} "
            "instrument(s) that the formula lacks. Each needs one of its own."
        )
    controls, instruments = orthonormal_columns(sample)
    exogenous = np.hstack([controls, instruments])
    root_weights = np.sqrt(sample.weights)[:, None]
    regressors = np.column_stack([sample.outcome(key) for key in sample.stages]) * root_weights
    explained = instruments.T @ regressors
    residuals = regressors - exogenous @ (exogenous.T @ regressors)

    statistics = []
    for j in range(regressor_count):
        # Regressor j, less its two-stage least-squares fit on the others
        slopes = np.linalg.lstsq(np.delete(explained, j, axis=1), explained[:, j])[0]
        combination = np.insert(-slopes, j, 1)
        signal = explained @ combination
        noise = residuals @ combination
        if design.cov == "observed":
            variance = noise @ noise / (sample.weights.sum() - exogenous.shape[1])
            statistics.append(signal @ signal / variance)
        else:
            scores = instruments * noise[:, None] / root_weights**2
            statistics.append(_sandwich_wald(design, signal, scores))
    df = instrument_count - regressor_count + 1
    return np.array(statistics) / df, df


def _sandwich_wald(design: SamplingDesign, estimates: Array, scores: Array) -> float:
    root = design.sandwich_root(scores, design.sample.weights)
    # A covariance from few clusters inflates the statistic, as in Hotelling's test.
    deflation = max(1 - (len(estimates) - 1) / design.degrees(), 0)
    return np.sum(linalg.lstsq(root, estimates)[0] ** 2) * deflation


def warn_if_weak(design: SamplingDesign, notes: list[str]) -> None:
    sample = design.sample
    covariance = "" if design.cov == "observed" else f", {design}"
    statistics, _ = strengths(design)
    for key, statistic in zip(sample.stages, statistics, strict=True):
        if statistic < WEAK:
            message = (
                f"The instruments of {sample.outcome_name(key)} are weak "
                f"(F = {statistic:.2g}{covariance}). Intervals from mle() then mislead, and the "
                "posterior has long tails that depend on the prior."
            )
            if message not in sample.notes:
                notify(notes, IdentificationWarning, message)
