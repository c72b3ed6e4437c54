"""The prior of each parameter: the default, flat, or the user's."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayestobit.arguments import unknown
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.predictors import Predictor
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.lkj import LKJ
from bayestobit.priors.prior import Prior

type Priors = Mapping[str, Prior] | str | None


class FlatBut(dict[str, Prior]):
    """Priors by name, with flat ones for the rest."""


# In units of the latent outcome's SD. A coefficient that explains all of it lies a tenth of
# a prior SD out, which moves the posterior by far less than a tenth of its own SD.
WIDTH = 10.0
_GROUP_WIDTH = 2.5  # the same for the SD of groups that add to an outcome whose spread is known
_LOG_SCALE_WIDTH = 2.5  # of a slope of log sigma, per SD of its column
_MOST_FACTORS = 4  # of an interaction whose every order is a key, since the orders multiply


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
        """The prior in words, with what `label` would add to the parameter's name."""
        if self.of_centred_columns:
            return f"{self.describe()}, columns centred"
        if self.centred and self.prior:
            return f"{self.describe()}, at the means"
        return f"{self.shift:g} + {self.describe()}" if self.shift else self.describe()

    def describe(self) -> str:
        if self.prior is None:
            return "flat on its logarithm" if self.predictor.role == "dispersion" else "flat"
        if self.predictor.role == "nu" and self.prior.support[0] + self.shift < 1:
            return f"{self.prior}, cut off below 1"
        return str(self.prior)


class Defaults(NamedTuple):
    """What a parameter gets unless the user chooses. Saved files hold these numbers."""

    priors: dict[str, Prior]
    origins: dict[str, list[float]]  # for each equation, the row at which its intercept has a prior
    shrinkage_follows_sigma: bool = False  # in older files it follows the outcome's spread


def _is_intercept(predictor: Predictor, position: int) -> bool:
    return position == 0 and predictor.design is not None and predictor.design.has_intercept


def _parameters(layout: Layout) -> Iterator[tuple[str, Predictor, int]]:
    """Each one's name, its predictor, and its position in that."""
    for predictor, at in layout:
        for position, name in enumerate(layout.names[at]):
            yield name, predictor, position


# Defaults


def default_priors(layout: Layout, robust: bool = True) -> Defaults:
    """The defaults. In files of format 1 they are not `robust`, and wider for groups."""
    priors = {
        name: _default(predictor, position, robust)
        for name, predictor, position in _parameters(layout)
    }
    origins = {}
    for key, predictor in layout.predictors.items():
        if predictor.basis:
            means = predictor.basis.robust_means if robust else predictor.basis.means
            origins[key] = means.tolist()
    return Defaults(priors, origins, shrinkage_follows_sigma=True)


def _default(predictor: Predictor, position: int, robust: bool) -> Prior:
    role = predictor.role
    centre = float(predictor.centre)
    spread = float(predictor.spread)
    if robust and role in ("dispersion", "log_scale"):
        spread += float(predictor.outlier_allowance)
    if role in ("rho", "correlation"):
        return Prior("Uniform", lower=-1, upper=1)
    if role == "persistence":  # uniform at the typical gap, which is `spread` units of time
        return Prior("Beta", alpha=spread, beta=1)
    if role == "nu":
        return Prior("LogNormal", mu=float(np.log(6)), sigma=1.5)
    if role == "dispersion":
        return Prior("LogNormal", mu=centre, sigma=spread)
    if role == "sigma_group":
        is_bounded = predictor.is_within_spread and robust
        return Prior("HalfNormal", sigma=(_GROUP_WIDTH if is_bounded else WIDTH) * spread)
    if _is_intercept(predictor, position):
        return Prior("Normal", mu=centre, sigma=WIDTH * spread if role == "location" else spread)

    assert predictor.basis and predictor.design
    if role == "location":
        width = WIDTH * spread
    elif predictor.design.has_intercept:
        width = _LOG_SCALE_WIDTH
    else:  # the slopes must then reach the level of log sigma too
        width = spread + abs(centre)
    # Dividing by the SD that the other columns leave widens the prior of collinear ones.
    sd = predictor.basis.robust_sd if robust else predictor.basis.partial_sd
    return Prior("Normal", mu=0, sigma=width / sd[position])


def _default_choice(
    name: str, predictor: Predictor, position: int, default: Prior, flat: bool
) -> Choice:
    # A flat prior on nu or atanh(rho) would be improper whatever the data.
    flat = flat and predictor.role not in ("rho", "correlation", "nu", "persistence")
    return Choice(
        name,
        predictor,
        prior=None if flat else default,
        centred=_is_intercept(predictor, position),
        shift=1.0 if predictor.role == "nu" else 0.0,
    )


def _restate_defaults(
    covariance: Covariance, positions: Array, choices: list[Choice], defaults: Defaults, flat: bool
) -> None:
    """The defaults concern centred columns, unless another prior concerns the formula's own."""
    if not flat and not any(choices[i].by_user for i in positions):
        if np.triu(covariance.uncentring, 1).any():
            for i in positions:
                choices[i] = replace(choices[i], of_centred_columns=True)
        return
    of_centred = [defaults.priors[sd.names[0]].keywords["sigma"] for sd in covariance.sds]
    widths = np.linalg.norm(covariance.uncentring * of_centred, axis=1)
    for i, width in zip(positions[: len(widths)], widths, strict=True):
        if choices[i].prior and not choices[i].by_user:
            choices[i] = replace(choices[i], prior=Prior("HalfNormal", sigma=width))


# The user's priors


def _user_choice(name: str, predictor: Predictor, position: int, prior: Prior) -> Choice:
    if not isinstance(prior, Prior):
        raise ValueError(f"The prior of {name!r} must be like bt.Prior('Normal', mu=0, sigma=1).")
    if prior.is_hierarchical or prior.standardised:
        prior = _unstandardised(prior, name, predictor, position)
    _require_support_in_domain(prior, name, predictor)
    return Choice(name, predictor, prior, by_user=True)


def _unstandardised(prior: Prior, name: str, predictor: Predictor, position: int) -> Prior:
    """The prior of a standardised slope, in the units of the formula's."""
    is_slope = predictor.basis and not _is_intercept(predictor, position)
    if prior.is_hierarchical and not is_slope:
        raise ValueError(
            f'A {prior.name} is for many slopes, not for {name}. Give it to "coefficients".'
        )
    sd = predictor.basis.sd[position] if predictor.basis else 0.0
    if prior.standardised and not (is_slope and sd):
        raise ValueError(
            f"standardised=True is for slopes. State the prior of {name} in its units."
        )
    return prior.in_units(predictor.unit / sd)


def _require_support_in_domain(prior: Prior, name: str, predictor: Predictor) -> None:
    low, high = predictor.link.domain
    if predictor.role == "nu":
        if prior.support[1] <= 1:
            raise ValueError(f"nu exceeds 1, where the prior {prior} has no mass.")
    elif prior.support[0] < low or prior.support[1] > high:
        cure = f"Uniform(lower={low:g}, upper=1)" if high == 1 else "HalfNormal or LogNormal"
        raise ValueError(
            f"{name} lies between {low:g} and {high:g}, but its prior {prior} has support outside "
            f"that range (negative values, say). Use one such as {cure}."
        )


def wider_keys(predictor: Predictor, position: int) -> list[str]:
    """The keys that cover a parameter, the narrowest first: a slope's term, variable, equation."""
    design = predictor.design
    if not design or _is_intercept(predictor, position):
        return list(predictor.classes)
    term = next(term for term, columns in design.columns.items() if position in columns)
    factors = design.formula.factors_of(term)
    as_written = [design.formula.shown(name) for name in factors]
    # `region` also stands for `C(region)`, or for a spline of it.
    as_variables = [
        expression.variables[0] if len(expression.variables) == 1 else expression.text
        for expression in factors.values()
    ]
    keys = []
    for parts in (as_written, as_variables):
        for order in itertools.permutations(parts[:_MOST_FACTORS]):
            keys.append(predictor.prefix + ":".join(order))
    return [*keys, predictor.prefix + "coefficients", "coefficients"]


def _unspaced(key: str) -> str:
    return str(key).replace(" ", "")


def covered(layout: Layout, keys: Iterable[str]) -> list[str | None]:
    """For each parameter, the one of the `keys` that concerns it. Spaces do not matter."""
    keys = list(keys)
    if not keys:
        return [None] * layout.size
    has_twins = len({_unspaced(key) for key in keys}) < len(keys)
    if has_twins and not set(keys) <= set(layout.names):
        raise ValueError("priors= names one parameter twice, spelt with and without spaces.")
    given = {key if key in layout.names else _unspaced(key): key for key in keys}

    parameter_names = {_unspaced(name) for name in layout.names}
    valid_keys: list[str] = []
    covering: list[str | None] = []
    for name, predictor, position in _parameters(layout):
        wider = [_unspaced(key) for key in wider_keys(predictor, position)]
        candidates = [name, _unspaced(name), *(key for key in wider if key not in parameter_names)]
        valid_keys += candidates
        covering.append(next((given[key] for key in candidates if key in given), None))
    for key, as_given in given.items():
        if key not in valid_keys:
            suggestions = dict.fromkeys([*layout.names, *valid_keys])
            raise unknown("parameter in priors=", as_given, suggestions)
    return covering


def _settle_matrices(layout: Layout, choices: list[Choice]) -> None:
    """An LKJ prior covers a whole matrix. Uniform defaults for three rows or more are LKJ(1)."""
    unused = {choice.name for choice in choices if isinstance(choice.prior, LKJ)}
    for covariance, at in layout.matrices:
        positions = at[len(covariance.sds) :]
        priors = {choices[i].prior for i in positions}
        if covariance.size > 2 and not any(choices[i].by_user for i in positions):
            priors = {LKJ(1)}
        prior = priors.pop()
        if isinstance(prior, LKJ) and not priors:
            for i in positions:
                choices[i] = replace(choices[i], prior=prior.of_size(covariance.size))
                unused.discard(choices[i].name)
    if unused:
        raise ValueError(
            f"LKJ is one prior for all the correlations of a matrix, and not for {min(unused)} "
            'alone. Give it to "cor" or "id:cor", and no other prior to any of them.'
        )


def choose_priors(layout: Layout, priors: Priors, defaults: Defaults) -> list[Choice]:
    is_all_flat = isinstance(priors, str) and priors == "flat"
    if not (priors is None or is_all_flat or isinstance(priors, Mapping)):
        raise ValueError(
            f"priors= must be None, 'flat' or a dict of bt.Prior by name, not {priors!r}."
        )
    given = dict(priors) if isinstance(priors, Mapping) else {}
    flat = is_all_flat or isinstance(priors, FlatBut)
    choices = []
    keys = covered(layout, given)
    for (name, predictor, position), key in zip(_parameters(layout), keys, strict=True):
        if key is None:
            choices.append(_default_choice(name, predictor, position, defaults.priors[name], flat))
        else:
            choices.append(_user_choice(name, predictor, position, given[key]))
    for covariance, positions in layout.restated:
        if choices[positions[0]].predictor.role == "sigma_group":
            _restate_defaults(covariance, positions, choices, defaults, flat)
    _settle_matrices(layout, choices)
    return choices
