"""The Gaussian approximation of the latent field, given the hyperparameters.

Each row's log-likelihood is replaced by a quadratic in its linear predictor, a *site*, whose slope
and curvature are the row's own, averaged over draws. The approximation only chooses the chains'
coordinates, so it decides their speed and not their distribution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.latent.coordinates import Coordinates, OffsetRows

type State = tuple[Array, Array]  # x and h
type _Sites = dict[str, Array]  # by equation: a term's curvatures, linear coefficients and drifts

_REFLECTED = 0.1  # of a curvature with the wrong sign, as an outlier has under t errors


class _Quadratic(NamedTuple):
    """The sum of an equation's sites. It narrows with sigma, as normal rows do."""

    scale: int | None  # the position of its log sigma in h
    curvature: Array  # in the pattern of the Cholesky factor
    linear: Array
    drift: Array  # of `linear` with log sigma


class FixedPrior(NamedTuple):
    """The log prior of the fixed coefficients b, as linear' b - b' precision b / 2."""

    precision: Array
    linear: Array
    is_exact: bool


class GaussianApproximation:
    """Of the likelihood and the fixed coefficients' prior. The blocks' prior is normal as it is."""

    _matched_at: Array  # the h to which the sites refer

    def __init__(self, family: Family, prior: JointPrior, coordinates: Coordinates):
        self._prior = prior
        self._coordinates = coordinates
        self._latent = coordinates.latent
        self._transposed = {key: x.T.tocsr() for key, x in self._latent.designs.items()}
        self._scales = {
            key: coordinates.keys.index(response.scale.key)
            for key, response in family.responses.items()
            if response.olsen_power and response.scale and not response.scale.design
        }
        self._sites: list[_Sites] = []
        self._quadratics: list[_Quadratic] = []
        self._match_prior(coordinates.start_point)
        self._stack_columns()

    def given(self, h: Array) -> tuple[Array, Array]:
        """Its precision, in the pattern of the Cholesky factor, and its linear coefficients."""
        # Both are sums of fixed columns, each with a multiplier for each chain.
        ones = np.ones(h.shape[1])
        sharpenings = [ones]
        drifts = []
        for quadratic in self._quadratics:
            scale = quadratic.scale
            log_ratio = 0 * ones if scale is None else h[scale] - self._matched_at[scale]
            sharpenings.append(np.exp(-2 * log_ratio))
            drifts.append(log_ratio * sharpenings[-1])
        precision = self._precision_columns @ np.array(sharpenings)
        return precision, self._linear_columns @ np.array(sharpenings + drifts)

    def match(self, states: Sequence[State], share: float = 1.0) -> None:
        """Move the sites by this `share` of the way to their averages over the `states`."""
        coordinates = self._coordinates
        centre = np.mean([h.mean(axis=1) for _, h in states], axis=0)
        sites = [self._mean_sites(term, states, centre) for term in coordinates.terms]
        if self._sites:
            self._damp(sites, centre, share)
        self._sites = sites
        self._matched_at = centre
        self._quadratics = [self._summed(key) for key in self._latent.designs]
        if not self.fixed_prior.is_exact:
            mean_point = coordinates.points(*states[-1]).mean(axis=0)
            self._match_prior(self._prior.feasible(mean_point))
        self._stack_columns()

    def _stack_columns(self) -> None:
        """The prior's part and then each equation's, in the order of the multipliers in `given`."""
        prior_linear = np.zeros((self._latent.size, 1))
        prior_linear[self._coordinates.fixed] = self.fixed_prior.linear
        curvatures = [quadratic.curvature for quadratic in self._quadratics]
        linears = [quadratic.linear for quadratic in self._quadratics]
        drifts = [quadratic.drift for quadratic in self._quadratics]
        self._precision_columns = np.hstack([self._prior_entries, *curvatures])
        self._linear_columns = np.hstack([prior_linear, *linears, *drifts])

    def _match_prior(self, point: Array) -> None:
        fixed = self._latent.fixed
        priors = [choice.prior for choice in self._prior.choices if choice.predictor.design]
        is_normal = all(prior is None or prior.name == "Normal" for prior in priors)
        _, gradient, hessian = self._prior.derivatives(point)
        precision = -hessian[np.ix_(fixed, fixed)]
        if not is_normal:
            values, vectors = np.linalg.eigh(precision)
            precision = vectors * np.abs(values) @ vectors.T
        linear = gradient[fixed] + precision @ point[fixed]
        self.fixed_prior = FixedPrior(precision, linear[:, None], is_exact=is_normal)

        cholesky = self._latent.cholesky
        first = self._coordinates.fixed.start
        rows, columns = np.tril_indices(len(fixed))
        positions = cholesky.position(first + rows, first + columns)
        self._prior_entries = np.zeros((cholesky.entries, 1))
        self._prior_entries[positions, 0] = precision[rows, columns]

    def _mean_sites(self, term: OffsetRows, states: Sequence[State], centre: Array) -> _Sites:
        sites = {key: np.zeros((3, len(term.rows.weights))) for key in term.rows.designs}
        for state in states:
            for key, total in sites.items():
                total += self._sites_at(term, key, state, centre) / len(states)
        return sites

    def _sites_at(self, term: OffsetRows, key: str, state: State, centre: Array) -> Array:
        """Those of one equation, averaged over chains, and scaled to the sigma of `centre`."""
        x, h = state
        scale = self._scales.get(key)
        scale_key = "" if scale is None else self._coordinates.keys[scale]
        base = self._coordinates.predictors(h) | term.offsets
        log_likelihood = self._latent.evaluate(term.rows, base, x, order=2, scale=scale_key)
        index = term.rows.designs[key] @ x
        zeros = np.zeros(index.shape)
        rescaling = 1.0 if scale is None else np.exp(2 * (h[scale] - centre[scale]))
        slope = (log_likelihood.grad.get(key, 0) + zeros) * rescaling
        curvature = (log_likelihood.hess.get((key, key), 0) + zeros) * -rescaling
        drift = zeros
        if scale_key:
            mixed = log_likelihood.hess.get((min(key, scale_key), max(key, scale_key)), 0)
            drift = mixed * rescaling + 2 * slope

        curvature = _finite_mean(curvature)
        curvature = np.maximum(curvature, _REFLECTED * np.abs(curvature))
        linear = _finite_mean(slope) + curvature * _finite_mean(index)
        return np.array([curvature, linear, _finite_mean(drift)])

    def _damp(self, sites: list[_Sites], centre: Array, share: float) -> None:
        """Pull new `sites` back towards the present ones, in place."""
        for new, old in zip(sites, self._sites, strict=True):
            for key, values in new.items():
                scale = self._scales.get(key)
                log_ratio = 0.0 if scale is None else self._matched_at[scale] - centre[scale]
                values += (1 - share) * (old[key] * np.exp(2 * log_ratio) - values)

    def _summed(self, key: str) -> _Quadratic:
        """An equation's sites, as a quadratic in x."""
        design = self._latent.designs[key]
        by_row = np.zeros((3, design.shape[0]))
        for rows, sites in zip(self._latent.rows, self._sites, strict=True):
            if key in sites:
                by_row[:, rows.term.rows] += sites[key] * rows.weights
        weighted = design.copy()
        weighted.data *= np.repeat(by_row[0], np.diff(design.indptr))
        transposed = self._transposed[key]
        curvature = self._latent.cholesky.values_of(transposed @ weighted)[:, None]
        linear, drift = np.hsplit(transposed @ by_row[1:].T, 2)
        return _Quadratic(self._scales.get(key), curvature, linear, drift)


def _finite_mean(values: Array) -> Array:
    """Over chains, with zero for values that overflowed."""
    shares = np.full(values.shape[1], 1 / values.shape[1])
    means = values @ shares
    if np.isfinite(means).all():
        return means
    return np.nan_to_num(values, posinf=0, neginf=0) @ shares
