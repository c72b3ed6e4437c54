"""Endogenous regressors: each has an equation, whose error is jointly normal with the outcome's.

Expected values use the outcome's own response, on a location and scale given those errors.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.predictors import Predictors, constant
from bayestobit.data.grouping import Grouping
from bayestobit.data.limits import Window
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.given_probit import GivenProbit, over_probit_error
from bayestobit.families.means import CensoredMeans
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.responses import Binary, Exact, LatentResponse
from bayestobit.families.selected_normal import SelectedNormal
from bayestobit.families.stage_groups import StageEffects, with_groups_as_errors
from bayestobit.formula.design import Design
from bayestobit.likelihood.joint_normal.rows import JointNormal
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import NORMAL


class FirstStages:
    """`kind` is what `first_stage=` takes. By default a 0/1 regressor gets a probit.

    Attributes:
        keys: Of each regressor's equation.
        data: The regressors themselves, which are read among the predictors.
        rhos: The keys of each first stage's correlation with the outcome.
        joint: The first stages and the outcome.
        is_binary: Whether there is one first stage, which is a probit.
        is_chosen: Whether the user said which kind to take.
    """

    def __init__(self, sample: Sample, kind: str | None, outcome: LatentResponse):
        self.keys = sample.stages
        self.names = [sample.outcome_name(key) for key in self.keys]
        regressors = [sample.outcome(key) for key in self.keys]
        self.has_dummy = any(np.isin(values, (0, 1)).all() for values in regressors)
        self.is_binary = self.has_dummy and kind != "linear"
        self.is_chosen = kind is not None
        if kind == "probit" and not self.has_dummy:
            raise ValueError(f'first_stage="probit" needs a 0/1 regressor, not {self.names[0]}.')
        if self.is_binary and len(regressors) > 1:
            raise ValueError(
                "A 0/1 endogenous regressor must be the only endogenous one, unless "
                'first_stage="linear".'
            )

        self.responses: list[LatentResponse] = []
        self.data: dict[str, Design] = {}
        for key, values in zip(self.keys, regressors, strict=True):
            self.responses.append(self._response(sample, key, values))
            regressor = Design(sample.left_side(key), sample.frame)
            regressor.is_held = True
            sample.design(key).is_held = True
            self.data[f"{key} value"] = regressor

        correlations = _correlation_keys(self.keys, self.names)
        members = [response.member for response in (*self.responses, outcome)]
        self.joint = JointNormal(members, correlations)
        self.rhos = [correlations[key, "location"] for key in self.keys]
        self.predictors = [constant(key, "rho", key) for key in correlations.values()]
        for response in self.responses:
            self.predictors += response.predictors

    def _response(self, sample: Sample, key: str, values: Array) -> LatentResponse:
        name = sample.outcome_name(key)
        names = EquationNames(
            formula=key, key=key, scale_key=f"{key} scale", prefix=f"{key}:", sigma=f"{key}:sigma"
        )
        if self.is_binary:
            return Binary(sample, Observed.sign(values), name, names)
        return Exact(sample, Observed(values), name, names)

    # The outcome, given the first stages' errors

    def given(self, p: Predictors, error: Value | None = None) -> Predictors:
        """The outcome's predictors given a probit's `error`, or else the continuous regressors."""
        law = self.joint.law(p, [*self.keys, "location"])
        for key in self.keys:
            if error is None:
                law = law.given(key, p[f"{key} value"])
            else:
                law = law.given_error(key, error)
        return p | {"location": law.locations["location"], "scale": law.log_sds["location"]}

    def _sign(self, p: Predictors) -> Any:
        """Of a probit first stage: 1 where its regressor is 1, and -1 where it is 0."""
        return 2.0 * p[f"{self.keys[0]} value"] - 1.0

    def means(self, response: LatentResponse, p: Predictors, window: Window) -> Any:
        """The outcome's distribution, given what each row shows of the first stages' errors.

        If `p` lacks the first stages, as for a row of means, it is that over all their errors.
        """
        if self.keys[0] not in p:
            return response.averaged(p, window)
        p = with_groups_as_errors(self.joint, p)
        if not self.is_binary:
            return response.averaged(self.given(p), window)
        by_quadrature = partial(self._mixed_over_errors, response)
        plain = response.averaged(p, window)
        if not isinstance(plain, CensoredMeans) or plain.is_truncated:
            return by_quadrature(p, window)
        sign = self._sign(p)
        covariance = ad.tanh(p[self.rhos[0]]) * ad.exp(p.get("scale", 0.0))
        correlation = covariance / plain.sigma * sign
        outcome = SelectedNormal(plain.latent, plain.sigma, p[self.keys[0]] * sign, correlation)
        return GivenProbit(outcome, p, Window(plain.lower, plain.upper), by_quadrature)

    def _mixed_over_errors(
        self, response: LatentResponse, p: Predictors, window: Window
    ) -> MixedMeans:
        """By quadrature over a probit's error, which keeps its precision far out in the tails."""
        sign = self._sign(p)
        return over_probit_error(
            p[self.keys[0]] * sign,
            lambda error: response.averaged(self.given(p, error * sign), window),
        )

    def draw_effects(
        self,
        blocks: Blocks,
        p: Predictors,
        rng: np.random.Generator,
        codes: Mapping[Grouping, Array],
    ) -> dict[tuple[Grouping, int], Array]:
        """What the rows' regressors tell of new groups, as `in_new_levels` takes it."""
        has_groups = any(self.keys[0] in block.keys for block in blocks.by_grouping.values())
        if not has_groups or self.keys[0] not in p:
            return {}
        return StageEffects(self.joint, blocks, p, codes).draw(rng)

    def given_drawn_errors(self, p: Predictors, rng: np.random.Generator) -> Predictors:
        """As `given`, with a probit's error drawn on the side that the row shows."""
        if self.keys[0] not in p:
            return p
        if not self.is_binary:
            return self.given(p)
        sign = self._sign(p)
        low = -sign * p[self.keys[0]]
        return self.given(p, sign * NORMAL.draw_between(rng, low, np.full(low.shape, np.inf)))


def _correlation_keys(keys: Sequence[str], names: Sequence[str]) -> dict[tuple[str, str], str]:
    """For each pair of errors: those of the first stages' `keys`, and last the outcome's."""
    regressors = dict(zip(keys, names, strict=True))
    correlations = {}
    for first, second in itertools.combinations([*keys, "location"], 2):
        if second == "location":
            name = f"rho[{regressors[first]}]"
        else:
            name = f"first_stage:cor({regressors[first]},{regressors[second]})"
        correlations[first, second] = name
    return correlations
