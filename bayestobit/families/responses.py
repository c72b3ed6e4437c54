"""How one equation's value is recorded: exactly, censored, truncated, in a bracket, or by sign."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestobit.arguments import choose
from bayestobit.blocks.fixed import MAIN, EquationNames, binary_index, location_and_scale
from bayestobit.blocks.levels import group_covariance
from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.data.limits import Limits, RowLimits, Window, windows
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.means import CensoredMeans, TruncatedMeans
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.schemes import Scheme, scheme_of_brackets
from bayestobit.families.skewed import Skewed
from bayestobit.formula.parsing import sides
from bayestobit.likelihood import terms
from bayestobit.likelihood.joint_normal.rows import Member
from bayestobit.likelihood.terms import Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import Errors, WithIntercept
from bayestobit.numerics.log_gamma import LogGamma
from bayestobit.numerics.log_gamma_sum import LogGammaSum

type InPyMC = tuple[Any, dict[str, Any]]  # a distribution and its keywords

# A far value in `scale=` can give less. The row's error is nil by then, and z squared overflows.
_LEAST_LOG_SIGMA = np.array(-100.0)


class Remedy(NamedTuple):
    """What follows if an assumption fails, and what to try."""

    harm: str
    cure: str


class Response(ABC):
    """An equation with its parameters, its terms of the likelihood, and its distribution.

    Attributes:
        observed: What the rows show, on the scale that the equation describes.
        olsen_power: That of sigma in the coordinates that make its log-likelihood concave; 0 if
            there are none.
        log_jacobian: Each row's part of the log-likelihood that no parameter moves.
    """

    names: EquationNames
    observed: Observed
    predictors: list[Predictor]
    terms: list[Term]
    olsen_power = 0
    is_truncated = False
    is_uncensored = False  # whether it is always seen exactly, so that least squares can fit it
    has_mean = True  # whether the posterior of its expected value has one
    log_jacobian: Array | None = None

    @property
    def scale(self) -> Predictor | None:
        return next((p for p in self.predictors if p.key == self.names.scale_key), None)

    @abstractmethod
    def means(self, p: Predictors, window: Window) -> Any:
        """The distribution, with expected values named as in `which`, `above` and `quantile`."""

    @property
    def absorbs_groups(self) -> bool:
        """Whether `means` itself averages over the groups' effects on the location."""
        return False

    def averaged(self, p: Predictors, window: Window) -> Any:
        """`means` over the population of groups."""
        units: dict[str, Value] = {self.names.scale_key: 1.0}
        if not self.absorbs_groups:
            units[self.names.key] = self.unit(p)
        units = {key: u for key, u in units.items() if group_covariance(p, key, key) is not None}
        if not units:
            return self.means(p, window)
        return MixedMeans.over_groups(partial(self.means, window=window), p, units)

    def unit(self, p: Predictors) -> Array:
        """About the size of its errors."""
        return np.exp(ad.value_of(p.get(self.names.scale_key, 0.0)))

    @abstractmethod
    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        """A replicate (rows x draws)."""

    @abstractmethod
    def pymc_density(self, p: dict[str, Any]) -> Any:
        """Each row's log-likelihood from PyMC's distributions, as an independent witness."""


class LatentResponse(Response):
    """A location plus a scaled error, which is seen exactly unless a subclass says otherwise."""

    olsen_power = 1
    if_not_normal = Remedy(", so the estimates may be biased.", 'errors="t"')
    if_heteroskedastic = Remedy(", so the estimates may be biased.", 'scale="~ {terms}"')

    def __init__(
        self,
        sample: Sample,
        observed: Observed,
        name: str,
        names: EquationNames = MAIN,
        errors: str = "normal",
        limits: RowLimits | None = None,
    ):
        self.observed = observed
        self.names = names
        self.errors = choose("errors", errors, terms.ERRORS)
        self.skewed = Skewed.of(sample, errors)
        if self.skewed:
            self.olsen_power = 0
        self.limits = limits or Limits().of(sample.frame)
        self.predictors = self._predictors(sample, name)
        if errors == "t":
            self.predictors.append(constant("nu", "nu", "nu", np.log(6)))
        rows = np.flatnonzero(observed.seen)
        self.terms = []
        self._add_terms(terms.bracketed(errors, names.key, names.scale_key, rows, *observed.ends))

    def _add_terms(self, added: list[Term]) -> None:
        self.terms += map(self.skewed.restated, added) if self.skewed else added

    @property
    def scale(self) -> Predictor | None:
        return self.predictors[1] if self.skewed else super().scale

    def centred(self, p: Predictors) -> Predictors:
        """With the latent mean as the location, and the log scale of the errors around it."""
        return self.skewed.centred(p) if self.skewed else p

    def _predictors(self, sample: Sample, name: str) -> list[Predictor]:
        scale = sample.formulas.get(self.names.scale_key)
        if scale and scale.outcome:
            raise ValueError(f"scale= has no left side. Write '~ {sides(scale.text)[1]}'.")
        design = sample.design(self.names.formula)
        scale_design = sample.design("scale") if scale else None
        ends = self.observed.ends
        location, log_scale = location_and_scale(
            self.names, design, ends, sample.weights, name, scale_design
        )
        return self.skewed.predictors(location, log_scale) if self.skewed else [location, log_scale]

    @property
    def member(self) -> Member:
        """As one of a row's jointly normal values."""
        return Member(self.names.key, self.names.scale_key, *self.observed.ends)

    @property
    def absorbs_groups(self) -> bool:
        return not self.is_truncated

    def means(self, p: Predictors, window: Window) -> CensoredMeans:
        p = self.centred(p)
        errors: Errors = terms.ERRORS[self.errors](p).centred
        key = self.names.key
        log_sigma = ad.clip(p.get(self.names.scale_key, 0.0), _LEAST_LOG_SIGMA, None, 1.0)
        sigma = ad.exp(log_sigma)
        group_variance = group_covariance(p, key, key)
        if group_variance is not None:
            if self.errors == "normal":
                sigma = ad.sqrt(ad.square(sigma) + group_variance)
            elif isinstance(errors, LogGamma):
                errors = LogGammaSum(errors, group_variance / ad.square(sigma))
            else:
                errors = WithIntercept(
                    terms.ERRORS[self.errors](p), ad.sqrt(group_variance) / sigma
                )
        elif self.errors == "gamma" and self.predictors[1].design:
            assert isinstance(errors, LogGamma)
            errors = LogGammaSum(errors, 0.0)  # whose table is fast with a shape for each row
        if self.is_truncated:
            return TruncatedMeans(errors, p[key], sigma, window)
        return CensoredMeans(errors, p[key], sigma, window)

    def draw_latent(
        self, p: Predictors, rng: np.random.Generator, ends: RowLimits | None = None
    ) -> Array:
        """Latent values, restricted to lie between the `ends` if there are any."""
        p = self.centred(p)
        errors = terms.ERRORS[self.errors](p).centred
        location = p[self.names.key]
        sigma = np.exp(p.get(self.names.scale_key, 0.0))
        if ends is None:
            return location + sigma * errors.draw(rng, location.shape)
        low, high = (end[:, None] for end in ends)
        z = errors.draw_between(rng, (low - location) / sigma, (high - location) / sigma)
        return np.clip(location + sigma * z, low, high)

    def record(self, latent: Array, limits: RowLimits) -> Observed:
        """What the rows show of these latent values."""
        return Observed(latent)

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        return self.record(self.draw_latent(p, rng), limits)

    def scheme(self) -> Scheme | None:
        return Scheme.of(self.limits, [True])

    def pymc_law(self, p: dict[str, Any]) -> Any:
        from bayestobit.families.pymc_outcome import LatentLaw, SkewedLaw

        if self.skewed:
            log_shape = self.skewed.completed(p)["shape"]
            return SkewedLaw(self.errors, self.skewed.rate, p[self.names.key], log_shape)
        log_scale = p.get(self.names.scale_key, 0.0)
        return LatentLaw(self.errors, p[self.names.key], log_scale, p.get("nu"))

    def pymc_density(self, p: dict[str, Any]) -> Any:
        return self.pymc_law(p).log_density(*self.observed.ends)

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        """PyMC's own distribution of what is recorded, if it has one that is accurate."""
        return None


class Exact(LatentResponse):
    is_uncensored = True
    if_not_normal = Remedy("; least squares is still consistent.", 'mle(cov="robust")')
    if_heteroskedastic = Remedy(", so classical standard errors are wrong.", 'mle(cov="robust")')

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        return self.pymc_law(p).family()


class Censored(LatentResponse):
    if_not_normal = LatentResponse.if_not_normal._replace(cure='errors="t", or CLAD')

    def record(self, latent: Array, limits: RowLimits) -> Observed:
        return Observed.within(latent, limits[0][:, None], limits[1][:, None])

    def scheme(self) -> Scheme:
        infinite = np.full(len(self.limits[0]), np.inf)
        return Scheme.of([-infinite, *self.limits, infinite], [False, True, False])

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        import pymc as pm

        from bayestobit.families.pymc_outcome import as_limit

        if self.skewed:
            return None
        lower, upper = map(as_limit, self.limits)
        # With other errors, pm.Censored underflows in the upper tail.
        if self.errors != "normal" and (upper is not None or np.isinf(self.limits[0]).any()):
            return None
        return pm.Censored, {"dist": self.pymc_law(p).dist(), "lower": lower, "upper": upper}


class Truncation(LatentResponse):
    is_truncated = True

    def __init__(
        self, sample: Sample, y: Array, name: str, limits: RowLimits, errors: str = "normal"
    ):
        super().__init__(sample, Observed(y), name, MAIN, errors, limits)
        keys = (MAIN.key, MAIN.scale_key)
        rows = np.flatnonzero(self.observed.seen)
        self._add_terms(terms.masses(errors, *keys, rows, *limits, truncation=True))
        if errors == "normal":
            self.olsen_power = 2

    def draw(self, p: Predictors, rng: np.random.Generator, limits: RowLimits) -> Observed:
        return Observed(self.draw_latent(p, rng, limits))

    def pymc_density(self, p: dict[str, Any]) -> Any:
        lower, upper = np.where(self.observed.seen, self.limits, np.nan)
        return super().pymc_density(p) - self.pymc_law(p).log_mass(lower, upper)

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        import pymc as pm

        from bayestobit.families.pymc_outcome import as_limit

        # pm.Truncated has NaN gradients with other errors, and with limits that some rows lack.
        if self.errors != "normal" or len(list(windows(*self.limits))) > 1:
            return None
        lower, upper = map(as_limit, self.limits)
        return pm.Truncated, {"dist": self.pymc_law(p).dist(), "lower": lower, "upper": upper}


class Bracketed(LatentResponse):
    """Brackets belong to the questionnaire, so a replicate holds the values themselves."""

    def scheme(self) -> Scheme | None:
        return scheme_of_brackets(*self.observed.ends)


class Unreached(LatentResponse):
    """Limits belong to the instrument, and are unknown wherever it gave a value."""

    def scheme(self) -> None:
        return None


class Binary(LatentResponse):
    if_not_normal = LatentResponse.if_not_normal._replace(cure="Logit, or more flexible terms")
    if_heteroskedastic = if_not_normal._replace(cure="squares and interactions of the terms")

    def _predictors(self, sample: Sample, name: str) -> list[Predictor]:
        sd = 1.0 if self.errors == "normal" else np.pi / np.sqrt(3)
        design = sample.design(self.names.formula)
        return [binary_index(self.names, design, self.observed.value, sample.weights, name, sd)]

    def means(self, p: Predictors, window: Window) -> CensoredMeans:
        return super().means(p, Window(np.zeros(1)))

    def record(self, latent: Array, limits: RowLimits) -> Observed:
        return Observed.sign(latent > 0)

    def scheme(self) -> Scheme:
        infinite = np.full(len(self.observed.value), np.inf)
        return Scheme.of([-infinite, np.zeros(len(infinite)), infinite], [False, False])

    def pymc_distribution(self, p: dict[str, Any]) -> InPyMC | None:
        import pymc as pm

        index = p[self.names.key]
        if self.errors == "normal":  # as log odds, since 1 - p is zero beyond 8 SDs
            index = pm.logcdf(pm.Normal.dist(), index) - pm.logcdf(pm.Normal.dist(), -index)
        return pm.Bernoulli, {"logit_p": index}
