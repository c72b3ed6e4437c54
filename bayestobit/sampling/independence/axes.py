"""Axes for a proposal that follow the posterior's departures from a normal."""

import numpy as np
from scipy import linalg

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.conflict import walls_near
from bayestobit.priors.joint import JointPrior


def turned_axes(family: Family, prior: JointPrior, centre: Array, axes: Array) -> Array:
    """Axes that follow walls, then constants, and then the least certain rows."""
    layout, walls = family.layout, walls_near(prior, centre, axes)
    constants = axes[[at.start for predictor, at in layout if not predictor.design]]
    found = [1e9 * walls, 1e6 * constants / np.linalg.norm(constants, axis=1, keepdims=True)]
    for key, design in layout.designs.items():
        scale = family.responses[key].scale if key in family.responses else None
        unit = np.exp(centre[layout.slices[scale.key].start]) if scale else 1.0
        spread = layout.to_theta[layout.slices[key]] @ axes / unit
        size = np.linalg.norm(design.matrix @ np.linalg.qr(spread.T, "r").T, axis=1)
        found.append(design.matrix[np.argsort(-size)[: 1000 + 20 * layout.size]] @ spread)
    turn = linalg.qr(np.vstack(found).T, pivoting=True)[0]
    # Each wall is met by one axis only, so that a corner is a product of walls.
    turn[:, : len(walls)] = np.linalg.pinv(walls)
    return axes @ turn
