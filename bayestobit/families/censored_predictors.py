"""Predictors with non-detects, whose terms are jointly normal with the latent outcome.

The likelihood integrates over each censored value, as in Lynn (2001).
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictors, constant
from bayestobit.data.limits import Window
from bayestobit.data.sample import Sample
from bayestobit.families.censored_predictor import CensoredPredictor
from bayestobit.families.patched_means import Patch, PatchedMeans, StackedMeans
from bayestobit.families.responses import LatentResponse
from bayestobit.likelihood import terms
from bayestobit.likelihood.joint_normal.drawing import draw_between
from bayestobit.likelihood.joint_normal.law import Normals, Tail, pair
from bayestobit.likelihood.joint_normal.rows import JointNormal, Pattern
from bayestobit.likelihood.terms import Columns, RowFunction, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.cells import sum_over_first_axis, taken

# The fewest and the most nodes for each censored predictor of a row, by their number. The nodes
# multiply, so more predictors are refused.
_NODE_COUNTS = {1: (10, 96), 2: (6, 32), 3: (4, 12)}


def _refuse_other_features(sample: Sample, outcome: LatentResponse) -> None:
    formulas = sample.formulas.values()
    in_clusters = "Leave it out, and pass cluster= to mle() or fit()"
    reasons = {
        "needs normal errors. Leave errors= out": outcome.errors != "normal",
        "does not go with endogenous=. Leave one of them out": sample.stages,
        "does not go with us() or ar1(), which the predictor's equation would lack. "
        f"{in_clusters}": any(formula.errors for formula in formulas),
        "does not go with a grouped term: the predictor's equation would lack its effects, which "
        f"biases the estimates. {in_clusters}": sample.factors,
        "does not go with s(): the predictor's equation would lack that curve, which biases the "
        "estimates. Write terms without a penalty in its place, such as bs(x, df=5), which enter "
        "both": any(formula.smooths for formula in formulas),
    }
    for reason, holds in reasons.items():
        if holds:
            raise ValueError(f"censored_predictors= {reason}.")
    scale = sample.formulas.get("scale")
    for name in sample.censored_predictors:
        if scale and name in scale.variables:
            raise ValueError(f"{name!r} is censored, so it cannot stand in scale=. Leave it out.")


def _refuse_many_in_a_row(predictors: Sequence[CensoredPredictor]) -> None:
    counts = sum(~predictor.response.observed.exact * 1 for predictor in predictors)
    most = max(_NODE_COUNTS)
    if np.max(counts) > most:
        raise ValueError(
            f"{np.sum(counts > most):,} row(s) have more than {most} censored predictors, which is "
            "the most that can be integrated out. Leave a predictor out; or fill them in with "
            "impute() of a Joint model, and pool() the fits."
        )


def _with_columns(function: RowFunction, keys: Sequence[str], p: Predictors, c: Columns) -> Value:
    return function(p | {key: c[key] for key in keys}, c)


class _WithOutcome(JointNormal):
    """The predictors' terms and the outcome, whose law follows from its equation given them."""

    def __init__(
        self, alone: JointNormal, predictors: Sequence[CensoredPredictor], outcome: LatentResponse
    ):
        super().__init__([*alone.members.values(), outcome.member], {})
        self._alone = alone
        self._predictors = predictors

    def law(self, p: Predictors, keys: Sequence[str]) -> Normals:
        """Of all members, since no row lacks one."""
        alone = self._alone.law(p, list(self._alone.members))
        location = p["location"]
        loadings = {}  # what one SD of each term adds to the outcome
        for predictor in self._predictors:
            key = predictor.keys.equation
            slope = p[predictor.keys.slope]
            location = location + (p[key] - p[predictor.keys.seen]) * slope
            loadings[key] = slope * ad.exp(alone.log_sds[key])
        covariances = dict(loadings)  # of the outcome with each standardised term
        for key, other in itertools.permutations(loadings, 2):
            correlation = ad.tanh(alone.links[pair(key, other)])
            covariances[key] = covariances[key] + loadings[other] * correlation
        explained = sum(loadings[key] * covariances[key] for key in loadings)
        log_sd = ad.log(explained + ad.exp(p.get("scale", 0.0) * 2.0)) * 0.5
        links = {
            pair(key, "location"): ad.arctanh(covariance * ad.exp(-log_sd))
            for key, covariance in covariances.items()
        }
        return Normals(
            {**alone.locations, "location": location},
            {**alone.log_sds, "location": log_sd},
            {**alone.links, **links},
        )

    def term(self, pattern: Pattern, without_first: bool = False) -> Term:
        term = super().term(pattern, without_first)
        seen = {
            predictor.keys.seen: predictor.response.observed.value[term.rows]
            for predictor in self._predictors
        }
        slopes = [predictor.keys.slope for predictor in self._predictors]
        function = partial(_with_columns, term.function, list(seen))
        return Term(term.rows, (*term.equations, "scale", *slopes), function, term.columns | seen)


class _Hidden(NamedTuple):
    """Cells (rows x draws) in which the same predictors are censored."""

    mask: Array
    p: Predictors  # of those cells, in one dimension
    law: Normals  # of the censored terms, given the others
    box: dict[str, Tail]


class AtNodes(NamedTuple):
    """The same cells, at each node of a rule over the real values, along a new first axis."""

    mask: Array
    shares: Value
    p: Predictors
    window: Window


class PredictorEquations:
    """What `censored_predictors=` adds to the equation of one `outcome`.

    Attributes:
        members: The censored predictors, by name.
        alone: Their terms.
        joint: Their terms and the outcome.
        correlations: The words for each correlation between two terms, by its name.
    """

    def __init__(self, sample: Sample, outcome: LatentResponse):
        _refuse_other_features(sample, outcome)
        self._outcome = outcome
        self.members = {
            name: CensoredPredictor(sample, name) for name in sample.censored_predictors
        }
        members = list(self.members.values())
        _refuse_many_in_a_row(members)
        self.responses = [member.response for member in members]
        self.data = {key: design for member in members for key, design in member.data().items()}

        rhos = {}
        self.correlations = {}
        for first, second in itertools.combinations(members, 2):
            name = f"predictor:cor({first.name},{second.name})"
            rhos[first.keys.equation, second.keys.equation] = name
            self.correlations[name] = f"partial correlation of {first.term} and {second.term}"
        self.alone = JointNormal([response.member for response in self.responses], rhos)
        self.joint = _WithOutcome(self.alone, members, outcome)

        slopes = {member.keys.slope: member.column for member in members}
        outcome.predictors[0] = replace(outcome.predictors[0], exposed=slopes)
        self.predictors = list(outcome.predictors)
        for response in self.responses:
            self.predictors += response.predictors
        self.predictors += [constant(name, "rho", name) for name in rhos.values()]

    @property
    def ends(self) -> Mapping[str, tuple[Array, Array]]:
        """What the rows show of each predictor's term."""
        return {name: member.response.observed.ends for name, member in self.members.items()}

    def terms(self) -> list[Term]:
        """Where all predictors are exact, the outcome has its usual terms."""
        is_exact = np.all([response.observed.exact for response in self.responses], axis=0)
        exact = np.flatnonzero(is_exact)
        ends = self._outcome.observed.ends
        return [
            *self.alone.terms(exact),
            *terms.bracketed("normal", "location", "scale", exact, *ends),
            *map(self.joint.term, self.joint.patterns(np.flatnonzero(~is_exact))),
        ]

    def pymc_density(self, p: dict[str, Any]) -> Any:
        from bayestobit.families.pymc_joint import JointLaw

        members = self.members.values()
        slopes = {member.keys.equation: p[member.keys.slope] for member in members}
        seen = {member.keys.equation: p[member.keys.seen] for member in members}
        outcome = self._outcome.pymc_law(p)
        law = JointLaw.of(self.alone, p).with_regression("location", outcome, slopes, seen)
        return law.log_likelihood(self.joint)

    # The outcome, given what each row shows of the predictors

    def _hidden_cells(self, p: Predictors) -> Iterator[_Hidden]:
        members = list(self.members.values())
        if not any(np.any(value_of(p[member.keys.moved_side])) for member in members):
            return
        shape = value_of(p["location"]).shape
        is_censored = np.array([value_of(p[m.keys.side])[:, 0] != 0 for m in members]).T
        for pattern in np.unique(is_censored[is_censored.any(axis=1)], axis=0):
            mask = np.broadcast_to((is_censored == pattern).all(axis=1)[:, None], shape)
            cells = {key: taken(value, mask) for key, value in p.items()}
            law = self.alone.law(cells, list(self.alone.members))
            box = {}
            for member, is_hidden in zip(members, pattern, strict=True):
                keys = member.keys
                if is_hidden:
                    sign = value_of(cells[keys.side]) * member.direction
                    box[keys.equation] = Tail(cells[keys.seen], sign)
                else:
                    law = law.given(keys.equation, cells[keys.seen])
            yield _Hidden(mask, cells, law, box)

    def _location(self, p: Predictors, real: Mapping[str, Value]) -> Value:
        """The outcome's, if the censored terms have these `real` values."""
        location = p["location"]
        for member in self.members.values():
            if member.keys.equation in real:
                gap = member.moved(p, real[member.keys.equation]) - p[member.keys.moved]
                location = location + gap * p[member.keys.slope]
        return location

    def as_exact(self, p: Predictors) -> Predictors:
        """As if the location held the real value of every predictor."""
        return p | {member.keys.moved_side: 0.0 for member in self.members.values()}

    def _node_count(self, p: Predictors, law: Normals) -> int:
        """It grows with what the censored terms add to the outcome, in units of its error."""
        if len(law.locations) not in _NODE_COUNTS:
            raise ValueError(f"A row may have {max(_NODE_COUNTS)} censored predictors at most.")
        sharpness = 0.0
        for member in self.members.values():
            if member.keys.equation in law.log_sds:
                log_ratio = law.log_sds[member.keys.equation] - p.get("scale", 0.0)
                ratio = value_of(p[member.keys.slope]) * np.exp(value_of(log_ratio))
                sharpness = max(sharpness, np.abs(ratio).max())
        fewest, most = _NODE_COUNTS[len(law.locations)]
        return round(min(fewest * (1 + sharpness**2 / 2), most))

    def at_nodes(self, p: Predictors, window: Window) -> Iterator[AtNodes]:
        for mask, cells, law, box in self._hidden_cells(p):
            real, shares = law.nodes(box, self._node_count(cells, law))
            stacked = self.as_exact(cells) | {"location": self._location(cells, real)}
            limits = Window(*(None if end is None else taken(end, mask) for end in window))
            yield AtNodes(mask, shares, stacked, limits)

    def means(self, p: Predictors, window: Window) -> Any:
        """In a censored row, a mixture over the values that the predictors may have."""
        patches = []
        for mask, shares, stacked, limits in self.at_nodes(p, window):
            typical = stacked | {"location": sum_over_first_axis(stacked["location"] * shares)}
            parts = (self._outcome.means(given, limits) for given in (stacked, typical))
            patches.append(Patch(mask, StackedMeans(shares, *parts)))
        at_reported = self._outcome.means(p, window)
        return PatchedMeans(at_reported, patches) if patches else at_reported

    def given_drawn_values(self, p: Predictors, rng: np.random.Generator) -> Predictors:
        """The outcome's predictors, with each censored term drawn from its range."""
        location = np.array(p["location"])
        for mask, cells, law, box in self._hidden_cells(p):
            real = draw_between(law, {key: tail.ends for key, tail in box.items()}, rng)
            location[mask] = self._location(cells, real)
        return p | {"location": location}
