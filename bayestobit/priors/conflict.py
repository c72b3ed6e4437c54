"""Where a prior is at odds with a point, such as a mode: by its centre, or by its walls."""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior

_CONFLICT = 1.0  # the fall of a log prior from its median
_NEAR = 3  # posterior SDs from a wall


def opposed_at(prior: JointPrior, point: Array) -> dict[int, float]:
    """The positions of the chosen priors that conflict with `point`, and their medians as theta."""
    theta = prior.layout.theta(point)
    medians = {}
    for i, choice in enumerate(prior.choices):
        if not choice.by_user or not choice.prior or choice.prior.is_flat:
            continue
        link = choice.predictor.link
        _, median, _ = choice.prior.quartiles
        if not link.domain[0] < median < link.domain[1]:
            continue
        at_median, at_point = choice.prior.log_pdf(np.array([median, link.natural(theta[i])]))
        if at_median - at_point > _CONFLICT:
            medians[i] = float(link.inverse(median))
    return medians


def walls_near(prior: JointPrior, point: Array, axes: Array) -> Array:
    """The unit normals, in `axes`, of the ends of support that lie near `point`."""
    subjects = prior.from_points @ point
    normals = prior.from_points @ axes
    sd = np.linalg.norm(normals, axis=1)
    is_near = np.zeros(len(point), dtype=bool)
    for group in prior.groups:
        at = group.indices
        with np.errstate(over="ignore"):
            lowest = group.link.natural(subjects[at] - _NEAR * sd[at])
            highest = group.link.natural(subjects[at] + _NEAR * sd[at])
        is_near[at] = (lowest < group.walls.low) | (highest > group.walls.high)
    return normals[is_near] / sd[is_near, None]
