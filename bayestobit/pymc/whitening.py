"""The transform under which PyMC's samplers move a predictor's parameters."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayestobit.numerics.autodiff import Array


def shaped_like(value: Any, vector: Any) -> Any:
    """The `vector`, or its one entry if `value` is a scalar."""
    return vector if pt.as_tensor(value).ndim else vector[0]


def _symmetric_root(root: Array) -> Array:
    """The root of the same covariance that keeps each coordinate close to one coefficient."""
    sd = np.linalg.norm(root, axis=1)[:, None]
    vectors, values, _ = np.linalg.svd(root / sd, full_matrices=False)
    return sd * (vectors * values @ vectors.T)


class Whitening(Transform):
    """Lets samplers move freely, in units of the posterior's spread. The prior is unchanged.

    Priors are independent in the subjects `to_subjects @ value`, which lie between `low` and
    `high`. Those with two bounds move as a logit, and those with one as a logarithm. Those that
    are `shrunk` move in units of their prior's SD, which is the variable's last input. The rest
    are whitened by the posterior's `centre` and the `root` of its covariance.
    """

    name = "whitened"

    def __init__(
        self, to_subjects: Array, low: Array, high: Array, centre: Array, root: Array, shrunk: Array
    ):
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        self.to_subjects = to_subjects
        self.has_shrunk = shrunk.any()

        is_free = ~(has_low | has_high | shrunk)
        self.centre = np.where(is_free, centre, 0.0)
        self.axes = np.eye(len(centre))
        self.axes[np.ix_(is_free, is_free)] = _symmetric_root(root[is_free])

        self.two_sided = np.flatnonzero(has_low & has_high)
        self.low, self.high = low[self.two_sided], high[self.two_sided]

        self.one_sided = np.flatnonzero(has_low ^ has_high)
        self.bound = np.where(has_low, low, high)[self.one_sided]
        self.inward = np.where(has_low, 1, -1)[self.one_sided]

    def forward(self, value: Any, *inputs: Any) -> Any:
        x = self.to_subjects @ pt.atleast_1d(value)
        if self.has_shrunk:
            x = x / inputs[-1]
        between = x[self.two_sided]
        x = between.set(pt.log(between - self.low) - pt.log(self.high - between))
        beyond = x[self.one_sided]
        x = beyond.set(pt.log(self.inward * (beyond - self.bound)))
        return shaped_like(value, np.linalg.inv(self.axes) @ (x - self.centre))

    def backward(self, value: Any, *inputs: Any) -> Any:
        x = self.centre + self.axes @ pt.atleast_1d(value)
        if len(self.two_sided):
            logits = x[self.two_sided]
            x = logits.set(self.low + (self.high - self.low) * pt.sigmoid(logits))
        if len(self.one_sided):
            logarithms = x[self.one_sided]
            x = logarithms.set(self.bound + self.inward * pt.exp(logarithms))
        if self.has_shrunk:
            x = x * inputs[-1]
        return shaped_like(value, np.linalg.inv(self.to_subjects) @ x)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """PyMC adds it to each entry's density, so it is shared out among them."""
        x = pt.atleast_1d(value)
        logits = x[self.two_sided]
        total = np.linalg.slogdet(self.axes).logabsdet + x[self.one_sided].sum()
        total += (np.log(self.high - self.low) - pt.softplus(logits) - pt.softplus(-logits)).sum()
        if self.has_shrunk:
            total += pt.log(inputs[-1]).sum()
        return pt.full_like(value, total / len(self.centre))
