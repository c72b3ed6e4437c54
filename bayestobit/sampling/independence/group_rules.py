"""Quadrature over groups: rough while the sampler learns, and exact for its draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayestobit.families.family import Family
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.marginal.quadrature import QuadratureLikelihood
from bayestobit.numerics import quadrature
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Peak
from bayestobit.sampling.independence.mixture import Mixture

MOST_ERROR = 0.01  # of the log density, over all groups
_CHEAP = 24  # nodes for a typical group with one intercept; up to here, rough rules are exact
_MOST_CELLS = 3e9  # rows x nodes x draws; beyond this, NUTS on the intercepts themselves is faster


class TooFine(Exception):
    """No rule that can be afforded is accurate."""


@np.errstate(all="ignore")
def accurate_for_sampling[L: MarginalLikelihood](likelihood: L, anchor: Array, points: Array) -> L:
    """With rules that suit the extremes of `points`, if it has any."""
    tolerance = min(3e-4, MOST_ERROR / len(likelihood.weights))
    return likelihood.tuned(np.vstack([anchor, likelihood.layout.extremes(points)]), tolerance)


@dataclass(frozen=True)
class _Patchwork:
    """Rules by sharpness, and by the nearest mode: nodes follow only from a nearby anchor."""

    family: Family
    modes: Mixture
    cuts: Array
    rules: dict[int, QuadratureLikelihood]

    def sharpness(self, points: Array) -> Array:
        """The logarithm of sigma_group over sigma."""
        slices = self.family.layout.slices
        scale = points[:, slices["scale"].start] if "scale" in slices else 0.0
        return points[:, slices["sigma_group"].start] - scale

    def cells(self, points: Array) -> Array:
        count = len(self.modes.shares)
        nearest = self.modes.log_components(points).argmax(axis=0) if count > 1 else 0
        return nearest + count * self.cuts.searchsorted(self.sharpness(points))

    def of(self, cell: int) -> QuadratureLikelihood:
        return self.rules.get(cell) or self.rules[cell % len(self.modes.shares)]

    def total(self, points: Array) -> Array:
        cells, values = self.cells(points), np.empty(len(points))
        for cell in np.unique(cells):
            values[cells == cell] = self.of(cell).total(points[cells == cell])
        return values


class GroupRules:
    def __init__(self, family: Family, modes: Sequence[Peak], rng: np.random.Generator):
        likelihood = family.likelihood
        assert isinstance(likelihood, QuadratureLikelihood)
        self._family = family
        self._cheap, rules = _CHEAP * len(likelihood.keys) ** 3, {}
        for i, mode in enumerate(modes):
            near = mode.point + rng.standard_normal((200, len(mode.point))) @ mode.root.T
            rules[i] = accurate_for_sampling(likelihood, mode.point, near)
            if rules[i].nodes > self._cheap:
                rules[i] = rules[i].with_rules(
                    np.minimum(rules[i].rule_levels, quadrature.FIRST_STRETCHED)
                )
        self._rough = _Patchwork(
            family, Mixture.around(modes, np.ones(len(modes)), 5.0), np.zeros(0), rules
        )

    def total(self, points: Array) -> Array:
        return self._rough.total(points)

    def _suited(self, patchwork: _Patchwork, draws: Array, anchor_anew: bool) -> _Patchwork:
        cells, rules = patchwork.cells(draws), dict(patchwork.rules)
        for cell in np.unique(cells):
            own, old = draws[cells == cell], patchwork.of(cell)
            middle = own[np.argsort(patchwork.sharpness(own))[len(own) // 2]]
            rules[cell] = accurate_for_sampling(
                old, middle if anchor_anew else old.anchor_point, own
            )
        return replace(patchwork, rules=rules)

    def correction(self, draws: Array) -> Callable[[Array], Array] | None:
        """What exact rules add to those of `total`, for points like `draws`; None if nothing.

        From here on, `total` uses the exact ones.
        """
        rough, exact = self._rough, self._suited(self._rough, draws, False)
        if all(rules is rough.of(cell) for cell, rules in exact.rules.items()):
            return None
        if not len(exact.cuts) and max(rules.nodes for rules in exact.rules.values()) > self._cheap:
            # Few draws have so sharp an integrand that they need the finest rules.
            cuts = np.quantile(exact.sharpness(draws), [0.4, 0.7, 0.9, 0.98])
            exact = self._suited(replace(exact, cuts=cuts), draws, True)
        cells, counts = np.unique(exact.cells(draws), return_counts=True)
        nodes, error = counts @ [(exact.of(c).nodes, exact.of(c).error) for c in cells] / len(draws)
        if error > MOST_ERROR or (
            nodes > self._cheap and nodes * len(self._family.sample) * 4000 > _MOST_CELLS
        ):
            raise TooFine
        self._rough = exact
        return lambda points: exact.total(points) - rough.total(points)
