"""The words that go with a table of estimates."""

from collections.abc import Mapping
from typing import NamedTuple

MEDIANS = (
    "Where a posterior has no mean, the estimate is its median, and the error is from quantiles."
)


class Captions(NamedTuple):
    """All but the title are by `which`."""

    title: str
    legend: Mapping[str, str] = {}
    axes: Mapping[str, str] = {}  # under "", that of estimates without a `which`
    targets: Mapping[str, str] = {}  # of effects: the quantity that they change
    has_margins: bool = False  # whether they are a decomposition
    noun: str = "Effect"
    is_ratio: bool = False
    has_logarithms: bool = False  # whether another unit of the outcome would shift some estimates

    def axis(self, which: str, variable: str = "") -> str:
        if which in self.targets:
            return (
                f"{self.noun}{f' of {variable}' if variable else ''} on the {self.targets[which]}"
            )
        label = self.axes.get(which) or ", ".join(
            filter(None, (self.axes.get("", self.title), which))
        )
        return f"{label}, {variable}" if variable else label
