"""What every model does, whatever its family."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayestobit.arguments import choose, refuse_oversize, require_count
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.data.table import Table
from bayestobit.diagnostics.two_stage import check_instruments
from bayestobit.estimands.predictions import new_rows
from bayestobit.estimation.default_covariance import chosen_covariance
from bayestobit.estimation.mle import PointFit, fit_by_likelihood
from bayestobit.estimation.posterior_modes import require_proper
from bayestobit.estimation.settings import FitSettings
from bayestobit.families.description import describe_rows, model_title
from bayestobit.families.family import Family
from bayestobit.families.identification import require_generative
from bayestobit.lazy import xr
from bayestobit.notices import BayesTobitWarning, ConvergenceWarning, IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import one_blas_thread
from bayestobit.numerics.seeds import Seed, generator
from bayestobit.priors.choices import Defaults, Priors
from bayestobit.priors.drawing import draw_theta
from bayestobit.priors.joint import JointPrior
from bayestobit.progress import shows_progress
from bayestobit.report.document import Document, Passage
from bayestobit.results.fit import UNADJUSTED
from bayestobit.results.point import MaximumLikelihood
from bayestobit.results.posterior import Posterior
from bayestobit.results.predictive import PriorPredictive
from bayestobit.sampling import external
from bayestobit.sampling.centre import rough_mode
from bayestobit.sampling.choose import sample
from bayestobit.sampling.nuts import with_faults
from bayestobit.sampling.run import Method, Request, Run
from bayestobit.sampling.target import Target


class Model(Document):
    """A family on its data, with priors. The classes that users call only choose the family.

    Attributes:
        arguments: The constructor's arguments, but for the data.
    """

    arguments: dict[str, Any]
    point_result = MaximumLikelihood

    def __init__(self, family: Family):
        # As parsed, formulas have their dots filled in.
        self.family = family
        self.arguments |= {
            key: f.text for key, f in family.sample.formulas.items() if key in self.arguments
        }
        self.arguments["weights"] = family.sample.weighting
        self._set_priors(self.arguments["priors"])

    def _set_priors(self, priors: Priors, defaults: Defaults | None = None) -> None:
        self.prior = JointPrior(self.family.layout, priors, defaults)
        self.arguments = self.arguments | {"priors": copy.copy(priors)}

    def with_priors(self, priors: Priors) -> Self:
        """The same model on the same rows, under other priors.

        Examples:
            >>> sceptical = model.with_priors({"free_time": bt.Prior("Normal", sigma=0.5)})
        """
        other = copy.copy(self)
        vars(other).pop("_target", None)
        other._set_priors(priors, self.prior.defaults)
        return other

    @cached_property
    def _target(self) -> Target:
        return Target(self.family, self.prior)

    @shows_progress("Sampling")
    @one_blas_thread
    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        engine: str = "auto",
        *,
        cov: str | None = None,
        cluster: str | None = None,
        exact: bool = False,
    ) -> Posterior:
        """Draw from the posterior.

        Args:
            draws: Draws in each chain.
            chains: The number of chains.
            seed: The same seed gives the same draws.
            engine: `"auto"` runs the fast sampler, and NUTS if that cannot make a good run.
                `"nuts"` runs nutpie on `to_pymc()`.
            cov: `"robust"` or `"cluster"` give the posterior the sandwich's spread, as `Survey`
                does. The default is as in `mle()`.
            cluster: The column that names the clusters.
            exact: Use every row for every draw, here and in all that follows. By default, on large
                data, few stand for the rest wherever that agrees with a check on all.

        Examples:
            >>> model.fit(draws=500, seed=1).engine
            'fast'
        """
        choose("engine", engine, ("auto", "nuts"))
        require_count("draws", draws, 4)
        require_count("chains", chains, 1)
        request = Request(chains, draws, generator(seed), exact)
        way_out = "That is the sampler's work space. Take fewer draws."
        refuse_oversize(10 * self.family.layout.size, chains * draws, way_out)
        require_proper(self.family, self.prior)
        # With nested factors, the sandwich's posterior takes minutes.
        takes_sandwich = engine == "auto" and not self.prior.blocks and len(self.family.blocks) < 2
        chosen = chosen_covariance(self.family, cov, cluster, takes_sandwich)
        settings = FitSettings(chosen, cluster, exact)
        notes: list[str] = []
        design = SamplingDesign(self.family.sample, chosen, cluster, notes)
        check_instruments(self.family, design, self._default_mode, notes)
        if design.cov in ("robust", "cluster"):
            if run := self._adjusted_run(design, engine, request):
                return self._posterior(run, settings, notes)
            if cov is not None or design.cov == "cluster":
                raise ValueError(
                    "The sampler could not make a good run of the adjusted posterior, which PyMC "
                    "does not have. Remove terms, give more informative priors, or use mle()."
                )
        run = sample(self._target, request, engine)
        assert run
        if design.cov == "observed":
            return self._posterior(run, settings, notes)
        plain = Posterior(self, run, FitSettings(exact=exact), [])
        run = self._run_at_dispersion(plain.pearson_dispersion(), engine, request)
        return self._posterior(run, replace(settings, cov="pearson"), notes)

    def _posterior(self, run: Run, settings: FitSettings, notes: list[str]) -> Posterior:
        for fault in run.faults:
            notify(notes, ConvergenceWarning, fault)
        return Posterior(self, run, settings, notes)

    def _adjusted_run(self, design: SamplingDesign, engine: str, request: Request) -> Run | None:
        require_generative(self.family, "cov= for its posterior, which is calibrated already")
        if engine == "nuts" or self.prior.blocks:
            raise ValueError(
                "NUTS and the Horseshoe do not follow a design, and this fit's errors are "
                f"{design}."
            )
        run = sample(Target(self.family, self.prior, design), request)
        return run and run.described(f", with the spread of the sandwich: {design}")

    def _run_at_dispersion(self, dispersion: float, engine: str, request: Request) -> Run:
        """Of the quasi-likelihood (Wedderburn, 1974) that has this dispersion."""
        power = 1 / dispersion
        run = sample(Target(self.family.tempered(power), self.prior), request, engine)
        assert run
        run = run.described(", with the amount's likelihood scaled by the Pearson dispersion")
        return replace(run, facts=run.facts._replace(power=power))

    def _default_mode(self) -> Array:
        """Of the posterior under the default priors, as theta."""
        model = self.with_priors(None) if self.arguments["priors"] else self
        return self.family.layout.theta(rough_mode(model._target).point)

    def prior_predictive(self, draws: int = 1000, seed: Seed = None) -> PriorPredictive:
        """What the priors imply for the outcome, its share at the limits, and the effects.

        Examples:
            >>> table = model.prior_predictive(seed=1).summary()
        """
        require_count("draws", draws, 4)
        refuse_oversize(max(self.family.layout.size * 10, 250), draws, "Take fewer draws.")
        rng = generator(seed)
        return PriorPredictive(
            self.family, draw_theta(self.prior, rng, draws, self.family.blocks), rng
        )

    def to_pymc(self, adjust: Callable[[Any], Any] | None = None, data: Any = None) -> Any:
        """A new `pymc.Model` of the same posterior, to inspect, extend or sample.

        Args:
            adjust: Called inside the model on the location, as in `lambda mu: mu + term()`. What
                it returns is the variable `mu`. `Switching` passes its two as 2 x rows.
            data: Other rows, whose outcome `pm.sample_posterior_predictive` then draws.

        Examples:
            >>> shifted = model.to_pymc(adjust=lambda mu: mu + 1)
        """
        from bayestobit.pymc.model import OtherRows, build

        family, other = self.family, None
        self._refuse_survey("to_pymc()")
        if family.is_quasi_likelihood:
            notify([], IdentificationWarning, UNADJUSTED.format("to_pymc()"))
        if adjust is not None or data is not None:
            require_generative(family, "adjust= or data=")
        if data is not None:
            table = Table(data)
            matrices, limits, complete = new_rows(family, table)
            if len(matrices) < len(family.equations.designs):
                raise ValueError("In to_pymc(), data= needs the instruments too.")
            if not complete.all():
                raise ValueError(
                    f"{(~complete).sum():,} row(s) of data= lack a variable. Drop them."
                )
            other = OtherRows(matrices, limits, {g: g.shared_in(table) for g in family.groupings})
        return build(family, self.prior, rough_mode(self._target), adjust, other)[0]

    @shows_progress("Checking the draws")
    @one_blas_thread
    def from_idata(self, idata: xr.DataTree) -> Posterior:
        """The result of `fit`, from draws of `to_pymc()` or of a model that extends it.

        Effects, LOO and checks include the term that `adjust=` added. Draws of other data, or of
        a model that is changed in another way than by further terms, priors or data, are an error.

        Examples:
            >>> model.from_idata(fit.idata).engine  # or the result of pm.sample()
            'external'
        """
        self._refuse_survey("from_idata()")
        family = self.family
        run = Run.of_tree(family, idata, Method("external", "", ""))
        extended = external.is_extended(self._target, run)
        words = "an extended PyMC model" if extended else "the PyMC model"
        run = replace(run, facts=Method("external", words, words, extended), tree=idata.copy())
        fit = self._posterior(with_faults(family, run), FitSettings(), [])
        if family.stages and not extended:
            check_instruments(family, fit.design, self._default_mode, fit.own_notes)
        return fit

    def _refuse_survey(self, feature: str) -> None:
        if self.family.sample.survey:
            raise ValueError(
                f"{feature} would take a survey's rows for independent, and give too narrow "
                "intervals. Use fit()."
            )

    @shows_progress("Maximising")
    @one_blas_thread
    def mle(
        self,
        cov: str | None = None,
        cluster: str | None = None,
        method: str = "ml",
        *,
        start: Any = None,
    ) -> MaximumLikelihood:
        """Estimate by maximum likelihood, which takes no account of the priors.

        Args:
            cov: `"observed"` information, the `"robust"` sandwich, or `"cluster"`. The default is
                the first. For a gamma amount it is the sandwich; or, where smooths, crossed factors
                or few groups leave none, `"pearson"`, which scales by the Pearson dispersion.
            cluster: The column that names the clusters.
            method: `"ml"`, or for `Heckman` and `Switching` also `"two-step"`.
            start: Values of some parameters, by name. It then climbs from these to the maximum
                that lies there, which need not be the highest.

        Examples:
            >>> result = model.mle(cov="robust")
        """
        if start is not None:
            choose("method with start=", method, ("ml",))
        cov = chosen_covariance(self.family, cov, cluster)
        if cov == "pearson":
            fit = self._with_pearson_dispersion(cluster, method, start)
        elif start is None:
            fit = self._estimate(cov, cluster, method)
        else:
            fit = fit_by_likelihood(self.family, cov, cluster, start)
        result, estimate = self.point_result(self, fit), fit.uncertainty.estimate
        if self.family.stages:
            check_instruments(self.family, result.design, lambda: estimate, result.own_notes)
        return result

    def _with_pearson_dispersion(self, cluster: str | None, method: str, start: Any) -> PointFit:
        """Quasi-likelihood (Wedderburn, 1974): a second fit, at the dispersion of the first."""
        design = SamplingDesign(self.family.sample, "pearson", cluster, [])
        with warnings.catch_warnings(action="ignore", category=BayesTobitWarning):
            plain = self.mle("observed", None, method, start=start)
        power = 1 / plain.pearson_dispersion()
        fit = fit_by_likelihood(self.family.tempered(power), "observed", None, start)
        return replace(fit, loglik=plain.loglik, cov="pearson", errors=str(design), power=power)

    def _estimate(self, cov: str, cluster: str | None, method: str) -> PointFit:
        choose(f"method for {type(self).__name__}", method, ("ml",))
        return fit_by_likelihood(self.family, cov, cluster)

    def heading(self) -> str:
        """The model, its formulas and its rows."""
        sample = self.family.sample
        formulas = [
            ("" if key == "formula" else f"{key}: ") + f.text for key, f in sample.formulas.items()
        ]
        weighted = (
            f" (frequency weights sum to {sample.weights.sum():,.10g})" if sample.weighting else ""
        )
        if sample.survey:
            weighted = (
                " (sampling weights)"
                if np.ptp(sample.weights) or sample.survey.weights
                else " (a survey)"
            )
        rows = f"{len(sample):,} rows{weighted}: {describe_rows(self.family)}"
        return "\n".join([model_title(self.family), *formulas, rows])

    def _passages(self) -> list[Passage]:
        notes = [f"Warning: {note}" for note in self.family.sample.notes]
        return [self.heading(), self.prior.table().to_frame(), *notes]
