"""The result of `fit()`."""

from __future__ import annotations

from dataclasses import asdict, astuple
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.blocks.block import Effects
from bayestobit.blocks.collection import Blocks
from bayestobit.diagnostics import evidence, loo, sensitivity
from bayestobit.diagnostics.checks import MANY_ROWS, predictive_statistics
from bayestobit.diagnostics.mixing import mixing_table
from bayestobit.diagnostics.sandwich_gap import sandwich_gap
from bayestobit.diagnostics.serial import time_columns
from bayestobit.estimands.simulation import impute, in_draws
from bayestobit.estimation.settings import FitSettings
from bayestobit.estimation.uncertainty import Draws
from bayestobit.families.identification import require_generative
from bayestobit.families.marginal import likelihood_integrating
from bayestobit.lazy import xr
from bayestobit.likelihood.contract import MarginalLikelihood
from bayestobit.likelihood.subsampled import total_at_draws
from bayestobit.notices import ConvergenceWarning, IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import one_blas_thread
from bayestobit.numerics.seeds import Seed, generator
from bayestobit.priors.choices import Priors
from bayestobit.priors.drawing import draw_theta
from bayestobit.progress import shows_progress
from bayestobit.pymc.idata import to_dataset
from bayestobit.results import saving, trees
from bayestobit.results.fit import UNADJUSTED, Fitted
from bayestobit.results.predictive import Check
from bayestobit.results.result import Result
from bayestobit.results.tipping import TippingPoint
from bayestobit.sampling.external import row_terms
from bayestobit.sampling.independence.adjusted import adjusted_likelihood
from bayestobit.sampling.run import Run

_MOST_INTERCEPTS = 25_000_000  # values that `idata` holds


class Posterior(Result):
    """Draws from a model's posterior.

    Attributes:
        engine: `"fast"`, `"nuts"`, or `"external"` for draws given to `from_idata`.
    """

    uncertainty: Draws

    def __init__(self, model: Fitted, run: Run, settings: FitSettings, notes: list[str]):
        self.run = run
        self.facts = facts = run.facts
        self.engine = facts.engine
        self.method = facts.method
        theta = run.theta(model.family)
        added = {}
        if facts.is_extended and run.tree is not None:
            added = row_terms(model.family, run.tree, theta)
        draws = Draws(np.hstack([theta, *added.values()]), len(run.natural), None, settings.exact)
        super().__init__(model, draws, settings, notes, facts.power)
        if added:
            self.family = self.family.with_row_terms(list(added))
        self._loos: dict[str, Any] = {}

    @cached_property
    def _tree(self) -> xr.DataTree:
        scaled = self.model.prior.against_flat(self.uncertainty.theta).reshape(
            self.run.natural.shape
        )
        log_prior = None if self.facts.is_extended else scaled
        tree = trees.of_run(self.family, self.model.prior, self.run, log_prior)
        trees.add_centred(tree, self.model.prior, self.uncertainty.theta)
        return tree

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws as ArviZ's tree, with the log prior and the observed data.

        PyMC's calls take it under `with model.to_pymc():`.
        """
        count = sum(len(factor.levels) for factor in self.family.groupings)
        if not count or self.run.effects or count * len(self.uncertainty.theta) > _MOST_INTERCEPTS:
            return self._tree
        return trees.with_effects(self._tree, self.family, self._effects[1])

    def _with_effects(
        self, draws: int | None, rng: np.random.Generator
    ) -> tuple[Array, Array, Effects]:
        run = self.run
        if not run.effects:
            return super()._with_effects(draws, rng)
        chains, length = run.shape
        positions = (np.arange(chains)[:, None] * length + run.with_effects).ravel()
        in_chain, among_all = Draws(np.arange(positions.size)[:, None], chains).thinned(draws)
        picked = among_all[:, 0] if draws else slice(None)
        theta = self.uncertainty.theta[positions[picked]]
        return run.with_effects[in_chain], theta, in_draws(run.effects, picked)

    def _if_too_sure(self) -> str | None:
        settings, family = self.settings, self.family
        if (
            settings.cov != "observed"
            or settings.cluster
            or family.sample.survey
            or self.facts.is_extended
        ):
            return None
        return sandwich_gap(family, np.median(self.uncertainty.theta[:, : family.layout.size], 0))

    def refitted(self, priors: Priors, draws: int = 1000) -> Posterior:
        """The posterior under other priors, with this one's `cov`, `cluster` and `exact`."""
        model = self.model.with_priors(priors)
        return model.fit(draws, seed=0, **asdict(self.settings))

    @property
    def _is_quasi(self) -> bool:
        """Whether it is adjusted only because its likelihood was chosen for the mean alone."""
        return self.family.is_quasi_likelihood and self.design.cov in ("robust", "pearson")

    @cached_property
    def _unadjusted(self) -> Posterior:
        """For what concerns the whole distribution, and not the uncertainty of its mean."""
        chains, draws = self.run.shape
        model: Any = self.model
        return model.fit(draws, chains, 0, cov="observed", exact=self.settings.exact)

    def _require_independent(self, feature: str) -> None:
        require_generative(self.family, feature)
        if self.design.cov != "observed":
            way_out = 'with cov="observed"' if self._is_quasi else "without the design"
            raise ValueError(
                f"{feature} takes the model for the whole truth, with independent rows, but this "
                "fit's errors are "
                f'{self.design}. Use plot("qq") and hypothesis(), or fit {way_out}.'
            )

    def _require_own_priors(self, feature: str) -> None:
        if self.facts.is_extended:
            raise ValueError(
                f"{feature} needs all the priors, and those of an extended PyMC model are not "
                "known here. Resample that model under other priors."
            )

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's bulk and tail effective sample size, and R-hat."""
        index, values = self.parameter_values()
        return mixing_table(values.T.reshape(*self.run.shape, -1)).set_axis(index)

    def summary(
        self, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame:
        """Each parameter's posterior mean, SD and interval, with its ESS and R-hat.

        Args:
            prob: The interval's probability.
            interval: `"eti"` for equal tails, or `"hdi"` for the highest density.
            point: `"median"` gives medians, with half the distance from 16% to 84%.

        Examples:
            >>> table = fit.summary(prob=0.9, interval="hdi")
        """
        return self.parameters().summary(prob, interval, point).join(self.diagnostics)

    def describe_fit(self) -> str:
        chains, draws = self.run.shape
        return f"Posterior: {chains} chains of {draws:,} draws from {self.method}"

    @cached_property
    def _points(self) -> Array:
        return self.family.layout.points(self.uncertainty.theta)

    @shows_progress("Simulating")
    def check(self, seed: Seed = 0, *, time: str | None = None) -> Check:
        """Whether data simulated from the posterior look like the data, with a plain reading.

        Args:
            seed: The same seed gives the same simulated data.
            time: A column of numbers or dates, along which to look for serial correlation within
                groups. By default any that orders each group's rows.

        Examples:
            >>> fit.check().passed
            True
        """
        if self._is_quasi:
            return self._unadjusted.check(seed, time=time).noting(UNADJUSTED.format("This check"))
        self._require_independent("check()")
        return self._default_check if seed == 0 and time is None else self._check(seed, time)

    @cached_property
    def _default_check(self) -> Check:
        """The report needs it too."""
        return self._check(0, None)

    def _check(self, seed: Seed, time: str | None) -> Check:
        chains, length = self.run.shape
        is_large = self.nobs > MANY_ROWS
        wanted = 400 if is_large else 1000
        draws, rng = min(-(-wanted // chains), length), generator(seed)
        theta, imputed = self.uncertainty.thinned(draws)[1], None
        if self.family.observed.brackets:
            draws = min(draws, len(self.run.with_effects)) if self.run.effects else draws
            _, theta, effects = self._with_effects(draws, rng)
            some = slice(None, None, 10 if is_large else 1)
            imputed = impute(self.family, theta[some], in_draws(effects, some), rng)[0]
        statistics = predictive_statistics(self.family, theta, rng, imputed=imputed, time=time)
        return Check(self.family, statistics)

    def _leaving_out(self, unit: str) -> tuple[MarginalLikelihood, Array]:
        """The likelihood of rows or of a factor's levels, given all else, and the points
        it takes.
        """
        family, inner = self.family, []
        if unit != "row":
            (factor,) = self._factors_named([unit])
            inner = [other for other in family.groupings if other.is_nested_in(factor.codes)]
        if len(inner) == len(family.groupings) and not (
            family.blocks.tie_all_rows or (inner and family.equations.known)
        ):
            return family.likelihood.accurate_at(self._points), self._points
        known, theta = [f for f in family.groupings if f not in inner], self.uncertainty.theta
        if known:
            draws, effects = self._effects
            theta = np.hstack([draws.theta, *(own.T for f in known for own in effects[f])])
        points = family.layout.points(theta)
        integrated = Blocks(family.blocks.by_grouping[factor] for factor in inner)
        likelihood = likelihood_integrating(
            family, family.equations.given_effects(known), integrated
        )
        return likelihood.accurate_at(points), points

    def loo(self, leave_out: str | None = None) -> Any:
        """ArviZ's PSIS-LOO result.

        Args:
            leave_out: `"row"`, or a factor or column whose whole levels are left out. By default
                that is the model's only factor; with none or several, rows are left out.

        Examples:
            >>> elpd = fit.loo().elpd
        """
        unit = leave_out or loo.usual_unit(self.family)
        if unit in ("row", *(factor.name for factor in self.family.groupings)):
            return self.loo_by(unit, None)
        return self.loo_by(unit, self.family.sample.labels(unit).cat.codes.to_numpy(np.intp))

    @shows_progress("Leaving out")
    @one_blas_thread
    def loo_by(self, unit: str, codes: Array | None) -> Any:
        """`codes` tell which rows share a `unit`. The model's own factors need none."""
        if self._is_quasi:
            notify([], IdentificationWarning, UNADJUSTED.format("loo()"))
            return self._unadjusted.loo_by(unit, codes)
        self._require_independent("loo()")
        if unit in self._loos:
            return self._loos[unit]
        is_own = unit in (factor.name for factor in self.family.groupings)
        if codes is not None and not is_own:
            for factor in self.family.groupings:
                if factor.is_nested_in(codes):
                    raise ValueError(
                        f"Leaving out {unit!r} leaves out whole levels of {factor.name!r}. Add "
                        f"(1 | {unit}) to the formula, or use leave_out={factor.name!r}."
                    )
        efficiency = np.nanmean(self.diagnostics["ess_bulk"]) / len(self._points)
        likelihood, points = self._leaving_out(unit if is_own else "row")
        result = self._loos[unit] = loo.loo(
            likelihood, points, efficiency, None if is_own else codes, self.settings.exact
        )
        if result.warning:
            count = int((result.pareto_k > result.good_k).sum())
            message = (
                f"LOO is unreliable for {count:,} influential "
                f"{result.elpd_i.dims[0]}(s), whose Pareto k exceeds {result.good_k:.2f}."
            )
            notify(self.own_notes, ConvergenceWarning, message)
        return result

    @shows_progress("Reweighting")
    def prior_sensitivity(self) -> pd.DataFrame:
        """How much each parameter and average effect depends on the prior, without refitting.

        `prior` and `likelihood` say how far its posterior moves when that part is raised to a
        power near 1; from 0.05 up it counts as sensitive. `diagnosis` reads the two together.

        Examples:
            >>> set(fit.prior_sensitivity().diagnosis)
            {'robust'}
        """
        self._require_own_priors("prior_sensitivity()")
        (names, values), prior = self.parameter_values(), self.model.prior
        labels = list(names)
        if self.family.sample.variables:
            effects = self.average_effects
            labels, values = (
                [*names, *map(":".join, effects.index)],
                np.vstack([values, effects.values]),
            )
        log_priors = prior.against_flat(self.uncertainty.theta)
        scales = {name: draws.ravel() for name, draws in self.run.scales.items() if draws.ndim == 2}
        for block in prior.blocks:  # as with groups, the top of the hierarchy is what is scaled
            log_priors[:, block.covered[0]] = block.log_hyperprior(scales)
        if self.design.cov in ("observed", "pearson"):
            likelihood, points = self._leaving_out(
                "row" if self.family.is_multilevel else loo.usual_unit(self.family)
            )
            log_likelihood = (
                likelihood.total(points)
                if self.settings.exact or self.family.is_multilevel
                else total_at_draws(likelihood, points)
            )
        else:
            log_likelihood = adjusted_likelihood(self.family, prior, self.design).total(
                self._points
            )
        if self.run.effects and len(log_likelihood) < len(log_priors):
            kept = np.isin(np.arange(len(log_priors)) % self.run.shape[1], self.run.with_effects)
            values, log_priors = values[:, kept], log_priors[kept]
        in_conflict = partial(sensitivity.priors_in_conflict, self.family, prior)
        table = sensitivity.power_scaling(labels, values, log_priors, log_likelihood, in_conflict)
        if (table["diagnosis"] == sensitivity.UNRELIABLE).any():
            message = "The prior's sensitivity cannot be found by reweighting. Use prior_study()."
            notify(self.own_notes, ConvergenceWarning, message)
        return table

    @shows_progress("Refitting")
    @one_blas_thread
    def tipping_point(
        self, parameter: str, effect: str | None = None, prob: float = 0.95, null: float = 0
    ) -> TippingPoint:
        """How sceptical a prior on a slope would have to be to overturn its variable's effect.

        Args:
            parameter: The slope, as `summary()` names it.
            effect: A `which`, by default the model's first that the slope moves. With another
                variable or level, write it as `"unconditional:age"`.
            prob: The probability of the effect's interval.
            null: The value that this interval is to hold.

        Examples:
            >>> width = fit.tipping_point("free_time").width
        """
        self._require_own_priors("tipping_point()")
        return TippingPoint(self, parameter, effect, prob, null)

    @shows_progress("Refitting")
    @one_blas_thread
    def bayes_factor(self, parameter: str) -> float:
        """The odds that the data give for your prior on a coefficient against its being 0.

        Args:
            parameter: A coefficient, factor or term, whose prior you chose.

        Examples:
            >>> chosen = model.with_priors({"free_time": bt.Prior("Normal", sigma=2)})
            >>> odds = chosen.fit(seed=1).bayes_factor("free_time")
        """
        self._require_own_priors("bayes_factor()")
        self._require_independent("Bayes factor")
        if self.model.prior.blocks:
            raise ValueError(
                "A Bayes factor needs a prior for each slope by itself, not a Horseshoe."
            )
        tested = evidence.tested_parameters(self.model.prior, parameter)
        theta, names = self.uncertainty.theta, self.family.layout.names
        pinned = {names[i]: evidence.as_good_as_zero(theta[:, i]) for i in tested}
        null, rng = self.refitted(self.model.prior.replacing(pinned)), generator(0)
        logs = [
            evidence.log_evidence(fit.family, fit.model.prior, fit._points[:, : len(names)], rng)
            for fit in (self, null)
        ]
        with np.errstate(over="ignore"):
            return float(np.exp(logs[0] - logs[1]))

    @shows_progress("Simulating")
    def to_arviz(self, seed: Seed = None) -> xr.DataTree:
        """`idata` with the pointwise log-likelihood, and draws of the outcome and of the prior.

        `az.loo`, `az.compare`, `az.psense_summary`, `az.bayes_factor` and ArviZ's plots work on
        it directly. It is large. The log-likelihood is that of the outcome before any transform,
        so that `az.compare` can rank `log(y)` against `y`.

        Examples:
            >>> tree = fit.to_arviz(seed=1)
        """
        if self._is_quasi:
            notify([], IdentificationWarning, UNADJUSTED.format("to_arviz()"))
            return self._unadjusted.to_arviz(seed)
        self._require_independent("pointwise likelihood")
        tree, rng, prior = self.idata.copy(), generator(seed), self.model.prior
        likelihood, points = self._leaving_out(loo.usual_unit(self.family))
        if len(points) < len(self._points):
            raise ValueError(
                "The groups' effects are too many to keep in every draw. Use loo() and check()."
            )
        trees.add_pointwise(tree, self.family, likelihood, points)
        trees.add_predictive(tree, self.family, self.uncertainty.theta, rng)
        if not (prior.flat.any() or self.facts.is_extended):
            layout = self.family.layout
            tree["prior"] = to_dataset(
                layout, layout.natural(draw_theta(prior, rng, 4000, self.family.blocks))[None]
            )
        return tree

    def _state(self) -> saving.State:
        columns = time_columns(self.family) | self._cluster_column()
        cov, cluster, exact = astuple(self.settings)
        facts = self.facts._asdict() | {"cov": cov, "cluster": cluster, "is_exact": exact}
        return saving.State({"facts": facts}, {}, self._tree, columns)
