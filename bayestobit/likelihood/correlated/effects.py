"""Draws of the effects that were integrated out with the errors, given the data."""

from collections.abc import Sequence

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.likelihood.correlated.hidden import completed
from bayestobit.likelihood.correlated.law import JointLaw
from bayestobit.likelihood.correlated.means import Means
from bayestobit.likelihood.correlated.vectors import Batch
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.normal_box import standardised, times
from bayestobit.numerics.parallel import CELLS, spans

_CELLS_AT_ONCE = 32 * CELLS


def draw_effects(
    law: JointLaw,
    batches: Sequence[Batch],
    means: Means,
    layout: Layout,
    points: Array,
    rng: np.random.Generator,
) -> Effects:
    """Draws from the prior, corrected by the regression on the data (Durbin and Koopman, 2002)."""
    entries = law.entries
    cells = sum(batch.vectors * len(batch.members) ** 2 for batch in batches)
    effects = [np.empty((block.width, block.level_count, len(points))) for block in law.blocks]
    for span in spans(len(points), max(_CELLS_AT_ONCE // cells, 1)):
        constants = layout.constants(points[span])
        roots = [block.root(constants)[0] for block in law.blocks]
        simulated = law.errors.draw(constants, entries.units, entries.positions, rng)
        for values, root, (codes, columns) in zip(effects, roots, law.columns, strict=True):
            values[..., span] = times(
                root[:, :, None], rng.standard_normal(values[..., span].shape)
            )
            simulated += np.einsum("ej,jed->ed", columns, values[:, codes, span])

        weighted = np.empty(simulated.shape)  # the precision times the gap between data and those
        table = law.table(constants)
        for batch in batches:
            given = law.conditioned(batch, means.at(batch.members, points[span]), table)
            mirrors = law.mirrors[batch.members, None]
            z = completed(given, rng) - standardised(given.root, simulated[batch.members] * mirrors)
            reversed_transpose = given.root.swapaxes(0, 1)[::-1, ::-1]
            weighted[batch.members] = standardised(reversed_transpose, z[::-1])[::-1] * mirrors

        for values, root, (codes, columns) in zip(effects, roots, law.columns, strict=True):
            sums = np.zeros((values.shape[1], len(values), weighted.shape[1]))
            np.add.at(sums, codes, columns[..., None] * weighted[:, None])
            values[..., span] += np.einsum("imd,jmd,ljd->ild", root, root, sums, optimize=True)
    return {
        block.grouping: np.tensordot(block.uncentring, values, axes=1)
        for block, values in zip(law.blocks, effects, strict=True)
        if block.grouping
    }
