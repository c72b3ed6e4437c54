"""One prior distribution, named as in PyMC."""

from numbers import Real
from typing import Any

import numpy as np

from bayestobit.data.columns import choose, unknown
from bayestobit.maths.jets import Array, Value
from bayestobit.priors.densities import DENSITIES, SIGNED, standard_keywords


class Prior:
    """A PyMC distribution by its name and keywords, on a parameter as `summary()` shows it.

    Normal, StudentT, Cauchy, Laplace, HalfNormal, HalfStudentT, HalfCauchy, Exponential, Gamma,
    LogNormal and Uniform run on the fast sampler. Any other continuous one runs on NUTS.

    Examples:
        >>> Prior("Normal", mu=0, sigma=50)
        Normal(mu=0, sigma=50)
    """

    def __init__(self, name: str, /, **keywords: Any):
        if not isinstance(name, str):
            raise ValueError('Give the distribution by its name, as in Prior("Normal", sigma=1).')
        self.name = name
        self.keywords = {key: np.asarray(value).tolist() for key, value in keywords.items()}
        self.is_fast = name in DENSITIES
        if self.is_fast:
            self.arguments = self._checked_arguments()
            self.support = DENSITIES[name].support(*self.arguments)
        else:
            self.support = self._support_in_pymc()
        if not self.support[0] < self.support[1]:
            raise ValueError(f"The prior {self} is empty: lower must be below upper.")

    def _checked_arguments(self) -> tuple[float, ...]:
        signed = SIGNED | ({"alpha"} if self.name == "Cauchy" else set())
        for key, value in self.keywords.items():
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"In the prior {self}, {key} must be one finite number.")
            if value <= 0 and key not in signed:
                raise ValueError(f"In the prior {self}, {key} must be positive.")
        known = DENSITIES[self.name].keywords
        given = standard_keywords(self.name, self.keywords)
        for key in given:
            choose(f"keyword of {self.name}", key, known)
        values = known | given
        if absent := [key for key, value in values.items() if value is None]:
            raise ValueError(f"The prior {self} also needs {' and '.join(absent)}.")
        return tuple(float(values[key] or 0) for key in known)

    def _support_in_pymc(self) -> tuple[float, float]:
        import pymc as pm
        from pymc.distributions.transforms import _default_transform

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
        transform = _default_transform(variable.owner.op, variable)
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
        if self.is_fast:
            return DENSITIES[self.name].log_pdf(x, *self.arguments)
        import pymc as pm

        return pm.logp(self.in_pymc(), x).eval(mode="FAST_COMPILE")

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if self.is_fast:
            return DENSITIES[self.name].draw(rng, count, *self.arguments)
        import pymc as pm

        if "Flat" in self.name:
            raise ValueError("A flat prior cannot be drawn from. Use proper priors.")
        return pm.draw(self.in_pymc(), count, random_seed=rng)

    def __repr__(self) -> str:
        shown = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}"
            for k, v in self.keywords.items()
        )
        return f"{self.name}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and (self.name, self.keywords) == (
            other.name,
            other.keywords,
        )

    def __hash__(self) -> int:
        return hash(self.name)
