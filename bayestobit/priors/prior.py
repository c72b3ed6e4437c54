"""One prior distribution, named as in PyMC."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from bayestobit.arguments import choose
from bayestobit.blocks.assembly import Slope
from bayestobit.blocks.block import Block
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.priors.densities import DENSITIES, Density
from bayestobit.priors.pymc_laws import (
    compiled_log_pdf,
    require_continuous,
    support_of,
    typical_value,
)

# The keyword of the width, in some distributions that only NUTS can sample.
_WIDTH_IN_PYMC = {
    "InverseGamma": "beta",
    "Weibull": "beta",
    "Logistic": "s",
    "TruncatedNormal": "sigma",
}


@cache
def _compiled(prior: "Prior") -> Callable[[Array], Array]:
    return compiled_log_pdf(prior.in_pymc())


class Prior:
    """A PyMC distribution by its name and keywords, on a parameter as `summary()` shows it.

    Normal, StudentT, Cauchy, Laplace, HalfNormal, HalfStudentT, HalfCauchy, Exponential, Gamma,
    LogNormal, Beta and Uniform run on the fast sampler. Any other continuous one runs on NUTS.

    With `standardised=True`, it is a slope's prior per SD of its column, in units of the latent
    outcome's spread.

    Examples:
        >>> Prior("Normal", mu=0, sigma=50)
        Normal(mu=0, sigma=50)
    """

    is_hierarchical = False  # whether the parameters that have it share hyperparameters
    unit: float  # of a hierarchical one: what turns a standardised slope into the formula's

    def __init__(self, name: str, /, *, standardised: Any = False, **keywords: Any):
        if not isinstance(name, str):
            raise ValueError('Give the distribution by its name, as in Prior("Normal", sigma=1).')
        self.name = name
        self.standardised = bool(standardised)
        self.keywords = {key: np.asarray(value).tolist() for key, value in keywords.items()}
        if self.density:
            self.arguments = self._checked_arguments(self.density)
            self.support = self.density.support(*self.arguments)
        else:
            self._typical = self._checked_typical_value()
            self.support = support_of(self.in_pymc())
        if not self.support[0] < self.support[1]:
            raise ValueError(f"The prior {self} is empty: lower must be below upper.")

    @property
    def density(self) -> Density | None:
        """None if only PyMC knows it."""
        return DENSITIES.get(self.name)

    @staticmethod
    def named(name: str, keywords: dict[str, Any]) -> "Prior":
        """The prior that has this `name` and these `keywords`, be it of a subclass."""
        subclass: Any
        for subclass in Prior.__subclasses__():
            if subclass.__name__ == name:
                taken = {key: value for key, value in keywords.items() if key != "standardised"}
                return subclass(**taken)
        return Prior(name, **keywords)

    def block(self, slopes: Sequence[Slope], layout: Layout, follows_sigma: bool) -> Block:
        """The joint prior of all the `slopes` that have this one, if it is hierarchical."""
        raise NotImplementedError

    def _checked_arguments(self, density: Density) -> tuple[float, ...]:
        """The values of the density's keywords, in their order."""
        for key, value in self.keywords.items():
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"In the prior {self}, {key} must be one finite number.")
            if value <= 0 and key not in (density.centre, "lower", "upper"):
                raise ValueError(f"In the prior {self}, {key} must be positive.")
        known = density.keywords
        given = density.respelt(self.keywords)
        for key in given:
            choose(f"keyword of {self.name}", key, known)
        values = known | given
        absent = [key for key, value in values.items() if value is None]
        if absent:
            raise ValueError(f"The prior {self} also needs {' and '.join(absent)}.")
        return tuple(float(values[key] or 0) for key in known)

    def _checked_typical_value(self) -> float:
        require_continuous(self.name)
        try:
            return typical_value(self.in_pymc())
        except Exception as error:  # PyMC and PyTensor raise many kinds
            raise ValueError(f"Cannot use the prior {self}: {str(error).splitlines()[0]}") from None

    def in_pymc(self) -> Any:
        import pymc as pm

        return getattr(pm, self.name).dist(**self.keywords)

    def log_pdf(self, x: Value) -> Value:
        if self.density:
            return self.density.log_pdf(x, *self.arguments)
        function = _compiled(self)
        value = ad.value_of(x)
        if not isinstance(x, ad.Dual):
            return function(np.ravel(value)).reshape(np.shape(value))
        # Derivatives only guide the search for modes, so differences will do.
        room = np.minimum(value - self.support[0], self.support[1] - value)
        step = 1e-3 * np.minimum(room, self._interquartile_range)
        below, here, above = (function(value + k * step) for k in (-1, 0, 1))
        slope = (above - below) / (2 * step)
        return ad.chain(x, here, slope, lambda: (above + below - 2 * here) / step**2)

    @cached_property
    def quartiles(self) -> Array:
        """Roughly. PyMC cannot draw from all its laws, so theirs come from a widening grid."""
        if self.density:
            return np.quantile(self.draw(np.random.default_rng(0), 400), [0.25, 0.5, 0.75])
        offsets = np.geomspace(1e-13, 1e13, 1500)
        grid = self._typical + np.concatenate([-offsets[::-1], offsets])
        grid = grid[(grid > self.support[0]) & (grid < self.support[1])]
        with np.errstate(all="ignore"):
            log_masses = self.log_pdf(grid) + np.log(np.gradient(grid))
            mass = special.softmax(np.nan_to_num(log_masses, nan=-np.inf))
        return np.interp([0.25, 0.5, 0.75], mass.cumsum(), grid)

    @property
    def _interquartile_range(self) -> float:
        return 1.0 if self.is_flat else float(np.ptp(self.quartiles))

    @property
    def is_flat(self) -> bool:
        return self.name in ("Flat", "HalfFlat")

    def with_width(self, width: float) -> "Prior":
        """The same family and centre, or for a positive one the same shape, `width` wide."""
        if "sigma" in self.keywords:
            keywords = self.keywords | {"sigma": width}
        elif self.density:
            keywords = self._all_keywords() | self.density.of_width(width, *self.arguments)
        elif self.name in _WIDTH_IN_PYMC:
            keywords = self.keywords | {_WIDTH_IN_PYMC[self.name]: width}
        else:
            raise ValueError(f"vary= does not know the width of {self}. Give each prior by name.")
        return Prior(self.name, standardised=self.standardised, **keywords)

    def _all_keywords(self) -> dict[str, float]:
        """Those of its density, with the defaults filled in."""
        assert self.density
        return dict(zip(self.density.keywords, self.arguments, strict=True))

    def in_units(self, unit: float) -> "Prior":
        """The prior of `unit` times what this one concerns."""
        if self.density:
            keywords = self._all_keywords()
            powers = self.density.powers
            if not powers:
                keywords[self.density.centre] += np.log(unit)
        elif self.name in _WIDTH_IN_PYMC and _WIDTH_IN_PYMC[self.name] in self.keywords:
            keywords = self.keywords
            powers = dict.fromkeys((_WIDTH_IN_PYMC[self.name], "mu", "lower", "upper"), 1)
        else:
            raise ValueError(f"Cannot rescale {self}. State it in the data's units.")
        rescaled = {key: value * unit ** powers.get(key, 0) for key, value in keywords.items()}
        return Prior(self.name, **rescaled)

    @property
    def spike(self) -> float | None:
        """The place of its peak if its tails are heavy, so that a posterior may have two modes."""
        if not self.density or self.density.is_log_concave:
            return None
        return 0.0 if self.support[0] == 0 else self.keywords.get(self.density.centre, 0.0)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if self.density:
            return self.density.draw(rng, count, *self.arguments)
        import pymc as pm

        if self.is_flat:
            raise ValueError("A flat prior cannot be drawn from. Use proper priors.")
        return pm.draw(self.in_pymc(), count, random_seed=rng)

    def __repr__(self) -> str:
        shown = [
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value!r}"
            for key, value in self.keywords.items()
        ]
        flag = ", standardised=True" if self.standardised else ""
        return f"{self.name}({', '.join(shown)}{flag})"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Prior)
            and self.name == other.name
            and self.keywords == other.keywords
            and self.standardised == other.standardised
        )

    def __hash__(self) -> int:
        return hash(self.name)
