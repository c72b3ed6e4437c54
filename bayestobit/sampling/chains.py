"""Markov chains that step together, and the one loop that runs them until they have converged.

More chains may run than were asked for, since they share the cost of each call. The check sees
them as they ran. Each chain that is returned then consists of whole ones, and shares none.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.data.grouping import Grouping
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
_FEWEST_TO_JUDGE = 8  # draws of effects in each chain
_NEARLY_GOOD = 4  # a shortfall
_GROWTH = 4  # of the thinning, after a larger shortfall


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
    effects: dict[Grouping, Array]
    stride: int

    @property
    def effects_by_draw(self) -> Effects:
        return {
            grouping: np.moveaxis(values.reshape(-1, *values.shape[2:]), 0, 2)
            for grouping, values in self.effects.items()
        }


@np.errstate(all="ignore")  # a wild proposal may overflow; it is then rejected
def run_until_converged(family: Family, chains: MarkovChains, request: Request) -> Run | None:
    """A run that passed the check, or None."""
    thinning = chains.warm_up()
    draws, stride = _recorded_draws(family, chains, request)
    earlier = None
    while thinning <= chains.most_thinning:
        if earlier is None:
            paths = _record(family, chains, draws, stride, thinning)
        else:
            paths = _joined(earlier, _record(family, chains, draws // 2, stride, thinning))
        shortfall = _shortfall(family, paths, request)
        if shortfall <= 1:
            method = Method.fast(chains.kind, _details(paths, thinning))
            return _as_requested(family, paths, request, method)
        if not np.isfinite(shortfall):
            break
        chains.retune()
        # Chains that are nearly good go on for as long again. The others may not have settled.
        earlier = paths if shortfall <= _NEARLY_GOOD else None
        thinning *= 2 if earlier else _GROWTH
    return None


def _recorded_draws(family: Family, chains: MarkovChains, request: Request) -> tuple[int, int]:
    """How many draws each chain records, and of every how many it keeps the effects."""
    total = request.chains * request.length
    stride = max(-(-family.blocks.effect_count * total // MOST_EFFECTS), 1)
    pairs_with_effects = -(-total // (2 * chains.count * stride))
    return 2 * stride * max(pairs_with_effects, -(-2 // stride)), stride


def _joined(earlier: _Paths, later: _Paths) -> _Paths:
    """Every second one of the `earlier` draws, and then the `later` ones."""

    def join(first: Array, second: Array) -> Array:
        return np.concatenate([first[:, ::2], second], axis=1)

    return _Paths(
        join(earlier.theta, later.theta),
        join(earlier.moved, later.moved),
        {name: join(values, later.scales[name]) for name, values in earlier.scales.items()},
        {
            grouping: join(values, later.effects[grouping])
            for grouping, values in earlier.effects.items()
        },
        earlier.stride,
    )


def _details(paths: _Paths, thinning: int) -> str:
    details = [] if paths.moved.all() else [f"acceptance {paths.moved.mean():.2f}"]
    if thinning > 1 or not details:
        details.append(f"thinned by {thinning}" if thinning > 1 else "not thinned")
    return ", ".join(details)


def _record(family: Family, chains: MarkovChains, draws: int, stride: int, thinning: int) -> _Paths:
    effects = {
        grouping: np.empty((chains.count, draws // stride, block.width, block.level_count))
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
        effects,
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
        others.append(slowest_effects(paths.effects_by_draw, count)[1])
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
    effects = paths.effects_by_draw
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
