"""Endogenous regressors: each has an equation, whose error is jointly normal with the outcome's.

The outcome's own response is used as it is, on a location and scale given those errors.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayestobit.blocks.covariance import cholesky_of
from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.predictors import Predictors, constant
from bayestobit.data.limits import Window
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.families.given_probit import GivenProbit
from bayestobit.families.means import CensoredMeans
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.responses import Binary, Exact, LatentResponse
from bayestobit.families.selected_normal import SelectedNormal
from bayestobit.formula.design import Design
from bayestobit.likelihood.terms import Columns, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.distributions import LOG_SQRT_2PI, NORMAL

# Gauss-Legendre nodes and weights on (0, 1), for integrals over a probit's error
_RULE = list(zip(*special.roots_sh_legendre(40), strict=True))
_REACH = 6.5  # of those integrals, in SDs; the normal tail beyond holds 4e-11
_SMALLEST_BIVARIATE = 1e-9  # rounding swamps a smaller probability from the bivariate normal CDF


class FirstStages:
    """`kind` is what `first_stage=` takes. By default a 0/1 regressor gets a probit.

    Methods that take `math` run on `autodiff` or on PyTensor.

    Attributes:
        keys: Of each regressor's equation.
        data: The regressors themselves, which are read among the predictors.
        rhos: The keys of each first stage's correlation with the outcome.
        is_binary: Whether there is one first stage, which is a probit.
        is_chosen: Whether the user said which kind to take.
    """

    def __init__(self, sample: Sample, kind: str | None):
        self.keys = sample.stages
        self.names = [sample.outcome_name(key) for key in self.keys]
        regressors = [sample.outcome(key) for key in self.keys]
        self.has_dummy = any(np.isin(values, (0, 1)).all() for values in regressors)
        self.is_binary = self.has_dummy and kind != "linear"
        self.is_chosen = kind is not None
        if kind == "probit" and not self.has_dummy:
            raise ValueError(f'first_stage="probit" needs a 0/1 regressor, not {self.names[0]}.')
        if self.is_binary and len(regressors) > 1:
            raise ValueError(
                "A 0/1 endogenous regressor must be the only endogenous one, unless "
                'first_stage="linear".'
            )

        self.responses: list[LatentResponse] = []
        self.data: dict[str, Design] = {}
        for key, values in zip(self.keys, regressors, strict=True):
            self.responses.append(self._response(sample, key, values))
            regressor = Design(sample.left_side(key), sample.frame)
            regressor.is_held = True
            sample.design(key).is_held = True
            self.data[f"{key} value"] = regressor
        self._columns = dict(zip(self.data, regressors, strict=True))

        self._correlations = _correlation_keys(self.names)
        self.rhos = [self._correlations[j, len(self.keys)] for j in range(len(self.keys))]
        self.predictors = [constant(key, "rho", key) for key in self._correlations.values()]
        for response in self.responses:
            self.predictors += response.predictors

    def _response(self, sample: Sample, key: str, values: Array) -> LatentResponse:
        name = sample.outcome_name(key)
        names = EquationNames(
            formula=key, key=key, scale_key=f"{key} scale", prefix=f"{key}:", sigma=f"{key}:sigma"
        )
        if self.is_binary:
            return Binary(sample, Observed.sign(values), name, names)
        return Exact(sample, Observed(values), name, names)

    # The outcome, given the first stages' errors

    def _root(self, p: Predictors, math: Any) -> list[list[Any]]:
        """The Cholesky factor of the errors' correlations, the outcome's last."""
        correlations = {pair: math.tanh(p[key]) for pair, key in self._correlations.items()}
        return cholesky_of([1.0] * (len(self.keys) + 1), correlations, math.sqrt)

    def _errors(self, p: Predictors, root: list[list[Any]], math: Any) -> list[Any]:
        """Those of continuous first stages, each given the earlier ones: standard normal."""
        errors: list[Any] = []
        for key, row in zip(self.keys, root, strict=False):
            error = (p[f"{key} value"] - p[key]) * math.exp(-p[f"{key} scale"])
            if errors:
                for loading, earlier in zip(row, errors, strict=False):
                    error = error - loading * earlier
                error = error / row[-1]
            errors.append(error)
        return errors

    def given(
        self, p: Predictors, errors: Sequence[Any] | None = None, math: Any = ad
    ) -> Predictors:
        """The outcome's predictors given these `errors`, by default the continuous stages'."""
        root = self._root(p, math)
        if errors is None:
            errors = self._errors(p, root, math)
        *loadings, residual_share = root[-1]
        log_scale = p.get("scale", 0.0)
        location = p["location"]
        for loading, error in zip(loadings, errors, strict=True):
            location = location + error * (loading * math.exp(log_scale))
        return p | {"location": location, "scale": math.log(residual_share) + log_scale}

    def _sign(self, p: Predictors) -> Any:
        """Of a probit first stage: 1 where its regressor is 1, and -1 where it is 0."""
        return 2.0 * p[f"{self.keys[0]} value"] - 1.0

    def _nodes(
        self, p: Predictors, rule: Sequence[tuple[Any, Any]], math: Any = ad
    ) -> Iterator[tuple[Any, Any]]:
        """Values of a probit's error on the side that the row shows, with their log weights.

        The weights sum to the probability of that side.
        """
        sign = self._sign(p)
        edge = -sign * p[self.keys[0]]
        zero = 0 * value_of(edge)
        low = math.where(value_of(edge) > -_REACH, edge, zero - _REACH)
        # Beyond a far edge, the density falls as much up to `high` as from zero to `_REACH`.
        high = math.sqrt(math.where(value_of(edge) > 0, edge * edge, zero) + _REACH**2)
        width = high - low
        log_width = math.log(width) - LOG_SQRT_2PI
        for node, weight in rule:
            x = low + width * node
            yield x * sign, log_width + (x * x * -0.5 + math.log(weight))

    def means(self, response: LatentResponse, p: Predictors, window: Window) -> Any:
        """The outcome's distribution, given what each row shows of the first stages' errors.

        If `p` lacks the first stages, as for a row of means, it is that over all their errors.
        """
        if self.keys[0] not in p:
            return response.averaged(p, window)
        if not self.is_binary:
            return response.averaged(self.given(p), window)
        by_quadrature = partial(self._mixed_over_errors, response)
        plain = response.averaged(p, window)
        if not isinstance(plain, CensoredMeans) or plain.is_truncated:
            return by_quadrature(p, window)
        sign = self._sign(p)
        covariance = ad.tanh(p[self.rhos[0]]) * ad.exp(p.get("scale", 0.0))
        correlation = covariance / plain.sigma * sign
        outcome = SelectedNormal(plain.latent, plain.sigma, p[self.keys[0]] * sign, correlation)
        return GivenProbit(outcome, p, Window(plain.lower, plain.upper), by_quadrature)

    def _mixed_over_errors(
        self, response: LatentResponse, p: Predictors, window: Window
    ) -> MixedMeans:
        """By quadrature over a probit's error, which keeps its precision far out in the tails."""
        log_probability = NORMAL.log_cdf(self._sign(p) * p[self.keys[0]])
        shares = []
        parts = []
        for error, log_weight in self._nodes(p, _RULE):
            shares.append(ad.exp(log_weight - log_probability))
            parts.append(response.averaged(self.given(p, [error]), window))
        return MixedMeans(shares, parts)

    def given_drawn_errors(
        self, p: Predictors, rng: np.random.Generator, latent: Array | None = None
    ) -> Predictors:
        """As `given`, with a probit's error drawn on the side that the row shows.

        That draw is also conditional on the `latent` outcome, if there is one.
        """
        if self.keys[0] not in p:
            return p
        if not self.is_binary:
            return self.given(p)
        mean: Value = 0.0
        sd: Value = 1.0
        if latent is not None:
            rho = np.tanh(p[self.rhos[0]])
            mean = rho * (latent - p["location"]) * np.exp(-p.get("scale", 0.0))
            sd = np.sqrt(1 - rho**2)
        sign = self._sign(p)
        low = -sign * (p[self.keys[0]] + mean) / sd
        z = NORMAL.draw_between(rng, low, np.full(low.shape, np.inf))
        return self.given(p, [mean + sd * sign * z])

    # The likelihood

    def terms(self, outcome: LatentResponse) -> list[Term]:
        """Each first stage given the earlier ones, and the outcome given all.

        A probit has no term of its own: it is part of the outcome's.
        """
        terms = [] if self.is_binary else list(self.responses[0].terms)
        all_rows = np.arange(len(outcome.observed.value))
        for j in range(1, len(self.keys)):
            density = partial(self._stage_log_density, j)
            terms.append(Term(all_rows, tuple(self.keys[: j + 1]), density, self._columns))
        for term in outcome.terms:
            regressors = {name: values[term.rows] for name, values in self._columns.items()}
            density = partial(self._outcome_log_density, term)
            equations = ("location", *self.keys)
            terms.append(Term(term.rows, equations, density, term.columns | regressors))
        return terms

    def _stage_log_density(self, position: int, p: Predictors, c: Columns) -> Value:
        root = self._root(p, ad)[: position + 1]
        error = self._errors(p | c, root, ad)[-1]
        return NORMAL.log_pdf(error) - p[f"{self.keys[position]} scale"] - ad.log(root[-1][-1])

    def _outcome_log_density(self, term: Term, p: Predictors, c: Columns) -> Value:
        p = p | {name: c[name] for name in self.data}
        if not self.is_binary:
            return term.function(self.given(p), c)
        if term.normal:
            return term.function(p, c) + self._log_probit_given_value(p, c["y"])
        probability = self._probit_and_bracket(p, c)
        is_imprecise = value_of(probability) < _SMALLEST_BIVARIATE
        if not is_imprecise.any():
            return ad.log(probability)
        # Adding 1 keeps the logarithm finite in the rows that do not use it.
        by_formula = ad.log(probability + np.where(is_imprecise, 1.0, 0.0))
        return ad.where(is_imprecise, self._by_quadrature(term, p, c), by_formula)

    def _log_probit_given_value(self, p: Predictors, y: Array) -> Value:
        """An exact outcome tells its error, given which the first stage is still a probit."""
        atanh_rho = p[self.rhos[0]]
        slope = ad.exp(-p["scale"]) * ad.tanh(atanh_rho)
        index = p[self.keys[0]] + (y - p["location"]) * slope
        return NORMAL.log_cdf(index * ad.cosh(atanh_rho) * self._sign(p))

    def _probit_and_bracket(self, p: Predictors, c: Columns) -> Value:
        """The joint probability of the regressor's value and of the outcome's bracket."""
        sign = self._sign(p)
        index = p[self.keys[0]] * sign
        rho = ad.tanh(p[self.rhos[0]]) * sign
        inverse_sigma = ad.exp(-p.get("scale", 0.0))

        def standardised(end: str) -> Value:
            return (c[end] - p["location"]) * inverse_sigma

        if "high" not in c:
            return both_below(index, -standardised("low"), rho)
        probability = both_below(index, standardised("high"), -rho)
        if "low" in c:
            probability = probability - both_below(index, standardised("low"), -rho)
        return probability

    def _by_quadrature(self, term: Term, p: Predictors, c: Columns) -> Value:
        """The logarithm of the same, which keeps its precision far out in the tails."""
        logs = [
            term.function(self.given(p, [error]), c) + log_weight
            for error, log_weight in self._nodes(p, _RULE)
        ]
        largest = np.max([value_of(log) for log in logs], axis=0)
        return ad.log(sum(ad.exp(log - largest) for log in logs)) + largest

    def pymc_density(self, outcome: LatentResponse, p: dict[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self.is_binary:
            return self._pymc_density_with_probit(outcome, p)
        root = self._root(p, pt)
        total = outcome.pymc_density(self.given(p, None, pt))
        for key, error, row in zip(self.keys, self._errors(p, root, pt), root, strict=False):
            total += pm.logp(pm.Normal.dist(), error) - p[f"{key} scale"] - pt.log(row[-1])
        return total

    def _pymc_density_with_probit(self, outcome: LatentResponse, p: dict[str, Any]) -> Any:
        """The graph is built for one symbolic node, and then vectorised over the rule."""
        import pytensor.tensor as pt
        from pytensor.graph.replace import vectorize_graph

        node, weight = pt.dscalars("node", "weight")
        ((error, log_weight),) = self._nodes(p, [(node, weight)], pt)
        at_node = outcome.pymc_density(self.given(p, [error], pt)) + log_weight
        nodes, weights = map(pt.as_tensor, np.array(_RULE).T)
        return pt.logsumexp(vectorize_graph(at_node, {node: nodes, weight: weights}), axis=0)


def _correlation_keys(names: Sequence[str]) -> dict[tuple[int, int], str]:
    """For each pair of errors. Those of the regressors `names` come first, the outcome's last."""
    keys = {}
    for j, k in itertools.combinations(range(len(names) + 1), 2):
        if k == len(names):
            keys[j, k] = f"rho[{names[j]}]"
        else:
            keys[j, k] = f"first_stage:cor({names[j]},{names[k]})"
    return keys
