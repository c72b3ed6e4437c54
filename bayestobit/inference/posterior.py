"""A model's posterior, set up for the fast sampler."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from bayestobit.families.base import Family
from bayestobit.families.likelihood import Likelihood
from bayestobit.families.panel import Panel
from bayestobit.inference.sampler import Peak, Run, Sampler
from bayestobit.inference.search import Landscape, along_ridge, distance, explore
from bayestobit.inference.spikes import heavy_tailed, spike_peaks
from bayestobit.maths.jets import Array
from bayestobit.maths.newton import Derivatives, inverse_root
from bayestobit.priors.joint import JointPrior

_MOST_NODES = 600  # of quadrature; beyond this, NUTS on the intercepts themselves is faster
_NEGLIGIBLE = 11.0  # log mass below the highest mode's


def require_proper(family: Family, prior: JointPrior) -> None:
    """Refuse flat priors where the posterior would have no finite mass."""
    unbounded = np.array(family.layout.names)[family.unbounded & prior.flat]
    if len(unbounded) and prior.flat[family.unbounded].all():
        raise ValueError(
            f"With flat priors the posterior is improper: the data bound {', '.join(unbounded)} on "
            "one side only (separation). Use the default priors, or give these a proper one."
        )
    if not prior.flat[0]:
        return
    family.require_identified("flat priors")
    for key, (low, high, scale, _) in family.brackets.items():
        names, seen = family.layout.predictors[key].names, np.isfinite(high - low)
        if scale in family.layout.slices and 0 < family.sample.weights @ seen <= len(names):
            raise ValueError(
                f"With flat priors the posterior is improper: {seen.sum()} uncensored rows are too "
                f"few for {', '.join(names)}. Use the default priors."
            )


def posterior_modes(family: Family, prior: JointPrior) -> Landscape:
    """The modes of the posterior density in the family's chart."""
    tilt = family.chart.tilt(family.layout.size)

    def penalty(point: Array) -> Derivatives:
        value, gradient, hessian = prior.derivatives(point)
        return value + tilt @ point, gradient + tilt, hessian

    return explore(family, prior.feasible(family.layout.start), penalty, tolerance=1e-4)


def _peaks(landscape: Landscape) -> Iterator[Peak]:
    modes = landscape.modes
    for mode in modes:
        root = inverse_root(mode.curvature)
        yield Peak(mode.point, root, mode.value + np.linalg.slogdet(root)[1])
    for optimum, index, spacing in landscape.ridge:
        if all(distance(mode, optimum.point) > 2.5 for mode in modes):
            tangent, given = along_ridge(optimum, index)
            root = np.column_stack([given, 0.7 * spacing * tangent])
            yield Peak(optimum.point, root, optimum.value + np.linalg.slogdet(root)[1])


def _spikes(family: Family, prior: JointPrior, rng: np.random.Generator) -> list[Peak]:
    layout, heavy = family.layout, heavy_tailed(prior)
    own = {i: c.prior for i, c in enumerate(prior.choices) if c.by_user and c.prior}
    while heavy:
        rest = {layout.names[i]: each for i, each in own.items() if i not in heavy}
        wide = posterior_modes(family, JointPrior(layout, rest)).modes[0]
        # Where the data point beyond a prior's support, there is no second mode.
        possible = {i: p for i, p in heavy.items() if layout.theta(wide.point)[i] > p.support[0]}
        if possible == heavy:
            return list(spike_peaks(heavy, layout.to_theta, wide, rng))
        heavy = possible
    return []


def _turn(family: Family, prior: JointPrior, centre: Array, axes: Array) -> Array:
    """Axes that follow walls, then constants, and then the least certain rows."""
    layout, walls = family.layout, prior.walls_near(centre, axes)
    constants = axes[[at.start for predictor, at in layout if not predictor.design]]
    found = [1e9 * walls, 1e6 * constants / np.linalg.norm(constants, axis=1, keepdims=True)]
    for key, design in layout.designs.items():
        scale = layout.slices.get(
            (family.brackets[key].scale or "") if key in family.brackets else ""
        )
        unit = np.exp(centre[scale.start]) if scale else 1.0
        spread = layout.to_theta[layout.slices[key]] @ axes / unit
        size = np.linalg.norm(design.matrix @ np.linalg.qr(spread.T, "r").T, axis=1)
        found.append(design.matrix[np.argsort(-size)[: 1000 + 20 * layout.size]] @ spread)
    turn = linalg.qr(np.vstack(found).T, pivoting=True)[0]
    # Each wall is met by one axis only, so that a corner is a product of walls.
    turn[:, : len(walls)] = np.linalg.pinv(walls)
    return axes @ turn


def sample_fast(
    family: Family,
    prior: JointPrior,
    landscape: Landscape,
    chains: int,
    draws: int,
    rng: np.random.Generator,
) -> Run | None:
    """Exact draws, or None if the fast sampler cannot make a good run."""
    if not np.isfinite(landscape.modes[0].curvature).all():
        return None
    first, *others = _peaks(landscape)
    peaks = [first, *(peak for peak in others if peak.log_mass > first.log_mass - _NEGLIGIBLE)]
    if spikes := _spikes(family, prior, rng):
        peaks = [p._replace(log_mass=p.log_mass - first.log_mass + 2) for p in peaks] + spikes
    turn = partial(_turn, family, prior, first.point)
    likelihood = landscape.likelihood

    def tuned(points: Array) -> Likelihood:
        if not isinstance(family, Panel):
            return likelihood
        # Over all groups, quadrature may err by a hundredth of a unit of log density.
        tolerance = min(1e-4, 0.01 / len(likelihood.weights))
        with np.errstate(all="ignore"):
            return likelihood.tuned(
                np.vstack([first.point, family.layout.extremes(points)]), tolerance
            )

    def log_density(points: Array) -> Array:
        return likelihood.total(points) + prior.log_density(points)

    likelihood = tuned(first.point + rng.standard_normal((200, len(first.point))) @ first.root.T)
    skewed = len(likelihood.weights) < 300 * len(first.point)
    for _ in range(3):
        if likelihood.nodes > _MOST_NODES:
            break
        run = Sampler(log_density, peaks, family.chart, turn, family.layout.to_theta, rng).run(
            chains, draws, skewed
        )
        if run is None:
            return None
        used, likelihood = likelihood, tuned(run.points.reshape(chains * draws, -1))
        if likelihood is used:
            return run if likelihood.accurate else None
    return None
