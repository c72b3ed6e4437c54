"""Open a saved result. The model is rebuilt from its arguments and data; no code comes with it."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayestobit.arguments import choose
from bayestobit.data.table import Table
from bayestobit.estimation.mle import PointFit
from bayestobit.estimation.settings import FitSettings
from bayestobit.estimation.uncertainty import Delta
from bayestobit.models.model import Model
from bayestobit.notices import BayesTobitWarning
from bayestobit.priors.choices import Defaults, default_priors
from bayestobit.results import saving
from bayestobit.results.point import MaximumLikelihood
from bayestobit.results.posterior import Posterior
from bayestobit.sampling.run import Method, Run


def _classes(base: type[Model]) -> Iterator[type[Model]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _classes(kind)


def load(path: str | os.PathLike[str]) -> Posterior | MaximumLikelihood:
    """Open a result that `save()` wrote. Loading never runs code from the file.

    Examples:
        >>> fit.save("sport.nc")
        >>> bt.load("sport.nc").nobs
        500
    """
    data, (description, arrays, idata, _) = saving.read(path)
    classes: dict[str, Any] = {kind.__name__: kind for kind in _classes(Model)}
    kind = classes[choose("model", description["model"], classes)]
    # The warnings were given when the model was fitted, and stay in `notes`.
    with warnings.catch_warnings(action="ignore", category=BayesTobitWarning):
        model = kind(data=Table(data, description["read_as"]), **description["arguments"])
    stored = description["default_priors"]
    defaults = Defaults(*stored) if stored else default_priors(model.family.layout, robust=False)
    model._set_priors(model.arguments["priors"], defaults)
    model.family.sample.notes[:] = description["data_notes"]
    facts, notes = description["facts"], description["notes"]
    if "posterior" in idata.children:
        settings = FitSettings(
            facts.pop("cov", "observed"), facts.pop("cluster", None), facts.pop("is_exact", False)
        )
        return Posterior(model, Run.of_tree(model.family, idata, Method(**facts)), settings, notes)
    uncertainty = Delta(
        arrays["estimate"], arrays["root"], arrays["unbounded"], float(arrays.get("df", np.inf))
    )
    fit = PointFit(uncertainty, **facts, no_error=arrays["no_error"], notes=notes)
    return model.point_result(model, fit)
