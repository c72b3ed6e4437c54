"""What PyMC tells of a distribution that only it knows. Each function loads it when called."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayestobit.arguments import unknown
from bayestobit.numerics.autodiff import Array

_MODE = "FAST_COMPILE"  # these graphs are too small to repay a compiler


def require_continuous(name: str) -> None:
    import pymc as pm

    names = []
    for exported in pm.distributions.__all__:
        member = getattr(pm.distributions, exported)
        if isinstance(member, type) and issubclass(member, pm.Continuous):
            names.append(exported)
    if name not in names:
        raise unknown("continuous distribution", name, names)


def typical_value(variable: Any) -> float:
    """One at which the density is positive."""
    import pymc as pm

    typical = pm.distributions.distribution.support_point(variable)
    if variable.ndim or not np.isfinite(pm.logp(variable, typical).eval(mode=_MODE)):
        raise ValueError("it is not a valid distribution of one number")
    return float(typical.eval(mode=_MODE))


def support_of(variable: Any) -> tuple[float, float]:
    """Where the variable's default transform takes the two ends of the real line."""
    import pymc as pm

    with pm.Model(model=None) as model:
        variable = model.register_rv(variable, "x")
    transform = model.rvs_to_transforms[variable]
    if transform is None:
        return -np.inf, np.inf
    ends = transform.backward(np.array([-1e4, 1e4]), *variable.owner.inputs)
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = np.sort(ends.eval(mode=_MODE))
    return float(low), float(high)


def compiled_log_pdf(variable: Any) -> Callable[[Array], Array]:
    """For a vector of values."""
    import pymc as pm
    import pytensor

    x = pytensor.tensor.dvector()
    return pm.compile([x], pm.logp(variable, x), mode=_MODE, on_unused_input="ignore")
