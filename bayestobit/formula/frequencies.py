"""What formulaic's transforms would learn from rows that were repeated as often as they count.

Each function corrects the `state` that a transform has learnt from the rows taken once.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from formulaic import transforms

from bayestobit.numerics.autodiff import Array

FREQUENCIES = "frequencies"  # the key under which a transform's first call finds them in its state

type State = dict[str, Any]


def _moments(x: Array, counts: Array, state: State, options: Mapping[str, Any]) -> None:
    """The weighted mean and SD."""
    if options.get("center", True) is True:
        state["center"] = np.average(x, axis=0, weights=counts)
    if options.get("scale", options.get("rescale")) is True:
        deviations = x if state["center"] is None else x - state["center"]
        state["scale"] = np.sqrt(counts @ deviations**2 / (counts.sum() - state["ddof"]))


def _orthogonal_polynomials(
    x: Array, counts: Array, state: State, options: Mapping[str, Any]
) -> None:
    """The three-term recurrence (Kennedy and Gentle, 1980)."""
    if options["raw"]:
        return
    alpha = state["alpha"]
    norms = state["norms2"]
    previous = np.zeros(len(x))
    current = np.ones(len(x))
    for k in range(options["degree"] + 1):
        norms[k] = counts @ current**2
        alpha[k] = counts @ (x * current**2) / norms[k]
        beta = norms[k] / norms[k - 1] if k else 0.0
        following = (x - alpha[k]) * current - beta * previous
        previous = current
        current = following


def _knots_at_quantiles(x: Array, counts: Array, state: State, options: Mapping[str, Any]) -> None:
    """The inner knots of a B-spline, at the quantiles of the repeated rows."""
    if not options["df"]:
        return
    if options["extrapolation"] != "extend":
        inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
        x = x[inside]
        counts = counts[inside]
    # Among the sorted, repeated rows, each value holds the ranks from its first to its last.
    order = np.argsort(x)
    last_rank = np.cumsum(counts[order]) - 1
    first_rank = last_rank - np.maximum(counts[order] - 1, 0)
    ranks = np.column_stack([first_rank, last_rank]).ravel()
    values = np.repeat(x[order], 2)

    boundary = options["degree"] + 1  # the number of knots at each end
    inner = len(state["knots"]) - 2 * boundary
    shares = np.linspace(0, 1, inner + 2)[1:-1]
    state["knots"][boundary:-boundary] = np.interp(shares * last_rank[-1], ranks, values)


def _centring(x: Array, counts: Array, state: State, options: Mapping[str, Any]) -> None:
    """A cubic regression spline's knots rest on distinct values, but its constraint does not."""
    if isinstance(options["constraints"], str):
        unconstrained = transforms.TRANSFORMS["cr"](x, _state=state | {"constraints": None})
        means = np.average(list(unconstrained.values()), axis=1, weights=counts)
        state["constraints"] = means[None]


CORRECTIONS: dict[str, Callable[[Array, Array, State, Mapping[str, Any]], None]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _moments),
    "poly": _orthogonal_polynomials,
    "bs": _knots_at_quantiles,
    **dict.fromkeys(("cr", "cs", "cc"), _centring),
}
