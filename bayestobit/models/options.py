"""A clear refusal of options that a model does not have."""

import functools
import inspect
from collections.abc import Callable

from bayestobit.arguments import unknown
from bayestobit.numerics.parallel import one_blas_thread
from bayestobit.progress import shows_progress

# What other software calls our options.
_SYNONYMS = {
    "left": "lower",
    "ll": "lower",
    "right": "upper",
    "ul": "upper",
    "dist": "errors",
    "family": "errors",
}

_OPTIONS: dict[str, list[str]] = {}  # of each model, by its name


def constructor[**P](init: Callable[P, None]) -> Callable[P, None]:
    """Make a model's `__init__` keep its `arguments`, and answer unknown ones with advice.

    It also runs on one BLAS thread, since the draws depend on the last bits of what it builds.
    """
    model = init.__qualname__.partition(".")[0]
    signature = inspect.signature(init)
    _OPTIONS[model] = list(signature.parameters)[1:]
    run_init = shows_progress("Reading the data")(one_blas_thread(init))

    @functools.wraps(init)
    def checked(*args: P.args, **keywords: P.kwargs) -> None:
        for name in keywords:
            if name not in _OPTIONS[model]:
                raise _refusal(model, name, _OPTIONS[model])
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        given = {
            key: value for key, value in bound.arguments.items() if key not in ("self", "data")
        }
        bound.arguments["self"].arguments = given
        run_init(*args, **keywords)

    return checked


def _refusal(model: str, name: str, options: list[str]) -> ValueError:
    """The error for an option that `model` lacks: its name here, or the models that have it."""
    if _SYNONYMS.get(name) in options:
        return ValueError(f"{model} has no option {name}=. Write {_SYNONYMS[name]}=.")
    models_with_it = [other for other, known in _OPTIONS.items() if name in known]
    if not models_with_it:
        return unknown(f"option of {model}", name, options)
    return ValueError(
        f"{model} cannot honour {name}=, which is an option of {', '.join(models_with_it)}. "
        f"Its own are: {', '.join(options)}."
    )
