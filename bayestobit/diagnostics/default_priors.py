"""Whether a prior that nobody chose shapes the posterior."""

import numpy as np

from bayestobit.arguments import first_few
from bayestobit.diagnostics.interval_ends import NOTABLE, end_shifts
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.joint import JointPrior


@np.errstate(all="ignore")
def note_on_defaults(prior: JointPrior, theta: Array, natural: Array) -> str | None:
    """It names the parameters that wider defaults would move. Arrays are draws x parameters."""
    if not prior.is_default.any():
        return None
    shifts = end_shifts(natural.T, prior.against_flat(theta) @ prior.is_default)
    shaped = [prior.layout.names[i] for i in np.argsort(-shifts) if shifts[i] >= NOTABLE]
    if not shaped:
        return None
    whose = "its interval" if len(shaped) == 1 else "their intervals"
    return (
        f"A default prior shapes {first_few(shaped)}: the data say too little, and a wider prior "
        f"would move {whose}. Choose one that you can defend, and see prior_sensitivity() of the "
        "estimates that you report."
    )
