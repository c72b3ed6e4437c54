"""The result of `mle()`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter

import numpy as np
import pandas as pd
from scipy import special

from bayestobit.arguments import choose, listed
from bayestobit.blocks.predictors import Predictors
from bayestobit.diagnostics import likelihood_ratio, specification
from bayestobit.diagnostics.likelihood_ratio import Maximised
from bayestobit.diagnostics.outcome_of_test import ChiSquare
from bayestobit.diagnostics.sandwich_gap import jackknife_gap, sandwich_gap
from bayestobit.diagnostics.wald import wald_test
from bayestobit.estimands.hypotheses import Hypothesis, names_of
from bayestobit.estimation.mle import PointFit
from bayestobit.estimation.profile import Profile
from bayestobit.estimation.uncertainty import Delta, Draws
from bayestobit.families.family import Derived
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import one_blas_thread
from bayestobit.progress import shows_progress
from bayestobit.report.document import Passage
from bayestobit.results import saving
from bayestobit.results.fit import Fitted
from bayestobit.results.result import Result


class MaximumLikelihood(Result):
    """Point estimates with standard errors; derived quantities get theirs by the delta method."""

    uncertainty: Delta

    def __init__(self, model: Fitted, fit: PointFit):
        super().__init__(model, fit.uncertainty, fit.settings, fit.notes, fit.power)
        self.fit = fit

    def _if_too_sure(self) -> str | None:
        family, fit = self.family, self.fit
        if self.trusts_likelihood:
            return sandwich_gap(family, self.uncertainty.estimate[: family.layout.size])
        has_clusters = fit.cov == "cluster" and family.sample.reading.has_cluster_column
        if fit.estimator == "ml" and has_clusters:
            return jackknife_gap(family, fit, self.design)
        return None

    @property
    def _maximised(self) -> Maximised:
        return Maximised(self.family, self.loglik, self.fit.is_approximate)

    def _draws(self, rng: np.random.Generator) -> Draws:
        """Those of least squares have its exact t and chi-square laws, as in R's lm."""
        draws, delta = super()._draws(rng), self.uncertainty
        if not (self.family.is_least_squares and self.trusts_likelihood and delta.statistic == "t"):
            return draws
        half = len(draws.theta) // 2  # the halves are opposite pairs
        squares = np.tile(special.chdtri(delta.df, (rng.permutation(half) + 0.5) / half), 2)
        theta = (
            delta.estimate + (draws.theta - delta.estimate) * np.sqrt(delta.df / squares)[:, None]
        )
        theta[:, -1] = delta.estimate[-1] + np.log(self.family.sample.weights.sum() / squares) / 2
        return Draws(theta, 1)

    @property
    def loglik(self) -> float:
        """The log-likelihood, on the scale of the formula's left side."""
        if np.isnan(self.fit.loglik):
            raise ValueError(f"There is no likelihood: the estimates are by {self.fit.method}.")
        return self.fit.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting every parameter."""
        return 2 * self.family.layout.size - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion; the sample size is the sum of the weights."""
        return (
            float(np.log(self.family.sample.weights.sum())) * self.family.layout.size
            - 2 * self.loglik
        )

    def _derived_from(self, constants: Predictors) -> list[Derived]:
        if self.fit.estimator == "two-step":
            return self.family.mills_coefficients(constants)
        return super()._derived_from(constants)

    def _without_error(self) -> Array:
        lacking = np.array(self.family.layout.names)[self.fit.no_error]
        return np.array([*self.fit.no_error, *(row.rests_on in lacking for row in self._derived)])

    def summary(
        self, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame:
        """Each parameter's estimate, standard error and Wald interval, with z and p.

        With clusters, a survey or least squares, `t` stands in place of `z`.
        Intervals of sigma, rho and nu are made on the log or logit scale, so that they stay
        in range. Zero is no hypothesis for a sigma or nu, so these have no z.
        `interval="profile"` gives profile-likelihood intervals.

        Examples:
            >>> table = mle.summary(interval="profile")
        """
        table, positive = self.parameters().summary(prob, interval, point), self._domains[:, 0] >= 0
        ratios = (table["estimate"] / table["std_error"]).mask(positive)
        table[self.uncertainty.statistic] = ratios
        table["p"] = self.uncertainty.p_values(self.parameter_values()[1], ratios)
        return table

    @property
    def trusts_likelihood(self) -> bool:
        """Whether this is a maximum of the likelihood whose standard errors rest on the model."""
        return not np.isnan(self.fit.loglik) and self.fit.cov == "observed"

    def _require_likelihood(self) -> None:
        if np.isnan(self.fit.loglik):
            raise ValueError(
                f"The estimates are by {self.fit.method}, which maximises no likelihood and has no "
                "likelihood-ratio test. Use wald_test()."
            )
        if not self.trusts_likelihood:
            raise ValueError(
                f"The standard errors are {self.fit.errors}, but a likelihood ratio is chi-square "
                "only if the model is right and its rows are independent. Use wald_test(), or "
                'refit with cov="observed".'
            )

    def profile(self, prob: float) -> Profile:
        """What finds the intervals of `summary(interval="profile")`."""
        if self.uncertainty.regressors:
            raise ValueError("A profile holds the regressors fixed. Leave out population=True.")
        if not self.trusts_likelihood:
            raise ValueError(
                f"A profile needs a likelihood that can be trusted, but this fit is by "
                f'{self.fit.method}, with standard errors: {self.fit.errors}. Use interval="eti", '
                'or refit with cov="observed".'
            )
        return Profile(self.family, self.uncertainty, prob, self.fit.is_approximate)

    @shows_progress("Testing")
    @one_blas_thread
    def lr_test(self, restricted: MaximumLikelihood | None = None) -> ChiSquare:
        """The likelihood-ratio test, with its `statistic`, `df` and `p_value`.

        A null on a boundary (no `group=`, or normal against t errors) gets its p-value from the
        50:50 mixture of chi-square laws. Robust, cluster and two-step fits need `wald_test`.

        Args:
            restricted: The `mle()` of a model on the same rows that is nested in this one, or that
                this one is nested in. By default the model without slopes or smooths, in which a
                selection equation keeps its terms.

        Examples:
            >>> p = mle.lr_test(bt.Tobit("hours ~ 1", sport, lower=0).mle()).p_value
        """
        self._require_likelihood()
        if restricted is None:
            return self._against_intercepts
        if not isinstance(restricted, MaximumLikelihood):
            raise ValueError(
                f"lr_test() takes the result of another model's mle(), not a "
                f"{type(restricted).__name__}."
            )
        restricted._require_likelihood()
        return likelihood_ratio.between(self._maximised, restricted._maximised)

    @cached_property
    def _against_intercepts(self) -> ChiSquare:
        """The report needs it too."""
        return likelihood_ratio.against_intercepts(self._maximised)

    @shows_progress("Testing")
    @one_blas_thread
    def wald_test(self, parameters: str | Sequence[str] | None = None) -> ChiSquare:
        """The Wald test that some coefficients are all zero, under this fit's own covariance.

        A sandwich from few clusters or rows is too noisy for a joint test. Its p-value then comes
        from a score bootstrap.

        Args:
            parameters: Coefficients, named as in `summary()`, or texts as for `hypothesis`, such
                as `"educ = exper"`. By default the slopes that `lr_test()` tests.

        Examples:
            >>> p = mle.wald_test("free_time = 2").p_value
        """
        layout, every = self.family.layout, self.parameters()
        if parameters is None:
            texts, null = (
                list(np.array(layout.names)[likelihood_ratio.slopes(self.family)]),
                "of all slopes = 0",
            )
        else:
            texts = listed("parameters", parameters) or [""]
            null = (
                "of " + ", ".join(texts)
                if any("=" in text for text in texts)
                else f"of {' = '.join(texts)} = 0"
            )
        coefficients = [name for p, at in layout if p.design for name in layout.names[at]]
        names, lacking = names_of(every.index), self._without_error()
        functions: list[Callable[[Array], Array]] = []
        for text in texts:
            one = None if text in names else Hypothesis(text, names)
            used = one.used if one else [names[text]]
            if one is None or one.is_one_name:
                choose("parameters", every.index[used[0]], coefficients)
            if lacking[used].any():
                raise ValueError(
                    f"{every.index[used][lacking[used]][0]} has no standard error, so it has no "
                    "Wald "
                    "test. Leave it out of parameters=, or use lr_test()."
                )
            functions.append(one or itemgetter(used[0]))

        def tested(delta: Delta) -> Array:
            values = self._parameters_under(delta)
            return np.array([function(values) for function in functions])

        return wald_test(self.family, self.fit, self.design, null, tested)

    @shows_progress("Testing")
    @one_blas_thread
    def rho_test(self) -> ChiSquare:
        """For `Heckman` and `Switching`: the test that selection is unrelated to the outcome.

        It tests every correlation at once, `rho_group` included. It is the likelihood-ratio test,
        but after a two-step, robust or cluster fit the Wald test of rho times sigma.

        Examples:
            >>> test = bt.Heckman("lwage ~ educ", mroz, "inlf ~ educ + kidslt6").mle().rho_test()
        """
        family = self.family
        if not family.observed.selector:
            raise ValueError("Only Heckman and Switching have a rho to test. See lr_test().")
        if self.trusts_likelihood:
            return likelihood_ratio.against_independence(self._maximised)
        layout = self.family.layout
        links = {p.names[0]: at.start for p, at in layout if p.role == "rho"}
        if self.fit.estimator == "ml" and self.fit.no_error[list(links.values())].any():
            raise ValueError(
                "A correlation is at its boundary, so it has no Wald test. Refit with "
                'cov="observed", or with method="two-step".'
            )

        def tested(delta: Delta) -> Array:
            constants = layout.constants(delta.theta)
            rows = [row.values for row in family.mills_coefficients(constants)]
            if "rho_group" in constants:
                rows.append(constants["rho_group"])
            return np.vstack(rows)

        return wald_test(family, self.fit, self.design, f"of {' = '.join(links)} = 0", tested)

    @shows_progress("Testing")
    @one_blas_thread
    def specification_tests(
        self, replications: int | None = None, seed: int | None = 0
    ) -> pd.DataFrame:
        """Test for normal errors, a constant variance, and Tobit against Cragg's two-part model.

        Args:
            replications: Data sets in the parametric bootstrap of the normality test; 0 uses the
                chi-square law. By default 999, fewer on larger data, and 0 beyond 10,000 rows.
            seed: The same seed gives the same bootstrap.

        Returns:
            A row for each test, with `statistic`, `df`, `p`, the `reference` law behind p, a
            `reading` at the 5% level and what to `try_next`. A test that does not apply says why.

        Examples:
            >>> tests = mle.specification_tests()
        """
        if np.isnan(self.fit.loglik):
            raise ValueError(
                f"The specification tests are for a likelihood, which {self.fit.method} does not "
                "maximise. Run them on the mle() of a Tobit or Probit."
            )
        if self.fit.cov == "cluster":
            raise ValueError(
                "The specification tests need independent rows, and would reject too often on "
                "clusters. Run them on one row from each cluster, without cluster=."
            )
        point = self.family.layout.points(self.uncertainty.estimate)
        return specification.specification_tests(self.family, point, replications, seed)

    def _state(self) -> saving.State:
        fit = self.fit
        kept = (
            "loglik",
            "estimator",
            "cov",
            "method",
            "errors",
            "cluster",
            "is_approximate",
            "power",
        )
        facts = {key: getattr(fit, key) for key in kept}
        arrays = {
            key: np.asarray(getattr(fit.uncertainty, key))
            for key in ("estimate", "root", "unbounded", "df")
        }
        arrays["no_error"] = fit.no_error
        return saving.State({"facts": facts}, arrays, xr.DataTree(), self._cluster_column())

    def _passages(self) -> list[Passage]:
        passages = super()._passages()
        if self.family.observed.selector and not (
            self.family.blocks
        ):  # with group= the test costs as much as the fit
            with suppress(ValueError):  # rho_test() says why, if there is none
                passages.insert(2, repr(self.rho_test()))
        return passages

    def describe_fit(self) -> str:
        text = f"Estimated by {self.fit.method}; standard errors: {self.fit.errors}"
        if np.isnan(self.fit.loglik):
            return text
        return f"{text}\nLog-likelihood {self.loglik:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}"
