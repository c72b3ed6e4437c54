"""The quantities that a user can name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.arguments import choose, listed
from bayestobit.families.family import Family
from bayestobit.families.identification import require_generative
from bayestobit.families.quantities import Quantity, probability
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value

type Names = str | Sequence[str] | None


@dataclass(frozen=True, repr=False)
class Quantile:
    """A `which`: the value below which the share `q` of a row's outcomes lie.

    Averages are those of the rows' own quantiles, unless `marginal` is set.

    Args:
        q: Such as 0.5 for the median.
        latent: Of the latent outcome, as if there were no limits.
        marginal: The quantile of all the averaged rows together, as in a population.

    Examples:
        >>> Quantile(0.9, marginal=True)
        Quantile(0.9, marginal=True)
    """

    q: float
    latent: bool = False
    marginal: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.q, Real) and 0 < self.q < 1):
            raise ValueError(
                f"Quantile takes one share between 0 and 1, such as 0.9, not {self.q!r}."
            )

    def __repr__(self) -> str:
        flags = (f", {name}=True" for name in ("latent", "marginal") if getattr(self, name))
        return f"Quantile({self.q:.10g}{''.join(flags)})"

    def quantity(self, y: str, logarithm: Logarithm | None) -> Quantity:
        q = 1 - self.q if logarithm and logarithm.rate < 0 else self.q
        kind = "median" if self.q == 0.5 else f"{self.q:g} quantile"
        if self.marginal:
            words = f"{kind} of {y} over the rows together"
        else:
            words = f"row's own {kind} of {y}"
        return Quantity(
            repr(self),
            words,
            partial(_quantile, q, self.latent, logarithm),
            within_limits=not self.latent,
            is_quantile=True,
            is_conditional=not self.marginal,
            has_mean=logarithm is None,
            logarithm=logarithm,
            pooled_share=q if self.marginal else None,
        )


@dataclass(frozen=True, repr=False)
class Above:
    """A `which`: the probability that the outcome exceeds `c`.

    Args:
        c: In the `units` that are asked for.
        latent: Of the latent outcome, as if there were no limits.

    Examples:
        >>> Above(40)
        Above(40)
    """

    c: float
    latent: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.c, Real) and np.isfinite(float(self.c))):
            raise ValueError(f"Above takes one finite number, not {self.c!r}.")

    def __repr__(self) -> str:
        return f"Above({self.c:.10g}{', latent=True' if self.latent else ''})"

    def quantity(self, y: str, logarithm: Logarithm | None) -> Quantity:
        c = float(self.c)
        sign = 1.0
        if logarithm:
            if c + logarithm.offset <= 0:
                raise ValueError(f"{y} always exceeds {c:g}, since its logarithm is modelled.")
            c = np.log(c + logarithm.offset) / logarithm.rate
            sign = np.sign(logarithm.rate)
            c += sign * 1e-14 * (1 + abs(c))  # so that rounding cannot put a limit above itself
        function = partial(_above, np.full((1, 1), c), self.latent, sign)
        return replace(probability(repr(self), f"{y} exceeds {self.c:.10g}"), function=function)


type Which = str | Quantile | Above | Sequence[str | Quantile | Above] | None


def _quantile(q: float, latent: bool, logarithm: Logarithm | None, means: Any) -> Value:
    value = means.quantile(q, latent)
    return ad.exp(value * logarithm.rate) - logarithm.offset if logarithm else value


def _above(c: Array, latent: bool, sign: float, means: Any) -> Value:
    return means.above(c, latent) if sign > 0 else 1.0 - means.above(c, latent)


def _distributional(family: Family, which: Quantile | Above, original: bool) -> Quantity:
    """A quantile or a tail probability; if `original`, of the outcome before its logarithm."""
    require_generative(family, f"{type(which).__name__}()")
    if family.observed.is_binary and not (which.latent and family.observed.is_sign):
        raise ValueError(f'{which} means nothing for an outcome of 0 or 1. Use "probability".')
    if which.latent and len(family.locations) > 1:
        raise ValueError(f"{which} needs one latent outcome, and each regime has its own.")
    logarithm = family.logarithm if original else None
    y = logarithm.original if logarithm else family.outcome_name
    quantity = which.quantity(f"the latent {y}" if which.latent else y, logarithm)
    has_mean = quantity.is_probability or all(r.has_mean for r in family.responses.values())
    within_limits = quantity.within_limits and not family.selects_by_limits
    return replace(
        quantity,
        has_mean=quantity.has_mean and has_mean,
        within_limits=within_limits,
        is_latent=which.latent,
    )


def _on_log_scale(family: Family, quantity: Quantity, is_geometric: bool) -> Quantity:
    """For a logged outcome, mark a mean or a quantile as a logarithm, or as one to undo."""
    logarithm = family.logarithm
    if not logarithm or quantity.is_probability or quantity.logarithm:
        return quantity
    if quantity.name in family.treatment_effects:
        if is_geometric:
            raise ValueError(
                f"{quantity.name!r} is a difference, and has no geometric mean. Leave units= out: "
                "the antilogarithm of that difference is the ratio of geometric means."
            )
        return quantity
    if not is_geometric:
        return replace(quantity, is_logarithm=True)
    words = f"geometric mean of {logarithm.original}, from the {quantity.words}"
    return replace(quantity, words=words, geometric=logarithm, has_mean=False)


def _named(family: Family, name: str, offered: Mapping[str, Quantity]) -> Quantity:
    """The quantity of that name, or an error that says why it is not among those `offered`."""
    if name in offered:
        return offered[name]
    if name in family.refusals:
        raise ValueError(f"which={name!r} {family.refusals[name]}.")
    if name in family.quantities:
        raise ValueError(
            "With this model's tails, the outcome has no mean in its original units, so "
            f"which={name!r} does not exist there. Ask for a median, with bt.Quantile(0.5)."
        )
    raise ValueError(f"This model has no which={name!r}. It has: {', '.join(offered)}.")


def resolve(family: Family, which: Which, units: str = "model") -> list[Quantity]:
    """The quantities that `which=` and `units=` ask for, each once."""
    if choose("units", units, ("model", "original", "geometric", "sd")) == "sd":
        raise ValueError('units="sd" is for marginal_effects() and average_predictions().')
    is_original = units == "original"
    is_geometric = units == "geometric"
    if units != "model" and not family.logarithm:
        raise ValueError(f'units="{units}" needs a logged outcome, as in "log(y) ~ x".')
    offered = family.original_quantities if is_original else family.quantities
    wanted: Any = family.default_effects if which is None else which
    wanted = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    if not wanted:
        raise ValueError(f"which= is empty. The choices are: {', '.join(offered)}.")
    quantities = []
    for request in wanted:
        if isinstance(request, Quantile | Above):
            is_row_quantile = isinstance(request, Quantile) and not request.marginal
            is_unlogged = is_original or (is_geometric and not is_row_quantile)
            quantities.append(_distributional(family, request, is_unlogged))
        else:
            (name,) = listed("which", [request])
            quantities.append(_named(family, name, offered))
    by_name = {q.name: _on_log_scale(family, q, is_geometric) for q in quantities}
    return list(by_name.values())


def to_standardise(family: Family, which: Which) -> list[Quantity]:
    """The quantities that `which=` asks for, if `units="sd"` suits them and the model."""
    has_one_latent = (family.latent or family.observed.selector) and len(family.locations) == 1
    if not (has_one_latent and family.is_generative):
        raise ValueError(
            'units="sd" needs one latent outcome with a law for its errors, which '
            f"{family.wording.noun} does not have. Leave units= out."
        )
    requests: Any = which if pd.api.types.is_list_like(which) else [which]
    if any(isinstance(request, Above) for request in requests):
        raise ValueError("Above() takes its value in the outcome's units. Leave units= out.")
    if which is None and family.default_effects == ("probability",):
        which = "latent"
    quantities = resolve(family, which)
    if all(quantity.is_probability for quantity in quantities):
        raise ValueError('A probability has no unit. With units="sd", pass which="latent".')
    return [
        q if q.is_probability else replace(q, words=f"{q.words}, in latent SDs", is_logarithm=False)
        for q in quantities
    ]
