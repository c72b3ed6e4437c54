"""Several outcomes of each row, whose errors are jointly normal.

These are seemingly unrelated regressions (Zellner, 1962), in which any value may be censored
(Huang, 1999) or show only its sign (Chib and Greenberg, 1998).
"""

import copy
import itertools
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from bayestobit.blocks.block import Words
from bayestobit.blocks.errors.covariance import Entries
from bayestobit.blocks.errors.unstructured import Unstructured
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.joint_sample import JointSample, padded
from bayestobit.data.limits import Limits
from bayestobit.data.observed import Observed
from bayestobit.families.dependence import Dependence
from bayestobit.families.family import Family
from bayestobit.families.margins import Margin, equation_names
from bayestobit.families.responses import LatentResponse
from bayestobit.families.wording import Wording
from bayestobit.notices import BayesTobitWarning
from bayestobit.numerics.autodiff import Array

_MOST_CORRELATIONS_IN_TEXT = 6  # a report leaves more to its table


class JointFamily(Family):
    """The units of its errors are the rows, and their positions the outcomes.

    It has the likelihood, and its `margins` have the expected values and the replicates. Its
    `observed` is rows x outcomes.
    """

    sample: JointSample
    dependence: Dependence
    default_effects = ()

    def __init__(self, members: Mapping[str, Family]):
        names = list(members)
        sample = JointSample({name: member.sample for name, member in members.items()})
        responses = [_renamed_response(name, members[name], sample) for name in names]
        observed = Observed.side_by_side([response.observed for response in responses])
        self.members = dict(members)
        self.locations = tuple(response.names.key for response in responses)
        self.dependence = _dependence(names, responses, observed)
        predictors = [response.predictors[0] for response in responses]
        predictors += self.dependence.covariance.predictors

        notes = list(sample.notes)
        for name, member in members.items():
            notes += [f"In the model of {name}: {note}" for note in member.sample.notes]
        outcomes = ", ".join(member.outcome_name for member in members.values())
        with warnings.catch_warnings(action="ignore", category=BayesTobitWarning):  # as the members
            super().__init__(sample, Limits(), outcomes, observed, responses, predictors)
        sample.notes[:] = notes

        self.quantities = {
            which: quantity
            for which, quantity in next(iter(members.values())).quantities.items()
            if all(which in member.quantities for member in members.values())
        }
        self.wording = _wording(members, observed)
        self.correlations = _correlations_in_words(names)
        self.margins = {}
        for name, member in members.items():
            others = [other for other in names if other != name]
            self.margins[name] = Margin(name, member, sample.rows[name], others, self)

    def needing_an_outcome(self, call: str, of: str = "fit") -> ValueError:
        first = next(iter(self.members))
        return ValueError(f'{call} concerns one outcome. Name it first: {of}["{first}"].{call}.')

    def means(self, *_: Any) -> NoReturn:
        raise self.needing_an_outcome("predict()")

    def draw(self, *_: Any) -> NoReturn:
        raise self.needing_an_outcome("simulate()")

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        """NaN where a row lacks the outcome."""
        entries = self.dependence.entries
        values = self.dependence.draw_latent(p, rng)
        latent = np.full((len(self.locations), len(self.sample), values.shape[1]), np.nan)
        latent[entries.equations, entries.rows] = values
        return latent


def _renamed_response(name: str, member: Family, sample: JointSample) -> LatentResponse:
    """A member's, in all rows and under its names in the joint model. Its priors stay the same."""
    assert member.latent
    names = equation_names(name)
    rows = sample.rows[name]
    response = copy.copy(member.latent)
    location = replace(
        response.predictors[0],
        key=names.key,
        names=[names.prefix + column for column in response.predictors[0].names],
        prefix=names.prefix,
        design=sample.design(names.formula),
    )
    if scale := response.scale:
        scale = replace(scale, key=names.scale_key, names=[names.sigma])
        response.predictors = [replace(location, scale_key=scale.key), scale]
    else:
        response.predictors = [location]
    response.names = names
    response.terms = []
    low, high = (padded(end, rows) for end in member.observed.ends)
    response.observed = Observed(padded(member.observed.value, rows), brackets=(low, high))
    lower, upper = response.limits
    response.limits = (padded(lower, rows, -np.inf), padded(upper, rows, np.inf))
    return response


def _dependence(names: list[str], responses: list[LatentResponse], shown: Observed) -> Dependence:
    rows, outcomes = np.nonzero(shown.seen)
    low, high = (end[rows, outcomes] for end in shown.ends)
    keys = [response.names.key for response in responses]
    entries = Entries(keys, outcomes, rows, rows, outcomes, low, high)
    covariance = Unstructured(names, [response.scale for response in responses])
    if pair := covariance.never_together(entries):
        raise ValueError(
            f"No row has both {pair[0]!r} and {pair[1]!r}, so nothing tells their correlation. "
            "Leave one of them out, and fit it alone. If each outcome has rows of its own, give "
            "the table one row for each sample, and a column for each outcome."
        )
    covariance.words = Words(
        feature="correlated normal errors",
        sentence="The errors of each observation's outcomes were jointly normal, with any "
        "correlations. Missing outcomes were taken to be missing at random.",
        spelling="Joint",
    )
    return Dependence(covariance, entries)


def _wording(members: Mapping[str, Family], observed: Observed) -> Wording:
    complete = observed.seen.all(axis=1).sum()
    return Wording(
        name=f"Joint model of {len(members)} outcomes",
        noun="a joint model",
        features=(),
        rows=f"{complete:,} with every outcome",
        reason="",
        meaning="",
        if_untestable="They concern one outcome. Run them on the mle() of that outcome's model.",
    )


def _correlations_in_words(names: list[str]) -> dict[str, str]:
    pairs = list(itertools.combinations(names, 2))
    if len(pairs) > _MOST_CORRELATIONS_IN_TEXT:
        return {}
    return {f"cor[{a},{b}]": f"correlation between the errors of {a} and {b}" for a, b in pairs}
