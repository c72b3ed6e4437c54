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
    alpha, norms = state["alpha"], state["norms2"]
    previous, current = np.zeros(len(x)), np.ones(len(x))
    for k in range(options["degree"] + 1):
        norms[k] = counts @ current**2
        alpha[k] = counts @ (x * current**2) / norms[k]
        beta = norms[k] / norms[k - 1] if k else 0.0
        previous, current = current, (x - alpha[k]) * current - beta * previous


def _knots_at_quantiles(x: Array, counts: Array, state: State, options: Mapping[str, Any]) -> None:
    if not options["df"]:
        return
    if options["extrapolation"] != "extend":
        inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
        x, counts = x[inside], counts[inside]
    order, edge = np.argsort(x), options["degree"] + 1
    last_rank = np.cumsum(counts[order]) - 1
    first_rank = last_rank - np.maximum(counts[order] - 1, 0)
    shares = np.linspace(0, 1, len(state["knots"]) - 2 * edge + 2)[1:-1]
    ranks = np.column_stack([first_rank, last_rank]).ravel()
    state["knots"][edge:-edge] = np.interp(shares * last_rank[-1], ranks, np.repeat(x[order], 2))


def _centring(x: Array, counts: Array, state: State, options: Mapping[str, Any]) -> None:
    """A cubic regression spline's knots rest on distinct values, but its constraint does not."""
    if isinstance(options["constraints"], str):
        free = transforms.TRANSFORMS["cr"](x, _state=state | {"constraints": None})
        state["constraints"] = np.average(list(free.values()), axis=1, weights=counts)[None]


CORRECTIONS: dict[str, Callable[[Array, Array, State, Mapping[str, Any]], None]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _moments),
    "poly": _orthogonal_polynomials,
    "bs": _knots_at_quantiles,
    **dict.fromkeys(("cr", "cs", "cc"), _centring),
}
