"""The columns that multiply a predictor's coordinates."""

import numpy as np

from bayestobit.families.parameters import Predictor
from bayestobit.maths.jets import Array


def orthonormal(predictor: Predictor, rows: Array) -> Array:
    """Some rows of the design in its basis; for a constant, a column of ones."""
    if predictor.basis and predictor.design:
        return predictor.basis(predictor.design.matrix, rows)
    return np.ones((len(rows), 1))
