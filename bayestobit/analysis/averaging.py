"""Average a change over rows, for every draw or by the delta method."""

import numpy as np

from bayestobit.analysis.changes import Block, Change
from bayestobit.analysis.populations import Rows
from bayestobit.data.limits import windows
from bayestobit.inference.uncertainty import Delta, Uncertainty
from bayestobit.maths import tables
from bayestobit.maths.blocks import each, spans
from bayestobit.maths.jets import Array

_CELLS = 2**15  # fewer than elsewhere, since means need many temporaries
EXACT_UP_TO = 5_000  # rows of data
_TOLERANCE = 0.005  # of the posterior SD on the draws checked: half of what is promised


def _sum(
    change: Change,
    population: Rows,
    rows: Array,
    weights: Array,
    theta: Array,
    jacobian: bool = False,
) -> tuple[Array, Array]:
    draws = min(len(theta), max(128, _CELLS // len(rows)))
    lower, upper = population.limits
    blocks = [
        Block(rows[part[span]], window.as_columns(span), weights[part[span]])
        for part, window in windows(lower[rows], upper[rows])
        for span in spans(len(part), min(_CELLS // draws, 8192))
    ]
    cells = len(rows) * len(theta) * change.cost
    tables.announce(2 * cells)
    jobs = [(block, span) for span in spans(len(theta), draws) for block in blocks]
    results = each(
        lambda job: change.sums(job[0], theta[job[1]], jacobian),
        jobs,
        8 * cells,
        "Averaging effects",
    )
    for number, ((_, span), (part, slopes)) in enumerate(zip(jobs, results, strict=True)):
        if not number:
            values, derivatives = np.zeros((*part.shape[:2], len(theta))), np.zeros_like(slopes)
        values[..., span] += part
        derivatives += slopes
    return values, derivatives


def average(change: Change, population: Rows, uncertainty: Uncertainty) -> Array:
    """The change's weighted mean (quantities x labels x vectors of theta).

    On large data it is computed for every draw on a few rows, and corrected by the exact
    tangent plane of the gap between those rows and all. That is checked against exact
    values on the draws most likely to fail, and takes more rows until it passes.
    """
    theta, weights = uncertainty.theta, population.weights
    rows, size = np.arange(len(weights)), 64

    def tangent(some: Array, shares: Array, centre: Array) -> Array:
        value, jacobian = _sum(change, population, some, shares, centre[None], jacobian=True)
        return value + jacobian @ (theta - centre).T

    if isinstance(uncertainty, Delta):
        return tangent(rows, weights, uncertainty.estimate)
    if len(population.family.sample) > EXACT_UP_TO and len(rows) > 4 * size and len(theta) > 50:
        centre = theta.mean(axis=0)
        plane, checked = tangent(rows, weights, centre), None
        index = next(
            iter(population.family.layout.evaluate(centre[None], population.matrices).values())
        )
        order = np.argsort(index[:, 0].astype(np.float32))
        cumulative = np.cumsum(weights[order])
        while 4 * size < len(rows):
            some = order[np.searchsorted(cumulative, (np.arange(size) + 0.5) / size)]
            shares = np.full(size, 1 / size)
            bend = _sum(change, population, some, shares, theta)[0] - tangent(some, shares, centre)
            values = plane + bend
            sd = values.std(axis=2, keepdims=True) + 1e-300
            if checked is None:
                checked = _hardest(
                    np.abs(bend) / sd, np.abs(values - values.mean(axis=2, keepdims=True)) / sd
                )
                exact = _sum(change, population, rows, weights, theta[checked])[0]
            excess = np.max(
                np.abs(values[..., checked] - exact) / (_TOLERANCE * sd + 1e-12 * np.abs(exact))
            )
            if excess <= 1:
                return values
            size *= 4 if excess < 4 else 16
    return _sum(change, population, rows, weights, theta)[0]


def _hardest(bend: Array, distance: Array) -> Array:
    """The draws where the effects bend most, where they lie furthest out, and two others."""
    picks = [np.argsort(-score.max(axis=(0, 1)))[:2] for score in (bend, distance)]
    return np.unique([*picks, [0, bend.shape[2] // 2]])
