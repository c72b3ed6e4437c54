"""The modes of a posterior, and whether it has a finite mass."""

import numpy as np

from bayestobit.estimation.search import Landscape, Search, log_mass
from bayestobit.families.family import Family
from bayestobit.families.identification import require_identified
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives, Optimum, Peak, inverse_root
from bayestobit.priors.conflict import opposed_at
from bayestobit.priors.joint import JointPrior

_SURE = 0.12  # with a smaller SD, the logarithm of a scale has no long tail


def require_proper(family: Family, prior: JointPrior) -> None:
    """Refuse flat priors where the posterior would have no finite mass."""
    family.require_proper(prior.flat)
    if not prior.flat[0]:
        return
    for grouping, block in family.blocks.by_grouping.items():
        first_sd = family.layout.positions(block.hyperparameters)[0]
        if block.level_count <= 2 and prior.flat[first_sd]:
            raise _improper(f"{grouping.name!r} has only two levels")
    require_identified(family, "flat priors")
    for key, response in family.responses.items():
        names, seen = family.layout.predictors[key].names, response.observed.bounded
        if response.scale and family.sample.weights @ seen <= len(names):
            raise ValueError(
                f"With flat priors the posterior is improper: {seen.sum()} uncensored rows are too "
                f"few for {', '.join(names)}. Use the default priors."
            )


class _InOlsenCoordinates:
    """The prior as a density in Olsen's coordinates, in which the modes are sought."""

    def __init__(self, family: Family, prior: JointPrior):
        self._prior, self._tilt = prior, family.olsen.tilt(family.layout.size)
        self.feasible = prior.feasible

    def derivatives(self, point: Array) -> Derivatives:
        value, gradient, hessian = self._prior.derivatives(point)
        return value + self._tilt @ point, gradient + self._tilt, hessian

    def log_density(self, points: Array) -> Array:
        return self._prior.log_density(points) + points @ self._tilt


def searched(family: Family, prior: JointPrior) -> Search:
    search = Search(family, family.layout.start, _InOlsenCoordinates(family, prior), tolerance=1e-4)
    search.try_other_hills()
    search.scan_correlations()
    return search


@np.errstate(all="ignore")  # far starts may overflow, and then lead nowhere
def posterior_modes(family: Family, prior: JointPrior) -> Landscape:
    """The modes of the posterior density in Olsen's coordinates, the heaviest first."""
    search, layout = searched(family, prior), family.layout
    if np.isfinite(search.best.curvature).all():
        _try_priors_centres(search, family, prior)
    if np.isfinite(search.best.curvature).all():
        origin = max(search.modes, key=lambda mode: peak_at(family, mode).log_mass)
        for index in search.scan_tails(origin, _loose_scales(family, prior, origin)):
            if prior.flat[index]:
                raise _improper(f"it does not fall off along {layout.names[index]}")
    for predictor, at in layout:
        if predictor.role == "dispersion" and search.best.point[at.start] < predictor.centre - 28:
            raise ValueError(
                f"{predictor.names[0]} falls to zero: the terms, with the groups if there are any, "
                "fit the outcome exactly. Remove the term that restates it."
            )
    if "scale" in layout.designs and not np.isfinite(search.best.curvature).all():
        raise ValueError(
            "sigma falls to zero in a row that is then fitted exactly, as when a column of scale= "
            "has an outlying value. Take its logarithm, or remove it."
        )
    if prior.flat.all() and not search.best.converged:
        raise _improper("it has no mode")
    landscape = search.landscape()
    landscape.modes.sort(key=lambda mode: -peak_at(family, mode).log_mass)
    return landscape


def _improper(cause: str) -> ValueError:
    return ValueError(
        f"With flat priors the posterior is improper: {cause}. Use the default priors."
    )


def _try_priors_centres(search: Search, family: Family, prior: JointPrior) -> None:
    """Against a prior, either the data win, or the prior does and a large sigma excuses them."""
    mode, layout = search.best, family.layout
    opposed = opposed_at(prior, mode.point)
    if not opposed:
        return
    for wide in searched(family, JointPrior(layout, None, prior.defaults)).modes[:3]:
        search.add(wide.point)
    root = inverse_root(mode.curvature)
    singly = [{i: centre} for i, centre in opposed.items()] if 1 < len(opposed) <= 6 else []
    for moved in (opposed, *singly):
        rows, hold = layout.to_theta[list(moved)], np.zeros(layout.size, dtype=bool)
        gaps = np.array(list(moved.values())) - rows @ mode.point
        for i in moved:
            hold[layout.slices[prior.choices[i].predictor.key]] = True
        start = mode.point + root @ np.linalg.lstsq(rows @ root, gaps)[0]
        search.add(search.climb(start, 0.1, hold, 20).point)


def is_log_concave(family: Family, prior: JointPrior) -> bool:
    """Whether the posterior is so in Olsen's coordinates, and then has one mode and short tails."""
    layout, equations = family.layout, family.olsen.equations
    others = {at.start for p, at in layout if p.role != "location"}
    concave = {equation.log_scale for equation in equations if equation.power == 1}
    truncated = any(response.is_truncated for response in family.responses.values())
    chosen = any(choice.by_user for choice in prior.choices)
    return others <= concave and "scale" not in layout.designs and not chosen and not truncated


def _loose_scales(family: Family, prior: JointPrior, mode: Optimum) -> list[int]:
    """The parameters, mostly scales, that the data leave open enough for a long tail."""
    if is_log_concave(family, prior):
        return []
    root, found = inverse_root(mode.curvature), []
    sd = np.linalg.norm(root, axis=1)
    for predictor, at in family.layout:
        response = family.responses.get(predictor.key)
        truncated = response is not None and response.is_truncated
        # Far beyond its limit, a truncated law looks the same wherever it is centred.
        if truncated and sd[at.start] > 0.03 * predictor.spread:
            found.append(at.start)
        heavy = response is not None and (truncated or "nu" in family.layout.slices)
        if predictor.role == "rho" or (predictor.role == "location" and not heavy):
            continue
        rows = predictor.orthonormal(np.arange(len(family.sample) if predictor.design else 1))
        by_row = np.linalg.norm(rows @ np.linalg.qr(root[at].T, "r").T, axis=1)
        if response is None and by_row.max() > _SURE * len(rows.T) ** 0.5:
            found += (at.start + np.argsort(-sd[at])[:4]).tolist()
        elif response is not None:  # a row that fits itself may as well be an outlier
            unit = np.exp(mode.point[family.layout.slices[response.names.scale_key].start])
            loose = [i for i in np.argsort(-by_row)[:200] if by_row[i] > 0.3 * unit]
            moved = np.abs(rows[loose] @ root[at] @ root[at].T / sd[at]).argmax(axis=1)
            # Under truncation any rare dummy can sink alone, so one must not crowd out the rest.
            distinct = dict.fromkeys((at.start + moved[: None if truncated else 3]).tolist())
            found += list(distinct)[:8]
    return list(dict.fromkeys(found))


def peak_at(family: Family, optimum: Optimum, root: Array | None = None) -> Peak:
    if not np.isfinite(optimum.curvature).all() or not np.isfinite(optimum.value):
        return Peak(optimum.point, np.eye(len(optimum.point)), -np.inf)
    root = inverse_root(optimum.curvature) if root is None else root
    return Peak(optimum.point, root, log_mass(family, optimum, root))
