"""What is asked of a sampler, and what every sampler returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from bayestobit.blocks.block import Effects
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.pymc.idata import THINNED_EFFECTS, draws_of, from_tree
from bayestobit.sampling.convergence import JUDGED_DRAWS


class Request(NamedTuple):
    chains: int
    draws: int  # in each chain
    rng: np.random.Generator
    exact: bool = False  # whether few rows may not stand for many

    @property
    def length(self) -> int:
        """Of the chains that are judged. A shorter request gets their start."""
        return max(self.draws, -(-JUDGED_DRAWS // self.chains))


class Method(NamedTuple):
    """How draws were made, as reports and saved files tell it."""

    engine: Literal["fast", "nuts", "external"]
    method: str  # in the package's words
    algorithm: str  # in a paper's
    is_extended: bool = False  # whether their model had further terms, priors or data
    power: float = 1.0  # of a quasi-likelihood, which makes its dispersion Pearson's

    @staticmethod
    def fast(kind: str, details: str) -> Method:
        return Method("fast", f"the fast sampler ({details})", f"{kind} sampler ({details})")


@dataclass(frozen=True)
class Run:
    """Arrays are chains x draws x ..., but for the effects.

    Attributes:
        natural: The parameters, as the summary shows them.
        coefficients: Those of each block that follow the parameters in theta.
        effects: Those of groups, if they were sampled, at the positions `with_effects` of every
            chain in turn.
        scales: Hyperparameters that are no parameters, by their names in PyMC.
        moved: Whether each draw differs from the one before.
        tree: The sampler's own, if it made one.
        faults: What is wrong with it, in words.
    """

    natural: Array
    facts: Method
    coefficients: list[Array] = field(default_factory=list)
    effects: Effects = field(default_factory=dict)
    with_effects: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    scales: dict[str, Array] = field(default_factory=dict)
    moved: Array | None = None
    tree: xr.DataTree | None = None
    faults: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws, _ = self.natural.shape
        return chains, draws

    def theta(self, family: Family) -> Array:
        """Draws of all chains x entries."""
        parts = [family.layout.from_natural(self.natural), *self.coefficients]
        return np.hstack([part.reshape(-1, part.shape[2]) for part in parts])

    def described(self, words: str) -> Run:
        """With these words after those of its method."""
        facts = self.facts
        facts = facts._replace(method=facts.method + words, algorithm=facts.algorithm + words)
        return replace(self, facts=facts)

    @staticmethod
    def of_tree(family: Family, tree: xr.DataTree, facts: Method) -> Run:
        """The draws that NUTS made, that a user brings, or that a file holds."""
        natural = from_tree(family.layout, tree)
        posterior = tree["posterior"]
        coefficients = [draws_of(posterior, *b.variable_names) for b in family.blocks.in_theta]
        scalars = [str(name) for name, values in posterior.data_vars.items() if values.ndim == 2]
        scales = {name: draws_of(posterior, name) for name in scalars}
        effects, with_effects = _effects_in(family, tree)
        return Run(natural, facts, coefficients, effects, with_effects, scales, tree=tree)


def _effects_in(family: Family, tree: xr.DataTree) -> tuple[Effects, Array]:
    """Those of all factors, or of none, and the positions in a chain of their draws."""
    is_thinned = THINNED_EFFECTS in tree.children
    group = tree[THINNED_EFFECTS if is_thinned else "posterior"]
    positions = np.asarray(group["draw"]) if is_thinned else np.arange(group.sizes["draw"])
    effects = {}
    for grouping, block in family.blocks.by_grouping.items():
        if not set(block.variable_names) <= set(group.data_vars):
            return {}, positions[:0]
        terms = [draws_of(group, name) for name in block.variable_names]
        effects[grouping] = np.array([term.reshape(-1, block.level_count).T for term in terms])
    return effects, positions
