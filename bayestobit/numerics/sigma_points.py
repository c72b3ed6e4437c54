"""Sigma points: a few points that have the mean and covariance of many draws."""

import numpy as np

from bayestobit.numerics.autodiff import Array


class SigmaPoints:
    """Antithetic pairs of points, which match the first two moments of the draws.

    Attributes:
        points: Opposite pairs around the mean: first one side of each, then the other.
        whitened: The draws, in coordinates in which their covariance is the identity.
    """

    def __init__(self, draws: Array, pairs: int):
        mean = draws.mean(axis=0)
        count = len(draws)
        orthonormal, root = np.linalg.qr((draws - mean) / np.sqrt(count))
        self.whitened = orthonormal * np.sqrt(count)
        noise = np.random.default_rng(0).standard_normal((pairs, len(root)))
        self._steps = np.linalg.qr(noise)[0] * pairs**0.5  # their second moments are the identity
        self.points = mean + np.vstack([self._steps, -self._steps]) @ root

    def slopes(self, values: Array) -> Array:
        """The least-squares slopes, in whitened coordinates, of `values` (functions x points)."""
        ahead, behind = np.hsplit(values, 2)
        return (ahead - behind) @ self._steps / len(self.points)
