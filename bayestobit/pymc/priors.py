"""Each parameter as a free variable of PyMC, under the name that its draws have."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestobit.blocks.predictors import Predictor
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root
from bayestobit.priors.alike import AlikePriors
from bayestobit.priors.drawing import draw_one
from bayestobit.priors.joint import JointPrior
from bayestobit.pymc.idata import CENTRED
from bayestobit.pymc.whitening import Whitening, shaped_like


def _law(alike: AlikePriors) -> Any:
    prior = alike.first.prior
    if prior is None:
        return pm.Flat.dist()
    if not prior.density:
        return prior.in_pymc()
    keywords = dict(zip(prior.density.keywords, alike.arguments, strict=True))
    return getattr(pm, prior.name).dist(**keywords)


class _PredictorPrior:
    """The part of the joint prior that concerns one predictor.

    Attributes:
        to_subjects: The map from its parameters to what their independent priors concern.
        shrunk: Which of them have a hierarchical prior. If any has, `logp` and `random` take the
            prior SDs of all as their one parameter.
        groups: Its alike priors, each with their positions within the predictor.
    """

    def __init__(self, joint: JointPrior, predictor: Predictor):
        self.joint = joint
        self.predictor = predictor
        self.at = joint.layout.slices[predictor.key]
        self.choices = joint.choices[self.at]
        self.to_subjects = joint.subjects[self.at, self.at]
        self.shrunk = np.array([bool(c.prior and c.prior.is_hierarchical) for c in self.choices])
        self.groups = [
            (alike, alike.indices - self.at.start)
            for alike in joint.groups
            if alike.first.predictor is predictor
        ]

    def start(self, mode: Optimum) -> Array:
        """Its natural values at the `mode`, but with shrunk slopes at zero."""
        stated, _ = self.joint.restated(self.joint.layout.theta(mode.point)[None])
        natural = self.predictor.link.natural(stated[0, self.at])
        # The intercept takes up what those slopes added at the means.
        dropped = self.to_subjects @ np.where(self.shrunk, natural, 0.0)
        taken_up = np.linalg.solve(self.to_subjects, np.where(self.shrunk, 0.0, dropped))
        return np.where(self.shrunk, 0.0, natural) + taken_up

    def whitening(self, mode: Optimum, start: Array) -> Whitening:
        low = np.empty(len(start))
        high = np.empty(len(start))
        for alike, positions in self.groups:
            low[positions], high[positions] = alike.walls.within(self.predictor.link.domain)
        root = (self.joint.from_points @ inverse_root(mode.curvature))[self.at]
        return Whitening(self.to_subjects, low, high, self.to_subjects @ start, root, self.shrunk)

    def logp(self, value: Any, *parameters: Any) -> Any:
        subjects = self.to_subjects @ pt.atleast_1d(value)
        total = pt.zeros(len(self.choices))
        for alike, positions in self.groups:
            if self.shrunk[positions[0]]:
                (sds,) = parameters
                law = pm.Normal.dist(0, sds[positions])
            else:
                law = _law(alike)
            total = total[positions].set(pm.logp(law, subjects[positions] - alike.first.shift))
        if self.choices[0].prior is None and self.predictor.role == "dispersion":
            total -= pt.log(subjects)  # it is flat on its logarithm
        return shaped_like(value, total)

    def random(self, *parameters: Array, rng: np.random.Generator, size: Any) -> Array:
        positions = range(self.at.start, self.at.stop)
        subjects = np.concatenate([draw_one(self.joint, i, rng, 1) for i in positions])
        if parameters:
            (sds,) = parameters
            subjects = np.where(self.shrunk, rng.normal(0, sds), subjects)
        return np.linalg.solve(self.to_subjects, subjects).reshape(size or ())


def add_parameter(
    joint: JointPrior, predictor: Predictor, mode: Optimum, sds: Any
) -> tuple[Any, Array]:
    """A predictor's variable in the current model, and its value at the `mode`.

    `sds` are those that blocks give to the parameters that they cover.
    """
    prior = _PredictorPrior(joint, predictor)
    choice = prior.choices[0]
    name = predictor.variable
    if choice.of_centred_columns:
        name += CENTRED
    start = prior.start(mode)
    if predictor.dimension:
        pm.modelcontext(None).add_coord(predictor.dimension, joint.layout.names[prior.at])
        value = start
    else:
        value = start[0]
        # A constant takes PyMC's own distribution, unless that must be shifted or cut off.
        lowest, _ = predictor.link.domain
        # PyMC would start a shape at its prior's mean, where the tails underflow.
        is_plain = not choice.shift and predictor.sigma_power > 0
        if choice.prior and is_plain and choice.prior.support[0] >= lowest:
            return getattr(pm, choice.prior.name)(name, **choice.prior.keywords), value

    parameters = [sds[prior.at]] if prior.shrunk.any() else []
    variable = pm.CustomDist(
        name,
        *parameters,
        logp=prior.logp,
        random=prior.random,
        support_point=lambda *_: pt.as_tensor(value),
        default_transform=prior.whitening(mode, start),
        dims=predictor.dimension,
    )
    return variable, value
