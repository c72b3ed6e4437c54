"""One prior distribution, named as in PyMC."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import special

from bayestobit.arguments import choose, unknown
from bayestobit.blocks.assembly import Slope
from bayestobit.blocks.block import Block
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.priors.densities import DENSITIES

# The keyword of the width, in some distributions that only NUTS can sample.
_WIDTH_IN_PYMC = {
    "InverseGamma": "beta",
    "Weibull": "beta",
    "Logistic": "s",
    "TruncatedNormal": "sigma",
}


@cache
def _compiled(prior: "Prior") -> Callable[[Array], Array]:
    import pymc as pm
    import pytensor

    x = pytensor.tensor.dvector()
    return pm.compile(
        [x], pm.logp(prior.in_pymc(), x), mode="FAST_COMPILE", on_unused_input="ignore"
    )


class Prior:
    """A PyMC distribution by its name and keywords, on a parameter as `summary()` shows it.

    Normal, StudentT, Cauchy, Laplace, HalfNormal, HalfStudentT, HalfCauchy, Exponential, Gamma,
    LogNormal and Uniform run on the fast sampler. Any other continuous one runs on NUTS.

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
        self.name, self.standardised = name, bool(standardised)
        self.keywords = {key: np.asarray(value).tolist() for key, value in keywords.items()}
        self.density = DENSITIES.get(name)
        if self.density:
            self.arguments = self._checked_arguments()
            self.support = self.density.support(*self.arguments)
        else:
            self.support = self._support_in_pymc()
        if not self.support[0] < self.support[1]:
            raise ValueError(f"The prior {self} is empty: lower must be below upper.")

    @staticmethod
    def named(name: str, keywords: dict[str, Any]) -> "Prior":
        """The prior that has this `name` and these `keywords`, be it of a subclass."""
        subclass: Any
        for subclass in Prior.__subclasses__():
            if subclass.__name__ == name:
                return subclass(**{k: v for k, v in keywords.items() if k != "standardised"})
        return Prior(name, **keywords)

    def block(self, slopes: Sequence[Slope], layout: Layout, follows_sigma: bool) -> Block:
        """The joint prior of all the `slopes` that have this one, if it is hierarchical."""
        raise NotImplementedError

    def _checked_arguments(self) -> tuple[float, ...]:
        density = DENSITIES[self.name]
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
        if absent := [key for key, value in values.items() if value is None]:
            raise ValueError(f"The prior {self} also needs {' and '.join(absent)}.")
        return tuple(float(values[key] or 0) for key in known)

    def _support_in_pymc(self) -> tuple[float, float]:
        import pymc as pm

        classes = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
        names = [
            n for n, c in classes.items() if isinstance(c, type) and issubclass(c, pm.Continuous)
        ]
        if self.name not in names:
            raise unknown("continuous distribution", self.name, names)
        try:
            variable = self.in_pymc()
            typical = pm.distributions.distribution.support_point(variable)
            if variable.ndim or not np.isfinite(
                pm.logp(variable, typical).eval(mode="FAST_COMPILE")
            ):
                raise ValueError("it is not a valid distribution of one number")
        except Exception as error:  # PyMC and PyTensor raise many kinds
            raise ValueError(f"Cannot use the prior {self}: {str(error).splitlines()[0]}") from None
        self._typical = float(typical.eval(mode="FAST_COMPILE"))
        with pm.Model(model=None) as model:
            variable = model.register_rv(variable, "x")
        transform = model.rvs_to_transforms[variable]
        if transform is None:
            return -np.inf, np.inf
        ends = transform.backward(np.array([-1e4, 1e4]), *variable.owner.inputs)
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = np.sort(ends.eval(mode="FAST_COMPILE"))
        return float(low), float(high)

    def in_pymc(self) -> Any:
        import pymc as pm

        return getattr(pm, self.name).dist(**self.keywords)

    def log_pdf(self, x: Value) -> Value:
        if self.density:
            return self.density.log_pdf(x, *self.arguments)
        function, value = _compiled(self), ad.value_of(x)
        if not isinstance(x, ad.Dual):
            return function(np.ravel(value)).reshape(np.shape(value))
        # Derivatives only guide the search for modes, so differences will do.
        room = np.minimum(value - self.support[0], self.support[1] - value)
        step = 1e-3 * np.minimum(room, self._reach)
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
            mass = special.softmax(
                np.nan_to_num(self.log_pdf(grid) + np.log(np.gradient(grid)), nan=-np.inf)
            )
        return np.interp([0.25, 0.5, 0.75], mass.cumsum(), grid)

    @property
    def _reach(self) -> float:
        return 1.0 if self.is_flat else float(np.ptp(self.quartiles))

    @property
    def is_flat(self) -> bool:
        return self.name in ("Flat", "HalfFlat")

    def with_width(self, width: float) -> "Prior":
        """The same family and centre, or for a positive one the same shape, `width` wide."""
        same = partial(Prior, standardised=self.standardised)
        if "sigma" in self.keywords:
            return same(self.name, **self.keywords | {"sigma": width})
        if density := self.density:
            keywords = dict(zip(density.keywords, self.arguments, strict=True))
            return same(self.name, **keywords | density.of_width(width, *self.arguments))
        if self.name not in _WIDTH_IN_PYMC:
            raise ValueError(f"vary= does not know the width of {self}. Give each prior by name.")
        return same(self.name, **self.keywords | {_WIDTH_IN_PYMC[self.name]: width})

    def in_units(self, unit: float) -> "Prior":
        """The prior of `unit` times what this one concerns."""
        if density := self.density:
            keywords, powers = (
                dict(zip(density.keywords, self.arguments, strict=True)),
                density.powers,
            )
            if not powers:
                keywords[density.centre] += np.log(unit)
        elif self.name in _WIDTH_IN_PYMC and _WIDTH_IN_PYMC[self.name] in self.keywords:
            keywords = self.keywords
            powers = dict.fromkeys((_WIDTH_IN_PYMC[self.name], "mu", "lower", "upper"), 1)
        else:
            raise ValueError(f"Cannot rescale {self}. State it in the data's units.")
        return Prior(self.name, **{k: v * unit ** powers.get(k, 0) for k, v in keywords.items()})

    @property
    def spike(self) -> float | None:
        """If it can be a spike on a plain, as heavy tails allow: the place of the spike."""
        if not (density := self.density) or density.is_log_concave:
            return None
        return 0.0 if self.support[0] == 0 else self.keywords.get(density.centre, 0.0)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if self.density:
            return self.density.draw(rng, count, *self.arguments)
        import pymc as pm

        if self.is_flat:
            raise ValueError("A flat prior cannot be drawn from. Use proper priors.")
        return pm.draw(self.in_pymc(), count, random_seed=rng)

    def __repr__(self) -> str:
        shown = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}"
            for k, v in self.keywords.items()
        )
        return (
            f"{self.name}({', '.join(shown)}{', standardised=True' if self.standardised else ''})"
        )

    def __eq__(self, other: object) -> bool:
        fields = attrgetter("name", "keywords", "standardised")
        return isinstance(other, Prior) and fields(self) == fields(other)

    def __hash__(self) -> int:
        return hash(self.name)
