"""The distribution of a few normal values: their conditionals, and the probability of a box."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestobit.likelihood.joint_normal import tails
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.cells import log_sum_over_first_axis, placed, taken
from bayestobit.numerics.distributions import NORMAL

_SMALLEST_BIVARIATE = 1e-9  # rounding swamps a smaller probability from the bivariate normal CDF
# For each side of a box beyond two, by its strongest correlation. A log probability is then right
# to about 1e-5 up to a correlation of 0.95.
_NODE_COUNTS = {0.7: 12, 0.88: 24}
_MOST_NODES = 48


class Tail(NamedTuple):
    """The values above `edge` where `sign` is 1, and below it where `sign` is -1."""

    edge: Value
    sign: Value

    @property
    def ends(self) -> tuple[Array, Array]:
        is_above = self.sign > 0
        return np.where(is_above, self.edge, -np.inf), np.where(is_above, np.inf, self.edge)


class Bracket(NamedTuple):
    low: Value
    high: Value


type Box = Mapping[str, Tail | Bracket]  # only its last side may be a bracket


def pair(first: str, second: str) -> frozenset[str]:
    return frozenset((first, second))


@dataclass(frozen=True)
class Normals:
    """All by the values' keys. `links` are atanh of the correlation of each `pair`."""

    locations: Mapping[str, Value]
    log_sds: Mapping[str, Value]
    links: Mapping[frozenset[str], Value]

    def standardised(self, key: str, value: Value) -> Value:
        return (value - self.locations[key]) * ad.exp(-self.log_sds[key])

    def log_density(self, key: str, value: Value) -> Value:
        return NORMAL.log_pdf(self.standardised(key, value)) - self.log_sds[key]

    def depth(self, key: str, tail: Tail) -> Value:
        """How many SDs the location lies inside a `tail`."""
        return (self.locations[key] - tail.edge) * (ad.exp(-self.log_sds[key]) * tail.sign)

    def given(self, key: str, value: Value) -> "Normals":
        """The others, once one has taken this `value`."""
        return self._given(key, value - self.locations[key], self.log_sds[key])

    def given_error(self, key: str, error: Value) -> "Normals":
        """The same, for a standardised value."""
        return self._given(key, error, 0.0)

    def _given(self, key: str, deviation: Value, log_unit: Value) -> "Normals":
        links = {other: self.links[pair(key, other)] for other in self.locations if other != key}
        locations = {}
        log_sds = {}
        for other, link in links.items():
            slope = ad.tanh(link) * ad.exp(self.log_sds[other] - log_unit)
            locations[other] = self.locations[other] + deviation * slope
            log_sds[other] = self.log_sds[other] - ad.log(ad.cosh(link))
        partial_links = {}
        for first, second in itertools.combinations(links, 2):
            explained = ad.tanh(links[first]) * ad.tanh(links[second])
            covariance = ad.tanh(self.links[pair(first, second)]) - explained
            inverse_sds = ad.cosh(links[first]) * ad.cosh(links[second])
            partial_links[pair(first, second)] = ad.arctanh(covariance * inverse_sds)
        return Normals(locations, log_sds, partial_links)

    def mapped(self, function: Callable[[Value], Value]) -> "Normals":
        return Normals(
            {key: function(location) for key, location in self.locations.items()},
            {key: function(log_sd) for key, log_sd in self.log_sds.items()},
            {keys: function(link) for keys, link in self.links.items()},
        )

    # The probability of a box

    def log_probability(self, box: Box) -> Value:
        """Of lying in the `box`, which has a side for each value."""
        (key, side), *others = box.items()
        if not others:
            if isinstance(side, Tail):
                return NORMAL.log_cdf(self.depth(key, side))
            return NORMAL.log_between(*(self.standardised(key, end) for end in side))
        if len(others) > 1:
            return self._by_quantiles(box)
        probability = self._bivariate(box)
        is_imprecise = np.asarray(value_of(probability) < _SMALLEST_BIVARIATE)
        if not is_imprecise.any():
            return ad.log(probability)
        cells = partial(taken, mask=is_imprecise)
        small_box = {key: type(side)(*map(cells, side)) for key, side in box.items()}
        precise = self.mapped(cells)._by_legendre(small_box)
        # Adding 1 keeps the logarithm finite in the cells that do not use it.
        by_formula = ad.log(probability + is_imprecise * 1.0)
        return ad.where(is_imprecise, placed(precise, is_imprecise), by_formula)

    def _split(self, box: Box) -> tuple[str, Tail, Box]:
        """The first key, its side, and the rest of the box."""
        (key, tail), *others = box.items()
        assert isinstance(tail, Tail)
        return key, tail, dict(others)

    def _bivariate(self, box: Box) -> Value:
        first, tail, rest = self._split(box)
        ((second, side),) = rest.items()
        depth = self.depth(first, tail)
        rho = ad.tanh(self.links[pair(first, second)])
        if isinstance(side, Tail):
            return both_below(depth, self.depth(second, side), rho * (tail.sign * side.sign))
        low, high = (self.standardised(second, end) for end in side)
        return both_below(depth, high, rho * -tail.sign) - both_below(depth, low, rho * -tail.sign)

    def _by_legendre(self, box: Box) -> Value:
        """It keeps its precision far out in the tails. The cells lie along one axis."""
        key, tail, rest = self._split(box)
        nodes, weights = (part[:, None] for part in tails.LEGENDRE)
        errors, log_weights = tails.legendre_node(-self.depth(key, tail), nodes, weights)
        given = self.given_error(key, errors * tail.sign)
        return log_sum_over_first_axis(given.log_probability(rest) + log_weights)

    def _by_quantiles(self, box: Box) -> Value:
        key, tail, rest = self._split(box)
        log_first = NORMAL.log_cdf(self.depth(key, tail))
        links = [value_of(self.links[pair(key, other)]) for other in rest]
        strongest = np.tanh(max(np.abs(link).max() for link in links))
        counts = [count for limit, count in _NODE_COUNTS.items() if strongest <= limit]
        rule = tails.hermite_shares(min(counts, default=_MOST_NODES))
        log_shares, weights = map(self._on_new_axis, rule)
        given = self.given_error(key, tails.quantile_node(log_first, log_shares) * tail.sign)
        return log_first + log_sum_over_first_axis(given.log_probability(rest) + np.log(weights))

    def nodes(self, box: Mapping[str, Tail], count: int) -> tuple[dict[str, Value], Value]:
        """A rule for the mean inside the `box`, with `count` nodes for each side.

        It has the values by key, and their shares. The nodes lie along a new first axis.
        """
        log_shares, weights = tails.hermite_shares(count)
        grid = np.indices([count] * len(box)).reshape(len(box), -1)
        law = self
        values: dict[str, Value] = {}
        log_weights = self._on_new_axis(np.log(weights[grid]).sum(axis=0))
        for (key, tail), positions in zip(box.items(), grid, strict=True):
            log_mass = NORMAL.log_cdf(law.depth(key, tail))
            if values:  # the first side's is the same at all nodes
                log_weights = log_weights + log_mass
            error = tails.quantile_node(log_mass, self._on_new_axis(log_shares[positions]))
            values[key] = law.locations[key] + error * (ad.exp(law.log_sds[key]) * tail.sign)
            law = law.given(key, values[key])
        return values, ad.exp(log_weights - log_sum_over_first_axis(log_weights))

    def _on_new_axis(self, nodes: Array) -> Array:
        axes = max(np.ndim(value_of(location)) for location in self.locations.values())
        return nodes.reshape(-1, *[1] * axes)
