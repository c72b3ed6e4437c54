"""The prior of each parameter: the default, flat, or the user's."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayestobit.arguments import unknown
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.prior import Prior

type Priors = Mapping[str, Prior] | str | None


class FlatBut(dict[str, Prior]):
    """Priors by name, with flat ones for the rest."""


# In units of the latent outcome's SD. A coefficient that explains all of it lies a tenth of
# a prior SD out, which moves the posterior by far less than a tenth of its own SD.
WIDTH = 10.0
_LOG_SCALE_WIDTH = 2.5


@dataclass(frozen=True)
class Choice:
    """One parameter's prior. None is flat: on log sigma, and on other parameters themselves."""

    name: str
    predictor: Predictor
    prior: Prior | None
    centred: bool = False  # on the equation's value at the means, in place of its intercept
    shift: float = 0.0  # on the parameter minus this
    by_user: bool = False
    of_centred_columns: bool = False  # of a group SD or correlation

    @property
    def label(self) -> str:
        if self.of_centred_columns:
            return f"{self.name} (columns centred)"
        if self.centred:
            return f"{self.name} (at the means)"
        return f"{self.name} - {self.shift:g}" if self.shift else self.name

    def describe_alone(self) -> str:
        """The same, beside the parameter's plain name."""
        if self.of_centred_columns:
            return f"{self.describe()}, columns centred"
        if self.centred and self.prior:
            return f"{self.describe()}, at the means"
        return f"{self.shift:g} + {self.describe()}" if self.shift else self.describe()

    def describe(self) -> str:
        if self.prior is None:
            return "flat on its logarithm" if self.predictor.role == "dispersion" else "flat"
        cut = self.predictor.role == "nu" and self.prior.support[0] + self.shift < 1
        return f"{self.prior}{(', cut off below 1' if cut else '')}"


class Defaults(NamedTuple):
    """What a parameter gets unless the user chooses. Saved files hold these numbers."""

    priors: dict[str, Prior]
    origins: dict[str, list[float]]  # for each equation, the row at which its intercept has a prior
    shrinkage_follows_sigma: bool = False  # in older files it follows the outcome's spread


def _is_intercept(predictor: Predictor, position: int) -> bool:
    return position == 0 and predictor.design is not None and predictor.design.has_intercept


def default_priors(layout: Layout, robust: bool = True) -> Defaults:
    """Today's defaults. Those of format 1 were not `robust` to outlying values."""
    priors = {
        name: _default(predictor, position, robust)
        for predictor, at in layout
        for position, name in enumerate(layout.names[at])
    }
    origins = {
        p.key: (p.basis.robust_means if robust else p.basis.means).tolist()
        for p, _ in layout
        if p.basis
    }
    return Defaults(priors, origins, shrinkage_follows_sigma=True)


def _default(predictor: Predictor, position: int, robust: bool) -> Prior:
    role, centre = predictor.role, float(predictor.centre)
    spread = float(predictor.spread + predictor.outlier_allowance * robust)
    if role in ("rho", "correlation"):
        return Prior("Uniform", lower=-1, upper=1)
    if role == "nu":
        return Prior("LogNormal", mu=float(np.log(6)), sigma=1.5)
    if role == "dispersion":
        return Prior("LogNormal", mu=centre, sigma=spread)
    if role == "sigma_group":
        return Prior("HalfNormal", sigma=WIDTH * spread)
    assert predictor.basis and predictor.design
    if _is_intercept(predictor, position):
        return Prior("Normal", mu=centre, sigma=WIDTH * spread if role == "location" else spread)
    width = WIDTH * spread if role == "location" else _LOG_SCALE_WIDTH
    if role == "log_scale" and not predictor.design.has_intercept:
        width = spread + abs(centre)
    # Dividing by the SD that the other columns leave widens the prior of collinear ones.
    sd = predictor.basis.robust_sd if robust else predictor.basis.partial_sd
    return Prior("Normal", mu=0, sigma=width / sd[position])


def _unchosen(name: str, predictor: Predictor, position: int, prior: Prior, flat: bool) -> Choice:
    # A flat prior on nu or atanh(rho) would be improper whatever the data.
    flat = flat and predictor.role not in ("rho", "correlation", "nu")
    shift = float(predictor.role == "nu")
    return Choice(
        name, predictor, None if flat else prior, _is_intercept(predictor, position), shift
    )


def _users(name: str, predictor: Predictor, position: int, prior: Prior) -> Choice:
    if not isinstance(prior, Prior):
        raise ValueError(f"The prior of {name!r} must be like bt.Prior('Normal', mu=0, sigma=1).")
    if prior.is_hierarchical:
        if not predictor.basis or _is_intercept(predictor, position):
            raise ValueError(
                f'A {prior.name} is for many slopes, not for {name}. Give it to "coefficients".'
            )
        return Choice(
            name,
            predictor,
            prior.in_units(predictor.unit / predictor.basis.sd[position]),
            by_user=True,
        )
    if prior.standardised:
        if (
            not predictor.basis
            or _is_intercept(predictor, position)
            or not predictor.basis.sd[position]
        ):
            raise ValueError(
                f"standardised=True is for slopes. State the prior of {name} in its units."
            )
        prior = prior.in_units(predictor.unit / predictor.basis.sd[position])
    low, high = predictor.link.domain
    if predictor.role == "nu":
        if prior.support[1] <= 1:
            raise ValueError(f"nu exceeds 1, where the prior {prior} has no mass.")
    elif prior.support[0] < low or prior.support[1] > high:
        cure = "Uniform(lower=-1, upper=1)" if low < 0 else "HalfNormal or LogNormal"
        raise ValueError(
            f"{name} lies between {low:g} and {high:g}, but its prior {prior} has support outside "
            f"that range (negative values, say). Use one such as {cure}."
        )
    return Choice(name, predictor, prior, by_user=True)


def wider_keys(predictor: Predictor, position: int) -> list[str]:
    """The keys that cover a slope, the narrowest first: its term, its variable, its equation."""
    if not (design := predictor.design) or _is_intercept(predictor, position):
        return []
    term = next(term for term, columns in design.columns.items() if position in columns)
    factors = [design.formula.shown(name) for name in design.formula.factors_of(term)]
    # `region` also stands for `C(region)`, or for a spline of it.
    bare = [
        e.variables[0] if len(e.variables) == 1 else e.text
        for e in design.formula.factors_of(term).values()
    ]
    spellings = [
        ":".join(order) for parts in (factors, bare) for order in itertools.permutations(parts[:4])
    ]
    return [predictor.prefix + key for key in (*spellings, "coefficients")] + ["coefficients"]


def covered(layout: Layout, keys: Iterable[str]) -> list[str | None]:
    """For each parameter, the one of the `keys` that concerns it. Spaces do not matter."""
    rows = {name.replace(" ", "") for name in layout.names}
    given = {key if key in layout.names else str(key).replace(" ", ""): key for key in keys}
    if len({key.replace(" ", "") for key in given}) < len(list(keys)) and not set(keys) <= set(
        layout.names
    ):
        raise ValueError("priors= names one parameter twice, spelt with and without spaces.")
    known, found = list[str](), list[str | None]()
    for predictor, at in layout:
        for position, name in enumerate(layout.names[at]):
            wider = (
                [key.replace(" ", "") for key in wider_keys(predictor, position)] if given else []
            )
            own = [name, name.replace(" ", ""), *(key for key in wider if key not in rows)]
            known += own
            found.append(next((given[key] for key in own if key in given), None))
    for key, spelt in given.items():
        if key not in known:
            raise unknown("parameter in priors=", spelt, dict.fromkeys([*layout.names, *known]))
    return found


def choose_priors(layout: Layout, priors: Priors, defaults: Defaults) -> list[Choice]:
    if not (
        priors is None
        or isinstance(priors, Mapping)
        or (isinstance(priors, str) and priors == "flat")
    ):
        raise ValueError(
            f"priors= must be None, 'flat' or a dict of bt.Prior by name, not {priors!r}."
        )
    given = dict(priors) if isinstance(priors, Mapping) else {}
    flat = priors == "flat" or isinstance(priors, FlatBut)
    keys, choices = covered(layout, given), []
    for predictor, at in layout:
        for position, (name, key) in enumerate(zip(layout.names[at], keys[at], strict=True)):
            if key is None:
                default = defaults.priors[name]
                choices.append(_unchosen(name, predictor, position, default, flat))
            else:
                choices.append(_users(name, predictor, position, given[key]))
    for covariance, positions in layout.restated:
        _restate_defaults(covariance, positions, choices, flat)
    return choices


def _restate_defaults(
    covariance: Covariance, positions: Array, choices: list[Choice], flat: bool
) -> None:
    """The defaults concern centred columns, unless another prior concerns the formula's own."""
    if not flat and not any(choices[i].by_user for i in positions):
        for i in positions if np.triu(covariance.uncentring, 1).any() else ():
            choices[i] = replace(choices[i], of_centred_columns=True)
        return
    widths = WIDTH * np.linalg.norm(
        covariance.uncentring * [sd.spread for sd in covariance.sds], axis=1
    )
    for i, width in zip(positions, widths, strict=False):
        if choices[i].prior and not choices[i].by_user:
            choices[i] = replace(choices[i], prior=Prior("HalfNormal", sigma=width))
