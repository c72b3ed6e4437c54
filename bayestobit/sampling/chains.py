"""Markov chains that step together, and the one loop that runs them until they have converged.

More chains may run than were asked for, since they share the cost of each call. The check sees
them as they ran. Each chain that is returned then consists of whole ones, and shares none.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.progress import tracked
from bayestobit.sampling.convergence import (
    AMPLE,
    JUDGED_DRAWS,
    USABLE,
    diagnose,
    slowest_effects,
)
from bayestobit.sampling.run import Method, Request, Run

MOST_EFFECTS = 25_000_000  # values that are kept; beyond that, those of fewer draws
_ATTEMPTS = 4
_FEWEST_TO_JUDGE = 8  # draws of effects in each chain
# The next attempt is thinned by the shortfall times a margin, but within these factors.
_MARGIN = 1.3
_MOST_GROWTH = 4


class MarkovChains(Protocol):
    """`count` chains. Arrays have one row for each, but effects have one draw for each."""

    count: int
    kind: str  # of sampler, as a paper names it
    most_thinning: int  # beyond it, another sampler does better

    def warm_up(self) -> int:
        """Tune the steps, and say how many of them one draw should take."""

    def step(self) -> Array:
        """Returns which chains moved."""

    def theta(self) -> Array: ...

    def effects(self) -> Effects: ...

    def scales(self) -> dict[str, Array]:
        """Hyperparameters that are no parameters."""

    def retune(self) -> None:
        """Learn from the draws of an attempt that failed."""


def chain_count(request: Request, wanted: int) -> int:
    """About as many as `wanted`, and a multiple of those requested."""
    return request.chains * max(round(wanted / request.chains), 1)


class _Paths(NamedTuple):
    """Arrays are chains that ran x draws x ...; only every `stride`-th draw has effects."""

    theta: Array
    moved: Array
    scales: dict[str, Array]
    effects: Effects
    stride: int


@np.errstate(all="ignore")  # a wild proposal may overflow; it is then rejected
def run_until_converged(family: Family, chains: MarkovChains, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    thinning = chains.warm_up()
    for _ in range(_ATTEMPTS):
        if thinning > chains.most_thinning:
            break
        paths = _record(family, chains, request, thinning)
        shortfall = _shortfall(family, paths, request)
        if shortfall <= 1:
            details = _details(paths, thinning)
            return _as_requested(family, paths, request, Method.fast(chains.kind, details))
        if not np.isfinite(shortfall):
            break
        chains.retune()
        thinning = int(np.ceil(thinning * min(_MARGIN * shortfall, _MOST_GROWTH)))
    return None


def _details(paths: _Paths, thinning: int) -> str:
    details = [] if paths.moved.all() else [f"acceptance {paths.moved.mean():.2f}"]
    if thinning > 1 or not details:
        details.append(f"thinned by {thinning}" if thinning > 1 else "not thinned")
    return ", ".join(details)


def _record(family: Family, chains: MarkovChains, request: Request, thinning: int) -> _Paths:
    total = request.chains * request.length
    stride = max(-(-family.blocks.effect_count * total // MOST_EFFECTS), 1)
    with_effects = -(-total // (chains.count * stride))
    draws = max(with_effects * stride, 4)
    with_effects = -(-draws // stride)
    effects = {
        grouping: np.empty((chains.count, with_effects, block.width, block.level_count))
        for grouping, block in family.blocks.by_grouping.items()
    }
    theta = []
    moved = []
    scales = []
    for draw in tracked(range(draws), draws):
        moved.append(np.any([chains.step() for _ in range(thinning)], axis=0))
        theta.append(chains.theta())
        scales.append({name: values.copy() for name, values in chains.scales().items()})
        if draw % stride == 0:
            for grouping, values in chains.effects().items():
                effects[grouping][:, draw // stride] = np.moveaxis(values, 2, 0)
    return _Paths(
        np.stack(theta, axis=1),
        np.stack(moved, axis=1),
        {name: np.stack([each[name] for each in scales], axis=1) for name in scales[0]},
        {g: np.moveaxis(x.reshape(-1, *x.shape[2:]), 0, 2) for g, x in effects.items()},
        stride,
    )


def _shortfall(family: Family, paths: _Paths, request: Request) -> float:
    count, draws, _ = paths.theta.shape
    parameters = np.moveaxis(paths.theta[..., : family.layout.size], 2, 0)
    standard = AMPLE.for_draws(count * draws)
    shortfalls = [diagnose(parameters).shortfall(standard)]
    if count > request.chains:  # so that the summary's R-hat is as good
        joined = parameters.reshape(len(parameters), request.chains, -1)
        shortfalls.append(diagnose(joined).shortfall(standard))
    others = [np.moveaxis(paths.theta[..., family.layout.size :], 2, 0)]
    if paths.effects and draws // paths.stride >= _FEWEST_TO_JUDGE:
        others.append(slowest_effects(paths.effects, count)[1])
    for values in filter(len, others):
        standard = USABLE.for_draws(min(values[0].size, JUDGED_DRAWS))
        shortfalls.append(diagnose(values).shortfall(standard))
    return max(shortfalls)


def _as_requested(family: Family, paths: _Paths, request: Request, method: Method) -> Run:
    def joined(values: Array) -> Array:
        return values.reshape(request.chains, -1, *values.shape[2:])[:, : request.draws]

    count, draws, _ = paths.theta.shape
    positions = np.flatnonzero(
        np.tile(np.arange(draws) % paths.stride == 0, count // request.chains)
    )
    is_kept = positions < request.draws
    effects = paths.effects
    if not is_kept.all():
        effects = {g: x[..., np.tile(is_kept, request.chains)] for g, x in effects.items()}
    theta = joined(paths.theta)
    return Run(
        family.layout.natural(theta),
        method,
        coefficients=[theta[..., family.equations.slices[b.name]] for b in family.blocks.in_theta],
        effects=effects,
        with_effects=positions[is_kept],
        scales={name: joined(values) for name, values in paths.scales.items()},
        moved=joined(paths.moved),
    )
