"""The quantities that selection and switching models offer, and what they say of themselves.

Throughout, `event` says in words that a row is selected, and `y` names the outcome.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter, methodcaller

from bayestobit.data.limits import Limits
from bayestobit.data.observed import Observed
from bayestobit.families.quantities import Quantity, by_name, probability
from bayestobit.families.regimes import Regime
from bayestobit.families.wording import Wording, at_limits, censored_rows, observations, share
from bayestobit.numerics.autodiff import Array

_TEST_APART = "Use rho_test(), and test the selection equation as a Probit or Tobit."


def heckman_quantities(regime: Regime, event: str, y: str) -> dict[str, Quantity]:
    latent = Quantity("latent", f"expected {y}, selected or not", methodcaller("mean", regime))
    conditional = Quantity(
        "conditional",
        f"expected {y} given that {event}",
        methodcaller("mean", regime, True),
        is_conditional=True,
    )
    return by_name(
        replace(latent, name="unconditional", is_main=True),
        conditional,
        probability("probability", event, ("selection",)),
        latent,
    )


def censored_quantities(event: str, y: str) -> dict[str, Quantity]:
    unconditional = Quantity(
        "unconditional",
        f"expected {y}, selected or not, limits included",
        attrgetter("of_all.unconditional"),
        within_limits=True,
        is_main=True,
    )
    conditional = Quantity(
        "conditional",
        f"expected {y} given that {event}, limits included",
        attrgetter("mean_of_selected"),
        within_limits=True,
        is_conditional=True,
    )
    latent = f"mean of the latent {y}, selected or not, as if there were no limits"
    return by_name(
        unconditional,
        conditional,
        probability("probability", event, ("selection",)),
        Quantity("latent", latent, attrgetter("of_all.latent")),
    )


def binary_quantities(event: str, y: str) -> dict[str, Quantity]:
    unconditional = probability("unconditional", f"{y} is 1, selected or not")
    conditional = probability("conditional", f"{y} is 1 given that {event}")
    return by_name(
        replace(unconditional, function=attrgetter("of_all.probability"), is_main=True),
        replace(conditional, function=attrgetter("of_selected.probability"), is_conditional=True),
        probability("probability", event, ("selection",)),
        Quantity("latent", "linear index", attrgetter("of_all.latent")),
    )


def _regime_means(regime: Regime, y: str) -> list[Quantity]:
    words = f"expected {y} under regime {regime.suffix}"
    equations = ("selection", regime.names.key)
    unconditional = Quantity(
        regime.names.prefix + "unconditional",
        f"{words}, chosen or not",
        methodcaller("mean", regime, None),
        is_main=True,
        equations=equations,
    )
    conditional = Quantity(
        regime.names.prefix + "conditional",
        f"{words}, if it were in that regime",
        methodcaller("mean", regime, regime.selected),
        is_conditional=True,
        equations=equations,
    )
    return [unconditional, conditional]


def switching_quantities(
    regimes: Sequence[Regime], selected: Array, event: str, y: str
) -> dict[str, Quantity]:
    observed = f"expected {y} as it is observed, over both regimes"
    by_regime = [quantity for regime in regimes for quantity in _regime_means(regime, y)]
    gain = f"gain in {y} from regime 1"
    treated = f"{gain}, for those in it"
    untreated = f"{gain}, for those in regime 0"
    return by_name(
        Quantity("unconditional", observed, methodcaller("observed_mean")),
        *by_regime,
        probability("probability", event, ("selection",)),
        Quantity("ate", f"{gain} over regime 0", methodcaller("gain", None)),
        Quantity("att", treated, methodcaller("gain", True), among=selected),
        Quantity("atu", untreated, methodcaller("gain", False), among=~selected),
    )


def heckman_wording(selected: Array, limits: Limits, y: str) -> Wording:
    total = len(selected)
    count = int(selected.sum())
    title = f"Heckman selection model (Tobit type {'III' if limits else 'II'})"
    return Wording(
        name=title,
        noun=f"a {title}",
        features=(),
        rows=f"{share(count, total)} selected, {total - count:,} not",
        reason=(
            f"it was observed in only {observations(count, total)}, which may not be a random "
            "subset"
        ),
        meaning=(
            f"The outcome equation's coefficients concern the latent {y} of all observations, "
            "selected or not. The errors of the two equations were taken to be jointly normal."
        ),
        if_untestable=_TEST_APART,
    )


def with_binary_outcome(heckman: Wording, observed: Observed) -> Wording:
    ones = int((observed.value == 1).sum())
    return heckman._replace(
        name="Probit with sample selection",
        noun="a probit model with sample selection",
        rows=f"{heckman.rows}; of those seen, {share(ones, int(observed.seen.sum()))} are 1",
        meaning=(
            "The outcome equation's coefficients concern a latent index of all observations, "
            "selected or not, and are not changes in probability. The errors of the two equations "
            "were taken to be jointly normal."
        ),
        coefficients="a latent index",
    )


def with_censored_outcome(heckman: Wording, limits: Limits, seen: Observed) -> Wording:
    """`seen` holds only the rows that show the outcome."""
    return heckman._replace(
        noun="a Heckman selection model",
        features=("censored outcome",),
        rows=f"{heckman.rows}; of those seen, {censored_rows(limits, seen)}",
        reason=f"{heckman.reason}; of these, {at_limits(limits, seen)}",
    )


def switching_wording(selected: Array, limits: Limits, y: str) -> Wording:
    total = len(selected)
    count = int(selected.sum())
    kind = f"regression (Tobit type {'IV' if limits else 'V'})"
    return Wording(
        name=f"Switching {kind}",
        noun=f"a switching {kind}",
        features=(),
        rows=f"{share(count, total)} in regime 1, {total - count:,} in regime 0",
        reason=(
            f"{observations(count, total)} were in regime 1 and the rest in regime 0, and what "
            f"decides the regime may also be related to {y}"
        ),
        meaning=(
            f"Each regime's coefficients concern the latent {y} that any observation would have in "
            "that regime, not the one observed in it. The errors were taken to be jointly normal."
        ),
        if_untestable=_TEST_APART,
        regimes=("regime 0", "regime 1"),
    )
