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
from bayestobit.families.mixed import MixedMeans
from bayestobit.families.responses import Binary, Exact, LatentResponse
from bayestobit.formula.design import Design
from bayestobit.likelihood.terms import Columns, Term
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value, value_of
from bayestobit.numerics.bivariate import both_below
from bayestobit.numerics.distributions import LOG_SQRT_2PI, NORMAL

# For integrals over a probit's error, up to `_REACH` SDs
_RULE, _REACH = list(zip(*special.roots_sh_legendre(40), strict=True)), 6.5


class FirstStages:
    """`kind` is what `first_stage=` takes. By default a 0/1 regressor gets a probit."""

    def __init__(self, sample: Sample, kind: str | None):
        self.names = [sample.outcome_name(key) for key in sample.stages]
        self.keys, self.responses, self.data = (
            sample.stages,
            list[LatentResponse](),
            dict[str, Design](),
        )
        values = [sample.outcome(key) for key in self.keys]
        self.has_dummy = any(np.isin(w, (0, 1)).all() for w in values)
        self.is_binary = self.has_dummy and kind != "linear"
        self.is_chosen = kind is not None
        if kind == "probit" and not self.has_dummy:
            raise ValueError(f'first_stage="probit" needs a 0/1 regressor, not {self.names[0]}.')
        if self.is_binary and len(values) > 1:
            raise ValueError(
                "A 0/1 endogenous regressor must be the only endogenous one, unless "
                'first_stage="linear".'
            )
        for key, name, w in zip(self.keys, self.names, values, strict=True):
            names = EquationNames(key, key, f"{key} scale", f"{key}:", f"{key}:sigma")
            self.responses.append(
                Binary(sample, Observed.sign(w), name, names)
                if self.is_binary
                else Exact(sample, Observed(w), name, names)
            )
            self.data[f"{key} value"] = Design(sample.left_side(key), sample.frame)
            self.data[f"{key} value"].is_held = sample.design(key).is_held = True
        self._columns = dict(zip(self.data, values, strict=True))
        self._links = {
            (j, k): f"rho[{self.names[j]}]"
            if k == len(values)
            else f"first_stage:cor({self.names[j]},{self.names[k]})"
            for j, k in itertools.combinations(range(len(values) + 1), 2)
        }
        self.rhos = [self._links[j, len(values)] for j in range(len(values))]
        self.predictors = [constant(name, "rho", name) for name in self._links.values()]
        self.predictors += [p for response in self.responses for p in response.predictors]

    def _root(self, p: Predictors, math: Any) -> list[list[Any]]:
        """Of the errors' correlations, the outcome's last."""
        return cholesky_of(
            [1.0] * (len(self.keys) + 1),
            {pair: math.tanh(p[key]) for pair, key in self._links.items()},
            math.sqrt,
        )

    def _errors(self, p: Predictors, root: list[list[Any]], math: Any) -> list[Any]:
        """Those of continuous first stages, each given the earlier ones: standard normal."""
        errors: list[Any] = []
        for key, row in zip(self.keys, root, strict=False):
            z = (p[f"{key} value"] - p[key]) * math.exp(-p[f"{key} scale"])
            errors.append(
                sum((-a * e for a, e in zip(row, errors, strict=False)), z) / row[-1]
                if errors
                else z
            )
        return errors

    def given(
        self, p: Predictors, errors: Sequence[Any] | None = None, math: Any = ad
    ) -> Predictors:
        """The outcome's predictors given the first stages' `errors`, by default the
        continuous ones'.
        """
        root, log_scale = self._root(p, math), p.get("scale", 0.0)
        errors = self._errors(p, root, math) if errors is None else errors
        shifts = (e * (a * math.exp(log_scale)) for a, e in zip(root[-1], errors, strict=False))
        return p | {
            "location": sum(shifts, p["location"]),
            "scale": math.log(root[-1][-1]) + log_scale,
        }

    def _nodes(
        self, p: Predictors, rule: Sequence[tuple[Any, Any]], math: Any = ad
    ) -> Iterator[tuple[Any, Any]]:
        """Values of a probit's error on the row's side, with their log weights, which sum to its
        chance.
        """
        sign = 2.0 * p[f"{self.keys[0]} value"] - 1.0
        edge = -sign * p[self.keys[0]]
        low = math.where(value_of(edge) > -_REACH, edge, -_REACH + 0 * value_of(edge))
        width = (
            math.sqrt(math.where(value_of(edge) > 0, edge * edge, 0 * value_of(edge)) + _REACH**2)
            - low
        )
        log_width = math.log(width) - LOG_SQRT_2PI
        for node, weight in rule:
            x = low + width * node
            yield x * sign, log_width + (x * x * -0.5 + math.log(weight))

    def means(self, response: LatentResponse, p: Predictors, window: Window) -> Any:
        """Without first stages among the predictors, as for a row of means, over all their
        errors.
        """
        if self.keys[0] not in p:
            return response.averaged(p, window)
        if not self.is_binary:
            return response.averaged(self.given(p), window)
        (errors, logs), key = zip(*self._nodes(p, _RULE), strict=True), self.keys[0]
        log_chance = NORMAL.log_cdf((2.0 * p[f"{key} value"] - 1.0) * p[key])
        shares = [ad.exp(log - log_chance) for log in logs]
        return MixedMeans(shares, [response.averaged(self.given(p, [e]), window) for e in errors])

    def _density(self, position: int, p: Predictors, c: Columns) -> Value:
        root = self._root(p, ad)[: position + 1]
        error = self._errors(p | c, root, ad)[-1]
        return NORMAL.log_pdf(error) - p[f"{self.keys[position]} scale"] - ad.log(root[-1][-1])

    def _outcome(self, term: Term, p: Predictors, c: Columns) -> Value:
        p, key = p | {name: c[name] for name in self.data}, self.keys[0]
        if not self.is_binary:
            return term.function(self.given(p), c)
        if term.normal:  # a value that was seen tells its error, given which the probit is one
            link = p[self.rhos[0]]
            index = p[key] + (c["y"] - p["location"]) * (ad.exp(-p["scale"]) * ad.tanh(link))
            return term.function(p, c) + NORMAL.log_cdf(
                index * ad.cosh(link) * (2.0 * p[f"{key} value"] - 1.0)
            )
        sign, inverse = 2.0 * p[f"{key} value"] - 1.0, ad.exp(-p.get("scale", 0.0))
        index, rho = p[key] * sign, ad.tanh(p[self.rhos[0]]) * sign
        gaps = {end: (c[end] - p["location"]) * inverse for end in ("low", "high") if end in c}
        chance = (
            both_below(index, gaps["high"], -rho)
            if "high" in c
            else both_below(index, -gaps["low"], rho)
        )
        chance = chance - both_below(index, gaps["low"], -rho) if len(gaps) == 2 else chance
        if not (is_lost := value_of(chance) < 1e-9).any():
            return ad.log(chance)
        # So far out, rounding swamps that formula.
        logs = [term.function(self.given(p, [e]), c) + log for e, log in self._nodes(p, _RULE)]
        top = np.max([value_of(log) for log in logs], axis=0)
        return ad.where(
            is_lost,
            ad.log(sum(ad.exp(log - top) for log in logs)) + top,
            ad.log(chance + is_lost * 1.0),
        )

    def terms(self, outcome: LatentResponse) -> list[Term]:
        found, rows = (
            [] if self.is_binary else list(self.responses[0].terms),
            np.arange(len(outcome.observed.value)),
        )
        found += [
            Term(rows, tuple(self.keys[: j + 1]), partial(self._density, j), self._columns)
            for j in range(1, len(self.keys))
        ]
        for term in outcome.terms:
            columns = term.columns | {name: w[term.rows] for name, w in self._columns.items()}
            found.append(
                Term(term.rows, ("location", *self.keys), partial(self._outcome, term), columns)
            )
        return found

    def drawn(
        self, p: Predictors, rng: np.random.Generator, latent: Array | None = None
    ) -> Predictors:
        """As `given`. A probit's error is drawn on the row's side, given the `latent` outcome if
        there is one.
        """
        if self.keys[0] not in p:
            return p
        if not self.is_binary:
            return self.given(p)
        sign, rho = (
            2 * p[f"{self.keys[0]} value"] - 1,
            0.0 if latent is None else np.tanh(p[self.rhos[0]]),
        )
        centre = (
            0.0 if latent is None else rho * (latent - p["location"]) * np.exp(-p.get("scale", 0.0))
        )
        low = -sign * (p[self.keys[0]] + centre) / (sd := np.sqrt(1 - rho**2))
        return self.given(
            p, [centre + sd * sign * NORMAL.draw_between(rng, low, np.full(low.shape, np.inf))]
        )

    def pymc_density(self, outcome: LatentResponse, p: dict[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self.is_binary:
            from pytensor.graph.replace import vectorize_graph

            node, weight = pt.dscalars("node", "weight")
            ((error, log),) = self._nodes(p, [(node, weight)], pt)
            one = outcome.pymc_density(self.given(p, [error], pt)) + log
            nodes, weights = map(pt.as_tensor, np.array(_RULE).T)
            return pt.logsumexp(vectorize_graph(one, {node: nodes, weight: weights}), axis=0)
        root = self._root(p, pt)
        parts = zip(self.keys, self._errors(p, root, pt), root, strict=False)
        densities = (
            pm.logp(pm.Normal.dist(), e) - p[f"{key} scale"] - pt.log(row[-1])
            for key, e, row in parts
        )
        return sum(densities, outcome.pymc_density(self.given(p, None, pt)))
