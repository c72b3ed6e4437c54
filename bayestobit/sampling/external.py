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


def _recorded(idata: xr.DataTree, group: str, name: str) -> Array | None:
    return (
        np.asarray(idata[group][name]) if group in idata.children and name in idata[group] else None
    )


def is_from_own_model(family: Family, idata: xr.DataTree) -> bool:
    """Whether the draws say that they are of `to_pymc()`. Those of other data are an error."""
    mark, y = _recorded(idata, "constant_data", FINGERPRINT), _recorded(idata, "observed_data", "y")
    theirs, ours = (
        (y, family.observed.value) if mark is None else (mark[1:], fingerprint(family)[1:])
    )
    differs = theirs is not None and not (
        theirs.shape == ours.shape and np.allclose(theirs, ours, 1e-9, 0, equal_nan=True)
    )
    if mark is not None:  # pm.set_data() can change these alone
        for predictor, _ in family.layout:
            design = _recorded(idata, "constant_data", predictor.prefixed("design"))
            if design is not None and predictor.design:
                differs |= design.shape != predictor.design.matrix.shape or not np.allclose(
                    design, predictor.design.matrix, 1e-9, 0
                )
    # Without the mark, a `y` of another length may only hold some of the rows.
    if differs and (mark is not None or (y is not None and y.shape == ours.shape)):
        raise ValueError(f"These draws were made on other data, weights or limits. {_ELSEWHERE}")
    return mark is not None


def row_terms(family: Family, idata: xr.DataTree, theta: Array) -> dict[str, Array]:
    """What the draws' model added to each location (draws x rows), if anything."""
    equations, found = family.equations, {}
    for key in family.locations:
        name = family.layout.predictors[key].prefixed("mu")
        mark = _recorded(idata, "constant_data", FINGERPRINT)
        if mark is None or name not in idata["posterior"]:
            if mark is not None and mark[0]:
                raise ValueError(f"The model was adjusted, so the posterior must keep {name!r}.")
            continue
        mu = idata["posterior"][name].transpose(*SAMPLE, ...).values.reshape(-1, len(family.sample))
        own = equations.evaluate(
            theta, {k: m for k, m in equations.matrices.items() if equations.added.get(k, k) == key}
        )[key].T
        if np.abs(mu - own).max() > 1e-7 * np.abs(own).max():
            found[key] = mu - own
    return found


def differs_from_posterior(family: Family, natural: Array, own: Array) -> str | None:
    """A parameter whose draws are not like those of the model's `own` posterior."""
    diagnosis = diagnose(np.moveaxis(natural, 2, 0))
    sizes = np.nan_to_num(np.minimum(diagnosis.centre, diagnosis.tails), nan=1)
    shares = np.array([0.1, 0.5, 0.9])[:, None]
    cuts = np.quantile(own, shares[:, 0], axis=(0, 1))
    below = (natural[:, :, None] < cuts).mean(axis=(0, 1))
    noise = np.sqrt(shares * (1 - shares) * (1 / sizes + 3 / own[..., 0].size))
    scores = (np.abs(below - shares) / noise).max(axis=0)
    return family.layout.names[scores.argmax()] if scores.max() > 5 else None


def is_extended(target: Target, run: Run) -> bool:
    """Whether their model had further terms, priors or data. Another model's are an error."""
    family, idata = target.family, run.tree
    assert idata is not None
    is_own = is_from_own_model(family, idata)
    observed = idata["observed_data"].data_vars if "observed_data" in idata.children else ()
    if row_terms(family, idata, run.theta(family)) or (is_own and len(observed) > 1):
        return True
    reference = sample(target, Request(4, 1000, np.random.default_rng(0)), "fast")
    name = reference and differs_from_posterior(family, run.natural, reference.natural)
    if name and not is_own:
        raise ValueError(
            f"These draws are not of this model's posterior: those of {name} differ. They come "
            f"from other data, or from another model, whose effects would be wrong here. "
            f"{_ELSEWHERE}"
        )
    return bool(name)
