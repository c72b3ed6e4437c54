"""Many chains at once: Metropolis-Hastings steps in h, and Hamiltonian steps in z.

The Hamiltonian steps rotate the standard normal exactly, and kick by the gradient of the rest
(Shahbaba et al., 2014). Everything is tuned in a warm-up and then fixed, so the stationary
distribution is the posterior.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.chain_loops import restore, turn
from bayestobit.numerics.newton import Peak
from bayestobit.numerics.olsen import Olsen
from bayestobit.sampling.chains import chain_count
from bayestobit.sampling.independence.mixture import Mixture
from bayestobit.sampling.independence.proposal_map import ProposalMap
from bayestobit.sampling.latent.modes import Modes
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target

_STRIDE = 1.2  # of a random-walk step, in SDs


def _first_proposal(modes: Modes) -> tuple[ProposalMap, Mixture]:
    mapping = ProposalMap(Olsen(), modes.centre, modes.root)
    if np.linalg.norm(modes.root, axis=1).max() > 0.17:
        mapping = mapping.bent_to(
            lambda standard: modes.log_density(modes.centre + standard @ modes.root.T)
        )
    size = len(modes.centre)
    peaks = [Peak(np.zeros(size), np.eye(size), 0.0), *map(mapping.locate, modes.rivals)]
    return mapping, Mixture.around(peaks, np.ones(len(peaks)), 8.0)


class Chains:
    kind = "a Metropolis-Hastings and Hamiltonian"
    most_thinning = 40

    @np.errstate(all="ignore")
    def __init__(self, posterior: Target, request: Request):
        self.rng = rng = request.rng
        self._layout = posterior.family.layout
        modes = Modes(posterior.family, posterior.prior, rng)
        self.target = target = modes.target
        self.count = width = chain_count(request, modes.width)
        self.mapping, mixture = _first_proposal(modes)
        self.mixture = mixture
        self._visited: list[Array] = []
        self._proposal, self._queue = (
            mixture.with_defensive_component(),
            list[tuple[Array, Array, Array, Array]](),
        )
        self.standard, self.z = (
            0.5 * mixture.draw(rng, width),
            rng.standard_normal((target.latent.size, width)),
        )
        self.leaps, self.wanders, self._rates = 2, True, list[float]()
        self._restart()

    def _restart(self) -> None:
        h, self._log_jacobian = self.mapping(self.standard)
        self.frame, self._log_proposal = (
            self.target.frame(h.T.copy()),
            self._proposal.log_density(self.standard),
        )
        self.value, self.x, self.kick = self.target.log_density(self.frame, self.z)

    def _offer(
        self, standard: Array, h: Array, log_jacobian: Array, log_proposal: Array, bias: Any
    ) -> Array:
        frame = self.target.frame(h.T.copy())
        value, x, kick = self.target.log_density(frame, self.z)
        rise = value + log_jacobian - self.value - self._log_jacobian + bias
        moves = (rise > -self.rng.exponential(size=len(value))) | (
            np.isinf(self.value) & np.isfinite(value)
        )
        self.standard[moves] = standard[moves]
        new = (value, x, kick, log_jacobian, log_proposal)
        restore(
            (*new, *frame.arrays),
            (
                self.value,
                self.x,
                self.kick,
                self._log_jacobian,
                self._log_proposal,
                *self.frame.arrays,
            ),
            moves,
        )
        self.frame, (self.value, self.x, self.kick, self._log_jacobian, self._log_proposal) = (
            frame,
            new,
        )
        return moves

    def _leap(self) -> None:
        """About a quarter turn, which would give an independent z if the stand-in were exact."""
        angle = np.pi / 2 / self.leaps * self.rng.uniform(0.85, 1.15, len(self.value))
        z, kick, speed = self.z, self.kick, self.rng.standard_normal(self.z.shape)
        before = self.value - np.einsum("ij,ij->j", speed, speed) / 2
        for leap in range(self.leaps):
            z = turn(z, speed, kick, angle if leap else angle / 2, angle)
            value, x, kick = self.target.log_density(self.frame, z)
        speed += kick * (angle / 2)
        moves = value - np.einsum("ij,ij->j", speed, speed) / 2 - before > -self.rng.exponential(
            size=len(value)
        )
        restore((value, z, x, kick), (self.value, self.z, self.x, self.kick), moves)
        self.value, self.z, self.x, self.kick = value, z, x, kick
        self._rates.append(moves.mean())

    def step(self) -> Array:
        """Which chains took an independent proposal."""
        if not self._queue:
            standard = self._proposal.draw(self.rng, 32 * len(self.value))
            parts = (standard, *self.mapping(standard), self._proposal.log_density(standard))
            self._queue = list(zip(*(np.split(part, 32) for part in parts), strict=True))
        proposed = self._queue.pop()
        moves = self._offer(*proposed, self._log_proposal - proposed[3])
        if self.wanders:
            root = np.linalg.cholesky(self.mixture.moments()[1] / self.standard.shape[1])
            standard = (
                self.standard + _STRIDE * self.rng.standard_normal(self.standard.shape) @ root.T
            )
            self._offer(
                standard, *self.mapping(standard), self._proposal.log_density(standard), 0.0
            )
        self._leap()
        return moves

    def theta(self) -> Array:
        self._visited.append(self.standard.copy())
        points = self.target.points(self.x, self.frame.constants)
        return self._layout.theta(np.hstack([points, self.target.latent.in_theta(self.x).T]))

    def effects(self) -> Effects:
        return self.target.latent.effects(self.x)

    def scales(self) -> dict[str, Array]:
        return {}

    def retune(self) -> None:
        self.learn(np.vstack(self._visited))
        self._visited = []
        self.wanders = True

    def learn(self, standard: Array) -> None:
        self.mixture = self.mixture.refitted(standard, np.ones(len(standard)), self.rng)
        self.mixture = replace(self.mixture, df=np.minimum(self.mixture.df, 12.0))
        self._proposal, self._queue = self.mixture.with_defensive_component(), []
        self._log_proposal = self._proposal.log_density(self.standard)

    def _tuned_steps(self, count: int) -> tuple[Array, list[tuple[Array, Array]], float]:
        visited, states, rates = [], [], []
        for i in range(count):
            rates.append(self.step().mean())
            visited.append(self.standard.copy())
            if count - i <= 3:
                states.append((self.x.copy(), self.frame.constants.copy()))
            if len(self._rates) * len(self.value) >= 96 or np.mean(self._rates) < 0.3:
                rate, self._rates = float(np.mean(self._rates)), []
                self.leaps = min(
                    self.leaps
                    + (rate < 0.72)
                    + (rate < 0.3) * self.leaps // 2
                    - (rate > 0.93 and self.leaps > 1),
                    32,
                )
        return np.array(visited), states, float(np.mean(rates[count // 2 :]))

    def warm_up(self) -> int:
        """Tune everything, and say how many steps one draw should take."""
        rounds = max(8, 200 // len(self.value))
        _, states, rate = self._tuned_steps(rounds)
        self.target.match(states)
        self._restart()
        for attempt in range(4):
            self.wanders = rate < 0.45
            visited, _, rate = self._tuned_steps(2 * rounds * 2**attempt)
            self.learn(np.vstack(list(visited[rounds // 2 :])))
            centred = visited - visited.mean(axis=(0, 1))
            lag = float(
                np.max((centred[1:] * centred[:-1]).mean(axis=(0, 1)) / centred.var(axis=(0, 1)))
            )
            if (memory := (1 + lag) / max(1 - lag, 1e-3)) < len(visited) / 3:
                break
        return max(int(memory / 4 + 0.8), 1)
