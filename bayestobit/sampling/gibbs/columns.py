"""An equation's fixed columns, in the coordinates in which the Gibbs sampler moves."""

import numpy as np
from scipy import linalg

from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior


class FixedColumns:
    """Coefficients are *covered*, by a prior with local scales, or else *free*.

    The free ones are whitened. The covered ones stay as they are, but the free ones follow them as
    a regression would, so that the two sets hardly depend on each other.

    Attributes:
        free: Their columns (rows x coefficients).
        covered: The same.
        to_theta: From the free and then the covered coordinates to the equation's coefficients.
        loads: The free coefficients' normal priors, as `coordinates @ loads - targets` being
            standard normal. A flat prior has a column of zeros.
    """

    def __init__(self, prior: JointPrior, covered: Array, rows: Array, sigma: float):
        layout = prior.layout
        at = layout.slices["location"]
        free = np.setdiff1d(np.arange(at.stop), covered)
        # Priors are independent with the intercept at the means.
        from_subjects = np.linalg.inv(prior.subjects[at, at])
        to_points = linalg.solve_triangular(layout.to_theta[at, at], from_subjects)
        columns = layout.predictors["location"].orthonormal(rows) @ to_points
        laws = [prior.choices[position].prior for position in free]
        means, sds = np.reshape([law.arguments if law else (0, np.inf) for law in laws], (-1, 2)).T
        # The prior, as further rows, makes this regression unique however few the rows are.
        basis, triangle = np.linalg.qr(np.vstack([columns[:, free] / sigma, np.diag(1 / sds)]))
        whiten = np.linalg.inv(triangle)
        regression = whiten @ basis[: len(rows)].T @ columns[:, covered] / sigma
        to_subjects = np.zeros((at.stop, at.stop))
        to_subjects[free] = np.hstack([whiten, -regression])
        to_subjects[covered, len(free) :] = np.eye(len(covered))
        moved = columns @ to_subjects
        self.free = np.ascontiguousarray(moved[:, : len(free)])
        self.covered = np.ascontiguousarray(moved[:, len(free) :])
        self.to_theta = from_subjects @ to_subjects
        self.loads = np.ascontiguousarray(to_subjects[free].T / sds)
        self.targets = means / sds
