"""How a model's parameters divide into the latent field x and the hyperparameters h."""

from typing import NamedTuple

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.families.family import Family
from bayestobit.likelihood.latent import LatentVector, TermRows
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior


class OffsetRows(NamedTuple):
    """The rows of a term of the likelihood, with the offsets of their equations."""

    rows: TermRows
    offsets: Predictors


class Coordinates:
    """Where x and h stand among the parameters, and where they start.

    Attributes:
        hyperparameters: The positions of h among the parameters.
        keys: Those of the predictors in h.
        fixed: The entries of x that are parameters, and so no coefficients of a block.
    """

    def __init__(self, family: Family, prior: JointPrior, start: Array):
        layout = family.layout
        self.latent = LatentVector(
            layout, family.terms, family.sample.weights, family.blocks, with_fixed=True
        )
        self.terms = [_with_offsets(layout, rows) for rows in self.latent.rows]
        self.hyperparameters = np.flatnonzero(layout.mask(lambda p: p.design is None))
        self.keys = [predictor.key for predictor, _ in layout if not predictor.design]
        self.fixed = slice(self.latent.size - len(self.latent.fixed), None)
        self.start_point = prior.feasible(start)
        self.start_h = self.start_point[self.hyperparameters]
        self.start_x = np.zeros((self.latent.size, 1))
        self.start_x[self.fixed, 0] = self.start_point[self.latent.fixed]

    def points(self, x: Array, h: Array) -> Array:
        """The parameters, with a row for each chain. One column of x or h may serve them all."""
        points = np.empty((max(x.shape[1], h.shape[1]), len(self.start_point)))
        points[:, self.hyperparameters] = h.T
        points[:, self.latent.fixed] = x[self.fixed].T
        return points

    def predictors(self, h: Array) -> Predictors:
        return dict(zip(self.keys, h[:, None], strict=True))


def _with_offsets(layout: Layout, rows: TermRows) -> OffsetRows:
    offsets = {
        key: layout.designs[key].shift[rows.term.rows, None]
        for key in rows.designs
        if layout.designs[key].offset
    }
    return OffsetRows(rows, offsets)
