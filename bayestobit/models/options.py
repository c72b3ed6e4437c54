"""A clear refusal of options that a model does not have."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from bayestobit.data.columns import unknown
from bayestobit.maths.blocks import one_blas_thread

# What other software calls our options.
_ELSEWHERE = {
    **dict.fromkeys(("left", "ll"), "lower"),
    **dict.fromkeys(("right", "ul"), "upper"),
    **dict.fromkeys(("dist", "family"), "errors"),
}


class CheckedOptions:
    """A subclass's constructor keeps its signature, and answers other keywords with advice.

    It also runs on one BLAS thread, since the draws depend on the last bits of what it builds.
    """

    def __init_subclass__(cls, **keywords: Any):
        super().__init_subclass__(**keywords)
        if "__init__" in vars(cls) and not inspect.getfullargspec(cls.__init__).varkw:
            cls.__init__ = _checked(cls.__init__)  # type: ignore[method-assign]


def _checked(init: Callable[..., None]) -> Callable[..., None]:
    _, *options = inspect.signature(init).parameters

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **keywords: Any) -> None:
        for name in keywords:
            if name not in options:
                raise _refusal(type(self).__name__, name, options)
        one_blas_thread(init)(self, *args, **keywords)

    return checked


def model_classes(base: type[object] = CheckedOptions) -> Iterator[type]:
    """The classes that users call."""
    for model in base.__subclasses__():
        if not model.__name__.startswith("_") and "data" in inspect.signature(model).parameters:
            yield model
        yield from model_classes(model)


def _refusal(model: str, name: str, options: list[str]) -> ValueError:
    if _ELSEWHERE.get(name) in options:
        return ValueError(f"{model} has no option {name}=. Write {_ELSEWHERE[name]}=.")
    able = [m.__name__ for m in model_classes() if name in inspect.signature(m).parameters]
    if not able:
        return unknown(f"option of {model}", name, options)
    return ValueError(
        f"{model} cannot honour {name}=, which is an option of {', '.join(dict.fromkeys(able))}. "
        f"Its own are: {', '.join(options)}."
    )
