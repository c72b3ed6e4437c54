"""Draws of a fit's parameters, alone or together with the effects of its groups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.arguments import choose, refuse_oversize
from bayestobit.blocks.block import Effects
from bayestobit.data.grouping import Grouping
from bayestobit.estimands.simulation import impute, in_draws
from bayestobit.estimation.uncertainty import Delta, Draws, Uncertainty
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.sampling.run import Run

_NORMAL_DRAWS = 4000  # as many as a default posterior has
_AFFORDABLE_EFFECTS = 4_000_000  # values, which take some seconds to draw
_FEWEST_WITH_EFFECTS = 100  # draws


class ThinnedDraws(NamedTuple):
    """Some draws of each chain, with the groups' effects in each."""

    positions: Array  # within a chain
    theta: Array  # draws of all chains x entries
    effects: Effects

    @property
    def chains(self) -> int:
        return len(self.theta) // len(self.positions)


class JointDraws(NamedTuple):
    """Every draw that has the groups' effects."""

    parameters: Draws
    effects: Effects

    def effects_of(self, groupings: Sequence[Grouping]) -> Effects:
        return {grouping: self.effects[grouping] for grouping in groupings}


class DrawSource:
    """Takes the parameters from the fit's uncertainty, and draws the effects given them."""

    def __init__(self, family: Family, uncertainty: Uncertainty):
        self.family = family
        self.uncertainty = uncertainty

    def parameters(self, rng: np.random.Generator) -> Draws:
        """The posterior, or draws from the normal approximation."""
        if isinstance(self.uncertainty, Delta):
            return self.uncertainty.drawn(rng, _NORMAL_DRAWS)
        return self.uncertainty

    def without_effects(self, count: int | None, rng: np.random.Generator) -> ThinnedDraws:
        """`count` evenly spaced draws of each chain; by default all."""
        positions, theta = self.parameters(rng).thinned(count)
        return ThinnedDraws(positions, theta, {})

    def with_effects(self, count: int | None, rng: np.random.Generator) -> ThinnedDraws:
        """The same, with the effects of every grouping."""
        family = self.family
        thinned = self.without_effects(count, rng)
        if not family.groupings:
            return thinned
        refuse_oversize(family.blocks.effect_count, len(thinned.theta), "Take fewer draws.")
        points = family.layout.points(thinned.theta)[:, : family.layout.size]
        effects = family.likelihood.accurate_at(points).draw_effects(points, rng)
        return thinned._replace(effects=effects)

    def with_latent(
        self, count: int | None, rng: np.random.Generator
    ) -> tuple[ThinnedDraws, Array]:
        """The same, and the latent outcomes given the data (locations x draws x rows)."""
        draws = self.with_effects(count, rng)
        way_out = "Pass a smaller draws=."
        refuse_oversize(
            len(self.family.locations) * len(self.family.sample), len(draws.theta), way_out
        )
        return draws, impute(self.family, draws.theta, draws.effects, rng)


class SampledEffects(DrawSource):
    """For a run whose sampler kept the effects, perhaps in only some of its draws."""

    def __init__(self, family: Family, uncertainty: Draws, run: Run):
        super().__init__(family, uncertainty)
        self.run = run

    def with_effects(self, count: int | None, rng: np.random.Generator) -> ThinnedDraws:
        run = self.run
        chains, length = run.shape
        in_theta = (np.arange(chains)[:, None] * length + run.with_effects).ravel()
        # Thinning their serial numbers tells which of the draws with effects to keep.
        serial_numbers = Draws(np.arange(in_theta.size)[:, None], chains)
        in_chain, kept_numbers = serial_numbers.thinned(count)
        kept = kept_numbers[:, 0] if count else slice(None)
        return ThinnedDraws(
            positions=run.with_effects[in_chain],
            theta=self.uncertainty.theta[in_theta[kept]],
            effects=in_draws(run.effects, kept),
        )


class FewerEffects(DrawSource):
    """For slopes that were integrated out of many groups, and are dear to draw."""

    uncertainty: Draws

    def with_effects(self, count: int | None, rng: np.random.Generator) -> ThinnedDraws:
        chains = self.uncertainty.chains
        length = len(self.uncertainty.theta) // chains
        draws = max(_AFFORDABLE_EFFECTS // self.family.blocks.effect_count, _FEWEST_WITH_EFFECTS)
        return super().with_effects(count or min(-(-draws // chains), length), rng)


class LeastSquaresDraws(DrawSource):
    """The exact t and chi-square laws of least squares, as in R's lm."""

    uncertainty: Delta

    def parameters(self, rng: np.random.Generator) -> Draws:
        estimate = self.uncertainty.estimate
        df = self.uncertainty.df
        normal = super().parameters(rng).theta
        pairs = len(normal) // 2  # the two halves are antithetic, and share their chi-squares
        stratified = (rng.permutation(pairs) + 0.5) / pairs
        chi_squares = np.tile(special.chdtri(df, stratified), 2)
        theta = estimate + (normal - estimate) * np.sqrt(df / chi_squares)[:, None]
        row_count = self.family.sample.weights.sum()
        theta[:, -1] = estimate[-1] + np.log(row_count / chi_squares) / 2  # log sigma
        return Draws(theta, chains=1)


def groupings_named(family: Family, names: Sequence[str]) -> list[Grouping]:
    """The groupings that have these names; all of them if no name is given."""
    by_name = {grouping.name: grouping for grouping in family.groupings}
    if not by_name:
        raise ValueError(
            "Only a model with group=, or a term such as (1 | id), has effects of groups."
        )
    named = [by_name[choose("factor", name, by_name)] for name in names]
    return named or list(by_name.values())
