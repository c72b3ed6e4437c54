"""Effects of groups, coefficients of smooths, and the horseshoe's scales, as variables of PyMC."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayestobit.blocks.covariance import Covariance, cholesky_of
from bayestobit.blocks.grouped import Factor
from bayestobit.blocks.smooth import Smooth
from bayestobit.families.family import Family
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.horseshoe import SLAB_DF, SLAB_SCALE
from bayestobit.priors.joint import JointPrior
from bayestobit.priors.shrinkage import Shrinkage
from bayestobit.pymc.idata import HORSESHOE, effect_variables, smooth_variable, variable_of


class _NonCentred(Transform):
    """Lets samplers move a normal variable in units of its own SD."""

    name = "standard"

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(inputs[-1])


def _is_centred(family: Family, factor: Factor) -> bool:
    """Whether many exact rows pin each group's intercept: NUTS then mixes best on it as it is."""
    layout, codes = family.layout, factor.codes
    if factor.keys != ["location"] or np.isfinite(family.observed.value).sum() < 4 * len(
        factor.levels
    ):
        return False
    fitted = layout.evaluate(
        layout.start[None] @ layout.to_theta.T, {"location": layout.matrices["location"]}
    )["location"][:, 0]
    residual = np.clip(fitted, *family.responses["location"].observed.ends) - fitted
    between = (np.bincount(codes, residual) / np.bincount(codes))[codes]
    return bool(between.std() > 0.5 * (residual - between).std())


def _square(rows: list[list[Any]]) -> Any:
    return pt.stack([pt.stack([*row, *[0.0] * (len(rows) - len(row))]) for row in rows])


def _root(covariance: Covariance, variables: dict[str, Any], are_centred: bool) -> list[list[Any]]:
    sds = [variables[sd.key] for sd in covariance.sds]
    links = {
        pair: variables[c.key]
        for pair, c in zip(covariance.pairs, covariance.correlations, strict=True)
    }
    if len(sds) > 2:
        least = cholesky_of(sds, links, lambda x: pt.sqrt(pt.maximum(x, 1e-24)))[-1][-1] / sds[-1]
        name = variable_of(covariance.sds[0])[0] + "_is_possible"
        pm.Potential(name, pt.switch(least > 2e-12, 0.0, -np.inf))
    if are_centred:
        root = covariance.to_own @ _square(cholesky_of(sds, links, pt.sqrt))
        sds = [pt.sqrt((root[j] ** 2).sum()) for j in range(len(sds))]
        links = {(j, k): root[j] @ root[k] / (sds[j] * sds[k]) for j, k in links}
        for predictor, value in zip(covariance.predictors, [*sds, *links.values()], strict=True):
            pm.Deterministic(variable_of(predictor)[0], value)
    return cholesky_of(sds, links, pt.sqrt)


def add_factor(
    family: Family,
    prior: JointPrior,
    factor: Factor,
    variables: dict[str, Any],
    matrices: dict[str, Array],
    is_fitted: bool,
) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """Its loadings, and if the rows are the fitted ones, what each term adds to its equation."""
    rows, effects = list[list[Any]](), list[Any]()
    (names, dimension), transform = (
        effect_variables(factor),
        None if _is_centred(family, factor) else _NonCentred(),
    )
    pm.modelcontext(None).add_coord(dimension, factor.levels.astype(str))
    for covariance in factor.covariances:
        choice = prior.choices[family.layout.slices[covariance.sds[0].key].start]
        standard, before = list[Any](), len(rows)
        for row in _root(covariance, variables, choice.of_centred_columns):
            if is_fitted:
                centre = sum(x * a for x, a in zip(row, standard, strict=False))
                effects.append(
                    pm.Normal(
                        names[len(rows)],
                        centre,
                        row[-1],
                        dims=dimension,
                        default_transform=transform,
                    )
                )
                standard.append((effects[-1] - centre) / row[-1])
            rows.append([0.0] * before + row)
    root = _square(rows)
    loadings = {
        name: matrices[name] @ root[list(part.dimensions), m]
        if part.design
        else root[part.dimensions[0], m]
        for name, (part, m) in factor.loadings.items()
    }
    columns = zip(factor.keys, effects, factor.own_columns().T, strict=False)
    return loadings, [(key, b[factor.codes] * x) for key, b, x in columns]


def add_smooth(smooth: Smooth, variables: dict[str, Any]) -> Any:
    """Its coefficients."""
    (name, dimension), sds = (
        smooth_variable(smooth),
        pt.stack([variables[p.key] for p in smooth.predictors]),
    )
    pm.modelcontext(None).add_coord(dimension, np.arange(len(smooth)))
    return pm.Normal(name, 0, sds[smooth.owners], dims=dimension, default_transform=_NonCentred())


def add_horseshoe(shrinkage: Shrinkage, layout: Layout) -> Callable[[dict[str, Any]], Any]:
    """From the scales' variables so far, the SD of each parameter that it covers, and 1 for others.

    The slopes of a log scale do not depend on any scale, so their variable can come first.
    """
    pm.modelcontext(None).add_coord("shrunk", [layout.names[i] for i in shrinkage.positions])
    local = pm.HalfCauchy(HORSESHOE["local"], 1, dims="shrunk")
    shared = pm.HalfCauchy(HORSESHOE["global"], shrinkage.global_scale)
    slab = pm.InverseGamma(HORSESHOE["slab"], SLAB_DF / 2, SLAB_DF * SLAB_SCALE**2 / 2)

    def sds(variables: dict[str, Any]) -> Any:
        noises = [noise for noise in shrinkage.noises if noise.key in variables]
        log_scales = {
            key: variables[key] if key in layout.designs else pt.log(variables[key])[None]
            for key in (noise.key for noise in noises)
        }
        noise = pt.exp(shrinkage._replace(noises=noises).log_noise(log_scales))
        own = shrinkage.units * shrinkage.sd(local * shared * noise, slab)
        return pt.ones(layout.size)[shrinkage.positions].set(own)

    return sds
