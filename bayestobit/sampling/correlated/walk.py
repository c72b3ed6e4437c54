"""Proposals for a few constants, learnt from the chains' own warm-up (Haario and others, 2001)."""

import numpy as np

from bayestobit.numerics.autodiff import Array

_FIRST_STRIDE = 0.3  # on link scales
_AIMED_RATE = 0.3  # of the random walk's acceptance
_REFIT_EVERY = 10  # steps
_DF = 5.0  # of independent proposals, since the logarithm of a small SD has a long tail


class Walk:
    """Values are in rows, one for each chain."""

    def __init__(self, starts: Array):
        self._centre = starts.mean(axis=0)
        self._root = _FIRST_STRIDE * np.eye(starts.shape[1])
        self._stride = 1.0
        self._visited: list[Array] = []

    def random_step(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """New values, and the log of the Hastings ratio."""
        steps = self._stride * rng.standard_normal(values.shape) @ self._root.T
        return values + steps, np.zeros(len(values))

    def independent(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        new = rng.standard_normal(values.shape) / np.sqrt(
            rng.chisquare(_DF, (len(values), 1)) / _DF
        )
        old = np.linalg.solve(self._root, (values - self._centre).T).T
        log_ratio = np.log((_DF + np.vecdot(new, new)) / (_DF + np.vecdot(old, old)))
        return self._centre + new @ self._root.T, log_ratio * (_DF + values.shape[1]) / 2

    def learn(self, values: Array, rate: float) -> None:
        """From a step whose random walk was accepted at this `rate`."""
        self._visited.append(values)
        self._stride *= np.exp((rate - _AIMED_RATE) / max(len(self._visited) / 40, 1))
        if len(self._visited) % _REFIT_EVERY == 0:
            recent = np.vstack(self._visited[len(self._visited) // 2 :])
            self._centre = recent.mean(axis=0)
            covariance = np.atleast_2d(np.cov(recent.T)) + 1e-3 * self._root @ self._root.T
            root = np.linalg.cholesky(covariance)
            self._stride = min(self._stride * np.trace(self._root) / np.trace(root), 2.0)
            self._root = root
