"""`ask=`: a user's function from a fit to the estimates that a study is about."""

from collections.abc import Callable
from typing import Any

from bayestobit.results.estimates import Estimates

type Ask = Callable[[Any], Estimates]

_USAGE = 'ask= takes a function from a fit to estimates, as in lambda fit: fit.hypothesis("a - b")'


def require_function(ask: Any) -> None:
    if not callable(ask):
        raise ValueError(f"{_USAGE}.")


def answer(ask: Ask, fit: Any) -> Estimates:
    require_function(ask)
    estimates = ask(fit)
    if not isinstance(estimates, Estimates):
        raise ValueError(
            f"{_USAGE}. It returned a {type(estimates).__name__}: leave summary() out."
        )
    return estimates
