"""What rows show of jointly normal values: their terms of the likelihood, and their real values."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood import terms
from bayestobit.likelihood.joint_normal.drawing import draw_between
from bayestobit.likelihood.joint_normal.law import Bracket, Normals, Tail, pair
from bayestobit.likelihood.terms import Columns, Term
from bayestobit.numerics.autodiff import Array, Value

_MISSING, _EXACT, _TAIL, _BRACKET = range(4)


class Member(NamedTuple):
    """One latent value, which lies in [low, high]. Those are NaN where it is missing."""

    key: str
    scale_key: str  # which a probit's predictors lack
    low: Array
    high: Array

    @property
    def kinds(self) -> Array:
        finite_ends = np.isfinite(self.low).astype(int) + np.isfinite(self.high)
        kinds = np.array([_MISSING, _TAIL, _BRACKET])[finite_ends]
        return np.where(self.low == self.high, _EXACT, kinds)


class Pattern(NamedTuple):
    """Rows that show the same members, by their keys, in the same way."""

    rows: Array
    exact: list[str]
    hidden: list[str]  # of which they show a range

    @property
    def keys(self) -> list[str]:
        return [*self.exact, *self.hidden]


class JointNormal:
    """A row's likelihood is the density of its exact values, times the probability of the others'
    ranges given them. Only the last member may lie between two finite ends.

    `rhos` are the keys of atanh of the correlations, for each pair that rows show together.
    """

    def __init__(self, members: Sequence[Member], rhos: Mapping[tuple[str, str], str]):
        self.members = {member.key: member for member in members}
        self.rhos = {pair(*keys): rho for keys, rho in rhos.items()}

    def law(self, p: Predictors, keys: Sequence[str]) -> Normals:
        """Of some members."""
        pairs = itertools.starmap(pair, itertools.combinations(keys, 2))
        return Normals(
            {key: p[key] for key in keys},
            {key: p.get(self.members[key].scale_key, 0.0) for key in keys},
            {both: p[self.rhos[both]] for both in pairs},
        )

    def is_possible(self, constants: Predictors) -> Array:
        """Which draws' correlations some normal has. Every pair of members must have one."""
        positions = {key: position for position, key in enumerate(self.members)}
        matrices = np.eye(len(positions))[None]
        for (first, second), rho in self.rhos.items():
            entries = np.zeros(matrices.shape[1:])
            entries[positions[first], positions[second]] = 1
            matrices = matrices + np.tanh(constants[rho]).reshape(-1, 1, 1) * (entries + entries.T)
        return np.linalg.eigvalsh(matrices)[:, 0] > 0

    def patterns(self, rows: Array | None = None) -> Iterator[Pattern]:
        """Those of the `rows`, by default of all."""
        kinds = np.array([member.kinds for member in self.members.values()])
        if rows is None:
            rows = np.arange(kinds.shape[1])
        while len(rows):
            by_key = dict(zip(self.members, kinds[:, rows[0]], strict=True))
            is_alike = (kinds[:, rows] == kinds[:, rows[:1]]).all(axis=0)
            exact = [key for key, kind in by_key.items() if kind == _EXACT]
            hidden = [key for key, kind in by_key.items() if kind in (_TAIL, _BRACKET)]
            yield Pattern(rows[is_alike], exact, hidden)
            rows = rows[~is_alike]

    # The likelihood

    def terms(self, rows: Array | None = None) -> list[Term]:
        """A row's first exact value, or its only one, gets a plain term, which is faster."""
        plain_rows = defaultdict(list)
        joint_terms = []
        for pattern in self.patterns(rows):
            keys = pattern.keys
            is_first_plain = bool(pattern.exact) or len(keys) == 1
            if is_first_plain:
                plain_rows[keys[0]].append(pattern.rows)
            if len(keys) > 1:
                joint_terms.append(self.term(pattern, without_first=is_first_plain))
        plain_terms = []
        for key, parts in plain_rows.items():
            _, scale_key, low, high = self.members[key]
            their_rows = np.sort(np.concatenate(parts))
            plain_terms += terms.bracketed("normal", key, scale_key, their_rows, low, high)
        return plain_terms + joint_terms

    def term(self, pattern: Pattern, without_first: bool = False) -> Term:
        """That of the pattern's rows, which may leave out the density of the first exact value."""
        columns: Columns = {}
        signs = {}
        for key in pattern.keys:
            low = self.members[key].low[pattern.rows]
            high = self.members[key].high[pattern.rows]
            if key in pattern.exact:
                columns[key, "value"] = low
            elif np.isfinite(high - low).all():
                columns |= {(key, "low"): low, (key, "high"): high}
            else:
                columns[key, "edge"] = np.where(np.isinf(low), high, low)
                sign = np.where(np.isinf(low), -1.0, 1.0)
                if np.ptp(sign):
                    columns[key, "sign"] = sign
                else:  # which saves a pass over the rows
                    signs[key] = float(sign[0])
        function = partial(self._log_likelihood, pattern, signs, without_first)
        return Term(
            pattern.rows, tuple(pattern.keys), function, columns, exact=tuple(pattern.exact)
        )

    def _log_likelihood(
        self,
        pattern: Pattern,
        signs: Mapping[str, float],
        without_first: bool,
        p: Predictors,
        c: Columns,
    ) -> Value:
        law = self.law(p, pattern.keys)
        parts = []
        for position, key in enumerate(pattern.exact):
            if position or not without_first:
                parts.append(law.log_density(key, c[key, "value"]))
            if len(law.locations) > 1:
                law = law.given(key, c[key, "value"])
        if pattern.hidden:
            box = {key: _side(key, c, signs) for key in pattern.hidden}
            parts.append(law.log_probability(box))
        return sum(parts[1:], parts[0])

    # The real values

    def draw_latent(self, p: Predictors, rng: np.random.Generator) -> dict[str, Array]:
        """Each member (rows x draws), given all that its row shows; NaN where it is missing."""
        shape = np.broadcast_shapes(*(np.shape(p[key]) for key in self.members))
        latent = {key: np.full(shape, np.nan) for key in self.members}
        for pattern in self.patterns():
            rows = pattern.rows
            law = self.law(p, pattern.keys).mapped(partial(_in_rows, shape, rows))
            for key in pattern.exact:
                values = self.members[key].low[rows, None]
                latent[key][rows] = values
                law = law.given(key, values)
            hidden = [self.members[key] for key in pattern.hidden]
            ends = {key: (low[rows, None], high[rows, None]) for key, _, low, high in hidden}
            for key, values in draw_between(law, ends, rng).items():
                latent[key][rows] = values
        return latent


def _side(key: str, c: Columns, signs: Mapping[str, float]) -> Tail | Bracket:
    if (key, "edge") not in c:
        return Bracket(c[key, "low"], c[key, "high"])
    return Tail(c[key, "edge"], signs[key] if key in signs else c[key, "sign"])


def _in_rows(shape: tuple[int, ...], rows: Array, value: Value) -> Value:
    """A value that all rows share stays as it is."""
    return value[rows] if np.shape(value)[:1] == shape[:1] else value
