"""A penalised spline: columns whose coefficients are normal, with an SD that the data tell."""

import numpy as np

from bayestobit.blocks.predictors import Predictor, Predictors, constant
from bayestobit.data.sample import Sample
from bayestobit.formula.design import Design
from bayestobit.formula.levels import label
from bayestobit.formula.multilevel import SmoothTerm
from bayestobit.numerics.autodiff import Array


class Smooth:
    """`owners` says, for each column, which of the `predictors` is its SD."""

    def __init__(self, term: SmoothTerm, design: Design, equation: Predictor, sample: Sample):
        self.key, self.design, self.name = equation.key, design, equation.prefix + term.label
        names, self.owners = [self.name], np.zeros(len(design.names), dtype=int)
        if term.by:
            self.name += f":{term.by}"
            rows = np.abs(design.matrix).argmax(axis=0)
            # With a category, each level has columns of its own.
            patterns, self.owners = np.unique(design.matrix[rows] != 0, axis=0, return_inverse=True)
            self.owners, names = len(patterns) - 1 - self.owners, [self.name]
            if len(patterns) > 1:
                (by,) = (e for e in design.formula.expressions.values() if not e.is_smooth)
                levels = sample.frame[by.variables[0]].iloc[
                    rows[np.unique(self.owners, return_index=True)[1]]
                ]
                names = [f"{self.name}[{label(level)}]" for level in levels]
        spread = 0.25 if equation.role == "log_scale" else equation.spread
        counts = 1.0 if sample.frequencies is None else sample.frequencies
        self.predictors = []
        for i, name in enumerate(names):
            squares = (design.matrix[:, self.owners == i] ** 2).sum(axis=1)
            unit = spread / np.sqrt(np.average(squares, weights=counts * (squares > 0)))
            self.predictors.append(
                constant(f"{name}:sd", "sigma_group", f"{name}:sd", np.log(unit) - 1, spread=unit)
            )

    def __len__(self) -> int:
        return len(self.owners)

    def log_sds(self, p: Predictors) -> Array:
        """Of each coefficient (columns x draws)."""
        return np.vstack([p[predictor.key] for predictor in self.predictors])[self.owners]
