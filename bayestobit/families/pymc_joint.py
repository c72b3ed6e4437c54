"""A row's jointly normal values in PyMC's own terms, with quadrature for all ranges but one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from bayestobit.families.pymc_outcome import LatentLaw, in_rows
from bayestobit.likelihood.joint_normal import tails
from bayestobit.likelihood.joint_normal.law import pair
from bayestobit.likelihood.joint_normal.rows import JointNormal, Pattern
from bayestobit.numerics.autodiff import Array


@dataclass(frozen=True)
class JointLaw:
    """Each value's own law by its key, and the correlation of each `pair`."""

    laws: Mapping[str, LatentLaw]
    correlations: Mapping[frozenset[str], Any]

    @staticmethod
    def of(joint: JointNormal, p: dict[str, Any]) -> JointLaw:
        laws = {
            key: LatentLaw("normal", p[key], p.get(member.scale_key, 0.0))
            for key, member in joint.members.items()
        }
        return JointLaw(laws, {keys: pt.tanh(p[rho]) for keys, rho in joint.rhos.items()})

    def with_regression(
        self, key: str, law: LatentLaw, slopes: Mapping[str, Any], at: Mapping[str, Any]
    ) -> JointLaw:
        """With a value that has `slopes` in all others, and this `law` if they lie `at` these."""
        sds = {name: pt.exp(own.log_scale) for name, own in self.laws.items()}
        covariances = {name: slopes[name] * sd**2 for name, sd in sds.items()}
        for name, other in itertools.permutations(sds, 2):
            shared = self.correlations[pair(name, other)] * sds[name] * sds[other]
            covariances[name] += slopes[other] * shared
        variance = pt.exp(2 * law.log_scale) + sum(slopes[name] * covariances[name] for name in sds)
        shift = sum(slopes[name] * (own.location - at[name]) for name, own in self.laws.items())
        marginal = LatentLaw("normal", law.location + shift, pt.log(variance) / 2)
        rhos = {
            pair(name, key): covariances[name] / (sds[name] * pt.sqrt(variance)) for name in sds
        }
        return JointLaw({**self.laws, key: marginal}, {**self.correlations, **rhos})

    def _given(self, key: str, error: Any) -> JointLaw:
        """The others, once one has this standardised `error`."""
        rhos = {other: self.correlations[pair(key, other)] for other in self.laws if other != key}
        laws = {}
        for other, rho in rhos.items():
            law = self.laws[other]
            location = law.location + rho * pt.exp(law.log_scale) * error
            laws[other] = LatentLaw("normal", location, law.log_scale + pt.log1p(-(rho**2)) / 2)
        correlations = {}
        for first, second in itertools.combinations(rhos, 2):
            covariance = self.correlations[pair(first, second)] - rhos[first] * rhos[second]
            variances = (1 - rhos[first] ** 2) * (1 - rhos[second] ** 2)
            correlations[pair(first, second)] = covariance / pt.sqrt(variances)
        return JointLaw(laws, correlations)

    def _standardised(self, key: str, value: Array) -> Any:
        law = self.laws[key]
        return (value - law.location) * pt.exp(-law.log_scale)

    def _log_mass(self, ends: Mapping[str, tuple[Array, Array]]) -> Any:
        """The graph is built for one symbolic node, and then vectorised over the rule."""
        (key, (low, high)), *others = ends.items()
        if not others:
            return self.laws[key].log_mass(low, high)
        sign = np.where(np.isinf(low), -1.0, 1.0)
        edge = sign * self._standardised(key, np.where(np.isinf(low), high, low))
        node, weight = pt.dscalars("node", "weight")
        error, log_weight = tails.legendre_node(edge, node, weight, pt)
        at_node = self._given(key, sign * error)._log_mass(dict(others)) + log_weight
        nodes, weights = map(pt.as_tensor, tails.LEGENDRE)
        return pt.logsumexp(vectorize_graph(at_node, {node: nodes, weight: weights}), axis=0)

    def _of_pattern(self, joint: JointNormal, pattern: Pattern) -> Any:
        rows = pattern.rows
        correlations = {keys: in_rows(rho, rows) for keys, rho in self.correlations.items()}
        given = JointLaw({key: self.laws[key][rows] for key in pattern.keys}, correlations)
        total = pt.zeros(len(rows))
        for key in pattern.exact:
            values = joint.members[key].low[rows]
            total += pm.logp(given.laws[key].dist(), values)
            given = given._given(key, given._standardised(key, values))
        hidden = [joint.members[key] for key in pattern.hidden]
        if hidden:
            total += given._log_mass({key: (low[rows], high[rows]) for key, _, low, high in hidden})
        return total

    def log_likelihood(self, joint: JointNormal) -> Any:
        """Of each row."""
        patterns = list(joint.patterns())
        total = pt.zeros(sum(len(pattern.rows) for pattern in patterns))
        for pattern in patterns:
            total = total[pattern.rows].set(self._of_pattern(joint, pattern))
        return total
