"""Normal effects of the levels of one factor: intercepts and slopes, in any equations."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayestobit.blocks.basis import Basis
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.data.observed import Observed
from bayestobit.data.sample import Sample
from bayestobit.data.table import Table
from bayestobit.formula.design import Design
from bayestobit.formula.levels import as_labels, is_category, spelt_as
from bayestobit.numerics.autodiff import Array, Value

_LOG_SCALE_SPREAD = 0.25  # a tenth of the default prior's width, for effects on log sigma


class Part(NamedTuple):
    """The effects that one term gives one equation."""

    key: str
    design: Design | None  # None for an intercept alone
    dimensions: range


def effects_of(loading: list[list[Value]], a: Sequence[Value] | Array) -> list[Value]:
    """b = L a. Zeros of L are None."""
    products = ([x * a[m] for m, x in enumerate(row) if x is not None] for row in loading)
    return [sum(parts[1:], parts[0]) for parts in products]


def level_labels(frame: pd.DataFrame) -> pd.Series:
    """The combinations of some columns' labels."""
    if frame.shape[1] == 1:
        return as_labels(frame.iloc[:, 0])
    columns = [as_labels(values) for _, values in frame.items()]
    codes = pd.MultiIndex.from_arrays([column.cat.codes for column in columns])
    rows, combined = codes.factorize(sort=True)
    names = [
        ":".join(str(c.cat.categories[i]) for c, i in zip(columns, key, strict=True))
        if min(key) >= 0
        else None
        for key in combined
    ]
    known = pd.Index(list(dict.fromkeys(filter(None, names))), dtype=object)
    return pd.Series(pd.Categorical.from_codes(known.get_indexer(names)[rows], known))


class Factor:
    """A factor's levels, and the terms that have an effect for each.

    Attributes:
        terms: The name of each effect that a level has; `keys` gives its equation.
        is_keyword: Whether it comes from `group=` alone.
    """

    def __init__(self, sample: Sample, name: str, columns: Sequence[str], is_first: bool):
        self.name, self.columns, self._sample, self._is_first = (
            name,
            list(columns),
            sample,
            is_first,
        )
        labels = level_labels(sample.frame[self.columns]).cat.remove_unused_categories()
        self.codes, self.levels = labels.cat.codes.to_numpy().astype(np.intp), labels.cat.categories
        self.parts, self.covariances = list[Part](), list[Covariance]()
        self.terms, self.keys, self.is_keyword = list[str](), list[str](), True
        self.scale_keys: dict[str, str | None] = {}

    def __len__(self) -> int:
        return len(self.terms)

    def _check(self, spelt: str) -> None:
        if len(self.levels) < 2:
            raise ValueError(f"{spelt} has one level. Leave it out.")
        counts = None if self._sample.survey else self._sample.weights
        if np.bincount(self.codes, counts).max() <= 1 and not self._sample.is_saved:
            raise ValueError(
                f"Every level of {spelt} has one row, so its variance cannot be told from the "
                "error's. Leave it out, or name the column that repeats."
            )

    def _add_part(
        self, equation: Predictor, scale: Predictor | None, design: Design | None
    ) -> list[str]:
        names = [equation.prefix + name for name in (design.names if design else ["Intercept"])]
        if twice := [name for name in names if name in self.terms]:
            raise ValueError(
                f"{twice[0]} varies by {self.name!r} twice. Keep it in one term, as in "
                f"(1 + x | {self.name}), or (1 | {self.name}) + (0 + x | {self.name})."
            )
        self.parts.append(Part(equation.key, design, range(len(self), len(self) + len(names))))
        self.terms, self.keys = self.terms + names, self.keys + [equation.key] * len(names)
        self.scale_keys[equation.key] = scale.key if scale else None
        return [name.removeprefix(equation.prefix) for name in names]

    def _sd(
        self,
        equation: Predictor,
        scale: Predictor | None,
        name: str,
        size: float,
        is_intercept: bool,
    ) -> Predictor:
        spread = _LOG_SCALE_SPREAD if equation.role == "log_scale" else equation.spread
        start = (scale.start[0] if scale else np.log(spread)) - (0.4 if is_intercept else 1.0)
        main = self._is_first and is_intercept and equation.key == "location"
        return constant(
            "sigma_group" if main else name,
            "sigma_group",
            name,
            start - np.log(size),
            spread=spread / size,
        )

    def add_intercepts(self, equations: Sequence[tuple[Predictor, Predictor | None]]) -> None:
        """Those of `group=`, which are correlated if there are two."""
        self._check(f"group={self.name!r}")
        for equation, scale in equations:
            self._add_part(equation, scale, None)
        sds = [self._sd(e, scale, e.prefix + "sigma_group", 1.0, True) for e, scale in equations]
        correlations = [constant("rho_group", "rho", "rho_group")] if len(sds) == 2 else []
        self.covariances.append(Covariance(sds, correlations, np.eye(len(sds))))

    def add_term(
        self, equation: Predictor, scale: Predictor | None, design: Design, is_correlated: bool
    ) -> None:
        self._check(f"the factor {self.name!r}")
        if not (is_correlated or self._sample.is_saved):
            self._refuse_categories(design)
        self.is_keyword, is_lone = False, design.names == ["Intercept"]
        names, size = (
            self._add_part(equation, scale, None if is_lone else design),
            len(design.names),
        )
        rows = slice(None) if design.complete is None else design.complete
        matrix, weights = design.matrix[rows], self._sample.weights[rows]
        self._require_variation(names, matrix, self.codes[rows], design.has_intercept)
        to_own, stem = np.eye(size), f"{equation.prefix}{self.name}"
        if is_correlated and design.has_intercept and size > 1:
            to_own = Basis(matrix, weights, names, True).to_coefficients
            to_own = to_own / np.diag(to_own)
        sizes = np.sqrt(np.average((matrix @ to_own) ** 2, axis=0, weights=weights))
        sds = [
            self._sd(
                equation, scale, f"{stem}:sd({name})", sizes[j], design.has_intercept and not j
            )
            for j, name in enumerate(names)
        ]
        if not is_correlated:
            self.covariances += [Covariance([sd], [], np.eye(1)) for sd in sds]
            return
        pairs = (f"{stem}:cor({a},{b})" for a, b in itertools.combinations(names, 2))
        self.covariances.append(
            Covariance(sds, [constant(n, "correlation", n) for n in pairs], to_own)
        )

    def _refuse_categories(self, design: Design) -> None:
        """Under `||`, lme4 leaves a category's effects correlated."""
        frame, expressions = self._sample.frame, design.formula.expressions.values()
        for name in design.formula.variables:
            is_bare = any(e.is_column and name in e.variables for e in expressions)
            if name in design.formula.categories or (is_bare and is_category(frame[name])):
                raise ValueError(
                    f"|| with the category {name!r} would give a model that depends on its base "
                    f"level, and that is not lme4's. Write (1 + {name} | {self.name}) for effects "
                    f"with any covariance, or (1 | {self.name}) + (1 | {self.name}:{name}) for "
                    "independent ones of one variance."
                )

    def _require_variation(
        self, names: list[str], matrix: Array, codes: Array, has_intercept: bool
    ) -> None:
        first = np.zeros((len(self.levels), matrix.shape[1]))
        first[codes] = matrix
        for j in np.flatnonzero((matrix == first[codes]).all(axis=0)):
            if j or (not has_intercept and len(np.unique(matrix[:, j])) > 2):
                raise ValueError(
                    f"{names[j]} is constant within every level of {self.name!r}, so no level has "
                    f"a slope of its own. Keep {names[j]} among the fixed terms only."
                )

    @property
    def predictors(self) -> list[Predictor]:
        found = [p for covariance in self.covariances for p in covariance.predictors]
        return [found[1], found[0], found[2]] if self.is_keyword and len(found) == 3 else found

    @property
    def has_slopes(self) -> bool:
        return any(part.design for part in self.parts)

    @cached_property
    def to_own(self) -> Array:
        return linalg.block_diag(*(covariance.to_own for covariance in self.covariances))

    def own_columns(self) -> Array:
        """What each effect is multiplied by in each fitted row."""
        return np.hstack(
            [p.design.matrix if p.design else np.ones((len(self.codes), 1)) for p in self.parts]
        )

    def loading(self, p: Predictors) -> list[list[Value]]:
        """The rows of the centred effects' Cholesky factor, with None for zero."""
        rows: list[list[Value]] = []
        for covariance in self.covariances:
            before = len(rows)
            rows += [[None] * before + row for row in covariance.factor(p)]
        return rows

    def root(self, p: Predictors) -> Array:
        """That factor as an array (effects x effects x draws)."""
        rows = self.loading(p)
        root = np.zeros((len(self), len(self), np.size(rows[0][0])))
        for j, row in enumerate(rows):
            for m, entry in enumerate(row):
                root[j, m] = 0 if entry is None else np.ravel(entry)
        return root

    @cached_property
    def loadings(self) -> dict[str, tuple[Part, int]]:
        """Predictors that say how much of a level's m-th standard normal each row gets, by name."""
        owner = [i for i, covariance in enumerate(self.covariances) for _ in covariance.sds]
        return {
            f"{self.name} loading {i} {m}": (part, m)
            for i, part in enumerate(self.parts)
            for m in range(part.dimensions.stop)
            if owner[m] in [owner[j] for j in part.dimensions]
        }

    def in_levels(
        self, p: Predictors, matrices: Mapping[str, Any], codes: Array, effects: Array
    ) -> Predictors:
        """The predictors given the `effects` (terms x levels x draws). A code of -1 is a
        new level.
        """
        p, is_new = dict(p), (codes < 0)[:, None]
        for part, name in {part: name for name, (part, _) in self.loadings.items()}.items():
            for column, j in enumerate(part.dimensions):
                added = (
                    effects[j, codes] * matrices[name][:, [column]]
                    if part.design
                    else effects[j, codes]
                )
                p[part.key] = p[part.key] + (
                    np.where(is_new, 0.0, added) if is_new.any() else added
                )
        if is_new.any():
            return p | {name: p[name] * is_new + 1e-150 for name in self.loadings}
        return {key: value for key, value in p.items() if key not in self.loadings}

    def _labels_in(self, data: Table) -> pd.Series:
        fitted = {name: self._sample.labels(name).cat.categories for name in self.columns}
        columns = {name: spelt_as(data.column(name), known) for name, known in fitted.items()}
        return level_labels(pd.DataFrame(columns))

    def codes_in(self, data: Table) -> Array:
        """The fitted level of each new row; -1 where it is new, and -2 where it is missing."""
        labels = self._labels_in(data)
        return (
            self.levels.get_indexer(pd.Index(labels.astype(object), dtype=object))
            - labels.isna().to_numpy()
        )

    def shared_in(self, data: Table) -> Array:
        """Codes that tell which new rows share a level. Without the columns, none do."""
        codes = np.arange(len(data))
        if set(self.columns) <= {*data.names, *data.index.names}:
            known = self._labels_in(data).cat.codes.to_numpy()
            codes = np.where(known < 0, -1 - codes, known)
        return codes

    def is_nested_in(self, codes: Array) -> bool:
        """Whether the rows of each level share one of the `codes`."""
        return len(np.unique(self.codes * (codes.max() + 1) + codes)) == len(self.levels)

    def require_outcome_varies(self, observed: Observed, name: str) -> None:
        exact = observed.exact
        values = pd.Series(observed.value[exact]).groupby(self.codes[exact])
        repeated = exact.sum() > values.ngroups + 2 and exact.sum() > len(exact) / 4
        if repeated and (values.min() == values.max()).all():
            raise ValueError(
                f"{name!r} is constant within each level of {self.name!r}, so sigma would be zero. "
                "Keep one row for each level, and leave the groups out."
            )


def _covariance_key(first: str, second: str) -> str:
    return " with ".join(sorted((first, second)))


def group_covariance(p: Predictors, first: str, second: str) -> Value | None:
    """What unknown groups add to the covariance of two equations in each row; None if nothing."""
    return p.get(_covariance_key(first, second))


def with_covariances(factors: Sequence[Factor], p: Predictors) -> Predictors:
    """The predictors, with the covariances that their loadings give."""
    p = dict(p)
    for factor in factors:
        shares: dict[int, Predictors] = defaultdict(dict)
        for name, (part, m) in factor.loadings.items():
            if name in p:
                shares[m][part.key] = (
                    shares[m][part.key] + p[name] if part.key in shares[m] else p[name]
                )
        for own in shares.values():
            for a, b in itertools.combinations_with_replacement(own, 2):
                key, product = _covariance_key(a, b), own[a] * own[b]
                p[key] = p[key] + product if key in p else product
    return p


def without_covariances(p: Predictors, keys: Collection[str]) -> Predictors:
    """As if the groups of these equations were known."""
    known = {_covariance_key(a, b) for a in keys for b in keys}
    return {key: value for key, value in p.items() if key not in known}


def in_new_levels(
    factors: Sequence[Factor], p: Predictors, rng: np.random.Generator, codes: Sequence[Array]
) -> Predictors:
    """The predictors of rows whose levels, which each factor's `codes` give, are drawn afresh."""
    p = without_covariances(p, {key for factor in factors for key in factor.keys})
    for factor, own in zip(factors, codes, strict=True):
        levels, rows = np.unique(own, return_inverse=True)
        a = rng.standard_normal((len(factor), len(levels), p[factor.keys[0]].shape[1]))
        for name, (part, m) in factor.loadings.items():
            p[part.key] = p[part.key] + p.pop(name) * a[m, rows]
    return p
