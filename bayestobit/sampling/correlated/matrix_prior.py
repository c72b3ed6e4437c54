"""The prior of a covariance matrix, relative to flat log SDs and uniform correlation matrices."""

import numpy as np

from bayestobit.blocks.covariance import Covariance
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior


class MatrixPrior:
    def __init__(self, matrix: Covariance, prior: JointPrior):
        self._matrix = matrix
        self._prior = prior
        self._at = prior.layout.positions(matrix.predictors)
        choices = [prior.choices[i] for i in self._at]
        self._is_default = all(choice.prior and not choice.by_user for choice in choices)
        lognormals = [prior.defaults.priors[sd.names[0]].arguments for sd in matrix.sds]
        self._centres, self._widths = np.reshape(lognormals, (-1, 2)).T

    def log_ratio(self, covariances: Array) -> Array:
        """Of chains x size x size."""
        sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        log_sds = np.log(sds[:, self._matrix.free])
        if self._is_default:  # the same as below, in a tenth of the time
            return -(((log_sds - self._centres) / self._widths) ** 2).sum(axis=1) / 2
        first, second = np.array(self._matrix.pairs).T
        correlations = covariances[:, first, second] / sds[:, first] / sds[:, second]
        subjects = np.zeros((len(sds), self._prior.layout.size))
        subjects[:, self._at] = np.hstack([log_sds, np.arctanh(correlations)])
        among = np.isin(np.arange(subjects.shape[1]), self._at)
        log_slopes = np.log1p(-(correlations**2)).sum(axis=1)
        return self._prior.log_density_of_subjects(subjects, among) - log_slopes
