"""What every model does, whatever its family."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayestobit.arguments import choose, refuse_oversize, require_count
from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.data.table import Table
from bayestobit.diagnostics.two_stage import check_instruments
from bayestobit.estimands.predictions import new_rows
from bayestobit.estimation.default_covariance import chosen_covariance
from bayestobit.estimation.mle import PointFit, fit_by_likelihood
from bayestobit.estimation.posterior_modes import posterior_modes, require_proper
from bayestobit.estimation.search import Landscape
from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.notices import BayesTobitWarning, ConvergenceWarning, IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum
from bayestobit.numerics.parallel import one_blas_thread
from bayestobit.numerics.seeds import Seed, generator
from bayestobit.priors.choices import Defaults, Priors
from bayestobit.priors.joint import JointPrior
from bayestobit.progress import shows_progress
from bayestobit.pymc.idata import from_tree, smooth_coefficients
from bayestobit.report.document import Document, Passage
from bayestobit.results import trees
from bayestobit.results.fit import UNADJUSTED
from bayestobit.results.point import MaximumLikelihood
from bayestobit.results.posterior import Posterior
from bayestobit.results.predictive import PriorPredictive
from bayestobit.sampling import external, nuts
from bayestobit.sampling.adjusted import adjusted_likelihood, sample_adjusted
from bayestobit.sampling.centre import rough_mode
from bayestobit.sampling.facts import RunFacts
from bayestobit.sampling.fast import misweighed_modes, sample_fast
from bayestobit.sampling.independence.sampler import Run


class _Sampled(NamedTuple):
    natural: Array  # chains x draws x parameters
    kind: str  # of sampler, as a paper names it
    details: str
    source: Any  # as `Posterior` takes it

    def facts(self, adjustment: str = "", **settings: Any) -> RunFacts:
        words = f"sampler ({self.details}){adjustment}"
        return RunFacts("fast", f"the fast {words}", f"{self.kind} {words}", **settings)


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
        vars(other).pop("_landscape", None)
        other._set_priors(priors, self.prior.defaults)
        return other

    @cached_property
    def _landscape(self) -> Landscape:
        return posterior_modes(self.family, self.prior)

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
        layout, rng = self.family.layout, generator(seed)
        refuse_oversize(
            10 * layout.size, chains * draws, "That is the sampler's work space. Take fewer draws."
        )
        require_proper(self.family, self.prior)
        notes: list[str] = []
        # With nested factors, the sandwich's posterior takes minutes.
        takes_sandwich = engine == "auto" and not (self.prior.shrinkage or self.family.factors[1:])
        chosen = chosen_covariance(self.family, cov, cluster, takes_sandwich)
        design = SamplingDesign(self.family.sample, chosen, cluster, notes)
        check_instruments(self.family, design, self._default_mode, notes)
        if design.cov in ("robust", "cluster"):
            if run := self._adjusted_run(design, engine, chains, draws, rng, exact):
                words = f", with the spread of the sandwich: {design}"
                facts = run.facts(words, cov=chosen, cluster=cluster, is_exact=exact)
                return Posterior(self, run.natural, facts, notes, run.source)
            if cov is not None or design.cov == "cluster":
                raise ValueError(
                    "The sampler could not make a good run of the adjusted posterior, which PyMC "
                    "does not have. Remove terms, give more informative priors, or use mle()."
                )
        plain = self._sample(engine, chains, draws, rng, exact, notes)
        if design.cov == "observed":
            return plain
        power = 1 / plain.pearson_dispersion()
        tempered = self._tempered(power)._sample(engine, chains, draws, rng, exact, notes)
        words = ", with the amount's likelihood scaled by the Pearson dispersion"
        facts = tempered.facts._replace(
            method=tempered.facts.method + words,
            algorithm=tempered.facts.algorithm + words,
            cov="pearson",
            power=power,
        )
        return Posterior(self, tempered._natural, facts, tempered.own_notes, tempered._source)

    def _tempered(self, power: float) -> Self:
        other = self.with_priors(self.arguments["priors"])
        other.family = self.family.tempered(power)
        return other

    def _default_mode(self) -> Array:
        """Of the posterior under the default priors, as theta."""
        model = self.with_priors(None) if self.arguments["priors"] else self
        return self.family.layout.theta(model._mode.point)

    def _sample(
        self,
        engine: str,
        chains: int,
        draws: int,
        rng: np.random.Generator,
        exact: bool,
        notes: list[str],
    ) -> Posterior:
        """The posterior of the likelihood as it stands."""
        tries_fast = engine == "auto" and self._is_fast
        if run := tries_fast and self._fast_run(chains, draws, rng, exact):
            return Posterior(self, run.natural, run.facts(is_exact=exact), notes, run.source)
        fit = self._by_nuts(chains, draws, rng, tries_fast, exact)
        fit.own_notes[:0] = notes
        return fit

    @property
    def _is_fast(self) -> bool:
        """Whether a fast sampler knows these priors."""
        if not self.prior.shrinkage:
            return self.prior.is_fast
        from bayestobit.sampling.shrinkage import is_supported

        return is_supported(self.family, self.prior)

    @property
    def _has_landscape(self) -> bool:
        """Whether all that is sampled are the parameters, whose modes can be searched."""
        return not (self.family.is_multilevel or self.prior.shrinkage)

    @property
    def _mode(self) -> Optimum:
        if self._has_landscape:
            return self._landscape.modes[0]
        return rough_mode(self.family, self.prior)

    def _of_points(self, run: Run) -> _Sampled:
        layout = self.family.layout
        return _Sampled(
            layout.natural(layout.theta(run.points)), run.kind, run.details, run.accepted
        )

    def _adjusted_run(
        self,
        design: SamplingDesign,
        engine: str,
        chains: int,
        draws: int,
        rng: np.random.Generator,
        exact: bool,
    ) -> _Sampled | None:
        family, prior = self.family, self.prior
        family.require_generative("cov= for its posterior, which is calibrated already")
        if engine == "nuts" or prior.shrinkage:
            raise ValueError(
                "NUTS and the Horseshoe do not follow a design, and this fit's errors are "
                f"{design}."
            )
        adjusted = adjusted_likelihood(
            family, JointPrior(family.layout, None, prior.defaults), design
        )
        run = sample_adjusted(family, prior, adjusted, chains, draws, rng, exact)
        return run and self._of_points(run)

    def _fast_run(
        self, chains: int, draws: int, rng: np.random.Generator, exact: bool = False
    ) -> _Sampled | None:
        family, prior = self.family, self.prior
        if self._has_landscape:
            run = sample_fast(family, prior, self._landscape, chains, draws, rng, exact)
            return run and self._of_points(run)
        if not self._is_fast:
            return None
        from bayestobit.sampling.latent.sampler import LatentSampler
        from bayestobit.sampling.shrinkage import ShrinkageSampler

        sampler = ShrinkageSampler if prior.shrinkage else LatentSampler
        found = sampler(family, prior, rng).run(chains, draws)
        kind = "a Gibbs" if prior.shrinkage else "a Metropolis-Hastings and Hamiltonian"
        return found and _Sampled(
            family.layout.natural(found.theta), kind, found.details, trees.of_run(prior, found)
        )

    def _by_nuts(
        self, chains: int, draws: int, rng: np.random.Generator, gave_way: bool, exact: bool
    ) -> Posterior:
        from bayestobit.pymc.model import build

        family, prior, words = self.family, self.prior, "NUTS (nutpie)"
        words += ", since the fast sampler could not make a good run" if gave_way else ""
        lean = build(family, prior, self._mode, handles=False)
        idata = nuts.sample_nuts(family.layout, *lean, chains, draws, rng)
        fit = self._from_chains(idata, RunFacts("nuts", words, words, is_exact=exact))
        if self._has_landscape:
            points = family.layout.points(fit.uncertainty.theta)
            if fault := misweighed_modes(family, prior, self._landscape, points, rng):
                notify(fit.own_notes, ConvergenceWarning, fault)
        return fit

    def prior_predictive(self, draws: int = 1000, seed: Seed = None) -> PriorPredictive:
        """What the priors imply for the outcome, its share at the limits, and the effects.

        Examples:
            >>> table = model.prior_predictive(seed=1).summary()
        """
        require_count("draws", draws, 4)
        refuse_oversize(max(self.family.layout.size * 10, 250), draws, "Take fewer draws.")
        rng = generator(seed)
        return PriorPredictive(self.family, self.prior.draw(rng, draws), rng)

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
            family.require_generative("adjust= or data=")
        if data is not None:
            table = Table(data)
            matrices, limits, complete = new_rows(family, table)
            if len(matrices) < len(family.layout.every_design):
                raise ValueError("In to_pymc(), data= needs the instruments too.")
            if not complete.all():
                raise ValueError(
                    f"{(~complete).sum():,} row(s) of data= lack a variable. Drop them."
                )
            other = OtherRows(
                matrices, limits, [factor.shared_in(table) for factor in family.factors]
            )
        return build(family, self.prior, self._mode, adjust, other)[0]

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
        family, layout = self.family, self.family.layout
        natural, is_own = from_tree(layout, idata), external.is_from_own_model(family, idata)
        observed = idata["observed_data"].data_vars if "observed_data" in idata.children else ()
        theta = np.hstack(
            [layout.from_natural(np.vstack(list(natural))), *smooth_coefficients(layout, idata)]
        )
        extended = bool(external.row_terms(family, idata, theta)) or (is_own and len(observed) > 1)
        run = None if extended else self._fast_run(4, 1000, generator(0))
        if run and (name := external.differs_from_posterior(family, natural, run.natural)):
            if not is_own:
                raise external.refusal(name)
            extended = True
        words = "an extended PyMC model" if extended else "the PyMC model"
        fit = self._from_chains(idata, RunFacts("external", words, words, extended))
        if family.stages and not extended:
            check_instruments(family, fit.design, self._default_mode, fit.own_notes)
        return fit

    def _refuse_survey(self, feature: str) -> None:
        if self.family.sample.survey:
            raise ValueError(
                f"{feature} would take a survey's rows for independent, and give too narrow "
                "intervals. Use fit()."
            )

    def _from_chains(self, idata: xr.DataTree, facts: RunFacts) -> Posterior:
        natural, notes = from_tree(self.family.layout, idata), list[str]()
        if fault := nuts.faults(self.family.layout, idata):
            notify(notes, ConvergenceWarning, fault)
        return Posterior(self, natural, facts, notes, idata.copy())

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
        rows = f"{len(sample):,} rows{weighted}: {self.family.describe_rows()}"
        return "\n".join([self.family.title, *formulas, rows])

    def _passages(self) -> list[Passage]:
        notes = [f"Warning: {note}" for note in self.family.sample.notes]
        return [self.heading(), self.prior.table().to_frame(), *notes]
