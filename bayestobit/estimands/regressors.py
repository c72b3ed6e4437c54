"""The sampling variance of the rows that an average is taken over."""

from dataclasses import replace

import numpy as np

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.uncertainty import Delta, Regressors, Uncertainty

_MOST_COLUMNS = 1000  # more clusters share columns, with random signs


def with_sampled_regressors(uncertainty: Uncertainty, design: SamplingDesign) -> Uncertainty:
    """The same parameters, each vector of which also meets another sample of the rows."""
    rng = np.random.default_rng(0)
    weights = design.sample.weights
    if design.codes is None:
        # A row of frequency w is w independent rows, whose sum varies as the root of w.
        codes = np.arange(len(weights))
        factors = weights**-0.5
    else:
        codes = design.codes
        factors = np.ones(len(codes))
    clusters = codes.max() + 1
    if clusters > _MOST_COLUMNS:
        factors = factors * rng.choice([-1, 1], clusters)[codes]
        codes = rng.permutation(clusters)[codes] % _MOST_COLUMNS
    mixing = np.eye(codes.max() + 1)
    if design.codes is not None and clusters <= _MOST_COLUMNS:
        mixing = design.deviations(mixing)
    added = len(mixing)
    if isinstance(uncertainty, Delta):
        uncertainty = uncertainty.with_columns(added)
        width = uncertainty.root.shape[1]
        moves = uncertainty.along(np.eye(added, width, k=width - added))
    else:
        moves = rng.standard_normal((added, len(uncertainty.theta)))
    return replace(uncertainty, regressors=Regressors(codes, factors, mixing.T @ moves))
