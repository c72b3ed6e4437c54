"""A model with the uncertainty of its parameters, on which every answer rests."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, refuse_oversize
from bayestobit.blocks.block import Effects
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.grouping import Grouping
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.diagnostics.instruments import first_stage_table
from bayestobit.estimands.simulation import given_effects
from bayestobit.estimation.mle import fit_by_likelihood
from bayestobit.estimation.settings import FitSettings
from bayestobit.estimation.uncertainty import Delta, Draws, Uncertainty
from bayestobit.families.family import Derived, Family
from bayestobit.families.icc import icc_rows
from bayestobit.notices import BayesTobitWarning
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.choices import Priors
from bayestobit.priors.joint import JointPrior
from bayestobit.report.captions import Captions
from bayestobit.report.document import Document
from bayestobit.results.estimates import Estimates, Origin

UNADJUSTED = (
    '{} concerns the unadjusted gamma model, as fit(cov="observed") gives it. Its intervals rest '
    "on the gamma's variance, and are too narrow where the amounts have heavier tails."
)


class Fitted(Protocol):
    """What results need of the model that made them."""

    prior: JointPrior
    arguments: dict[str, Any]  # the constructor's, but for the data

    @property
    def family(self) -> Family: ...

    def heading(self) -> str: ...

    def with_priors(self, priors: Priors) -> Any: ...


class Fit(Document):
    """`own_notes` are the fit's warnings, without the model's. `power` is a quasi-likelihood's."""

    def __init__(
        self,
        model: Fitted,
        uncertainty: Uncertainty,
        settings: FitSettings,
        notes: list[str],
        power: float,
    ):
        self.settings = settings
        self.model, self.uncertainty, self.own_notes = model, uncertainty, list(notes)
        self.family = model.family.tempered(power)
        self.nobs = len(self.family.sample)
        self.n_lower, self.n_upper = self.family.observed.counts

    @property
    def notes(self) -> list[str]:
        """Every warning that the model and the fit gave, and whether its errors look too small."""
        return [*self.family.sample.notes, *self.own_notes, *filter(None, [self._doubt])]

    @cached_property
    def _doubt(self) -> str | None:
        """It costs a pass over the rows, and so waits until someone reads the notes."""
        return self._if_too_sure()

    @abstractmethod
    def _if_too_sure(self) -> str | None:
        """A note, if a method that assumes less gives far larger standard errors."""

    def pearson_dispersion(self) -> float:
        """Of a gamma amount, relative to what its shape implies."""
        draws = self._draws(rng := np.random.default_rng(0))
        _, theta, effects = self._with_effects(min(len(draws.theta) // draws.chains, 50), rng)
        return self.family.pearson_dispersion(given_effects(self.family, theta, effects))

    @abstractmethod
    def summary(
        self, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame: ...

    @abstractmethod
    def describe_fit(self) -> str:
        """How the estimates were made, in a line or two."""

    @cached_property
    def design(self) -> SamplingDesign:
        """How the rows were taken to be sampled."""
        with warnings.catch_warnings(action="ignore", category=BayesTobitWarning):
            return SamplingDesign(self.family.sample, self.settings.cov, self.settings.cluster, [])

    @cached_property
    def _derived(self) -> list[Derived]:
        return self._derived_from(self.family.layout.constants(self.uncertainty.theta))

    def _derived_from(self, constants: Predictors) -> list[Derived]:
        return icc_rows(self.family, constants)

    @property
    def _domains(self) -> Array:
        own = [
            predictor.link.domain for predictor, _ in self.family.layout for _ in predictor.names
        ]
        return np.array([*own, *(row.domain for row in self._derived)])

    def _without_error(self) -> Array:
        return np.zeros(0, dtype=bool)

    def parameter_values(self) -> tuple[pd.Index, Array]:
        """The summary's rows, and their values (rows x vectors of theta)."""
        names = [*self.family.layout.names, *(row.name for row in self._derived)]
        return pd.Index(names, name="parameter"), self._parameters_under(self.uncertainty)

    def parameters(self) -> Estimates:
        """The rows of `summary()` as estimates, which have `draws` and `plot()`.

        Examples:
            >>> fit.parameters().draws.shape
            (4, 1000, 3)
        """
        captions, no_error = Captions("Parameters"), self._without_error()
        origin = Origin(self, self._parameters_under)
        return Estimates(
            *self.parameter_values(),
            self.uncertainty,
            captions,
            no_error,
            self._domains,
            origin=origin,
        )

    def _parameters_under(self, uncertainty: Uncertainty) -> Array:
        layout, theta = self.family.layout, uncertainty.theta
        derived = {row.name: row.values for row in self._derived_from(layout.constants(theta))}
        return np.vstack(
            [
                layout.natural(theta).T,
                *(derived.get(row.name, 0 * theta[:, 0]) for row in self._derived),
            ]
        )

    def hypothesis(self, *texts: str) -> Estimates:
        """Functions of the parameters, as in `"educ - exper"` or `"-age / (2 * I(age ** 2))"`.

        Names are those of `summary()`, with any spacing. The text is parsed, and never run.

        Examples:
            >>> start = fit.hypothesis("-Intercept / free_time")
        """
        return self.parameters().hypothesis(*texts)

    def first_stage(self) -> pd.DataFrame:
        """With `endogenous=`: the instruments' F, and the tests of exogeneity and
        overidentification.

        They rest on the maximum of the likelihood, under this fit's design.

        Examples:
            >>> model = bt.Tobit("hours ~ nwifeinc", mroz, lower=0, endogenous="nwifeinc ~ huseduc")
            >>> tests = model.mle().first_stage()
        """
        if not self.family.sample.stages:
            raise ValueError("Only a model with endogenous= has a first stage.")
        return first_stage_table(
            self.family,
            self.design,
            fit_by_likelihood(self.family, self.settings.cov, self.settings.cluster),
        )

    def vcov(self) -> pd.DataFrame:
        """The covariance of the rows of `summary()`.

        Examples:
            >>> covariance = fit.vcov().loc["Intercept", "free_time"]
        """
        return self.parameters().vcov()

    def _draws(self, rng: np.random.Generator) -> Draws:
        """The posterior, or draws from the normal approximation."""
        return (
            self.uncertainty.drawn(rng, 4000)
            if isinstance(self.uncertainty, Delta)
            else self.uncertainty
        )

    def _with_effects(
        self, draws: int | None, rng: np.random.Generator
    ) -> tuple[Array, Array, Effects]:
        """As `Draws.thinned`, and with each factor's effects (terms x levels x draws)."""
        kept, theta = self._draws(rng).thinned(draws)
        if not self.family.groupings:
            return kept, theta, {}
        refuse_oversize(self.family.blocks.effect_count, len(theta), "Take fewer draws.")
        points = self.family.layout.points(theta)[:, : self.family.layout.size]
        return kept, theta, self.family.likelihood.accurate_at(points).draw_effects(points, rng)

    @cached_property
    def _effects(self) -> tuple[Draws, Effects]:
        """Draws of theta, and of every factor's effects given each."""
        kept, theta, effects = self._with_effects(None, np.random.default_rng(0))
        return Draws(theta, len(theta) // len(kept), is_exact=self.settings.exact), effects

    def _factors_named(self, names: Sequence[str]) -> list[Grouping]:
        known = {factor.name: factor for factor in self.family.groupings}
        if not known:
            raise ValueError(
                "Only a model with group=, or a term such as (1 | id), has effects of groups."
            )
        return [known[choose("factor", name, known)] for name in names] or list(known.values())
