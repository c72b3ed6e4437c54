"""The effects of each level of a grouping factor, as estimates."""

import numpy as np
import pandas as pd

from bayestobit.blocks.block import Block, Effects
from bayestobit.data.grouping import Grouping
from bayestobit.numerics.autodiff import Array
from bayestobit.report.captions import Captions
from bayestobit.results.draws import groupings_named
from bayestobit.results.estimates import Estimates, Origin
from bayestobit.results.protocols import Fit


def group_effects(fit: Fit, factor: str | None) -> Estimates:
    """Those of one factor; by default of all."""
    groupings = groupings_named(fit.family, [factor] if factor else [])
    blocks = {grouping: fit.family.blocks.by_grouping[grouping] for grouping in groupings}
    draws = fit.joint_draws
    if len(groupings) == 1:
        (grouping,) = groupings
        index, values = blocks[grouping].labelled(draws.effects[grouping])
    else:
        index, values = _stacked(blocks, draws.effects)
    has_slopes = any(block.has_slopes for block in blocks.values())
    noun = "Effects" if has_slopes else "Intercepts"
    captions = Captions(f"{noun} of the groups")
    return Estimates(index, values, draws.parameters, captions, origin=Origin(fit))


def _stacked(blocks: dict[Grouping, Block], effects: Effects) -> tuple[pd.Index, Array]:
    """Several factors' effects, with a row for each factor, level and term."""
    labels = []
    values = []
    for grouping, block in blocks.items():
        for position, level in enumerate(grouping.levels):
            labels += [(grouping.name, level, term) for term in block.terms]
            values.append(effects[grouping][:, position])
    return pd.MultiIndex.from_tuples(labels, names=["factor", "level", "term"]), np.vstack(values)
