"""Draws that were made elsewhere: whose they are, and what their model added."""

from __future__ import annotations

import numpy as np

from bayestobit.families.family import Family
from bayestobit.lazy import xr
from bayestobit.numerics.autodiff import Array
from bayestobit.pymc.idata import FINGERPRINT, SAMPLE, fingerprint
from bayestobit.sampling.choose import sample
from bayestobit.sampling.convergence import diagnose
from bayestobit.sampling.run import Request, Run
from bayestobit.sampling.target import Target

_ELSEWHERE = "Sample this model's to_pymc(), and add terms to its location with adjust=."
_ROUNDING = 1e-7  # a relative change of a location that is no added term
_COMPARED_SHARES = np.array([0.1, 0.5, 0.9])  # of the mass below the quantiles that are compared
_REFERENCE_THINNING = 3  # about so many of the fast sampler's draws make an effective one
_MOST_SCORE = 5  # in Monte Carlo errors; high, since every parameter is tested


def _recorded(idata: xr.DataTree, group: str, name: str) -> Array | None:
    if group in idata.children and name in idata[group]:
        return np.asarray(idata[group][name])
    return None


def _are_equal(recorded: Array, expected: Array) -> bool:
    if recorded.shape != expected.shape:
        return False
    return np.allclose(recorded, expected, rtol=1e-9, atol=0, equal_nan=True)


def _has_same_designs(family: Family, idata: xr.DataTree) -> bool:
    """pm.set_data() can change these, and leave the fingerprint as it was."""
    for predictor, _ in family.layout:
        design = _recorded(idata, "constant_data", predictor.prefixed("design"))
        if design is None or not predictor.design:
            continue
        if not _are_equal(design, predictor.design.matrix):
            return False
    return True


def is_from_own_model(family: Family, idata: xr.DataTree) -> bool:
    """Whether the draws say that they are of `to_pymc()`. Those of other data are an error."""
    mark = _recorded(idata, "constant_data", FINGERPRINT)
    if mark is None:
        y = _recorded(idata, "observed_data", "y")
        outcome = family.observed.value
        # A `y` of another length may only hold some of the rows.
        may_be_same = y is None or y.shape != outcome.shape or _are_equal(y, outcome)
    else:
        is_same_sample = _are_equal(mark[1:], fingerprint(family)[1:])
        may_be_same = is_same_sample and _has_same_designs(family, idata)
    if not may_be_same:
        raise ValueError(f"These draws were made on other data, weights or limits. {_ELSEWHERE}")
    return mark is not None


def row_terms(family: Family, idata: xr.DataTree, theta: Array) -> dict[str, Array]:
    """What the draws' model added to each location (draws x rows), if anything."""
    mark = _recorded(idata, "constant_data", FINGERPRINT)
    if mark is None:
        return {}
    is_adjusted = bool(mark[0])
    posterior = idata["posterior"]
    terms = {}
    for key in family.locations:
        name = family.layout.predictors[key].prefixed("mu")
        if name not in posterior:
            if is_adjusted:
                raise ValueError(f"The model was adjusted, so the posterior must keep {name!r}.")
            continue
        sampled = posterior[name].transpose(*SAMPLE, ...).values.reshape(-1, len(family.sample))
        plain = _location(family, key, theta)
        added = sampled - plain
        if np.abs(added).max() > _ROUNDING * np.abs(plain).max():
            terms[key] = added
    return terms


def _location(family: Family, key: str, theta: Array) -> Array:
    """What the formula alone gives it (draws x rows)."""
    equations = family.equations
    matrices = {
        name: matrix
        for name, matrix in equations.matrices.items()
        if equations.added.get(name, name) == key
    }
    return equations.evaluate(theta, matrices)[key].T


def differs_from_posterior(family: Family, natural: Array, reference: Array) -> str | None:
    """A parameter whose draws are not like the `reference` ones of the model's posterior."""
    diagnosis = diagnose(np.moveaxis(natural, 2, 0))
    sizes = np.nan_to_num(np.minimum(diagnosis.centre, diagnosis.tails), nan=1)
    reference_size = reference[..., 0].size / _REFERENCE_THINNING
    cuts = np.quantile(reference, _COMPARED_SHARES, axis=(0, 1))
    below = (natural[:, :, None] < cuts).mean(axis=(0, 1))
    shares = _COMPARED_SHARES[:, None]
    errors = np.sqrt(shares * (1 - shares) * (1 / sizes + 1 / reference_size))
    scores = (np.abs(below - shares) / errors).max(axis=0)
    return family.layout.names[scores.argmax()] if scores.max() > _MOST_SCORE else None


def is_extended(target: Target, run: Run) -> bool:
    """Whether their model had further terms, priors or data. Another model's are an error."""
    family = target.family
    idata = run.tree
    assert idata is not None
    is_marked = is_from_own_model(family, idata)
    observed = idata["observed_data"].data_vars if "observed_data" in idata.children else ()
    if row_terms(family, idata, run.theta(family)) or (is_marked and len(observed) > 1):
        return True
    reference = sample(target, Request(chains=4, draws=1000, rng=np.random.default_rng(0)), "fast")
    if reference is None:
        return False
    name = differs_from_posterior(family, run.natural, reference.natural)
    if name and not is_marked:
        raise ValueError(
            f"These draws are not of this model's posterior: those of {name} differ. They come "
            "from other data, or from another model, whose effects would be wrong here. "
            f"{_ELSEWHERE}"
        )
    return name is not None
