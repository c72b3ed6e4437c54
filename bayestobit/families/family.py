"""What a family supplies. Every feature of the package is built on these few members.

What follows from any family is computed beside it: in `description`, `icc`, `identification`,
`marginal`, `nesting` and `row_masks`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.errors.identified import require_apart_from_errors
from bayestobit.blocks.identified import require_outcome_varies
from bayestobit.blocks.levels import in_new_levels
from bayestobit.blocks.predictors import Predictor, Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.data.limits import Limits, RowLimits, Window
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.assembly import (
    blocks_of,
    layout_of,
    olsen_coordinates,
    require_identified_blocks,
)
from bayestobit.families.censored_predictors import PredictorEquations
from bayestobit.families.dependence import Dependence
from bayestobit.families.first_stages import FirstStages
from bayestobit.families.quantities import Quantity
from bayestobit.families.responses import InPyMC, LatentResponse, Response
from bayestobit.families.separation import refuse_flat, separated_directions
from bayestobit.families.wording import Wording
from bayestobit.formula.design import Design
from bayestobit.formula.logarithm import Logarithm
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.correlated.likelihood import CorrelatedLikelihood
from bayestobit.likelihood.equations import Equations
from bayestobit.likelihood.marginal.choose import marginal_likelihood
from bayestobit.likelihood.reweighted import WeightedUnits
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.olsen import Olsen

THREE_EFFECTS = ("unconditional", "conditional", "probability")


class Derived(NamedTuple):
    """A further row of the summary, which is a function of the constants."""

    name: str
    values: Value
    domain: tuple[float, float] = (-np.inf, np.inf)
    rests_on: str = ""  # the parameter without whose standard error it has none


_MANY_GROUPS = 2500  # from here, integrating slopes out is faster than sampling them


class Family(ABC):
    """Responses on one sample, with their likelihood, expected values and replicates.

    Attributes:
        responses: By the key of their equation.
        observed: What the rows show of the outcome.
        quantities: By `which`; `original_quantities` are the same before a logarithm.
        separation: The directions of points (parameters x count) in which the data set no bound.
    """

    wording: Wording
    quantities: dict[str, Quantity]
    original_quantities: Mapping[str, Quantity] = {}
    refusals: Mapping[str, str] = {}  # why a `which` that other models have is missing
    logarithm: Logarithm | None = None  # of the outcome
    default_effects: tuple[str, ...] = THREE_EFFECTS
    treatment_effects: tuple[str, ...] = ()
    means_inside: tuple[str, ...] = ("conditional",)  # of an exact outcome, by regime
    correlations: Mapping[str, str] = {"icc": "intraclass correlation of the latent outcome"}
    grouped_keys: tuple[str, ...] = ()  # the equations that group= gives an intercept, if it may
    derived_names: tuple[str, ...] = ()  # which no coefficient may take
    kept_under_null: tuple[str, ...] = ()
    latent: LatentResponse | None = None  # the one behind the outcome, if there is only one
    is_generative = True  # a working likelihood can neither simulate data nor rank models
    is_least_squares = False
    is_quasi_likelihood = False  # whether it is chosen for its mean alone, and not its variance
    stages: FirstStages | None = None
    censored_predictors: PredictorEquations | None = None
    dependence: Dependence | None = None  # of the errors; the `terms` then lack it
    members: Mapping[str, "Family"] = {}  # of a joint model, each outcome's own
    is_partial = False  # whether rows that show the outcome may lack its regressors
    selects_by_limits = False  # whether any `limits` are a selector's, and not the outcome's
    locations: tuple[str, ...] = ("location",)  # the outcome's equations

    def __init__(
        self,
        sample: Sample,
        limits: Limits,
        outcome_name: str,
        observed: Observed,
        responses: Sequence[Response],
        predictors: Sequence[Predictor] = (),
        data: Mapping[str, Design] | None = None,
    ):
        """`predictors` are the responses' unless given. `data` are columns read among them."""
        self.sample = sample
        self.limits = limits
        self.outcome_name = outcome_name
        self.observed = observed
        self.responses = {response.names.key: response for response in responses}
        self.terms = [term for response in responses for term in response.terms]

        self._refuse_unread_error_terms()
        blocks = blocks_of(sample, responses, self.grouped_keys)
        if not sample.is_saved:
            for grouping, block in blocks.by_grouping.items():
                if set(block.keys) & set(self.locations) and not self.members:
                    require_outcome_varies(grouping, observed, outcome_name)
            require_identified_blocks(sample, responses, blocks)
            if self.dependence and self.dependence.grouping:
                require_outcome_varies(self.dependence.grouping, observed, outcome_name)
            if self.dependence:
                require_apart_from_errors(
                    blocks, self.dependence.covariance, self.dependence.entries
                )
        if not predictors:
            predictors = [predictor for response in responses for predictor in response.predictors]
        matrices = self.dependence.covariance.covariances if self.dependence else ()
        self.layout = layout_of(predictors, blocks, self.derived_names, matrices)
        self.equations = Equations(self.layout, blocks, data)
        self.separation = separated_directions(sample, self.layout, responses)

    def _refuse_unread_error_terms(self) -> None:
        for key, formula in self.sample.formulas.items():
            if formula.errors and not (self.dependence and key == "formula"):
                raise ValueError(
                    f"{formula.errors.written} belongs in the formula of Tobit, Interval, Linear "
                    "or Probit, which have one normal error in each row. Leave it out, and pass "
                    "cluster= to mle() or fit(), or write a term such as (1 | id)."
                )

    # What a family supplies: its outcome's distribution

    @abstractmethod
    def means(self, p: Predictors, window: Window) -> Any:
        """What the quantities' functions read, for rows whose limits are `window`."""

    def seen_above(self, means: Any, c: Array) -> tuple[Value, Value]:
        """The chance that the outcome is seen and exceeds `c`, and that it is seen at all."""
        return means.above(c, False), 1.0

    def scores(self, means: Any, rows: Array) -> tuple[Array, Array]:
        """The range of normal quantiles that the `rows`' outcomes have in their distributions."""
        raise NotImplementedError

    def mills_coefficients(self, constants: Predictors) -> list[Derived]:
        """The covariance of each outcome's error with that of a selection equation."""
        return []

    # Its quantities

    def offer(
        self,
        described: Callable[[str], dict[str, Quantity]],
        logarithm: Logarithm | None,
        has_mean: bool,
    ) -> None:
        """Set the quantities, which are `described` for a name of the outcome.

        If that is a `logarithm`, `has_mean` says whether the original has one.
        """
        self.quantities = described(self.outcome_name)
        self.logarithm = logarithm
        if logarithm:
            self.original_quantities = {
                name: quantity.unlogged(logarithm)
                for name, quantity in described(logarithm.original).items()
                if has_mean or quantity.is_probability
            }

    def expect(self, p: Predictors, window: Window, which: Sequence[Quantity]) -> list[Value]:
        means = self.means(p, window)
        return [quantity.function(means) for quantity in which]

    # Its draws

    @abstractmethod
    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        """A replicate (rows x draws) of rows whose groups, if any, are known."""

    def in_new_groups(
        self, p: Predictors, rng: np.random.Generator, codes: Mapping[Grouping, Array]
    ) -> Predictors:
        """The predictors with newly drawn groups. `codes` tell which rows share a level."""
        drawn = self.stages.draw_effects(self.blocks, p, rng, codes) if self.stages else {}
        return in_new_levels(self.blocks, p, rng, codes, drawn)

    def draw_informing(self, p: Predictors, rng: np.random.Generator) -> Array:
        """A replicate of the rows that inform the outcome's equations, given that they do."""
        return self.draw(p, rng, self.row_limits).value

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        """The value behind each fitted row, given what was seen (locations x rows x draws)."""
        raise NotImplementedError

    # Its likelihood

    @cached_property
    def likelihood(self) -> MarginalLikelihood:
        """The marginal likelihood, which every test, profile and criterion shares."""
        if self.groupings and self.equations.known:
            raise ValueError(
                "Groups cannot be integrated out of a model that adjust= has extended. Use "
                'loo(leave_out="row"), and group_effects().'
            )
        likelihood = self.integrating(self.equations, self.blocks)
        if self.sample.survey and (self.blocks or self.dependence):
            return WeightedUnits(likelihood, self.sample.weights)
        return likelihood

    def integrating(
        self, equations: Equations, blocks: Blocks, by_laplace: bool = False
    ) -> MarginalLikelihood:
        """With only these `blocks` integrated out. It gives no group a sampling weight."""
        if self.dependence:
            covariance = self.dependence.covariance
            entries = self.dependence.entries
            return CorrelatedLikelihood(equations, covariance, entries, blocks, len(self.sample))
        outcome = self.responses.get("location")
        log_jacobian = outcome.log_jacobian if outcome else None
        weights = self.sample.weights
        if self.sample.survey and self.groupings:
            weights = np.ones(len(weights))
        return marginal_likelihood(
            equations, blocks, self.terms, weights, log_jacobian, by_laplace=by_laplace
        )

    def is_possible(self, theta: Array) -> Array:
        """Which draws have a likelihood. Three correlations or more can contradict each other."""
        joint = self.stages.joint if self.stages else None
        if self.censored_predictors:
            joint = self.censored_predictors.alone
        if not joint or len(joint.rhos) < 3:
            return np.ones(len(theta), dtype=bool)
        return joint.is_possible(self.layout.constants(theta))

    def require_proper(self, flat: Array) -> None:
        """Refuse `flat` priors where the likelihood alone gives no proper posterior."""
        refuse_flat(self.layout, self.unbounded, flat)

    def tempered(self, power: float) -> "Family":
        """With the outcome's quasi-likelihood raised to this power."""
        return self

    def pearson_dispersion(self, p: Predictors) -> float:
        """Of a quasi-likelihood, relative to the model's own, given draws and their groups."""
        raise NotImplementedError

    # Its form in PyMC

    def pymc_density(self, p: dict[str, Any]) -> Any:
        """Each row's log-likelihood, given its group."""
        return sum(response.pymc_density(p) for response in self.responses.values())

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        return self.latent.pymc_distribution(p) if self.latent else None

    def pymc_predictors(self, p: dict[str, Any]) -> dict[str, Any]:
        """The predictors as the likelihood reads them. This may add potentials to the model."""
        return p

    # What every family has

    @property
    def blocks(self) -> Blocks:
        return self.equations.blocks

    @property
    def groupings(self) -> list[Grouping]:
        return self.blocks.groupings

    @property
    def has_tied_errors(self) -> bool:
        """Whether the errors of different rows are correlated."""
        return bool(self.dependence and self.dependence.ties_rows)

    @cached_property
    def error_units(self) -> Grouping | None:
        """The groups within which they are. A factor that makes the same ones stands for them."""
        units = self.dependence.grouping if self.dependence else None
        return units and next(filter(units.makes_same_groups, self.groupings), units)

    @property
    def clusterings(self) -> list[Grouping]:
        """Every division into groups whose rows are correlated, by effects or by their errors."""
        return list(dict.fromkeys(filter(None, [*self.groupings, self.error_units])))

    @property
    def coarsest_clustering(self) -> Grouping:
        return min(self.clusterings, key=lambda grouping: len(grouping.levels))

    @property
    def independent_units(self) -> float:
        """How many rows, or levels of a clustering that holds all others, are independent."""
        if self.blocks.tie_all_rows or (self.has_tied_errors and not self.error_units):
            return 1
        if not self.clusterings:
            return self.sample.weights.sum()
        coarsest = self.coarsest_clustering
        is_top = all(grouping.is_nested_in(coarsest.codes) for grouping in self.clusterings)
        return len(coarsest.levels) if is_top else 1

    @property
    def has_intercepts_only(self) -> bool:
        """Whether all that is random is intercepts like those of `group=`, cheap to integrate."""
        is_cheap = len(self.grouped_keys) <= 2 and not self.dependence
        return is_cheap and self.blocks.are_intercepts_of(self.grouped_keys)

    @property
    def is_multilevel(self) -> bool:
        """Whether the blocks' coefficients are sampled, unless it `has_many_slopes`."""
        return bool(self.blocks) and not self.has_intercepts_only

    @property
    def has_many_slopes(self) -> bool:
        """Whether one factor has two terms, in so many groups that a subsample of them pays."""
        if (
            not self.is_multilevel
            or len(self.blocks) > 1
            or self.equations.known
            or self.dependence
        ):
            return False
        (block,) = self.blocks
        if not block.grouping or block.width != 2 or block.level_count < _MANY_GROUPS:
            return False
        return self.likelihood.subsample_population >= _MANY_GROUPS

    @cached_property
    def row_limits(self) -> RowLimits:
        return self.limits.of(self.sample.frame)

    @cached_property
    def olsen(self) -> Olsen:
        return olsen_coordinates(self.sample, self.responses.values(), self.layout)

    @cached_property
    def unbounded(self) -> Array:
        """Which parameters have no finite maximum-likelihood estimate."""
        return self.layout.moved_by(self.separation)

    def differs_from(self, other: "Family") -> str | None:
        """What keeps the two likelihoods from being those of the same data, if anything."""
        weights = (self.sample.weights, other.sample.weights)
        return self.observed.differs_from(other.observed, *weights) or self.other_predictors(other)

    def other_predictors(self, other: "Family") -> str | None:
        """The same, for the censored predictors alone."""
        ours, theirs = (
            family.censored_predictors.ends if family.censored_predictors else {}
            for family in (self, other)
        )
        if ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours):
            return None
        return "censored predictors, or transforms of them, which the likelihood includes"

    def changed(self, **attributes: Any) -> Self:
        """A copy with other attributes, whose likelihood follows them."""
        other = copy.copy(self)
        vars(other).pop("likelihood", None)
        vars(other).update(attributes)
        return other

    def with_row_terms(self, keys: Sequence[str]) -> "Family":
        """With a term in each of these equations, whose value in each row follows in theta."""
        identity = sparse.eye_array(len(self.sample), format="csr")
        equations = self.equations
        for key in keys:
            equations = equations.with_known(f"{key} by row", key, identity)
        return self.changed(equations=equations)
