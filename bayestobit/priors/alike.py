"""Priors that differ at most in their numbers, and so are evaluated in one call."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Link
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.priors.choices import Choice
from bayestobit.priors.walls import Walls


class AlikePriors(NamedTuple):
    """Parameters of one predictor whose priors have the same distribution."""

    indices: Array
    first: Choice
    arguments: Array  # keywords x parameters, for the priors that are known without PyMC
    walls: Walls

    @property
    def link(self) -> Link:
        return self.first.predictor.link

    def evaluate(self, values: Value) -> tuple[Value, Value]:
        """For `values` on the link scale: the natural ones, and the log density on that scale."""
        prior = self.first.prior
        natural = self.link.natural(values)
        # The zero gives a constant the shape and the derivatives of the values.
        log_jacobian = values * 0.0 + self.link.log_slope(values)
        if prior is None:
            is_flat_on_logarithm = self.first.predictor.role == "dispersion"
            log_pdf = -log_jacobian if is_flat_on_logarithm else 0.0
        elif prior.density:
            log_pdf = prior.density.log_pdf(natural - self.first.shift, *self.arguments)
        else:
            log_pdf = prior.log_pdf(natural)
        return natural, log_jacobian + log_pdf


def alike_priors(choices: Sequence[Choice]) -> list[AlikePriors]:
    members = defaultdict(list)
    for i, choice in enumerate(choices):
        prior = choice.prior
        # Those that only PyMC knows are compiled with their numbers, which must then agree too.
        kind = prior.name if prior and prior.density else prior
        members[choice.predictor.key, kind].append(i)
    return [_gathered(choices, indices) for indices in members.values()]


def _gathered(choices: Sequence[Choice], indices: list[int]) -> AlikePriors:
    first = choices[indices[0]]
    priors = [choices[i].prior for i in indices]
    arguments = np.array([prior.arguments for prior in priors if prior and prior.density]).T
    supports = np.array([prior.support if prior else (-np.inf, np.inf) for prior in priors])
    low, high = supports.T + first.shift
    walls = Walls.of_supports(low, high, first.predictor.link.domain)
    return AlikePriors(np.array(indices), first, arguments, walls)
