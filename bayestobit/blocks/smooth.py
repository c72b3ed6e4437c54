"""A penalised spline: columns whose coefficients are normal, with an SD that the data tell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestobit.blocks.block import Block, Component, InPyMC, Part, Words
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor, Predictors, constant, storable
from bayestobit.data.sample import Sample
from bayestobit.formula.design import Design
from bayestobit.formula.levels import label
from bayestobit.formula.multilevel import SmoothTerm
from bayestobit.numerics.autodiff import Array


class Smooth(Block):
    """Any basis whose penalty is the sum of squared coefficients.

    With `by=` a category, each of its levels has a curve, with columns and an SD of its own.
    """

    def __init__(self, term: SmoothTerm, design: Design, equation: Predictor, sample: Sample):
        self.name = equation.prefix + term.label + (f":{term.by}" if term.by else "")
        self.terms = design.names
        self.parts = [Part(equation.key, design, range(self.width))]
        self.codes = np.zeros(len(sample), dtype=np.intp)
        self.words = Words("penalised splines", f"We fitted {self.name} by {term.words}.")
        self._curve_of = _curve_of_each_column(design) if term.by else np.zeros(self.width, int)
        counts = 1.0 if sample.frequencies is None else sample.frequencies
        components = []
        for curve, name in enumerate(self._curve_names(design, sample)):
            positions = np.flatnonzero(self._curve_of == curve)
            squares = (design.matrix[:, positions] ** 2).sum(axis=1)
            size = np.sqrt(np.average(squares, weights=counts * (squares > 0)))
            spread = equation.effect_spread / size
            sd = constant(
                f"{name}:sd",
                "sigma_group",
                f"{name}:sd",
                np.log(spread) - 1,
                spread=spread,
                outlier_allowance=equation.outlier_allowance,
                if_zero=term.if_zero,
            )
            components.append(Component(Covariance.of_one(sd), positions[:, None]))
        self.components = components

    def _curve_names(self, design: Design, sample: Sample) -> list[str]:
        if not self._curve_of.any():
            return [self.name]
        (by,) = (e for e in design.formula.expressions.values() if not e.is_smooth)
        first_columns = np.unique(self._curve_of, return_index=True)[1]
        rows = np.abs(design.matrix[:, first_columns]).argmax(axis=0)
        levels = sample.frame[by.variables[0]].iloc[rows]
        return [f"{self.name}[{label(level)}]" for level in levels]

    def root(self, constants: Predictors) -> Array:
        log_sds = np.vstack([constants[sd.key] for sd in self.hyperparameters])
        return np.exp(log_sds)[self._curve_of, None, None]

    def draw_prior(self, theta: Array, constants: Predictors, rng: np.random.Generator) -> Array:
        sds = self.root(constants)[:, 0, 0].T
        return np.hstack([theta, sds * rng.standard_normal(sds.shape)])

    def lacking_in(self, others: Sequence[Block]) -> str | None:
        if any(b.name == self.name and np.array_equal(b.columns(), self.columns()) for b in others):
            return None
        return f"the other model has no {self.name} with the same knots"

    @property
    def variable_names(self) -> list[str]:
        return [storable(self.name)]

    @property
    def coordinates(self) -> dict[str, Any]:
        return {storable(f"{self.name}:column"): np.arange(self.width)}

    def in_pymc(self, context: Any) -> InPyMC:
        from bayestobit.blocks.pymc_forms import add_coefficients

        return add_coefficients(self, context, self._curve_of)


def _curve_of_each_column(design: Design) -> Array:
    """Columns belong to one curve if they are nonzero in the same rows."""
    telling_rows = np.abs(design.matrix).argmax(axis=0)
    patterns, curves = np.unique(design.matrix[telling_rows] != 0, axis=0, return_inverse=True)
    return len(patterns) - 1 - curves
