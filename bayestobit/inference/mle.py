"""Maximum likelihood, with observed, robust and cluster covariance."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from bayestobit.data.columns import choose
from bayestobit.families.base import Family
from bayestobit.families.censored import Uncensored
from bayestobit.families.panel import Panel
from bayestobit.inference.search import Landscape, explore
from bayestobit.inference.uncertainty import Delta
from bayestobit.maths.jets import Array
from bayestobit.maths.newton import inverse_root
from bayestobit.notices import ConvergenceWarning, IdentificationWarning, notify

RHO_BOUNDARY = 0.999


@dataclass(frozen=True)
class PointFit:
    """A frequentist estimate."""

    uncertainty: Delta
    loglik: float  # NaN if the estimator maximises no likelihood
    method: str  # in words, as are the standard errors
    errors: str
    no_error: Array  # the parameters that have no standard error
    notes: list[str] = field(default_factory=list)


def maximum(family: Family, fixed: Array | None = None, start: Array | None = None) -> Landscape:
    """The likelihood's highest mode. Parameters that are `fixed` stay at `start`."""
    family.require_identified("maximum likelihood")
    # Under separation the climb never ends, and its curvature soon drowns in rounding.
    tolerance = 1e-8 if family.separation.size else 1e-13
    start = family.layout.start if start is None else start
    landscape = explore(family, start, None, fixed, tolerance)
    best = landscape.modes[0]
    collapsed = [
        p.names[0]
        for p, at in family.layout
        if p.role == "sigma" and best.point[at] < p.centre - 30
    ]
    if not best.converged or collapsed:
        moved = np.argmax(np.abs(best.point - start))
        raise ValueError(
            "The likelihood has no finite maximum: "
            + (
                f"{collapsed[0]} falls to zero"
                if collapsed
                else f"{family.layout.names[moved]} keeps drifting"
            )
            + ". The uncensored rows are too few for these terms, or fit exactly. "
            "Remove terms, or use fit() with the default priors."
        )
    return landscape


def at_boundary(family: Family, point: Array, notes: list[str]) -> Array:
    """The constants that have run to the edge of their range, with a warning for each."""
    mask = np.zeros(len(point), dtype=bool)
    for predictor, at in family.layout:
        value = predictor.link.natural(point[at])[0]
        reason = {
            "rho": abs(value) > RHO_BOUNDARY and "the equations' errors look perfectly correlated",
            "sigma_group": point[at][0] < predictor.start[0] - 6 and "the groups do not differ",
            "nu": (value > 500 and "the errors look normal")
            or (value < 1.01 and "the tails are too heavy for expected values to exist"),
        }.get(predictor.role)
        if reason:
            mask[at] = True
            message = (
                f"{predictor.names[0]} is at its boundary ({value:.4g}): {reason}. "
                "It has no standard error or Wald interval; fit() gives its posterior."
            )
            notify(notes, IdentificationWarning, message)
    return mask


def check_covariance(cov: str, cluster: str | None) -> str:
    """The kind of covariance asked for; naming a cluster is enough to ask for that one."""
    choose("cov", cov, ("observed", "robust", "cluster"))
    if cov == "cluster" and cluster is None:
        raise ValueError('cov="cluster" needs the column that names the clusters: cluster="id".')
    if cov == "robust" and cluster is not None:
        raise ValueError('cluster= goes with cov="cluster", not with cov="robust".')
    return "cluster" if cluster is not None else cov


def sandwich_root(
    family: Family, scores: Array, weights: Array, cluster: str | None
) -> tuple[Array, str]:
    """A root of the scores' covariance, and its name. With clusters it carries G / (G - 1)."""
    if cluster is None:
        meat, name = scores.T * weights @ scores, "robust"
    else:
        codes = family.sample.labels(cluster).cat.codes.to_numpy()
        if isinstance(family, Panel):
            of_group = np.zeros(len(family.levels), dtype=int)
            of_group[family.codes] = codes
            if (of_group[family.codes] != codes).any():
                raise ValueError(
                    f"Each {family.group!r} must lie within one {cluster!r} to cluster on it."
                )
            codes = of_group
        sums = sparse.csr_array((weights, (codes, np.arange(len(codes))))) @ scores
        if len(sums) < 2:
            raise ValueError(f"cluster={cluster!r} has one level; it needs many.")
        meat = sums.T @ sums * len(sums) / (len(sums) - 1)
        name = f"clustered by {cluster} ({len(sums):,} clusters)"
    size = np.sqrt(np.maximum(np.diag(meat), 1e-300))
    values, vectors = np.linalg.eigh(meat / size / size[:, None])
    return size[:, None] * vectors * np.sqrt(np.maximum(values, 0)), name


def fit_by_likelihood(family: Family, cov: str, cluster: str | None) -> PointFit:
    cov = check_covariance(cov, cluster)
    likelihood, (best, *_), _ = maximum(family)
    layout, notes = family.layout, list[str]()
    if not likelihood.accurate:
        notify(
            notes, ConvergenceWarning, "The quadrature is accurate to less than 1e-4 in some group."
        )
    boundary = at_boundary(family, best.point, notes)
    held = np.hstack([family.separation, np.eye(layout.size)[:, boundary]])
    free = np.linalg.svd(held)[0][:, held.shape[1] :] if held.size else np.eye(layout.size)
    root = free @ inverse_root(free.T @ best.curvature @ free)
    errors = "observed information"
    if cov != "observed":
        scores = likelihood.scores(best.point) @ root
        middle, errors = sandwich_root(family, scores, likelihood.weights, cluster)
        root = root @ middle
    if isinstance(family, Uncensored):  # least squares has its own small-sample conventions
        rows, width = family.sample.weights.sum(), layout.size - 1
        root[:width] *= np.sqrt((rows - (cov == "cluster")) / (rows - width))
        errors = "classical" if cov == "observed" else errors
    # Steps along separated directions are as long as the largest standard error.
    unbounded = layout.to_theta @ family.separation * np.abs(root).max(initial=1.0)
    uncertainty = Delta(layout.theta(best.point), layout.to_theta @ root, unbounded)
    return PointFit(
        uncertainty, best.value, "maximum likelihood", errors, boundary | family.unbounded, notes
    )
