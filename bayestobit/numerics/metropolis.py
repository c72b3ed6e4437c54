"""The Metropolis-Hastings decision."""

import numpy as np

from bayestobit.numerics.autodiff import Array


def accepts(log_ratio: Array, rng: np.random.Generator) -> Array:
    """Which proposals are accepted. One whose ratio is NaN is not."""
    return log_ratio > -rng.exponential(size=np.shape(log_ratio))
