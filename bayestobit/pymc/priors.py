"""Each parameter as a free variable of PyMC, under the name that its draws have."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayestobit.blocks.predictors import Predictor
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root
from bayestobit.priors.joint import AlikePriors, JointPrior
from bayestobit.pymc.idata import CENTRED


class _Unconstrained(Transform):
    """Lets samplers move freely, in units of the posterior's spread. The prior is unchanged.

    Priors are independent in `mix @ value`, whose entries lie between `low` and `high`. Those
    that are `shrunk` move in units of their prior's SD, which is the variable's last input.
    """

    name = "whitened"

    def __init__(
        self, mix: Array, low: Array, high: Array, centre: Array, root: Array, shrunk: Array
    ):
        self.mix, self.has_low, self.has_high = mix, np.isfinite(low), np.isfinite(high)
        self.low, self.high = np.where(self.has_low, low, 0), np.where(self.has_high, high, 0)
        free, self.shrunk = ~(self.has_low | self.has_high | shrunk), shrunk.any()
        self.centre, self.axes = centre * free, np.eye(len(centre))
        # The symmetric root keeps each coordinate close to one coefficient.
        sd = np.linalg.norm(root[free], axis=1)[:, None]
        vectors, values, _ = np.linalg.svd(root[free] / sd, full_matrices=False)
        self.axes[np.ix_(free, free)] = sd * (vectors * values @ vectors.T)
        self.both, self.one = (
            np.flatnonzero(self.has_low & self.has_high),
            np.flatnonzero(self.has_low ^ self.has_high),
        )
        self.edge, self.sign = (
            (self.low + self.high)[self.one],
            np.where(self.has_low, 1, -1)[self.one],
        )

    def forward(self, value: Any, *inputs: Any) -> Any:
        x, both, one = self.mix @ pt.atleast_1d(value), self.both, self.one
        x = x / inputs[-1] if self.shrunk else x
        x = x[both].set(pt.log(x[both] - self.low[both]) - pt.log(self.high[both] - x[both]))
        x = x[one].set(pt.log(self.sign * (x[one] - self.edge)))
        return _like(value, np.linalg.inv(self.axes) @ (x - self.centre))

    def backward(self, value: Any, *inputs: Any) -> Any:
        x = self.centre + self.axes @ pt.atleast_1d(value)
        if len(both := self.both):
            x = x[both].set(self.low[both] + (self.high - self.low)[both] * pt.sigmoid(x[both]))
        if len(one := self.one):
            x = x[one].set(self.edge + self.sign * pt.exp(x[one]))
        return _like(value, np.linalg.inv(self.mix) @ (x * inputs[-1] if self.shrunk else x))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        x, width = pt.atleast_1d(value), np.log((self.high - self.low)[self.both])
        total = np.linalg.slogdet(self.axes)[1] + x[self.one].sum()
        total += (width - pt.softplus(x[self.both]) - pt.softplus(-x[self.both])).sum()
        total += pt.log(inputs[-1]).sum() if self.shrunk else 0
        return pt.full_like(value, total / len(self.centre))


def _like(value: Any, vector: Any) -> Any:
    return vector if pt.as_tensor(value).ndim else vector[0]


def _law(alike: AlikePriors) -> Any:
    prior = alike.first.prior
    if prior is None or not prior.density:
        return prior.in_pymc() if prior else pm.Flat.dist()
    keywords = dict(zip(prior.density.keywords, alike.arguments, strict=True))
    return getattr(pm, prior.name).dist(**keywords)


def add_parameter(
    prior: JointPrior, predictor: Predictor, mode: Optimum, sds: Any
) -> tuple[Any, Array]:
    """A predictor's variable in the current model, and its value at the `mode`.

    `sds` are those that blocks give to the parameters that they cover.
    """
    layout = prior.layout
    name, dimension = predictor.variable, predictor.dimension
    at, choice = layout.slices[predictor.key], prior.choices[layout.slices[predictor.key].start]
    stated, name = (
        prior.restated(layout.theta(mode.point)[None])[0][0],
        name + CENTRED * choice.of_centred_columns,
    )
    start, mix = predictor.link.natural(stated[at]), prior.subjects[at, at]
    shrunk = np.array([c.prior is not None and c.prior.is_hierarchical for c in prior.choices[at]])
    start = start * ~shrunk + np.linalg.solve(mix, mix @ (start * shrunk) * ~shrunk)
    groups = [alike for alike in prior.groups if alike.first.predictor is predictor]
    if dimension:
        pm.modelcontext(None).add_coord(dimension, layout.names[at])
    elif choice.prior and not choice.shift and choice.prior.support[0] >= predictor.link.domain[0]:
        return getattr(pm, choice.prior.name)(name, **choice.prior.keywords), start[0]
    low, high = np.tile(np.array(predictor.link.domain)[:, None], len(start))
    for alike in groups:
        own = alike.indices - at.start
        low[own], high[own] = (
            np.maximum(low[own], alike.walls[0]),
            np.minimum(high[own], alike.walls[1]),
        )

    def logp(value: Any, *sd: Any) -> Any:
        x, total = mix @ pt.atleast_1d(value), pt.zeros(len(start))
        for alike in groups:
            own = alike.indices - at.start
            law = pm.Normal.dist(0, sd[0][own]) if shrunk[own[0]] else _law(alike)
            total = total[own].set(pm.logp(law, x[own] - alike.first.shift))
        if choice.prior is None and predictor.role == "dispersion":
            total -= pt.log(x)
        return _like(value, total)

    def random(*sd: Array, rng: np.random.Generator, size: Any) -> Array:
        drawn = [prior.draw_one(i, rng, 1)[0] for i in range(at.start, at.stop)]
        subjects = np.where(shrunk, rng.normal(0, sd[0]), drawn) if sd else drawn
        return np.linalg.solve(mix, subjects).reshape(size or ())

    root = (prior.subjects @ layout.to_theta @ inverse_root(mode.curvature))[at]
    value = start if dimension else start[0]
    variable = pm.CustomDist(
        name,
        *([sds[at]] if shrunk.any() else []),
        logp=logp,
        random=random,
        support_point=lambda *_: pt.as_tensor(value),
        default_transform=_Unconstrained(mix, low, high, mix @ start, root, shrunk),
        dims=dimension,
    )
    return variable, value
