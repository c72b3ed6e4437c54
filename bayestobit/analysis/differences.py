"""The derivative of design columns in a variable of the data, through any formula term."""

from collections.abc import Sequence

import numpy as np
from formulaic.parser.types import Term

from bayestobit.analysis.populations import Rows
from bayestobit.data.design import Design
from bayestobit.maths.jets import Array


def column_slopes(population: Rows, design: Design, terms: Sequence[Term], name: str) -> Array:
    """Central differences, with smaller steps in the rows where the two sides disagree.

    At a kink the two sides are averaged. A jump, as in `I(x > 5)`, has no slope.
    """
    x, columns = population.frame[name].to_numpy(), design.columns_of(terms)
    key = next(key for key, d in population.family.layout.designs.items() if d is design)
    here = population.matrices[key][:, columns]
    sd, rows = population.family.sample.frame[name].std(), np.arange(len(x))
    column_sd = design.matrix[:, columns].std(axis=0)

    def sides(step: float) -> tuple[Array, Array, Array]:
        """The forward, backward and central differences."""
        at, above, below = (x[rows, None] + shift for shift in (0, step, -step))
        up, down = (
            population.changed(design, terms, name, to[:, 0], rows) for to in (above, below)
        )
        forward, backward = (up - here[rows]) / (above - at), (here[rows] - down) / (at - below)
        return forward, backward, (up - down) / (above - below)

    with np.errstate(all="ignore"):
        for power in (5, 7, 9, 11, 13):
            step = sd * 10.0**-power
            forward, backward, central = sides(step)
            gap = np.abs(forward - backward)
            smooth = (gap <= 1e-3 * np.abs(central) + 1e-4 * column_sd / sd).all(axis=1)
            if power == 5:
                flatter = np.where(np.abs(forward) < np.abs(backward), forward, backward)
                # Where both sides jump, as I(x == 3) does at 3, the jumps cancel.
                flatter = np.where(np.abs(central) < np.abs(flatter), central, flatter)
                jump = (gap * step > 1e-3 * column_sd) & np.isfinite(gap)
                slopes = np.where(jump, flatter, central)
            slopes[rows[smooth]] = central[smooth]
            rows = rows[~smooth]
            if not len(rows):
                break
    if not np.isfinite(slopes).all():
        row = np.flatnonzero(~np.isfinite(slopes).all(axis=1))[0]
        raise ValueError(
            f"The effect of {name!r} is infinite or undefined at {name} = {x[row]:g}, through "
            f"{', '.join(map(str, terms))}. Use at= to set {name} elsewhere, or leave it out "
            "of variables=."
        )
    return slopes
