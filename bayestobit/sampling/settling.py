"""The warm-up of Gibbs chains, whose length follows from how slowly they mix."""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.progress import tracked
from bayestobit.sampling.chains import MarkovChains
from bayestobit.sampling.convergence import AMPLE, JUDGED_DRAWS, diagnose

_FIRST_WARM_UP = 80  # steps, of which the second half tells how well the chains mix
_SETTLED = 8  # a warm-up ends when it is this many times as long as the chains' memory
_NOISE = 5  # an autocorrelation time's relative variance, times the effective sample size


def thinning_once_settled(chains: MarkovChains, parameters: int) -> int:
    """Run on, twice as long each time, until the chains have long forgotten their starts.

    Returns how many steps one draw should take.
    """
    path: list[Array] = []
    length = _FIRST_WARM_UP
    while True:
        steps = length - len(path)
        for _ in tracked(range(steps), steps):
            chains.step()
            path.append(chains.theta()[:, :parameters])
        diagnosis = diagnose(np.stack(path[length // 2 :], axis=2).swapaxes(0, 1))
        draws = chains.count * length // 2
        longest = draws / np.nan_to_num(diagnosis.centre, nan=1).min()
        # The longest of many noisy autocorrelation times errs high by about its own error.
        memory = longest / (1 + np.sqrt(_NOISE * longest / draws))
        if length > _SETTLED * longest or memory > 4 * chains.most_thinning:
            return int(np.ceil(memory * AMPLE.centre / JUDGED_DRAWS))
        length *= 2
