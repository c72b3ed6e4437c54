"""Powell's estimator of a censored quantile, with bootstrap standard errors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayestobit.clad.check_loss import CheckLoss, Sandwich
from bayestobit.clad.family import CensoredQuantile
from bayestobit.clad.piecewise import PiecewiseLinear
from bayestobit.clad.simplex import descend, first_lowest
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.mle import PointFit
from bayestobit.estimation.uncertainty import Delta
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, each, spans

_REACH = 6.0  # in standard errors of a row's index: kinks further off are left out at first
_SEARCH_CELLS = 100_000  # starts times kinks in one round of the search
_VALLEY_ROWS = 10_000
_CLOSE = 1.2  # standard errors, within which a Newton step brings each row's index
_PATIENCE = 3  # rounds without gain


def _nearby(loss: CheckLoss, sandwich: Sandwich, point: Array) -> PiecewiseLinear:
    """The kinks that matter around `point`; all of them, unless that saves much."""
    near = loss.pieces.near(point, _REACH * loss.index_sd(sandwich.root))
    return near if len(near.rows) < len(loss.pieces.rows) / 3 else loss.pieces


def _from_each(pieces: PiecewiseLinear, loss: CheckLoss, starts: Array) -> Array:
    return np.vstack(
        [
            descend(pieces, loss.weights, starts[span], loss.spread)
            for span in spans(len(starts), CELLS // (len(pieces.rows) + 1))
        ]
    )


def minimise(loss: CheckLoss, sandwich: Sandwich) -> Array:
    """The lowest vertex from scattered starts, and from rounds of starts around the best."""
    rng, best = np.random.default_rng(0), sandwich.centre
    stalled = 0
    for _ in range(20):
        near = _nearby(loss, sandwich, best)
        count = int(np.clip(_SEARCH_CELLS // (len(near.rows) + 1), 8, 64))
        sizes = np.geomspace(0.3, 6 if near is loss.pieces else 2, count)[:, None]
        around = best + sizes * rng.standard_normal((count, len(best))) @ sandwich.root.T
        found = [best, *_from_each(near, loss, around)]
        # Among many rows, a lower valley shows in some of them.
        few = loss.thinned(rng, _VALLEY_ROWS) if len(loss.y) > _VALLEY_ROWS else loss
        count = int(np.clip(_SEARCH_CELLS // len(loss.pieces.rows), 2, 64))
        found += list(_from_each(few.pieces, few, loss.scattered(rng, count)))
        previous, best = best, loss.best_of(found)
        stalled = stalled + 1 if best is previous else 0
        if stalled == _PATIENCE:
            break
    return descend(loss.pieces, loss.weights, best[None], loss.spread)[0]


type _Resample = Callable[[np.random.Generator], Array]


def _bootstrap(
    loss: CheckLoss,
    sandwich: Sandwich,
    best: Array,
    resample: _Resample,
    streams: list[np.random.Generator],
) -> Array:
    """Each resample's estimate. A second start keeps it from clinging to the sample's own."""
    near, full = _nearby(loss, sandwich, best), loss.pieces

    def work(span: slice) -> list[Array]:
        weights = np.array([resample(rng) for rng in streams[span]])
        noise = np.array([rng.standard_normal(len(best)) for rng in streams[span]])
        starts = (np.tile(best, (len(noise), 1)), best + noise @ sandwich.root.T)
        found = [descend(near, weights, start, loss.spread) for start in starts]
        estimates = []
        for own, *candidates in zip(weights, *found, strict=True):
            rises = [near.rise(best, point, own) for point in candidates]
            point = candidates[first_lowest(rises, loss.spread)]
            if near is not full and abs(full.rise(best, point, own) - min(rises)) > sandwich.scale:
                point = descend(full, own, best[None], loss.spread)[0]  # it left the neighbourhood
            estimates.append(point)
        return estimates

    jobs = spans(len(streams), min(CELLS // (len(near.rows) + 1), 32 * CELLS // len(loss.y)))
    cells = 20 * len(best) * len(streams) * len(near.rows)
    return np.vstack(list(each(work, jobs, cells)))


def _bootstrap_of_many(
    loss: CheckLoss,
    sandwich: Sandwich,
    best: Array,
    resample: _Resample,
    streams: list[np.random.Generator],
) -> Array:
    """Among many rows, a Newton step comes so close to a resample's estimate that few
    kinks count.
    """
    near, sd = _nearby(loss, sandwich, best), loss.index_sd(sandwich.root)
    _, slope, bend = near.smoothed(best, loss.weights, 2 * sd)

    def work(rng: np.random.Generator) -> Array:
        weights = resample(rng)
        tilt = near.smoothed(best, weights, 2 * sd)[1] - slope
        start = best - np.linalg.lstsq(bend, tilt)[0]
        for pieces in (near.near(start, np.where(weights > 0, _CLOSE * sd, -1)), near):
            point = descend(pieces, weights, start[None], loss.spread)[0]
            rises = [own.rise(start, point, weights) for own in (pieces, loss.pieces)]
            if abs(rises[0] - rises[1]) < 0.02 * sandwich.scale:  # it stayed among those kinks
                return point
        return descend(loss.pieces, weights, best[None], loss.spread)[0]

    return np.vstack(list(each(work, streams, 50 * len(streams) * len(loss.y))))


def fit_powell(
    family: CensoredQuantile,
    cov: str,
    cluster: str | None,
    replications: int,
    rng: np.random.Generator,
) -> PointFit:
    loss, layout, notes = family.loss, family.layout, list[str]()
    design = SamplingDesign(family.sample, cov, cluster, notes)
    resample = partial(design.resample, merged=family.merged_row)
    units = "rows" if cluster is None else f"{design.count:,} clusters of {cluster}"
    best = minimise(loss, family.sandwich)
    bootstrap = _bootstrap_of_many if loss.inside(best).sum() > 2000 * len(best) else _bootstrap
    estimates = bootstrap(loss, family.sandwich, best, resample, rng.spawn(replications))
    root = np.linalg.qr(estimates - estimates.mean(axis=0), "r").T / np.sqrt(replications - 1)
    free = family.free_directions(best)
    unbounded = family.undetermined(best)
    errors = np.linalg.norm(layout.to_theta @ root, axis=1)
    stuck = errors < 1e-5 * np.linalg.norm(layout.to_theta @ family.sandwich.root, axis=1)
    for mask, reason in (
        (unbounded, f"the {family.kind} is at a limit in all the rows concerned. {family.cure}"),
        (stuck & ~unbounded, "every resample gives the same value, since outcomes are tied."),
    ):
        if (mask & ~family.unbounded).any():
            names = ", ".join(np.array(layout.names)[mask])
            notify(notes, IdentificationWarning, f"No standard error for {names}: {reason}")
    directions = layout.to_theta @ free * np.abs(root).max()
    return PointFit(
        Delta(layout.theta(best), layout.to_theta @ root, directions, design.degrees()),
        np.nan,
        "other",
        "bootstrap",
        "Powell's censored quantile regression",
        f"bootstrap, {replications:,} resamples of {units}",
        unbounded | stuck,
        notes,
        cluster,
    )
