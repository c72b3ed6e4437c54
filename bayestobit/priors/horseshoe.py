"""How users ask for the regularised horseshoe (Piironen and Vehtari, 2017)."""

import copy
from collections.abc import Sequence
from numbers import Real

import numpy as np

from bayestobit.blocks.assembly import Slope, horseshoe_block
from bayestobit.blocks.block import Block
from bayestobit.likelihood.layout import Layout
from bayestobit.priors.densities import DENSITIES, Density
from bayestobit.priors.prior import Prior

# The paper's suggestion for standardised slopes.
_SLAB_SCALE = 2.0
_SLAB_DF = 4.0


class Horseshoe(Prior):
    """A prior for many slopes, of which few matter. It shrinks the rest almost to zero.

    It concerns slopes per SD of their column. How far it shrinks is in proportion to sigma. The
    large ones have a t prior with four degrees of freedom, and twice the outcome's spread as scale.

    Args:
        nonzero: How many of the slopes you expect to matter.

    Examples:
        >>> Horseshoe(nonzero=10)
        Horseshoe(nonzero=10)
    """

    is_hierarchical = True
    nonzero: float

    def __init__(self, nonzero: float):
        if not (isinstance(nonzero, Real) and 0 < float(nonzero) < np.inf):
            raise ValueError(f"nonzero= is how many slopes you expect to matter, not {nonzero!r}.")
        self.name = "Horseshoe"
        self.nonzero = nonzero
        self.keywords = {"nonzero": nonzero}
        self.standardised = False  # it always is, and so need not say so
        self.support = (-np.inf, np.inf)
        self.arguments = (0.0, _SLAB_SCALE)
        self.unit = 1.0

    @property
    def density(self) -> Density:
        """A normal as wide as the slab, which guides the search for a start."""
        return DENSITIES["Normal"]

    def in_units(self, unit: float) -> "Horseshoe":
        other = copy.copy(self)
        other.unit = unit
        other.arguments = (0.0, _SLAB_SCALE * unit)
        return other

    def block(self, slopes: Sequence[Slope], layout: Layout, follows_sigma: bool) -> Block:
        if self.nonzero >= len(slopes):
            raise ValueError(
                f"A model takes one Horseshoe, whose nonzero= must be below the {len(slopes)} "
                "slopes that it covers."
            )
        if follows_sigma:
            rows = max(p.basis.observations for p, _ in layout if p.basis)
            log_scales = {p.key: (p, at) for p, at in layout}
        else:
            rows = len(next(iter(layout.designs.values())).matrix)
            log_scales = {}
        global_scale = self.nonzero / (len(slopes) - self.nonzero) / np.sqrt(rows)
        return horseshoe_block(slopes, global_scale, (_SLAB_SCALE, _SLAB_DF), log_scales)
