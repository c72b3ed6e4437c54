"""One outcome of a joint model: its own model, and where that stands in the joint one."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from bayestobit.arguments import first_few
from bayestobit.blocks.block import Block, Effects
from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.predictors import Predictor
from bayestobit.data.joint_sample import formula_key
from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array


def equation_names(name: str) -> EquationNames:
    """Those of the outcome `name` in the joint model."""
    prefix = f"{name}:"
    return EquationNames(
        formula_key(name), f"{prefix}location", f"{prefix}scale", prefix, f"{prefix}sigma"
    )


class Margin:
    """Under jointly normal errors, each outcome has the distribution of its own model.

    Attributes:
        family: That model's, but without a likelihood, which would ignore the other outcomes.
        rows: The mask of its rows among the joint model's.
        positions: Those of its entries of theta in the joint theta.
        names: For each of its parameters, the name in the joint summary.
    """

    def __init__(self, name: str, member: Family, rows: Array, others: list[str], joint: Family):
        self.name = name
        self.prefix = equation_names(name).prefix
        self.rows = rows
        self.company = f"jointly with {first_few(others)}"
        self._joint = joint
        self.family = member.changed(
            wording=member.wording._replace(features=(*member.wording.features, self.company)),
            is_least_squares=False,
            integrating=partial(_refuse_likelihood, name),
        )
        self._blocks = {block: self._counterpart(block) for block in member.blocks}
        self.positions = self._positions()
        in_joint = [joint.layout.names[i] for i in self.positions[: member.layout.size]]
        self.names = dict(zip(member.layout.names, in_joint, strict=True))

    def _counterpart(self, block: Block) -> tuple[Block, list[int]]:
        """The joint model's block, and the positions of this one's terms among its terms."""
        if not block.grouping:
            (smooth,) = (b for b in self._joint.blocks if b.name == self.prefix + block.name)
            return smooth, list(range(block.width))
        columns = set(block.grouping.columns)
        by_grouping = self._joint.blocks.by_grouping
        (shared,) = (b for grouping, b in by_grouping.items() if set(grouping.columns) == columns)
        return shared, [shared.terms.index(self.prefix + term) for term in block.terms]

    def _positions(self) -> Array:
        own = self.family.equations
        joint = self._joint.equations
        names = equation_names(self.name)
        keys = {"location": names.key, "scale": names.scale_key}
        for block, (shared, terms) in self._blocks.items():
            counterparts = _hyperparameters_by_terms(shared)
            for concerned, predictor in _hyperparameters_by_terms(block).items():
                keys[predictor.key] = counterparts[frozenset(terms[j] for j in concerned)].key
            keys[block.name] = shared.name
        positions = np.empty(own.width, dtype=int)
        for key in [*own.layout.slices, *(block.name for block in own.blocks.in_theta)]:
            positions[own.slices[key]] = np.arange(joint.width)[joint.slices[keys[key]]]
        return positions

    def theta(self, joint_theta: Array) -> Array:
        """Its own (draws x entries).

        Theta holds correlations of group effects given earlier ones, which may be another
        outcome's. So they pass through plain correlations.
        """
        restated = self.family.layout.restated
        own = joint_theta[:, self.positions]
        if not any(c.correlations for block in self._blocks for c, _ in block.components):
            return own
        stated = joint_theta.copy()
        for covariance, at in self._joint.layout.restated:
            if np.isin(at, self.positions).sum() > 1:
                stated[:, at], _ = covariance.stated(joint_theta[:, at], False)
        own = stated[:, self.positions]
        for covariance, at in restated:
            own[:, at] = covariance.unstated(own[:, at], False)
        return own

    def effects(self, joint_effects: Effects) -> Effects:
        """Its own terms, in its own levels."""
        effects = {}
        for block, (shared, terms) in self._blocks.items():
            if block.grouping and shared.grouping in joint_effects:
                levels = np.empty(block.level_count, dtype=int)
                levels[block.codes] = shared.codes[self.rows]
                effects[block.grouping] = joint_effects[shared.grouping][np.ix_(terms, levels)]
        return effects


def _hyperparameters_by_terms(block: Block) -> dict[frozenset[int], Predictor]:
    """Each SD by the position of its term, and each correlation by those of its two."""
    by_terms = {}
    for covariance, (positions, *_) in block.components:
        for j, sd in enumerate(covariance.sds):
            by_terms[frozenset([positions[j]])] = sd
        for (j, k), correlation in zip(covariance.pairs, covariance.correlations, strict=True):
            by_terms[frozenset([positions[j], positions[k]])] = correlation
    return by_terms


def _refuse_likelihood(name: str, *_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        f"This needs the likelihood, which is that of all outcomes together. Ask the whole "
        f"result, without [{name!r}]."
    )
