"""Linear predictors and constants, with the links between them and their parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from bayestobit.blocks.basis import Basis
from bayestobit.formula.design import Design
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value

type Predictors = dict[str, Value]  # on their link scales, shaped (rows or 1, draws)
type Role = Literal[
    "location", "log_scale", "dispersion", "sigma_group", "rho", "correlation", "nu", "persistence"
]


@dataclass(frozen=True)
class Link:
    natural: Callable[[Value], Value]
    inverse: Callable[[Array], Array]
    log_slope: Callable[[Value], Value]  # of `natural`
    domain: tuple[float, float]


IDENTITY = Link(lambda x: x, lambda x: x, lambda x: 0.0, (-np.inf, np.inf))
LOG = Link(ad.exp, np.log, lambda x: x, (0.0, np.inf))
CORRELATION = Link(ad.tanh, np.arctanh, lambda x: ad.log(ad.cosh(x)) * -2.0, (-1.0, 1.0))
# With more than one degree of freedom, expected values exist.
DEGREES = Link(lambda x: ad.exp(x) + 1.0, lambda x: np.log(x - 1), lambda x: x, (1.0, np.inf))
# From the log of the time in which a correlation fades to 1 / e, to that after one unit of time.
_LEAST_CORRELATION = 1e-300
FADING = Link(
    lambda x: ad.exp(-ad.exp(-x)) + _LEAST_CORRELATION,
    lambda x: -np.log(-np.log(x)),
    lambda x: -x - ad.exp(-x),
    (0.0, 1.0),
)
_LINKS = {
    "dispersion": LOG,
    "sigma_group": LOG,
    "rho": CORRELATION,
    "correlation": CORRELATION,
    "nu": DEGREES,
    "persistence": FADING,
}


_LOG_SCALE_EFFECT = 0.25  # a tenth of the default prior's width for a slope of log sigma


def storable(name: str) -> str:
    """Without the symbols that PyMC or netCDF reserve."""
    return name.replace(":", "_").replace("/", "_")


@dataclass(frozen=True, eq=False)
class Predictor:
    """An equation with a design, or a constant, which is a predictor without one."""

    key: str
    role: Role
    names: list[str]
    start: Array
    centre: float = 0.0  # a typical value and the plausible distance from it, for default priors
    spread: float = 1.0
    design: Design | None = None
    basis: Basis | None = None
    unit: float = 1.0  # the spread of what the equation describes, for standardised priors
    prefix: str = ""  # of its names
    scale_key: str = ""  # of the log scale of its errors, if it has one
    outlier_allowance: float = 0.0  # the log of the factor by which outliers inflate the spread
    sigma_power: float = 1.0  # of a dispersion: sigma is in proportion to this power of it
    log_sigma_offset: float = 0.0  # the logarithm of that proportion
    classes: tuple[
        str, ...
    ] = ()  # the keys of `priors=` that cover a constant, the narrowest first
    is_within_spread: bool = False  # whether what it adds is part of `spread`; a probit's is not
    if_zero: str = ""  # what it means if this SD is zero
    # The columns whose coefficients a family also reads on their own, by their keys as predictors
    exposed: Mapping[str, int] = field(default_factory=dict)

    @property
    def link(self) -> Link:
        return _LINKS.get(self.role, IDENTITY)

    @property
    def effect_spread(self) -> float:
        """The plausible size of what a block adds to this equation."""
        return _LOG_SCALE_EFFECT if self.role == "log_scale" else self.spread

    @property
    def variable(self) -> str:
        """Its name in PyMC and ArviZ."""
        return self.prefixed("beta") if self.design else storable(self.names[0])

    @property
    def dimension(self) -> str | None:
        """That of its coefficients there."""
        return self.prefixed("coefficient") if self.design else None

    @property
    def as_sigma_vanishes(self) -> str:
        """What a dispersion does then, in words."""
        course = "falls to zero" if self.sigma_power > 0 else "grows without bound"
        return f"{self.names[0]} {course}"

    def log_sigma(self, value: Value) -> Value:
        """At this value of a dispersion."""
        return value * self.sigma_power + self.log_sigma_offset

    def at_log_sigma(self, log_sigma: Value) -> Value:
        """The value of a dispersion there."""
        return (log_sigma - self.log_sigma_offset) / self.sigma_power

    def sigma_excess(self, value: float) -> float:
        """How far log sigma lies above the outcome's log SD, at this value of a dispersion."""
        return (value - self.centre) * self.sigma_power

    def prefixed(self, name: str) -> str:
        """The name of one of this equation's variables there."""
        return self.prefix.replace(":", "_") + name

    def orthonormal(self, rows: Array) -> Array:
        """Some rows of the design in its basis; for a constant, a column of ones."""
        if self.basis and self.design:
            return self.basis(self.design.matrix, rows)
        return np.ones((len(rows), 1))


class Equation(NamedTuple):
    """An equation, with the log scale of its errors if those are added to it."""

    predictor: Predictor
    scale: Predictor | None = None


def constant(
    key: str,
    role: Role,
    name: str,
    start: float = 0.0,
    *,
    centre: float = 0.0,
    spread: float = 1.0,
    **facts: Any,
) -> Predictor:
    return Predictor(key, role, [name], np.array([start]), centre, spread, **facts)
