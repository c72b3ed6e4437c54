"""What the rows show of an outcome, and whether two fits saw the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayestobit.numerics.autodiff import Array


@dataclass(frozen=True, eq=False)
class Observed:
    """One entry for each row; in a replicate, rows x draws.

    Attributes:
        value: The number recorded, which in a censored row is its limit. NaN if there is none.
        below: The rows whose real value lies below `value`. None if there is no such limit.
        above: The same, above.
        brackets: The ends between which the real value lies, if it is recorded so.
        is_binary: Whether `value` is 0 or 1.
        is_sign: Whether it also stands for the side of zero on which a latent value lies.
        selector: What decides whether, or in which regime, the value is seen.
    """

    value: Array
    below: Array | None = None
    above: Array | None = None
    brackets: tuple[Array, Array] | None = None
    is_binary: bool = False
    is_sign: bool = False
    selector: Observed | None = None

    @classmethod
    def within(cls, values: Array, lower: Array, upper: Array) -> Observed:
        """`values` as limits would record them."""
        below = values <= lower if np.isfinite(lower).any() else None
        above = values >= upper if np.isfinite(upper).any() else None
        return cls(np.clip(values, lower, upper), below, above)

    @classmethod
    def sign(cls, ones: Array) -> Observed:
        """A binary outcome that is 1 where a latent value is positive."""
        return cls(ones * 1.0, is_binary=True, is_sign=True)

    @classmethod
    def side_by_side(cls, outcomes: Sequence[Observed]) -> Observed:
        """Several outcomes of the same rows, as rows x outcomes."""
        low, high = np.stack([outcome.ends for outcome in outcomes], axis=2)
        return cls(np.column_stack([outcome.value for outcome in outcomes]), brackets=(low, high))

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The range of each real value: a point if it is exact, and NaN if it is unseen."""
        if self.is_sign:
            zero = 0.0 * self.value  # NaN where it is unseen
            return np.where(self.value == 0, -np.inf, zero), np.where(self.value == 1, np.inf, zero)
        if self.brackets:
            return self.brackets
        low = self.value if self.below is None else np.where(self.below, -np.inf, self.value)
        high = self.value if self.above is None else np.where(self.above, np.inf, self.value)
        return low, high

    @property
    def seen(self) -> Array:
        """The rows that show anything of the value."""
        low, _ = self.ends
        return ~np.isnan(low)

    @property
    def exact(self) -> Array:
        """The rows whose real value is known."""
        low, high = self.ends
        return low == high

    @property
    def bounded(self) -> Array:
        """The rows whose range is finite on both sides, and so tell of the scale."""
        low, high = self.ends
        return np.isfinite(low) & np.isfinite(high)

    @property
    def has_limits(self) -> bool:
        return self.below is not None or self.above is not None

    @property
    def event(self) -> Array:
        """The rows that are selected, or 1, or inside the limits: what `probability` concerns."""
        if self.selector:
            return self.selector.event
        if self.is_binary:
            return self.value == 1
        censored = [rows for rows in (self.below, self.above) if rows is not None]
        if not censored:
            return np.ones(self.value.shape, dtype=bool)
        return ~np.any(censored, axis=0)

    @cached_property
    def counts(self) -> tuple[int, int]:
        """How many rows are open below, or not selected; and how many are open above."""
        unselected = int((~self.event).sum()) if self.selector else 0
        if self.is_binary:
            return unselected, 0
        low, high = self.ends
        return unselected + int(np.isinf(low).sum()), int(np.isinf(high).sum())

    def differs_from(self, other: Observed, weights: Array, other_weights: Array) -> str | None:
        """What keeps two likelihoods from being those of the same data, if anything."""
        if len(weights) != len(other_weights):
            return f"rows ({len(weights):,} and {len(other_weights):,})"
        if not np.array_equal(weights, other_weights):
            return "weights"
        if not np.array_equal(self.ends, other.ends, equal_nan=True):
            if np.array_equal(self.value, other.value):
                return "censoring (a probability cannot be compared with a density)"
            return "outcomes, or different limits"
        if self.selector and other.selector:
            return self.selector.differs_from(other.selector, weights, weights)
        return "outcomes" if self.selector or other.selector else None


def stack(parts: Sequence[Observed]) -> Observed:
    """The `parts` one below another, as rows x draws. Brackets are left behind."""

    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        if arrays[0] is None:
            return None
        columns = [array.reshape(len(array), -1) for array in arrays]
        return np.vstack(columns) if len(columns) > 1 else columns[0]

    selectors = [part.selector for part in parts if part.selector]
    return replace(
        parts[0],
        value=joined("value"),
        below=joined("below"),
        above=joined("above"),
        brackets=None,
        selector=stack(selectors) if selectors else None,
    )
