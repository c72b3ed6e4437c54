"""The types of what plots take and return. Importing them does not load matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayestobit.numerics.autodiff import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type UserAxes = Axes | Sequence[Axes] | Array | None  # `ax=`; None asks for a new figure
type Drawn = Axes | Array  # the axes of a plot, or an array of them if it has several panels
