"""Many chains at once: Metropolis-Hastings steps in h, and Hamiltonian steps in z.

The latter are split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014): they rotate
the standard normal exactly, and kick by the gradient of the rest. Everything is tuned in a warm-up
and then fixed, so the stationary distribution is the posterior.
"""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.chain_loops import restore, turn
from bayestobit.numerics.metropolis import accepts
from bayestobit.sampling.chains import chain_count
from bayestobit.sampling.latent.approximation import State
from bayestobit.sampling.latent.density import column_dots
from bayestobit.sampling.latent.modes import highest_modes
from bayestobit.sampling.latent.proposals import Proposals, Proposed
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target

# On few rows a step's time is all overhead, which more chains share.
_FEW_ROWS = 400
_CHAINS_ON_FEW_ROWS = 64
_JITTER = 0.15  # of the Hamiltonian step's length, against resonance

# The number of leapfrog steps is tuned to keep their acceptance rate between these two.
_LOW_RATE = 0.72
_HIGH_RATE = 0.93
_FAILING_RATE = 0.3  # below it, their number grows by half, and at once
_DECISIONS_PER_RATE = 96
_MOST_LEAPFROGS = 32

_WARM_UP_DRAWS = 200  # of all chains, in its first stage
_WARM_UP_STAGES = 4  # further ones at most, each twice as long as the last
_MATCHED_STATES = 3  # the first stage's last ones, to which the approximation is matched
_WALK_BELOW = 0.45  # the acceptance rate of independent proposals that calls for a random walk too
_GROW_BELOW = 0.7  # and for more components; above it, they would only fit noise


class _Stage(NamedTuple):
    """What a stage of the warm-up saw."""

    visited: Array  # steps x chains x standard coordinates of h
    last_states: list[State]
    acceptance: float  # of independent proposals, in its second half


class Chains:
    """The `MarkovChains` of a multilevel posterior."""

    kind = "a Metropolis-Hastings and Hamiltonian"
    most_thinning = 40

    @np.errstate(all="ignore")
    def __init__(self, target: Target, request: Request):
        self._rng = request.rng
        self._layout = target.family.layout
        modes = highest_modes(target.family, target.prior, self._rng)
        self._density = modes.density
        is_small = len(target.family.sample) <= _FEW_ROWS
        self.count = chain_count(request, _CHAINS_ON_FEW_ROWS if is_small else modes.batch)
        self._proposals = Proposals(modes, self.count, self._rng)
        self._leapfrogs = 2
        self._takes_random_walk = True
        self._hamiltonian_rates: list[float] = []
        self._visited: list[Array] = []
        self._held = self._proposals.starts()
        self._z = self._rng.standard_normal((self._density.latent.size, self.count))
        self._evaluate_afresh()

    def _evaluate_afresh(self) -> None:
        self._conditional = self._density.given(self._held.h.T.copy())
        self._present = self._density.evaluate(self._conditional, self._z)

    # Steps

    def step(self) -> Array:
        """Which chains took an independent proposal."""
        proposed = self._proposals.independent()
        moved = self._offer(proposed, self._held.log_proposal - proposed.log_proposal)
        if self._takes_random_walk:
            self._offer(self._proposals.random_walk(self._held.standard), 0.0)
        self._hamiltonian_step()
        return moved

    def _offer(self, proposed: Proposed, log_hastings_ratio: Array | float) -> Array:
        """A Metropolis-Hastings step in h, with z held. Returns which chains moved."""
        held = self._held
        conditional = self._density.given(proposed.h.T.copy(), proposed.log_prior)
        offered = self._density.evaluate(conditional, self._z)
        log_new = offered.log_density + proposed.log_jacobian
        log_old = self._present.log_density + held.log_jacobian
        moved = accepts(log_new - log_old + log_hastings_ratio, self._rng)
        # A chain that started at an impossible point takes any possible one.
        moved |= np.isinf(self._present.log_density) & np.isfinite(offered.log_density)

        for values, new_values in zip(held, proposed, strict=True):
            values[moved] = new_values[moved]
        restore([*offered, *conditional.arrays], [*self._present, *self._conditional.arrays], moved)
        self._conditional = conditional
        self._present = offered
        return moved

    def _hamiltonian_step(self) -> None:
        """About a quarter turn, which gives an independent z if the approximation is exact."""
        jitter = self._rng.uniform(1 - _JITTER, 1 + _JITTER, self.count)
        angle = np.pi / 2 / self._leapfrogs * jitter
        momentum = self._rng.standard_normal(self._z.shape)
        z = self._z
        reached = self._present
        before = reached.log_density - column_dots(momentum, momentum) / 2
        for leapfrog in range(self._leapfrogs):
            duration = angle if leapfrog else angle / 2
            z = turn(z, momentum, reached.force, duration, angle)
            reached = self._density.evaluate(self._conditional, z)
        momentum += reached.force * (angle / 2)
        after = reached.log_density - column_dots(momentum, momentum) / 2

        moved = accepts(after - before, self._rng)
        restore([z, *reached], [self._z, *self._present], moved)
        self._z = z
        self._present = reached
        self._hamiltonian_rates.append(moved.mean())

    # Draws

    def theta(self) -> Array:
        """It also keeps the hyperparameters, for `retune`."""
        self._visited.append(self._held.standard.copy())
        x = self._present.x
        points = self._density.coordinates.points(x, self._conditional.h)
        return self._layout.theta(np.hstack([points, self._density.latent.in_theta(x).T]))

    def effects(self) -> Effects:
        return self._density.latent.effects(self._present.x)

    def scales(self) -> dict[str, Array]:
        return {}

    # Tuning

    def warm_up(self) -> int:
        """Tune everything, and say how many steps one draw should take."""
        steps = max(8, _WARM_UP_DRAWS // self.count)
        stage = self._stage(steps)
        self._density.approximation.match(stage.last_states)
        self._evaluate_afresh()
        for doublings in range(1, _WARM_UP_STAGES + 1):
            self._takes_random_walk = stage.acceptance < _WALK_BELOW
            stage = self._stage(steps * 2**doublings)
            visited = np.vstack(list(stage.visited[steps // 2 :]))
            self._refit(visited, may_grow=stage.acceptance < _GROW_BELOW)
            autocorrelation_time = _autocorrelation_time(stage.visited)
            if autocorrelation_time < len(stage.visited) / 3:
                break
        # The check asks for an effective draw in every four.
        return max(int(autocorrelation_time / 4 + 0.8), 1)

    def retune(self) -> None:
        self._refit(np.vstack(self._visited), may_grow=True)
        self._visited = []
        self._takes_random_walk = True

    def _refit(self, visited: Array, may_grow: bool) -> None:
        self._proposals.refit(visited, may_grow)
        self._held = self._proposals.at(self._held.standard)

    def _stage(self, steps: int) -> _Stage:
        visited = []
        last_states = []
        rates = []
        for step in range(steps):
            rates.append(self.step().mean())
            visited.append(self._held.standard.copy())
            if steps - step <= _MATCHED_STATES:
                last_states.append((self._present.x.copy(), self._conditional.h.copy()))
            self._tune_leapfrogs()
        return _Stage(np.array(visited), last_states, float(np.mean(rates[steps // 2 :])))

    def _tune_leapfrogs(self) -> None:
        rate = np.mean(self._hamiltonian_rates)
        decisions = len(self._hamiltonian_rates) * self.count
        if decisions < _DECISIONS_PER_RATE and rate >= _FAILING_RATE:
            return
        self._hamiltonian_rates = []
        if rate < _FAILING_RATE:
            self._leapfrogs += 1 + self._leapfrogs // 2
        elif rate < _LOW_RATE:
            self._leapfrogs += 1
        elif rate > _HIGH_RATE and self._leapfrogs > 1:
            self._leapfrogs -= 1
        self._leapfrogs = min(self._leapfrogs, _MOST_LEAPFROGS)


def _autocorrelation_time(visited: Array) -> float:
    """Of the slowest coordinate, as if it were a first-order autoregression."""
    centred = visited - visited.mean(axis=(0, 1))
    autocovariances = (centred[1:] * centred[:-1]).mean(axis=(0, 1))
    autocorrelation = float(np.max(autocovariances / centred.var(axis=(0, 1))))
    return (1 + autocorrelation) / max(1 - autocorrelation, 1e-3)
