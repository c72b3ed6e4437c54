"""Heckman's two-step estimator, for Tobit types II to V.

The first step fits the selection equation alone. The second regresses each regime's outcome on
its terms and on the mean of the selection error given what the first step saw. That mean is the
inverse Mills ratio, or the standardised residual where the selecting amount is observed.
"""

from typing import Any, NamedTuple

import numpy as np

from bayestobit.data.sampling_design import SamplingDesign
from bayestobit.estimation.mle import PointFit
from bayestobit.estimation.uncertainty import Delta
from bayestobit.families.identification import require_identified
from bayestobit.families.regimes import Regime
from bayestobit.families.selection import SelectionFamily
from bayestobit.likelihood.rows import Likelihood
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.newton import inverse_root, maximise

_PERFECT = 20.0  # its tanh is 1 to the last bit
_COLLINEAR = 1e-6  # the SD of the Mills ratio given the outcome's terms


class _Outcome(NamedTuple):
    """One regime's second step. Its parameters are the coefficients, then the Mills coefficient."""

    rows: Array
    estimate: Array
    sigma: float
    columns: Array  # times `half`, which makes them orthonormal
    half: Array
    residuals: Array
    root: Array  # of the covariance given the first step, if the model is right
    follows: Array  # the derivative of the estimate in the first step's parameters
    sampled: Array  # a further part of it, which has mean zero


def _first_step(family: SelectionFamily) -> tuple[Likelihood, Array, Array]:
    """The selection equation's likelihood, its maximum, and the root of its covariance."""
    layout = family.layout
    likelihood = Likelihood(family.equations, family.selector.terms, family.sample.weights)
    fixed = layout.mask(lambda p: p not in family.selector.predictors)
    tolerance = 1e-8 if family.separation.size else 1e-13
    best = maximise(likelihood.derivatives, layout.start, None, layout.bounds, fixed, tolerance)
    if not best.converged:
        raise ValueError(
            "The selection equation's likelihood has no finite maximum. Remove terms from it, or "
            "use fit() with the default priors."
        )
    held = np.hstack([family.separation, np.eye(layout.size)[:, fixed]])
    free = np.linalg.svd(held)[0][:, held.shape[1] :]
    return likelihood, best.point, free @ inverse_root(free.T @ best.curvature @ free)


def _selection_error(
    family: SelectionFamily, point: Array, regime: Regime, rows: Array
) -> tuple[Array, Array, Array]:
    """Its mean in the `rows`, that mean's gradient, and how far its variance is below 1."""
    layout, low, high = family.layout, *family.selector.observed.ends
    design = layout.predictors["selection"].orthonormal(rows)
    p = family.equations.evaluate(point[None], {"selection": design}, order=1)
    p["selection"] += np.broadcast_to(layout.designs["selection"].shift, len(low))[rows, None]
    edge = (low if regime.selected else high)[rows, None]
    index = (p["selection"] - edge) * ad.exp(-p.get("selection_scale", 0.0))
    if regime.selected and family.limits:
        mean, explained = -index, np.ones((len(rows), 1))
    else:
        sign = 1.0 if regime.selected else -1.0
        excess = NORMAL.excess(index * sign)
        mean = excess * sign - index
        explained = sign * mean.value * excess.value
    gradient = np.zeros((len(rows), layout.size))
    for key, slope in mean.grad.items():
        gradient[:, layout.slices[key]] = slope * design if key == "selection" else slope
    return mean.value[:, 0], gradient, explained[:, 0]


def _second_step(family: SelectionFamily, point: Array, regime: Regime) -> _Outcome:
    rows = np.flatnonzero(family.responses[regime.names.key].observed.seen)
    weights, predictor = family.sample.weights[rows], family.layout.predictors[regime.names.key]
    mills, gradient, explained = _selection_error(family, point, regime, rows)
    columns = np.column_stack([predictor.orthonormal(rows), mills])
    weighted, count = columns.T * weights, weights.sum()
    if count <= len(weighted):
        raise ValueError(
            f"Too few rows for the two-step method: {count:,.0f} for {len(weighted)} coefficients, "
            "with the inverse Mills ratio's. Remove terms, or use fit() with the default priors."
        )
    half = inverse_root(weighted @ columns)
    bread = half @ half.T
    if bread[-1, -1] * count > _COLLINEAR**-2:
        raise ValueError(
            "The inverse Mills ratio is collinear with the outcome's terms, or zero in every row. "
            "The selection equation needs a variable that the outcome equation lacks, and must "
            "not predict selection perfectly."
        )
    y = (family.observed.value - family.layout.designs[regime.names.key].shift)[rows]
    estimate = np.append(predictor.start, 0.0)
    estimate += bread @ (weighted @ (y - columns @ estimate))
    residual, slope = y - columns @ estimate, estimate[-1]
    sigma = np.sqrt(weights @ (residual**2 + slope**2 * explained) / count)
    variance = np.maximum(max(sigma, abs(slope)) ** 2 - slope**2 * explained, 0)
    own = np.linalg.qr(columns * np.sqrt(weights * variance)[:, None], "r").T
    follows = -slope * weighted @ gradient
    sampled = np.outer(bread[-1], weights * residual @ gradient)
    linear = (columns @ half, half, residual)
    return _Outcome(rows, estimate, sigma, *linear, bread @ own, bread @ follows, sampled)


def _place(
    family: SelectionFamily, regime: Regime, step: _Outcome, point: Array, notes: list[str]
) -> Array:
    """Write a regime's estimates into `point`. Returns how the point moves with them."""
    layout, slope = family.layout, step.estimate[-1]
    location, scale, link = (
        layout.slices[key] for key in (regime.names.key, regime.names.scale_key, regime.rho)
    )
    rho, sigma = slope / step.sigma, max(step.sigma, abs(slope))
    if abs(rho) >= 1:
        message = (
            f"The two-step estimate of {regime.rho} is {rho:.4g}, beyond its boundary. It is set "
            f"to {np.sign(rho):g}, and sigma{regime.suffix} to the size of the inverse Mills "
            "coefficient. Look for a stronger exclusion restriction, or use fit()."
        )
        notify(notes, IdentificationWarning, message)
    point[location], point[scale] = step.estimate[:-1], np.log(sigma)
    point[link] = np.arctanh(rho) if abs(rho) < 1 else np.sign(rho) * _PERFECT
    moves = np.zeros((layout.size, len(step.estimate)))
    moves[location, :-1] = np.eye(len(step.estimate) - 1)
    # Expected values read only rho times sigma. The factor that is nearer linear has its error.
    if abs(rho) > 0.5:
        moves[scale, -1] = 1 / slope
    else:
        moves[link, -1] = 1 / (sigma * (1 - rho**2))
    return moves


class TwoSteps:
    """Both steps, as estimating equations.

    Attributes:
        root: Directions of the `point`, in which each step's own curvature is the identity.
    """

    def __init__(self, family: Any, notes: list[str]):
        self._likelihood, self._first_point, self._first_root = _first_step(family)
        self.point = self._first_point.copy()
        self._steps = [_second_step(family, self.point, regime) for regime in family.regimes]
        self._moves = [
            _place(family, regime, step, self.point, notes)
            for regime, step in zip(family.regimes, self._steps, strict=True)
        ]
        self.root = np.hstack([self._first_root, *(m @ step.half for step, m in self._pairs)])

    @property
    def _pairs(self) -> list[tuple[_Outcome, Array]]:
        return list(zip(self._steps, self._moves, strict=True))

    def covariance_root(self) -> Array:
        """If the model is right (Heckman, 1979)."""
        first = self._first_root
        carried = first + sum(moves @ step.follows @ first for step, moves in self._pairs)
        return np.hstack([carried, *(moves @ step.root for step, moves in self._pairs)])

    def influences(self, shift: Array) -> Array:
        """Each row's on the estimate, at a `shift` from it. Both are in terms of `root`."""
        first, widths = self._first_root, [len(step.half) for step in self._steps]
        own, *others = np.split(shift, np.cumsum([first.shape[1], *widths[:-1]]))
        parts = [self._likelihood.scores(self._first_point + first @ own) @ first]
        for step, moved in zip(self._steps, others, strict=True):
            follows = np.linalg.solve(step.half, step.follows + step.sampled) @ first
            parts.append(parts[0] @ follows.T)
            parts[-1][step.rows] += step.columns * (step.residuals - step.columns @ moved)[:, None]
        return np.hstack(parts)


def fit_in_two_steps(family: SelectionFamily, cov: str, cluster: str | None) -> PointFit:
    require_identified(family, "the two-step method")
    layout, notes = family.layout, list[str]()
    design = SamplingDesign(family.sample, cov, cluster, notes)
    steps = TwoSteps(family, notes)
    root, errors = steps.covariance_root(), "corrected for the first step"
    if design.cov != "observed":
        influences = steps.influences(np.zeros(steps.root.shape[1])) @ steps.root.T
        root = design.sandwich_root(influences, family.sample.weights)
        errors = f"{design}, over both steps"
    no_error = family.unbounded.copy()
    for regime in family.regimes:
        no_error[layout.slices[regime.names.scale_key]] = no_error[layout.slices[regime.rho]] = True
    unbounded = layout.to_theta @ family.separation * np.abs(steps.root).max(initial=1.0)
    uncertainty = Delta(
        layout.theta(steps.point), layout.to_theta @ root, unbounded, design.degrees()
    )
    facts = (design.cov, "two-step regression", errors, no_error, notes, cluster)
    return PointFit(uncertainty, np.nan, "two-step", *facts)
