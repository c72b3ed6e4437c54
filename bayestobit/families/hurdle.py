"""Cragg's (1971) two-part model: a probit for passing the limit, and a model of the amount."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bayestobit.arguments import choose
from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.levels import group_covariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Limits, RowLimits, Window, censor
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.among_passing import AmongPassing, GammaAmongPassing, LogNormalAmongPassing
from bayestobit.families.family import Family
from bayestobit.families.gamma import Gamma
from bayestobit.families.means import CensoredMeans, normal_score
from bayestobit.families.quantities import Quantity, by_name, mean, probability
from bayestobit.families.responses import Binary, LatentResponse, Response, Truncation
from bayestobit.families.wording import Wording, at_limits, share
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of

_IF_TOO_SKEWED = (
    "the amount is more skewed than a truncated normal can be, and a posterior would only follow "
    'its prior. Use amount="lognormal" or amount="gamma"'
)


class _LogNormalMeans:
    def __init__(self, logged: CensoredMeans, lower: Any):
        self.logged = logged
        self.latent = logged.latent
        self.lower = lower
        self.conditional = ad.exp(logged.latent + ad.square(logged.sigma) * 0.5) + lower

    def above(self, c: Value, latent: bool) -> Value:
        return self.logged.above(np.log(np.maximum(c - self.lower, 1e-300)), True)

    def quantile(self, q: Value, latent: bool) -> Value:
        return ad.exp(self.logged.quantile(q, True)) + self.lower


class _LogNormal(LatentResponse):
    """The distance above the limit, whose logarithm is normal."""

    has_mean = False  # exp(sigma^2 / 2) outgrows the tail of any posterior of sigma

    def __init__(self, sample: Sample, y: Array, name: str, limits: RowLimits):
        super().__init__(sample, Observed(np.log(y - limits[0])), name)
        self.log_jacobian = -np.nan_to_num(self.observed.value)

    def means(self, p: Predictors, window: Window) -> Any:
        return _LogNormalMeans(super().means(p, Window()), window.lower)

    def record(self, latent: Array, limits: RowLimits) -> Observed:
        return Observed(limits[0][:, None] + np.exp(latent))

    def pymc_density(self, p: dict[str, Any]) -> Any:
        import pymc as pm

        from bayestobit.families.pymc_outcome import with_density

        _, keywords = self.pymc_law(p)[self.observed.seen].family()
        return with_density(0.0, pm.LogNormal.dist(**keywords), np.exp(self.observed.value))


class _Amount(NamedTuple):
    """One choice of `amount=`."""

    # From the outcome, which is NaN where it does not inform the amount
    response: Callable[[Sample, Array, str, RowLimits], Response]
    distribution: str  # in words
    subject: str  # what its coefficients concern
    among_passing: type[AmongPassing]


AMOUNTS = {
    "truncated": _Amount(Truncation, "truncated normal", "the latent amount", AmongPassing),
    "lognormal": _Amount(_LogNormal, "lognormal", "the amount's logarithm", LogNormalAmongPassing),
    "gamma": _Amount(Gamma, "gamma", "the logarithm of the mean amount", GammaAmongPassing),
}


class _TwoPartMeans:
    """The latent outcome is the amount that a row would have if it passed.

    Attributes:
        potential: That amount, in all groups.
        amount: The same among the rows that pass, which differs if the parts' groups correlate.
    """

    def __init__(self, passing: CensoredMeans, potential: Any, amount: Any, lower: Any):
        self.passing = passing
        self.potential = potential
        self.amount = amount
        self.lower = lower

    @property
    def unconditional(self) -> Value:
        return (self.amount.conditional - self.lower) * self.passing.probability + self.lower

    def above(self, c: Value, latent: bool) -> Value:
        if latent:
            return self.potential.above(c, False)
        return ad.where(c < self.lower, 1.0, self.amount.above(c, False) * self.passing.probability)

    def quantile(self, q: Value, latent: bool) -> Value:
        if latent:
            return self.potential.quantile(q, False)
        is_at_limit = np.asarray(value_of(self.passing.probability) <= 1 - q + 1e-12)
        q_of_amount = 1.0 - (1 - q) / ad.where(is_at_limit, 1.0, self.passing.probability)
        return ad.where(is_at_limit, self.lower, self.amount.quantile(q_of_amount, False))

    def unlogged(self, logarithm: Logarithm) -> "_TwoPartMeans":
        potential = self.potential.unlogged(logarithm)
        amount = potential if self.amount is self.potential else self.amount.unlogged(logarithm)
        return _TwoPartMeans(self.passing, potential, amount, potential.lower)


def _participation_names(sample: Sample, outcome_name: str) -> EquationNames:
    """Without a formula of its own, the probit has the amount's terms."""
    formula = "formula"
    if "participation" in sample.formulas:
        formula = "participation"
        if sample.formulas[formula].outcome:
            raise ValueError(
                f"participation= has no left side: it is {outcome_name} above its limit."
            )
    return EquationNames(formula, key="participation", scale_key="", prefix="participation:")


def _wording(amount: _Amount, limits: Limits, observed: Observed, y: str) -> Wording:
    total = len(observed.value)
    at_hurdle, _ = observed.counts
    is_truncated = amount.distribution == "truncated normal"
    place = limits.lower if isinstance(limits.lower, str) else format(limits.lower, ".10g")
    return Wording(
        name="Hurdle",
        noun="a hurdle model",
        features=(f"{amount.distribution} amount",),
        rows=f"{share(at_hurdle, total)} at {place}, {total - at_hurdle:,} above it",
        reason=at_limits(limits, observed),
        meaning=(
            "The model lets passing the limit (a probit) and the amount beyond it follow separate "
            f"equations. Their coefficients concern a probit's index and {amount.subject}, not "
            f"the observed {y}."
        ),
        coefficients=f"{amount.subject} and a probit's index",
        if_no_maximum=_IF_TOO_SKEWED if is_truncated else "",
        if_untestable=(
            "Test its parts: a Probit on all rows, and the amount's model above the limit."
        ),
    )


class HurdleFamily(Family):
    correlations: Mapping[str, str] = {}

    def __init__(self, sample: Sample, limits: Limits, amount: str):
        chosen = AMOUNTS[choose("amount", amount, AMOUNTS)]
        name = sample.outcome_name("formula")
        row_limits = limits.of(sample.frame)
        if not np.isfinite(row_limits[0]).all():
            raise ValueError("Hurdle needs a finite lower= in every row: the value at the hurdle.")
        observed = censor(sample, "formula", limits)
        if not observed.counts[0]:
            raise ValueError(f"No row of {name!r} is at the hurdle ({limits}). Use Truncated.")
        names = _participation_names(sample, name)
        informing = sample.informing("formula", observed.event, "participating", "participation")
        amounts = np.where(informing, observed.value, np.nan)

        self.passing = Binary(sample, Observed.sign(observed.event), name, names)
        self.amount = chosen.response(sample, amounts, name, row_limits)
        self._among_passing = chosen.among_passing
        super().__init__(sample, limits, name, observed, [self.amount, self.passing])
        self.is_quasi_likelihood = isinstance(self.amount, Gamma)
        self.is_partial = not sample.is_complete
        # The exponential of a lognormal or a gamma amount need have no mean.
        self.offer(self._described, sample.logarithm("formula"), has_mean=self.amount.is_truncated)
        self.wording = _wording(chosen, limits, observed, name)

    @property
    def has_intercepts_only(self) -> bool:
        """Given the probit's intercept, that of a lognormal amount needs no quadrature."""
        is_lognormal = isinstance(self.amount, _LogNormal)
        return is_lognormal and self.blocks.are_intercepts_of(("participation", "location"))

    def tempered(self, power: float) -> Family:
        if power == 1:
            return self
        assert isinstance(self.amount, Gamma)
        amount = self.amount.tempered(power)
        responses = self.responses | {amount.names.key: amount}
        return self.changed(
            amount=amount, responses=responses, terms=amount.terms + self.passing.terms
        )

    def pearson_dispersion(self, p: Predictors) -> float:
        assert isinstance(self.amount, Gamma)
        return self.amount.pearson_dispersion(p, self.sample.weights)

    def _described(self, name: str) -> dict[str, Quantity]:
        facts = {"within_limits": True, "has_mean": self.amount.has_mean}
        by_path = {  # of its attribute in `_TwoPartMeans`
            "unconditional": mean("unconditional", f"expected {name}, limit included", **facts),
            "amount.conditional": mean(
                "conditional",
                f"expected {name} if it were above the limit",
                is_conditional=True,
                **facts,
            ),
            "passing.probability": probability(
                "probability", f"{name} is above the limit", ("participation",)
            ),
            "potential.latent": mean(
                "latent", "linear index of the amount", is_logarithm=not self.amount.is_truncated
            ),
            "passing.prob_lower": probability(
                "prob_lower", f"{name} is at the limit", ("participation",)
            ),
        }
        return by_name(*(replace(q, function=attrgetter(path)) for path, q in by_path.items()))

    def means(self, p: Predictors, window: Window) -> _TwoPartMeans:
        passing = self.passing.means(p, window)
        potential = self.amount.averaged(p, window)
        amount = potential
        if group_covariance(p, "location", "participation") is not None:
            amount = self._among_passing(self.amount, self.passing, p, window)
        return _TwoPartMeans(passing, potential, amount, window.lower)

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        amount = self.amount.draw(p, rng, limits).value
        stops = ~self.passing.draw(p, rng, limits).event
        return Observed(np.where(stops, limits[0][:, None], amount), below=stops)

    def draw_informing(self, p: Predictors, rng: np.random.Generator) -> Array:
        amounts = self.amount.draw(p, rng, self.row_limits).value
        return np.where(self.amount.observed.seen[:, None], amounts, np.nan)

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> Array:
        drawn = self.amount.draw(p, rng, self.row_limits).value
        return np.where(self.observed.event[:, None], self.observed.value[:, None], drawn)[None]

    def scores(self, means: _TwoPartMeans, rows: Array) -> tuple[Array, Array]:
        passed = self.observed.event[rows, None]
        threshold = -means.passing.latent / means.passing.sigma
        above = means.above(self.observed.value[rows, None], False)
        score = normal_score(1 - above, above)  # NaN in a row that lacks the amount's regressors
        low = np.where(np.isnan(score), threshold, score)
        high = np.where(np.isnan(score), np.inf, score)
        return np.where(passed, low, -np.inf), np.where(passed, high, threshold)
