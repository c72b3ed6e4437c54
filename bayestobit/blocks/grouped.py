"""Normal effects of the levels of one factor: intercepts and slopes, in any equations."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayestobit.blocks.basis import Basis
from bayestobit.blocks.block import Block, Component, InPyMC, Loading, Part, Words
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Equation, Predictor, Predictors, Role, constant, storable
from bayestobit.data.grouping import Grouping
from bayestobit.formula.design import Design
from bayestobit.numerics.autodiff import Array, Value

MAIN_SD = "sigma_group"  # the key of the first factor's intercept SD in the main equation
KEYWORD_RHO = "rho_group"  # the correlation of the intercepts that `group=` gives
_INTERCEPT = "Intercept"
# Where log SDs start, below the log of sigma. Slopes usually explain less than intercepts do.
_INTERCEPT_START = 0.4
_SLOPE_START = 1.0


class VaryingTerm(NamedTuple):
    """`(design | factor)` in one equation."""

    equation: Equation
    design: Design | None = None  # None for an intercept alone
    is_correlated: bool = True

    @property
    def names(self) -> list[str]:
        return self.design.names if self.design else [_INTERCEPT]


class Grouped(Block):
    """All the terms that vary by one factor, in `sets` whose effects are correlated.

    `renamed` replaces any of the names that it makes.
    """

    grouping: Grouping

    def __init__(
        self,
        grouping: Grouping,
        sets: Sequence[Sequence[VaryingTerm]],
        weights: Array,
        is_first: bool,
        renamed: Mapping[str, Any],
    ):
        self.grouping = grouping
        self.name = grouping.name
        self.codes = grouping.codes
        self._is_first = is_first
        self._renamed = renamed
        self.parts: list[Part] = []
        self.terms: list[str] = []
        self.components: list[Component] = []
        for terms in sets:
            self._add_terms(terms, weights)
        self.words = self._describe()

    def _named(self, name: str) -> Any:
        return self._renamed.get(name, name)

    def _add_terms(self, terms: Sequence[VaryingTerm], weights: Array) -> None:
        first = self.width
        sds = []
        uncentrings = []
        for term in terms:
            uncentring, sizes = _centring(term, weights)
            uncentrings.append(uncentring)
            self._add_part(term.equation.predictor, term)
            for column, size in zip(term.names, sizes, strict=True):
                sds.append(self._sd(term.equation, column, size))
        positions = np.arange(first, self.width)
        if terms[0].is_correlated:
            covariance = Covariance(sds, self._correlations(terms), linalg.block_diag(*uncentrings))
            self.components.append(Component(covariance, positions[None]))
            return
        for sd, position in zip(sds, positions, strict=True):
            self.components.append(Component(Covariance.of_one(sd), np.array([[position]])))

    def _add_part(self, equation: Predictor, term: VaryingTerm) -> None:
        names = [equation.prefix + name for name in term.names]
        if twice := [name for name in names if name in self.terms]:
            raise ValueError(
                f"{twice[0]} varies by {self.name!r} twice. Keep it in one term, as in "
                f"(1 + x | {self.name}), or (1 | {self.name}) + (0 + x | {self.name})."
            )
        positions = range(self.width, self.width + len(names))
        self.parts.append(Part(equation.key, term.design, positions))
        self.terms += names

    def _sd(self, equation: Equation, column: str, size: float) -> Predictor:
        predictor, scale = equation
        name = self._named(f"{predictor.prefix}{self.name}:sd({column})")
        is_intercept = column == _INTERCEPT
        is_main = self._is_first and is_intercept and predictor.key == "location"
        log_sigma = scale.log_sigma(scale.start[0]) if scale else np.log(predictor.effect_spread)
        start = log_sigma - (_INTERCEPT_START if is_intercept else _SLOPE_START) - np.log(size)
        return constant(
            MAIN_SD if is_main else name,
            "sigma_group",
            name,
            start,
            spread=predictor.effect_spread / size,
            outlier_allowance=predictor.outlier_allowance,
            if_zero="the groups do not differ",
            classes=tuple(
                dict.fromkeys([f"{predictor.prefix}{self.name}:sd", f"{self.name}:sd", "sd"])
            ),
            is_within_spread=bool(predictor.scale_key),
        )

    def _correlations(self, terms: Sequence[VaryingTerm]) -> list[Predictor]:
        effects = [(term.equation.predictor.prefix, name) for term in terms for name in term.names]
        correlations = []
        for first, second in itertools.combinations(effects, 2):
            name = self._named(_correlation_name(self.name, first, second))
            role: Role = "rho" if name == KEYWORD_RHO else "correlation"
            correlations.append(constant(name, role, name, classes=(f"{self.name}:cor", "cor")))
        return correlations

    @property
    def _correlates_equations(self) -> bool:
        return any(self.correlations_across(key) for key in self.keys)

    def _describe(self) -> Words:
        kind = "intercept"
        effects = "a normal random intercept"
        if self.has_slopes:
            kind = "effects"
            effects = f"normal random effects ({', '.join(self.terms)})"
        if self._correlates_equations:
            effects += ", correlated across the equations"
        return Words(
            feature=f"random {kind} by {self.name}",
            sentence=f"Each of the {self.level_count:,} levels of {self.name} had {effects}, "
            "assumed independent of the predictors.",
            remark="Coefficients hold those fixed, and marginal effects average over them.",
            spelling=self._named(f"the term for {self.name}"),
        )

    @property
    def hyperparameters(self) -> list[Predictor]:
        """Within each covariance, the main equation's SDs come first."""
        hyperparameters = []
        for covariance, (positions,) in self.components:
            is_other = [self.keys[position] != "location" for position in positions]
            hyperparameters += [covariance.sds[j] for j in np.argsort(is_other, kind="stable")]
            hyperparameters += covariance.correlations
        return hyperparameters

    @cached_property
    def uncentring(self) -> Array:
        return linalg.block_diag(*(covariance.uncentring for covariance, _ in self.components))

    def centred_columns(self) -> Array:
        return self.columns() @ self.uncentring

    def cholesky_rows(self, constants: Predictors) -> list[list[Value]]:
        rows: list[list[Value]] = []
        for covariance, _ in self.components:
            zeros = [None] * len(rows)
            rows += [zeros + row for row in covariance.cholesky_rows(constants)]
        return rows

    def root(self, constants: Predictors) -> Array:
        rows = self.cholesky_rows(constants)
        root = np.zeros((1, self.width, self.width, np.size(rows[0][0])))
        for j, row in enumerate(rows):
            for m, entry in enumerate(row):
                if entry is not None:
                    root[0, j, m] = np.ravel(entry)
        return root

    @cached_property
    def loadings(self) -> dict[str, Loading]:
        component_of = [i for i, (_, positions) in enumerate(self.components) for _ in positions[0]]
        loadings = {}
        for number, part in enumerate(self.parts):
            components = {component_of[j] for j in part.positions}
            for source in range(part.positions.stop):
                if component_of[source] in components:
                    loadings[f"{self.name} loading {number} {source}"] = Loading(part, source)
        return loadings

    def lacking_in(self, others: Sequence[Block]) -> str | None:
        """Factors are matched by their groups, whatever their names and their order."""
        alike = [b for b in others if b.grouping and self.grouping.makes_same_groups(b.grouping)]
        if not alike:
            return f"{self.name!r} and the other model's factors make different groups"
        offered = [terms for block in alike for terms in _correlated_terms(block)]
        for terms in _correlated_terms(self):
            if not any(terms <= larger for larger in offered):
                return f"the other model lacks {', '.join(sorted(terms))} by {self.name!r}"
        return None

    def labelled(self, effects: Array) -> tuple[pd.Index, Array]:
        levels = pd.Index(list(self.grouping.levels), name=self.name)
        if (equations := self._renamed.get(f"{self.name}:terms")) is None:
            index = pd.MultiIndex.from_product([levels, self.terms], names=[self.name, "term"])
            return index, effects.transpose(1, 0, 2).reshape(self.size, -1)
        if self.width > 1:
            levels = pd.MultiIndex.from_product([equations, levels], names=["equation", self.name])
        return levels, effects.reshape(self.size, -1)

    @property
    def variable_names(self) -> list[str]:
        return [storable(self._named(f"{self.name}:{term}")) for term in self.terms]

    @property
    def coordinates(self) -> dict[str, Any]:
        dimension = storable(self._named(f"{self.name}:level"))
        return {dimension: np.array(self.grouping.levels.astype(str), dtype=object)}

    def in_pymc(self, context: Any) -> InPyMC:
        from bayestobit.blocks.pymc_forms import add_effects

        return add_effects(self, context)


def _correlation_name(factor: str, first: tuple[str, str], second: tuple[str, str]) -> str:
    """Each effect is its equation's prefix and its column. The main equation's comes first."""
    if first[0] == second[0]:
        return f"{first[0]}{factor}:cor({first[1]},{second[1]})"
    if not second[0]:
        first, second = second, first
    return f"{factor}:cor({''.join(first)},{''.join(second)})"


def _correlated_terms(block: Block) -> list[set[str]]:
    return [{block.terms[j] for j in positions[0]} for _, positions in block.components]


def _centring(term: VaryingTerm, weights: Array) -> tuple[Array, Array]:
    """The map from the effects of its centred columns to the formula's, and those columns' sizes.

    Each column has the earlier ones regressed out, so that no prior depends on an origin.
    """
    design = term.design
    if design is None:
        return np.eye(1), np.ones(1)
    rows = slice(None) if design.complete is None else design.complete
    matrix = design.matrix[rows]
    uncentring = np.eye(len(design.names))
    if term.is_correlated and design.has_intercept:
        uncentring = Basis(matrix, weights[rows], design.names, True).to_coefficients
        uncentring = uncentring / np.diag(uncentring)
    sizes = np.sqrt(np.average((matrix @ uncentring) ** 2, axis=0, weights=weights[rows]))
    return uncentring, sizes
